//! Seeded fault runs: writers and consumers on an embedded cluster where everything goes wrong,
//! and a checker that reads what happened. See `docs/fault-runs.md`.

mod checker;
mod consuming;
mod journal;
mod mangled_replies;
mod plan;
mod planted;
mod replicas;
mod run;
mod seeds;
mod storm;
mod writing;
