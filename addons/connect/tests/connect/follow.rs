//! A log that is followed while it is written and rotated.

use whitewater_client::Client;
use whitewater_connect::{FeedSink, FileSource, Pipeline};

use crate::fixture::*;
use crate::kill::{Victim, start_victim};
use crate::rotation::{COPY, RENAME, lines, rotate};

#[tokio::test]
async fn a_followed_log_has_each_line_once_through_rotations_and_kills() {
    if let Some(victim) = Victim::this_process() {
        let feed = Client::from_env()
            .unwrap()
            .feed::<String, String>("shop.lines")
            .unwrap();
        let log =
            FileSource::lines([victim.setting("in")]).checkpoint(victim.setting("checkpoint"));
        let pipeline = Pipeline::new("test")
            .unwrap()
            .on_error(|error| eprintln!("{error}"));
        let lines = pipeline.source(log.follow()).key_by(|_| "k".to_owned());
        lines.sink(FeedSink::new(&feed));
        pipeline.run().await.unwrap();
        return;
    }
    let seed = std::env::var("WHITEWATER_TEST_SEED").map_or(21, |it| it.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    for name in ["in", "in*"] {
        let (shop, scratch) = (Shop::start().await, Scratch::with_lines(0..1));
        shop.feed("shop.lines").await;
        let [log, checkpoint] =
            [name, "checkpoint"].map(|it| scratch.path(it).display().to_string());
        let start = || start_victim(&shop, &[("in", &*log), ("checkpoint", &*checkpoint)].into());
        let has = async |count: u32| {
            let last = (count - 1).to_string();
            eventually("the last line", async || {
                shop.payloads("shop.lines").contains(&last)
            })
            .await;
        };
        let (mut victim, mut written) = (start(), 1);
        has(written).await;
        for round in 0..40 {
            let count = random.u32(1..30);
            // The writer pauses in the middle of a line.
            let text = lines(written..written + count);
            let (first, second) = text.split_at(random.usize(..text.len()));
            for part in [first, second] {
                scratch.append("in", part);
                tokio::time::sleep(random.u32(..60) * MILLISECOND).await;
            }
            written += count;
            if round % 8 == 7 {
                // However slow the machine is, some kills strike a reader that is at work.
                has(written).await;
            }
            if round % 8 == 7 || random.u8(..4) == 0 {
                assert_eq!(victim.try_wait().unwrap(), None);
                victim.kill().await.unwrap();
                victim = start();
            }
            if let Some(directives) = [Some(RENAME), Some(COPY), None][random.usize(..3)] {
                rotate(&scratch, directives);
            }
        }
        scratch.append("in", &lines(written..written + 1));
        has(written + 1).await;
        let stored = shop
            .payloads("shop.lines")
            .into_iter()
            .map(|n| n.parse::<u32>().unwrap());
        assert_eq!(
            sorted(stored),
            Vec::from_iter(0..=written),
            "{name}, seed {seed}"
        );
    }
}

#[tokio::test]
async fn a_followed_file_is_waited_for_and_finished_wherever_it_goes() {
    let (scratch, elsewhere) = (Scratch::new(), Scratch::new());
    let ((pipeline, errors), seen) = (watched_pipeline(), Log::new());
    pipeline.source(scratch.text().follow()).sink(seen.clone());
    let (handle, running) = (pipeline.handle(), tokio::spawn(run(pipeline)));
    let has = async |count| eventually("the lines", async || seen.len() >= count).await;
    eventually("a report", async || errors.len() > 0).await;
    scratch.append("in", "0\n1");
    has(1).await;
    scratch.append("in", "0\n");
    has(2).await;

    // Its writer goes on in the old file for a while.
    std::fs::rename(scratch.path("in"), elsewhere.path("old")).unwrap();
    scratch.append("in", "20\n");
    has(3).await;
    elsewhere.append("old", "30\n");
    std::fs::remove_file(elsewhere.path("old")).unwrap();
    has(4).await;

    handle.stop();
    running.await.unwrap().unwrap();
    assert_eq!(seen.get(), ["0", "10", "20", "30"]);
    assert_eq!(errors.len(), 1, "{:?}", errors.get());
    assert_mentions(&errors.get()[0], &["waiting for a file", "/in"]);
    assert_eq!(
        crate::rotation::read(scratch.text()).await,
        (Vec::new(), String::new())
    );
}

#[tokio::test]
async fn following_needs_a_checkpoint() {
    let error = drain(FileSource::lines([Scratch::new().path("in")]).follow()).await;
    assert_mentions(&error.unwrap_err().to_string(), &["`checkpoint`"]);
}

#[tokio::test]
async fn a_busy_writer_that_is_slow_to_reopen_its_log_loses_nothing() {
    use std::io::Write;

    let (scratch, (pipeline, errors), seen) =
        (Scratch::with_lines(0..1), watched_pipeline(), Log::new());
    pipeline.source(scratch.text().follow()).sink(seen.clone());
    let (handle, running) = (pipeline.handle(), tokio::spawn(run(pipeline)));
    eventually("the first line", async || seen.len() == 1).await;
    let write = move || {
        let mut written = 1;
        for _ in 0..20 {
            let mut log = std::fs::File::options()
                .append(true)
                .open(scratch.path("in"))
                .unwrap();
            std::thread::scope(|scope| {
                let rotation = scope.spawn(|| rotate(&scratch, RENAME));
                // It goes on in the renamed file for a while.
                let mut late_lines = 0..20;
                while !rotation.is_finished() || late_lines.next().is_some() {
                    log.write_all(lines(written..written + 1).as_bytes())
                        .unwrap();
                    written += 1;
                    std::thread::sleep(MILLISECOND);
                }
            });
        }
        (scratch, written)
    };
    let (_scratch, written) = tokio::task::spawn_blocking(write).await.unwrap();
    eventually("every line", async || seen.len() >= written as usize).await;
    handle.stop();
    running.await.unwrap().unwrap();
    assert_eq!(
        (sorted(seen.get()), errors.get()),
        (sorted(texts(0..written)), Vec::new())
    );
}
