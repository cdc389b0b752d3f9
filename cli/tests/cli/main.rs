//! Runs the real `ww`, and looks at its status and both of its streams.

mod conformance;
mod consume;
mod dev;
mod diff;
mod lossy;
mod operate;
mod produce;
#[cfg(unix)]
mod runbook;
mod spec_files;
mod support;
mod usage;
mod wcl;
