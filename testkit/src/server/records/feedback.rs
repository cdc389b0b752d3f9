//! Append receipts, and the advice that each one repeats.

use serde::Serialize;

use crate::server::feed::{Appended, write_json, write_uuid};
use crate::server::reply::{JSON, Reply};
use crate::server::state::State;

#[derive(Serialize)]
struct Feedback {
    recommended_batch_count: u32,
    recommended_batch_bytes: u32,
    pressure: f64,
    retry_after_ms: u32,
    max_frame_bytes: usize,
    hot_key: bool,
}

fn feedback(state: &State, hot_key: bool) -> Vec<u8> {
    let pressure = state.pressure;
    let (count, bytes) = match () {
        () if hot_key => (8, 64 << 10),
        () if pressure > 0.75 => (16, 256 << 10),
        () => (100, 1 << 20),
    };
    let retry_after_ms = match () {
        () if pressure > 0.9 => 50,
        () if hot_key => 25,
        () => 0,
    };
    let mut out = Vec::new();
    let feedback = Feedback {
        recommended_batch_count: count,
        recommended_batch_bytes: bytes,
        pressure,
        retry_after_ms,
        max_frame_bytes: state.options.limits.max_frame_bytes,
        hot_key,
    };
    write_json(&mut out, &feedback);
    out
}

pub(super) fn single_reply(state: &State, receipt: &Appended) -> Reply {
    let mut out = Vec::with_capacity(512);
    write_receipt(&mut out, receipt, &feedback(state, receipt.hot_key));
    Reply::bytes(JSON, out)
}

pub(super) fn batch_reply(state: &State, receipts: &[Appended]) -> Reply {
    let any_hot = receipts.iter().any(|receipt| receipt.hot_key);
    let (normal, overall) = (feedback(state, false), feedback(state, any_hot));
    let mut out = Vec::with_capacity((receipts.len() + 1) * (180 + normal.len()));
    out.extend_from_slice(br#"{"results":["#);
    for (index, receipt) in receipts.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        let advice = if receipt.hot_key { &overall } else { &normal };
        write_receipt(&mut out, receipt, advice);
    }
    out.extend_from_slice(br#"],"feedback":"#);
    out.extend_from_slice(&overall);
    out.push(b'}');
    Reply::bytes(JSON, out)
}

fn write_receipt(out: &mut Vec<u8>, receipt: &Appended, feedback: &[u8]) {
    out.extend_from_slice(br#"{"message_id":""#);
    write_uuid(out, receipt.message_id);
    out.extend_from_slice(br#"","cursor":""#);
    out.extend_from_slice(receipt.cursor.as_bytes());
    out.extend_from_slice(br#"","deduplicated":"#);
    write_json(out, &receipt.deduplicated);
    out.extend_from_slice(br#","durability":"majority_committed","feedback":"#);
    out.extend_from_slice(feedback);
    out.push(b'}');
}
