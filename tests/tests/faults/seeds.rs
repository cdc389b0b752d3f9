//! Runs many seeds at once, and says how to replay those that fail.

use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;
use std::{env, fs, thread};

use crate::journal::Tally;
use crate::plan::Plan;
use crate::run::{Outcome, run};
use crate::storm::FAULTS;

const QUICK_SET: Range<u64> = 0..64;
/// A run mostly waits.
const RUNS_PER_CORE: usize = 6;

/// Runs each seed's plan until `go_on` has seen enough.
pub fn run_all(
    seeds: Range<u64>,
    plan: impl Fn(u64) -> Plan + Sync,
    go_on: impl FnMut(Outcome) -> bool + Send,
) {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let (seeds, go_on) = (Mutex::new(seeds), Mutex::new(go_on));
    let next_seed = || seeds.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..(cores * RUNS_PER_CORE).min(48) {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let outcome = run(plan(seed));
                    if !go_on.lock().unwrap()(outcome) {
                        *seeds.lock().unwrap() = 0..0;
                    }
                }
            });
        }
    });
}

/// Saves the run's journal, and says what went wrong.
pub fn describe_failure(outcome: &Outcome) -> String {
    let Outcome {
        plan,
        violations,
        journal,
    } = outcome;
    let seed = plan.seed;
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("fault-seed-{seed}.log"));
    fs::write(&path, journal.entries().notes.join("\n")).unwrap();
    format!(
        "seed {seed} FAILED: {:?}\n  {plan:?}\n  journal: {}",
        &violations[..violations.len().min(5)],
        path.display()
    )
}

/// `417`, or `0..1000`.
fn parse_seeds(text: &str) -> Option<Range<u64>> {
    let seeds = match text.trim().split_once("..") {
        Some((first, end)) => first.parse().ok()?..end.parse().ok()?,
        None => {
            let seed: u64 = text.trim().parse().ok()?;
            seed..seed.checked_add(1)?
        }
    };
    (!seeds.is_empty()).then_some(seeds)
}

#[test]
fn every_seed_passes() {
    let seeds = env::var("WHITEWATER_SEEDS").map_or(QUICK_SET, |text| {
        parse_seeds(&text).expect("WHITEWATER_SEEDS must be a seed, or a range such as 0..1000")
    });
    let (mut passed, mut failed, mut tally) = (0, Vec::new(), Tally::new());
    run_all(seeds.clone(), Plan::of, |outcome| {
        for (what, times) in &outcome.journal.entries().tally {
            *tally.entry(what).or_default() += times;
        }
        let seed = outcome.plan.seed;
        if outcome.violations.is_empty() {
            passed += 1;
        } else {
            failed.push(seed);
            eprintln!(
                "{}\n  replay: WHITEWATER_SEEDS={seed} cargo test -p whitewater-tests --test faults every_seed",
                describe_failure(&outcome)
            );
        }
        if (passed + failed.len()) % 100 == 0 {
            eprintln!("{passed} passed, {} failed so far", failed.len());
        }
        true
    });
    eprintln!("{tally:#?}\n{passed} passed, {} failed", failed.len());
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");

    // A storm that misses proves nothing.
    if seeds.count() >= QUICK_SET.count() {
        let others = [
            "split",
            "killed consumer",
            "frozen consumer",
            "call slower than a takeover",
            "ambiguous append",
            "hung node",
            "dead connections",
        ];
        for what in FAULTS.map(|(name, _)| name).into_iter().chain(others) {
            assert!(tally.get(what) > Some(&0), "no {what} in any run");
        }
    }
}
