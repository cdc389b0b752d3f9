use std::any::type_name;
use std::error::Error;
use std::fmt;

type Cause = Box<dyn Error + Send + Sync>;

/// A value could not be encoded, or bytes could not be decoded.
#[derive(Debug)]
pub struct CodecError(Box<Details>);

/// Boxed, so that the result of an encoding fits a register.
#[derive(Debug)]
struct Details {
    context: Option<String>,
    cause: Cause,
}

impl CodecError {
    /// Wraps an error or a message.
    pub fn new(cause: impl Into<Cause>) -> Self {
        Self(Box::new(Details {
            context: None,
            cause: cause.into(),
        }))
    }

    /// Says what was being done. The text goes in front of the message.
    #[must_use]
    #[cold]
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.0.context = Some(match &self.0.context {
            Some(inner) => format!("{context}: {inner}"),
            None => context.to_string(),
        });
        self
    }

    #[cold]
    pub(super) fn writing<T>(format: &str, cause: impl Into<Cause>) -> Self {
        Self::new(cause).context(format_args!(
            "cannot write `{}` as {format}",
            type_name::<T>()
        ))
    }

    #[cold]
    pub(super) fn reading<T>(format: &str, cause: impl Into<Cause>) -> Self {
        Self::new(cause).context(format_args!(
            "cannot read `{}` from {format}",
            type_name::<T>()
        ))
    }
}

impl fmt::Display for CodecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(context) = &self.0.context {
            write!(f, "{context}: ")?;
        }
        self.0.cause.fmt(f)
    }
}

impl Error for CodecError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0.cause)
    }
}
