//! What each kind of resource looks like once declared, and what its declaration must obey.

use serde_json::{Value, json};
use whitewater_testkit::Cluster;

use crate::raw::{FEED, Http, keys, shop, with};

const NOT_ALLOWED: &str = "operation is not allowed: ";
const PIPE: &str = "CREATE PIPE shop.p FROM SUBSCRIPTION shop.in";

/// The shop with everything that a Pipe can name, and a Feed in another Domain.
async fn plumbed() -> (Cluster, Http) {
    let (cluster, http) = shop().await;
    let script = "CREATE SUBSCRIPTION shop.in FROM shop.orders; CREATE FEED shop.out; CREATE FEED shop.misses;
                  DEFINE STATESTORE shop.panes KEYS key, pane; DEFINE STATESTORE shop.plain;
                  CREATE DOMAIN far; CREATE FEED far.feed";
    http.wcl(script).await.ok();
    (cluster, http)
}

fn json_field(path: &str) -> Value {
    json!({ "kind": "projection", "extractor": "json", "version": 1, "field": path })
}

#[track_caller]
fn assert_has(resource: &Value, fields: Value) {
    assert_eq!(*resource, with(resource, fields));
}

#[tokio::test]
async fn resources_have_the_servers_fields() {
    let (_cluster, http) = plumbed().await;
    let feed = "encrypted erased_at_ns feed_id space_id status storage_name";
    let pipe =
        "operation output_feed_id output_store_id pipe_id space_id stage status subscription_id";
    for (statement, fields) in [
        ("CREATE DOMAIN d", "space_id status"),
        ("DESCRIBE DOMAIN d", "history_policy schema space_id status"),
        ("CREATE FEED d.f ENCRYPTED", feed),
        ("SHOW FEEDS", &format!("{feed} schema effective_schema")),
        (
            "DESCRIBE FEED d.f",
            &format!(
                "{feed} schema effective_schema history_policy effective_history_policy legal_hold"
            ),
        ),
        (
            "DESCRIBE WRITER w",
            "feed_id next_sequence range_next_sequences session_active session_epoch status writer_id",
        ),
        (
            "DESCRIBE READER r",
            "acknowledged_cursor delivered_cursor feed_id last_delivery reader_id session_active session_capacity session_epoch start status",
        ),
        (
            "DESCRIBE SUBSCRIPTION shop.in",
            "delivery_delay_ns exhausted_policy feed_id space_id stage start status subscription_id",
        ),
        (
            "DESCRIBE STATESTORE shop.plain",
            "named_keys source space_id stage store_id",
        ),
        (
            "CREATE INDEX d.i ON d.f FIELDS KEY",
            "applied_cursor collation consistency feed_id fields index_id space_id stage unique",
        ),
        (&format!("{PIPE} TO FEED shop.out"), pipe),
        ("SHOW PIPES", &format!("{pipe} compute_epoch compute_owner")),
        ("CREATE ROLE x", "role_id status"),
    ] {
        let data = http.data(statement).await;
        let resource = data.get(0).unwrap_or(&data);
        let mut expected: Vec<_> = fields.split(' ').chain(["name", "created_at_ns"]).collect();
        expected.sort();
        assert_eq!(keys(resource), expected.join(" "), "{statement}");
        assert!(resource["created_at_ns"].is_i64());
    }
}

