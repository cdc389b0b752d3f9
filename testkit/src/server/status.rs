//! What a node says about itself.

use serde_json::json;

use super::error::Result;
use super::nodes::NodeId;
use super::reply::Reply;
use super::request::Request;
use super::state::State;

/// Always `ok`: it says nothing about quorum.
pub(crate) fn health(state: &mut State, request: &Request) -> Result<Reply> {
    let members = state.nodes.peers_of(request.node);
    Ok(Reply::json(&json!({
        "status": "ok",
        "node_id": request.node.member_name(),
        "members": members,
        "protocol": { "major": 1, "minor": 0 },
        "limits": state.options.limits,
    })))
}

pub(crate) fn control_plane(state: &mut State, request: &Request) -> Result<Reply> {
    state.authorize_admin(request)?;
    let (nodes, node) = (&state.nodes, request.node);
    let leader = nodes.leader().filter(|_| nodes.has_quorum(node));
    let role = match leader {
        Some(leader) if leader == node => "leader",
        Some(_) => "follower",
        None => "candidate",
    };
    let cut_off = nodes[node].cut_off;
    let revision = cut_off.map_or(state.catalog.revision, |(_, revision)| revision);
    // The log opens with the membership entry.
    let index = revision + 1;
    Ok(Reply::json(&json!({
        "node_id": node.number(),
        "leader_id": leader.map(NodeId::number),
        "state": role,
        "current_term": nodes.term(),
        "last_log_index": index,
        "last_applied_index": index,
        "membership": NodeId::ALL.map(NodeId::number),
        "catalog_revision": revision,
    })))
}
