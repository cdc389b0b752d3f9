//! The task that carries out one lane's decisions.

use std::sync::Arc;

use serde_json::json;
use tokio::time::Instant;

use super::Receipt;
use super::batch::{Entry, Recipient};
use super::core::{Core, LaneCell};
use super::lane::{self, Dispatch, Failure, Outcome, Phase, Step};
use super::receipt::{Slot, Ticket};
use crate::protocol::append_reply::{self, Stored};
use crate::protocol::json_batch;
use crate::runtime::CallOptions;
use crate::runtime::Operation;
use crate::runtime::raw::Request;
use crate::wire::{ErrorCode, WriterAppendBatch};
use crate::{Error, Result};

const LARGE_PROBE_BYTES: usize = 256 << 10;

pub(super) struct Driver {
    pub core: Arc<Core>,
    pub index: usize,
}

impl Driver {
    pub async fn run(self) {
        let cell = self.cell();
        loop {
            match self.step() {
                Step::Send(dispatch) => tokio::select! {
                    biased;
                    () = self.send(dispatch) => {}
                    () = cell.abort.notified() => return,
                },
                Step::Wait(None) => cell.wake.notified().await,
                Step::Wait(Some(until)) => {
                    let _ = tokio::time::timeout_at(until, cell.wake.notified()).await;
                }
                Step::Exit => return,
            }
        }
    }

    fn cell(&self) -> &LaneCell {
        &self.core.lanes[self.index]
    }

    fn step(&self) -> Step {
        let sends_frames = self.core.feed.client.appends_frames();
        let mut state = self.cell().state.lock();
        let step = state.lane.step(Instant::now(), sends_frames);
        state.driver_is_idle = matches!(step, Step::Wait(_));
        let (outcomes, reported_below) = (state.lane.take_outcomes(), state.lane.reported_below());
        drop(state);

        // Callers learn their outcomes before a flush learns that they have.
        outcomes
            .into_iter()
            .for_each(|(ticket, outcome)| self.report(&ticket, outcome));
        self.cell()
            .reported_below
            .send_if_modified(|mark| std::mem::replace(mark, reported_below) != reported_below);
        step
    }

    async fn send(&self, mut dispatch: Dispatch) {
        let client = &self.core.feed.client;
        let frames = WriterAppendBatch::INFO
            .request_frames
            .filter(|_| dispatch.is_stamped);
        let began = Instant::now();
        let mut outcome = self.exchange(&dispatch, frames).await;
        // One node may not know of the session yet, so it alone cannot end it.
        if dispatch.once && outcome.as_ref().is_err_and(Error::is_stale_session) {
            dispatch.once = false;
            outcome = self.exchange(&dispatch, frames).await;
        }
        self.core.metrics.time.observe(began.elapsed());
        let error = match outcome {
            Ok(reply) => return self.cell().state.lock().lane.stored(reply, Instant::now()),
            Err(error) => error.while_sending(
                WriterAppendBatch::INFO.id,
                &json!({"writer": self.core.name}),
            ),
        };
        let mut failure = Failure::of(&error);
        let is_unreadable =
            error.is(ErrorCode::AppendBodyUnreadable) || error.is(ErrorCode::UnsupportedMediaType);
        if frames.is_some() && is_unreadable {
            tracing::info!("the server does not read binary batches; appending as JSON");
            client.append_as_json();
            failure = Failure::Resend;
        } else if error.is_stale_session() {
            self.core.fence(dispatch.epoch, &error);
        }
        self.cell()
            .state
            .lock()
            .lane
            .failed(failure, &error, Instant::now());
    }

    async fn exchange(&self, dispatch: &Dispatch, frames: Option<&'static str>) -> Result<Stored> {
        let service = self.core.feed.client.service();
        let body = match frames {
            Some(_) => dispatch.body.clone(),
            None => {
                let mut json = service.buffers().take();
                json_batch::write(&dispatch.body, &self.core.name, dispatch.epoch, &mut json);
                service.buffers().freeze(json)
            }
        };
        // Every record has its request id and event time.
        let request = Request::idempotent::<WriterAppendBatch>(frames, body)?;
        let mut options = CallOptions::default();
        options.deadline = Some(dispatch.deadline.saturating_duration_since(Instant::now()));
        options.once = dispatch.once;
        options.fail_on_timeout = dispatch.can_shrink;
        // A probe cannot fail over, so a large record may take all the time there is.
        let is_large = dispatch.body.len() > LARGE_PROBE_BYTES && !dispatch.can_shrink;
        options.timeout = options.deadline.filter(|_| dispatch.once && is_large);
        let reply = service
            .exchange(&request, options, append_reply::decode)
            .await?
            .value;
        if reply.results.len() != dispatch.records {
            let (sent, answered) = (dispatch.records, reply.results.len());
            let message = format!("{sent} records were sent, and {answered} results came back");
            return Err(Error::protocol(message).with_ambiguity(true));
        }
        Ok(reply)
    }

    fn report(&self, ticket: &Ticket, outcome: Outcome) {
        match outcome {
            Outcome::Stored(entries, results) => {
                self.release(&entries);
                self.core.metrics.appended.add(entries.len() as u64);
                // Batches are split but never joined, so one of the first size is the first batch.
                match entries.first().map(|entry| &entry.recipient) {
                    Some(Recipient::Slot(_)) if ticket.issued() == entries.len() => {
                        ticket.settle_all(results)
                    }
                    _ => {
                        for (entry, receipt) in entries.iter().zip(Receipt::for_each(results)) {
                            self.complete(ticket, &entry.recipient, Ok(receipt));
                        }
                    }
                }
            }
            Outcome::AlreadyWritten(entry) => {
                self.release(std::slice::from_ref(&entry));
                self.complete(ticket, &entry.recipient, Ok(Receipt::ALREADY_WRITTEN));
            }
            Outcome::Failed(entry, error) => {
                self.release(std::slice::from_ref(&entry));
                self.complete(ticket, &entry.recipient, Err(error));
            }
            Outcome::Ambiguous(caller, error) => self.complete(ticket, &caller, Err(error)),
        }
    }

    fn complete(&self, ticket: &Ticket, recipient: &Recipient, outcome: Result<Receipt>) {
        match recipient {
            Recipient::Late(settlement) => settlement.conclude(outcome),
            Recipient::Slot(slot) => {
                let outcome = match outcome {
                    Ok(receipt) => Slot::Stored(receipt),
                    Err(error) => {
                        self.core.metrics.failures.add(1);
                        Slot::Failed(self.core.ledger.record(error))
                    }
                };
                ticket.settle(*slot, outcome);
            }
        }
    }

    fn release(&self, entries: &[Entry]) {
        self.core
            .buffer
            .add_permits(entries.iter().map(|entry| entry.cost as usize).sum());
        self.core.measure_queue();
    }
}

// Also runs when the runtime shuts down, so that no record is dropped unreported.
impl Drop for Driver {
    fn drop(&mut self) {
        let mut state = self.cell().state.lock();
        state.lane.advance_to(Phase::Aborted);
        state.lane.failed(
            Failure::Outage,
            &lane::closed().with_ambiguity(true),
            Instant::now(),
        );
        drop(state);
        self.step();
    }
}
