//! An application that consumes in each of the client's styles, with a handler that is slow,
//! fails and panics.

use std::cell::RefCell;
use std::time::Duration;

use fastrand::Rng;
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::sleep;
use whitewater_client::consumer::PendingRecord;
use whitewater_client::{Consumer, MemberOptions, Record, Result};

use crate::journal::{Event, Serial};
use crate::plan::{Source, Style, millis};
use crate::run::{DEAD_LETTERS, World, cancel_at_random, until_ok};

pub const CONSUMER: &str = "billing";
/// The record whose handler outlasts the takeover time.
const SLOWEST: Serial = 20;

pub fn consumer(world: &World, replica: u8) -> Consumer<String, Serial> {
    let (plan, feed, options) = (&world.plan, world.feed(), MemberOptions::default());
    let consumer = match plan.source {
        Source::Reader => feed.consumer(CONSUMER),
        Source::Member => feed.member(CONSUMER),
        Source::NamedMember => feed.member_with(CONSUMER, options.name(format!("r{replica}"))),
        Source::KeyWindows => feed.member_with(CONSUMER, options.key_window(replica)),
    };
    let journal = world.journal.clone();
    let consumer = consumer
        .capacity(plan.capacity)
        .backoff(Duration::from_millis(4), Duration::from_millis(80))
        .idle_poll(Duration::from_millis(80))
        .takeover_after(plan.takeover_after())
        .stop_timeout(Duration::from_secs(if plan.is_healthy { 30 } else { 1 }))
        .on_error(move |error| journal.note(format_args!("replica {replica}: {error:?}")));
    if plan.has_poison {
        consumer.attempts(2).dead_letter(DEAD_LETTERS)
    } else {
        consumer.attempts(u32::MAX)
    }
}

pub struct Handler<'a> {
    pub world: &'a World,
    pub rng: RefCell<Rng>,
}

impl Handler<'_> {
    /// Runs `consumer` in the plan's style, until it ends.
    pub async fn consume(&self, consumer: Consumer<String, Serial>) -> Result<()> {
        match self.world.plan.style {
            Style::Run => {
                consumer
                    .run(async |record| self.handle(&[record]).await)
                    .await
            }
            Style::Concurrent => {
                consumer
                    .run_concurrent(4, async |record| self.handle(&[record]).await)
                    .await
            }
            Style::Pages => {
                consumer
                    .run_pages(async |page| self.handle(&page).await)
                    .await
            }
            Style::Stream => {
                let (mut stream, rng) = (consumer.stream().await?, &mut self.fork());
                loop {
                    match cancel_at_random(self.world, rng, stream.next()).await {
                        Some(Some(delivery)) => self.settle(delivery?).await,
                        Some(None) => return Ok(()),
                        None => {}
                    }
                }
            }
            Style::BufferUnordered => {
                let settling = consumer.stream().await?.map_ok(async |delivery| {
                    self.settle(delivery).await;
                    Ok(())
                });
                settling.try_buffer_unordered(6).try_collect().await
            }
            Style::ByHand { acks_first } => self.read_by_hand(acks_first).await,
        }
    }

    fn fork(&self) -> Rng {
        self.rng.borrow_mut().fork()
    }

    async fn handle(&self, records: &[Record<String, Serial>]) -> Result<(), &'static str> {
        let (world, rng) = (self.world, &mut self.fork());
        let call = world.journal.start_call(records[0].fencing_token());
        let serials = Vec::from_iter(records.iter().map(|record| record.value));
        match rng.u8(..40) {
            _ if serials.contains(&SLOWEST) && !world.is_calm() => {
                world.journal.count("call slower than a takeover", 1);
                sleep(world.plan.takeover_after().mul_f64(1.3)).await;
            }
            0 if !world.is_calm() => sleep(millis(rng, 50..=400)).await,
            0..8 => sleep(millis(rng, 1..=4)).await,
            _ => {}
        }
        let is_poison = world.plan.has_poison && serials.iter().any(|serial| serial % 29 == 7);
        if is_poison || rng.u8(..30) == 0 {
            world.journal.count("failed handler", 1);
            let catches_panics = [Style::Run, Style::Concurrent, Style::Pages];
            if catches_panics.contains(&world.plan.style) && rng.bool() {
                // A panic that prints nothing.
                std::panic::resume_unwind(Box::new("out of paper"));
            }
            return Err("out of paper");
        }
        for serial in serials {
            world.journal.add(Event::Processed(serial, call));
        }
        Ok(())
    }

    async fn settle(&self, delivery: PendingRecord<String, Serial>) {
        let (rng, (record, completion)) = (&mut self.fork(), delivery.into_parts());
        match cancel_at_random(self.world, rng, self.handle(&[record])).await {
            Some(Ok(())) => completion.done(),
            Some(Err(cause)) => completion.fail(cause),
            None => drop(completion),
        }
    }

    /// It ends only by being dropped.
    async fn read_by_hand(&self, acks_first: bool) -> ! {
        let (world, rng) = (self.world, &mut self.fork());
        let feed = world.feed();
        let open = async || feed.reader(CONSUMER).capacity(world.plan.capacity).await;
        let mut reader = until_ok(open).await;
        loop {
            let page = match cancel_at_random(world, rng, reader.fetch()).await {
                Some(Ok(page)) => page,
                Some(Err(error)) if error.is_stale_session() => {
                    cancel_at_random(world, rng, reader.reopen()).await;
                    continue;
                }
                Some(Err(_)) | None => {
                    sleep(millis(rng, 0..=20)).await;
                    continue;
                }
            };
            if acks_first {
                drop(reader.ack(&page).await);
            }
            for record in page.records() {
                let records = [record.unwrap()];
                while self.handle(&records).await.is_err() {}
            }
            // An ack that fails is made up for by the next one.
            cancel_at_random(world, rng, reader.ack(&page)).await;
            if page.is_empty() {
                sleep(millis(rng, 20..=80)).await;
            }
        }
    }
}
