//! Workers that are killed at random, on a cluster that loses requests and replies.
//!
//! `WHITEWATER_CHAOS_INSTANCES` sets the size of the run, and `WHITEWATER_CHAOS_SEED` its dice.

mod sagas;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::thread;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::sleep;
use uuid::Uuid;
use whitewater_client::ClientBuilder;
use whitewater_testkit::{Cluster, Fault, InjectedFault};
use whitewater_workflow::{
    BoxError, Case, Handlers, Instance, Node, Permanent, Retry, Status, StatusKind, Task,
    Workflows, handlers,
};

use crate::support::*;

const WORKERS: usize = 4;

/// Every step adds one to something, so a transition that happened twice, or never, would show.
#[derive(Serialize, Deserialize)]
struct Order {
    n: u64,
    count: u64,
    paid: u64,
    shipped: u64,
    line: Option<u64>,
}

/// An instance's number, a step, an element, and the count that the step saw.
type Place = (u64, String, Option<usize>, u64);

/// The idempotency key of each run of each step.
#[derive(Default)]
struct Ledger(Mutex<HashMap<Place, Vec<Uuid>>>);

impl Ledger {
    async fn note(&self, order: &Order, task: &Task) {
        let place = (order.n, task.step().name.clone(), task.index(), order.count);
        self.0
            .lock()
            .entry(place)
            .or_default()
            .push(task.idempotency_key());
        sleep(ms(order.n % 5)).await;
    }
}

struct Orders(Arc<Ledger>);

#[handlers("order")]
impl Orders {
    async fn count(&self, order: &mut Order, task: &Task) {
        self.0.note(order, task).await;
        order.count += 1;
    }

    async fn in_stock(&self, order: &Order) -> bool {
        order.n % 10 != 1
    }

    async fn pay(&self, order: &mut Order, task: &Task) -> Result<(), BoxError> {
        self.0.note(order, task).await;
        order.paid += 1;
        match (order.n % 10, task.attempt()) {
            (2, _) => Err(Permanent::new("declined").into()),
            (_, 1) => Err("busy".into()),
            _ => Ok(()),
        }
    }

    async fn price(&self, order: &mut Order, task: &Task) {
        self.0.note(order, task).await;
        order.line = order.line.map(|line| line + 1);
    }

    async fn is_even(&self, order: &Order) -> bool {
        order.n.is_multiple_of(2)
    }

    async fn is_short(&self, order: &Order) -> bool {
        order.count < 3
    }

    async fn notify(&self, order: &Order, task: &Task) {
        self.0.note(order, task).await;
    }
}

struct Shipments(Arc<Ledger>);

#[handlers("shipment")]
impl Shipments {
    async fn ship(&self, order: &mut Order, task: &Task) {
        self.0.note(order, task).await;
        order.shipped += 1;
    }
}

async fn register(flows: &Workflows) {
    let order = [
        Node::step("count"),
        Node::gate("in-stock"),
        Node::fork([
            [Node::step("pay").retry(Retry::forever(ms(10)))],
            [Node::for_each("lines", "line", [Node::step("price")])],
            [Node::sub_workflow("shipment")],
        ]),
        Node::do_while([Node::step("count")], "is-short"),
        Node::await_signal("approved"),
        Node::choose([Case::when("is-even", [Node::step("count")])]),
        Node::await_signal("never")
            .timeout(ms(10))
            .escalate([Node::effect("notify")]),
    ];
    for graph in [
        graph("order", order),
        graph("shipment", [Node::step("ship"), Node::sleep(ms(10))]),
    ] {
        flows.register(&graph.compile().unwrap()).await.unwrap();
    }
}

/// A worker with a runtime of its own, so that dropping this also ends its retries in mid-write.
fn spawn_process(client: ClientBuilder, [first, second]: [Handlers; 2]) -> oneshot::Sender<()> {
    let (kill, killed) = oneshot::channel();
    let serve = async move {
        let flows = Workflows::open(&client.build()?, "shop").await?;
        let worker = flows.worker(first).handlers(second);
        worker
            .concurrency(8)
            .lease(ms(1_500))
            .poll_interval(ms(50))
            .start()
            .await
    };
    thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let _worker = runtime.spawn(serve);
        let _ = runtime.block_on(killed);
    });
    kill
}

/// Never returns.
async fn wreak_havoc(
    cluster: &Cluster,
    handlers: [Handlers; 2],
    runs: impl Fn() -> usize,
    seed: u64,
    kills: &mut u64,
) {
    let mut dice = fastrand::Rng::with_seed(seed);
    let spawn = || spawn_process(cluster.client_builder(), handlers.clone());
    let mut processes: [_; WORKERS] = std::array::from_fn(|_| spawn());
    loop {
        // Pacing by progress lets a slow machine finish; the limit gets past a lull.
        let target = runs() + dice.usize(5..60);
        let _ = tokio::time::timeout(ms(5_000), until(async || runs() >= target)).await;
        processes[dice.usize(..WORKERS)] = spawn();
        *kills += 1;
        match dice.u8(..8) {
            0 => cluster.restart_node(dice.usize(1..=3)).await.unwrap(),
            1 => cluster.set_lag(3, ms(dice.u64(..100))).unwrap(),
            _ => {}
        }
    }
}

