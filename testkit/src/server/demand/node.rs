//! Node metrics, the cluster's members, and diagnostics.

use http::HeaderName;
use serde_json::{Value as Json, json};

use crate::server::auth::Action;
use crate::server::counters::FeedCounters;
use crate::server::error::Result;
use crate::server::nodes::{Link, NodeId};
use crate::server::reply::Reply;
use crate::server::request::Request;
use crate::server::state::State;

/// The requests in flight at which a node reports full pressure.
const CAPACITY: u32 = 100;
const MAX_FINDINGS: usize = 64;

pub(crate) fn metrics(state: &mut State, request: &Request) -> Result<Reply> {
    let counters = &state.nodes[request.node].counters;
    let total =
        |counter: fn(&FeedCounters) -> u64| counters.feeds.values().map(counter).sum::<u64>();
    Ok(Reply::json(&json!({
        "node_id": request.node.member_name(),
        "capacity": CAPACITY,
        "demand": {
            "requests_total": counters.requests_total,
            "requests_in_flight": (state.pressure * f64::from(CAPACITY)) as u64,
            "appends_total": total(|feed| feed.appended_records),
            "append_bytes_total": total(|feed| feed.appended_bytes),
            "reads_total": total(|feed| feed.read_pages),
            "records_read_total": total(|feed| feed.records_read),
        },
        // This describes the server's prototype stream store, which Feeds do not use.
        "storage": {"stream_count": 0, "record_count": 0, "bytes_on_disk": 0, "safe_to_remove": true},
    })))
}

pub(crate) fn members(state: &mut State, request: &Request) -> Result<Reply> {
    let member = |node: NodeId| {
        let parted_ns =
            [node, request.node].map(|end| state.nodes[end].cut_off.map(|(time_ns, _)| time_ns));
        let parted_ns = parted_ns
            .into_iter()
            .flatten()
            .min()
            .filter(|_| node != request.node);
        json!({
            "node_id": node.member_name(),
            "api_url": state.nodes[node].url,
            "capacity": CAPACITY,
            "last_seen_ms": parted_ns.unwrap_or_else(|| state.now_ns()) / 1_000_000,
            "local": node == request.node,
            "protocol_version": 1,
            "build": concat!("whitewater-testkit ", env!("CARGO_PKG_VERSION")),
            "capabilities": {"storage": true, "compute": true, "gateway": true},
            "resources": {
                "cpu_cores": 0,
                "memory_bytes": 0,
                "disk_total_bytes": 0,
                "disk_free_bytes": 0,
                "network_mbps": 0,
                "failure_domain": "embedded",
            },
        })
    };
    Ok(Reply::json(&NodeId::ALL.map(member)))
}

pub(crate) fn explain(state: &mut State, request: &Request) -> Result<Reply> {
    state.authorize(request, Action::Read, "*")?;
    let has_quorum = state.nodes.has_quorum(request.node);
    let control_plane = (!has_quorum).then(|| Finding {
        resource: "control-plane".to_owned(),
        cause: "this Node cannot reach a majority".to_owned(),
        risk: "nothing can be committed through it",
        next_safe_step: "start or reconnect the missing Nodes",
    });
    let away = NodeId::ALL
        .into_iter()
        .filter(|node| *node != request.node && state.nodes[*node].link != Link::Up);
    let membership = away.map(|node| Finding {
        resource: node.storage_name(),
        cause: "the Node does not answer its peers".to_owned(),
        risk: "losing another Node stops all writes",
        next_safe_step: "start or reconnect the Node",
    });
    let pipes = state.catalog.pipes.iter().filter_map(|pipe| {
        let telemetry = state.demand.served[request.node.index()].get(&pipe.pipe_id)?;
        Some(Finding {
            resource: pipe.name.clone(),
            cause: telemetry.0.get("last_error")?.as_str()?.to_owned(),
            risk: "the Pipe makes no progress",
            next_safe_step: "remove the cause, or replace the Pipe",
        })
    });
    let correlation_id = request.header(HeaderName::from_static("x-request-id"));
    Ok(Reply::json(&json!({
        "schema_version": 1,
        "node": request.node.storage_name(),
        "observed_at_ns": state.now_ns(),
        "authority": "control_plane",
        "limited": !has_quorum,
        "correlation_id": Some(correlation_id).filter(|id| !id.is_empty()),
        "stages": [
            stage("control_plane", "unhealthy", control_plane),
            stage("membership", "degraded", membership),
            stage("pipes", "degraded", pipes),
        ],
    })))
}

struct Finding {
    resource: String,
    cause: String,
    risk: &'static str,
    next_safe_step: &'static str,
}

/// A stage is healthy without findings, and otherwise takes their severity.
fn stage(name: &str, severity: &str, findings: impl IntoIterator<Item = Finding>) -> Json {
    let findings = Vec::from_iter(findings);
    let shown = findings.iter().take(MAX_FINDINGS).map(|finding| {
        json!({
            "resource": finding.resource,
            "severity": severity,
            "cause": finding.cause,
            "risk": finding.risk,
            "automatic_action": "none",
            "next_safe_step": finding.next_safe_step,
            "confidence": "high",
        })
    });
    json!({
        "stage": name,
        "status": if findings.is_empty() { "healthy" } else { severity },
        "truncated": findings.len().saturating_sub(MAX_FINDINGS),
        "findings": Json::from_iter(shown),
    })
}
