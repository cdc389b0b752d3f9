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
    log += &run(&["sync . --accept"]);
    log += &transcript(dir.path().join("spec"), "sync .. --check");
    log += &fs::read_to_string(dir.path().join("spec/contract/contract.json")).unwrap();
    insta::assert_snapshot!(log.replace('\\', "/"));
}

#[test]
fn gen_can_rest_on_the_runtime_unless_the_contract_extends_ours() {
    let contract = r#"{"format": 1, "name": "t", "version": "1.0.0", "protocol_major": 1, "extends": "whitewater"}"#;
    let dir = directory_with("contract.json", contract);
    let (status, stdout, _) = spec(&dir, "gen --runtime");
    assert!(
        status == 0
            && stdout.contains("use whitewater_runtime")
            && !stdout.contains("whitewater_client")
    );
    assert_eq!(spec(&dir, "gen contract.json --runtime").0, 2);
}

#[test]
fn diff_reads_git_revisions_and_fails_as_it_is_told() {
    let dir = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(dir.path().join(name), text).unwrap();
    let area = r#"{"operations": {"a": {"method": "GET", "path": "/old", "auth": "none", "response": "json", "resend": {"safe": "never", "why": "w"}}}}"#;
    fs::create_dir(dir.path().join("api")).unwrap();
    write(
        "api/contract.json",
        r#"{"format": 1, "name": "t", "version": "1.0.0", "protocol_major": 1, "areas": ["a.json"]}"#,
    );
    write("api/a.json", area);
    for arguments in [
        "init -q",
        "add .",
        "-c user.name=t -c user.email=t@t.test -c commit.gpgsign=false commit -qm first",
    ] {
        let git = Command::new("git")
            .args(arguments.split(' '))
            .current_dir(&dir)
            .output()
            .unwrap();
        assert!(git.status.success(), "{git:?}");
    }
    write("api/a.json", &area.replace("/old", "/new"));
    write(
        "ok.json",
        r#"{"format": 1, "accepted": [{"rule": "path-changed", "subject": "a", "now": "/new", "reason": "Unused."}]}"#,
    );

    for (arguments, status, expected) in [
        ("HEAD api", 1, "now: /new"),
        ("HEAD api/contract.json", 1, "now: /new"),
        ("api HEAD:api", 1, "at: HEAD:api/a.json:1:17"),
        ("HEAD HEAD:api/contract.json", 0, "No changes."),
        ("HEAD api --fail-on source", 0, "1 breaking"),
        ("HEAD api --fail-on source,wire", 1, "1 breaking"),
        ("HEAD api --accepted ok.json", 0, "accepted: Unused."),
        (
            "api HEAD --accepted ok.json",
            1,
            "ok.json:1:28: no finding has",
        ),
        (
            "HEAD:none api",
            2,
            "the revision HEAD has no contract at none",
        ),
        ("nowhere api", 2, "nowhere:1:1: cannot read"),
    ] {
        let (found, stdout, stderr) = spec(&dir, &format!("diff {arguments}"));
        assert!(
            found == status && format!("{stdout}{stderr}").contains(expected),
            "{arguments}: {found}\n{stdout}{stderr}"
        );
    }
}
