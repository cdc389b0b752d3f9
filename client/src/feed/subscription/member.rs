//! One member's steps: claim, fetch, acknowledge.

use std::fmt;

use tokio::time::Instant;
use uuid::Uuid;

use super::ids::page_work_id;
use super::state::cursors;
use super::{Delivery, Lease, MemberId, Membership, SubscriptionRef, Work};
use crate::codec::Codecs;
use crate::feed::page_size::PageSize;
use crate::reader::Page;
use crate::runtime::Operation;
use crate::wire::limits::{MAX_LEASE_TICKS, MAX_MEMBER_FETCH_RECORDS};
use crate::wire::{self, ErrorCode, SubscriptionMemberResponse};
use crate::{Cursor, Error, ErrorKind, Result};

/// A member of a Subscription, from [`Subscription::join`](super::Subscription::join).
///
/// It holds one lease at a time, and each page takes a [`claim`](Self::claim), a
/// [`fetch`](Self::fetch) and an [`ack`](Self::ack). Dropping it does not release its lease.
pub struct Member<K, V> {
    subscription: SubscriptionRef,
    codecs: Codecs<K, V>,
    id: MemberId,
    epoch: u64,
    lease_ticks: u64,
    page_size: usize,
    held: Option<HeldLease>,
    /// A request that ends a lease may still be on its way. Lease epochs repeat, so it could end
    /// the next lease too and move the position back, unless the member's epoch changes first.
    must_rejoin: bool,
    /// A claim or transfer went unanswered, and may have given this member a lease.
    grant_in_doubt: bool,
}

struct HeldLease {
    grant: wire::Lease,
    fencing_token: u64,
    /// Ties pages to this lease, since the server would take an old page under a new lease.
    lease_id: Uuid,
}

impl<K, V> Member<K, V> {
    pub(super) async fn join(
        subscription: SubscriptionRef,
        codecs: Codecs<K, V>,
        id: MemberId,
    ) -> Result<Self> {
        let mut member = Self {
            subscription,
            codecs,
            id,
            epoch: 0,
            lease_ticks: MAX_LEASE_TICKS as u64,
            page_size: MAX_MEMBER_FETCH_RECORDS,
            held: None,
            must_rejoin: false,
            grant_in_doubt: false,
        };
        member.rejoin().await?;
        Ok(member)
    }

    /// Sets how many claims, renewals and transfers, by any member, a lease outlives. The default
    /// is the most allowed, 600.
    #[must_use]
    pub fn lease_ticks(self, ticks: u64) -> Self {
        Self {
            lease_ticks: ticks,
            ..self
        }
    }

    /// Sets the most records in a page. The default is the most allowed, 256.
    #[must_use]
    pub fn page_size(self, records: usize) -> Self {
        Self {
            page_size: records.clamp(1, MAX_MEMBER_FETCH_RECORDS),
            ..self
        }
    }

    /// This member's id.
    pub fn id(&self) -> MemberId {
        self.id
    }

    /// While it holds a lease, a number that is higher than every earlier holder's. Another system
    /// can use it to turn away a holder that has been replaced.
    pub fn fencing_token(&self) -> Option<u64> {
        self.held.as_ref().map(|held| held.fencing_token)
    }

    /// Joins again, which expires its lease. This is the way back after another process joined
    /// under the same id.
    ///
    /// It can be cancelled and called again.
    pub async fn rejoin(&mut self) -> Result<()> {
        self.held = None;
        // A cancelled join may have raised the epoch, so the next claim must join again too.
        self.must_rejoin = true;
        let epoch = self.subscription.join(self.id).await?.member_epoch;
        self.epoch =
            epoch.ok_or_else(|| Error::protocol("the reply to a join has no member epoch"))?;
        self.must_rejoin = false;
        Ok(())
    }

    /// Takes the lease on `work`, or takes up one that was transferred to this member. It is a
    /// [lease conflict](Error::is_lease_conflict) while another member holds it.
    ///
    /// If cancelled, the lease may still be granted; claim again to learn that.
    pub async fn claim(&mut self, work: Work) -> Result<()> {
        let reply = self.claim_id(work.id(), work.key_window()).await?;
        if let Some(error) = check_grant(work, &reply) {
            self.release().await?;
            return Err(error);
        }
        Ok(())
    }

