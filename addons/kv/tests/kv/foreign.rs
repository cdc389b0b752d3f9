//! Rows that something else wrote: each path that meets one fails, and neither side loses a row.

use futures_util::TryStreamExt;
use whitewater_client::{Bytes, ErrorKind, NamedKey, Result, Store};
use whitewater_kv::{Batch, Kv, Registers};
use whitewater_testkit::{Cluster, Fault};

use crate::support::*;

type Plain = Store<String, u32>;

async fn start_beside_a_plain_writer() -> (Cluster, Kv<String, u32>, Plain) {
    let (cluster, kv) = start().await;
    let plain = store(&cluster.client());
    (cluster, kv, plain)
}

#[track_caller]
fn refused<T>(result: Result<T>, key: &str) {
    let error = fails(result, &format!("the row `{key}` was written by something"));
    assert!(error.message().contains("`Store::delete`"), "{error}");
    assert_eq!(
        (error.kind(), error.is_ambiguous()),
        (ErrorKind::Conflict, false)
    );
}

async fn put_all(kv: &Kv<String, u32>, keys: &[&str]) -> Result<Vec<()>> {
    let puts: Batch<_> = keys.iter().map(|key| kv.batch().put(*key, &1)).collect();
    kv.run(puts).await
}

#[tokio::test]
async fn every_call_on_the_key_fails_wherever_its_value_is_until_the_row_is_deleted() {
    for (value, retired) in [(None, false), (Some(1), false), (Some(1), true)] {
        let (_cluster, kv, plain) = start_beside_a_plain_writer().await;
        if value.is_some() {
            kv.put("k", &1).await.unwrap();
        }
        if retired {
            turn_the_ring(&kv).await;
        }
        plain.put("k", &7).await.unwrap();

        refused(kv.get("k").await, "k");
        refused(kv.possibly_stale().get("k").await, "k");
        refused(kv.put("k", &2).await, "k");
        refused(kv.delete("k").await, "k");
        refused(kv.compare_and_set("k", value.as_ref(), None).await, "k");
        refused(kv.counter("k").await, "k");
        refused(kv.increment("k", 1).await, "k");
        refused(put_all(&kv, &["a", "k"]).await, "k");
        let gets = kv.batch().get("a").join(kv.batch().get("k"));
        refused(kv.run(gets).await, "k");
        put_all(&kv, &["j", "l"]).await.unwrap();

        assert_eq!(plain.find("k").await.unwrap(), Some(7));
        plain.delete("k").await.unwrap();
        assert_eq!(kv.get("k").await.unwrap(), value);
        assert_eq!(kv.get("a").await.unwrap(), None);
    }
}

#[tokio::test]
async fn cleaning_up_the_log_neither_replaces_nor_deletes_the_row() {
    let (_cluster, kv, plain) = start_beside_a_plain_writer().await;
    kv.put("put", &1).await.unwrap();
    kv.delete("deleted").await.unwrap();
    for key in ["put", "deleted"] {
        plain.put(key, &7).await.unwrap();
    }
    turn_the_ring(&kv).await;
    for (key, ours) in [("put", Some(1)), ("deleted", None)] {
        assert_eq!(plain.find(key).await.unwrap(), Some(7));
        plain.delete(key).await.unwrap();
        assert_eq!(kv.get(key).await.unwrap(), ours);
    }
}

#[tokio::test]
async fn a_scan_fails_exactly_if_its_range_holds_a_row() {
    use std::ops::Bound::{Excluded, Included};
    let (_cluster, kv, plain) = start_beside_a_plain_writer().await;
    put_all(&kv, &["a", "c", "e"]).await.unwrap();
    turn_the_ring(&kv).await;
    for key in ["b", "d"] {
        plain.put(key, &7).await.unwrap();
    }
    for (range, met) in [
        ((Included("a"), Excluded("z")), Some("b")),
        ((Included("a"), Excluded("b")), None),
        ((Included("a"), Included("b")), Some("b")),
        ((Excluded("b"), Excluded("d")), None),
        ((Excluded("b"), Excluded("z")), Some("d")),
        ((Included("d"), Excluded("z")), Some("d")),
        ((Excluded("d"), Excluded("z")), None),
    ] {
        let values: Result<Vec<_>> = kv.with_scan_batch(1).scan(range).try_collect().await;
        let counters: Result<Vec<_>> = kv.scan_counters(range).try_collect().await;
        if let Some(key) = met {
            refused(values, key);
            refused(counters, key);
        } else {
            assert_eq!((values.unwrap().len(), counters.unwrap().len()), (1, 0));
        }
    }
    let inside = kv.transaction(async |tx| tx.scan(..).try_collect::<Vec<_>>().await);
    refused(inside.await, "b");
}

