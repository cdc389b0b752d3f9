//! Starting and stopping, health, the framework's rejections and the older servers.

use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use serde_json::json;
use whitewater_testkit::{Cluster, DEVELOPMENT_API_KEY, Limits};

use crate::raw::{
    APPEND, BATCH, FEED, FRAMES, Http, TEMPORARY, payloads, prompt_retention, record, shop,
    shop_with, with,
};

#[tokio::test]
async fn health_needs_no_key_and_reports_the_limits() {
    let limits = Limits {
        max_logical_read_ranges: 4,
        ..Limits::default()
    };
    let cluster = Cluster::builder().limits(limits).start().await.unwrap();
    let health = Http::to(&cluster, 2).key("wrong").get("/health").await.ok();
    let expected = json!({
        "status": "ok", "node_id": "node2", "members": 3, "protocol": { "major": 1, "minor": 0 },
        "limits": {
            "max_frame_bytes": 67108864, "max_committed_read_bytes": 16777216,
            "max_logical_read_frames": 10000, "max_logical_read_ranges": 4,
            "subscription_member_fetch_max_limit": 256, "subscription_member_max_lease_ticks": 600,
        },
    });
    assert_eq!(health, expected);
}

#[tokio::test]
async fn the_cluster_listens_on_loopback_until_it_is_dropped() {
    let cluster = Cluster::start().await.unwrap();
    let endpoints = cluster.endpoints();
    assert_eq!(endpoints.len(), 3);
    assert!(
        endpoints
            .iter()
            .all(|url| url.starts_with("http://127.0.0.1:"))
    );
    assert!(!format!("{cluster:?} {:?}", Cluster::builder()).contains(cluster.api_key()));

    // A connection made beforehand, because another test may be given the freed port.
    let stream = tokio::net::TcpStream::connect(&endpoints[0]["http://".len()..])
        .await
        .unwrap();
    drop(cluster);
    let mut byte = [0];
    let ended = tokio::time::timeout(Duration::from_secs(60), stream.peek(&mut byte)).await;
    assert!(matches!(ended, Ok(Ok(0) | Err(_))), "{ended:?}");
}

#[tokio::test]
async fn fixed_ports_are_consecutive_and_free_again_after_a_drop() {
    // Below the range from which the system hands out ports, so that no other test takes them.
    let mut started = None;
    for port in (20_000..30_000)
        .step_by(3)
        .skip(std::process::id() as usize % 3000)
    {
        if let Ok(cluster) = Cluster::builder().port(port).start().await {
            started = Some((port, cluster));
            break;
        }
    }
    let (port, cluster) = started.unwrap();
    assert_eq!(
        cluster.endpoints()[2],
        format!("http://127.0.0.1:{}", port + 2)
    );
    Http::to(&cluster, 1).get("/health").await.ok();
    drop(cluster);
    Cluster::builder().port(port).start().await.unwrap();
}

#[tokio::test]
async fn a_taken_port_is_named() {
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = taken.local_addr().unwrap();
    let error = Cluster::builder()
        .port(address.port())
        .start()
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains(&address.port().to_string()),
        "{error}"
    );
}