    /// Claims the lease that stands for a consumer's turn, whatever other leases there are.
    pub(crate) async fn claim_turn(&mut self) -> Result<()> {
        self.claim_id(Work::All.id(), None).await.map(drop)
    }

    /// Claims the lease that a consumer's pages are fetched under.
    pub(crate) async fn claim_page(&mut self) -> Result<Membership> {
        Ok(Membership::new(&self.claim_id(page_work_id(), None).await?))
    }

    async fn claim_id(
        &mut self,
        work_id: Uuid,
        key_window: Option<u8>,
    ) -> Result<SubscriptionMemberResponse> {
        self.prepare_to_hold(work_id).await?;
        let name = self.subscription.name.clone();
        let mut claim = wire::SubscriptionMemberClaim::new(name, self.id.0, self.epoch, work_id)
            .with_lease_ticks(self.lease_ticks);
        claim.key_window = key_window;
        self.request_lease(&claim).await
    }

    async fn request_lease<O>(&mut self, request: &O) -> Result<SubscriptionMemberResponse>
    where
        O: Operation<Response = SubscriptionMemberResponse>,
    {
        let was_in_doubt = std::mem::replace(&mut self.grant_in_doubt, true);
        let reply = self
            .subscription
            .client
            .call(request)
            .await
            .inspect_err(|error| {
                self.grant_in_doubt = was_in_doubt || error.is_ambiguous();
            })?;
        self.hold(&reply).await?;
        self.grant_in_doubt = false;
        Ok(reply)
    }

    /// Takes a lease from a holder that you judge to be dead, whose acknowledgement then fails.
    /// This counts against a retry budget.
    ///
    /// If cancelled, the lease may still change hands; [`claim`](Self::claim) then takes it up.
    pub async fn take_over(&mut self, lease: &Lease) -> Result<()> {
        self.prepare_to_hold(lease.grant.work_id).await?;
        let transfer = self.transfer_request(&lease.grant, self.id, self.epoch);
        self.request_lease(&transfer).await.map(drop)
    }

    /// Extends the lease, and shows other members that this one is alive.
    ///
    /// Cancelling does no harm.
    pub async fn renew(&mut self) -> Result<()> {
        self.renew_and_look().await.map(drop)
    }

    pub(crate) async fn renew_and_look(&mut self) -> Result<Membership> {
        let result = self.extend(&self.held()?.grant).await;
        Ok(Membership::new(&self.forget_stale_lease(result)?))
    }

    /// Reads the page after the Subscription's position, without waiting. Until an
    /// [`ack`](Self::ack), every fetch starts at the same place.
    ///
    /// Cancelling loses no record, except that a retry budget may give up a page unreported.
    pub async fn fetch(&mut self) -> Result<Delivery<K, V>> {
        self.fetch_sized(&mut PageSize::full(self.page_size), usize::MAX)
            .await
    }

    pub(crate) async fn fetch_sized(
        &mut self,
        size: &mut PageSize,
        limit: usize,
    ) -> Result<Delivery<K, V>> {
        self.fetch_in(None, size, limit).await
    }

    /// As [`fetch`](Self::fetch), also when cancelled, in one Feed of a Domain source. Give its
    /// name or its id.
    pub async fn fetch_feed(&mut self, feed: impl fmt::Display) -> Result<Delivery<K, V>> {
        let size = &mut PageSize::full(self.page_size);
        self.fetch_in(Some(feed.to_string()), size, usize::MAX)
            .await
    }