#[tokio::test]
async fn a_scan_finds_the_row_in_a_store_too_large_to_iterate() {
    let (cluster, kv) = start::<Bytes>().await;
    for n in 0..80 {
        let large = vec![0xFF; 59_000].into();
        kv.put(format!("a{n}"), &large).await.unwrap();
    }
    store(&cluster.client()).put("z", &7u32).await.unwrap();
    refused(kv.scan("y"..).try_next().await, "z");
}

#[tokio::test]
async fn behind_more_rows_than_the_server_can_pass_only_ranges_fail() {
    let (_cluster, kv, plain) = start_beside_a_plain_writer().await;
    let (raw, large) = (plain.raw(), vec![0xFF; 59_000].into());
    for n in 0..80 {
        raw.put(format!("a{n}").as_bytes(), &large).await.unwrap();
    }
    put_all(&kv, &["y", "z"]).await.unwrap();
    refused(kv.scan("y"..).try_next().await, "a0");
}

#[tokio::test]
async fn a_delete_range_fails_whole_if_it_reaches_the_row() {
    let (_cluster, kv, plain) = start_beside_a_plain_writer().await;
    put_all(&kv, &["a", "b", "d"]).await.unwrap();
    plain.put("c", &7).await.unwrap();
    refused(kv.delete_range(.., 3).await, "c");
    assert_eq!(kv.delete_range(.., 2).await.unwrap(), 2);
    assert_eq!(kv.get("d").await.unwrap(), Some(1));
}

#[tokio::test]
async fn a_transaction_fails_whole_over_a_row_put_after_it_read_the_key() {
    let (_cluster, kv, plain) = start_beside_a_plain_writer().await;
    let transaction = kv.transaction(async |tx| {
        tx.get("k").await?;
        put_all(&tx, &["a", "k"]).await?;
        plain.put("k", &7).await
    });
    refused(transaction.await, "k");
    assert_eq!(kv.get("a").await.unwrap(), None);
}

#[tokio::test]
async fn a_row_listed_among_the_commits_stops_no_other_key() {
    let (cluster, kv, plain) = start_beside_a_plain_writer().await;
    kv.put("a", &1).await.unwrap();
    let listed = plain.write().named("kv_commit", 99i64);
    listed.put("k", &7).await.unwrap();
    assert_eq!(kv.increment("n", 1).await.unwrap(), 1);
    let reopened = open::<u32>(&cluster.client()).await;
    assert_eq!(reopened.get("a").await.unwrap(), Some(1));
}

const BY_VALUE: NamedKey<u32, i64> = NamedKey::new("value", false);

async fn start_registers() -> (Cluster, Registers<String, u32>, Plain) {
    let cluster = awkward().start().await.unwrap();
    let listed = store(&cluster.client()).with_named_key(BY_VALUE, |n| Some(i64::from(*n)));
    let (registers, plain) = (Registers::open(listed).await, store(&cluster.client()));
    (cluster, registers.unwrap(), plain)
}

#[tokio::test]
async fn a_register_refuses_a_row_put_after_its_version_was_read_and_keeps_that_version() {
    let (_cluster, registers, plain) = start_registers().await;
    let version = registers.create("k", &1).await.unwrap().won().unwrap();
    plain.put("k", &7).await.unwrap();
    refused(registers.compare_and_set("k", version, &2).await, "k");
    refused(registers.delete("k", version).await, "k");
    refused(registers.update("k", |_| Some(2)).await, "k");
    refused(registers.create("k", &2).await, "k");
    refused(registers.get("k").await, "k");

    assert_eq!(plain.find("k").await.unwrap(), Some(7));
    plain.delete("k").await.unwrap();
    let swapped = registers.compare_and_set("k", version, &2).await;
    assert!(swapped.unwrap().is_won());
}

