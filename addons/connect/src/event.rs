//! An event, where it came from, and how it is finished or rejected.

use std::fmt;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use uuid::Uuid;
use whitewater_client::codec::Codecs;
use whitewater_client::{BoxError, Bytes, Cursor, Error, Name, Result, Timestamp};

use crate::chunk::Chunk;
use crate::control::{Policy, refused};
use crate::flow::Step;
use crate::identity::{FormerIdentity, Lineage};

/// The metadata entry that marks a Kafka message whose payload is null. A Feed has no null payloads.
pub const TOMBSTONE: &str = "kafka.tombstone";
/// The metadata entry that marks a Kafka message whose key is null. A Feed has no empty keys, so
/// there this text is the key too.
pub const NULL_KEY: &str = "kafka.null_key";

/// A key and a value on their way, with the metadata and event time that they came with.
///
/// Whoever takes an event out of a [`Flow`](crate::Flow) must pass it on, or call
/// [`done`](Self::done) or [`reject`](Self::reject). Dropping it stops the pipeline, and it is
/// read again by the next run.
#[must_use = "an event that is dropped stops the pipeline"]
pub struct Event<K, V> {
    /// The key. It is `()` for a file's lines.
    pub key: K,
    /// The value.
    pub value: V,
    pub(crate) envelope: Envelope,
}

impl<K, V> Event<K, V> {
    /// Where the source read this event, or the one that it was derived from.
    pub fn origin(&self) -> Origin {
        self.envelope.origin()
    }

    /// An id that is the same whenever this event is replayed, and that no other event has.
    pub fn id(&self) -> Uuid {
        self.envelope.id()
    }

    /// When the event happened, if its source says.
    pub fn event_time(&self) -> Option<Timestamp> {
        let Envelope { chunk, edits, .. } = &self.envelope;
        let edited = edits.as_ref().and_then(|edits| edits.time);
        edited.or_else(|| chunk.records.event_time(self.envelope.index()))
    }

    /// Sets when the event happened.
    pub fn set_event_time(&mut self, time: Timestamp) {
        self.envelope.edits().time = Some(time);
    }

    /// The metadata entries, or Kafka's headers.
    pub fn metadata(&self) -> Vec<(&str, &[u8])> {
        let Envelope { chunk, edits, .. } = &self.envelope;
        let Some(edits) = edits else {
            return chunk.records.metadata(self.envelope.index());
        };
        let entries = edits.metadata.iter();
        entries.map(|(name, value)| (&**name, &**value)).collect()
    }

    /// Sets a metadata entry, in place of any of that name.
    pub fn set_metadata(&mut self, name: &str, value: impl Into<Vec<u8>>) {
        self.remove_metadata(name);
        let entry = (name.to_owned(), value.into());
        self.envelope.edits().metadata.push(entry);
    }

    /// Removes the metadata entries of this name.
    pub fn remove_metadata(&mut self, name: &str) {
        let entries = &mut self.envelope.edits().metadata;
        entries.retain(|(other, _)| other != name);
    }

    /// Marks the event as durable or not wanted, so that its source can commit past it.
    pub fn done(self) {
        self.envelope.done();
    }

    /// Hands the event to the pipeline's policy for bad events. After `Break`, write no later one.
    pub fn reject(self, cause: impl Into<BoxError>) -> ControlFlow<()> {
        self.envelope.reject(refused(cause))
    }

    /// Whether another replica has taken over this event's Kafka partition, and reads it again.
    /// Such an event must not be written: call [`done`](Self::done), which then commits nothing.
    ///
    /// A flow hands out no such event. Ask if you have held one for a while, as in a batch or
    /// between retries.
    pub fn is_revoked(&self) -> bool {
        self.envelope.is_revoked()
    }

    pub(crate) fn has_metadata(&self, name: &str) -> bool {
        self.metadata().iter().any(|(other, _)| *other == name)
    }

    /// The event time to write. One that the value declares comes first.
    pub(crate) fn time_to_write(&self, codecs: &Codecs<K, V>) -> Result<Option<Timestamp>> {
        let declared = codecs.event_time(&self.value)?;
        Ok(declared.or_else(|| self.event_time()))
    }

