//! Reads untrusted bytes without ever trusting a length in them.

use std::range::Range;

use crate::{Error, ErrorKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FrameError {
    #[error("it ends early")]
    Truncated,
    #[error("a frame's checksum is wrong")]
    Checksum,
    #[error("{0}")]
    Malformed(&'static str),
}

impl From<FrameError> for Error {
    fn from(fault: FrameError) -> Self {
        let kind = match fault {
            // Damage on the way, which another attempt may escape.
            FrameError::Truncated | FrameError::Checksum => ErrorKind::Transport,
            FrameError::Malformed(_) => ErrorKind::Protocol,
        };
        Self::new(kind, "the binary page is unreadable").with_source(fault)
    }
}

/// The unread part of a buffer, which knows its offset in the whole.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Input<'a> {
    rest: &'a [u8],
    offset: usize,
}

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            rest: bytes,
            offset: 0,
        }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn range(&self) -> Range<usize> {
        (self.offset..self.offset + self.rest.len()).into()
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<Self, FrameError> {
        let (taken, rest) = self
            .rest
            .split_at_checked(length)
            .ok_or(FrameError::Truncated)?;
        let taken = Self {
            rest: taken,
            offset: self.offset,
        };
        *self = Self {
            rest,
            offset: self.offset + length,
        };
        Ok(taken)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], FrameError> {
        self.take(N)?
            .rest
            .try_into()
            .map_err(|_| FrameError::Truncated)
    }

    pub fn be_u16(&mut self) -> Result<usize, FrameError> {
        Ok(u16::from_be_bytes(self.array()?).into())
    }

    pub fn be_u32(&mut self) -> Result<usize, FrameError> {
        Ok(u32::from_be_bytes(self.array()?) as usize)
    }

    pub fn le_u32(&mut self) -> Result<usize, FrameError> {
        Ok(u32::from_le_bytes(self.array()?) as usize)
    }

    pub fn be_prefixed(&mut self) -> Result<Self, FrameError> {
        let length = self.be_u32()?;
        self.take(length)
    }

    pub fn le_prefixed(&mut self) -> Result<Self, FrameError> {
        let length = self.le_u32()?;
        self.take(length)
    }

    #[inline]
    pub fn text(&self) -> Result<&'a str, FrameError> {
        str::from_utf8(self.rest)
            .map_err(|_| FrameError::Malformed("a name or cursor is not UTF-8"))
    }

    pub fn end(&self) -> Result<(), FrameError> {
        match self.rest {
            [] => Ok(()),
            _ => Err(FrameError::Malformed("bytes follow the last field")),
        }
    }
}
