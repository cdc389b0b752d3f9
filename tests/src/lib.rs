//! Tests that cross the crates of the workspace.

#[cfg(doctest)]
mod manual;
