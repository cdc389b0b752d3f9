//! Services that are not Whitewater, and a contract that extends Whitewater's.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use whitewater_client::runtime::{Config, Operation, Rfc3339, Service};
use whitewater_client::{Client, ErrorKind, wire};
use whitewater_generated_tests::depot::{self, Comparison, Item, ItemEdit, ItemsPut};
use whitewater_generated_tests::{extension, keyed};

use crate::{decode, encode, round_trip};

/// Gives its replies in turn and then the last for ever, and keeps the requests as text.
struct Server {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    async fn start(replies: &'static [(u16, &'static str)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = requests.clone();
        tokio::spawn(async move {
            for (status, body) in replies
                .iter()
                .chain(std::iter::repeat(&replies[replies.len() - 1]))
            {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                let mut request = String::new();
                while stream.read_line(&mut request).await.unwrap() > 2 {}
                let length = request
                    .lines()
                    .find_map(|line| line.strip_prefix("content-length: "));
                let length = length.map_or(0, |length| length.parse().unwrap());
                (&mut stream)
                    .take(length)
                    .read_to_string(&mut request)
                    .await
                    .unwrap();
                log.lock().unwrap().push(request);
                let reply = format!(
                    "HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                );
                stream.write_all(reply.as_bytes()).await.unwrap();
            }
        });
        Self { url, requests }
    }

    fn service(&self) -> Service {
        let mut config = Config::new([&self.url]);
        config.api_key = Some("s&cret".into());
        Service::new(config).unwrap()
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn put(bin: &str) -> ItemsPut {
    let at: Rfc3339 = "2030-01-31T09:30:00.250+01:00".parse().unwrap();
    ItemsPut::new(bin, -4, [Item::new().with_at(at).clear_note()])
}

#[tokio::test]
async fn each_input_travels_where_the_contract_says() {
    let server = Server::start(&[(200, "OK, and not JSON")]).await;
    let request = put("a/../b?c#é %2e")
        .with_tag([Comparison::Below, Comparison::Unnamed])
        .with_idempotency_key("k 1");
    let () = server.service().call(&request).await.unwrap();

    let [sent] = &server.requests()[..] else {
        panic!("{:?}", server.requests())
    };
    let line = "PUT /bins/a%2F..%2Fb%3Fc%23%C3%A9%20%252e/items/-4.json?tag=%3C&tag=%3D HTTP/1.1";
    let body = r#"[{"at":"2030-01-31T09:30:00.250+01:00","kg":0.1,"note":null}]"#;
    for expected in [line, "x-token: v1 s&cret", "idempotency-key: k 1", body] {
        assert!(
            sent.lines().any(|line| line == expected),
            "{expected} in {sent}"
        );
    }
    assert!(!sent.contains("authorization"));
}

#[tokio::test]
async fn a_key_can_go_in_the_query() {
    let server = Server::start(&[(204, "")]).await;
    // This contract defines a type of its own under the name `i32`.
    server.service().call(&keyed::Ping::new("x")).await.unwrap();
    assert!(server.requests()[0].starts_with("GET /ping?n=x&key=s%26cret "));
}

#[tokio::test]
async fn a_value_that_would_leave_its_place_is_not_sent() {
    let server = Server::start(&[(204, "")]).await;
    let with_header = put("a").with_idempotency_key("k\r\nx-token: other");
    let negative = ItemsPut::new("a", 1, [Item::new().with_weight(-1.0)]);
    for (request, cause) in [
        (put(""), "`bin`"),
        (put("."), "`bin`"),
        (put(".."), "`bin`"),
        (with_header, "Idempotency-Key"),
        (negative, "body[0].kg"),
    ] {
        let error = server.service().call(&request).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(cause),
            "{error}"
        );
    }
    assert_eq!(server.requests(), [""; 0]);
}

#[tokio::test]
async fn a_reply_without_content_is_not_taken_for_a_cut_one() {
    let server = Server::start(&[(204, "")]).await;
    let reply = server
        .service()
        .call(&ItemEdit::new().with_label("a"))
        .await;
    assert_eq!((reply.unwrap(), server.requests().len()), (json!(null), 1));
    #[expect(deprecated)]
    let error = server
        .service()
        .call(&depot::ItemsList::new([1, 2]))
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), server.requests().len()),
        (ErrorKind::Protocol, 2)
    );
    assert!(server.requests()[1].starts_with("GET /items?id=1&id=2 "));
}

#[tokio::test]
async fn only_a_request_with_its_key_is_resent() {
    let server = Server::start(&[(500, ""), (500, ""), (204, "")]).await;
    assert!(
        server
            .service()
            .call(&put("a"))
            .await
            .unwrap_err()
            .is_ambiguous()
    );
    server
        .service()
        .call(&put("a").with_idempotency_key("k"))
        .await
        .unwrap();
    let requests = server.requests();
    assert_eq!((requests.len(), &requests[1]), (3, &requests[2]));
}

