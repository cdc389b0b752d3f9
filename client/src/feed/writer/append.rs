//! One record to append, with its options.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use uuid::Uuid;

use super::ids::derived_request_id;
use crate::codec::{Codecs, Keyed};
use crate::protocol::frames::append::FrameWriter;
use crate::{Name, RawRecord, Record, Result, Timestamp, WwCodec};

/// A record to append, with options.
///
/// A plain `&value` whose type declares its key, or a pair `(key, &value)`, converts into one. The
/// key of a pair is a `K`, a `&K`, or a borrowed string or slice.
#[must_use]
pub struct Append<'a, K, V> {
    key: Key<'a, K>,
    value: &'a V,
    metadata: Vec<(Cow<'a, str>, Cow<'a, [u8]>)>,
    event_time: Option<Timestamp>,
    compress: Option<bool>,
    pub(super) identity: Identity,
}

enum Key<'a, K> {
    Borrowed(&'a K),
    Owned(K),
}

/// Where a record's request id comes from.
#[derive(Debug, Clone, Copy)]
pub(super) enum Identity {
    Random,
    Given(Uuid),
    /// A conflict on this id means that an earlier run has written the record.
    Derived(Uuid),
}

impl<'a, K: 'static, V: 'static> Append<'a, K, V> {
    /// A record with this key and payload.
    pub fn new(key: &'a K, value: &'a V) -> Self {
        Self::with_key(Key::Borrowed(key), value)
    }

    /// A record whose key is the one that `value` declares with `#[ww(key)]`.
    pub fn of(value: &'a V) -> Self
    where
        V: Keyed<Key = K>,
        K: Clone,
    {
        match value.key() {
            Cow::Borrowed(key) => Self::with_key(Key::Borrowed(key), value),
            Cow::Owned(key) => Self::with_key(Key::Owned(key), value),
        }
    }

    fn with_key(key: Key<'a, K>, value: &'a V) -> Self {
        let identity = Identity::Random;
        Self {
            key,
            value,
            metadata: Vec::new(),
            event_time: None,
            compress: None,
            identity,
        }
    }

    /// Adds a metadata entry. Of two with one name, the later wins.
    pub fn metadata(self, name: &'a str, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.metadata_entry(name, value.as_ref())
    }

    /// As [`metadata`](Self::metadata), for a name or value that is made on the spot.
    pub fn metadata_entry(
        mut self,
        name: impl Into<Cow<'a, str>>,
        value: impl Into<Cow<'a, [u8]>>,
    ) -> Self {
        self.metadata.push((name.into(), value.into()));
        self
    }

    /// Adds all of another record's metadata.
    pub fn metadata_of(self, record: &'a RawRecord) -> Self {
        record
            .metadata()
            .fold(self, |append, (name, value)| append.metadata(name, value))
    }

    /// Sets the event time. The default is the value's `#[ww(event_time)]`, or else the present.
    pub fn event_time(self, time: Timestamp) -> Self {
        Self {
            event_time: Some(time),
            ..self
        }
    }

    /// Sets whether the server stores this record compressed, in place of the Writer's setting.
    pub fn compress(self, compress: bool) -> Self {
        Self {
            compress: Some(compress),
            ..self
        }
    }

    /// Sets the request id and the event time, by which the server recognises a repeat.
    ///
    /// The same id with the same time, key, payload and metadata is stored once. With anything
    /// else it is a conflict, which is why the time cannot be left to the clock.
    pub fn request_id(self, id: Uuid, event_time: Timestamp) -> Self {
        Self {
            identity: Identity::Given(id),
            ..self.event_time(event_time)
        }
    }

    /// Marks this as output `index` that `stage` makes from `input`, so that a replay of the input
    /// writes nothing twice, provided that the output has the same key.
    ///
    /// The event time is the input's, unless one was set. See [`derived_id`](Self::derived_id).
    pub fn derived_from(self, input: &RawRecord, stage: &str, index: u64) -> Self {
        let event_time = self.event_time.unwrap_or(input.event_time());
        self.derived_id(derived_request_id(input, stage, index))
            .event_time(event_time)
    }

    /// Sets a request id that stands for this record whatever its content. If the Feed already
    /// has a record of that id, even with other content or from another Writer, the append
    /// succeeds as a [duplicate](crate::writer::Receipt::is_duplicate) and the first record stays.
    pub fn derived_id(self, id: Uuid) -> Self {
        Self {
            identity: Identity::Derived(id),
            ..self
        }
    }

    /// Writes the record's frame into `out`, but for its request id and its stamp.
    pub(super) fn encode(
        &self,
        codecs: &Codecs<K, V>,
        writer: &Name,
        compress: bool,
        now: Timestamp,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let (event_time, key) = (self.event_time_or(codecs, now)?, self.key());
        let mut frame =
            FrameWriter::begin(out, writer, event_time, self.compress.unwrap_or(compress));
        frame.key(|out| codecs.key().encode(key, out))?;
        frame.payload(|out| codecs.value().encode(self.value, out))?;
        self.each_metadata(codecs, |name, value| frame.metadata(name, value))?;
        frame.finish()
    }

    #[inline]
    fn key(&self) -> &K {
        match &self.key {
            Key::Borrowed(key) => key,
            Key::Owned(key) => key,
        }
    }

    #[inline]
    fn event_time_or(&self, codecs: &Codecs<K, V>, now: Timestamp) -> Result<Timestamp> {
        match self.event_time {
            Some(time) => Ok(time),
            None => Ok(codecs.event_time(self.value)?.unwrap_or(now)),
        }
    }

    /// Passes the entries that the value declares to `put`, and then those that were added.
    #[inline]
    fn each_metadata(
        &self,
        codecs: &Codecs<K, V>,
        mut put: impl FnMut(&str, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut written = Ok(());
        codecs.metadata(self.value, &mut |name, value| {
            if written.is_ok() {
                written = put(name, value);
            }
        })?;
        written?;
        (self.metadata.iter()).try_for_each(|(name, value)| put(name, value))
    }
}

impl<K: 'static, V: 'static> Record<K, V> {
    /// The record that a consumer would get after this append, made with no cluster, for testing a
    /// handler. Each has a cursor and a message id of its own, which no Feed knows.
    ///
    /// ```
    /// use whitewater_client::{Append, Record};
    ///
    /// let record = Record::<String, i64>::new(("o1", &1250))?;
    /// assert_eq!((record.key.as_str(), record.value), ("o1", 1250));
    ///
    /// let traced = Record::<String, i64>::new(Append::from(("o1", &5)).metadata("trace", "t9"))?;
    /// assert_eq!(traced.raw.metadata().get("trace"), Some(&b"t9"[..]));
    /// # Ok::<(), whitewater_client::Error>(())
    /// ```
    pub fn new<'a>(append: impl Into<Append<'a, K, V>>) -> Result<Self>
    where
        K: WwCodec,
        V: WwCodec,
    {
        Self::with_codecs(append, &Codecs::inferred())
    }

    /// As [`new`](Self::new), with codecs of your choice.
    pub fn with_codecs<'a>(
        append: impl Into<Append<'a, K, V>>,
        codecs: &Codecs<K, V>,
    ) -> Result<Self> {
        let (append, mut key, mut payload) = (append.into(), Vec::new(), Vec::new());
        codecs.key().encode(append.key(), &mut key)?;
        codecs.value().encode(append.value, &mut payload)?;
        let mut metadata = BTreeMap::new();
        append.each_metadata(codecs, |name, value| {
            metadata.insert(name.to_owned(), value.to_vec());
            Ok(())
        })?;
        let event_time = append.event_time_or(codecs, Timestamp::now())?;
        RawRecord::detached(&key, &payload, &metadata, event_time)?.decode(codecs)
    }
}

