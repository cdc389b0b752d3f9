//! A Writer's settings, and how it gets its session.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use uuid::Uuid;

use super::Writer;
use super::core::Core;
use super::lane::BatchLimits;
use super::ledger::OnUndelivered;
use crate::client::declare;
use crate::feed::{FeedRef, ScopedName};
use crate::wire::limits::{MAX_BATCH_BODY_BYTES, MAX_BATCH_RECORDS};
use crate::wire::{self, ResourceKind, WriterResource};
use crate::{Client, Error, Feed, Name, Result, RetryPolicy};

/// How long a silent node may hold up the opening of a shared session.
const POLL_TIMEOUT: Duration = Duration::from_millis(900);
const MAX_IN_FLIGHT: usize = 64;
const MAX_BUFFER_BYTES: u32 = 1 << 28;

/// The settings of a [`Writer`], from [`Feed::writer`]. Await it to open the Writer.
///
/// Cancelling that may leave a new session open, which the next opening joins or replaces.
#[must_use = "await it to open the Writer"]
pub struct WriterBuilder<K, V> {
    feed: Feed<K, V>,
    name: ScopedName,
    settings: Settings,
}

pub(super) struct Settings {
    pub session: Session,
    pub batch: BatchLimits,
    pub in_flight: usize,
    pub buffer_bytes: u32,
    pub compress: bool,
    pub retry: RetryPolicy,
    pub on_undelivered: Option<OnUndelivered>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Session {
    Exclusive,
    Shared,
    AtEpoch(u64),
}

impl<K, V> Feed<K, V> {
    /// Begins a Writer called `<feed>.<name>`, which is created if it is missing.
    ///
    /// Processes that use one name share its session, so replicas fence nobody. The server never
    /// frees a name, so use the same one on every start.
    pub fn writer(&self, name: impl AsRef<str>) -> WriterBuilder<K, V> {
        let settings = Settings {
            session: Session::Shared,
            batch: BatchLimits {
                records: MAX_BATCH_RECORDS,
                bytes: 1 << 20,
            },
            in_flight: 4,
            // About two batches for each lane. More would only fall out of cache while it waits.
            buffer_bytes: 8 << 20,
            compress: false,
            retry: *self.client().retry_policy(),
            on_undelivered: None,
        };
        WriterBuilder {
            feed: self.clone(),
            name: ScopedName::short(name),
            settings,
        }
    }
}

impl<K, V> WriterBuilder<K, V> {
    /// Takes the name as the Writer's whole name, and does not put it under the Feed's.
    pub fn exact_name(mut self) -> Self {
        self.name.is_exact = true;
        self
    }

    /// Joins the Writer's open session, if it has one, so that replicas of a service can write
    /// under one name and fence nobody. Order per key then holds within each process. This is the
    /// default.
    pub fn shared_session(mut self) -> Self {
        self.settings.session = Session::Shared;
        self
    }

    /// Opens a new session, which fences every process that writes under this name.
    pub fn exclusive(mut self) -> Self {
        self.settings.session = Session::Exclusive;
        self
    }

    /// Attaches to a session that an administrator opened. This needs only the right to write.
    pub fn at_epoch(mut self, epoch: u64) -> Self {
        self.settings.session = Session::AtEpoch(epoch);
        self
    }

    /// Sets whether the server stores records compressed. By default it does not.
    pub fn compress(mut self, compress: bool) -> Self {
        self.settings.compress = compress;
        self
    }

    /// Sets how many bytes may be queued before appends wait: 8 MiB by default, 256 MiB at most.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.settings.buffer_bytes = u32::try_from(bytes)
            .unwrap_or(u32::MAX)
            .clamp(1, MAX_BUFFER_BYTES);
        self
    }

    /// Sets the most records in a batch. The default is the most that the server takes, 1,000.
    pub fn batch_records(mut self, records: usize) -> Self {
        self.settings.batch.records = records.clamp(1, MAX_BATCH_RECORDS);
        self
    }

