//! What each construct of a contract becomes.

use serde_json::{Value, json};
use whitewater_codegen::export;
use whitewater_spec::Contract;

use crate::validator::Validator;

fn small() -> Contract {
    let text = r##"{
      "format": 1, "name": "shop", "version": "1.2.3", "protocol_major": 1, "doc": "# A <b>shop</b>.",
      "limits": {"most": {"value": 2, "doc": "Items | order."}},
      "types": {
        "my/colour": {"doc": "1. See [x](https://x.test), `a|b` and *c_d*.", "values": {"red": "Red."}},
        "Inside": {"tag": "kind", "variants": {"none": {}, "some": {"fields": {"n": {"type": "u8"}}, "returns": "bool"}}},
        "Outside": {"tag": null, "variants": {"Null": {}, "I64": {"type": "i64"}}}
      },
      "operations": {"put": {
        "method": "POST", "path": "/put", "auth": "write", "max_body_bytes": 99, "frames": {"request": "a/b"},
        "query": {"dry": {"type": "bool", "default": false}},
        "request": {"strict": true, "fields": {
          "id": {"type": "uuid", "mint": "id"},
          "next": {"type": "name", "nullable": true},
          "items": {"type": "list<u8>", "optional": true, "bounds": {"max": "most", "server": "refuses"}},
          "limit": {"type": "u32", "default": 1, "bounds": {"max": 5, "server": "clamps"}},
          "key": {"type": "base64", "optional": true, "bounds": {"min": 1, "max": 3, "server": "refuses"}},
          "text": {"type": "string", "optional": true, "bounds": {"min": 2, "server": "refuses"}},
          "at": {"type": "map<uuid, nanos_string>", "optional": true, "older_servers": "They ignore it."},
          "colour": {"type": "my/colour", "optional": true},
          "inside": {"type": "Inside", "optional": true},
          "outside": {"type": "Outside", "optional": true}
        }},
        "response": {"fields": {}, "rest": "u64"},
        "resend": {"safe": "with_fields", "fields": ["id"], "why": "It is keyed."}, "errors": ["busy"]
      }},
      "errors": {"busy": {"class": "unavailable", "match": [{"status": [503], "text": "`busy|"}, {"status": [429], "code": "slow"}]}}
    }"##;
    whitewater_spec::parse("shop.json", text).unwrap()
}

#[test]
fn the_schemas_accept_what_the_contract_does_and_no_more() {
    const ID: &str = "00000000-0000-4000-8000-000000000001";
    let mut validator = Validator::new(small());
    let cases: &[(&str, Value, Value)] = &[
        ("id", json!(ID), json!("7")),
        ("next", json!("a.b2"), json!("a.2")),
        ("items", json!([0, 255]), json!([256])),
        ("items", json!([]), json!([1, 2, 3])),
        ("items", json!([1]), json!(null)),
        ("limit", json!(6), json!(-1)),
        ("key", json!("AAAA"), json!("")),
        ("key", json!("AA=="), json!("AAAAAA==")),
        ("text", json!("é"), json!("")),
        ("at", json!({ID: "-5"}), json!({ID: 5})),
        ("at", json!({}), json!({"x": "5"})),
        ("colour", json!("red"), json!("blue")),
        ("inside", json!({"kind": "none"}), json!({"kind": "some"})),
        (
            "inside",
            json!({"kind": "some", "n": 1, "extra": 1}),
            json!({"n": 1}),
        ),
        ("outside", json!("Null"), json!("I64")),
        (
            "outside",
            json!({"I64": -4}),
            json!({"I64": 4, "Null": null}),
        ),
        ("dry", json!(true), json!("yes")),
    ];
    let with = |field: &str, value: &Value| {
        let mut request = json!({"id": ID, "next": null});
        request[field] = value.clone();
        request
    };
    for (field, good, bad) in cases {
        assert_eq!(validator.request("put", &with(field, good)), Ok(()));
        assert!(
            validator.request("put", &with(field, bad)).is_err(),
            "{field}: {bad}"
        );
    }
    assert!(
        validator
            .request("put", &with("unknown", &json!(1)))
            .is_err()
    );
    assert!(validator.request("put", &json!({"id": ID})).is_err());
    assert_eq!(
        validator.reply("put", 200, &json!({"any": u64::MAX})),
        Ok(())
    );
    assert!(
        validator
            .reply("put", 200, &json!({"any": "text"}))
            .is_err()
    );
    assert!(
        validator
            .reply("put", 503, &json!({"code": "slow"}))
            .is_err()
    );
    assert!(
        validator
            .definition("Inside.some.returns", &json!(1))
            .is_err()
    );
}

