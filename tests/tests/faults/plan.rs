//! Everything that a seed decides before its run begins.

use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;
use whitewater_testkit::{Cluster, ClusterBuilder};

use crate::checker::Promises;

#[derive(Debug, Clone)]
pub struct Plan {
    pub seed: u64,
    pub server: Server,
    /// The server does all that its source leaves open, at its worst.
    pub is_worst_case: bool,
    /// Nothing goes wrong but the handlers, and no process dies.
    pub is_healthy: bool,
    pub writing: Writing,
    pub source: Source,
    pub style: Style,
    pub replicas: u8,
    pub capacity: usize,
    /// Some records always fail in the handler, and go to a dead-letter Feed.
    pub has_poison: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Server {
    Current,
    Older,
    /// Refusals wrapped in a 503, and the first frame format.
    Quirky,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Writing {
    Writer {
        in_flight: usize,
        batch_records: usize,
        buffer_bytes: usize,
    },
    /// Appends on the wire layer, where a bug can be planted.
    Wire(Option<WireBug>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WireBug {
    NewIdOnRetry,
    TwoBatchesOfOneKey,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Source {
    Reader,
    Member,
    NamedMember,
    KeyWindows,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Style {
    Run,
    Concurrent,
    Pages,
    Stream,
    BufferUnordered,
    /// A `Reader`'s own `fetch` and `ack`, where a bug can be planted.
    ByHand {
        acks_first: bool,
    },
}

impl Plan {
    pub fn of(seed: u64) -> Self {
        use {Source::*, Style::*};
        let rng = &mut seeded_rng(seed, "plan");
        let source = pick(
            rng,
            [Reader, Reader, Reader, Member, NamedMember, KeyWindows],
        );
        let is_by_hand = source == Reader && rng.u8(..6) == 0;
        let style = pick(rng, [Run, Concurrent, Pages, Stream, BufferUnordered]);
        let plan = Self {
            seed,
            server: pick(rng, [Server::Current, Server::Older, Server::Quirky]),
            is_worst_case: seed % 2 == 1,
            is_healthy: false,
            writing: Writing::Writer {
                in_flight: rng.usize(1..=4),
                batch_records: pick(rng, [2, 7, 1000]),
                buffer_bytes: pick(rng, [2 << 10, 16 << 20]),
            },
            source,
            style,
            replicas: rng.u8(1..=2),
            capacity: pick(rng, [5, 16, 1000]),
            has_poison: rng.u8(..4) == 0,
        };
        if is_by_hand {
            plan.by_hand(false)
        } else if source != KeyWindows && rng.u8(..6) == 0 {
            Self {
                is_healthy: true,
                replicas: 2,
                ..plan
            }
        } else {
            plan
        }
    }

    /// Two processes that reopen one Reader by hand would fence each other for ever.
    pub fn by_hand(self, acks_first: bool) -> Self {
        Self {
            source: Source::Reader,
            style: Style::ByHand { acks_first },
            replicas: 1,
            has_poison: false,
            is_healthy: false,
            ..self
        }
    }

    pub fn cluster(&self) -> ClusterBuilder {
        let mut builder = Cluster::builder().catalog_wait(Duration::from_millis(50));
        if self.is_worst_case {
            builder = builder.worst_case();
        }
        match self.server {
            Server::Current => builder,
            Server::Older => builder.older_server(),
            Server::Quirky => builder.follower_refusals_unavailable().fsr1_frames(),
        }
    }

    /// A healthy run's is long enough that a loaded machine does not pass for a dead process.
    pub fn takeover_after(&self) -> Duration {
        Duration::from_millis(if self.is_healthy { 3000 } else { 600 })
    }

    /// Whether a stop can commit all that was finished, which is so only if it was in order.
    pub fn finishes_in_feed_order(&self) -> bool {
        matches!(self.style, Style::Run | Style::Pages)
    }

    pub fn promises(&self) -> Promises {
        let one_at_a_time = self.source != Source::KeyWindows;
        Promises {
            order: one_at_a_time && self.style != Style::BufferUnordered,
            one_at_a_time,
            no_repeats: self.is_healthy,
        }
    }
}

/// Each part of a run has its own generator, so that one part's timing cannot change another's draws.
pub fn seeded_rng(seed: u64, part: &str) -> Rng {
    let mix = |mixed: u64, byte: u8| Rng::with_seed(mixed ^ u64::from(byte)).u64(..);
    Rng::with_seed(part.bytes().fold(seed, mix))
}

pub fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

pub fn millis(rng: &mut Rng, range: RangeInclusive<u64>) -> Duration {
    Duration::from_millis(rng.u64(range))
}
