//! The conformance runner: the fixtures that must pass, and the scenarios that must not.

mod corpus;
mod live;
mod strictness;

use serde_json::{Value, json};
use whitewater_testkit::conformance::{Outcome, Report, Runner};

async fn run_text(runner: &Runner<'_>, text: impl AsRef<[u8]>) -> Report {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("case.json");
    std::fs::write(&file, text).unwrap();
    runner.run_file(file).await
}

async fn run_steps(runner: &Runner<'_>, steps: Value) -> Outcome {
    run_text(runner, json!({"steps": steps}).to_string())
        .await
        .outcome
}

#[track_caller]
fn assert_fails(outcome: &Outcome, cause: &str) {
    assert!(
        matches!(outcome, Outcome::Failed(why) if why.contains(cause)),
        "expected a failure naming {cause:?}, got {outcome:?}"
    );
}
