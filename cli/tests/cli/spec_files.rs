//! `ww spec check`, `gen` and `sync`.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

const UPSTREAM: &str = r#"{"endpoints": [
  {"op": "ping", "method": "GET", "path": "/ping", "auth": "none", "response": {"up": "bool", "load": "how busy it is"}}
]}"#;

/// The exit status, stdout and stderr.
fn spec(dir: impl AsRef<Path>, arguments: &str) -> (i32, String, String) {
    let mut ww = Command::new(env!("CARGO_BIN_EXE_ww"));
    let output = ww
        .arg("spec")
        .args(arguments.split(' '))
        .current_dir(dir)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code().unwrap(),
        text(output.stdout),
        text(output.stderr),
    )
}

fn transcript(dir: impl AsRef<Path>, arguments: &str) -> String {
    let (status, stdout, stderr) = spec(dir, arguments);
    format!("$ ww spec {arguments}\n{stdout}--- stderr\n{stderr}--- exit {status}\n\n")
}

fn directory_with(name: &str, text: &str) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join(name), text).unwrap();
    dir
}

#[test]
fn check_and_gen_default_to_the_builtin_contract() {
    let (dir, builtin) = (
        tempfile::tempdir().unwrap(),
        whitewater_spec::builtin().unwrap(),
    );
    let (status, stdout, stderr) = spec(&dir, "check");
    assert_eq!((status, &*stderr), (0, ""));
    assert!(
        stdout.contains(&format!(
            "is valid: {} operations",
            builtin.operations.len()
        )),
        "{stdout}"
    );
    assert!(spec(&dir, "gen") == (0, whitewater_codegen::rust(&builtin), String::new()));
}

#[test]
fn mistakes_are_a_finding_for_check_and_stop_gen() {
    let contract = r#"{"format": 1, "name": "t", "version": "1.0.0", "protocol_major": 1,
  "types": {"A": {"type": "strng"}, "B": {"fields": {}, "stict": true}}}"#;
    let dir = directory_with("contract.json", contract);
    insta::assert_snapshot!(
        ["check contract.json", "gen contract.json"]
            .map(|line| transcript(&dir, line))
            .concat()
    );
    let (status, _, stderr) = spec(&dir, "check missing.json");
    assert_eq!(status, 2);
    assert!(
        stderr.starts_with("error: missing.json:1:1: cannot read"),
        "{stderr}"
    );
}

#[test]
fn what_has_no_type_is_listed_on_stderr() {
    let dir = directory_with("endpoints.json", UPSTREAM);
    let listed = "endpoints.json:2:95: ping.response.load has no type: \"how busy it is\"\n";
    let (status, stdout, stderr) = spec(&dir, "gen endpoints.json");
    assert_eq!((status, &*stderr), (0, listed));
    assert!(stdout.contains("pub load: Option<rt::Json>,"));
    let (status, _, stderr) = spec(&dir, "check endpoints.json");
    assert_eq!((status, &*stderr), (0, listed));
}

#[test]
fn a_contract_is_begun_and_then_follows_upstream() {
    let dir = directory_with("endpoints.json", UPSTREAM);
    let run = |lines: &[&str]| {
        lines
            .iter()
            .map(|line| transcript(&dir, line))
            .collect::<String>()
    };
    let mut log = run(&["sync .", "sync . --spec spec/contract", "sync . --check"]);
    let newer = UPSTREAM.replace(r#""up": "bool""#, r#""up": "string", "since": "i64ns""#);
    fs::write(dir.path().join("endpoints.json"), newer).unwrap();
    log += &run(&["sync . --check", "sync ."]);
    log += &transcript(dir.path().join("spec"), "sync .. --check");
    log += &fs::read_to_string(dir.path().join("spec/contract/contract.json")).unwrap();
    insta::assert_snapshot!(log.replace('\\', "/"));
}
