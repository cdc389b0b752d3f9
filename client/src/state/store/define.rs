//! Declares a store, and drives one that is fed from a Feed.

use std::sync::Arc;

use uuid::Uuid;

use super::{Store, StoreRef};
use crate::client::declare;
use crate::codec::{Form, NamedKeyDef, RecordType};
use crate::state::field::Field;
use crate::state::field_check::{self, Purpose};
use crate::wire::{self, ResourceKind};
use crate::{Cursor, Error, ErrorKind, Feed, NamedKey, Result};

/// A named key of a Feed-sourced store, and the field of each record that fills it.
#[derive(Clone, Debug)]
pub struct FeedKey {
    key: NamedKeyDef,
    field: Field,
}

impl FeedKey {
    /// Fills `key` from `field`. A record's key and metadata give bytes, which text finds too, and
    /// JSON gives text, integers and booleans.
    pub fn new<V, T>(key: NamedKey<V, T>, field: Field) -> Self {
        Self {
            key: key.def(),
            field,
        }
    }
}

/// What a pass over a store's Feed did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Synced {
    /// The records that this call applied. The server applies others in the background.
    pub applied: u64,
    /// The last record that the store holds.
    pub frontier: Option<Cursor>,
    /// Whether it reached the end of the Feed. If not, the client's deadline came first.
    pub complete: bool,
}

/// The field of the payload that the derive says fills `key`.
fn derived_key(key: NamedKeyDef, record: &RecordType) -> Result<FeedKey> {
    let refuse = |why| {
        let name = key.name;
        Error::invalid(format!(
            "the server cannot fill the named key `{name}`: {why}; choose the keys with `declare_from_feed`"
        ))
    };
    let payload = record
        .payload
        .ok_or_else(|| refuse("the Feed's payloads are not JSON"))?;
    let mut paths = payload.paths_of_named_key(key.name);
    paths.dedup();
    let field = match &*paths {
        [path] if !path.is_empty() && !path.iter().any(|step| step.contains('.')) => {
            Field::json(&path.join("."))
        }
        [_, _, ..] => return Err(refuse("its variants keep it at different places")),
        _ => return Err(refuse("the payload's JSON has no path to it")),
    };
    if let Some(Form::Custom { .. }) = field.form(record)? {
        return Err(refuse("its field has a serializer of its own"));
    }
    Ok(FeedKey { key, field })
}

fn definition(key: NamedKeyDef) -> wire::NamedKeyDefinition {
    wire::NamedKeyDefinition::new(key.name).with_unique(key.unique)
}

/// A store's named keys, or `None` if this client's key may not describe it.
pub(super) type DefinedKeys = Option<Arc<[wire::NamedKeyDefinition]>>;

impl<K, V> Store<K, V> {
    /// Creates the store with this handle's named keys if it is missing, and a Domain for it if it
    /// has none.
    ///
    /// It fails if the store exists with other named keys or is fed from a Feed, or if the name was
    /// dropped. It can be cancelled and called again.
    ///
    /// With the feature `registry`, it also fails if the types cannot meet the store's schemas.
    pub async fn declare(&self) -> Result<()>
    where
        K: 'static,
        V: 'static,
    {
        #[cfg(feature = "registry")]
        self.schemas_to_check().await?;
        self.declare_with_keys(&self.named_keys()).await
    }

    /// As [`declare`](Self::declare), with these named keys in place of the handle's.
    pub async fn declare_with_keys(&self, keys: &[NamedKeyDef]) -> Result<()> {
        let keys = keys.iter().copied().map(definition).collect();
        let store = self.target.define(wire::StoreSource::Manual, keys).await?;
        if store.source != wire::StoreBinding::Manual {
            return Err(self.target.definition_conflict("is fed from a Feed"));
        }
        // An administrator's declaration makes the log for keys that may only write to it. A key
        // that may not is told at its first write.
        match self.target.declare_write_log().await {
            Err(error) if error.is_transient() => Err(error),
            _ => Ok(()),
        }
    }

    /// As [`declare`](Self::declare), for a read-only store that holds the latest record of each key
    /// of `feed`, listed under the named keys of `V`. The Feed must exist, in any Domain.
    ///
    /// It fails if the server could not extract one of those keys from the payload.
    pub async fn declare_fed_by(&self, feed: &Feed<K, V>) -> Result<()>
    where
        K: 'static,
        V: 'static,
    {
        let record = feed.codecs().record_type();
        let keys = (self.named_keys().into_iter()).map(|key| derived_key(key, &record));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        self.declare_from_feed(feed, keys).await
    }

    /// As [`declare_fed_by`](Self::declare_fed_by), with named keys and fields of your choice.
    pub async fn declare_from_feed<K2: 'static, V2: 'static>(
        &self,
        feed: &Feed<K2, V2>,
        keys: impl IntoIterator<Item = FeedKey>,
    ) -> Result<()> {
        let (keys, fields): (Vec<_>, Vec<_>) = (keys.into_iter())
            .map(|FeedKey { key, field }| {
                let spec = wire::FieldSpec::from(field.clone());
                (
                    definition(key).with_extractor(spec),
                    (field, Purpose::NamedKey),
                )
            })
            .unzip();
        // The rows of a store that exists stay readable, and a query of a bad key is refused.
        let existing = self.client().find::<wire::StateStoreResource>(self.name());
        if existing.await?.is_none() {
            let record = feed.codecs().record_type();
            field_check::check_new(Some(&feed.target), &record, &fields).await?;
        }
        let feed_id = feed.target.describe().await?.feed_id;
        let source = wire::StoreSourceFeed::new(feed.name().clone()).into();
        match self.target.define(source, keys).await?.source {
            wire::StoreBinding::Feed(source) if source.feed_id == feed_id => Ok(()),
            _ => Err(self
                .target
                .definition_conflict(format_args!("is not fed from {}", feed.name()))),
        }
    }

