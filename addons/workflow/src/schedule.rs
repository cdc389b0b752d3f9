//! When a schedule starts its workflow.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use whitewater_client::{Error, Result, Timestamp};

use crate::context::{Context, Data, check_context, to_context};
use crate::id::fingerprint;
use crate::limits::MAX_NAME_BYTES;
use crate::text::check_name;
use crate::time::{from_timestamp, to_timestamp};

/// The key at which each instance finds the time that it was started for.
const TIME_KEY: &str = "scheduled_at";
const REMEMBERED_DEFINITIONS: usize = 16;

/// Starts a workflow at each time that a cron pattern names, once, however many workers run.
///
/// Each instance's context has that time at `scheduled_at`, as RFC 3339 text, and its correlation
/// id is `<name>@<time>`. Runs may overlap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Schedule {
    /// Identifies it within its Domain.
    pub name: String,
    /// Five fields, from the minute to the weekday. With six, the first is the second.
    pub cron: String,
    /// The IANA name of the zone in which the pattern is read.
    pub time_zone: String,
    /// The workflow, which starts in its latest version.
    pub workflow: String,
    /// See [`skip_missed`](Self::skip_missed).
    pub skips_missed: bool,
    /// The next start, in a schedule that [`Workflows::schedules`](crate::Workflows::schedules) gave.
    pub next: Option<Timestamp>,
    context: Context,
    /// Fingerprints of the definitions that this one replaced, the latest last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    replaced: Vec<String>,
}

impl Schedule {
    /// A schedule in UTC, whose instances start with nothing but their time in the context.
    pub fn new(
        name: impl Into<String>,
        cron: impl Into<String>,
        workflow: impl Into<String>,
    ) -> Self {
        Self {
            name: name.into(),
            cron: cron.into(),
            time_zone: "UTC".into(),
            workflow: workflow.into(),
            skips_missed: false,
            next: None,
            context: Context::new(),
            replaced: Vec::new(),
        }
    }

    /// Sets the time zone, such as `Europe/London`. When the clocks change, a fixed time of day
    /// that is skipped runs just after the gap, and one that is repeated runs once.
    pub fn time_zone(self, time_zone: impl Into<String>) -> Self {
        Self {
            time_zone: time_zone.into(),
            ..self
        }
    }

    /// Sets the context that each instance starts with.
    pub fn context(self, context: &impl Data) -> Result<Self> {
        Ok(Self {
            context: to_context(context)?,
            ..self
        })
    }

    /// Of the times that pass while no worker runs, starts only the last. By default all start.
    pub fn skip_missed(self) -> Self {
        Self {
            skips_missed: true,
            ..self
        }
    }

    /// Checks the schedule, and gives it its first start after `now`.
    pub(crate) fn beginning(&self, now: Timestamp) -> Result<Self> {
        check_name("schedule's name", &self.name, MAX_NAME_BYTES).map_err(Error::invalid)?;
        check_context(&self.run_at(now)?.1).map_err(Error::invalid)?;
        let next = self.after(now)?.ok_or_else(|| {
            Error::invalid(format!(
                "the cron pattern `{}` names no time to come",
                self.cron
            ))
        })?;
        Ok(Self {
            next: Some(next),
            ..self.clone()
        })
    }

    /// What stands once `new` is offered. An old replica that restarts must roll nothing back.
    pub(crate) fn replaced_by(&self, mut new: Self) -> Self {
        let (current, offered) = (self.fingerprint(), new.fingerprint());
        if offered == current {
            return self.clone();
        }
        if self.replaced.contains(&offered) {
            tracing::warn!(
                schedule = self.name,
                "a later definition of the schedule stays; to go back, unschedule it first"
            );
            return self.clone();
        }
        if (&self.cron, &self.time_zone) == (&new.cron, &new.time_zone) {
            new.next = self.next;
        }
        let forgotten = (self.replaced.len() + 1).saturating_sub(REMEMBERED_DEFINITIONS);
        new.replaced = [&self.replaced[forgotten..], &[current]].concat();
        new
    }

    fn fingerprint(&self) -> String {
        let Self {
            cron,
            time_zone,
            workflow,
            skips_missed,
            context,
            ..
        } = self;
        let mut definition = serde_json::json!([cron, time_zone, workflow, skips_missed, context]);
        definition.sort_all_objects();
        fingerprint("schedule", &[definition.to_string().as_bytes()])
    }

    /// The time to start an instance for, if one is due.
    pub(crate) fn due(&self, now: Timestamp) -> Result<Option<Timestamp>> {
        let due = self.next.filter(|next| *next <= now);
        if due.is_none() || !self.skips_missed {
            return Ok(due);
        }
        let last = self
            .pattern()?
            .find_previous_occurrence(&self.zoned(now)?, true);
        Ok(due.max(last.ok().and_then(instant)))
    }

    /// Each start follows from the one before, never from the clock, so that none drifts.
    pub(crate) fn after(&self, time: Timestamp) -> Result<Option<Timestamp>> {
        let next = self
            .pattern()?
            .find_next_occurrence(&self.zoned(time)?, false);
        Ok(next.ok().and_then(instant))
    }

    /// The correlation id and the context of the instance for `time`.
    pub(crate) fn run_at(&self, time: Timestamp) -> Result<(String, Context)> {
        let (time, mut context) = (
            self.zoned(time)?.timestamp().to_string(),
            self.context.clone(),
        );
        let correlation_id = format!("{}@{time}", self.name);
        context.insert(TIME_KEY.into(), time.into());
        Ok((correlation_id, context))
    }

    fn pattern(&self) -> Result<Cron> {
        check_name(
            "cron pattern",
            self.cron.trim().replace('\t', " ").as_str(),
            MAX_NAME_BYTES,
        )
        .map_err(Error::invalid)?;
        let parser = CronParser::builder()
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        parser.parse(&self.cron).map_err(|error| {
            Error::invalid(format!(
                "the cron pattern `{}` is not valid: {error}",
                self.cron
            ))
        })
    }

    /// To the whole second, as patterns are.
    fn zoned(&self, time: Timestamp) -> Result<ZonedDateTime> {
        let invalid =
            |error: jiff::Error| Error::invalid(format!("the schedule `{}`: {error}", self.name));
        let zone = TimeZone::get(self.time_zone.trim()).map_err(invalid)?;
        let time = jiff::Timestamp::from_second((from_timestamp(time) / 1_000).cast_signed());
        Ok(time.map_err(invalid)?.to_zoned_datetime(zone))
    }
}

/// `None` past the last time that a `Timestamp` holds.
fn instant(time: ZonedDateTime) -> Option<Timestamp> {
    let time = to_timestamp(time.timestamp().as_millisecond().try_into().ok()?);
    (time.as_nanos() < i64::MAX).then_some(time)
}
