use std::collections::{BTreeMap, HashMap};

use futures_util::TryStreamExt;
use whitewater_client::Bytes;
use whitewater_client::codec::{Codecs, FnCodec, Json, Utf8};
use whitewater_kv::{Cas, Kv, MAX_COMMIT_BYTES, MAX_KEY_BYTES};

use crate::support::*;

#[tokio::test]
async fn compare_and_set_goes_from_and_to_absent_and_compares_values() {
    let (_cluster, kv) = start::<u32>().await;
    assert_eq!(
        kv.compare_and_set("k", Some(&1), Some(&2)).await.unwrap(),
        Cas::Lost(None)
    );
    assert_eq!(
        kv.compare_and_set("k", None, Some(&1)).await.unwrap(),
        Cas::Won(())
    );
    assert_eq!(
        kv.compare_and_set("k", None, Some(&2)).await.unwrap(),
        Cas::Lost(Some(1))
    );
    assert_eq!(
        kv.compare_and_set("k", Some(&1), None).await.unwrap(),
        Cas::Won(())
    );
    assert_eq!(kv.get("k").await.unwrap(), None);

    let maps: Kv<String, HashMap<u32, u32>> = kv.with_codecs(Codecs::new(Utf8, Json));
    let map = || (0..20).map(|n| (n, n)).collect();
    maps.put("map", &map()).await.unwrap();
    assert!(
        maps.compare_and_set("map", Some(&map()), None)
            .await
            .unwrap()
            .is_won()
    );
}

#[tokio::test]
async fn counters_refuse_overflow_and_are_apart_from_values() {
    let (_cluster, kv) = start::<u32>().await;
    kv.put("n", &7).await.unwrap();
    assert_eq!(kv.counter("n").await.unwrap(), None);
    assert_eq!(kv.increment("n", i64::MAX).await.unwrap(), i64::MAX);
    assert_eq!(kv.increment("m", -2).await.unwrap(), -2);
    fails(kv.increment("n", 1).await, "overflow");
    turn_the_ring(&kv).await;
    assert_eq!(
        all(kv.scan_counters(..)).await,
        [("m".into(), -2), ("n".into(), i64::MAX)]
    );
    assert_eq!(all(kv.scan(..)).await, [("n".into(), 7)]);
    kv.delete_counter("n").await.unwrap();
    assert_eq!(kv.increment("n", 1).await.unwrap(), 1);
    kv.set_counter("n", 40).await.unwrap();
    assert_eq!(kv.increment("n", 2).await.unwrap(), 42);
}

#[tokio::test]
async fn golden_row_bytes() {
    let (cluster, kv) = start::<u32>().await;
    let raw = store::<u32>(&cluster.client()).raw();
    let row = async |key: &str| raw.find(&own_key(key)[..]).await.unwrap().unwrap();
    kv.run(
        kv.batch()
            .put("k", &42)
            .join(kv.batch().increment("n", 258)),
    )
    .await
    .unwrap();
    let commit = row("log/1").await;
    assert_eq!(&commit[..12], b"\xF7W\x02c\0\0\0\0\0\0\0\x01");
    assert_eq!(&commit[28..40], b"\0\0\0\0\0\0\0\x01\0\0\0\x08");
    assert_eq!(commit[40..48], [0xFF; 8]);
    assert_eq!(
        &commit[48..],
        b"\0\x02cn\x01\0\x08\0\0\0\0\0\0\x01\x02\0\x02vk\x01\0\x0242"
    );

    turn_the_ring(&kv).await;
    assert_eq!(row("data/vk").await, b"\xF7W\x01d\0\0\0\0\0\0\0\x0142"[..]);
    assert_eq!(&row("data/cn").await[12..], b"\0\0\0\0\0\0\x01\x02");
    assert_eq!(row("").await, b"\xF7W\x02m\0\0\0\0\0\0\0\x01kv\0\x04b"[..]);
}

