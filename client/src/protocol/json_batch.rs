//! A batch as JSON, for a server that does not read frames.
//!
//! It is written directly, since serde_json would scan each base64 payload for characters to
//! escape. A test holds it equal to the generated type's bytes.

use std::fmt::NumBuffer;

use uuid::Uuid;
use whitewater_runtime::raw::encode_base64;

use super::frames::append;
use crate::Name;

/// Appends a [`WriterAppendBatch`](crate::wire::WriterAppendBatch) of the records in `frames`.
pub(crate) fn write(frames: &[u8], writer: &Name, epoch: u64, out: &mut Vec<u8>) {
    // A name holds nothing to escape.
    let session = format!(r#"","writer":"{writer}","session_epoch":{epoch},"event_time_ns":""#);
    let (mut id, mut time) = (Uuid::encode_buffer(), NumBuffer::new());
    out.extend(br#"{"records":["#);
    for (index, frame) in append::frames(frames).enumerate() {
        out.extend(&br#",{"request_id":""#[usize::from(index == 0)..]);
        out.extend(
            frame
                .request_id()
                .hyphenated()
                .encode_lower(&mut id)
                .as_bytes(),
        );
        out.extend(session.as_bytes());
        out.extend(
            frame
                .event_time()
                .as_nanos()
                .format_into(&mut time)
                .as_bytes(),
        );
        out.extend(br#"","key_base64":""#);
        encode_base64(frame.key(), out);
        out.extend(br#"","payload_base64":""#);
        encode_base64(frame.payload(), out);
        out.extend(br#"","metadata_base64":{"#);
        // As in a frame, the later of two equal names wins.
        let metadata = std::collections::BTreeMap::from_iter(frame.metadata());
        for (index, (name, value)) in metadata.into_iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            // Writing text to memory cannot fail.
            let _ = serde_json::to_writer(&mut *out, name);
            out.extend(b":\"");
            encode_base64(value, out);
            out.push(b'"');
        }
        out.extend(br#"},"use_compression":"#);
        out.extend(if frame.compress() { "true}" } else { "false}" }.as_bytes());
    }
    out.extend(b"]}");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Timestamp, WwCodec, wire};

    #[test]
    fn a_batch_has_the_bytes_of_the_generated_type() {
        let (mut random, writer) = (fastrand::Rng::with_seed(1), Name::new("a.w").unwrap());
        let (mut frames, mut records) = (vec![0; append::BATCH_HEADER_BYTES], Vec::new());
        for length in 0..40 {
            let (key, payload) = (
                vec![random.u8(..); 1 + length],
                vec![random.u8(..); length * 61],
            );
            let (time, compress) = (Timestamp::from_nanos(random.i64(..)), random.bool());
            let mut record =
                wire::WriterSessionAppendRequest::new(&writer, 7, key.clone(), payload.clone())
                    .with_event_time_ns(time)
                    .with_use_compression(compress);
            let mut frame = Vec::new();
            let mut fields = append::FrameWriter::begin(&mut frame, &writer, time, compress);
            fields.key(|out| key.encode(out)).unwrap();
            fields.payload(|out| payload.encode(out)).unwrap();
            for name in ["z", "a\"\\\né", "z"].into_iter().take(length % 4) {
                let value = vec![random.u8(..); length];
                fields.metadata(name, &value).unwrap();
                record.metadata_base64.insert(name.into(), value.into());
            }
            fields.finish().unwrap();
            append::set_request_id(&mut frame, record.request_id);
            frames.extend(frame);
            records.push(record);
        }
        let mut written = Vec::new();
        write(&frames, &writer, 7, &mut written);
        let generated = serde_json::to_string(&wire::WriterAppendBatch::new(records)).unwrap();
        assert_eq!(String::from_utf8(written).unwrap(), generated);
    }
}