    async fn fetch_in(
        &mut self,
        feed: Option<String>,
        size: &mut PageSize,
        limit: usize,
    ) -> Result<Delivery<K, V>> {
        let HeldLease {
            grant, lease_id, ..
        } = self.held()?;
        let (
            lease_id,
            wire::Lease {
                member_id,
                member_epoch,
                work_id,
                lease_epoch,
                ..
            },
        ) = (*lease_id, grant.clone());
        let name = self.subscription.name.clone();
        let mut fetch = wire::SubscriptionMemberFetch::new(
            name.clone(),
            member_id,
            member_epoch,
            work_id,
            lease_epoch,
        );
        fetch.feed = feed;
        let sent_at = Instant::now();
        let result = loop {
            fetch.limit = size.get().min(limit) as u64;
            match self.subscription.client.request(&fetch).send_page().await {
                Err(error) if size.shrink_after(&error) => {}
                other => break other,
            }
        };
        let fetched = self.forget_stale_lease(result)?.value;
        size.observe(&fetched.records, sent_at.elapsed());
        let reply = fetched.reply;
        let positions = reply.positions.clone().into_iter().collect();
        let mut ack =
            wire::SubscriptionMemberAck::new(name, member_id, member_epoch, work_id, lease_epoch);
        // Positions without a cursor are refused; with neither, the server takes it for a release.
        if reply.cursor.is_some() {
            ack.cursor = reply.cursor.clone();
            ack.positions = Some(reply.positions);
            ack.delivery_evidence = reply.delivery_evidence;
        }
        ack.feed = fetch.feed;
        Ok(Delivery {
            page: Page::new(fetched.records, reply.cursor, self.codecs.clone()),
            next_due: reply.next_delivery_ns,
            given_up: reply
                .exhausted
                .map(|page| cursors(page.positions))
                .unwrap_or_default(),
            positions,
            lease_id,
            ack,
        })
    }

    /// Moves the position past `delivery`, and ends the lease. An empty one is fine.
    ///
    /// A [lease conflict](Error::is_lease_conflict) means that the page goes to another holder,
    /// unless it is also [ambiguous](Error::is_ambiguous): then an earlier attempt may have counted.
    /// If cancelled, it may still count; it can be called again.
    pub async fn ack(&mut self, delivery: &Delivery<K, V>) -> Result<()> {
        if self.held()?.lease_id != delivery.lease_id {
            return Err(Error::invalid(
                "the page was fetched under an earlier lease; fetch again",
            ));
        }
        self.end_lease(&delivery.ack).await
    }

    /// Moves the position of a Feed with one range past `cursor`, and ends the lease.
    pub(crate) async fn ack_through(&mut self, range: String, cursor: &Cursor) -> Result<()> {
        let (name, lease) = (self.subscription.name.clone(), &self.held()?.grant);
        let mut ack = wire::SubscriptionMemberAck::new(
            name,
            lease.member_id,
            lease.member_epoch,
            lease.work_id,
            lease.lease_epoch,
        );
        ack.cursor = Some(cursor.clone());
        ack.positions = Some([(range, cursor.to_string())].into());
        self.end_lease(&ack).await
    }

    /// As [`release`](Self::release), also of a lease that an unanswered request may have granted.
    pub(crate) async fn leave(&mut self) -> Result<()> {
        if !self.grant_in_doubt {
            return self.release().await;
        }
        // The new epoch turns away a request that is still on its way.
        self.rejoin().await?;
        for lease in self.subscription.state().await?.leases {
            if lease.holder() == self.id {
                let release = self.subscription.release(&lease.grant);
                self.subscription.client.call(&release).await?;
            }
        }
        self.grant_in_doubt = false;
        Ok(())
    }

    /// Whether it holds a lease that no request of its own may yet end.
    pub(crate) fn has_lease(&self) -> bool {
        self.held.is_some() && !self.must_rejoin
    }

    pub(crate) fn owns(&self, lease: &Lease) -> bool {
        (lease.holder(), lease.grant.member_epoch) == (self.id, self.epoch)
    }

    /// Gives up the lease, if it holds one, and leaves the position where it is.
    ///
    /// If cancelled, the lease may still end; it can be called again.
    pub async fn release(&mut self) -> Result<()> {
        let Some(held) = &self.held else {
            return Ok(());
        };
        let release = self.subscription.release(&held.grant);
        match self.end_lease(&release).await {
            Err(error) if error.is(ErrorCode::LeaseStale) => Ok(()),
            other => other,
        }
    }

    /// Hands the lease to another member, who takes it up with a [`claim`](Self::claim). This
    /// counts against a retry budget.
    ///
    /// If cancelled, the lease may still change hands.
    pub async fn transfer(&mut self, to: impl Into<MemberId>) -> Result<()> {
        let (to, grant) = (to.into(), self.held()?.grant.clone());
        let Some(epoch) = self.subscription.state().await?.members.get(&to).copied() else {
            return Err(Error::invalid(format!(
                "{to:?} has not joined {}",
                self.subscription.name
            )));
        };
        let transfer = self.transfer_request(&grant, to, epoch);
        self.end_lease(&transfer).await
    }

