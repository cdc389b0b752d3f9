use std::{assert_matches, time::Duration};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use whitewater_client::{Client, ErrorKind, NamedKey, Value, WwCodec, codec::ToValue};
use whitewater_kv::{Cas, Registers, register::Query};
use whitewater_testkit::{Cluster, Fault};

use crate::support::*;

async fn registers(client: &Client) -> Registers<String, u32> {
    Registers::open(store(client)).await.unwrap()
}

async fn start() -> (Cluster, Registers<String, u32>) {
    let cluster = awkward().start().await.unwrap();
    let registers = registers(&cluster.client()).await;
    (cluster, registers)
}

#[tokio::test]
async fn a_register_is_created_swapped_in_one_write_deleted_and_created_again() {
    let (_cluster, registers) = start().await;
    let first = registers.create("k", &1).await.unwrap().won().unwrap();
    assert_matches!(registers.create("k", &9).await.unwrap(), Cas::Lost(found) if found.value == Some(1));

    let second = registers
        .compare_and_set("k", first, &2)
        .await
        .unwrap()
        .won()
        .unwrap();
    // Even the very same write must not win twice.
    let again = registers.compare_and_set("k", first, &2).await.unwrap();
    assert_matches!(again, Cas::Lost(found) if found.version == second);
    fails(
        registers.compare_and_set("other", second, &3).await,
        "not of the register `other`",
    );

    assert!(!registers.delete("k", first).await.unwrap().is_won());
    assert!(registers.delete("k", second).await.unwrap().is_won());
    assert_eq!(registers.get("k").await.unwrap().value, None);
    assert_eq!(
        registers
            .create("k", &4)
            .await
            .unwrap()
            .won()
            .unwrap()
            .number(),
        4
    );
}

#[tokio::test]
async fn golden_row_bytes() {
    let (cluster, registers) = start().await;
    let raw = store::<u32>(&cluster.client()).raw();
    let row = async || {
        let row = raw.find(&own_key("register/k")[..]).await.unwrap().unwrap();
        [&row[..12], &row[28..]].concat()
    };
    let version = registers.create("k", &42).await.unwrap().won().unwrap();
    assert_eq!(row().await, b"\xF7W\x01r\0\0\0\0\0\0\0\x01\x0142");
    assert!(registers.delete("k", version).await.unwrap().is_won());
    assert_eq!(row().await, b"\xF7W\x01r\0\0\0\0\0\0\0\x02\0");
    let marker = raw.find(&own_key("")[..]).await.unwrap().unwrap();
    assert_eq!(marker, b"\xF7W\x01m\0\0\0\0\0\0\0\x01registers"[..]);
}