    /// The metadata to write beside the entries that the value declares, which come first.
    pub(crate) fn metadata_to_write(&self, codecs: &Codecs<K, V>) -> Result<Vec<(&str, &[u8])>> {
        let mut carried = self.metadata();
        if !carried.is_empty() {
            codecs.metadata(&self.value, &mut |declared, _| {
                carried.retain(|(name, _)| *name != declared);
            })?;
        }
        Ok(carried)
    }
}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for Event<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("key", &self.key)
            .field("value", &self.value)
            .field("origin", &self.origin())
            .finish()
    }
}

/// Where a source read an event.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// A line of a file.
    File {
        /// The file, as it was named.
        path: PathBuf,
        /// The line's number, from 1.
        line: u64,
    },
    /// A record of a Feed.
    Feed {
        /// The Feed.
        feed: Name,
        /// The record's position.
        cursor: Cursor,
    },
    /// A Kafka message.
    Kafka {
        /// The topic.
        topic: String,
        /// The partition.
        partition: i32,
        /// The message's offset.
        offset: i64,
    },
    /// A row of a PostgreSQL query.
    Postgres {
        /// The row's number, from 1.
        row: u64,
    },
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{}:{line}", path.display()),
            Self::Feed { feed, cursor } => write!(f, "record {cursor} of {feed}"),
            Self::Kafka {
                topic,
                partition,
                offset,
            } => write!(f, "offset {offset} of {topic}[{partition}]"),
            Self::Postgres { row } => write!(f, "row {row} of the query"),
        }
    }
}

/// An event that could not be decoded, transformed or written.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BadEvent {
    /// Where its source read it.
    pub origin: Origin,
    /// What went wrong. The text begins with the origin.
    pub error: Error,
    /// The key's bytes at the source, which are empty if it has none.
    pub key: Bytes,
    /// The payload's bytes at the source.
    pub payload: Bytes,
}

/// All of an event but its key and value. It is kept small, since each transform moves it.
pub(crate) struct Envelope {
    chunk: Arc<Chunk>,
    index: u32,
    lineage: Lineage,
    edits: Option<Box<Edits>>,
    is_dead_letter: bool,
    is_done: bool,
}

#[derive(Clone)]
struct Edits {
    time: Option<Timestamp>,
    metadata: Vec<(String, Vec<u8>)>,
}

impl Envelope {
    #[inline]
    pub fn new(chunk: Arc<Chunk>, index: usize, lineage: Lineage) -> Self {
        Self {
            chunk,
            index: index as u32,
            lineage,
            edits: None,
            is_dead_letter: false,
            is_done: false,
        }
    }

    #[inline]
    fn index(&self) -> usize {
        self.index as usize
    }

    #[inline]
    pub fn into_event<K, V>(self, key: K, value: V) -> Event<K, V> {
        Event {
            key,
            value,
            envelope: self,
        }
    }

    /// Emits the event with a new key and value, or rejects it.
    #[inline]
    pub fn emit_or_reject<K, V>(self, content: Result<(K, V)>) -> Step<K, V> {
        match content {
            Ok((key, value)) => Step::Emit(self.into_event(key, value)),
            Err(error) => self.reject(error).into(),
        }
    }

    /// A child event. The source commits past its event only when every child is finished.
    pub fn derive(&self, branch: u64) -> Self {
        let mut derived = Self::new(
            self.chunk.clone(),
            self.index(),
            self.lineage.branch(branch),
        );
        derived.edits.clone_from(&self.edits);
        derived
    }

