//! History policies and schemas, which are set on a Domain or a Feed.

use std::time::Duration;

use super::Admin;
use crate::client::declaration::nanos;
use crate::client::parse_name;
use crate::wire::{self, ErrorCode};
use crate::{Error, Result};

/// What a history policy or schema is set on. A Feed takes what it lacks from its Domain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope<'a> {
    /// The Domain of this name.
    Domain(&'a str),
    /// The Feed of this name.
    Feed(&'a str),
}

impl Scope<'_> {
    fn to_wire(self) -> Result<wire::Scope> {
        Ok(match self {
            Self::Domain(name) => wire::ScopeDomain::new(parse_name(name)?).into(),
            Self::Feed(name) => wire::ScopeFeed::new(parse_name(name)?).into(),
        })
    }
}

/// A history policy: how long records are kept. By default nothing moves or expires.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[must_use]
pub struct Retention {
    tier_after: Option<Duration>,
    expire_after: Option<Duration>,
    max_bytes: Option<u64>,
}

impl Retention {
    /// Moves records to object storage at this age.
    pub fn tier_after(self, age: Duration) -> Self {
        Self {
            tier_after: Some(age),
            ..self
        }
    }

    /// Deletes records at this age, whether or not they were read.
    pub fn expire_after(self, age: Duration) -> Self {
        Self {
            expire_after: Some(age),
            ..self
        }
    }

    /// Deletes the oldest records beyond this size, whether or not they were read.
    pub fn max_bytes(self, bytes: u64) -> Self {
        Self {
            max_bytes: Some(bytes),
            ..self
        }
    }

    fn to_wire(self) -> Result<wire::HistoryPolicy> {
        if self == Self::default() {
            return Err(Error::invalid(
                "a history policy needs a rule; clear it to have none",
            ));
        }
        let mut policy = wire::HistoryPolicy::new();
        policy.tier_after_ns = nanos("the age to tier at", self.tier_after)?;
        policy.expire_after_ns = nanos("the age to expire at", self.expire_after)?;
        policy.max_retained_bytes = self.max_bytes;
        Ok(policy)
    }
}

impl Admin {
    /// Replaces the whole history policy of `scope`. If cancelled, it may still be replaced.
    pub async fn set_history_policy(&self, scope: Scope<'_>, policy: Retention) -> Result<()> {
        let set = wire::CommandSetHistoryPolicy::new(scope.to_wire()?, policy.to_wire()?);
        self.client.command(set).await.map(drop)
    }

    /// Removes the history policy of `scope`, and returns whether it had one.
    ///
    /// If cancelled, it may still be removed.
    pub async fn clear_history_policy(&self, scope: Scope<'_>) -> Result<bool> {
        self.clear(
            scope,
            wire::CommandClearHistoryPolicy::new(scope.to_wire()?).into(),
        )
        .await
    }

    /// Declares the format of keys, of values, or of both, and returns the whole schema. A side
    /// that `schema` leaves out stays as it is. The server checks no record against it.
    ///
    /// If cancelled, it may still be set.
    pub async fn set_schema(
        &self,
        scope: Scope<'_>,
        mut schema: wire::RecordSchema,
    ) -> Result<wire::RecordSchema> {
        // The server replaces both sides.
        if (schema.key.is_none() || schema.value.is_none())
            && let Some(current) = self.own_schema(scope).await?
        {
            schema.key = schema.key.or(current.key);
            schema.value = schema.value.or(current.value);
        }
        Ok(self
            .client
            .command(wire::CommandSetSchema::new(scope.to_wire()?, schema))
            .await?
            .schema)
    }

    /// Removes both sides of the schema of `scope`, and returns whether it had one.
    ///
    /// If cancelled, it may still be removed.
    pub async fn clear_schema(&self, scope: Scope<'_>) -> Result<bool> {
        self.clear(
            scope,
            wire::CommandClearSchema::new(scope.to_wire()?).into(),
        )
        .await
    }

    async fn own_schema(&self, scope: Scope<'_>) -> Result<Option<wire::RecordSchema>> {
        Ok(match scope {
            Scope::Domain(name) => self.describe::<wire::DomainResource>(name).await?.schema,
            Scope::Feed(name) => self.describe::<wire::FeedResource>(name).await?.schema,
        })
    }

    async fn clear(&self, scope: Scope<'_>, command: wire::Command) -> Result<bool> {
        match self
            .client
            .command_as::<wire::ClearedAssignment>(command)
            .await
        {
            // The server says the same when the Domain or Feed itself is missing.
            Err(error) if error.is(ErrorCode::NotFound) => {
                self.own_schema(scope).await.map(|_| false)
            }
            other => other.map(|_| true),
        }
    }
}
