//! Roles, grants and API keys.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use uuid::Uuid;

use super::commit::{Done, done};
use super::names::{is_name, is_under};
use super::*;
use crate::server::limits::MAX_API_KEYS;

type Result<T = Done> = std::result::Result<T, Refusal>;

/// What `grant` and `revoke_grant` ask for.
#[derive(Debug, serde::Deserialize)]
pub(crate) struct Permission {
    actions: BTreeSet<Action>,
    namespace: String,
    role: String,
    #[serde(default)]
    pub(super) effect: Effect,
}

/// The grants that bear on one action.
#[derive(Debug)]
pub(crate) struct Access<'a> {
    grants: Vec<&'a Grant>,
    denies: Vec<&'a Grant>,
}

impl Access<'_> {
    pub fn allowed(&self) -> bool {
        !self.grants.is_empty() && self.denies.is_empty()
    }
}

impl Catalog {
    pub fn role_of_key(&self, digest: &str, now_ns: i64) -> Option<Uuid> {
        let valid = |key: &&ApiKey| {
            key.digest == digest && key.expires_at_ns.is_none_or(|end| now_ns < end)
        };
        let key = self.api_keys.iter().find(valid)?;
        self.roles.get(key.role_id).map(|role| role.role_id)
    }

    fn all_api_keys(&self) -> impl Iterator<Item = &ApiKey> {
        self.api_keys.iter().chain(&self.revoked_api_keys)
    }

    /// Unlike the replies to issue and revoke, a row has no `digest` or `role_id`.
    pub(super) fn list_api_keys(&self) -> Value {
        let mut keys = Vec::from_iter(self.all_api_keys());
        keys.sort_by_key(|key| key.key_id);
        let row = |key: &ApiKey| {
            json!({
                "key_id": key.key_id,
                "name": key.name,
                "role": self.roles.get(key.role_id).map(|role| &role.name),
                "digest_prefix": key.digest[..16],
                "status": key.status,
                "created_at_ns": key.created_at_ns,
                "expires_at_ns": key.expires_at_ns,
                "revoked_at_ns": key.revoked_at_ns,
            })
        };
        keys.into_iter().map(row).collect()
    }

    pub fn access(&self, role_id: Uuid, action: Action, resource: &str) -> Access<'_> {
        let bears = |grant: &&Grant| {
            let pattern = grant.namespace.as_str();
            grant.role_id == role_id
                && (grant.actions.contains(&action) || grant.actions.contains(&Action::Manage))
                && (pattern == "*"
                    || pattern == resource
                    || pattern
                        .strip_suffix(".*")
                        .is_some_and(|domain| is_under(resource, domain)))
        };
        let matching = self.grants.values().filter(bears);
        let (grants, denies) = matching.partition(|grant| grant.effect == Effect::Allow);
        Access { grants, denies }
    }

    pub(super) fn explain_access(&self, role: &str, action: Action, feed: &str) -> Result {
        let role_id = self.roles.find(role)?.role_id;
        self.feeds.find(feed)?;
        let access = self.access(role_id, action, feed);
        let data = json!({
            "role": role,
            "action": action,
            "feed": feed,
            "allowed": access.allowed(),
            "matched_grants": access.grants,
            "matched_denies": access.denies,
            "default": "deny",
        });
        Ok((
            format!("explained the access of Role {role} to Feed {feed}"),
            data,
        ))
    }
}

