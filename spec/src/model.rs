//! A contract as plain data. Our format and upstream's both load into it.
//!
//! Collections keep the order of the files. A `doc` is empty where none was written. A `prose` is
//! set only by the upstream import: it is the text that could not be typed and became opaque JSON.

use std::sync::Arc;

pub use indexmap::IndexMap;
pub use semver::Version;
use serde_json::Value;

use crate::Place;
pub use crate::lookup::Step;
pub use crate::route::{Location, PathPart, path_parts};
use crate::types::words;
pub use crate::types::{MAX_TYPE_DEPTH, Scalar, Type};

/// The version of the contract format that this crate reads and writes.
pub const FORMAT: u64 = 1;

/// A whole contract.
#[derive(Clone, Debug)]
pub struct Contract {
    /// Its name.
    pub name: String,
    /// Its semantic version.
    pub version: Version,
    /// Where the version is written.
    pub version_place: Place,
    /// What it describes.
    pub doc: String,
    /// The major version of the protocol that it describes.
    pub protocol_major: u64,
    /// The format that it was read from.
    pub dialect: Dialect,
    /// The files that it was read from, the manifest first.
    pub files: Vec<File>,
    /// The contract that it extends. That one's errors follow its own in [`errors`](Self::errors),
    /// and the types that it uses of that one follow its own in [`types`](Self::types).
    pub base: Option<Box<Contract>>,
    /// The base URLs that it is usually served at.
    pub servers: Vec<String>,
    /// How the API key is sent.
    pub api_key: ApiKey,
    /// Where an error reply holds its text and its code.
    pub error_body: ErrorBody,
    /// Its limits, by name.
    pub limits: IndexMap<String, Limit>,
    /// Its named types, by name.
    pub types: IndexMap<String, TypeDef>,
    /// Its operations, by id.
    pub operations: IndexMap<String, Operation>,
    /// Its errors by name, in the order in which their rules are tried.
    pub errors: IndexMap<String, ErrorDef>,
    /// Upstream's text that belongs to no typed item, such as its description of each scalar.
    pub remarks: Vec<Remark>,
}

/// Where in a request the API key goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApiKey {
    /// In a header.
    Header {
        /// The header's name.
        name: String,
        /// What comes before the key.
        prefix: String,
    },
    /// In the query parameter of this name.
    Query(String),
}

/// A bearer token.
impl Default for ApiKey {
    fn default() -> Self {
        Self::Header {
            name: "Authorization".into(),
            prefix: "Bearer ".into(),
        }
    }
}

impl std::fmt::Display for ApiKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Header { name, prefix } => write!(f, "{name}: {prefix}<key>"),
            Self::Query(name) => write!(f, "?{name}=<key>"),
        }
    }
}

/// Where the JSON body of an error holds its parts, each as a JSON Pointer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ErrorBody {
    /// The words for people.
    pub text: String,
    /// The code, which is a string or a number.
    pub code: String,
}

impl Default for ErrorBody {
    fn default() -> Self {
        Self {
            text: "/error".into(),
            code: "/code".into(),
        }
    }
}

/// The formats that a contract can be read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Ours.
    Contract,
    /// Upstream's `endpoints.json`.
    Upstream,
}

/// One file of a contract.
#[derive(Clone, Debug)]
pub struct File {
    /// Its path, as in the places of its items.
    pub path: Arc<str>,
    /// What it covers.
    pub doc: String,
}

/// A piece of upstream's text that has no type.
#[derive(Clone, Debug)]
pub struct Remark {
    /// What it is about, as a dotted path.
    pub subject: String,
    /// The text.
    pub text: String,
    /// Where it is written.
    pub place: Place,
}

/// A named number that the server enforces.
#[derive(Clone, Debug)]
pub struct Limit {
    /// Its name.
    pub name: String,
    /// The number.
    pub value: u64,
    /// What it limits.
    pub doc: String,
    /// Where it is defined.
    pub place: Place,
}

/// A named type.
#[derive(Clone, Debug)]
pub struct TypeDef {
    /// Its name.
    pub name: String,
    /// What it is.
    pub doc: String,
    /// Its content.
    pub shape: Shape,
    /// How upstream's file differs, and why we follow the server.
    pub disagreement: Option<String>,
    /// Why it should no longer be used, if so.
    pub deprecated: Option<String>,
    /// Where it is defined.
    pub place: Place,
}

/// The kinds of named type.
#[derive(Clone, Debug)]
pub enum Shape {
    /// An object with known fields.
    Struct(Struct),
    /// One of several strings.
    Enum(Vec<EnumValue>),
    /// One of several tagged cases.
    Union(Union),
    /// Another name for a type.
    Alias(TypeRef),
}

/// A use of a type outside a field.
#[derive(Clone, Debug)]
pub struct TypeRef {
    /// The type.
    pub ty: Type,
    /// Upstream's text, where it could not be typed.
    pub prose: Option<String>,
    /// Where it is written.
    pub place: Place,
}

