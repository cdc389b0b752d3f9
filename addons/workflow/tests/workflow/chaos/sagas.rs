//! Sagas whose steps fail, hang and are cancelled, in the cluster's worst case.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

/// Everything that a saga which completes has done.
const EFFECTS: [&str; 6] = ["book", "charge", "confirm", "pack", "pack", "reserve"];

#[derive(Serialize, Deserialize)]
struct Saga {
    n: u64,
    booking: Option<Uuid>,
}

/// The world outside. Like a bank, it acts once for a key, and never after that key was voided.
#[derive(Default)]
struct Outside {
    /// By saga and key: the step, or `None` once it is undone.
    effects: Mutex<HashMap<u64, HashMap<Uuid, Option<String>>>>,
    audited: Mutex<HashSet<u64>>,
    runs: AtomicUsize,
    hangs: AtomicUsize,
    seed: u64,
}

impl Outside {
    fn dice(&self, saga: &Saga, task: &Task) -> u8 {
        self.runs.fetch_add(1, Relaxed);
        let place = (
            self.seed,
            saga.n,
            &task.step().name,
            task.index(),
            task.attempt(),
        );
        let hasher = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new();
        fastrand::Rng::with_seed(std::hash::BuildHasher::hash_one(&hasher, place)).u8(..100)
    }

    async fn act(&self, saga: &Saga, task: &Task) -> Result<(), BoxError> {
        let dice = self.dice(saga, task);
        match dice {
            ..4 if task.attempt() == 1 => return Err(Permanent::new("declined").into()),
            ..10 => return Err("busy".into()),
            _ => {}
        }
        let step = Some(task.step().name.clone());
        self.effects
            .lock()
            .entry(saga.n)
            .or_default()
            .entry(task.idempotency_key())
            .or_insert(step);
        sleep(ms(u64::from(dice) % 10)).await;
        match dice {
            ..20 => Err("it acted, but its reply was lost".into()),
            20..25 => {
                self.hangs.fetch_add(1, Relaxed);
                std::future::pending().await
            }
            _ => Ok(()),
        }
    }

    async fn undo(&self, saga: &Saga, task: &Task) -> Result<(), BoxError> {
        if self.dice(saga, task) < 20 {
            return Err("busy".into());
        }
        let key = match task.step().name.as_str() {
            "recall" => saga.booking,
            _ => task.compensates(),
        };
        self.effects
            .lock()
            .entry(saga.n)
            .or_default()
            .insert(key.ok_or("no key")?, None);
        Ok(())
    }

    fn handlers(self: &Arc<Self>) -> [Handlers; 2] {
        let effect = |handlers: Handlers, name: &'static str| {
            let this = Arc::clone(self);
            handlers.effect(name, move |saga: Saga, task| {
                let this = Arc::clone(&this);
                async move {
                    match name {
                        "undo" | "recall" => this.undo(&saga, &task).await,
                        "audit" => Ok(_ = this.audited.lock().insert(saga.n)),
                        _ => this.act(&saga, &task).await,
                    }
                }
            })
        };
        let this = Arc::clone(self);
        let book = Handlers::new("delivery").step("book", move |saga: Saga, task| {
            let this = Arc::clone(&this);
            async move {
                this.act(&saga, &task).await?;
                Ok(Saga {
                    booking: Some(task.idempotency_key()),
                    ..saga
                })
            }
        });
        let names = [
            "reserve", "charge", "pack", "confirm", "undo", "recall", "audit",
        ];
        [
            names.into_iter().fold(Handlers::new("saga"), effect),
            effect(book, "undo"),
        ]
    }
}

