//! A typed command, as the server reads it. A test compares these with the contract's.

use serde::Deserialize;

use super::access::Permission;
use super::declare::{NewIndex, NewSubscription};
use super::pipes::NewPipe;
use super::{Action, HistoryPolicy, Kind, Listing, NamedKey, Schema, Scope, Start};
use crate::server::indexes::GetIndex;

/// Names are plain text here, since the server checks one only when its statement's turn comes.
#[derive(Debug, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
#[rustfmt::skip]
pub(crate) enum Command {
    #[serde(alias = "create_space")]
    CreateDomain { name: String },
    CreateFeed { name: String, #[serde(default)] encrypted: bool },
    CreateWriter { name: String, feed: String },
    OpenWriterSession { writer: String },
    RevokeWriterSession { writer: String, session_epoch: u64 },
    AllocateWriterSequence { writer: String, session_epoch: u64 },
    CreateReader { name: String, feed: String, start: Start },
    SeekReader { reader: String, start: Start },
    CreateSubscription(NewSubscription),
    SeekSubscription { name: String },
    DefineStateStore { name: String, source: NewStoreSource, #[serde(default)] named_keys: Vec<NamedKey> },
    DefineIndex(NewIndex),
    RebuildIndex { name: String },
    RebuildIndexesInDomain { domain: String },
    GetIndex(Box<GetIndex>),
    DefinePipe(Box<NewPipe>),
    PausePipe { name: String },
    ResumePipe { name: String },
    SetHistoryPolicy { scope: Scope, policy: HistoryPolicy },
    ClearHistoryPolicy { scope: Scope },
    SetSchema { scope: Scope, schema: Schema },
    ClearSchema { scope: Scope },
    SetLegalHold { feed: String, reason: Option<String> },
    DropLegalHold { feed: String },
    EraseFeed { feed: String },
    Rename { kind: Kind, current: String, new: String },
    Drop { kind: Kind, name: String },
    Describe { kind: Kind, name: String },
    /// Only the audit trail, which this cluster lacks, honours a limit.
    Show { kind: Listing, #[serde(rename = "limit")] _limit: Option<usize> },
    InspectPlacement { feed: String },
    CreateRole { name: String },
    Grant(Permission),
    RevokeGrant(Permission),
    ExplainAccess { role: String, action: Action, feed: String },
    IssueApiKey { name: String, role: String, digest: String, expires_at_ns: Option<i64> },
    RevokeApiKey { name: String },
}

#[derive(Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum NewStoreSource {
    Manual,
    Feed { feed: String },
}

impl NewStoreSource {
    pub fn feed(&self) -> Option<&str> {
        match self {
            Self::Manual => None,
            Self::Feed { feed } => Some(feed),
        }
    }
}