/// An object with known fields.
#[derive(Clone, Debug)]
pub struct Struct {
    /// What it is, for a request or a response. A named type or a case holds its own doc.
    pub doc: String,
    /// All its fields. Included ones come first, and keep the place of their definition.
    pub fields: Vec<Field>,
    /// The structs whose fields were copied in.
    pub include: Vec<Located>,
    /// Whether the server rejects unknown fields.
    pub strict: bool,
    /// The type of the values of all other keys, if those are kept.
    pub rest: Option<TypeRef>,
    /// Where it is written.
    pub place: Place,
}

/// A name or path, and where it is written.
#[derive(Clone, Debug)]
pub struct Located {
    /// The text.
    pub text: String,
    /// Where it is written.
    pub place: Place,
}

/// A field of an object, or a parameter of an operation.
#[derive(Clone, Debug)]
pub struct Field {
    /// Its name on the wire.
    pub name: String,
    /// Its type.
    pub ty: Type,
    /// What it means.
    pub doc: String,
    /// Whether it is marked as one that may be absent. See also [`Field::may_be_absent`].
    pub optional: bool,
    /// Whether it may be null.
    pub nullable: bool,
    /// Whether null means something other than absence, so that Rust keeps the two apart.
    pub keep_null: bool,
    /// What its absence stands for.
    pub default: Option<Value>,
    /// The bounds of its value or length.
    pub bounds: Option<Bounds>,
    /// What older servers, which lack it, do instead.
    pub older_servers: Option<String>,
    /// What a constructor fills it with.
    pub mint: Option<Mint>,
    /// How upstream's file differs, and why we follow the server.
    pub disagreement: Option<String>,
    /// Upstream's text, where it could not be typed.
    pub prose: Option<String>,
    /// Its name in Rust, if the contract chooses one.
    pub rust: Option<String>,
    /// Why it should no longer be used, if so.
    pub deprecated: Option<String>,
    /// Where it is defined.
    pub place: Place,
}

/// Inclusive bounds on a number's value, or on the length of anything else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// The least.
    pub min: Option<Bound>,
    /// The most.
    pub max: Option<Bound>,
    /// What the server does beyond them.
    pub server: Enforcement,
}

/// A number, written out or by the name of a limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bound {
    /// The number.
    pub value: i128,
    /// The limit that it was taken from.
    pub limit: Option<String>,
}

words! {
    /// What the server does with a value that is out of bounds.
    Enforcement {
        /// It uses the nearer bound.
        Clamps = "clamps",
        /// It refuses the request.
        Refuses = "refuses",
    }
}

words! {
    /// What a constructor can fill a field with.
    Mint {
        /// A fresh UUID.
        Id = "id",
        /// The current time.
        Now = "now",
    }
}

/// One value of an enum.
#[derive(Clone, Debug)]
pub struct EnumValue {
    /// The string on the wire.
    pub name: String,
    /// What it means.
    pub doc: String,
    /// Its name in Rust, if the contract chooses one.
    pub rust: Option<String>,
    /// Why it should no longer be used, if so.
    pub deprecated: Option<String>,
    /// Where it is defined.
    pub place: Place,
}

/// One of several tagged cases.
#[derive(Clone, Debug)]
pub struct Union {
    /// The field that names the case. With none, a case is its name, or an object with that one key.
    pub tag: Option<String>,
    /// The cases.
    pub variants: Vec<Variant>,
}

/// One case of a union.
#[derive(Clone, Debug)]
pub struct Variant {
    /// Its tag on the wire.
    pub name: String,
    /// What it means.
    pub doc: String,
    /// What it holds, if anything.
    pub body: Option<Body>,
    /// For a command, the type of its result's `data`.
    pub returns: Option<TypeRef>,
    /// What older servers, which lack it, do instead.
    pub older_servers: Option<String>,
    /// How upstream's file differs, and why we follow the server.
    pub disagreement: Option<String>,
    /// Its name in Rust, if the contract chooses one.
    pub rust: Option<String>,
    /// Why it should no longer be used, if so.
    pub deprecated: Option<String>,
    /// Where it is defined.
    pub place: Place,
}

/// The content of a response or of a union's case.
#[derive(Clone, Debug)]
pub enum Body {
    /// A type expression.
    Type(TypeRef),
    /// A struct that is defined in place.
    Struct(Struct),
}