    #[inline]
    pub fn done(mut self) {
        self.is_done = true;
    }

    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.chunk.records.abandon_if_revoked(self.index())
    }

    /// Finishes an event that a sink has made durable.
    pub fn written(self) {
        self.chunk.control.written_events.fetch_add(1, Relaxed);
        self.done();
    }

    /// Finishes an event that a sink already had.
    pub fn replayed(self) {
        self.chunk.control.replayed_events.fetch_add(1, Relaxed);
        self.done();
    }

    pub fn former_id(&self) -> Option<(Uuid, FormerIdentity)> {
        let former = self.chunk.records.former_identity(self.index())?;
        Some((
            former
                .digest
                .id(self.chunk.control.name_digest, self.lineage),
            former,
        ))
    }

    pub fn origin(&self) -> Origin {
        self.chunk.records.origin(self.index())
    }

    pub fn fallback_event_time(&self) -> Option<Timestamp> {
        self.chunk.records.fallback_event_time()
    }

    pub fn id(&self) -> Uuid {
        let identity = self.chunk.records.identity(self.index());
        identity.id(self.chunk.control.name_digest, self.lineage)
    }

    #[cold]
    pub fn reject(self, error: Error) -> ControlFlow<()> {
        let Chunk {
            control, records, ..
        } = &*self.chunk;
        let (origin, settings) = (self.origin(), control.settings.lock().clone());
        if self.is_dead_letter || matches!(settings.policy, Policy::Stop) {
            self.note_stop();
        }
        if self.is_dead_letter {
            control.fail(error.with_context(format_args!("the dead letter of {origin}")));
            return ControlFlow::Break(());
        }
        let bad = BadEvent {
            error: error.with_context(&origin),
            origin,
            key: records.key(self.index()),
            payload: records.payload(self.index()),
        };
        control.bad_events.fetch_add(1, Relaxed);
        (settings.on_bad_event)(&bad);
        match settings.policy {
            Policy::Stop => {
                control.fail(bad.error);
                return ControlFlow::Break(());
            }
            Policy::Skip => {}
            // The letter is the source's event, so one serves for all that was derived from it.
            Policy::DeadLetter(..) if !self.chunk.dead_lettered.lock().insert(self.index()) => {}
            // A letter that is not taken is dropped unfinished, which holds its source back.
            Policy::DeadLetter(_, letters) => drop(letters.send(self.dead_letter(bad))),
        }
        self.done();
        ControlFlow::Continue(())
    }

    /// Names this event in an error that ends the pipeline, so that it may be corrected.
    #[cold]
    pub fn name_in_error(&self, error: Error) -> Error {
        self.note_stop();
        error.with_context(self.origin())
    }

    fn note_stop(&self) {
        if let Err(error) = self.chunk.records.stop_at(self.index()) {
            self.chunk.control.report(&error);
        }
    }

    fn dead_letter(&self, bad: BadEvent) -> Event<Bytes, Bytes> {
        let mut envelope = self.derive(u64::MAX);
        (envelope.edits, envelope.is_dead_letter) = (None, true);
        envelope.lineage = self.chunk.lineage.branch(u64::MAX);
        // The origin can differ on a replay, and a Feed knows an id only under the same key.
        let key = Some(bad.key).filter(|key| !key.is_empty());
        let key = key.unwrap_or_else(|| envelope.id().to_string().into());
        let mut letter = envelope.into_event(key, bad.payload);
        letter.set_metadata("dead_letter.error", bad.error.reason());
        letter.set_metadata("dead_letter.origin", bad.origin.to_string());
        letter.set_metadata("dead_letter.pipeline", self.chunk.control.name.as_str());
        letter
    }

    fn edits(&mut self) -> &mut Edits {
        let index = self.index();
        self.edits.get_or_insert_with(|| {
            let entries = self.chunk.records.metadata(index).into_iter();
            let metadata = entries.map(|(name, value)| (name.to_owned(), value.to_owned()));
            Box::new(Edits {
                time: None,
                metadata: metadata.collect(),
            })
        })
    }

    #[cold]
    fn leave_unfinished(&self) {
        self.chunk.leave_unfinished(self.index());
        self.chunk.control.note_dropped_event(|| {
            Error::invalid("the event was dropped unfinished").with_context(self.origin())
        });
    }
}

impl Drop for Envelope {
    #[inline]
    fn drop(&mut self) {
        if !self.is_done {
            self.leave_unfinished();
        }
    }
}

/// Events that are finished together. Nothing is committed past an unfinished event, so the
/// earliest of a chunk stands for the others.
#[derive(Default)]
pub(crate) struct EventGroup {
    earliest: Vec<Envelope>,
    count: u64,
}

impl EventGroup {
    #[inline]
    pub fn add(&mut self, envelope: &mut Envelope) {
        let stands_for_it = |held: &Envelope| {
            Arc::ptr_eq(&held.chunk, &envelope.chunk) && held.index <= envelope.index
        };
        if !self.earliest.last().is_some_and(stands_for_it) {
            self.earliest.push(envelope.derive(0));
        }
        envelope.is_done = true;
        self.count += 1;
    }

    pub fn written(self) {
        if let Some(first) = self.earliest.first() {
            first
                .chunk
                .control
                .written_events
                .fetch_add(self.count, Relaxed);
        }
        self.earliest.into_iter().for_each(Envelope::done);
    }
}
