//! Whether the cluster would serve this client now.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::{Client, parse_name};
use crate::Result;
use crate::wire::{self, ErrorCode, ResourceKind};

/// Long enough to fail over, and short enough for a probe.
const DEADLINE: Duration = Duration::from_secs(5);

impl Client {
    /// Checks, within 5 s, that the cluster has a quorum and takes the key. It changes nothing.
    ///
    /// It looks up the Domain called `domain`, which need not exist, so the key needs `read` on
    /// `<domain>.*`. The catalog's leader answers that only after a majority has confirmed it. A node
    /// that is no voter answers by itself, so at least half of the endpoints must pass.
    pub async fn ready(&self, domain: impl AsRef<str>) -> Result<()> {
        let describe = wire::CommandDescribe::new(ResourceKind::Domain, parse_name(domain)?);
        let request = wire::AdminCommands::new(vec![describe.into()]);
        let ask = async |node| match self
            .request(&request)
            .endpoint(node)
            .deadline(DEADLINE)
            .send()
            .await
        {
            Err(error) if !error.is(ErrorCode::NotFound) => Err(error.with_ambiguity(false)),
            _ => Ok(()),
        };
        let count = self.endpoints().len();
        let mut answers = FuturesUnordered::from_iter((0..count).map(ask));
        let (mut passed, mut failed) = (0, 0);
        while let Some(answer) = answers.next().await {
            *if answer.is_ok() {
                &mut passed
            } else {
                &mut failed
            } += 1;
            if passed * 2 >= count || failed * 2 > count {
                return answer;
            }
        }
        Ok(())
    }
}