#[tokio::test]
async fn errors_are_those_of_the_operations_own_contract() {
    let server = Server::start(&[
        (409, r#"{"errors": [{"detail": "no room", "code": 7}]}"#),
        (404, r#"{"errors": [{"code": "E_NO_BIN"}]}"#),
    ])
    .await;
    let error = server.service().call(&put("a")).await.unwrap_err();
    assert!(
        error.is(depot::ErrorCode::Full) && error.message() == "no room",
        "{error}"
    );

    // Whitewater's client asks for no `/health` on behalf of another contract.
    let client = Client::builder()
        .endpoints([&server.url])
        .api_key("key")
        .build()
        .unwrap();
    let error = client.call(&put("a")).await.unwrap_err();
    #[expect(deprecated)]
    let not_found = depot::ErrorCode::NotFound;
    assert!(error.is(not_found) && !error.is(wire::ErrorCode::NotFound));
    assert_eq!(
        error.code(),
        Some(wire::ErrorCode::Unknown("E_NO_BIN".into()))
    );
    assert!(
        server
            .requests()
            .iter()
            .all(|request| request.starts_with("PUT "))
    );
}

#[test]
fn null_is_kept_apart_from_absence() {
    let edits = [
        ItemEdit::new(),
        ItemEdit::new().clear_label(),
        ItemEdit::new().with_label("a"),
    ];
    let wire = [json!({}), json!({"label": null}), json!({"label": "a"})];
    assert_eq!(wire.map(round_trip::<ItemEdit>), edits);
    assert_eq!(
        edits.each_ref().map(Operation::safe_to_resend),
        [false, false, true]
    );
    assert!(ItemEdit::new().with_label("long").validate().is_err());
}

#[test]
fn names_of_ones_own_leave_the_wire_as_it_is() {
    assert_eq!(
        encode(&depot::Move::Up(depot::MoveUp::new(i32::MIN))),
        json!({"by": "+", "n": i32::MIN})
    );
}

#[test]
fn times_are_rfc_3339() {
    let read = |text: &str| decode::<Rfc3339>(&json!(text));
    assert_eq!(
        read("1969-12-31t23:00:00.5-00:30"),
        read("1969-12-31T23:30:00.500Z")
    );
    let before = SystemTime::try_from(read("1969-12-31T23:59:59.25Z").unwrap()).unwrap();
    assert_eq!(before, UNIX_EPOCH - Duration::from_millis(750));
    round_trip::<Rfc3339>(json!("9999-12-31T23:59:59Z"));
    for wrong in [
        "2030-02-30T00:00:00Z",
        "2030-01-31T09:30:00",
        "2030-01-31",
        "",
    ] {
        assert!(read(wrong).is_err(), "{wrong}");
    }
}

#[tokio::test]
async fn an_extension_reuses_the_types_and_errors_of_the_built_in_contract() {
    let cluster = whitewater_testkit::Cluster::start().await.unwrap();
    let (client, create) = (cluster.client(), || {
        extension::ControlExecute::new("CREATE DOMAIN shop;")
    });
    let done: wire::ControlExecution = client.call(&create()).await.unwrap();
    assert_eq!(done.results.len(), 1);
    let error = client.call(&create()).await.unwrap_err();
    assert!(error.is(wire::ErrorCode::AlreadyExists), "{error}");

    let manual = include_str!("../../../../docs/own-contracts.md");
    assert!(manual.contains(include_str!("../../contracts/extension.json")));
}

#[tokio::test]
async fn a_key_in_the_query_stays_out_of_errors() {
    let server = Server::start(&[(400, "bad URL /ping?n=x&key=s%26cret")]).await;
    let error = server
        .service()
        .call(&keyed::Ping::new("x"))
        .await
        .unwrap_err();
    assert_eq!(error.message(), "bad URL /ping?n=x&key=[redacted]");
}

#[test]
#[expect(deprecated)]
fn a_query_holds_only_finite_numbers() {
    let query = |above| depot::ItemsList::new([]).with_above(above).query();
    assert_eq!(query(0.1), Ok(Some("above=0.1".into())));
    assert_eq!(query(f32::NAN).unwrap_err().field(), "above");
}

#[tokio::test]
async fn a_backup_goes_only_to_the_node_that_is_chosen() {
    let (first, second) = (
        Server::start(&[(200, r#"{"status": "ok"}"#), (404, "")]).await,
        Server::start(&[(404, "")]).await,
    );
    let client = Client::builder()
        .endpoints([&first.url, &second.url])
        .api_key("key")
        .build()
        .unwrap();
    let backup = wire::AdminBackup::new("/backups/monday");
    assert_eq!(
        client.call(&backup).await.unwrap_err().kind(),
        ErrorKind::Invalid
    );
    let error = client
        .request(&backup)
        .endpoint(0)
        .send()
        .await
        .unwrap_err();
    assert_eq!((error.status(), second.requests().len()), (Some(404), 0));
}
