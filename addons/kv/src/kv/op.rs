//! The operations that batches are made of, and what they do to an attempt.

use std::{
    any::Any,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use bytes::Bytes;
use whitewater_client::{Error, ErrorKind, Result, runtime::panic_message, wire::limits};

use super::{
    attempt::Attempt,
    commit::{self, Key, MAX_COMMIT_BYTES, Writes},
};

/// Says, from a key's value, whether to write it and what.
pub(super) type Decide = Arc<dyn Fn(Option<&Bytes>) -> Result<Option<Option<Bytes>>> + Send + Sync>;

#[derive(Clone)]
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
    /// What is left of a delete-range that filled a commit.
    pub rest: Option<Op>,
    /// The result of a [chain](super::batch::Task::Chain).
    pub chained: Option<Box<dyn Any + Send>>,
}

impl Op {
    /// The most of a commit that it can take, where that is known before it runs.
    pub fn size(&self) -> usize {
        match self {
            Self::Read(_) | Self::DeleteRange { .. } => 0,
            Self::Write(key, value) => commit::size([(key, value)]),
            Self::Update {
                key, value_bytes, ..
            } => key.write_size(*value_bytes),
        }
    }

    pub fn key_read(&self) -> Option<&Key> {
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

/// The writes that a round has replaced, so that its operations see each other's. Dropping it puts
/// them back, and a round which fails or is cancelled leaves no half of itself.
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
                // It runs the user's codec, whose panic must not fail others in a shared commit.
                let decided = catch_unwind(AssertUnwindSafe(|| decide(outcome.found.as_ref())));
                let decided = decided.map_err(|panic| {
                    let message = format!("comparing values panicked: {}", panic_message(&*panic));
                    Error::new(ErrorKind::Codec, message)
                })?;
                if let Some(value) = decided? {
                    self.write(key, value);
                    outcome.written = 1;
                }
            }
            Op::DeleteRange { range, max } => return self.delete_range(range, *max).await,
        }
        Ok(outcome)
    }

    async fn delete_range(&mut self, range: &Range<Key>, max: usize) -> Result<Outcome> {
        let (mut rest, mut outcome, mut size) = (range.clone(), Outcome::default(), 0);
        while outcome.written < max && !rest.is_empty() {
            let wanted = max - outcome.written;
            let slice = self
                .attempt
                .slice(&rest, wanted.min(limits::MAX_QUERY_ROWS))
                .await?;
            let end = slice
                .rows
                .keys()
                .nth(wanted - 1)
                .map_or(slice.end, Key::successor);
            self.attempt.depend_on(rest.start..end.clone());
            for key in slice.rows.into_keys().take(wanted) {
                size += key.write_size(0);
                if size > MAX_COMMIT_BYTES {
                    outcome.rest = Some(Op::DeleteRange {
                        range: key..rest.end,
                        max: max - outcome.written,
                    });
                    return Ok(outcome);
                }
                self.write(&key, None);
                outcome.written += 1;
            }
            rest.start = end;
        }
        Ok(outcome)
    }
}

/// Fetches what `ops` read, all at once, and runs them in order for as long as their writes fit in
/// `room` bytes. It returns those writes, and leaves the attempt's own as they were.
///
/// A delete-range is left unfinished only if it comes first, and no commit would hold it.
pub(super) async fn apply(
    attempt: &mut Attempt,
    ops: &[Op],
    room: usize,
) -> Result<(Vec<Outcome>, Writes)> {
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
        let is_full = round.size > room || outcome.rest.is_some();
        if is_full && !outcomes.is_empty() {
            round.keep_only(writes_before);
        } else {
            outcomes.push(outcome);
        }
        if is_full {
            break;
        }
    }
    let written = round.replaced.iter();
    let writes = written.map(|(key, _)| (key.clone(), round.attempt.value(key)));
    Ok((outcomes, writes.collect()))
}
