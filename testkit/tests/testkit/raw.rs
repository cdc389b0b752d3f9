//! Plain HTTP and hand-made frames, so that these tests share no code with the client.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use uuid::Uuid;
use whitewater_testkit::{Cluster, ClusterBuilder};

pub const FEED: &str = "shop.orders";
pub const FRAMES: &str = "application/vnd.whitewater.frames";
pub const APPEND: &str = "/v1/writers/append";
pub const BATCH: &str = "/v1/writers/append-batch";
pub const TEMPORARY: &str = "/v1/readers/temporary/fetch";

/// A cluster with the Feed [`FEED`], a Writer `w` at epoch 1 and a Reader `r`.
pub async fn shop_with(builder: ClusterBuilder) -> (Cluster, Http) {
    let cluster = builder.start().await.unwrap();
    let http = Http::to(&cluster, 1);
    let script = "CREATE DOMAIN shop; CREATE FEED shop.orders; CREATE WRITER w TO shop.orders;
                  OPEN WRITER SESSION w; CREATE READER r FROM shop.orders";
    http.wcl(script).await.ok();
    (cluster, http)
}

pub async fn shop() -> (Cluster, Http) {
    shop_with(Cluster::builder().catalog_wait(Duration::ZERO)).await
}

/// Retention that deletes each record as soon as it is due, except a range's last.
pub fn prompt_retention() -> ClusterBuilder {
    Cluster::builder()
        .segment_bytes(1)
        .retention_interval(Duration::ZERO)
        .manual_splits()
}

