//! Frees a store whose slot holds the half-done write of a process that has died.
//!
//! Only that write, sent again, frees the slot. It is in the [write log](super::log), but so are
//! writes that were refused, given up or never sent, and any of those would land if it were sent.
//! So each is first tested with a *probe*: a write under the same id that is too large to commit.
//! The server checks the id, then the slot, and only then the size, so the probe changes nothing,
//! and its refusal tells whether the id has been taken. An id that has been taken is committed or
//! first in line, and sending its write again can neither add a write nor reorder any.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use uuid::Uuid;

use super::request::{Request, Tries};
use crate::runtime::Backoff;
use crate::state::store::StoreRef;
use crate::state::store::write::barrier_key;
use crate::wire::limits::{MAX_PAGE_RECORDS, MAX_STORE_MUTATION_BYTES};
use crate::wire::{self, ErrorCode};
use crate::{Error, ErrorKind, Result};

/// How long writes are turned away before their client looks for the cause.
pub(super) const RECOVER_AFTER: Duration = Duration::from_secs(1);
/// How long a node that does not answer may hold up each step.
const NODE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_RECOVERY_INTERVAL: Duration = Duration::from_secs(15);
/// How many of the log's newest records are read at first.
const FIRST_TAIL_RECORDS: usize = 16;
/// How many are read at most when a search of the whole log has already failed.
const REPEATED_TAIL_RECORDS: usize = 256;
/// The server stores each of these bytes as `255,`, which takes the probe just past its limit.
static PROBE_PAYLOAD: [u8; MAX_STORE_MUTATION_BYTES / 4 + 1] = [255; _];

#[derive(Default)]
pub(super) struct Recovery {
    tries: AtomicUsize,
    /// The journal sequence of the last blocking write that a search did not find.
    not_found: AtomicU64,
    /// Held while another client's write is being sent.
    pub finishing: Arc<tokio::sync::Mutex<()>>,
}

#[derive(PartialEq)]
enum Probe {
    /// A write under the id is committed, or holds the slot.
    IdTaken,
    /// A write under another id holds the slot.
    SlotTaken,
    SlotFree,
}

impl StoreRef {
    /// Tries to free the store, again and again, and keeps the reason why the last try did not.
    pub(super) async fn keep_recovering(
        &self,
        own_session: Option<Uuid>,
        failure: &mut Option<Error>,
    ) -> ! {
        let mut intervals = Backoff::new(RECOVER_AFTER, MAX_RECOVERY_INTERVAL);
        tokio::time::sleep(RECOVER_AFTER).await;
        loop {
            *failure = Box::pin(self.recover(own_session)).await.err();
            tokio::time::sleep(intervals.next_delay()).await;
        }
    }

    /// Finishes the write that holds the slot, if the store stands still behind one.
    pub(super) async fn recover(&self, own_session: Option<Uuid>) -> Result<()> {
        let outcome = self.find_and_finish(own_session).await;
        if let Err(error) = &outcome {
            tracing::warn!(store = %self.name, ?error, "writes are being turned away, and the store could not be freed");
        }
        outcome
    }

    async fn find_and_finish(&self, own_session: Option<Uuid>) -> Result<()> {
        let recovery = &self.shared.queue.recovery;
        // Each try asks another node, since one may lack the newest of the log.
        let node = recovery.tries.fetch_add(1, Ordering::Relaxed);
        let committed = self.committed().await?;
        if !self.is_blocked_after(committed, node).await? {
            return Ok(());
        }
        let is_repeat = recovery.not_found.load(Ordering::Relaxed) == committed.saturating_add(1);
        let max_records = if is_repeat {
            REPEATED_TAIL_RECORDS
        } else {
            MAX_PAGE_RECORDS
        };
        let mut seen_sessions = HashSet::<Uuid>::from_iter(own_session);
        let tail = wire::ReaderTemporaryFetch::new(self.log_names()?.1).with_tail(true);
        // The log cannot be paged backwards, so ever longer tails are read, up to the longest
        // that the server will send.
        let (mut searched, mut too_long) = (0, max_records + 1);
        while searched + 1 < too_long {
            let length = FIRST_TAIL_RECORDS
                .max(4 * searched)
                .min(searched.midpoint(too_long));
            let tail = tail.clone().with_limit(length as u64);
            let records = match self
                .client
                .request(&tail)
                .prefer_endpoint(node)
                .send()
                .await
            {
                Err(error) if error.is(ErrorCode::PageTooLarge) => {
                    too_long = length;
                    continue;
                }
                page => page?.records,
            };
            let newest_of_each = records
                .iter()
                .rev()
                .filter(|record| seen_sessions.insert(record.producer_id));
            let saved = newest_of_each
                .filter_map(|record| Request::from_saved(&record.payload_base64, &self.name));
            for write in Vec::from_iter(saved) {
                if self.try_saved(write, committed, node).await? {
                    return Ok(());
                }
            }
            if self.committed().await? > committed {
                return Ok(());
            } else if records.len() < length {
                break;
            }
            searched = length;
        }
        recovery
            .not_found
            .store(committed.saturating_add(1), Ordering::Relaxed);
        Err(Error::new(
            ErrorKind::Conflict,
            "no saved write frees it; either its sender saves none, and alone can finish it, or it \
             committed on the replicas but not on the store's owner, which no client can mend",
        ))
    }

