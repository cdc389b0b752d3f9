//! An operator's commands.

use serde_json::{Value, json};
use whitewater_client::index::Field;
use whitewater_client::wire::Action;
use whitewater_kv::Kv;
use whitewater_testkit::Cluster;
use whitewater_workflow::{Graph, Node, Workflows};

use crate::support::{FEED, Ran, lines_of, next_line, numbered, produce, ww};

async fn with_records(count: usize) -> Cluster {
    let cluster = Cluster::start().await.unwrap();
    produce(&cluster, &["--quiet"])
        .feed(numbered(count))
        .await
        .clean();
    cluster
}

async fn run(cluster: &Cluster, command: &str) -> Ran {
    ww(&Vec::from_iter(command.split(' ')))
        .on(cluster)
        .run()
        .await
}

/// One field of each row that `command --json` prints.
async fn column(cluster: &Cluster, command: &str, field: &str) -> Value {
    let output = run(cluster, &format!("{command} --json")).await.clean();
    (output.lines())
        .map(|line| serde_json::from_str::<Value>(line).unwrap()[field].take())
        .collect()
}

#[tokio::test]
async fn every_kind_can_be_listed_and_described() {
    let cluster = with_records(1).await;
    for kind in
        "domains feeds readers subscriptions stores indexes pipes roles grants keys".split(' ')
    {
        run(&cluster, &format!("ls {kind}")).await.clean();
    }
    assert_eq!(
        run(&cluster, "ls writers").await.clean(),
        "NAME            FEED         SESSION_EPOCH  SESSION_ACTIVE\n\
         shop.orders.ww  shop.orders  1              true\n"
    );
    assert_eq!(
        column(&cluster, "describe Feed shop.orders", "name").await,
        json!([FEED])
    );
    let missing = run(&cluster, "describe feed shop.odrers").await;
    assert!(
        missing.stderr.contains("looking up the Feed shop.odrers"),
        "{missing}"
    );
}