#[tokio::test]
async fn random_operations_by_two_clients_agree_with_a_map() {
    let cluster = awkward().lagging_replica(1, FOREVER).start().await.unwrap();
    let mut handles = Vec::new();
    for _ in 0..2 {
        handles.push(
            open::<u32>(&cluster.client())
                .await
                .rebind::<Vec<u8>, u32>()
                .with_scan_batch(7),
        );
    }
    let (mut dice, mut model) = (fastrand::Rng::with_seed(8), BTreeMap::new());
    for step in 0..300 {
        let mut key = || {
            Vec::from_iter((0..dice.usize(1..3)).map(|_| [0, 1, 2, b'a', 0xFF][dice.usize(..5)]))
        };
        let (key, other) = (key(), key());
        let in_range = model
            .iter()
            .filter(|(found, _)| (&key..=&other).contains(found));
        let in_range: Vec<(Vec<u8>, u32)> = in_range
            .map(|(key, value)| (Vec::clone(key), *value))
            .collect();
        let kv = &handles[dice.usize(..2)];
        match dice.u8(..10) {
            0..5 => {
                kv.put(&key, &step).await.unwrap();
                model.insert(key, step);
            }
            // More keys than are moved before one commit, so that the log grows and shrinks.
            5 if step % 2 == 0 => {
                let keys = Vec::from_iter((0..dice.u8(9..30)).map(|n| [&key[..], &[n]].concat()));
                let puts = keys.iter().map(|key| kv.batch().put(key, &step));
                kv.run(whitewater_kv::Batch::from_iter(puts)).await.unwrap();
                model.extend(keys.into_iter().map(|key| (key, step)));
            }
            5 => {
                kv.delete(&key).await.unwrap();
                model.remove(&key);
            }
            6 => {
                let max = dice.usize(..4);
                assert_eq!(
                    kv.delete_range(&key..=&other, max).await.unwrap(),
                    in_range.len().min(max)
                );
                model.retain(|key, _| !in_range.iter().take(max).any(|(gone, _)| gone == key));
            }
            7 => assert_eq!(kv.get(&key).await.unwrap(), model.get(&key).copied()),
            _ => assert_eq!(all(kv.scan(&key..=&other)).await, in_range),
        }
    }
    assert_eq!(all(handles[0].scan(..)).await, Vec::from_iter(model));
}

#[tokio::test]
async fn the_largest_rows_fit_and_scan_past_the_servers_iterate_budget() {
    let (cluster, kv) = start::<Bytes>().await;
    let kv = kv.rebind::<Bytes, Bytes>();
    let key = |n: u8| Bytes::from([&[n][..], &[0xFF; MAX_KEY_BYTES - 1]].concat());
    let largest = Bytes::from(vec![0xFF; MAX_COMMIT_BYTES - MAX_KEY_BYTES - 6]);
    for n in 0..76 {
        kv.put(key(n), &largest).await.unwrap();
    }
    let raw = store::<Bytes>(&cluster.client()).raw();
    fails(raw.iterate().try_collect::<Vec<_>>().await, "too large");
    assert!(
        all(kv.with_scan_batch(20).scan(..))
            .await
            .into_iter()
            .eq((0..76).map(|n| (key(n), largest.clone())))
    );

    let writes = cluster.request_count(MUTATE).unwrap();
    fails(
        kv.put(key(0), &vec![0; largest.len() + 1].into()).await,
        "a commit holds at most",
    );
    fails(kv.get(&[1; MAX_KEY_BYTES + 1][..]).await, "a key may have");
    fails(kv.put("", &largest).await, "may not be empty");
    for reserved in [&b"\0whitewater/barrier"[..], &own_key("")] {
        fails(kv.delete(reserved).await, "may not be empty, or begin");
    }
    assert_eq!(cluster.request_count(MUTATE).unwrap(), writes);
    assert_eq!(kv.delete_range(.., 99).await.unwrap(), 76);
}

#[tokio::test]
async fn a_codec_that_panics_fails_only_its_own_call_of_a_shared_commit() {
    let (_cluster, kv) = start::<String>().await;
    kv.put("k", &"bad".into()).await.unwrap();
    let fragile = FnCodec::new(
        |_: &(), _| Ok(()),
        |bytes: Bytes| {
            assert!(bytes.is_empty(), "a fragile codec");
            Ok(())
        },
    );
    let fragile = kv.with_codecs(Codecs::new(Utf8, fragile));
    let swap = fragile.compare_and_set("k", None, Some(&()));
    let (swapped, total) = tokio::join!(swap, kv.increment("n", 1));
    fails(swapped, "a fragile codec");
    assert_eq!(total.unwrap(), 1);
}
