//! The routes that run WCL and typed commands.

use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::catalog::{
    CONTROL_PLANE_UNAVAILABLE, Change, Command, Executed, Outcome, Refusal, Statement, Work,
};
use super::error::{ApiError, Result};
use super::reply::Reply;
use super::request::Request;
use super::state::State;
use super::{indexes, wcl};

pub(crate) fn wcl(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Body {
        script: String,
        request_id: Option<Uuid>,
    }
    let body: Body = request.json()?;
    state.authenticate(request)?;
    let parse = || {
        let commands = wcl::parse(&body.script)?
            .into_iter()
            .map(Command::deserialize);
        let commands = commands.collect::<Result<Vec<_>, _>>();
        commands.map_err(|error| Refusal::Syntax(error.to_string()))
    };
    let commands = parse().map_err(|refusal| ApiError::bad_request(refusal.to_string()))?;
    execute(state, request, body.request_id, commands)
}

pub(crate) fn commands(state: &mut State, request: &Request) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Body {
        commands: Vec<Command>,
        request_id: Option<Uuid>,
    }
    let body: Body = request.json()?;
    execute(state, request, body.request_id, body.commands)
}

/// Authorizes the whole script, then commits it statement by statement up to the first refusal.
fn execute(
    state: &mut State,
    request: &Request,
    request_id: Option<Uuid>,
    commands: Vec<Command>,
) -> Result<Reply> {
    let statements = Vec::from_iter(commands.into_iter().map(Statement::from));
    let caller = state.authenticate(request)?;
    for need in statements.iter().flat_map(|statement| &statement.needs) {
        let (action, resource) = need.resolve(&state.catalog);
        state.permit(caller, action, &resource)?;
    }
    check_shape(&statements).map_err(|refusal| ApiError::bad_request(refusal.to_string()))?;

    let request_id = request_id.unwrap_or_else(Uuid::new_v4);
    let share = request.share_to_commit(statements.len());
    let mut results = Vec::with_capacity(share);
    for (position, statement) in statements.into_iter().take(share).enumerate() {
        let keywords = statement.keywords;
        results.push(match statement.work {
            Work::Change(run) => {
                let key = (request_id, position);
                let outcome = state.commit(request, key, |state| {
                    let done = run(&mut Change::new(state, key))?;
                    Ok(Outcome::statement(&Executed::new(keywords, done)))
                })?;
                outcome.into_result()
            }
            Work::Read(run) => {
                let done = if state.nodes[request.node].is_voter {
                    state.require_control_plane(request)?;
                    run(state, &state.catalog)
                } else {
                    run(state, state.catalog_on(request.node))
                };
                let done = done.map_err(|refusal| refused_read(state, request, &refusal))?;
                json!(Executed::new(keywords, done))
            }
            Work::GetIndex(query) => {
                let Some(data) = indexes::get_index(state, request, &query)? else {
                    return Ok(Reply::pending());
                };
                let message = format!("queried Index {}", query.index());
                json!(Executed::new(keywords, (message, data)))
            }
        });
    }
    if request.commit_half {
        return Err(ApiError::unavailable(format!(
            "{CONTROL_PLANE_UNAVAILABLE}the command timed out"
        )));
    }
    Ok(Reply::json(&json!({
        "request_id": request_id,
        "revision": state.catalog.revision,
        "authority": "control_plane",
        "warning": "",
        "results": results,
    })))
}

fn check_shape(statements: &[Statement]) -> Result<(), Refusal> {
    if statements.is_empty() {
        return Err(Refusal::Syntax("the request has no statements".into()));
    }
    let any = |is: fn(&Work) -> bool| statements.iter().any(|statement| is(&statement.work));
    super::catalog::ensure(
        !(any(|work| matches!(work, Work::GetIndex(_)))
            && any(|work| matches!(work, Work::Change(_)))),
        "GET INDEX cannot share a script with a mutation",
    )
}

/// A follower passes the leader's refusal of a read on as an outage.
fn refused_read(state: &State, request: &Request, refusal: &Refusal) -> ApiError {
    if state.nodes.leader() == Some(request.node) || !state.nodes[request.node].is_voter {
        ApiError::bad_request(refusal.to_string())
    } else {
        ApiError::unavailable(format!("{CONTROL_PLANE_UNAVAILABLE}{refusal}"))
    }
}
