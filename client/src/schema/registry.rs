//! The Schema Registry of the official Java and Node SDKs: versioned schemas, in rows of one store.
//!
//! With this feature on, each Writer and Store holds what it writes to the registered schemas.
//!
//! ```
//! use whitewater_client::schema::registry::{SchemaType, Subject};
//!
//! # #[tokio::main] async fn main() -> Result<(), whitewater_client::BoxError> {
//! # let cluster = whitewater_testkit::Cluster::start().await?;
//! # let client = cluster.client();
//! let orders = client.feed::<String, String>("shop.orders")?;
//! orders.declare().await?;
//! let subject = Subject::message("shop.orders")?;
//! client.schema_registry().register(&subject, SchemaType::Json, r#"{"type":"object"}"#).await?;
//!
//! let writer = orders.writer("till").await?;
//! assert!(writer.append(("o1", &"not json".to_owned())).await.is_err());
//! # Ok(()) }
//! ```

use std::fmt;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use uuid::Uuid;

use crate::client::parse_name;
pub use crate::codec::validator::SchemaType;
pub use crate::feed::registered::{Mode, Registered, Version};
use crate::feed::registered::{REGISTRY_STORE, RegistryState};
use crate::store::Consistency;
use crate::{Client, Error, ErrorKind, Result, Store, Timestamp};

/// The keys or the payloads of a Feed or store, which a schema is registered for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject(String);

impl Subject {
    /// The payloads of the Feed or store with this whole name.
    pub fn message(resource: impl AsRef<str>) -> Result<Self> {
        Ok(Self(format!("{}|message", parse_name(resource)?)))
    }

    /// Its keys.
    pub fn key(resource: impl AsRef<str>) -> Result<Self> {
        Ok(Self(format!("{}|key", parse_name(resource)?)))
    }
}

/// The key of its row.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The cluster's Schema Registry, from [`Client::schema_registry`].
///
/// The first change creates its store, which needs `manage` on `*`. Each change can be cancelled
/// and called again, which also brings the row's copies up to date.
#[derive(Clone, Debug)]
pub struct Registry {
    client: Client,
}

impl Client {
    /// A handle to the Schema Registry. Making one sends nothing.
    pub fn schema_registry(&self) -> Registry {
        Registry {
            client: self.clone(),
        }
    }
}

/// The options of [`Registry::register`]. Await it to register.
#[derive(Debug)]
#[must_use = "nothing is registered until this is awaited"]
pub struct Register {
    registry: Registry,
    key: String,
    schema_type: SchemaType,
    definition: String,
    new_mode: Option<Mode>,
    /// Judges this version only, and leaves the row's mode as it is.
    pub(super) judge_by: Option<Mode>,
}

impl Registry {
    /// Makes `definition` the subject's next version, unless it is the current one.
    ///
    /// A version that breaks the row's [`Mode`] is a [conflict](Error::is_conflict).
    pub fn register(
        &self,
        subject: &Subject,
        schema_type: SchemaType,
        definition: &str,
    ) -> Register {
        Register {
            registry: self.clone(),
            key: subject.0.clone(),
            schema_type,
            definition: definition.trim_prefix('\u{feff}').trim().to_owned(),
            new_mode: None,
            judge_by: None,
        }
    }

    /// The subject's row, if it has one. Cancelling is safe.
    pub async fn get(&self, subject: &Subject) -> Result<Option<Registered>> {
        self.client.registered(&subject.0).await
    }

    /// Every row, in the order of their keys. Cancelling is safe.
    pub async fn list(&self) -> Result<Vec<Registered>> {
        if !self.client.may_have_registry().await? {
            return Ok(Vec::new());
        }
        let rows = self.store()?.iterate();
        let parsed = rows.and_then(async |row| Registered::parse(&row.key, &row.value));
        parsed.try_collect().await
    }

    /// Sets the mode for later versions. It checks nothing.
    pub async fn set_mode(&self, subject: &Subject, mode: Mode) -> Result<()> {
        let change = |row| {
            Ok(Some(Registered {
                mode,
                ..original(&subject.0, row)?
            }))
        };
        let row = self.update(&subject.0, &change).await?;
        self.update_copies(row.as_ref()).await
    }

    /// Gives `target` a read-only copy of the schema of `source`, which follows each new version.
    ///
    /// It is a [conflict](Error::is_conflict) if `target` has another schema.
    pub async fn link(&self, source: &Subject, target: &Subject) -> Result<()> {
        if source == target
            || (self.get(target).await?).is_some_and(|row| !is_copy_of(&row, &source.0))
        {
            return Err(conflict(format!(
                "`{target}` has another schema; delete or unlink it first"
            )));
        }
        let change = |row| {
            let mut row = original(&source.0, row)?;
            if !row.linked_targets.contains(&target.0) {
                row.linked_targets.push(target.0.clone());
            }
            Ok(Some(row))
        };
        let row = self.update(&source.0, &change).await?;
        self.update_copies(row.as_ref()).await
    }

