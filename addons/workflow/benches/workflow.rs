//! Steps per second beside plain puts, and the time to find work among idle instances.
//!
//! `cargo bench -p whitewater-workflow`. `cargo test --bench workflow` runs it at a small size.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use whitewater_testkit::Cluster;
use whitewater_workflow::{BoxError, Graph, Handlers, InstanceId, Node, Workflow, Workflows};

const STEPS: usize = 10;
const STORES: usize = 4;
const WRITE_TIME: Duration = Duration::from_millis(4);
const DAY: Duration = Duration::from_secs(86_400);

type Result<T> = std::result::Result<T, BoxError>;

#[tokio::main]
async fn main() -> Result<()> {
    let full = std::env::args().any(|argument| argument == "--bench");
    let (instances, idle, rounds, runs) = if full {
        (100, 10_000, 200, 3)
    } else {
        (10, 1_000, 20, 1)
    };
    let (mut puts, mut cases) = (
        Vec::new(),
        [
            ("plain", 1, Vec::new()),
            ("plain", 4, Vec::new()),
            ("compensable", 1, Vec::new()),
        ],
    );
    for _ in 0..runs {
        puts.push(puts_per_second(instances * STEPS).await?);
        for (kind, workers, rates) in &mut cases {
            rates.push(steps_per_second(instances, *workers, *kind == "compensable").await?);
        }
    }
    let puts = median(puts);
    println!("plain puts to {STORES} stores, at {WRITE_TIME:?} a write: {puts:.0}/s");
    for (kind, workers, rates) in cases {
        let rate = median(rates);
        println!(
            "{instances} instances of {STEPS} {kind} steps, {workers} worker(s): {rate:.0} steps/s, {:.2} for each put",
            rate / puts
        );
    }

    // Taking turns exposes both to the same noise.
    let crowds = [Crowd::new(100).await?, Crowd::new(idle).await?];
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (crowd, times) in crowds.iter().zip(&mut times) {
            times.push(crowd.time_to_find_work().await?);
        }
    }
    for (crowd, mut times) in crowds.iter().zip(times) {
        times.sort();
        let (median, slow) = (times[rounds / 2], times[rounds * 95 / 100]);
        println!(
            "find and claim a task among {} finished or sleeping: median {median:.1?}, p95 {slow:.1?}",
            crowd.size
        );
    }
    Ok(())
}

async fn register(workflows: &Workflows, name: &str, nodes: Vec<Node>) -> Result<Workflow> {
    let workflow = nodes
        .into_iter()
        .fold(Graph::new(name), Graph::then)
        .compile()?;
    workflows.register(&workflow).await?;
    Ok(workflow)
}

async fn start(
    workflows: &Workflows,
    workflow: &Workflow,
    count: usize,
) -> Result<Vec<InstanceId>> {
    let context = json!({"count": 0, "none": []});
    let start = |_| {
        workflows
            .start(workflow.name(), &context)
            .version(workflow.version())
            .into_future()
    };
    Ok(stream::iter(0..count)
        .map(start)
        .buffer_unordered(32)
        .try_collect()
        .await?)
}

fn median(mut rates: Vec<f64>) -> f64 {
    rates.sort_by(f64::total_cmp);
    rates[rates.len() / 2]
}

async fn puts_per_second(puts: usize) -> Result<f64> {
    let cluster = Cluster::builder()
        .store_write_time(WRITE_TIME)
        .start()
        .await?;
    let (client, mut stores) = (cluster.client(), Vec::new());
    for number in 0..STORES {
        let store = client.store::<String, u64>(format!("bench.plain{number}"))?;
        store.declare().await?;
        store.put("first", &0).await?;
        stores.push(store);
    }
    let began = Instant::now();
    let stores = &stores;
    let put = |n: usize| async move { stores[n % STORES].put(n.to_string(), &0).await.map(drop) };
    stream::iter(0..puts)
        .map(put)
        .buffer_unordered(64)
        .try_collect::<()>()
        .await?;
    Ok(puts as f64 / began.elapsed().as_secs_f64())
}

async fn steps_per_second(instances: usize, workers: usize, compensable: bool) -> Result<f64> {
    let cluster = Cluster::builder()
        .store_write_time(WRITE_TIME)
        .start()
        .await?;
    let workflows = Workflows::open(&cluster.client(), "bench").await?;
    let step = Node::step("count");
    let step = if compensable {
        step.compensate(Node::effect("undo"))
    } else {
        step
    };
    let chain = register(&workflows, "chain", vec![step; STEPS]).await?;
    let ids = start(&workflows, &chain, instances).await?;
    let handlers = Handlers::new("chain").step("count", async |mut context: Value, _| {
        context["count"] = json!(context["count"].as_u64().ok_or("no count")? + 1);
        Ok(context)
    });

    let began = Instant::now();
    let mut running = Vec::new();
    for _ in 0..workers {
        let own = Workflows::open(&cluster.client(), "bench").await?;
        running.push(own.worker(handlers.clone()).start().await?);
    }
    for id in ids {
        assert_eq!(
            workflows
                .await_completion(id, DAY)
                .await?
                .context::<Value>()?["count"],
            STEPS
        );
    }
    Ok((instances * STEPS) as f64 / began.elapsed().as_secs_f64())
}

/// A cluster full of instances, half of them finished and half asleep.
struct Crowd {
    size: usize,
    workflows: Workflows,
    wanted: Workflow,
    _cluster: Cluster,
}

impl Crowd {
    async fn new(size: usize) -> Result<Self> {
        let cluster = Cluster::start().await?;
        let workflows = Workflows::open(&cluster.client(), "bench").await?;
        let work = || Node::effect("work");
        for idle in [
            vec![Node::for_each("none", "n", [work()])],
            vec![Node::sleep(DAY), work()],
        ] {
            start(
                &workflows,
                &register(&workflows, "job", idle).await?,
                size / 2,
            )
            .await?;
        }
        let wanted = register(&workflows, "job", vec![work()]).await?;
        Ok(Self {
            size,
            workflows,
            wanted,
            _cluster: cluster,
        })
    }

    async fn time_to_find_work(&self) -> Result<Duration> {
        start(&self.workflows, &self.wanted, 1).await?;
        let began = Instant::now();
        let task = self
            .workflows
            .poller(["job"])
            .poll(1)
            .await?
            .pop()
            .ok_or("no task was found")?;
        let time = began.elapsed();
        self.workflows.complete(task.token(), ()).await?;
        Ok(time)
    }
}
