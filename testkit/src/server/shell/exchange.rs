//! One request's way from the socket to its handler and back, and what a fault does on the way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use hyper::body::Incoming;

use super::Shared;
use super::body::{self, Hangup, Response};
use crate::fault::{Effect, Plan};
use crate::observe::{Answer, Fate};
use crate::server::error::ApiError;
use crate::server::nodes::{Link, NodeId};
use crate::server::reply::{Ending, POLL_INTERVAL, Reply};
use crate::server::request::Request;
use crate::server::routes::Route;

pub(super) async fn serve(
    shared: Arc<Shared>,
    node: NodeId,
    request: http::Request<Incoming>,
) -> Result<Response, Hangup> {
    cross_network(&shared, node).await?;
    let (head, incoming) = request.into_parts();
    shared.state.lock().nodes[node].counters.requests_total += 1;
    let route = match shared.router.find(&head.method, head.uri.path()) {
        Ok(route) => route,
        Err(status) => return Ok(body::send(Reply::default().with_status(status), None)),
    };
    shared.traffic.count(route.operation);
    let slow_link = shared.script.link(node, route.operation);
    let body = body::read(incoming, route.max_body_bytes, &slow_link).await?;
    let too_large = body.is_none();
    let mut request = Request {
        node,
        operation: route.operation,
        headers: head.headers,
        query: head.uri.query().unwrap_or("").to_owned(),
        body: body.unwrap_or_default(),
        waited: Duration::ZERO,
        commit_half: false,
    };
    let mut plan = shared.script.plan(&request);
    request.commit_half = matches!(plan.effect, Some(Effect::CommitHalf));
    let after = std::mem::take(&mut plan.after);
    let outlives_connection = !is_cancellable(&shared, route) || !plan.before.is_empty();
    let work = process(shared.clone(), route, request, too_large, plan);
    let reply = if outlives_connection {
        // A task of its own, because a dropped connection does not cancel a write.
        tokio::spawn(work).await.or(Err(Hangup))?
    } else {
        work.await
    };
    for delay in after {
        delay.pass().await;
    }
    cross_network(&shared, node).await?;
    Ok(body::send(reply.ok_or(Hangup)?, slow_link))
}

/// Whether the work ends with its connection, as a write does only where a test has asked for it.
fn is_cancellable(shared: &Shared, route: Route) -> bool {
    let stick = || shared.state.lock().options.stores.abandoned_writes_stick;
    route.read_only || (route.operation.starts_with("state_store.") && stick())
}

/// A partitioned node is silent for as long as that lasts, and its connections do not survive.
async fn cross_network(shared: &Shared, node: NodeId) -> Result<(), Hangup> {
    let mut outcome = Ok(());
    while link(shared, node) == Link::Partitioned {
        outcome = Err(Hangup);
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    outcome
}

fn link(shared: &Shared, node: NodeId) -> Link {
    shared.state.lock().nodes[node].link
}

/// Returns what the client is to get, if anything.
async fn process(
    shared: Arc<Shared>,
    route: Route,
    mut request: Request,
    too_large: bool,
    plan: Plan,
) -> Option<Reply> {
    for delay in plan.before {
        delay.pass().await;
    }
    let effect = match link(&shared, request.node) {
        Link::Stopped => Some(Effect::LoseRequest),
        _ => plan.effect,
    };
    let own = match effect {
        Some(Effect::LoseRequest | Effect::Answer(_)) => None,
        _ => Some(handle(&shared, route, &mut request, too_large).await),
    };
    let answer = own.as_ref().map(Answer::of);
    let half = own.as_ref().map_or(0, |reply| reply.body.len() / 2);
    let (fate, reply) = match effect {
        None | Some(Effect::CommitHalf) => (Fate::Delivered, own),
        Some(Effect::LoseRequest) => (Fate::RequestLost, None),
        Some(Effect::LoseReply) => (Fate::ReplyLost, None),
        Some(Effect::CutBody(at)) => (
            Fate::ReplyCut,
            own.map(|reply| reply.with_ending(Ending::Cut(at.unwrap_or(half)))),
        ),
        Some(Effect::StallBody) => (
            Fate::ReplyCut,
            own.map(|reply| reply.with_ending(Ending::Stalled(half))),
        ),
        Some(Effect::Answer(scripted) | Effect::AnswerAfterCommit(scripted)) => {
            (Fate::Scripted, Some(scripted.reply(&route, &request)))
        }
    };
    shared.traffic.report(request, answer, fate);
    reply
}

async fn handle(shared: &Shared, route: Route, request: &mut Request, too_large: bool) -> Reply {
    let started = Instant::now();
    loop {
        let reply = attempt(shared, route, request, too_large);
        match reply.pending {
            None => return reply,
            Some(Duration::ZERO) => tokio::task::yield_now().await,
            Some(pause) => tokio::time::sleep(pause).await,
        }
        request.waited = started.elapsed().max(Duration::from_nanos(1));
    }
}

fn attempt(shared: &Shared, route: Route, request: &Request, too_large: bool) -> Reply {
    let mut state = shared.state.lock();
    state.run_background();
    let outcome = if too_large {
        Err(ApiError::rejection(
            StatusCode::PAYLOAD_TOO_LARGE,
            "Failed to buffer the request body: length limit exceeded",
        ))
    } else {
        (route.handler)(&mut state, request)
    };
    let may_wait =
        state.nodes[request.node].is_voter && request.waited < state.options.tuning.catalog_wait;
    match outcome {
        Ok(reply) => reply,
        Err(error) if error.awaits_catalog && may_wait => Reply::pending(),
        Err(error) if state.options.documented_errors => error.into_documented().into_reply(),
        Err(error) => error.into_reply(),
    }
}
