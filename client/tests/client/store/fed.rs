use whitewater_client::index::Field;
use whitewater_client::store::FeedKey;
use whitewater_client::{Append, ErrorKind, NamedKey};

use super::*;

#[tokio::test]
async fn a_fed_store_syncs_rebuilds_and_points_a_watch_to_its_feed() {
    let cluster = awkward()
        .lagging_replica(1, FOR_EVER)
        .start()
        .await
        .unwrap();
    let client = cluster.client();
    let feed = client.feed::<String, User>("shop.users").unwrap();
    feed.declare().await.unwrap();
    let writer = feed.writer("test").await.unwrap();
    let people: Vec<_> = (0..150).map(|n| user(&format!("u{n}"), None, n)).collect();
    futures_util::future::try_join_all(people.iter().map(|person| writer.append(person)))
        .await
        .unwrap();

    let users = handle::<User>(&client);
    let keys_from = |path| [FeedKey::new(User::BY_AGE, Field::json(path))];
    users
        .declare_from_feed(&feed, keys_from("age"))
        .await
        .unwrap();
    users
        .declare_from_feed(&feed, keys_from("age"))
        .await
        .unwrap();
    fails(
        users.declare_from_feed(&feed, keys_from("id")).await,
        r#"[age = JSON "age"], not"#,
    );

    assert!(users.sync().await.unwrap().complete);
    assert_eq!(
        keys(&users.find_by(User::BY_AGE, 149).await.unwrap()),
        ["u149"]
    );
    let rebuilt = users.rebuild().await.unwrap();
    assert!(rebuilt.complete && rebuilt.applied >= 64);

    assert!(users.delete("u1").await.unwrap_err().is_refused());
    assert_eq!(
        fails(users.watch(">").await, "watch that Feed").kind(),
        ErrorKind::Unsupported
    );
}

#[tokio::test]
async fn text_finds_the_bytes_of_a_key_that_is_filled_from_metadata() {
    const BY_REGION: NamedKey<String, String> = NamedKey::new("region", false);
    let cluster = awkward().start().await.unwrap();
    let feed = cluster
        .client()
        .feed::<String, String>("shop.events")
        .unwrap();
    feed.declare().await.unwrap();
    let writer = feed.writer("till").await.unwrap();
    for (key, region) in [("a", "eu"), ("b", "us")] {
        let key = key.to_owned();
        writer
            .append(Append::new(&key, &key).metadata("region", region))
            .await
            .unwrap();
    }
    let declared = handle::<String>(feed.client());
    let region = FeedKey::new(BY_REGION, Field::metadata("region"));
    declared.declare_from_feed(&feed, [region]).await.unwrap();
    declared.sync().await.unwrap();

    for store in [declared, handle(&cluster.client())] {
        assert_eq!(keys(&store.find_by(BY_REGION, "us").await.unwrap()), ["b"]);
        let before = store.get_by(BY_REGION).range(.."fr").fetch().await;
        assert_eq!(keys(&before.unwrap().rows), ["a"]);
    }
}
