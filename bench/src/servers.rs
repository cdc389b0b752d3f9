//! The servers, each in a process of its own and on loopback.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use whitewater_client::admin::{Retention, Scope};
use whitewater_testkit::{Cluster, Fault};

use crate::process::{cpu_time, own_command, user_time};
use crate::workload::{FEED, RETAINED_BYTES};

const CLUSTER_MEMORY_BYTES: usize = 8 << 30;

/// Which server to run.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Kind {
    /// The embedded cluster, which holds each reply to an append back for this long.
    Whitewater(Duration),
    /// The embedded cluster, whose Feed keeps only its latest records.
    TrimmedWhitewater,
    /// librdkafka's built-in cluster.
    #[cfg(feature = "peers")]
    Kafka,
    /// `nats-server`, with JetStream.
    #[cfg(feature = "nats")]
    Nats,
}

/// Nanoseconds of CPU.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct CpuTime {
    /// Outside the kernel. It is sampled by ticks, and so rough for short work.
    pub user: f64,
    /// In all.
    pub total: f64,
}

/// A running server. Dropping it ends the process.
#[derive(Debug)]
pub struct Server {
    /// Where clients connect.
    pub address: String,
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Server {
    /// The embedded cluster, with no delay.
    pub fn whitewater() -> Result<Self> {
        Self::start(Kind::Whitewater(Duration::ZERO))
    }

    /// Starts a server, and waits until it listens.
    pub fn start(kind: Kind) -> Result<Self> {
        let mut process = own_command("serve", &kind)?
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(process.stdout.take().context("no pipe from the server")?);
        let mut server = Self {
            address: String::new(),
            process,
            answers,
        };
        server.address = server
            .next_answer()
            .with_context(|| format!("starting {kind:?}"))?;
        Ok(server)
    }

    /// The server's CPU time so far.
    pub fn cpu_time(&mut self) -> Result<CpuTime> {
        writeln!(
            self.process
                .stdin
                .as_mut()
                .context("no pipe to the server")?
        )?;
        Ok(serde_json::from_str(&self.next_answer()?)?)
    }

    fn next_answer(&mut self) -> Result<String> {
        Ok((&mut self.answers)
            .lines()
            .next()
            .context("the server has ended")??)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its input, which is its signal to end.
        let _ = self.process.wait();
    }
}

/// Runs a server in this process, until standard input closes.
pub async fn serve(kind: Kind) -> Result<()> {
    match kind {
        Kind::Whitewater(delay) => {
            let cluster = Cluster::builder()
                .memory_limit(CLUSTER_MEMORY_BYTES)
                .manual_splits()
                .start()
                .await?;
            if !delay.is_zero() {
                cluster.inject(Fault::delay_reply(delay).on("writer.append_batch"))?;
            }
            report_to_parent(&cluster.endpoints().join(","))
        }
        Kind::TrimmedWhitewater => {
            let builder = Cluster::builder().manual_splits().segment_bytes(1 << 20);
            let cluster = builder.retention_interval(Duration::ZERO).start().await?;
            let client = cluster.client();
            client.feed::<Bytes, Bytes>(FEED)?.declare().await?;
            let policy = Retention::default().max_bytes(RETAINED_BYTES);
            client
                .admin()
                .set_history_policy(Scope::Feed(FEED), policy)
                .await?;
            report_to_parent(&cluster.endpoints().join(","))
        }
        #[cfg(feature = "peers")]
        Kind::Kafka => crate::contenders::kafka::serve(report_to_parent),
        #[cfg(feature = "nats")]
        Kind::Nats => crate::contenders::nats::serve(report_to_parent),
    }
}

fn report_to_parent(address: &str) -> Result<()> {
    println!("{address}");
    for _question in std::io::stdin().lines() {
        let [user, total] = [user_time()?, cpu_time()?].map(|time| time.as_nanos() as f64);
        println!("{}", serde_json::to_string(&CpuTime { user, total })?);
    }
    Ok(())
}
