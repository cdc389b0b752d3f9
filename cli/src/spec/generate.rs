//! `ww spec gen`: prints a contract's Rust.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use whitewater_codegen::Target;

use super::{list_untyped, load};
use crate::Outcome;
use crate::output::print;

/// Print a contract's Rust, which compiles as a module of any crate that depends on whitewater-client
///
/// What Whitewater's endpoints.json gives no type becomes opaque JSON, and is listed on stderr.
#[derive(clap::Args)]
pub struct Args {
    /// A contract's directory or file, or Whitewater's endpoints.json [default: the built-in contract]
    spec: Option<PathBuf>,
    /// Rest on whitewater-runtime alone, for a service that is not Whitewater
    #[arg(long)]
    runtime: bool,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let contract = load(args.spec.as_deref())?;
    ensure!(
        !args.runtime || contract.base.is_none(),
        "a contract that extends Whitewater's uses the client's types, so leave out --runtime"
    );
    list_untyped(&contract);
    let target = if args.runtime {
        Target::Runtime
    } else {
        Target::Client
    };
    print(target.rust(&contract))?;
    Ok(Outcome::Clean)
}
