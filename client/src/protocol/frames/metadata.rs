//! Metadata entries, laid out alike in every frame: name length, value length, name, value.

use std::fmt;

use super::{FrameError, Input};
use crate::wire::limits::{MAX_METADATA_ENTRIES, MAX_METADATA_NAME_BYTES};
use crate::{Error, Result};

/// A record's metadata: names and byte values, which the server returns sorted by name.
#[derive(Clone)]
pub struct Metadata<'a>(Input<'a>);

impl<'a> Metadata<'a> {
    /// `entries` must have been checked, or written by [`write_entry`].
    pub(crate) fn new(entries: &'a [u8]) -> Self {
        Self(Input::new(entries))
    }

    /// The value of the entry called `name`.
    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        // As on the server, the later of two equal names wins.
        self.clone()
            .filter(|entry| entry.0 == name)
            .last()
            .map(|entry| entry.1)
    }
}

impl<'a> Iterator for Metadata<'a> {
    type Item = (&'a str, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        read_entry(&mut self.0).ok()
    }
}

impl fmt::Debug for Metadata<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.clone().map(|(name, _)| name))
            .finish()
    }
}

pub(super) fn read_entry<'a>(input: &mut Input<'a>) -> Result<(&'a str, &'a [u8]), FrameError> {
    let (name_length, value_length) = (input.be_u16()?, input.be_u32()?);
    Ok((
        input.take(name_length)?.text()?,
        input.take(value_length)?.rest(),
    ))
}

pub(crate) fn write_entry(out: &mut Vec<u8>, name: &str, value: &[u8]) -> Result<()> {
    let name_length = within(
        name.len(),
        MAX_METADATA_NAME_BYTES,
        "bytes in a metadata name",
    )?;
    let value_length = u32::try_from(value.len())
        .map_err(|_| Error::invalid("a metadata value is longer than a frame"))?;
    out.extend_from_slice(&name_length.to_be_bytes());
    out.extend_from_slice(&value_length.to_be_bytes());
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(value);
    Ok(())
}

pub(super) fn entry_count(count: usize) -> Result<u16> {
    within(count, MAX_METADATA_ENTRIES, "metadata entries")
}

fn within(amount: usize, limit: usize, what: &str) -> Result<u16> {
    u16::try_from(amount)
        .ok()
        .filter(|_| amount <= limit)
        .ok_or_else(|| {
            Error::invalid(format!(
                "there are {amount} {what}, and the server takes at most {limit}"
            ))
        })
}
