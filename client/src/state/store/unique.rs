//! Finds out whether a put won its unique keys. The server answers 200 either way.

use bytes::Bytes;

use super::StoreRef;
use super::bounds::Named;
use super::query::Selection;
use super::read::Floor;
use crate::codec::NamedKeyDef;
use crate::state::rows::ShownKey;
use crate::{Error, ErrorKind, Result, Value};

/// The named values of a put that a unique key could take.
pub(super) struct Claims {
    key: Bytes,
    named: Vec<Named>,
    declared: Vec<NamedKeyDef>,
}

pub(super) fn can_claim(tuple: &[Value]) -> bool {
    !tuple.contains(&Value::Null)
}

impl Claims {
    pub fn of(key: Bytes, mut named: Vec<Named>, declared: Vec<NamedKeyDef>) -> Option<Self> {
        named.retain(|(_, tuple)| can_claim(tuple));
        (!named.is_empty()).then_some(Self {
            key,
            named,
            declared,
        })
    }
}

impl StoreRef {
    /// Checks the put that this client has just completed.
    pub(super) async fn check_claims(&self, claims: &Claims, sequence: u64) -> Result<()> {
        let (key, store) = (ShownKey(&claims.key), &self.name);
        let unknown = |why| {
            let message = format!(
                "it is unknown whether the put of `{key}` in {store} won its unique keys: {why}"
            );
            Error::new(ErrorKind::Ambiguous, message)
        };
        match self.verdict(claims, sequence).await {
            Ok(Verdict::Won) => Ok(()),
            Ok(Verdict::Lost(to)) => {
                let message =
                    format!("the put of `{key}` in {store} changed nothing, because {to}");
                Err(Error::new(ErrorKind::Conflict, message))
            }
            Ok(Verdict::Overwritten) => Err(unknown(
                "the row was written again before it could be checked",
            )),
            Err(cause) => Err(unknown("the store could not be read").with_source(cause)),
        }
    }

    async fn verdict(&self, claims: &Claims, sequence: u64) -> Result<Verdict> {
        // The store's definition decides what is unique. Without it the handle's word is taken, and
        // a key that the handle does not declare may be either.
        let store_id = self.shared.last_write.lock().store_id;
        let defined = self.defined_keys(store_id).await?;
        let is_unique = |(name, _): &Named| match &defined {
            Some(keys) => Some(keys.iter().any(|key| key.unique && key.name == *name)),
            None => Some(claims.declared.iter().find(|key| key.name == name)?.unique),
        };
        if claims
            .named
            .iter()
            .all(|named| is_unique(named) == Some(false))
        {
            return Ok(Verdict::Won);
        }
        let floor = Floor::at(sequence);
        let row = self.lookup(claims.key.clone(), floor).await?;
        if row.sequence == Some(sequence) {
            return Ok(Verdict::Won);
        }
        for (name, tuple) in claims
            .named
            .iter()
            .filter(|named| is_unique(named) == Some(true))
        {
            let (_, holders) = self
                .select(name, &Selection::Equal(tuple.clone()), 1, floor)
                .await?;
            // A row that has not changed since before the put held the value at the time.
            if let Some(holder) = holders
                .rows
                .iter()
                .find(|row| row.key != claims.key && row.sequence < sequence)
            {
                let holder = ShownKey(&holder.key);
                return Ok(Verdict::Lost(format!(
                    "the row `{holder}` holds that value of the unique key `{name}`"
                )));
            }
        }
        let untouched = row
            .sequence
            .map_or(row.freshness.committed == sequence, |last| last < sequence);
        Ok(if untouched {
            Verdict::Lost("another row held one of its unique values".into())
        } else {
            Verdict::Overwritten
        })
    }
}

enum Verdict {
    Won,
    Lost(String),
    Overwritten,
}
