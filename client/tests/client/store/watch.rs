use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt};
use whitewater_client::ErrorKind;
use whitewater_client::store::{Change, Totals, Watch};
use whitewater_testkit::Fault;

use super::*;

async fn next<V: 'static>(watch: &mut Watch<String, V>) -> Change<String, V> {
    let change = tokio::time::timeout(Duration::from_secs(60), watch.try_next());
    change.await.unwrap().unwrap().unwrap()
}

async fn assert_next<V: 'static>(watch: &mut Watch<String, V>, expected: &[&str]) {
    for expected in expected {
        let shown = match next(watch).await {
            Change::Current(row) => format!("has {}", row.key),
            Change::Put(row) => format!("put {}", row.key),
            Change::Delete(key) => format!("delete {key}"),
            Change::Clear => "clear".into(),
            _ => "caught up".into(),
        };
        assert_eq!(shown, *expected);
    }
}

#[tokio::test]
async fn a_watch_yields_the_current_rows_and_then_each_real_change_that_matches() {
    let (_cluster, users) = start::<User>(awkward()).await;
    for (id, email) in [
        ("eu.b", None),
        ("eu.a", None),
        ("eu.gone", None),
        ("us.c", Some("c@x")),
    ] {
        users.save(&user(id, email, 1)).await.unwrap();
    }
    users.delete("eu.gone").await.unwrap();
    let loser = user("eu.loser", Some("c@x"), 1);
    users.save(&loser).await.unwrap_err();

    let mut watch = users.watch("eu.*").await.unwrap();
    users.save(&loser).await.unwrap_err();
    users.delete("eu.a").await.unwrap();
    assert_next(&mut watch, &["has eu.a", "has eu.b"]).await;
    assert_eq!(watch.position(), None);
    assert_next(&mut watch, &["caught up"]).await;
    let position = watch.position().unwrap();

    users.barrier().await.unwrap();
    users.delete("us.c").await.unwrap();
    users.save(&loser).await.unwrap();
    users.clear().await.unwrap();
    assert_next(&mut watch, &["delete eu.a", "put eu.loser", "clear"]).await;

    // The resumed watch must know who held the key before its position.
    let mut resumed = users.watch_after(">", position).await.unwrap();
    assert_next(
        &mut resumed,
        &["delete eu.a", "delete us.c", "put eu.loser", "clear"],
    )
    .await;
}

#[tokio::test]
async fn an_accumulate_shows_totals_and_resuming_inside_one_misses_nothing() {
    let (_cluster, totals) = start::<Totals>(awkward()).await;
    let first = totals.accumulate([("a", 1, 10)]).await.unwrap().sequence;
    totals.accumulate([("a", 1, 5), ("b", 1, 1)]).await.unwrap();

    let mut watch = totals.watch_after(">", first).await.unwrap();
    let change = next(&mut watch).await;
    assert!(matches!(change, Change::Put(row) if row.value == Totals { count: 2, sum: 15 }));
    assert_eq!(watch.position(), Some(first));
    assert_next(&mut watch, &["put b"]).await;
    assert_eq!(watch.position(), Some(first + 1));
}

#[tokio::test]
async fn a_watch_begun_amid_writes_faults_and_lag_has_no_gap() {
    let (cluster, store) = start::<u32>(awkward().lagging_replica(3, FOR_EVER)).await;
    cluster
        .inject(
            Fault::cut_body()
                .on("state_store.journal_entries")
                .probability(0.2, 1),
        )
        .unwrap();
    let write = async |values: std::ops::Range<u32>| {
        for value in values {
            store.put((value % 7).to_string(), &value).await.unwrap();
        }
    };
    write(0..100).await;
    let follow = async {
        let mut watch = handle::<u32>(&cluster.client()).watch(">").await.unwrap();
        let (mut mirror, mut last) = (BTreeMap::new(), None);
        while last != Some(199) {
            match next(&mut watch).await {
                Change::Current(row) => drop(mirror.insert(row.key, row.value)),
                Change::Put(row) => {
                    assert_eq!(row.value, last.map_or(0, |last| last + 1));
                    last = Some(row.value);
                    mirror.insert(row.key, row.value);
                }
                _ => last = mirror.values().copied().max(),
            }
        }
        mirror
    };
    let ((), mirror) = tokio::join!(write(100..200), follow);
    let rows = store.iterate().map_ok(|row| (row.key, row.value));
    assert_eq!(mirror, rows.try_collect().await.unwrap());
}

#[tokio::test]
async fn a_watch_outlives_a_row_that_it_cannot_decode() {
    let (_cluster, store) = start::<u32>(awkward()).await;
    let mut watch = store.watch_after(">", 0).await.unwrap();
    store.raw().put("bad", &"x".into()).await.unwrap();
    store.put("good", &1).await.unwrap();
    fails(watch.next().await.unwrap(), "the row `bad`");
    assert_next(&mut watch, &["put good"]).await;
}

#[tokio::test]
async fn an_older_server_says_what_to_watch_instead() {
    let (_cluster, store) = start::<u32>(awkward().older_server()).await;
    assert_eq!(
        fails(store.watch(">").await, "write the changes to a Feed").kind(),
        ErrorKind::Unsupported
    );
}

#[tokio::test]
async fn a_watch_ends_when_its_name_passes_to_another_store() {
    let (_cluster, store) = start::<u32>(awkward()).await;
    store.put("old", &1).await.unwrap();
    let mut watch = store.watch(">").await.unwrap();
    assert_next(&mut watch, &["has old", "caught up"]).await;

    let script = "RENAME STATESTORE shop.rows TO shop.old; DEFINE STATESTORE shop.rows";
    store.client().admin().wcl(script).await.unwrap();
    store.put("first", &1).await.unwrap();
    store.put("second", &2).await.unwrap();
    assert!(fails(watch.next().await.unwrap(), "another StateStore").is_conflict());
    assert!(watch.next().await.is_none());
}