#[tokio::test]
async fn a_subscription_takes_a_start_a_delay_and_a_budget() {
    let (_cluster, http) = plumbed().await;
    let full = "CREATE SUBSCRIPTION shop.s FROM DOMAIN shop START AT TIMESTAMP -17
                DELIVERY DELAY 2m MAX DELIVERY ATTEMPTS 3 THEN SKIP";
    let start = json!({ "kind": "timestamp", "cursor": -17 });
    let subscription = http.data(full).await;
    assert_has(
        &subscription,
        json!({
            "start": start, "delivery_delay_ns": 120_000_000_000u64, "domain_id": subscription["space_id"],
            "exhausted_policy": { "max_delivery_attempts": 3, "disposition": "skip" }, "stage": "declared",
        }),
    );

    let later = http.data("CREATE FEED shop.later").await;
    let described = http.data("DESCRIBE SUBSCRIPTION shop.s").await;
    let members = described["member_feeds"].as_array().unwrap();
    assert_eq!(members.len(), 4);
    for member in members {
        let is_later = member["feed_id"] == later["feed_id"];
        assert_eq!(
            member["start"],
            if is_later {
                json!({ "kind": "beginning" })
            } else {
                start.clone()
            }
        );
    }

    let typed =
        json!({ "command": "create_subscription", "name": "shop.t", "start": { "kind": "now" } });
    for source in [
        json!({}),
        json!({ "feed": FEED, "domain": "shop" }),
        json!({ "domain": "far" }),
    ] {
        http.command(with(&typed, source))
            .await
            .refused(400, NOT_ALLOWED);
    }
    http.wcl("SEEK SUBSCRIPTION shop.s TO NOW")
        .await
        .refused(400, NOT_ALLOWED);
}

#[tokio::test]
async fn a_store_has_up_to_ten_named_keys() {
    let (_cluster, http) = plumbed().await;
    let fed = "DEFINE STATESTORE shop.s FROM FEED shop.orders KEYS by_mail=JSON 'a.b' UNIQUE, m = METADATA t";
    let store = http.data(fed).await;
    assert_eq!(keys(&store["source"]), "feed_id kind");
    assert_eq!(
        store["named_keys"],
        json!([
            { "name": "by_mail", "unique": true, "extractor": json_field("a.b") },
            { "name": "m", "unique": false, "extractor": { "kind": "metadata", "name": "t" } },
        ])
    );
    for (clauses, text) in [
        ("KEYS a,b,c,d,e,f,g,h,i,j,k", NOT_ALLOWED),
        ("KEYS a = KEY", NOT_ALLOWED),
        ("FROM FEED shop.orders KEYS a", NOT_ALLOWED),
        ("FROM FEED shop.none", "resource not found: Feed shop.none"),
        ("KEYS a, a", "resource already exists: "),
        ("KEYS Mail", "invalid name: Mail"),
    ] {
        http.wcl(&format!("DEFINE STATESTORE shop.t {clauses}"))
            .await
            .refused(400, text);
    }
    http.wcl("DEFINE STATESTORE shop.t KEYS a,b,c,d,e,f,g,h,i,j")
        .await
        .ok();
}

#[tokio::test]
async fn an_index_is_declared_and_then_rebuilt() {
    let (_cluster, http) = plumbed().await;
    let index = http
        .data("CREATE UNIQUE INDEX shop.i ON shop.orders FIELDS JSON total, KEY")
        .await;
    assert_has(
        &index,
        json!({
            "fields": [json_field("total"), { "kind": "key" }], "unique": true, "stage": "declared",
            "collation": "binary", "consistency": "eventual",
        }),
    );
    let rebuilding = http
        .data("REBUILD INDEX shop.i; REBUILD INDEX shop.i")
        .await;
    assert_eq!(
        rebuilding["stage"],
        json!({ "building": { "generation": 1 } })
    );
    let rebuilt = http
        .data("CREATE INDEX far.i ON far.feed FIELDS KEY; REBUILD INDEXES IN DOMAIN far")
        .await;
    assert_eq!(rebuilt, json!({ "rebuilt": ["far.i"] }));

    let seventeen = ["KEY"; 17].join(",");
    for clauses in [
        format!("shop.orders FIELDS {seventeen}"),
        "far.feed FIELDS KEY".to_owned(),
    ] {
        http.wcl(&format!("CREATE INDEX shop.j ON {clauses}"))
            .await
            .refused(400, NOT_ALLOWED);
    }
}

