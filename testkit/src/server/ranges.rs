//! Splitting and merging a Feed's ranges, and the routes that ask for it.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use uuid::Uuid;

use super::auth::Action;
use super::error::{ApiError, Result};
use super::feed::{AppendError, Log, Range};
use super::memory::Memory;
use super::records::feed_for;
use super::reply::Reply;
use super::request::Request;
use super::routes;
use super::state::State;

/// The most Readers whose positions a split or merge carries over.
const MAX_READERS: usize = 1024;

impl State {
    /// Cuts the range that contains a token. The lower part keeps the range's id.
    pub fn split_range(&mut self, feed_id: Uuid, at: u128) -> Result<()> {
        let ranges = self.log(feed_id)?.ranges();
        let max = self.options.limits.max_logical_read_ranges;
        if ranges.iter().any(|range| range.start == at) {
            return Err(ApiError::bad_request(
                "split_at is on an existing range boundary",
            ));
        } else if ranges.len() >= max {
            return Err(ApiError::bad_request(format!(
                "the Feed already has {max} ranges"
            )));
        }
        self.reshape(feed_id, |log, memory| log.split(at, memory))
    }

    /// Joins two neighbours under the id of the left one.
    pub fn merge_ranges(&mut self, feed_id: Uuid, left: Uuid, right: Uuid) -> Result<()> {
        let mut neighbours = self.log(feed_id)?.ranges().array_windows();
        let index = neighbours.position(|[a, b]| (a.id, b.id) == (left, right));
        let index = index
            .ok_or_else(|| ApiError::bad_request("the ranges are not neighbours, left first"))?;
        self.reshape(feed_id, |log, _| log.merge(index))
    }

    fn reshape(&mut self, feed_id: Uuid, change: impl FnOnce(&mut Log, &mut Memory)) -> Result<()> {
        let log = self.log(feed_id)?;
        let readers = || {
            self.catalog
                .readers
                .iter()
                .filter(|reader| reader.feed_id == feed_id)
        };
        if let Some(reader) = readers().find(|reader| reader.lacks_range_positions(log)) {
            let name = &reader.name;
            return Err(ApiError::unavailable(format!(
                "Reader {name} has no unambiguous source range"
            )));
        } else if readers().count() > MAX_READERS {
            return Err(ApiError::unavailable(format!(
                "the Feed has more than {MAX_READERS} Readers"
            )));
        }
        let before = log.ranges().to_vec();
        self.preserve_catalog();
        change(
            self.logs.get_mut(feed_id).ok_or(AppendError::NoFeed)?,
            &mut self.memory,
        );
        self.catalog.revision += 1;
        for adjust in routes::ON_RESHAPE {
            adjust(self, feed_id, &before);
        }
        Ok(())
    }

    fn log(&self, feed_id: Uuid) -> Result<&Log, AppendError> {
        self.logs.get(feed_id).ok_or(AppendError::NoFeed)
    }
}

pub(crate) fn split(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Body {
        request_id: Uuid,
        feed: String,
        #[serde(deserialize_with = "token")]
        split_at: u128,
    }
    let body: Body = request.json()?;
    let feed_id = reshaped_feed(state, request, &body.feed)?;
    let mut reply = json!({ "status": "activated" });
    let plan_id = Uuid::new_v5(&body.request_id, b"split");
    if state.log(feed_id)?.finished_plans.contains(&plan_id) {
        reply["plan_id"] = json!(plan_id);
    } else {
        reply["source_commit"] = json!(state.log(feed_id)?.range_of(body.split_at).committed);
        state.split_range(feed_id, body.split_at)?;
        let log = finish_plan(state, feed_id, plan_id)?;
        reply["left_commit"] = json!(log.range_of(body.split_at - 1).committed);
        reply["right_commit"] = json!(log.range_of(body.split_at).committed);
    }
    Ok(activated(state.log(feed_id)?, reply))
}

pub(crate) fn merge(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Body {
        request_id: Uuid,
        feed: String,
        left_range_id: Uuid,
        right_range_id: Uuid,
    }
    let body: Body = request.json()?;
    let feed_id = reshaped_feed(state, request, &body.feed)?;
    let plan_id = Uuid::new_v5(&body.request_id, b"merge");
    if state.log(feed_id)?.finished_plans.contains(&plan_id) {
        return Ok(Reply::json(
            &json!({ "status": "activated", "plan_id": plan_id }),
        ));
    }
    state.merge_ranges(feed_id, body.left_range_id, body.right_range_id)?;
    let log = finish_plan(state, feed_id, plan_id)?;
    let merged = log
        .ranges()
        .iter()
        .find(|range| range.id == body.left_range_id);
    let reply =
        json!({ "status": "activated", "merged_commit": merged.map(|range| range.committed) });
    Ok(activated(log, reply))
}

/// A plan never stays half done here, so there is never one to abandon.
pub(crate) fn abandon(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Body {
        feed: String,
        plan_id: Uuid,
    }
    let Body { feed, plan_id } = request.json()?;
    reshaped_feed(state, request, &feed)?;
    Err(ApiError::bad_request(format!(
        "Feed {feed} has no staged range operation {plan_id}"
    )))
}

pub(crate) fn range_map(ranges: &[Range]) -> Value {
    let route = |range: &Range| {
        json!({
            "range_id": range.id,
            "generation": range.generation,
            "bounds": { "start": hex_token(range.start), "end_exclusive": range.end.map(hex_token) },
        })
    };
    json!({ "routes": Value::from_iter(ranges.iter().map(route)) })
}

pub(crate) fn hex_token(token: u128) -> String {
    format!("{token:032x}")
}

fn token<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u128, D::Error> {
    let mut bytes = [0; 16];
    hex::decode_to_slice(String::deserialize(deserializer)?, &mut bytes)
        .map_err(|_| D::Error::custom("a token is 32 hexadecimal digits"))?;
    Ok(u128::from_be_bytes(bytes))
}

fn reshaped_feed(state: &State, request: &Request, name: &str) -> Result<Uuid> {
    state.authorize_admin(request)?;
    if !state.nodes[request.node].is_voter {
        return Err(ApiError::unavailable("this Node has no Control Plane"));
    }
    let feed_id = feed_for(state, request, Action::Manage, name)?.feed_id;
    state.require_control_plane(request)?;
    Ok(feed_id)
}

fn finish_plan(state: &mut State, feed_id: Uuid, plan_id: Uuid) -> Result<&Log> {
    let log = state.logs.get_mut(feed_id).ok_or(AppendError::NoFeed)?;
    log.finished_plans.insert(plan_id);
    Ok(log)
}

fn activated(log: &Log, mut reply: Value) -> Reply {
    reply["range_map"] = range_map(log.ranges());
    // What the server puts in these two is unconfirmed.
    reply["subscription_frontiers"] = json!([]);
    reply["subscription_reconcile_failed"] = json!([]);
    Reply::json(&reply)
}
