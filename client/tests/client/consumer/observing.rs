//! What the handle and the log tell.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};
use whitewater_client::consumer::Failure;
use whitewater_testkit::Fault;

use super::*;

#[tokio::test]
async fn the_handle_gives_the_state_and_the_lag_and_asking_disturbs_nobody() {
    for_both(async |kind| {
        let fixture = Fixture::start().await;
        fixture.write(["a1", "a2"]).await;
        let consumer = consumer(&fixture, kind);
        let handle = consumer.handle();
        assert_eq!(
            (handle.state(), handle.lag().await.unwrap()),
            (State::Starting, None)
        );

        let stream = consumer.stream().await.unwrap();
        reaches(&handle, State::Active).await;
        assert_eq!(handle.lag().await.unwrap(), Some(2));
        drop(stream);
        assert!(handle.caught_up().await.is_err());
        assert_eq!(handle.state(), State::Ended);
        if kind == Kind::Reader {
            let opens = || fixture.cluster.request_count("reader.open").unwrap();
            let before = opens();
            assert_eq!(fixture.feed.reader("billing").lag().await.unwrap(), Some(2));
            assert_eq!(opens(), before);
        }
    })
    .await;
}

/// Notes each event and span at info level.
struct Story(Log<String>, AtomicU64);

impl Subscriber for Story {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::INFO
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let mut text = span.metadata().name().to_owned();
        span.record(
            &mut |name: &tracing::field::Field, value: &dyn std::fmt::Debug| {
                write!(text, " {name}={value:?}").unwrap();
            },
        );
        self.0.push(text);
        Id::from_u64(self.1.fetch_add(1, Relaxed))
    }

    fn event(&self, event: &Event<'_>) {
        event.record(
            &mut |name: &tracing::field::Field, value: &dyn std::fmt::Debug| {
                if name.name() == "message" {
                    self.0.push(format!("{value:?}"));
                }
            },
        );
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[tokio::test]
async fn the_info_log_tells_the_story() {
    let story = Log::new();
    // With a single subscriber, `tracing` lets any thread without one switch a span off for all.
    let _second = tracing::Dispatch::new(Story(Log::new(), AtomicU64::new(1)));
    let _tracing = tracing::subscriber::set_default(Story(story.clone(), AtomicU64::new(1)));
    let tells = async |line: &str| eventually(line, || story.get().iter().any(|l| l == line)).await;

    let fixture = Fixture::start().await;
    fixture.write(["a1"]).await;
    let first = consumer(&fixture, Kind::Member).dead_letter("shop.rejected");
    let handle = first.handle();
    tokio::spawn(first.run(async |record| match record.attempt() {
        1 => Err(Failure::retry_after(MILLISECOND, "later")),
        _ => Err(Failure::reject("never")),
    }));
    tells("started").await;
    tells(&format!(
        "whitewater.handler feed={FEED} consumer={NAME} attempt=2"
    ))
    .await;
    tells("dead-lettered a record").await;
    let _second = Service::start(consumer(&fixture, Kind::Member));
    tells("standing by").await;
    handle.stop();
    tells("stopped").await;
    tells("took over").await;
    let outage = fixture.inject(Fault::lose_request());
    tells("an outage began").await;
    outage.clear();
    tells("the outage ended").await;
}
