//! Whether the cluster would serve this client now.

use std::time::Duration;

use super::{Client, parse_name};
use crate::Result;
use crate::wire::{self, ErrorCode, ResourceKind};

/// Long enough to fail over, and short enough for a probe.
const DEADLINE: Duration = Duration::from_secs(5);

impl Client {
    /// Checks, within 5 s, that the cluster has a quorum and takes the key. It changes nothing.
    ///
    /// It looks up the Domain called `domain`, which need not exist, so the key needs `read` on
    /// `<domain>.*`. The catalog's leader answers that only after a majority has confirmed it.
    pub async fn ready(&self, domain: impl AsRef<str>) -> Result<()> {
        let describe = wire::CommandDescribe::new(ResourceKind::Domain, parse_name(domain)?);
        let request = wire::AdminCommands::new(vec![describe.into()]);
        match self.request(&request).deadline(DEADLINE).send().await {
            Err(error) if !error.is(ErrorCode::NotFound) => Err(error.with_ambiguity(false)),
            _ => Ok(()),
        }
    }
}
