//! Reads the rows of the official SDKs' Schema Registry, which Writers and stores enforce.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::client::parse_name;
use crate::codec::{Codecs, SchemaType, Schemas, Validator};
use crate::wire::{self, ErrorCode};
use crate::{Client, CodecError, Error, ErrorKind, Name, Result, Timestamp};

pub(crate) const REGISTRY_STORE: &str = "whitewater.schema.registry";
/// How long a node that is away may hold up a read that another has answered.
const OTHER_NODE_TIMEOUT: Duration = Duration::from_secs(2);

/// What a new version must keep of the earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Mode {
    /// Nothing, not even their language.
    None,
    /// It reads the data of the latest version.
    #[default]
    Backward,
    /// The latest version reads its data.
    Forward,
    /// Both.
    Full,
    /// It reads the data of every version.
    BackwardTransitive,
    /// Every version reads its data.
    ForwardTransitive,
    /// Both.
    FullTransitive,
}

/// One version of a schema.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Version {
    /// Its number, from 1.
    #[serde(default = "first_version")]
    pub version: u64,
    /// Its language.
    #[serde(default, rename = "type")]
    pub schema_type: SchemaType,
    /// Its text.
    pub definition: String,
    /// When it was registered, by that client's clock.
    #[serde(default, rename = "created_at_ns")]
    pub created_at: Timestamp,
}

/// A row of the registry: the schema of one resource's keys or payloads, with its history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Registered {
    /// The row's key: `<resource>|key` or `<resource>|message`.
    #[serde(default)]
    pub key: String,
    /// The whole name of the Feed or store.
    #[serde(default)]
    pub resource: String,
    /// `key` or `message`.
    #[serde(default)]
    pub target: String,
    /// The current version's language.
    #[serde(default, rename = "type")]
    pub schema_type: SchemaType,
    /// What the next version must keep.
    #[serde(default, rename = "compatibility")]
    pub mode: Mode,
    /// The current version's number.
    #[serde(default = "first_version")]
    pub version: u64,
    /// The current version's text.
    pub definition: String,
    /// When the row last changed, by that client's clock.
    #[serde(default, rename = "updated_at_ns")]
    pub updated_at: Timestamp,
    /// Whether the row is a copy of another.
    #[serde(default)]
    pub read_only: bool,
    /// For a copy, the key of its original.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_key: Option<String>,
    /// For a copy from another cluster, that cluster's label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_cluster: Option<String>,
    /// The keys of the row's copies.
    #[serde(default)]
    pub linked_targets: Vec<String>,
    /// Every version, oldest first, the current one included.
    #[serde(default)]
    pub versions: Vec<Version>,
    /// What newer clients have added, which an update keeps.
    #[serde(flatten)]
    pub(crate) unknown: serde_json::Map<String, serde_json::Value>,
}

fn first_version() -> u64 {
    1
}

impl Registered {
    pub(crate) fn parse(key: &str, payload: &[u8]) -> Result<Self> {
        let parse = || {
            let mut members: serde_json::Map<_, _> = serde_json::from_slice(payload)?;
            members.retain(|_, member| !member.is_null());
            serde_json::from_value::<Self>(members.into())
        };
        let mut row = parse().map_err(|cause| {
            let message = format!("the row `{key}` of {REGISTRY_STORE} is not a schema");
            Error::new(ErrorKind::Codec, message).with_source(cause)
        })?;
        if row.versions.is_empty() {
            row.versions.push(row.current());
        }
        Ok(row.at(key))
    }

    /// The same row under another key.
    pub(crate) fn at(self, key: &str) -> Self {
        let (resource, target) = key.rsplit_once('|').unwrap_or((key, ""));
        Self {
            key: key.to_owned(),
            resource: resource.to_owned(),
            target: target.to_owned(),
            ..self
        }
    }

    pub(crate) fn current(&self) -> Version {
        Version {
            version: self.version,
            schema_type: self.schema_type,
            definition: self.definition.clone(),
            created_at: self.updated_at,
        }
    }
}

