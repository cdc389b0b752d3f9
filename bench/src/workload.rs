//! The records that every contender writes and reads.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The Feed, topic or stream that holds them.
pub const FEED: &str = "bench.records";
/// How many appends a producer leaves unawaited.
pub const OUTSTANDING: usize = 4000;

/// What a server keeps while writes are measured, which is what librdkafka's cluster does. One that
/// grew would take the pages that its client's socket has just freed, and leave that client cold ones.
pub const RETAINED_BYTES: u64 = 5 << 20;

/// Small enough to stay in cache, as a payload that was just made is.
const PAYLOAD_POOL_BYTES: usize = 128 << 10;
const KEY_BYTES: usize = 12;
const REPEATED_KEYS: usize = 64;

/// How many records there are, and how large their payloads.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Size {
    /// The number of records.
    pub records: usize,
    /// The length of each payload.
    pub payload_bytes: usize,
}

impl Size {
    /// How many records a peer has under way. More than 8 MiB would only go cold, and
    /// `nats-server` cuts off a client that has much more.
    pub fn peer_outstanding(self) -> usize {
        OUTSTANDING.min((8 << 20) / self.payload_bytes)
    }
}

/// Keys and payloads, made before the clock starts.
#[derive(Debug)]
pub struct Workload {
    /// Its dimensions.
    pub size: Size,
    keys: Vec<Bytes>,
    payloads: Vec<Bytes>,
}

impl Workload {
    /// Random payloads. Half of the records share 64 keys, and the others have one each.
    pub fn new(size: Size) -> Self {
        let key = |n: usize| {
            if n.is_multiple_of(2) {
                n / 2 % REPEATED_KEYS
            } else {
                REPEATED_KEYS + n
            }
        };
        Self::with_keys(size, (0..size.records).map(key))
    }

    /// Random payloads, with these keys in turn.
    pub fn with_keys(size: Size, keys: impl Iterator<Item = usize>) -> Self {
        let mut random = fastrand::Rng::with_seed(7);
        let payload = |_| Bytes::from_iter((0..size.payload_bytes).map(|_| random.u8(..)));
        let payloads = (0..PAYLOAD_POOL_BYTES / size.payload_bytes)
            .map(payload)
            .collect();
        // In one buffer, so that fetching them costs the contenders little.
        let text = Bytes::from(keys.map(|key| format!("key-{key:08}")).collect::<String>());
        Self {
            size,
            keys: text
                .chunks(KEY_BYTES)
                .map(|key| text.slice_ref(key))
                .collect(),
            payloads,
        }
    }

    /// Every record's key and payload.
    pub fn records(&self) -> impl Iterator<Item = (&Bytes, &Bytes)> {
        self.keys
            .iter()
            .cycle()
            .zip(self.payloads.iter().cycle())
            .take(self.size.records)
    }
}

/// Touches each payload that is read, and checks in the end that all were there.
#[derive(Debug)]
pub struct Tally {
    size: Size,
    records: usize,
    bytes: usize,
}

impl Tally {
    /// Expects this many records.
    pub fn new(size: Size) -> Self {
        Self {
            size,
            records: 0,
            bytes: 0,
        }
    }

    /// Counts a payload, reading both of its ends.
    pub fn touch(&mut self, payload: &[u8]) {
        std::hint::black_box((payload.first().copied(), payload.last().copied()));
        self.records += 1;
        self.bytes += payload.len();
    }

    /// Whether the last record has been counted.
    pub fn is_complete(&self) -> bool {
        self.records >= self.size.records
    }

    /// Fails unless exactly the expected bytes were read.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.bytes == self.size.records * self.size.payload_bytes,
            "wrong total: {self:?}"
        );
        Ok(())
    }
}

/// Receipts that are not yet awaited, oldest first.
#[derive(Debug)]
pub struct Outstanding<F>(VecDeque<F>, usize);

impl<F, T, E> Outstanding<F>
where
    F: IntoFuture<Output = Result<T, E>>,
    E: std::fmt::Debug,
{
    /// Holds at most `max`.
    pub fn new(max: usize) -> Self {
        Self(VecDeque::with_capacity(max + 1), max)
    }

    /// Adds a receipt, and awaits the oldest if there are too many.
    pub async fn push(&mut self, receipt: F) -> Result<()> {
        self.0.push_back(receipt);
        self.shrink_to(self.1).await
    }

    /// Awaits all that are left.
    pub async fn finish(mut self) -> Result<()> {
        self.shrink_to(0).await
    }

    async fn shrink_to(&mut self, length: usize) -> Result<()> {
        while self.0.len() > length
            && let Some(oldest) = self.0.pop_front()
        {
            oldest
                .await
                .map_err(|error| anyhow::anyhow!("an append failed: {error:?}"))?;
        }
        Ok(())
    }
}
