use futures_util::{StreamExt, TryStreamExt, future::try_join_all};
use whitewater_client::{ErrorKind, Result};
use whitewater_kv::{Batch, Change, Kv, Watch};

use crate::support::*;

async fn take<K, V>(watch: &mut Watch<K, V>, count: usize) -> Vec<Change<K, V>> {
    let changes = watch.take(count).try_collect();
    let timely = tokio::time::timeout(std::time::Duration::from_secs(60), changes);
    timely.await.expect("a change is missing").unwrap()
}

#[tokio::test]
async fn a_watch_gives_the_current_values_and_then_the_changes_in_its_range() {
    let cluster = awkward().start().await.unwrap();
    let open = async || Kv::<u32, u32>::open(cluster.client().store("app.state")?).await;
    let (kv, other) = (open().await.unwrap(), open().await.unwrap());
    for key in [1, 10, 9, 20] {
        other.put(key, &0).await.unwrap();
    }
    let mut range = kv.watch(2..20).await.unwrap();
    let mut one = kv.watch_key(10).await.unwrap();
    assert_eq!(range.position(), None);

    other.put(100, &1).await.unwrap();
    other.increment(10, 1).await.unwrap();
    let both = other.batch().delete(10).join(other.batch().put(2, &2));
    other.run(both).await.unwrap();
    use Change::*;
    let expected = [
        Current(9, 0),
        Current(10, 0),
        CaughtUp,
        Put(2, 2),
        Delete(10),
    ];
    assert_eq!(take(&mut range, 5).await, expected);
    assert_eq!(
        take(&mut one, 3).await,
        [Current(10, 0), CaughtUp, Delete(10)]
    );

    kv.rebind::<u32, String>()
        .put(10, &"text".into())
        .await
        .unwrap();
    kv.put(10, &3).await.unwrap();
    assert_eq!(
        one.next().await.unwrap().unwrap_err().kind(),
        ErrorKind::Codec
    );
    assert_eq!(take(&mut one, 1).await, [Put(10, 3)]);
}

#[tokio::test]
async fn no_write_of_a_shared_commit_is_missed_under_faults() {
    let cluster = faulty_cluster(awkward()).await;
    let watcher = open::<u32>(&cluster.client()).await;
    let mut watch = watcher.watch_counters(..).await.unwrap();
    let writers = (0..3).map(async |_| {
        let kv = open::<u32>(&cluster.client()).await;
        for _ in 0..10 {
            try_join_all((0..5).map(|_| kv.increment("n", 1))).await?;
        }
        Result::<()>::Ok(())
    });
    let (written, changes) = tokio::join!(try_join_all(writers), take(&mut watch, 151));
    written.unwrap();
    let each = (1..=150).map(|total| Change::Put("n".to_owned(), total));
    assert_eq!(changes[1..], Vec::from_iter(each));
}

#[tokio::test]
async fn a_watch_resumes_at_any_change_long_after_it_has_left_the_log() {
    let (cluster, kv) = start::<u32>().await;
    let mut watch = kv.watch(..).await.unwrap();
    take(&mut watch, 1).await;
    let mut expected = Vec::new();
    for value in 0..70 {
        let puts = ["a", "b"].map(|key| kv.batch().put(key, &value));
        kv.run(Batch::from_iter(puts)).await.unwrap();
        expected.extend(["a", "b"].map(|key| Change::Put(key.to_owned(), value)));
    }
    let restarted = open::<u32>(&cluster.client()).await;
    for seen in 0..expected.len() {
        if [0, 1, 2, 131, 132, 139].contains(&seen) {
            let resumed = restarted.watch_after(.., watch.position().unwrap()).await;
            let rest = take(&mut resumed.unwrap(), expected.len() - seen).await;
            assert_eq!(rest, expected[seen..]);
        }
        assert_eq!(take(&mut watch, 1).await, expected[seen..=seen]);
    }
    for position in [7, u64::MAX] {
        fails(kv.watch_after(.., position).await, "not the position");
    }
}

#[tokio::test]
async fn commits_to_other_keys_move_the_position_so_resuming_needs_no_journal() {
    let cluster = awkward().without_store_journal().start().await.unwrap();
    let kv = open::<u32>(&cluster.client()).await;
    let mut watch = kv.watch_key("k").await.unwrap();
    take(&mut watch, 1).await;
    for n in 0..3 * u32::from(LOG_LENGTH) {
        let before = watch.position();
        kv.put("other", &n).await.unwrap();
        while watch.position() == before {
            let wait = std::time::Duration::from_millis(5);
            assert!(tokio::time::timeout(wait, watch.next()).await.is_err());
        }
    }
    kv.put("k", &1).await.unwrap();
    let resumed = kv.watch_after("k"..="k", watch.position().unwrap()).await;
    assert_eq!(
        take(&mut resumed.unwrap(), 1).await,
        [Change::Put("k".into(), 1)]
    );
}

#[tokio::test]
async fn golden_position() {
    let (cluster, kv) = start::<u32>().await;
    let mut watch = kv.watch(..).await.unwrap();
    kv.put("k", &1).await.unwrap();
    take(&mut watch, 2).await;
    let raw = store::<u32>(&cluster.client()).raw();
    let commit = raw.get(&own_key("log/1")[..]).await.unwrap();
    assert_eq!(
        watch.position(),
        Some(commit.sequence.unwrap() * 65_536 + 1)
    );
}

#[tokio::test]
async fn a_lagging_replica_does_not_hold_a_watch_back() {
    for node in 1..=3 {
        let (cluster, kv) = start::<u32>().await;
        let watcher = open::<u32>(&cluster.client()).await;
        let mut watch = watcher.watch(..).await.unwrap();
        cluster.clock().advance(2 * FOREVER);
        cluster.set_lag(node, FOREVER).unwrap();
        kv.put("k", &1).await.unwrap();
        assert_eq!(take(&mut watch, 2).await[1], Change::Put("k".into(), 1));
    }
}

#[tokio::test]
async fn without_a_journal_a_watch_that_falls_behind_the_log_ends_with_an_error() {
    let cluster = awkward().without_store_journal().start().await.unwrap();
    let kv = open::<u32>(&cluster.client()).await;
    let mut watch = kv.watch(..).await.unwrap();
    kv.put("k", &1).await.unwrap();
    assert_eq!(take(&mut watch, 2).await[1], Change::Put("k".into(), 1));
    kv.put("k", &2).await.unwrap();
    turn_the_ring(&kv).await;
    fails(watch.try_next().await, "does not serve its journal");
    assert!(watch.next().await.is_none());
}
