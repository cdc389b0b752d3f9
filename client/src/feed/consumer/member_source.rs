//! A consumer's turn and pages, in a Subscription.
//!
//! An ack ends its lease, which would leave a gap for a rival after each page. So the lease on
//! [`Work::All`] only stands for the turn, and pages are fetched under a second one. That belongs
//! to a member whose id all processes share, so that each new holder's join voids the last one's
//! requests. A key window has one lease for both, and promises no order.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::MemberOptions;
use super::control::Control;
use super::source::{Kind, Renewal, Source, Taken, sign_of};
use super::takeover::{Holder, Sighting, Stall};
use crate::feed::page_size::PageSize;
use crate::reader::Delivered;
use crate::subscription::{Delivery, Lease, Member, MemberId, Membership, Subscription, Work};
use crate::wire::limits::{MAX_LEASE_TICKS, MAX_SUBSCRIPTION_MEMBERS};
use crate::wire::{self, ErrorCode};
use crate::{Cursor, Error, ErrorKind, Feed, Name, Result, Start, Timestamp};

/// Unnamed members share this many ids, which leaves half of the server's table to named ones.
const POOLED_IDS: usize = MAX_SUBSCRIPTION_MEMBERS / 2;
/// Each page ages the turn's lease by a tick.
const MAX_PAGES_PER_RENEWAL: usize = MAX_LEASE_TICKS / 3;
/// A record may be committed after others that were ingested later. A repair goes back this far.
const REPAIR_MARGIN_NS: i64 = 5_000_000_000;

type RawMember = Member<Bytes, Bytes>;

pub(super) struct MemberSource {
    feed: Feed<Bytes, Bytes>,
    subscription: Subscription<Bytes, Bytes>,
    control: Arc<Control>,
    named_id: Option<MemberId>,
    work: Work,
    takeover_after: Duration,
    allows_read_ahead: bool,
    holder: Option<RawMember>,
    pager: Option<RawMember>,
    pages_since_renewal: usize,
    seen: Option<Membership>,
    last_holder: Holder,
    /// The server's counter after this process's latest grant.
    own_tick: Option<u64>,
    uncommitted: Option<Delivery<Bytes, Bytes>>,
    committed: Option<Cursor>,
    /// The last page's end, in each range.
    positions: Vec<(String, String)>,
    /// About when the records at the position were ingested.
    position_time: Option<Timestamp>,
    other_windows: HashMap<Work, Stall<Lease>>,
}

impl MemberSource {
    pub fn new(
        feed: Feed<Bytes, Bytes>,
        name: &Name,
        options: MemberOptions,
        takeover_after: Duration,
        control: Arc<Control>,
    ) -> Result<Self> {
        Ok(Self {
            subscription: feed.client().subscription(name)?,
            feed,
            control,
            named_id: options.name.as_deref().map(MemberId::from),
            work: options.key_window.map_or(Work::All, Work::KeyWindow),
            takeover_after,
            allows_read_ahead: false,
            holder: None,
            pager: None,
            pages_since_renewal: 0,
            seen: None,
            last_holder: Holder::Nobody,
            own_tick: None,
            uncommitted: None,
            committed: None,
            positions: Vec::new(),
            position_time: None,
            other_windows: HashMap::new(),
        })
    }

    fn holder(&mut self) -> Result<&mut RawMember> {
        (self.holder.as_mut()).ok_or_else(|| Error::invalid("the member has not joined"))
    }

    fn is_own(&self, lease: &Lease) -> bool {
        self.holder
            .as_ref()
            .is_some_and(|member| member.owns(lease))
    }

    /// Whether the reply to a grant shows this process alone in charge.
    fn has_turn(&mut self, state: &Membership) -> bool {
        self.own_tick = Some(state.tick);
        let is_own = |lease: &Lease| self.is_own(lease) && !lease.is_expired();
        state.lease(self.work).is_some_and(is_own) && state.foreign_leases().all(Lease::is_expired)
    }

