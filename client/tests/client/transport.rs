use std::fmt::Write;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tracing::{Event, Id, Metadata, span};
use whitewater_client::wire::{self, ErrorCode};
use whitewater_client::{Client, ErrorKind, Name, RetryPolicy};
use whitewater_testkit::{Cluster, Fault};

use crate::fixture::*;

fn show_feeds() -> wire::AdminWcl {
    wire::AdminWcl::new("SHOW FEEDS")
}

#[tokio::test]
async fn requests_are_spread_and_fail_over_from_dead_and_silent_nodes() {
    let fixture = Fixture::start().await;
    let client = quick(
        fixture
            .cluster
            .client_builder()
            .request_timeout(Duration::from_secs(1)),
    );
    let nodes_used = async || {
        let recording = fixture.cluster.record();
        for _ in 0..6 {
            client.health().await.unwrap();
        }
        recording
            .exchanges()
            .iter()
            .map(|exchange| exchange.node)
            .collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(nodes_used().await, [1, 2, 3].into());
    fixture.cluster.stop_node(1).await.unwrap();
    fixture.cluster.partition_node(2).await.unwrap();
    assert_eq!(nodes_used().await, [3].into());
}

#[tokio::test]
async fn a_request_is_resent_unchanged_only_if_the_contract_allows_it() {
    let fixture = Fixture::start().await;
    let (client, recording) = (fixture.feed.client(), fixture.cluster.record());
    fixture.inject(Fault::lose_reply().on("admin.wcl").once());
    client
        .call(&wire::AdminWcl::new("CREATE DOMAIN one"))
        .await
        .unwrap();
    let [first, second] = &recording.of("admin.wcl")[..] else {
        panic!("not sent twice")
    };
    assert_eq!(first.body, second.body);

    fixture.inject(Fault::lose_reply().on("admin.wcl").once());
    let mut without_id = wire::AdminWcl::new("CREATE DOMAIN two");
    without_id.request_id = None;
    assert!(client.call(&without_id).await.unwrap_err().is_ambiguous());
    assert_eq!(recording.of("admin.wcl").len(), 3);
}

#[tokio::test]
async fn an_error_keeps_what_the_server_said() {
    let fixture = Fixture::start().await;
    let answer = async |status, body: &str| {
        fixture.inject(Fault::status(status, body).on("admin.wcl").once());
        fixture
            .feed
            .client()
            .request(&show_feeds())
            .once()
            .send()
            .await
            .unwrap_err()
    };
    let new_code = answer(418, r#"{"error":"short and stout","code":"teapot"}"#).await;
    assert_eq!(
        (new_code.status(), new_code.message()),
        (Some(418), "short and stout")
    );
    assert!(new_code.is(ErrorCode::Unknown("teapot".into())) && new_code.is_refused());
    assert_eq!(
        answer(502, "").await.to_string(),
        "running the WCL script: Bad Gateway (HTTP 502, gateway_error); the change may have been applied"
    );

    let unreadable = answer(200, r#"{"request_id":7}"#).await;
    assert!(unreadable.kind() == ErrorKind::Protocol && unreadable.is_ambiguous());
    assert!(
        format!("{unreadable:?}").contains("request_id"),
        "{unreadable:?}"
    );
}

#[tokio::test]
async fn a_final_503_is_asked_of_each_node_and_a_passing_one_retried_until_the_deadline() {
    let fixture = Fixture::on(Cluster::builder().catalog_wait(Duration::ZERO)).await;
    let client = fixture.feed.client();
    let unknown_writer = wire::WriterAppend::new(Name::new("nobody").unwrap(), 1, b"k", b"v");
    assert!(
        client
            .call(&unknown_writer)
            .await
            .unwrap_err()
            .is(ErrorCode::WriterUnknown)
    );
    assert_eq!(fixture.cluster.request_count("writer.append").unwrap(), 3);

    fixture.inject(Fault::status(503, r#"{"error":"electing"}"#).on("admin.wcl"));
    let error = client
        .request(&show_feeds())
        .deadline(100 * MILLISECOND)
        .send()
        .await
        .unwrap_err();
    assert!(error.is_unavailable());
}

#[tokio::test]
async fn another_protocol_major_is_refused_before_anything_else_is_sent() {
    let cluster = Cluster::start().await.unwrap();
    assert_eq!(
        cluster
            .client()
            .limits()
            .await
            .unwrap()
            .unwrap()
            .max_logical_read_ranges,
        128
    );
    cluster
        .inject(
            Fault::status(200, r#"{"status":"ok","protocol":{"major":2,"minor":0}}"#).on("health"),
        )
        .unwrap();
    let error = cluster.client().call(&show_feeds()).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unsupported && error.to_string().contains("protocol 2"),
        "{error}"
    );
    assert_eq!(cluster.request_count("admin.wcl").unwrap(), 0);
}

#[test]
fn bad_settings_are_named_without_being_repeated() {
    let refusal = |url: &str, key: &str| {
        Client::builder()
            .endpoints([url])
            .api_key(key)
            .build()
            .unwrap_err()
            .to_string()
    };
    insta::assert_snapshot!(
        [
            refusal(" ", "key"),
            refusal("node1:7071", "key"),
            refusal("http://user:secret@127.0.0.1:1", "key"),
            refusal("http://127.0.0.1:1/?key=secret", "key"),
            refusal("http://127.0.0.1:1", " "),
            refusal("http://127.0.0.1:1", "secret\r\nx-other: 1"),
        ]
        .join("\n")
    );
    let tidy =
        Client::builder().endpoints(" HTTP://127.0.0.1:1/ ,,http://127.0.0.1:2/ww/\r\n".split(','));
    assert_eq!(
        tidy.build().unwrap().endpoints(),
        ["http://127.0.0.1:1", "http://127.0.0.1:2/ww"]
    );
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let cluster = Cluster::start().await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, target) = (
        listener.local_addr().unwrap(),
        cluster.endpoints().remove(0),
    );
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut request = [0; 4096];
            let length = socket.read(&mut request).await.unwrap();
            let reply = if request[..length].starts_with(b"GET /health") {
                "200 OK\r\nconnection: close\r\n\r\n{\"status\":\"ok\"}".to_owned()
            } else {
                format!(
                    "307 Temporary Redirect\r\nlocation: {target}/v1/admin/demand/feeds\r\nconnection: close\r\n\r\n"
                )
            };
            socket
                .write_all(format!("HTTP/1.1 {reply}").as_bytes())
                .await
                .unwrap();
        }
    });
    let client = cluster
        .client_builder()
        .endpoints([format!("http://{address}")])
        .build()
        .unwrap();
    let recording = cluster.record();
    let error = client
        .call(&wire::AdminDemandFeeds::new())
        .await
        .unwrap_err();
    assert!(error.to_string().contains("redirect"), "{error}");
    assert!(recording.exchanges().is_empty());
}

/// Writes down every field of every span and event, the HTTP libraries' included.
struct Everything(Log<String>);

impl Everything {
    fn note(&self, name: &str, record: impl FnOnce(&mut dyn tracing::field::Visit)) {
        let mut line = name.to_owned();
        record(
            &mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
                write!(line, " {field}={value:?}").unwrap();
            },
        );
        self.0.push(line);
    }
}

