//! The write log: a Feed in which each write is saved before it is sent, for [`super::recover`].
//!
//! The log of `shop.stock` is `shop.wwrecovery.stock`. It lies in a Domain of its own, so that a
//! Subscription to all of `shop` does not read it, while a grant on `shop.*` covers it.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use super::request::Request;
use crate::client::declare;
use crate::error::alert;
use crate::state::store::StoreRef;
use crate::wire::{self, ResourceKind};
use crate::{Error, Name, Result};

const DOMAIN_SEGMENT: &str = "wwrecovery";
/// Every record has this key, so that the log stays in one range, where its tail is cheap to read.
const KEY: &[u8] = b"write";
/// Twice the server's segment, so that sealing one never deletes the newest writes.
const RETAINED_BYTES: u64 = 512 << 20;
/// How long a client that may not save its writes goes on before it tries again.
const RECHECK_INTERVAL: Duration = Duration::from_secs(10 * 60);

/// A run of saved writes of which only the last can be unfinished. Its id is their `producer_id`.
#[derive(Clone, Copy)]
pub(super) struct Session {
    pub id: Uuid,
    next_sequence: u64,
}

/// What became of saving a write.
pub(super) enum Saving {
    Done(Session),
    Refused(Error),
    /// Saving was refused not long ago, or the store is going to refuse the write.
    Skipped,
}

#[derive(Default)]
pub(super) struct Log(Mutex<State>);

#[derive(Default)]
struct State {
    exists: bool,
    /// Taken for each write, and put back only once that write is known to be over.
    session: Option<Session>,
    refused_until: Option<Instant>,
}

impl Session {
    fn new() -> Self {
        Self {
            id: Uuid::new_v4(),
            next_sequence: 1,
        }
    }
}

impl Saving {
    pub fn session_id(&self) -> Option<Uuid> {
        match self {
            Self::Done(session) => Some(session.id),
            _ => None,
        }
    }
}

impl StoreRef {
    /// The log's Domain and Feed.
    pub(super) fn log_names(&self) -> Result<(Name, Name)> {
        let no_domain = || Error::invalid(format!("{} lies under no Domain", self.name));
        let (parent, last) = self.name.as_str().rsplit_once('.').ok_or_else(no_domain)?;
        let domain = format!("{parent}.{DOMAIN_SEGMENT}");
        Ok((Name::new(&domain)?, Name::new(&format!("{domain}.{last}"))?))
    }

    /// Creates the log if it is missing. Returns false if there is no manual store to keep one for.
    pub(in crate::state::store) async fn declare_write_log(&self) -> Result<bool> {
        let (client, log) = (&self.client, &self.shared.queue.log);
        if log.0.lock().exists {
            return Ok(true);
        }
        let (domain, feed) = self.log_names()?;
        let has_policy = match declare::describe::<wire::FeedResource>(
            client,
            ResourceKind::Feed,
            &feed,
        )
        .await
        {
            Ok(Some(existing)) => existing.history_policy.is_some(),
            // A key may be allowed to append to a Feed that it may not describe.
            Err(error) if error.is_unauthorized() => return Ok(true),
            Err(error) => return Err(error),
            Ok(None) => {
                // Names are never freed, so a misspelt store must not get a log.
                let store: Option<wire::StateStoreResource> =
                    declare::describe(client, ResourceKind::StateStore, &self.name).await?;
                if !store.is_some_and(|store| matches!(store.source, wire::StoreBinding::Manual)) {
                    return Ok(false);
                }
                let create = wire::CommandCreateDomain::new(domain.clone());
                declare::create_or_describe::<wire::DomainResource>(
                    client,
                    ResourceKind::Domain,
                    &domain,
                    create,
                )
                .await?;
                let create = wire::CommandCreateFeed::new(feed.clone());
                declare::create_missing::<wire::FeedResource>(
                    client,
                    ResourceKind::Feed,
                    &feed,
                    create,
                )
                .await?;
                false
            }
        };
        if !has_policy {
            let policy = wire::HistoryPolicy::new().with_max_retained_bytes(RETAINED_BYTES);
            let set = wire::CommandSetHistoryPolicy::new(wire::ScopeFeed::new(feed), policy);
            match client.command(set).await {
                // The next client that may will set it.
                Err(error) if error.is_unauthorized() => {}
                other => drop(other?),
            }
        }
        log.0.lock().exists = true;
        Ok(true)
    }

    /// Saves a write. It fails only if the log is out of reach for now.
    pub(super) async fn save(&self, request: &Request) -> Result<Saving> {
        let session = {
            let mut state = self.shared.queue.log.0.lock();
            if state
                .refused_until
                .is_some_and(|until| Instant::now() < until)
            {
                return Ok(Saving::Skipped);
            }
            state.session.take()
        };
        let saving = async {
            if let Some(session) = session {
                match self.append(session, request).await {
                    // The server has lost count of the session, and a new one may begin anywhere.
                    Err(error) if error.is_conflict() => {}
                    other => return other,
                }
            } else if !Box::pin(self.declare_write_log()).await? {
                return Ok(Saving::Skipped);
            }
            self.append(Session::new(), request).await
        };
        match saving.await {
            Err(error) if error.is_transient() => {
                Err(error.with_ambiguity(false).with_context(format_args!(
                    "nothing was sent to {}, because the write could not be saved first",
                    self.name
                )))
            }
            Err(error) => Ok(Saving::Refused(error)),
            done => done,
        }
    }

    /// Notes the outcome of a write that can no longer be left half done.
    pub(super) fn settle(&self, saving: Saving, succeeded: bool) {
        let mut state = self.shared.queue.log.0.lock();
        match saving {
            Saving::Done(session) => state.session = Some(session),
            // If the store refused the write as well, the log is not what is wrong.
            Saving::Refused(error) if succeeded => {
                (state.exists, state.refused_until) =
                    (false, Some(Instant::now() + RECHECK_INTERVAL));
                drop(state);
                let log = self.log_names().map_or_else(
                    |_| "its write log".to_owned(),
                    |(_, feed)| format!("the Feed {feed}"),
                );
                alert(format_args!(
                    "writes to {} are not saved first, so if this process dies during one, it may block the \
                     store for everyone, for good. Saving needs `write`, and freeing the store `read`, on {log}, which declaring the store \
                     with `manage` on `*` creates: {}",
                    self.name,
                    error.reason()
                ));
            }
            Saving::Refused(_) | Saving::Skipped => {}
        }
    }

    /// Appends without a Writer, whose session would need `manage` on `*`.
    async fn append(&self, session: Session, request: &Request) -> Result<Saving> {
        let (feed, payload) = (self.log_names()?.1, request.to_saved()?);
        let append = wire::FeedAppend::new(
            feed,
            session.id,
            1,
            session.next_sequence,
            KEY.to_vec(),
            payload,
        );
        self.client.call(&append).await?;
        Ok(Saving::Done(Session {
            next_sequence: session.next_sequence + 1,
            ..session
        }))
    }
}
