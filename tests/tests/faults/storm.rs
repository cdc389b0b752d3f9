//! Makes things go wrong on the cluster, one seeded step after another.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;
use whitewater_client::{Name, wire};
use whitewater_testkit::{Cluster, Fault, InjectedFault};

use crate::plan::{millis, pick};
use crate::run::{FEED, REQUEST_TIMEOUT, World};
use crate::writing::{WRITER, key_name};

const STEPS: usize = 16;
const APPENDS: &[&str] = &["writer.append_batch"];
const FETCHES: &[&str] = &[
    "reader.fetch",
    "reader.temporary_fetch",
    "subscription.member.fetch",
];
const ACKS: &[&str] = &["reader.ack", "subscription.member.ack"];
const SESSIONS: &[&str] = &[
    "admin.commands",
    "reader.open",
    "reader.close",
    "subscription.member.join",
    "subscription.member.claim",
    "subscription.member.renew",
    "subscription.member.transfer",
    "subscription.member.release",
];
const EVERYTHING: &[&str] = &[];

type Maker = fn(&mut Rng) -> Fault;

/// What can happen to one request.
pub const FAULTS: [(&str, Maker); 13] = [
    ("lost request", |_| Fault::lose_request()),
    ("lost reply", |_| Fault::lose_reply()),
    ("cut body", |_| Fault::cut_body()),
    ("cut body at", |rng| Fault::cut_body_at(rng.usize(..300))),
    ("error status", |rng| {
        Fault::status(pick(rng, [429, 500, 502, 503]), r#"{"error":"later"}"#)
    }),
    ("error after commit", |rng| {
        Fault::status_after_commit(pick(rng, [500, 503, 504]), "no answer in time")
    }),
    ("half commit", |_| Fault::commit_half()),
    ("delayed request", |rng| Fault::delay_request(delay(rng))),
    ("delayed reply", |rng| Fault::delay_reply(delay(rng))),
    ("stalled body", |_| Fault::stall_body()),
    ("slow link", |rng| Fault::slow_link(rng.u64(4_000..100_000))),
    ("balancer's reply", |rng| match rng.u8(..4) {
        0 => Fault::status(408, ""),
        1 => Fault::status(404, "").node(1),
        2 => Fault::status(504, "")
            .after(delay(rng))
            .node(rng.usize(1..=3)),
        _ => Fault::status(429, "").header("retry-after", "1"),
    }),
    // It runs when the fault is cleared, long after the client has moved on.
    ("held request", |_| Fault::delay_request(Duration::MAX)),
];

/// About half of these outlast the client's patience.
fn delay(rng: &mut Rng) -> Duration {
    REQUEST_TIMEOUT.mul_f64(2.0 * rng.f64())
}

pub struct Storm<'a> {
    world: &'a World,
    rng: Rng,
    armed: Vec<(&'static str, InjectedFault)>,
}

impl<'a> Storm<'a> {
    pub async fn run(world: &'a World) {
        let mut storm = Self {
            world,
            rng: world.seeded_rng("storm"),
            armed: Vec::new(),
        };
        for _ in 0..STEPS {
            storm.step().await;
            sleep(millis(&mut storm.rng, 20..=200)).await;
        }
        storm.subside().await;
    }

    fn cluster(&self) -> &'a Cluster {
        &self.world.cluster
    }

    fn did(&self, what: &'static str, detail: impl std::fmt::Debug) {
        self.world.journal.count(what, 1);
        self.world.journal.note(format_args!("{what} {detail:?}"));
    }

    async fn step(&mut self) {
        let (cluster, node) = (self.cluster(), self.rng.usize(1..=3));
        match self.rng.u8(..23) {
            0..8 => self.arm(),
            8..10 => self.disarm_oldest(),
            10 => self.take_away(node).await,
            11 => self.heal().await,
            12 => {
                cluster.restart_node(node).await.unwrap();
                self.did("node restart", node);
            }
            13 => {
                let lag = millis(&mut self.rng, 0..=300);
                cluster.set_lag(node, lag).unwrap();
                self.did("lagging node", (node, lag));
            }
            14 | 15 => {
                cluster.split_feed(FEED).unwrap();
                self.did("split", ());
            }
            // A Feed of one range cannot merge.
            16 if cluster.merge_feed(FEED).is_ok() => self.did("merge", ()),
            17 => {
                let (pressure, is_hot) = (self.rng.f64(), self.rng.bool());
                cluster.set_pressure(pressure).unwrap();
                cluster.set_hot_key(FEED, key_name(0, 0), is_hot).unwrap();
                self.did("load", (pressure, is_hot));
            }
            18 => self.fence_the_writer().await,
            19 => self.inject("hung node", Fault::hang().node(node), EVERYTHING),
            20 => {
                cluster.silence_connections();
                self.did("dead connections", ());
            }
            21 => {
                let lag = millis(&mut self.rng, 0..=300);
                cluster.set_catalog_lag(node, lag).unwrap();
                self.did("lagging catalog", (node, lag));
            }
            _ => self.refuse_or_garble(),
        }
    }

    fn arm(&mut self) {
        let rng = &mut self.rng;
        let (name, make) = pick(rng, FAULTS);
        let operations = pick(rng, [APPENDS, FETCHES, ACKS, SESSIONS, EVERYTHING]);
        let odds = pick(rng, [0.1, 0.25, 0.5, 1.0]);
        let fault = make(rng).probability(odds, rng.u64(..));
        let fault = fault.times(pick(rng, [1, 3, 10, 30]));
        self.inject(name, fault, operations);
    }

    /// Answers that no retry loop may treat as passing. A consumer returns them if they come
    /// before it has started, so they strike only the requests that carry records.
    fn refuse_or_garble(&mut self) {
        let operations = pick(&mut self.rng, [APPENDS, FETCHES, ACKS]);
        let (name, fault) = if self.rng.bool() {
            let body = r#"{"error":"invalid Admin API key"}"#;
            ("refusal", Fault::status(401, body))
        } else {
            ("garbled reply", Fault::status_after_commit(200, "<html>"))
        };
        let fault = fault.probability(0.5, self.rng.u64(..)).times(3);
        self.inject(name, fault, operations);
    }

    fn inject(&mut self, name: &'static str, fault: Fault, operations: &[&str]) {
        let fault = operations.iter().fold(fault, |fault, id| fault.on(*id));
        self.world.journal.note(format_args!("armed {fault:?}"));
        self.armed
            .push((name, self.cluster().inject(fault).unwrap()));
    }

    fn disarm_oldest(&mut self) {
        if !self.armed.is_empty() {
            let (name, fault) = self.armed.remove(0);
            fault.clear();
            self.world.journal.count(name, fault.hits());
            self.world.journal.note(format_args!("cleared {name}"));
        }
    }

    async fn take_away(&mut self, node: usize) {
        let cluster = self.cluster();
        let (what, outcome) = match self.rng.u8(..3) {
            0 => ("stopped node", cluster.stop_node(node).await),
            1 => ("partitioned node", cluster.partition_node(node).await),
            _ => ("isolated node", cluster.isolate_node(node).await),
        };
        outcome.unwrap();
        self.did(what, node);
    }

    async fn heal(&self) {
        for node in 1..=3 {
            self.cluster().heal_node(node).await.unwrap();
            self.cluster().set_lag(node, Duration::ZERO).unwrap();
            self.cluster()
                .set_catalog_lag(node, Duration::ZERO)
                .unwrap();
        }
        self.world.journal.note("healed");
    }

    async fn fence_the_writer(&self) {
        let name = Name::new(&format!("{FEED}.{WRITER}")).unwrap();
        let client = self.world.client();
        let open = client.command(wire::CommandOpenWriterSession::new(name));
        if open.await.is_ok() {
            self.did("fenced Writer", ());
        }
    }

    /// Leaves a cluster that can make progress: in half of the runs, with one node gone for good.
    async fn subside(mut self) {
        while !self.armed.is_empty() {
            self.disarm_oldest();
        }
        self.heal().await;
        self.cluster().set_pressure(0.0).unwrap();
        if let node @ 1..=3 = self.rng.usize(..6) {
            self.take_away(node).await;
        }
    }
}
