//! Declaring, pausing and resuming Pipes.

use uuid::Uuid;

use super::commit::{Done, done};
use super::names::{check_key_name, same_domain};
use super::*;
use crate::server::limits::{MAX_WINDOW_BYTES, MAX_WINDOW_KEYS};

type Result<T = Done> = std::result::Result<T, Refusal>;

/// What `define_pipe` asks for.
#[derive(Debug, serde::Deserialize)]
pub(crate) struct NewPipe {
    pub(super) name: String,
    pub(super) subscription: String,
    operation: PipeOperation,
    output_feed: Option<String>,
    output_store: Option<String>,
    quarantine_feed: Option<String>,
    emit_feed: Option<String>,
}

/// Resolves the Feeds and the store that a Pipe names.
struct Targets<'a> {
    catalog: &'a Catalog,
    input: SubscriptionSource,
}

impl Change<'_> {
    pub(super) fn define_pipe(&mut self, mut new: NewPipe) -> Result {
        let catalog = &mut self.state.catalog;
        catalog.pipes.require_free(&new.name)?;
        let space_id = catalog.owning_domain(&new.name)?;
        let subscription = catalog.subscriptions.find(&new.subscription)?;
        same_domain(subscription.space_id, space_id, "Pipe Subscription")?;
        let targets = Targets {
            catalog,
            input: subscription.source,
        };
        let (output_feed_id, output_store_id) = targets.resolve(&mut new)?;
        let pipe = Pipe {
            pipe_id: self.id,
            name: new.name,
            space_id,
            subscription_id: subscription.subscription_id,
            operation: new.operation,
            output_feed_id,
            output_store_id,
            stage: PipeStage::Declared,
            status: Status::Active,
            created_at_ns: self.now_ns,
        };
        Ok(done("declared", catalog.pipes.insert(pipe)?))
    }

    pub(super) fn set_pipe_stage(&mut self, name: &str, stage: PipeStage) -> Result {
        let pipe = self.catalog().pipes.find_mut(name)?;
        pipe.stage = stage;
        let verb = match stage {
            PipeStage::Declared => "resumed",
            PipeStage::Paused => "paused",
        };
        Ok(done(verb, pipe))
    }
}

impl Targets<'_> {
    /// Returns the output Feed and the store, and fills in an enrich's quarantine Feed.
    fn resolve(&self, new: &mut NewPipe) -> Result<(Option<Uuid>, Option<Uuid>)> {
        let is_window = matches!(new.operation, PipeOperation::Window(_));
        ensure(
            is_window || new.emit_feed.is_none(),
            "only a window Pipe takes an emit Feed",
        )?;
        match &mut new.operation {
            PipeOperation::Forward => Ok((Some(self.feed(&new.output_feed, "output")?), None)),
            PipeOperation::Enrich(enrich) => {
                enrich.key.check_for_pipe()?;
                enrich.named.as_deref().map(check_key_name).transpose()?;
                let output = self.feed(&new.output_feed, "output")?;
                let store = self.store(&new.output_store)?;
                enrich.quarantine_feed_id = match enrich.on_miss {
                    OnMiss::Quarantine => Some(self.feed(&new.quarantine_feed, "quarantine")?),
                    _ => None,
                };
                ensure(
                    enrich.quarantine_feed_id.is_some() == new.quarantine_feed.is_some(),
                    "a quarantine Feed needs MISS QUARANTINE",
                )?;
                ensure(
                    enrich.quarantine_feed_id != Some(output),
                    "the quarantine Feed must differ from the output Feed",
                )?;
                Ok((Some(output), Some(store.store_id)))
            }
            PipeOperation::Window(window) => {
                window.check()?;
                let store = self.store(&new.output_store)?;
                let has = |name| {
                    store
                        .named_keys
                        .iter()
                        .any(|key| key.name == name && !key.unique)
                };
                ensure(
                    has("key") && has("pane"),
                    "a window's StateStore needs the non-unique named keys key and pane",
                )?;
                ensure(
                    new.output_feed.is_none() || new.emit_feed.is_some(),
                    "a window emits through EMIT TO FEED, not to an output Feed",
                )?;
                let closes = window.max_late_ns.is_some() || window.watermark_ns.is_some();
                ensure(
                    closes || new.emit_feed.is_none(),
                    "EMIT needs MAX_LATE or WATERMARK",
                )?;
                let emit = new
                    .emit_feed
                    .is_some()
                    .then(|| self.feed(&new.emit_feed, "emit"));
                Ok((emit.transpose()?, Some(store.store_id)))
            }
        }
    }

    fn feed(&self, name: &Option<String>, role: &str) -> Result<Uuid> {
        let role = format!("Pipe {role} Feed");
        let id = self.catalog.feeds.find(required(name, &role)?)?.feed_id;
        ensure(
            self.input != SubscriptionSource::Feed(id),
            format!("{role} must differ from its input Feed"),
        )?;
        Ok(id)
    }

    fn store(&self, name: &Option<String>) -> Result<&Store> {
        self.catalog.stores.find(required(name, "Pipe StateStore")?)
    }
}

fn required<'a>(name: &'a Option<String>, role: &str) -> Result<&'a str> {
    let missing = || Refusal::NotAllowed(format!("this operation requires a {role}"));
    name.as_deref().ok_or_else(missing)
}

impl Window {
    fn check(&self) -> Result<()> {
        self.key.check_for_pipe()?;
        if let Aggregation::Sum { value } | Aggregation::Average { value } = &self.aggregation {
            value.check_for_pipe()?;
        }
        let Self {
            max_late_ns,
            watermark_ns,
            grace_ns,
            expire_ns,
            ..
        } = *self;
        let durations = [
            Some(self.window_ns),
            max_late_ns,
            watermark_ns,
            grace_ns,
            expire_ns,
        ];
        let within =
            |limit: Option<u64>, max: usize| limit.is_none_or(|n| (1..=max as u64).contains(&n));
        ensure(
            durations.into_iter().flatten().all(|ns| ns > 0),
            "a window's durations must be positive",
        )?;
        ensure(
            max_late_ns.and(watermark_ns).is_none(),
            "MAX_LATE and WATERMARK exclude each other",
        )?;
        ensure(
            self.time == WindowTime::Event || max_late_ns.or(watermark_ns).is_none(),
            "an ingest-time window takes neither MAX_LATE nor WATERMARK",
        )?;
        ensure(
            grace_ns.is_none() || watermark_ns.is_some(),
            "GRACE needs WATERMARK",
        )?;
        ensure(
            expire_ns.is_none() || expire_ns > max_late_ns.max(grace_ns),
            "EXPIRE must exceed MAX_LATE and GRACE",
        )?;
        ensure(
            within(self.key_limit, MAX_WINDOW_KEYS),
            format!("LIMIT KEYS must be between 1 and {MAX_WINDOW_KEYS}"),
        )?;
        ensure(
            within(self.byte_limit, MAX_WINDOW_BYTES),
            format!("LIMIT BYTES must be between 1 and {MAX_WINDOW_BYTES}"),
        )
    }
}
