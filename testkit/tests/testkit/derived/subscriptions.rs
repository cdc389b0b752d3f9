use serde_json::{Value, json};
use uuid::Uuid;
use whitewater_testkit::{Cluster, ClusterBuilder};

use super::{Rig, column, send, texts};
use crate::raw::{Reply, with};

async fn start(builder: ClusterBuilder, clauses: &str) -> Rig {
    let rig = Rig::start(
        builder,
        &format!("CREATE SUBSCRIPTION d.sub FROM d.in {clauses}"),
    )
    .await;
    member(&rig, "join", 0, json!({})).await.ok();
    rig
}

/// The fields by which the one member holds a numbered piece of work.
fn holder(work: u128) -> Value {
    json!({
        "subscription": "d.sub", "request_id": Uuid::new_v4(), "member_id": Uuid::max(), "member_epoch": 1,
        "work_id": Uuid::from_u128(work), "lease_epoch": 1,
    })
}

async fn member(rig: &Rig, verb: &str, work: u128, more: Value) -> Reply {
    rig.call(
        &format!("subscription.member.{verb}"),
        with(&holder(work), more),
    )
    .await
}

async fn claim_page(rig: &Rig, limit: usize) -> Value {
    member(rig, "claim", 0, json!({})).await.ok();
    member(rig, "fetch", 0, json!({"limit": limit})).await.ok()
}

async fn ack(rig: &Rig, work: u128, page: &Value, more: Value) -> Reply {
    let fields = json!({"cursor": page["cursor"], "positions": page["positions"], "delivery_evidence": page["delivery_evidence"]});
    member(rig, "ack", work, with(&fields, more)).await
}

async fn consume(rig: &Rig, limit: usize) -> Vec<String> {
    let page = claim_page(rig, limit).await;
    ack(rig, 0, &page, json!({})).await.ok();
    payloads(&page)
}

async fn progress(rig: &Rig) -> Value {
    rig.ok(
        "admin.subscriptions.progress",
        json!({"subscription": "d.sub"}),
    )
    .await
}

async fn seek(rig: &Rig, to: Value) -> Reply {
    rig.call(
        "subscription.seek",
        with(
            &json!({"subscription": "d.sub", "request_id": Uuid::new_v4()}),
            to,
        ),
    )
    .await
}

fn payloads(page: &Value) -> Vec<String> {
    column(&page["records"], "payload_base64")
}

fn only_range(page: &Value) -> &str {
    page["positions"]
        .as_object()
        .unwrap()
        .keys()
        .next()
        .unwrap()
}

fn window_of(key: &str) -> u8 {
    blake3::hash(key.as_bytes()).as_bytes()[7]
}

#[tokio::test]
async fn the_frontier_follows_splits_and_merges() {
    let rig = start(Cluster::builder(), "").await;
    rig.append(0..40).await;
    let mut seen = consume(&rig, 10).await;
    rig.cluster.split_feed("d.in").unwrap();
    rig.cluster.split_feed("d.in").unwrap();
    let lag = progress(&rig).await["lag"].take();
    assert_eq!(
        (
            &lag["records_behind"],
            lag["ranges"].as_object().unwrap().len()
        ),
        (&json!(30), 3)
    );
    seen.extend(consume(&rig, 10).await);
    seek(&rig, json!({"position": "cursor", "cursor": "x"}))
        .await
        .refused(400, "");

    rig.cluster.merge_feed("d.in").unwrap();
    seen.extend(consume(&rig, 100).await);
    assert_eq!(seen, texts(0..40));
}

#[tokio::test]
async fn an_ack_across_a_split_or_merge_strands_the_subscription_until_a_seek() {
    let rig = start(Cluster::builder(), "").await;
    rig.append(0..2).await;
    for (splits, text) in [
        (true, "frontier does not cover"),
        (false, "predates an Active Range change"),
    ] {
        let page = claim_page(&rig, 1).await;
        let reshape = if splits {
            Cluster::split_feed
        } else {
            Cluster::merge_feed
        };
        reshape(&rig.cluster, "d.in").unwrap();
        ack(&rig, 0, &page, json!({})).await.ok();
        member(&rig, "claim", 0, json!({})).await.ok();
        assert!(
            member(&rig, "fetch", 0, json!({}))
                .await
                .coded(409, "conflict")
                .contains(text)
        );
        member(&rig, "release", 0, json!({})).await.ok();
        seek(&rig, json!({"position": "beginning"})).await.ok();
    }
    assert_eq!(consume(&rig, 10).await, texts(0..2));
}

