//! Committing a change once for each request id, and remembering how it went.

use foldhash::HashMap;
use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Catalog, Refusal, Resource, ensure};
use crate::server::error::{ApiError, Result};
use crate::server::records::Session;
use crate::server::request::Request;
use crate::server::state::State;

pub(crate) const CONTROL_PLANE_UNAVAILABLE: &str = "Control Plane is unavailable: ";

/// What any stored outcome costs, apart from its text.
const OUTCOME_FOOTPRINT: usize = 384;

/// A request's id, and the statement's position in its script.
pub(super) type OutcomeKey = (Uuid, usize);

/// The outcome of every change ever asked for, refusals included.
pub(crate) type Outcomes = HashMap<OutcomeKey, Result<Outcome, Box<Refusal>>>;

/// A statement's message and `data`.
pub(crate) type Done = (String, Value);

pub(super) fn done<T: Resource>(verb: &str, resource: &T) -> Done {
    (
        format!("{verb} {} {}", T::KIND, resource.name()),
        json!(resource),
    )
}

/// One entry of a reply's `results`.
#[derive(Debug, Serialize)]
pub(crate) struct Executed {
    statement: &'static str,
    message: String,
    data: Value,
}

impl Executed {
    pub fn new(statement: &'static str, (message, data): Done) -> Self {
        Self {
            statement,
            message,
            data,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    /// An [`Executed`] as JSON text, which is far smaller than its tree.
    Statement(Box<str>),
    Session(Box<Session>),
}

impl Outcome {
    pub fn statement(executed: &Executed) -> Self {
        Self::Statement(json!(executed).to_string().into())
    }

    pub fn into_result(self) -> Value {
        match self {
            Self::Statement(text) => serde_json::from_str(&text).unwrap_or_default(),
            Self::Session(session) => {
                let done = ("changed a Reader session".to_owned(), json!(session));
                json!(Executed::new("READER SESSION", done))
            }
        }
    }
}

/// What a statement changes the catalog with.
#[derive(Debug)]
pub(crate) struct Change<'a> {
    pub(super) state: &'a mut State,
    /// The id of whatever the statement creates.
    pub(super) id: Uuid,
    pub(super) now_ns: i64,
}

impl<'a> Change<'a> {
    pub fn new(state: &'a mut State, (request_id, position): OutcomeKey) -> Self {
        Self {
            id: Uuid::new_v5(&request_id, &position.to_be_bytes()),
            now_ns: state.now_ns(),
            state,
        }
    }

    pub(super) fn catalog(&mut self) -> &mut Catalog {
        &mut self.state.catalog
    }
}

impl State {
    pub fn require_control_plane(&self, request: &Request) -> Result<()> {
        self.require_quorum(request).map_err(|_| {
            ApiError::unavailable(format!("{CONTROL_PLANE_UNAVAILABLE}no leader is known"))
        })
    }

    /// Only a voter with a majority passes a change on to the leader.
    pub fn require_voter(&self, request: &Request) -> Result<()> {
        let is_voter = ensure(
            self.nodes[request.node].is_voter,
            "catalog is a synced replica; send changes to a voter",
        );
        is_voter.map_err(|refusal| ApiError::bad_request(refusal.to_string()))?;
        self.require_control_plane(request)
    }

    /// Runs `change` unless this key has run before. Its outcome is kept, a refusal included.
    pub fn commit(
        &mut self,
        request: &Request,
        key: OutcomeKey,
        change: impl FnOnce(&mut Self) -> Result<Outcome, Refusal>,
    ) -> Result<Outcome> {
        self.require_voter(request)?;
        let outcome = match self.outcomes.get(&key) {
            Some(stored) => stored.clone(),
            None => {
                self.memory.admit_catalog_change(OUTCOME_FOOTPRINT)?;
                self.preserve_catalog();
                let outcome = change(self).map_err(Box::new);
                self.catalog.revision += u64::from(outcome.is_ok());
                self.memory
                    .add(OUTCOME_FOOTPRINT + text_footprint(&outcome));
                self.outcomes.insert(key, outcome.clone());
                outcome
            }
        };
        outcome.map_err(|refusal| {
            let rejected = format!("Control Plane rejected command: {refusal}");
            let follower = self.nodes.leader() != Some(request.node);
            if follower && self.options.follower_refusals_unavailable {
                return ApiError::unavailable(format!("{CONTROL_PLANE_UNAVAILABLE}{rejected}"));
            }
            ApiError::bad_request(rejected)
        })
    }
}

fn text_footprint(outcome: &Result<Outcome, Box<Refusal>>) -> usize {
    match outcome {
        // The text shows the resource, so it stands for the resource's own size as well.
        Ok(Outcome::Statement(text)) => 3 * text.len(),
        Ok(Outcome::Session(_)) => 0,
        Err(refusal) => refusal.to_string().len(),
    }
}
