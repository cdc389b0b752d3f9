//! Declares and builds an Index.

use super::{FREEZE_HINT, Field, Index};
use crate::client::declare;
use crate::state::field_check::{self, Purpose};
use crate::wire::{self, IndexConsistency, IndexStage, ResourceKind};
use crate::{Error, ErrorKind, Feed, Result};

/// An Index that is yet to be declared, from [`Feed::define_index`].
#[derive(Debug)]
#[must_use = "nothing is sent until `declare` is awaited"]
pub struct Definition<K, V> {
    feed: Feed<K, V>,
    name: String,
    fields: Vec<Field>,
    unique: bool,
    consistency: IndexConsistency,
}

impl<K, V> Definition<K, V> {
    pub(super) fn new(feed: Feed<K, V>, name: &str, fields: Vec<Field>) -> Self {
        Self {
            feed,
            name: name.to_owned(),
            fields,
            unique: false,
            consistency: IndexConsistency::Eventual,
        }
    }

    /// Lists only the first key that has each value. A later record stays in the Feed, unlisted.
    pub fn unique(self) -> Self {
        Self {
            unique: true,
            ..self
        }
    }

    /// Makes every query of the Index [strict](super::Query::strict).
    pub fn strict(self) -> Self {
        Self {
            consistency: IndexConsistency::Strict,
            ..self
        }
    }

    /// Creates and builds the Index if need be, and waits until it is active.
    ///
    /// It fails if the name has another definition, or if the server could not extract a field. It
    /// can be cancelled and called again, as it
    /// must be if the build outlasts the client's deadline.
    pub async fn declare(self) -> Result<Index<K, V>>
    where
        K: 'static,
        V: 'static,
    {
        let Self {
            feed,
            name,
            fields,
            unique,
            consistency,
        } = self;
        let index = feed.client().index_with(name, feed.codecs().clone())?;
        let name = index.name();
        let checked: Vec<_> =
            (fields.iter().map(|field| (field.clone(), Purpose::Index))).collect();
        let fields: Vec<wire::FieldSpec> = fields.into_iter().map(Into::into).collect();
        let create =
            wire::CommandDefineIndex::new(name.clone(), feed.name().clone(), fields.clone())
                .with_unique(unique)
                .with_consistency(consistency.clone());
        let found: wire::IndexResource = match feed.client().find(name).await? {
            Some(existing) => existing,
            None => {
                let record = feed.codecs().record_type();
                field_check::check_new(Some(&feed.target), &record, &checked).await?;
                declare::create_missing(feed.client(), ResourceKind::Index, name, create).await?
            }
        };
        feed.target
            .check_binding(ResourceKind::Index, name, found.feed_id)
            .await?;
        if (&found.fields, found.unique, &found.consistency) != (&fields, unique, &consistency) {
            let fields: Vec<_> = found
                .fields
                .into_iter()
                .map(|field| Field::from_spec(field).to_string())
                .collect();
            let message = format!(
                "the Index {name} has another definition (fields {}; unique: {}; {:?}); drop it first",
                fields.join(", "),
                found.unique,
                found.consistency
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        match found.stage {
            IndexStage::Declared => index.rebuild().await?,
            _ => index.wait_until_active().await?,
        }
        Ok(index)
    }
}

impl<K, V> Index<K, V> {
    /// Builds the Index anew from its Feed, and [waits](Self::wait_until_active). Queries wait too.
    ///
    /// If cancelled, the build goes on.
    pub async fn rebuild(&self) -> Result<()> {
        self.target
            .client
            .command(wire::CommandRebuildIndex::new(self.name().clone()))
            .await?;
        self.wait_until_active().await
    }

    /// Waits until the Index can be queried, up to the client's deadline. Cancelling is safe.
    pub async fn wait_until_active(&self) -> Result<()> {
        let mut backoff = self.target.client.retry_policy().start();
        loop {
            let why = match self.target.describe().await?.stage {
                IndexStage::Active(_) => return Ok(()),
                IndexStage::Declared => "has never been built; call rebuild".to_owned(),
                _ => format!("is still building: {FREEZE_HINT}"),
            };
            if !backoff.wait().await {
                return Err(Error::new(
                    ErrorKind::TimedOut,
                    format!("the Index {} {why}", self.name()),
                ));
            }
        }
    }
}
