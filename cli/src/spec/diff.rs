//! `ww spec diff`: lists and judges the changes between two contracts.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use whitewater_spec::diff::{Acceptance, FailOn, Format, diff};

use super::revision::load;
use crate::Outcome;
use crate::output::{print, say};

/// List the changes between two contracts, and say whom each one breaks
///
/// Each finding says whether a program built on OLD still works against a NEW server, whether it
/// still compiles once regenerated, and what a NEW program needs that an OLD server lacks.
/// The exit status is 1 only if something breaks, unless --fail-on says otherwise.
#[derive(clap::Args)]
pub struct Args {
    /// A contract's directory or file, or Whitewater's endpoints.json; or REVISION:PATH in git; or a git revision of the other side's path
    old: PathBuf,
    /// The same, after the change
    new: PathBuf,
    /// Text for a person, JSON, Markdown for a pull request, or GitHub annotations
    #[arg(long, default_value = "text", value_parser = one_of(Format::WORDS), ignore_case = true)]
    format: Format,
    /// The findings that make the exit status 1: wire breaks running programs, source breaks their build, breaking is either
    #[arg(long, value_name = "KIND", default_value = "breaking", value_parser = one_of(FailOn::WORDS), ignore_case = true, value_delimiter = ',')]
    fail_on: Vec<FailOn>,
    /// A JSON file of findings that are accepted, each with its reason
    #[arg(long, value_name = "FILE")]
    accepted: Option<PathBuf>,
}

fn one_of<T: Copy + Send + Sync>(
    words: &'static [(&'static str, T)],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(words.iter().map(|(word, _)| *word)).try_map(|given| {
        let found = words
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(&given));
        found.map(|(_, value)| *value).ok_or("unknown value")
    })
}

pub fn run(args: &Args) -> Result<Outcome> {
    let accepted = args
        .accepted
        .as_ref()
        .map(Acceptance::load)
        .transpose()?
        .unwrap_or_default();
    let mut changes = diff(&load(&args.old, &args.new)?, &load(&args.new, &args.old)?);
    for unused in changes.accept(&accepted) {
        say(format_args!(
            "{}: no finding has this rule, subject and \"now\"",
            unused.place
        ));
    }
    print(changes.report(args.format))?;
    Ok(Outcome::finding_if(
        args.fail_on.iter().any(|kind| changes.fails(*kind)),
    ))
}
