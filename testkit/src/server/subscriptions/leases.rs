//! Members, their leases, and the tick that stands in for time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::server::error::ApiError;
use crate::server::limits::{MAX_MEMBER_LEASES, MAX_SUBSCRIPTION_LEASES, MAX_SUBSCRIPTION_MEMBERS};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(super) struct Member {
    pub member_id: Uuid,
    pub member_epoch: u64,
}

/// What a request shows to prove that it holds a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Holder {
    pub work_id: Uuid,
    pub member_id: Uuid,
    pub member_epoch: u64,
    pub lease_epoch: u64,
}

impl Holder {
    fn member(&self) -> Member {
        Member {
            member_id: self.member_id,
            member_epoch: self.member_epoch,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Lease {
    #[serde(flatten)]
    pub holder: Holder,
    pub expires_at_tick: u64,
    pub exhausted_applied: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_window: Option<u8>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Refusal {
    Busy,
    Stale,
    Capacity,
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let (message, code) = match refusal {
            Refusal::Busy => ("the work or its key window has a live lease", "lease.busy"),
            Refusal::Stale => (
                "the member or its lease is stale, expired or gone",
                "lease.stale_lease",
            ),
            Refusal::Capacity => (
                "the table of members or of leases is full",
                "lease.capacity",
            ),
        };
        Self::conflict(message).with_code(code)
    }
}

#[derive(Debug, Default)]
pub(super) struct Leases {
    /// Rises with each grant, renewal and transfer, and with nothing else.
    pub tick: u64,
    /// The epoch of every member that has ever joined.
    pub members: BTreeMap<Uuid, u64>,
    /// By work id, expired ones included.
    pub by_work: BTreeMap<Uuid, Lease>,
}

impl Leases {
    pub fn join(&mut self, member_id: Uuid) -> Result<(), Refusal> {
        if self.members.len() >= MAX_SUBSCRIPTION_MEMBERS && !self.members.contains_key(&member_id)
        {
            return Err(Refusal::Capacity);
        }
        *self.members.entry(member_id).or_default() += 1;
        for lease in self
            .by_work
            .values_mut()
            .filter(|lease| lease.holder.member_id == member_id)
        {
            lease.expires_at_tick = self.tick;
        }
        Ok(())
    }

    pub fn claim(
        &mut self,
        member: Member,
        work_id: Uuid,
        ticks: u64,
        key_window: Option<u8>,
    ) -> Result<(), Refusal> {
        self.require_current(member)?;
        let contested = |lease: &&Lease| {
            lease.holder.work_id == work_id
                || (key_window.is_some() && lease.key_window == key_window)
        };
        if let Some(lease) = self.live_at(self.tick + 1).find(contested) {
            let own = (
                lease.holder.work_id,
                lease.holder.member(),
                lease.key_window,
            ) == (work_id, member, key_window);
            return if own { Ok(()) } else { Err(Refusal::Busy) };
        }
        if self.by_work.len() >= MAX_SUBSCRIPTION_LEASES && !self.by_work.contains_key(&work_id) {
            return Err(Refusal::Capacity);
        }
        self.grant(member, work_id, ticks, key_window)
    }

    pub fn renew(&mut self, holder: Holder, ticks: u64) -> Result<(), Refusal> {
        let tick = self.tick + 1;
        self.held_at(holder, tick)?.expires_at_tick = tick.saturating_add(ticks);
        self.tick = tick;
        Ok(())
    }

    /// Moves a lease, live or expired. `from` is its holder's member id and its epoch.
    pub fn transfer(
        &mut self,
        work_id: Uuid,
        from: (Uuid, u64),
        to: Member,
        ticks: u64,
    ) -> Result<(), Refusal> {
        self.require_current(to)?;
        let lease = *self.by_work.get(&work_id).ok_or(Refusal::Stale)?;
        if lease.holder.member() == to {
            return Ok(());
        }
        if (lease.holder.member_id, lease.holder.lease_epoch) != from {
            return Err(Refusal::Stale);
        }
        self.grant(to, work_id, ticks, lease.key_window)
    }

    pub fn release(&mut self, holder: Holder) -> Result<(), Refusal> {
        self.stored(holder)?;
        self.by_work.remove(&holder.work_id);
        Ok(())
    }

    /// The holder's lease, whether or not it has expired.
    pub fn stored(&mut self, holder: Holder) -> Result<&mut Lease, Refusal> {
        let lease = self.by_work.get_mut(&holder.work_id);
        lease
            .filter(|lease| lease.holder == holder)
            .ok_or(Refusal::Stale)
    }

    /// The holder's lease, if it has not expired.
    pub fn live(&mut self, holder: Holder) -> Result<&mut Lease, Refusal> {
        self.held_at(holder, self.tick)
    }

    /// For each of the 256 key windows, whether a windowed lease covers it: its own, and its
    /// share of those that nobody has claimed.
    pub fn coverage(&self, work_id: Uuid) -> [bool; 256] {
        let windowed: Vec<_> = self
            .live_at(self.tick)
            .filter(|lease| lease.key_window.is_some())
            .collect();
        std::array::from_fn(|window| {
            let claimant = windowed
                .iter()
                .find(|lease| lease.key_window.map(usize::from) == Some(window));
            let owner = claimant.or_else(|| windowed.get(window.checked_rem(windowed.len())?));
            owner.is_some_and(|lease| lease.holder.work_id == work_id)
        })
    }

    fn held_at(&mut self, holder: Holder, tick: u64) -> Result<&mut Lease, Refusal> {
        Some(self.stored(holder)?)
            .filter(|lease| tick < lease.expires_at_tick)
            .ok_or(Refusal::Stale)
    }

    fn live_at(&self, tick: u64) -> impl Iterator<Item = &Lease> {
        self.by_work
            .values()
            .filter(move |lease| tick < lease.expires_at_tick)
    }

    fn require_current(&self, member: Member) -> Result<(), Refusal> {
        let current = self.members.get(&member.member_id) == Some(&member.member_epoch);
        current.then_some(()).ok_or(Refusal::Stale)
    }

    fn grant(
        &mut self,
        member: Member,
        work_id: Uuid,
        ticks: u64,
        key_window: Option<u8>,
    ) -> Result<(), Refusal> {
        let held = self
            .live_at(self.tick + 1)
            .filter(|lease| lease.holder.member() == member);
        if held.count() >= MAX_MEMBER_LEASES {
            return Err(Refusal::Capacity);
        }
        self.tick += 1;
        let lease_epoch = self
            .by_work
            .get(&work_id)
            .map_or(1, |earlier| earlier.holder.lease_epoch + 1);
        let Member {
            member_id,
            member_epoch,
        } = member;
        let lease = Lease {
            holder: Holder {
                work_id,
                member_id,
                member_epoch,
                lease_epoch,
            },
            expires_at_tick: self.tick.saturating_add(ticks),
            exhausted_applied: false,
            key_window,
        };
        self.by_work.insert(work_id, lease);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(leases: &mut Leases, number: u128) -> Member {
        let member_id = Uuid::from_u128(number);
        leases.join(member_id).unwrap();
        Member {
            member_id,
            member_epoch: 1,
        }
    }

    #[test]
    fn each_table_has_its_limit() {
        let mut leases = Leases::default();
        let members: Vec<_> = (0..1024)
            .map(|number| joined(&mut leases, number))
            .collect();
        std::assert_matches!(leases.join(Uuid::max()), Err(Refusal::Capacity));
        let mut claim =
            |member: usize, work| leases.claim(members[member], Uuid::from_u128(work), 600, None);
        for work in 0..32 {
            claim(0, work).unwrap();
        }
        std::assert_matches!(claim(0, 32), Err(Refusal::Capacity));
        for work in 32..256 {
            claim(work as usize, work).unwrap();
        }
        std::assert_matches!(claim(1, 256), Err(Refusal::Capacity));
    }

    #[test]
    fn unclaimed_windows_are_dealt_out_in_work_id_order() {
        let mut leases = Leases::default();
        let member = joined(&mut leases, 1);
        let [first, second] = [1, 2].map(Uuid::from_u128);
        leases.claim(member, second, 30, Some(2)).unwrap();
        assert_eq!(leases.coverage(second), [true; 256]);
        leases.claim(member, first, 30, Some(3)).unwrap();
        assert_eq!(
            leases.coverage(first)[..6],
            [true, false, false, true, true, false]
        );
        assert_eq!(
            leases.coverage(second),
            leases.coverage(first).map(|covered| !covered)
        );
    }
}
