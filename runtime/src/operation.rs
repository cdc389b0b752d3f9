//! What binds a request type to its route, its response and its errors.

use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::InvalidRequest;

/// A request that a client can send. The generator implements it for each operation of a contract.
pub trait Operation: Serialize + DeserializeOwned + Debug + Send + Sync + 'static {
    /// The body of a successful reply.
    type Response: Serialize + DeserializeOwned + Debug + Send + 'static;

    /// The route and what else is the same for every such request.
    const INFO: &'static OperationInfo;

    /// The percent-encoded query string, without its `?`.
    fn query(&self) -> Result<Option<String>, InvalidRequest> {
        Ok(None)
    }

    /// Whether sending this request again is harmless when the first attempt may have been applied.
    fn safe_to_resend(&self) -> bool;

    /// Checks the bounds that the server enforces by refusing the request, at every depth.
    fn validate(&self) -> Result<(), InvalidRequest> {
        Ok(())
    }
}

/// The fixed facts of one operation.
#[derive(Clone, Copy, Debug)]
pub struct OperationInfo {
    /// Its id in the contract, such as `reader.fetch`.
    pub id: &'static str,
    /// The HTTP method, in capitals.
    pub method: &'static str,
    /// The path, from its leading slash.
    pub path: &'static str,
    /// Whether it needs an API key.
    pub authenticated: bool,
    /// Whether the request has a JSON body.
    pub has_body: bool,
    /// Whether it changes nothing on the server.
    pub read_only: bool,
    /// The largest body that the server accepts.
    pub max_body_bytes: Option<usize>,
    /// The media type of the request's binary form, if it has one.
    pub request_frames: Option<&'static str>,
    /// The media type of the response's binary form, if it has one.
    pub response_frames: Option<&'static str>,
    /// Where an error reply holds its text and its code.
    pub error_body: ErrorBody,
    /// The classifier of the contract that the operation belongs to.
    pub classify: fn(operation: &str, status: u16, code: Option<&str>, text: &str) -> Classified,
}

/// Where the JSON body of an error holds its parts, each as a JSON Pointer.
#[derive(Clone, Copy, Debug)]
pub struct ErrorBody {
    /// The words for people.
    pub text: &'static str,
    /// The code, which is a string or a number.
    pub code: &'static str,
}

/// Lets code that has only an operation's id reach its types.
pub trait OperationVisitor {
    /// What the visit produces.
    type Output;

    /// Called with the request type of the operation.
    fn visit<O: Operation>(self) -> Self::Output;
}

/// A command whose result has a known type.
pub trait Returns {
    /// The type of the result's `data`.
    type Data: Serialize + DeserializeOwned + Debug + Send + 'static;
}

/// What an error reply says about the request, and so what a client may do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorClass {
    /// Not applied, and sending it again will not help.
    Refused,
    /// The API key is missing, unknown or lacks the right.
    Unauthorized,
    /// It contradicts what the server already holds. Final.
    Conflict,
    /// It lost a race, or its data moved. Not applied; try again.
    Contended,
    /// Another member holds the lease.
    LeaseConflict,
    /// A newer session has replaced this one.
    StaleSession,
    /// The position is no longer in the Feed's history.
    HistoryLost,
    /// The server cannot serve it now. Not applied; try again.
    Unavailable,
    /// It may have been applied. Try again only if it is safe to resend.
    Ambiguous,
}

/// The verdict on an error reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Classified {
    /// The contract's name for the error, if a rule matched.
    pub name: Option<&'static str>,
    /// Its class.
    pub class: ErrorClass,
}

/// One way to recognise an error of a contract. Every part that is given must hold.
#[derive(Clone, Copy, Debug)]
pub struct ErrorRule {
    /// The error's name.
    pub name: &'static str,
    /// The error's class.
    pub class: ErrorClass,
    /// The statuses it comes with. Empty means any.
    pub statuses: &'static [u16],
    /// The `code` of the reply.
    pub code: Option<&'static str>,
    /// A fragment of the reply's text.
    pub text: Option<&'static str>,
    /// Operation ids, where a final `*` stands for any ending. Empty means all.
    pub operations: &'static [&'static str],
}

/// Applies the first of `rules` that matches. Without one, a server error is ambiguous and anything
/// else is a refusal.
pub fn classify(
    rules: &[ErrorRule],
    operation: &str,
    status: u16,
    code: Option<&str>,
    text: &str,
) -> Classified {
    let covers = |pattern: &&str| match pattern.strip_suffix('*') {
        Some(prefix) => operation.starts_with(prefix),
        None => operation == *pattern,
    };
    let rule = rules.iter().find(|rule| {
        (rule.statuses.is_empty() || rule.statuses.contains(&status))
            && (rule.code.is_none() || rule.code == code)
            && (rule.operations.is_empty() || rule.operations.iter().any(covers))
            && rule.text.is_none_or(|fragment| text.contains(fragment))
    });
    let unmatched = match status {
        500.. => ErrorClass::Ambiguous,
        _ => ErrorClass::Refused,
    };
    Classified {
        name: rule.map(|rule| rule.name),
        class: rule.map_or(unmatched, |rule| rule.class),
    }
}

/// Builds a query string.
#[derive(Debug, Default)]
pub struct Query(String);

impl Query {
    /// Adds a parameter, unless its value is `None`.
    pub fn put(&mut self, name: &str, value: &impl Serialize) -> Result<(), InvalidRequest> {
        let pair = serde_urlencoded::to_string([(name, value)])
            .map_err(|cause| InvalidRequest::new(name, format!("cannot be in a URL: {cause}")))?;
        if !self.0.is_empty() && !pair.is_empty() {
            self.0.push('&');
        }
        self.0.push_str(&pair);
        Ok(())
    }

    /// The query string, if any parameter was set.
    pub fn finish(self) -> Option<String> {
        Some(self.0).filter(|query| !query.is_empty())
    }
}
