use std::ops::Bound::{Excluded, Included};

use futures_util::TryStreamExt;
use whitewater_client::store::Query;
use whitewater_client::{NamedKey, Value};
use whitewater_testkit::Fault;

use super::*;

async fn found<V: 'static, T>(query: Query<String, V, T>) -> (String, bool) {
    let page = query.fetch().await.unwrap();
    (keys(&page.rows).concat(), page.truncated)
}

#[tokio::test]
async fn ranges_are_rusts_and_truncation_is_exact() {
    let (_cluster, users) = start::<User>(awkward()).await;
    for (id, email, age) in [
        ("a", Some("z"), 30),
        ("b", None, -1),
        ("c", Some("y"), 30),
        ("d", None, 40),
    ] {
        users.save(&user(id, email, age)).await.unwrap();
    }
    let by_age = || users.get_by(User::BY_AGE);
    assert_eq!(found(by_age()).await, ("bacd".into(), false));
    assert_eq!(found(by_age().range(..40)).await.0, "bac");
    assert_eq!(found(by_age().range(30..)).await.0, "acd");
    assert_eq!(
        found(by_age().range((Excluded(30), Included(40)))).await.0,
        "d"
    );
    for empty in [(Included(30), Excluded(30)), (Included(40), Included(30))] {
        assert_eq!(found(by_age().range(empty)).await, (String::new(), false));
    }
    assert_eq!(
        found(by_age().equal(30).limit(2)).await,
        ("ac".into(), false)
    );
    assert_eq!(found(by_age().equal(30).limit(1)).await, ("a".into(), true));
    assert_eq!(
        found(users.get_by(User::BY_EMAIL).range(..="z")).await.0,
        "ca"
    );
    fails(by_age().limit(1001).fetch().await, "1 to 1000 rows");
}

#[tokio::test]
async fn tuples_match_whole_and_the_servers_weak_spots_are_explained() {
    const BY_SHAPE: NamedKey<String, (String, u32)> = NamedKey::new("shape", false);
    let cluster = awkward().start().await.unwrap();
    let words = handle::<String>(&cluster.client()).with_named_key(BY_SHAPE, |word| {
        Some((word.get(..1)?.to_owned(), word.len() as u32))
    });
    words.declare().await.unwrap();
    for (key, word) in [("1", "bee"), ("2", "ant"), ("3", "be"), ("4", "")] {
        words.put(key, &word.into()).await.unwrap();
    }
    assert_eq!(
        keys(&words.find_by(BY_SHAPE, ("b".to_owned(), 3)).await.unwrap()),
        ["1"]
    );
    assert_eq!(
        found(words.get_by(BY_SHAPE).range("a"..="b")).await.0,
        "231"
    );

    let untyped = NamedKey::<String, Vec<Value>>::new("shape", false);
    fails(
        words.find_by(untyped, vec![Value::Text("b".into())]).await,
        "part of a tuple",
    );
    words.put("5", &"\0".into()).await.unwrap();
    fails(words.get_by(BY_SHAPE).range(..).fetch().await, "zero byte");
}

#[tokio::test]
async fn a_stream_pages_through_ties_and_nothing_is_cut_short_in_silence() {
    let (_cluster, users) = start::<User>(awkward()).await;
    let ids: Vec<_> = (0..1010).map(|n| format!("{n:04}")).collect();
    for (n, id) in ids.iter().enumerate() {
        users
            .save(&user(id, None, i64::from(n >= 990)))
            .await
            .unwrap();
    }
    let all: Vec<_> = users
        .get_by(User::BY_AGE)
        .stream()
        .try_collect()
        .await
        .unwrap();
    assert_eq!(keys(&all), ids);
    let untyped = users.raw().get_by(NamedKey::<_, i64>::new("age", false));
    fails(
        untyped.stream().try_collect::<Vec<_>>().await,
        "cannot page",
    );

    for id in &ids[990..] {
        users.save(&user(id, None, 0)).await.unwrap();
    }
    fails(users.find_by(User::BY_AGE, 0).await, "1000 rows or more");
    fails(
        users
            .get_by(User::BY_AGE)
            .stream()
            .try_collect::<Vec<_>>()
            .await,
        "1000 rows or more",
    );
}

#[tokio::test]
async fn a_page_too_large_for_the_server_is_fetched_in_smaller_ones() {
    let (cluster, users) = start::<User>(awkward()).await;
    for age in 0..8 {
        users
            .save(&user(&age.to_string(), None, age))
            .await
            .unwrap();
    }
    let too_large = Fault::status(
        503,
        r#"{"error":"failed","code":"state_store.apply_failed"}"#,
    );
    cluster
        .inject(
            too_large
                .on("state_store.get_by")
                .when(asks_for_more_than_three),
        )
        .unwrap();
    assert_eq!(
        found(users.get_by(User::BY_AGE)).await,
        ("012".into(), true)
    );
    let all: Vec<_> = users
        .get_by(User::BY_AGE)
        .stream()
        .try_collect()
        .await
        .unwrap();
    assert_eq!(keys(&all).concat(), "01234567");
}
