use whitewater_client::subscription::Work;
use whitewater_client::wire;

use crate::shop::{ORDERS, Shop, eventually};

#[tokio::test]
async fn counters_add_up_over_nodes_and_resource_counts_do_not() {
    let shop = Shop::open().await;
    let name = "audit".parse::<whitewater_client::Name>().unwrap();
    shop.client
        .admin()
        .reader(&name, ORDERS)
        .create()
        .await
        .unwrap();
    shop.client
        .admin()
        .reader("idle", ORDERS)
        .create()
        .await
        .unwrap();
    for node in [0, 0, 1, 2] {
        let open = wire::ReaderOpen::new(name.clone(), 10);
        shop.client
            .request(&open)
            .endpoint(node)
            .send()
            .await
            .unwrap();
    }

    let readers = shop.client.demand().readers().await.unwrap();
    let opens = readers
        .nodes()
        .iter()
        .map(|node| node.value.resources["audit"].counters.count("opens"));
    assert_eq!(opens.collect::<Vec<_>>(), [2, 1, 1]);
    let total = readers.total().unwrap();
    assert_eq!(total.resources["audit"].counters.count("opens"), 4);
    assert_eq!(total.resources["idle"].domain.as_deref(), Some("shop"));
    assert_eq!(
        (
            total.domains["shop"].count("opens"),
            total.domains["shop"].count("readers")
        ),
        (4, 2)
    );
}

#[tokio::test]
async fn feeds_subscriptions_and_indexes_are_counted() {
    let shop = Shop::open().await;
    shop.put_each(&["a", "b"]).await;
    let subscription = shop
        .client
        .subscription::<String, String>("shop.pack")
        .unwrap();
    subscription.on_feed(ORDERS).declare().await.unwrap();
    let mut member = subscription.join("one").await.unwrap();
    member.claim(Work::All).await.unwrap();
    member.fetch().await.unwrap();
    let admin = shop.client.admin();
    admin
        .wcl("CREATE INDEX shop.bykey ON shop.orders FIELDS KEY; REBUILD INDEX shop.bykey")
        .await
        .unwrap();
    eventually(async || admin.wcl("GET INDEX shop.bykey EQ B64 'YQ=='").await.ok()).await;

    let demand = shop.client.demand();
    let feeds = demand.feeds().await.unwrap().total().unwrap();
    assert_eq!(
        feeds.resources[ORDERS].counters.count("appended_records"),
        2
    );
    let subscriptions = demand.subscriptions().await.unwrap().total().unwrap();
    let pack = &subscriptions.resources["shop.pack"].counters;
    assert_eq!(
        (pack.count("fetch_records"), pack.text("last_op")),
        (2, Some("fetch"))
    );
    let indexes = demand.indexes().await.unwrap().total().unwrap();
    assert_eq!(indexes.domains["shop"].count("exact_queries"), 1);
}

#[tokio::test]
async fn a_total_that_would_miss_a_node_is_an_error() {
    let shop = Shop::open().await;
    shop.cluster.stop_node(3).await.unwrap();
    let feeds = shop.client.demand().feeds().await.unwrap();
    assert_eq!((feeds.nodes().len(), feeds.failures().len()), (2, 1));
    assert!(
        feeds
            .total()
            .unwrap_err()
            .to_string()
            .contains(&shop.client.endpoints()[2])
    );
    assert!(feeds.partial_total().resources.contains_key(ORDERS));

    let stranger = shop
        .cluster
        .client_builder()
        .api_key("not the key of this cluster")
        .build()
        .unwrap();
    assert!(
        stranger
            .demand()
            .feeds()
            .await
            .unwrap_err()
            .is_unauthorized()
    );
}

#[tokio::test]
async fn a_node_behind_two_endpoints_counts_once() {
    let shop = Shop::open().await;
    let first = shop.cluster.endpoints().remove(0);
    let alias = format!("{first}/");
    let client = whitewater_client::Client::builder()
        .endpoints([first, alias])
        .build()
        .unwrap();
    let metrics = client.demand().node_metrics().await.unwrap();
    assert_eq!(client.endpoints().len(), 2);
    assert_eq!((metrics.nodes().len(), metrics.failures().len()), (1, 0));
}

#[tokio::test]
async fn a_hot_key_is_recognised_by_its_bytes() {
    let shop = Shop::open().await;
    shop.put("busy", "x").await;
    shop.cluster.set_hot_key(ORDERS, "busy", true).unwrap();
    let hot = shop
        .client
        .demand()
        .hot_keys()
        .await
        .unwrap()
        .total()
        .unwrap();
    let [key] = &hot[..] else { panic!("{hot:?}") };
    assert!(key.is("busy") && !key.is("calm"));
    assert_eq!(key.feed.as_ref().unwrap(), &ORDERS);
    assert!((0.5..=1.0).contains(&key.share));
}

#[tokio::test]
async fn nodes_report_their_metrics_and_their_peers() {
    let shop = Shop::open().await;
    let demand = shop.client.demand();
    let metrics = demand.node_metrics().await.unwrap();
    assert_eq!(metrics.nodes().len(), 3);
    assert!(metrics.total().unwrap().get("requests_total").is_some());
    let members = demand.members().await.unwrap();
    assert_eq!(
        (
            members.len(),
            members.iter().filter(|member| member.local).count()
        ),
        (3, 1)
    );
}
