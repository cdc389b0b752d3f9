//! Keeps track of a source's files between runs and through rotations.
//!
//! A file gets its seed, and so its lines their ids, when it is first seen. That is saved before
//! any line is handed out, so a replay has the same ids under whatever name the file has by then.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use whitewater_client::{Error, Result};

use super::checkpoint::{Checkpoint, Entry, Position, Progress};
use super::correction::NotePaths;
use super::lines::{Format, Input, LastLine};
use super::listing::{Found, Listing, in_canonical_directory, key, rotated_from, split_key};
use super::matching::{Candidate, Matching, Placement, Role};
use super::snapshot::{FileId, Snapshot, Stat};
use crate::control::Control;
use crate::identity::Digest;
use crate::stored::{Stored, directory_of, io_error};

/// How long a rotated file must be unchanged before its writer is taken to have left it.
const SETTLE_TIME: Duration = Duration::from_secs(60);
const MAX_GONE_FILES: usize = 256;
const MAX_HELD_FILES: usize = 64;
const RESCAN_DELAY: Duration = Duration::from_millis(5);

/// A file of the checkpoint, and what this run knows of it.
pub(super) struct Tracked {
    pub entry: Entry,
    /// How far this run has read, which is ahead of what is committed.
    pub read: Progress,
    /// Whether the source's paths cover it. If not, it is kept for a run whose paths do.
    pub is_wanted: bool,
    /// Whether other content at its path is likely to be a correction, or a copy of its folder.
    pub expects_change: bool,
    /// The entry says so only once its last lines are committed.
    is_gone: bool,
    /// Whether it might be found again after it has gone, as on a volume that is mounted late.
    pub may_return: bool,
    /// Whether it has been read as far as it was last seen to go.
    is_drained: bool,
    /// Counts the times that its lines were found at other offsets.
    revision: u32,
    input: Option<Arc<Input>>,
    /// While following, a file is held open, so that it can be finished wherever it goes.
    held: Option<(Found, Arc<File>)>,
}

impl Tracked {
    fn new(entry: Entry) -> Self {
        Self {
            read: entry.committed,
            is_gone: entry.is_gone,
            may_return: true,
            entry,
            is_wanted: true,
            expects_change: false,
            is_drained: false,
            revision: 0,
            input: None,
            held: None,
        }
    }

    /// The canonical path of the log that it is, or was, the current file of.
    pub fn log(&self) -> &str {
        self.entry.rotated_from.as_ref().unwrap_or(&self.entry.path)
    }

    pub fn file_id(&self) -> Option<FileId> {
        self.entry.seen.map(|it| it.stat.id)
    }

    fn mark_rotated(&mut self) {
        self.entry.rotated_from = Some(self.log().to_owned());
    }

    fn move_to(&mut self, candidate: &Candidate, verified: Option<Progress>) {
        let found = &candidate.found;
        if found.key != self.entry.path || self.is_gone {
            match (&found.listed_as, &candidate.log) {
                (Some(_), None) => self.entry.rotated_from = None,
                (_, Some(log)) => self.entry.rotated_from = Some(log.clone()),
                (None, None) => self.mark_rotated(),
            }
            self.entry.path.clone_from(&found.key);
        }
        if let (Some(listed_as), None) = (&found.listed_as, &self.entry.rotated_from) {
            self.entry.listed_as.clone_from(listed_as);
        }
        if let Some(progress) = verified.filter(|it| it.bytes != self.read.bytes) {
            let committed = &mut self.entry.committed;
            *committed = match committed.position == progress.position {
                true => progress,
                false => committed.position.into(),
            };
            (self.read, self.revision) = (progress, self.revision + 1);
        }
        (self.is_gone, self.entry.is_gone) = (false, false);
        self.entry.copy = candidate.copy;
        self.see(candidate.snapshot);
    }

    fn see(&mut self, snapshot: Snapshot) {
        self.is_drained &= self.entry.seen == Some(snapshot);
        self.entry.seen = Some(snapshot);
    }

    /// Looks at the file through its handle, unless nothing more is to be expected of it.
    fn see_held(&mut self) -> Option<(Found, Arc<File>)> {
        let (found, file) = self.held.clone()?;
        let (snapshot, seen) = (Snapshot::take(&file).ok()?, self.entry.seen?);
        let is_finished =
            self.is_drained && snapshot == seen && seen.stat.is_older_than(SETTLE_TIME * 2);
        if is_finished || !seen.is_prefix_of(&file).ok()? {
            return None;
        }
        self.mark_rotated();
        self.see(snapshot);
        Some((found, file))
    }

