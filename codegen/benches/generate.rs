//! Times the generator and the diff: `cargo bench -p whitewater-codegen`.
//!
//! With `--profile dev` it times them unoptimised, as a build script runs them.

use std::collections::HashMap;
use std::error::Error;
use std::hint::black_box;
use std::io::ErrorKind::NotFound;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use whitewater_codegen::{Target, rust};
use whitewater_spec::diff::{Format, diff};
use whitewater_spec::{BUILTIN_FILES, Contract, MANIFEST, Mistakes, Source, builtin, load_with};

const RUNS: usize = 31;

/// A contract's files, by name.
struct Files(HashMap<String, String>);

impl Files {
    /// The built-in contract so many times over, each copy under names and routes of its own.
    fn copies(count: usize) -> Result<Self, Box<dyn Error>> {
        let (mut files, original) = (HashMap::new(), builtin()?);
        for prefix in (0..count).map(|copy| format!("c{copy}")) {
            for (name, text) in BUILTIN_FILES.iter().filter(|file| file.0 != MANIFEST) {
                let area = copy_of(serde_json::from_str(text)?, &prefix, &original);
                files.insert(format!("{prefix}{name}"), area.to_string());
            }
        }
        let mut areas = Vec::from_iter(files.keys());
        areas.sort();
        let manifest = json!({"format": 1, "name": "copies", "version": "1.0.0", "protocol_major": 1, "areas": areas});
        files.insert(MANIFEST.into(), manifest.to_string());
        Ok(Self(files))
    }

    /// The same with every `u64` narrowed, so that the findings grow with the contract.
    fn narrowed(&self) -> Self {
        let files = self.0.iter();
        let files = files.map(|(name, text)| (name.clone(), text.replace("\"u64\"", "\"u32\"")));
        Self(files.collect())
    }

    fn load(&self) -> Result<Contract, Mistakes> {
        let source = |name: &str, text: &String| Source {
            path: name.into(),
            text: text.clone(),
        };
        load_with(&source(MANIFEST, &self.0[MANIFEST]), |name| {
            Ok(source(name, self.0.get(name).ok_or(NotFound)?))
        })
    }
}

fn copy_of(mut area: Value, prefix: &str, original: &Contract) -> Value {
    let renamed = |section: &str, name: &str| match original.errors.get_index_of(name) {
        // A `Value` sorts its keys, and errors must keep their order.
        Some(index) if section == "errors" => format!("{prefix}e{index:03}{name}"),
        _ => format!("{prefix}{name}"),
    };
    rename_uses(&mut area, "", &renamed);
    for section in ["limits", "types", "operations", "errors"] {
        if let Some(Value::Object(items)) = area.get_mut(section) {
            let own = std::mem::take(items).into_iter();
            items.extend(own.map(|(name, item)| (renamed(section, &name), item)));
        }
    }
    area
}

fn rename_uses(value: &mut Value, key: &str, renamed: &dyn Fn(&str, &str) -> String) {
    match (value, key) {
        (Value::Object(entries), _) => {
            // A rule for all operations would hide the rules of the next copy.
            if key == "match" {
                entries.entry("operations").or_insert(json!(["*"]));
            }
            for (key, value) in entries {
                rename_uses(value, key, renamed);
            }
        }
        (Value::Array(items), _) => items
            .iter_mut()
            .for_each(|item| rename_uses(item, key, renamed)),
        (Value::String(path), "path") => *path = format!("/{}", renamed(key, path)),
        (
            Value::String(name),
            "min" | "max" | "max_body_bytes" | "max_reply_bytes" | "errors" | "operations",
        ) => {
            *name = renamed(key, name);
        }
        // A type expression names one type at most, and only those begin with a capital.
        (Value::String(ty), "type" | "response" | "returns" | "rest" | "include") => {
            if let Some(name) = ty.find(char::is_uppercase) {
                ty.insert_str(name, &renamed(key, ""));
            }
        }
        _ => {}
    }
}

/// Loads both contracts, generates the new one, and reports the changes. Gives how many there are.
fn review([old, new]: &[Files; 2]) -> Result<usize, Mistakes> {
    let (old, new) = (old.load()?, new.load()?);
    let changes = diff(&old, &new);
    black_box((
        Target::Client.unformatted_rust(&new),
        changes.report(Format::Text),
    ));
    Ok(changes.findings.len())
}

/// The fastest and the median time of each job. The jobs take turns, so that load hits all alike.
fn measure<const N: usize>(
    jobs: [&dyn Fn() -> Result<usize, Mistakes>; N],
) -> Result<[[Duration; 2]; N], Mistakes> {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..RUNS {
        for (job, times) in jobs.iter().zip(&mut times) {
            let start = Instant::now();
            black_box(job()?);
            times.push(start.elapsed());
        }
    }
    Ok(times.map(|mut times| {
        times.sort();
        [times[0], times[RUNS / 2]]
    }))
}

fn main() -> Result<(), Box<dyn Error>> {
    let generate = || Ok(Target::Client.unformatted_rust(&builtin()?).len());
    let format = || Ok(rust(&builtin()?).lines().count());
    let pair = |count| Files::copies(count).map(|wide| [wide.narrowed(), wide]);
    let (small, large) = (pair(1)?, pair(10)?);
    let [whole, formatted, once, tenfold] =
        measure([&generate, &format, &|| review(&small), &|| review(&large)])?;

    let row = |[fastest, median]: [Duration; 2], what: String| {
        println!("{fastest:>9.1?} {median:>9.1?}  {what}");
    };
    println!("  fastest    median  of {RUNS} runs");
    row(
        whole,
        "load, check and generate, as a build script does".into(),
    );
    row(
        formatted,
        format!("the same, formatted ({} lines)", format()?),
    );
    for (times, size, files) in [(once, 1, &small), (tenfold, 10, &large)] {
        let what = format!("generate and diff at {size}x ({} findings)", review(files)?);
        row(times, what);
    }
    let [fastest, median] = [0, 1].map(|at| tenfold[at].div_duration_f64(once[at]));
    println!("{fastest:>9.1} {median:>9.1}  ratio of those two");
    Ok(())
}