#[tokio::test]
async fn a_query_fails_exactly_if_it_finds_a_register_whose_key_has_a_row() {
    let (_cluster, registers, plain) = start_registers().await;
    for (key, value) in [("a", 1), ("k", 3), ("z", 2)] {
        assert!(registers.create(key, &value).await.unwrap().is_won());
    }
    plain.put("k", &7).await.unwrap();
    refused(registers.query(BY_VALUE).fetch().await, "k");
    let others = registers.query(BY_VALUE).range(..3);
    assert_eq!(all(others.stream()).await.len(), 2);
}

#[tokio::test]
async fn a_row_that_arrives_after_the_last_check_survives_beside_the_write() {
    let (cluster, registers, plain) = start_registers().await;
    let delay = Fault::delay_request(FOREVER);
    let held = cluster.inject(delay.on(MUTATE).once()).unwrap();
    let slip_in = async {
        held.wait_for_hits(1).await;
        plain.put("k", &7).await.unwrap();
        held.clear();
    };
    let (created, ()) = tokio::join!(registers.create("k", &1), slip_in);
    assert!(created.unwrap().is_won());
    refused(registers.get("k").await, "k");
    assert_eq!(plain.find("k").await.unwrap(), Some(7));
    plain.delete("k").await.unwrap();
    assert_eq!(registers.get("k").await.unwrap().value, Some(1));
}

#[tokio::test]
async fn a_lagging_replica_neither_hides_the_row_from_a_scan_nor_keeps_it_alive() {
    let (cluster, kv, plain) = start_beside_a_plain_writer().await;
    cluster.clock().advance(2 * FOREVER);
    for node in 1..=3 {
        cluster.set_lag(node, FOREVER).unwrap();
        plain.put("k", &7).await.unwrap();
        refused(kv.scan(..).try_next().await, "k");
        cluster.clock().advance(2 * FOREVER);
        plain.delete("k").await.unwrap();
        put_all(&kv, &["j", "k"]).await.unwrap();
        cluster.set_lag(node, std::time::Duration::ZERO).unwrap();
    }
}

/// What the server answers while the first row is newer than the page's `pinned_seq`.
fn first_row_left_out() -> Fault {
    let page = serde_json::json!({
        "store_id": "00000000-0000-4000-8000-000000000000",
        "rows": [],
        "next_key_base64": null,
        "pinned_seq": 1_000_000,
        "served_by": "storage-1",
    });
    Fault::status(200, page.to_string()).on(ITERATE)
}

#[tokio::test]
async fn a_row_that_the_server_leaves_out_of_a_page_is_still_found() {
    let (cluster, kv, plain) = start_beside_a_plain_writer().await;
    plain.put("k", &7).await.unwrap();
    let hidden = cluster.inject(first_row_left_out().times(3)).unwrap();
    refused(kv.scan(..).try_next().await, "k");
    assert_eq!(hidden.hits(), 3);

    cluster.inject(first_row_left_out()).unwrap();
    refused(put_all(&kv, &["a", "k"]).await, "k");
    put_all(&kv, &["a", "b"]).await.unwrap();
    let hasty = open::<u32>(&with_deadline(cluster.client_builder(), 1)).await;
    let error = hasty.scan(..).try_next().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
}

#[tokio::test]
async fn a_row_that_the_server_leaves_out_of_a_page_still_stops_the_first_open() {
    let cluster = awkward().start().await.unwrap();
    let plain: Plain = store(&cluster.client());
    plain.declare().await.unwrap();
    plain.put("k", &7).await.unwrap();
    cluster.inject(first_row_left_out().times(3)).unwrap();
    fails(Registers::open(plain).await, "the row `k` was written by");
}

#[tokio::test]
async fn a_round_of_several_commits_makes_none_if_any_would_meet_a_row() {
    let (cluster, kv) = start::<String>().await;
    let (ops, large) = (kv.batch(), "x".repeat(40_000));
    let long_keys = (0..15).map(|n| ops.put(format!("b{n:02000}"), &String::new()));
    kv.run(long_keys.collect::<Batch<Vec<()>>>()).await.unwrap();
    store(&cluster.client()).put("k", &7u32).await.unwrap();

    let first = || ops.put("a", &large);
    let two_commits = || first().join(ops.put("c", &large));
    refused(kv.run(first().join(ops.put("k", &large))).await, "k");
    refused(kv.run(two_commits().join(ops.get("k"))).await, "k");
    refused(
        kv.run(two_commits().join(ops.delete_range("j".., 1))).await,
        "k",
    );
    // Only what the delete-range finds splits this one.
    let split_late = first().join(ops.delete_range("b".."c", 99));
    refused(kv.run(split_late.join(ops.delete("k"))).await, "k");
    assert_eq!(kv.get("a").await.unwrap(), None);

    let short_of_the_row = two_commits().join(ops.delete_range("b".., 15));
    assert_eq!(kv.run(short_of_the_row).await.unwrap().1, 15);
}

