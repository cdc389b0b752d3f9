//! Handle a Feed's records in a service: at least once, and in order per key.
//!
//! A [`Consumer`] fetches records, gives each to your *handler*, and *commits* its position on the
//! server once the handler has finished with them. After a crash it resumes from the last commit,
//! so a handler must be idempotent. Of several replicas under one name, one is active and the
//! others *stand by*. A record that keeps failing ends the consumer, is skipped, or is copied to a
//! *dead-letter* Feed.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), whitewater_client::BoxError> {
//! # let cluster = whitewater_testkit::Cluster::start().await?;
//! # let totals = cluster.client().feed::<String, i64>("shop.totals")?;
//! # totals.declare().await?;
//! # totals.writer("checkout").await?.append((&"o1".to_owned(), &1250)).await?;
//! let consumer = totals.consumer("billing").dead_letter("shop.rejected");
//! let handle = consumer.handle();
//! consumer
//!     .run_concurrent(16, async move |record| {
//!         println!("billing {} for {}", record.key, record.value);
//!         handle.stop(); // a service would go on
//!         Ok::<_, whitewater_client::BoxError>(())
//!     })
//!     .await?;
//! assert_eq!(cluster.acknowledged("shop.totals.billing")?, 1);
//! # Ok(()) }
//! ```

// The driver task gets and keeps the turn (`takeover`), and carries out (`active`) what the
// `planner` decides about the `window` of uncommitted records. It sends them in batches to the
// application's task, where `handlers` or `deliveries` hand them out as the `scheduler` allows.
mod active;
mod batch;
mod control;
mod dead_letter;
mod deliveries;
mod dispatcher;
mod driver;
mod failure;
mod handle;
mod handlers;
mod member_source;
mod meter;
mod planner;
mod read_ahead;
mod reader_source;
mod redrive;
mod retry;
mod scheduler;
mod settings;
mod source;
mod takeover;
mod window;

use std::fmt;
use std::sync::Arc;

use tokio::sync::mpsc;
use tracing::{Instrument, Span};

use self::batch::Batch;
use self::control::{Control, Lifetime};
pub use self::deliveries::{Completion, Deliveries, PendingRecord};
use self::dispatcher::{Dispatcher, Inbox};
use self::driver::Driver;
pub use self::failure::Failure;
pub use self::handle::{ConsumerHandle, Counts, State};
use self::member_source::MemberSource;
use self::reader_source::ReaderSource;
pub use self::redrive::Redriven;
use self::retry::Retries;
pub use self::settings::MemberOptions;
use self::settings::Settings;
use self::source::{Position, Source};
use crate::client::shutdown::Stage;
use crate::codec::Codecs;
use crate::feed::ScopedName;
use crate::reader::Session;
use crate::wire::ResourceKind;
use crate::{Feed, Name, Result};

/// Hands every record of a Feed to the application at least once, in order per key.
///
/// Set it up, then [`run`](Self::run) a handler or take its [`stream`](Self::stream). A refusal at
/// the start is returned. From then on it recovers by itself from outages, lost replies and
/// fencing, and ends only when it is stopped, at a failed record, at a refusal that lasts, or
/// when retention has deleted records that it has not read.
///
/// ```
/// use futures_util::TryStreamExt;
///
/// # #[tokio::main] async fn main() -> Result<(), whitewater_client::BoxError> {
/// # let cluster = whitewater_testkit::Cluster::start().await?;
/// # let totals = cluster.client().feed::<String, i64>("shop.totals")?;
/// # totals.declare().await?;
/// # totals.writer("checkout").await?.append((&"o1".to_owned(), &1250)).await?;
/// let mut records = totals.consumer("billing").stream().await?;
/// let record = records.try_next().await?.ok_or("the consumer has stopped")?;
/// assert_eq!(record.value, 1250);
/// record.done();
/// # Ok(()) }
/// ```
#[must_use = "nothing is read until it is run"]
pub struct Consumer<K, V> {
    settings: Settings,
    codecs: Codecs<K, V>,
    lifetime: Lifetime,
}

impl<K, V> Feed<K, V> {
    /// Begins a consumer on the Reader called `<feed>.<name>`, which is created if it is missing.
    ///
    /// One process is active. The others stand by, and one takes over when it stops or dies.
    pub fn consumer(&self, name: impl AsRef<str>) -> Consumer<K, V> {
        self.begin_consumer(name, None)
    }

    /// Begins a consumer as a member of the Subscription called `<feed>.<name>`, which is created
    /// if it is missing.
    ///
    /// One member is active. The others stand by, and one takes over when it stops or dies.
    pub fn member(&self, subscription: impl AsRef<str>) -> Consumer<K, V> {
        self.member_with(subscription, MemberOptions::default())
    }

