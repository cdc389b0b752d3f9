//! `ww consume`.

use bytes::Bytes;
use whitewater_client::Append;
use whitewater_client::consumer::State;
use whitewater_testkit::{Cluster, Fault};

use crate::support::{
    FEED, Ww, assert_ran, finish, lines_of, next_line, numbered, produce, stored, until, ww,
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
    assert_eq!(cluster.acknowledged(READER).unwrap_or(0), 0);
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

#[tokio::test]
async fn it_picks_records_by_count_key_and_time() {
    let cluster = cluster_with(200).await;
    let (records, last_of) = (stored(&cluster), |n| {
        format!("{{\"id\":\"k5\",\"n\":{n}}}\n")
    });
    let lines = |range: std::ops::Range<usize>| -> String {
        records[range]
            .iter()
            .map(|(_, payload)| format!("{payload}\n"))
            .collect()
    };
    for (options, expected) in [
        ("--count 3", lines(0..3)),
        ("--last 2 --until-idle 0", lines(198..200)),
        ("--last 20000 --count 1", lines(0..1)),
        ("--since 1h --count 1", lines(0..1)),
        ("--since 0s --until-idle 0", String::new()),
        ("--key k5 --count 2", last_of(5) + &last_of(102)),
    ] {
        let options = Vec::from_iter(options.split(' '));
        let printed = consume(&cluster, &[], &options).run().await.clean();
        assert_eq!(printed, expected, "{options:?}");
    }
    let refused = consume(&cluster, MODES[1], &["--key", "k5"]).run().await;
    assert!(
        refused.status == Some(2) && refused.stderr.contains("--peek"),
        "{refused}"
    );
}

#[tokio::test]
async fn a_peek_shows_what_a_reader_has_yet_to_commit_and_fences_nobody() {
    for is_split in [false, true] {
        let cluster = cluster_with(3).await;
        if is_split {
            cluster.split_feed(FEED).unwrap();
        }
        let feed = cluster.client().feed::<Bytes, Bytes>(FEED).unwrap();
        let mut reader = feed.reader("audit").capacity(2).await.unwrap();
        let page = reader.fetch().await.unwrap();
        reader.ack(&page).await.unwrap();
        let peeked = consume(&cluster, MODES[1], &["--peek"]).run().await.clean();
        assert_eq!(peeked, format!("{}\n", stored(&cluster)[2].1));
        assert_eq!(reader.fetch().await.unwrap().len(), 1);
    }
}

#[tokio::test]
async fn a_reader_that_a_service_is_using_is_taken_only_when_told_to() {
    let cluster = cluster_with(3).await;
    let feed = cluster.client().feed::<Bytes, Bytes>(FEED).unwrap();
    let service = feed
        .consumer("audit")
        .on_error(|_| {})
        .stream()
        .await
        .unwrap();
    until(|| service.handle().state() == State::Active).await;

    let refused = consume(&cluster, MODES[1], &[]).run().await;
    assert!(
        refused.status == Some(2) && refused.stderr.contains("--take-over"),
        "{refused}"
    );
    assert_eq!(
        (&*refused.stdout, cluster.acknowledged(READER).unwrap()),
        ("", 0)
    );
    let mut taking = consume(&cluster, MODES[1], &["--take-over"]).spawn();
    assert_eq!(
        next_line(&mut lines_of(&mut taking)).await,
        stored(&cluster)[0].1
    );
}

/// Runs a line of the shell, in which `$WW` is `ww consume` on the Feed.
#[cfg(unix)]
async fn in_shell(cluster: &Cluster, line: &str) -> crate::support::Ran {
    let mut shell = tokio::process::Command::new("sh");
    let piped = std::process::Stdio::piped;
    shell
        .args(["-c", line])
        .stdin(piped())
        .stdout(piped())
        .stderr(piped());
    let ww = format!("{} consume {FEED}", env!("CARGO_BIN_EXE_ww"));
    Ww(shell).on(cluster).env("WW", &ww).run().await
}

#[cfg(unix)]
#[tokio::test]
async fn a_closed_or_read_only_stdout_is_an_error_and_commits_nothing() {
    let cluster = cluster_with(3).await;
    for (redirection, status) in [(">&-", 2), ("1</etc/passwd", 2), (">/dev/null", 0)] {
        let line = format!("$WW --reader audit --until-idle 0 {redirection}");
        let ran = in_shell(&cluster, &line).await;
        assert_eq!(ran.status, Some(status), "{ran}");
        assert_eq!(
            cluster.acknowledged(READER).ok(),
            (status == 0).then_some(3)
        );
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn escape_bytes_are_spelled_out_for_a_terminal_and_kept_for_a_pipe() {
    let cluster = cluster_with(0).await;
    let feed = cluster.client().feed::<String, String>(FEED).unwrap();
    let clipboard = "\x1b]52;c;aGk=\x07".to_owned();
    feed.writer("test")
        .await
        .unwrap()
        .append(("k", &clipboard))
        .await
        .unwrap();
    let piped = in_shell(&cluster, "$WW -q --count 1").await.clean();
    assert_eq!(piped, clipboard + "\n");
    // `script` gives the command a terminal.
    let shown = in_shell(&cluster, r#"script -qec "$WW -q --count 1" /dev/null"#)
        .await
        .clean();
    assert_eq!(shown.trim(), r"\u{1b}]52;c;aGk=\u{7}");
}
