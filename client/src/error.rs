//! The one error type.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use crate::codec::CodecError;
use crate::record::RawRecord;
use crate::runtime::{Classified, ErrorClass, InvalidName, InvalidRequest};
use crate::wire::ErrorCode;
use crate::writer::Undelivered;

/// A `Result` that fails with [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error, as handlers return it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Where an [`Error`] arose.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The server answered with an error; see [`Error::class`] and [`Error::code`].
    Server,
    /// No whole reply arrived.
    Transport,
    /// A reply broke the contract.
    Protocol,
    /// The client refused an argument or a setting, and sent nothing.
    Invalid,
    /// A key or value could not be encoded or decoded.
    Codec,
    /// What exists on the server contradicts the request.
    Conflict,
    /// The outcome could not be learned.
    Ambiguous,
    /// A deadline passed.
    TimedOut,
    /// The server lacks what the call needs.
    Unsupported,
    /// The handle was closed.
    Closed,
    /// An earlier record of the same key failed, so this one was withheld.
    PredecessorFailed,
    /// The application's handler failed or panicked.
    Handler,
}

/// A failure, with what the server said and what it means for the caller.
///
/// The `is_` questions are independent: an append can be both [fenced](Self::is_stale_session)
/// and [ambiguous](Self::is_ambiguous). Clones are cheap.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    context: Option<String>,
    reply: Option<ErrorReply>,
    ambiguous: bool,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    undelivered: Option<Undelivered>,
    record: Option<RawRecord>,
}

#[derive(Debug, Clone)]
struct ErrorReply {
    status: u16,
    code: Option<String>,
    classified: Classified,
}

