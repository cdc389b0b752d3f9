//! The operations that batches are made of, and what they do to an attempt.

use std::ops::Range;

use bytes::Bytes;
use whitewater_client::{Result, wire::limits};

use super::{
    attempt::Attempt,
    commit::{self, Key, MAX_COMMIT_BYTES},
};

/// Says, from a key's value, whether to write it and what.
pub(super) type Decide = Box<dyn Fn(Option<&Bytes>) -> Result<Option<Option<Bytes>>> + Send + Sync>;

pub(super) enum Op {
    Read(Key),
    Write(Key, Option<Bytes>),
    Update {
        key: Key,
        value_bytes: usize,
        decide: Decide,
    },
    DeleteRange {
        range: Range<Key>,
        max: usize,
    },
}

#[derive(Default)]
pub(super) struct Outcome {
    /// The value that was read.
    pub found: Option<Bytes>,
    /// How many keys were written.
    pub written: usize,
}

impl Op {
    /// The most of a commit that it can take, where that is known before it runs.
    fn size(&self) -> usize {
        match self {
            Self::Read(_) | Self::DeleteRange { .. } => 0,
            Self::Write(key, value) => commit::size([(key, value)]),
            Self::Update {
                key, value_bytes, ..
            } => key.write_size(*value_bytes),
        }
    }

    fn key_read(&self) -> Option<&Key> {
        match self {
            Self::Read(key) | Self::Update { key, .. } => Some(key),
            Self::Write(..) | Self::DeleteRange { .. } => None,
        }
    }
}

/// The first of `ops` whose writes fit one commit, unless a delete-range finds too much.
pub(super) fn likely_to_fit(ops: &[Op]) -> &[Op] {
    let mut size = 0;
    let first_too_many = ops.iter().position(|op| {
        size += op.size();
        size > MAX_COMMIT_BYTES
    });
    &ops[..first_too_many.map_or(ops.len(), |count| count.max(1))]
}

/// The writes that an unfinished round replaced. Dropping it puts them back, so that a round which
/// fails or is cancelled inside a transaction leaves no half of itself.
struct Undo<'a> {
    attempt: &'a mut Attempt,
    replaced: Vec<(Key, Option<Option<Bytes>>)>,
    /// The most of a commit that the round's writes take.
    size: usize,
}

impl Drop for Undo<'_> {
    fn drop(&mut self) {
        self.keep_only(0);
    }
}

impl Undo<'_> {
    fn keep_only(&mut self, writes: usize) {
        for (key, earlier) in self.replaced.drain(writes..).rev() {
            match earlier {
                Some(earlier) => self.attempt.writes.insert(key, earlier),
                None => self.attempt.writes.remove(&key),
            };
        }
    }

    fn write(&mut self, key: &Key, value: Option<Bytes>) {
        self.size += commit::size([(key, &value)]);
        let earlier = self.attempt.writes.insert(key.clone(), value);
        self.replaced.push((key.clone(), earlier));
    }

    async fn apply(&mut self, op: &Op) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        match op {
            Op::Read(key) => outcome.found = self.attempt.value(key),
            Op::Write(key, value) => self.write(key, value.clone()),
            Op::Update { key, decide, .. } => {
                outcome.found = self.attempt.value(key);
                if let Some(value) = decide(outcome.found.as_ref())? {
                    self.write(key, value);
                    outcome.written = 1;
                }
            }
            Op::DeleteRange { range, max } => {
                outcome.written = self.delete_range(range, *max).await?
            }
        }
        Ok(outcome)
    }

    async fn delete_range(&mut self, range: &Range<Key>, max: usize) -> Result<usize> {
        let (mut rest, mut count, mut size) = (range.clone(), 0, 0);
        while count < max && !rest.is_empty() {
            let wanted = max - count;
            let slice = self
                .attempt
                .slice(&rest, wanted.min(limits::MAX_QUERY_ROWS))
                .await?;
            let end = slice
                .rows
                .keys()
                .nth(wanted - 1)
                .map_or(slice.end, Key::successor);
            for key in slice.rows.into_keys().take(wanted) {
                size += key.write_size(0);
                commit::check_size(size).map_err(|error| {
                    error.with_context(format_args!("delete-range fits a maximum of {count} here"))
                })?;
                self.write(&key, None);
                count += 1;
            }
            self.attempt.use_range(rest.start..end.clone()).await?;
            rest.start = end;
        }
        Ok(count)
    }
}

/// Fetches what `ops` read, all at once, and applies them in order for as long as their writes fit
/// in `room` bytes. After an error none is applied.
pub(super) async fn apply(attempt: &mut Attempt, ops: &[Op], room: usize) -> Result<Vec<Outcome>> {
    let reads = ops.iter().filter_map(Op::key_read);
    attempt.load(reads.cloned().collect()).await?;

    let mut round = Undo {
        attempt,
        replaced: Vec::new(),
        size: 0,
    };
    let mut outcomes = Vec::with_capacity(ops.len());
    for op in ops {
        let writes_before = round.replaced.len();
        let outcome = round.apply(op).await?;
        if round.size > room && !outcomes.is_empty() {
            round.keep_only(writes_before);
            break;
        }
        outcomes.push(outcome);
    }
    round.replaced.clear();
    Ok(outcomes)
}
