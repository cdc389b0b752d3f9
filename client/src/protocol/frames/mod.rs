//! The binary forms of records: FSA1 batches out, and pages of FSR1, FSR2 and FSR3 frames in.
//!
//! Frames are big-endian and end in a CRC-32 of their body. A page's envelope is little-endian.

pub(crate) mod append;
mod input;
pub(crate) mod metadata;
pub(crate) mod page;
#[cfg(test)]
mod tests;

pub(crate) use self::input::{FrameError, Input};