#[tokio::test]
async fn a_pipe_comes_back_with_its_defaults_filled_in() {
    let (_cluster, http) = plumbed().await;
    let id =
        async |feed: &str| http.data(&format!("DESCRIBE FEED {feed}")).await["feed_id"].clone();
    let enrich = "TO FEED shop.out ENRICH STATESTORE shop.plain NAMED 'any' STRICT BY KEY MISS QUARANTINE shop.misses";
    assert_eq!(
        http.data(&format!("{PIPE} {enrich}")).await["operation"],
        json!({
            "operation": "enrich", "key": { "kind": "key" }, "freshness": "strict", "named": "any",
            "on_miss": "quarantine", "quarantine_feed_id": id("shop.misses").await,
        })
    );
    assert_eq!(
        http.data("PAUSE PIPE shop.p; PAUSE PIPE shop.p").await["stage"],
        "paused"
    );
    assert_eq!(
        http.data("RESUME PIPE shop.p; RENAME PIPE shop.p TO shop.old")
            .await["stage"],
        "declared"
    );

    let window = "TO STATESTORE shop.panes WINDOW 16s WATERMARK 5s GRACE 1ms EXPIRE 1d LIMIT BYTES 9 LIMIT KEYS 2
                  BY KEY AVG JSON cents EMIT TO FEED shop.out";
    assert_has(
        &http.data(&format!("{PIPE} {window}")).await,
        json!({
            "output_feed_id": id("shop.out").await,
            "operation": {
                "operation": "window", "window_ns": 16_000_000_000u64, "time": "event", "key": { "kind": "key" },
                "aggregation": { "aggregation": "average", "value": json_field("cents") },
                "max_late_ns": null, "watermark_ns": 5_000_000_000u64, "grace_ns": 1_000_000,
                "expire_ns": 86_400_000_000_000u64, "key_limit": 2, "byte_limit": 9,
            },
        }),
    );
}

#[tokio::test]
async fn a_pipe_that_breaks_a_rule_is_not_allowed() {
    let (_cluster, http) = plumbed().await;
    for clauses in [
        "FEED shop.orders",
        "FEED shop.out ENRICH STATESTORE shop.plain BY KEY MISS QUARANTINE shop.out",
        "FEED shop.out ENRICH STATESTORE shop.plain BY KEY MISS QUARANTINE shop.orders",
        "STATESTORE shop.plain WINDOW 1s BY KEY COUNT",
        "STATESTORE shop.panes WINDOW 1s MAX_LATE 1s WATERMARK 1s BY KEY COUNT",
        "STATESTORE shop.panes WINDOW 1s INGEST MAX_LATE 1s BY KEY COUNT",
        "STATESTORE shop.panes WINDOW 1s MAX_LATE 1s EXPIRE 1s BY KEY COUNT",
        "STATESTORE shop.panes WINDOW 1s WATERMARK 1s GRACE 2s EXPIRE 2s BY KEY COUNT",
        "STATESTORE shop.panes WINDOW 1s LIMIT KEYS 513 BY KEY COUNT",
        "STATESTORE shop.panes WINDOW 1s LIMIT BYTES 0 BY KEY COUNT",
        "STATESTORE shop.panes WINDOW 1s BY KEY COUNT EMIT TO FEED shop.out",
    ] {
        http.wcl(&format!("{PIPE} TO {clauses}"))
            .await
            .refused(400, NOT_ALLOWED);
    }
    let enrich = json!({ "operation": "enrich", "key": { "kind": "key" } });
    let window = json!({ "operation": "window", "window_ns": 9, "key": { "kind": "key" }, "aggregation": { "aggregation": "count" } });
    let typed = json!({
        "command": "define_pipe", "name": "shop.p", "subscription": "shop.in", "output_store": "shop.panes",
        "operation": { "operation": "forward" },
    });
    for changes in [
        json!({}),
        json!({ "output_feed": "shop.out", "emit_feed": "shop.misses" }),
        json!({ "output_feed": "shop.out", "operation": enrich, "quarantine_feed": "shop.misses" }),
        json!({ "output_feed": "shop.out", "operation": with(&enrich, json!({ "on_miss": "quarantine" })) }),
        json!({ "output_feed": "shop.out", "operation": window }),
        json!({ "operation": with(&window, json!({ "window_ns": 0 })) }),
        json!({ "operation": with(&window, json!({ "grace_ns": 1 })) }),
    ] {
        http.command(with(&typed, changes))
            .await
            .refused(400, NOT_ALLOWED);
    }
    http.command(with(&typed, json!({ "operation": window })))
        .await
        .ok();
}

