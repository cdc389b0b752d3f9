//! Roles, their grants, and the API keys that carry them.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::{Admin, Declaration};
use crate::client::declaration::Definition;
use crate::client::parse_name;
use crate::client::random;
use crate::wire::{self, Action, Command, Effect, ErrorCode};
use crate::{Client, Error, ErrorKind, Name, Result, Timestamp};

/// The definition of a Role, from [`Admin::role`].
#[derive(Debug, Clone)]
pub struct NewRole(());

impl Definition for NewRole {
    type Resource = wire::RoleResource;

    async fn command(&self, _: &Client, name: Name) -> Result<Command> {
        Ok(wire::CommandCreateRole::new(name).into())
    }
}

impl Admin {
    /// A Role to create or declare.
    pub fn role(&self, name: impl AsRef<str>) -> Declaration<NewRole> {
        Declaration::new(&self.client, name, NewRole(()))
    }

    /// Allows `actions` to `role` on `namespace`, which is `*`, `domain.*` or an exact name.
    ///
    /// It can be cancelled and called again.
    pub async fn grant(
        &self,
        role: impl AsRef<str>,
        actions: &[Action],
        namespace: &str,
    ) -> Result<()> {
        self.add_grant(parse_name(role)?, actions, namespace, Effect::Allow)
            .await
    }

    /// Denies `actions` to `role` on `namespace`, whatever its grants allow.
    ///
    /// It can be cancelled and called again.
    pub async fn deny(
        &self,
        role: impl AsRef<str>,
        actions: &[Action],
        namespace: &str,
    ) -> Result<()> {
        self.add_grant(parse_name(role)?, actions, namespace, Effect::Deny)
            .await
    }

    /// Undoes a [`grant`](Self::grant). It fails if nothing was granted on exactly `namespace`, so
    /// that a mistyped one cannot pass for a revocation.
    ///
    /// If cancelled, the actions may still be revoked.
    pub async fn revoke(
        &self,
        role: impl AsRef<str>,
        actions: &[Action],
        namespace: &str,
    ) -> Result<()> {
        let revoke = wire::CommandRevokeGrant::new(actions, namespace, parse_name(role)?);
        self.client.command(revoke).await.map(drop)
    }

    /// Undoes a [`deny`](Self::deny). If cancelled, the denial may still be lifted.
    pub async fn revoke_denial(
        &self,
        role: impl AsRef<str>,
        actions: &[Action],
        namespace: &str,
    ) -> Result<()> {
        let revoke = wire::CommandRevokeGrant::new(actions, namespace, parse_name(role)?);
        self.client
            .command(revoke.with_effect(Effect::Deny))
            .await
            .map(drop)
    }

    /// Whether `role` may do `action` on `feed`, and which grants decide it.
    ///
    /// Cancelling has no effect on the cluster.
    pub async fn explain_access(
        &self,
        role: impl AsRef<str>,
        action: Action,
        feed: impl AsRef<str>,
    ) -> Result<wire::AccessExplanation> {
        self.client
            .command(wire::CommandExplainAccess::new(
                parse_name(role)?,
                action,
                parse_name(feed)?,
            ))
            .await
    }

    /// An API key called `name` to issue, with the grants of `role`.
    pub fn api_key(&self, name: impl AsRef<str>, role: impl AsRef<str>) -> KeyIssue {
        let (name, role) = (name.as_ref().to_owned(), role.as_ref().to_owned());
        KeyIssue {
            client: self.client.clone(),
            name,
            role,
            expires_at: None,
        }
    }

    /// Revokes the API key called `name`. If cancelled, it may still be revoked.
    pub async fn revoke_api_key(&self, name: impl AsRef<str>) -> Result<wire::ApiKeyResource> {
        self.client
            .command(wire::CommandRevokeApiKey::new(parse_name(name)?))
            .await
    }

    async fn add_grant(
        &self,
        role: Name,
        actions: &[Action],
        namespace: &str,
        effect: Effect,
    ) -> Result<()> {
        let grant = wire::CommandGrant::new(actions, namespace, role).with_effect(effect.clone());
        match self.client.command(grant).await {
            Err(error) if error.is(ErrorCode::AlreadyExists) => Ok(()),
            Err(error) => Err(error),
            Ok(stored) if stored.effect == effect => Ok(()),
            Ok(stored) => Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "the server has no denials, and stored this one as grant {}, which allows",
                    stored.grant_id
                ),
            )),
        }
    }
}

/// An API key to [`issue`](Self::issue), from [`Admin::api_key`].
#[derive(Debug, Clone)]
#[must_use = "nothing is sent until `issue` is awaited"]
pub struct KeyIssue {
    client: Client,
    name: String,
    role: String,
    expires_at: Option<Timestamp>,
}

impl KeyIssue {
    /// Sets when the key stops working. By default it never does.
    pub fn expires_at(self, time: impl Into<Timestamp>) -> Self {
        Self {
            expires_at: Some(time.into()),
            ..self
        }
    }

    /// Draws a random secret, and registers only its digest with the server.
    ///
    /// If cancelled, the name may be taken by a key whose secret nobody has.
    pub async fn issue(self) -> Result<IssuedKey> {
        let secret = format!("ww_{}", URL_SAFE_NO_PAD.encode(random::secret()?));
        let digest = blake3::hash(secret.as_bytes()).to_hex();
        let mut issue = wire::CommandIssueApiKey::new(
            parse_name(self.name)?,
            parse_name(self.role)?,
            digest.as_str(),
        );
        issue.expires_at_ns = self.expires_at.map(Into::into);
        Ok(IssuedKey {
            resource: self.client.command(issue).await?,
            secret,
        })
    }
}

/// A new API key. This is the only copy of its secret, which `Debug` leaves out.
#[derive(Clone)]
pub struct IssuedKey {
    /// The key as the catalog holds it.
    pub resource: wire::ApiKeyResource,
    secret: String,
}

impl IssuedKey {
    /// What to give to [`ClientBuilder::api_key`](crate::ClientBuilder::api_key).
    pub fn secret(&self) -> &str {
        &self.secret
    }
}

impl fmt::Debug for IssuedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IssuedKey")
            .field("name", &self.resource.name)
            .finish_non_exhaustive()
    }
}
