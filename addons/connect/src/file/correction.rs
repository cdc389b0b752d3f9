//! Lets the lines after a corrected one keep their ids.
//!
//! When a bad line stops a run, later lines may have reached a state or a Feed already, and any
//! edit before them would change their digests. So the run notes them, and the next one finds them
//! by their content, wherever the correction has moved them.
//!
//! No run gets further than a window past a line that it has not finished. That much is noted
//! before anybody is told of the line, so it does not matter how this run or an earlier one ends.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::PathBuf;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use whitewater_client::Result;

use super::checkpoint::Position;
use super::lines::{Block, LineReader};
use super::stored::Stored;
use crate::chunk::Records;
use crate::identity::Digest;
use crate::inlet::{WINDOW_BYTES, window_bytes};

/// How many more lines a correction may add than were noted.
const ADDED_LINES: u64 = 1000;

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
    unfinished: Option<Unfinished>,
}

impl Stored for Notes {
    const NAME: &str = "note of unfinished lines";
    const VERSION: u32 = 1;
}

/// The line at which a run stopped, and those that may have been handed out after it.
#[derive(Serialize, Deserialize)]
struct Unfinished {
    after: Position,
    lines: Vec<Noted>,
}

/// The digest of a line's content alone, and its identity.
type Noted = (Digest, Digest);

fn content(block: &Block, index: usize) -> Digest {
    Digest::FORMAT_1.then(block.line(index))
}

/// One file's notes, through one run.
pub(super) struct Corrections {
    path: PathBuf,
    aliases: Aliases,
    /// Whether an earlier run has stopped at a line, and none has got to the end since.
    was_stopped: bool,
    /// How many lines come before those that this run has noted.
    noted_after: Mutex<Option<u64>>,
}

impl Corrections {
    /// Loads the notes at `path`, and finds their lines in the file of `reader`.
    pub fn load(path: PathBuf, reader: &LineReader) -> Result<Self> {
        let Notes {
            mut aliases,
            unfinished,
        } = Notes::load(&path)?;
        if let Some(unfinished) = &unfinished {
            aliases.extend(unfinished.find(reader)?);
        }
        let committed = reader.position().events;
        aliases.retain(|digest, alias| *digest != alias.id && alias.event > committed);
        Ok(Self {
            path,
            aliases,
            was_stopped: unfinished.is_some(),
            noted_after: Mutex::new(None),
        })
    }

    #[inline]
    pub fn identity_of(&self, digest: Digest) -> Digest {
        self.aliases.get(&digest).map_or(digest, |alias| alias.id)
    }

    /// Notes the line at which this run stops, unless it has stopped at an earlier one.
    pub fn note(&self, stopped: &Block, index: usize) -> Result<()> {
        let (after, mut noted_after) = (stopped.position_after(index), self.noted_after.lock());
        // No run has got past a line that cannot be decoded, unless a correction has made it so.
        let may_be_overtaken = stopped.is_decoded(index) || self.was_stopped;
        if !may_be_overtaken || noted_after.is_some_and(|noted| noted <= after.events) {
            return Ok(());
        }
        *noted_after = Some(after.events);
        let (mut reader, mut lines, mut bytes) = (stopped.reopen_at(index)?, Vec::new(), 0);
        // No run has got past a line that cannot be read.
        while bytes < WINDOW_BYTES
            && let Ok(Some(block)) = reader.next_block()
        {
            bytes += window_bytes(&block);
            lines.extend((0..block.len()).map(|it| (content(&block, it), block.identity(it))));
        }
        // A file that has changed while it was read counts as rewritten.
        if lines.first().map(|(_, id)| *id) != Some(stopped.identity(index)) {
            return Ok(());
        }
        self.save(Some(Unfinished { after, lines }))
    }

    /// After a run that has finished every line. Past a checkpoint, they are never read again.
    pub fn close(&self, has_checkpoint: bool) -> Result<()> {
        let is_needed = !has_checkpoint && !self.aliases.is_empty();
        match (is_needed, self.was_stopped) {
            (true, true) => self.save(None),
            (false, true) => Notes::remove(&self.path),
            (_, false) => Ok(()),
        }
    }

    fn save(&self, unfinished: Option<Unfinished>) -> Result<()> {
        let mut aliases = self.aliases.clone();
        if let Some(Unfinished { after, lines }) = &unfinished {
            // These have their ids in `lines`, and would pile up with each correction.
            let noted = after.events + 1..=after.events + lines.len() as u64;
            aliases.retain(|_, alias| !noted.contains(&alias.event));
        }
        Notes {
            aliases,
            unfinished,
        }
        .save(&self.path)
    }
}

impl Unfinished {
    /// The noted lines that the file still has, by their digests.
    fn find(&self, reader: &LineReader) -> Result<Vec<(Digest, Alias)>> {
        let Some(mut reader) = reader.reopen_at(&self.after)? else {
            return Ok(Vec::new());
        };
        let mut ids: HashMap<Digest, VecDeque<Digest>> = HashMap::new();
        for (content, id) in &self.lines {
            ids.entry(*content).or_default().push_back(*id);
        }
        let reach = self.after.events + 2 * self.lines.len() as u64 + ADDED_LINES;
        let mut found = Vec::new();
        // A line that cannot be read is reported when the run comes to it.
        while reader.position().events < reach
            && let Ok(Some(block)) = reader.next_block()
        {
            for index in 0..block.len() {
                let (place, content) = (block.position_after(index + 1), content(&block, index));
                if place.events <= reach
                    && let Some(id) = ids.get_mut(&content).and_then(VecDeque::pop_front)
                {
                    found.push((
                        place.digest,
                        Alias {
                            event: place.events,
                            id,
                        },
                    ));
                }
            }
        }
        // If most of the lines after the bad one are gone too, this is another file.
        if found.len() * 2 + 1 < self.lines.len() {
            found.clear();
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
            unfinished: Some(Unfinished {
                after: Position::start(id),
                lines: vec![(id, id)],
            }),
        };
        let golden = concat!(
            r#"{"version":1,"aliases":{ID:{"event":3,"id":ID}},"#,
            r#""unfinished":{"after":{"seed":ID,"events":0,"digest":ID},"lines":[[ID,ID]]}}"#
        );
        let golden = golden.replace("ID", r#""3f6b2c84-51d7-4e0a-9b35-c0ec7a1d0001""#);
        assert_eq!(notes.to_json().unwrap(), golden);
    }
}
