//! Creating a resource, or making sure that it exists as wanted.

use super::resource::Resource;
use crate::client::declare;
use crate::wire::{self, Command};
use crate::{Client, Error, ErrorKind, Name, Result};

/// A resource to [`create`](Self::create) or [`declare`](Self::declare), with the options of its
/// kind. Names are checked when either is called.
#[derive(Debug, Clone)]
#[must_use = "nothing is sent until `create` or `declare` is awaited"]
pub struct Declaration<D> {
    client: Client,
    name: String,
    pub(crate) definition: D,
}

/// What differs between kinds of resource. The module is private, so no other crate adds one.
pub trait Definition: Send + Sync {
    /// What the server answers with.
    type Resource: Resource;

    /// Whether declaring also makes a missing Domain.
    const MAKES_DOMAIN: bool = false;

    /// The command that creates it.
    fn command(&self, client: &Client, name: Name) -> impl Future<Output = Result<Command>> + Send;

    /// How `existing` is not what was asked for, as the rest of a sentence about it.
    fn difference(
        &self,
        _client: &Client,
        _existing: &Self::Resource,
    ) -> impl Future<Output = Result<Option<&'static str>>> + Send {
        async { Ok(None) }
    }

    /// What is left to do once it exists. It must be safe to repeat.
    fn finish(&self, _client: &Client, _name: &Name) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

impl<D> Declaration<D> {
    pub(crate) fn new(client: &Client, name: impl AsRef<str>, definition: D) -> Self {
        Self {
            client: client.clone(),
            name: name.as_ref().to_owned(),
            definition,
        }
    }

    pub(crate) fn edit(mut self, change: impl FnOnce(&mut D)) -> Self {
        change(&mut self.definition);
        self
    }
}

impl<D: Definition> Declaration<D> {
    /// Creates the resource, and fails if its name is taken.
    ///
    /// If cancelled, it may still be created; [`declare`](Self::declare) then completes it.
    pub async fn create(&self) -> Result<D::Resource> {
        let (client, name) = (&self.client, Name::new(&self.name)?);
        let command = self.definition.command(client, name.clone()).await?;
        let created = client.command_as(command).await?;
        self.definition.finish(client, &name).await?;
        Ok(created)
    }

    /// Creates the resource if it is missing. It is a [conflict](Error::is_conflict) if the name
    /// is bound to something else, or was dropped: the server never frees a name.
    ///
    /// It can be cancelled and called again.
    pub async fn declare(&self) -> Result<D::Resource> {
        let (client, name) = (&self.client, Name::new(&self.name)?);
        let kind = D::Resource::KIND;
        let resource = match declare::describe(client, kind.clone(), &name).await? {
            Some(existing) => existing,
            None => {
                let command = self.definition.command(client, name.clone()).await?;
                if D::MAKES_DOMAIN {
                    declare::create_or_describe_in_domain(client, kind.clone(), &name, command)
                        .await?
                } else {
                    declare::create_missing(client, kind.clone(), &name, command).await?
                }
            }
        };
        // Also after creating, since a rival may have been quicker.
        if let Some(difference) = self.definition.difference(client, &resource).await? {
            let message = format!("the {kind:?} {name} already exists, and {difference}");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        self.definition.finish(client, &name).await?;
        Ok(resource)
    }
}

/// The identity of the Feed called `name`, if it is live.
pub(crate) async fn feed_id(client: &Client, name: &str) -> Result<Option<uuid::Uuid>> {
    Ok(client
        .find::<wire::FeedResource>(name)
        .await?
        .map(|feed| feed.feed_id))
}

/// A duration as the catalog counts it. `what` names it in the error.
pub(crate) fn nanos(what: &str, duration: Option<std::time::Duration>) -> Result<Option<u64>> {
    let convert = |duration: std::time::Duration| match i64::try_from(duration.as_nanos()) {
        Ok(nanos @ 1..) => Ok(nanos.unsigned_abs()),
        _ => Err(Error::invalid(format!(
            "{what} must be above zero and below 292 years, not {duration:?}"
        ))),
    };
    duration.map(convert).transpose()
}