#[tokio::test]
async fn bad_settings_are_refused_before_anything_listens() {
    // The impossible port keeps this test from listening anywhere, whatever the other checks do.
    let builder = || Cluster::builder().port(65_534);
    let public = || builder().bind(Ipv4Addr::UNSPECIFIED.into());
    for (builder, cause) in [
        (public(), "an API key of your own"),
        (
            public().api_key(DEVELOPMENT_API_KEY),
            "an API key of your own",
        ),
        (public().api_key("mine"), "no room for the other two nodes"),
        (builder().api_key(""), "visible ASCII"),
        (builder().api_key("two words"), "visible ASCII"),
    ] {
        let error = builder.start().await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_key_of_ones_own_replaces_the_development_key() {
    let (_cluster, http) = shop_with(Cluster::builder().api_key("mine")).await;
    http.key(DEVELOPMENT_API_KEY)
        .wcl("SHOW FEEDS")
        .await
        .refused(401, "invalid Admin API key");
}

#[tokio::test]
async fn the_framework_rejects_in_plain_text_before_the_key_is_checked() {
    let (_cluster, http) = shop().await;
    let http = http.key("wrong");
    let open = "/v1/readers/open";
    http.header("content-type", "text/plain")
        .send(open, "{}")
        .await
        .rejected(415, "Expected request with");
    http.send(open, "{")
        .await
        .rejected(400, "Failed to parse the request body as JSON");
    http.send(open, "{}")
        .await
        .rejected(422, "Failed to deserialize the JSON body");
    http.history("limit=x")
        .await
        .rejected(400, "Failed to deserialize query string");
    for (reply, status) in [
        (http.get("/v1/nothing").await, 404),
        (http.get(open).await, 405),
    ] {
        assert_eq!(
            (reply.status, reply.body.len(), reply.header("content-type")),
            (status, 0, None)
        );
    }
}

#[tokio::test]
async fn append_routes_parse_their_own_bodies() {
    let (_cluster, http) = shop().await;
    http.send(APPEND, "{}")
        .await
        .refused(400, "invalid append body");
    http.send("/v1/feeds/append", "{")
        .await
        .refused(400, "invalid append body");
    http.send(BATCH, "[]")
        .await
        .refused(400, "invalid append batch body");
    let unknown_field = with(&record("k", "a"), json!({ "later": 1 }));
    http.header("content-type", "text/plain")
        .post(APPEND, &unknown_field)
        .await
        .ok();
}

#[tokio::test]
async fn a_body_of_exactly_the_limit_passes() {
    let (_cluster, http) = shop().await;
    let batch = json!({ "records": [record("k", "a")] });
    for (path, body, limit) in [(APPEND, record("k", "a"), 2 << 20), (BATCH, batch, 8 << 20)] {
        let mut body = body.to_string().into_bytes();
        body.resize(limit, b' ');
        http.send(path, body.clone()).await.ok();
        body.push(b' ');
        http.send(path, body)
            .await
            .rejected(413, "Failed to buffer the request body");
    }
}

#[tokio::test]
async fn a_json_only_server_has_no_frames() {
    let (_cluster, http) = shop_with(Cluster::builder().json_only()).await;
    http.header("content-type", FRAMES)
        .send(BATCH, vec![0; 4])
        .await
        .rejected(415, "Expected request with");
    http.fill(0..2).await;
    let page = http
        .binary()
        .post(TEMPORARY, &json!({ "feed": FEED }))
        .await
        .ok();
    assert_eq!(payloads(&page["records"]), "0 1");
}

#[tokio::test]
async fn an_older_server_ignores_ack_cursor() {
    let (_cluster, http) = shop_with(Cluster::builder().without_ack_cursor()).await;
    let cursors = http.fill(0..2).await;
    http.reader("open", json!({ "capacity": 1 })).await.ok();
    http.reader("fetch", json!({})).await.ok();
    let page = http
        .reader("fetch", json!({ "ack_cursor": cursors[0] }))
        .await
        .ok();
    assert_eq!(payloads(&page["records"]), "1");
    assert_eq!(page["acknowledged_cursor"], json!(null));
}

#[tokio::test]
async fn an_older_server_lacks_the_journal_and_words_errors_as_documented() {
    let (_cluster, http) = shop_with(Cluster::builder().older_server()).await;
    for route in ["journal-entries", "replay"] {
        assert_eq!(
            http.send(&format!("/v1/state-stores/{route}"), "{}")
                .await
                .status,
            404
        );
    }
    let first = record("k", "a");
    http.post(APPEND, &first).await.ok();
    http.post(APPEND, &with(&first, json!({ "payload_base64": "" })))
        .await
        .coded(409, "conflict");
    http.post(APPEND, &with(&first, json!({ "writer": "x" })))
        .await
        .coded(503, "unavailable");
    http.post(APPEND, &with(&first, json!({ "session_epoch": 9 })))
        .await
        .coded(409, "stale_epoch");
    http.reader("fetch", json!({}))
        .await
        .coded(409, "stale_epoch");
    http.send("/v1/readers/open", "{}")
        .await
        .refused(422, "Failed to deserialize");
}

#[tokio::test]
async fn writes_past_the_memory_limit_are_refused_until_room_is_made() {
    let (cluster, http) = shop_with(prompt_retention().memory_limit(64 << 10)).await;
    let large = || record("k", [7; 20_000]);
    let first = large();
    http.batch(&[first.clone(), large()]).await.ok();
    http.batch(&[record("k", "small"), large()])
        .await
        .refused(400, "memory limit of 65536 bytes");
    assert_eq!(cluster.records(FEED).unwrap().len(), 2);
    assert_eq!(http.post(APPEND, &first).await.ok()["deduplicated"], true);

    http.wcl("SET HISTORY POLICY ON FEED shop.orders MAX RETAINED BYTES 1")
        .await
        .ok();
    http.post(APPEND, &large()).await.ok();
}

#[tokio::test]
async fn remembered_commands_count_towards_the_memory_limit() {
    let (cluster, http) = shop_with(Cluster::builder().memory_limit(16 << 10)).await;
    http.wcl(&"OPEN WRITER SESSION w;".repeat(20)).await.ok();
    assert!(cluster.memory_used() > 16 << 10);
    let current = with(&record("k", "a"), json!({ "session_epoch": 21 }));
    http.post(APPEND, &current)
        .await
        .refused(400, "memory limit");

    let script = format!(
        "SET SCHEMA ON FEED {FEED} KEY TEXT DEFINITION {}",
        "x".repeat(2_000_000)
    );
    for _ in 0..3 {
        http.wcl(&script).await.ok();
    }
    http.wcl("CREATE ROLE late")
        .await
        .refused(400, "memory limit");
}
