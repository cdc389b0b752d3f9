//! What is measured.

mod clean_build;
mod command_line;
mod cpu;
mod latency;
pub mod memory;
mod scaling;
mod service;

use anyhow::Result;

use crate::report::Report;

/// A group of measurements.
#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Suite {
    /// Client CPU per record, beside the peers, the stand-in and the floor.
    Cpu,
    /// Handlers that wait, a quiet Feed and a failing record, beside a JetStream pull consumer.
    Service,
    /// A lone append and a Store get, beside a bare POST.
    Latency,
    /// Peak memory at 1 and 10 million records.
    Memory,
    /// One key, many tasks, a slow network, and the embedded cluster as a Feed grows.
    Scaling,
    /// `ww produce` and `ww consume`, beside the library.
    CommandLine,
    /// A user's clean build, beside that of a bare reqwest program.
    CleanBuild,
}

/// What the suites share.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// How often `cpu`, `scaling` and `command-line` measure; the median is reported.
    #[arg(long, default_value_t = 5)]
    pub rounds: usize,
    /// The payload sizes of the `cpu` suite, in bytes.
    #[arg(long, value_delimiter = ',', default_value = "1024,100,16384", value_parser = clap::value_parser!(u32).range(1..=65536))]
    pub sizes: Vec<u32>,
    /// Run the `cpu` suite on tokio's multi-thread runtime.
    #[arg(long)]
    pub multi_thread: bool,
}

impl Suite {
    /// Runs the suite, and adds its rows to `report`.
    pub async fn run(self, options: &Options, report: &Report) -> Result<()> {
        match self {
            Self::Cpu => cpu::run(options, report),
            Self::Service => service::run(report).await,
            Self::Latency => latency::run(report).await,
            Self::CommandLine => command_line::run(options, report).await,
            Self::CleanBuild => clean_build::run(report),
            Self::Memory => memory::run(report),
            Self::Scaling => scaling::run(options, report).await,
        }
    }
}
