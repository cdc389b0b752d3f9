//! Works out where each known file is now, and which files are new.
//!
//! A rename keeps a file's inode. A copy-and-truncate moves its content to another inode, and
//! leaves a new file in the old one. An editor puts nearly the same content in a new inode. So a
//! file is looked for by inode, then among the copies of its log, and then by its lines at its
//! old path.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::sync::Arc;

use whitewater_client::Result;

use super::checkpoint::Progress;
use super::lines::{Format, Input, LineReader};
use super::listing::{Found, Listing, rotated_from};
use super::snapshot::{FileId, Snapshot};
use super::tracker::Tracked;
use crate::stored::io_error;

/// Less content than this is no proof that two files are one: each day's log may begin with it.
const DISTINCTIVE_BYTES: u64 = 1024;

/// A file that is named by the source, has a known inode, or is named as a rotation.
pub(super) struct Candidate {
    pub found: Found,
    /// The log that it is named as a rotation of.
    pub log: Option<String>,
    pub snapshot: Snapshot,
    pub role: Role,
    /// A copy of it that awaits its truncation.
    pub copy: Option<FileId>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Unclaimed,
    Known,
    /// It was written and rotated since the last look at its log.
    MissedRotation,
    /// Its lines are still in its log.
    PendingCopy,
}

/// Where a known file has been found.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    pub candidate: usize,
    /// Set if the position was found by reading the lines before it.
    pub verified: Option<Progress>,
}

pub(super) struct Matching<'a> {
    known: &'a [Tracked],
    format: Format,
    pub candidates: Vec<Candidate>,
    /// For each of `known`.
    pub placements: Vec<Option<Placement>>,
    by_key: HashMap<String, usize>,
}

/// The files of `listing` that may matter, and the log that each is a rotation of.
fn relevant<'a>(listing: &'a Listing, known: &[Tracked]) -> Vec<(&'a Found, Option<&'a str>)> {
    let listed = listing.files.iter().filter(|it| it.listed_as.is_some());
    let wanted = known.iter().filter(|it| it.is_wanted);
    let logs: HashSet<&str> = (listed.map(|it| &*it.key))
        .chain(wanted.clone().map(Tracked::log))
        .collect();
    let ids: HashSet<_> = wanted.filter_map(Tracked::file_id).collect();
    let files = listing.files.iter();
    (files.map(|found| (found, rotated_from(&found.key, &logs))))
        .filter(|(found, log)| {
            let is_known = ids.contains(&found.stat.id) && !found.is_backup();
            found.listed_as.is_some() || log.is_some() || is_known
        })
        .collect()
}

impl Found {
    /// What `look` makes of the file, unless its name has passed to another since the listing.
    pub fn with_file<T>(&self, look: impl FnOnce(&File) -> io::Result<T>) -> Result<Option<T>> {
        let looked = self
            .open()
            .and_then(|file| file.map(|it| look(&it)).transpose());
        looked.map_err(|cause| io_error("read", &self.path, cause))
    }

    pub fn open(&self) -> io::Result<Option<File>> {
        let file = match File::open(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let is_same = super::snapshot::Stat::of(&file.metadata()?).id == self.stat.id;
        Ok(is_same.then_some(file))
    }

    fn begins_with(&self, snapshot: &Snapshot) -> Result<bool> {
        Ok(self.with_file(|file| snapshot.is_prefix_of(file))? == Some(true))
    }
}

impl<'a> Matching<'a> {
    pub fn run(listing: &Listing, known: &'a [Tracked], format: Format) -> Result<Self> {
        let mut matching = Self {
            known,
            format,
            candidates: Vec::new(),
            placements: vec![None; known.len()],
            by_key: HashMap::new(),
        };
        matching.take_snapshots(listing)?;
        matching.match_inodes()?;
        matching.match_version_1()?;
        matching.match_copies()?;
        matching.match_paths()?;
        Ok(matching)
    }

