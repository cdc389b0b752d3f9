//! `ww spec`: the commands that work on contracts.

mod diff;

use std::path::Path;

use anyhow::{Result, anyhow};
use whitewater_spec::Contract;

use crate::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    Diff(diff::Args),
}

pub fn run(command: Command) -> Result<Outcome> {
    match command {
        Command::Diff(args) => diff::run(&args),
    }
}

/// Loads a contract of ours or upstream's `endpoints.json`; with no path, the built-in contract.
fn load(path: Option<&Path>) -> Result<Contract> {
    path.map_or_else(whitewater_spec::builtin, whitewater_spec::load)
        .map_err(|mistakes| anyhow!(mistakes))
}
