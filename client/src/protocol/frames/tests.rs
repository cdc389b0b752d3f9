use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use uuid::Uuid;

use super::FrameError;
use super::append::{self, Frame, FrameWriter};
use super::page::PageData;
use crate::{Name, RawRecord, Result, Timestamp};

fn append_frame(
    key: &[u8],
    payload: &[u8],
    metadata: &[(&str, &[u8])],
    compress: bool,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut frame = FrameWriter::begin(
        &mut bytes,
        &Name::new("a.w")?,
        Timestamp::from_nanos(5),
        compress,
    );
    frame.key(copy(key))?;
    frame.payload(copy(payload))?;
    metadata
        .iter()
        .try_for_each(|(name, value)| frame.metadata(name, value))?;
    frame.finish()?;
    append::set_request_id(&mut bytes, Uuid::from_u128(1));
    append::stamp(&mut bytes, 2);
    Ok(bytes)
}

fn copy(field: &[u8]) -> impl FnOnce(&mut Vec<u8>) -> Result<(), crate::CodecError> {
    move |out| {
        out.extend_from_slice(field);
        Ok(())
    }
}

fn batch(frames: &[Vec<u8>]) -> Vec<u8> {
    let mut batch = [vec![0; 4], frames.concat()].concat();
    append::set_count(&mut batch, frames.len());
    batch
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn hex_lines(bytes: &[u8]) -> String {
    bytes.chunks(32).map(hex).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_batch_of_one_has_the_bytes_that_the_server_reads() {
    let expected = "00000001 00000037 46534131 0003 612e77 00000000000000000000000000000001 \
        0000000000000002 01 0000000000000005 00000001 6b 00000002 6869 0000 b90ec1f6";
    let frame = append_frame(b"k", b"hi", &[], false).unwrap();
    assert_eq!(hex(&batch(&[frame])), expected.replace(' ', ""));
}

#[test]
fn a_batch_with_metadata_and_compression_reads_back() {
    let metadata: [(&str, &[u8]); 2] = [("trace", &[1, 2]), ("empty", &[])];
    let frames = [
        append_frame(b"k", b"", &metadata, true),
        append_frame(b"k2", b"hi", &[], false),
    ];
    let body = batch(&frames.map(Result::unwrap));
    insta::assert_snapshot!(hex_lines(&body));

    let fields = |frame: Frame<'_>| {
        (
            frame.key().to_vec(),
            frame.payload().to_vec(),
            frame.metadata().count(),
            frame.compress(),
        )
    };
    assert_eq!(
        append::frames(&body).map(fields).collect::<Vec<_>>(),
        [
            (b"k".to_vec(), vec![], 2, true),
            (b"k2".to_vec(), b"hi".to_vec(), 0, false)
        ]
    );
}

#[test]
fn what_the_server_would_refuse_is_not_encoded() {
    let message = |outcome: Result<Vec<u8>>| outcome.unwrap_err().to_string();
    assert!(message(append_frame(b"", b"", &[], false)).contains("the key is empty"));
    assert!(message(append_frame(b"k", &vec![0; 8 << 20], &[], false)).contains("at most 8388604"));
    let long_name = "n".repeat(65_536);
    assert!(
        message(append_frame(b"k", b"", &[(&long_name, b"")], false)).contains("metadata name")
    );
    let many = vec![("n", &b""[..]); 65_536];
    assert!(message(append_frame(b"k", b"", &many, false)).contains("65536 metadata entries"));
}

fn record_body(magic: &[u8], times: &[u8], payload: &[u8]) -> Vec<u8> {
    let lengths = [
        &1u32.to_be_bytes()[..],
        &(payload.len() as u32).to_be_bytes(),
        &[0, 1],
    ]
    .concat();
    let ids = [[0xaa; 16], [0xbb; 16]].concat();
    [
        magic,
        &ids,
        &7u64.to_be_bytes(),
        times,
        &lengths,
        b"k",
        payload,
        b"\0\x01\0\0\0\x02mv1",
    ]
    .concat()
}

fn fsr2(payload: &[u8]) -> Vec<u8> {
    record_body(
        b"FSR2",
        &[(-5i64).to_be_bytes(), 9i64.to_be_bytes()].concat(),
        payload,
    )
}

fn fsr3(inner: &[u8], stated_length: usize) -> Vec<u8> {
    [
        b"FSR3",
        &(stated_length as u32).to_be_bytes()[..],
        &lz4_flex::block::compress(inner),
    ]
    .concat()
}

fn page(bodies: &[Vec<u8>]) -> Vec<u8> {
    let prefixed = |bytes: &[u8]| [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
    let mut page = [
        (bodies.len() as u32).to_le_bytes().to_vec(),
        prefixed(b"end"),
    ]
    .concat();
    for (index, body) in bodies.iter().enumerate() {
        let frame = [
            &(body.len() as u32).to_be_bytes(),
            &body[..],
            &crc32fast::hash(body).to_be_bytes(),
        ];
        page.extend(
            [
                prefixed(format!("c{index}").as_bytes()),
                prefixed(&frame.concat()),
            ]
            .concat(),
        );
    }
    page
}

fn mixed_bodies() -> Vec<Vec<u8>> {
    let large = fsr2(&[b'z'; 40]);
    vec![
        record_body(b"FSR1", &3u64.to_be_bytes(), b"old"),
        fsr2(b"new"),
        fsr3(&large, large.len()),
        record_body(b"FSR1", &u64::MAX.to_be_bytes(), b""),
    ]
}

/// Reads every field, so that a wrong offset would panic.
fn describe(page: Vec<u8>) -> Result<String, FrameError> {
    let (data, cursor) = PageData::from_frames(Bytes::from(page))?;
    let data = std::sync::Arc::new(data);
    let records = (0..data.entries.len()).map(|index| {
        let record = RawRecord::new(&data, index);
        format!(
            "{} {} {} #{} event={} ingest={} {:?}={:?} {:?}\n",
            record.cursor(),
            record.message_id(),
            record.producer_id(),
            record.sequence(),
            record.event_time().as_nanos(),
            record.ingest_time().as_nanos(),
            record.key_bytes(),
            record.payload_bytes(),
            record.metadata().collect::<Vec<_>>(),
        )
    });
    Ok(format!(
        "{}page cursor: {cursor:?}",
        records.collect::<String>()
    ))
}

#[test]
fn a_page_can_mix_all_three_versions() {
    let page = page(&mixed_bodies());
    insta::assert_snapshot!(format!(
        "{}\n\n{}",
        hex_lines(&page),
        describe(page.clone()).unwrap()
    ));
}

#[test]
fn a_page_cut_anywhere_gives_no_cursor() {
    let page = page(&mixed_bodies());
    for length in 0..page.len() {
        assert_eq!(
            describe(page[..length].to_vec()),
            Err(FrameError::Truncated),
            "cut at {length}"
        );
    }
}

#[test]
fn damaged_pages_are_told_apart() {
    let is_malformed = |page| matches!(describe(page), Err(FrameError::Malformed(_)));
    let mut flipped = page(&[fsr2(b"payload")]);
    flipped[60] ^= 1;
    assert_eq!(describe(flipped), Err(FrameError::Checksum));

    let inner = fsr2(b"payload");
    assert!(is_malformed([page(&[]), vec![0]].concat()));
    assert!(is_malformed(page(&[[fsr2(b""), vec![0]].concat()])));
    assert!(is_malformed(page(&[record_body(b"FSR9", &[0; 16], b"")])));
    assert!(is_malformed(page(&[fsr3(&inner, inner.len() + 1)])));
    assert!(is_malformed(page(&[fsr3(&inner, inner.len() - 1)])));
    let nested = fsr3(&inner, inner.len());
    assert!(is_malformed(page(&[fsr3(&nested, nested.len())])));
}

#[test]
fn a_stated_size_is_refused_before_it_is_allocated() {
    let too_great = FrameError::Malformed("a compressed frame claims too great a size");
    assert_eq!(describe(page(&[fsr3(b"FSR2", 60 << 20)])), Err(too_great));
    let too_many = FrameError::Malformed("the record count is past the limit");
    assert_eq!(describe(vec![0xff; 8]), Err(too_many));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2000)
    })]

    /// The checksum is made after the change, so that the fields behind it are reached.
    #[test]
    fn an_altered_body_is_refused_or_is_one_whole_record(
        which in 0..3usize,
        edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut body = mixed_bodies().swap_remove(which);
        for (place, byte) in edits {
            *place.get_mut(&mut body) = byte;
        }
        match describe(page(&[body])) {
            Ok(text) => prop_assert!(text.starts_with("c0 ")),
            Err(fault) => prop_assert!(matches!(fault, FrameError::Malformed(_))),
        }
    }

    #[test]
    fn an_altered_page_never_yields_an_altered_record(
        edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut altered = page(&mixed_bodies());
        for (place, byte) in edits {
            *place.get_mut(&mut altered) = byte;
        }
        if let Ok((data, _)) = PageData::from_frames(altered.into()) {
            let data = std::sync::Arc::new(data);
            let payloads = (0..data.entries.len()).map(|index| RawRecord::new(&data, index).payload_bytes());
            prop_assert_eq!(payloads.collect::<Vec<_>>(), [&b"old"[..], b"new", &[b'z'; 40], b""]);
        }
    }
}

