//! One run: a cluster, a storm, a writing application and the replicas of a consuming one.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join;
use serde::Deserialize;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use whitewater_client::runtime::Base64;
use whitewater_client::{Client, Feed, Result, RetryPolicy};
use whitewater_testkit::{Cluster, Exchange};

use crate::checker::{self, Stored, Violation, serial_in};
use crate::consuming::CONSUMER;
use crate::journal::{Event, Journal, Progress, Serial};
use crate::plan::{self, Plan, Source, Writing};
use crate::storm::Storm;
use crate::{planted, replicas, writing};

pub const FEED: &str = "shop.orders";
pub const DEAD_LETTERS: &str = "shop.rejected";
/// Short, like the deadline, so that a storm of two seconds outlasts both many times.
pub const REQUEST_TIMEOUT: Duration = Duration::from_millis(250);
const DEADLINE: Duration = Duration::from_millis(600);
/// What takes longer than this on a calm cluster hangs.
pub const HANG_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Storm,
    Calm,
    Over,
}

pub struct World {
    pub plan: Plan,
    pub cluster: Arc<Cluster>,
    pub journal: Journal,
    stage: watch::Sender<Stage>,
}

pub struct Outcome {
    pub plan: Plan,
    pub violations: Vec<Violation>,
    pub journal: Journal,
}

pub fn run(plan: Plan) -> Outcome {
    let cluster = runtime().block_on(plan.cluster().start()).unwrap();
    let world = &World {
        plan,
        cluster: Arc::new(cluster),
        journal: Journal::new(),
        stage: watch::Sender::new(Stage::Storm),
    };
    world.watch_commits();
    runtime().block_on(until_ok(async || world.feed().declare().await));

    thread::scope(|scope| {
        let live = |replica| scope.spawn(move || replicas::run(world, replica));
        let replicas = Vec::from_iter((0..world.plan.replicas).map(live));
        let directed = scope.spawn(|| runtime().block_on(world.direct())).join();
        world.stage.send_replace(Stage::Over);
        let lived = replicas.into_iter().map(|replica| replica.join());
        for _ in lived.chain([directed]).filter(Result::is_err) {
            world.journal.add(Event::Broken("a panic".into()));
        }
    });

    let records = world.cluster.records(FEED).unwrap();
    let feed = Vec::from_iter(records.iter().map(Stored::of));
    world.journal.count("stored record", feed.len() as u64);
    let promises = world.plan.promises();
    let mut violations = checker::check(&world.journal.entries().events, &feed, promises);
    violations.extend(world.repeated_dead_letters());
    Outcome {
        plan: world.plan.clone(),
        violations,
        journal: world.journal.clone(),
    }
}

impl World {
    pub fn seeded_rng(&self, part: &str) -> Rng {
        plan::seeded_rng(self.plan.seed, part)
    }

    pub fn client(&self) -> Client {
        if self.plan.is_healthy {
            return self.cluster.client();
        }
        let retry = RetryPolicy::default()
            .with_deadline(DEADLINE)
            .with_backoff(Duration::from_millis(10), Duration::from_millis(100));
        let builder = self.cluster.client_builder().retry(retry);
        builder.request_timeout(REQUEST_TIMEOUT).build().unwrap()
    }

    /// The Feed, through a new client.
    pub fn feed(&self) -> Feed<String, Serial> {
        self.client().feed(FEED).unwrap()
    }

    pub fn is_calm(&self) -> bool {
        *self.stage.borrow() >= Stage::Calm
    }

    pub fn is_over(&self) -> bool {
        *self.stage.borrow() == Stage::Over
    }

    pub async fn calm(&self) {
        self.reach(Stage::Calm).await;
    }

    pub async fn over(&self) {
        self.reach(Stage::Over).await;
    }

    async fn reach(&self, stage: Stage) {
        let mut stages = self.stage.subscribe();
        stages.wait_for(|now| *now >= stage).await.unwrap();
    }

    async fn direct(&self) {
        let storm = async {
            match self.plan.is_healthy {
                true => sleep(Duration::from_secs(2)).await,
                false => Storm::run(self).await,
            }
            self.journal.note("the storm is over");
            self.stage.send_replace(Stage::Calm);
        };
        let write = async {
            match self.plan.writing {
                Writing::Writer {
                    in_flight,
                    batch_records,
                    buffer_bytes,
                } => writing::write(self, in_flight, batch_records, buffer_bytes).await,
                Writing::Wire(bug) => planted::write(self, bug).await,
            }
        };
        let hang = if timeout(HANG_TIMEOUT, join(storm, write)).await.is_err() {
            "the writer hangs"
        } else if timeout(HANG_TIMEOUT, self.all_committed()).await.is_err() {
            "the consumer hangs"
        } else {
            return;
        };
        self.journal.add(Event::Broken(hang.into()));
    }