/// A route, with what goes to it and what comes back.
#[derive(Clone, Debug)]
pub struct Operation {
    /// Its id, such as `reader.fetch`.
    pub id: String,
    /// What it does.
    pub doc: String,
    /// Its HTTP method.
    pub method: Method,
    /// Its path, without a query, and with its parameters as `{name}`.
    pub path: String,
    /// The right that it needs.
    pub auth: Auth,
    /// The parameters of its path.
    pub path_parameters: Vec<Field>,
    /// Its query parameters.
    pub query: Vec<Field>,
    /// Its header parameters.
    pub headers: Vec<Field>,
    /// Its JSON body. Where that is given as a type, this has the one field `body`.
    pub request: Option<Struct>,
    /// Whether the body is the value of that one field. See [`Operation::whole_body`].
    pub request_is_type: bool,
    /// The body of a successful reply.
    pub response: Body,
    /// Whether it acts on the node that receives it, so that the caller must choose one.
    pub node_local: bool,
    /// When it may be sent again.
    pub resend: Resend,
    /// The names of the errors that are particular to it.
    pub errors: Vec<Located>,
    /// The largest body that the server accepts.
    pub max_body_bytes: Option<Bound>,
    /// The largest reply that a client should accept.
    pub max_reply_bytes: Option<Bound>,
    /// The media type of the request's binary form.
    pub request_frames: Option<String>,
    /// The media type of the response's binary form.
    pub response_frames: Option<String>,
    /// What older servers, which lack it, do instead.
    pub older_servers: Option<String>,
    /// How upstream's file differs, and why we follow the server.
    pub disagreement: Option<String>,
    /// Paths of upstream's fields, such as `request.limit`, each with why it is not in the contract.
    pub upstream_ignores: IndexMap<String, String>,
    /// Why it should no longer be used, if so.
    pub deprecated: Option<String>,
    /// Where it is defined.
    pub place: Place,
}

words! {
    /// An HTTP method.
    Method {
        /// GET.
        Get = "GET",
        /// POST.
        Post = "POST",
        /// PUT.
        Put = "PUT",
        /// PATCH.
        Patch = "PATCH",
        /// DELETE.
        Delete = "DELETE",
    }
}

words! {
    /// The right that an operation needs.
    Auth {
        /// No API key.
        None = "none",
        /// The right to read the resource.
        Read = "read",
        /// The right to write to the resource.
        Write = "write",
        /// The right to manage the resource.
        Manage = "manage",
        /// An admin key.
        Admin = "admin",
    }
}

/// When a request that may have been applied can be sent again.
#[derive(Clone, Debug)]
pub struct Resend {
    /// The rule.
    pub safe: Safety,
    /// For [`Safety::WithFields`], the paths that must be set, such as `records[].request_id`.
    pub fields: Vec<Located>,
    /// The reason.
    pub why: String,
}

words! {
    /// What makes a request safe to resend.
    Safety {
        /// It changes nothing.
        ReadOnly = "read_only",
        /// Applying it twice is the same as once.
        Idempotent = "idempotent",
        /// The server recognises a repeat, provided that certain fields are set.
        WithFields = "with_fields",
        /// Nothing does.
        Never = "never",
    }
}

/// An error that the server can give.
#[derive(Clone, Debug)]
pub struct ErrorDef {
    /// Our name for it.
    pub name: String,
    /// What it means.
    pub doc: String,
    /// What a client may do about it.
    pub class: ErrorClass,
    /// Whether the node judged from its own copy, so that another may answer otherwise.
    pub per_node: bool,
    /// The ways to recognise it.
    pub rules: Vec<Rule>,
    /// How upstream's file differs, and why we follow the server.
    pub disagreement: Option<String>,
    /// Why it should no longer be used, if so.
    pub deprecated: Option<String>,
    /// Where it is defined.
    pub place: Place,
}

/// One way to recognise an error. Every part that is given must hold.
#[derive(Clone, Debug)]
pub struct Rule {
    /// The statuses that it comes with. Empty means any.
    pub statuses: Vec<u16>,
    /// The reply's `code`.
    pub code: Option<String>,
    /// A fragment of the reply's text.
    pub text: Option<String>,
    /// Fragments of the text that are each followed by a number, larger than the one before.
    pub ascending: Vec<String>,
    /// Operation ids, where a final `*` stands for any ending. Empty means all.
    pub operations: Vec<Located>,
    /// Where it is written.
    pub place: Place,
}

words! {
    /// What an error says about the request.
    ErrorClass {
        /// Not applied, and final.
        Refused = "refused",
        /// The key is missing, unknown or lacks the right.
        Unauthorized = "unauthorized",
        /// It contradicts what the server holds, and is final.
        Conflict = "conflict",
        /// It lost a race or its data moved. Not applied; retry.
        Contended = "contended",
        /// Another member holds the lease.
        LeaseConflict = "lease_conflict",
        /// A newer session has replaced this one.
        StaleSession = "stale_session",
        /// The position is no longer in the Feed's history.
        HistoryLost = "history_lost",
        /// Not applied; retry.
        Unavailable = "unavailable",
        /// It may have been applied; retry if it is safe to resend.
        Ambiguous = "ambiguous",
    }
}