#[test]
fn a_codec_that_replaces_the_buffer_is_refused() {
    let (name, mut out) = (Name::new("a.w").unwrap(), Vec::new());
    for (length, in_key) in [(2, true), (2, false), (500, true), (500, false)] {
        let codec = |replaces: bool| {
            move |out: &mut Vec<u8>| {
                out.retain(|_| !replaces);
                out.extend(vec![b'x'; length]);
                Ok(())
            }
        };
        let mut frame = FrameWriter::begin(&mut out, &name, Timestamp::default(), false);
        let written = frame
            .key(codec(in_key))
            .and_then(|()| frame.payload(codec(!in_key)));
        assert!(
            written
                .unwrap_err()
                .to_string()
                .contains("must only append")
        );
    }
}

#[test]
fn a_long_frame_is_found_ahead_of_its_cursor_and_a_cursor_is_never_taken_for_one() {
    let long = fsr2(&vec![b'z'; 600 << 10]);
    let ordered = page(&[fsr2(b"short"), long.clone()]);
    // The last record is a length, the cursor `c1`, a length and the frame.
    let (frame_length, mut misplaced) = (long.len() + 8, ordered.clone());
    let start = ordered.len() - frame_length - 10;
    misplaced[start..].rotate_left(10);
    assert!(describe(misplaced.clone()).unwrap() == describe(ordered).unwrap());

    *misplaced.last_mut().unwrap() = 1;
    let disagree = FrameError::Malformed("a frame's lengths disagree");
    assert_eq!(describe(misplaced).err(), Some(disagree));

    let mut odd_cursor = page(&[fsr2(b"short")]);
    let cursor = format!("FSR2{}", "x".repeat(39));
    odd_cursor.splice(11..17, [&43u32.to_le_bytes(), cursor.as_bytes()].concat());
    assert!(describe(odd_cursor).unwrap().starts_with(&cursor));
}
