//! Randomness that nobody can predict.

use crate::{Error, ErrorKind, Result};

/// 256 bits from the operating system.
pub(crate) fn secret() -> Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|cause| {
        Error::new(
            ErrorKind::Unsupported,
            format!("the system gave no random bytes: {cause}"),
        )
    })?;
    Ok(bytes)
}
