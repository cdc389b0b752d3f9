//! Lets the lines after a corrected one keep their ids.
//!
//! When a bad line stops a run, later lines may have reached a state or a Feed already, and any
//! edit before them would change their digests. So the run notes them, and the next one finds them
//! by their content. To take a rewritten file for a corrected one would lose its lines, so nothing
//! but the bad lines may have changed.
//!
//! No run gets further than a window past a line that it has not finished. That much is noted
//! before anybody is told of the line, so it does not matter how this run or an earlier one ends.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use whitewater_client::Result;

use super::block::Block;
use super::checkpoint::Position;
use super::lines::LineReader;
use crate::chunk::Records;
use crate::identity::{Digest, Lineage};
use crate::inlet::{WINDOW_BYTES, window_bytes};
use crate::stored::{Stored, directory_of};

/// How many lines may stand in the place of a bad one: it is changed, removed or split.
const REPLACEMENTS: [usize; 3] = [1, 0, 2];

/// Each takes up to 10 MB, and a transform that fails now and then names another line in each run.
const MAX_OPEN_NOTES: usize = 8;

/// By their digests, the lines that keep the identity that they had before a correction.
type Aliases = BTreeMap<Digest, Alias>;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Alias {
    /// The line's number among the file's events.
    event: u64,
    id: Digest,
}

#[derive(Default, Serialize, Deserialize)]
struct Notes {
    aliases: Aliases,
    unfinished: Vec<Unfinished>,
}

impl Stored for Notes {
    const NAME: &str = "note of unfinished lines";
    const VERSION: u32 = 1;
}

/// The line at which a run stopped, and those that may have been handed out after it.
#[derive(Clone, Serialize, Deserialize)]
struct Unfinished {
    after: Position,
    lines: Vec<Noted>,
}

/// The digest of a line's content alone, and its identity.
type Noted = (Digest, Digest);

fn content(block: &Block, index: usize) -> Digest {
    Digest::FORMAT_1.then(block.line(index))
}

/// The lines that a run can have handed out, if it has not finished the first.
fn window_of(mut reader: LineReader) -> Vec<Noted> {
    let (mut lines, mut bytes) = (Vec::new(), 0);
    // No run has got past a line that cannot be read.
    while bytes < WINDOW_BYTES
        && let Ok(Some(block)) = reader.next_block()
    {
        bytes += window_bytes(&block);
        lines.extend((0..block.len()).map(|it| (content(&block, it), block.identity(it))));
    }
    lines
}

/// Names the notes of one source's files.
#[derive(Clone, Copy)]
pub(super) struct NotePaths {
    pub pipeline: Digest,
    pub lineage: Lineage,
}

impl NotePaths {
    pub fn of(&self, beside: &Path, file: Digest) -> PathBuf {
        let name = file.id(self.pipeline, self.lineage);
        directory_of(beside).join(format!(".whitewater-{name}"))
    }
}

/// One file's notes, through one run.
pub(super) struct Corrections {
    path: PathBuf,
    aliases: Aliases,
    /// Whether an earlier run has stopped at a line, and left notes that are still kept.
    was_stopped: bool,
    stops: Mutex<Stops>,
}

struct Stops {
    /// The notes of lines that may yet be corrected.
    open: Vec<Unfinished>,
    /// How many lines come before the first at which this run has stopped.
    noted_after: Option<u64>,
}

impl Corrections {
    /// Loads the notes at `path`, and finds their lines in the file of `reader`.
    pub fn load(path: PathBuf, reader: &LineReader) -> Result<Self> {
        let Notes {
            mut aliases,
            unfinished,
        } = Notes::load(&path)?;
        let was_stopped = !unfinished.is_empty() || !aliases.is_empty();
        let committed = reader.progress().position.events;
        let bad: HashSet<_> = unfinished.iter().filter_map(Unfinished::bad_id).collect();
        let (mut open, mut has_correction) = (Vec::new(), false);
        for note in unfinished {
            let found = note.find(reader, &bad)?;
            let is_uncorrected = found.first().map(|(_, alias)| alias.id) == note.bad_id();
            has_correction |= !is_uncorrected && !found.is_empty();
            if is_uncorrected && note.after.events >= committed {
                open.push(note);
            }
            aliases.extend(found);
        }
        aliases.retain(|digest, alias| *digest != alias.id && alias.event > committed);
        if has_correction {
            for note in &mut open {
                note.renew(reader, &aliases)?;
            }
        }
        let corrections = Self {
            path,
            aliases,
            was_stopped,
            stops: Mutex::new(Stops {
                open,
                noted_after: None,
            }),
        };
        // Matched again after the file has grown, a note could give a used id to a new line.
        if has_correction {
            let open = corrections.stops.lock().open.clone();
            corrections.save(corrections.aliases.clone(), open)?;
        }
        Ok(corrections)
    }

    #[inline]
    pub fn identity_of(&self, digest: Digest) -> Digest {
        self.aliases.get(&digest).map_or(digest, |alias| alias.id)
    }

