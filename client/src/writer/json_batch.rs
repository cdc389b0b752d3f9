//! A batch as JSON, for a server that does not read frames.

use bytes::Bytes;
use serde::ser::{Serialize, SerializeSeq, Serializer};

use crate::Name;
use crate::frames::append;
use crate::runtime::Base64;
use crate::runtime::object::Object;
use crate::wire::{WriterAppendBatch, WriterSessionAppendRequest};

/// Serializes as a [`WriterAppendBatch`], with each record written while its frame is in cache.
pub(super) struct JsonBatch<'a> {
    pub frames: &'a Bytes,
    pub writer: &'a Name,
    pub epoch: u64,
}

impl Serialize for JsonBatch<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        const { assert!(WriterAppendBatch::FIELDS.len() == 1) };
        serializer.collect_map([(WriterAppendBatch::FIELDS[0], Records(self))])
    }
}

struct Records<'a>(&'a JsonBatch<'a>);

impl Serialize for Records<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(batch) = self;
        let share = |bytes| Base64(batch.frames.slice_ref(bytes));
        let mut record = WriterSessionAppendRequest::new(batch.writer, batch.epoch, b"", b"");
        let mut list = serializer.serialize_seq(None)?;
        for frame in append::frames(batch.frames) {
            record.request_id = frame.request_id();
            record.event_time_ns = Some(frame.event_time());
            record.key_base64 = share(frame.key());
            record.payload_base64 = share(frame.payload());
            record.use_compression = frame.compress();
            record.metadata_base64.clear();
            for (name, value) in frame.metadata() {
                record.metadata_base64.insert(name.into(), share(value));
            }
            list.serialize_element(&record)?;
        }
        list.end()
    }
}
