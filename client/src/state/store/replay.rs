//! Works out what each journal entry did to the rows, as the server's row engine does.
//!
//! The journal also holds puts that changed nothing, and additions without their totals.

use std::collections::HashMap;

use bytes::Bytes;

use super::Totals;
use super::bounds::{self, Named};
use super::unique::can_claim;
use crate::state::values;
use crate::{Error, ErrorKind, Result, wire};

#[derive(Debug)]
pub(super) enum Effect {
    Put(Bytes, Bytes),
    Delete(Bytes),
    Clear,
}

/// As much of the rows as decides the effect of later entries.
#[derive(Default)]
pub(super) struct Replay {
    holders: HashMap<Named, Bytes>,
    claims: HashMap<Bytes, Vec<Named>>,
    totals: HashMap<Bytes, Totals>,
}

/// Whether the effect of `op` depends on earlier entries.
pub(super) fn needs_history(op: &wire::JournalOp) -> bool {
    match op {
        wire::JournalOp::PutRow(put) => put.named.iter().any(|named| named.unique),
        wire::JournalOp::AccumulateRows(_) => true,
        _ => false,
    }
}

impl Replay {
    pub fn apply(&mut self, op: wire::JournalOp) -> Result<Vec<Effect>> {
        Ok(match op {
            wire::JournalOp::PutRow(put) => self
                .put(put.key.0, put.payload.0, put.named)?
                .into_iter()
                .collect(),
            wire::JournalOp::DeleteRow(delete) => {
                self.forget(&delete.key);
                vec![Effect::Delete(delete.key.0)]
            }
            wire::JournalOp::ClearAll => {
                *self = Self::default();
                vec![Effect::Clear]
            }
            wire::JournalOp::AccumulateRows(accumulate) => self.accumulate(accumulate.entries)?,
            _ => return Err(unknown()),
        })
    }

    fn accumulate(&mut self, entries: Vec<wire::AccumulateEntry>) -> Result<Vec<Effect>> {
        let (mut seen, mut effects) = (Vec::new(), Vec::new());
        for entry in entries {
            let key = entry.key.0;
            if seen.contains(&key) {
                continue;
            }
            seen.push(key.clone());
            let before = self.totals.get(&key).copied().unwrap_or_default();
            let after = Totals {
                count: before.count.saturating_add(entry.count_delta),
                sum: before.sum.saturating_add(entry.sum_delta.into()),
            };
            effects.extend(self.put(key, after.to_bytes().into(), entry.named)?);
        }
        Ok(effects)
    }

    fn put(
        &mut self,
        key: Bytes,
        payload: Bytes,
        named: Vec<wire::JournalNamedValues>,
    ) -> Result<Option<Effect>> {
        let (mut all, mut claims) = (Vec::new(), Vec::new());
        for named in named {
            let tuple: Vec<_> = named
                .values
                .into_iter()
                .map(values::from_journal)
                .collect::<Option<_>>()
                .ok_or_else(unknown)?;
            if named.unique && can_claim(&tuple) {
                claims.push((named.name.clone(), tuple.clone()));
            }
            all.push((named.name, tuple));
        }
        let is_taken = |claim| self.holders.get(claim).is_some_and(|holder| *holder != key);
        if bounds::check_row(&key, &all).is_err() || claims.iter().any(is_taken) {
            return Ok(None);
        }
        self.forget(&key);
        if let Some(totals) = Totals::parse(&payload) {
            self.totals.insert(key.clone(), totals);
        }
        if !claims.is_empty() {
            self.holders
                .extend(claims.iter().map(|claim| (claim.clone(), key.clone())));
            self.claims.insert(key.clone(), claims);
        }
        Ok(Some(Effect::Put(key, payload)))
    }

    fn forget(&mut self, key: &[u8]) {
        self.totals.remove(key);
        for claim in self.claims.remove(key).unwrap_or_default() {
            self.holders.remove(&claim);
        }
    }
}

fn unknown() -> Error {
    Error::new(
        ErrorKind::Unsupported,
        "the store's journal holds a kind of write that this client does not know",
    )
}
