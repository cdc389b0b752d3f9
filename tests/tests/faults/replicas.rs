//! The lives of a consuming process: it is frozen, killed, cancelled or stopped, and starts again.

use std::cell::RefCell;
use std::pin::pin;

use fastrand::Rng;
use tokio::time::{sleep, timeout};
use whitewater_client::wire::ErrorCode;
use whitewater_client::{ErrorKind, Result};

use crate::consuming::{Handler, consumer};
use crate::journal::Event;
use crate::plan::{Style, millis, pick};
use crate::run::{HANG_TIMEOUT, World, runtime};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Ending {
    /// The runtime is dropped with all its tasks, so nothing more is sent.
    Kill,
    /// The consumer's future is dropped, and its last commit goes on in the background.
    Cancel,
    Stop,
}

/// Blocks until the run is over. Each life has a runtime and a client of its own.
pub fn run(world: &World, replica: u8) {
    let rng = &mut world.seeded_rng(&format!("replica {replica}"));
    // One of two may stay dead after the storm, so that the other has to take over.
    let stays_dead = replica > 0 && rng.bool() && !world.plan.is_healthy;
    while !(world.is_over() || (stays_dead && world.is_calm())) {
        runtime().block_on(run_process(world, replica, stays_dead, rng.fork()));
    }
}

async fn run_process(world: &World, replica: u8, stays_dead: bool, mut rng: Rng) {
    let span = millis(&mut rng, 30..=1200);
    let mut ending = pick(&mut rng, [Ending::Kill, Ending::Cancel, Ending::Stop]);
    let freeze = (rng.u8(..3) == 0 && !world.plan.is_healthy).then(|| millis(&mut rng, 100..=1200));
    // Healthy replicas are deployed anew, each beside the other, where that can repeat nothing.
    let is_left_alone = world.plan.is_healthy && !world.plan.finishes_in_feed_order();
    if world.plan.is_healthy {
        ending = Ending::Stop;
    }
    let consumer = consumer(world, replica);
    let handle = consumer.handle();
    let rng = RefCell::new(rng);
    let handler = Handler { world, rng };
    let mut consuming = Box::pin(handler.consume(consumer));
    world.journal.note(format_args!("replica {replica} starts"));

    // After the storm it is left alone, so that a restart cannot hide a consumer that is stuck.
    let mut is_over = pin!(world.over());
    let time_is_up = async {
        tokio::select! {
            () = sleep(span) => {}
            () = &mut is_over => return,
        }
        if let Some(length) = freeze.filter(|_| !world.is_calm()) {
            world.journal.count("frozen consumer", 1);
            world
                .journal
                .note(format_args!("replica {replica} freezes for {length:?}"));
            // The process has this one thread.
            std::thread::sleep(length);
            sleep(span).await;
        }
        if is_left_alone || (world.is_calm() && !stays_dead) {
            is_over.await;
        }
    };
    let broken = |what: String| {
        let event = Event::Broken(format!("replica {replica} {what}"));
        world.journal.add(event);
    };
    tokio::select! {
        () = time_is_up => {}
        outcome = &mut consuming => {
            broken(format!("ended by itself: {outcome:?}"));
            return sleep(span).await;
        }
    }

    if matches!(world.plan.style, Style::ByHand { .. }) {
        ending = Ending::Kill;
    }
    world
        .journal
        .note(format_args!("replica {replica}: {ending:?}"));
    let ended = async {
        match ending {
            Ending::Kill => {
                world.journal.count("killed consumer", 1);
                Ok(())
            }
            Ending::Cancel => {
                world.journal.count("cancelled consumer", 1);
                drop(consuming);
                handle.stopped().await
            }
            Ending::Stop => {
                world.journal.count("stopped consumer", 1);
                handle.stop();
                consuming.await.and(handle.stopped().await)
            }
        }
    };
    match timeout(HANG_TIMEOUT, ended).await {
        Ok(outcome) if is_excusable(&outcome) => {}
        outcome => broken(format!("did not stop cleanly: {outcome:?}")),
    }
}

/// A stop says so if the storm has kept it from making its last commit.
fn is_excusable(outcome: &Result<()>) -> bool {
    outcome.as_ref().err().is_none_or(|error| {
        error.is_transient()
            || error.is_unauthorized()
            || error.is(ErrorCode::FrontierStale)
            || matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Protocol)
    })
}
