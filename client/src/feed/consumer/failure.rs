//! What becomes of a record that cannot be decoded or handled.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;

use super::control::Control;
use super::settings::{OnFailure, Settings};
use super::window::Work;
use crate::runtime::Backoff;
use crate::runtime::panic_message;
use crate::{Append, BoxError, Error, ErrorKind, Name, RawRecord, Result, RetryPolicy, Writer};

/// [`OnFailure`], ready to act.
pub(super) enum Destination {
    Stop,
    Skip,
    DeadLetters(DeadLetters),
}

pub(super) struct DeadLetters {
    writer: Writer<Bytes, Bytes>,
    source_feed: Name,
    consumer: String,
}

impl DeadLetters {
    pub async fn destination(settings: &Settings) -> Result<Destination> {
        let name = match &settings.on_failure {
            OnFailure::Stop => return Ok(Destination::Stop),
            OnFailure::Skip => return Ok(Destination::Skip),
            OnFailure::DeadLetter(name) => name,
        };
        let feed = settings.feed.client.feed(name)?;
        if *feed.name() == settings.feed.name {
            return Err(Error::invalid("a Feed cannot be its own dead-letter Feed"));
        }
        feed.declare().await?;
        Ok(Destination::DeadLetters(Self {
            // Every consumer and replica that uses this Feed writes under the one name.
            writer: feed
                .writer("deadletters")
                .shared_session()
                .in_flight(1)
                .await?,
            source_feed: settings.feed.name.clone(),
            consumer: settings.name.resolve(&settings.feed)?.to_string(),
        }))
    }

    async fn write(&self, record: &RawRecord, error: &Error) -> Result<()> {
        let reason = error.reason();
        let (key, payload, cursor) = (record.key_bytes(), record.payload_bytes(), record.cursor());
        let letter = Append::new(&key, &payload)
            .metadata_of(record)
            .metadata("dead_letter.error", &reason)
            .metadata("dead_letter.feed", self.source_feed.as_str())
            .metadata("dead_letter.cursor", cursor.as_str())
            .metadata("dead_letter.consumer", &self.consumer)
            .derived_from(record, &format!("dead-letter {}", self.consumer), 0);
        self.writer.reopen().await?;
        self.writer.append(letter).await.map(drop)
    }
}

/// Decides on retries, and on records that have had their last.
pub(super) struct Failures {
    pub control: Arc<Control>,
    pub destination: Destination,
    pub attempts: u32,
    pub backoff: RetryPolicy,
}

/// The attempts that one record, or one page, has had.
pub(super) struct Attempts {
    failed: u32,
    pauses: Backoff,
}

pub(super) enum Verdict {
    TryAgain,
    GiveUp,
    Stopping,
}

impl Failures {
    /// Reports a failed attempt, and pauses if another is to follow.
    pub async fn judge(&self, error: &Error, attempts: &mut Option<Attempts>) -> Verdict {
        self.control.report(error);
        let attempts = attempts.get_or_insert_with(|| Attempts {
            failed: 0,
            pauses: self.backoff.backoff(),
        });
        attempts.failed += 1;
        // The same bytes will not decode next time either.
        if error.kind() == ErrorKind::Codec || attempts.failed >= self.attempts {
            Verdict::GiveUp
        } else if self.control.pause(attempts.pauses.next_delay()).await {
            Verdict::TryAgain
        } else {
            Verdict::Stopping
        }
    }

    /// Deals with a record's failed attempt. Unless it is to be tried again, it is then finished,
    /// or the consumer is stopping.
    pub async fn should_retry(
        &self,
        work: &Work,
        index: usize,
        error: Error,
        attempts: &mut Option<Attempts>,
    ) -> bool {
        let record = work.records.record(index);
        let error = if error.record().is_some() {
            error
        } else {
            error.with_record(record.clone())
        };
        match self.judge(&error, attempts).await {
            Verdict::TryAgain => return true,
            Verdict::GiveUp if self.give_up(&record, error).await => work.finish(index),
            Verdict::GiveUp | Verdict::Stopping => {}
        }
        false
    }

    /// Deals with a record that has had its last attempt. Returns whether it is now finished.
    async fn give_up(&self, record: &RawRecord, error: Error) -> bool {
        let letters = match &self.destination {
            Destination::Skip => return true,
            Destination::DeadLetters(letters) => letters,
            Destination::Stop => {
                self.control.fail(error);
                return false;
            }
        };
        let mut pauses = self.backoff.backoff();
        loop {
            let Err(unwritten) = letters.write(record, &error).await else {
                return true;
            };
            let unwritten = unwritten
                .with_context("the dead letter")
                .with_record(record.clone());
            self.control.report(&unwritten);
            if unwritten.kind() == ErrorKind::Invalid {
                self.control.fail(unwritten);
                return false;
            }
            if !self.control.pause(pauses.next_delay()).await {
                return false;
            }
        }
    }
}

pub(super) fn handler_failed(cause: impl Into<BoxError>) -> Error {
    Error::new(ErrorKind::Handler, "the handler failed").with_source(cause)
}

pub(super) fn handler_panicked(panic: &(dyn Any + Send)) -> Error {
    let text = panic_message(panic);
    Error::new(ErrorKind::Handler, format!("the handler panicked: {text}"))
}
