//! Syncing a contract with upstream's file.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;
use whitewater_spec::model::Safety;
use whitewater_spec::sync::{LOCK_FILE, Lock, Mode, Note, Report, SyncError, sync};
use whitewater_spec::{Source, load};

use crate::support::{endpoint, upstream_files};

const MANIFEST: &str = r#"{
    "format": 1, "name": "t", "version": "1.2.3", "protocol_major": 1,
    "areas": ["jobs.json"]
}"#;

const JOBS: &str = r#"{
	"types": {
		"Job": {"fields": {"id": {"type": "uuid"}, "state": {"type": "State"}}},
		"State": {"values": {"new": "", "done": ""}}
	},
	"operations": {
		"job.get": {
			"method": "POST", "path": "/job.get", "auth": "admin",
			"request": {
				"fields": {
					"limit": {"type": "u32", "default": 5, "bounds": {"max": 9, "server": "clamps"}}
				}
			},
			"response": "Job",
			"resend": {"safe": "read_only", "why": "w"}
		}
	},
	"errors": {
		"busy": {"class": "contended", "match": [{"status": [409]}]}
	}
}
"#;

/// Upstream's side of `JOBS`.
fn agreeing() -> Value {
    let get = json!({"request": {"limit": "u64? (default 5, max 9)"}, "response": "Task", "errors": ["conflict(409)"]});
    json!({"common_types": {"Task": {"id": "uuid", "state": "new|done"}}, "endpoints": [endpoint("job.get", get)]})
}

/// Upstream's side after a change to the value at each JSON pointer. Null removes it.
fn changed(changes: &Value) -> Value {
    let mut file = agreeing();
    for (pointer, value) in changes.as_object().unwrap() {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        match (file.pointer_mut(parent).unwrap(), value) {
            (Value::Array(items), _) => items.push(value.clone()),
            (Value::Object(map), Value::Null) => drop(map.remove(key)),
            (parent, _) => parent[key] = value.clone(),
        }
    }
    file
}

fn lock_of(file: &Value) -> Lock {
    Lock::of(&Source {
        path: "endpoints.json".into(),
        text: file.to_string(),
    })
    .unwrap()
}

struct Fixture(TempDir);

impl Fixture {
    fn with_files(files: &[(&str, &str)]) -> Self {
        let fixture = Self(tempfile::tempdir().unwrap());
        fs::create_dir(fixture.dir()).unwrap();
        for (name, text) in files {
            fs::write(fixture.dir().join(name), text).unwrap();
        }
        fixture
    }

    fn new(jobs: &str) -> Self {
        let lock = lock_of(&agreeing()).text();
        Self::with_files(&[
            ("contract.json", MANIFEST),
            ("jobs.json", jobs),
            (LOCK_FILE, &lock),
        ])
    }

    fn dir(&self) -> PathBuf {
        self.0.path().join("ours")
    }

    fn files(&self) -> BTreeMap<String, String> {
        let entries = fs::read_dir(self.dir()).unwrap().map(Result::unwrap);
        entries
            .filter(|entry| entry.path().is_file())
            .map(|e| {
                (
                    e.file_name().into_string().unwrap(),
                    fs::read_to_string(e.path()).unwrap(),
                )
            })
            .collect()
    }

    fn upstream(&self, file: &Value) -> PathBuf {
        let path = self.0.path().join("endpoints.json");
        fs::write(&path, format!("{file:#}")).unwrap();
        path
    }

    fn sync(&self, changes: Value) -> Report {
        self.sync_file(&self.upstream(&changed(&changes)))
    }

    /// Syncs, and asserts what holds for every sync: a check foresees it and writes nothing, it
    /// only inserts text, and a second one changes nothing and finds no new difference.
    fn sync_file(&self, upstream: &Path) -> Report {
        let before = self.files();
        let checked = sync(upstream, self.dir(), Mode::Check).unwrap();
        assert_eq!(self.files(), before);
        let report = sync(upstream, self.dir(), Mode::Write).unwrap();
        assert_eq!(
            (&checked.added, &checked.version),
            (&report.added, &report.version)
        );

        let after = self.files();
        for (name, mut old) in before {
            if let Some((from, to)) = &report.version {
                old = old.replacen(&format!("\"{from}\""), &format!("\"{to}\""), 1);
            }
            let mut new = after[&name].chars();
            assert!(
                old.chars().all(|old| new.any(|new| new == old)),
                "{name} lost text"
            );
        }
        let again = sync(upstream, self.dir(), Mode::Write).unwrap();
        assert!(again.files.is_empty() && again.version.is_none(), "{again}");
        assert_eq!(
            subjects(&again.differences),
            subjects(&report.differences),
            "{again}"
        );
        assert_eq!(self.files(), after);
        report
    }
}

