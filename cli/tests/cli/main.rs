//! Runs the real `ww`, and looks at its status and both of its streams.

mod conformance;
mod consume;
mod dev;
mod diff;
mod lossy;
mod produce;
mod spec_files;
mod support;
mod usage;
mod wcl;
