//! `ww consume`.

use bytes::Bytes;
use whitewater_client::Append;
use whitewater_testkit::{Cluster, Fault};

use crate::support::{
    FEED, Ww, assert_ran, finish, lines_of, next_line, numbered, produce, stored, ww,
};

const READER: &str = "shop.orders.audit";
const MODES: [&[&str]; 2] = [&[], &["--reader", "audit"]];

fn consume(cluster: &Cluster, mode: &[&str], more: &[&str]) -> Ww {
    ww(&[&["consume", FEED], mode, more].concat()).on(cluster)
}

async fn cluster_with(lines: usize) -> Cluster {
    let cluster = Cluster::start().await.unwrap();
    produce(&cluster, &[]).feed(numbered(lines)).await.clean();
    cluster
}

fn payloads(cluster: &Cluster) -> String {
    stored(cluster)
        .into_iter()
        .map(|(_, payload)| payload + "\n")
        .collect()
}

#[tokio::test]
async fn only_a_reader_resumes() {
    let cluster = cluster_with(2500).await;
    let all = payloads(&cluster);
    for (mode, again) in [(MODES[0], &*all), (MODES[1], "")] {
        let ran = consume(&cluster, mode, &["--until-idle", "0"]).run().await;
        assert_eq!(ran.stderr, "2500 records printed\n");
        assert!(ran.clean() == all);
        assert!(
            consume(&cluster, mode, &["--until-idle", "0.1"])
                .run()
                .await
                .clean()
                == again
        );
    }
    assert_eq!(cluster.acknowledged(READER).unwrap(), 2500);
}

#[tokio::test]
async fn it_starts_where_it_is_told() {
    for mode in MODES {
        let cluster = cluster_with(3).await;
        let cursor = &cluster.records(FEED).unwrap()[1].cursor;
        let last = consume(&cluster, mode, &["--until-idle", "0", "--after", cursor])
            .run()
            .await
            .clean();
        assert_eq!(last, format!("{}\n", stored(&cluster)[2].1));
        let cluster = cluster_with(3).await;
        assert_eq!(
            consume(&cluster, mode, &["--until-idle", "0", "--from-now"])
                .run()
                .await
                .clean(),
            ""
        );
    }
}

#[tokio::test]
async fn json_shows_whole_records_and_keeps_any_bytes() {
    let cluster = cluster_with(0).await;
    let writer = cluster
        .client()
        .feed::<Bytes, Bytes>(FEED)
        .unwrap()
        .writer("test")
        .await
        .unwrap();
    let (text, binary) = (Bytes::from("two\nlines"), Bytes::from_static(b"\xff\x00"));
    writer.append((&text, &text)).await.unwrap();
    writer
        .append(
            Append::new(&binary, &binary)
                .metadata("a", "text")
                .metadata("b", &binary),
        )
        .await
        .unwrap();
    assert_ran!(
        consume(&cluster, &[], &["--json", "--until-idle", "0"])
            .run()
            .await
    );
}

#[tokio::test]
async fn a_missing_feed_is_an_error() {
    let cluster = Cluster::start().await.unwrap();
    let [plain, reader] = MODES.map(|mode| consume(&cluster, mode, &[]).run());
    assert_ran!(format!("{}\n{}", plain.await, reader.await));
}

#[cfg(unix)]
#[tokio::test]
async fn it_follows_until_a_signal_and_commits_what_it_printed() {
    for (mode, signal) in MODES.into_iter().zip(["INT", "TERM"]) {
        let cluster = cluster_with(1).await;
        let mut child = consume(&cluster, mode, &[]).spawn();
        let mut lines = lines_of(&mut child);
        next_line(&mut lines).await;
        produce(&cluster, &[])
            .feed(r#"{"id":"late"}"#)
            .await
            .clean();
        assert_eq!(next_line(&mut lines).await, r#"{"id":"late"}"#);
        crate::support::signal(&child, signal).await;
        let ran = finish(child).await;
        assert_eq!((ran.status, &*ran.stderr), (Some(0), "2 records printed\n"));
        assert_eq!(
            cluster.acknowledged(READER).ok(),
            (!mode.is_empty()).then_some(2)
        );
    }
}

#[tokio::test]
async fn a_closed_pipe_ends_it_cleanly_and_commits_nothing_unprinted() {
    let cluster = cluster_with(5).await;
    for mode in MODES {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = consume(&cluster, mode, &[]);
        command.0.stdout(writer);
        let ran = finish(command.spawn()).await;
        assert_eq!(ran.status, Some(0), "{ran}");
    }
    assert_eq!(cluster.acknowledged(READER).unwrap(), 0);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_is_an_error_and_commits_nothing() {
    let cluster = cluster_with(5).await;
    for mode in MODES {
        let mut command = consume(&cluster, mode, &[]);
        command.0.stdout(
            std::fs::OpenOptions::new()
                .write(true)
                .open("/dev/full")
                .unwrap(),
        );
        let ran = finish(command.spawn()).await;
        assert!(
            ran.status == Some(2) && ran.stderr.starts_with("error: cannot write to stdout: "),
            "{ran}"
        );
    }
    assert_eq!(cluster.acknowledged(READER).unwrap(), 0);
}

#[tokio::test]
async fn an_outage_is_not_idleness() {
    let outage = async |mode: &[&str], operation| {
        let cluster = cluster_with(1).await;
        // All but the first fetch.
        cluster
            .inject(Fault::lose_request().on(operation).nth(2).times(u64::MAX))
            .unwrap();
        let ran = consume(&cluster, mode, &["--until-idle", "0.1", "--timeout", "2"])
            .run()
            .await;
        assert_eq!(ran.status, Some(2), "{ran}");
    };
    tokio::join!(
        outage(MODES[0], "reader.temporary_fetch"),
        outage(MODES[1], "reader.fetch")
    );
}
