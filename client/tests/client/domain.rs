//! Domain handles, and names beside those of the official SDKs.

use crate::shop::{ORDERS, Shop};

#[tokio::test]
async fn a_domain_expands_names_and_lists_only_its_own() {
    let Shop {
        cluster: _cluster,
        client,
        ..
    } = Shop::open().await;
    let shop = client.domain("shop").unwrap();
    for (given, whole) in [
        ("billing", "shop.billing"),
        ("shop.billing", "shop.billing"),
        ("shopping.list", "shop.shopping.list"),
    ] {
        assert_eq!(shop.qualify(given).unwrap(), whole);
    }
    let nested = client.domain("shop.eu").unwrap();
    nested.declare().await.unwrap();
    for domain in [&shop, &nested] {
        let feed = domain.feed::<String, String>("archive").unwrap();
        feed.declare().await.unwrap();
    }
    let script =
        "CREATE READER audit FROM shop.orders; CREATE READER shop.eu1 FROM shop.eu.archive;
        DEFINE STATESTORE shop.stock; CREATE INDEX shop.bykey ON shop.orders FIELDS KEY;
        CREATE SUBSCRIPTION shop.all FROM shop.orders;
        CREATE PIPE shop.copy FROM SUBSCRIPTION shop.all TO FEED shop.archive";
    client.admin().wcl(script).await.unwrap();

    assert_eq!(shop.feeds().await.unwrap(), ["shop.archive", ORDERS]);
    assert_eq!(nested.feeds().await.unwrap(), ["shop.eu.archive"]);
    assert_eq!(shop.readers().await.unwrap(), ["audit"]);
    assert_eq!(shop.writers().await.unwrap(), ["shop.orders.till"]);
    assert_eq!(shop.stores().await.unwrap(), ["shop.stock"]);
    assert_eq!(shop.indexes().await.unwrap(), ["shop.bykey"]);
    assert_eq!(shop.subscriptions().await.unwrap(), ["shop.all"]);
    assert_eq!(shop.pipes().await.unwrap(), ["shop.copy"]);
}

#[tokio::test]
async fn a_name_in_the_feeds_domain_is_whole_unless_it_was_doubled_before() {
    let shop = Shop::open().await;
    let script = "CREATE WRITER shop.orders.shop.old TO shop.orders;
        CREATE DOMAIN shop.eu; CREATE FEED shop.eu.orders; CREATE FEED shop.us.orders";
    shop.client.admin().wcl(script).await.unwrap();
    for (feed, given, whole) in [
        (ORDERS, "shop.new", "shop.new"),
        (ORDERS, "shop.old", "shop.orders.shop.old"),
        (ORDERS, "eu.till", "shop.orders.eu.till"),
        ("shop.eu.orders", "shop.eu.till", "shop.eu.till"),
        ("shop.eu.orders", "shop.till", "shop.eu.orders.shop.till"),
        ("shop.us.orders", "shop.till", "shop.till"),
    ] {
        let feed = shop.client.feed::<String, String>(feed).unwrap();
        assert_eq!(*feed.writer(given).await.unwrap().name(), whole);
    }
}
