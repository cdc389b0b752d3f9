//! Frees a store whose slot holds the half-done write of a process that has died.
//!
//! Only that write, sent again, frees the slot. It is in the [write log](super::log), but so are
//! writes that were refused, given up or never sent, and any of those would land if it were sent.
//! So each is first tested with a *probe*: a write under the same id that is too large to commit.
//! The server checks the id, then the slot, and only then the size, so the probe changes nothing,
//! and its refusal tells whether the id has been taken. An id that has been taken is committed or
//! first in line, and sending its write again can neither add a write nor reorder any.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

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
const MAX_RECOVERY_INTERVAL: Duration = Duration::from_secs(15);
/// How many of the log's newest records are read at first.
const FIRST_TAIL_RECORDS: usize = 16;
/// The server stores each of these bytes as `255,`, which takes the probe just past its limit.
static PROBE_PAYLOAD: [u8; MAX_STORE_MUTATION_BYTES / 4 + 1] = [255; _];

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
        // Each try asks another node, since one may lack the newest of the log.
        let node = self.shared.queue.recoveries.fetch_add(1, Ordering::Relaxed);
        let committed = self.committed(node).await;
        match self.probe(Uuid::new_v4(), node).await? {
            Probe::SlotFree => return Ok(()),
            Probe::SlotTaken => {}
            // No one has this id, so every probe would get the same answer.
            Probe::IdTaken => {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "this server is too old to tell which write that is",
                ));
            }
        }
        let mut seen_sessions = HashSet::<Uuid>::from_iter(own_session);
        let tail = wire::ReaderTemporaryFetch::new(self.log_names()?.1).with_tail(true);
        // The log cannot be paged backwards, so ever longer tails are read, up to the longest
        // that the server will send.
        let (mut searched, mut too_long) = (0, MAX_PAGE_RECORDS + 1);
        while searched + 1 < too_long {
            let length = FIRST_TAIL_RECORDS
                .max(4 * searched)
                .min(searched.midpoint(too_long));
            if self.committed(node).await != committed {
                return Ok(());
            }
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
            for mut write in Vec::from_iter(
                newest_of_each
                    .filter_map(|record| Request::from_saved(&record.payload_base64, &self.name)),
            ) {
                match self.probe(*write.mutation_id_mut(), node).await? {
                    Probe::SlotFree => return Ok(()),
                    Probe::IdTaken if self.finish(&write, node).await? => return Ok(()),
                    Probe::IdTaken | Probe::SlotTaken => {}
                }
            }
            if records.len() < length {
                break;
            }
            searched = length;
        }
        Err(Error::new(
            ErrorKind::Conflict,
            "no such write was saved, so only its sender can finish it",
        ))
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
    async fn finish(&self, write: &Request, node: usize) -> Result<bool> {
        // A second attempt would need a new probe, in case the store has since changed its owner.
        match write.send(&self.client, Tries::Once(node)).await {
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

    /// The last sequence that a node knows of, if this client may read the store.
    async fn committed(&self, node: usize) -> Option<u64> {
        let lookup = wire::StateStoreLookup::new(self.name.clone(), barrier_key());
        let reply = self
            .client
            .request(&lookup)
            .prefer_endpoint(node)
            .once()
            .send()
            .await;
        reply.ok().map(|reply| reply.committed_seq)
    }
}
