//! A record handed back to its caller.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use tokio::sync::watch;
use uuid::Uuid;

use super::Receipt;
use super::append::Identity;
use super::failed_keys::KeyFailure;
use super::home::HomeRuntime;
use crate::protocol::Metadata;
use crate::protocol::frames::append::Frame;
use crate::{Error, ErrorKind, Result, Timestamp};

/// A record whose append failed, from [`Error::undelivered`].
///
/// If the error [is ambiguous](Error::is_ambiguous), the record may be stored. The Writer then
/// keeps resending it, and holds back later records of its key, until it is
/// [settled](Self::settled) or [abandoned](Self::abandon).
#[derive(Clone)]
pub struct Undelivered {
    pub(super) frame: Bytes,
    pub(super) is_derived: bool,
    pub(super) settlement: Option<Arc<Settlement>>,
    pub(super) key_failure: Option<Arc<KeyFailure>>,
}

impl Undelivered {
    pub(super) fn new(frame: &[u8], is_derived: bool) -> Self {
        Self {
            frame: Bytes::copy_from_slice(frame),
            is_derived,
            settlement: None,
            key_failure: None,
        }
    }

    /// The id under which the record was, or would have been, sent.
    pub fn request_id(&self) -> Uuid {
        Frame(&self.frame).request_id()
    }

    /// The event time, which a resend must repeat.
    pub fn event_time(&self) -> Timestamp {
        Frame(&self.frame).event_time()
    }

    /// The encoded key.
    pub fn key(&self) -> &[u8] {
        Frame(&self.frame).key()
    }

    /// The encoded payload.
    pub fn payload(&self) -> &[u8] {
        Frame(&self.frame).payload()
    }

    /// The metadata entries.
    pub fn metadata(&self) -> Metadata<'_> {
        Frame(&self.frame).metadata()
    }

    /// Waits until the Writer has learned the outcome of an ambiguous append, or has stopped
    /// trying. A fenced Writer learns it once it is reopened.
    ///
    /// Cancelling only ends the wait.
    pub async fn settled(&self) -> Result<Receipt> {
        let not_pending =
            || Error::new(ErrorKind::Closed, "the Writer is not resending this record");
        let settlement = self.settlement.as_ref().ok_or_else(not_pending)?;
        let mut outcome = settlement.outcome.subscribe();
        let known = async { outcome.wait_for(Option::is_some).await.ok()?.clone() };
        let known = match &settlement.home {
            Some(home) => (home.wait(known).await).map_err(|error| error.with_ambiguity(true))?,
            None => known.await,
        };
        known.unwrap_or_else(|| Err(not_pending()))
    }

    /// Stops resending the record, and lets later records of its key go. It may still be stored,
    /// and even after them.
    pub fn abandon(&self) {
        if let Some(settlement) = &self.settlement {
            settlement.is_abandoned.store(true, Relaxed);
        }
    }

    pub(super) fn identity(&self) -> Identity {
        let id = self.request_id();
        if self.is_derived {
            Identity::Derived(id)
        } else {
            Identity::Given(id)
        }
    }
}

impl Error {
    /// The record of a failed append, with its request id and event time.
    pub fn undelivered(&self) -> Option<&Undelivered> {
        self.0.extension()
    }

    pub(super) fn with_undelivered(self, record: Undelivered) -> Self {
        Self(self.0.with_extension(record))
    }
}

impl fmt::Debug for Undelivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Undelivered")
            .field("request_id", &self.request_id())
            .field("event_time", &self.event_time())
            .field("key", &self.frame.slice_ref(self.key()))
            .finish_non_exhaustive()
    }
}

/// The late outcome of a record that was reported as ambiguous.
#[derive(Default)]
pub(super) struct Settlement {
    home: Option<Arc<HomeRuntime>>,
    outcome: watch::Sender<Option<Result<Receipt>>>,
    is_abandoned: AtomicBool,
}

impl Settlement {
    pub fn new(home: Option<Arc<HomeRuntime>>) -> Arc<Self> {
        Arc::new(Self {
            home,
            ..Self::default()
        })
    }

    pub fn conclude(&self, outcome: Result<Receipt>) {
        self.outcome.send_replace(Some(outcome));
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Relaxed)
    }
}
