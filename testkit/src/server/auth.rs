//! Bearer keys, roles and grants. Every refusal is a 401.

use http::StatusCode;
use http::header::AUTHORIZATION;
use uuid::Uuid;

pub(crate) use super::catalog::Action;
use super::error::{ApiError, Result};
use super::request::Request;
use super::state::State;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Caller {
    Bootstrap,
    Role(Uuid),
}

impl State {
    /// Checks the key alone, for a handler that must look something up before it can authorize.
    pub fn authenticate(&self, request: &Request) -> Result<Caller> {
        let key = request.header(AUTHORIZATION).strip_prefix("Bearer ");
        let key = key
            .filter(|key| !key.is_empty())
            .ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "missing Bearer API key"))?;
        let digest = blake3::hash(key.as_bytes());
        if digest == self.bootstrap_key {
            return Ok(Caller::Bootstrap);
        }
        let role = self.catalog.role_of_key(&digest.to_hex(), self.now_ns());
        role.map(Caller::Role).ok_or_else(invalid_key)
    }

    /// Requires an action on a resource name, or on a pattern such as `shop.*` or `*`.
    pub fn authorize(&self, request: &Request, action: Action, resource: &str) -> Result<()> {
        self.permit(self.authenticate(request)?, action, resource)
    }

    /// Requires the bootstrap key, or `manage` on `*`.
    pub fn authorize_admin(&self, request: &Request) -> Result<()> {
        self.authorize(request, Action::Manage, "*")
    }

    pub fn permit(&self, caller: Caller, action: Action, resource: &str) -> Result<()> {
        match caller {
            Caller::Role(role) if !self.catalog.access(role, action, resource).allowed() => {
                Err(invalid_key())
            }
            _ => Ok(()),
        }
    }
}

fn invalid_key() -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "invalid Admin API key")
}
