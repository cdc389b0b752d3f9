//! `ww conformance`: runs a directory of scenarios.

use std::path::PathBuf;

use anyhow::Result;
use whitewater_spec::markdown::visible;
use whitewater_testkit::Cluster;
use whitewater_testkit::conformance::Runner;

use crate::Outcome;
use crate::output::{print, say};

/// Run conformance scenarios against a cluster
///
/// The cluster is the one at WHITEWATER_CONFORMANCE_URLS (comma-separated), where the scenarios
/// leave their resources behind, or else an embedded one. For the former, the key is
/// WHITEWATER_ADMIN_API_KEY or WHITEWATER_API_KEY, and chaos steps call WHITEWATER_CHAOS_CMD.
///
/// The last line is `N passed, N failed`. An unsupported scenario counts as failed, and any failure
/// gives exit status 1.
#[derive(clap::Args)]
pub struct Args {
    /// A directory of .json scenarios in Whitewater's fixture format
    dir: PathBuf,
    /// Also name each step that the generated types could not express, and that was sent as written
    #[arg(long, short)]
    verbose: bool,
}

pub async fn run(args: Args) -> Result<Outcome> {
    let cluster;
    let runner = match Runner::from_env()? {
        Some(live) => live,
        None => {
            cluster = Cluster::start().await?;
            Runner::embedded(&cluster)?
        }
    };
    let summary = runner.run_dir(&args.dir, |report| {
        // If stdout has failed, so will the summary.
        let _ = print(visible(&report.to_string()) + "\n");
        for raw in report.raw_steps.iter().filter(|_| args.verbose) {
            say(format_args!(
                "{}: step {} was sent as written: {}",
                report.name, raw.step, raw.reason
            ));
        }
    });
    let summary = summary.await?;
    print(format!("{summary}\n"))?;
    Ok(Outcome::finding_if(summary.failed() > 0))
}
