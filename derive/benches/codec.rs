//! What a derived codec costs beside calling serde_json directly.
//!
//! `cargo bench -p whitewater-derive`. It exits with 1 if the target is missed.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use renamed::codec::Codecs;
use renamed::{Bytes, WwCodec};
use serde::{Deserialize, Serialize};

const MOST_RATIO: f64 = 1.05;
const SAMPLES: usize = 2_000;
/// A sample handles about this much JSON: far above the clock's grain, far below a time slice.
const SAMPLE_BYTES: usize = 100_000;

#[derive(Debug, PartialEq, Serialize, Deserialize, WwCodec)]
#[ww(crate = renamed)]
struct Order {
    #[ww(key)]
    id: String,
    #[ww(index)]
    customer: String,
    total: i64,
    paid: bool,
    lines: Vec<Line>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Line {
    product: String,
    quantity: u32,
    weight: f64,
    note: Option<String>,
}

fn order(lines: u32) -> Order {
    let line = |n: u32| Line {
        product: format!("product-{n:06}"),
        quantity: n % 17,
        weight: f64::from(n) * 0.37,
        note: n.is_multiple_of(3).then(|| "leave with a neighbour".into()),
    };
    Order {
        id: "order-000042".into(),
        customer: "customer-0007".into(),
        total: 129_950,
        paid: true,
        lines: (0..lines).map(line).collect(),
    }
}

#[inline(never)]
fn sample(calls: usize, mut work: impl FnMut()) -> Duration {
    let start = Instant::now();
    (0..calls).for_each(|_| work());
    start.elapsed()
}

/// Prints the medians of samples that take turns, so that a noisy moment hits both alike, and
/// returns their ratio.
fn compare(what: &str, bytes: usize, mut direct: impl FnMut(), mut derived: impl FnMut()) -> f64 {
    let calls = SAMPLE_BYTES.div_ceil(bytes);
    let both = |_| (sample(calls, &mut direct), sample(calls, &mut derived));
    let samples: (Vec<_>, Vec<_>) = (0..SAMPLES).map(both).unzip();
    let [direct, derived] = [samples.0, samples.1].map(|mut times| {
        times.sort();
        times[SAMPLES / 2].as_secs_f64() * 1e9 / calls as f64
    });
    let ratio = derived / direct;
    println!(
        "{what} {bytes:>6} bytes: serde_json {direct:>9.1} ns, derived {derived:>9.1} ns, ratio {ratio:.3}"
    );
    ratio
}

fn main() -> ExitCode {
    // As a Feed or a Store holds it, behind a pointer.
    let codecs = Codecs::<String, Order>::inferred();
    let codec = black_box(codecs.value());
    let mut worst = 0.0_f64;
    for order in [0, 10, 1_000].map(order) {
        let payload = Bytes::from(serde_json::to_vec(&order).unwrap());
        let (mut theirs, mut ours) = (Vec::new(), Vec::new());
        let encode = compare(
            "encode",
            payload.len(),
            || {
                theirs.clear();
                serde_json::to_writer(black_box(&mut theirs), black_box(&order)).unwrap();
            },
            || {
                ours.clear();
                codec.encode(black_box(&order), &mut ours).unwrap();
            },
        );
        assert_eq!(ours, theirs);
        // Both are handed a payload as a reply's parser gives it.
        let received = || black_box(payload.clone());
        let decode = compare(
            "decode",
            payload.len(),
            || {
                drop(black_box(
                    serde_json::from_slice::<Order>(&received()).unwrap(),
                ))
            },
            || drop(black_box(codec.decode(received()).unwrap())),
        );
        worst = worst.max(encode).max(decode);
    }
    println!("worst ratio: {worst:.3} (target: at most {MOST_RATIO})");
    ExitCode::from(u8::from(worst > MOST_RATIO))
}
