//! Finds out whether a put won its unique keys. The server answers 200 either way.

use bytes::Bytes;

use super::bounds::Named;
use super::query::Selection;
use super::read::Floor;
use super::{ShownKey, StoreRef};
use crate::{Error, ErrorKind, NamedKeyDef, Result, Value};

/// The unique values that a put needs.
pub(super) struct Claims {
    key: Bytes,
    named: Vec<Named>,
}

pub(super) fn can_claim(tuple: &[Value]) -> bool {
    !tuple.contains(&Value::Null)
}

impl StoreRef {
    pub(super) async fn unique_claims(
        &self,
        key: Bytes,
        mut named: Vec<Named>,
        declared: &[NamedKeyDef],
    ) -> Result<Option<Claims>> {
        named.retain(|(_, tuple)| can_claim(tuple));
        if named.is_empty() {
            return Ok(None);
        }
        // The store's definition decides what is unique, whatever this handle believes.
        let describe = async || match self.describe().await {
            Ok(store) => Ok(super::define::unique_names(&store)),
            // A key that may only write cannot look.
            Err(error) if error.is_unauthorized() => Ok(Vec::new()),
            Err(error) => Err(error.with_ambiguity(false)),
        };
        let unique = self.shared.unique_keys.get_or_try_init(describe).await?;
        named.retain(|(name, _)| {
            unique.contains(name) || declared.iter().any(|key| key.unique && key.name == name)
        });
        Ok(Some(Claims { key, named }).filter(|claims| !claims.named.is_empty()))
    }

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
            Err(cause) => Err(unknown("the row could not be read").with_source(cause)),
        }
    }

    async fn verdict(&self, claims: &Claims, sequence: u64) -> Result<Verdict> {
        let floor = Floor::at(sequence);
        let row = self.lookup(claims.key.clone(), floor).await?;
        if row.sequence == Some(sequence) {
            return Ok(Verdict::Won);
        }
        for (name, tuple) in &claims.named {
            let holders = self
                .get_by(name, &Selection::Equal(tuple.clone()), 1, floor)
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