    /// Whether no rotation has got in the way, judged by a listing that was made afterwards.
    pub fn is_consistent_with(&self, later: &Listing) -> Result<bool> {
        let ids: HashSet<_> = self.known.iter().filter_map(Tracked::file_id).collect();
        let inodes: HashSet<_> = (self.candidates.iter())
            .map(|it| (it.found.device, it.found.stat.id))
            .collect();
        for (found, log) in relevant(later, self.known) {
            let earlier = self.by_key.get(&found.key).map(|it| &self.candidates[*it]);
            let holds = match earlier.filter(|it| it.found.stat.id == found.stat.id) {
                Some(it) => it.snapshot.stat == found.stat || found.begins_with(&it.snapshot)?,
                None if earlier.is_some() => false,
                None => {
                    let is_new = log.is_none() && !ids.contains(&found.stat.id);
                    let is_link =
                        || self.is_link(found) && inodes.contains(&(found.device, found.stat.id));
                    is_new || is_link() || self.is_ignored(found, log)
                }
            };
            if !holds {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether a candidate of another name is this very file, and still has that name.
    fn is_link(&self, found: &Found) -> bool {
        let mut others = self.candidates.iter().map(|it| &it.found);
        others.any(|it| it.stat.id == found.stat.id && matches!(it.open(), Ok(Some(_))))
    }

    /// Whether this is a rotation that cannot hold a line for us. It need not even be readable.
    fn is_ignored(&self, found: &Found, log: Option<&str>) -> bool {
        let (None, Some(log)) = (&found.listed_as, log) else {
            return false;
        };
        let id = Some(found.stat.id);
        let mut family = self.known.iter().filter(|it| it.log() == log);
        let may_be_known = family.any(|it| {
            let is_at_its_path = it.entry.path == found.key;
            it.entry.seen.is_none() || is_at_its_path || it.file_id() == id || it.entry.copy == id
        });
        let is_recent = self
            .last_look(log)
            .is_some_and(|it| found.stat.modified >= it);
        found.is_compressed() || !(may_be_known || is_recent)
    }

    fn take_snapshots(&mut self, listing: &Listing) -> Result<()> {
        let seen = self.known.iter().filter_map(|it| it.entry.seen);
        let seen: HashMap<_, _> = seen.map(|it| (it.stat.id, it)).collect();
        let (mut files, mut inodes) = (relevant(listing, self.known), HashSet::new());
        files.retain(|(found, log)| {
            let is_first_name =
                found.stat.id.inode == 0 || inodes.insert((found.device, found.stat.id));
            is_first_name && !self.is_ignored(found, *log)
        });
        // Logs come first: if one is found truncated, its copy is complete by then.
        let mut snapshots = vec![None; files.len()];
        for takes_rotations in [false, true] {
            for ((found, log), snapshot) in files.iter().zip(&mut snapshots) {
                if log.is_some() == takes_rotations {
                    *snapshot = match seen.get(&found.stat.id) {
                        Some(seen) if seen.stat == found.stat => Some(*seen),
                        _ => found.with_file(Snapshot::take)?,
                    };
                }
            }
        }
        for ((found, log), snapshot) in files.into_iter().zip(snapshots) {
            if let Some(snapshot) = snapshot {
                self.by_key.insert(found.key.clone(), self.candidates.len());
                self.candidates.push(Candidate {
                    found: found.clone(),
                    log: log.map(str::to_owned),
                    snapshot,
                    role: Role::Unclaimed,
                    copy: None,
                });
            }
        }
        Ok(())
    }

    fn place(&mut self, file: usize, candidate: usize, verified: Option<Progress>) {
        let placement = Placement {
            candidate,
            verified,
        };
        if let Some(earlier) = self.placements[file].replace(placement) {
            self.candidates[earlier.candidate].role = Role::Unclaimed;
        }
        self.candidates[candidate].role = Role::Known;
    }

    fn unclaimed_at(&self, key: &str) -> Option<usize> {
        let index = *self.by_key.get(key)?;
        (self.candidates[index].role == Role::Unclaimed).then_some(index)
    }

    fn verify(&self, file: &Tracked, candidate: usize) -> Result<Option<Progress>> {
        Ok(self.read_up_to(file, candidate)?.map(|it| it.progress()))
    }

    /// Reads the candidate up to the file's position, if it has the same lines.
    fn read_up_to(&self, file: &Tracked, candidate: usize) -> Result<Option<LineReader>> {
        let Candidate {
            found, snapshot, ..
        } = &self.candidates[candidate];
        let opened = found
            .open()
            .map_err(|cause| io_error("read", &found.path, cause))?;
        let Some(opened) = opened else {
            return Ok(None);
        };
        let input = Arc::new(Input::new(found.path.clone(), file.entry.id));
        let mut reader = LineReader::new(input, self.format, Arc::new(opened), Some(*snapshot));
        Ok(reader.resume(&file.read.position.into())?.then_some(reader))
    }

    fn match_inodes(&mut self) -> Result<()> {
        let mut by_id = HashMap::<_, Vec<_>>::new();
        for (index, candidate) in self.candidates.iter().enumerate() {
            by_id
                .entry(candidate.snapshot.stat.id)
                .or_default()
                .push(index);
        }
        for (index, file) in self.known.iter().enumerate() {
            let Some(seen) = file.entry.seen.filter(|_| file.may_return) else {
                continue;
            };
            for &candidate in by_id.get(&seen.stat.id).into_iter().flatten() {
                let Candidate {
                    found,
                    snapshot,
                    role,
                    ..
                } = &self.candidates[candidate];
                if *role != Role::Unclaimed || !(*snapshot == seen || found.begins_with(&seen)?) {
                    continue;
                }
                // A file that was written to and has not grown may have changed in its middle.
                let is_edited = *snapshot != seen && snapshot.stat.length == seen.stat.length;
                let verified = match is_edited || file.read.mark.is_none() {
                    true => match self.verify(file, candidate)? {
                        None => continue,
                        verified => verified,
                    },
                    false => None,
                };
                self.place(index, candidate, verified);
                break;
            }
        }
        Ok(())
    }

    /// Version 1 has only a file's path and lines. They may have been rotated since.
    fn match_version_1(&mut self) -> Result<()> {
        let files = self.known.iter().enumerate();
        let files = files.filter(|(_, it)| it.is_wanted && it.entry.seen.is_none());
        for (index, file) in files.clone() {
            if let Some(candidate) = self.unclaimed_at(&file.entry.path)
                && let verified @ Some(_) = self.verify(file, candidate)?
            {
                self.place(index, candidate, verified);
            }
        }
        for (index, file) in files.filter(|(_, it)| it.read.position.events > 0) {
            let at_path = self.by_key.get(&file.entry.path);
            let log = at_path.and_then(|it| self.candidates[*it].log.clone());
            for candidate in self
                .rotations_of(log.as_ref().unwrap_or(&file.entry.path))
                .into_iter()
                .rev()
            {
                if self.placements[index].is_none()
                    && let Ok(verified @ Some(_)) = self.verify(file, candidate)
                {
                    self.place(index, candidate, verified);
                }
            }
        }
        Ok(())
    }

    /// Those that no file has claimed, oldest first.
    fn rotations_of(&self, log: &str) -> Vec<usize> {
        let is_rotation =
            |it: &Candidate| it.role == Role::Unclaimed && it.log.as_deref() == Some(log);
        let mut rotations = Vec::from_iter(
            (0..self.candidates.len()).filter(|it| is_rotation(&self.candidates[*it])),
        );
        rotations.sort_by_key(|it| self.candidates[*it].snapshot.stat.modified);
        rotations
    }

    /// The known file that was last seen at the path `log` itself.
    fn current_file_of(&self, log: &str) -> Option<usize> {
        (self.known.iter()).position(|it| it.entry.rotated_from.is_none() && it.entry.path == log)
    }

    /// When the log had last been written to, as of the last look. Later rotations are not older.
    fn last_look(&self, log: &str) -> Option<i64> {
        let modified = |index: usize| {
            let found_now = self.placements[index].map(|it| self.candidates[it.candidate].snapshot);
            Some(self.known[index].entry.seen.or(found_now)?.stat.modified)
        };
        let family = (0..self.known.len()).filter(|it| self.known[*it].log() == log);
        (self.current_file_of(log)).map_or_else(|| family.filter_map(modified).max(), modified)
    }

    fn match_copies(&mut self) -> Result<()> {
        let unclaimed = self
            .candidates
            .iter()
            .filter(|it| it.role == Role::Unclaimed);
        let logs: HashSet<_> = unclaimed.filter_map(|it| it.log.clone()).collect();
        for log in logs {
            let Some(last_look) = self.last_look(&log) else {
                continue;
            };
            let current = self.current_file_of(&log);
            let placed = |this: &Self| Some(this.placements[current?]?.candidate);
            // The log's file may have been renamed since a copy was made of it.
            let originals = [self.by_key.get(&log).copied(), placed(self)];
            let mut complete = Vec::new();
            for index in self.rotations_of(&log) {
                let snapshot = self.candidates[index].snapshot;
                let mut is_pending = snapshot.stat.length == 0;
                for original in originals.into_iter().flatten() {
                    let original = &mut self.candidates[original];
                    // A later log may repeat a renamed one, but only once that has been left.
                    let stat = original.snapshot.stat;
                    let may_be_copy = original.found.key == log
                        || (snapshot.stat.length < stat.length
                            && snapshot.stat.id.created <= Some(stat.modified));
                    if !is_pending
                        && may_be_copy
                        && snapshot.stat.id.created >= original.snapshot.stat.id.created
                        && original.found.begins_with(&snapshot)?
                    {
                        (original.copy, is_pending) = (Some(snapshot.stat.id), true);
                    }
                }
                match is_pending {
                    true => self.candidates[index].role = Role::PendingCopy,
                    false => complete.push(index),
                }
            }
            let is_recent = |it: &Candidate| it.snapshot.stat.modified >= last_look;
            let recent = Vec::from_iter(
                complete
                    .iter()
                    .copied()
                    .filter(|it| is_recent(&self.candidates[*it])),
            );
            if let Some(file) = current
                && let Some(copy) = self.copy_of(file, &recent, &complete)?
            {
                self.place(file, copy, None);
            }
            // If the log has stayed as it was, a file that was made since is no rotation of it.
            let had_content = current
                .and_then(|it| self.known[it].entry.seen)
                .is_some_and(|it| it.stat.length > 0);
            let unrotated = originals[0].filter(|it| had_content && placed(self) == Some(*it));
            let created = unrotated.map(|it| self.candidates[it].snapshot.stat.id.created);
            for index in recent {
                let candidate = &mut self.candidates[index];
                if candidate.role == Role::Unclaimed
                    && created.is_none_or(|it| candidate.snapshot.stat.id.created <= it)
                {
                    candidate.role = Role::MissedRotation;
                }
            }
        }
        Ok(())
    }

    /// The complete copy that the content of a truncated file has gone to.
    fn copy_of(&self, file: usize, recent: &[usize], complete: &[usize]) -> Result<Option<usize>> {
        let entry = &self.known[file].entry;
        let is_renamed = self.placements[file]
            .is_some_and(|it| self.candidates[it.candidate].found.key != entry.path);
        let Some(seen) = entry.seen.filter(|it| it.stat.length > 0 && !is_renamed) else {
            return Ok(None);
        };
        for &index in recent {
            let found = &self.candidates[index].found;
            if found.stat.id.created >= seen.stat.id.created && found.begins_with(&seen)? {
                return Ok(Some(index));
            }
        }
        // The copy lacks what was written between it and the truncation, which we may have seen.
        let is_noted = |it: &usize| Some(self.candidates[*it].found.stat.id) == entry.copy;
        Ok(complete
            .iter()
            .copied()
            .find(is_noted)
            .filter(|_| self.placements[file].is_none()))
    }

    /// Finds the files that have been edited, saved anew or copied along with the checkpoint.
    fn match_paths(&mut self) -> Result<()> {
        for (index, file) in self.known.iter().enumerate() {
            let is_current = file.entry.rotated_from.is_none();
            let is_sought = file.is_wanted && self.placements[index].is_none();
            let Some(seen) = file
                .entry
                .seen
                .filter(|_| is_sought && (is_current || file.expects_change))
            else {
                continue;
            };
            let is_free = |it: &usize| {
                matches!(
                    self.candidates[*it].role,
                    Role::Unclaimed | Role::MissedRotation
                )
            };
            // A link may lead to another path by now.
            let by_link = || {
                let listed_as = is_current.then_some(&file.entry.listed_as)?;
                (self.candidates.iter())
                    .position(|it| it.found.listed_as.as_ref() == Some(listed_as))
            };
            let is_link = file.entry.listed_as != file.entry.path;
            let at_path = self.by_key.get(&file.entry.path).copied();
            let at_path = at_path.or_else(|| is_link.then(by_link).flatten());
            if let Some(candidate) = at_path.filter(is_free)
                && let Some(mut reader) = self.read_up_to(file, candidate)?
            {
                let (
                    progress,
                    Candidate {
                        found, snapshot, ..
                    },
                ) = (reader.progress(), &self.candidates[candidate]);
                let is_decisive = seen.stat.length >= DISTINCTIVE_BYTES.min(snapshot.stat.length);
                let was_drained = file.read.bytes >= seen.stat.length;
                if file.expects_change
                    || progress.bytes >= DISTINCTIVE_BYTES
                    || (is_decisive && found.begins_with(&seen)?)
                    || (was_drained && matches!(reader.next_block(), Ok(None)))
                {
                    self.place(index, candidate, Some(progress));
                }
            }
        }
        Ok(())
    }
}