impl Error {
    /// An error of the given kind, for code that builds on the client.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            message: message.into(),
            context: None,
            reply: None,
            ambiguous: kind == ErrorKind::Ambiguous,
            source: None,
            undelivered: None,
            record: None,
        }))
    }

    /// Sets the underlying cause.
    #[must_use]
    pub fn with_source(self, source: impl Into<BoxError>) -> Self {
        self.edit(|details| details.source = Some(Arc::from(source.into())))
    }

    /// Says what was being done. It is shown in front of the message, and changes no answer.
    #[must_use]
    pub fn with_context(self, context: impl fmt::Display) -> Self {
        self.edit(|details| {
            details.context = Some(match &details.context {
                Some(inner) => format!("{context}: {inner}"),
                None => context.to_string(),
            });
        })
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn protocol(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Protocol, message)
    }

    pub(crate) fn from_reply(
        status: u16,
        code: Option<String>,
        message: String,
        classified: Classified,
    ) -> Self {
        let reply = ErrorReply {
            status,
            code,
            classified,
        };
        Self::new(ErrorKind::Server, message).edit(|details| details.reply = Some(reply))
    }

    pub(crate) fn with_ambiguity(self, ambiguous: bool) -> Self {
        self.edit(|details| details.ambiguous = ambiguous)
    }

    pub(crate) fn with_undelivered(self, record: Undelivered) -> Self {
        self.edit(|details| details.undelivered = Some(record))
    }

    pub(crate) fn with_record(self, record: RawRecord) -> Self {
        self.with_context(format_args!("record {}", record.cursor()))
            .edit(|details| details.record = Some(record))
    }

    /// Hands the error to a user's callback, whose panic must not end the task that reports it.
    pub(crate) fn tell(&self, callback: &dyn Fn(&Self)) {
        // The panic hook has shown it.
        let _ = std::panic::catch_unwind(AssertUnwindSafe(|| callback(self)));
    }

    fn edit(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// Where the error arose.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The server's own words, or the client's if the server gave none.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The HTTP status of an error reply.
    pub fn status(&self) -> Option<u16> {
        Some(self.0.reply.as_ref()?.status)
    }

    /// The contract's class for an error reply.
    pub fn class(&self) -> Option<ErrorClass> {
        Some(self.0.reply.as_ref()?.classified.class)
    }

    /// The contract's name for an error reply, or else the server's code as `Unknown`.
    pub fn code(&self) -> Option<ErrorCode> {
        let reply = self.0.reply.as_ref()?;
        let known = reply.classified.name.and_then(ErrorCode::from_name);
        known.or_else(|| reply.code.clone().map(ErrorCode::Unknown))
    }

    /// The `code` field of an error reply, exactly as it came. Most replies have none.
    pub fn server_code(&self) -> Option<&str> {
        self.0.reply.as_ref()?.code.as_deref()
    }

    /// Whether [`code`](Self::code) is `code`.
    pub fn is(&self, code: ErrorCode) -> bool {
        self.code() == Some(code)
    }

    /// The session was fenced, revoked or closed. Reopen it to go on.
    pub fn is_stale_session(&self) -> bool {
        self.class() == Some(ErrorClass::StaleSession)
    }

    /// The change may have been applied, or may yet be. Only a resend with the same ids is safe.
    pub fn is_ambiguous(&self) -> bool {
        self.0.ambiguous
    }

    /// The cluster could not be reached, or could not serve the request for now.
    pub fn is_unavailable(&self) -> bool {
        self.kind() == ErrorKind::Transport
            || matches!(
                self.class(),
                Some(ErrorClass::Unavailable | ErrorClass::Ambiguous)
            )
    }

    /// The lease is another member's, is gone, or does not fit the server's tables.
    pub fn is_lease_conflict(&self) -> bool {
        self.class() == Some(ErrorClass::LeaseConflict)
    }

    /// The request contradicts what is stored, as when an id is reused with other content.
    pub fn is_conflict(&self) -> bool {
        self.kind() == ErrorKind::Conflict || self.class() == Some(ErrorClass::Conflict)
    }

    /// The client or the server refused the request as it stands; the same again will not help.
    pub fn is_refused(&self) -> bool {
        matches!(self.kind(), ErrorKind::Invalid | ErrorKind::Unsupported)
            || self.is_unauthorized()
            || self.class() == Some(ErrorClass::Refused)
    }

    /// The key is missing, wrong or short of a grant. The server does not say which.
    pub fn is_unauthorized(&self) -> bool {
        self.class() == Some(ErrorClass::Unauthorized)
    }

    /// The position that was asked for is not in the Feed's retained history.
    pub fn is_history_lost(&self) -> bool {
        self.class() == Some(ErrorClass::HistoryLost)
    }

    /// The same request may succeed later.
    pub fn is_transient(&self) -> bool {
        self.is_unavailable() || self.class() == Some(ErrorClass::Contended)
    }

    /// The record of a failed append, with its request id and event time.
    pub fn undelivered(&self) -> Option<&Undelivered> {
        self.0.undelivered.as_ref()
    }

    /// The record that could not be decoded or handled, with its bytes.
    pub fn record(&self) -> Option<&RawRecord> {
        self.0.record.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(context) = &self.0.context {
            write!(f, "{context}: ")?;
        }
        f.write_str(&self.0.message)?;
        if let Some(reply) = &self.0.reply {
            match reply.classified.name.or(reply.code.as_deref()) {
                Some(code) => write!(f, " (HTTP {}, {code})", reply.status)?,
                None => write!(f, " (HTTP {})", reply.status)?,
            }
        }
        if self.0.ambiguous {
            f.write_str("; the change may have been applied")?;
        }
        Ok(())
    }
}

// `main` and `unwrap` print this form, so it reads as a sentence with its causes.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, WithCauses(self))
    }
}

/// Shows an error followed by its sources.
pub(crate) struct WithCauses<'a>(pub &'a dyn std::error::Error);

impl fmt::Display for WithCauses<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        std::iter::successors(self.0.source(), |cause| cause.source())
            .try_for_each(|cause| write!(f, ": {cause}"))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

impl From<CodecError> for Error {
    fn from(error: CodecError) -> Self {
        Self::new(ErrorKind::Codec, "the codec failed").with_source(error)
    }
}

impl From<InvalidName> for Error {
    fn from(error: InvalidName) -> Self {
        Self::invalid(error.to_string())
    }
}

impl From<InvalidRequest> for Error {
    fn from(error: InvalidRequest) -> Self {
        Self::invalid(error.to_string())
    }
}