    fn transfer_request(
        &self,
        lease: &wire::Lease,
        to: MemberId,
        epoch: u64,
    ) -> wire::SubscriptionMemberTransfer {
        let name = self.subscription.name.clone();
        wire::SubscriptionMemberTransfer::new(
            name,
            lease.work_id,
            lease.member_id,
            lease.lease_epoch,
            to.0,
            epoch,
        )
        .with_lease_ticks(self.lease_ticks)
    }

    fn held(&self) -> Result<&HeldLease> {
        self.held
            .as_ref()
            .ok_or_else(|| Error::invalid("the member holds no lease; claim one first"))
    }

    async fn prepare_to_hold(&mut self, work_id: Uuid) -> Result<()> {
        if self
            .held
            .as_ref()
            .is_some_and(|held| held.grant.work_id != work_id)
        {
            return Err(Error::invalid(
                "the member holds a lease on other work; acknowledge or release it first",
            ));
        }
        if self.must_rejoin {
            self.rejoin().await?;
        }
        Ok(())
    }

    async fn hold(&mut self, reply: &SubscriptionMemberResponse) -> Result<()> {
        let mut grant = granted(reply)?;
        // The token is the tick of a grant. An older lease may have another length than ours, and
        // so hides that tick until it is renewed.
        if grant.expires_at_tick.checked_sub(self.lease_ticks) != Some(reply.tick) {
            grant = granted(&self.extend(&grant).await?)?;
        }
        let fencing_token = grant.expires_at_tick.saturating_sub(self.lease_ticks);
        self.held = Some(HeldLease {
            grant,
            fencing_token,
            lease_id: Uuid::new_v4(),
        });
        Ok(())
    }

    async fn extend(&self, lease: &wire::Lease) -> Result<SubscriptionMemberResponse> {
        let wire::Lease {
            member_id,
            member_epoch,
            work_id,
            lease_epoch,
            ..
        } = *lease;
        let name = self.subscription.name.clone();
        let renew =
            wire::SubscriptionMemberRenew::new(name, member_id, member_epoch, work_id, lease_epoch);
        let renew = renew.with_lease_ticks(self.lease_ticks);
        self.subscription.client.call(&renew).await
    }

    async fn end_lease<O>(&mut self, request: &O) -> Result<()>
    where
        O: Operation<Response = SubscriptionMemberResponse>,
    {
        let had_to_rejoin = std::mem::replace(&mut self.must_rejoin, true);
        let call = self.subscription.client.request(request);
        let result = call.send_for_answer().await;
        self.must_rejoin = had_to_rejoin
            || result
                .as_ref()
                .map_or_else(Error::is_ambiguous, |answer| answer.after_lost_attempt);
        let is_ambiguous = self.must_rejoin;
        self.forget_stale_lease(result)
            .map_err(|error| error.with_ambiguity(is_ambiguous))?;
        self.held = None;
        Ok(())
    }

    fn forget_stale_lease<T>(&mut self, result: Result<T>) -> Result<T> {
        if result
            .as_ref()
            .is_err_and(|error| error.is(ErrorCode::LeaseStale))
        {
            self.held = None;
        }
        result
    }
}

fn granted(reply: &SubscriptionMemberResponse) -> Result<wire::Lease> {
    reply
        .lease
        .clone()
        .ok_or_else(|| Error::protocol("the reply grants no lease"))
}

/// Why a lease that the server granted would lose or repeat records.
fn check_grant(work: Work, reply: &SubscriptionMemberResponse) -> Option<Error> {
    if reply.lease.as_ref()?.key_window != work.key_window() {
        return Some(Error::new(
            ErrorKind::Unsupported,
            "the server has no key windows",
        ));
    }
    let clashes = |other: &Lease| {
        let is_rival = !other.is_expired() && other.grant.work_id != work.id();
        is_rival && (work == Work::All || other.work() == Work::All)
    };
    Membership::new(reply).leases.iter().any(clashes).then(|| {
        Error::new(
            ErrorKind::Conflict,
            "a lease on all records cannot share a Subscription with any other lease",
        )
    })
}

impl<K, V> fmt::Debug for Member<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member")
            .field("subscription", &self.subscription.name)
            .field("id", &self.id.0)
            .field("fencing_token", &self.fencing_token())
            .finish_non_exhaustive()
    }
}
