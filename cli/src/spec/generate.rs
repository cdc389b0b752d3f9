//! `ww spec gen`: prints a contract's Rust.

use std::path::PathBuf;

use anyhow::Result;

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
}

pub fn run(args: &Args) -> Result<Outcome> {
    let contract = load(args.spec.as_deref())?;
    list_untyped(&contract);
    print(whitewater_codegen::rust(&contract))?;
    Ok(Outcome::Clean)
}
