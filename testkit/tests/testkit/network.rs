//! Faults of the network, and of a balancer in front of the nodes.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use whitewater_testkit::{Cluster, Fault};

use crate::raw::{APPEND, Http, record, shop};

const SILENCE: Duration = Duration::from_millis(100);
const HEALTH: &[u8] = b"GET /health HTTP/1.1\r\n\r\n";

async fn ask_health(cluster: &Cluster) -> TcpStream {
    let mut stream = TcpStream::connect(cluster.endpoints()[0].trim_prefix("http://"))
        .await
        .unwrap();
    stream.write_all(HEALTH).await.unwrap();
    stream
}

#[tokio::test]
async fn transfers_share_a_slow_link_in_each_direction() {
    let (cluster, http) = shop().await;
    let link = cluster.inject(Fault::slow_link(400_000)).unwrap();
    // Each takes over 40,000 bytes in base64.
    let [first, second] = ["a", "b"].map(|key| record(key, [7; 30_000]));
    let began = Instant::now();
    let (first, second) = tokio::join!(http.post(APPEND, &first), http.post(APPEND, &second));
    assert_eq!([first.status, second.status], [200, 200]);
    assert!(began.elapsed() >= Duration::from_millis(150));
    let began = Instant::now();
    assert_eq!(http.history("").await.ok().as_array().unwrap().len(), 2);
    assert!(began.elapsed() >= Duration::from_millis(150));
    assert_eq!(link.hits(), 3);
}

#[tokio::test]
async fn a_hung_node_runs_and_answers_nothing() {
    let (cluster, http) = shop().await;
    let hung = cluster.inject(Fault::hang().node(2)).unwrap();
    let (node, lost) = (Http::to(&cluster, 2), record("k", "lost"));
    let mut append = std::pin::pin!(node.try_post(APPEND, &lost));
    assert!(timeout(SILENCE, &mut append).await.is_err());
    hung.wait_for_hits(1).await;
    hung.clear();
    assert!(append.await.is_none());
    assert_eq!(http.stored().await, "");
}

#[tokio::test]
async fn silenced_connections_neither_answer_nor_close_and_new_ones_work() {
    let cluster = Cluster::start().await.unwrap();
    let (mut pooled, mut reply) = (ask_health(&cluster).await, Vec::new());
    while !reply.ends_with(b"}") {
        pooled.read_buf(&mut reply).await.unwrap();
    }
    assert_eq!(cluster.connection_count(), 1);
    cluster.silence_connections();
    pooled.write_all(HEALTH).await.unwrap();
    assert!(timeout(SILENCE, pooled.read_u8()).await.is_err());
    assert_eq!(ask_health(&cluster).await.read_u8().await.unwrap(), b'H');
}

#[tokio::test]
async fn a_balancer_answers_late_with_its_own_headers_and_pages() {
    let (cluster, http) = shop().await;
    cluster
        .inject(
            Fault::status(504, "")
                .header("Retry-After", "2")
                .after(SILENCE)
                .once(),
        )
        .unwrap();
    let began = Instant::now();
    let reply = http.get("/health").await;
    assert_eq!(
        (reply.status, reply.header("retry-after")),
        (504, Some("2"))
    );
    assert!(began.elapsed() >= SILENCE);

    cluster.inject(Fault::quote_request(502).once()).unwrap();
    let page = http.post(APPEND, &json!({})).await.text();
    assert!(
        page.contains(APPEND) && page.contains(cluster.api_key()),
        "{page}"
    );
}

#[tokio::test]
async fn a_body_can_be_huge_endless_or_stalled() {
    let (cluster, http) = shop().await;
    cluster
        .inject(Fault::huge_body(500, 1_000_001).once())
        .unwrap();
    let reply = http.get("/health").await;
    assert_eq!(
        (reply.status, reply.body.len(), reply.complete),
        (500, 1_000_001, true)
    );

    cluster.inject(Fault::endless_body(200).once()).unwrap();
    ask_health(&cluster)
        .await
        .read_exact(&mut vec![0; 8 << 20])
        .await
        .unwrap();

    cluster.inject(Fault::stall_body().once()).unwrap();
    let mut stalled = ask_health(&cluster).await;
    while stalled.read_u8().await.unwrap() != b'{' {}
    let mut rest = Vec::new();
    assert!(
        timeout(SILENCE, stalled.read_to_end(&mut rest))
            .await
            .is_err()
    );
    assert!(!rest.ends_with(b"}"));
}

#[tokio::test]
async fn a_fault_that_could_not_do_what_it_says_is_refused() {
    let cluster = Cluster::start().await.unwrap();
    for fault in [
        Fault::slow_link(0),
        Fault::slow_link(1).containing("x"),
        Fault::lose_reply().header("a", "b"),
        Fault::status(503, "").header("a b", "c"),
    ] {
        assert!(cluster.inject(fault.clone()).is_err(), "{fault:?}");
    }
}