    async fn all_committed(&self) {
        // A new session keeps out any abandoned append that is still on its way.
        let feed = self.feed();
        until_ok(async || feed.writer(writing::WRITER).await).await;
        let name = format!("{FEED}.{CONSUMER}");
        let stored = self.cluster.records(FEED).unwrap().len() as u64;
        let subscription = feed.client().subscription::<String, Serial>(&name).unwrap();
        loop {
            let is_committed = match self.plan.source {
                Source::Reader => self.cluster.acknowledged(&name).ok() == Some(stored),
                _ => (subscription.progress().await)
                    .is_ok_and(|progress| progress.lag == Some(0) && progress.deferred.is_empty()),
            };
            if is_committed {
                return;
            }
            sleep(Duration::from_millis(80)).await;
        }
    }

    /// Notes each commit on the cluster's own thread, before any client can hear of it.
    fn watch_commits(&self) {
        let (cluster, journal) = (Arc::downgrade(&self.cluster), self.journal.clone());
        self.cluster.observe(move |exchange| {
            let Some(cluster) = cluster.upgrade() else {
                return;
            };
            let status = exchange.answer.as_ref().map(|answer| answer.status);
            let Exchange {
                operation,
                node,
                fate,
                ..
            } = exchange;
            journal.count("request", 1);
            journal.note(format_args!("node {node}: {operation} {status:?} {fate:?}"));
            match *operation {
                "reader.fetch" | "reader.ack" => {
                    if let Ok(count) = cluster.acknowledged(&format!("{FEED}.{CONSUMER}")) {
                        journal.add(Event::Committed(Progress::Count(count as usize)));
                    }
                }
                "subscription.member.ack" if status == Some(200) => {
                    if let Some(progress) = member_progress(&exchange.body) {
                        journal.add(Event::Committed(progress));
                    }
                }
                "writer.append_batch" if is_of_dead_letters(&exchange.body) => {
                    for letter in cluster.records(DEAD_LETTERS).unwrap() {
                        journal.add(Event::DeadLettered(serial_in(&letter.payload)));
                    }
                }
                _ => {}
            }
        });
    }

    fn repeated_dead_letters(&self) -> Vec<Violation> {
        let letters = self.cluster.records(DEAD_LETTERS).unwrap_or_default();
        self.journal.count("dead letter", letters.len() as u64);
        let mut serials = Vec::from_iter(letters.iter().map(|letter| serial_in(&letter.payload)));
        serials.sort_unstable();
        let repeats = serials.windows(2).filter(|pair| pair[0] == pair[1]);
        Vec::from_iter(repeats.map(|pair| Violation::StoredTwice(pair[0])))
    }
}

/// The Writer's name, which begins with its Feed's, is plain text in both wire forms.
fn is_of_dead_letters(body: &[u8]) -> bool {
    String::from_utf8_lossy(body).contains(DEAD_LETTERS)
}

/// What a member's ack commits. Without a cursor it is only a release.
fn member_progress(ack: &[u8]) -> Option<Progress> {
    #[derive(Deserialize)]
    struct Ack {
        cursor: Option<String>,
        delivery_evidence: Option<Base64>,
    }
    #[derive(Deserialize)]
    struct Evidence {
        delivered: BTreeMap<String, Vec<String>>,
    }
    let ack: Ack = serde_json::from_slice(ack).unwrap();
    let Some(evidence) = ack.delivery_evidence else {
        return ack.cursor.map(Progress::Through);
    };
    let Evidence { delivered } = serde_json::from_slice(&evidence).unwrap();
    let cursors = delivered.into_values().flatten();
    Some(Progress::Exactly(cursors.collect()))
}

pub fn runtime() -> Runtime {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap()
}

pub async fn until_ok<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> T {
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(_) => sleep(Duration::from_millis(40)).await,
        }
    }
}

/// One time in six during the storm, drops `work` at one of the first few awaits that it waits at.
pub async fn cancel_at_random<T>(
    world: &World,
    rng: &mut Rng,
    work: impl Future<Output = T>,
) -> Option<T> {
    let (is_doomed, mut waits_left) = (rng.u8(..6) == 0, rng.u8(..4));
    if !is_doomed || world.is_calm() {
        return Some(work.await);
    }
    let mut work = pin!(work);
    poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending if waits_left == 0 => {
            world.journal.count("cancelled call", 1);
            Poll::Ready(None)
        }
        Poll::Pending => {
            waits_left -= 1;
            Poll::Pending
        }
    })
    .await
}