#[tokio::test]
async fn a_range_that_starts_among_reserved_keys_meets_no_row_below_it() {
    let (_cluster, kv, plain) = start_beside_a_plain_writer().await;
    kv.put("a", &1).await.unwrap();
    turn_the_ring(&kv).await;
    plain.put("\0", &7).await.unwrap();
    let raw = kv.rebind::<Bytes, u32>();
    for start in [
        vec![0xFF; 16],
        vec![0xFF; 17],
        vec![0xFF; 18],
        own_key("data/va"),
    ] {
        let range = Bytes::from(start)..;
        assert_eq!(all(raw.scan(range.clone())).await, []);
        assert_eq!(all(raw.scan_counters(range.clone())).await, []);
        assert_eq!(raw.delete_range(range, 9).await.unwrap(), 0);
    }
    assert_eq!(all(kv.scan("\0whitewater/"..)).await.len(), 1);
}

#[tokio::test]
async fn a_lagging_node_is_asked_for_the_first_row_at_most_once() {
    for node in 1..=3 {
        let (cluster, kv, _plain) = start_beside_a_plain_writer().await;
        cluster.set_lag(node, FOREVER).unwrap();
        let recording = cluster.record();
        for _ in 0..5 {
            all(kv.scan(..)).await;
        }
        assert!((5..=6).contains(&recording.of(ITERATE).len()));
    }
}

#[tokio::test]
async fn an_update_looks_for_a_row_once_however_often_it_runs() {
    let (cluster, registers, _plain) = start_registers().await;
    let held = Fault::delay_request(FOREVER).on(MUTATE).once();
    let held = cluster.inject(held).unwrap();
    let rival = Registers::open(store(&cluster.client()).with_named_key(BY_VALUE, |_| None));
    let overtake = async {
        held.wait_for_hits(1).await;
        let rival = rival.await.unwrap();
        assert!(rival.create("k", &1).await.unwrap().is_won());
        let recording = cluster.record();
        held.clear();
        recording
    };
    let update = registers.update("k", |n| Some(n.unwrap_or(0) + 1));
    let (updated, recording) = tokio::join!(update, overtake);
    assert_eq!(updated.unwrap().value, Some(2));
    let keys = recording.of(LOOKUP).into_iter();
    let mut keys = keys.map(|lookup| lookup.json().unwrap()["key_base64"].clone());
    assert!(keys.all(|key| key != "aw=="), "`k` was looked up again");
}

#[tokio::test]
async fn unchecked_reads_pass_over_rows_and_their_writes_still_refuse_them() {
    let (cluster, registers, plain) = start_registers().await;
    for (key, value) in [("a", 1), ("k", 2), ("z", 3)] {
        assert!(registers.create(key, &value).await.unwrap().is_won());
    }
    let listed = plain.write().named("value", Bytes::from_static(b"\x01"));
    listed.put("listed", &7).await.unwrap();
    refused(registers.query(BY_VALUE).fetch().await, "listed");
    plain.put("k", &7).await.unwrap();

    let unchecked = registers.with_unchecked_reads();
    let recording = cluster.record();
    let found = all(unchecked.query(BY_VALUE).limit(2).stream()).await;
    assert!(found.iter().map(|entry| entry.value).eq(1..=3));
    assert_eq!(unchecked.get("k").await.unwrap().value, Some(2));
    assert_eq!(
        (recording.of(ITERATE).len(), recording.of(LOOKUP).len()),
        (0, 1)
    );

    refused(unchecked.query(BY_VALUE).limit(1).fetch().await, "listed");
    refused(
        unchecked.compare_and_set("k", found[1].version, &9).await,
        "k",
    );
    refused(unchecked.delete("k", found[1].version).await, "k");
    refused(unchecked.update("k", |_| None).await, "k");
    refused(unchecked.create("k", &9).await, "k");
}