    /// The member to fetch with, holding its lease. It is `None` if the turn is lost.
    async fn claim_page(&mut self) -> Result<Option<&mut RawMember>> {
        if self.work != Work::All {
            let (work, member) = (self.work, self.holder()?);
            if !member.has_lease() {
                member.claim(work).await?;
            }
            return Ok(Some(member));
        }
        if self.pages_since_renewal >= MAX_PAGES_PER_RENEWAL {
            self.holder()?.renew().await?;
            self.pages_since_renewal = 0;
        }
        let pager = match &mut self.pager {
            Some(pager) => pager,
            none => none.insert(self.subscription.join(MemberId::pager()).await?),
        };
        if !pager.has_lease() {
            self.pages_since_renewal += 1;
            let state = match pager.claim_page().await {
                // A process that was replaced has joined again.
                Err(error) if error.is_lease_conflict() => {
                    self.pager = None;
                    return Err(error);
                }
                other => other?,
            };
            if !self.has_turn(&state) {
                return Ok(None);
            }
        }
        Ok(self.pager.as_mut())
    }

    /// Ends the leases of windows whose members have died, so that their keys pass to the living.
    async fn evict_dead_windows(&mut self, state: &Membership) -> Result<()> {
        for lease in state
            .leases
            .iter()
            .filter(|lease| lease.work() != self.work)
        {
            let stall = (self.other_windows.entry(lease.work())).or_insert_with(Stall::new);
            // A standby for that window gets its turn first.
            let silence = stall.observe(lease.clone(), Instant::now());
            if silence >= self.takeover_after.saturating_mul(2) {
                self.evict(lease).await?;
            }
        }
        Ok(())
    }

    async fn evict(&self, lease: &Lease) -> Result<()> {
        match self.subscription.evict(lease).await {
            Err(error) if error.is_lease_conflict() => Ok(()),
            other => other,
        }
    }

    async fn try_take(&mut self, state: &Membership) -> Result<()> {
        if self.holder.is_none() {
            // Joining ends the leases held under that id, so a standby joins only now.
            let id = self.named_id.unwrap_or_else(|| idle_pooled_id(state));
            self.holder = Some(self.subscription.join(id).await?);
        }
        let work = self.work;
        if work == Work::All {
            for lease in state.foreign_leases() {
                self.evict(lease).await?;
            }
        }
        match state.lease(work) {
            Some(lease) => self.holder()?.take_over(lease).await,
            None if work == Work::All => self.holder()?.claim_turn().await,
            None => self.holder()?.claim(work).await,
        }
    }

    async fn try_renew(&mut self) -> Result<bool> {
        if self.work != Work::All {
            self.claim_page().await?;
        }
        let state = self.holder()?.renew_and_look().await?;
        self.pages_since_renewal = 0;
        if self.work != Work::All {
            self.evict_dead_windows(&state).await?;
            return Ok(true);
        }
        if self.has_turn(&state) {
            return Ok(true);
        }
        // Another SDK's member gives way to nobody.
        self.last_holder = Holder::Foreign;
        self.release().await?;
        Ok(false)
    }

    /// The ingest time of the position, for a process that has not seen a page of it.
    async fn find_position_time(&self) -> Result<Start> {
        let request = wire::AdminSubscriptionsProgress::new(self.subscription.name().clone());
        let no_position = || Error::protocol("the progress report shows no position");
        let progress = self.feed.client().call(&request).await?;
        let cursor = progress.committed.ok_or_else(no_position)?.cursor;
        let lookup = wire::FeedLookup::new(self.feed.name().clone(), cursor);
        let record = self.feed.client().call(&lookup).await?;
        Ok(replay_from(record.ingest_time_ns))
    }
}

fn replay_from(time: Timestamp) -> Start {
    Start::At(Timestamp::from_nanos(
        time.as_nanos().saturating_sub(REPAIR_MARGIN_NS),
    ))
}

