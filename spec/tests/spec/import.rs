//! Upstream's dialect.

use serde_json::{Value, json};
use whitewater_spec::model::{Body, Contract, Field, Safety, Shape, Type};
use whitewater_spec::upstream::untyped;

use crate::support::{endpoint, upstream_files};

fn import(file: &Value) -> Contract {
    whitewater_spec::parse("e.json", &format!("{file:#}")).unwrap()
}

fn show(field: &Field) -> String {
    let mut parts = vec![field.ty.to_string()];
    let flags = [
        (field.optional, "optional"),
        (field.nullable, "nullable"),
        (field.prose.is_some(), "prose"),
    ];
    parts.extend(
        flags
            .iter()
            .filter(|flag| flag.0)
            .map(|flag| flag.1.to_owned()),
    );
    parts.extend(field.default.iter().map(|value| format!("={value}")));
    parts.extend(field.bounds.iter().map(|bounds| {
        let [min, max] = [&bounds.min, &bounds.max]
            .map(|b| b.as_ref().map_or(String::new(), |b| b.value.to_string()));
        format!("{} {min}..={max}", bounds.server)
    }));
    parts.join(" ")
}

fn inputs(contract: &Contract, id: &str) -> Vec<String> {
    contract.operations[id]
        .inputs()
        .map(|field| format!("{}: {}", field.name, show(field)))
        .collect()
}

#[test]
fn descriptions_are_typed_as_far_as_they_are_regular() {
    let cases = json!([
        ["usize", "u64"],
        ["  i64ns ? ", "nanos_string optional"],
        ["bytes | null (the last one)", "base64 nullable"],
        ["u32? (default 7, max 90)", "u32 optional =7 refuses ..=90"],
        ["u64 (optional, default 5, capped at 10_000; see (b))", "u64 optional =5 clamps ..=10000"],
        ["u64 (bounded 2..=9)", "u64 refuses 2..=9"],
        ["u64? (clamped 1..8)", "u64 optional clamps 1..=8"],
        ["bool (default true)", "bool =true"],
        ["string (scan only; narrows it)", "string optional"],
        ["uuid (default fresh, max 3)", "uuid optional"],
        ["u8 (default 0, min 1)", "u8 optional refuses 1..="],
        ["map<uuid,bytes[]>?", "map<uuid, list<base64>> optional"],
        ["Part[][]", "list<list<Part>>"],
        ["object (anything)", "json"],
        ["hot | cold | name (default cold)", "AF =\"cold\""],
        ["string|u64", "json optional prose"],
        ["Missing", "json optional prose"],
        ["Missing[] (few)", "list<json> prose"],
        ["Part { size }", "json optional prose"],
        ["[{a, b}]", "json optional prose"],
        ["uuid of the owner", "json optional prose"],
        ["", "json optional prose"],
        [["uuid"], "list<uuid>"],
        [["uuid | null"], "list<json> prose"],
        [["uuid?"], "list<json> prose"],
        [[{"a": "u8"}], "list<AF>"],
        [["a", "b"], "json optional prose"],
        [{}, "json optional prose"],
        [5, "json optional prose"],
    ]);
    for case in cases.as_array().unwrap() {
        let endpoints = [endpoint("a", json!({"request": {"f": case[0]}}))];
        let contract =
            import(&json!({"common_types": {"Part": {"size": "u8"}}, "endpoints": endpoints}));
        let expected = case[1].as_str().unwrap();
        assert_eq!(
            inputs(&contract, "a"),
            [format!("f: {expected}")],
            "{}",
            case[0]
        );
        assert_eq!(
            untyped(&contract).len(),
            usize::from(expected.contains("prose"))
        );
    }
}

