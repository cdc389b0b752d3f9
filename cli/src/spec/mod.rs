//! `ww spec`: the commands that work on contracts.

mod check;
mod diff;
mod export;
mod generate;
mod revision;
mod sync;

use std::path::Path;

use anyhow::{Result, anyhow};
use whitewater_spec::Contract;

use crate::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    Check(check::Args),
    Gen(generate::Args),
    Diff(diff::Args),
    Sync(sync::Args),
    Export(export::Args),
}

pub fn run(command: Command) -> Result<Outcome> {
    match command {
        Command::Check(args) => check::run(&args),
        Command::Gen(args) => generate::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Sync(args) => sync::run(&args),
        Command::Export(args) => export::run(&args),
    }
}

/// Says what an upstream file leaves without a type.
fn list_untyped(contract: &Contract) {
    whitewater_spec::upstream::untyped(contract)
        .iter()
        .for_each(crate::output::say);
}

/// Loads a contract of ours or upstream's `endpoints.json`; with no path, the built-in contract.
fn load(path: Option<&Path>) -> Result<Contract> {
    path.map_or_else(whitewater_spec::builtin, whitewater_spec::load)
        .map_err(|mistakes| anyhow!(mistakes))
}