#[tokio::test]
async fn lag_fences_nobody_and_seek_moves_either_kind() {
    let cluster = with_records(5).await;
    let (client, lag) = (cluster.client(), async || {
        column(&cluster, "lag shop.orders", "lag").await
    });
    let mut reader = client
        .feed::<String, String>(FEED)
        .unwrap()
        .reader("audit")
        .await
        .unwrap();
    let subscription = client.subscription::<String, String>("shop.pack").unwrap();
    subscription.on_feed(FEED).declare().await.unwrap();
    assert_eq!(lag().await, json!([5, 5]));
    assert_eq!(reader.fetch().await.unwrap().len(), 5);

    for (to, expected) in [
        ("now", 0),
        ("10m", 5),
        ("NOW", 0),
        ("2001-01-01T00:00:00Z", 5),
    ] {
        for name in ["shop.orders.audit", "shop.pack"] {
            run(&cluster, &format!("seek {name} {to}")).await.clean();
        }
        assert_eq!(lag().await, json!([expected, expected]), "{to}");
    }
    assert_eq!(
        run(&cluster, "seek shop.pack yesterday").await.status,
        Some(2)
    );

    cluster.split_feed(FEED).unwrap();
    let refused = run(&cluster, "seek shop.orders.audit now").await;
    assert!(refused.stderr.contains("--force"), "{refused}");
    run(&cluster, "seek shop.orders.audit beginning")
        .await
        .clean();

    let mut watch = ww(&["lag", "--watch=0.1", "--json"]).on(&cluster).spawn();
    let mut lines = lines_of(&mut watch);
    while !next_line(&mut lines).await.contains(r#""per_second":0.0"#) {}
}

#[tokio::test]
async fn health_says_what_the_key_may_do_and_writes_nothing() {
    let cluster = with_records(1).await;
    let all_well = column(&cluster, "health shop.orders", "status").await;
    assert_eq!(all_well, json!(vec!["ok"; 6]));

    let admin = cluster.client().admin();
    admin.role("viewer").create().await.unwrap();
    admin.grant("viewer", &[Action::Read], "*").await.unwrap();
    let key = admin.api_key("viewer", "viewer").issue().await.unwrap();
    let viewer = run(
        &cluster,
        &format!("health shop.orders --api-key {}", key.secret()),
    )
    .await;
    let failed = Vec::from_iter(viewer.stdout.lines().filter(|line| line.contains("failed")));
    assert!(
        viewer.status == Some(1) && failed.len() == 1 && failed[0].starts_with("write"),
        "{viewer}"
    );
    assert_eq!(cluster.records(FEED).unwrap().len(), 1);
}

#[tokio::test]
async fn stores_indexes_and_kvs_show_their_rows_as_text() {
    let cluster = with_records(5).await;
    let client = cluster.client();
    let store = client.store::<String, Vec<u8>>("shop.notes").unwrap();
    store.declare().await.unwrap();
    store.put("a", &b"\x1b[2Jone".to_vec()).await.unwrap();
    store.put("b", &vec![0xff]).await.unwrap();
    assert_eq!(
        run(&cluster, "store ls shop.notes").await.clean(),
        "KEY  SEQUENCE  VALUE\na    1         \\u{1b}[2Jone\nb    2         base64:/w==\n"
    );
    assert_eq!(
        column(&cluster, "store get shop.notes a", "value").await,
        json!(["\x1b[2Jone"])
    );
    store.put("b", &"\u{9b}2J".into()).await.unwrap();
    assert!(
        run(&cluster, "store get shop.notes b --json")
            .await
            .clean()
            .contains(r"\u009b2J")
    );
    let mut watch = ww(&["store", "watch", "shop.notes", "c", "--json"])
        .on(&cluster)
        .spawn();
    let mut changes = lines_of(&mut watch);
    assert_eq!(next_line(&mut changes).await, r#"{"change":"caught_up"}"#);
    store.put("c", &b"3".to_vec()).await.unwrap();
    assert!(next_line(&mut changes).await.contains(r#""change":"put""#));

    let feed = client.feed::<String, String>(FEED).unwrap();
    feed.define_index("shop.byn", [Field::json("n")])
        .declare()
        .await
        .unwrap();
    assert_eq!(
        column(&cluster, "index query shop.byn 3", "key").await,
        json!(["k3"])
    );
    let range = column(&cluster, "index query shop.byn --from 1 --to 2", "key").await;
    assert_eq!(range, json!(["k1", "k2"]));

    let kv: Kv<u64, String> = Kv::open(client.store("shop.stock").unwrap()).await.unwrap();
    kv.put(10, &"ten".into()).await.unwrap();
    kv.put(9, &"nine".into()).await.unwrap();
    let writes = cluster.request_count("state_store.mutate").unwrap();
    assert_eq!(
        column(&cluster, "kv scan shop.stock", "key").await,
        json!(["9", "10"])
    );
    assert_eq!(
        column(&cluster, "kv get shop.stock 10", "value").await,
        json!(["ten"])
    );
    assert_eq!(cluster.request_count("state_store.mutate").unwrap(), writes);
}

#[tokio::test]
async fn a_workflow_is_shown_signalled_and_cancelled() {
    let cluster = Cluster::start().await.unwrap();
    assert_eq!(run(&cluster, "workflow ls shop").await.status, Some(2));
    assert_eq!(column(&cluster, "ls domains", "name").await, json!([]));

    let workflows = Workflows::open(&cluster.client(), "shop").await.unwrap();
    let graph = Graph::new("order")
        .then(Node::await_signal("paid"))
        .then(Node::await_signal("sent"));
    workflows.register(&graph.compile().unwrap()).await.unwrap();
    let id = workflows.start("order", &json!({})).await.unwrap();
    let writes = || cluster.request_count("state_store.mutate").unwrap();
    let before = writes();
    assert_eq!(
        column(&cluster, "workflow ls shop --status running", "id").await,
        json!([id])
    );
    assert!(
        run(&cluster, &format!("workflow show shop {id} --graph"))
            .await
            .clean()
            .contains("here")
    );
    assert_eq!(writes(), before);

    run(
        &cluster,
        &format!(r#"workflow signal shop {id} paid --payload {{"by":"card"}}"#),
    )
    .await
    .clean();
    run(
        &cluster,
        &format!("workflow cancel shop {id} --reason fraud"),
    )
    .await
    .clean();
    let show = format!("workflow show shop {id}");
    assert_eq!(
        column(&cluster, &show, "context").await,
        json!([{"by": "card"}])
    );
    assert_eq!(
        column(&cluster, &show, "cancel_reason").await,
        json!(["fraud"])
    );
    let history = column(&cluster, &format!("workflow history shop {id}"), "kind").await;
    assert!(
        history.as_array().unwrap().contains(&json!("signalled")),
        "{history}"
    );
}

#[tokio::test]
async fn completions_name_the_commands() {
    assert!(
        ww(&["completions", "bash"])
            .run()
            .await
            .clean()
            .contains("redrive")
    );
}
