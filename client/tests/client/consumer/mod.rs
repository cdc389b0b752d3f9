//! What holds for both kinds of consumer: on a Reader, and as a Subscription's member.

mod failures;
mod handling;
mod observing;
mod pace;
mod recovery;
mod replicas;
mod spawning;

use std::time::Duration;

use tokio::task::JoinHandle;
use whitewater_client::consumer::{ConsumerHandle, State};
use whitewater_client::subscription::Subscription;
use whitewater_client::{BoxError, Bytes, Consumer, Error, Feed, Result};

use crate::fixture::*;

const NAME: &str = "shop.orders.billing";
/// As `takeover_after`, it gives a term of a second, which a loaded machine keeps.
const SHORT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Reader,
    Member,
}

const KINDS: [Kind; 2] = [Kind::Reader, Kind::Member];

/// Runs a test for each kind, both at once.
async fn for_both(test: impl AsyncFn(Kind)) {
    tokio::join!(Box::pin(test(Kind::Reader)), Box::pin(test(Kind::Member)));
}

fn with_defaults(feed: &Feed<String, String>, kind: Kind) -> Consumer<String, String> {
    match kind {
        Kind::Reader => feed.consumer("billing"),
        Kind::Member => feed.member("billing"),
    }
}

fn subscription(fixture: &Fixture) -> Subscription<Bytes, Bytes> {
    fixture.feed.client().subscription(NAME).unwrap()
}

/// Writes records that each have a key of their own, and their number as their value.
async fn write_distinct(fixture: &Fixture, numbers: std::ops::Range<usize>) {
    let writer = fixture.feed.writer("distinct").in_flight(1).await.unwrap();
    for text in numbers.map(|number| number.to_string()) {
        drop(writer.enqueue((&text, &text)).await.unwrap());
    }
    writer.close(MINUTE).await.unwrap();
}

async fn reaches(handle: &ConsumerHandle, state: State) {
    eventually(&format!("{state:?}"), || handle.state() == state).await;
}

async fn within_a_minute<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(MINUTE, work).await.expect("it hangs")
}

fn consumer(fixture: &Fixture, kind: Kind) -> Consumer<String, String> {
    with_defaults(&fixture.feed, kind)
        .backoff(MILLISECOND, 5 * MILLISECOND)
        .idle_poll(5 * MILLISECOND)
}

/// A consumer that logs every record, in a task of its own.
struct Service {
    seen: Log<String>,
    errors: Log<Error>,
    handle: ConsumerHandle,
    task: JoinHandle<Result<()>>,
}

impl Service {
    fn start(consumer: Consumer<String, String>) -> Self {
        Self::slow(consumer, Duration::ZERO, Log::new())
    }

    /// Takes `delay` over each record, and then adds it to `table` too, which replicas may share.
    fn slow(consumer: Consumer<String, String>, delay: Duration, table: Log<String>) -> Self {
        let (seen, errors, handle) = (Log::new(), Log::new(), consumer.handle());
        let (seen_there, errors_there) = (seen.clone(), errors.clone());
        let task = tokio::spawn(
            consumer
                .on_error(move |error| errors_there.push(error.clone()))
                .run(async move |record| {
                    if !delay.is_zero() {
                        tokio::time::sleep(delay).await;
                    }
                    table.push(record.value.clone());
                    seen_there.push(record.value);
                    Ok::<_, BoxError>(())
                }),
        );
        Self {
            seen,
            errors,
            handle,
            task,
        }
    }

    async fn sees(&self, last: &str) {
        eventually(last, || self.seen.get().iter().any(|record| record == last)).await;
    }

    async fn catches_up(&self) {
        within_a_minute(self.handle.caught_up()).await.unwrap();
    }

    async fn error(self) -> Error {
        within_a_minute(self.task).await.unwrap().unwrap_err()
    }

    async fn stop(self) -> Vec<String> {
        self.handle.stop();
        self.task.await.unwrap().unwrap();
        self.seen.get()
    }
}

/// What the next process would be given.
async fn uncommitted(fixture: &Fixture, kind: Kind) -> Vec<String> {
    fixture.write(["z-end"]).await;
    let service = Service::start(consumer(fixture, kind));
    service.sees("z-end").await;
    let mut seen = service.stop().await;
    seen.pop();
    seen
}
