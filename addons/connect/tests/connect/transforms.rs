use std::collections::HashSet;
use std::sync::Arc;

use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::Barrier;
use whitewater_client::BoxError;
use whitewater_connect::{FileSource, Flow};

use crate::fixture::*;

/// What `transform` makes of the numbers below `end`. All of them must end up committed.
async fn outputs<K: Send + 'static, V: Clone + Send + 'static>(
    end: u32,
    transform: impl FnOnce(Flow<(), u32>) -> Flow<K, V>,
) -> Vec<V> {
    let (scratch, pipeline, seen) = (Scratch::with_lines(0..end), pipeline(), Log::new());
    transform(pipeline.source(scratch.numbers())).sink(seen.clone());
    assert_eq!(run(pipeline).await.unwrap().events, u64::from(end));
    assert_eq!(scratch.rest().await, [0; 0]);
    seen.get()
}

/// Each value with the index of its branch.
fn labelled<K: Send + 'static>(branches: Vec<Flow<K, u32>>) -> Flow<K, (usize, u32)> {
    let label = |(index, branch): (usize, Flow<K, u32>)| branch.map(move |n| (index, n));
    let labelled = branches.into_iter().enumerate().map(label);
    labelled.reduce(Flow::merge).unwrap()
}

#[tokio::test]
async fn filters_and_maps_compose() {
    let seen = outputs(10, |numbers| {
        (numbers.filter(|n| n.value % 2 == 0))
            .map(|n| n * 10)
            .filter_map(|n| n.checked_sub(40))
            .flat_map(|n| (0..n / 20).map(move |i| n + i))
            .try_map(u8::try_from)
    });
    assert_eq!(seen.await, [20, 40, 41]);
}

#[tokio::test]
async fn any_stream_adapter_can_take_part() {
    let seen = outputs(4, |numbers| {
        numbers.through(|events| {
            let reversed = |pair: Vec<_>| futures_util::stream::iter(pair.into_iter().rev());
            events.chunks(2).flat_map(reversed)
        })
    });
    assert_eq!(seen.await, [1, 0, 3, 2]);
}

#[tokio::test]
async fn async_calls_overlap_and_keep_their_order() {
    let all_four = Arc::new(Barrier::new(4));
    let seen = outputs(12, |numbers| {
        numbers.map_async(4, move |n| {
            let all_four = Arc::clone(&all_four);
            async move {
                all_four.wait().await;
                tokio::time::sleep((4 - n % 4) * MILLISECOND).await;
                Ok::<_, BoxError>(n)
            }
        })
    });
    assert_eq!(seen.await, Vec::from_iter(0..12));
}

#[tokio::test]
async fn keys_run_side_by_side_and_each_in_order() {
    let (busy, most_busy) = (Arc::new(Mutex::new(HashSet::new())), Log::new());
    let counts = most_busy.clone();
    let seen = outputs(200, |numbers| {
        let keyed = numbers.key_by(|n| n.value / 3 % 5);
        keyed.map_by_key(3, move |key, n| {
            assert!(busy.lock().insert(key), "two calls for one key");
            counts.push(busy.lock().len());
            let busy = Arc::clone(&busy);
            async move {
                tokio::time::sleep(n % 3 * MILLISECOND).await;
                busy.lock().remove(&key);
                Ok::<_, BoxError>((key, n))
            }
        })
    });
    let mut seen = seen.await;
    seen.sort_by_key(|(key, _)| *key);
    assert_eq!(seen, sorted((0..200).map(|n| (n / 3 % 5, n))));
    assert_eq!(most_busy.get().into_iter().max(), Some(3));
}

#[tokio::test]
async fn a_round_robin_is_even_and_the_same_on_a_replay_from_any_position() {
    let scratch = Scratch::with_lines(0..3001);
    let routes = async |source| {
        let (pipeline, seen) = (pipeline(), Log::new());
        labelled(pipeline.source(source).split_round_robin(3)).sink(seen.clone());
        run(pipeline).await.unwrap();
        sorted(seen.get())
    };
    let mut first = routes(FileSource::json_lines([scratch.path("in")])).await;
    first.retain(|(_, n)| *n != 0);
    for branch in 0..3 {
        let share = first.iter().filter(|it| it.0 == branch).count();
        assert!((800..1200).contains(&share), "{share}");
    }

    scratch.write_lines([0]);
    assert_eq!(scratch.rest().await, [0]);
    scratch.write_lines(0..3001);
    assert_eq!(routes(scratch.numbers()).await, first);
}

#[tokio::test]
async fn splits_choose_by_function() {
    let seen = outputs(4, |all| labelled(all.split(2, |n| n.value as usize / 3))).await;
    assert_eq!(sorted(seen), [(0, 0), (0, 1), (0, 2), (1, 3)]);

    let seen = outputs(3, |all| {
        labelled(<[_; 2]>::from(all.partition(|n| n.value == 1)).into())
    });
    assert_eq!(sorted(seen.await), [(0, 1), (1, 0), (1, 2)]);
}

#[tokio::test]
async fn a_split_by_key_keeps_each_key_on_one_branch() {
    let split = |all: Flow<(), u32>| labelled(all.key_by(|n| n.value % 20).split_by_key(3));
    let seen = outputs(200, split).await;
    let routes: HashSet<_> = seen.iter().map(|(branch, n)| (*branch, n % 20)).collect();
    let used: HashSet<_> = seen.iter().map(|(branch, _)| branch).collect();
    assert_eq!((seen.len(), routes.len(), used.len()), (200, 20, 3));
}

#[tokio::test]
async fn mistakes_in_the_wiring_are_named() {
    let scratch = Scratch::with_lines([0, 5]);
    let error = async |wire: &dyn Fn(Flow<(), u32>)| {
        let pipeline = pipeline();
        wire(pipeline.source(scratch.numbers()));
        failure(pipeline).await
    };
    assert_mentions(&error(&drop).await, &["each needs a sink"]);
    let no_branches = error(&|all| drop(all.split_round_robin(0))).await;
    assert_mentions(&no_branches, &["a split needs a branch"]);
    let foreign = error(&|all| all.merge(pipeline().source(scratch.numbers())).discard()).await;
    assert_mentions(&foreign, &["two pipelines"]);
    let astray = error(&|all| labelled(all.split(2, |n| n.value as usize)).discard()).await;
    assert_mentions(&astray, &["/in:2", "no branch 5 among 2"]);
    assert_eq!(scratch.rest().await, [5]);
}
