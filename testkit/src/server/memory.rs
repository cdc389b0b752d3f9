//! The budget for everything that the cluster keeps.

use super::error::{ApiError, Result};

/// What catalog changes may use beyond the limit, so that a full cluster can still be read,
/// acknowledged and emptied.
const CATALOG_RESERVE: usize = 16 << 20;

#[derive(Debug)]
pub(crate) struct Memory {
    limit: usize,
    used: usize,
}

impl Memory {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0 }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// Refuses a write of this size that would not fit. Call it before changing anything.
    pub fn admit(&self, bytes: usize) -> Result<()> {
        self.admit_within(bytes, self.limit)
    }

    pub fn admit_catalog_change(&self, bytes: usize) -> Result<()> {
        self.admit_within(bytes, self.limit.saturating_add(CATALOG_RESERVE))
    }

    pub fn add(&mut self, bytes: usize) {
        self.used = self.used.saturating_add(bytes);
    }

    pub fn release(&mut self, bytes: usize) {
        self.used = self.used.saturating_sub(bytes);
    }

    // A 400, because clients retry a 5xx and waiting does not help.
    fn admit_within(&self, bytes: usize, limit: usize) -> Result<()> {
        if self.used.saturating_add(bytes) <= limit {
            return Ok(());
        }
        Err(ApiError::bad_request(format!(
            "the embedded cluster's memory limit of {} bytes is reached; \
             raise it, set a history policy or erase a Feed",
            self.limit
        )))
    }
}