    /// Notes the line at which this run stops, unless it has stopped at an earlier one.
    pub fn note(&self, stopped: &Block, index: usize) -> Result<()> {
        let (after, mut stops) = (stopped.position_after(index), self.stops.lock());
        // No run has got past a line that cannot be decoded, unless a correction has made it so.
        let may_be_overtaken = stopped.is_decoded(index) || self.was_stopped;
        if !may_be_overtaken || stops.noted_after.is_some_and(|noted| noted <= after.events) {
            return Ok(());
        }
        stops.noted_after = Some(after.events);
        let lines = window_of(stopped.reopen_at(index)?);
        // A file that has changed while it was read counts as rewritten.
        if lines.first().map(|(_, id)| *id) != Some(stopped.identity(index)) {
            return Ok(());
        }
        stops.open.retain(|note| note.after.events != after.events);
        if stops.open.len() >= MAX_OPEN_NOTES {
            stops.open.remove(0);
        }
        // These have their ids in `lines`, and would pile up with each correction.
        let noted = after.events + 1..=after.events + lines.len() as u64;
        let mut aliases = self.aliases.clone();
        aliases.retain(|_, alias| !noted.contains(&alias.event));
        stops.open.push(Unfinished { after, lines });
        self.save(aliases, stops.open.clone())
    }

    /// After a run that has finished every line. Past a checkpoint, they are never read again.
    pub fn close(&self, has_checkpoint: bool) -> Result<()> {
        let is_needed = !has_checkpoint && !self.aliases.is_empty();
        match (is_needed, self.was_stopped) {
            (true, true) => self.save(self.aliases.clone(), Vec::new()),
            (false, true) => Notes::remove(&self.path),
            (_, false) => Ok(()),
        }
    }

    fn save(&self, aliases: Aliases, unfinished: Vec<Unfinished>) -> Result<()> {
        Notes {
            aliases,
            unfinished,
        }
        .save(&self.path)
    }
}

impl Unfinished {
    fn bad_id(&self) -> Option<Digest> {
        self.lines.first().map(|(_, id)| *id)
    }

    /// Takes in the correction of a later line, whose own note is gone.
    fn renew(&mut self, reader: &LineReader, aliases: &Aliases) -> Result<()> {
        let mut lines = reader
            .reopen_at(&self.after)?
            .map_or_else(Vec::new, window_of);
        for (_, id) in &mut lines {
            *id = aliases.get(id).map_or(*id, |alias| alias.id);
        }
        if lines.first().map(|(_, id)| *id) == self.bad_id() {
            self.lines = lines;
        }
        Ok(())
    }

    /// The noted lines by their digests, or none if any but the `bad` ones have changed or moved.
    fn find(&self, reader: &LineReader, bad: &HashSet<Digest>) -> Result<Vec<(Digest, Alias)>> {
        let Some(mut reader) = reader.reopen_at(&self.after)? else {
            return Ok(Vec::new());
        };
        let mut present = Vec::new();
        // A line that cannot be read is reported when the run comes to it.
        while present.len() < self.lines.len() + bad.len()
            && let Ok(Some(block)) = reader.next_block()
        {
            present.extend((0..block.len()).map(|it| (content(&block, it), block.identity(it))));
        }
        let (mut next, mut found) = (0, Vec::new());
        // Each stretch begins with a bad line.
        for stretch in self.lines.chunk_by(|_, (_, id)| !bad.contains(id)) {
            let is_at = |start: usize, noted: &[Noted]| {
                let lines = present.get(start..start + noted.len());
                lines.is_some_and(|lines| lines.iter().zip(noted).all(|(a, b)| a.0 == b.0))
            };
            let (kept, gaps) = match is_at(next, &stretch[..1]) {
                true => (stretch, &[0][..]),
                false => (&stretch[1..], &REPLACEMENTS[..]),
            };
            let Some(gap) = gaps.iter().find(|gap| is_at(next + *gap, kept)) else {
                return Ok(Vec::new());
            };
            next += gap;
            for &(_, id) in kept {
                let event = self.after.events + next as u64 + 1;
                found.push((present[next].1, Alias { event, id }));
                next += 1;
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_keep_their_golden_bytes() {
        let id = Digest::FORMAT_1;
        let notes = Notes {
            aliases: [(id, Alias { event: 3, id })].into(),
            unfinished: vec![Unfinished {
                after: Position::start(id),
                lines: vec![(id, id)],
            }],
        };
        let golden = concat!(
            r#"{"version":1,"aliases":{ID:{"event":3,"id":ID}},"#,
            r#""unfinished":[{"after":{"seed":ID,"events":0,"digest":ID},"lines":[[ID,ID]]}]}"#
        );
        let golden = golden.replace("ID", r#""3f6b2c84-51d7-4e0a-9b35-c0ec7a1d0001""#);
        assert_eq!(notes.to_json().unwrap(), golden);
    }
}
