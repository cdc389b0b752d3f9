//! Scripts, WCL's lexical rules, names, and the life of a resource.

use serde_json::json;
use uuid::Uuid;
use whitewater_testkit::Cluster;

use crate::raw::{APPEND, FEED, Http, keys, record, shop, shop_with};

const REJECTED: &str = "Control Plane rejected command: ";

#[tokio::test]
async fn an_execution_has_one_result_for_each_statement() {
    let (_cluster, http) = shop().await;
    let id = Uuid::new_v4();
    let script = "CREATE FEED shop.a; DEFINE STATESTORE shop.s; CREATE INDEX shop.i ON shop.a FIELDS KEY;
                  SHOW FEEDS; DESCRIBE FEED shop.a; RENAME INDEX shop.i TO shop.j; DROP INDEX shop.j";
    let reply = http
        .post(
            "/v1/control/execute",
            &json!({ "script": script, "request_id": id }),
        )
        .await
        .ok();
    assert_eq!(
        keys(&reply),
        "authority request_id results revision warning"
    );
    assert_eq!(
        [&reply["request_id"], &reply["authority"], &reply["warning"]],
        [&id.to_string(), "control_plane", ""]
    );
    let results = reply["results"].as_array().unwrap();
    assert_eq!(results[0]["message"], "created Feed shop.a");
    let statements: Vec<_> = results.iter().map(|result| &result["statement"]).collect();
    assert_eq!(
        statements,
        [
            "CREATE FEED",
            "DEFINE STATE STORE",
            "DEFINE INDEX",
            "SHOW",
            "DESCRIBE",
            "RENAME",
            "DROP"
        ]
    );
}

