//! Histories of single operations, judged by todc-utils' checker.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use todc_utils::{Action, History, Specification, WGLChecker};
use whitewater_client::Client;
use whitewater_kv::{Cas, Kv, Registers};
use whitewater_testkit::Cluster;

use crate::support::*;

type Cell = Option<i64>;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Request {
    Get,
    Set(Cell),
    Swap { from: Cell, to: Cell },
    Add(i64),
}

/// A request and what it found. Nothing is known of one that writes blindly, or whose client died.
/// The array keeps an empty cell apart from that in JSON.
pub type Operation = (Request, Option<[Cell; 1]>);

struct OneKey;

impl Specification for OneKey {
    type State = Cell;
    type Operation = Operation;

    fn init() -> Cell {
        None
    }

    fn apply((request, found): &Operation, state: &Cell) -> (bool, Cell) {
        let next = match *request {
            Request::Set(to) => to,
            Request::Swap { from, to } if from == *state => to,
            Request::Add(delta) => Some(state.unwrap_or(0) + delta),
            _ => *state,
        };
        let seen = if matches!(request, Request::Add(_)) {
            next
        } else {
            *state
        };
        (found.is_none_or(|[found]| found == seen), next)
    }
}

/// Calls and returns in the order they happened. Each operation is a process of its own.
#[derive(Default)]
pub struct Recorder(Mutex<Vec<(usize, Action<Operation>)>>);

impl Recorder {
    async fn record(
        &self,
        request: Request,
        run: impl Future<Output = Option<Cell>>,
    ) -> Option<Cell> {
        let id = {
            let mut events = self.0.lock();
            let id = events.len();
            events.push((id, Action::Call((request, None))));
            id
        };
        let found = run.await;
        self.push(id, true, (request, found.map(|cell| [cell])));
        found
    }

    pub fn push(&self, id: usize, has_returned: bool, operation: Operation) {
        let action = if has_returned {
            Action::Response
        } else {
            Action::Call
        };
        self.0.lock().push((id, action(operation)));
    }

    pub fn assert_linearizable(&self) {
        assert!(self.is_linearizable(), "{:?}", self.0.lock());
    }

    /// What a dead client began may take effect at any later time, which includes never.
    fn is_linearizable(&self) -> bool {
        let mut events = self.0.lock().clone();
        for (id, event) in events.clone() {
            if let Action::Call(operation) = event
                && events.iter().filter(|(other, _)| *other == id).count() == 1
            {
                events.push((id, Action::Response(operation)));
            }
        }
        // The checker wants processes numbered from zero.
        let mut ids = std::collections::HashMap::new();
        for (id, _) in &mut events {
            let next = ids.len();
            *id = *ids.entry(*id).or_insert(next);
        }
        events.is_empty() || WGLChecker::<OneKey>::is_linearizable(History::from_actions(events))
    }
}

#[tokio::test]
async fn the_checker_rejects_the_history_of_a_real_stale_read() {
    let cluster = awkward().start().await.unwrap();
    let kv = open::<i64>(&cluster.client()).await;
    let first_node = cluster
        .client_builder()
        .endpoints(&cluster.endpoints()[..1])
        .build()
        .unwrap();
    let stale = open::<i64>(&first_node).await.possibly_stale();
    cluster.clock().advance(2 * FOREVER);
    cluster.set_lag(1, FOREVER).unwrap();

    let history = Recorder::default();
    for (reader, request, expected) in [
        (&kv, Request::Set(Some(1)), true),
        (&kv, Request::Get, true),
        (&stale, Request::Get, false),
    ] {
        history.record(request, on_kv(reader, 0, request)).await;
        assert_eq!(history.is_linearizable(), expected);
    }
}

pub const KEYS: usize = 8;
const COUNTER: usize = KEYS - 1;

