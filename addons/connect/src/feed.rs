//! A Feed as a source and as a sink.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::control::Control;
use futures_util::future::MapOk;
use futures_util::{StreamExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use whitewater_client::CodecError;
use whitewater_client::codec::Codec;
use whitewater_client::consumer::{Completion, PendingRecord};
use whitewater_client::writer::{PendingReceipt, Receipt, WriterBuilder};
use whitewater_client::{
    Append, Bytes, Consumer, Error, Feed, Name, RawRecord, Result, Timestamp, Writer,
};

use crate::chunk::{Records, decode};
use crate::control::Policy;
use crate::former_ids::skip_formerly_written;
use crate::identity::Digest;
use crate::inlet::{Finished, Inlet};
use crate::sink::{Delivered, Queue, deliver};
use crate::{Event, Flow, NULL_KEY, Origin, Pipeline, Sink, Source};

const CHUNK_RECORDS: usize = 500;
const CAUGHT_UP_POLL: Duration = Duration::from_millis(10);

/// Reads a Feed through a Reader or a Subscription, which is created if it is missing.
#[derive(Debug)]
#[must_use]
pub struct FeedSource<K, V> {
    feed: Feed<K, V>,
    consumer: Consumer<Bytes, Bytes>,
    is_bounded: bool,
}

impl<K, V> FeedSource<K, V> {
    /// Reads through the Reader called `<feed>.<name>`. See [`Feed::consumer`].
    pub fn reader(feed: &Feed<K, V>, name: impl AsRef<str>) -> Self {
        Self::new(feed, |raw| raw.consumer(name))
    }

    /// Reads as a member of the Subscription called `<feed>.<name>`. See [`Feed::member`].
    pub fn subscription(feed: &Feed<K, V>, name: impl AsRef<str>) -> Self {
        Self::new(feed, |raw| raw.member(name))
    }

    /// Reads through a consumer with settings of your choice, such as its start.
    ///
    /// It reads bytes, and its `on_error`, `stop_timeout` and failure policy give way to the pipeline's.
    pub fn new(
        feed: &Feed<K, V>,
        consumer: impl FnOnce(&Feed<Bytes, Bytes>) -> Consumer<Bytes, Bytes>,
    ) -> Self {
        Self {
            feed: feed.clone(),
            consumer: consumer(&feed.rebind()),
            is_bounded: false,
        }
    }

    /// Ends as soon as the Feed holds nothing that is not committed. By default it waits for more.
    pub fn until_caught_up(mut self) -> Self {
        self.is_bounded = true;
        self
    }
}

impl<K: 'static, V: 'static> Source for FeedSource<K, V> {
    type Key = K;
    type Value = V;

    fn attach(self, pipeline: &Pipeline) -> Flow<K, V> {
        let (name, codecs) = (self.feed.name().clone(), self.feed.codecs().clone());
        Inlet::attach(
            pipeline,
            move |records, index| decode(records, index, &codecs),
            |inlet| consume(name, self.consumer, self.is_bounded, inlet),
        )
    }
}

async fn consume(
    feed: Name,
    consumer: Consumer<Bytes, Bytes>,
    is_bounded: bool,
    inlet: Inlet<FeedRecords>,
) -> Result<()> {
    let (control, handle) = (Arc::clone(&inlet.control), consumer.handle());
    let drain_timeout = control.settings.lock().drain_timeout;
    if matches!(&control.settings.lock().policy, Policy::DeadLetter(name, _) if *name == feed) {
        return Err(Error::invalid(format!(
            "{feed} cannot be both a source and the dead-letter Feed"
        )));
    }
    let consumer = consumer
        .stop_timeout(drain_timeout)
        .on_error(move |error| control.report(error));
    let caught_up = async {
        if !is_bounded {
            return std::future::pending().await;
        }
        while handle.caught_up_at().is_none() {
            tokio::time::sleep(CAUGHT_UP_POLL).await;
        }
    };
    let batches = (consumer.stream().try_flatten_stream())
        .take_until(caught_up)
        .try_ready_chunks(CHUNK_RECORDS)
        .map_ok(|deliveries| FeedRecords::new(&feed, deliveries))
        .map_err(|failure| failure.1);
    let acknowledge = |mut finished: Finished<FeedRecords>| async move {
        while let Some((delivered, count)) = finished.next().await {
            let mut completions = delivered.completions.lock();
            completions.drain(..count).for_each(Completion::done);
        }
        Ok(())
    };
    // The consumer stops when its stream is dropped, and commits once its records are let go.
    let outcome = inlet.run(batches, acknowledge).await;
    outcome.and(handle.stopped().await)
}

struct FeedRecords {
    feed: Name,
    records: Vec<RawRecord>,
    completions: Mutex<Vec<Completion>>,
}

impl FeedRecords {
    fn new(feed: &Name, deliveries: Vec<PendingRecord<Bytes, Bytes>>) -> Self {
        let parts = deliveries.into_iter().map(PendingRecord::into_parts);
        let (records, completions) = parts
            .map(|(record, completion)| (record.raw, completion))
            .unzip();
        Self {
            feed: feed.clone(),
            records,
            completions: Mutex::new(completions),
        }
    }
}

impl Records for FeedRecords {
    fn len(&self) -> usize {
        self.records.len()
    }

    fn bytes(&self) -> usize {
        let size = |record: &RawRecord| record.key().len() + record.payload().len();
        self.records.iter().map(size).sum()
    }

    fn origin(&self, index: usize) -> Origin {
        Origin::Feed {
            feed: self.feed.clone(),
            cursor: self.records[index].cursor(),
        }
    }

    // A request id that is used again with a key of another range gives the same cursor.
    fn identity(&self, index: usize) -> Digest {
        let record = &self.records[index];
        (Digest::FORMAT_1.then(record.cursor().as_str().as_bytes())).then(record.key())
    }

    fn payload(&self, index: usize) -> Bytes {
        self.records[index].payload_bytes()
    }

    // A consumer sees that it has caught up only once its records are finished.
    fn blocks_source(&self) -> bool {
        true
    }

    fn key(&self, index: usize) -> Bytes {
        self.records[index].key_bytes()
    }

    fn event_time(&self, index: usize) -> Option<Timestamp> {
        Some(self.records[index].event_time())
    }

    fn metadata(&self, index: usize) -> Vec<(&str, &[u8])> {
        self.records[index].metadata().collect()
    }
}

type Configure<K, V> = Box<dyn Fn(WriterBuilder<K, V>) -> WriterBuilder<K, V> + Send + Sync>;

/// Appends to a Feed, which must have been declared. An event is stored once however often it
/// is replayed, provided that it has the same key each time.
#[must_use]
pub struct FeedSink<K, V> {
    feed: Feed<K, V>,
    configure: Configure<K, V>,
}

impl<K, V> FeedSink<K, V> {
    /// Writes to `feed` with its codecs, through the Writer called `<feed>.<pipeline>`. The
    /// session is shared, so replicas of a pipeline do not fence each other.
    pub fn new(feed: &Feed<K, V>) -> Self {
        Self {
            feed: feed.clone(),
            configure: Box::new(|writer| writer),
        }
    }

    /// Changes the Writer's settings, such as compression.
    pub fn writer(
        mut self,
        configure: impl Fn(WriterBuilder<K, V>) -> WriterBuilder<K, V> + Send + Sync + 'static,
    ) -> Self {
        self.configure = Box::new(configure);
        self
    }
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> FeedSink<K, V> {
    async fn open(&self, feed: &Feed<K, V>, control: &Control) -> Result<Writer<K, V>> {
        let open = || {
            let writer = (feed.writer(control.name.as_str()))
                .shared_session()
                .delivery_timeout(Duration::MAX)
                // What is not confirmed is not committed at its source either.
                .on_undelivered(|_| {});
            (self.configure)(writer).into_future()
        };
        control.retry_outages(open).await
    }
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Sink<K, V> for FeedSink<K, V> {
    async fn run(self, events: Flow<K, V>) -> Result<()> {
        let control = Arc::clone(&events.control);
        let destination = format!("the Feed {}", self.feed.name());
        let writer = self.open(&self.feed, &control).await?;
        let events = skip_formerly_written(events, &self.feed).await?;
        let appender = Appender {
            writer,
            null_key_writer: OnceCell::new(),
            sink: self,
            control,
        };
        deliver(events, &appender, &destination).await
    }
}

impl<K, V> fmt::Debug for FeedSink<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FeedSink").field(&self.feed).finish()
    }
}

struct Appender<K: 'static, V: 'static> {
    sink: FeedSink<K, V>,
    control: Arc<Control>,
    writer: Writer<K, V>,
    null_key_writer: OnceCell<Writer<K, V>>,
}

/// Writes every key as [`NULL_KEY`].
struct NullKey;

impl<K> Codec<K> for NullKey {
    fn encode(&self, _: &K, out: &mut Vec<u8>) -> Result<(), CodecError> {
        out.extend_from_slice(NULL_KEY.as_bytes());
        Ok(())
    }

    fn decode(&self, _: Bytes) -> Result<K, CodecError> {
        Err(CodecError::new("a null key has no value"))
    }
}

impl<K: Send + Sync, V: Send + Sync> Queue<K, V> for Appender<K, V> {
    type Confirmation = MapOk<PendingReceipt, fn(Receipt) -> Delivered>;

    async fn submit(&self, event: &Event<K, V>) -> Result<Self::Confirmation> {
        let (feed, mut writer) = (&self.sink.feed, &self.writer);
        let mut append = Append::new(&event.key, &event.value).derived_id(event.id());
        let time = event.time_to_write(feed.codecs())?;
        if let Some(time) = time.or_else(|| event.envelope.fallback_event_time()) {
            append = append.event_time(time);
        }
        for (name, value) in event.metadata_to_write(feed.codecs())? {
            if name == NULL_KEY {
                let mut key = Vec::new();
                feed.codecs().key().encode(&event.key, &mut key)?;
                if key.is_empty() {
                    let feed = feed.with_key_codec(NullKey);
                    let open = || Box::pin(self.sink.open(&feed, &self.control));
                    writer = self.null_key_writer.get_or_try_init(open).await?;
                }
            }
            append = append.metadata(name, value);
        }
        let delivered = |receipt: Receipt| match receipt.is_duplicate() {
            true => Delivered::Replayed,
            false => Delivered::Written,
        };
        let receipt = writer.enqueue(append).await?;
        Ok(receipt.map_ok(delivered as fn(Receipt) -> Delivered))
    }
}

// A Writer with no delivery timeout would go on retrying long after its pipeline was given up.
impl<K, V> Drop for Appender<K, V> {
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            for writer in std::iter::once(self.writer.clone()).chain(self.null_key_writer.take()) {
                runtime.spawn(async move { writer.close(Duration::ZERO).await });
            }
        }
    }
}
