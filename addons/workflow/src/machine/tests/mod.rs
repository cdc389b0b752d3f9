//! The interpreter on a controlled clock.

mod attempts;
mod failures;
mod joins;
mod nodes;
mod random;
mod rows;
mod signals;

use std::time::Duration;

use serde_json::{Value, json};
use whitewater_client::{Result, WwCodec};

use super::*;
use crate::context::{Changes, to_context};
use crate::graph::{Case, Combine, Graph, Node, Retry, Step};

const LEASE: Millis = 1_000;

fn ms(millis: Millis) -> Duration {
    Duration::from_millis(millis)
}

fn set(key: &str, value: impl Into<Value>) -> Changes {
    Changes::new().set(key, value)
}

fn compile(nodes: impl IntoIterator<Item = Node>) -> Workflow {
    nodes
        .into_iter()
        .fold(Graph::new("w"), Graph::then)
        .compile()
        .unwrap()
}

fn row(state: &State) -> Vec<u8> {
    let mut bytes = Vec::new();
    state.encode(&mut bytes).unwrap();
    bytes
}

#[derive(Clone)]
struct Sim {
    workflow: Workflow,
    state: State,
    now: Millis,
    signals_sent: usize,
}

impl Sim {
    fn new(nodes: impl IntoIterator<Item = Node>, context: Value) -> Self {
        Self::of(compile(nodes), context)
    }

    /// Under the rules of graphs that 0.1.0 registered.
    fn in_format_1(nodes: impl IntoIterator<Item = Node>, context: Value) -> Self {
        let json = compile(nodes)
            .to_json()
            .replacen(r#""format":2"#, r#""format":1"#, 1);
        Self::of(Workflow::from_json(json).unwrap(), context)
    }

    fn of(workflow: Workflow, context: Value) -> Self {
        let context = to_context(&context).unwrap();
        let state = start(&workflow, Origin::client(None, &context), context, 0).unwrap();
        Self {
            workflow,
            state,
            now: 0,
            signals_sent: 0,
        }
    }

    /// Every state goes through its row, as it would in a store.
    fn try_send(&mut self, event: Event<'_>) -> Result<Option<Vec<Attempt>>> {
        Ok(
            apply(&self.workflow, &self.state, event, self.now)?.map(|next| {
                let row = row(&next.state);
                assert!(row.len() <= size::ROW_BYTES + 1, "{}", row.len());
                self.state = State::decode(row.into()).unwrap();
                assert_eq!(self.state, next.state);
                next.claimed
            }),
        )
    }

    fn send(&mut self, event: Event<'_>) -> bool {
        self.try_send(event).unwrap().is_some()
    }

    fn offers(&self) -> Vec<&str> {
        self.state
            .offers()
            .map(|offer| self.workflow.step(offer.at).unwrap().name.as_str())
            .collect()
    }

    fn claim_all(&mut self, name: &str, max: usize) -> Vec<Attempt> {
        let serves = |_: &str, step: &Step| step.name == name;
        self.try_send(Event::Claim {
            serves: &serves,
            suspects: false,
            max,
            lease: LEASE,
        })
        .unwrap()
        .unwrap_or_default()
    }

    #[track_caller]
    fn claim(&mut self, name: &str) -> Attempt {
        let claimed = self.claim_all(name, 1);
        assert_eq!(claimed.len(), 1, "{name} is not among {:?}", self.offers());
        claimed[0]
    }

    fn complete(&mut self, attempt: Attempt, outcome: impl Into<Outcome>) -> bool {
        self.send(Event::Complete {
            attempt,
            outcome: &outcome.into(),
        })
    }

    fn fail(&mut self, attempt: Attempt, error: &str) -> bool {
        self.send(Event::Fail {
            attempt,
            error,
            kind: FailureKind::Transient,
        })
    }

    /// Claims a task, and fails it for good.
    #[track_caller]
    fn refuse(&mut self, name: &str) -> Attempt {
        let attempt = self.claim(name);
        assert!(self.send(Event::Fail {
            attempt,
            error: "no",
            kind: FailureKind::Permanent
        }));
        attempt
    }

    fn cancel(&mut self) -> bool {
        self.send(Event::Cancel { reason: None })
    }

    /// Claims and completes a task, and returns the context that it saw.
    #[track_caller]
    fn run(&mut self, name: &str, outcome: impl Into<Outcome>) -> Value {
        let attempt = self.claim(name);
        let seen = self.view(attempt.serial);
        assert!(self.complete(attempt, outcome));
        seen
    }

    fn signal(&mut self, name: &str, payload: Value) -> Result<()> {
        self.signal_at(name, payload, None, false)
    }

    fn signal_at(
        &mut self,
        name: &str,
        payload: Value,
        wait: Option<u32>,
        any_wait: bool,
    ) -> Result<()> {
        self.signals_sent += 1;
        let signal = Signal {
            name: name.into(),
            payload: to_context(&payload).unwrap(),
            wait,
        };
        self.try_send(Event::Signal {
            id: &format!("{:016}", self.signals_sent),
            signal: &signal,
            any_wait,
        })
        .map(drop)
    }

    fn child_ends(&mut self, serial: u64, status: Status, context: Value) -> bool {
        self.send(Event::ChildEnded {
            serial,
            epoch: self.state.epoch,
            end: ChildEnd::Ran {
                status: &status,
                context: &to_context(&context).unwrap(),
                undoes_itself: false,
            },
        })
    }

    fn pass(&mut self, time: Millis) -> bool {
        self.now += time;
        self.send(Event::Tick)
    }

    fn view(&self, serial: u64) -> Value {
        json!(self.state.view(&self.workflow, serial).unwrap().context)
    }

    fn result(&self) -> (String, Value) {
        (
            self.state.status.to_string(),
            json!(self.state.final_context(&self.workflow)),
        )
    }

    #[track_caller]
    fn assert_completed(&self, context: Value) {
        assert_eq!(self.result(), ("completed".into(), context));
    }
}
