//! Flags the keys that dominate a range's appends, and lists them.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde_json::{Value as Json, json};
use uuid::Uuid;

use crate::server::error::Result;
use crate::server::feed::Log;
use crate::server::reply::Reply;
use crate::server::request::Request;
use crate::server::state::State;

const WINDOW_NS: i64 = 5_000_000_000;
const MIN_WINDOW_RECORDS: u64 = 10;
/// How many windows in a row a key must dominate.
const SUSTAINED_WINDOWS: u32 = 3;
const HOT_BPS: u64 = 5000;
const COOL_BPS: u64 = 3000;
const IDLE_NS: i64 = 120_000_000_000;
/// A window is judged, and reported, by at most this many of its newest records.
const SAMPLE_RECORDS: u64 = 4096;

#[derive(Debug, Default)]
pub(super) struct Heat {
    window_began_ns: i64,
    /// The keys that have dominated lately, by Feed and token.
    streaks: BTreeMap<(Uuid, u128), Streak>,
}

#[derive(Debug, Default)]
struct Streak {
    windows: u32,
    last_judged_ns: i64,
}

/// How a stretch of a Feed's records divides among keys and ranges.
struct Sample<'a> {
    log: &'a Log,
    records_by_token: BTreeMap<u128, u64>,
    /// Records and bytes.
    by_range: HashMap<Uuid, (u64, usize)>,
}

impl<'a> Sample<'a> {
    fn of(log: &'a Log, start: u64) -> Self {
        let mut sample = Self {
            log,
            records_by_token: BTreeMap::new(),
            by_range: HashMap::default(),
        };
        for record in log.between(
            start.max(log.end().saturating_sub(SAMPLE_RECORDS)),
            log.end(),
        ) {
            *sample.records_by_token.entry(record.token()).or_default() += 1;
            let (records, bytes) = sample
                .by_range
                .entry(log.range_of(record.token()).id)
                .or_default();
            *records += 1;
            *bytes += record.frame().len();
        }
        sample
    }

    fn range_load(&self, token: u128) -> (u64, usize) {
        self.by_range
            .get(&self.log.range_of(token).id)
            .copied()
            .unwrap_or_default()
    }

    fn share_bps(&self, token: u128) -> u64 {
        let own = self.records_by_token.get(&token).unwrap_or(&0);
        (own * 10_000)
            .checked_div(self.range_load(token).0)
            .unwrap_or(0)
    }
}

pub(crate) fn detect_hot_keys(state: &mut State) {
    let now_ns = state.now_ns();
    let heat = &mut state.demand.heat;
    if now_ns - heat.window_began_ns < WINDOW_NS {
        return;
    }
    let began_ns = std::mem::replace(&mut heat.window_began_ns, now_ns);
    let mut samples = HashMap::default();
    for feed in state.catalog.feeds.iter() {
        let Some(log) = state.logs.get(feed.feed_id) else {
            continue;
        };
        let sample = Sample::of(log, log.position_at(began_ns));
        for token in sample
            .records_by_token
            .keys()
            .filter(|token| sample.share_bps(**token) >= HOT_BPS)
        {
            heat.streaks.entry((feed.feed_id, *token)).or_default();
        }
        samples.insert(feed.feed_id, sample);
    }

    let mut changes = Vec::new();
    heat.streaks.retain(|&(feed_id, token), streak| {
        let was_hot = streak.windows >= SUSTAINED_WINDOWS;
        let judged = samples
            .get(&feed_id)
            .filter(|sample| sample.range_load(token).0 >= MIN_WINDOW_RECORDS);
        let stays = match judged {
            Some(sample) => {
                streak.windows = streak.windows.saturating_add(1);
                streak.last_judged_ns = now_ns;
                sample.share_bps(token) >= if was_hot { COOL_BPS } else { HOT_BPS }
            }
            None => was_hot && now_ns - streak.last_judged_ns < IDLE_NS,
        };
        let is_hot = stays && streak.windows >= SUSTAINED_WINDOWS;
        changes.extend((is_hot != was_hot).then_some((feed_id, token, is_hot)));
        stays
    });
    drop(samples);
    for (feed_id, token, is_hot) in changes {
        match state.logs.get_mut(feed_id) {
            Some(log) if is_hot => _ = log.hot_keys.insert(token),
            Some(log) => _ = log.hot_keys.remove(&token),
            None => {}
        }
    }
}

pub(crate) fn hot_keys(state: &mut State, request: &Request) -> Result<Reply> {
    state.authorize_admin(request)?;
    let hex = |token: u128| format!("{token:032x}");
    let mut entries = Vec::<Json>::new();
    for feed in state.catalog.feeds.iter() {
        let Some(log) = state
            .logs
            .get(feed.feed_id)
            .filter(|log| !log.hot_keys.is_empty())
        else {
            continue;
        };
        let sample = Sample::of(log, 0);
        for &token in &log.hot_keys {
            let range = log.range_of(token);
            // A range's appends are counted by its owner alone.
            if state.nodes.owner(range.id) != request.node {
                continue;
            }
            let above = sample
                .records_by_token
                .range(token..)
                .map(|(token, _)| *token)
                .find(|next| *next > token);
            let next_token = above.filter(|next| range.contains(*next));
            let (records, bytes) = sample.range_load(token);
            entries.push(json!({
                "feed": feed.name,
                "range_id": range.id,
                "range_start": hex(range.start),
                "range_end_exclusive": range.end.map(hex),
                "token": hex(token),
                "share_bps": sample.share_bps(token),
                "window_records": records,
                "window_bytes": bytes,
                "next_token": next_token.map(hex),
                "isolating_boundary": next_token.map(|next| hex(token.midpoint(next).max(token + 1))),
            }));
        }
    }
    Ok(Reply::json(&json!({"hot_keys": entries})))
}
