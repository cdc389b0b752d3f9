//! Finds how far a store has been written, so that a read can be linearizable without a write.
//!
//! Two of the three replicas are no quorum here: the server acknowledges a resent write once any
//! one of them has committed it, and another reader may have seen it on that one. But the furthest
//! of all three has every such write. Where fewer answer, only a barrier write can tell.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::time::Instant;
use whitewater_client::{Error, ErrorKind, Result, store::Consistency, wire};

use crate::{opening, row::Rows, single_flight::SingleFlight};

const REPLICAS: usize = 3;
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long no probe is sent after one has timed out, so that a hung node does not slow every
/// read that could take a barrier.
const PROBE_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    ReadWrite,
    ReadOnly,
}

#[derive(Debug)]
pub(crate) struct ReadIndex {
    pub access: Access,
    rows: Rows,
    /// The furthest write found so far. No later read goes back before it.
    floor: AtomicU64,
    probes: Arc<SingleFlight<Option<Probe>>>,
    paused_until: Mutex<Option<Instant>>,
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    sequence: u64,
    all_answered: bool,
}

impl ReadIndex {
    pub fn new(rows: Rows, access: Access) -> Arc<Self> {
        Arc::new(Self {
            access,
            rows,
            floor: AtomicU64::new(0),
            probes: SingleFlight::new(),
            paused_until: Mutex::default(),
        })
    }

    /// The store, whose reads show this client's writes and all that have been found here.
    pub fn rows(&self) -> Rows {
        self.rows_at(0)
    }

    /// As [`rows`](Self::rows), and all writes up to `sequence`.
    pub fn rows_at(&self, sequence: u64) -> Rows {
        let floor = self.floor.load(Ordering::SeqCst).max(sequence);
        self.rows.with_consistency(Consistency::AtLeast(floor))
    }

    /// Makes [`rows`](Self::rows) show every write that any client has completed or seen, and
    /// returns a sequence at or past them all.
    pub async fn advance(self: &Arc<Self>) -> Result<u64> {
        let has_enough_endpoints = self.rows.client().endpoints().len() >= REPLICAS;
        let mut backoff = self.rows.client().retry_policy().start();
        loop {
            if has_enough_endpoints
                && let Some(probe) = self.probe().await?.filter(|probe| probe.all_answered)
            {
                return Ok(probe.sequence);
            }
            let kind = match self.access {
                Access::ReadWrite => return self.rows.barrier().await,
                Access::ReadOnly if !has_enough_endpoints => ErrorKind::Invalid,
                Access::ReadOnly if backoff.wait().await => continue,
                Access::ReadOnly => ErrorKind::TimedOut,
            };
            let message = format!(
                "a linearizable read of {} through a read-only handle needs an endpoint and an \
                 answer for each of its {REPLICAS} replicas; `possibly_stale()` reads from one",
                self.rows.name()
            );
            return Err(Error::new(kind, message));
        }
    }

    /// As [`advance`](Self::advance), as far as the replicas that answer can tell. It never writes.
    pub async fn try_advance(self: &Arc<Self>) -> Result<Option<u64>> {
        Ok(self.probe().await?.map(|probe| probe.sequence))
    }

    async fn probe(self: &Arc<Self>) -> Result<Option<Probe>> {
        let index = self.clone();
        let probe = async move { index.ask_replicas().await };
        self.probes.run(probe).await
    }

    async fn ask_replicas(&self) -> Result<Option<Probe>> {
        let began = Instant::now();
        let is_paused = self.paused_until.lock().is_some_and(|until| began < until);
        if is_paused && self.access == Access::ReadWrite {
            return Ok(None);
        }
        let client = self.rows.client();
        let lookup = wire::StateStoreLookup::new(self.rows.name().clone(), opening::marker_key());
        let mut replies = FuturesUnordered::new();
        for node in 0..client.endpoints().len() {
            replies.push(client.request(&lookup).prefer_endpoint(node).send());
        }
        // A node may pass the request on, so replicas are told apart by their names.
        let (mut replicas, mut furthest, mut refusal) = (HashSet::new(), None, None);
        while replicas.len() < REPLICAS {
            match tokio::time::timeout_at(began + PROBE_TIMEOUT, replies.next()).await {
                Ok(Some(Ok(reply))) => {
                    furthest = furthest.max(Some(reply.committed_seq));
                    replicas.insert(reply.served_by);
                }
                Ok(Some(Err(error))) if error.is_transient() => {}
                Ok(Some(Err(error))) => refusal = Some(error),
                Ok(None) => break,
                Err(_) => {
                    *self.paused_until.lock() = Some(Instant::now() + PROBE_PAUSE);
                    break;
                }
            }
        }
        let Some(sequence) = furthest else {
            return refusal.map_or(Ok(None), Err);
        };
        self.floor.fetch_max(sequence, Ordering::SeqCst);
        Ok(Some(Probe {
            sequence,
            all_answered: replicas.len() == REPLICAS,
        }))
    }
}
