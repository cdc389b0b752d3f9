use std::sync::Arc;

use futures_util::StreamExt;
use tokio::sync::Notify;
use whitewater_client::{BoxError, Bytes, ErrorKind, Result};
use whitewater_connect::{Event, FeedSink, FileSource, Flow, Origin, Sink};

use crate::fixture::*;

#[tokio::test]
async fn a_position_stops_before_an_event_that_any_branch_has_not_finished() {
    type Wire = fn(Flow<(), u32>);
    let wirings: [Wire; 4] = [
        |all| all.sink(Losing(|n: &u32| *n == 5000)),
        |all| {
            let (even, odd) = all.partition(|n| n.value % 2 == 0);
            odd.discard();
            even.sink(Losing(|n: &u32| *n == 5000));
        },
        |all| {
            let (first, second) = all.tee();
            let both = first.map(|n| (0, n)).merge(second.map(|n| (1, n)));
            both.sink(Losing(|copy: &(u8, u32)| *copy == (1, 5000)));
        },
        |all| {
            let copies = all.flat_map(|n| [(0, n), (1, n), (2, n)]);
            copies.sink(Losing(|copy: &(u8, u32)| *copy == (1, 5000)));
        },
    ];
    for wire in wirings {
        let (scratch, pipeline) = (Scratch::with_lines(0..20_000), pipeline());
        wire(pipeline.source(scratch.numbers()));
        assert_mentions(
            &failure(pipeline).await,
            &["/in:5001", "dropped unfinished"],
        );
        assert_eq!(scratch.rest().await, Vec::from_iter(5000..20_000));
    }
}

#[tokio::test]
async fn a_bad_event_stops_the_pipeline_after_all_before_it_and_comes_again() {
    type Transform = fn(Flow<(), u32>) -> Flow<(), u32>;
    fn check(n: u32) -> Result<u32, &'static str> {
        if n == 3 { Err("three") } else { Ok(n) }
    }
    let transforms: [Transform; 6] = [
        |all| all.try_map(check),
        |all| all.filter(|n| check(n.value).unwrap() < 9),
        |all| all.flat_map(|n| [n].into_iter().map(|n| check(n).unwrap())),
        |all| all.map_async(4, async |n| check(n)),
        |all| all.map_async(4, async |n| check(check(n).unwrap())),
        |all| all.map_by_key(4, async |(), n| check(n)),
    ];
    for transform in transforms {
        let (scratch, pipeline, seen) = (Scratch::with_lines(1..=5), pipeline(), Log::new());
        transform(pipeline.source(scratch.numbers())).sink(seen.clone());
        assert_mentions(&failure(pipeline).await, &["/in:3", "three"]);
        assert_eq!(seen.get(), [1, 2]);
        assert_eq!(scratch.rest().await, [3, 4, 5]);
    }
}

#[tokio::test]
async fn a_skipped_event_is_reported_with_its_origin() {
    let (scratch, seen, bad) = (
        Scratch::with_lines(["1", "", "x", "2"]),
        Log::new(),
        Log::new(),
    );
    let reports = bad.clone();
    let pipeline = (pipeline().skip_bad_events())
        .on_bad_event(move |event| reports.push((event.origin.clone(), event.payload.clone())));
    pipeline.source(scratch.numbers()).sink(seen.clone());
    let summary = run(pipeline).await.unwrap();

    let path = scratch.path("in");
    assert_eq!(bad.get(), [(Origin::File { path, line: 3 }, "x".into())]);
    assert_eq!((seen.get(), summary.bad_events), (vec![1, 2], 1));
    assert_eq!(scratch.rest().await, [0; 0]);
}

#[tokio::test]
async fn a_dead_letter_is_written_once_as_its_source_had_it() {
    let (shop, scratch) = (
        Shop::start().await,
        Scratch::with_lines(["1", "x", " 0", "2"]),
    );
    let feed = shop.feed("shop.good").await;
    let letters = shop.client.feed::<Bytes, Bytes>("shop.bad").unwrap();
    for _replay in 0..2 {
        let pipeline = pipeline().dead_letter(&letters);
        (pipeline.source(FileSource::<usize>::json_lines([scratch.path("in")])))
            .key_by(|n| "k".repeat(n.value))
            .map(|n| n.to_string())
            .sink(FeedSink::new(&feed));
        assert_eq!(run(pipeline).await.unwrap().bad_events, 2);
    }
    assert_eq!(sorted(shop.payloads("shop.good")), ["1", "2"]);
    assert_eq!(sorted(shop.payloads("shop.bad")), [" 0", "x"]);
    let letters = shop.cluster.records("shop.bad").unwrap();
    let letter = letters.iter().find(|it| it.payload == " 0").unwrap();
    let metadata = format!("{:?}", letter.metadata);
    assert_mentions(&metadata, &["dead_letter.origin", "/in:3", "key is empty"]);
}