impl Change<'_> {
    pub(super) fn create_role(&mut self, name: &str) -> Result {
        let role = Role {
            role_id: self.id,
            name: name.to_owned(),
            status: Status::Active,
            created_at_ns: self.now_ns,
        };
        Ok(done("created", self.catalog().roles.insert(role)?))
    }

    pub(super) fn grant(&mut self, permission: Permission) -> Result {
        let catalog = &mut self.state.catalog;
        let role_id = permission.check(catalog)?;
        let identical = |grant: &Grant| {
            permission.addresses(role_id, grant) && grant.actions == permission.actions
        };
        if catalog.grants.values().any(identical) {
            return Err(Refusal::AlreadyExists(permission.describe()));
        }
        let message = format!("added a {}", permission.describe());
        let grant = Grant {
            grant_id: self.id,
            role_id,
            namespace: permission.namespace,
            actions: permission.actions,
            effect: permission.effect,
            created_at_ns: self.now_ns,
        };
        Ok((
            message,
            json!(catalog.grants.entry(self.id).or_insert(grant)),
        ))
    }

    pub(super) fn revoke_grant(&mut self, permission: Permission) -> Result {
        let catalog = self.catalog();
        let role_id = permission.check(catalog)?;
        let mut grants_changed = 0;
        catalog.grants.retain(|_, grant| {
            let before = grant.actions.len();
            if permission.addresses(role_id, grant) {
                grant.actions = &grant.actions - &permission.actions;
            }

            grants_changed += usize::from(before > grant.actions.len());
            !grant.actions.is_empty()
        });
        if grants_changed == 0 {
            return Err(Refusal::NotFound(permission.describe()));
        }
        let data = json!({
            "role": permission.role,
            "namespace": permission.namespace,
            "effect": permission.effect,
            "actions_revoked": permission.actions,
            "grants_changed": grants_changed,
        });
        Ok((format!("revoked from a {}", permission.describe()), data))
    }

    pub(super) fn issue_api_key(
        &mut self,
        name: &str,
        role: &str,
        digest: &str,
        expires_at_ns: Option<i64>,
    ) -> Result {
        let catalog = &mut self.state.catalog;
        let digest = digest.trim().to_ascii_lowercase();
        ensure(
            blake3::Hash::from_hex(&digest).is_ok(),
            "an API key digest is 64 hexadecimal characters",
        )?;
        ensure(
            expires_at_ns.is_none_or(|end| end > self.now_ns),
            format!("API key {name} expiry must lie in the future"),
        )?;
        let role_id = catalog.roles.find(role)?.role_id;
        if let Some(key) = catalog.api_keys.named(name) {
            if (&key.digest, key.role_id, key.expires_at_ns) == (&digest, role_id, expires_at_ns) {
                return Ok(done("already issued", key));
            }
            return Err(Refusal::AlreadyExists(format!("API key {name}")));
        }
        ensure(
            catalog.all_api_keys().count() < MAX_API_KEYS,
            format!("at most {MAX_API_KEYS} API keys can be issued, revoked ones included"),
        )?;
        let key = ApiKey {
            key_id: self.id,
            name: name.to_owned(),
            digest,
            role_id,
            expires_at_ns,
            revoked_at_ns: None,
            status: Status::Active,
            created_at_ns: self.now_ns,
        };
        Ok(done("issued", catalog.api_keys.insert(key)?))
    }

    /// Unlike a drop, this frees the name.
    pub(super) fn revoke_api_key(&mut self, name: &str) -> Result {
        let mut key = self.catalog().api_keys.remove(name)?;
        key.revoked_at_ns = Some(self.now_ns);
        key.mark_dropped();
        let revoked = done("revoked", &key);
        self.catalog().revoked_api_keys.push(key);
        Ok(revoked)
    }
}

impl Permission {
    /// Returns the Role's id.
    fn check(&self, catalog: &Catalog) -> Result<Uuid> {
        let pattern = self.namespace.as_str();
        if pattern != "*" && !is_name(pattern.trim_suffix(".*")) {
            return Err(Refusal::InvalidName(pattern.to_owned()));
        }
        ensure(
            !self.actions.is_empty(),
            "a grant needs at least one action",
        )?;
        Ok(catalog.roles.find(&self.role)?.role_id)
    }

    fn addresses(&self, role_id: Uuid, grant: &Grant) -> bool {
        grant.role_id == role_id && grant.namespace == self.namespace && grant.effect == self.effect
    }

    fn describe(&self) -> String {
        format!("grant on {} for Role {}", self.namespace, self.role)
    }
}
