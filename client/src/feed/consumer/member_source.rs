//! A consumer's pages from a Subscription.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::MemberOptions;
use super::control::Control;
use super::source::{Source, Stall, standby_interval};
use crate::feed::FeedRef;
use crate::feed::page_size::PageSize;
use crate::reader::Delivered;
use crate::runtime::saturating_deadline;
use crate::subscription::{Delivery, Lease, Member, MemberId, Membership, Subscription, Work};
use crate::wire::ErrorCode;
use crate::wire::limits::MAX_SUBSCRIPTION_MEMBERS;
use crate::{Cursor, Error, ErrorKind, Name, Result, Start};

/// Unnamed members share this many ids, which leaves half of the server's table to named ones.
const POOLED_IDS: usize = MAX_SUBSCRIPTION_MEMBERS / 2;
/// The active member holds no lease between an ack and its next claim, so one look is not enough.
const LOOKS_AT_A_VACANCY: u32 = 8;
const HEARTBEATS_PER_TIMEOUT: u32 = 4;

pub(super) struct MemberSource {
    feed: Name,
    subscription: Subscription<Bytes, Bytes>,
    named_id: Option<MemberId>,
    work: Work,
    takeover_after: Duration,
    member: Option<Member<Bytes, Bytes>>,
    has_joined: bool,
    /// A claim or transfer was cut off, and may have given this process the lease.
    grant_in_doubt: bool,
    uncommitted: Option<Delivery<Bytes, Bytes>>,
    committed: Option<Cursor>,
    last_sign_of_life: Instant,
    other_windows: HashMap<Work, Stall<Lease>>,
}

impl MemberSource {
    pub fn new(
        feed: &FeedRef,
        name: &Name,
        options: MemberOptions,
        takeover_after: Duration,
    ) -> Result<Self> {
        Ok(Self {
            feed: feed.name.clone(),
            subscription: feed.client.subscription(name)?,
            named_id: options.name.as_deref().map(MemberId::from),
            work: options.key_window.map_or(Work::All, Work::KeyWindow),
            takeover_after,
            member: None,
            has_joined: false,
            grant_in_doubt: false,
            uncommitted: None,
            committed: None,
            last_sign_of_life: Instant::now(),
            other_windows: HashMap::new(),
        })
    }

    /// Whether the lease is this process's, or that of its named self before a restart.
    fn is_own(&self, lease: &Lease) -> bool {
        let own_id = self.member.as_ref().map(Member::id);
        own_id.or(self.named_id.filter(|_| !self.has_joined)) == Some(lease.holder())
    }