async fn run_order(flows: &Workflows, n: u64) -> Instance {
    let context = json!({"n": n, "count": 0, "paid": 0, "shipped": 0, "lines": [10, 20]});
    let id = flows
        .start("order", &context)
        .correlation_id(n.to_string())
        .await
        .unwrap();
    sleep(ms(n % 7 * 100)).await;
    match n % 10 {
        1 | 2 => {}
        3 => assert!(flows.cancel(id).await.unwrap()),
        _ => flows
            .signal(id, "approved")
            .payload(&json!({"approved": n}))
            .await
            .unwrap(),
    }
    flows.await_completion(id, 5 * PATIENCE).await.unwrap()
}

fn check_order(n: u64, instance: &Instance) {
    let (status, context) = (
        instance.status.to_string(),
        instance.context::<Value>().unwrap(),
    );
    match n % 10 {
        1 => assert_eq!(
            (status.as_str(), &context["count"]),
            ("gated:in-stock", &json!(1))
        ),
        2 => assert_eq!(status, "failed: step `pay`: permanent failure: declined"),
        3 => assert_eq!(status, "cancelled"),
        _ => {
            let expected = json!({"n": n, "count": 4 - n % 2, "paid": 1, "shipped": 1, "lines": [11, 21], "approved": n});
            assert_eq!((status.as_str(), context), ("completed", expected));
        }
    }
}

fn inject_faults(cluster: &Cluster, seed: u64) -> Vec<InjectedFault> {
    let unavailable = r#"{"error":"scripted","code":"state_store.ambiguous_commit"}"#;
    let faults = [
        Fault::lose_request(),
        Fault::lose_reply(),
        Fault::cut_body(),
        Fault::delay_request(ms(40)),
        Fault::delay_reply(ms(40)),
        Fault::status(503, unavailable).on(WRITE),
        Fault::status_after_commit(503, unavailable).on(WRITE),
    ];
    let faults = faults
        .into_iter()
        .zip(seed..)
        .map(|(fault, seed)| cluster.inject(fault.probability(0.015, seed)));
    faults.map(Result::unwrap).collect()
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[tokio::test]
async fn every_instance_ends_in_the_right_state() {
    let instances = setting("WHITEWATER_CHAOS_INSTANCES", 40);
    let seed = setting("WHITEWATER_CHAOS_SEED", 1);
    let cluster = Cluster::start().await.unwrap();
    let flows = Workflows::open(&cluster.client(), "shop").await.unwrap();
    register(&flows).await;
    let faults = inject_faults(&cluster, seed);

    let (ledger, mut kills) = (Arc::<Ledger>::default(), 0);
    let handlers = [
        Orders(Arc::clone(&ledger)).into(),
        Shipments(Arc::clone(&ledger)).into(),
    ];
    let runs = || ledger.0.lock().values().map(Vec::len).sum::<usize>();
    let run = async {
        let orders =
            stream::iter(0..instances).map(async |n| check_order(n, &run_order(&flows, n).await));
        orders.buffer_unordered(100).count().await;
        until(async || {
            all(flows.list().status(StatusKind::Running))
                .await
                .is_empty()
        })
        .await;
    };
    tokio::select! {
        () = run => {}
        () = wreak_havoc(&cluster, handlers, runs, seed, &mut kills) => unreachable!(),
    }

    let orders = all(flows.list().workflow("order")).await;
    let shipments = all(flows.list().workflow("shipment")).await;
    assert_eq!(orders.len() as u64, instances);
    let parents: HashSet<_> = shipments
        .iter()
        .map(|shipment| shipment.parent.unwrap())
        .collect();
    assert_eq!(parents.len(), shipments.len(), "an order has one shipment");
    let ledger = ledger.0.lock();
    for order in orders
        .iter()
        .filter(|order| order.status == Status::Completed)
    {
        let Order { n, count, .. } = order.context().unwrap();
        assert!(
            parents.contains(&order.id) && ledger.contains_key(&(n, "notify".into(), None, count))
        );
    }
    let keys: HashSet<_> = ledger.values().flatten().collect();
    assert!(
        ledger
            .values()
            .all(|runs| runs.iter().all(|key| *key == runs[0])),
        "a step's key is stable"
    );
    assert_eq!(keys.len(), ledger.len(), "no two steps share a key");

    let struck: u64 = faults.iter().map(|fault| fault.hits()).sum();
    let repeats: usize = ledger
        .iter()
        .filter(|(place, _)| place.1 != "pay")
        .map(|(_, runs)| runs.len() - 1)
        .sum();
    println!(
        "{instances} instances, {kills} workers killed, {struck} faults, {repeats} steps run again"
    );
    assert!(kills > 0 && struck > 0);
}