#[test]
fn the_server_may_write_null_where_upstream_says_so() {
    let fields = json!({"a": "cursor", "b": "u64?"});
    let endpoints = [endpoint(
        "a",
        json!({"request": fields, "response": fields}),
    )];
    let contract =
        import(&json!({"scalar_types": {"cursor": "text | null; opaque"}, "endpoints": endpoints}));
    assert_eq!(inputs(&contract, "a"), ["a: cursor", "b: u64 optional"]);
    let response = contract.operations["a"].response.as_struct().unwrap();
    assert_eq!(
        response.fields.iter().map(show).collect::<Vec<_>>(),
        ["cursor nullable", "u64 optional nullable"]
    );
}

#[test]
fn a_reply_or_a_common_type_that_may_be_null_is_opaque() {
    let endpoints = [endpoint("a", json!({"response": "u64?"}))];
    let file = json!({"common_types": {"Token": "string|null"}, "endpoints": endpoints});
    let contract = import(&file);
    let mut opaque = Vec::from_iter(untyped(&contract).into_iter().map(|item| item.subject));
    opaque.sort();
    assert_eq!(opaque, ["Token", "a.response"]);
    let held = [
        contract.types["Token"].shape.held_types(),
        contract.operations["a"].response.held_types(),
    ];
    assert_eq!(held.concat(), [&Type::JSON; 2]);
}

#[test]
fn a_shape_can_be_borrowed() {
    let contract = import(&json!({"endpoints": [
        endpoint("job.retry", json!({"request": "same shape as start (token required)"})),
        endpoint("job.start", json!({"request": {"token": "uuid?"}})),
        endpoint("other", json!({"request": "same shape as job.retry"})),
        endpoint("vague", json!({"request": "same shape as job.start (but longer)"})),
        endpoint("circle", json!({"request": "same shape as circle"})),
    ]}));
    assert_eq!(inputs(&contract, "job.start"), ["token: uuid optional"]);
    assert_eq!(inputs(&contract, "job.retry"), ["token: uuid"]);
    assert_eq!(inputs(&contract, "other"), ["token: uuid"]);
    let subjects: Vec<_> = untyped(&contract)
        .into_iter()
        .map(|remark| remark.subject)
        .collect();
    assert_eq!(subjects, ["vague.request", "circle.request"]);
}

#[test]
fn one_example_entry_is_a_map_only_where_its_name_is_one_elsewhere() {
    let contract = import(&json!({"endpoints": [
        endpoint("a", json!({"request": {"owner": {"name": "bytes"}, "tags": {"name": "bytes"}}})),
        endpoint("b", json!({"request": {"tags": "metadata"}})),
    ]}));
    assert_eq!(
        inputs(&contract, "a"),
        ["owner: AOwner", "tags: map<string, base64>"]
    );
}

#[test]
fn routes_errors_and_strangers() {
    let errors = [
        "full(409)",
        "full(409) code=no_room: why",
        "lock.held(423)",
        "down(503)",
        "sometimes fails",
    ];
    let contract = import(
        &json!({"common_types": {"List": {"a": "u8"}}, "endpoints": [
            endpoint("list", json!({"method": "get", "path": "/l?of=<name>&n=<n>&x=<what>", "errors": errors, "response": "List", "since": 2})),
            endpoint("one", json!({"path": "/l/*"})),
        ]}),
    );
    assert_eq!(
        inputs(&contract, "list"),
        ["of: name optional", "n: u64 optional", "x: string optional"]
    );
    let list = &contract.operations["list"];
    assert_eq!(
        (list.path.as_str(), list.resend.safe),
        ("/l", Safety::Never)
    );
    assert!(matches!(&list.response, Body::Type(target) if target.ty.to_string() == "List2"));
    let errors = contract
        .errors
        .values()
        .map(|e| format!("{} {} {:?}", e.name, e.class, e.rules[0].code));
    let expected = [
        "no_room conflict Some(\"no_room\")",
        "lock.held refused Some(\"lock.held\")",
        "full conflict None",
        "down ambiguous None",
    ];
    assert_eq!(errors.collect::<Vec<_>>(), expected);
    let mut subjects: Vec<_> = untyped(&contract)
        .into_iter()
        .map(|remark| remark.subject)
        .collect();
    subjects.sort();
    assert_eq!(subjects, ["list.errors", "list.since", "one"]);
}

