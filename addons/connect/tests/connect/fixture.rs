//! A scratch directory, an embedded cluster, and sinks that a test can look into.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use tempfile::TempDir;
use whitewater_client::{Client, Feed, Result, RetryPolicy};
use whitewater_connect::{Event, FeedSink, FileSource, Flow, Pipeline, Sink, Summary};
use whitewater_testkit::Cluster;

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const MINUTE: Duration = Duration::from_secs(60);

pub fn pipeline() -> Pipeline {
    Pipeline::new("test").unwrap()
}

pub async fn run(pipeline: Pipeline) -> Result<Summary> {
    let outcome = tokio::time::timeout(MINUTE, pipeline.run()).await;
    outcome.expect("the pipeline never ended")
}

/// The error that ends `pipeline`, with its causes.
pub async fn failure(pipeline: Pipeline) -> String {
    format!("{:?}", run(pipeline).await.unwrap_err())
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(5 * MILLISECOND).await;
        }
    };
    let outcome = tokio::time::timeout(MINUTE, wait).await;
    assert!(outcome.is_ok(), "never happened: {what}");
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items
}

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn with_lines(lines: impl IntoIterator<Item = impl Display>) -> Self {
        let scratch = Self::new();
        scratch.write_lines(lines);
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes the file `in`.
    pub fn write(&self, content: impl AsRef<[u8]>) {
        std::fs::write(self.path("in"), content).unwrap();
    }

    pub fn append(&self, name: &str, content: &str) {
        let file = std::fs::File::options()
            .append(true)
            .create(true)
            .open(self.path(name));
        std::io::Write::write_all(&mut file.unwrap(), content.as_bytes()).unwrap();
    }

    pub fn names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.0.path()).unwrap();
        sorted(entries.map(|it| it.unwrap().file_name().into_string().unwrap()))
    }

    pub fn write_lines(&self, lines: impl IntoIterator<Item = impl Display>) {
        let lines = lines.into_iter().map(|line| format!("{line}\n"));
        self.write(lines.collect::<String>());
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// The file `in`, from its checkpoint.
    pub fn numbers(&self) -> FileSource<u32> {
        FileSource::json_lines([self.path("in")]).checkpoint(self.path("checkpoint"))
    }

    pub fn text(&self) -> FileSource<String> {
        FileSource::lines([self.path("in")]).checkpoint(self.path("checkpoint"))
    }

    /// The numbers that are not committed. This commits them.
    pub async fn rest(&self) -> Vec<u32> {
        drain(self.numbers()).await.unwrap()
    }
}

pub async fn drain<K: Send + 'static, V: Clone + Send + 'static>(
    source: impl whitewater_connect::Source<Key = K, Value = V>,
) -> Result<Vec<V>> {
    let (pipeline, seen) = (pipeline(), Log::new());
    pipeline.source(source).sink(seen.clone());
    run(pipeline).await.map(|_| seen.get())
}

/// A list that callbacks add to. As a sink, it adds each value and finishes the event.
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, item: T) {
        self.0.lock().push(item);
    }

    pub fn len(&self) -> usize {
        self.0.lock().len()
    }

    pub fn get(&self) -> Vec<T>
    where
        T: Clone,
    {
        self.0.lock().clone()
    }
}

impl<K: Send + 'static, V: Clone + Send + 'static> Sink<K, V> for Log<V> {
    async fn run(self, mut events: Flow<K, V>) -> Result<()> {
        while let Some(event) = events.next().await {
            self.push(event.value.clone());
            event.done();
        }
        Ok(())
    }
}

/// A sink that finishes every event but those that its test picks, which it drops at the end.
pub struct Losing<F>(pub F);

impl<K, V, F> Sink<K, V> for Losing<F>
where
    K: Send + 'static,
    V: Send + 'static,
    F: Fn(&V) -> bool + Send + 'static,
{
    async fn run(self, mut events: Flow<K, V>) -> Result<()> {
        let mut lost: Vec<Event<K, V>> = Vec::new();
        while let Some(event) = events.next().await {
            if self.0(&event.value) {
                lost.push(event);
            } else {
                event.done();
            }
        }
        Ok(())
    }
}

/// A pipeline whose outages are noted in the log that comes with it.
pub fn watched_pipeline() -> (Pipeline, Log<String>) {
    let log = Log::new();
    let errors = log.clone();
    let pipeline = pipeline().on_error(move |error| errors.push(error.to_string()));
    (pipeline, log)
}

pub struct Shop {
    pub cluster: Cluster,
    pub client: Client,
}

impl Shop {
    pub async fn start() -> Self {
        let cluster = Cluster::start().await.unwrap();
        let retry = RetryPolicy::default().with_backoff(MILLISECOND, 10 * MILLISECOND);
        let client = cluster.client_builder().retry(retry).build().unwrap();
        Self { cluster, client }
    }

    pub async fn feed(&self, name: &str) -> Feed<String, String> {
        let feed = self.client.feed(name).unwrap();
        feed.declare().await.unwrap();
        feed
    }

    /// A Feed of these payloads, all of one key.
    pub async fn feed_of(
        &self,
        name: &str,
        payloads: impl IntoIterator<Item = impl Display>,
    ) -> Feed<String, String> {
        let (feed, scratch) = (self.feed(name).await, Scratch::with_lines(payloads));
        import(scratch.text(), &feed).await;
        feed
    }

    pub fn payloads(&self, feed: &str) -> Vec<String> {
        let records = self.cluster.records(feed).unwrap().into_iter();
        let payloads = records.map(|record| String::from_utf8(record.payload.into()).unwrap());
        payloads.collect()
    }
}

pub async fn import(source: FileSource<String>, feed: &Feed<String, String>) {
    let pipeline = pipeline();
    let lines = pipeline.source(source);
    lines.key_by(|_| "k".to_owned()).sink(FeedSink::new(feed));
    run(pipeline).await.unwrap();
}

pub fn texts(numbers: impl IntoIterator<Item = u32>) -> Vec<String> {
    numbers.into_iter().map(|n| n.to_string()).collect()
}
