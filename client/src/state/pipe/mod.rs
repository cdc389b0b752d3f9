//! Pipes: jobs inside the server that forward, enrich or aggregate records.

mod definition;
mod enrich;
mod output;
mod source;
mod window;

pub use self::definition::{Forward, NewPipe};
pub use self::enrich::{Enrich, Enrichment, Miss};
pub use self::output::{Group, PaneRow, WindowResult};
pub use self::source::{PipeSource, SourceFeed};
pub use self::window::{Closing, Window};
use crate::client::parse_name;
pub use crate::state::field::Field;
use crate::subscription::SubscriptionRef;
use crate::{Client, Error, ErrorKind, Name, Result, wire};

/// A handle to a Pipe. Making or cloning one sends nothing.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), whitewater_client::BoxError> {
/// # let cluster = whitewater_testkit::Cluster::start().await?;
/// # let client = cluster.client();
/// for feed in ["shop.orders", "shop.archive"] {
///     client.feed::<String, String>(feed)?.declare().await?;
/// }
/// let pipe = client.pipe("shop.copy")?;
/// pipe.consume("shop.orders").forward("shop.archive").declare().await?;
/// assert_eq!(pipe.describe().await?.name, "shop.copy");
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Pipe {
    pub(crate) client: Client,
    name: Name,
}

impl Client {
    /// A handle to the Pipe called `name`. The Feeds and stores that it uses may lie in any Domain.
    pub fn pipe(&self, name: impl AsRef<str>) -> Result<Pipe> {
        Ok(Pipe {
            client: self.clone(),
            name: parse_name(name)?,
        })
    }

    /// Every live Pipe. It needs `read` on `*`. Cancelling has no effect on the cluster.
    pub async fn pipes(&self) -> Result<Vec<wire::PipeResource>> {
        self.list().await
    }
}

impl Pipe {
    /// The Pipe's full name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Its definition and whether it is paused. A failing Pipe looks like any other here; see
    /// [`activity`](Self::activity).
    ///
    /// Cancelling has no effect on the cluster.
    pub async fn describe(&self) -> Result<wire::PipeResource> {
        self.client.describe(&self.name).await
    }

    /// Pauses it after the page under way. It can be cancelled and called again.
    pub async fn pause(&self) -> Result<()> {
        self.client
            .command(wire::CommandPausePipe::new(self.name.clone()))
            .await
            .map(drop)
    }

    /// Resumes it where it paused. It can be cancelled and called again.
    pub async fn resume(&self) -> Result<()> {
        self.client
            .command(wire::CommandResumePipe::new(self.name.clone()))
            .await
            .map(drop)
    }

    /// Drops it and frees its name, so that a changed Pipe can be declared in its place. Its
    /// Subscription stays, and a successor on the same Feed goes on where it stopped.
    ///
    /// If cancelled, it may be left paused, perhaps under a name that ends in `.retired…`.
    pub async fn drop(&self) -> Result<()> {
        const KIND: wire::ResourceKind = wire::ResourceKind::Pipe;
        // A dropped name is never freed, but a renamed one is.
        let id = self.describe().await?.pipe_id.simple();
        let retired = parse_name(format!("{}.retired{id}", self.name))?;
        self.pause().await?;
        let rename = wire::CommandRename::new(KIND, self.name.clone(), retired.clone());
        self.client.command_as::<wire::PipeResource>(rename).await?;
        let remove = wire::CommandDrop::new(KIND, retired);
        self.client
            .command_as::<wire::PipeResource>(remove)
            .await
            .map(drop)
    }

    /// Waits until it has processed every record of its input, up to the client's deadline. Its
    /// output is complete only then. It needs admin rights, and cancelling is safe.
    pub async fn caught_up(&self) -> Result<()> {
        let mut backoff = self.client.retry_policy().start();
        loop {
            let behind = match self.lag().await? {
                Some(0) => return Ok(()),
                Some(records) => format!("is still {records} records behind"),
                None => "cannot be shown to have caught up".to_owned(),
            };
            if !backoff.wait().await {
                let why = match self.describe().await?.stage {
                    wire::PipeStage::Paused => "it is paused",
                    _ => {
                        "by default the server moves only 64 records a second through a Pipe, so \
                         a faster Feed needs a consumer; `activity()` shows whether it is failing"
                    }
                };
                let message = format!("the Pipe {} {behind}: {why}", self.name);
                return Err(Error::new(ErrorKind::TimedOut, message));
            }
        }
    }

    /// Records that it has yet to process, if the server can count them. It needs admin rights.
    ///
    /// Cancelling has no effect on the cluster.
    pub async fn lag(&self) -> Result<Option<u64>> {
        let pipe = self.describe().await?;
        let quarantine = match &pipe.operation {
            wire::PipeOperation::Enrich(enrich) => enrich.quarantine_feed_id,
            _ => None,
        };
        // A Pipe on a Domain does not read the Feeds that it writes.
        let written: Vec<_> = pipe.output_feed_id.into_iter().chain(quarantine).collect();
        let subscriptions = self.client.list::<wire::SubscriptionResource>().await?;
        let Some(source) = subscriptions
            .into_iter()
            .find(|each| each.subscription_id == pipe.subscription_id)
        else {
            return Ok(None);
        };
        Ok(SubscriptionRef {
            client: self.client.clone(),
            name: source.name,
        }
        .progress(&written)
        .await?
        .lag)
    }
}
