//! Failures, in the two forms that the server has for them.

use http::StatusCode;
use serde::Serialize;

use super::reply::Reply;

pub(crate) type Result<T, E = ApiError> = std::result::Result<T, E>;

/// A handler's JSON error, or the web framework's plain-text rejection.
#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    pub status: StatusCode,
    pub code: Option<&'static str>,
    pub message: String,
    /// Whether the server first waits to see if its catalog is merely behind.
    pub awaits_catalog: bool,
    plain: bool,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            code: None,
            message: message.into(),
            awaits_catalog: false,
            plain: false,
        }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// A rejection by the framework, before any handler has run.
    pub fn rejection(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            plain: true,
            ..Self::new(status, message)
        }
    }

    pub fn with_code(mut self, code: &'static str) -> Self {
        self.code = Some(code);
        self
    }

    pub fn after_catalog_wait(mut self) -> Self {
        self.awaits_catalog = true;
        self
    }

    /// The same failure as upstream's `PROTOCOL.md` describes it.
    pub fn into_documented(mut self) -> Self {
        const FENCED: [&str; 4] = [
            "stale Writer session epoch",
            "has no active session",
            "Reader session is stale or inactive",
            "stale Reader session epoch",
        ];
        self.plain = false;
        if FENCED.iter().any(|text| self.message.contains(text)) {
            self.status = StatusCode::CONFLICT;
            return self.with_code("stale_epoch");
        }
        self.code = match (self.code, self.status) {
            (Some(code), _) if code.starts_with("writer.") => Some("sequence"),
            (None, StatusCode::CONFLICT) => Some("conflict"),
            (None, StatusCode::SERVICE_UNAVAILABLE) => Some("unavailable"),
            (code, _) => code,
        };
        self
    }

    pub fn into_reply(self) -> Reply {
        #[derive(Serialize)]
        struct Body<'a> {
            error: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            code: Option<&'a str>,
        }
        let reply = if self.plain {
            Reply::bytes("text/plain; charset=utf-8", self.message)
        } else {
            Reply::json(&Body {
                error: &self.message,
                code: self.code,
            })
        };
        reply.with_status(self.status)
    }
}
