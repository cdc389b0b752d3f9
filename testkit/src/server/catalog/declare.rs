//! Creating Domains, Feeds, Writers, Readers, Subscriptions, StateStores and Indexes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::commit::{Done, done};
use super::names::{check_key_name, same_domain};
use super::*;
use crate::server::limits::{MAX_NAMED_KEYS, MAX_TUPLE_PARTS};

type Result<T = Done> = std::result::Result<T, Refusal>;

const MAX_FIELD_NAME_BYTES: usize = 256;

/// What `create_subscription` asks for.
#[derive(Debug, serde::Deserialize)]
pub(crate) struct NewSubscription {
    pub(super) name: String,
    pub(super) feed: Option<String>,
    pub(super) domain: Option<String>,
    start: Start,
    delivery_delay_ns: Option<i64>,
    exhausted_policy: Option<ExhaustedPolicy>,
}

/// What `define_index` asks for.
#[derive(Debug, serde::Deserialize)]
pub(crate) struct NewIndex {
    pub(super) name: String,
    pub(super) feed: String,
    fields: Vec<Field>,
    #[serde(default)]
    unique: bool,
    #[serde(default)]
    collation: Collation,
    #[serde(default)]
    consistency: Consistency,
}

impl Change<'_> {
    pub(super) fn create_domain(&mut self, name: &str) -> Result {
        let domain = Domain {
            space_id: self.id,
            name: name.to_owned(),
            status: Status::Active,
            created_at_ns: self.now_ns,
        };
        Ok(done("created", self.catalog().domains.insert(domain)?))
    }

    pub(super) fn create_feed(&mut self, name: &str, encrypted: bool) -> Result {
        let catalog = &mut self.state.catalog;
        catalog.feeds.require_free(name)?;
        let feed = Feed {
            feed_id: self.id,
            name: name.to_owned(),
            space_id: catalog.owning_domain(name)?,
            storage_name: format!("/feeds/{}", self.id.simple()),
            encrypted,
            erased_at_ns: None,
            status: Status::Active,
            created_at_ns: self.now_ns,
            revision: catalog.revision + 1,
        };
        self.state.logs.create(self.id, &self.state.options);
        Ok(done("created", catalog.feeds.insert(feed)?))
    }

    pub(super) fn create_writer(&mut self, name: &str, feed: &str) -> Result {
        let catalog = &mut self.state.catalog;
        catalog.writers.require_free(name)?;
        let writer = Writer {
            writer_id: self.id,
            name: name.to_owned(),
            feed_id: catalog.feeds.find(feed)?.feed_id,
            session_epoch: 0,
            session_active: false,
            next_sequence: 1,
            range_next_sequences: BTreeMap::new(),
            status: Status::Active,
            created_at_ns: self.now_ns,
        };
        Ok(done("created", catalog.writers.insert(writer)?))
    }

    pub(super) fn open_writer_session(&mut self, name: &str) -> Result {
        let writer = self.catalog().writers.find_mut(name)?;
        writer.session_epoch += 1;
        writer.session_active = true;
        writer.next_sequence = 1;
        Ok(done("opened a session of", writer))
    }

    pub(super) fn revoke_writer_session(&mut self, name: &str, epoch: u64) -> Result {
        let writer = self.catalog().writers.find_mut(name)?;
        writer.require_session(epoch)?;
        writer.session_active = false;
        Ok(done("revoked the session of", writer))
    }

    pub(super) fn allocate_writer_sequence(&mut self, name: &str, epoch: u64) -> Result {
        let writer = self.catalog().writers.find_mut(name)?;
        writer.require_session(epoch)?;
        let data = json!({
            "writer_id": writer.writer_id,
            "feed_id": writer.feed_id,
            "session_epoch": epoch,
            "sequence": writer.next_sequence,
        });
        writer.next_sequence += 1;
        Ok((format!("allocated a sequence for Writer {name}"), data))
    }

    pub(super) fn create_reader(&mut self, name: &str, feed: &str, start: Start) -> Result {
        let catalog = &mut self.state.catalog;
        catalog.readers.require_free(name)?;
        let reader = Reader {
            reader_id: self.id,
            name: name.to_owned(),
            feed_id: catalog.feeds.find(feed)?.feed_id,
            acknowledged: start.mark(),
            delivered: start.mark(),
            start,
            last_delivery: None,
            session_epoch: 0,
            session_capacity: 0,
            session_active: false,
            status: Status::Active,
            created_at_ns: self.now_ns,
            tracks_ranges: false,
            acknowledged_by: None,
        };
        Ok(done("created", catalog.readers.insert(reader)?))
    }

    /// Moves both positions and leaves the session alone.
    pub(super) fn seek_reader(&mut self, name: &str, start: Start) -> Result {
        let reader = self.catalog().readers.find_mut(name)?;
        reader.acknowledged = start.mark();
        reader.delivered = start.mark();
        reader.start = start;
        reader.tracks_ranges = false;
        Ok(done("moved", reader))
    }

    pub(super) fn create_subscription(&mut self, new: NewSubscription) -> Result {
        let catalog = &mut self.state.catalog;
        catalog.subscriptions.require_free(&new.name)?;
        let space_id = catalog.owning_domain(&new.name)?;
        let source = match (&new.feed, &new.domain) {
            (Some(feed), None) => SubscriptionSource::Feed(catalog.feeds.find(feed)?.feed_id),
            (None, Some(domain)) => {
                let domain_id = catalog.domains.find(domain)?.space_id;
                same_domain(domain_id, space_id, "Subscription source")?;
                SubscriptionSource::Domain(domain_id)
            }
            _ => {
                let reason = "a Subscription needs exactly one of feed and domain";
                return Err(Refusal::NotAllowed(reason.into()));
            }
        };
        ensure(
            new.delivery_delay_ns.is_none_or(|delay| delay > 0),
            "the delivery delay must be positive",
        )?;
        ensure(
            new.exhausted_policy
                .is_none_or(|policy| policy.max_delivery_attempts > 0),
            "max_delivery_attempts must be at least 1",
        )?;
        let subscription = Subscription {
            subscription_id: self.id,
            name: new.name,
            space_id,
            source,
            start: new.start,
            delivery_delay_ns: new.delivery_delay_ns,
            exhausted_policy: new.exhausted_policy,
            stage: "declared",
            status: Status::Active,
            created_at_ns: self.now_ns,
            revision: catalog.revision + 1,
        };
        Ok(done(
            "declared",
            catalog.subscriptions.insert(subscription)?,
        ))
    }

    pub(super) fn define_store(
        &mut self,
        name: &str,
        feed: Option<&str>,
        named_keys: Vec<NamedKey>,
    ) -> Result {
        check_named_keys(&named_keys)?;
        let catalog = &mut self.state.catalog;
        catalog.stores.require_free(name)?;
        let space_id = catalog.owning_domain(name)?;
        let mut extractors = named_keys.iter().map(|key| key.extractor.as_ref());
        let source = match feed {
            None => {
                ensure(
                    extractors.all(|field| field.is_none()),
                    "named-key extractors apply only to feed-sourced StateStores",
                )?;
                StoreSource::Manual
            }
            Some(feed) => {
                ensure(
                    extractors.clone().all(|field| field.is_some()),
                    "feed-sourced named keys require an extractor",
                )?;
                extractors.flatten().try_for_each(Field::check)?;
                let feed_id = catalog.feeds.find(feed)?.feed_id;
                StoreSource::Feed { feed_id }
            }
        };
        let store = Store {
            store_id: self.id,
            name: name.to_owned(),
            space_id,
            source,
            named_keys,
            stage: StoreStage::Declared,
            created_at_ns: self.now_ns,
        };
        Ok(done("declared", catalog.stores.insert(store)?))
    }

    pub(super) fn define_index(&mut self, new: NewIndex) -> Result {
        ensure(
            (1..=MAX_TUPLE_PARTS).contains(&new.fields.len()),
            format!("an Index needs between 1 and {MAX_TUPLE_PARTS} fields"),
        )?;
        new.fields.iter().try_for_each(Field::check)?;
        let catalog = &mut self.state.catalog;
        catalog.indexes.require_free(&new.name)?;
        let space_id = catalog.owning_domain(&new.name)?;
        let feed = catalog.feeds.find(&new.feed)?;
        same_domain(feed.space_id, space_id, "Index source Feed")?;
        let index = Index {
            index_id: self.id,
            name: new.name,
            space_id,
            feed_id: feed.feed_id,
            fields: new.fields,
            unique: new.unique,
            collation: new.collation,
            consistency: new.consistency,
            applied_cursor: None,
            stage: IndexStage::Declared,
            created_at_ns: self.now_ns,
        };
        Ok(done("declared", catalog.indexes.insert(index)?))
    }

    pub(super) fn rebuild_index(&mut self, name: &str) -> Result {
        let index = self.catalog().indexes.find_mut(name)?;
        index.begin_rebuild();
        Ok(done("rebuilding", index))
    }

    pub(super) fn rebuild_indexes_in(&mut self, domain: &str) -> Result {
        let catalog = self.catalog();
        let space_id = catalog.domains.find(domain)?.space_id;
        let indexes = catalog
            .indexes
            .iter_mut()
            .filter(|index| index.space_id == space_id);
        let rebuilt: Vec<_> = indexes
            .filter_map(|index| index.begin_rebuild().then(|| index.name.clone()))
            .collect();
        let message = format!("rebuilding {} Index(es) in Domain {domain}", rebuilt.len());
        Ok((message, json!({ "rebuilt": rebuilt })))
    }
}

