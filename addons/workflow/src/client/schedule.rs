//! Keeping schedules, and starting their instances.
//!
//! An instance's id follows from its schedule and time. So any worker may start it, and only then
//! moves the schedule on: a start that is repeated after a crash changes nothing.

use std::time::Duration;

use whitewater_client::{Error, ErrorKind, Result, Timestamp};

use super::Workflows;
use crate::context::json_len;
use crate::engine::{Schedules, not_registered};
use crate::limits::MAX_SCHEDULES_BYTES;
use crate::schedule::Schedule;
use crate::time::to_timestamp;

/// How many missed times one schedule makes up before the others have their turn.
const STARTS_PER_POLL: usize = 32;

impl Workflows {
    /// Adds a schedule, or replaces the one of its name. It fires while a worker or poller runs.
    ///
    /// A definition that was replaced before changes nothing; to go back to it,
    /// [`unschedule`](Self::unschedule) first.
    ///
    /// The next start stays unless the pattern or the zone changes. So every replica can call
    /// this as it starts, and it can be cancelled and called again.
    pub async fn schedule(&self, schedule: &Schedule) -> Result<()> {
        let fresh = schedule.beginning(to_timestamp(self.0.now()))?;
        if self.workflow(&fresh.workflow).await?.is_none() {
            return Err(not_registered(&fresh.workflow, None));
        }
        let put = |schedules: &mut Schedules| {
            let mut new = fresh.clone();
            if let Some(old) = schedules.get(&new.name) {
                new = old.replaced_by(new);
            }
            schedules.insert(new.name.clone(), new);
            match json_len(schedules) {
                ..=MAX_SCHEDULES_BYTES => Ok(()),
                size => Err(Error::invalid(format!(
                    "the schedules would have {size} bytes, and the limit is {MAX_SCHEDULES_BYTES}"
                ))),
            }
        };
        self.change_schedules(put).await.map(drop)
    }

    /// Removes a schedule, and says whether there was one. Its instances run on.
    ///
    /// It can be cancelled and called again.
    pub async fn unschedule(&self, name: &str) -> Result<bool> {
        self.change_schedules(|schedules| {
            schedules.remove(name);
            Ok(())
        })
        .await
    }

    /// Every schedule with its next start, by name. Cancelling is safe.
    pub async fn schedules(&self) -> Result<Vec<Schedule>> {
        Ok(self.0.catalog.schedules().await?.0.into_values().collect())
    }

    /// Starts what is due, and says whether anything was. One schedule's failure stops no other.
    pub(crate) async fn fire_schedules(&self) -> Result<bool> {
        let (catalog, now) = (&self.0.catalog, to_timestamp(self.0.now()));
        let polled = catalog.polled_schedules(self.0.now()).await?;
        if !polled
            .values()
            .any(|schedule| schedule.next.is_some_and(|next| next <= now))
        {
            return Ok(false);
        }
        let (before, version) = catalog.schedules().await?;
        let (mut schedules, mut result) = (before.clone(), Ok(()));
        for schedule in schedules.values_mut() {
            if let Err(error) = self.fire(schedule, now).await {
                result = Err(error.with_context(format!("the schedule `{}`", schedule.name)));
            }
        }
        // If a rival wrote first, the next poll finds what is left.
        let moved = schedules != before;
        if moved {
            catalog.replace_schedules(version, schedules).await?;
        }
        result.map(|()| moved)
    }

    async fn fire(&self, schedule: &mut Schedule, now: Timestamp) -> Result<()> {
        for _ in 0..STARTS_PER_POLL {
            let Some(time) = schedule.due(now)? else {
                break;
            };
            let (correlation_id, context) = schedule.run_at(time)?;
            let start = self
                .start(&schedule.workflow, &context)
                .correlation_id(correlation_id);
            let _ours_or_a_rivals = start.create(None).await?;
            schedule.next = schedule.after(time)?;
        }
        Ok(())
    }

    /// Whether `change` changed anything.
    async fn change_schedules(
        &self,
        change: impl Fn(&mut Schedules) -> Result<()>,
    ) -> Result<bool> {
        let mut backoff = self.0.backoff(None, Duration::from_millis(50));
        loop {
            let (before, version) = self.0.catalog.schedules().await?;
            let mut schedules = before.clone();
            change(&mut schedules)?;
            let changed = schedules != before;
            if !changed || self.0.catalog.replace_schedules(version, schedules).await? {
                return Ok(changed);
            }
            if !backoff.wait().await {
                return Err(Error::new(
                    ErrorKind::TimedOut,
                    "other writers of the schedules went first until the deadline",
                ));
            }
        }
    }
}
