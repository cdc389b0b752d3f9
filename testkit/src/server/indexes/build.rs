//! Builds each generation of an Index and keeps it following its Feed.

use std::time::Duration;

use foldhash::HashMap;
use uuid::Uuid;

use crate::ClusterBuilder;
use crate::clock::nanos;
use crate::options::Options;
use crate::server::catalog::{Index, IndexStage};
use crate::server::feed::{Log, Record};
use crate::server::state::State;
use crate::server::stores::{Blob, Named, Rows, Value, extract};

/// The one named key under which an Index keeps its tuples.
pub(super) const FIELDS: &str = "fields";
/// How many records after the checkpoint one pass reads.
const BUILDING_PASS_RECORDS: usize = 128;
const ACTIVE_PASS_RECORDS: usize = 512;

impl ClusterBuilder {
    /// Sets how long, by the cluster's clock, an Index takes to build and to pick up a new
    /// record. The default is 20 ms.
    pub fn index_delay(mut self, delay: Duration) -> Self {
        self.options.tuning.index_delay = delay;
        self
    }

    /// An Index's checkpoint moves only to a cursor that is greater as text, although cursors are
    /// hashes. A rebuild over a few hundred records then never finishes, an active Index stops
    /// following its Feed after about 800, and most Indexes report `behind` and fail strict queries.
    pub fn freezing_indexes(mut self) -> Self {
        self.options.freezing_indexes = true;
        self
    }
}

/// The newest generation of each Index that has been built, by id.
pub(crate) type Indexes = HashMap<Uuid, Generation>;

#[derive(Debug, Default)]
pub(crate) struct Generation {
    number: u64,
    began_ns: i64,
    pub(super) finished_ns: i64,
    pub(super) rows: Rows,
    /// The position of the first record that it lacks.
    next: u64,
    /// The position that follows the checkpoint, `applied_cursor`.
    resume_at: u64,
    pub(super) applied_cursor: Option<String>,
}

impl Generation {
    /// The committed records after its checkpoint.
    pub(super) fn backlog<'a>(&self, log: &'a Log) -> impl Iterator<Item = &'a Record> + use<'a> {
        log.between(self.resume_at, log.end())
    }

    /// Reads the records ingested up to a time, pass by pass. Returns whether it reached the last.
    fn follow(&mut self, index: &Index, log: &Log, until_ns: i64, options: &Options) -> bool {
        let pass_records = match index.stage {
            IndexStage::Active { .. } => ACTIVE_PASS_RECORDS,
            _ => BUILDING_PASS_RECORDS,
        };
        loop {
            let (began_at, mut read) = (self.resume_at, 0);
            let due = self
                .backlog(log)
                .take_while(|record| record.ingest_time_ns <= until_ns);
            for record in due.take(pass_records) {
                read += 1;
                if record.position >= self.next
                    && !self.apply(index, record, options.stores.stalling_records)
                {
                    return false;
                }
                let cursor = record.cursor.as_str();
                if !options.freezing_indexes || self.applied_cursor.as_deref() < Some(cursor) {
                    self.applied_cursor = Some(cursor.to_owned());
                    self.resume_at = record.position + 1;
                }
            }
            if read < pass_records || self.resume_at == began_at {
                return read < pass_records;
            }
        }
    }

    /// Returns false if the record stalls the Index.
    fn apply(&mut self, index: &Index, record: &Record, bad_json_stalls: bool) -> bool {
        let values = index
            .fields
            .iter()
            .map(|field| match extract(field, record) {
                Err(failure) if failure.is_permanent() || bad_json_stalls => None,
                value => Some(value.unwrap_or(Value::Null)),
            });
        let Some(values) = values.collect() else {
            return false;
        };
        let key = Blob::from(record.key());
        let named = [Named::new(FIELDS, values, index.unique)];
        if !self
            .rows
            .put(&key, record.payload().into(), &named, record.position)
        {
            // The key's latest record lost the unique claim, and its earlier one is outdated.
            self.rows.delete(&key);
        }
        self.next = record.position + 1;
        true
    }
}

pub(crate) fn follow_feeds(state: &mut State) {
    let dropped = state
        .indexes
        .extract_if(|id, _| state.catalog.indexes.get(*id).is_none());
    for (_, generation) in dropped {
        state.memory.release(generation.rows.footprint());
    }

    let now_ns = state.now_ns();
    let until_ns = now_ns.saturating_sub(nanos(state.options.tuning.index_delay));
    let mut finished = Vec::new();
    for index in state.catalog.indexes.iter() {
        let (IndexStage::Building { generation: number }
        | IndexStage::Active { generation: number }) = index.stage
        else {
            continue;
        };
        let Some(log) = state.logs.get(index.feed_id) else {
            continue;
        };
        let generation = state.indexes.entry(index.index_id).or_default();
        state.memory.release(generation.rows.footprint());
        if generation.number != number {
            *generation = Generation {
                number,
                began_ns: state.background_ran_ns,
                ..Generation::default()
            };
        }
        let flowing = generation.follow(index, log, until_ns, &state.options);
        state.memory.add(generation.rows.footprint());
        if flowing
            && generation.began_ns <= until_ns
            && matches!(index.stage, IndexStage::Building { .. })
        {
            generation.finished_ns = now_ns;
            finished.push((index.index_id, number, generation.applied_cursor.clone()));
        }
    }
    for (id, generation, applied_cursor) in finished {
        state.preserve_catalog();
        if let Some(index) = state.catalog.indexes.get_mut(id) {
            index.stage = IndexStage::Active { generation };
            index.applied_cursor = applied_cursor;
        }
    }
}
