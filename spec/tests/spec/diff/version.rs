//! The built-in contract's version keeps up with its changes.

use std::io::ErrorKind::NotFound;

use whitewater_spec::diff::{Format, diff};
use whitewater_spec::{BUILTIN_FILES, Contract, MANIFEST, Source, load_with};

/// Begins each file of the baseline. No line of JSON can begin so.
const MARK: &str = "\n=== ";

/// A contract's files as one text, one line each, since their changes are read in `git diff`.
fn pack<'a>(files: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let line = |text: &str| text.lines().map(str::trim).collect::<String>();
    files
        .map(|(name, text)| format!("{MARK}{name} {}", line(text)))
        .collect()
}

fn unpack(packed: &str) -> Contract {
    let open = |wanted: &str| {
        let mut files = packed
            .split(MARK)
            .skip(1)
            .filter_map(|file| file.split_once(' '));
        let (name, text) = files.find(|(name, _)| *name == wanted).ok_or(NotFound)?;
        Ok(Source {
            path: name.into(),
            text: text.into(),
        })
    };
    load_with(&open(MANIFEST).unwrap(), open).unwrap()
}

fn check_version(baseline: &Contract, current: &Contract) -> Result<(), String> {
    let changes = diff(baseline, current);
    match changes.bump().is_met(&baseline.version, &current.version) {
        true => Ok(()),
        false => Err(format!(
            "{}The version is {}. Set it to {} in {}.",
            changes.report(Format::Text),
            current.version,
            changes.bump().apply(&baseline.version),
            current.version_place,
        )),
    }
}

/// The baseline is a snapshot, which can be accepted only once the version is right.
#[test]
fn the_version_has_the_bump_that_the_diff_calls_for() {
    let current = whitewater_spec::builtin().unwrap();
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/spec/diff/snapshots/spec__diff__version__baseline.snap"
    );
    // Without the file, the assertion below fails.
    if let Ok(baseline) = std::fs::read_to_string(path) {
        check_version(&unpack(&baseline), &current).unwrap_or_else(|report| panic!("{report}"));
    }
    let packed = pack(BUILTIN_FILES.iter().copied());
    insta::assert_snapshot!("baseline", format!("version {}{packed}", current.version));
}

#[test]
fn a_change_without_its_bump_is_caught() {
    let baseline = unpack(&pack(BUILTIN_FILES.iter().copied()));
    let mut current = whitewater_spec::builtin().unwrap();
    assert_eq!(check_version(&baseline, &current), Ok(()));

    current.operations[0].path.push_str("/moved");
    current.version.minor += 1;
    let report = check_version(&baseline, &current).unwrap_err();
    assert!(
        report.contains(&format!("Set it to {}.0.0 in", baseline.version.major + 1)),
        "{report}"
    );
    current.version.major += 1;
    assert_eq!(check_version(&baseline, &current), Ok(()));
}