#[tokio::test]
async fn an_ack_with_the_present_ranges_mends_it_unless_a_kept_cursor_must_not_have_moved() {
    for (builder, status) in [
        (Cluster::builder(), 200),
        (Cluster::builder().worst_case(), 400),
    ] {
        let rig = start(builder, "").await;
        rig.append_at(0, [(crate::raw::key_in_half(true), "")])
            .await;
        let mut page = claim_page(&rig, 1).await;
        rig.cluster.split_feed("d.in").unwrap();
        ack(&rig, 0, &page, json!({})).await.ok();
        for range in progress(&rig).await["lag"]["ranges"]
            .as_object()
            .unwrap()
            .keys()
        {
            page["positions"]
                .as_object_mut()
                .unwrap()
                .entry(range)
                .or_insert(json!(""));
        }
        member(&rig, "claim", 0, json!({})).await.ok();
        ack(&rig, 0, &page, json!({})).await.ok();
        member(&rig, "claim", 0, json!({})).await.ok();
        assert_eq!(member(&rig, "fetch", 0, json!({})).await.status, status);
    }
}

#[tokio::test]
async fn nobody_joins_a_domain_source_until_it_has_a_feed() {
    let rig = Rig::start(
        Cluster::builder(),
        "CREATE DOMAIN e; CREATE SUBSCRIPTION e.all FROM DOMAIN e",
    )
    .await;
    let join = || member(&rig, "join", 0, json!({"subscription": "e.all"}));
    join()
        .await
        .refused(503, "has no attached member Feeds yet");
    rig.wcl("CREATE FEED e.first").await;
    join().await.ok();
}

#[tokio::test]
async fn each_range_resumes_from_its_own_position() {
    let rig = start(Cluster::builder(), "").await;
    rig.cluster.split_feed("d.in").unwrap();
    rig.append(0..20).await;
    let mut page = claim_page(&rig, 20).await;
    let rewound = only_range(&page).to_owned();
    page["positions"][&rewound] = json!("");
    let behind = progress(&rig).await["lag"]["ranges"][&rewound]["behind"]
        .as_u64()
        .unwrap();
    assert!((1..20).contains(&behind));
    ack(&rig, 0, &page, json!({})).await.ok();
    assert_eq!(consume(&rig, 20).await.len() as u64, behind);
}

#[tokio::test]
async fn windows_divide_a_scan_and_defer_the_rest() {
    let rig = start(Cluster::builder(), "").await;
    rig.append(0..20).await;
    for work in [0, 1] {
        member(&rig, "claim", work, json!({"key_window": work}))
            .await
            .ok();
    }
    let (even, odd): (Vec<_>, Vec<_>) = texts(0..20)
        .into_iter()
        .partition(|key| window_of(key).is_multiple_of(2));
    let first = member(&rig, "fetch", 0, json!({})).await.ok();
    assert_eq!(payloads(&first), even);
    let foreign = member(&rig, "fetch", 1, json!({})).await.ok()["records"][0]["cursor"].take();
    let quarantine = json!({"quarantine": {only_range(&first): [foreign]}});
    ack(&rig, 0, &first, quarantine)
        .await
        .coded(409, "conflict");
    ack(&rig, 0, &first, json!({"delivery_evidence": "e30="}))
        .await
        .refused(400, "");
    ack(&rig, 0, &first, json!({})).await.ok();
    assert_eq!(
        progress(&rig).await["committed"]["deferred"][only_range(&first)]
            .as_array()
            .unwrap()
            .len(),
        odd.len()
    );
    assert_eq!(
        payloads(&claim_page(&rig, 20).await),
        texts(0..0),
        "a lease without a window sees none"
    );

    let second = member(&rig, "fetch", 1, json!({})).await.ok();
    assert_eq!(payloads(&second), odd);
    ack(&rig, 1, &second, json!({})).await.ok();
    assert_eq!(progress(&rig).await["committed"]["deferred"], json!({}));
}

#[tokio::test]
async fn an_older_server_ignores_the_window() {
    let rig = start(Cluster::builder().without_key_windows(), "").await;
    let claimed = member(&rig, "claim", 0, json!({"key_window": 3}))
        .await
        .ok();
    assert_eq!(claimed["lease"].get("key_window"), None);
}