pub fn random_request(step: i64, last_seen: &[Cell; KEYS]) -> (usize, Request) {
    let mut dice = fastrand::Rng::with_seed(step.unsigned_abs());
    let (key, to) = (dice.usize(..KEYS), (dice.u8(..4) > 0).then_some(step));
    let request = match dice.u8(..5) {
        0 | 1 => Request::Get,
        _ if key == COUNTER => Request::Add(step),
        2 => Request::Set(to),
        _ => Request::Swap {
            from: last_seen[key],
            to,
        },
    };
    (key, request)
}

pub async fn on_kv(kv: &Kv<String, i64>, key: usize, request: Request) -> Option<Cell> {
    let name = key.to_string();
    match request {
        Request::Get if key == COUNTER => Some(kv.counter(name).await.unwrap()),
        Request::Get => Some(kv.get(name).await.unwrap()),
        Request::Set(Some(value)) => kv.put(name, &value).await.map(|()| None).unwrap(),
        Request::Set(None) => kv.delete(name).await.map(|()| None).unwrap(),
        Request::Add(delta) => Some(Some(kv.increment(name, delta).await.unwrap())),
        Request::Swap { from, to } => match kv
            .compare_and_set(name, from.as_ref(), to.as_ref())
            .await
            .unwrap()
        {
            Cas::Won(()) => Some(from),
            Cas::Lost(found) => Some(found),
        },
    }
}

async fn on_registers(
    registers: &Registers<String, i64>,
    key: usize,
    request: Request,
) -> Option<Cell> {
    let name = key.to_string();
    match request {
        Request::Get => Some(registers.get(name).await.unwrap().value),
        Request::Set(to) => registers.update(name, |_| to).await.map(|_| None).unwrap(),
        Request::Add(delta) => Some(
            registers
                .update(name, |n| Some(n.unwrap_or(0) + delta))
                .await
                .unwrap()
                .value,
        ),
        Request::Swap {
            from: None,
            to: Some(value),
        } => match registers.create(name, &value).await.unwrap() {
            Cas::Won(_) => Some(None),
            Cas::Lost(found) => Some(found.value),
        },
        Request::Swap { from, to } => loop {
            let found = registers.get(&name).await.unwrap();
            if found.value != from {
                break Some(found.value);
            }
            let outcome = match &to {
                Some(value) => registers.compare_and_set(&name, found.version, value).await,
                None => registers.delete(&name, found.version).await,
            };
            if outcome.unwrap().is_won() {
                break Some(from);
            }
        },
    }
}

async fn check_histories<Layer: 'static>(
    open: impl AsyncFn(&Client) -> Layer + Copy + Send + 'static,
    run: impl AsyncFn(&Layer, usize, Request) -> Option<Cell> + Copy + Send + 'static,
) {
    let cluster = faulty_cluster(Cluster::builder().worst_case()).await;
    let shared = Arc::new((<[Recorder; KEYS]>::default(), AtomicI64::new(0)));
    let for_clients = shared.clone();
    run_eight_crashing_clients(&cluster, 10..30, move |_, client, stepped| {
        let shared = for_clients.clone();
        async move {
            let (layer, (histories, steps)) = (open(&client).await, &*shared);
            // Two tasks, which share their commits.
            join_all((0..2).map(async |_| {
                let mut last_seen = [None; KEYS];
                while let step @ ..320 = steps.fetch_add(1, Ordering::Relaxed) {
                    let (key, request) = random_request(step, &last_seen);
                    let found = histories[key].record(request, run(&layer, key, request));
                    last_seen[key] = match (found.await, request) {
                        (_, Request::Set(to)) => to,
                        (found, _) => found.flatten(),
                    };
                    stepped();
                }
            }))
            .await;
        }
    })
    .await;
    shared.0.iter().for_each(Recorder::assert_linearizable);
}

#[tokio::test]
async fn key_value_operations_are_linearizable() {
    check_histories(open::<i64>, on_kv).await;
}

#[tokio::test]
async fn register_operations_are_linearizable() {
    check_histories(
        async |client| Registers::open(store(client)).await.unwrap(),
        on_registers,
    )
    .await;
}