#[tokio::test]
async fn a_dead_letter_that_cannot_be_written_stops_the_pipeline() {
    let huge = "x".repeat(8 << 20);
    let (shop, scratch) = (Shop::start().await, Scratch::with_lines(["1", &huge]));
    let pipeline = pipeline().dead_letter(&shop.feed("shop.bad").await);
    pipeline.source(scratch.numbers()).discard();
    assert_mentions(&failure(pipeline).await, &["the dead letter of", "/in:2"]);
    assert!(drain(scratch.text()).await.unwrap() == [huge]);
}

/// Holds every event until it is released.
struct Dam(Arc<Notify>, Log<()>);

impl<V: Send + 'static> Sink<(), V> for Dam {
    async fn run(self, mut events: Flow<(), V>) -> Result<()> {
        let mut held = Vec::new();
        let mut before = (&mut events).take_until(Box::pin(self.0.notified()));
        while let Some(event) = before.next().await {
            held.push(event);
            self.1.push(());
        }
        held.into_iter().for_each(Event::done);
        events.for_each(async |event| event.done()).await;
        Ok(())
    }
}

#[tokio::test]
async fn a_slow_sink_holds_its_source_to_a_window() {
    let line = "x".repeat(1 << 20);
    let (scratch, pipeline) = (Scratch::with_lines(vec![&line; 24]), pipeline());
    let (release, taken) = (Arc::new(Notify::new()), Log::new());
    let dam = Dam(Arc::clone(&release), taken.clone());
    pipeline.source(scratch.text()).sink(dam);
    let running = tokio::spawn(run(pipeline));

    eventually("the window fills", async || taken.len() >= 15).await;
    tokio::time::sleep(300 * MILLISECOND).await;
    assert_eq!(taken.len(), 15);
    release.notify_one();
    assert_eq!(running.await.unwrap().unwrap().events, 24);
}

#[tokio::test]
async fn a_stop_finishes_and_commits_exactly_what_was_on_its_way() {
    let (scratch, pipeline, seen) = (Scratch::with_lines(0..1000), pipeline(), Log::new());
    let handle = pipeline.handle();
    let slow = pipeline.source(scratch.numbers()).map_async(8, move |n| {
        if n == 20 {
            handle.stop();
        }
        async move {
            tokio::time::sleep(MILLISECOND).await;
            Ok::<_, BoxError>(n)
        }
    });
    slow.sink(seen.clone());
    run(pipeline).await.unwrap();
    assert_eq!(seen.get(), Vec::from_iter(0..=20));
    assert_eq!(scratch.rest().await, Vec::from_iter(21..1000));
}

#[tokio::test]
async fn a_stop_gives_up_on_a_sink_that_never_answers() {
    let scratch = Scratch::with_lines([1]);
    let pipeline = pipeline().drain_timeout(20 * MILLISECOND);
    let handle = pipeline.handle();
    let stuck = pipeline.source(scratch.numbers()).map_async(1, move |_| {
        handle.stop();
        std::future::pending::<Result<()>>()
    });
    stuck.discard();
    assert_eq!(run(pipeline).await.unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(scratch.rest().await, [1]);
}

#[tokio::test]
async fn many_bad_parts_of_one_event_make_one_dead_letter() {
    let (shop, scratch) = (Shop::start().await, Scratch::with_lines([300]));
    let pipeline = pipeline().dead_letter(&shop.feed("shop.bad").await);
    let parts = pipeline.source(scratch.numbers()).flat_map(|n| 0..n);
    parts.try_map(u8::try_from).discard();
    assert_eq!(run(pipeline).await.unwrap().bad_events, 44);
    assert_eq!(shop.payloads("shop.bad"), ["300"]);
}
