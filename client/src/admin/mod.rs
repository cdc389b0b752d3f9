//! The catalog: Domains, Feeds, Writers, Readers, policies, schemas and access.
//!
//! Each call sends one typed command at a time, so no name or text is ever spliced into WCL.

mod access;
pub mod demand;
mod feeds;
mod policy;

pub use self::access::{IssuedKey, KeyIssue, NewRole};
pub use self::feeds::{NewDomain, NewFeed, NewReader, NewWriter};
pub use self::policy::{Retention, Scope};
pub use crate::client::declaration::Declaration;
use crate::client::parse_name;
pub use crate::client::resource::{Listed, Resource};
use crate::{Client, Result, wire};

/// The cluster's catalog, from [`Client::admin`].
///
/// ```
/// use whitewater_client::wire::FeedResource;
///
/// # #[tokio::main] async fn main() -> Result<(), whitewater_client::BoxError> {
/// # let cluster = whitewater_testkit::Cluster::start().await?;
/// let admin = cluster.client().admin();
/// admin.feed("shop.orders").declare().await?;
/// assert_eq!(admin.list::<FeedResource>().await?[0].name, "shop.orders");
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Admin {
    client: Client,
}

impl Client {
    /// A handle to the catalog. Making one sends nothing.
    pub fn admin(&self) -> Admin {
        Admin {
            client: self.clone(),
        }
    }
}

impl Admin {
    /// The live resource called `name`, as in `describe::<wire::FeedResource>("shop.orders")`.
    ///
    /// Cancelling has no effect on the cluster.
    pub async fn describe<R: Resource>(&self, name: impl AsRef<str>) -> Result<R> {
        self.client.describe(name).await
    }

    /// As [`describe`](Self::describe), with `None` for a name that is free or was dropped.
    ///
    /// Cancelling has no effect on the cluster.
    pub async fn find<R: Resource>(&self, name: impl AsRef<str>) -> Result<Option<R>> {
        self.client.find(name).await
    }

    /// Everything live of one kind, in no useful order. It needs `read` on `*`.
    ///
    /// Cancelling has no effect on the cluster.
    pub async fn list<R: Listed>(&self) -> Result<Vec<R>> {
        self.client.list().await
    }

    /// Renames a resource. It keeps its identity and progress, and the old name becomes free.
    ///
    /// If cancelled, it may still be renamed.
    pub async fn rename<R: Resource>(
        &self,
        from: impl AsRef<str>,
        to: impl AsRef<str>,
    ) -> Result<R> {
        let rename = wire::CommandRename::new(R::KIND, parse_name(from)?, parse_name(to)?);
        self.client.command_as(rename).await
    }

    /// Drops a resource that nothing depends on. Unless it is an Index, **its name stays taken for
    /// good**; [`rename`](Self::rename) it first to use the name again.
    ///
    /// If cancelled, it may still be dropped.
    pub async fn drop<R: Resource>(&self, name: impl AsRef<str>) -> Result<R> {
        self.client
            .command_as(wire::CommandDrop::new(R::KIND, parse_name(name)?))
            .await
    }

    /// Runs a WCL script that you wrote. It is not atomic: the first refusal ends it, and the
    /// statements before stay committed.
    ///
    /// If cancelled, any number of its statements may still run.
    pub async fn wcl(&self, script: impl Into<String>) -> Result<wire::ControlExecution> {
        self.client.call(&wire::AdminWcl::new(script)).await
    }
}
