use std::time::Duration;

use whitewater_client::admin::{Retention, Scope};
use whitewater_client::wire::{
    self, Action, ErrorCode, FeedResource, ReaderResource, RecordSchema, SchemaSide, WriterResource,
};
use whitewater_client::{Append, ErrorKind, Start, Timestamp};
use whitewater_testkit::{Cluster, Fault};

use crate::shop::{ORDERS, Shop, payloads};

async fn read_through(shop: &Shop, reader: &str) -> Vec<String> {
    let orders = shop.client.feed::<String, String>(ORDERS).unwrap();
    payloads(
        &orders
            .reader(reader)
            .exact_name()
            .await
            .unwrap()
            .fetch()
            .await
            .unwrap(),
    )
}

#[tokio::test]
async fn resources_are_created_described_listed_renamed_and_dropped() {
    let cluster = Cluster::start().await.unwrap();
    let admin = cluster.client().admin();
    let domain = admin.domain("shop").create().await.unwrap();
    let feed = admin.feed(ORDERS).encrypted().create().await.unwrap();
    assert_eq!((feed.space_id, feed.encrypted), (domain.space_id, true));
    assert!(
        admin
            .feed(ORDERS)
            .create()
            .await
            .unwrap_err()
            .is(ErrorCode::AlreadyExists)
    );

    let renamed: FeedResource = admin.rename(ORDERS, "shop.sales").await.unwrap();
    assert_eq!(renamed.feed_id, feed.feed_id);
    assert_eq!(admin.find::<FeedResource>(ORDERS).await.unwrap(), None);
    let listed = admin.list::<FeedResource>().await.unwrap();
    assert_eq!(
        listed
            .iter()
            .map(|feed| feed.name.as_str())
            .collect::<Vec<_>>(),
        ["shop.sales"]
    );

    let dropped: FeedResource = admin.drop("shop.sales").await.unwrap();
    assert_eq!(dropped.status, wire::ResourceStatus::Dropped);
    assert!(
        admin
            .describe::<FeedResource>("shop.sales")
            .await
            .unwrap_err()
            .is(ErrorCode::NotFound)
    );
}

#[tokio::test]
async fn declaring_is_idempotent_even_among_rivals_and_through_followers() {
    let cluster = Cluster::builder()
        .follower_refusals_unavailable()
        .start()
        .await
        .unwrap();
    let feed = cluster.client().admin().feed(ORDERS);
    let declared = futures_util::future::try_join_all((0..6).map(|_| feed.declare()))
        .await
        .unwrap();
    assert!(
        declared
            .iter()
            .all(|feed| feed.feed_id == declared[0].feed_id)
    );
}

