//! The five ways in which the catalog says no. Only their text tells them apart.

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("WCL syntax error: {0}")]
    Syntax(String),
    #[error("invalid name: {0}")]
    InvalidName(String),
    #[error("resource already exists: {0}")]
    AlreadyExists(String),
    #[error("resource not found: {0}")]
    NotFound(String),
    #[error("operation is not allowed: {0}")]
    NotAllowed(String),
}

/// Refuses the operation, for the given reason, unless a condition holds.
pub(crate) fn ensure(holds: bool, reason: impl Into<String>) -> Result<(), Refusal> {
    if holds {
        return Ok(());
    }
    Err(Refusal::NotAllowed(reason.into()))
}