    /// Whether the slot is taken, and nothing has committed since `committed`.
    async fn is_blocked_after(&self, committed: u64, node: usize) -> Result<bool> {
        match self.probe(Uuid::new_v4(), node).await? {
            Probe::SlotFree => Ok(false),
            Probe::SlotTaken => Ok(self.committed().await? <= committed),
            // No one has this id, so every probe would get the same answer.
            Probe::IdTaken => Err(Error::new(
                ErrorKind::Unsupported,
                "this server is too old to tell which write that is",
            )),
        }
    }

    /// Finishes a saved write if it holds the slot. Returns whether the store is moving again.
    async fn try_saved(&self, mut write: Request, committed: u64, node: usize) -> Result<bool> {
        let id = *write.mutation_id_mut();
        // An older server calls every id taken while any write is in flight, and says "busy" for
        // other reasons. Only a server that tells ids apart answers this way twice, with another
        // answer in between and no commit.
        for _ in 0..2 {
            match self.probe(id, node).await? {
                Probe::SlotFree => return Ok(true),
                Probe::SlotTaken => return Ok(false),
                Probe::IdTaken if !self.is_blocked_after(committed, node).await? => {
                    return Ok(true);
                }
                Probe::IdTaken => {}
            }
        }
        self.finish(write, node).await
    }

    async fn probe(&self, id: Uuid, node: usize) -> Result<Probe> {
        let put =
            wire::StoreOpPutRow::new(barrier_key(), bytes::Bytes::from_static(&PROBE_PAYLOAD));
        let probe = Request::Mutate(
            wire::StateStoreMutate::new(self.name.clone(), put).with_mutation_id(id),
        );
        match probe.send(&self.client, Tries::Once(node)).await {
            Err(error) if error.is(ErrorCode::StoreConflict) => Ok(Probe::IdTaken),
            Err(error) if error.is(ErrorCode::StoreBusy) => Ok(Probe::SlotTaken),
            Err(error) if error.is(ErrorCode::StoreTooLarge) => Ok(Probe::SlotFree),
            Err(error) => Err(error),
            Ok(_) => Err(Error::new(
                ErrorKind::Unsupported,
                "this server takes larger writes than this client knows of",
            )),
        }
    }

    /// Sends a write whose id has been taken. Returns whether it was the one in the slot.
    async fn finish(&self, write: Request, node: usize) -> Result<bool> {
        let finishing = self
            .shared
            .queue
            .recovery
            .finishing
            .clone()
            .lock_owned()
            .await;
        let client = self.client.clone();
        // In a task of its own, since cutting it off among the commits could block the store for
        // good. A second attempt would need a new probe, in case the store has changed its owner.
        let sending = tokio::spawn(async move {
            let _until_answered = finishing;
            write.send(&client, Tries::Once(node)).await
        });
        let stopped =
            |error| Error::new(ErrorKind::Closed, "its task was stopped").with_source(error);
        match sending.await.map_err(stopped)? {
            Ok(reply) if reply.deduplicated => Ok(false),
            Ok(reply) => {
                tracing::info!(store = %self.name, reply.sequence, "finished a write that was left half done");
                Ok(true)
            }
            // It lost its id to another write.
            Err(error) if error.is(ErrorCode::StoreConflict) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// The last sequence that any node knows to be committed.
    async fn committed(&self) -> Result<u64> {
        let lookup = wire::StateStoreLookup::new(self.name.clone(), barrier_key());
        let ask = |node| {
            self.client
                .request(&lookup)
                .endpoint(node)
                .timeout(NODE_TIMEOUT)
                .once()
                .send()
        };
        let replies = join_all((0..self.client.endpoints().len()).map(ask)).await;
        let sequences = replies
            .into_iter()
            .map(|reply| reply.map(|reply| reply.committed_seq));
        let highest = sequences.max_by_key(|sequence| sequence.as_ref().ok().copied());
        highest.unwrap_or(Ok(0))
    }
}
