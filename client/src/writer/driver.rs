//! The task that carries out one lane's decisions.

use std::sync::Arc;

use tokio::time::Instant;

use super::Receipt;
use super::batch::{Entry, Recipient};
use super::core::{Core, LaneCell};
use super::lane::{self, Dispatch, Outcome, Phase, Setback, Step};
use super::receipt::Slot;
use crate::client::{CallOptions, Prepared};
use crate::frames::append;
use crate::runtime::Operation;
use crate::wire::{self, ErrorCode, WriterAppendBatch};
use crate::{Error, Result, append_reply};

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
        let mut state = self.cell().state.lock();
        let step = state.lane.step(Instant::now());
        state.driver_is_idle = matches!(step, Step::Wait(_));
        let (outcomes, reported_below) = (state.lane.take_outcomes(), state.lane.reported_below());
        drop(state);

        // Callers learn their outcomes before a flush learns that they have.
        outcomes
            .into_iter()
            .for_each(|outcome| self.report(outcome));
        self.cell()
            .reported_below
            .send_if_modified(|mark| std::mem::replace(mark, reported_below) != reported_below);
        step
    }

    async fn send(&self, dispatch: Dispatch) {
        let client = &self.core.feed.client;
        let frames = WriterAppendBatch::INFO
            .request_frames
            .filter(|_| client.appends_frames());
        let error = match self.exchange(&dispatch, frames).await {
            Ok(reply) => return self.cell().state.lock().lane.stored(reply, Instant::now()),
            Err(error) => error,
        };
        let mut setback = Setback::of(&error);
        let is_unreadable =
            error.is(ErrorCode::AppendBodyUnreadable) || error.is(ErrorCode::UnsupportedMediaType);
        if frames.is_some() && is_unreadable {
            tracing::info!("the server does not read binary batches; appending as JSON");
            client.append_as_json();
            setback = Setback::Resend;
        } else if error.is_stale_session() {
            self.core.fence(dispatch.epoch, &error);
        }
        self.cell()
            .state
            .lock()
            .lane
            .failed(setback, &error, Instant::now());
    }

    async fn exchange(
        &self,
        dispatch: &Dispatch,
        frames: Option<&'static str>,
    ) -> Result<wire::WriterAppendBatchResponse> {
        let client = &self.core.feed.client;
        let request = match frames {
            Some(media_type) => Prepared {
                info: WriterAppendBatch::INFO,
                query: None,
                body: Some((media_type, dispatch.body.clone())),
                accept: None,
                // Every frame has its request id and event time.
                safe_to_resend: true,
            },
            None => {
                let request = append::to_json(&dispatch.body, &self.core.name, dispatch.epoch);
                Prepared::json(&request, client.buffers())?
            }
        };
        let options = CallOptions {
            deadline: Some(dispatch.deadline.saturating_duration_since(Instant::now())),
            once: dispatch.once,

            ..CallOptions::default()
        };
        let reply: wire::WriterAppendBatchResponse = client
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

    fn report(&self, outcome: Outcome) {
        match outcome {
            Outcome::Stored(entries, results) => {
                self.release(&entries);
                // Batches are split but never joined, so one of the first size is the first batch.
                match entries.first().map(|entry| &entry.recipient) {
                    Some(Recipient::Slot(ticket, _)) if ticket.issued() == entries.len() => {
                        ticket.settle_all(results)
                    }
                    _ => {
                        for (entry, receipt) in entries.iter().zip(Receipt::for_each(results)) {
                            self.tell(&entry.recipient, Ok(receipt));
                        }
                    }
                }
            }
            Outcome::AlreadyWritten(entry) => {
                self.release(std::slice::from_ref(&entry));
                self.tell(&entry.recipient, Ok(Receipt::ALREADY_WRITTEN));
            }
            Outcome::Failed(entry, error) => {
                self.release(std::slice::from_ref(&entry));
                self.tell(&entry.recipient, Err(error));
            }
            Outcome::Ambiguous(caller, error) => self.tell(&caller, Err(error)),
        }
    }

    fn tell(&self, recipient: &Recipient, outcome: Result<Receipt>) {
        match recipient {
            Recipient::Late(settlement) => settlement.conclude(outcome),
            Recipient::Slot(ticket, slot) => {
                let outcome = match outcome {
                    Ok(receipt) => Slot::Stored(receipt),
                    Err(error) => Slot::Failed(self.core.ledger.enter(error)),
                };
                ticket.settle(*slot, outcome);
            }
        }
    }

    fn release(&self, entries: &[Entry]) {
        self.core
            .buffer
            .add_permits(entries.iter().map(|entry| entry.cost as usize).sum());
    }
}

// Also runs when the runtime shuts down, so that no record is dropped unreported.
impl Drop for Driver {
    fn drop(&mut self) {
        let mut state = self.cell().state.lock();
        state.lane.advance_to(Phase::Aborted);
        state.lane.failed(
            Setback::Outage,
            &lane::closed().with_ambiguity(true),
            Instant::now(),
        );
        drop(state);
        self.step();
    }
}
