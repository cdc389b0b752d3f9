//! Cut and altered JSON replies, fed to the generated types of every operation.

use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};
use whitewater_client::runtime::{Operation, OperationVisitor};
use whitewater_client::wire;

use crate::plan::{pick, seeded_rng};

const CASES: usize = 300;

/// Decodes a reply, and gives what the types made of it.
type Decode = fn(&[u8]) -> serde_json::Result<Value>;

struct Decoder;

impl OperationVisitor for Decoder {
    type Output = Decode;

    fn visit<O: Operation>(self) -> Decode {
        |body| serde_json::to_value(serde_json::from_slice::<O::Response>(body)?)
    }
}

fn for_each_reply(check: impl Fn(&str, Decode, &Value)) {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/operations");
    for operation in wire::OPERATIONS {
        let sample = std::fs::read(samples.join(format!("{}.json", operation.id))).unwrap();
        let sample: Value = serde_json::from_slice(&sample).unwrap();
        let decode = wire::visit_operation(operation.id, Decoder).unwrap();
        check(operation.id, decode, &sample["response"]);
    }
}

/// An altered reply may still be valid. It must then cost memory in step with its length, whatever
/// numbers it holds, and mean the same when it is written and read again.
fn is_refused(id: &str, decode: Decode, body: &[u8]) -> bool {
    let (mut outcome, shown) = (None, String::from_utf8_lossy(body));
    let peak = allocation_counter::measure(|| outcome = decode(body).ok()).bytes_max;
    let allowed = 16 * 1024 + 200 * body.len() as u64;
    assert!(peak <= allowed, "{id} took {peak} bytes for {shown}");
    let Some(decoded) = outcome else { return true };
    let again = decode(decoded.to_string().as_bytes());
    assert_eq!(again.ok(), Some(decoded), "{id}: {shown}");
    false
}

#[test]
fn a_reply_cut_anywhere_is_refused() {
    for_each_reply(|id, decode, reply| {
        let body = reply.to_string().into_bytes();
        decode(&body).unwrap();
        for length in 0..body.len() {
            assert!(is_refused(id, decode, &body[..length]), "{id}: {length}");
        }
    });
}

#[test]
fn altered_bytes_never_panic_or_size_an_allocation() {
    for_each_reply(|id, decode, reply| {
        let (rng, original) = (&mut seeded_rng(1, id), reply.to_string().into_bytes());
        let refusals = (0..CASES).filter(|_| {
            let mut body = original.clone();
            for _ in 0..rng.usize(1..=3) {
                let at = rng.usize(..body.len());
                match rng.u8(..4) {
                    0 => body[at] = rng.u8(..),
                    1 => body[at] = pick(rng, *b"\"\\{}[]:,-.=e09"),
                    2 => drop(body.remove(at)),
                    _ => body.insert(at, body[at]),
                }
            }
            is_refused(id, decode, &body)
        });
        assert!(refusals.count() > 0, "{id}");
    });
}

#[test]
fn hostile_values_never_panic_or_size_an_allocation() {
    let hostile = [
        json!(null),
        json!(true),
        json!(-1),
        json!(i64::MIN),
        json!(u64::MAX),
        json!(4_000_000_000_u64),
        json!(1e300),
        json!(""),
        json!("="),
        json!("-9223372036854775809"),
        json!("é\u{0}😀"),
        json!("é".repeat(300)),
        json!([]),
        json!({}),
        json!({"kind": "unheard_of"}),
        (0..200).fold(json!(0), |inner, _| json!([inner])),
    ];
    for_each_reply(|id, decode, reply| {
        let rng = &mut seeded_rng(2, id);
        let refusals = (0..CASES).filter(|_| {
            let mut reply = reply.clone();
            *somewhere_in(&mut reply, rng) = hostile[rng.usize(..hostile.len())].clone();
            is_refused(id, decode, reply.to_string().as_bytes())
        });
        assert!(refusals.count() > 0, "{id}");
    });
}

fn somewhere_in<'a>(value: &'a mut Value, rng: &mut Rng) -> &'a mut Value {
    let parts = match value {
        Value::Object(fields) => fields.len(),
        Value::Array(items) => items.len(),
        _ => 0,
    };
    if parts == 0 || rng.u8(..8) == 0 {
        return value;
    }
    let index = rng.usize(..parts);
    let part = match value {
        Value::Object(fields) => fields.values_mut().nth(index).unwrap(),
        items => &mut items[index],
    };
    somewhere_in(part, rng)
}