#[tokio::test]
async fn a_win_whose_reply_was_lost_is_still_a_win_after_others_have_moved_on() {
    let (cluster, mine) = start().await;
    let theirs = registers(&cluster.client()).await;
    let absent = mine.get("k").await.unwrap().version;

    // The write lands unanswered; its resend meets an older server's "busy" after two more writes.
    cluster
        .inject(Fault::lose_reply().on(MUTATE).once())
        .unwrap();
    let held = cluster
        .inject(Fault::delay_request(FOREVER).on(MUTATE).nth(2))
        .unwrap();
    let busy = Fault::status(409, r#"{"error":"conflict","code":"state_store.conflict"}"#);
    let busy = cluster.inject(busy.on(MUTATE).once()).unwrap();
    let overtake = async {
        held.wait_for_hits(1).await;
        for _ in 0..2 {
            theirs
                .update("k", |value| Some(value.unwrap() + 10))
                .await
                .unwrap();
        }
        held.clear();
    };
    let (outcome, ()) = tokio::join!(mine.compare_and_set("k", absent, &1), overtake);
    assert!(outcome.unwrap().is_won());
    assert_eq!(
        (busy.hits(), mine.get("k").await.unwrap().value),
        (1, Some(21))
    );
}

#[tokio::test]
async fn an_older_servers_busy_is_not_taken_for_a_loss() {
    let builder = awkward().older_server().store_rivals_conflict();
    let cluster = builder
        .store_write_time(Duration::from_millis(120))
        .start()
        .await
        .unwrap();
    let handles = [
        registers(&cluster.client()).await,
        registers(&cluster.client()).await,
    ];
    let recording = cluster.record();
    let creates = handles
        .iter()
        .zip(["a", "b"])
        .map(async |(registers, key)| {
            let absent = registers.possibly_stale().get(key).await.unwrap().version;
            registers
                .compare_and_set(key, absent, &1)
                .await
                .unwrap()
                .is_won()
        });
    assert_eq!(join_all(creates).await, [true, true]);
    assert!(
        recording
            .of(MUTATE)
            .iter()
            .any(|each| each.answer.as_ref().unwrap().status == 409)
    );
}

#[tokio::test]
async fn updates_by_eight_clients_under_faults_are_neither_lost_nor_repeated() {
    let cluster = faulty_cluster(awkward().older_server().store_rivals_conflict()).await;
    cluster
        .inject(Fault::commit_half().on(MUTATE).probability(0.01, 9))
        .unwrap();
    join_all((0..8).map(async |_| {
        let registers = registers(&with_deadline(cluster.client_builder(), 300)).await;
        for _ in 0..25 {
            registers
                .update("n", |n| Some(n.unwrap_or(0) + 1))
                .await
                .unwrap();
        }
    }))
    .await;
    assert_eq!(
        registers(&cluster.client())
            .await
            .get("n")
            .await
            .unwrap()
            .value,
        Some(200)
    );
}

#[tokio::test]
async fn a_removed_row_ends_the_retries() {
    let (cluster, _) = start().await;
    let client = with_deadline(cluster.client_builder(), 2);
    let (registers, plain) = (registers(&client).await, store::<u32>(&client));
    assert!(registers.create("k", &1).await.unwrap().is_won());
    plain
        .raw()
        .delete(&own_key("register/k")[..])
        .await
        .unwrap();
    let error = registers.create("k", &2).await.unwrap_err();
    // On a slow machine the deadline may fall within a request instead.
    assert!(
        error.kind() == ErrorKind::TimedOut || error.is_ambiguous() || error.is_unavailable(),
        "{error:?}"
    );
}

#[derive(Clone, Debug, Serialize, Deserialize, WwCodec)]
struct Job {
    #[ww(index)]
    queue: String,
    due: Option<i64>,
}

const BY_DUE: NamedKey<Job, (String, i64)> = NamedKey::new("due", false);

#[tokio::test]
async fn a_bound_that_would_not_mean_what_it_does_in_rust_is_refused() {
    #[derive(Clone, Copy)]
    struct Named;
    impl ToValue for Named {
        fn to_value(&self) -> Value {
            Value::Text("low".into())
        }

        fn is_ordered(&self) -> bool {
            false
        }
    }
    let (_cluster, registers) = start().await;
    let by_name = registers.query(NamedKey::<u32, (Named, i64)>::new("name", false));
    fails(by_name.range(..Named).fetch().await, "cannot be bounded");
    let by_due = registers.query(NamedKey::<u32, Option<i64>>::new("due", false));
    fails(
        by_due.range(None::<i64>..).fetch().await,
        "cannot be bounded",
    );
}

async fn keys<T>(query: Query<String, Job, T>) -> String {
    all(query.limit(2).stream())
        .await
        .into_iter()
        .map(|entry| entry.key)
        .collect()
}

#[tokio::test]
async fn queries_take_tuples_part_by_part_and_page_through_ties() {
    let cluster = awkward().lagging_replica(1, FOREVER).start().await.unwrap();
    let open = async || {
        let store = store::<Job>(&cluster.client());
        let store = store.with_named_key(BY_DUE, |job| Some((job.queue.clone(), job.due?)));
        Registers::open(store).await.unwrap()
    };
    let (writer, jobs) = (open().await, open().await);
    let dues = [Some(5), Some(0), Some(5), Some(5), None, Some(-9), Some(1)];
    for ((key, due), queue) in ('a'..).zip(dues).zip(["m", "m", "m", "m", "m", "m", "m\0"]) {
        assert!(
            writer
                .create(
                    key.to_string(),
                    &Job {
                        queue: queue.into(),
                        due
                    }
                )
                .await
                .unwrap()
                .is_won()
        );
    }
    let of_m = || jobs.query(BY_DUE).equal("m");
    assert_eq!(keys(jobs.query(BY_DUE)).await, "fbacdg");
    assert_eq!(keys(of_m()).await, "fbacd");
    assert_eq!(keys(of_m().equal(5)).await, "acd");
    assert_eq!(keys(of_m().range(..5)).await, "fb");
    assert_eq!(keys(of_m().range(0..=5)).await, "bacd");
    assert_eq!(keys(of_m().range(6..)).await, "");
    assert_eq!(keys(jobs.query(Job::BY_QUEUE).equal("m")).await, "abcdef");

    let first = of_m().equal(5).limit(2).fetch().await.unwrap();
    assert!(
        jobs.delete("a", first.entries[0].version)
            .await
            .unwrap()
            .is_won()
    );
    let second = of_m()
        .equal(5)
        .limit(2)
        .after(first.next)
        .fetch()
        .await
        .unwrap();
    assert_eq!((second.entries[0].key.as_str(), second.next), ("d", None));
    assert_eq!(keys(of_m().equal(5)).await, "cd");
}
