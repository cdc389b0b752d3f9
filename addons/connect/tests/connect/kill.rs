//! Kills real processes. A test runs itself again as the victim, and tells it its part.

use std::collections::{HashMap, HashSet};
use std::process::Stdio;

use tokio::process::{Child, Command};
use whitewater_client::{Client, Result};
use whitewater_connect::{FeedSink, FeedSource, FileSink, FileSource, Flow, Pipeline};

use crate::fixture::*;

const PART: &str = "WHITEWATER_TEST_VICTIM";
const KILLS: usize = 4;
/// How far a doomed process may get past the point at which it is to be killed.
const LEEWAY: u32 = 400;

/// What the process that is to be killed is told.
pub struct Victim(HashMap<String, String>);

impl Victim {
    pub fn this_process() -> Option<Self> {
        let part = std::env::var(PART).ok()?;
        Some(Self(serde_json::from_str(&part).unwrap()))
    }

    pub fn setting(&self, name: &str) -> &str {
        &self.0[name]
    }

    /// Slows the flow, and stalls it after so many events that every kill strikes before the end.
    pub fn paced<K: Send + 'static>(&self, numbers: Flow<K, u32>) -> Flow<K, u32> {
        let limit: usize = self.setting("limit").parse().unwrap();
        let mut seen: HashSet<u32> = serde_json::from_str(self.setting("stored")).unwrap();
        numbers.map_async(1, move |n| {
            seen.insert(n);
            let is_past_limit = seen.len() > limit;
            async move {
                if is_past_limit {
                    std::future::pending::<()>().await;
                } else if n % 10 == 0 {
                    tokio::time::sleep(MILLISECOND).await;
                }
                Result::<_>::Ok(n)
            }
        })
    }

    /// Runs a pipeline into the Feed beside one out of it, and then lets that one catch up.
    pub async fn play(
        &self,
        into_feed: impl FnOnce(&Pipeline) -> Flow<u32, u32>,
        out_of_feed: impl Fn(Flow<u32, u32>),
    ) {
        let feed = Client::from_env().unwrap().feed("shop.middle").unwrap();
        let [first, second, last] =
            ["first", "second", "second"].map(|it| Pipeline::new(it).unwrap());
        self.paced(into_feed(&first)).sink(FeedSink::new(&feed));
        out_of_feed(second.source(FeedSource::reader(&feed, "r")));
        let (handle, beside) = (second.handle(), tokio::spawn(second.run()));
        first.run().await.unwrap();
        handle.stop();
        beside.await.unwrap().unwrap();
        out_of_feed(last.source(FeedSource::reader(&feed, "r").until_caught_up()));
        last.run().await.unwrap();
    }
}

/// Runs the calling test again, in a process that is told `part`.
pub fn start_victim(shop: &Shop, part: &HashMap<&str, &str>) -> Child {
    Command::new(std::env::current_exe().unwrap())
        .args([
            "--exact",
            std::thread::current().name().unwrap(),
            "--nocapture",
        ])
        .env(PART, serde_json::to_string(part).unwrap())
        .env("WHITEWATER_ENDPOINTS", shop.cluster.endpoints().join(","))
        .env("WHITEWATER_API_KEY", shop.cluster.api_key())
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}

/// Kills the calling test's victim at random points, and then lets it finish. The Feed in the
/// middle must then hold each number below `total` once.
pub async fn kill_and_restart(total: u32, settings: &[(&str, &str)]) {
    let shop = Shop::start().await;
    shop.feed("shop.middle").await;
    let start = |limit: u32| {
        let limit = limit.to_string();
        let stored = format!("[{}]", shop.payloads("shop.middle").join(","));
        let mut part: HashMap<_, _> = settings.iter().copied().collect();
        part.extend([("limit", &*limit), ("stored", &*stored)]);
        start_victim(&shop, &part)
    };

    let (mut random, mut stored) = (fastrand::Rng::with_seed(9), 0);
    let longest_run = total / KILLS as u32 - LEEWAY;
    for _ in 0..KILLS {
        let point = stored + random.u32(longest_run / 4..longest_run);
        let mut victim = start(point + LEEWAY);
        let count = || shop.cluster.records("shop.middle").unwrap().len() as u32;
        eventually("the point of the kill", async || count() >= point).await;
        assert_eq!(victim.try_wait().unwrap(), None);
        victim.kill().await.unwrap();
        stored = count();
    }
    assert!(stored < total);

    let mut survivor = start(total);
    let status = tokio::time::timeout(MINUTE, survivor.wait()).await;
    assert!(status.unwrap().unwrap().success());
    let numbers = shop.payloads("shop.middle").into_iter();
    let numbers = sorted(numbers.map(|n| n.parse::<u32>().unwrap()));
    assert_eq!(numbers, Vec::from_iter(0..total));
}

/// Lines that are long enough for the file to be read, and committed, in many blocks.
pub fn padded_numbers(total: u32) -> Scratch {
    Scratch::with_lines((0..total).map(|n| format!("{n:4000}")))
}

pub fn from_file(victim: &Victim, pipeline: &Pipeline) -> Flow<u32, u32> {
    let path = victim.setting("in");
    let file = FileSource::<u32>::json_lines([path]).checkpoint(format!("{path}.checkpoint"));
    pipeline.source(file).key_by(|n| n.value % 16)
}

#[tokio::test]
async fn file_to_feed_to_file_survives_kills() {
    if let Some(victim) = Victim::this_process() {
        let out =
            |numbers: Flow<u32, u32>| numbers.sink(FileSink::json_lines(victim.setting("out")));
        return victim
            .play(|pipeline| from_file(&victim, pipeline), out)
            .await;
    }
    let scratch = padded_numbers(5000);
    let [input, output] = ["in", "out"].map(|name| scratch.path(name).display().to_string());
    kill_and_restart(5000, &[("in", &input), ("out", &output)]).await;

    let mut written = sorted(
        scratch
            .read("out")
            .lines()
            .map(|n| n.parse::<u32>().unwrap()),
    );
    written.dedup();
    assert_eq!(written, Vec::from_iter(0..5000));
}