impl<'a, K: Clone + 'static, V: Keyed<Key = K>> From<&'a V> for Append<'a, K, V> {
    fn from(value: &'a V) -> Self {
        Self::of(value)
    }
}

impl<'a, K: 'static, V: 'static> From<(&'a K, &'a V)> for Append<'a, K, V> {
    fn from((key, value): (&'a K, &'a V)) -> Self {
        Self::new(key, value)
    }
}

impl<'a, K: 'static, V: 'static> From<(K, &'a V)> for Append<'a, K, V> {
    fn from((key, value): (K, &'a V)) -> Self {
        Self::with_key(Key::Owned(key), value)
    }
}

macro_rules! borrowed_keys {
    ($($borrowed:ty => $owned:ty, $own:expr;)+) => {$(
        impl<'a, V: 'static> From<(&$borrowed, &'a V)> for Append<'a, $owned, V> {
            fn from((key, value): (&$borrowed, &'a V)) -> Self {
                Self::with_key(Key::Owned($own(key.as_ref())), value)
            }
        }
    )+};
}

borrowed_keys! {
    str => String, str::to_owned;
    str => Bytes, Bytes::copy_from_slice;
    [u8] => Bytes, Bytes::copy_from_slice;
    [u8] => Vec<u8>, <[u8]>::to_vec;
}

impl<K, V> fmt::Debug for Append<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Append")
            .field("identity", &self.identity)
            .field("event_time", &self.event_time)
            .finish_non_exhaustive()
    }
}
