//! Operating-system processes that share commits, and are killed with no warning.
//!
//! The test starts copies of itself, which find the cluster and a file in their environment. Each
//! call and return is one line appended to that file, which therefore has them in their real order.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::Write,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use whitewater_client::{Client, RetryPolicy};
use whitewater_testkit::Cluster;

use crate::{
    chaos::{self, Bank},
    linearizability::{self, KEYS, Operation, Recorder},
    support::*,
};

const TEST: &str = "kills::histories_banks_and_bookings_hold_when_processes_are_killed";
const HISTORY: &str = "WHITEWATER_KV_TEST_HISTORY";
const LIFE: &str = "WHITEWATER_KV_TEST_LIFE";
const PROCESSES: u32 = 3;
const LIVES_EACH: u32 = 4;

#[derive(Serialize, Deserialize)]
struct Event {
    life: u32,
    step: i64,
    key: usize,
    has_returned: bool,
    operation: Operation,
}

async fn work_until_killed(history: File, life: u32) {
    let retry = RetryPolicy::default().with_deadline(Duration::from_secs(300));
    let client = Client::builder()
        .endpoints(std::env::var("WHITEWATER_ENDPOINTS").unwrap().split(','))
        .api_key(std::env::var("WHITEWATER_API_KEY").unwrap());
    let kv = open::<i64>(&client.retry(retry).build().unwrap()).await;
    let (numbers, first) = (kv.rebind::<String, u32>(), i64::from(life) * 1_000_000);
    let single_keys = (0..2).map(async |task| {
        let mut last_seen = [None; KEYS];
        for step in (first + task..).step_by(2) {
            let (key, request) = linearizability::random_request(step, &last_seen);
            let note = |has_returned, found| {
                let event = Event {
                    life,
                    step,
                    key,
                    has_returned,
                    operation: (request, found),
                };
                let line = serde_json::to_string(&event).unwrap() + "\n";
                (&history).write_all(line.as_bytes()).unwrap();
            };
            note(false, None);
            let found = linearizability::on_kv(&kv, key, request).await;
            note(true, found.map(|cell| [cell]));
            last_seen[key] = found.flatten();
        }
    });
    let transfers = (0..2).map(async |task| {
        for step in (first + task..).step_by(2) {
            Bank(&numbers).transfer_or_audit(step.unsigned_abs()).await;
        }
    });
    let bookings = (0..2).map(async |task| {
        for room in 0..u32::MAX {
            chaos::book_if_free(&numbers, room, 2 * life + task).await;
        }
    });
    tokio::join!(
        join_all(single_keys),
        join_all(transfers),
        join_all(bookings)
    );
}

fn events(history: &Path) -> Vec<Event> {
    let text = fs::read_to_string(history).unwrap();
    let whole = text
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    whole
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Kills its process however the test ends.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

async fn start_and_kill(cluster: &Cluster, history: &Path, life: u32) {
    let child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", TEST, "--nocapture"])
        .env("WHITEWATER_ENDPOINTS", cluster.endpoints().join(","))
        .env("WHITEWATER_API_KEY", cluster.api_key())
        .env(HISTORY, history)
        .env(LIFE, life.to_string())
        .stdout(Stdio::null())
        .spawn();
    let (mut process, began) = (Process(child.unwrap()), Instant::now());
    let lifespan = fastrand::Rng::with_seed(life.into()).usize(10..40);
    while events(history)
        .iter()
        .filter(|event| event.life == life)
        .count()
        < lifespan
    {
        assert_eq!(process.0.try_wait().unwrap(), None, "process {life} failed");
        assert!(began.elapsed().as_secs() < 200, "process {life} is stuck");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert_eq!(process.0.try_wait().unwrap(), None, "process {life} failed");
}

#[tokio::test]
async fn histories_banks_and_bookings_hold_when_processes_are_killed() {
    if let Some(history) = std::env::var_os(HISTORY) {
        let history = File::options().append(true).open(history).unwrap();
        let life = std::env::var(LIFE).unwrap().parse().unwrap();
        return work_until_killed(history, life).await;
    }
    // Writes are slow, so that most kills fall in the middle of one.
    let builder = Cluster::builder()
        .worst_case()
        .store_write_time(Duration::from_millis(4));
    let cluster = builder.start().await.unwrap();
    let kv = open::<u32>(&cluster.client()).await;
    Bank(&kv).open_accounts().await;
    let history = tempfile::NamedTempFile::new().unwrap();
    join_all((0..PROCESSES).map(async |process| {
        for life in 0..LIVES_EACH {
            start_and_kill(&cluster, history.path(), process * LIVES_EACH + life).await;
        }
    }))
    .await;

    let (histories, mut returned) = (<[Recorder; KEYS]>::default(), HashSet::new());
    for event in events(history.path()) {
        histories[event.key].push(event.step as usize, event.has_returned, event.operation);
        returned.extend(event.has_returned.then_some(event.life));
    }
    assert_eq!(returned.len() as u32, PROCESSES * LIVES_EACH);
    histories.iter().for_each(Recorder::assert_linearizable);
    kv.put("the store takes writes", &1).await.unwrap();
    Bank(&kv).audit().await.unwrap();
    assert!(chaos::rooms_booked_once_each(&kv).await > 0);
}
