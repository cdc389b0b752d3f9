//! Options for opening a Domain's workflows.

use std::fmt;
use std::sync::Arc;

use whitewater_client::{Client, Error, Name, Result, Timestamp, wire};

use super::Workflows;
use crate::engine::{Clock, Engine, catalog_store};
use crate::limits::MAX_STORES;

/// Options for [`Workflows`].
#[derive(Clone)]
#[must_use = "nothing happens until `open`"]
pub struct WorkflowsBuilder {
    client: Client,
    domain: String,
    stores: Option<usize>,
    clock: Clock,
    must_exist: bool,
    read_only: bool,
}

impl WorkflowsBuilder {
    pub(super) fn new(client: &Client, domain: &str) -> Self {
        Self {
            client: client.clone(),
            domain: domain.to_owned(),
            stores: None,
            must_exist: false,
            read_only: false,
            clock: Arc::new(Timestamp::now),
        }
    }

    /// Sets how many stores the instances are spread over. Each takes one write at a time.
    ///
    /// The first to open a Domain records the number, 4 by default. After that another is refused.
    pub fn stores(self, stores: usize) -> Self {
        Self {
            stores: Some(stores),
            ..self
        }
    }

    /// Replaces the system clock, so that a test can move sleeps, timeouts, retries and leases on.
    pub fn clock(self, clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self {
            clock: Arc::new(clock),
            ..self
        }
    }

    /// Refuses a Domain whose workflows were never opened, and so creates nothing for a mistyped name.
    pub fn existing(self) -> Self {
        Self {
            must_exist: true,
            ..self
        }
    }

    /// As [`existing`](Self::existing), and writes nothing, so it needs only read permission. What
    /// it reads may lag by a moment.
    pub fn read_only(self) -> Self {
        Self {
            read_only: true,
            ..self.existing()
        }
    }

    /// Declares what is missing. It can be cancelled and called again.
    pub async fn open(self) -> Result<Workflows> {
        Name::new(&self.domain)?;
        if self
            .stores
            .is_some_and(|stores| !(1..=MAX_STORES).contains(&stores))
        {
            return Err(Error::invalid(format!(
                "instances are spread over 1 to {MAX_STORES} stores"
            )));
        }
        let catalog = catalog_store(&self.domain);
        if self.must_exist
            && self
                .client
                .admin()
                .find::<wire::StateStoreResource>(&catalog)
                .await?
                .is_none()
        {
            return Err(Error::invalid(format!(
                "{} has no workflows: there is no store {catalog}",
                self.domain
            )));
        }
        let engine = Engine::open(
            self.client,
            self.domain,
            self.stores,
            self.clock,
            self.read_only,
        )
        .await?;
        Ok(Workflows(Arc::new(engine)))
    }
}

impl fmt::Debug for WorkflowsBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("WorkflowsBuilder");
        fields
            .field("domain", &self.domain)
            .field("stores", &self.stores)
            .finish_non_exhaustive()
    }
}
