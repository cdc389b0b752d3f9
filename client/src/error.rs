//! The one error type.

use std::fmt;
use std::io::Write;
use std::panic::AssertUnwindSafe;

use whitewater_runtime::{self as runtime, ErrorClass, InvalidName, InvalidRequest, WithCauses};
pub use whitewater_runtime::{BoxError, ErrorKind};

use crate::codec::CodecError;
use crate::wire::ErrorCode;

const MAX_REASON_BYTES: usize = 4096;

/// A `Result` that fails with [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with what the server said and what it means for the caller.
///
/// The `is_` questions are independent: an append can be both [fenced](Self::is_stale_session)
/// and [ambiguous](Self::is_ambiguous). Clones are cheap.
///
/// ```
/// use whitewater_client::{Error, ErrorKind};
///
/// let error = Error::invalid("the total is negative").with_context("order 7");
/// assert_eq!(error.to_string(), "order 7: the total is negative");
/// assert!(error.kind() == ErrorKind::Invalid && error.is_refused());
/// ```
#[derive(Clone)]
pub struct Error(pub(crate) runtime::Error);

impl Error {
    /// An error of the given kind, for code that builds on the client.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(runtime::Error::new(kind, message))
    }

    /// An error for an argument or a setting that is refused before anything is sent.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn protocol(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Protocol, message)
    }

    /// Sets the underlying cause.
    #[must_use]
    pub fn with_source(self, source: impl Into<BoxError>) -> Self {
        Self(self.0.with_source(source))
    }

    /// Says what was being done. It is shown in front of the message, and changes no answer.
    #[must_use]
    pub fn with_context(self, context: impl fmt::Display) -> Self {
        Self(self.0.with_context(context))
    }

    pub(crate) fn with_ambiguity(self, ambiguous: bool) -> Self {
        Self(self.0.with_ambiguity(ambiguous))
    }

    /// Hands the error to a user's callback, whose panic must not end the task that reports it.
    pub fn report_to(&self, callback: &dyn Fn(&Self)) {
        // The panic hook has shown it.
        let _ = std::panic::catch_unwind(AssertUnwindSafe(|| callback(self)));
    }

    /// The message and its causes, cut to 4,096 bytes, as a dead letter stores them.
    pub fn reason(&self) -> String {
        let mut reason = WithCauses(self).to_string();
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        reason
    }

    /// Where the error arose.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind()
    }

    /// The server's own words, or the client's if the server gave none.
    pub fn message(&self) -> &str {
        self.0.message()
    }

    /// The HTTP status of an error reply.
    pub fn status(&self) -> Option<u16> {
        self.0.status()
    }

    /// The contract's class for an error reply.
    pub fn class(&self) -> Option<ErrorClass> {
        self.0.class()
    }

    /// The contract's name for an error reply, or else the server's code as `Unknown`.
    pub fn code(&self) -> Option<ErrorCode> {
        self.0.code()
    }

    /// As [`code`](Self::code), for the `ErrorCode` of a module generated from another contract.
    pub fn code_as<C: runtime::Code>(&self) -> Option<C> {
        self.0.code()
    }

    /// The `code` field of an error reply, exactly as it came. Most replies have none.
    pub fn server_code(&self) -> Option<&str> {
        self.0.server_code()
    }

    /// Whether the error is `code`, which may be of any generated module's `ErrorCode`.
    pub fn is(&self, code: impl runtime::Code) -> bool {
        self.0.is(code)
    }

    /// The session was fenced, revoked or closed. Reopen it to go on.
    pub fn is_stale_session(&self) -> bool {
        self.class() == Some(ErrorClass::StaleSession)
    }

    /// The change may have been applied, or may yet be. Only a resend with the same ids is safe.
    pub fn is_ambiguous(&self) -> bool {
        self.0.is_ambiguous()
    }

    /// The cluster could not be reached, or could not serve the request for now.
    pub fn is_unavailable(&self) -> bool {
        self.0.is_unavailable()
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
        self.0.is_transient()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source()
    }
}

impl From<runtime::Error> for Error {
    fn from(error: runtime::Error) -> Self {
        Self(error)
    }
}

impl From<Error> for runtime::Error {
    fn from(error: Error) -> Self {
        error.0
    }
}

impl From<CodecError> for Error {
    fn from(error: CodecError) -> Self {
        Self::new(ErrorKind::Codec, "the codec failed").with_source(error)
    }
}

impl From<InvalidName> for Error {
    fn from(error: InvalidName) -> Self {
        Self(error.into())
    }
}

impl From<InvalidRequest> for Error {
    fn from(error: InvalidRequest) -> Self {
        Self(error.into())
    }
}

/// Reports a loss that no caller will learn of: through `tracing`, or else on stderr.
pub(crate) fn alert(message: fmt::Arguments<'_>) {
    if tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{message}");
    } else {
        // There is nowhere left to report that stderr is closed.
        let _ = writeln!(std::io::stderr(), "whitewater: {message}");
    }
}