#[tokio::test]
async fn a_script_is_parsed_whole_but_committed_statement_by_statement() {
    let (_cluster, http) = shop().await;
    let syntax = http
        .wcl("CREATE ROLE a; CREATE WRITER x FROM y")
        .await
        .refused(400, "token 4");
    assert!(syntax.starts_with("WCL syntax error: "));
    assert_eq!(http.data("SHOW ROLES").await, json!([]));

    let refusal = http
        .wcl("CREATE ROLE a; CREATE ROLE Bad; CREATE ROLE c")
        .await
        .refused(400, REJECTED);
    assert_eq!(refusal, format!("{REJECTED}invalid name: Bad"));
    assert_eq!(http.data("SHOW ROLES").await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_request_id_replays_mutations_by_position_and_reruns_reads() {
    let (_cluster, http) = shop().await;
    let id = Uuid::new_v4();
    let send = async |script: &str| {
        http.post(
            "/v1/admin/wcl",
            &json!({ "script": script, "request_id": id }),
        )
        .await
    };
    let first = send("OPEN WRITER SESSION w; SHOW ROLES").await.ok();
    http.wcl("CREATE ROLE a").await.ok();
    let again = send("CREATE DOMAIN other; SHOW ROLES").await.ok();
    assert_eq!(again["results"][0], first["results"][0]);
    assert_eq!(again["results"][1]["data"][0]["name"], "a");

    let orphan = "SHOW ROLES; CREATE FEED other.feed";
    send(orphan)
        .await
        .refused(400, "resource not found: owning Domain for Feed other.feed");
    http.wcl("CREATE DOMAIN other").await.ok();
    send(orphan).await.refused(400, "resource not found: ");
}

#[tokio::test]
async fn a_follower_turns_a_refused_read_into_a_503() {
    let (cluster, leader) = shop().await;
    let follower = Http::to(&cluster, 2);
    let missing = "resource not found: Feed shop.x";
    assert_eq!(
        leader
            .wcl("DESCRIBE FEED shop.x")
            .await
            .refused(400, missing),
        missing
    );
    let wrapped = format!("Control Plane is unavailable: {missing}");
    follower
        .wcl("DESCRIBE FEED shop.x")
        .await
        .refused(503, &wrapped);
    follower
        .wcl("DROP FEED shop.x")
        .await
        .refused(400, &format!("{REJECTED}{missing}"));

    let (early, _) = shop_with(Cluster::builder().follower_refusals_unavailable()).await;
    let both = format!("Control Plane is unavailable: {REJECTED}{missing}");
    Http::to(&early, 2)
        .wcl("DROP FEED shop.x")
        .await
        .refused(503, &both);
}

#[tokio::test]
async fn typed_commands_ignore_unknown_fields_but_not_unknown_shapes() {
    let (_cluster, http) = shop().await;
    http.command(json!({ "command": "create_feed", "name": "shop.a", "later": 1 }))
        .await
        .ok();
    http.command(json!({ "command": "create_feed", "name": "shop.A" }))
        .await
        .refused(400, "invalid name: shop.A");
    for command in [
        json!({ "command": "teleport" }),
        json!({ "command": "create_feed" }),
        json!({ "command": "show", "kind": "statestores" }),
        json!({ "command": "create_reader", "name": "x", "feed": FEED }),
        json!({ "command": "seek_reader", "reader": "r", "start": { "kind": "middle" } }),
        json!({ "command": "create_subscription", "name": "shop.s", "feed": FEED, "start": { "kind": "now" },
                "exhausted_policy": { "max_delivery_attempts": 1, "later": 1 } }),
    ] {
        http.command(command)
            .await
            .rejected(422, "Failed to deserialize the JSON body");
    }
}

#[tokio::test]
async fn quoting_only_groups_characters() {
    let (_cluster, http) = shop().await;
    let reason = async |text: &str| {
        http.data(&format!(
            ";; set LEGAL\r\nhold 'ON' FEED {FEED} reason {text};"
        ))
        .await["reason"]
            .clone()
    };
    assert_eq!(
        reason("'it''s; a=b, \\ \"c\"\n'").await,
        "it's; a=b, \\ \"c\"\n"
    );
    assert_eq!(reason("'' a'b c'd").await, "ab cd");
    assert_eq!(
        http.data("create domain if not exists x").await["name"],
        "if"
    );
    assert_eq!(
        http.data("SHOW FEEDS IN DOMAIN none").await[0]["name"],
        FEED
    );
    assert_eq!(http.data("CREATE SPACE old").await["name"], "old");
}

#[tokio::test]
async fn malformed_statements_are_syntax_errors() {
    let (_cluster, http) = shop().await;
    for script in [
        "",
        " ; ",
        "-- a comment",
        "\u{feff}SHOW FEEDS",
        "CREATE DOMAIN 'open",
        "CREATE DOMAIN ''",
        "CREATE STATESTORE shop.s",
        "CREATE FEED shop.a IF NOT EXISTS",
        "CREATE READER x FROM shop.orders AT NOW",
        "CREATE SUBSCRIPTION shop.s FROM FEED shop.orders",
        "CREATE SUBSCRIPTION shop.s FROM shop.orders DELIVERY DELAY 1s START AT NOW",
        "CREATE SUBSCRIPTION shop.s FROM shop.orders DELIVERY DELAY 0s",
        "CREATE SUBSCRIPTION shop.s FROM shop.orders DELIVERY DELAY 5",
        "CREATE SUBSCRIPTION shop.s FROM shop.orders DELIVERY DELAY 99999999999d",
        "CREATE INDEX shop.i ON shop.orders FIELDS KEY KEY",
        "GRANT READ ON NAMEDOMAIN * TO ROLE x",
        "SET HISTORY POLICY ON FEED shop.orders",
        "GET INDEX shop.i EQ B64 '!'",
        "GET INDEX shop.i RANGE MIN TO 5",
    ] {
        assert!(
            http.wcl(script)
                .await
                .refused(400, "")
                .starts_with("WCL syntax error: "),
            "{script}"
        );
    }
    http.wcl("CREATE ROLE a; GET INDEX shop.i EQ 1")
        .await
        .refused(400, "cannot share a script");
}

#[tokio::test]
async fn names_are_lower_case_segments_under_the_longest_domain() {
    let (_cluster, http) = shop().await;
    for name in ["a_b", "a-b", "A", "1a", "a..b", "a.", &"a".repeat(513)] {
        http.wcl(&format!("CREATE DOMAIN {name}"))
            .await
            .refused(400, &format!("invalid name: {name}"));
    }
    http.wcl(&format!("CREATE DOMAIN {}", "a".repeat(512)))
        .await
        .ok();
    let inner = http.data("CREATE DOMAIN shop.eu").await;
    assert_eq!(
        http.data("CREATE FEED shop.eu.fr.orders").await["space_id"],
        inner["space_id"]
    );
    http.wcl("DEFINE STATESTORE none.s")
        .await
        .refused(400, "owning Domain for Feed none.s");
}

#[tokio::test]
async fn a_dropped_name_stays_taken_except_for_an_index() {
    let (_cluster, http) = shop().await;
    http.wcl("CREATE FEED shop.out; CREATE SUBSCRIPTION shop.in FROM shop.orders")
        .await
        .ok();
    for (kind, create) in [
        ("DOMAIN", "CREATE DOMAIN shop.x"),
        ("FEED", "CREATE FEED shop.x"),
        ("WRITER", "CREATE WRITER shop.x TO shop.orders"),
        ("READER", "CREATE READER shop.x FROM shop.orders"),
        (
            "SUBSCRIPTION",
            "CREATE SUBSCRIPTION shop.x FROM shop.orders",
        ),
        ("STATESTORE", "DEFINE STATESTORE shop.x"),
        (
            "PIPE",
            "CREATE PIPE shop.x FROM SUBSCRIPTION shop.in TO FEED shop.out",
        ),
        ("ROLE", "CREATE ROLE shop.x"),
    ] {
        let dropped = http.data(&format!("{create}; DROP {kind} shop.x")).await;
        assert_eq!(
            dropped[if kind == "STATESTORE" {
                "stage"
            } else {
                "status"
            }],
            "dropped"
        );
        http.wcl(create)
            .await
            .refused(400, "resource already exists: shop.x");
        http.wcl(&format!("DESCRIBE {kind} shop.x"))
            .await
            .refused(400, "resource not found: ");
        assert!(
            !http
                .wcl(&format!("SHOW {kind}S"))
                .await
                .ok()
                .to_string()
                .contains("shop.x")
        );
    }
    let index = "CREATE INDEX shop.x ON shop.orders FIELDS KEY";
    http.wcl(&format!("{index}; DROP INDEX shop.x; {index}"))
        .await
        .ok();
}

#[tokio::test]
async fn drop_never_cascades() {
    let (_cluster, http) = shop().await;
    http.wcl("CREATE FEED shop.f; CREATE SUBSCRIPTION shop.in FROM shop.orders")
        .await
        .ok();
    let pipe = "CREATE PIPE shop.p FROM SUBSCRIPTION shop.in TO FEED shop.f";
    for (hold, release) in [
        (
            "SET LEGAL HOLD ON FEED shop.f",
            "DROP LEGAL HOLD ON FEED shop.f",
        ),
        ("CREATE WRITER x TO shop.f", "DROP WRITER x"),
        ("CREATE READER x FROM shop.f", "DROP READER x"),
        (
            "CREATE SUBSCRIPTION shop.a FROM shop.f",
            "DROP SUBSCRIPTION shop.a",
        ),
        (
            "CREATE SUBSCRIPTION shop.b FROM DOMAIN shop",
            "DROP SUBSCRIPTION shop.b",
        ),
        (pipe, "DROP PIPE shop.p"),
    ] {
        http.wcl(hold).await.ok();
        for statement in ["DROP FEED shop.f", "ERASE FEED shop.f", "DROP DOMAIN shop"] {
            http.wcl(statement)
                .await
                .refused(400, "operation is not allowed: ");
        }
        if hold == pipe {
            http.wcl("DROP SUBSCRIPTION shop.in")
                .await
                .refused(400, "operation is not allowed: ");
        }
        http.wcl(release).await.ok();
    }
    http.wcl("DROP FEED shop.f").await.ok();
}

#[tokio::test]
async fn erase_purges_the_records_that_drop_keeps() {
    for (verb, purges) in [("DROP", false), ("ERASE", true)] {
        let (cluster, http) = shop().await;
        http.post(APPEND, &record("k", vec![7; 100_000])).await.ok();
        let feed = http
            .data(&format!("DROP WRITER w; DROP READER r; {verb} FEED {FEED}"))
            .await;
        assert_eq!(feed["erased_at_ns"].is_i64(), purges);
        assert_eq!(cluster.memory_used() < 100_000, purges);
        http.history("").await.refused(400, "Feed does not exist");
    }
}

#[tokio::test]
async fn rename_keeps_ids_and_records_and_frees_the_old_name() {
    let (_cluster, http) = shop().await;
    http.fill(0..1).await;
    let before = http.data("DESCRIBE FEED shop.orders").await;
    let renamed = http.data("RENAME FEED shop.orders TO shop.sales").await;
    assert_eq!(renamed["feed_id"], before["feed_id"]);
    let records = http.get("/v1/feeds/records?feed=shop.sales").await.ok();
    assert_eq!(records[0]["source"]["full_feed_name"], "shop.sales");

    http.wcl(
        "CREATE FEED shop.orders; CREATE DOMAIN b; CREATE SUBSCRIPTION shop.s FROM shop.sales",
    )
    .await
    .ok();
    http.wcl("RENAME FEED shop.sales TO shop.orders")
        .await
        .refused(400, "resource already exists: ");
    http.wcl("RENAME WRITER w TO W")
        .await
        .refused(400, "invalid name: W");
    for refused in [
        "DOMAIN shop TO c",
        "SUBSCRIPTION shop.s TO b.s",
        "FEED shop.sales TO b.sales",
    ] {
        http.wcl(&format!("RENAME {refused}"))
            .await
            .refused(400, "operation is not allowed: ");
    }
    assert_ne!(
        http.data("RENAME FEED shop.orders TO b.orders").await["space_id"],
        before["space_id"]
    );
}

#[tokio::test]
async fn writer_sessions_allocate_and_are_revoked_at_their_epoch() {
    let (_cluster, http) = shop().await;
    let allocate = "ALLOCATE WRITER SEQUENCE w EPOCH 1;";
    let allocated = http.data(&allocate.repeat(2)).await;
    assert_eq!(keys(&allocated), "feed_id sequence session_epoch writer_id");
    assert_eq!(allocated["sequence"], 2);
    http.wcl("REVOKE WRITER SESSION w EPOCH 2")
        .await
        .refused(400, "stale Writer session epoch");
    assert_eq!(
        http.data("REVOKE WRITER SESSION w EPOCH 1").await["session_active"],
        false
    );
    http.wcl(allocate)
        .await
        .refused(400, "has no active session");
    http.post(APPEND, &record("k", "a"))
        .await
        .refused(400, "has no active session");
}
