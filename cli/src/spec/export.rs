//! `ww spec export`: a contract in a form that other tools read.

use std::path::PathBuf;

use anyhow::Result;
use whitewater_codegen::export;

use super::load;
use crate::Outcome;
use crate::output::print;

/// Print a contract as OpenAPI 3.1, JSON Schema or a Markdown reference
#[derive(clap::Args)]
pub struct Args {
    /// A contract's directory or file, or Whitewater's endpoints.json [default: the built-in contract]
    spec: Option<PathBuf>,
    /// The form to print
    #[arg(long = "as", value_name = "FORM", ignore_case = true)]
    form: Form,
}

#[derive(Clone, clap::ValueEnum)]
enum Form {
    Openapi,
    Jsonschema,
    Markdown,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let contract = load(args.spec.as_deref())?;
    print(match args.form {
        Form::Openapi => format!("{:#}\n", export::openapi(&contract)),
        Form::Jsonschema => format!("{:#}\n", export::json_schema(&contract)),
        Form::Markdown => export::markdown(&contract),
    })?;
    Ok(Outcome::Clean)
}
