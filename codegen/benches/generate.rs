//! Times loading and generating: `cargo bench -p whitewater-codegen`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use whitewater_spec::{Contract, Mistakes};

fn median<T>(runs: usize, mut work: impl FnMut() -> T) -> Duration {
    let time = |_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed()
    };
    let mut times: Vec<_> = (0..runs).map(time).collect();
    times.sort();
    times[runs / 2]
}

fn report(
    label: &str,
    runs: usize,
    load: impl Fn() -> Result<Contract, Mistakes>,
) -> Result<(), Mistakes> {
    let contract = load()?;
    let lines = whitewater_codegen::rust(&contract).lines().count();
    let loading = median(runs, &load);
    let generating = median(runs, || whitewater_codegen::rust(&contract));
    println!("{label}: load {loading:.1?}, generate {generating:.1?}, {lines} lines");
    Ok(())
}

/// A contract of `count` operations, each with a type of its own.
fn synthetic(count: usize) -> String {
    let each = |item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(",");
    let types = each(&|i| {
        format!(r#""T{i}": {{"fields": {{"a": {{"type": "uuid"}}, "b": {{"type": "list<u8>"}}}}}}"#)
    });
    let operations = each(&|i| {
        format!(
            r#""o{i}": {{"method": "POST", "path": "/{i}", "auth": "read", "request": {{"include": ["T{i}"]}},
                "response": "T{i}", "resend": {{"safe": "never", "why": ""}}}}"#
        )
    });
    format!(
        r#"{{"format": 1, "name": "n", "version": "1.0.0", "protocol_major": 1,
            "types": {{{types}}}, "operations": {{{operations}}}}}"#
    )
}

fn main() -> Result<(), Mistakes> {
    report("built-in contract", 21, whitewater_spec::builtin)?;
    for count in [100, 400, 1600] {
        let text = synthetic(count);
        report(&format!("{count} operations"), 3, || {
            whitewater_spec::parse("synthetic.json", &text)
        })?;
    }
    Ok(())
}