pub fn b64(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

/// A record for Writer `w`, with a fresh id.
pub fn record(key: &str, payload: impl AsRef<[u8]>) -> Value {
    json!({
        "request_id": Uuid::new_v4(),
        "writer": "w",
        "session_epoch": 1,
        "event_time_ns": "5",
        "key_base64": b64(key),
        "payload_base64": b64(payload),
    })
}

/// An object with some fields set to other values.
pub fn with(object: &Value, changes: Value) -> Value {
    let mut fields = object.as_object().unwrap().clone();
    fields.extend(changes.as_object().unwrap().clone());
    fields.into()
}

/// The payloads of a JSON array of records, with spaces between them.
pub fn payloads(records: &Value) -> String {
    let text = |record: &Value| {
        let bytes = STANDARD.decode(record["payload_base64"].as_str().unwrap());
        String::from_utf8(bytes.unwrap()).unwrap()
    };
    let texts: Vec<_> = records.as_array().unwrap().iter().map(text).collect();
    texts.join(" ")
}

/// An object's keys, sorted, with spaces between them.
pub fn keys(object: &Value) -> String {
    let mut keys: Vec<_> = object.as_object().unwrap().keys().cloned().collect();
    keys.sort();
    keys.join(" ")
}

/// A key of the lower or the upper range of a Feed that has split once.
pub fn key_in_half(upper: bool) -> String {
    let is_there = |key: &String| (blake3::hash(key.as_bytes()).as_bytes()[0] >= 0x80) == upper;
    (0..100).map(|n| format!("k{n}")).find(is_there).unwrap()
}

/// Requests to one node, each on a connection of its own.
#[derive(Clone, Debug)]
pub struct Http {
    address: String,
    headers: HeaderMap,
}

impl Http {
    pub fn to(cluster: &Cluster, node: usize) -> Self {
        let http = Self {
            address: cluster.endpoints()[node - 1].replace("http://", ""),
            headers: HeaderMap::new(),
        };
        http.header("content-type", "application/json")
            .key(cluster.api_key())
    }

    pub fn header(&self, name: &'static str, value: &str) -> Self {
        let mut http = self.clone();
        http.headers.insert(name, value.parse().unwrap());
        http
    }

    pub fn key(&self, key: &str) -> Self {
        self.header("authorization", &format!("Bearer {key}"))
    }

    pub fn binary(&self) -> Self {
        self.header("accept", FRAMES)
    }

    /// Fails only if no status arrives.
    pub async fn try_send(
        &self,
        method: &str,
        path: &str,
        body: impl Into<Bytes>,
    ) -> Result<Reply, Box<dyn std::error::Error + Send + Sync>> {
        let stream = TcpStream::connect(&self.address).await?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request = http::Request::builder().method(method).uri(path);
        let mut request = request.body(Full::new(body.into()))?;
        *request.headers_mut() = self.headers.clone();
        let (head, mut incoming) = sender.send_request(request).await?.into_parts();
        let mut reply = Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            body: Vec::new(),
            complete: true,
        };
        while reply.complete
            && let Some(frame) = incoming.frame().await
        {
            match frame {
                Ok(frame) => reply.body.extend(frame.into_data().unwrap_or_default()),
                Err(_) => reply.complete = false,
            }
        }
        Ok(reply)
    }

    pub async fn try_post(&self, path: &str, body: &Value) -> Option<Reply> {
        self.try_send("POST", path, body.to_string()).await.ok()
    }

    pub async fn send(&self, path: &str, body: impl Into<Bytes>) -> Reply {
        self.try_send("POST", path, body).await.unwrap()
    }

    pub async fn post(&self, path: &str, body: &Value) -> Reply {
        self.send(path, body.to_string()).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.try_send("GET", path, "").await.unwrap()
    }

    pub async fn wcl(&self, script: &str) -> Reply {
        self.post("/v1/admin/wcl", &json!({ "script": script }))
            .await
    }

    /// The `data` of a script's last statement.
    pub async fn data(&self, script: &str) -> Value {
        let reply = self.wcl(script).await.ok();
        reply["results"].as_array().unwrap().last().unwrap()["data"].clone()
    }

    pub async fn command(&self, command: Value) -> Reply {
        self.post("/v1/admin/commands", &json!({ "commands": [command] }))
            .await
    }

    pub async fn batch(&self, records: &[Value]) -> Reply {
        self.post(BATCH, &json!({ "records": records })).await
    }

    /// Appends records whose payloads are these numbers, and returns their cursors.
    pub async fn fill(&self, numbers: std::ops::Range<usize>) -> Vec<String> {
        let records: Vec<_> = numbers
            .map(|n| record(&format!("k{n}"), n.to_string()))
            .collect();
        let reply = self.batch(&records).await.ok();
        let cursor = |receipt: &Value| receipt["cursor"].as_str().unwrap().to_owned();
        reply["results"]
            .as_array()
            .unwrap()
            .iter()
            .map(cursor)
            .collect()
    }

    /// `GET /v1/feeds/records` of [`FEED`], with further query parameters.
    pub async fn history(&self, query: &str) -> Reply {
        self.get(&format!("/v1/feeds/records?feed={FEED}&{query}"))
            .await
    }

    /// The payloads that [`FEED`] holds.
    pub async fn stored(&self) -> String {
        payloads(&self.history("").await.ok())
    }

    /// A request of Reader `r` at epoch 1 with a fresh id, unless `fields` say otherwise.
    pub async fn reader(&self, route: &str, fields: Value) -> Reply {
        let usual = json!({ "request_id": Uuid::new_v4(), "reader": "r", "session_epoch": 1 });
        self.post(&format!("/v1/readers/{route}"), &with(&usual, fields))
            .await
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Whether the body arrived to its end.
    pub complete: bool,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        self.json(200)
    }

    /// Asserts a JSON error without a code, and returns its text.
    #[track_caller]
    pub fn refused(&self, status: u16, fragment: &str) -> String {
        let body = self.json(status);
        assert_eq!(keys(&body), "error", "{body}");
        let text = body["error"].as_str().unwrap();
        assert!(text.contains(fragment), "{fragment:?} is not in {text:?}");
        text.to_owned()
    }

    /// Asserts a JSON error with this code, and returns its text.
    #[track_caller]
    pub fn coded(&self, status: u16, code: &str) -> String {
        let body = self.json(status);
        assert_eq!(body["code"], code, "{body}");
        body["error"].as_str().unwrap().to_owned()
    }

    /// Asserts one of the web framework's plain-text rejections.
    #[track_caller]
    pub fn rejected(&self, status: u16, prefix: &str) {
        assert_eq!(self.status, status, "{}", self.text());
        assert_eq!(
            self.header("content-type"),
            Some("text/plain; charset=utf-8")
        );
        assert!(self.text().starts_with(prefix), "{}", self.text());
    }

    /// A binary page's cursor, and each record's cursor and checked frame body.
    #[track_caller]
    pub fn page(&self) -> (String, Vec<(String, Vec<u8>)>) {
        fn prefixed<'a>(input: &mut &'a [u8]) -> &'a [u8] {
            let len = input.get_u32_le() as usize;
            input.split_off(..len).unwrap()
        }
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
        assert_eq!(self.header("content-type"), Some(FRAMES), "{}", self.text());
        assert_eq!(self.header("content-length"), None);
        let input = &mut &self.body[..];
        let count = input.get_u32_le();
        let page_cursor = text(prefixed(input));
        let records = (0..count).map(|_| {
            let cursor = text(prefixed(input));
            let mut frame = prefixed(input);
            let len = frame.get_u32() as usize;
            let body = frame.split_off(..len).unwrap();
            assert_eq!(frame, crc32fast::hash(body).to_be_bytes());
            (cursor, body.to_vec())
        });
        let records = records.collect();
        assert!(input.is_empty());
        (page_cursor, records)
    }

    #[track_caller]
    fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text());
        assert_eq!(self.header("content-type"), Some("application/json"));
        serde_json::from_slice(&self.body).unwrap()
    }
}
