//! The options that say which cluster to talk to.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::select_ok;
use whitewater_client::{Client, RetryPolicy, wire};

/// Later calls outlast an outage. The first does not, since a wrong address is likelier.
const HEALTH_CHECK_DEADLINE: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The nodes' URLs, separated by commas
    #[arg(
        long,
        global = true,
        value_name = "URLS",
        env = "WHITEWATER_ENDPOINTS",
        hide_env_values = true
    )]
    endpoints: Option<String>,
    /// The API key. Prefer the variable, since other users can see a process's arguments
    #[arg(
        long,
        global = true,
        value_name = "KEY",
        env = "WHITEWATER_API_KEY",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    api_key: Option<String>,
    /// Trust the certificates in this PEM file in place of the system's
    #[arg(long, global = true, value_name = "PATH")]
    ca_file: Option<PathBuf>,
    /// How long to keep trying through an outage [default: 45]
    #[arg(long, global = true, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
}

pub fn seconds(text: &str) -> Result<Duration> {
    let seconds = text
        .trim()
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.context("expected a number of seconds, such as 2 or 0.5")
}

impl Connection {
    pub fn client(&self) -> Result<Client> {
        let endpoints = (self.endpoints.as_ref()).context(
            "no cluster is given: set WHITEWATER_ENDPOINTS or --endpoints (`ww dev` starts one)",
        )?;
        let key = (self.api_key.as_ref())
            .context("no API key is given: set WHITEWATER_API_KEY or --api-key")?;
        let mut builder = Client::builder()
            .endpoints(endpoints.split(','))
            .api_key(key);
        if let Some(path) = &self.ca_file {
            let pem =
                std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            builder = builder.ca_certificates(pem);
        }
        if let Some(timeout) = self.timeout {
            builder = builder.retry(RetryPolicy::default().with_deadline(timeout));
        }
        Ok(builder.build()?)
    }

    /// A client for a cluster of which some node has just answered.
    pub async fn open(&self) -> Result<Client> {
        let client = self.client()?;
        let health = wire::Health::new();
        let probe = |node| {
            Box::pin(
                client
                    .request(&health)
                    .endpoint(node)
                    .deadline(HEALTH_CHECK_DEADLINE)
                    .send(),
            )
        };
        let answered = select_ok((0..client.endpoints().len()).map(probe))
            .await
            .map(drop);
        answered.with_context(|| {
            format!(
                "no Whitewater node answers at {}",
                client.endpoints().join(", ")
            )
        })?;
        Ok(client)
    }
}
