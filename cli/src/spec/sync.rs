//! `ww spec sync`: brings upstream's changes into a contract.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use whitewater_spec::MANIFEST;
use whitewater_spec::sync::{Mode, sync};

use crate::Outcome;
use crate::output::print;

/// Where this repository keeps its contract.
const CONTRACT_DIR: &str = "spec/contract";

/// Add what is new in Whitewater's endpoints.json to a contract, and list what needs a person
///
/// It adds operations, fields, enum values and error codes, and raises the version. It changes and
/// removes nothing else, and a run that fails leaves the files as they were. Every change to
/// upstream's file is listed until it is accepted.
#[derive(clap::Args)]
pub struct Args {
    /// Whitewater's endpoints.json, or its sdk/spec folder
    upstream: PathBuf,
    /// The contract's directory; an empty one begins a contract [default: spec/contract, here or in a parent directory]
    #[arg(long, value_name = "DIR")]
    spec: Option<PathBuf>,
    /// Only report, and exit 1 if there is something to add, an unexplained difference or a change that is not accepted
    #[arg(long)]
    check: bool,
    /// Record upstream's file in upstream.lock, once you have seen to its changes
    #[arg(long, conflicts_with = "check")]
    accept: bool,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let dir = args.spec.clone().map_or_else(contract_of_repository, Ok)?;
    let mode = match (args.check, args.accept) {
        (true, _) => Mode::Check,
        (_, true) => Mode::Accept,
        _ => Mode::Write,
    };
    let report = sync(&args.upstream, dir, mode)?;
    print(report.to_string())?;
    Ok(Outcome::finding_if(args.check && !report.is_clean()))
}

fn contract_of_repository() -> Result<PathBuf> {
    let here = std::env::current_dir().context("cannot tell the current directory")?;
    let mut candidates =
        (0..here.ancestors().count()).map(|up| Path::new(&"../".repeat(up)).join(CONTRACT_DIR));
    let found = candidates.find(|dir| dir.join(MANIFEST).exists());
    found.with_context(|| format!("there is no {CONTRACT_DIR} here or in a parent directory; name a contract with --spec DIR"))
}
