//! `ww produce`.

use tokio::io::AsyncWriteExt;
use whitewater_testkit::{Cluster, Fault};

use crate::support::{FEED, assert_ran, finish, numbered, produce, stored, until, ww};

#[tokio::test]
async fn each_line_is_stored_unchanged_under_its_key() {
    let cluster = Cluster::start().await.unwrap();
    let long = format!(r#"{{"pad":"{}","id":"long"}}"#, "x".repeat(600_000));
    let deep = format!(
        r#"{{"id":"deep","x":{}{}}}"#,
        "[".repeat(5000),
        "]".repeat(5000)
    );
    let mut expected = vec![
        ("a", r#"{"id":"a"}"#),
        (
            "b",
            r#" { "z" : 1.50, "nested": {"id": "no"}, "id" : "b" } "#,
        ),
        ("é\"\n", r#"{"i\u0064":"\u00e9\"\n"}"#),
        (
            "12345678901234567890123",
            r#"{"id":12345678901234567890123}"#,
        ),
        ("true", r#"{"id":true}"#),
        ("long", &long),
        ("deep", &deep),
    ];
    let lines: Vec<_> = expected.iter().map(|(_, line)| *line).collect();
    assert_ran!(
        produce(&cluster, &[])
            .feed(format!("\u{feff}{}", lines.join("\r\n \t\r\n\n")))
            .await
    );

    let mut stored = stored(&cluster);
    stored.sort();
    expected.sort();
    assert!(
        stored
            .iter()
            .map(|(key, line)| (&**key, &**line))
            .eq(expected)
    );
}

#[tokio::test]
async fn a_line_is_whole_wherever_a_read_or_a_file_ends() {
    const READ_BYTES: usize = 256 << 10;
    let (cluster, dir) = (
        Cluster::start().await.unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let (first, last) = (r#"{"id":"k"}"#, r#"{"id":"k","é":1}"#);
    let text = format!("{first}\r\n\u{feff}{last}");
    let files = Vec::from_iter((0..=text.len()).map(|cut| {
        let blank = "\n".repeat(READ_BYTES - cut);
        std::fs::write(dir.path().join(cut.to_string()), blank + &text).unwrap();
        cut.to_string()
    }));
    let names = Vec::from_iter(files.iter().map(String::as_str));
    let ran = produce(&cluster, &names).within(&dir).run().await;
    assert_eq!(ran.status, Some(0), "{ran}");
    let lines = Vec::from_iter(stored(&cluster).into_iter().map(|(_, line)| line));
    assert_eq!(lines, [first, last].repeat(files.len()));
}

#[tokio::test]
async fn a_bad_line_is_named_and_those_before_it_are_committed() {
    let (cluster, dir) = (
        Cluster::start().await.unwrap(),
        tempfile::tempdir().unwrap(),
    );
    std::fs::write(dir.path().join("first.jsonl"), numbered(2)).unwrap();
    let too_long = vec![b'x'; 9 << 20];
    let bad_lines: &[&[u8]] = &[
        br#"{"id":"a","cut":"#,
        br#"{"id":"a"} {"id":"b"}"#,
        br#"[{"id":"a"}]"#,
        br#"{"ID":"a","n":1}"#,
        br#"{"id":null}"#,
        br#"{"id":""}"#,
        br#"{"id":{"a":1}}"#,
        br#"{"id":"a","id":"b"}"#,
        br#"{"id":"\ud800"}"#,
        b"{\"id\":\"a\",\"x\":\"\xe9\"}",
        b"{\"id\":\"a\"}\r{\"id\":\"b\"}",
        &too_long,
    ];
    let mut shown = String::new();
    for (run, bad) in bad_lines.iter().enumerate() {
        std::fs::write(
            dir.path().join("second.jsonl"),
            [b"{\"id\":1}\n\n", *bad, b"\n{\"id\":2}\n"].concat(),
        )
        .unwrap();
        let ran = produce(&cluster, &["first.jsonl", "second.jsonl"])
            .within(&dir)
            .run()
            .await;
        assert_eq!(
            (ran.status, &*ran.stdout, stored(&cluster).len()),
            (Some(2), "", 3 * (run + 1))
        );
        shown += &ran.stderr;
    }
    assert_ran!(shown);
}

#[tokio::test]
async fn nothing_is_sent_when_a_file_or_the_feed_is_missing() {
    let (cluster, dir) = (
        Cluster::start().await.unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let no_file = produce(&cluster, &["-", "none.jsonl"])
        .within(&dir)
        .feed(numbered(1))
        .await;
    let no_feed = ww(&["produce", FEED, "--key", "id"])
        .on(&cluster)
        .feed(numbered(1))
        .await;
    assert_ran!(format!("{no_file}\n{no_feed}"));
    assert!(cluster.records(FEED).is_err());
}

#[tokio::test]
async fn a_refused_line_is_counted_and_named() {
    let cluster = Cluster::start().await.unwrap();
    let refusal = Fault::status(400, r#"{"error":"not today"}"#).on("writer.append_batch");
    cluster.inject(refusal).unwrap();
    assert_ran!(produce(&cluster, &[]).feed(numbered(1)).await);
}

#[tokio::test]
async fn a_line_whose_reply_never_comes_is_in_doubt() {
    let cluster = Cluster::start().await.unwrap();
    cluster
        .inject(Fault::lose_reply().on("writer.append_batch"))
        .unwrap();
    let ran = produce(&cluster, &["--timeout", "5"])
        .feed(numbered(1))
        .await;
    let start = "0 lines committed to shop.orders; 1 failed, of which 1 may have been stored\nerror: <stdin>:1: ";
    assert!(
        ran.status == Some(2) && ran.stderr.starts_with(start),
        "{ran}"
    );
}

#[tokio::test]
async fn parallel_runs_fence_nobody() {
    let cluster = Cluster::start().await.unwrap();
    // So that all of them find the session closed before any has opened it.
    cluster
        .inject(
            Fault::delay_request(std::time::Duration::from_millis(500))
                .containing("open_writer_session"),
        )
        .unwrap();
    let runs = (0..4).map(|_| produce(&cluster, &[]).feed(numbered(500)));
    for ran in futures_util::future::join_all(runs).await {
        ran.clean();
    }
    assert_eq!(stored(&cluster).len(), 2000);
}

#[cfg(unix)]
#[tokio::test]
async fn it_streams_and_a_signal_ends_it_with_a_count() {
    for (signal, status) in [("INT", 130), ("TERM", 143)] {
        let cluster = Cluster::start().await.unwrap();
        let mut child = produce(&cluster, &[]).spawn();
        let mut stdin = child.stdin.take().unwrap();
        stdin
            .write_all((numbered(3) + r#"{"id":"half"#).as_bytes())
            .await
            .unwrap();
        until(|| stored(&cluster).len() == 3).await;
        crate::support::signal(&child, signal).await;
        let ran = finish(child).await;
        assert_eq!(
            (ran.status, &*ran.stderr),
            (
                Some(status),
                "3 lines committed to shop.orders\nerror: interrupted\n"
            )
        );
    }
}

#[tokio::test]
async fn a_long_run_shows_progress() {
    use tokio::io::{AsyncBufReadExt, BufReader};

    let cluster = Cluster::start().await.unwrap();
    let mut child = produce(&cluster, &[]).spawn();
    child
        .stdin
        .as_mut()
        .unwrap()
        .write_all(numbered(2).as_bytes())
        .await
        .unwrap();
    let mut messages = BufReader::new(child.stderr.take().unwrap()).lines();
    let shown = async {
        while messages.next_line().await.unwrap().unwrap()
            != "so far: 2 lines committed, 0 on the way"
        {}
    };
    crate::support::patiently(shown).await;
}

#[tokio::test]
async fn a_refused_batch_leaves_no_hole_in_a_key() {
    let cluster = Cluster::start().await.unwrap();
    let refusal = Fault::status(400, r#"{"error":"no"}"#).on("writer.append_batch");
    cluster.inject(refusal.nth(6)).unwrap();
    let line = |n: usize| format!(r#"{{"id":{},"n":{n},"pad":"{:0900}"}}"#, n % 8, 0);
    let lines = Vec::from_iter((0..30_000).map(line));
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("in"), lines.join("\n")).unwrap();
    let ran = produce(&cluster, &["in"]).within(&dir).run().await;
    assert_eq!(ran.status, Some(2), "{ran}");

    let stored = stored(&cluster);
    for key in 0..8 {
        let of_key = stored.iter().filter(|(id, _)| *id == key.to_string());
        let written = lines.iter().skip(key).step_by(8);
        assert!(of_key.zip(written).all(|((_, a), b)| a == b), "key {key}");
    }
}

#[tokio::test]
async fn a_load_that_was_killed_is_finished_with_nothing_twice() {
    let (cluster, dir) = (
        Cluster::start().await.unwrap(),
        tempfile::tempdir().unwrap(),
    );
    // Equal lines are different records.
    std::fs::write(dir.path().join("in"), numbered(10_000).repeat(2)).unwrap();
    let load = || produce(&cluster, &["in", "--load", "monday"]).within(&dir);
    let held = Fault::delay_reply(std::time::Duration::MAX).on("writer.append_batch");
    let held = cluster.inject(held).unwrap();
    let mut killed = load().spawn();
    until(|| !stored(&cluster).is_empty()).await;
    killed.kill().await.unwrap();
    held.clear();
    assert!(stored(&cluster).len() < 20_000);

    let ran = load().run().await;
    assert!(ran.stderr.contains("were there already"), "{ran}");
    assert_eq!(stored(&cluster).len(), 20_000);
}

#[tokio::test]
async fn keys_come_from_a_path_an_option_or_a_printed_record() {
    let cluster = Cluster::start().await.unwrap();
    let run = async |feed, options: &str, input: &[u8]| {
        let options = Vec::from_iter(options.split(' '));
        let args = [&["produce", feed, "--create", "-q"], &options[..]].concat();
        ww(&args).on(&cluster).feed(input).await.clean()
    };
    run(FEED, "--key a.b", br#"{"a":{"b":1}}"#).await;
    run(FEED, "--key a.b", br#"{"a":{"b":1},"a.b":2}"#).await;
    run(
        FEED,
        "--fixed-key log --metadata host=a=b",
        b"not json \xff\r\n",
    )
    .await;
    let fields = |feed| {
        let records = cluster.records(feed).unwrap().into_iter();
        let mut all =
            Vec::from_iter(records.map(|r| (r.key, r.payload, r.event_time_ns, r.metadata)));
        all.sort();
        all
    };
    let written = fields(FEED);
    assert_eq!(
        Vec::from_iter(written.iter().map(|r| &r.0)),
        ["1", "2", "log"]
    );
    assert_eq!(
        (&written[2].1[..], &written[2].3["host"][..]),
        (&b"not json \xff"[..], &b"a=b"[..])
    );

    let printed = ww(&["consume", FEED, "--json", "--until-idle", "0.1"])
        .on(&cluster)
        .run()
        .await;
    run("shop.copy", "--records", printed.stdout.as_bytes()).await;
    assert_eq!(fields("shop.copy"), written);
}