    /// What to tell the user of a file that cannot be found.
    fn loss(&self, format: Format) -> Option<Error> {
        let length = self.entry.seen.map_or(0, |it| it.stat.length);
        let lines = self
            .read
            .mark
            .map_or(self.read.position.events, |it| it.lines);
        let may_have_grown =
            self.entry.rotated_from.is_none() && format.last_line != LastLine::Taken;
        let what = match length.saturating_sub(self.read.bytes) {
            0 if !may_have_grown => return None,
            0 => format!("anything that was written after line {lines} is lost"),
            unread => format!("{unread} bytes or more after line {lines} are lost"),
        };
        Some(Error::invalid(format!(
            "{} was removed, replaced or truncated, and no plain copy of it is beside it: {what}",
            self.entry.path
        )))
    }
}

/// A stretch of a file to read.
pub(super) struct Job {
    pub found: Found,
    pub input: Arc<Input>,
    pub format: Format,
    pub start: Progress,
    /// Where to end. Without it, the file's length at opening counts.
    pub snapshot: Option<Snapshot>,
    pub held: Option<Arc<File>>,
}

pub(super) struct Tracker {
    path: PathBuf,
    /// The key of `path`.
    own_key: String,
    format: Format,
    follows: bool,
    control: Arc<Control>,
    notes: NotePaths,
    directory: (String, FileId),
    epoch: u64,
    files: Vec<Tracked>,
    /// The index in `files` of each entry's id.
    indices: HashMap<Digest, usize>,
    saved: Checkpoint,
    has_scanned: bool,
}

impl Tracker {
    pub fn load(
        path: PathBuf,
        format: Format,
        follows: bool,
        control: Arc<Control>,
        notes: NotePaths,
    ) -> Result<Self> {
        let saved = Checkpoint::load(&path)?;
        let failed = |cause| io_error("write the checkpoint", &path, cause);
        let canonical = in_canonical_directory(&path).map_err(failed)?;
        let directory = directory_of(&canonical);
        let directory = (
            key(directory),
            Stat::of(&directory.metadata().map_err(failed)?).id,
        );
        let has_moved = saved.directory.as_ref() != Some(&directory);
        let track = |entry: &Entry| Tracked {
            expects_change: has_moved || entry.has_bad_line || notes.of(&path, entry.id).exists(),
            ..Tracked::new(entry.clone())
        };
        Ok(Self {
            files: saved.files.iter().map(track).collect(),
            epoch: saved.epoch,
            own_key: key(&canonical),
            indices: HashMap::new(),
            has_scanned: false,
            path,
            format,
            follows,
            control,
            notes,
            directory,
            saved,
        })
    }

    pub fn is_tracking(&self, id: Digest) -> bool {
        self.indices.contains_key(&id)
    }

    fn file(&mut self, id: Digest) -> Option<&mut Tracked> {
        self.files.get_mut(*self.indices.get(&id)?)
    }

    /// Looks at the files, and gives what there is to read, oldest first. [`Self::save`] must
    /// come before the reading.
    pub fn scan(&mut self, paths: &[PathBuf]) -> Result<Vec<Job>> {
        let mut listing = self.list(paths)?;
        if !self.has_scanned && self.saved.directory.as_ref() != Some(&self.directory) {
            self.follow_moved_folder(&listing);
        }
        while !self.control.is_stopping() {
            self.mark_wanted(&listing);
            let matching = Matching::run(&listing, &self.files, self.format)?;
            let later = self.list(paths)?;
            if matching.is_consistent_with(&later)? {
                let Matching {
                    candidates,
                    placements,
                    ..
                } = matching;
                self.report_absences(&listing, &placements)?;
                self.report_compressed(&listing, &candidates, &placements);
                let jobs = self.apply(&candidates, &placements);
                self.has_scanned = true;
                return Ok(jobs);
            }
            std::thread::sleep(RESCAN_DELAY);
            listing = self.list(paths)?;
        }
        Ok(Vec::new())
    }

    fn list(&self, paths: &[PathBuf]) -> Result<Listing> {
        let mut listing = Listing::of(paths, Some(&self.own_key))?;
        if let Some(pipe) = listing.files.iter().find(|it| !it.is_regular) {
            return Err(Error::invalid(format!(
                "{} is not a regular file, so it cannot be read again from a checkpoint",
                pipe.path.display()
            )));
        }
        listing.add_neighbours()?;
        Ok(listing)
    }

