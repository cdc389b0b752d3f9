//! Stores that version 0.1.0 wrote. The file holds its writes, barriers aside, with their ids.

use std::collections::BTreeMap;

use futures_util::TryStreamExt;
use whitewater_client::{NamedKey, Store, wire};
use whitewater_kv::{Kv, Registers};
use whitewater_testkit::Cluster;

use crate::support::*;

const BY_VALUE: NamedKey<u32, i64> = NamedKey::new("value", false);

fn old_writes() -> impl Iterator<Item = wire::StateStoreMutate> {
    let lines = include_str!("written-by-0.1.0.jsonl").lines();
    lines.map(|line| serde_json::from_str(line).unwrap())
}

fn registers_store(cluster: &Cluster) -> Store<String, u32> {
    let store = cluster.client().store("old.registers").unwrap();
    store.with_named_key(BY_VALUE, |n| Some(i64::from(*n)))
}

async fn restored(writes: usize) -> (Cluster, Kv<u64, String>) {
    let cluster = awkward().start().await.unwrap();
    let client = cluster.client();
    let store = client.store("old.kv").unwrap();
    let named = ["kv_commit", "kv_key"].map(|name| NamedKey::<(), i64>::new(name, false).def());
    store.declare_with_keys(&named).await.unwrap();
    registers_store(&cluster).declare().await.unwrap();
    for write in old_writes().take(writes) {
        client.call(&write).await.unwrap();
    }
    (cluster, Kv::open(store).await.unwrap())
}

async fn contents(kv: &Kv<u64, String>) -> BTreeMap<u64, String> {
    kv.scan(..).try_collect().await.unwrap()
}

#[tokio::test]
async fn a_key_value_store_opens_whole_and_goes_on() {
    let (cluster, kv) = restored(usize::MAX).await;
    let mut expected = BTreeMap::from([(10, "replaced".to_owned()), (11, "moved".to_owned())]);
    expected.extend((100..120).map(|key| (key, "next to move".to_owned())));
    expected.extend((200..240).map(|key| (key, "in the log".to_owned())));
    for step in 0..20 {
        assert_eq!(contents(&kv).await, expected, "after {step} commits");
        kv.put(200 + step, &"new".into()).await.unwrap();
        expected.insert(200 + step, "new".into());
    }
    let reopened = Kv::open(cluster.client().store("old.kv").unwrap()).await;
    assert_eq!(contents(&reopened.unwrap()).await, expected);
    assert_eq!(all(kv.scan_counters(..)).await, [(1, 258), (2, -1)]);

    // Its keys stand in the order of their text.
    fails(kv.delete_range(1..3, usize::MAX).await, "by version 0.1.0");
    assert_eq!(contents(&kv).await, expected);
}

#[tokio::test]
async fn a_process_of_that_version_which_was_paused_can_change_nothing() {
    let is_kv = |write: &wire::StateStoreMutate| write.store.as_str() == "old.kv";
    for paused_at in 1..old_writes().filter(is_kv).count() {
        let (cluster, kv) = restored(paused_at).await;
        kv.delete_range(.., usize::MAX).await.unwrap();
        for _ in 0..12 {
            kv.delete_counter(1).await.unwrap();
        }
        // It goes on with the moves before its next commit, and stops when that is refused.
        for write in old_writes().skip(paused_at) {
            match cluster.client().call(&write).await {
                Ok(reply) => assert!(reply.deduplicated, "paused at {paused_at}"),
                Err(error) if error.is_conflict() => break,
                Err(error) => panic!("{error:?}"),
            }
        }
        assert_eq!(contents(&kv).await, BTreeMap::new());
    }
}

#[tokio::test]
async fn registers_open_whole_and_go_on() {
    let (cluster, _) = restored(usize::MAX).await;
    let registers = Registers::open(registers_store(&cluster)).await.unwrap();
    let listed = all(registers.query(BY_VALUE).stream()).await;
    let listed = listed.iter().map(|entry| (&entry.key[..], entry.value));
    assert_eq!(Vec::from_iter(listed), [("b", 2), ("a", 3)]);
    let created = registers.create("gone", &5).await.unwrap();
    assert_eq!(created.won().unwrap().number(), 3);
}
