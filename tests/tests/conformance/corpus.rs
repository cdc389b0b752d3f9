//! Upstream's fixtures and our own scenarios, on the embedded cluster.

use std::path::Path;

use whitewater_testkit::Cluster;
use whitewater_testkit::conformance::{Runner, Summary};

async fn run_all(dir: &Path) -> Summary {
    let cluster = Cluster::start().await.unwrap();
    let runner = Runner::embedded(&cluster).unwrap();
    let summary = runner
        .run_dir(dir, |report| println!("{report}"))
        .await
        .unwrap();
    assert_eq!(summary.failed(), 0, "{summary}");
    summary
}

/// Each step that bypassed the generated request types, as its file's name and the reason.
fn raw_steps(summary: &Summary) -> Vec<(&str, &str)> {
    let per_file = summary.reports.iter().map(|report| {
        report
            .raw_steps
            .iter()
            .map(|step| (report.name.as_str(), step.reason.as_str()))
    });
    per_file.flatten().collect()
}

#[tokio::test]
#[ignore = "needs upstream's fixtures in WHITEWATER_FIXTURE_DIR"]
async fn upstreams_fixtures_pass_unchanged() {
    let dir = std::env::var_os("WHITEWATER_FIXTURE_DIR").expect("WHITEWATER_FIXTURE_DIR is set");
    let summary = run_all(dir.as_ref()).await;
    assert!(summary.passed() >= 17, "{summary}");
    // The server ignores this field beside a batch's records, so the contract leaves it out.
    for (name, reason) in raw_steps(&summary) {
        assert_eq!(
            reason, "`args.use_compression` would be left out",
            "in {name}"
        );
    }
}

#[tokio::test]
async fn our_scenarios_pass() {
    let summary = run_all(&Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios")).await;
    // Only requests that are wrong on purpose may bypass the types.
    let mut names: Vec<_> = raw_steps(&summary)
        .into_iter()
        .map(|(name, _)| name)
        .collect();
    names.dedup();
    assert_eq!(
        names,
        [
            "append-needs-event-time",
            "index-modes",
            "store-iterate",
            "subscription-key-window",
            "subscription-ticks"
        ]
    );
}