fn subjects(notes: &[Note]) -> Vec<&str> {
    notes.iter().map(|note| note.subject.as_str()).collect()
}

fn version(report: &Report) -> String {
    report.version.as_ref().unwrap().1.to_string()
}

#[test]
fn a_contract_that_agrees_is_clean() {
    let report = Fixture::new(JOBS).sync(json!({}));
    assert!(report.is_clean());
    assert_eq!(report.to_string(), "The contract is up to date.\n");
}

#[test]
fn additions_follow_the_layout_of_the_file() {
    let changes = json!({
        "/endpoints/0/request/fast": "bool? (default false; THEIR WORDS)",
        "/endpoints/0/path": "/job.get?trace=<uuid>",
        "/common_types/Task/size": "u64",
        "/common_types/Task/state": "new|done|lost",
    });
    let added = |what| format!(r#""doc": "Not described yet.", "older_servers": "They {what}."}}"#);
    let (sent, received) = (added("do not know it"), added("leave it out"));
    let expected = JOBS
        .replace(r#""State"}"#, &format!(r#""State"}}, "size": {{"type": "u64", "optional": true, {received}"#))
        .replace(r#""done": """#, r#""done": "", "lost": "Not described yet.""#)
        .replace(r#""clamps"}}"#, &format!("\"clamps\"}}}},\n\t\t\t\t\t\"fast\": {{\"type\": \"bool\", \"default\": false, {sent}"))
        .replace(r#""w"}"#, &format!("\"w\"}},\n\t\t\t\"query\": {{\n\t\t\t\t\"trace\": {{\"type\": \"uuid\", \"optional\": true, {sent}\n\t\t\t}}"));
    let as_windows_saves = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for (old, new) in [
        (JOBS.to_owned(), expected.clone()),
        (as_windows_saves(JOBS), as_windows_saves(&expected)),
    ] {
        let fixture = Fixture::new(&old);
        assert_eq!(version(&fixture.sync(changes.clone())), "1.3.0");
        assert_eq!(fixture.files()["jobs.json"], new);
        assert_eq!(
            fixture.files()["contract.json"],
            MANIFEST.replace("1.2.3", "1.3.0")
        );
    }
}

#[test]
fn a_new_operation_joins_its_kin_is_never_resent_and_has_none_of_upstreams_words() {
    let list = json!({
        "method": "GET", "notes": "THEIR WORDS", "errors": ["conflict(409) code=job.gone: THEIR WORDS"],
        "response": {"tasks": "Task[] (THEIR WORDS)", "state": "State", "hint": "THEIR WORDS"},
    });
    let fixture = Fixture::new(JOBS);
    let report = fixture.sync(json!({
        "/endpoints/1": endpoint("job.list", list),
        "/endpoints/2": endpoint("ping", json!({"request": "THEIR WORDS"})),
        "/common_types/State": {"up": "bool"},
    }));
    assert!(fixture.files().values().all(|text| !text.contains("THEIR")));
    assert_eq!(
        subjects(&report.added),
        ["job_gone", "job.list", "State2", "ping"]
    );
    let expected = [
        "job_gone",
        "job.list",
        "job.list response.hint",
        "State2",
        "ping",
        "ping request",
        "ping response",
        "docs",
    ];
    assert_eq!(subjects(&report.follow_ups), expected);

    let contract = load(fixture.dir()).unwrap();
    let (list, ping) = (
        &contract.operations["job.list"],
        &contract.operations["ping"],
    );
    assert!(list.place.file.ends_with("jobs.json") && ping.place.file.ends_with("contract.json"));
    assert_eq!([list.resend.safe, ping.resend.safe], [Safety::Never; 2]);
    let types: Vec<_> = list
        .response
        .held_types()
        .iter()
        .map(ToString::to_string)
        .collect();
    assert_eq!(types, ["json", "State2", "list<Job>"]);
    let errors: Vec<_> = contract
        .errors
        .values()
        .map(|e| format!("{} {}", e.name, e.class))
        .collect();
    assert_eq!(errors, ["job_gone contended", "busy contended"]);
}

#[test]
fn a_required_request_field_is_a_major_version() {
    let report = Fixture::new(JOBS).sync(json!({"/endpoints/0/request/owner": "name"}));
    assert_eq!(version(&report), "2.0.0");
    assert_eq!(report.follow_ups[0].subject, "job.get request.owner");
}

#[test]
fn a_strict_request_gains_no_field_that_is_always_sent() {
    let fixture = Fixture::new(&JOBS.replace("\"request\": {", "\"request\": {\"strict\": true,"));
    fixture.sync(json!({"/endpoints/0/request/fast": "bool (default false)"}));
    assert!(
        fixture.files()["jobs.json"]
            .contains(r#""fast": {"type": "bool", "optional": true, "doc""#)
    );
}

#[test]
fn other_changes_are_listed_and_never_made() {
    for (pointer, value, subject, text) in [
        (
            "/endpoints/0/path",
            json!("/job"),
            "job.get path",
            "upstream has /job, and the contract /job.get",
        ),
        ("/endpoints/0/method", json!("PUT"), "job.get method", "PUT"),
        ("/endpoints/0/auth", json!("none"), "job.get auth", "none"),
        (
            "/endpoints/0/op",
            json!("job.fetch"),
            "job.get op",
            "job.fetch",
        ),
        (
            "/endpoints",
            json!([]),
            "job.get",
            "does not list this operation",
        ),
        (
            "/version",
            json!("2.0.0"),
            "protocol_major",
            "upstream has 2",
        ),
        (
            "/endpoints/0/response",
            json!("Task[]"),
            "job.get response",
            "list<Task>",
        ),
        (
            "/endpoints/0/request",
            json!(null),
            "job.get request.limit",
            "does not list this field",
        ),
        (
            "/endpoints/0/request/limit",
            json!("u64 (max 9)"),
            "job.get request.limit",
            "upstream does not",
        ),
        (
            "/endpoints/0/request/limit",
            json!("u64 (default 6)"),
            "job.get request.limit",
            "the default 6",
        ),
        (
            "/endpoints/0/request/limit",
            json!("u64? (max 8)"),
            "job.get request.limit",
            "the max 8",
        ),
        (
            "/common_types/Task/id",
            json!(null),
            "job.get response.id",
            "does not list this field",
        ),
        (
            "/common_types/Task/id",
            json!("u64"),
            "job.get response.id",
            "the type u64",
        ),
        (
            "/common_types/Task/id",
            json!("uuid|null"),
            "job.get response.id",
            "the contract does not",
        ),
        (
            "/endpoints/1",
            endpoint("job", json!({})),
            "job",
            "the Rust name `Job`",
        ),
    ] {
        let report = Fixture::new(JOBS).sync(json!({pointer: value}));
        assert!(report.files.is_empty() && !report.is_clean(), "{pointer}");
        assert_eq!(subjects(&report.differences), [subject], "{report}");
        assert!(report.differences[0].text.contains(text), "{report}");
    }
}

#[test]
fn recorded_disagreements_stand() {
    let ignores = r#""upstream_ignores": {"response.size": "w", "response.state.lost": "w", "errors.gone": "w", "path": "w"}, "disagreement": "w", "method""#;
    let jobs = JOBS
        .replace(r#""uuid""#, r#""uuid", "disagreement": "w""#)
        .replace("\"method\"", ignores);
    let fixture = Fixture::new(&jobs);
    // The second operation shares the type, and does not ignore the field itself.
    fixture.sync(json!({"/endpoints/1": endpoint("job.peek", json!({"response": "Task"}))}));
    let report = fixture.sync(json!({
        "/endpoints/1": endpoint("job.peek", json!({"response": "Task", "errors": ["refused(400) code=gone"]})),
        "/endpoints/0/auth": "none",
        "/endpoints/0/path": "/moved",
        "/common_types/Task": {"id": "u64", "state": "new|done|lost", "size": "u64"},
    }));
    assert!(
        report.differences.is_empty() && report.files.is_empty(),
        "{report}"
    );
    // What they excuse is still named, until it is accepted.
    assert!(
        subjects(&report.drift).contains(&"Task.id") && !report.is_clean(),
        "{report}"
    );
}

#[test]
fn a_disagreement_does_not_hide_that_upstream_has_dropped_an_operation() {
    let without_it = |record: &str| {
        let jobs = JOBS.replace("\"method\"", &format!("{record}, \"method\""));
        Fixture::new(&jobs).sync(json!({"/endpoints": []}))
    };
    let report = without_it(r#""disagreement": "w""#);
    assert_eq!(subjects(&report.differences), ["job.get"]);
    assert_eq!(
        without_it(r#""upstream_ignores": {"op": "w"}"#).differences,
        []
    );
}

#[test]
fn a_field_goes_once_into_an_included_struct() {
    let fixture = Fixture::new(&JOBS.replace(
        r#""response": "Job""#,
        r#""response": {"include": ["Job"], "fields": {"next": {"type": "Job"}}}"#,
    ));
    let response = json!({"id": "uuid", "state": "new|done", "size": "u64", "next": "Task"});
    let report =
        fixture.sync(json!({"/endpoints/0/response": response, "/common_types/Task/size": "u64"}));
    assert_eq!(subjects(&report.added), ["job.get response.next.size"]);
}

#[test]
fn a_failed_run_leaves_the_files_as_they_were() {
    let clash = JOBS.replace(
        r#""State": {"#,
        r#""Big": {"include": ["Job"], "fields": {"size": {"type": "u8"}}}, "State": {"#,
    );
    let new_field = changed(&json!({"/common_types/Task/size": "u64"}));
    let fails = |fixture: &Fixture, upstream: &Path| {
        let before = fixture.files();
        let error = sync(upstream, fixture.dir(), Mode::Write).unwrap_err();
        assert_eq!(fixture.files(), before);
        error
    };
    let fixture = Fixture::new(&clash);
    assert!(matches!(
        fails(&fixture, &fixture.upstream(&new_field)),
        SyncError::Outcome(_)
    ));
    assert!(matches!(
        fails(&fixture, &fixture.upstream(&json!({"endpoints": [{}]}))),
        SyncError::Input(_)
    ));
    assert!(
        fails(&fixture, &fixture.dir())
            .to_string()
            .contains("not upstream's")
    );

    // The manifest comes first and can be written; the area cannot.
    let fixture = Fixture::new(JOBS);
    let mut permissions = fs::metadata(fixture.dir().join("jobs.json"))
        .unwrap()
        .permissions();
    permissions.set_readonly(true);
    fs::set_permissions(fixture.dir().join("jobs.json"), permissions).unwrap();
    assert!(matches!(
        fails(&fixture, &fixture.upstream(&new_field)),
        SyncError::Write(..)
    ));

    let fixture = Fixture::with_files(&[("notes.txt", "not a contract")]);
    assert!(
        fails(&fixture, &fixture.upstream(&new_field))
            .to_string()
            .contains("neither contract.json")
    );
}

#[test]
fn an_empty_or_absent_directory_begins_a_contract() {
    let fixture = Fixture::with_files(&[(".gitkeep", "")]);
    assert_eq!(fixture.sync(json!({})).version, None);
    let absent = fixture.0.path().join("a/b");
    sync(fixture.0.path(), &absent, Mode::Check).unwrap();
    assert!(!absent.exists());
    sync(fixture.0.path(), &absent, Mode::Write).unwrap();
    assert_eq!(
        fs::read_to_string(absent.join("contract.json")).unwrap(),
        fixture.files()["contract.json"]
    );
    assert_eq!(load(absent).unwrap().operations.len(), 1);
}

#[test]
#[ignore = "needs WHITEWATER_UPSTREAM_SPEC_DIR"]
fn a_contract_begun_from_upstreams_oldest_file_follows_it_to_the_newest() {
    let files = upstream_files();
    let fixture = Fixture::with_files(&[]);
    let steps = files.each_ref().map(|file| {
        let report = fixture.sync_file(file);
        assert!(report.differences.is_empty(), "{report}");
        let contract = load(fixture.dir()).unwrap();
        (contract.operations.len(), contract.version.to_string())
    });
    assert_eq!(
        steps,
        [
            (22, "1.0.0".into()),
            (29, "1.1.0".into()),
            (35, "1.2.0".into())
        ]
    );
    // Going back removes nothing.
    assert!(fixture.sync_file(&files[0]).files.is_empty());
}

#[test]
#[ignore = "needs WHITEWATER_UPSTREAM_SPEC_DIR"]
fn the_builtin_contract_is_clean_against_upstreams_newest_file() {
    let [.., newest] = upstream_files();
    let report = sync(newest, BUILTIN_DIR, Mode::Check).unwrap();
    assert!(report.is_clean(), "{report}");
}

const BUILTIN_DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/contract");

/// The JSON Pointer and the name of every field below `value`.
fn field_pointers(value: &Value, pointer: &str, name: &str, found: &mut Vec<(String, String)>) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                let (pointer, name) = (format!("{pointer}/{key}"), format!("{name}.{key}"));
                field_pointers(field, &pointer, &name, found);
                found.push((pointer, name));
            }
        }
        Value::Array(items) => field_pointers(
            &items[0],
            &format!("{pointer}/0"),
            &format!("{name}[]"),
            found,
        ),
        _ => {}
    }
}

#[test]
#[ignore = "needs WHITEWATER_UPSTREAM_SPEC_DIR"]
fn retyping_or_removing_any_of_upstreams_fields_is_named() {
    let [.., newest] = upstream_files();
    let file: Value = serde_json::from_slice(&fs::read(newest).unwrap()).unwrap();
    let lock = Lock::read(&Source::read(&Path::new(BUILTIN_DIR).join(LOCK_FILE)).unwrap()).unwrap();
    assert_eq!(lock.changes(&lock_of(&file)), []);

    let mut fields = Vec::new();
    for (name, def) in file["common_types"].as_object().unwrap() {
        field_pointers(def, &format!("/common_types/{name}"), name, &mut fields);
    }
    for (index, endpoint) in file["endpoints"].as_array().unwrap().iter().enumerate() {
        for side in ["request", "response"] {
            let name = format!("{} {side}", endpoint["op"].as_str().unwrap());
            field_pointers(
                &endpoint[side],
                &format!("/endpoints/{index}/{side}"),
                &name,
                &mut fields,
            );
        }
    }
    assert!(fields.len() >= 283, "{}", fields.len());
    for (pointer, name) in fields {
        let (mut retyped, mut removed) = (file.clone(), file.clone());
        *retyped.pointer_mut(&pointer).unwrap() = "u16".into();
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        removed
            .pointer_mut(parent)
            .unwrap()
            .as_object_mut()
            .unwrap()
            .remove(key);
        for changed in [retyped, removed] {
            let changes = lock.changes(&lock_of(&changed));
            assert!(
                changes.iter().any(|note| note.subject.starts_with(&name)),
                "{name}: {changes:?}"
            );
        }
    }
}

#[test]
fn every_change_is_named_until_it_is_accepted() {
    for (pointer, value, subject) in [
        (
            "/endpoints/0/errors",
            json!(["conflict(410)"]),
            "job.get errors",
        ),
        ("/endpoints/0/notes", json!("THEIR WORDS"), "job.get notes"),
        (
            "/endpoints/0/request/limit",
            json!("u64? (default 5, max 9; THEIR WORDS)"),
            "job.get request.limit",
        ),
        (
            "/common_types/Task/id",
            json!("a | b{THEIR WORDS}"),
            "Task.id",
        ),
        ("/common_types/Task/size", json!("u64"), "Task.size"),
    ] {
        let fixture = Fixture::new(JOBS);
        let upstream = fixture.upstream(&changed(&json!({pointer: value})));
        fixture.sync_file(&upstream);
        let run = |mode| sync(&upstream, fixture.dir(), mode).unwrap();
        let report = run(Mode::Check);
        assert_eq!(
            (subjects(&report.drift), report.is_clean()),
            (vec![subject], false)
        );
        assert_eq!(run(Mode::Accept).drift, report.drift);
        assert!(run(Mode::Check).is_clean() && !fixture.files()[LOCK_FILE].contains("THEIR"));
    }
}

#[test]
fn a_contract_without_a_lock_is_not_up_to_date() {
    let fixture = Fixture::with_files(&[("contract.json", MANIFEST), ("jobs.json", JOBS)]);
    let upstream = fixture.upstream(&agreeing());
    let is_clean = |mode| sync(&upstream, fixture.dir(), mode).unwrap().is_clean();
    assert_eq!(
        [Mode::Check, Mode::Write, Mode::Check].map(is_clean),
        [false, false, true]
    );
    fs::write(fixture.dir().join(LOCK_FILE), "{}").unwrap();
    let error = sync(&upstream, fixture.dir(), Mode::Write).unwrap_err();
    assert!(error.to_string().contains("not a lock file"), "{error}");
}

#[test]
fn the_lock_file_is_stable_and_blind_to_layout() {
    insta::assert_snapshot!(lock_of(&agreeing()).text());
    let with = |errors, notes| {
        lock_of(&changed(
            &json!({"/endpoints/0/errors": errors, "/endpoints/0/notes": notes}),
        ))
    };
    assert_eq!(
        with(["a(400)", "b(409)"], "one two").changes(&with(["b(409)", "a(400)"], " one\n two")),
        []
    );
}

#[test]
fn a_field_goes_into_the_struct_that_a_batch_shares_or_the_report_says_why_not() {
    let shared = JOBS.replace(
        r#""response": "Job""#,
        r#""response": {"include": ["Job"]}"#,
    );
    let task = json!({"id": "uuid", "state": "new|done", "size": "u64"});
    let job_fields = |fixture: &Fixture| {
        load(fixture.dir()).unwrap().types["Job"].shape.structs()[0]
            .fields
            .len()
    };

    let fixture = Fixture::new(&shared);
    let report = fixture.sync(json!({"/endpoints/0/response": task}));
    assert!(
        job_fields(&fixture) == 3 && report.to_string().contains("it is put in the shared Job"),
        "{report}"
    );

    let fixture = Fixture::new(&shared);
    let batch = endpoint("job.all", json!({"response": "Task[]"}));
    fixture.sync(json!({"/endpoints/1": batch}));
    let report = fixture.sync(json!({"/endpoints/0/response": task, "/endpoints/1": batch}));
    assert!(
        job_fields(&fixture) == 2
            && report
                .to_string()
                .contains("another user of that struct without it"),
        "{report}"
    );
}

#[test]
fn a_new_operation_reuses_types_and_comes_with_drafts() {
    let fixture = Fixture::new(JOBS);
    let put = json!({
        "path": "/jobs/{id}", "request": {"others": "Job[] (THEIR WORDS)", "was": "done|new"},
        "response": {"state": "new|done", "id": "uuid"},
    });
    let purge = json!({"headers": {"X-Why": "string?"}, "request": "uuid[]", "response": "empty"});
    let report = fixture.sync(json!({"/endpoints/1": endpoint("job.put", put), "/endpoints/2": endpoint("job/purge", purge)}));
    assert_eq!(subjects(&report.added), ["job.put", "job/purge"]);

    let contract = load(fixture.dir()).unwrap();
    let types = |id: &str| {
        let operation = &contract.operations[id];
        let types = operation
            .inputs()
            .map(|field| &field.ty)
            .chain(operation.response.held_types());
        Vec::from_iter(types.map(ToString::to_string)).join(" ")
    };
    assert_eq!(types("job.put"), "string list<Job> State Job");
    assert_eq!(types("job/purge"), "string list<uuid> empty");

    let draft = |name: &str| {
        serde_json::from_slice::<Value>(&fs::read(fixture.dir().join("drafts").join(name)).unwrap())
            .unwrap()
    };
    let job = json!({"id": "00000000-0000-4000-8000-000000000001", "state": "new"});
    let request = json!({"id": "text", "others": [job], "was": "new"});
    assert_eq!(
        draft("samples/operations/job.put.json"),
        json!({"request": request, "response": job})
    );
    assert_eq!(draft("scenarios/job.put.json")["steps"][0]["args"], request);
    assert_eq!(
        draft("scenarios/job_purge.json")["steps"][0]["op"],
        "job/purge"
    );
}

#[test]
fn a_rename_is_suggested_and_not_made() {
    for (task, subject, new) in [
        (
            json!({"job_id": "uuid", "state": "new|done"}),
            "job.get response.id",
            "job_id",
        ),
        (
            json!({"id": "uuid", "state": "new|finished"}),
            "job.get response.state.done",
            "finished",
        ),
    ] {
        let report = Fixture::new(JOBS).sync(json!({"/common_types/Task": task}));
        assert_eq!(
            (subjects(&report.differences), report.added.len()),
            (vec![subject], 0)
        );
        assert!(
            report.differences[0]
                .text
                .contains(&format!("renamed it to {new:?}")),
            "{report}"
        );
    }
    let other_type = Fixture::new(JOBS)
        .sync(json!({"/common_types/Task": {"size": "u64", "state": "new|done"}}));
    assert_eq!(subjects(&other_type.added), ["job.get response.size"]);
}