fn idle_pooled_id(state: &Membership) -> MemberId {
    // There are fewer leases than ids.
    let first = fastrand::usize(..POOLED_IDS);
    let id = |offset| MemberId::from(format!("pooled {}", (first + offset) % POOLED_IDS).as_str());
    let is_idle = |id: &MemberId| state.leases.iter().all(|lease| lease.holder() != *id);
    (0..POOLED_IDS)
        .map(id)
        .find(is_idle)
        .unwrap_or_else(|| id(0))
}

impl Source for MemberSource {
    fn kind(&self) -> Kind {
        match self.work {
            Work::All => Kind::Member,
            Work::KeyWindow(_) => Kind::KeyWindow,
        }
    }

    fn allows_read_ahead(&self) -> bool {
        self.allows_read_ahead
    }

    fn is_split(&self) -> bool {
        self.positions.len() != 1
    }

    fn end_cursor(&self) -> Option<Option<Cursor>> {
        let [(_, cursor)] = &self.positions[..] else {
            return None;
        };
        Some((!cursor.is_empty()).then(|| Cursor::new(cursor)))
    }

    async fn declare(&mut self, start: &Start) -> Result<()> {
        let declaration = self.subscription.on_feed(self.feed.name());
        match declaration.start(start.clone()).declare().await {
            // A key that may only read the Feed can still use a Subscription that exists.
            Err(denied) if denied.is_unauthorized() => match self.subscription.state().await {
                Err(error) if !error.is_transient() => Err(denied),
                other => other.map(drop),
            },
            // A delay and a retry budget keep records from a member.
            other => other.map(|declared| {
                self.allows_read_ahead = self.work == Work::All
                    && declared.delivery_delay_ns.is_none()
                    && declared.exhausted_policy.is_none();
            }),
        }
    }

    async fn look(&mut self) -> Result<Sighting> {
        let state = self.subscription.state().await?;
        let (is_whole, lease) = (self.work == Work::All, state.lease(self.work));
        let is_live_window = |lease: &Lease| lease.work() != Work::All && !lease.is_expired();
        if is_whole && state.leases.iter().any(is_live_window) {
            return Err(Error::new(
                ErrorKind::Conflict,
                "other members of the Subscription have key windows; either all have one, or none",
            ));
        }
        let holder = match lease {
            _ if is_whole && !state.foreign_leases().all(Lease::is_expired) => Holder::Foreign,
            Some(lease) if self.is_own(lease) => Holder::Nobody,
            // A holder of release 0.1 has no second lease, and renews seldom.
            Some(_) if is_whole && !state.has_pager => Holder::Foreign,
            Some(_) => Holder::Lease,
            // These holders have no lease between an ack and their next claim.
            None if self.last_holder == Holder::Foreign => Holder::Foreign,
            None if !is_whole && self.last_holder != Holder::Nobody => Holder::Ended,
            None => Holder::Nobody,
        };
        if holder != Holder::Nobody {
            self.position_time = None;
        }
        let sign = match is_whole {
            true => state.tick,
            false => sign_of(lease.map(Lease::expires_at_tick)),
        };
        (self.last_holder, self.seen) = (holder, Some(state));
        Ok(Sighting { holder, sign })
    }

    async fn take(&mut self) -> Result<Option<Taken>> {
        let Some(state) = self.seen.take() else {
            return Ok(None);
        };
        (self.pager, self.uncommitted) = (None, None);
        match self.try_take(&state).await {
            Err(error) if error.is(ErrorCode::LeaseBusy) => return Ok(None),
            // Another process may have joined under this id.
            Err(error) if error.is(ErrorCode::LeaseStale) => {
                self.holder = None;
                return Ok(None);
            }
            other => other?,
        }
        // The token is the tick of the grant, so this shows that the last holder did not renew.
        let is_next_grant = self.fencing_token() == state.tick + 1;
        let was_silent = is_next_grant && self.last_holder != Holder::Nobody;
        self.last_holder = Holder::Nobody;
        Ok(Some(Taken {
            is_free: state.lease(self.work).is_none() || was_silent,
            is_untouched: is_next_grant && self.own_tick == Some(state.tick),
        }))
    }

