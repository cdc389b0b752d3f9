//! What the applications and the cluster saw, in one order.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use whitewater_client::Cursor;

/// A record's payload. It is unique in a run, and rises within each key.
pub type Serial = u32;

#[derive(Debug, Clone)]
pub enum Event {
    /// An append succeeded, with this cursor if the receipt was read.
    Ok(Serial, Option<Cursor>),
    /// An append failed, and the client said that the record is not stored.
    Unsent(Serial),
    /// The writer let later records of the key overtake this one.
    Abandoned(Serial),
    /// A call of the handler began, under this fencing token. Calls are numbered in this order.
    Started(Option<u64>),
    /// The call of this number finished a record.
    Processed(Serial, usize),
    DeadLettered(Serial),
    /// The cluster committed a consumer's progress.
    Committed(Progress),
    /// The client broke a promise that needs no comparison with other events.
    Broken(String),
}

#[derive(Debug, Clone)]
pub enum Progress {
    /// The Feed's first so many records.
    Count(usize),
    /// Every record up to and including this cursor.
    Through(String),
    /// The records with these cursors.
    Exactly(Vec<String>),
}

/// How often each kind of trouble arose.
pub type Tally = BTreeMap<&'static str, u64>;

#[derive(Clone)]
pub struct Journal {
    began: Instant,
    entries: Arc<Mutex<Entries>>,
}

#[derive(Default)]
pub struct Entries {
    pub events: Vec<Event>,
    pub tally: Tally,
    /// For whoever looks into a failure.
    pub notes: Vec<String>,
}

impl Journal {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            entries: Arc::default(),
        }
    }

    pub fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap()
    }

    pub fn add(&self, event: Event) {
        self.note(format_args!("{event:?}"));
        self.entries().events.push(event);
    }

    /// Notes that a call of the handler begins, and gives its number.
    pub fn start_call(&self, fencing_token: Option<u64>) -> usize {
        let mut entries = self.entries();
        entries.events.push(Event::Started(fencing_token));
        entries.events.len()
    }

    pub fn count(&self, what: &'static str, times: u64) {
        *self.entries().tally.entry(what).or_default() += times;
    }

    pub fn note(&self, text: impl std::fmt::Display) {
        let line = format!("{:>6} ms  {text}", self.began.elapsed().as_millis());
        self.entries().notes.push(line);
    }
}