    /// The store's definition. Cancelling is safe.
    pub async fn describe(&self) -> Result<wire::StateStoreResource> {
        self.target.describe().await
    }

    /// Applies what a Feed-sourced store lacks of its Feed, up to the end or the client's deadline.
    ///
    /// Cancelling keeps what has been applied.
    pub async fn sync(&self) -> Result<Synced> {
        self.target
            .sync_to_end(self.target.sync_page().await?)
            .await
    }

    /// Applies a Feed-sourced store's Feed again from its start, then goes on as
    /// [`sync`](Self::sync). Rows are overwritten, and none is removed.
    ///
    /// If cancelled, the server goes on in the background.
    pub async fn rebuild(&self) -> Result<Synced> {
        let first = self
            .client()
            .call(&wire::StateStoreRebuild::new(self.name().clone()))
            .await?;
        self.target.sync_to_end(first).await
    }
}

impl StoreRef {
    async fn define(
        &self,
        source: wire::StoreSource,
        mut keys: Vec<wire::NamedKeyDefinition>,
    ) -> Result<wire::StateStoreResource> {
        // The server reports a repeated name as if the store existed.
        keys.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some([key, _]) = keys.array_windows().find(|[a, b]| a.name == b.name) {
            return Err(Error::invalid(format!(
                "the named key `{}` is declared twice",
                key.name
            )));
        }
        let create = wire::CommandDefineStateStore::new(self.name.clone(), source)
            .with_named_keys(keys.clone());
        let mut store: wire::StateStoreResource = declare::create_or_describe_in_domain(
            &self.client,
            ResourceKind::StateStore,
            &self.name,
            create,
        )
        .await?;
        store.named_keys.sort_by(|a, b| a.name.cmp(&b.name));
        if store.named_keys != keys {
            let (has, wanted) = (describe_keys(&store.named_keys), describe_keys(&keys));
            return Err(self.definition_conflict(format_args!(
                "has the named keys [{has}], not [{wanted}], and they cannot be changed"
            )));
        }
        *self.shared.defined_keys.lock() = Some((store.store_id, Some(keys.into())));
        Ok(store)
    }

    fn definition_conflict(&self, how: impl std::fmt::Display) -> Error {
        Error::new(
            ErrorKind::Conflict,
            format!("the StateStore {} {how}", self.name),
        )
    }

    pub(super) async fn describe(&self) -> Result<wire::StateStoreResource> {
        self.client
            .command_as(wire::CommandDescribe::new(
                ResourceKind::StateStore,
                self.name.clone(),
            ))
            .await
    }

    /// The named keys of the store that has just answered as `store_id`. They never change, but the
    /// name can pass to another store.
    pub(super) async fn defined_keys(&self, store_id: Uuid) -> Result<DefinedKeys> {
        let known = self.shared.defined_keys.lock().clone();
        if let Some((_, keys)) = known.filter(|(id, _)| *id == store_id) {
            return Ok(keys);
        }
        let keys: DefinedKeys = match self.describe().await {
            Ok(store) => Some(store.named_keys.into()),
            Err(error) if error.is_unauthorized() => None,
            Err(error) => return Err(error),
        };
        *self.shared.defined_keys.lock() = Some((store_id, keys.clone()));
        Ok(keys)
    }

    async fn sync_page(&self) -> Result<wire::StoreSyncResponse> {
        self.client
            .call(&wire::StateStoreSync::new(self.name.clone()))
            .await
    }

    async fn sync_to_end(&self, mut page: wire::StoreSyncResponse) -> Result<Synced> {
        let mut backoff = self.client.retry_policy().start();
        let mut applied = page.applied;
        while !page.complete
            && !backoff.remaining().is_zero()
            && (page.applied > 0 || backoff.wait().await)
        {
            page = self.sync_page().await?;
            applied = applied.saturating_add(page.applied);
        }
        self.note_committed_sequence().await?;
        Ok(Synced {
            applied,
            frontier: page.frontier,
            complete: page.complete,
        })
    }

    /// A sync's reply has no sequence, and such a store takes no barrier. The most that any node
    /// knows to be committed stands in, so that later reads show what was synced.
    async fn note_committed_sequence(&self) -> Result<()> {
        let probe = wire::StateStoreLookup::new(self.name.clone(), super::write::barrier_key());
        let nodes = 0..self.client.endpoints().len();
        let replies = nodes.map(|node| self.client.request(&probe).prefer_endpoint(node).send());
        for reply in futures_util::future::try_join_all(replies).await? {
            self.note_write(reply.store_id, reply.committed_seq);
        }
        Ok(())
    }
}

fn describe_keys(keys: &[wire::NamedKeyDefinition]) -> String {
    let show = |key: &wire::NamedKeyDefinition| {
        let field = key
            .extractor
            .clone()
            .map(|field| format!(" = {}", Field::from_spec(field)))
            .unwrap_or_default();
        format!(
            "{}{field}{}",
            key.name,
            if key.unique { " unique" } else { "" }
        )
    };
    keys.iter().map(show).collect::<Vec<_>>().join(", ")
}