    async fn renew(&mut self, _: Instant) -> Result<Renewal> {
        let has_lease = self.holder()?.fencing_token().is_some() || self.work != Work::All;
        let is_kept = has_lease
            && match self.try_renew().await {
                Err(error) if error.is_lease_conflict() => false,
                other => other?,
            };
        if is_kept {
            return Ok(Renewal::Kept);
        }
        if self.work != Work::All {
            self.last_holder = Holder::Lease;
        }
        Ok(Renewal::Lost)
    }

    fn fencing_token(&self) -> u64 {
        (self.holder.as_ref().and_then(Member::fencing_token)).unwrap_or_default()
    }

    async fn is_disturbed(&mut self) -> Result<bool> {
        // The server refuses a seek while there is a lease.
        Ok(false)
    }

    async fn fetch(&mut self, size: &mut PageSize, limit: usize, _: bool) -> Result<Delivered> {
        self.uncommitted = None;
        let mut page = Delivered::default();
        let Some(member) = self.claim_page().await? else {
            page.is_suspect = true;
            return Ok(page);
        };
        let delivery = member.fetch_sized(size, limit).await?;
        if !delivery.given_up().is_empty() {
            let given_up = delivery.given_up();
            let message = format!("the retry budget passed over the records {given_up:?}");
            self.control
                .report(&Error::new(ErrorKind::Handler, message));
        }
        page.records = delivery.raw().clone();
        page.is_full = page.records.len() >= limit.min(size.get());
        self.positions.clone_from(&delivery.positions);
        if let Some(first) = page.records.iter().next() {
            self.position_time = Some(first.ingest_time());
            // A window's page is short whenever other windows have records in it.
            page.is_full |= self.work != Work::All;
            self.uncommitted = Some(delivery);
        } else if delivery.cursor().is_some() && delivery.cursor() != self.committed.as_ref() {
            // It has no record of this window, and still moves past those of others.
            self.uncommitted = Some(delivery);
            self.commit().await?;
            page.is_full = true;
        }
        Ok(page)
    }

    async fn commit(&mut self) -> Result<()> {
        let member = self.pager.as_mut().or(self.holder.as_mut());
        if let Some((member, delivery)) = member.zip(self.uncommitted.take()) {
            member.ack(&delivery).await?;
            self.committed = delivery.cursor().cloned();
            let last = delivery.raw().iter().next_back();
            self.position_time = last.map(|r| r.ingest_time()).or(self.position_time);
        }
        Ok(())
    }

    async fn skip_to(&mut self, cursor: &Cursor) -> Result<()> {
        let range = self.positions.first().map(|(range, _)| range.clone());
        match self.claim_page().await?.zip(range) {
            Some((member, range)) => member.ack_through(range, cursor).await,
            None => Ok(()),
        }
    }

    async fn repair(&mut self, cause: Error) -> Result<()> {
        let repair = async {
            let start = match self.position_time {
                Some(time) => replay_from(time),
                None => self.find_position_time().await?,
            };
            self.release().await?;
            let state = self.subscription.state().await?;
            if state.lease(Work::All).is_some() {
                return Ok(());
            }
            // The server refuses a seek while any lease is left.
            for lease in &state.leases {
                self.evict(lease).await?;
            }
            self.subscription.seek(start).await
        };
        match repair.await {
            // Another member has got in between, and will find the same.
            Err(error) if error.is(ErrorCode::SeekRefused) => Ok(()),
            Err(error) if !error.is_transient() => Err(cause.with_context(format_args!(
                "a split or merge has stranded the Subscription {}, and this member could not move \
                 it ({error}); seek it to a time before its last commit, with a key that may \
                 manage it",
                self.subscription.name()
            ))),
            other => other,
        }
    }

    async fn release(&mut self) -> Result<()> {
        self.uncommitted = None;
        let has_turn = self.holder.as_ref().is_some_and(Member::has_lease);
        if let Some(pager) = self.pager.as_mut().filter(|_| has_turn) {
            pager.leave().await?;
        }
        match &mut self.holder {
            Some(holder) => holder.leave().await,
            None => Ok(()),
        }
    }
}