impl tracing::Subscriber for Everything {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &span::Attributes<'_>) -> Id {
        self.note(span.metadata().name(), |visitor| span.record(visitor));
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, values: &span::Record<'_>) {
        self.note("later", |visitor| values.record(visitor));
    }

    fn event(&self, event: &Event<'_>) {
        self.note("event", |visitor| event.record(visitor));
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[tokio::test]
async fn the_key_shows_in_no_debug_output_error_or_span() {
    const KEY: &str = "a-key-that-must-stay-secret-0123456789";
    let log = Log::new();
    // With a single subscriber, `tracing` lets any thread without one switch a span off for all.
    let _second = tracing::Dispatch::new(Everything(Log::new()));
    let _tracing = tracing::subscriber::set_default(Everything(log.clone()));
    let fixture = Fixture::on(Cluster::builder().api_key(KEY)).await;
    let (feed, builder) = (&fixture.feed, fixture.cluster.client_builder());
    let (writer, reader) = (
        feed.writer("w").await.unwrap(),
        feed.reader("r").await.unwrap(),
    );
    let deliveries = feed.consumer("c").stream().await.unwrap();
    log.push(format!(
        "{builder:?} {:?} {feed:?} {writer:?} {reader:?} {deliveries:?}",
        feed.client()
    ));
    log.push(format!(
        "{:?} {:?} {:?}",
        feed.client().request(&show_feeds()),
        feed.member("m"),
        feed.history()
    ));

    fixture.inject(Fault::lose_request().on("admin.wcl"));
    let impatient = builder
        .retry(RetryPolicy::default().with_deadline(500 * MILLISECOND))
        .build()
        .unwrap();
    log.push(format!(
        "{:?}",
        impatient.call(&show_feeds()).await.unwrap_err()
    ));

    let text = log.get().join("\n");
    assert!(
        text.contains("whitewater.call operation=\"admin.wcl\"") && text.contains("retrying"),
        "{text}"
    );
    assert!(!text.contains(KEY));
}

#[tokio::test]
async fn a_key_without_admin_rights_writes_at_an_epoch_and_reads_through_a_reader() {
    const KEY: &str = "the-key-of-one-application";
    let fixture = Fixture::start().await;
    let epoch = fixture.feed.writer("ingest").await.unwrap().epoch();
    fixture.feed.reader("audit").await.unwrap();
    let digest = blake3::hash(KEY.as_bytes()).to_hex();
    let grant = format!("GRANT READ, WRITE ON NAMESPACE {FEED} TO ROLE app");
    fixture
        .wcl(&format!(
            "CREATE ROLE app; {grant}; ISSUE API KEY appkey ROLE app DIGEST {digest}"
        ))
        .await;

    let feed = quick(fixture.cluster.client_builder().api_key(KEY))
        .feed::<String, String>(FEED)
        .unwrap();
    assert!(feed.writer("ingest").await.unwrap_err().is_unauthorized());
    assert!(feed.reader("missing").await.unwrap_err().is_unauthorized());
    enqueue(&feed.writer("ingest").at_epoch(epoch).await.unwrap(), "a1")
        .await
        .await
        .unwrap();
    let mut reader = feed.reader("audit").await.unwrap();
    let page = reader.fetch().await.unwrap();
    reader.ack(&page).await.unwrap();
    assert_eq!(fixture.acknowledged("audit"), 1);
}
