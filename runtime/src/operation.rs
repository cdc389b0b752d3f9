//! What binds a request type to its route, its response and its errors.

use std::borrow::Cow;
use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Classified, InvalidRequest};

/// A request that a client can send. The generator implements it for each operation of a contract.
pub trait Operation: Serialize + DeserializeOwned + Debug + Send + Sync + 'static {
    /// The body of a successful reply.
    type Response: Serialize + DeserializeOwned + Debug + Send + 'static;

    /// The route and what else is the same for every such request.
    const INFO: &'static OperationInfo;

    /// The percent-encoded path, with its parameters filled in.
    fn path(&self) -> Result<Cow<'static, str>, InvalidRequest> {
        Ok(Self::INFO.path.into())
    }

    /// The names and values of the header parameters that are set.
    fn headers(&self) -> Result<Vec<(&'static str, String)>, InvalidRequest> {
        Ok(Vec::new())
    }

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
    /// The path, from its leading slash, with its parameters as `{name}`.
    pub path: &'static str,
    /// Whether it needs an API key.
    pub authenticated: bool,
    /// Whether the request has a JSON body.
    pub has_body: bool,
    /// Whether it changes nothing on the server.
    pub read_only: bool,
    /// Whether it acts on the node that receives it, so that it never fails over.
    pub node_local: bool,
    /// The largest body that the server accepts.
    pub max_body_bytes: Option<usize>,
    /// The largest reply to expect, if the contract gives one.
    pub max_reply_bytes: Option<usize>,
    /// Whether a successful reply says nothing, so that any body of it is ignored.
    pub empty_reply: bool,
    /// The media type of the request's binary form, if it has one.
    pub request_frames: Option<&'static str>,
    /// The media type of the response's binary form, if it has one.
    pub response_frames: Option<&'static str>,
    /// The contract that it belongs to.
    pub contract: &'static ContractInfo,
    /// The classifier of the contract that the operation belongs to.
    pub classify: fn(operation: &str, status: u16, code: Option<&str>, text: &str) -> Classified,
}

/// What all the operations of one contract share.
#[derive(Clone, Copy, Debug)]
pub struct ContractInfo {
    /// The name of the service: that of the contract, or of the one that it extends.
    pub service: &'static str,
    /// How the API key is sent.
    pub api_key: KeyPlacement,
    /// Where the JSON body of an error holds its text, as a JSON Pointer.
    pub error_text: &'static str,
    /// Where it holds its code, which is a string or a number.
    pub error_code: &'static str,
}

/// Where in a request the API key goes.
#[derive(Clone, Copy, Debug)]
pub enum KeyPlacement {
    /// In a header.
    Header {
        /// The header's name.
        name: &'static str,
        /// What comes before the key, such as `Bearer `.
        prefix: &'static str,
    },
    /// In the query parameter of this name.
    Query(&'static str),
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
