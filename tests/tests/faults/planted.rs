//! Shows that the checker catches known bugs, in real runs of applications that have them.
//!
//! The same applications pass without their bug, so it is the bug that is caught.

use futures_util::future::{join, join_all};
use tokio::time::sleep;
use whitewater_client::runtime::Base64;
use whitewater_client::wire::{self, ResourceKind};
use whitewater_client::{Bytes, Client, Error, Timestamp, Uuid, Writer};

use crate::checker::Violation;
use crate::journal::{Event, Serial};
use crate::plan::{Plan, WireBug, Writing, millis};
use crate::run::{World, until_ok};
use crate::seeds::{describe_failure, run_all};
use crate::writing::{TASKS, WRITER, key_name};

/// Appends on the wire layer: one key to a task, and one record to a batch.
pub async fn write(world: &World, bug: Option<WireBug>) {
    let feed = &world.feed();
    // This Writer only holds the name and the epoch.
    let session = &until_ok(async || feed.writer(WRITER).shared_session().await).await;
    let write_key = async |task: u8| {
        let rng = &mut world.seeded_rng(&format!("writing {task}"));
        let key = key_name(task, 0);
        let append = |serial| append(world, feed.client(), session, &key, serial, bug);
        for serial in (Serial::from(task) * 1000..).step_by(2).take(15) {
            if bug == Some(WireBug::TwoBatchesOfOneKey) {
                join(append(serial), append(serial + 1)).await;
            } else {
                append(serial).await;
                append(serial + 1).await;
            }
            if world.is_calm() {
                break;
            }
            sleep(millis(rng, 0..=250)).await;
        }
    };
    join_all((0..TASKS).map(write_key)).await;
}

async fn append(
    world: &World,
    client: &Client,
    session: &Writer<String, Serial>,
    key: &str,
    serial: Serial,
    bug: Option<WireBug>,
) {
    let (mut request_id, event_time) = (Uuid::new_v4(), Timestamp::now());
    let reply = until_ok(async || {
        if bug == Some(WireBug::NewIdOnRetry) {
            request_id = Uuid::new_v4();
        }
        let mut record = wire::WriterSessionAppendRequest::new(
            session.name().clone(),
            session.epoch(),
            Base64(Bytes::from(key.to_owned())),
            Base64(Bytes::from(serial.to_string())),
        );
        (record.request_id, record.event_time_ns) = (request_id, Some(event_time));
        let batch = wire::WriterAppendBatch::new(vec![record]);
        let outcome = client.request(&batch).once().send().await;
        if outcome.as_ref().is_err_and(Error::is_stale_session) {
            let describe = wire::CommandDescribe::new(ResourceKind::Writer, session.name().clone());
            let current: wire::WriterResource = client.command_as(describe).await?;
            session.reattach(current.session_epoch);
        }
        outcome
    });
    let cursor = reply.await.results.remove(0).cursor;
    world.journal.add(Event::Ok(serial, Some(cursor)));
}

fn plan(seed: u64, bug: Option<WireBug>, acks_first: bool) -> Plan {
    let writing = Writing::Wire(bug);
    Plan {
        writing,
        ..Plan::of(seed).by_hand(acks_first)
    }
}

fn assert_caught(bug: Option<WireBug>, acks_first: bool, is_expected: fn(&Violation) -> bool) {
    let mut is_caught = false;
    run_all(
        0..200,
        |seed| plan(seed, bug, acks_first),
        |outcome| {
            is_caught |= outcome.violations.iter().any(is_expected);
            !is_caught
        },
    );
    assert!(is_caught, "the bug went unseen in 200 seeds");
}

#[test]
fn the_checker_catches_each_planted_bug_and_nothing_without_one() {
    assert_caught(Some(WireBug::NewIdOnRetry), false, |violation| {
        matches!(violation, Violation::StoredTwice(_))
    });
    assert_caught(Some(WireBug::TwoBatchesOfOneKey), false, |violation| {
        matches!(violation, Violation::StoredOutOfOrder(_))
    });
    assert_caught(None, true, |violation| {
        matches!(violation, Violation::AckedBeforeProcessing(_))
    });

    let mut failures = Vec::new();
    run_all(
        0..12,
        |seed| plan(seed, None, false),
        |outcome| {
            if !outcome.violations.is_empty() {
                failures.push(describe_failure(&outcome));
            }
            true
        },
    );
    assert_eq!(failures, [""; 0]);
}
