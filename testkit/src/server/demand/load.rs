//! Samples each range's appends, and acts on them as the server does: it flags hot keys, splits
//! busy ranges and merges quiet ones.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use uuid::Uuid;

use super::hot_keys::HotKeys;
use crate::server::feed::{Log, Range};
use crate::server::state::State;

const SECOND_NS: i64 = 1_000_000_000;
const SAMPLE_INTERVAL_NS: i64 = 2 * SECOND_NS;
/// Keys are counted among at most this many of a Feed's newest records, to keep appends fast.
const MAX_SAMPLED_RECORDS: usize = 4096;
const SPLIT_RECORDS_PER_SECOND: f64 = 10_000.0;
const SPLIT_AFTER_NS: i64 = 6 * SECOND_NS;
const MERGE_RECORDS_PER_SECOND: f64 = 10.0;
const MERGE_AFTER_NS: i64 = 60 * SECOND_NS;

#[derive(Debug, Default)]
pub(super) struct Load {
    sampled_ns: i64,
    /// By range id.
    pub ranges: HashMap<Uuid, RangeLoad>,
}

#[derive(Debug, Default)]
pub(super) struct RangeLoad {
    generation: u64,
    /// The range's count of records at the last sample.
    committed: u64,
    busy_ns: i64,
    quiet_ns: i64,
    pub hot_keys: HotKeys,
}

/// How a stretch of one range's records divides among keys.
#[derive(Clone, Debug, Default)]
pub(super) struct Sample {
    pub records_by_token: BTreeMap<u128, u64>,
    pub records: u64,
    pub bytes: usize,
}

impl Sample {
    /// One for each range that has records from this position on, by range id.
    pub fn by_range(log: &Log, start: u64) -> HashMap<Uuid, Self> {
        let mut samples = HashMap::<Uuid, Self>::default();
        for record in log
            .between(start, log.end())
            .rev()
            .take(MAX_SAMPLED_RECORDS)
        {
            let sample = samples.entry(log.range_of(record.token()).id).or_default();
            *sample.records_by_token.entry(record.token()).or_default() += 1;
            sample.records += 1;
            sample.bytes += record.frame().len();
        }
        samples
    }

    /// A key's share of the records, in hundredths of a percent.
    pub fn share_bps(&self, token: u128) -> u64 {
        let own = self.records_by_token.get(&token).unwrap_or(&0);
        (own * 10_000).checked_div(self.records).unwrap_or(0)
    }

    /// A boundary that divides the keys evenly. A lone key cannot be divided.
    fn median_token(&self) -> Option<u128> {
        let middle = (self.records_by_token.len() / 2).max(1);
        self.records_by_token.keys().nth(middle).copied()
    }
}

impl RangeLoad {
    fn observe(&mut self, range: &Range, elapsed_ns: i64) {
        let appended = range.committed.saturating_sub(self.committed);
        let per_second = appended as f64 * SECOND_NS as f64 / elapsed_ns as f64;
        // A split or merge moves records between ranges, and starts both waits again.
        let is_unchanged = self.generation.max(1) == range.generation;
        let sustained = |so_far: i64, holds: bool| {
            if holds && is_unchanged {
                so_far.saturating_add(elapsed_ns)
            } else {
                0
            }
        };
        self.busy_ns = sustained(self.busy_ns, per_second >= SPLIT_RECORDS_PER_SECOND);
        self.quiet_ns = sustained(self.quiet_ns, per_second <= MERGE_RECORDS_PER_SECOND);
        (self.generation, self.committed) = (range.generation, range.committed);
    }
}

pub(crate) fn sample_load(state: &mut State) {
    let now_ns = state.now_ns();
    let load = &mut state.demand.load;
    let elapsed_ns = now_ns - load.sampled_ns;
    if elapsed_ns < SAMPLE_INTERVAL_NS {
        return;
    }
    let began_ns = std::mem::replace(&mut load.sampled_ns, now_ns);
    let mut earlier = std::mem::take(&mut load.ranges);
    let (mut splits, mut merges) = (Vec::new(), Vec::new());
    for feed in state.catalog.feeds.iter() {
        let Some(log) = state.logs.get_mut(feed.feed_id) else {
            continue;
        };
        let mut samples = Sample::by_range(log, log.position_at(began_ns));
        let mut flagged = BTreeSet::new();
        for range in log.ranges() {
            let mut range_load = earlier.remove(&range.id).unwrap_or_default();
            let sample = samples.remove(&range.id).unwrap_or_default();
            range_load.observe(range, elapsed_ns);
            if range_load.busy_ns >= SPLIT_AFTER_NS {
                splits.extend(sample.median_token().map(|at| (feed.feed_id, at)));
            }
            range_load.hot_keys.observe(sample, now_ns);
            flagged.extend(
                range_load
                    .hot_keys
                    .flagged()
                    .filter(|token| range.contains(*token)),
            );
            load.ranges.insert(range.id, range_load);
        }
        let is_quiet = |range: &Range| load.ranges[&range.id].quiet_ns >= MERGE_AFTER_NS;
        let quiet = log
            .ranges()
            .array_windows()
            .find(|[left, right]| is_quiet(left) && is_quiet(right));
        merges.extend(quiet.map(|[left, right]| (feed.feed_id, left.id, right.id)));
        log.hot_keys = &flagged | &log.forced_hot_keys;
    }
    if state.options.manual_splits {
        return;
    }
    // One that is refused is tried again at the next sample.
    for (feed_id, at) in splits {
        _ = state.split_range(feed_id, at);
    }
    for (feed_id, left, right) in merges {
        _ = state.merge_ranges(feed_id, left, right);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::Options;
    use crate::server::catalog::{Change, Command, Statement, Work};
    use crate::server::feed::NewRecord;

    /// The ranges of a Feed after three samples' worth of appends to this many keys.
    fn ranges_after(records_per_sample: usize, keys: usize) -> usize {
        let mut state = State::new(Options::default(), "key", usize::MAX, Default::default());
        for command in [
            Command::CreateDomain { name: "d".into() },
            Command::CreateFeed {
                name: "d.f".into(),
                encrypted: false,
            },
        ] {
            let Work::Change(run) = Statement::from(command).work else {
                unreachable!()
            };
            run(&mut Change::new(&mut state, (Uuid::new_v4(), 0))).unwrap();
        }
        let feed_id = state.catalog.feeds.named("d.f").unwrap().feed_id;
        // The clock stands still at a time ahead of the wall's.
        let start_ns = state.now_ns() + 3600 * SECOND_NS;
        for sample in 0..=3 {
            state
                .clock
                .reach(start_ns + sample * (SAMPLE_INTERVAL_NS + 1));
            sample_load(&mut state);
            for number in (0..records_per_sample).filter(|_| sample < 3) {
                let record = NewRecord {
                    request_id: Uuid::new_v4(),
                    key: &(number % keys).to_be_bytes(),
                    ..NewRecord::default()
                };
                let arrivals = state.arrivals([(feed_id, record.request_id)].into_iter());
                state.append(&record, &arrivals[0]).unwrap();
            }
        }
        state.logs.get(feed_id).unwrap().ranges().len()
    }

    #[test]
    fn six_seconds_at_ten_thousand_records_a_second_split_a_range_of_several_keys() {
        assert_eq!(
            [
                ranges_after(20_001, 2),
                ranges_after(19_000, 2),
                ranges_after(20_001, 1)
            ],
            [2, 1, 1]
        );
    }
}