    /// As [`member`](Self::member), with a name or a key window.
    pub fn member_with(
        &self,
        subscription: impl AsRef<str>,
        membership: MemberOptions,
    ) -> Consumer<K, V> {
        self.begin_consumer(subscription, Some(membership))
    }

    fn begin_consumer(
        &self,
        name: impl AsRef<str>,
        membership: Option<MemberOptions>,
    ) -> Consumer<K, V> {
        Consumer {
            settings: Settings::new(self.target.clone(), ScopedName::short(name), membership),
            codecs: self.codecs.clone(),
            lifetime: Lifetime::default(),
        }
    }
}

impl<K, V> Consumer<K, V> {
    /// A handle that stops this consumer, waits for it and shows how it is doing.
    pub fn handle(&self) -> ConsumerHandle {
        ConsumerHandle(Arc::clone(&self.lifetime.0))
    }

    /// Declares what is missing and starts the driver. Gives `None` if it is stopped first.
    async fn launch(self) -> Result<Option<(Dispatcher<K, V>, Inbox)>> {
        let Self {
            settings,
            codecs,
            lifetime,
        } = self;
        let control = Arc::clone(&lifetime.0);
        settings.feed.client.on_shutdown(Stage::Consumers, &control);
        let mut delays = settings.backoff.backoff();
        let prepared = control.unless_stopped(async {
            loop {
                match Box::pin(prepare(&settings, &control)).await {
                    Err(error) if error.is_transient() => control.report(&error),
                    other => return other,
                }
                tokio::time::sleep(delays.next_delay()).await;
            }
        });
        let (name, retries, spawn_driver) = match prepared.await {
            None => return Ok(None),
            Some(Ok(prepared)) => prepared,
            Some(Err(refusal)) => {
                control.report(&refusal);
                control.fail(refusal.clone());
                return Err(refusal);
            }
        };
        let (sender, batches) = mpsc::unbounded_channel();
        meter::spawn(&settings.feed.client, &name, &control);
        redrive::spawn_side_driver(&settings, &name, &control, &sender);
        let dispatcher = Dispatcher {
            control: Arc::clone(&control),
            retries,
            codecs,
            feed: settings.feed.name.clone(),
            consumer: name,
            parent: Span::current(),
        };
        spawn_driver(settings, lifetime, sender);
        Ok(Some((dispatcher, Inbox { control, batches })))
    }
}

type SpawnDriver = Box<dyn FnOnce(Settings, Lifetime, mpsc::UnboundedSender<Arc<Batch>>) + Send>;

/// Finds the consumer's whole name, and declares its Reader or Subscription and its dead letters.
async fn prepare(
    settings: &Settings,
    control: &Arc<Control>,
) -> Result<(Name, Retries, SpawnDriver)> {
    let feed = &settings.feed;
    let kind = match settings.membership {
        Some(_) => ResourceKind::Subscription,
        None => ResourceKind::Reader,
    };
    let name = (settings.name.locate(feed, kind, Some(&settings.start))).await?;
    let spawn_driver = match settings.membership.clone() {
        Some(options) => {
            let (raw, control) = (feed.client.feed(&feed.name)?, Arc::clone(control));
            let source = MemberSource::new(raw, &name, options, settings.takeover_after, control)?;
            declare(source, &name, settings).await?
        }
        None => {
            let source = ReaderSource::new(Session::new(feed.clone(), name.clone()));
            declare(source, &name, settings).await?
        }
    };
    let retries = Retries::new(settings, &name, control).await?;
    Ok((name, retries, spawn_driver))
}

async fn declare(mut source: impl Source, name: &Name, settings: &Settings) -> Result<SpawnDriver> {
    source.declare(&settings.start).await?;
    let name = name.clone();
    Ok(Box::new(|settings, lifetime, batches| {
        let (feed, control) = (&settings.feed, Arc::clone(&lifetime.0));
        let span = tracing::info_span!(parent: None, "whitewater.consumer", feed = %feed.name, consumer = %name);
        let (feed, kind) = (feed.clone(), source.kind());
        control
            .position
            .get_or_init(|| Position { feed, name, kind });
        let driver = Driver::new(source, settings, control, batches);
        tokio::spawn(driver.run(lifetime).instrument(span));
    }))
}

impl<K, V> fmt::Debug for Consumer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("feed", &self.settings.feed.name)
            .field("name", &self.settings.name.given)
            .finish_non_exhaustive()
    }
}
