//! Runs the real `ww` binary.

mod spec_files;
