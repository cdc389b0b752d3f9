//! A plain JSON service that knows nothing of the contract or of Whitewater.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use whitewater_runtime::BoxError;

pub const API_KEY: &str = "example-key";

/// Serves a library on a free loopback port, and gives its URL.
pub async fn start() -> io::Result<String> {
    let (listener, url) = listen().await?;
    let library = Arc::new(Mutex::new(Library::default()));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let library = library.clone();
            let service = service_fn(move |request| serve(library.clone(), request));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    Ok(url)
}

/// Gives the URL of an endpoint that closes each connection at once.
pub async fn start_broken() -> io::Result<String> {
    let (listener, url) = listen().await?;
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    Ok(url)
}

async fn listen() -> io::Result<(TcpListener, String)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    Ok((listener, url))
}

async fn serve(
    library: Arc<Mutex<Library>>,
    request: Request<Incoming>,
) -> Result<Response<String>, BoxError> {
    let (head, body) = request.into_parts();
    let body = serde_json::from_slice(&body.collect().await?.to_bytes())?;
    let (status, body) = library
        .lock()
        .map_err(|_| "a request panicked")?
        .answer(&head, body);
    Ok(Response::builder().status(status).body(body)?)
}

#[derive(Default)]
struct Library {
    books: HashMap<String, Value>,
    loan_keys: HashSet<String>,
}

impl Library {
    fn answer(&mut self, head: &Parts, body: Value) -> (u16, String) {
        let header = |name| {
            head.headers
                .get(name)
                .and_then(|value| value.to_str().ok())
                .unwrap_or_default()
        };
        let error = |status, kind, message| {
            (
                status,
                json!({"error": {"type": kind, "message": message}}).to_string(),
            )
        };
        if header("x-api-key") != API_KEY {
            return error(401, "E_KEY", "the key is wrong");
        }
        let segments = Vec::from_iter(head.uri.path().split('/').skip(1));
        let (["books", isbn, rest @ ..], true) = (&segments[..], body.is_object()) else {
            return error(400, "E_REQUEST", "that is not a request for a book");
        };
        match (head.method.as_str(), rest, self.books.get_mut(*isbn)) {
            ("PUT", [], _) => {
                self.books.insert(isbn.to_string(), body);
                (204, String::new())
            }
            ("PATCH", [], Some(book)) => {
                if let Some(note) = body.get("note") {
                    book["note"] = note.clone();
                }
                (200, book.to_string())
            }
            ("POST", ["loans"], Some(book))
                if self.loan_keys.contains(header("idempotency-key")) =>
            {
                (201, book.to_string())
            }
            ("POST", ["loans"], Some(book)) if book["due"].is_null() => {
                book["due"] = body["due"].clone();
                self.loan_keys.insert(header("idempotency-key").into());
                error(
                    500,
                    "E_FAULT",
                    "the loan is made, and this reply is lost on purpose",
                )
            }
            ("POST", ["loans"], Some(_)) => error(409, "E_LENT", "someone has it"),
            (_, [] | ["loans"], None) => error(404, "E_NO_BOOK", "there is no such book"),
            _ => error(404, "E_ROUTE", "there is no such route"),
        }
    }
}
