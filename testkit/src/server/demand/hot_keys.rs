//! Flags the keys that have a large share of a range's appends, at any rate, and lists them.

use std::collections::BTreeMap;

use serde_json::json;

use super::load::Sample;
use crate::server::error::Result;
use crate::server::ranges::hex_token;
use crate::server::reply::Reply;
use crate::server::request::Request;
use crate::server::state::State;

/// A smaller sample is ignored.
const MIN_SAMPLE_RECORDS: u64 = 10;
const HOT_BPS: u64 = 5000;
const COOL_BPS: u64 = 3000;
/// How many samples running a flagged key must be cool in.
const COOL_SAMPLES: u32 = 15;
/// Flags lapse once a range has had no append for this long.
const IDLE_NS: i64 = 120_000_000_000;

/// One range's hot keys.
#[derive(Debug, Default)]
pub(super) struct HotKeys {
    /// The last sample that was large enough.
    latest: Sample,
    last_append_ns: i64,
    /// For each flagged token, how many samples running it has been cool in.
    flagged: BTreeMap<u128, u32>,
}

impl HotKeys {
    pub fn observe(&mut self, sample: Sample, now_ns: i64) {
        if sample.records > 0 {
            self.last_append_ns = now_ns;
        } else if now_ns - self.last_append_ns >= IDLE_NS {
            self.flagged.clear();
        }
        if sample.records < MIN_SAMPLE_RECORDS {
            return;
        }
        let busiest = sample
            .records_by_token
            .iter()
            .max_by_key(|(_, records)| **records);
        let busiest = busiest.map(|(token, _)| *token);
        self.flagged.retain(|token, cool_samples| {
            let is_cool = busiest != Some(*token) && sample.share_bps(*token) < COOL_BPS;
            *cool_samples = if is_cool { *cool_samples + 1 } else { 0 };
            *cool_samples < COOL_SAMPLES
        });
        let is_hot =
            |token: &u128| sample.share_bps(*token).min(self.latest.share_bps(*token)) >= HOT_BPS;
        self.flagged
            .extend(busiest.filter(is_hot).map(|token| (token, 0)));
        self.latest = sample;
    }

    pub fn flagged(&self) -> impl Iterator<Item = u128> {
        self.flagged.keys().copied()
    }
}

pub(crate) fn hot_keys(state: &mut State, request: &Request) -> Result<Reply> {
    state.authorize_admin(request)?;
    let mut entries = Vec::new();
    for feed in state.catalog.feeds.iter() {
        let Some(log) = state
            .logs
            .get(feed.feed_id)
            .filter(|log| !log.hot_keys.is_empty())
        else {
            continue;
        };
        // A key that a test has flagged may be in no sample yet.
        let newest = Sample::by_range(log, 0);
        for &token in &log.hot_keys {
            let range = log.range_of(token);
            // A range's appends are counted by its owner alone.
            if state.nodes.owner(range.id) != request.node {
                continue;
            }
            let judged = state
                .demand
                .load
                .ranges
                .get(&range.id)
                .map(|load| &load.hot_keys.latest);
            let sample = judged
                .filter(|sample| sample.records > 0)
                .or(newest.get(&range.id));
            let sample = sample.cloned().unwrap_or_default();
            let next_token = sample
                .records_by_token
                .keys()
                .copied()
                .find(|next| *next > token);
            entries.push(json!({
                "feed": feed.name,
                "range_id": range.id,
                "range_start": hex_token(range.start),
                "range_end_exclusive": range.end.map(hex_token),
                "token": hex_token(token),
                "share_bps": sample.share_bps(token),
                "window_records": sample.records,
                "window_bytes": sample.bytes,
                "next_token": next_token.map(hex_token),
                "isolating_boundary": next_token.map(|next| hex_token(token.midpoint(next).max(token + 1))),
            }));
        }
    }
    Ok(Reply::json(&json!({"hot_keys": entries})))
}