    /// Sets the size at which a batch is full: 1 MiB by default, 8 MiB at most.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.settings.batch.bytes = bytes.min(MAX_BATCH_BODY_BYTES);
        self
    }

    /// Sets how many requests may be in flight, 4 by default and 64 at most. One key uses one.
    pub fn in_flight(mut self, requests: usize) -> Self {
        self.settings.in_flight = requests.clamp(1, MAX_IN_FLIGHT);
        self
    }

    /// Sets how long a record may wait while nothing gets through, before its append fails. The
    /// default is the client's retry deadline.
    pub fn delivery_timeout(mut self, timeout: Duration) -> Self {
        self.settings.retry = self.settings.retry.with_deadline(timeout);
        self
    }

    /// Sets what is told of each failed record whose receipt was dropped unread, as when the
    /// runtime stops with records queued. By default the first and their number are logged through
    /// `tracing`, or on stderr if nothing takes its errors.
    pub fn on_undelivered(mut self, callback: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        self.settings.on_undelivered = Some(Arc::new(callback));
        self
    }
}

impl<K: 'static, V: 'static> IntoFuture for WriterBuilder<K, V> {
    type Output = Result<Writer<K, V>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            feed: Feed { target, codecs },
            name,
            settings,
        } = self;
        Box::pin(async move {
            if settings.retry.deadline().is_zero() {
                return Err(Error::invalid("the delivery timeout must be above zero"));
            }
            let name = name.locate(&target, ResourceKind::Writer, None).await?;
            #[cfg(feature = "registry")]
            let codecs = target.enforce_schemas(codecs).await?;
            let epoch = first_epoch(&target, &name, settings.session).await?;
            Ok(Writer::new(
                Core::start(target, name, epoch, settings),
                codecs,
            ))
        })
    }
}

async fn first_epoch(feed: &FeedRef, name: &Name, session: Session) -> Result<u64> {
    let (client, kind) = (&feed.client, ResourceKind::Writer);
    if let Session::AtEpoch(epoch) = session {
        let describe = wire::CommandDescribe::new(kind.clone(), name.clone());
        let checked = async {
            let writer: WriterResource = client.command_as(describe).await?;
            feed.check_binding(kind, name, writer.feed_id).await
        };
        return match checked.await {
            // A key that may only write cannot see what a Writer is bound to.
            Err(error) if !error.is_unauthorized() => Err(error),
            _ => Ok(epoch),
        };
    }

    let feed_id = feed.describe().await?.feed_id;
    let create = wire::CommandCreateWriter::new(name.clone(), feed.name.clone());
    let writer: WriterResource =
        declare::create_or_describe(client, kind.clone(), name, create).await?;
    if writer.feed_id != feed_id {
        return Err(feed.bound_elsewhere(kind, name));
    }
    next_epoch(feed, name, session).await
}

/// The epoch to write under, at the start or after being fenced.
pub(super) async fn next_epoch(feed: &FeedRef, name: &Name, session: Session) -> Result<u64> {
    let open = wire::CommandOpenWriterSession::new(name.clone());
    if let Session::Exclusive = session {
        return Ok(feed.client.command(open).await?.session_epoch);
    }
    let mut writer = latest_session(&feed.client, name).await?;
    if !writer.session_active {
        // Replicas that start together use one id, and so get one session.
        let id = Uuid::new_v5(&writer.writer_id, &writer.session_epoch.to_be_bytes());
        writer = feed.client.command_under(id, open.into()).await?;
    }
    Ok(writer.session_epoch)
}

/// A node that is no voter answers from its own copy. Joining a session that it remembers would
/// leave the Writer fenced, and opening one that it has missed would fence others.
async fn latest_session(client: &Client, name: &Name) -> Result<WriterResource> {
    let known: WriterResource = client.describe(name).await?;
    let describe = wire::CommandDescribe::new(ResourceKind::Writer, name.clone());
    let request = wire::AdminCommands::new(vec![describe.into()]);
    let ask = |node| {
        client
            .request(&request)
            .endpoint(node)
            .timeout(POLL_TIMEOUT)
            .once()
            .send()
    };
    let replies = join_all((0..client.endpoints().len()).map(ask)).await;
    let results = replies
        .into_iter()
        .flatten()
        .flat_map(|reply| reply.results);
    let others = results.filter_map(|result| serde_json::from_value(result.data).ok());
    let age = |writer: &WriterResource| (writer.session_epoch, !writer.session_active);
    Ok(others.fold(known, |latest, other| {
        std::cmp::max_by_key(latest, other, age)
    }))
}

impl<K, V> fmt::Debug for WriterBuilder<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriterBuilder")
            .field("feed", &self.feed)
            .field("name", &self.name.given)
            .finish_non_exhaustive()
    }
}