fn check_named_keys(keys: &[NamedKey]) -> Result<()> {
    ensure(
        keys.len() <= MAX_NAMED_KEYS,
        format!("a StateStore has at most {MAX_NAMED_KEYS} named keys"),
    )?;
    let mut seen = BTreeSet::new();
    for NamedKey { name, .. } in keys {
        check_key_name(name)?;
        if !seen.insert(name) {
            return Err(Refusal::AlreadyExists(format!("named key {name}")));
        }
    }
    Ok(())
}

impl Writer {
    pub fn require_session(&self, epoch: u64) -> Result<()> {
        let current = self.session_epoch;
        let reason = if !self.session_active {
            format!("Writer {} has no active session", self.name)
        } else if epoch != current {
            format!("stale Writer session epoch: current={current}, supplied={epoch}")
        } else {
            return Ok(());
        };
        Err(Refusal::NotAllowed(reason))
    }
}

impl Start {
    /// Only a cursor pins a Reader, and nothing checks it until a fetch.
    fn mark(&self) -> Option<Mark> {
        match self {
            Self::Cursor(cursor) => Some(Mark {
                cursor: cursor.clone(),
                next: None,
                ranges_begun: 0,
            }),
            _ => None,
        }
    }
}

impl Field {
    pub(super) fn check(&self) -> Result<()> {
        let fits = |text: &String| (1..=MAX_FIELD_NAME_BYTES).contains(&text.len());
        let valid = match self {
            Self::Key => true,
            Self::Metadata { name } => fits(name),
            Self::Projection {
                extractor, field, ..
            } => fits(extractor) && fits(field),
        };
        ensure(
            valid,
            format!("a field's name, extractor and path must be 1 to {MAX_FIELD_NAME_BYTES} bytes"),
        )
    }

    /// A Pipe, unlike an Index, refuses an extractor that cannot be evaluated.
    pub(super) fn check_for_pipe(&self) -> Result<()> {
        if let Self::Projection {
            extractor, version, ..
        } = self
        {
            ensure(
                extractor == "json" && *version == 1,
                "a Pipe's fields accept KEY, METADATA or JSON",
            )?;
        }
        self.check()
    }
}

impl Index {
    /// Starts the next generation, unless one is being built already.
    fn begin_rebuild(&mut self) -> bool {
        let generation = match self.stage {
            IndexStage::Building { .. } => return false,
            IndexStage::Declared => 1,
            IndexStage::Active { generation } => generation + 1,
        };
        self.stage = IndexStage::Building { generation };
        self.applied_cursor = None;
        true
    }
}
