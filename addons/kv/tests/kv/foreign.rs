//! Rows that something else wrote stop nothing, and neither side loses one.

use whitewater_client::{Bytes, NamedKey};
use whitewater_kv::Registers;

use crate::support::*;

#[tokio::test]
async fn a_plain_row_and_a_value_at_one_key_leave_each_other_alone() {
    let (cluster, kv) = start::<u32>().await;
    let plain = store::<u32>(&cluster.client());
    for key in ["put", "deleted"] {
        kv.put(key, &1).await.unwrap();
        plain.put(key, &7).await.unwrap();
    }
    kv.put("put", &2).await.unwrap();
    assert_eq!(kv.delete_range(.."e", 9).await.unwrap(), 1);
    turn_the_ring(&kv).await;
    assert_eq!(all(kv.scan(..)).await, [("put".into(), 2)]);
    for key in ["put", "deleted"] {
        assert_eq!(plain.raw().find(key).await.unwrap().unwrap(), "7");
    }
}

#[tokio::test]
async fn a_plain_read_of_a_key_says_why_it_cannot_show_the_value() {
    let (cluster, kv) = start::<u32>().await;
    kv.put("k", &1).await.unwrap();
    let plain = store::<u32>(&cluster.client());
    fails(plain.find("k").await, "read it through `Kv`");
    fails(plain.watch("k").await, "read it through `Kv`");
    fails(plain.watch_after("k", 0).await, "read it through `Kv`");
}

#[tokio::test]
async fn a_row_listed_among_the_commits_or_the_keys_is_passed_over() {
    let (cluster, kv) = start::<u32>().await;
    kv.put("a", &1).await.unwrap();
    let plain = store::<u32>(&cluster.client());
    let listed = plain.write().named("kv_commit", 99i64);
    let listed = listed.named("kv_key", Bytes::from_static(b"vk"));
    listed.put("k", &7).await.unwrap();
    turn_the_ring(&kv).await;
    let reopened = open::<u32>(&cluster.client()).await;
    assert_eq!(all(reopened.scan(..)).await, [("a".into(), 1)]);
}

#[tokio::test]
async fn registers_pass_over_plain_rows_unless_those_fill_a_page() {
    const BY_VALUE: NamedKey<u32, i64> = NamedKey::new("value", false);
    let cluster = awkward().start().await.unwrap();
    let plain = store::<u32>(&cluster.client());
    let listed = plain.with_named_key(BY_VALUE, |n| Some(i64::from(*n)));
    let registers = Registers::open(listed).await.unwrap();
    let listed = plain.write().named("value", Bytes::from_static(b"\x01"));
    listed.put("k", &7).await.unwrap();

    for (key, value) in [("a", 1), ("k", 2), ("z", 3)] {
        assert!(registers.create(key, &value).await.unwrap().is_won());
    }
    assert_eq!(registers.get("k").await.unwrap().value, Some(2));
    let found = all(registers.query(BY_VALUE).limit(2).stream()).await;
    assert!(found.iter().map(|entry| entry.value).eq(1..=3));
    let full_page = registers.query(BY_VALUE).limit(1).fetch().await;
    fails(full_page, "the row `k` was written by something");
    assert_eq!(plain.raw().find("k").await.unwrap().unwrap(), "7");
}
