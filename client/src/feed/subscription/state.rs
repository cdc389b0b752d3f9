//! What the server shows of a Subscription: its members, leases and progress.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::ids::page_work_id;
use super::{MemberId, Work};
use crate::{Cursor, wire};

/// A Subscription's members and leases at one moment.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Membership {
    /// Everyone who ever joined, with how often. The server cannot tell who is still alive.
    pub members: BTreeMap<MemberId, u64>,
    /// Every lease, expired ones too.
    pub leases: Vec<Lease>,
    pub(crate) tick: u64,
    /// Whether a consumer that keeps its turn apart from its pages has been active.
    pub(crate) has_pager: bool,
}

impl Membership {
    pub(super) fn new(reply: &wire::SubscriptionMemberResponse) -> Self {
        let mut members: BTreeMap<_, _> = reply
            .member_epochs
            .iter()
            .map(|(id, epoch)| (MemberId(*id), *epoch))
            .collect();
        members.remove(&MemberId::anchor());
        let has_pager = members.remove(&MemberId::pager()).is_some();
        let lease = |grant: &wire::Lease| Lease {
            is_expired: grant.expires_at_tick <= reply.tick
                || reply.member_epochs.get(&grant.member_id) > Some(&grant.member_epoch),
            grant: grant.clone(),
        };
        Self {
            members,
            tick: reply.tick,
            has_pager,
            leases: reply.leases.values().map(lease).collect(),
        }
    }

    /// The lease on `work`, if there is one.
    pub fn lease(&self, work: Work) -> Option<&Lease> {
        self.leases
            .iter()
            .find(|lease| lease.grant.work_id == work.id())
    }

    /// The leases on all records under work ids that are not ours, as other SDKs take them.
    pub(crate) fn foreign_leases(&self) -> impl Iterator<Item = &Lease> {
        let own_ids = [Work::All.id(), page_work_id()];
        (self.leases.iter()).filter(move |lease| {
            lease.work() == Work::All && !own_ids.contains(&lease.grant.work_id)
        })
    }
}

/// A lease as it was seen. Two sightings are equal only if its holder has neither renewed nor
/// finished it in between, which is how to tell that a holder has died.
#[derive(Debug, Clone, PartialEq)]
pub struct Lease {
    pub(super) grant: wire::Lease,
    is_expired: bool,
}

impl Lease {
    /// Who holds it.
    pub fn holder(&self) -> MemberId {
        MemberId(self.grant.member_id)
    }

    /// What it covers.
    pub fn work(&self) -> Work {
        self.grant.key_window.map_or(Work::All, Work::KeyWindow)
    }

    /// How many holders it has had since the last acknowledgement or release.
    pub fn attempt(&self) -> u64 {
        self.grant.lease_epoch
    }

    pub(crate) fn expires_at_tick(&self) -> u64 {
        self.grant.expires_at_tick
    }

    /// Whether anyone may claim it. Leases age by other members' activity, not by time, so one on
    /// a quiet Subscription never expires.
    pub fn is_expired(&self) -> bool {
        self.is_expired
    }
}

/// How far a Subscription has come.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Records not yet acknowledged. `None` if the server could not count all of them, or nobody
    /// has joined yet.
    pub lag: Option<u64>,
    /// Records that the retry budget passed over and listed as quarantined.
    pub quarantined: Vec<Cursor>,
    /// Records that the retry budget passed over and listed as skipped.
    pub skipped: Vec<Cursor>,
    /// Records behind the position that still wait for their key window.
    pub deferred: Vec<Cursor>,
}

impl Progress {
    /// `feeds` are those that count, if the source is a Domain.
    pub(super) fn new(
        reply: wire::AdminSubscriptionsProgressResponse,
        feeds: Option<&[Uuid]>,
    ) -> Self {
        let lag = reply.lag.and_then(|lag| complete_lag(&lag, feeds));
        let Some(committed) = reply.committed else {
            return Self {
                lag,
                ..Self::default()
            };
        };
        Self {
            lag,
            quarantined: cursors(committed.quarantined),
            skipped: cursors(committed.skipped),
            deferred: cursors(committed.deferred),
        }
    }
}

/// The server counts as zero a part that it cannot read, and a Feed of a Domain that has yet to be
/// fetched from. Either would pass for having caught up.
fn complete_lag(lag: &wire::SubscriptionLag, feeds: Option<&[Uuid]>) -> Option<u64> {
    let whole = |behind: Option<u64>, parts: &BTreeMap<String, wire::RangeLag>| {
        behind.filter(|_| parts.values().all(|part| part.behind.is_some()))
    };
    let Some(feeds) = feeds else {
        return whole(lag.records_behind, &lag.ranges);
    };
    feeds.iter().try_fold(0, |sum: u64, id| {
        let feed = lag.feeds.get(id)?;
        sum.checked_add(whole(feed.records_behind, &feed.ranges)?)
    })
}

pub(super) fn cursors(by_range: BTreeMap<String, Vec<Cursor>>) -> Vec<Cursor> {
    by_range.into_values().flatten().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lag_with_an_unreadable_part_is_unknown() {
        let lag = |value, feeds| complete_lag(&serde_json::from_value(value).unwrap(), feeds);
        let one = Some(&[Uuid::nil()][..]);
        let whole = json!({"records_behind": 3, "ranges": {"a": {"behind": 3}}});
        let partial =
            json!({"records_behind": 3, "ranges": {"a": {"behind": 3}, "b": {"behind": null}}});
        let in_domain =
            |feed| json!({"records_behind": 3, "feeds": {Uuid::nil().to_string(): feed}});
        assert_eq!(lag(whole.clone(), None), Some(3));
        assert_eq!(lag(in_domain(whole), one), Some(3));
        assert_eq!(lag(partial.clone(), None), None);
        assert_eq!(lag(in_domain(partial), one), None);
    }
}
