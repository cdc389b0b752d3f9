//! Domain handles, and names beside those of the official SDKs.

use whitewater_client::BoxError;

use crate::shop::{ORDERS, Shop};
use crate::store::fails;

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

#[tokio::test]
async fn a_ported_consumer_stops_beside_the_official_one_and_takes_over_by_its_whole_name() {
    let shop = Shop::open().await;
    let handled = shop.put("k", "old").await;
    shop.put("k", "new").await;
    let script = format!(
        "CREATE READER shop.billing FROM shop.orders START AT CURSOR '{handled}';
        CREATE SUBSCRIPTION shop.mail FROM shop.orders;
        CREATE FEED shop.refunds; CREATE READER shop.audit FROM shop.refunds"
    );
    shop.client.admin().wcl(script).await.unwrap();
    let orders = shop.client.feed::<String, String>(ORDERS).unwrap();
    let first_record = async |consumer: whitewater_client::Consumer<String, String>| {
        let (handle, first) = (consumer.handle(), std::sync::OnceLock::new());
        let run = consumer.run(async |record| {
            first.get_or_init(|| record.value);
            handle.stop();
            Ok::<_, BoxError>(())
        });
        run.await.map(|()| first.get().unwrap().clone())
    };

    let refusal = fails(
        first_record(orders.consumer("billing")).await,
        "to go on from",
    );
    for choice in [r#"consumer("shop.billing")"#, r#""shop.orders.billing""#] {
        assert!(refusal.to_string().contains(choice), "{refusal}");
    }
    fails(
        first_record(orders.member("mail")).await,
        "the Subscription shop.mail",
    );
    fails(orders.reader("billing").await, "the Reader shop.billing");
    for (name, first) in [
        ("shop.billing", "new"),
        ("shop.orders.billing", "old"),
        // That one reads another Feed.
        ("audit", "old"),
    ] {
        assert_eq!(first_record(orders.consumer(name)).await.unwrap(), first);
    }
}
