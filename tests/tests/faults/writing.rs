//! An application that appends through one `Writer` from several tasks, and notes what it is told.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::sleep;
use whitewater_client::writer::{PendingReceipt, Receipt};
use whitewater_client::{Append, Error, Result, Timestamp, Uuid, Writer};

use crate::checker::serial_in;
use crate::journal::{Event, Serial};
use crate::plan::millis;
use crate::run::{World, cancel_at_random, until_ok};

pub const WRITER: &str = "ingest";
pub const TASKS: u8 = 3;
const KEYS_PER_TASK: u8 = 2;
const MAX_BURSTS: usize = 12;

pub fn key_name(task: u8, key: u8) -> String {
    format!("k{task}{key}")
}

struct Application<'a> {
    world: &'a World,
    writer: Writer<String, Serial>,
    next_serial: Cell<Serial>,
    /// Queued records whose receipts were dropped.
    unwatched: RefCell<Vec<Serial>>,
}

pub async fn write(world: &World, in_flight: usize, batch_records: usize, buffer_bytes: usize) {
    let reported = Arc::new(Mutex::new(BTreeSet::new()));
    let writer = until_ok(async || {
        let (reported, journal) = (Arc::clone(&reported), world.journal.clone());
        let on_undelivered = move |error: &Error| {
            let serial = serial_in(error.undelivered().unwrap().payload());
            reported.lock().unwrap().insert(serial);
            if !error.is_ambiguous() {
                journal.add(Event::Unsent(serial));
            }
        };
        let builder = world.feed().writer(WRITER).in_flight(in_flight);
        let builder = builder.batch_records(batch_records);
        let builder = builder.buffer_bytes(buffer_bytes);
        builder.on_undelivered(on_undelivered).await
    });
    let application = Application {
        writer: writer.await,
        next_serial: Cell::new(0),
        unwatched: RefCell::default(),
        world,
    };
    tokio::select! {
        _ = join_all((0..TASKS).map(|task| application.task(task))) => {}
        () = application.reopen_when_fenced() => {}
    }

    // The first flush may still have old failures to tell of.
    let Application {
        writer, unwatched, ..
    } = application;
    drop(writer.flush().await);
    if let Err(error) = writer.close(Duration::from_secs(30)).await {
        let broken = format!("closing a Writer with nothing to send: {error:?}");
        world.journal.add(Event::Broken(broken));
    }
    // No news must be good news.
    let reported = reported.lock().unwrap();
    for serial in unwatched.take() {
        if !reported.contains(&serial) {
            world.journal.add(Event::Ok(serial, None));
        }
    }
}

impl Application<'_> {
    async fn reopen_when_fenced(&self) {
        let rng = &mut self.world.seeded_rng("reopen");
        loop {
            sleep(millis(rng, 20..=150)).await;
            cancel_at_random(self.world, rng, self.writer.reopen()).await;
        }
    }

    async fn task(&self, task: u8) {
        let rng = &mut self.world.seeded_rng(&format!("writing {task}"));
        for _ in 0..MAX_BURSTS {
            if self.world.is_calm() {
                break;
            }
            self.burst(task, rng).await;
            sleep(millis(rng, 0..=250)).await;
        }

        // After the storm every key must take a record again, which settles all before it.
        self.world.calm().await;
        for key in 0..KEYS_PER_TASK {
            until_ok(async || {
                let serial = self.serial();
                let outcome = self.writer.append((&key_name(task, key), &serial)).await;
                self.note(serial, &outcome);
                outcome
            })
            .await;
        }
    }

    fn serial(&self) -> Serial {
        self.next_serial.replace(self.next_serial.get() + 1)
    }

    async fn burst(&self, task: u8, rng: &mut Rng) {
        let mut receipts = Vec::new();
        for _ in 0..rng.usize(1..=10) {
            let key = key_name(task, rng.u8(..KEYS_PER_TASK));
            receipts.extend(self.enqueue(&key, rng).await);
        }
        if rng.u8(..4) == 0 {
            cancel_at_random(self.world, rng, self.writer.flush()).await;
        }
        for (serial, mut receipt) in receipts {
            let Some(outcome) = cancel_at_random(self.world, rng, &mut receipt).await else {
                self.unwatched.borrow_mut().push(serial);
                continue;
            };
            self.note(serial, &outcome);
            if let Some(error) = outcome.err().filter(Error::is_ambiguous) {
                self.handle_ambiguous(serial, &error, rng).await;
            }
        }
    }

    async fn enqueue(&self, key: &String, rng: &mut Rng) -> Option<(Serial, PendingReceipt)> {
        let serial = self.serial();
        let mut record = Append::new(key, &serial);
        // Of the records of a key that share this id, all but one conflict.
        if rng.u8(..25) == 0 {
            let id = Uuid::new_v5(&Uuid::NAMESPACE_OID, key.as_bytes());
            record = record.request_id(id, Timestamp::from_nanos(1_000_000));
        }
        match cancel_at_random(self.world, rng, self.writer.enqueue(record)).await {
            Some(Ok(receipt)) => Some((serial, receipt)),
            Some(Err(_)) | None => {
                self.world.journal.add(Event::Unsent(serial));
                None
            }
        }
    }

    async fn handle_ambiguous(&self, serial: Serial, error: &Error, rng: &mut Rng) {
        let (journal, record) = (&self.world.journal, error.undelivered().unwrap());
        journal.count("ambiguous append", 1);
        match rng.u8(..4) {
            0 => {
                journal.add(Event::Abandoned(serial));
                record.abandon();
            }
            1 => self.note(serial, &record.settled().await),
            // A resend that fails says nothing about the first sending.
            2 => {
                let resent = self.writer.resend(record).await;
                // If the first sending has failed for good meanwhile, later records of its key
                // were free to go, and the resend takes a new place behind them.
                if let Some(Err(_)) = record.settled().now_or_never() {
                    journal.add(Event::Abandoned(serial));
                }
                if let Ok(receipt) = resent
                    && let Ok(receipt) = receipt.await
                {
                    self.note(serial, &Ok(receipt));
                }
            }
            _ => {}
        }
    }

    fn note(&self, serial: Serial, outcome: &Result<Receipt>) {
        let journal = &self.world.journal;
        match outcome {
            Ok(receipt) => journal.add(Event::Ok(serial, receipt.cursor())),
            Err(error) => {
                journal.note(format_args!("append of {serial}: {error:?}"));
                journal.count("conflicting append", error.is_conflict().into());
                if !error.is_ambiguous() {
                    journal.add(Event::Unsent(serial));
                }
            }
        }
    }
}