    /// Removes the copy that `target` has of the schema of `source`, if it has one.
    pub async fn unlink(&self, source: &Subject, target: &Subject) -> Result<()> {
        let change = |mut row: Option<Registered>| {
            row.iter_mut()
                .for_each(|row| row.linked_targets.retain(|key| *key != target.0));
            Ok(row)
        };
        self.update(&source.0, &change).await?;
        self.delete_copy(&target.0, &source.0).await
    }

    /// Removes the subject's schema, with its history and its copies. A copy is unlinked.
    pub async fn delete(&self, subject: &Subject) -> Result<()> {
        let Some(row) = self.get(subject).await? else {
            return Ok(());
        };
        if let (Some(source), None) = (&row.source_key, &row.source_cluster) {
            return self.unlink(&Subject(source.clone()), subject).await;
        }
        for target in &row.linked_targets {
            self.delete_copy(target, &subject.0).await?;
        }
        self.update(&subject.0, &|_| Ok(None)).await.map(drop)
    }

    /// Puts a read-only copy of the subject's schema into another cluster's registry, once.
    /// `label` names this cluster there.
    ///
    /// It is a [conflict](Error::is_conflict) if that registry has a schema of its own for it.
    pub async fn replicate(&self, subject: &Subject, to: &Self, label: &str) -> Result<()> {
        let copy = Registered {
            source_cluster: Some(label.to_owned()),
            ..copy_of(&original(&subject.0, self.get(subject).await?)?, &subject.0)
        };
        let change = |row: Option<Registered>| match row {
            Some(row) if row.source_cluster != copy.source_cluster => Err(conflict(format!(
                "`{subject}` has another schema in that cluster"
            ))),
            _ => Ok(Some(copy.clone())),
        };
        to.update(&subject.0, &change).await.map(drop)
    }

    /// Lets all stores, and Writers that open from now on, write unchecked through this client
    /// and its clones. It is for an API key that may not read the registry.
    pub fn skip_checks(&self) {
        let state = self.client.shared::<RegistryState>();
        state.skips_checks.store(true, Ordering::Relaxed);
        state.changes.fetch_add(1, Ordering::Relaxed);
    }

    fn store(&self) -> Result<Store<String, Bytes>> {
        self.client.store(REGISTRY_STORE)
    }

    async fn update_copies(&self, original: Option<&Registered>) -> Result<()> {
        let Some(original) = original else {
            return Ok(());
        };
        for target in &original.linked_targets {
            let change = |row: Option<Registered>| match row {
                // It was linked elsewhere since, or a rival has copied a later version.
                Some(row) if !is_copy_of(&row, &original.key) || row.version > original.version => {
                    Ok(Some(row))
                }
                _ => Ok(Some(copy_of(original, target))),
            };
            self.update(target, &change).await?;
        }
        Ok(())
    }

    async fn delete_copy(&self, key: &str, source: &str) -> Result<()> {
        let change = |row: Option<Registered>| Ok(row.filter(|row| !is_copy_of(row, source)));
        self.update(key, &change).await.map(drop)
    }

    /// Replaces the row at `key` with what `change` makes of it, and returns that.
    ///
    /// A store admits a mutation id once, and the id comes from the row that was read, so of two
    /// rival changes one starts again. The official SDKs draw random ids, and can still overwrite.
    async fn update(&self, key: &str, change: &Change<'_>) -> Result<Option<Registered>> {
        let is_same = |old: &Option<Registered>, new: &Option<Registered>| {
            let unstamped = |row: &Option<Registered>| {
                let updated_at = Timestamp::default();
                row.clone().map(|row| Registered { updated_at, ..row })
            };
            unstamped(old) == unstamped(new)
        };
        // A change that is already made needs no right to write.
        let old = self.client.registered(key).await?;
        if is_same(&old, &change(old.clone())?) {
            return Ok(old);
        }
        let store = self.store()?.with_consistency(Consistency::Latest);
        if !self.client.may_have_registry().await? {
            store.declare().await?;
        }
        let backoff = self.client.retry_policy().start();
        let (mut base, mut attempt) = (None, 0_u64);
        while !backoff.remaining().is_zero() {
            let found = store.get(key).await?;
            let old = found
                .value
                .map(|row| Registered::parse(key, &row))
                .transpose()?;
            let mut new = change(old.clone())?;
            if is_same(&old, &new) {
                return Ok(old);
            }
            // A row that was deleted has used the first ids for an absent one.
            attempt = if found.sequence == base {
                attempt + 1
            } else {
                1
            };
            base = found.sequence;
            let id = format!("schema registry 1\n{key}\n{}\n{attempt}", base.unwrap_or(0));
            let write = store
                .write()
                .id(Uuid::new_v5(&Uuid::NAMESPACE_OID, id.as_bytes()));
            let written = match &mut new {
                Some(row) => {
                    row.updated_at = now();
                    let row = serde_json::to_vec(row)
                        .map_err(|cause| Error::invalid(cause.to_string()))?;
                    write.put(key, &row.into()).await
                }
                None => write.delete(key).await,
            };
            self.client
                .shared::<RegistryState>()
                .changes
                .fetch_add(1, Ordering::Relaxed);
            match written {
                Ok(written) if !written.deduplicated => return Ok(new),
                Err(error) if !error.is_conflict() => return Err(error),
                _ => {}
            }
        }
        let message = format!("the schema `{key}` kept changing while it was being updated");
        Err(Error::new(ErrorKind::TimedOut, message))
    }
}

