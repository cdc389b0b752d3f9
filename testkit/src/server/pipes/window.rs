//! Window: add records up by group and pane, then emit and expire the panes that have closed.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::drive::{Output, Tally};
use super::pane::{MARKER_PREFIX, PANE_KEY, Pane, REFUSED_PANE, WATERMARK_ROW};
use crate::clock::Clock;
use crate::server::catalog::{Aggregation, Window, WindowTime};
use crate::server::feed::Record;
use crate::server::limits::{MAX_ACCUMULATE_ROWS, PANES_PER_WINDOW};
use crate::server::memory::Memory;
use crate::server::stores::{Blob, Increment, Named, Op, Store, Totals, Value, extract};

const MAX_CLOSED_PER_DRIVE: usize = 15;

pub(super) struct Drive<'a> {
    pub window: &'a Window,
    pub store: &'a mut Store,
    pub memory: &'a mut Memory,
    pub clock: &'a Clock,
    pub tally: &'a mut Tally,
    /// The wall time by which panes close and expire.
    pub time_ns: i64,
}

/// The payload of an emitted record.
#[derive(Serialize)]
struct Emission {
    group: serde_json::Value,
    pane: u64,
    pane_start_ns: String,
    pane_end_ns: String,
    count: u64,
    sum: Option<String>,
    average: Option<String>,
    store_seq: u64,
    revision: u64,
}

impl Drive<'_> {
    pub fn run(mut self, records: &[&Record], emit_feed: Option<Uuid>) -> Vec<Output> {
        self.accumulate(records);
        let close_by = match (self.window.watermark_ns, self.window.max_late_ns) {
            (Some(_), _) => Some(self.watermark()),
            (None, bound_ns) => {
                bound_ns.map(|bound_ns| self.time_ns.saturating_sub(bound_ns).into())
            }
        };
        let emit_by = emit_feed.and(close_by);
        let expire_by = self
            .window
            .expire_ns
            .map(|age_ns| i128::from(self.time_ns.saturating_sub(age_ns)));

        let store_seq = self.store.current.applied;
        let mut outputs = Vec::new();
        for pane in self.closed_panes(emit_by.max(expire_by)) {
            if let Some(feed_id) = emit_feed.filter(|_| Some(self.end_of(pane.number)) <= emit_by) {
                outputs.push(self.emit(&pane, feed_id, store_seq));
            }
            self.commit(Op::DeleteRow {
                key: pane.row_key(),
            });
        }
        self.expire_markers(expire_by);
        self.tally.emissions = outputs.len();
        outputs
    }

    fn width_ns(&self) -> i64 {
        (self.window.window_ns / PANES_PER_WINDOW as i64).max(1)
    }

    fn end_of(&self, pane: u64) -> i128 {
        (i128::from(pane) + 1).saturating_mul(self.width_ns().into())
    }

    /// The greatest event time seen, less the declared bound.
    fn watermark(&self) -> i128 {
        Totals::of(&self.store.current.rows, WATERMARK_ROW).sum
    }

    fn commit(&mut self, op: Op) {
        self.store.commit(op, self.clock.now_ns(), self.memory);
        self.tally.state_mutations += 1;
    }

    fn accumulate(&mut self, records: &[&Record]) {
        let watermark = self.watermark();
        let readings: Vec<_> = records
            .iter()
            .filter_map(|record| self.read(record, watermark))
            .collect();
        let mut limits = Limits::of(self.window, self.store, &readings);
        let mut sums = BTreeMap::<Pane, Totals>::new();
        for (pane, amount) in readings {
            let pane = limits.admit(pane);
            let refused = pane.number == REFUSED_PANE;
            self.tally.refused += usize::from(refused);
            let totals = sums.entry(pane).or_default();
            totals.count += 1;
            totals.sum += if refused { 0 } else { i128::from(amount) };
        }
        self.tally.panes = (limits.panes.len(), limits.bytes);

        let mut entries: Vec<_> = sums
            .iter()
            .map(|(pane, totals)| increment(pane.row_key(), totals.count, totals.sum, pane.named()))
            .collect();
        let newest_ns = records.iter().map(|record| record.event_time_ns).max();
        if let Some((newest_ns, bound_ns)) = newest_ns.zip(self.window.watermark_ns) {
            let rise = i128::from(newest_ns) - i128::from(bound_ns) - watermark;
            entries
                .extend((rise > 0).then(|| increment(WATERMARK_ROW.into(), 1, rise, Vec::new())));
        }
        for entries in entries.chunks(MAX_ACCUMULATE_ROWS) {
            self.commit(Op::AccumulateRows {
                entries: entries.to_vec(),
            });
        }
    }

    /// A record's pane and amount, or `None` for one that is skipped without trace.
    fn read(&self, record: &Record, watermark: i128) -> Option<(Pane, i64)> {
        let window = self.window;
        let group = extract(&window.key, record)
            .ok()
            .filter(|group| *group != Value::Null)?;
        let amount = match &window.aggregation {
            Aggregation::Count => 0,
            Aggregation::Sum { value } | Aggregation::Average { value } => {
                match extract(value, record) {
                    Ok(Value::I64(amount)) => amount,
                    _ => return None,
                }
            }
        };
        let time_ns = match window.time {
            WindowTime::Event => record.event_time_ns,
            WindowTime::Ingest => record.ingest_time_ns,
        };
        let number = (time_ns.max(0) / self.width_ns()).unsigned_abs();
        let late = window
            .max_late_ns
            .is_some_and(|bound_ns| record.ingest_time_ns.saturating_sub(time_ns) > bound_ns)
            || self.end_of(number) + i128::from(window.grace_ns.unwrap_or(0)) <= watermark;
        Some((
            if late {
                Pane::refused(group)
            } else {
                Pane { number, group }
            },
            amount,
        ))
    }

    /// The first panes that end by a time, in order of pane and then group.
    fn closed_panes(&self, end_by: Option<i128>) -> Vec<Pane> {
        let mut closed = Vec::<Pane>::new();
        for pane in
            open_panes(self.store).take_while(|pane| Some(self.end_of(pane.number)) <= end_by)
        {
            // Within a pane the rows are in key order, which is not group order: take them all.
            if closed.len() >= MAX_CLOSED_PER_DRIVE
                && closed.last().is_some_and(|last| last.number < pane.number)
            {
                break;
            }
            closed.push(pane);
        }
        closed.sort();
        closed.truncate(MAX_CLOSED_PER_DRIVE);
        closed
    }

    /// A later revision carries only what was added since, as emitting deletes the row.
    fn emit(&mut self, pane: &Pane, feed_id: Uuid, store_seq: u64) -> Output {
        let rows = &self.store.current.rows;
        let Totals { count, sum } = Totals::of(rows, &pane.row_key());
        let revision = Totals::of(rows, &pane.marker_key()).count.saturating_add(1);
        let end_ns = self.end_of(pane.number);
        let emission = Emission {
            group: match &pane.group {
                Value::Null => json!(null),
                Value::Bool(flag) => json!(flag),
                Value::I64(number) => json!(number),
                Value::Bytes(bytes) => json!(bytes.to_base64()),
                Value::Text(text) => json!(text),
            },
            pane: pane.number,
            pane_start_ns: (end_ns - i128::from(self.width_ns())).to_string(),
            pane_end_ns: end_ns.to_string(),
            count,
            sum: (!matches!(self.window.aggregation, Aggregation::Count)).then(|| sum.to_string()),
            average: matches!(self.window.aggregation, Aggregation::Average { .. })
                .then(|| (sum as f64 / count as f64).to_string()),
            store_seq,
            revision,
        };
        let marker = increment(pane.marker_key(), 1, 0, Vec::new());
        self.commit(Op::AccumulateRows {
            entries: vec![marker],
        });
        Output {
            feed_id,
            identity: [&store_seq.to_be_bytes()[..], &pane.row_key()].concat(),
            key: pane.tagged_group(),
            payload: serde_json::to_vec(&emission).unwrap_or_default(),
            metadata: BTreeMap::from([("window.emitted".to_owned(), b"true".to_vec())]),
            event_time_ns: i64::try_from(end_ns - 1).unwrap_or(i64::MAX),
        }
    }

    fn expire_markers(&mut self, end_by: Option<i128>) {
        let has_expired = |key: &&Blob| {
            Pane::of_marker(key).is_some_and(|pane| Some(self.end_of(pane)) <= end_by)
        };
        let markers = self
            .store
            .current
            .rows
            .after(&MARKER_PREFIX)
            .map(|(key, _)| key);
        for key in Vec::from_iter(markers.take_while(has_expired).cloned()) {
            self.commit(Op::DeleteRow { key });
        }
    }
}

