//! `ww wcl`: runs a script and shows what each statement gave.

mod lint;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use whitewater_client::Error;
use whitewater_client::wire::limits::MAX_BODY_BYTES;
use whitewater_client::wire::{ControlExecution, ErrorCode};
use whitewater_spec::markdown::visible;

use crate::Outcome;
use crate::connect::Connection;
use crate::output::{escape_controls, print, say};
use crate::signals::Signals;

/// Run a WCL script and show the results
///
/// A script is not atomic: the first refusal ends it, and the statements before stay committed.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ww wcl 'CREATE DOMAIN shop; CREATE FEED shop.orders; SHOW FEEDS'"
)]
pub struct Args {
    /// Statements separated by semicolons, or - to read them from stdin
    #[arg(required_unless_present = "file")]
    script: Option<String>,
    /// Read the script from this file
    #[arg(long, short, value_name = "PATH", conflicts_with = "script")]
    file: Option<PathBuf>,
    /// Print the server's whole reply as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<Outcome> {
    let script = match args.script {
        Some(script) if script != "-" => script,
        _ => read_script(args.file.as_deref())?,
    };
    lint::check(&script)?;
    let mut signals = Signals::catch()?;
    let admin = signals
        .unless_signalled(args.connection.open())
        .await??
        .admin();
    let reply = signals.unless_signalled(admin.wcl(script)).await;
    let execution = reply
        .context("the script may still run")?
        .map_err(explained)?;
    if !execution.warning.is_empty() {
        say(format_args!("warning: {}", execution.warning));
    }
    print(escape_controls(&match args.json {
        true => serde_json::to_string(&execution)? + "\n",
        false => for_a_person(&execution),
    }))?;
    Ok(Outcome::Clean)
}

/// The server parses and authorises the whole script before it runs any of it.
fn explained(error: Error) -> anyhow::Error {
    match error.status().is_none() || error.is(ErrorCode::WclSyntax) || error.is_unauthorized() {
        true => anyhow!(error),
        false => anyhow!("{error}\nAny statements before the one that failed stay committed."),
    }
}

fn read_script(file: Option<&Path>) -> Result<String> {
    let read = || {
        let input: Box<dyn Read> = match file {
            Some(path) => Box::new(File::open(path)?),
            None => Box::new(io::stdin()),
        };
        let mut bytes = Vec::new();
        input
            .take(MAX_BODY_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() <= MAX_BODY_BYTES,
            "it is longer than {MAX_BODY_BYTES} bytes"
        );
        let text = String::from_utf8(bytes).context("it is not UTF-8")?;
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    };
    read().with_context(|| {
        format!(
            "cannot read the script from {}",
            file.unwrap_or("stdin".as_ref()).display()
        )
    })
}

fn for_a_person(execution: &ControlExecution) -> String {
    let results = execution.results.iter().map(|result| {
        let heading = visible(&format!("{}: {}", result.statement, result.message));
        match result.data.is_null() {
            true => format!("{heading}\n"),
            false => format!("{heading}\n{:#}\n", result.data),
        }
    });
    results.collect()
}
