//! `ww`, the command line for Whitewater.

mod conformance;
mod connect;
mod consume;
mod dev;
mod operate;
mod output;
mod produce;
mod signals;
mod spec;
mod table;
mod time;
mod wcl;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::signals::Interrupted;

const AFTER_HELP: &str = "\
Data goes to stdout, messages and progress to stderr.
Exit status: 0 clean, 1 a finding (a breaking change, a failed scenario), 2 could not run.";

/// Runs, feeds and reads a Whitewater cluster, and reviews changes to its contract.
#[derive(Parser)]
#[command(name = "ww", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Dev(dev::Args),
    Wcl(wcl::Args),
    Produce(produce::Args),
    Consume(consume::Args),
    #[command(flatten)]
    Operate(operate::Command),
    Conformance(conformance::Args),
    /// Check, generate, compare, sync or export a contract
    #[command(subcommand)]
    Spec(spec::Command),
    /// Print a script that completes ww's commands in a shell
    Completions {
        shell: clap_complete::Shell,
    },
}

/// How a command that could run has ended. One that could not returns an error.
#[derive(Clone, Copy)]
enum Outcome {
    Clean,
    Finding,
}

impl Outcome {
    fn finding_if(found: bool) -> Self {
        if found { Self::Finding } else { Self::Clean }
    }
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Dev(args) => block_on(dev::run(args)),
        Command::Wcl(args) => block_on(wcl::run(args)),
        Command::Produce(args) => block_on(produce::run(args)),
        Command::Consume(args) => block_on(consume::run(args)),
        Command::Conformance(args) => block_on(conformance::run(args)),
        Command::Operate(command) => block_on(operate::run(command)),
        Command::Spec(command) => spec::run(command),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ww", &mut script);
            output::print(script).map(|_| Outcome::Clean)
        }
    };
    match outcome {
        Ok(Outcome::Clean) => ExitCode::SUCCESS,
        Ok(Outcome::Finding) => ExitCode::from(1),
        Err(error) => {
            output::say(format_args!("error: {error:#}"));
            ExitCode::from(error.downcast_ref().map_or(2, Interrupted::exit_status))
        }
    }
}

fn block_on(command: impl Future<Output = Result<Outcome>>) -> Result<Outcome> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(command);
    // A thread may be stuck on a pipe that nobody reads or writes.
    runtime.shutdown_background();
    outcome
}