fn increment(key: Blob, count_delta: u64, sum_delta: i128, named: Vec<Named>) -> Increment {
    Increment {
        key,
        count_delta,
        sum_delta,
        named,
    }
}

/// The panes that the store holds, by number. Rows that are not panes are passed over.
fn open_panes(store: &Store) -> impl Iterator<Item = Pane> {
    store
        .current
        .rows
        .scan(PANE_KEY, vec![Value::I64(0)])
        .filter_map(|found| Pane::parse(found.key))
}

/// What `LIMIT KEYS` and `LIMIT BYTES` still allow. Empty for a window with neither.
#[derive(Default)]
struct Limits {
    byte_limit: Option<u64>,
    /// The groups that have a place, when their number is limited.
    groups: Option<BTreeSet<Value>>,
    panes: BTreeSet<Pane>,
    bytes: usize,
}

impl Limits {
    fn of(window: &Window, store: &Store, readings: &[(Pane, i64)]) -> Self {
        if window.key_limit.is_none() && window.byte_limit.is_none() {
            return Self::default();
        }
        let panes: BTreeSet<_> = open_panes(store).collect();
        let groups = window.key_limit.map(|limit| {
            let mut groups: BTreeSet<_> = panes.iter().map(|pane| pane.group.clone()).collect();
            // The free places go to the smallest new groups, whatever their order in the page.
            let on_time = readings
                .iter()
                .filter(|(pane, _)| pane.number != REFUSED_PANE);
            for group in BTreeSet::from_iter(on_time.map(|(pane, _)| &pane.group)) {
                if (groups.len() as u64) < limit {
                    groups.insert(group.clone());
                }
            }
            groups
        });
        Self {
            byte_limit: window.byte_limit,
            groups,
            bytes: panes.iter().map(Pane::cost).sum(),
            panes,
        }
    }

    /// The pane itself, or the one that counts what a limit has turned away.
    fn admit(&mut self, pane: Pane) -> Pane {
        let unlimited = self.groups.is_none() && self.byte_limit.is_none();
        if unlimited || pane.number == REFUSED_PANE || self.panes.contains(&pane) {
            return pane;
        }
        if self
            .groups
            .as_ref()
            .is_some_and(|groups| !groups.contains(&pane.group))
        {
            return Pane::refused(Value::Text("__keycap__".to_owned()));
        }
        if self
            .byte_limit
            .is_some_and(|limit| (self.bytes + pane.cost()) as u64 > limit)
        {
            return Pane::refused(Value::Text("__bytecap__".to_owned()));
        }
        self.bytes += pane.cost();
        self.panes.insert(pane.clone());
        pane
    }
}
