//! Lets the lines after a corrected one keep their ids.
//!
//! When a bad line stops a run, later lines may have reached a state or a Feed already, and any
//! edit before them would change their digests. So the run notes them, and the next one finds them
//! by their content, wherever the correction has moved them.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use whitewater_client::Result;

use super::checkpoint::Position;
use super::lines::{Aliases, Block, LineReader};
use super::stored::Stored;
use crate::chunk::Records;
use crate::identity::Digest;

/// How many more lines a correction may add than were noted.
const ADDED_LINES: u64 = 1000;

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Notes {
    aliases: Aliases,
    unfinished: Option<Unfinished>,
}

impl Stored for Notes {
    const NAME: &str = "note of unfinished lines";
    const VERSION: u32 = 1;
}

/// The lines that were handed out from the first unfinished one on.
#[derive(PartialEq, Serialize, Deserialize)]
struct Unfinished {
    after: Position,
    lines: Vec<Noted>,
}

/// The digest of a line's content alone, and its identity.
type Noted = (Digest, Digest);

fn content(block: &Block, index: usize) -> Digest {
    Digest::FORMAT_1.then(&block.payload(index))
}

/// One file's notes, through one run.
pub(super) struct Corrections {
    path: PathBuf,
    loaded: Notes,
    aliases: Arc<Aliases>,
    /// The noted lines that the file still has, each with the position after it.
    found: Vec<(Position, Noted)>,
    now: Unfinished,
}

impl Corrections {
    /// Loads the notes at `path`, and tells `reader` which lines they identify.
    pub fn apply(path: PathBuf, reader: &mut LineReader) -> Result<Self> {
        let loaded = Notes::load(&path)?;
        let found = match &loaded.unfinished {
            Some(unfinished) => unfinished.find(reader)?,
            None => Vec::new(),
        };
        let mut aliases = loaded.aliases.clone();
        aliases.extend(found.iter().map(|(place, (_, id))| (place.digest, *id)));
        aliases.retain(|digest, id| digest != id);
        reader.aliases = Arc::new(aliases);
        Ok(Self {
            path,
            loaded,
            aliases: Arc::clone(&reader.aliases),
            found,
            now: Unfinished {
                after: reader.position(),
                lines: Vec::new(),
            },
        })
    }

    /// Takes each block in turn, with the number of its lines that are committed.
    pub fn advance(&mut self, block: &Block, committed: usize) {
        if committed > 0 {
            self.now.after = block.position_after(committed);
        }
        let unfinished = committed..block.handed_out.load(Relaxed);
        let lines = unfinished.map(|index| (content(block, index), block.known_as(index)));
        self.now.lines.extend(lines);
    }

    /// Leaves what the next run needs. Past a checkpoint, committed lines are never read again.
    pub fn save(mut self, has_checkpoint: bool) -> Result<()> {
        let reached = self.now.after.events + self.now.lines.len() as u64;
        let earlier = self.loaded.unfinished.as_ref();
        let is_short_of_earlier = earlier.is_some_and(|it| reached < it.after.events);
        // A line keeps its id when it is the only one, and nothing before it is corrected.
        let has_run_ahead = self.now.lines.len() > 1;
        if !is_short_of_earlier {
            self.found.retain(|(place, _)| place.events > reached);
            self.now.lines.extend(self.found.iter().map(|it| it.1));
        } else if !has_run_ahead && !self.found.is_empty() {
            return Ok(());
        }
        let is_needed = has_run_ahead || earlier.is_some() && !self.now.lines.is_empty();
        let mut notes = Notes {
            aliases: Aliases::new(),
            unfinished: is_needed.then_some(self.now),
        };
        if !has_checkpoint {
            notes.aliases = Arc::unwrap_or_clone(self.aliases);
        }
        if notes == self.loaded {
            Ok(())
        } else if notes == Notes::default() {
            Notes::remove(&self.path)
        } else {
            notes.save(&self.path)
        }
    }
}

impl Unfinished {
    fn find(&self, reader: &LineReader) -> Result<Vec<(Position, Noted)>> {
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
                    found.push((place, (content, id)));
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
            aliases: [(id, id)].into(),
            unfinished: Some(Unfinished {
                after: Position::start(id),
                lines: vec![(id, id)],
            }),
        };
        let golden = concat!(
            r#"{"version":1,"aliases":{ID:ID},"#,
            r#""unfinished":{"after":{"seed":ID,"events":0,"digest":ID},"lines":[[ID,ID]]}}"#
        );
        let golden = golden.replace("ID", r#""3f6b2c84-51d7-4e0a-9b35-c0ec7a1d0001""#);
        assert_eq!(notes.to_json().unwrap(), golden);
    }
}
