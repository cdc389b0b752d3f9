//! Which handler serves which operation, and the work that runs between requests.

use uuid::Uuid;
use whitewater_client::wire;

use super::error::Result;
use super::feed::Range;
use super::nodes::NodeId;
use super::reply::Reply;
use super::request::Request;
use super::state::State;
use super::{admin, feed, records, status};

pub(crate) type Handler = fn(&mut State, &Request) -> Result<Reply>;

/// Handlers by operation id. Methods, paths and body limits come from the contract.
pub(crate) const HANDLERS: &[(&str, Handler)] = &[
    ("health", status::health),
    ("admin.control_plane", status::control_plane),
    ("admin.wcl", admin::wcl),
    ("admin.commands", admin::commands),
    ("writer.append", records::writer_append),
    ("writer.append_batch", records::writer_append_batch),
    ("feed.append", records::feed_append),
    ("feed.records", records::feed_records),
    ("reader.temporary_fetch", records::temporary_fetch),
    ("reader.open", records::reader_open),
    ("reader.fetch", records::reader_fetch),
    ("reader.ack", records::reader_ack),
    ("reader.close", records::reader_close),
    ("reader.frontier", records::reader_frontier),
];

/// Routes that the server has and the contract leaves out: method, path and handler id.
pub(crate) const OTHER_ROUTES: &[(&str, &str, &str)] =
    &[("POST", "/v1/control/execute", "admin.wcl")];

/// Run in order before each request and on a timer, while there is a majority.
/// Each must be cheap when it has nothing to do.
pub(crate) const BACKGROUND: &[fn(&mut State)] = &[feed::enforce_retention];

/// Run when a node stops, to forget what it kept in memory only.
pub(crate) const ON_STOP: &[fn(&mut State, NodeId)] = &[];

/// Answers `GET INDEX` with the result's `data`, or `None` to be asked again shortly.
pub(crate) type IndexQuery =
    fn(&mut State, &Request, &wire::CommandGetIndex) -> Result<Option<serde_json::Value>>;

pub(crate) const GET_INDEX: Option<IndexQuery> = None;

/// Run after a Feed has split or merged, with the ranges that it had before.
pub(crate) const ON_RESHAPE: &[fn(&mut State, Uuid, &[Range])] = &[records::fence_readers];
