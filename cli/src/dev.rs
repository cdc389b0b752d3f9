//! `ww dev`: the embedded cluster, until it is stopped.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use whitewater_testkit::{Cluster, DEFAULT_MEMORY_LIMIT};

use crate::Outcome;
use crate::output::{print, say};
use crate::signals::Signals;

/// Run a three-node cluster in memory, for development
///
/// When it is ready, its first line on stdout is WHITEWATER_ENDPOINTS=URLS. Unless you give a key
/// it takes Whitewater's public development key, and prints that as WHITEWATER_API_KEY=KEY.
/// It runs until Ctrl-C or SIGTERM, and keeps nothing.
#[derive(clap::Args)]
pub struct Args {
    /// The first of three ports in a row; 0 takes any free ports
    #[arg(long, value_name = "N", default_value_t = 7371)]
    port: u16,
    /// The address to listen on. Any but loopback also needs --api-key
    #[arg(long, value_name = "ADDRESS", default_value_t = Ipv4Addr::LOCALHOST.into())]
    bind: IpAddr,
    /// A key of your own, in place of the development key
    #[arg(
        long,
        value_name = "KEY",
        env = "WHITEWATER_DEV_API_KEY",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    api_key: Option<String>,
    /// Refuse writes once the cluster holds this many MiB
    #[arg(long, value_name = "MIB", default_value_t = DEFAULT_MEMORY_LIMIT >> 20)]
    memory_limit: usize,
    /// Imitate an older server: JSON only, fewer routes, errors worded otherwise
    #[arg(long)]
    older_server: bool,
    /// Also do all that the server is only suspected of, such as freezing its Indexes
    #[arg(long)]
    worst_case: bool,
}

pub async fn run(args: Args) -> Result<Outcome> {
    let mut signals = Signals::catch()?;
    let memory_limit = args.memory_limit.saturating_mul(1 << 20);
    let mut builder = Cluster::builder()
        .port(args.port)
        .bind(args.bind)
        .memory_limit(memory_limit);
    if let Some(key) = &args.api_key {
        builder = builder.api_key(key);
    }
    if args.older_server {
        builder = builder.older_server();
    }
    if args.worst_case {
        builder = builder.worst_case();
    }
    let cluster = builder.start().await.context("cannot start the cluster")?;

    let mut settings = format!("WHITEWATER_ENDPOINTS={}\n", cluster.endpoints().join(","));
    if args.api_key.is_none() {
        settings += &format!("WHITEWATER_API_KEY={}\n", cluster.api_key());
    }
    print(settings)?;
    say("The cluster is ready. Ctrl-C stops it, and its data is then gone.");
    signals.next().await;
    Ok(Outcome::Clean)
}
