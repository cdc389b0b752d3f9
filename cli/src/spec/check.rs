//! `ww spec check`: validates a contract.

use std::path::PathBuf;

use anyhow::Result;
use whitewater_spec::{Mistakes, Source};

use super::{list_untyped, load};
use crate::Outcome;
use crate::output::{counted, print, say};

/// Validate a contract, and list every mistake with its place and a fix
///
/// The exit status is 1 if it has mistakes, and 2 if it cannot be read at all.
#[derive(clap::Args)]
pub struct Args {
    /// A contract's directory or file, or Whitewater's endpoints.json [default: the built-in contract]
    spec: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let checked = match &args.spec {
        Some(path) => Source::find(path)?.load(),
        None => Ok(load(None)?),
    };
    let contract = match checked {
        Ok(contract) => contract,
        Err(Mistakes(mistakes)) => {
            mistakes.iter().for_each(say);
            say(counted(mistakes.len() as u64, "mistake"));
            return Ok(Outcome::Finding);
        }
    };
    list_untyped(&contract);
    let counts = [
        (contract.operations.len(), "operation"),
        (contract.types.len(), "type"),
        (contract.errors.len(), "error"),
        (contract.limits.len(), "limit"),
    ];
    let counts = counts
        .map(|(count, noun)| counted(count as u64, noun))
        .join(", ");
    print(format!(
        "{} {} is valid: {counts}\n",
        contract.name.escape_debug(),
        contract.version
    ))?;
    Ok(Outcome::Clean)
}
