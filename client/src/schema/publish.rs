//! Publishes a type's schema on a Feed.

use futures_util::future::BoxFuture;

use super::{Compatibility, JsonSchema, Schema};
use crate::codec::Encoding;
use crate::feed::FeedRef;
use crate::{Error, ErrorKind, Feed, Result, wire};

const JSON_SCHEMA: &str = "jsonschema";
const ANY_JSON: &str = "json";

impl<K: 'static, V: JsonSchema + 'static> Feed<K, V> {
    /// Publishes the JSON Schema of `V` as the Feed's value schema, when awaited.
    ///
    /// If the Feed has a value schema, its own or its Domain's, the two must read
    /// each other's records; otherwise nothing changes and the error, of kind
    /// [`ErrorKind::Conflict`], names each offending field. See
    /// [`PublishSchema::require`] to ask for less. The key schema is kept.
    ///
    /// With the feature `registry`, it is also registered in the official SDKs' Schema Registry,
    /// under the mode of the row there.
    ///
    /// The server has no conditional write, so of two concurrent publishers the
    /// later wins unchecked. Cancelling leaves either the old schema or the new.
    pub fn publish_schema(&self) -> PublishSchema {
        PublishSchema {
            feed: self.target.clone(),
            side: wire::SchemaSide::new(JSON_SCHEMA)
                .with_subject(V::schema_name())
                .with_definition(super::to_text::<V>()),
            check: super::check_type::<V>,
            require: None,
            is_json: matches!(
                self.codecs().value().encoding(),
                Encoding::Json | Encoding::Unknown
            ),
        }
    }
}

/// The options of [`Feed::publish_schema`]. Await it to publish.
#[derive(Debug)]
#[must_use = "nothing is published until this is awaited"]
pub struct PublishSchema {
    feed: FeedRef,
    side: wire::SchemaSide,
    check: fn(&Schema) -> Compatibility,
    require: Option<Require>,
    is_json: bool,
}

/// What a schema must keep of the one that it replaces.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Require {
    /// Each type reads the other's records. The default.
    Full,
    /// The new type reads old records: upgrade the readers first.
    NewReadsOld,
    /// The old type reads new records: upgrade the writers first.
    OldReadsNew,
    /// Replace whatever is there.
    Nothing,
}

/// What [`Feed::publish_schema`] did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Published {
    /// The Feed had no value schema of its own.
    Created,
    /// The Feed already had this one.
    Unchanged,
    /// The Feed had another.
    Replaced,
}

impl PublishSchema {
    /// Sets what the new schema must keep of the old. For this one change, it also stands in for
    /// the mode of the Schema Registry.
    pub fn require(mut self, require: Require) -> Self {
        self.require = Some(require);
        self
    }

    async fn send(self) -> Result<Published> {
        if !self.is_json {
            let feed = &self.feed.name;
            return Err(Error::invalid(format!(
                "the codec of {feed} does not write JSON, so no JSON Schema describes it"
            )));
        }
        let described = self.feed.describe().await?;
        // The server replaces both sides at once. Starting from the Feed's own declaration
        // keeps its key side, and leaves one that it inherits inherited.
        let own = described.schema.unwrap_or_else(wire::RecordSchema::new);
        let outcome = match &own.value {
            Some(side) if *side == self.side => Published::Unchanged,
            Some(_) => Published::Replaced,
            None => Published::Created,
        };
        let inherited = described.effective_schema.and_then(|schema| schema.value);
        if let Some(current) = own.value.as_ref().or(inherited.as_ref())
            && outcome != Published::Unchanged
        {
            self.may_replace(current)?;
        }
        #[cfg(feature = "registry")]
        self.register().await?;
        if outcome == Published::Unchanged {
            return Ok(outcome);
        }
        let scope = wire::ScopeFeed::new(self.feed.name);
        let command = wire::CommandSetSchema::new(scope, own.with_value(self.side));
        self.feed.client.command(command).await?;
        Ok(outcome)
    }

    #[cfg(feature = "registry")]
    async fn register(&self) -> Result<()> {
        use super::registry::{Mode, SchemaType, Subject};

        let (registry, subject) = (
            self.feed.client.schema_registry(),
            Subject::message(&self.feed.name)?,
        );
        let definition = self.side.definition.as_deref().unwrap_or_default();
        let mut register = registry.register(&subject, SchemaType::Json, definition);
        register.judge_by = self.require.map(|require| match require {
            Require::Full => Mode::Full,
            Require::NewReadsOld => Mode::Backward,
            Require::OldReadsNew => Mode::Forward,
            Require::Nothing => Mode::None,
        });
        register.await.map(drop)
    }

    fn may_replace(&self, current: &wire::SchemaSide) -> Result<()> {
        let is_met = match self.require.unwrap_or(Require::Full) {
            Require::Full => Compatibility::is_full,
            Require::NewReadsOld => Compatibility::new_reads_old,
            Require::OldReadsNew => Compatibility::old_reads_new,
            Require::Nothing => return Ok(()),
        };
        let refuse = |why: String| {
            let feed = &self.feed.name;
            let message = format!(
                "the value schema of {feed} was not replaced (`require` can allow it): {why}"
            );
            Error::new(ErrorKind::Conflict, message)
        };
        let old = match (&*current.format, &current.definition) {
            (ANY_JSON, None) => return Ok(()),
            (JSON_SCHEMA | ANY_JSON, Some(definition)) => serde_json::from_str(definition)
                .map_err(|error| refuse(format!("it is not a JSON Schema: {error}")))?,
            (format, _) => {
                return Err(refuse(format!(
                    "it is `{format}`, with no JSON Schema to compare"
                )));
            }
        };
        let compatibility = (self.check)(&old);
        if is_met(&compatibility) {
            return Ok(());
        }
        Err(refuse(format!("it is incompatible\n{compatibility}")).with_source(compatibility))
    }
}

impl IntoFuture for PublishSchema {
    type Output = Result<Published>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.send())
    }
}
