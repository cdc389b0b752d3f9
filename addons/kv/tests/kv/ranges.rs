//! A range means what it means in Rust, or is refused.

use std::{collections::BTreeSet, fmt::Debug, ops::Bound};

use futures_util::{StreamExt, TryStreamExt};
use whitewater_client::codec::{Base64, Json, Ordered, Utf8};
use whitewater_client::{ErrorKind, Store, WwCodec};
use whitewater_kv::{Batch, Kv};

use crate::support::*;

async fn filled<K: Clone + 'static>(store: Store<K, u32>, keys: &[K]) -> Kv<K, u32> {
    let kv = Kv::builder(store).log_length(2).open().await.unwrap();
    for some in keys.chunks(keys.len().div_ceil(4)) {
        let puts: Batch<Vec<()>> = some.iter().map(|key| kv.batch().put(key, &0)).collect();
        kv.run(puts).await.unwrap();
    }
    kv
}

#[tokio::test]
async fn integer_keys_are_ranged_as_numbers() {
    let cluster = awkward().start().await.unwrap();
    let keys = Vec::from_iter(1..=300u64);
    let kv = filled(cluster.client().store("app.state").unwrap(), &keys).await;
    let found = all(kv.scan(5..20)).await;
    assert_eq!(found, Vec::from_iter((5..20).map(|key| (key, 0))));
    assert_eq!(kv.delete_range(1..3, usize::MAX).await.unwrap(), 2);
    assert_eq!(all(kv.scan(..)).await.len(), 298);

    for key in [9, 10, 100] {
        kv.increment(key, 1).await.unwrap();
    }
    assert_eq!(all(kv.scan_counters(2..=10)).await, [(9, 1), (10, 1)]);
}

async fn agrees_with_a_set<K: Clone + Ord + Debug + 'static>(store: Store<K, u32>, keys: &[K]) {
    let kv = filled(store, keys).await.with_scan_batch(4);
    let (set, mut dice) = (BTreeSet::from_iter(keys), fastrand::Rng::with_seed(1));
    for _ in 0..25 {
        let mut bound = || match (dice.u8(..5), &keys[dice.usize(..keys.len())]) {
            (0, _) => Bound::Unbounded,
            (1 | 2, key) => Bound::Included(key),
            (_, key) => Bound::Excluded(key),
        };
        let range = (bound(), bound());
        let inside = |key: &&K| std::ops::RangeBounds::<K>::contains(&range, *key);
        let expected = set.iter().copied().filter(inside);
        let expected = Vec::from_iter(expected.map(|key| (key.clone(), 0)));
        assert_eq!(all(kv.scan(range)).await, expected, "{range:?}");
    }
}

#[tokio::test]
async fn signed_integers_tuples_and_ordered_keys_agree_with_a_set() {
    let cluster = awkward().start().await.unwrap();
    let client = cluster.client();
    let numbers = [i128::MIN, -100, -99, -10, -9, -1, 0, 9, 10, i128::MAX];
    agrees_with_a_set(client.store("app.numbers").unwrap(), &numbers).await;

    let texts = ["", "a", "a\0", "a!", "a%", "a.b", "a/", "ab"].map(String::from);
    let pairs = texts
        .iter()
        .flat_map(|text| [-3, 2, 10].map(|number| (text.clone(), number)));
    let pairs: Vec<(String, i32)> = pairs.collect();
    agrees_with_a_set(client.store("app.pairs").unwrap(), &pairs).await;

    let nested = pairs.iter().map(|pair| (pair.1 > 0, pair.clone(), 7u8));
    let nested = Vec::from_iter(nested);
    agrees_with_a_set(client.store("app.nested").unwrap(), &nested).await;

    let ordered = client.store::<String, u32>("app.ordered").unwrap();
    agrees_with_a_set(ordered.with_key_codec(Ordered), &pairs).await;
}

async fn refuses_bounds<K: Clone + Debug + 'static>(kv: &Kv<K, u32>, key: K) {
    let before = kv.rebind::<Vec<u8>, u32>().scan(..).count().await;
    let error = fails(kv.delete_range(..&key, usize::MAX).await, "do not sort");
    assert_eq!(error.kind(), ErrorKind::Invalid);
    fails(kv.scan(&key..).try_next().await, "do not sort");
    fails(kv.scan_counters(..=&key).try_next().await, "do not sort");
    assert_eq!(all(kv.scan(..)).await.len(), before);
}

#[tokio::test]
async fn keys_that_do_not_sort_take_no_bounds() {
    let cluster = awkward().start().await.unwrap();
    let named = |name| cluster.client().store::<String, u32>(name).unwrap();
    let json = filled(named("app.json").with_key_codec(Json), &[9, 10]).await;
    refuses_bounds(&json, 10).await;
    let floats = filled(named("app.floats").rebind(), &[9.5, 10.0]).await;
    refuses_bounds::<f64>(&floats, 10.0).await;
    let encoded = named("app.base64").with_key_codec(Utf8.then(Base64::Key));
    let encoded = filled(encoded, &["a".to_owned(), "z".to_owned()]).await;
    refuses_bounds(&encoded, "z".to_owned()).await;
}

#[tokio::test]
async fn another_key_type_reaches_the_same_keys_and_is_ranged_only_if_it_sorts_alike() {
    async fn value_at<K: WwCodec>(kv: &Kv<u32, u32>, key: K) -> Option<u32> {
        kv.rebind::<K, u32>().get(key).await.unwrap()
    }
    let cluster = awkward().start().await.unwrap();
    let kv = filled(cluster.client().store("app.state").unwrap(), &[9u32, 10]).await;
    let wider = kv.rebind::<i64, u32>();
    assert_eq!(all(wider.scan(-5..10)).await, [(9, 0)]);

    let text = kv.rebind::<String, u32>();
    for (key, value) in [("10", 1), ("010", 2), ("-0", 3), ("config", 4)] {
        text.put(key, &value).await.unwrap();
        assert_eq!(value_at(&kv, key.to_owned()).await, Some(value));
    }
    assert_eq!(value_at(&kv, 10u8).await, Some(1));
    assert_eq!(all(kv.scan(0..)).await, [(9, 0), (10, 1)]);
    refuses_bounds(&text, "5".to_owned()).await;
}
