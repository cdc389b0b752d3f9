//! Answers that a fault gives in the cluster's place, as a balancer or proxy would.

use std::fmt::Write;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::error::ClusterError;
use crate::server::reply::{Ending, JSON, Reply};
use crate::server::request::Request;
use crate::server::routes::Route;

#[derive(Clone, Debug)]
pub(crate) struct Scripted {
    status: u16,
    headers: HeaderMap,
    body: Body,
}

#[derive(Clone, Debug)]
pub(super) enum Body {
    Text(String),
    QuotedRequest,
    /// This many bytes, or no end of them.
    Filler(Option<u64>),
}

impl Scripted {
    pub(super) fn new(status: u16, body: Body) -> Self {
        Self {
            status,
            headers: HeaderMap::new(),
            body,
        }
    }

    /// Takes the fault's headers, and refuses what HTTP cannot carry.
    pub(super) fn prepare(&mut self, headers: &[(String, String)]) -> Result<(), ClusterError> {
        let invalid = |what: String| ClusterError::Setting(format!("{what} of an HTTP reply"));
        if !(200..1000).contains(&self.status) {
            return Err(invalid(format!("{} is not the status", self.status)));
        }
        for (name, value) in headers {
            let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
            else {
                return Err(invalid(format!("{name:?}: {value:?} is not a header")));
            };
            self.headers.insert(name, value);
        }
        Ok(())
    }

    pub fn reply(self, route: &Route, request: &Request) -> Reply {
        let mut reply = match self.body {
            Body::Text(text) if serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok() => {
                Reply::bytes(JSON, text)
            }
            Body::Text(text) => Reply::bytes("text/plain; charset=utf-8", text),
            Body::QuotedRequest => {
                let mut page = format!(
                    "<html><body><pre>\n{} {} HTTP/1.1\n",
                    route.method, route.path
                );
                for (name, value) in &request.headers {
                    _ = writeln!(
                        page,
                        "{name}: {}",
                        String::from_utf8_lossy(value.as_bytes())
                    );
                }
                Reply::bytes("text/html", page + "</pre></body></html>\n")
            }
            Body::Filler(total) => {
                Reply::bytes(JSON, r#"{"error":""#).with_ending(Ending::Filler(total))
            }
        };
        reply.headers.extend(self.headers);
        reply.with_status(
            StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
        )
    }
}
