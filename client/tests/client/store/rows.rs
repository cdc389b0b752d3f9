use futures_util::TryStreamExt;
use whitewater_client::codec::{Base64, Json, Lz4, Ordered, Path, Utf8};
use whitewater_client::store::{Consistency, Totals};
use whitewater_client::{Bytes, ErrorKind};

use super::*;

#[tokio::test]
async fn rows_are_put_read_deleted_and_cleared() {
    let (_cluster, users) = start::<User>(awkward()).await;
    let ann = user("ann", None, 30);
    let written = users.save(&ann).await.unwrap();
    users.put("bob", &user("bob", None, 40)).await.unwrap();

    let found = users.get("ann").await.unwrap();
    assert_eq!(
        (found.value, found.sequence),
        (Some(ann), Some(written.sequence))
    );
    assert_eq!((found.freshness.applied, found.freshness.committed), (2, 2));
    let raw = users.raw().find("ann").await.unwrap().unwrap();
    assert_eq!(raw, r#"{"id":"ann","email":null,"age":30}"#);

    users.delete("ann").await.unwrap();
    assert_eq!(users.find("ann").await.unwrap(), None);
    assert_eq!(users.get_or_default("ann").await.unwrap(), User::default());
    users.clear().await.unwrap();
    assert_eq!(users.find("bob").await.unwrap(), None);
}

#[tokio::test]
async fn a_plain_put_is_logged_and_sent_and_a_plain_get_is_one_request() {
    let (cluster, store) = start::<String>(awkward()).await;
    let recording = cluster.record();
    store.put("k", &"v".into()).await.unwrap();
    store.get("k").await.unwrap();
    let operations: Vec<_> = recording
        .exchanges()
        .iter()
        .map(|each| each.operation)
        .collect();
    assert_eq!(operations, ["feed.append", MUTATE, LOOKUP]);
}

#[tokio::test]
async fn every_handle_of_a_client_reads_its_writes_past_a_lagging_replica() {
    let (cluster, users) = start::<User>(awkward()).await;
    let other_handle = handle::<User>(users.client());
    for (age, node) in (0..).zip([1, 2, 3].repeat(3)) {
        cluster.set_lag(node, FOR_EVER).unwrap();
        let ann = user("ann", None, age);
        users.save(&ann).await.unwrap();
        let found = match age / 3 {
            0 => other_handle.find("ann").await.unwrap(),
            1 => other_handle
                .find_by(User::BY_AGE, age)
                .await
                .unwrap()
                .pop()
                .map(|row| row.value),
            _ => other_handle
                .iterate()
                .try_next()
                .await
                .unwrap()
                .map(|row| row.value),
        };
        assert_eq!(found, Some(ann));
        cluster.set_lag(node, Duration::ZERO).unwrap();
    }
    assert!(
        cluster.request_count(LOOKUP).unwrap() > 3,
        "no read met the lagging replica"
    );
}

#[tokio::test]
async fn another_clients_write_is_seen_by_its_sequence_or_after_a_barrier() {
    let (cluster, store) = start::<String>(awkward().lagging_replica(1, FOR_EVER)).await;
    let sequence = store.put("k", &"v".into()).await.unwrap().sequence;

    let lagging = cluster
        .client_builder()
        .endpoints(&cluster.endpoints()[..1]);
    let policy = RetryPolicy::default().with_deadline(Duration::from_secs(2));
    let stuck = handle::<String>(&lagging.retry(policy).build().unwrap());
    assert_eq!(stuck.find("k").await.unwrap(), None);
    let error = fails(
        stuck
            .with_consistency(Consistency::AtLeast(sequence))
            .find("k")
            .await,
        "no replica",
    );
    assert_eq!(error.kind(), ErrorKind::TimedOut);

    // Each new client begins at a node of its own choice.
    for consistency in [Consistency::AtLeast(sequence), Consistency::Latest].repeat(10) {
        let reader = handle::<String>(&cluster.client()).with_consistency(consistency);
        assert_eq!(reader.find("k").await.unwrap().as_deref(), Some("v"));
    }
}

#[tokio::test]
async fn iterating_crosses_pages_and_keys_match_in_the_users_terms() {
    let (_cluster, store) = start::<String>(awkward()).await;
    let numbers = store.with_key_codec::<i64>(Ordered);
    for number in -150..150 {
        numbers.put(number, &String::new()).await.unwrap();
    }
    let found: Vec<_> = numbers
        .iterate()
        .map_ok(|row| row.key)
        .try_collect()
        .await
        .unwrap();
    assert_eq!(found, Vec::from_iter(-150..150));
    fails(numbers.keys("a.*"), "cannot carry wildcards");

    store.clear().await.unwrap();
    let paths = store.with_key_codec::<String>(Utf8.then(Path).then(Base64::Key));
    for path in ["/app/db", "/app/db/pool", "/app/web", "/other/db"] {
        paths.put(path, &String::new()).await.unwrap();
    }
    let matching = async |pattern| {
        let mut keys: Vec<_> = paths.keys(pattern).unwrap().try_collect().await.unwrap();
        keys.sort();
        keys
    };
    assert_eq!(matching("/*/db").await, ["/app/db", "/other/db"]);
    assert_eq!(
        matching("/app/>").await,
        ["/app/db", "/app/db/pool", "/app/web"]
    );
}

#[tokio::test]
async fn a_store_past_the_iterate_budget_says_so() {
    let (_cluster, store) = start::<Bytes>(awkward()).await;
    for key in 0..72 {
        store
            .put(key.to_string(), &vec![200; 60_000].into())
            .await
            .unwrap();
    }
    fails(
        store.iterate().try_collect::<Vec<_>>().await,
        "too large for the server to iterate",
    );
}

#[tokio::test]
async fn another_value_codec_keeps_the_named_keys_and_a_bad_row_is_named() {
    let (_cluster, users) = start::<User>(awkward()).await;
    let packed = users.with_value_codec(Json.then(Lz4::new()));
    packed.save(&user("ann", None, 30)).await.unwrap();
    assert_eq!(
        keys(&packed.find_by(User::BY_AGE, 30).await.unwrap()),
        ["ann"]
    );
    assert_eq!(
        fails(users.find("ann").await, "the row `ann` of shop.rows").kind(),
        ErrorKind::Codec
    );
}

#[tokio::test]
async fn accumulating_counts_every_mention_of_a_key() {
    let (_cluster, totals) = start::<Totals>(awkward()).await;
    totals
        .accumulate([("a", 1, 5), ("b", 1, -2), ("a", 2, 7)])
        .await
        .unwrap();
    totals.accumulate([("b", 1, i64::MIN)]).await.unwrap();
    assert_eq!(
        totals.find("a").await.unwrap(),
        Some(Totals { count: 3, sum: 12 })
    );
    assert_eq!(
        totals.find("b").await.unwrap(),
        Some(Totals {
            count: 2,
            sum: i128::from(i64::MIN) - 2
        })
    );

    fails(
        totals.accumulate([("a", 1, i64::MAX), ("a", 1, 1)]).await,
        "overflow",
    );
    let too_many = totals
        .accumulate((0..65).map(|key| (key.to_string(), 1, 1)))
        .await;
    assert_eq!(fails(too_many, "64").kind(), ErrorKind::Invalid);

    let (_older, totals) = start::<Totals>(awkward().older_server()).await;
    assert_eq!(
        fails(totals.accumulate([("a", 1, 1)]).await, "too old").kind(),
        ErrorKind::Unsupported
    );
}

#[tokio::test]
async fn a_store_of_whitewater_kv_is_not_taken_for_one_without_the_row() {
    let (_cluster, users) = start::<User>(awkward()).await;
    let raw = users.raw();
    raw.put(&[0xFF; 17][..], &b"\xF7W\x01"[..].into())
        .await
        .unwrap();
    fails(users.find("ann").await, "whitewater-kv");
    fails(users.find_by(User::BY_AGE, 1).await, "whitewater-kv");
    assert_eq!(raw.find("ann").await.unwrap(), None);
}
