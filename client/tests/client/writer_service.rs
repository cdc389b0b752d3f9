//! A Writer as a service meets it: beside replicas, through failures, and at the end of `main`.

use std::process::Command;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use whitewater_client::{Error, ErrorKind, Writer};
use whitewater_testkit::{Cluster, Fault};

use crate::fixture::*;

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

async fn append(writer: &Writer<String, String>, record: &str) -> Result<(), Error> {
    let (key, value) = (record[..1].to_owned(), record.to_owned());
    writer.append((&key, &value)).await.map(drop)
}

#[tokio::test]
async fn a_replica_that_comes_and_goes_fences_nobody() {
    let fixture = Fixture::start().await;
    let first = fixture.feed.writer("ingest").await.unwrap();
    drop(fixture.feed.writer("ingest").await.unwrap());
    append(&first, "a1").await.unwrap();
}

#[tokio::test]
async fn a_hot_key_slows_nothing_and_pressure_does() {
    for (pressure, requests) in [(0.0, 1), (0.8, 48 / 16)] {
        let fixture = Fixture::start().await;
        fixture
            .cluster
            .set_hot_key(FEED, "a", pressure == 0.0)
            .unwrap();
        fixture.cluster.set_pressure(pressure).unwrap();
        let writer = fixture.feed.writer("ingest").await.unwrap();
        append(&writer, "a0").await.unwrap();
        for _ in 0..48 {
            drop(enqueue(&writer, "a").await);
        }
        writer.flush().await.unwrap();
        assert_eq!(fixture.cluster.request_count(APPEND).unwrap(), 1 + requests);
    }
}

#[tokio::test]
async fn a_key_that_failed_takes_no_record_until_the_failure_is_seen() {
    for way in ["receipt", "flush", "refusal"] {
        let fixture = Fixture::start().await;
        let settings = fixture.feed.writer("ingest").in_flight(1).batch_records(1);
        let writer = settings.await.unwrap();
        fixture.inject(Fault::status(400, r#"{"error":"no"}"#).on(APPEND).once());
        let failed = enqueue(&writer, "a1").await;
        append(&writer, "b1").await.unwrap();

        let is_refused = async || {
            let error = append(&writer, "a2").await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::PredecessorFailed);
            assert_eq!(error.undelivered().unwrap().payload(), b"a2");
        };
        is_refused().await;
        is_refused().await;
        match way {
            "receipt" => drop(failed.await.unwrap_err()),
            "flush" => drop(writer.flush().await.unwrap_err()),
            _ => {
                drop(failed);
                is_refused().await;
            }
        }
        append(&writer, "a3").await.unwrap();
        assert_eq!(fixture.stored(), ["b1", "a3"], "{way}");
    }
}

#[test]
fn a_wait_on_a_writer_whose_runtime_is_idle_fails_with_that_cause() {
    let idle = runtime();
    let (fixture, writer) = idle.block_on(async {
        let fixture = Fixture::start().await;
        let settings = fixture.feed.writer("ingest").buffer_bytes(1);
        let writer = settings
            .delivery_timeout(Duration::from_secs(1))
            .await
            .unwrap();
        (fixture, writer)
    });
    let waits = async {
        let receipt = enqueue(&writer, "a1").await;
        let (queued, full, flushed) = tokio::join!(receipt, append(&writer, "a2"), writer.flush());
        [queued.unwrap_err(), full.unwrap_err(), flushed.unwrap_err()]
    };
    let errors = runtime().block_on(async { tokio::time::timeout(MINUTE / 6, waits).await });
    let errors = errors.expect("a wait hangs");
    assert!(
        errors
            .iter()
            .all(|error| error.message().contains("runtime")),
        "{errors:?}"
    );
    assert_eq!(
        errors.map(|error| error.is_ambiguous()),
        [true, false, true]
    );
    drop(fixture);
}

#[test]
fn records_that_the_end_of_main_cuts_off_are_reported_with_no_subscriber() {
    const NAME: &str = "records_that_the_end_of_main_cuts_off_are_reported_with_no_subscriber";
    if std::env::var_os(NAME).is_some() {
        return runtime().block_on(async {
            let fixture = Fixture::start().await;
            let writer = fixture.feed.writer("ingest").await.unwrap();
            fixture.inject(Fault::hang().on(APPEND));
            for _ in 0..100 {
                drop(enqueue(&writer, "a").await);
            }
        });
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child
        .args([NAME, "--nocapture"])
        .env(NAME, "1")
        .output()
        .unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(
        stderr.contains("100 records of the Writer shop.orders.ingest failed"),
        "{stderr}"
    );
}

#[tokio::test]
async fn a_server_that_takes_smaller_batches_gets_them() {
    let fixture = Fixture::on(Cluster::builder().small_batches()).await;
    let written = fixture.write_numbered(3000).await;
    assert_eq!(fixture.stored(), written);
}
