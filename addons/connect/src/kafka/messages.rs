//! Messages that were fetched together, and this member's hold on their partitions.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use rdkafka::Message as _;
use rdkafka::message::{BorrowedMessage, Headers};
use whitewater_client::{Bytes, Timestamp};

use super::{NANOS_PER_MILLI, NULL_KEY, TOMBSTONE};
use crate::Origin;
use crate::chunk::Records;
use crate::control::catch_panic;
use crate::identity::Digest;

const NO_OFFSET: i64 = -1;

/// Shows whether the process has been frozen for so long that its group may have dropped it.
pub(super) struct Liveness {
    start: Instant,
    timeout: Duration,
    /// In milliseconds since `start`.
    renewed: AtomicU64,
}

impl Liveness {
    pub fn new(timeout: Duration) -> Self {
        Self {
            start: Instant::now(),
            timeout,
            renewed: AtomicU64::new(0),
        }
    }

    pub fn renew(&self) {
        self.renewed
            .store(self.start.elapsed().as_millis() as u64, Relaxed);
    }

    pub fn has_lapsed(&self) -> bool {
        self.start.elapsed() > Duration::from_millis(self.renewed.load(Relaxed)) + self.timeout
    }
}

/// One partition, from its assignment to its revocation.
pub(super) struct Lease {
    pub partition: i32,
    pub is_revoked: AtomicBool,
    /// How many of its messages have been fetched, and not yet let go of.
    pub in_flight: AtomicUsize,
    /// The offset to go on from, unless librdkafka has it already.
    unstored: AtomicI64,
    /// Whether a message was given up. Nothing after it may be committed.
    has_gap: AtomicBool,
}

impl Lease {
    pub fn new(partition: i32) -> Self {
        Self {
            partition,
            is_revoked: AtomicBool::new(false),
            in_flight: AtomicUsize::new(0),
            unstored: AtomicI64::new(NO_OFFSET),
            has_gap: AtomicBool::new(false),
        }
    }

    pub fn take_unstored(&self) -> Option<i64> {
        Some(self.unstored.swap(NO_OFFSET, SeqCst)).filter(|it| *it != NO_OFFSET)
    }
}

pub(super) struct Messages {
    topic: Arc<str>,
    liveness: Arc<Liveness>,
    list: Vec<Message>,
    bytes: usize,
}

struct Message {
    lease: Arc<Lease>,
    is_abandoned: AtomicBool,
    offset: i64,
    millis: Option<i64>,
    key: Bytes,
    payload: Bytes,
    headers: Vec<(String, Vec<u8>)>,
    has_unreadable_headers: bool,
}

impl Drop for Message {
    fn drop(&mut self) {
        self.lease.in_flight.fetch_sub(1, SeqCst);
    }
}

impl Messages {
    pub fn new(topic: Arc<str>, liveness: Arc<Liveness>) -> Self {
        Self {
            topic,
            liveness,
            list: Vec::new(),
            bytes: 0,
        }
    }

    pub fn has_unreadable_headers(&self, index: usize) -> bool {
        self.list[index].has_unreadable_headers
    }

    /// Notes that the first `count` messages are finished or given up.
    pub fn finish(&self, count: usize) {
        for (index, message) in self.list.iter().enumerate() {
            let lease = &message.lease;
            if index >= count || message.is_abandoned.load(Relaxed) {
                lease.has_gap.store(true, Relaxed);
            } else if !lease.has_gap.load(Relaxed) {
                lease.unstored.store(message.offset + 1, SeqCst);
            }
        }
    }

    /// Takes out the messages of revoked partitions, before any has been handed to the flow.
    pub fn remove_revoked(&mut self) {
        self.list.retain(|it| !it.lease.is_revoked.load(SeqCst));
        if self.list.is_empty() {
            self.bytes = 0;
        }
    }

    pub fn add(&mut self, message: &BorrowedMessage<'_>, lease: Arc<Lease>) {
        lease.in_flight.fetch_add(1, SeqCst);
        // rdkafka panics on a header whose name is not UTF-8.
        let headers = catch_panic(|| {
            let headers = message.headers().into_iter().flat_map(Headers::iter);
            let owned = headers.map(|it| (it.key.into(), it.value.unwrap_or_default().into()));
            owned.collect::<Vec<(String, Vec<u8>)>>()
        });
        let copy = |bytes: Option<&[u8]>| Bytes::copy_from_slice(bytes.unwrap_or_default());
        let mut owned = Message {
            lease,
            is_abandoned: AtomicBool::new(false),
            offset: message.offset(),
            millis: message.timestamp().to_millis(),
            key: copy(message.key()),
            payload: copy(message.payload()),
            has_unreadable_headers: headers.is_err(),
            headers: headers.unwrap_or_default(),
        };
        if message.key().is_none() {
            owned.headers.push((NULL_KEY.into(), Vec::new()));
        }
        if message.payload().is_none() {
            owned.headers.push((TOMBSTONE.into(), Vec::new()));
        }
        let header_bytes = owned.headers.iter().map(|it| it.0.len() + it.1.len());
        self.bytes += owned.key.len() + owned.payload.len() + header_bytes.sum::<usize>();
        self.list.push(owned);
    }
}

impl Records for Messages {
    fn len(&self) -> usize {
        self.list.len()
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn origin(&self, index: usize) -> Origin {
        Origin::Kafka {
            topic: self.topic.to_string(),
            partition: self.list[index].lease.partition,
            offset: self.list[index].offset,
        }
    }

    // A topic that is made anew uses its offsets again, so they alone do not make an id.
    fn identity(&self, index: usize) -> Digest {
        let message = &self.list[index];
        let (partition, millis) = (message.lease.partition.into(), message.millis.unwrap_or(-1));
        let place = [partition, message.offset, millis].map(i64::to_be_bytes);
        let topic = self.topic.as_bytes();
        let parts = [topic, place.as_flattened(), &message.key, &message.payload];
        parts.into_iter().fold(Digest::FORMAT_1, Digest::then)
    }

    fn payload(&self, index: usize) -> Bytes {
        self.list[index].payload.clone()
    }

    fn abandon_if_revoked(&self, index: usize) -> bool {
        let message = &self.list[index];
        if self.liveness.has_lapsed() {
            message.lease.is_revoked.store(true, SeqCst);
        }
        let is_revoked = message.lease.is_revoked.load(SeqCst);
        if is_revoked {
            message.is_abandoned.store(true, Relaxed);
        }
        is_revoked
    }

    fn abandoned(&self, count: usize) -> usize {
        self.list[..count]
            .iter()
            .filter(|it| it.is_abandoned.load(Relaxed))
            .count()
    }

    fn key(&self, index: usize) -> Bytes {
        self.list[index].key.clone()
    }

    fn event_time(&self, index: usize) -> Option<Timestamp> {
        let nanos = self.list[index].millis?.saturating_mul(NANOS_PER_MILLI);
        Some(Timestamp::from_nanos(nanos))
    }

    fn metadata(&self, index: usize) -> Vec<(&str, &[u8])> {
        let headers = self.list[index].headers.iter();
        headers.map(|(name, value)| (&**name, &**value)).collect()
    }
}
