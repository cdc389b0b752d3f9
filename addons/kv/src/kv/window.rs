//! The commits that the log held at one moment. Laid over the data rows, they are a snapshot.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use bytes::Bytes;

use super::commit::{Commit, Key};

/// Consecutive commits, oldest first.
#[derive(Clone, Debug, Default)]
pub(super) struct Window(VecDeque<Arc<Commit>>);

impl Window {
    pub fn oldest(&self) -> Option<&Arc<Commit>> {
        self.0.front()
    }

    pub fn newest(&self) -> Option<&Arc<Commit>> {
        self.0.back()
    }

    /// The number of the newest commit.
    pub fn head(&self) -> u64 {
        self.newest().map_or(0, |commit| commit.number)
    }

    /// A replica that has applied this has every data row that the window rests on.
    pub fn sequence(&self) -> u64 {
        self.newest().map_or(0, |commit| commit.sequence)
    }

    /// Whether it reaches back to the oldest commit that is still needed.
    pub fn is_whole(&self) -> bool {
        let ends = self.oldest().zip(self.newest());
        ends.is_none_or(|(oldest, newest)| oldest.number == newest.progress.oldest)
    }

    /// Whether it has every commit after `number`.
    pub fn reaches_back_to(&self, number: u64) -> bool {
        self.oldest()
            .is_none_or(|oldest| oldest.number <= number + 1)
    }

    pub fn get(&self, key: &Key) -> Option<&Option<Bytes>> {
        self.0
            .iter()
            .rev()
            .find_map(|commit| commit.writes.get(key))
    }

    /// Every write in `range`, oldest first.
    pub fn writes_in(&self, range: &Range<Key>) -> impl Iterator<Item = (&Key, &Option<Bytes>)> {
        self.0
            .iter()
            .flat_map(|commit| commit.writes.range(range.clone()))
    }

    /// The first part of `range`, in which no commit has more than `limit` writes.
    pub fn first_part(&self, range: &Range<Key>, limit: usize) -> Range<Key> {
        let mut part = range.clone();
        for commit in self.0.iter().filter(|commit| commit.writes.len() > limit) {
            if let Some((key, _)) = commit.writes.range(part.clone()).nth(limit.max(1)) {
                part.end = key.clone();
            }
        }
        part
    }

    pub fn commits_after(&self, number: u64) -> impl Iterator<Item = &Arc<Commit>> + Clone {
        self.0
            .range(self.0.partition_point(|commit| commit.number <= number)..)
    }

    /// Adds the newest commit. After a gap, the window begins again from it.
    pub fn push(&mut self, commit: Commit) {
        if commit.number != self.head() + 1 {
            self.0.clear();
        }
        let is_retired = |old: &mut Arc<Commit>| old.number < commit.progress.oldest;
        while self.0.pop_front_if(is_retired).is_some() {}
        self.0.push_back(Arc::new(commit));
    }
}