type Change<'a> = dyn Fn(Option<Registered>) -> Result<Option<Registered>> + Sync + 'a;

impl Register {
    /// Sets the row's mode, under which this version is checked too.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.new_mode = Some(mode);
        self
    }

    /// The row with this version in it.
    fn apply(&self, row: Option<Registered>) -> Result<Registered> {
        let mut next = Version {
            version: 1,
            schema_type: self.schema_type,
            definition: self.definition.clone(),
            created_at: now(),
        };
        let mut row = match row {
            Some(row) => original(&self.key, Some(row))?,
            None => {
                next.compile(&self.key)?;
                Registered::new(&self.key, next.clone())
            }
        };
        row.mode = self.new_mode.unwrap_or(row.mode);
        if (row.schema_type, row.definition.trim()) == (next.schema_type, &next.definition) {
            return Ok(row);
        }
        next.version = row.version.saturating_add(1);
        let mode = match (self.judge_by, row.mode.is_transitive()) {
            (Some(Mode::Backward), true) => Mode::BackwardTransitive,
            (Some(Mode::Forward), true) => Mode::ForwardTransitive,
            (Some(Mode::Full), true) => Mode::FullTransitive,
            (mode, _) => mode.unwrap_or(row.mode),
        };
        check(&row, &next, mode)?;
        (row.version, row.schema_type) = (next.version, next.schema_type);
        row.definition = next.definition.clone();
        row.versions.push(next);
        Ok(row)
    }
}

impl IntoFuture for Register {
    type Output = Result<Registered>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let row = self
                .registry
                .update(&self.key, &|row| self.apply(row).map(Some))
                .await?;
            self.registry.update_copies(row.as_ref()).await?;
            original(&self.key, row)
        })
    }
}

impl Mode {
    fn is_transitive(self) -> bool {
        matches!(
            self,
            Self::BackwardTransitive | Self::ForwardTransitive | Self::FullTransitive
        )
    }
}

impl Registered {
    fn new(key: &str, first: Version) -> Self {
        let row = Self {
            key: String::new(),
            resource: String::new(),
            target: String::new(),
            schema_type: first.schema_type,
            mode: Mode::default(),
            version: first.version,
            definition: first.definition.clone(),
            updated_at: first.created_at,
            read_only: false,
            source_key: None,
            source_cluster: None,
            linked_targets: Vec::new(),
            versions: vec![first],
            unknown: serde_json::Map::new(),
        };
        row.at(key)
    }
}

/// Fails unless `next` may follow the versions of `row`.
fn check(row: &Registered, next: &Version, mode: Mode) -> Result<()> {
    let new = next.compile(&row.key)?;
    let (backward, forward) = match mode {
        Mode::None => return Ok(()),
        Mode::Backward | Mode::BackwardTransitive => (true, false),
        Mode::Forward | Mode::ForwardTransitive => (false, true),
        Mode::Full | Mode::FullTransitive => (true, true),
    };
    let current = [row.current()];
    for old in if mode.is_transitive() {
        &row.versions[..]
    } else {
        &current
    } {
        let old = old.compile(&row.key)?;
        let directions = [(backward, &new, &old), (forward, &old, &new)];
        for (_, reader, writer) in directions.into_iter().filter(|(is_wanted, ..)| *is_wanted) {
            if let Some(why) = reader.cannot_read(writer) {
                return Err(conflict(format!("under the mode {mode:?}, {why}")));
            }
        }
    }
    Ok(())
}

/// The row, if it exists and may be changed.
fn original(key: &str, row: Option<Registered>) -> Result<Registered> {
    match row {
        None => Err(Error::invalid(format!(
            "no schema is registered for `{key}`"
        ))),
        Some(row) if row.read_only => Err(conflict(format!(
            "the schema `{key}` is a read-only copy of `{}`; change that one",
            row.source_key.unwrap_or_default()
        ))),
        Some(row) => Ok(row),
    }
}

fn copy_of(original: &Registered, key: &str) -> Registered {
    Registered {
        read_only: true,
        source_key: Some(original.key.clone()),
        linked_targets: Vec::new(),
        ..original.clone().at(key)
    }
}

fn is_copy_of(row: &Registered, source: &str) -> bool {
    row.source_key.as_deref() == Some(source) && row.source_cluster.is_none()
}

fn conflict(message: String) -> Error {
    Error::new(ErrorKind::Conflict, message)
}

/// The registry keeps times in whole milliseconds.
fn now() -> Timestamp {
    Timestamp::from_nanos(Timestamp::now().as_nanos() / 1_000_000 * 1_000_000)
}