async fn register(flows: &Workflows) {
    let undo = || Node::effect("undo").retry(Retry::forever(ms(20)));
    let undone = |name| Node::effect(name).compensate(undo());
    let recall = Node::effect("recall").retry(Retry::forever(ms(20)));
    let saga = [
        undone("reserve"),
        Node::fork([
            [undone("charge")],
            [Node::for_each("lines", "line", [undone("pack")])],
            [Node::sub_workflow("delivery").compensate(recall)],
        ]),
        Node::try_block([undone("confirm")])
            .finally([Node::effect("audit").retry(Retry::forever(ms(20)))]),
    ];
    for graph in [
        graph("saga", saga),
        graph("delivery", [Node::step("book").compensate(undo())]),
    ] {
        let graph = graph.retry(Retry::fixed(3, ms(20))).timeout(ms(1_000));
        flows.register(&graph.compile().unwrap()).await.unwrap();
    }
}

/// Gives the status, once it has checked that the saga did everything or has undone everything.
async fn run_saga(flows: &Workflows, outside: &Outside, n: u64) -> StatusKind {
    let start = flows.start("saga", &json!({"n": n, "lines": [1, 2]}));
    let id = persist(async || start.send().await).await;
    if n.is_multiple_of(5) {
        // Cancel it at some point of its way.
        let effects = || outside.effects.lock().get(&n).map_or(0, HashMap::len) as u64;
        let _ = tokio::time::timeout(ms(20_000), until(async || effects() >= n / 5 % 5)).await;
        persist(async || flows.cancel_with_reason(id, "at random").await).await;
    }
    let ended = persist(async || flows.await_completion(id, PATIENCE / 2).await).await;
    let effects = outside.effects.lock().get(&n).cloned().unwrap_or_default();
    let mut standing = Vec::from_iter(effects.values().flatten().map(String::as_str));
    standing.sort_unstable();
    let expected: &[&str] = if ended.status == Status::Completed {
        &EFFECTS
    } else {
        &[]
    };
    assert_eq!(standing, expected, "{ended:#?}");
    assert!(ended.status != Status::Completed || outside.audited.lock().contains(&n));
    ended.status.kind()
}

/// Repeats a call that is safe to repeat, as a service would while a store recovers.
async fn persist<T>(call: impl AsyncFn() -> whitewater_client::Result<T>) -> T {
    for _ in 0..5 {
        if let Ok(done) = call().await {
            return done;
        }
    }
    call().await.unwrap()
}

#[tokio::test]
async fn every_saga_completes_or_is_fully_compensated() {
    let sagas = setting("WHITEWATER_CHAOS_INSTANCES", 20);
    let seed = setting("WHITEWATER_CHAOS_SEED", 1);
    let cluster = Cluster::builder().worst_case().start().await.unwrap();
    let flows = Workflows::open(&cluster.client(), "shop").await.unwrap();
    register(&flows).await;
    let faults = inject_faults(&cluster, seed);
    let (outside, mut kills) = (
        Arc::new(Outside {
            seed,
            ..Outside::default()
        }),
        0,
    );
    let runs = || outside.runs.load(Relaxed);
    let run = stream::iter(0..sagas)
        .map(|n| run_saga(&flows, &outside, n))
        .buffer_unordered(200);
    let ends: Vec<_> = tokio::select! {
        ends = run.collect() => ends,
        () = wreak_havoc(&cluster, outside.handlers(), runs, seed, &mut kills) => unreachable!(),
    };

    assert_eq!(all(flows.list().status(StatusKind::Running)).await, []);
    let mut counts = BTreeMap::new();
    for end in &ends {
        *counts.entry(end.to_string()).or_insert(0) += 1;
    }
    let standing = outside
        .effects
        .lock()
        .values()
        .flat_map(HashMap::values)
        .flatten()
        .count();
    assert_eq!(
        standing,
        counts["completed"] * EFFECTS.len(),
        "nothing acted after its saga ended"
    );
    let (struck, hangs) = (
        faults.iter().map(InjectedFault::hits).sum::<u64>(),
        outside.hangs.load(Relaxed),
    );
    println!("{counts:?}; {kills} workers killed, {struck} faults, {hangs} attempts hung");
    assert!(kills > 0 && struck > 0 && hangs > 0 && counts.len() > 1);
}
