//! Which wait takes which signal.

use std::collections::BTreeSet;

use whitewater_client::{Error, Result};

use super::state::{Signal, State};
use super::transition::{Draft, Effect};
use crate::context::Changes;
use crate::graph::Op;
use crate::history::{HistoryKind, Subject};
use crate::limits::REMEMBERED_SIGNALS;
use crate::text::{conflict, quoted_list};

impl Draft<'_> {
    pub fn signal(&mut self, id: &str, signal: &Signal, any_wait: bool) -> Result<Effect> {
        let name = &signal.name;
        if self.before.signal_ids.iter().any(|seen| seen == id) {
            return Ok(Effect::None);
        }
        if !self.workflow.signals().any(|awaited| awaited == name) {
            let (workflow, real) = (
                self.workflow.name(),
                quoted_list(BTreeSet::from_iter(self.workflow.signals())),
            );
            return Err(Error::invalid(format!(
                "`{workflow}` never waits for `{name}`; its signals: {real}"
            )));
        }
        if self.before.status.has_ended() {
            return Err(conflict(format!(
                "the instance has ended as {}",
                self.before.status
            )));
        }
        // Only a finally can still wait for it.
        if let Some(ending) = self
            .before
            .stopping
            .as_ref()
            .filter(|_| !self.workflow.has_finally())
        {
            return Err(conflict(format!("the instance is ending as {ending}")));
        }
        self.check_aim(signal, any_wait)?;
        let State {
            signals,
            signal_ids,
            ..
        } = &mut self.state;
        signals.push(signal.clone());
        signal_ids.push(id.to_owned());
        signal_ids.drain(..signal_ids.len().saturating_sub(REMEMBERED_SIGNALS));
        self.state
            .record(HistoryKind::Signalled, Subject::default(), name);
        Ok(Effect::Advance(format!("signal `{name}`")))
    }

    fn check_aim(&self, Signal { name, wait, .. }: &Signal, any_wait: bool) -> Result<()> {
        let count = self.before.waits.get(name).copied().unwrap_or_default();
        let Some(number) = *wait else {
            if count.missed == 0 || any_wait {
                return Ok(());
            }
            return Err(conflict(format!(
                "a wait for `{name}` ended without it, and this signal may be meant for that one; \
                 aim it with `for_wait`, or send it with `any_wait`"
            )));
        };
        if number == 0 || self.workflow.is_format_1() {
            return Err(Error::invalid(
                "waits are numbered from 1, and only in graphs of format 2",
            ));
        }
        let is_open = self.before.threads().any(|thread| {
            let op = self.workflow.op(thread.at);
            thread.wait_number == *wait
                && thread.halt.is_none()
                && matches!(op, Some(Op::Signal { name: awaited, .. }) if awaited == name)
        });
        let is_answered = self
            .before
            .signals
            .iter()
            .any(|kept| kept.name == *name && kept.wait == *wait);
        if is_answered || (number <= count.begun && !is_open) {
            return Err(conflict(format!(
                "wait {number} for `{name}` has ended, or has its signal"
            )));
        }
        Ok(())
    }
}

impl State {
    /// The new wait's number.
    pub(super) fn begin_wait(&mut self, name: &str) -> u32 {
        let count = self.waits.entry(name.to_owned()).or_default();
        count.begun = count.begun.saturating_add(1);
        count.begun
    }

    /// Format 1 counts no waits, and so misses none.
    pub(super) fn miss_wait(&mut self, name: &str) {
        if let Some(count) = self.waits.get_mut(name) {
            count.missed = count.missed.saturating_add(1);
        }
    }

    pub(super) fn reopen_wait(&mut self, name: &str) {
        if let Some(count) = self.waits.get_mut(name) {
            count.missed = count.missed.saturating_sub(1);
        }
    }

    /// The payload of the signal that is aimed at this wait, or else of the first that is at none.
    pub(super) fn take_signal(&mut self, name: &str, number: Option<u32>) -> Option<Changes> {
        let first = |wait| {
            self.signals
                .iter()
                .position(|signal| signal.name == name && signal.wait == wait)
        };
        let position = first(number).or_else(|| first(None))?;
        Some(Changes {
            set: self.signals.remove(position).payload,
            ..Changes::new()
        })
    }
}
