//! The one record in which the server keeps everything about a Subscription.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use uuid::Uuid;

use super::ack::Acknowledgement;
use super::fetch::Exhausted;
use super::frontier::Frontier;
use super::leases::{Holder, Leases, Member};
use super::log_of;
use crate::server::catalog::{Catalog, Start, Subscription};
use crate::server::error::{ApiError, Result};
use crate::server::feed::Logs;

/// What a request asked for, kept to tell a resend from a reuse of its id.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Change {
    Join(Uuid),
    Claim {
        member: Member,
        work_id: Uuid,
        ticks: u64,
        key_window: Option<u8>,
    },
    Renew {
        holder: Holder,
        ticks: u64,
    },
    Transfer {
        work_id: Uuid,
        from: (Uuid, u64),
        to: Member,
        ticks: u64,
    },
    Release(Holder),
    Ack(Box<Acknowledgement>),
    Exhaust {
        work_id: Uuid,
        exhausted: Exhausted,
    },
    Seek {
        feed_id: Uuid,
        to: Start,
    },
    Drive,
}

#[derive(Debug)]
pub(crate) struct Progress {
    pub(super) leases: Leases,
    /// By Feed id.
    pub(super) frontiers: BTreeMap<Uuid, Frontier>,
    /// How many changes have committed.
    pub sequence: u64,
    /// Only the latest change is remembered by its request id.
    pub(super) latest: (Uuid, Change),
    /// The Feed whose frontier moved last.
    pub(super) latest_feed: Option<Uuid>,
}

impl Progress {
    /// Resolves the declared start, as the first join or drive does.
    pub fn begin(catalog: &Catalog, logs: &Logs, subscription: &Subscription) -> Result<Self> {
        let frontiers = catalog
            .member_feeds(subscription)
            .into_iter()
            .map(|(feed, start)| {
                Ok((
                    feed.feed_id,
                    Frontier::starting_at(log_of(logs, feed.feed_id)?, &start)?,
                ))
            });
        Ok(Self {
            leases: Leases::default(),
            frontiers: frontiers.collect::<Result<_>>()?,
            sequence: 0,
            latest: (Uuid::nil(), Change::Drive),
            latest_feed: None,
        })
    }

    /// A source Feed's frontier. One that joined the Domain later starts at its beginning.
    pub fn frontier(&mut self, logs: &Logs, feed_id: Uuid) -> Result<&mut Frontier> {
        Ok(match self.frontiers.entry(feed_id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Frontier::starting_at(
                log_of(logs, feed_id)?,
                &Start::Beginning,
            )?),
        })
    }

    /// Whether this is the latest change sent again. Its id with other content is refused.
    pub(super) fn is_resend(&self, request_id: Uuid, change: &Change) -> Result<bool> {
        let (latest_id, latest) = &self.latest;
        match (
            self.sequence > 0 && *latest_id == request_id,
            latest == change,
        ) {
            (true, false) => Err(ApiError::conflict(
                "request_id was already used with a different Subscription operation",
            )),
            (same_id, _) => Ok(same_id),
        }
    }

    pub(super) fn commit(&mut self, request_id: Uuid, change: Change) {
        self.sequence += 1;
        self.latest = (request_id, change);
    }

    /// Commits a change together with the frontier that it leaves.
    pub(super) fn commit_frontier(
        &mut self,
        request_id: Uuid,
        change: Change,
        feed_id: Uuid,
        frontier: Frontier,
    ) {
        self.frontiers.insert(feed_id, frontier);
        self.latest_feed = Some(feed_id);
        self.commit(request_id, change);
    }

    /// Commits the frontier that a Pipe's drive has reached.
    pub fn commit_drive(&mut self, feed_id: Uuid, frontier: Frontier) {
        self.commit_frontier(Uuid::new_v4(), Change::Drive, feed_id, frontier);
    }
}