    /// Gives each listed file without an entry the entries whose paths end most like its own.
    fn follow_moved_folder(&mut self, listing: &Listing) {
        let listed = listing.files.iter();
        let listed = listed.filter_map(|it| Some((it.listed_as.as_ref()?, &it.key)));
        let present: HashSet<_> = listed.clone().flat_map(|(name, key)| [name, key]).collect();
        let mut orphans = HashMap::<_, Vec<String>>::new();
        for Tracked { entry, .. } in &self.files {
            // Version 1 does not say where the checkpoint was.
            let has_stayed = entry.seen.is_none() && Path::new(&entry.path).exists();
            if !present.contains(&entry.listed_as) && !has_stayed {
                let name = split_key(&entry.listed_as).1.to_owned();
                orphans
                    .entry(name)
                    .or_default()
                    .push(entry.listed_as.clone());
            }
        }
        let taken: HashSet<_> = self
            .files
            .iter()
            .map(|it| it.entry.listed_as.clone())
            .collect();
        let mut moves = HashMap::new();
        for (listed_as, key) in
            listed.filter(|(name, key)| !taken.contains(*name) && !taken.contains(*key))
        {
            let likeness = |old: &&String| {
                let pairs = old
                    .rsplit(MAIN_SEPARATOR)
                    .zip(listed_as.rsplit(MAIN_SEPARATOR));
                pairs.take_while(|(old, new)| old == new).count()
            };
            let namesakes = orphans.get(split_key(listed_as).1).into_iter().flatten();
            moves.extend(
                namesakes
                    .max_by_key(likeness)
                    .map(|old| (old, (listed_as, key))),
            );
        }
        self.epoch += u64::from(!moves.is_empty());
        for Tracked { entry, .. } in &mut self.files {
            if let Some((listed_as, key)) = moves.get(&entry.listed_as) {
                for path in std::iter::once(&mut entry.path).chain(&mut entry.rotated_from) {
                    *path = [split_key(key).0, split_key(path).1].concat();
                }
                entry.listed_as.clone_from(listed_as);
            }
        }
    }

    fn mark_wanted(&mut self, listing: &Listing) {
        let (mut named, mut unnamed) = (HashSet::new(), HashSet::new());
        for found in &listing.files {
            match &found.listed_as {
                Some(listed_as) => named.extend([&**listed_as, &found.key]),
                None => drop(unnamed.insert(&*found.key)),
            }
        }
        named.extend(listing.missing.iter().map(|it| &*it.listed_as));
        let directories = listing.directories.iter();
        let directories: HashSet<_> = directories.map(|it| key(&it.join(""))).collect();
        for file in &mut self.files {
            // A pattern matches no file that is gone, but may have matched it.
            let directory = split_key(file.log()).0;
            // A key with an escape in it is no path.
            let is_removed = || !directory.contains('\\') && !Path::new(directory).exists();
            let may_have_matched = listing.has_patterns
                && !file.is_gone
                && !unnamed.contains(file.log())
                && (directories.contains(directory) || is_removed());
            let is_named = named.contains(&*file.entry.listed_as) || named.contains(file.log());
            file.is_wanted = !file.is_gone && (is_named || may_have_matched || file.held.is_some());
        }
    }

    /// A missing file is an error, unless it has been rotated away or is waited for.
    fn report_absences(&self, listing: &Listing, placements: &[Option<Placement>]) -> Result<()> {
        if self.has_scanned {
            return Ok(());
        }
        for missing in &listing.missing {
            let mut files = self.files.iter().zip(placements);
            if files.any(|(it, placed)| it.entry.listed_as == missing.listed_as && placed.is_some())
            {
                continue;
            }
            if !self.follows {
                return Err(missing.error.clone());
            }
            (self.control).report(&missing.error.clone().with_context("waiting for a file"));
        }
        listing
            .unmatched
            .iter()
            .for_each(|it| self.control.report(it));
        Ok(())
    }

