//! Runs the benchmarks.

use anyhow::Result;
use clap::{Parser, Subcommand};
use tokio::runtime::{Builder, Runtime};
use whitewater_bench::report::Report;
use whitewater_bench::suites::{Options, Suite, memory};
use whitewater_bench::{contenders, servers};

/// Measures the Whitewater client. A ratio above 1 means that ours is better.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    /// What to measure.
    #[arg(default_value = "cpu")]
    suites: Vec<Suite>,
    /// Print one JSON object a line, in place of a table.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    child: Option<Child>,
}

/// The processes that the suites start.
#[derive(Subcommand)]
enum Child {
    #[command(hide = true)]
    Serve { kind: String },
    #[command(hide = true)]
    Contend { job: String },
    #[command(hide = true)]
    Hold { job: String },
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let one_thread = Builder::new_current_thread().enable_all().build()?;
    match arguments.child {
        Some(Child::Serve { kind }) => {
            one_thread.block_on(servers::serve(serde_json::from_str(&kind)?))?
        }
        Some(Child::Contend { job }) => {
            let job: contenders::Job = serde_json::from_str(&job)?;
            let runtime = if job.multi_thread {
                Runtime::new()?
            } else {
                one_thread
            };
            println!("{}", runtime.block_on(job.run())?);
        }
        Some(Child::Hold { job }) => {
            println!(
                "{}",
                one_thread.block_on(serde_json::from_str::<memory::Job>(&job)?.run())?
            );
        }
        None => {
            let report = Report::begin(arguments.json);
            for suite in arguments.suites {
                match suite {
                    // Tasks must really contend for one Writer.
                    Suite::Scaling => {
                        Runtime::new()?.block_on(suite.run(&arguments.options, &report))?
                    }
                    _ => one_thread.block_on(suite.run(&arguments.options, &report))?,
                }
            }
        }
    }
    Ok(())
}