impl Version {
    pub(crate) fn compile(&self, key: &str) -> Result<Validator> {
        let label = format!("version {} of the schema `{key}`", self.version);
        Validator::new(label, self.schema_type, &self.definition).map_err(schema_error)
    }
}

pub(crate) fn schema_error(cause: CodecError) -> Error {
    Error::invalid(cause.to_string())
}

/// What all clones of a client know of the registry.
#[derive(Default)]
pub(crate) struct RegistryState {
    pub skips_checks: AtomicBool,
    /// Counts this client's changes to it, each of which outdates what stores have cached.
    pub changes: AtomicU64,
    exists: AtomicBool,
}

impl Client {
    /// Whether to read the registry. A lookup in a missing store takes the server 2 s to refuse.
    pub(crate) async fn may_have_registry(&self) -> Result<bool> {
        let state = self.shared::<RegistryState>();
        if state.exists.load(Ordering::Relaxed) {
            return Ok(true);
        }
        let exists = match self.find::<wire::StateStoreResource>(REGISTRY_STORE).await {
            Ok(found) => found.is_some(),
            // Reading the store takes a narrower grant than describing it.
            Err(error) if error.is_unauthorized() => true,
            Err(error) => return Err(error),
        };
        state.exists.store(exists, Ordering::Relaxed);
        Ok(exists)
    }

    /// The row at `key`, from the replica that has got furthest.
    pub(crate) async fn registered(&self, key: &str) -> Result<Option<Registered>> {
        if !self.may_have_registry().await? {
            return Ok(None);
        }
        let lookup =
            wire::StateStoreLookup::new(parse_name(REGISTRY_STORE)?, Bytes::from(key.to_owned()));
        let first = match self.request(&lookup).send_for_answer().await {
            Err(error) if error.is(ErrorCode::StoreUnknown) => return Ok(None),
            other => other?,
        };
        let others = (0..self.endpoints().len()).filter(|node| *node != first.node);
        let ask = |node| {
            self.request(&lookup)
                .endpoint(node)
                .once()
                .timeout(OTHER_NODE_TIMEOUT)
                .send()
        };
        let replies = join_all(others.map(ask)).await.into_iter().flatten();
        let newest = replies
            .chain([first.value])
            .max_by_key(|reply| reply.applied_seq);
        let payload = newest.and_then(|reply| reply.payload_base64);
        payload
            .map(|payload| Registered::parse(key, &payload))
            .transpose()
    }

    /// The schemas that writes to the Feed or store called `resource` must meet.
    pub(crate) async fn registered_schemas(&self, resource: &Name) -> Result<Schemas> {
        let skips_checks = self
            .shared::<RegistryState>()
            .skips_checks
            .load(Ordering::Relaxed);
        if skips_checks || *resource == REGISTRY_STORE || !self.may_have_registry().await? {
            return Ok(Schemas::default());
        }
        let load = |target| async move {
            let key = format!("{resource}|{target}");
            let row = self.registered(&key).await?;
            row.map(|row| row.current().compile(&key).map(Arc::new))
                .transpose()
        };
        match tokio::try_join!(load("key"), load("message")) {
            Ok((key, payload)) => Ok(Schemas { key, payload }),
            Err(error) if error.is_unauthorized() => Err(error.with_context(format_args!(
                "checking writes to {resource} against the Schema Registry needs `read` on \
                 {REGISTRY_STORE}; grant that, or call `schema_registry().skip_checks()`"
            ))),
            Err(error) => {
                Err(error.with_context(format_args!("reading the schemas of {resource}")))
            }
        }
    }
}

impl super::FeedRef {
    /// `codecs`, held to this Feed's registered schemas.
    pub async fn enforce_schemas<K: 'static, V: 'static>(
        &self,
        codecs: Codecs<K, V>,
    ) -> Result<Codecs<K, V>> {
        let schemas = self.client.registered_schemas(&self.name).await?;
        codecs.enforcing(schemas).map_err(schema_error)
    }
}
