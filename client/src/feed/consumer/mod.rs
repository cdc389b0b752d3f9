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
//!     .run_concurrent(16, async |record| {
//!         println!("billing {} for {}", record.key, record.value);
//!         handle.stop(); // a service would go on
//!         Ok::<_, whitewater_client::BoxError>(())
//!     })
//!     .await?;
//! assert_eq!(cluster.acknowledged("shop.totals.billing")?, 1);
//! # Ok(()) }
//! ```

mod control;
mod deliveries;
mod failure;
mod handlers;
mod member_source;
mod pump;
mod reader_source;
mod settings;
mod source;
mod window;

use std::fmt;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tracing::Instrument;

pub use self::control::ConsumerHandle;
use self::control::{Control, Lifetime};
pub use self::deliveries::{Completion, Deliveries, PendingRecord};
use self::failure::Failures;
use self::member_source::MemberSource;
use self::pump::Pump;
use self::reader_source::ReaderSource;
pub use self::settings::MemberOptions;
use self::settings::Settings;
use self::window::Work;
use crate::codec::Codecs;
use crate::feed::ScopedName;
use crate::reader::Session;
use crate::{Feed, Result};

/// Hands every record of a Feed to the application at least once, in order per key.
///
/// Set it up, then [`run`](Self::run) a handler or take its [`stream`](Self::stream). A refusal at
/// the start is returned. From then on it recovers by itself from outages, lost replies and
/// fencing, and ends only when it is stopped, at a failed record, or when its place in the Feed's
/// history is gone.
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
    /// The process that starts last takes the Reader. The one that it fences stands by, and takes
    /// over when the other stops or stalls.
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
    /// A handle that stops this consumer, waits for it and shows its last error.
    pub fn handle(&self) -> ConsumerHandle {
        ConsumerHandle(Arc::clone(&self.lifetime.0))
    }

    /// Starts the fetching task. Returns `None` if it is stopped before it has started.
    async fn launch(self) -> Result<Option<Running<K, V>>> {
        let Self {
            settings,
            codecs,
            lifetime,
        } = self;
        let control = Arc::clone(&lifetime.0);
        let name = settings
            .name
            .resolve(&settings.feed)
            .inspect_err(|error| control.fail(error.clone()))?;
        let (attempts, backoff) = (settings.attempts, settings.backoff);
        let span = tracing::info_span!(parent: None, "whitewater.consumer", %name);

        let (page_sender, pages) = mpsc::unbounded_channel();
        let (started, destination) = oneshot::channel();
        let stop_on_drop = StopOnDrop(Arc::clone(&control));
        let (feed, takeover_after) = (settings.feed.clone(), settings.takeover_after);
        match settings.membership.clone() {
            None => {
                let session = Session::new(feed, name, settings.capacity);
                let source = ReaderSource::new(session, takeover_after);
                let pump = Pump::new(source, settings, Arc::clone(&control), page_sender);
                tokio::spawn(pump.run(lifetime, started).instrument(span))
            }
            Some(membership) => {
                let source = MemberSource::new(&feed, &name, membership, takeover_after)?;
                let pump = Pump::new(source, settings, Arc::clone(&control), page_sender);
                tokio::spawn(pump.run(lifetime, started).instrument(span))
            }
        };

        let Ok(destination) = destination.await else {
            return control.ended().await.map(|()| None);
        };
        let failures = Failures {
            control,
            destination,
            attempts,
            backoff,
        };
        Ok(Some(Running {
            pages,
            codecs,
            failures,
            _stop_on_drop: stop_on_drop,
        }))
    }
}

/// The application's end of a consumer that has started.
struct Running<K, V> {
    pages: mpsc::UnboundedReceiver<Arc<Work>>,
    codecs: Codecs<K, V>,
    failures: Failures,
    _stop_on_drop: StopOnDrop,
}

struct StopOnDrop(Arc<Control>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl<K, V> fmt::Debug for Consumer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("feed", &self.settings.feed.name)
            .field("name", &self.settings.name.given)
            .finish_non_exhaustive()
    }
}
