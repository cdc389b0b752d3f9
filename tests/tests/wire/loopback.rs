//! A server that gives one fixed answer, and keeps the bytes that it was sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use serde_json::Value;
use whitewater_client::Client;

use crate::samples;

pub struct Answer {
    pub status: u16,
    pub content_type: &'static str,
    pub body: String,
}

impl Answer {
    pub fn json(status: u16, body: &Value) -> Self {
        Self {
            status,
            content_type: "application/json",
            body: body.to_string(),
        }
    }
}

/// Runs `call` against a server that gives `answer` to the request for `path`. Returns that
/// request as text, and what `call` returned.
pub fn exchange<T>(
    path: &'static str,
    answer: Answer,
    call: impl AsyncFnOnce(Client) -> T,
) -> (String, T) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let (sender, requests) = std::sync::mpsc::channel();
    thread::spawn(move || {
        for connection in listener.incoming() {
            let mut connection = connection.unwrap();
            let request = read_request(&mut connection);
            if request.split([' ', '?']).nth(1) == Some(path) {
                sender.send(request).unwrap();
                return write_answer(connection, &answer);
            }
            // The client checks the protocol's version before its first call.
            assert!(
                request.starts_with("GET /health "),
                "unexpected request:\n{request}"
            );
            write_answer(
                connection,
                &Answer::json(200, &samples::operation("health")["response"]),
            );
        }
    });

    let client = Client::builder()
        .endpoints([format!("http://{address}")])
        .api_key("sample-key")
        .build()
        .unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let outcome = runtime.block_on(call(client));
    let request = requests
        .try_recv()
        .unwrap_or_else(|_| panic!("nothing was sent to {path}"));
    let request = request
        .replace("\r\n", "\n")
        .replace(&address.to_string(), "[address]")
        .replace(concat!("/", env!("CARGO_PKG_VERSION")), "/[version]");
    (request, outcome)
}

fn read_request(connection: &mut TcpStream) -> String {
    let mut reader = BufReader::new(connection);
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        assert_ne!(
            reader.read_line(&mut request).unwrap(),
            0,
            "the request broke off"
        );
    }
    let length = request
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "));
    let length = length.map_or(0, |length| length.parse().unwrap());
    reader.take(length).read_to_string(&mut request).unwrap();
    request
}

fn write_answer(
    mut connection: TcpStream,
    Answer {
        status,
        content_type,
        body,
    }: &Answer,
) {
    let headers = format!(
        "content-type: {content_type}\r\ncontent-length: {}\r\nconnection: close",
        body.len()
    );
    connection
        .write_all(format!("HTTP/1.1 {status} \r\n{headers}\r\n\r\n{body}").as_bytes())
        .unwrap();
}
