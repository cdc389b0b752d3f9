use bytes::Bytes;
use lz4_flex::block;

use super::{CodecError, Transform};

const VERSION: u8 = 1;
/// No LZ4 block grows by more than this factor.
const MAX_RATIO: usize = 255;

/// LZ4 compression: the version byte `01`, the original length as four
/// little-endian bytes, and one LZ4 block.
///
/// It is meant for values. Another release of the compressor may write the same
/// input as other bytes, which in a key would name another row.
#[derive(Debug, Clone, Copy)]
pub struct Lz4 {
    max_bytes: u32,
}

impl Lz4 {
    /// Accepts values of up to 64 MiB before compression.
    pub const fn new() -> Self {
        Self::with_max_bytes(64 << 20)
    }

    /// Accepts values of up to `max_bytes` before compression. A larger one is
    /// refused on writing, and on reading before anything is allocated.
    pub const fn with_max_bytes(max_bytes: u32) -> Self {
        Self { max_bytes }
    }

    fn within_limit(self, len: usize) -> Result<u32, CodecError> {
        let max = self.max_bytes;
        u32::try_from(len)
            .ok()
            .filter(|len| *len <= max)
            .ok_or_else(|| {
                CodecError::new(format!(
                    "{len} uncompressed bytes exceed the limit of {max}; see `Lz4::with_max_bytes`"
                ))
            })
    }
}

impl Default for Lz4 {
    fn default() -> Self {
        Self::new()
    }
}

impl Transform for Lz4 {
    fn encode(&self, input: &[u8], out: &mut Vec<u8>) -> Result<(), CodecError> {
        let len = self.within_limit(input.len())?;
        out.push(VERSION);
        out.extend_from_slice(&len.to_le_bytes());
        out.extend_from_slice(&block::compress(input));
        Ok(())
    }

    fn decode(&self, bytes: Bytes) -> Result<Bytes, CodecError> {
        let damaged = |error: CodecError| error.context("not a value that `Lz4` wrote");
        let Some((&[VERSION, len @ ..], block)) = bytes.split_first_chunk::<5>() else {
            return Err(damaged(CodecError::new("no version 1 header")));
        };
        let len = u32::from_le_bytes(len) as usize;
        self.within_limit(len)?;
        let wrong_length = || damaged(CodecError::new(format!("it does not hold {len} bytes")));
        if len > block.len().saturating_mul(MAX_RATIO) {
            return Err(wrong_length());
        }
        let mut value = vec![0; len];
        match block::decompress_into(block, &mut value) {
            Ok(written) if written == len => Ok(value.into()),
            Ok(_) => Err(wrong_length()),
            Err(error) => Err(damaged(CodecError::new(error))),
        }
    }
}
