//! The client on a network that is slow, drops connections, and has a balancer in it.

use std::time::Duration;

use futures_util::future::try_join_all;
use whitewater_client::{Client, ErrorKind, RetryPolicy, wire};
use whitewater_testkit::{Cluster, Fault};

use crate::fixture::*;

const SECOND: Duration = Duration::from_secs(1);

fn with_limits(cluster: &Cluster, timeout: Duration, deadline: Duration) -> Client {
    let retry = RetryPolicy::default().with_deadline(deadline);
    let builder = cluster.client_builder().request_timeout(timeout);
    builder.retry(retry).build().unwrap()
}

#[tokio::test]
async fn batches_fit_themselves_to_a_slow_link() {
    let fixture = Fixture::start().await;
    let client = with_limits(&fixture.cluster, 3 * SECOND, 6 * SECOND);
    let writer = client.feed(FEED).unwrap().writer("ingest").await.unwrap();
    // A full batch would take 4 s.
    fixture.inject(Fault::slow_link(250_000).on(APPEND));
    for _ in 0..1000 {
        drop(enqueue(&writer, &"a".repeat(1000)).await);
    }
    writer.flush().await.unwrap();
    assert_eq!(fixture.stored().len(), 1000);
}

#[tokio::test]
async fn a_reply_that_keeps_coming_does_not_time_out() {
    let fixture = Fixture::start().await;
    fixture.write(["a".repeat(1 << 20)]).await;
    let client = with_limits(&fixture.cluster, SECOND, 2 * SECOND);
    fixture.inject(Fault::slow_link(400_000));
    let feed = client.feed::<String, String>(FEED).unwrap();
    assert_eq!(feed.history().page().await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_hung_node_is_left_within_the_deadline() {
    let cluster = Cluster::start().await.unwrap();
    let client = with_limits(&cluster, 15 * SECOND, 4 * SECOND);
    let hung = cluster.inject(Fault::hang().node(1)).unwrap();
    let request = wire::AdminWcl::new("SHOW FEEDS");
    let call = client.request(&request).prefer_endpoint(0);
    call.send().await.unwrap();
    assert_eq!(hung.hits(), 1);
}

#[tokio::test]
async fn dead_pooled_connections_cost_one_timeout() {
    let cluster = Cluster::start().await.unwrap();
    let client = with_limits(&cluster, SECOND, 4 * SECOND);
    try_join_all((0..30).map(|_| client.health()))
        .await
        .unwrap();
    cluster.silence_connections();
    client.health().await.unwrap();
}

#[tokio::test]
async fn an_endpoint_that_gives_slow_504s_is_set_aside() {
    let fixture = Fixture::start().await;
    let writer = fixture.feed.writer("ingest").await.unwrap();
    let gateway = fixture.inject(Fault::status(504, "").after(SECOND).node(2));
    for _ in 0..20 {
        enqueue(&writer, "a").await.await.unwrap();
    }
    assert_eq!(gateway.hits(), 1);
}

#[tokio::test]
async fn a_408_or_one_endpoints_404_fails_no_record() {
    for fault in [
        Fault::status(408, "").once(),
        Fault::status(404, "").node(2),
    ] {
        let fixture = Fixture::start().await;
        let writer = fixture.feed.writer("ingest").await.unwrap();
        let fault = fixture.inject(fault.on(APPEND));
        for record in ["a1", "a2", "a3", "a4"] {
            enqueue(&writer, record).await.await.unwrap();
        }
        assert!(fault.hits() > 0);
        assert_eq!(fixture.stored(), ["a1", "a2", "a3", "a4"]);
    }
}

#[tokio::test]
async fn retry_after_is_honoured() {
    let cluster = Cluster::start().await.unwrap();
    let limited = |value| Fault::status(429, "").header("retry-after", value).once();
    let (client, began) = (cluster.client(), std::time::Instant::now());
    cluster.inject(limited("1")).unwrap();
    client.health().await.unwrap();
    assert!(began.elapsed() >= SECOND);

    // A wait that would pass the deadline is not begun.
    for too_long in ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"] {
        cluster.inject(limited(too_long)).unwrap();
        assert_eq!(client.health().await.unwrap_err().status(), Some(429));
    }
}

#[tokio::test]
async fn a_page_that_quotes_the_request_does_not_show_the_key() {
    const KEY: &str = "s3cr3t/+<k3y>&=";
    let cluster = Cluster::builder().api_key(KEY).start().await.unwrap();
    let client = cluster.client();
    for fault in [
        Fault::quote_request(400),
        Fault::status(400, "Authorization: Bearer s3cr3t/+&lt;k3y&gt;&amp;="),
        Fault::status(400, "token=Bearer%20s3cr3t%2F%2B"),
        Fault::status(
            400,
            r#"{"error":"bad key s3cr3t\/+<k3y>&=","code":"s3cr3t/+<k3y>&="}"#,
        ),
        Fault::status(200, format!(r#"{{"revision":"{KEY}"}}"#)),
    ] {
        cluster.inject(fault.on("admin.wcl").once()).unwrap();
        let error = client.admin().wcl("SHOW FEEDS").await.unwrap_err();
        let shown = format!("{error:?} {} {:?}", error.message(), error.server_code());
        assert!(!shown.contains("s3cr3t"), "{shown}");
    }
}

#[tokio::test]
async fn an_endless_or_huge_reply_is_refused_at_its_limit() {
    let cluster = Cluster::start().await.unwrap();
    let client = cluster.client();
    for fault in [Fault::endless_body(200), Fault::huge_body(200, 200 << 20)] {
        cluster.inject(fault.once()).unwrap();
        let error = client.health().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Protocol);
        assert!(error.message().contains("16777216 bytes"), "{error}");
    }
    cluster.inject(Fault::endless_body(400).once()).unwrap();
    assert_eq!(client.health().await.unwrap_err().status(), Some(400));
}

#[tokio::test]
async fn an_attempt_follows_a_pause_of_the_process() {
    let fixture = Fixture::start().await;
    let client = with_limits(&fixture.cluster, SECOND, 2 * SECOND);
    let settings = client.feed(FEED).unwrap().writer("ingest");
    let writer = settings.in_flight(1).await.unwrap();
    let lost = fixture.inject(Fault::hang().on("admin.wcl").once());
    let call = tokio::spawn(async move { client.admin().wcl("SHOW FEEDS").await });
    lost.wait_for_hits(1).await;
    let receipt = enqueue(&writer, "a1").await;

    std::thread::sleep(3500 * MILLISECOND);
    call.await.unwrap().unwrap();
    receipt.await.unwrap();
}

#[tokio::test]
async fn connections_have_a_cap() {
    let cluster = Cluster::start().await.unwrap();
    let client = cluster.client();
    let held = cluster.inject(Fault::delay_reply(Duration::MAX)).unwrap();
    let release = async {
        held.wait_for_hits(256).await;
        tokio::time::sleep(200 * MILLISECOND).await;
        assert_eq!(held.hits(), 256);
        held.clear();
    };
    let (calls, ()) = tokio::join!(try_join_all((0..300).map(|_| client.health())), release);
    calls.unwrap();
}

#[tokio::test]
async fn batches_shrink_when_the_link_becomes_slow() {
    let fixture = Fixture::start().await;
    let client = with_limits(&fixture.cluster, SECOND, 4 * SECOND);
    let writer = client.feed(FEED).unwrap().writer("ingest").await.unwrap();
    for count in [2000, 700] {
        for _ in 0..count {
            drop(enqueue(&writer, &"a".repeat(1000)).await);
        }
        writer.flush().await.unwrap();
        fixture.inject(Fault::slow_link(300_000).on(APPEND));
    }
    assert_eq!(fixture.stored().len(), 2700);
}

#[tokio::test]
async fn one_endpoints_404_is_not_final_while_the_others_are_set_aside() {
    let fixture = Fixture::start().await;
    let writer = fixture.feed.writer("ingest").await.unwrap();
    fixture.inject(Fault::status(404, "").on(APPEND).node(2));
    for node in [1, 3] {
        fixture.inject(Fault::status(408, "").on(APPEND).node(node).once());
    }
    enqueue(&writer, "a1").await.await.unwrap();
}

#[tokio::test]
async fn one_endpoints_404_does_not_hide_that_the_others_lack_a_name() {
    for node in 1..=3 {
        let fixture = Fixture::start().await;
        fixture.inject(Fault::status(404, "").on("admin.commands").node(node));
        let client = fixture.cluster.client();
        let admin = client.admin();
        let missing = admin.describe::<wire::FeedResource>("shop.new");
        let error = missing.await.unwrap_err();
        assert!(error.is(wire::ErrorCode::NotFound), "node {node}: {error}");
    }
}

#[tokio::test]
async fn nodes_that_were_set_aside_are_tried_when_the_last_one_keeps_failing() {
    let cluster = Cluster::start().await.unwrap();
    let client = with_limits(&cluster, 15 * SECOND, 3 * SECOND);
    for node in [1, 3] {
        cluster
            .inject(Fault::status(504, "").after(SECOND).node(node).once())
            .unwrap();
    }
    try_join_all((0..3).map(|_| client.health())).await.unwrap();
    cluster
        .inject(Fault::status(503, "no leader").node(2))
        .unwrap();
    client.health().await.unwrap();
}