    /// A log that was empty looks the same after a rotation, so only its compressed copy shows one.
    fn report_compressed(
        &self,
        listing: &Listing,
        candidates: &[Candidate],
        placements: &[Option<Placement>],
    ) {
        for (file, placement) in self.files.iter().zip(placements) {
            let (Some(seen), Some(placement)) = (file.entry.seen, placement) else {
                continue;
            };
            let since =
                seen.stat.modified + 1..=candidates[placement.candidate].snapshot.stat.modified;
            if seen.stat.length > 0 || since.is_empty() {
                continue;
            }
            let log = HashSet::from([&*file.entry.path]);
            for found in listing.files.iter().filter(|it| it.is_compressed()) {
                if since.contains(&found.stat.modified) && rotated_from(&found.key, &log).is_some()
                {
                    self.control.report(&Error::invalid(format!(
                        "{} was compressed before it was read, so its lines are lost",
                        found.key
                    )));
                }
            }
        }
    }

    fn apply(&mut self, candidates: &[Candidate], placements: &[Option<Placement>]) -> Vec<Job> {
        let added = self.new_entries(candidates);
        let mut ends_epoch = self.epoch > 0 && !added.is_empty();
        let present_keys: HashSet<_> = candidates.iter().map(|it| &it.found.key).collect();
        let present_ids: HashSet<_> = candidates.iter().map(|it| it.found.stat.id).collect();
        let has_added = !added.is_empty();
        // With each file, its place in the listing.
        let mut present = Vec::new();
        for (index, (file, placement)) in self.files.iter_mut().zip(placements).enumerate() {
            file.expects_change &= !file.is_wanted;
            if let Some(Placement {
                candidate,
                verified,
            }) = *placement
            {
                ends_epoch |= candidates[candidate].found.key != file.entry.path;
                let (seen, found) = (file.entry.seen, candidates[candidate].snapshot);
                let kept = found.stat.length.max(file.read.bytes);
                if let Some(lost @ 1..) = seen.map(|it| it.stat.length.saturating_sub(kept))
                    && verified.is_none()
                {
                    self.control.report(&Error::invalid(format!(
                        "{lost} bytes were written to {} between its copy and its truncation, and are lost",
                        file.entry.path
                    )));
                }
                file.move_to(&candidates[candidate], verified);
                present.push((candidate, index, candidates[candidate].found.clone(), None));
            } else if file.is_wanted {
                // Version 1 has no inode to know a file by, if it comes back.
                if file.entry.seen.is_none() && !present_keys.contains(&file.entry.path) {
                    continue;
                }
                ends_epoch |= file.entry.rotated_from.is_none();
                if let Some((found, held)) = file.see_held() {
                    present.push((0, index, found, Some(held)));
                    continue;
                }
                file.loss(self.format).inspect(|it| self.control.report(it));
                file.mark_rotated();
                (file.is_gone, file.held) = (true, None);
                file.may_return = (file.file_id())
                    .is_some_and(|id| id.created.is_some() && !present_ids.contains(&id));
            }
        }
        for (candidate, entry) in added {
            present.push((
                candidate,
                self.files.len(),
                candidates[candidate].found.clone(),
                None,
            ));
            self.files.push(Tracked::new(entry));
        }
        self.epoch += u64::from(ends_epoch);

        present.sort_by_key(|(candidate, index, ..)| {
            let entry = &self.files[*index].entry;
            let rotated = entry.seen.filter(|_| entry.rotated_from.is_some());
            (rotated.map_or(i64::MAX, |it| it.stat.modified), *candidate)
        });
        let jobs = present
            .into_iter()
            .filter_map(|(_, index, found, held)| self.job(index, found, held));
        let jobs = jobs.collect();
        self.forget_gone_files(has_added);
        jobs
    }

    fn new_entries(&self, candidates: &[Candidate]) -> Vec<(usize, Entry)> {
        let by_path: HashMap<_, _> = self.files.iter().map(|it| (&*it.entry.path, it)).collect();
        let entry = |candidate: &Candidate| {
            let Candidate { found, log, .. } = candidate;
            let (listed_as, rotated_from) = match candidate.role {
                Role::Unclaimed => (found.listed_as.clone()?, None),
                Role::MissedRotation => {
                    let relative = self
                        .files
                        .iter()
                        .find(|it| Some(it.log()) == log.as_deref())?;
                    (relative.entry.listed_as.clone(), log.clone())
                }
                Role::Known | Role::PendingCopy => return None,
            };
            // The first two are the seeds that version 0.1.0 may already have used for this file.
            let of_path = Digest::FORMAT_1.then(found.key.as_bytes());
            let seed = match by_path.get(&*found.key) {
                None if self.epoch == 0 => of_path,
                // No line holds a line break, so no line of another file has led to these seeds.
                Some(old) if old.entry.seen.is_none() => {
                    old.entry.committed.position.digest.then(b"\n")
                }
                _ => of_path.then(b"\n").then(&self.epoch.to_be_bytes()),
            };
            Some(Entry {
                id: seed,
                path: found.key.clone(),
                listed_as,
                rotated_from,
                seen: Some(candidate.snapshot),
                copy: candidate.copy,
                has_bad_line: false,
                is_gone: false,
                committed: Position::start(seed).into(),
            })
        };
        let candidates = candidates.iter().enumerate();
        candidates
            .filter_map(|(index, it)| Some((index, entry(it)?)))
            .collect()
    }

