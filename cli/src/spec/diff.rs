//! `ww spec diff`: lists and judges the changes between two contracts.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use whitewater_spec::diff::{Format, diff};

use super::load;
use crate::Outcome;
use crate::output::print;

/// List the changes between two contracts, and say whom each one breaks
///
/// Each finding says whether a program built on OLD still works against a NEW server, whether it
/// still compiles once regenerated, and what a NEW program needs that an OLD server lacks.
/// The exit status is 1 only if something breaks.
#[derive(clap::Args)]
pub struct Args {
    /// A contract's directory or file, or Whitewater's endpoints.json
    old: PathBuf,
    /// The same, after the change
    new: PathBuf,
    /// Text for a person, JSON, Markdown for a pull request, or GitHub annotations
    #[arg(long, default_value = "text", value_parser = format(), ignore_case = true)]
    format: Format,
}

fn format() -> impl TypedValueParser<Value = Format> {
    let words = PossibleValuesParser::new(Format::WORDS.iter().map(|(word, _)| *word));
    words.try_map(|word| Format::from_word(&word.to_lowercase()).ok_or("unknown format"))
}

pub fn run(args: &Args) -> Result<Outcome> {
    let changes = diff(&load(Some(&args.old))?, &load(Some(&args.new))?);
    print(changes.report(args.format))?;
    Ok(Outcome::finding_if(changes.breaks()))
}
