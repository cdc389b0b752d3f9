//! The error of a call.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::Extensions;

use crate::{Classified, Code, ErrorClass, InvalidName, InvalidRequest};

/// A `Result` that fails with [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error, as handlers return it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Where an [`Error`] arose.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The server answered with an error; see [`Error::class`] and [`Error::name`].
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

/// A failure, with what the server said and what it means for the caller. Clones are cheap.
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
    extensions: Extensions,
}

#[derive(Debug, Clone)]
struct ErrorReply {
    status: u16,
    code: Option<String>,
    classified: Classified,
}

#[derive(Clone)]
pub(crate) struct TimedOut;

#[derive(Clone)]
pub(crate) struct RetryAfter(pub Duration);

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            message: message.into(),
            context: None,
            reply: None,
            ambiguous: kind == ErrorKind::Ambiguous,
            source: None,
            extensions: Extensions::new(),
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

    /// An error for an argument or a setting that is refused before anything is sent.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error for a reply that breaks the contract.
    pub fn protocol(message: impl Into<String>) -> Self {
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

    /// Sets whether the change [may have been applied](Self::is_ambiguous).
    #[must_use]
    pub fn with_ambiguity(self, ambiguous: bool) -> Self {
        self.edit(|details| details.ambiguous = ambiguous)
    }

    /// Attaches a value, in place of any earlier one of its type.
    #[must_use]
    pub fn with_extension<T: Clone + Send + Sync + 'static>(self, value: T) -> Self {
        self.edit(|details| drop(details.extensions.insert(value)))
    }

    /// The attached value of this type.
    pub fn extension<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.0.extensions.get()
    }

    /// Rewrites what the server said.
    pub(crate) fn map_text(self, change: impl Fn(&str) -> String) -> Self {
        self.edit(|details| {
            details.message = change(&details.message);
            if let Some(reply) = &mut details.reply {
                reply.code = reply.code.as_deref().map(change);
            }
        })
    }

    /// The node judged from its own copy of the state, and another may answer otherwise.
    pub(crate) fn is_per_node(&self) -> bool {
        (self.0.reply.as_ref()).is_some_and(|reply| reply.classified.per_node)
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

    /// The contract's name for an error reply, if one of its rules matched.
    pub fn name(&self) -> Option<&'static str> {
        self.0.reply.as_ref()?.classified.name
    }

    /// The error as a generated module's `ErrorCode`: its name in that module's contract, or else
    /// the server's code as `Unknown`.
    pub fn code<C: Code>(&self) -> Option<C> {
        let ErrorReply {
            code, classified, ..
        } = self.0.reply.as_ref()?;
        let name = classified
            .name
            .filter(|_| classified.contract == Some(C::CONTRACT));
        name.and_then(C::named)
            .or_else(|| code.clone().map(C::unknown))
    }

    /// Whether [`code`](Self::code) is `code`.
    pub fn is(&self, code: impl Code) -> bool {
        self.code() == Some(code)
    }

    /// The `code` field of an error reply, exactly as it came. Most replies have none.
    pub fn server_code(&self) -> Option<&str> {
        self.0.reply.as_ref()?.code.as_deref()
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

    /// The last attempt made no progress for its timeout.
    pub fn is_timeout(&self) -> bool {
        self.extension::<TimedOut>().is_some()
    }

    /// How long the reply's `Retry-After` header asked the client to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        self.extension().map(|RetryAfter(delay)| *delay)
    }

    /// The same request may succeed later.
    pub fn is_transient(&self) -> bool {
        self.is_unavailable() || self.class() == Some(ErrorClass::Contended)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(context) = &self.0.context {
            write!(f, "{context}: ")?;
        }
        let shown_from = self
            .0
            .reply
            .as_ref()
            .map_or(0, |reply| reply.classified.shown_from);
        f.write_str(self.0.message.get(shown_from..).unwrap_or(&self.0.message))?;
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
#[derive(Debug)]
pub struct WithCauses<'a>(pub &'a dyn std::error::Error);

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

/// The text of a caught panic.
pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    (panic.downcast_ref::<&str>().copied())
        .or_else(|| panic.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("no message")
}