    fn job(&mut self, index: usize, found: Found, held: Option<Arc<File>>) -> Option<Job> {
        let file = &mut self.files[index];
        let stat = file.entry.seen?.stat;
        // A copy may end before what has been read of its original.
        if file.read.bytes > stat.length || (file.is_drained && file.read.bytes == stat.length) {
            file.is_drained = true;
            return None;
        }
        let is_rotated = file.entry.rotated_from.is_some();
        let last_line = match self.format.last_line {
            LastLine::Checked if is_rotated && stat.is_older_than(SETTLE_TIME) => LastLine::Taken,
            LastLine::Checked if is_rotated || self.follows => LastLine::Left,
            chosen => chosen,
        };
        let mut input = Input::new(found.path.clone(), file.entry.id);
        input.revision = file.revision;
        if let Some(earlier) = &file.input {
            input.has_bad_line = Arc::clone(&earlier.has_bad_line);
        }
        Some(Job {
            found,
            input: Arc::clone(file.input.insert(Arc::new(input))),
            format: Format {
                last_line,
                ..self.format
            },
            start: file.read,
            snapshot: file.entry.seen,
            held,
        })
    }

    /// Those that may return make way only for new files, the oldest first.
    fn forget_gone_files(&mut self, has_added: bool) {
        let gone = self.files.iter().filter(|it| it.is_gone).count();
        let mut excess = if has_added {
            gone.saturating_sub(MAX_GONE_FILES)
        } else {
            0
        };
        self.files.retain_mut(|file| {
            let is_committed = file.entry.committed.position.events >= file.read.position.events;
            file.entry.is_gone = file.is_gone && is_committed;
            let is_forgotten = file.entry.is_gone && (!file.may_return || excess > 0);
            excess = excess.saturating_sub(usize::from(is_forgotten));
            if is_forgotten {
                // Nearly always there is none, and one that stays does no harm.
                let _ = std::fs::remove_file(self.notes.of(&self.path, file.entry.id));
            }
            !is_forgotten
        });
        let ids = self.files.iter().map(|it| it.entry.id);
        self.indices = ids.zip(0..).collect();
    }

    /// Notes how far a job has got, and whether that is its end.
    pub fn end_job(&mut self, job: Job, opened: Arc<File>, read: Progress, is_drained: bool) {
        let follows = self.follows;
        let Some(file) = self.file(job.input.id) else {
            return;
        };
        (file.read, file.is_drained) = (read, is_drained);
        if follows && file.held.replace((job.found, opened)).is_none() {
            let mut held = Vec::from_iter(self.files.iter_mut().filter(|it| it.held.is_some()));
            if held.len() > MAX_HELD_FILES {
                held.sort_by_key(|it| it.entry.seen.map(|it| it.stat.modified));
                held[0].held = None;
            }
        }
    }

    pub fn commit(&mut self, input: &Input, progress: Progress) {
        if let Some(file) = self.file(input.id) {
            file.entry.committed = match file.revision == input.revision {
                true => progress,
                false => progress.position.into(),
            };
        }
    }

    /// Saves the last time in this run.
    pub fn close(&mut self) -> Result<()> {
        for file in &mut self.files {
            if let Some(input) = &file.input {
                file.entry.has_bad_line = input.has_bad_line.load(Relaxed);
            }
        }
        self.save()
    }

    pub fn save(&mut self) -> Result<()> {
        if !self.has_scanned {
            return Ok(());
        }
        let checkpoint = Checkpoint {
            directory: Some(self.directory.clone()),
            epoch: self.epoch,
            files: self.files.iter().map(|it| it.entry.clone()).collect(),
        };
        if checkpoint != self.saved {
            checkpoint.save(&self.path)?;
            self.saved = checkpoint;
        }
        Ok(())
    }
}