#[tokio::test]
async fn declaring_refuses_a_name_bound_to_something_else_or_dropped() {
    let shop = Shop::open().await;
    let admin = shop.client.admin();
    shop.declare_feed("shop.refunds").await;
    admin.writer("w", ORDERS).declare().await.unwrap();
    admin.reader("r", ORDERS).declare().await.unwrap();
    admin.writer("gone", ORDERS).declare().await.unwrap();
    admin.drop::<WriterResource>("gone").await.unwrap();

    let refusals = [
        (
            admin
                .writer("w", "shop.refunds")
                .declare()
                .await
                .unwrap_err(),
            "another Feed",
        ),
        (
            admin
                .reader("r", "shop.refunds")
                .declare()
                .await
                .unwrap_err(),
            "another Feed",
        ),
        (
            admin.feed(ORDERS).encrypted().declare().await.unwrap_err(),
            "not encrypted",
        ),
        (
            admin.writer("gone", ORDERS).declare().await.unwrap_err(),
            "was dropped",
        ),
        (
            admin
                .seek_reader("r", "shop.refunds", Start::Now)
                .await
                .unwrap_err(),
            "another Feed",
        ),
    ];
    for (error, cause) in refusals {
        assert!(
            error.is_conflict() && error.to_string().contains(cause),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_bad_name_is_refused_before_anything_is_sent() {
    let cluster = Cluster::start().await.unwrap();
    let error = cluster
        .client()
        .admin()
        .domain("a; DROP FEED b")
        .declare()
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert_eq!(cluster.request_count("admin.commands").unwrap(), 0);
}

#[tokio::test]
async fn a_lost_reply_opens_one_writer_session_and_revoking_ends_it() {
    let shop = Shop::open().await;
    let admin = shop.client.admin();
    admin.writer("w", ORDERS).create().await.unwrap();
    let lost = shop
        .cluster
        .inject(Fault::lose_reply().on("admin.commands").once())
        .unwrap();
    assert_eq!(admin.open_writer_session("w").await.unwrap(), 1);
    assert_eq!(lost.hits(), 1);

    assert!(
        admin
            .revoke_writer_session("w", 7)
            .await
            .unwrap_err()
            .is_stale_session()
    );
    admin.revoke_writer_session("w", 1).await.unwrap();
    assert!(
        !admin
            .describe::<WriterResource>("w")
            .await
            .unwrap()
            .session_active
    );
}

#[tokio::test]
async fn a_reader_really_starts_at_now_or_at_a_time_and_seeks() {
    let shop = Shop::open().await;
    let admin = shop.client.admin();
    let key = String::from("k");
    for (payload, time) in [("early", 10), ("late", 20)] {
        let payload = payload.to_owned();
        let record = Append::new(&key, &payload).event_time(Timestamp::from_nanos(time));
        shop.writer.append(record).await.unwrap();
    }
    admin
        .reader("now", ORDERS)
        .start(Start::Now)
        .declare()
        .await
        .unwrap();
    admin
        .reader("timed", ORDERS)
        .start(Start::At(Timestamp::from_nanos(15)))
        .create()
        .await
        .unwrap();
    shop.put("k", "new").await;
    // Declaring again must not move it.
    admin
        .reader("now", ORDERS)
        .start(Start::Now)
        .declare()
        .await
        .unwrap();
    assert_eq!(read_through(&shop, "now").await, ["new"]);
    assert_eq!(read_through(&shop, "timed").await, ["late", "new"]);

    admin
        .seek_reader("now", ORDERS, Start::Beginning)
        .await
        .unwrap();
    admin
        .seek_reader("timed", ORDERS, Start::Now)
        .await
        .unwrap();
    assert_eq!(read_through(&shop, "now").await, ["early", "late", "new"]);
    assert!(read_through(&shop, "timed").await.is_empty());
    assert_eq!(admin.list::<ReaderResource>().await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_history_policy_is_inherited_and_cleared() {
    let shop = Shop::open().await;
    let admin = shop.client.admin();
    let day = Retention::default().expire_after(Duration::from_secs(86_400));
    admin
        .set_history_policy(Scope::Domain("shop"), day)
        .await
        .unwrap();
    admin
        .set_history_policy(Scope::Feed(ORDERS), Retention::default().max_bytes(1 << 20))
        .await
        .unwrap();
    let policy = admin
        .describe::<FeedResource>(ORDERS)
        .await
        .unwrap()
        .effective_history_policy
        .unwrap();
    assert_eq!(
        (policy.expire_after_ns, policy.max_retained_bytes),
        (Some(86_400_000_000_000), Some(1 << 20))
    );
    assert_eq!(
        admin
            .list::<wire::HistoryPolicyAssignment>()
            .await
            .unwrap()
            .len(),
        2
    );

    assert!(
        admin
            .clear_history_policy(Scope::Feed(ORDERS))
            .await
            .unwrap()
    );
    assert!(
        !admin
            .clear_history_policy(Scope::Feed(ORDERS))
            .await
            .unwrap()
    );
    assert!(
        admin
            .clear_history_policy(Scope::Feed("shop.typo"))
            .await
            .unwrap_err()
            .is(ErrorCode::NotFound)
    );
    for bad in [
        Retention::default(),
        day.tier_after(Duration::ZERO),
        day.tier_after(Duration::MAX),
        day.max_bytes(0),
    ] {
        let error = admin
            .set_history_policy(Scope::Feed(ORDERS), bad)
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{bad:?}");
    }
}

#[tokio::test]
async fn setting_one_side_of_a_schema_keeps_the_other() {
    let shop = Shop::open().await;
    let (admin, scope) = (shop.client.admin(), Scope::Feed(ORDERS));
    let value = SchemaSide::new("jsonschema").with_definition(r#"{"title":"it's; DROP FEED"}"#);
    admin
        .set_schema(scope, RecordSchema::new().with_key(SchemaSide::new("text")))
        .await
        .unwrap();
    admin
        .set_schema(scope, RecordSchema::new().with_value(value.clone()))
        .await
        .unwrap();
    let stored = admin
        .list::<wire::SchemaAssignment>()
        .await
        .unwrap()
        .remove(0)
        .schema;
    assert_eq!(
        stored,
        RecordSchema::new()
            .with_key(SchemaSide::new("text"))
            .with_value(value)
    );

    assert!(admin.clear_schema(scope).await.unwrap());
    assert_eq!(
        admin.describe::<FeedResource>(ORDERS).await.unwrap().schema,
        None
    );
}

#[tokio::test]
async fn a_legal_hold_prevents_erasure_until_it_is_lifted() {
    let cluster = Cluster::start().await.unwrap();
    let admin = cluster.client().admin();
    admin.feed(ORDERS).encrypted().declare().await.unwrap();
    let hold = admin.set_legal_hold(ORDERS, "case 7").await.unwrap();
    assert_eq!(admin.list::<wire::LegalHold>().await.unwrap(), [hold]);
    assert!(
        admin
            .erase_feed(ORDERS)
            .await
            .unwrap_err()
            .is(ErrorCode::NotAllowed)
    );
    admin.lift_legal_hold(ORDERS).await.unwrap();
    assert!(
        admin
            .erase_feed(ORDERS)
            .await
            .unwrap()
            .erased_at_ns
            .is_some()
    );
}

#[tokio::test]
async fn an_issued_key_has_the_grants_of_its_role() {
    let shop = Shop::open().await;
    let admin = shop.client.admin();
    admin.role("clerk").declare().await.unwrap();
    let key = admin.api_key("till1", "clerk").issue().await.unwrap();
    let clerk = shop
        .cluster
        .client_builder()
        .api_key(key.secret())
        .build()
        .unwrap();
    let may_read = async || match clerk
        .feed::<String, String>(ORDERS)
        .unwrap()
        .history()
        .page()
        .await
    {
        Err(error) if error.is_unauthorized() => false,
        other => other.map(|_| true).unwrap(),
    };
    assert!(!may_read().await);

    for _ in 0..2 {
        admin
            .grant("clerk", &[Action::Read], "shop.*")
            .await
            .unwrap();
    }
    assert!(may_read().await);
    admin.deny("clerk", &[Action::Read], ORDERS).await.unwrap();
    let verdict = admin
        .explain_access("clerk", Action::Read, ORDERS)
        .await
        .unwrap();
    assert_eq!(
        (
            may_read().await,
            verdict.allowed,
            verdict.matched_denies.len()
        ),
        (false, false, 1)
    );
    admin
        .revoke_denial("clerk", &[Action::Read], ORDERS)
        .await
        .unwrap();
    assert!(may_read().await);

    assert!(
        admin
            .revoke("clerk", &[Action::Read], "shpo.*")
            .await
            .unwrap_err()
            .is(ErrorCode::NotFound)
    );
    admin.revoke_api_key("till1").await.unwrap();
    assert!(!may_read().await);
    admin
        .revoke("clerk", &[Action::Read], "shop.*")
        .await
        .unwrap();
    assert_eq!(admin.list::<wire::GrantResource>().await.unwrap(), []);
}

#[tokio::test]
async fn a_keys_secret_is_neither_sent_nor_shown() {
    let cluster = Cluster::start().await.unwrap();
    let admin = cluster.client().admin();
    admin.role("clerk").create().await.unwrap();
    let recording = cluster.record();
    let expiry = Timestamp::from_nanos(i64::MAX);
    let key = admin
        .api_key("a", "clerk")
        .expires_at(expiry)
        .issue()
        .await
        .unwrap();
    let sent = String::from_utf8(recording.of("admin.commands")[0].body.to_vec()).unwrap();
    assert!(sent.contains(&key.resource.digest) && !sent.contains(key.secret()));
    assert!(!format!("{key:#?}").contains(key.secret()));
    assert_eq!(key.resource.expires_at_ns, Some(expiry.into()));
    assert_ne!(
        admin.api_key("b", "clerk").issue().await.unwrap().secret(),
        key.secret()
    );
    assert_eq!(admin.list::<wire::ApiKeySummary>().await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_script_keeps_the_statements_before_a_refusal() {
    let cluster = Cluster::start().await.unwrap();
    let admin = cluster.client().admin();
    let error = admin
        .wcl("CREATE DOMAIN a; CREATE DOMAIN a; CREATE DOMAIN b")
        .await
        .unwrap_err();
    assert!(error.is(ErrorCode::AlreadyExists));
    let shown = admin.wcl("SHOW DOMAINS").await.unwrap();
    assert_eq!(shown.results[0].data.as_array().unwrap().len(), 1);
    assert!(
        admin
            .wcl("FROBNICATE")
            .await
            .unwrap_err()
            .is(ErrorCode::WclSyntax)
    );
}
