//! Builds each generation of an Index and keeps it following its Feed.

use std::time::Duration;

use foldhash::HashMap;
use uuid::Uuid;

use crate::ClusterBuilder;
use crate::clock::nanos;
use crate::server::catalog::{Index, IndexStage};
use crate::server::feed::{Log, Record};
use crate::server::state::State;
use crate::server::stores::{Blob, Named, Rows, Value, extract};

/// The one named key under which an Index keeps its tuples.
pub(super) const FIELDS: &str = "fields";
const DEFAULT_DELAY: Duration = Duration::from_millis(20);

impl ClusterBuilder {
    /// Sets how long, by the cluster's clock, an Index takes to build and to pick up a new
    /// record. The default is 20 ms.
    pub fn index_delay(mut self, delay: Duration) -> Self {
        self.options.index_delay = Some(delay);
        self
    }
}

/// The newest generation of each Index that has been built, by id.
pub(crate) type Indexes = HashMap<Uuid, Generation>;

#[derive(Debug, Default)]
pub(crate) struct Generation {
    number: u64,
    began_ns: i64,
    pub(super) rows: Rows,
    /// The position of the first record that it lacks.
    next: u64,
    pub(super) applied_cursor: Option<String>,
}

impl Generation {
    /// The committed records that it lacks.
    pub(super) fn backlog<'a>(&self, log: &'a Log) -> impl Iterator<Item = &'a Record> + use<'a> {
        log.between(self.next, log.end())
    }

    /// Applies the records ingested up to a time. Returns false if one of them stalls it.
    fn follow(&mut self, index: &Index, log: &Log, until_ns: i64, bad_json_stalls: bool) -> bool {
        for record in self
            .backlog(log)
            .take_while(|record| record.ingest_time_ns <= until_ns)
        {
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
            self.applied_cursor = Some(record.cursor.as_str().to_owned());
        }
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
    let until_ns = now_ns.saturating_sub(nanos(state.options.index_delay.unwrap_or(DEFAULT_DELAY)));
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
        let flowing =
            generation.follow(index, log, until_ns, state.options.stores.stalling_records);
        state.memory.add(generation.rows.footprint());
        if flowing
            && generation.began_ns <= until_ns
            && matches!(index.stage, IndexStage::Building { .. })
        {
            finished.push((index.index_id, number, generation.applied_cursor.clone()));
        }
    }
    for (id, generation, applied_cursor) in finished {
        if let Some(index) = state.catalog.indexes.get_mut(id) {
            index.stage = IndexStage::Active { generation };
            index.applied_cursor = applied_cursor;
        }
    }
}
