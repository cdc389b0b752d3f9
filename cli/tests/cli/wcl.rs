//! `ww wcl`.

use whitewater_testkit::Cluster;

use crate::support::{assert_ran, ww};

#[tokio::test]
async fn it_shows_each_result() {
    let cluster = Cluster::start().await.unwrap();
    assert_ran!(
        ww(&["wcl", "CREATE DOMAIN shop; SHOW FEEDS"])
            .on(&cluster)
            .run()
            .await
    );
}

#[tokio::test]
async fn a_script_comes_from_stdin_or_a_file_as_windows_saves_it() {
    let (cluster, dir) = (
        Cluster::start().await.unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let script = "\u{feff}SHOW FEEDS;\r\n\r\nSHOW DOMAINS;\r\n";
    std::fs::write(dir.path().join("s.wcl"), script).unwrap();
    for source in [&["-"][..], &["--file", "s.wcl"]] {
        let ran = ww(&[&["wcl", "--json"], source].concat())
            .on(&cluster)
            .within(&dir)
            .feed(script)
            .await;
        let reply: serde_json::Value = serde_json::from_str(&ran.clean()).unwrap();
        assert_eq!(reply["results"].as_array().unwrap().len(), 2);
    }
}

#[tokio::test]
async fn a_failure_says_what_has_run() {
    let cluster = Cluster::start().await.unwrap();
    let run = |script: Vec<u8>| ww(&["wcl", "-"]).on(&cluster).feed(script);
    let syntax = run("MAKE DOMAIN shop".into()).await;
    let refused = run("CREATE DOMAIN shop; CREATE DOMAIN shop".into()).await;
    let endless = run(vec![b' '; 3 << 20]).await;
    assert_ran!(format!("{syntax}\n{refused}\n{endless}"));
}

#[tokio::test]
async fn a_script_that_the_server_would_misread_does_not_run() {
    let cluster = Cluster::start().await.unwrap();
    let run = |script| ww(&["wcl", script]).on(&cluster).run();
    for (script, problem) in [
        (
            "CREATE DOMAIN a;\r\nCREATE DOMAIN b\r\ncreate feed b.c",
            "line 3: a semicolon is missing",
        ),
        (
            "CREATE DOMAIN a; SHOW FEEDS SHOW READERS",
            "line 1: a semicolon is missing",
        ),
        (
            "CREATE DOMAIN a;\nSEEK READER a.r TO 'now'",
            "`ww seek a.r now`",
        ),
        (
            "CREATE READER r FROM a.b START AT NOW",
            "would replay the whole Feed",
        ),
    ] {
        let ran = run(script).await;
        assert!(
            ran.status == Some(2) && ran.stderr.contains(problem),
            "{ran}"
        );
    }
    assert_eq!(cluster.request_count("admin.wcl").unwrap(), 0);

    let sound = "CREATE DOMAIN drop; CREATE FEED drop.f; CREATE ROLE set;\n\
        SET LEGAL HOLD ON FEED drop.f\nREASON 'it''s; DROP FEED x';\n\
        DENY READ ON NAMESPACE * TO ROLE set; REVOKE DENY READ ON NAMESPACE * FROM ROLE set";
    run(sound).await.clean();
}