#[test]
fn a_generated_client_takes_values_that_a_newer_server_adds() {
    let request =
        json!({"id": "00000000-0000-4000-8000-000000000001", "next": null, "colour": "blue"});
    assert_eq!(
        Validator::new(small()).in_openapi("put", "requestBody", &request),
        Ok(())
    );
}

#[test]
fn what_other_services_need_is_exported() {
    let contract = whitewater_spec::parse(
        "depot.json",
        include_str!("../../generated/contracts/depot.json"),
    )
    .unwrap();
    let document = export::openapi(&contract);
    let put = &document["paths"]["/bins/{bin}/items/{id}.json"]["put"];
    let parameters = put["parameters"].as_array().unwrap().iter();
    let parameters = Vec::from_iter(
        parameters.map(|p| format!("{} {} {}", p["in"], p["name"], p["required"]).replace('"', "")),
    );
    assert_eq!(
        parameters,
        [
            "path bin true",
            "path id true",
            "query tag false",
            "header Idempotency-Key false"
        ]
    );
    assert_eq!(put["responses"]["2XX"], json!({"description": "Success."}));
    assert_eq!(document["paths"]["/items"]["get"]["deprecated"], true);
    assert_eq!(
        document["components"]["securitySchemes"]["apiKey"]["name"],
        "X-Token"
    );
    assert!(export::markdown(&contract).contains("The key goes in `X-Token: v1 <key>`."));

    let mut validator = Validator::new(contract);
    let request =
        |id: i64, at: &str| json!({"bin": "a", "id": id, "tag": ["<"], "body": [{"at": at}]});
    assert_eq!(
        validator.request("items.put", &request(-1, "2030-01-31T09:30:00Z")),
        Ok(())
    );
    for wrong in [
        request(1 << 31, "2030-01-31T09:30:00Z"),
        request(1, "Monday"),
    ] {
        assert!(validator.request("items.put", &wrong).is_err(), "{wrong}");
    }
    let error = json!({"errors": [{"detail": "no room", "code": 7}]});
    assert_eq!(validator.reply("items.put", 409, &error), Ok(()));
    assert!(
        validator
            .reply("items.put", 409, &json!({"error": "no room"}))
            .is_err()
    );
}

#[test]
fn the_schema_of_the_format_takes_real_contracts() {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler
        .add_resource(
            "urn:test:format",
            serde_json::from_str(whitewater_spec::SCHEMA).unwrap(),
        )
        .unwrap();
    let schema = compiler.compile("urn:test:format", &mut schemas).unwrap();
    let others = [
        (
            "depot",
            include_str!("../../generated/contracts/depot.json"),
        ),
        (
            "extension",
            include_str!("../../generated/contracts/extension.json"),
        ),
    ];
    for (name, text) in whitewater_spec::BUILTIN_FILES.iter().chain(&others) {
        let file: Value = serde_json::from_str(text).unwrap();
        schemas
            .validate(&file, schema)
            .unwrap_or_else(|error| panic!("{name}: {error:#}"));
    }
    assert!(schemas.validate(&json!({"tpyes": {}}), schema).is_err());
}

#[test]
fn the_openapi_document_is_stable() {
    insta::assert_snapshot!(format!("{:#}", export::openapi(&small())));
}

#[test]
fn a_contracts_text_stays_text_in_the_reference() {
    insta::assert_snapshot!(export::markdown(&small()));
}

#[test]
fn the_committed_wire_reference_is_fresh() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/wire-reference.md");
    let command = "UPDATE_DOCS=1 cargo test -p whitewater-tests the_committed_wire_reference";
    let reference = export::markdown(&whitewater_spec::builtin().unwrap());
    let page = format!("<!-- Generated. To refresh: {command} -->\n\n{reference}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "{path} is stale; run {command}"
    );
}
