//! Help, and mistakes in saying which cluster to use.

use whitewater_testkit::Cluster;

use crate::support::{assert_ran, ww};

const SECRET: &str = "s3cret-key";

#[tokio::test]
async fn help_is_stable_and_shows_no_key() {
    let mut pages = String::new();
    for command in [
        "",
        "dev",
        "wcl",
        "produce",
        "consume",
        "ls",
        "lag",
        "seek",
        "health",
        "index query",
        "workflow",
        "conformance",
        "spec check",
        "spec gen",
        "spec diff",
        "spec sync",
        "spec export",
    ] {
        let args: Vec<_> = command.split_whitespace().chain(["--help"]).collect();
        let variables = [
            "WHITEWATER_API_KEY",
            "WHITEWATER_DEV_API_KEY",
            "WHITEWATER_ENDPOINTS",
        ];
        let help = variables
            .iter()
            .fold(ww(&args), |ww, name| ww.env(name, SECRET))
            .run()
            .await
            .clean();
        pages += &format!("$ ww {}\n{help}\n", args.join(" "));
    }
    assert!(!pages.contains(SECRET));
    assert_ran!(pages);
}

#[tokio::test]
async fn a_wrong_setting_is_named_without_the_key() {
    let cluster = Cluster::start().await.unwrap();
    let endpoint = &cluster.endpoints()[0];
    let with_password = endpoint.replace("//", &format!("//me:{SECRET}@"));
    let mut shown = String::new();
    for settings in [
        &[][..],
        &["--endpoints", endpoint],
        &["--endpoints", SECRET, "--api-key", "k"],
        &["--endpoints", &with_password, "--api-key", "k"],
        &["--endpoints", endpoint, "--api-key", SECRET],
        &["--endpoints", endpoint, "--api-kye", SECRET],
        &[
            "--endpoints",
            endpoint,
            "--api-key",
            SECRET,
            "--ca-file",
            "no.pem",
        ],
    ] {
        shown += &format!(
            "{}\n",
            ww(&[&["wcl", "SHOW FEEDS"], settings].concat()).run().await
        );
    }
    assert!(!shown.contains(SECRET));
    assert_ran!(shown);
}

#[tokio::test]
async fn one_live_node_is_enough_and_none_is_an_error() {
    let cluster = Cluster::start().await.unwrap();
    // Bound, so that no other test can take the port, and not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let dead = format!("http://{}", socket.local_addr().unwrap());
    let at = |endpoints: &str, args: &[&str]| {
        ww(args)
            .on(&cluster)
            .env("WHITEWATER_ENDPOINTS", endpoints)
            .run()
    };

    let (mixed, wcl, produce, consume) = tokio::join!(
        at(
            &format!("{dead}, {}", cluster.endpoints()[1]),
            &["wcl", "SHOW FEEDS"]
        ),
        at(&dead, &["wcl", "SHOW FEEDS"]),
        at(&dead, &["produce", "a.b", "--key", "id"]),
        at(&dead, &["consume", "a.b", "--reader", "r"]),
    );
    mixed.clean();
    for ran in [wcl, produce, consume] {
        assert_eq!(ran.status, Some(2));
        assert!(
            ran.stderr
                .starts_with(&format!("error: no Whitewater node answers at {dead}: ")),
            "{ran}"
        );
    }
}