#[tokio::test]
async fn a_feed_inherits_each_unset_bound_from_its_domain() {
    let (_cluster, http) = shop().await;
    let assignment = http
        .data("SET HISTORY POLICY ON DOMAIN shop MAX RETAINED BYTES 9 TIER AFTER 1s")
        .await;
    assert_eq!(
        keys(&assignment),
        "name policy scope_kind target_id updated_at_ns"
    );
    assert_eq!(
        http.data("SHOW HISTORY POLICIES").await,
        json!([assignment])
    );
    let set = "SET HISTORY POLICY ON FEED shop.orders";
    let feed = http
        .data(&format!(
            "{set} EXPIRE AFTER 1h; {set} TIER AFTER 2s; DESCRIBE FEED {FEED}"
        ))
        .await;
    assert_has(
        &feed,
        json!({
            "history_policy": { "tier_after_ns": 2_000_000_000 },
            "effective_history_policy": { "tier_after_ns": 2_000_000_000, "max_retained_bytes": 9 },
        }),
    );

    let clear = "DROP HISTORY POLICY ON FEED shop.orders";
    assert_eq!(
        http.data(clear).await,
        json!({ "scope_kind": "Feed", "name": FEED })
    );
    http.wcl(clear).await.refused(400, "resource not found: ");
    let empty = json!({ "command": "set_history_policy", "scope": { "kind": "feed", "name": FEED }, "policy": {} });
    http.command(empty).await.refused(400, NOT_ALLOWED);
}

#[tokio::test]
async fn a_feed_inherits_each_missing_schema_side_from_its_own_domain_only() {
    let (_cluster, http) = shop().await;
    let script = "SET SCHEMA ON DOMAIN shop KEY CUSTOM My-Key VALUE BYTES;
                  SET SCHEMA ON FEED shop.orders KEY TEXT;
                  SET SCHEMA ON FEED shop.orders VALUE JSONSCHEMA SUBJECT s DEFINITION '{not: parsed}';
                  DESCRIBE FEED shop.orders";
    let value = json!({ "format": "jsonschema", "subject": "s", "definition": "{not: parsed}" });
    assert_has(
        &http.data(script).await,
        json!({
            "schema": { "value": value },
            "effective_schema": { "key": { "format": "custom.my-key" }, "value": value },
        }),
    );
    let nested = http
        .data("CREATE DOMAIN shop.eu; CREATE FEED shop.eu.f; DESCRIBE FEED shop.eu.f")
        .await;
    assert_has(&nested, json!({ "schema": null, "effective_schema": null }));
    assert_eq!(
        http.data("DROP SCHEMA ON FEED shop.orders; SHOW SCHEMAS")
            .await[0]["scope_kind"],
        "Domain"
    );

    for schema in [
        json!({}),
        json!({ "key": { "format": "JSON" } }),
        json!({ "key": { "format": "custom." } }),
    ] {
        let command = json!({ "command": "set_schema", "scope": { "kind": "feed", "name": FEED }, "schema": schema });
        http.command(command).await.refused(400, NOT_ALLOWED);
    }
}

#[tokio::test]
async fn only_three_things_must_share_a_domain() {
    let (_cluster, http) = plumbed().await;
    for allowed in [
        "CREATE SUBSCRIPTION shop.afar FROM far.feed",
        "DEFINE STATESTORE far.copy FROM FEED shop.orders",
        "CREATE PIPE shop.p FROM SUBSCRIPTION shop.in TO FEED far.feed ENRICH STATESTORE far.copy BY KEY",
    ] {
        http.wcl(allowed).await.ok();
    }
    for refused in [
        "CREATE INDEX far.i ON shop.orders FIELDS KEY",
        "CREATE PIPE far.p FROM SUBSCRIPTION shop.in TO FEED far.feed",
        "CREATE SUBSCRIPTION far.all FROM DOMAIN shop",
    ] {
        http.wcl(refused)
            .await
            .refused(400, "must belong to its Domain");
    }
}
