//! The keys that each object of the format may have. A test holds the JSON Schema to these.

pub(crate) const MANIFEST: &[&str] = &[
    "$schema",
    "format",
    "name",
    "version",
    "doc",
    "protocol_major",
    "areas",
    "limits",
    "types",
    "operations",
    "errors",
];
pub(crate) const AREA: &[&str] = &["$schema", "doc", "limits", "types", "operations", "errors"];
pub(crate) const LIMIT: &[&str] = &["value", "doc"];
pub(crate) const STRUCT: &[&str] = &["doc", "fields", "include", "strict", "rest", "disagreement"];
pub(crate) const BODY: &[&str] = &["doc", "fields", "include", "strict", "rest"];
pub(crate) const ENUM: &[&str] = &["doc", "values", "disagreement"];
pub(crate) const UNION: &[&str] = &["doc", "tag", "variants", "disagreement"];
pub(crate) const ALIAS: &[&str] = &["doc", "type", "disagreement"];
pub(crate) const VARIANT: &[&str] = &[
    "doc",
    "fields",
    "include",
    "strict",
    "type",
    "returns",
    "older_servers",
    "disagreement",
];
pub(crate) const FIELD: &[&str] = &[
    "type",
    "doc",
    "optional",
    "nullable",
    "default",
    "bounds",
    "older_servers",
    "mint",
    "disagreement",
];
pub(crate) const BOUNDS: &[&str] = &["min", "max", "server"];
pub(crate) const OPERATION: &[&str] = &[
    "doc",
    "method",
    "path",
    "auth",
    "query",
    "request",
    "response",
    "resend",
    "errors",
    "max_body_bytes",
    "frames",
    "older_servers",
    "disagreement",
    "upstream_ignores",
];
pub(crate) const RESEND: &[&str] = &["safe", "fields", "why"];
pub(crate) const FRAMES: &[&str] = &["request", "response"];
pub(crate) const ERROR: &[&str] = &["doc", "class", "match", "disagreement"];
pub(crate) const RULE: &[&str] = &["status", "code", "text", "operations"];
