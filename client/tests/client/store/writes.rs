use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use whitewater_client::codec::NamedKeyDef;
use whitewater_client::{Bytes, ErrorKind, Uuid, Value};
use whitewater_testkit::Fault;

use super::*;

#[tokio::test]
async fn concurrent_writes_of_one_client_keep_their_order_and_never_collide() {
    let (cluster, store) = start::<u32>(awkward().store_write_time(Duration::from_millis(2))).await;
    let puts = (0..25).map(async |value| handle::<u32>(store.client()).put("k", &value).await);
    let written = try_join_all(puts).await.unwrap();
    assert!(written.iter().map(|write| write.sequence).eq(1..=25));
    assert_eq!(store.find("k").await.unwrap(), Some(24));
    assert_eq!(cluster.request_count(MUTATE).unwrap(), 25);
}

#[tokio::test]
async fn a_cancelled_put_is_carried_through_and_frees_the_slot() {
    let (cluster, store) = start::<u32>(awkward().abandoned_store_writes_stick()).await;
    let half_done = cluster
        .inject(Fault::commit_half().on(MUTATE).once())
        .unwrap();
    assert!(store.put("k", &1).now_or_never().is_none());
    half_done.wait_for_hits(1).await;

    handle::<u32>(&cluster.client())
        .put("other", &2)
        .await
        .unwrap();
    store.flush().await.unwrap();
    assert_eq!(store.find("k").await.unwrap(), Some(1));
}

#[tokio::test]
async fn a_write_in_doubt_at_its_deadline_is_finished_when_the_cluster_returns() {
    let (cluster, patient) = start::<u32>(awkward()).await;
    let store = handle::<u32>(&impatient(&cluster));
    cluster
        .inject(Fault::commit_half().on(MUTATE).once())
        .unwrap();
    cluster.inject(Fault::lose_request().on(MUTATE)).unwrap();
    assert!(store.put("k", &1).await.unwrap_err().is_ambiguous());
    assert!(!fails(store.put("k", &2).await, "nothing was sent").is_ambiguous());

    cluster.clear_faults();
    assert_eq!(patient.put("other", &3).await.unwrap().sequence, 2);
    assert_eq!(patient.find("k").await.unwrap(), Some(1));
}

#[tokio::test]
async fn a_full_queue_makes_callers_wait_and_one_cancelled_there_sends_nothing() {
    let (cluster, store) = start::<Bytes>(awkward()).await;
    let held = cluster
        .inject(Fault::delay_request(FOR_EVER).on(MUTATE))
        .unwrap();
    let payload = Bytes::from(vec![200; 60_000]);
    for key in 0..100 {
        assert!(
            tokio::task::unconstrained(store.put(key.to_string(), &payload))
                .now_or_never()
                .is_none()
        );
    }
    held.clear();
    store.flush().await.unwrap();
    // 8 MiB, at the 240 KB that each takes in the journal.
    assert_eq!(cluster.request_count(MUTATE).unwrap(), 34);
}

#[tokio::test]
async fn a_lost_reply_is_resent_under_the_same_id() {
    let (cluster, store) = start::<u32>(awkward()).await;
    cluster
        .inject(Fault::lose_reply().on(MUTATE).once())
        .unwrap();
    let written = store.put("k", &1).await.unwrap();
    assert_eq!((written.sequence, written.deduplicated), (1, true));
}

#[tokio::test]
async fn an_older_servers_busy_conflict_is_retried() {
    let builder = awkward().older_server().store_rivals_conflict();
    let (cluster, _) = start::<u32>(builder.store_write_time(Duration::from_millis(300))).await;
    let puts = (0..2).map(async |value| handle::<u32>(&cluster.client()).put("k", &value).await);
    try_join_all(puts).await.unwrap();
    assert!(cluster.request_count(MUTATE).unwrap() > 2);
}

#[tokio::test]
async fn a_callers_id_admits_one_write() {
    let (_cluster, store) = start::<u32>(awkward()).await;
    let id = Uuid::new_v4();
    let first = store.write().id(id).put("k", &1).await.unwrap();
    store.put("k", &2).await.unwrap();
    let again = store.write().id(id).put("k", &1).await.unwrap();
    assert_eq!((again.sequence, again.deduplicated), (first.sequence, true));
    assert!(
        store
            .write()
            .id(id)
            .put("k", &3)
            .await
            .unwrap_err()
            .is_conflict()
    );
    assert_eq!(store.find("k").await.unwrap(), Some(2));
}

#[tokio::test]
async fn concurrent_barriers_share_a_write_but_never_one_that_began_before_them() {
    let (cluster, store) = start::<u32>(awkward()).await;
    let sequences = join_all((0..20).map(|_| store.barrier().map(Result::unwrap))).await;
    assert_eq!(sequences, [1; 20]);

    let held = cluster
        .inject(Fault::delay_reply(FOR_EVER).on(MUTATE).once())
        .unwrap();
    assert!(store.barrier().now_or_never().is_none());
    held.wait_for_hits(1).await;
    let others = handle::<u32>(&cluster.client()).put("k", &1).await.unwrap();
    let (sequence, ()) = tokio::join!(store.barrier(), async { held.clear() });
    assert!(sequence.unwrap() > others.sequence);
}

#[tokio::test]
async fn what_the_server_would_lose_or_choke_on_is_refused_unsent() {
    let cluster = awkward().start().await.unwrap();
    let store = handle::<Bytes>(&cluster.client()).raw();
    store
        .declare_with_keys(&[NamedKeyDef::new("n", false)])
        .await
        .unwrap();
    let empty = Bytes::new();
    let named = async |tuple: Vec<Value>| store.write().named("n", tuple).put("k", &empty).await;

    let refusals = [
        fails(store.put("", &empty).await, "a key has 1 to"),
        fails(
            store.put(&[0; 31_000][..], &empty).await,
            "zero byte counting twice",
        ),
        fails(store.put("k", &vec![200; 66_000].into()).await, "too large"),
        fails(
            store.put("k", &vec![200; 1 << 20].into()).await,
            "too large",
        ),
        fails(named(vec![]).await, "has 0 parts"),
        fails(named(vec![Value::Null; 17]).await, "has 17 parts"),
        fails(
            named(vec![Value::Text("x".repeat(61_430))]).await,
            "too long",
        ),
        fails(
            store
                .write()
                .named("n", 1)
                .named("n", 2)
                .put("k", &empty)
                .await,
            "given twice",
        ),
    ];
    assert!(
        refusals
            .iter()
            .all(|error| error.kind() == ErrorKind::Invalid)
    );
    assert_eq!(cluster.request_count(MUTATE).unwrap(), 0);

    // The limit is on the journal's decimal form, so low bytes go twice as far.
    store.put("k", &vec![200; 65_000].into()).await.unwrap();
    store.put("k", &vec![7; 130_000].into()).await.unwrap();
}