#[test]
fn broken_endpoints_are_mistakes() {
    let file = json!({"endpoints": [endpoint("a", json!({})), endpoint("a", json!({})), {"op": "b", "method": 1}, 7]});
    let report = whitewater_spec::parse("e.json", &format!("{file:#}"))
        .unwrap_err()
        .to_string();
    for expected in [
        "\"a\" is already defined at e.json:3:5",
        "needs \"path\"",
        "expected a string",
        "needs \"op\"",
    ] {
        assert!(report.contains(expected), "{report}");
    }
    let file = json!({"endpoints": vec![json!({}); 1001]});
    let report = whitewater_spec::parse("e.json", &file.to_string())
        .unwrap_err()
        .to_string();
    assert!(report.contains("more than 1000 endpoints"), "{report}");
}

#[test]
#[ignore = "needs WHITEWATER_UPSTREAM_SPEC_DIR"]
fn upstreams_files_load_whole() {
    let files = upstream_files();
    let contracts = files.map(|file| whitewater_spec::load(file).unwrap());
    assert_eq!(
        contracts
            .each_ref()
            .map(|contract| contract.operations.len()),
        [22, 29, 35]
    );
    let newest = &contracts[2];
    assert_eq!(
        inputs(newest, "reader.close"),
        inputs(newest, "reader.fetch")
    );
    assert!(inputs(newest, "subscription.member.renew").contains(&"lease_epoch: u64".to_owned()));
    assert!(
        inputs(newest, "feed.append").contains(&"metadata_base64: map<string, base64>".to_owned())
    );
    assert!(matches!(
        newest.types["IndexQueryMode"].shape,
        Shape::Enum(_)
    ));
    assert!(
        untyped(newest)
            .iter()
            .any(|remark| remark.subject == "state_store.mutate.request.op")
    );
}

#[test]
fn no_remark_is_dropped() {
    let more = json!({
        "notes": "n", "auth": "admin (for now)", "errors": ["b(400) why", "c(409)", "a(503) how"],
        "request": {"f": ["u64 (in ms)"]}, "response": "Id[] (newest first)",
    });
    let contract = import(
        &json!({"common_types": {"Id": "uuid (never nil)"}, "endpoints": [endpoint("a", more)]}),
    );
    let operation = &contract.operations["a"];
    let paragraphs: Vec<_> = operation.doc.split("\n\n").collect();
    assert_eq!(
        paragraphs,
        [
            "n",
            "Auth: admin (for now)",
            "Error: a(503) how",
            "Error: b(400) why",
            "The response: newest first"
        ]
    );
    assert_eq!(operation.inputs().next().unwrap().doc, "in ms");
    assert_eq!(contract.types["Id"].doc, "never nil");
}

#[test]
fn routes_with_parameters_are_imported() {
    let contract = import(&json!({"endpoints": [
        endpoint("a", json!({"path": "/a/{id}/<name>/:part?tag=<uuid[]>", "request": {"id": "u64", "n": "i32"}})),
        endpoint("b", json!({"headers": {"Authorization": "string", "Content-Length": "u64", "If-Match": "the last tag", "X-N": "u8|null"}, "request": "f32[]", "response": "204 No Content", "deprecated": true})),
    ]}));
    assert_eq!(contract.operations["a"].path, "/a/{id}/{name}/{part}");
    assert_eq!(
        inputs(&contract, "a"),
        [
            "id: u64",
            "name: name",
            "part: string",
            "tag: list<uuid> optional",
            "n: i32"
        ]
    );
    assert_eq!(
        inputs(&contract, "b"),
        [
            "If-Match: string optional",
            "X-N: u8 optional",
            "body: list<f32>"
        ]
    );
    let b = &contract.operations["b"];
    assert!(
        b.request_is_type && b.deprecated.is_some() && b.response.held_types() == [&Type::EMPTY]
    );
}