    /// Claims the work, or takes it from a `dead` holder. Returns `false` if a rival was quicker.
    async fn try_to_hold(&mut self, state: &Membership, dead: Option<&Lease>) -> Result<bool> {
        if self.member.is_none() {
            // Joining ends the leases held under that id, so a standby joins only now.
            let id = self.named_id.unwrap_or_else(|| idle_pooled_id(state));
            self.member = Some(self.subscription.join(id).await?);
            self.has_joined = true;
        }
        match self.ask_for_lease(dead).await {
            Ok(()) => self.last_sign_of_life = Instant::now(),
            Err(error) if error.is(ErrorCode::LeaseBusy) => return Ok(false),
            // Another process may have joined under this id.
            Err(error) if error.is(ErrorCode::LeaseStale) => {
                self.member = None;
                return Ok(false);
            }
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    async fn ask_for_lease(&mut self, dead: Option<&Lease>) -> Result<()> {
        let work = self.work;
        self.grant_in_doubt = true;
        let outcome = match dead {
            Some(lease) => self.member()?.take_over(lease).await,
            None => self.member()?.claim(work).await,
        };
        self.grant_in_doubt = outcome.as_ref().is_err_and(Error::is_ambiguous);
        outcome
    }

    fn member(&mut self) -> Result<&mut Member<Bytes, Bytes>> {
        self.member
            .as_mut()
            .ok_or_else(|| Error::new(ErrorKind::Closed, "the member has not joined"))
    }

    fn holds_lease(&self) -> bool {
        self.member
            .as_ref()
            .is_some_and(|member| member.fencing_token().is_some())
    }

    /// Ends the leases of windows whose members have died, so that their keys pass to the living.
    async fn evict_dead_windows(&mut self) -> Result<()> {
        let state = self.subscription.state().await?;
        for lease in state
            .leases
            .iter()
            .filter(|lease| lease.work() != self.work)
        {
            let stall = self
                .other_windows
                .entry(lease.work())
                .or_insert_with(Stall::new);
            // A standby for that window gets its turn first.
            if stall.observe(lease.clone(), Instant::now()) >= self.takeover_after.saturating_mul(2)
            {
                match self.subscription.evict(lease).await {
                    Err(error) if error.is_lease_conflict() => {}
                    other => other?,
                }
            }
        }
        Ok(())
    }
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
    const CAN_FETCH_AHEAD: bool = false;

    async fn declare(&mut self, start: &Start) -> Result<()> {
        match self
            .subscription
            .on_feed(&self.feed)
            .start(start.clone())
            .declare()
            .await
        {
            // A key that may only read the Feed can still use a Subscription that exists.
            Err(denied) if denied.is_unauthorized() => match self.subscription.state().await {
                Err(error) if !error.is_transient() => Err(denied),
                other => other.map(drop),
            },
            other => other.map(drop),
        }
    }

    async fn acquire(&mut self, control: &Control, _: Duration) -> Result<bool> {
        self.uncommitted = None;
        let (mut stall, mut vacancies) = (Stall::new(), 0);
        let interval = standby_interval(self.takeover_after);
        loop {
            let is_standing_by = control.is_standing_by.load(Relaxed);
            let state = self.subscription.state().await?;
            let lease = state.lease(self.work);
            vacancies = if lease.is_none() { vacancies + 1 } else { 0 };
            let is_held = match lease {
                None if is_standing_by && vacancies < LOOKS_AT_A_VACANCY => {
                    sleep(interval / LOOKS_AT_A_VACANCY).await;
                    continue;
                }
                Some(lease) if !lease.is_expired() && !self.is_own(lease) => {
                    stall.observe(lease.clone(), Instant::now()) >= self.takeover_after
                        && self.try_to_hold(&state, Some(lease)).await?
                }
                _ => self.try_to_hold(&state, None).await?,
            };
            if is_held {
                // A rival that has come and gone leaves no trace.
                return Ok(false);
            }
            control.is_standing_by.store(true, Relaxed);
            sleep(interval).await;
        }
    }

    fn is_lost_by(&mut self, error: &Error) -> bool {
        error.is_lease_conflict() || (!error.is_transient() && !self.holds_lease())
    }

    async fn keep_alive(&mut self) -> Result<Option<Instant>> {
        if !self.holds_lease() {
            return Ok(None);
        }
        let interval = self.takeover_after / HEARTBEATS_PER_TIMEOUT;
        if self.last_sign_of_life.elapsed() >= interval {
            self.member()?.renew().await?;
            self.last_sign_of_life = Instant::now();
            if self.work != Work::All {
                self.evict_dead_windows().await?;
            }
        }
        Ok(Some(saturating_deadline(self.last_sign_of_life, interval)))
    }

    async fn fetch(
        &mut self,
        size: &mut PageSize,
        commit: bool,
        control: &Control,
    ) -> Result<Delivered> {
        if commit {
            self.commit().await?;
        }
        if !self.holds_lease() {
            self.ask_for_lease(None).await?;
        }
        self.member = self
            .member
            .take()
            .map(|member| member.page_size(size.get()));
        let delivery = self.member()?.fetch().await?;
        if !delivery.given_up().is_empty() {
            let message = format!(
                "the retry budget passed over the records {:?}",
                delivery.given_up()
            );
            control.report(&Error::new(ErrorKind::Handler, message));
        }

        let records = delivery.raw().clone();
        size.observe(&records);
        // A window's page can be empty and still have moved past other windows' records.
        let has_moved = self.work != Work::All && delivery.cursor() != self.committed.as_ref();
        let needs_ack = !records.is_empty() || (has_moved && delivery.cursor().is_some());
        self.uncommitted = needs_ack.then_some(delivery);
        Ok(Delivered {
            records,
            committed: commit,
            is_full: needs_ack,
            pause: Duration::ZERO,
        })
    }

    async fn commit(&mut self) -> Result<()> {
        if let (Some(member), Some(delivery)) = (&mut self.member, &self.uncommitted) {
            member.ack(delivery).await?;
            self.committed = delivery.cursor().cloned();
            self.uncommitted = None;
        }
        Ok(())
    }

    async fn rewind(&mut self) -> Result<bool> {
        // A fetch moves nothing on the server.
        self.uncommitted = None;
        Ok(true)
    }

    async fn release(&mut self) -> Result<()> {
        let Some(member) = &mut self.member else {
            return Ok(());
        };
        if !self.grant_in_doubt {
            return member.release().await;
        }
        // The new epoch turns away a request that is still on its way.
        member.rejoin().await?;
        match self.subscription.state().await?.lease(self.work) {
            Some(lease) if self.is_own(lease) => self.subscription.evict(lease).await,
            _ => Ok(()),
        }
    }
}