#[tokio::test]
async fn the_quarantine_is_a_bounded_list_that_survives_a_seek() {
    let rig = start(Cluster::builder(), "").await;
    rig.append(0..2).await;
    let page = claim_page(&rig, 1).await;
    let list = |cursors: Value| json!({only_range(&page): cursors});
    ack(
        &rig,
        0,
        &page,
        json!({"quarantine": list(json!(texts(0..1025)))}),
    )
    .await
    .coded(409, "too_large");
    ack(
        &rig,
        0,
        &page,
        json!({"quarantine": {Uuid::nil().to_string(): ["a"]}}),
    )
    .await
    .coded(409, "conflict");
    ack(
        &rig,
        0,
        &page,
        json!({"quarantine": list(json!(["a", "b"]))}),
    )
    .await
    .ok();
    seek(&rig, json!({"position": "beginning"})).await.ok();
    ack(
        &rig,
        0,
        &claim_page(&rig, 1).await,
        json!({"release_quarantine": list(json!(["a"]))}),
    )
    .await
    .ok();
    assert_eq!(
        progress(&rig).await["committed"]["quarantined"],
        list(json!(["b"]))
    );
}

#[tokio::test]
async fn a_resent_fetch_reports_the_same_exhausted_page() {
    let rig = start(Cluster::builder(), "MAX DELIVERY ATTEMPTS 1").await;
    rig.append(0..3).await;
    let first = claim_page(&rig, 1).await;
    member(&rig, "join", 0, json!({})).await.ok();
    member(&rig, "claim", 0, json!({"member_epoch": 2}))
        .await
        .ok();
    let fetch =
        json!({"request_id": Uuid::new_v4(), "member_epoch": 2, "lease_epoch": 2, "limit": 1});
    let page = member(&rig, "fetch", 0, fetch.clone()).await.ok();
    let set_aside = json!({only_range(&first): [first["cursor"]]});
    assert_eq!(
        page["exhausted"],
        json!({"disposition": "quarantine", "positions": set_aside})
    );
    assert_eq!(member(&rig, "fetch", 0, fetch).await.ok(), page);
    assert_eq!(progress(&rig).await["committed"]["quarantined"], set_aside);
}

#[tokio::test]
async fn member_frames_are_the_other_fields_and_then_a_page() {
    const FRAMES: &str = "application/vnd.whitewater.member-frames";
    for (builder, content_type) in [
        (Cluster::builder(), FRAMES),
        (Cluster::builder().json_only(), "application/json"),
    ] {
        let rig = start(builder, "").await;
        rig.append(0..2).await;
        let mut fields = claim_page(&rig, 2).await;
        let fetch = with(&holder(0), json!({"request_id": fields["request_id"]}));
        let response = send(
            &rig.node(1).header("accept", FRAMES),
            "subscription.member.fetch",
            fetch,
        )
        .await;
        assert_eq!(response.header("content-type"), Some(content_type));
        if content_type == FRAMES {
            let (length, rest) = response.body.split_first_chunk().unwrap();
            let (json, page) = rest.split_at(u32::from_le_bytes(*length) as usize);
            let fields = fields.as_object_mut().unwrap();
            fields.remove("records");
            let cursor = fields.remove("cursor").unwrap();
            assert_eq!(
                serde_json::from_slice::<Value>(json).unwrap(),
                json!(fields)
            );
            assert!(
                page.starts_with(
                    &[
                        &[2, 0, 0, 0, 43, 0, 0, 0],
                        cursor.as_str().unwrap().as_bytes()
                    ]
                    .concat()
                )
            );
        }
    }
}

#[tokio::test]
async fn members_need_read_on_the_source_and_a_seek_needs_manage() {
    let rig = start(Cluster::builder(), "").await;
    let digest = blake3::hash(b"secret").to_hex();
    rig.wcl(&format!(
        "CREATE ROLE r; ISSUE API KEY k ROLE r DIGEST {digest}"
    ))
    .await;
    let keyed = rig.node(1).key("secret");
    let status =
        async |operation: &str, fields: Value| send(&keyed, operation, fields).await.status;
    assert_eq!(status("subscription.member.claim", holder(0)).await, 401);
    rig.wcl("GRANT READ ON NAMESPACE d.in TO ROLE r").await;
    assert_eq!(status("subscription.member.claim", holder(0)).await, 200);
    let seek = json!({"subscription": "d.sub", "request_id": Uuid::new_v4(), "position": "now"});
    assert_eq!(status("subscription.seek", seek).await, 401);
    assert_eq!(
        status(
            "admin.subscriptions.progress",
            json!({"subscription": "d.sub"})
        )
        .await,
        401
    );
}

#[tokio::test]
async fn a_lone_node_changes_nothing_and_cannot_read_progress() {
    let rig = start(Cluster::builder(), "").await;
    rig.cluster.isolate_node(1).await.unwrap();
    member(&rig, "claim", 0, json!({}))
        .await
        .coded(503, "no_quorum");
    let report = progress(&rig).await;
    assert_eq!(
        (&report["committed"], &report["replicas"][1]["reachable"]),
        (&Value::Null, &json!(false))
    );
}
