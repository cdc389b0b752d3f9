//! Moves old commits' writes to data rows, a few before each new commit.
//!
//! A commit is due once the log's length in commits have followed it. Each of its writes that no
//! later commit supersedes then moves to a data row. While a large one drains, new commits take new
//! rows and the log grows; afterwards it shrinks by a row a commit.
//!
//! A [`Plan`] depends only on commits that are already decided, so all who try send the same writes
//! under the same ids. Every one of those ids is used before the next commit exists, so a slow or
//! resurrected writer is deduplicated, and cannot set a row back. That makes the rules of
//! [`Plan::after`] part of the stored format, except for `max_moves`, which each commit states.

use bytes::Bytes;
use whitewater_client::{Error, ErrorKind, Result, store::Written};

use super::{
    commit::{self, Key, Progress},
    log::BY_KEY,
    window::Window,
};
use crate::{
    arbiter,
    row::{self, Kind, Rows},
};

const MIN_MOVES: usize = 8;
/// Each this many overdue bytes add a move, so that a steady load cannot grow the log without bound.
const OVERDUE_BYTES_PER_MOVE: usize = 8 << 10;
/// Bounds the wait of a small write, however much a load has left overdue.
const MAX_MOVES_AFTER_SMALL_COMMIT: usize = 128;
/// No write takes less, so a large commit is allowed more moves than it adds.
const MIN_WRITE_BYTES: usize = 5;

/// What the commit that follows a window must do first, and then record.
pub(super) struct Plan {
    pub steps: Vec<Step>,
    pub slot: u64,
    pub progress: Progress,
}

/// One write, whose mutation id is that of its row at `version`.
pub(super) struct Step {
    row_key: Bytes,
    version: u64,
    /// `None` deletes the row.
    data: Option<(Key, Bytes)>,
}

impl Plan {
    /// For a commit whose writes take `size` bytes.
    pub fn after(window: &Window, length: u64, size: usize) -> Self {
        let number = window.head() + 1;
        let mut progress = window
            .newest()
            .map_or(NOTHING_RETIRED, |head| head.progress);
        let due = window.commits_after(0);
        let due = due.take_while(|commit| commit.number + length <= number);

        let (mut steps, mut freed) = (Vec::new(), Vec::new());
        'commits: for commit in due.clone().take(2) {
            for (key, value) in commit.writes.iter().skip(progress.keys_done.into()) {
                let mut later = window.commits_after(commit.number);
                if !later.any(|later| later.writes.contains_key(key)) {
                    if steps.len() == usize::from(progress.max_moves) {
                        break 'commits;
                    }
                    steps.push(Step {
                        row_key: key.row_key(),
                        version: commit.number,
                        data: value.clone().map(|value| (key.clone(), value)),
                    });
                }
                progress.keys_done = progress.keys_done.saturating_add(1);
            }
            freed.push(commit.slot);
            (progress.oldest, progress.keys_done) = (commit.number + 1, 0);
        }
        // Readers of this window still need a slot that is freed now, so it goes one commit later.
        steps.extend(progress.free_slot.map(|slot| Step {
            row_key: commit::slot_key(slot),
            version: number,
            data: None,
        }));
        progress.free_slot = freed.get(1).copied();

        let overdue: usize = due.skip(freed.len()).map(|due| due.record.len()).sum();
        let allowed = MAX_MOVES_AFTER_SMALL_COMMIT.max(size / MIN_WRITE_BYTES);
        let max_moves = allowed.min(MIN_MOVES + overdue / OVERDUE_BYTES_PER_MOVE);
        progress.max_moves = max_moves.try_into().unwrap_or(u16::MAX);
        let new_slot = if number == length { 0 } else { number };
        Self {
            steps,
            slot: freed.first().copied().unwrap_or(new_slot),
            progress,
        }
    }
}

const NOTHING_RETIRED: Progress = Progress {
    oldest: 1,
    keys_done: 0,
    max_moves: 0,
    free_slot: None,
};

impl Step {
    pub async fn write(&self, rows: &Rows) -> Result<Written> {
        let mut backoff = arbiter::backoff(rows, None);
        loop {
            let write = rows
                .write()
                .id(row::mutation_id(&self.row_key, self.version));
            let written = match &self.data {
                Some((key, value)) => {
                    let payload = row::encode(Kind::Data, Kind::Data.format(), self.version, value);
                    let write = write.named(BY_KEY.name(), key.listing());
                    write.put(&self.row_key, &payload).await
                }
                None => write.delete(&self.row_key).await,
            };
            match written {
                // All send the same bytes under this id, so it is an older server's "busy".
                Err(error) if error.is_conflict() && backoff.wait().await => {}
                // Whether this write was made has no bearing on the caller's own.
                Err(error) if error.is_conflict() || error.is_ambiguous() => {
                    let message = format!(
                        "the store {} took no write before the deadline, so this one was not made",
                        rows.name()
                    );
                    return Err(Error::new(ErrorKind::TimedOut, message).with_source(error));
                }
                written => return written,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        kv::commit::{Commit, Space, Writes},
        row::Stored,
    };

    const LENGTH: u64 = 32;

    /// Commits values of `value_bytes` at `keys`, and returns how many writes had to come first.
    fn commit(window: &mut Window, keys: std::ops::Range<u32>, value_bytes: usize) -> usize {
        let value = Some(Bytes::from(vec![0; value_bytes]));
        let keys = keys.map(|key| Key::new(Space::Values, &key.to_be_bytes()));
        let writes = Writes::from_iter(keys.map(|key| (key, value.clone())));
        let plan = Plan::after(window, LENGTH, commit::size(&writes));
        let row = Stored {
            format: Kind::Commit.format(),
            version: window.head() + 1,
            body: commit::encode(plan.progress, &[writes]),
            sequence: 0,
        };
        window.push(Commit::decode(plan.slot.to_string().as_bytes(), row, LENGTH).unwrap());
        plan.steps.len()
    }

    #[test]
    fn a_small_commit_pays_little_for_a_load_of_megabytes() {
        let mut window = Window::default();
        for load in 0..30 {
            commit(&mut window, load * 500..(load + 1) * 500, 100);
        }
        let steps = (0..100).map(|_| commit(&mut window, 0..1, 1));
        assert_eq!(steps.max(), Some(MAX_MOVES_AFTER_SMALL_COMMIT));
    }

    #[test]
    fn a_steady_load_of_new_keys_does_not_grow_the_log_without_bound() {
        let (mut window, mut lengths) = (Window::default(), Vec::new());
        for load in 0..400 {
            commit(&mut window, load * 150..(load + 1) * 150, 350);
            lengths.push(window.commits_after(0).count());
        }
        assert!(lengths[399] <= lengths[199] + 1, "{lengths:?}");
    }
}
