//! Records, decoded.

use crate::codec::{CodecError, Codecs};
use crate::{Error, RawRecord, Result};

/// A record, decoded.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Record<K, V> {
    /// The key.
    pub key: K,
    /// The payload.
    pub value: V,
    /// The bytes, cursor, times and metadata.
    pub raw: RawRecord,
    pub(crate) attempt: u32,
    pub(crate) fencing_token: Option<u64>,
}

impl<K, V> Record<K, V> {
    /// Which try this is of a consumer's handler on this record, from 1. It starts again when
    /// another process takes over.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// From a consumer, a number that is higher than that of every process that was active before.
    /// Another system can use it to turn away a call of one that has been replaced.
    pub fn fencing_token(&self) -> Option<u64> {
        self.fencing_token
    }
}

impl RawRecord {
    /// Decodes the key and the payload. The error keeps this record.
    #[inline]
    pub fn decode<K: 'static, V: 'static>(self, codecs: &Codecs<K, V>) -> Result<Record<K, V>> {
        let undecodable = |part: &str, cause: CodecError| {
            Error::from(cause)
                .with_context(part)
                .with_record(self.clone())
        };
        let key = codecs
            .key()
            .decode(self.key_bytes())
            .map_err(|e| undecodable("the key", codecs.explain_key(self.key(), e)))?;
        let value = (codecs.value().decode(self.payload_bytes()))
            .map_err(|e| undecodable("the payload", e))?;
        Ok(Record {
            key,
            value,
            raw: self,
            attempt: 1,
            fencing_token: None,
        })
    }
}

impl Error {
    /// The record that could not be decoded or handled, with its bytes.
    pub fn record(&self) -> Option<&RawRecord> {
        self.0.extension()
    }

    pub(crate) fn with_record(self, record: RawRecord) -> Self {
        let error = self.with_context(format_args!("record {}", record.cursor()));
        Self(error.0.with_extension(record))
    }
}
