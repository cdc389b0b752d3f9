//! Creating a Pipe of any kind.

use super::{Field, Pipe, PipeSource};
use crate::client::declaration::{Declaration, Definition, feed_id};
use crate::client::parse_name;
use crate::state::field_check::{self, Purpose};
use crate::wire::{self, Command, CommandDefinePipe, PipeOperation};
use crate::{Client, Error, ErrorKind, Name, Result};

/// The definition of a Pipe that is a [`Forward`], an [`Enrich`](super::Enrich) or a
/// [`Window`](super::Window). It runs as soon as it exists.
///
/// The Feeds that it writes must exist. Declaring a Pipe that exists checks all of its definition.
/// A field that the server could not extract or sum is refused.
#[derive(Debug, Clone)]
pub struct NewPipe<K> {
    source: PipeSource,
    pub(super) kind: K,
}

/// What differs between kinds of Pipe. The module is private, so no other crate adds one.
pub trait Kind: Send + Sync {
    /// The command, checked as far as can be without the server.
    fn define(&self, pipe: Name, subscription: Name) -> Result<CommandDefinePipe>;

    /// The fields that it takes from each record.
    fn fields(&self) -> Vec<(Field, Purpose)> {
        Vec::new()
    }

    /// Checks or makes what a new Pipe needs beside its Subscription.
    fn prepare(
        &self,
        _source: &PipeSource,
        _define: &CommandDefinePipe,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// A Pipe that copies each record, from [`PipeSource::forward`].
#[derive(Debug, Clone)]
pub struct Forward {
    output: String,
}

impl Kind for Forward {
    fn define(&self, pipe: Name, subscription: Name) -> Result<CommandDefinePipe> {
        let define = CommandDefinePipe::new(pipe, subscription, PipeOperation::Forward);
        Ok(define.with_output_feed(parse_name(&self.output)?))
    }
}

impl PipeSource {
    /// Copies each record to the Feed `output`, with its key, payload, metadata and event time.
    pub fn forward(self, output: impl AsRef<str>) -> Declaration<NewPipe<Forward>> {
        self.with_kind(Forward {
            output: output.as_ref().to_owned(),
        })
    }

    pub(super) fn with_kind<K>(self, kind: K) -> Declaration<NewPipe<K>> {
        let Pipe { client, name } = self.pipe.clone();
        Declaration::new(&client, name, NewPipe { source: self, kind })
    }
}

impl<K: Kind> Definition for NewPipe<K> {
    type Resource = wire::PipeResource;

    async fn command(&self, client: &Client, name: Name) -> Result<Command> {
        let define = self.kind.define(name, self.source.subscription()?)?;
        // Whatever can be refused comes before anything is created, since names are never freed.
        crate::runtime::Operation::validate(&wire::AdminCommands::new(vec![
            define.clone().into(),
        ]))?;
        for feed in [
            &define.output_feed,
            &define.emit_feed,
            &define.quarantine_feed,
        ]
        .into_iter()
        .flatten()
        {
            client.describe::<wire::FeedResource>(feed).await?;
        }
        let (feed, fields) = (self.source.feed()?, self.kind.fields());
        field_check::check_new(feed.as_ref(), &self.source.record, &fields).await?;
        self.kind.prepare(&self.source, &define).await?;
        self.source.prepare().await?;
        Ok(define.into())
    }

    async fn difference(
        &self,
        client: &Client,
        existing: &Self::Resource,
    ) -> Result<Option<&'static str>> {
        for (field, purpose) in self.kind.fields() {
            field_check::check_type(&field, purpose, &self.source.record)?;
        }
        let mut wanted = self
            .kind
            .define(existing.name.clone(), self.source.subscription()?)?;
        if let (PipeOperation::Enrich(enrich), Some(feed)) =
            (&mut wanted.operation, &wanted.quarantine_feed)
        {
            enrich.quarantine_feed_id = feed_id(client, feed.as_str()).await?;
        }
        if wanted.operation != existing.operation {
            return Ok(Some("has another operation; drop it to change that"));
        }
        let source = client
            .find::<wire::SubscriptionResource>(&wanted.subscription)
            .await?;
        if source.map(|source| source.subscription_id) != Some(existing.subscription_id) {
            return Ok(Some("consumes something else"));
        }
        let same_output = match wanted.output_feed.or(wanted.emit_feed) {
            Some(feed) => feed_id(client, feed.as_str())
                .await?
                .is_some_and(|id| Some(id) == existing.output_feed_id),
            None => existing.output_feed_id.is_none(),
        };
        if !same_output {
            return Ok(Some("writes elsewhere"));
        }
        let store = match wanted.output_store {
            Some(store) => client.find::<wire::StateStoreResource>(store).await?,
            None => None,
        };
        Ok(
            (store.map(|store| store.store_id) != existing.output_store_id)
                .then_some("uses another StateStore"),
        )
    }
}

/// Fails if another Pipe `uses` the resource called `name`. A key that may not list Pipes cannot
/// know, and is let through.
pub(super) async fn refuse_sharing(
    pipe: &Pipe,
    name: &Name,
    uses: impl Fn(&wire::PipeResource) -> bool,
) -> Result<()> {
    let pipes = match pipe.client.pipes().await {
        Err(error) if error.is_unauthorized() => return Ok(()),
        other => other?,
    };
    match pipes
        .iter()
        .find(|other| other.name != pipe.name && uses(other))
    {
        Some(other) => Err(Error::new(
            ErrorKind::Conflict,
            format!(
                "the Pipe {} already uses {name}, and {} needs one of its own",
                other.name, pipe.name
            ),
        )),
        None => Ok(()),
    }
}
