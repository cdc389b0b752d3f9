//! How the name given to a Writer, Reader or consumer becomes a cluster-wide one.

use serde::de::IgnoredAny;

use super::{FeedRef, Start};
use crate::client::declare;
use crate::wire::{self, ResourceKind};
use crate::{Error, ErrorKind, Name, Result};

/// The name of a Writer, Reader or Subscription. Names are cluster-wide, so a short one is put
/// under its Feed's.
#[derive(Debug, Clone)]
pub(crate) struct ScopedName {
    pub given: String,
    pub is_exact: bool,
}

impl ScopedName {
    pub fn short(name: impl AsRef<str>) -> Self {
        Self {
            given: name.as_ref().to_owned(),
            is_exact: false,
        }
    }

    /// The whole name of the resource of this `kind`. A consumer also gives its `start`.
    ///
    /// A name that begins with the Feed's Domain is whole already, unless the resource exists
    /// under the Feed's name too, where 0.1.0 put it.
    pub async fn locate(
        &self,
        feed: &FeedRef,
        kind: ResourceKind,
        start: Option<&Start>,
    ) -> Result<Name> {
        let given = Name::new(&self.given)?;
        if self.is_exact {
            return Ok(given);
        }
        let scoped = Name::new(&format!("{}.{given}", feed.name))?;
        let may_be_whole = prefixes(&given).any(|prefix| is_under(&feed.name, prefix));
        if !may_be_whole && start != Some(&Start::Beginning) {
            return Ok(scoped);
        }
        match declare::describe::<IgnoredAny>(&feed.client, kind.clone(), &scoped).await {
            Ok(Some(_)) => return Ok(scoped),
            Ok(None) => {}
            // Such a key cannot create a consumer either, so nothing is replayed.
            Err(error) if error.is_unauthorized() && !may_be_whole => return Ok(scoped),
            Err(error) if error.is_unauthorized() => {
                return Err(error.with_context(format_args!(
                    "this key cannot tell whether the {kind:?} is {given} or {scoped}; \
                     give the whole name, with `exact_name()`"
                )));
            }
            Err(error) => return Err(error),
        }
        let Some(domain) = owning_domain(feed).await? else {
            return Ok(scoped);
        };
        if is_under(&given, domain) {
            return Ok(given);
        }
        if start == Some(&Start::Beginning) {
            let official = Name::new(&format!("{domain}.{given}"))?;
            refuse_replay(feed, &scoped, &official).await?;
        }
        Ok(scoped)
    }
}

/// Each name that `name` lies under, longest first.
fn prefixes(name: &Name) -> impl Iterator<Item = &str> {
    let name = name.as_str();
    name.rmatch_indices('.').map(|(dot, _)| &name[..dot])
}

pub(crate) fn is_under(name: &Name, parent: &str) -> bool {
    prefixes(name).any(|prefix| prefix == parent)
}

/// Domains nest, and the longest one owns the Feed.
async fn owning_domain(feed: &FeedRef) -> Result<Option<&str>> {
    for prefix in prefixes(&feed.name) {
        if !prefix.contains('.') {
            return Ok(Some(prefix));
        }
        let described = feed.client.find::<wire::DomainResource>(prefix).await;
        if described?.is_some() {
            return Ok(Some(prefix));
        }
    }
    Ok(None)
}

/// Fails if a consumer of `feed` has the name that the official SDKs give to ours.
async fn refuse_replay(feed: &FeedRef, ours: &Name, official: &Name) -> Result<()> {
    let (reader, subscription) = tokio::try_join!(
        feed.client.find::<wire::ReaderResource>(official),
        feed.client.find::<wire::SubscriptionResource>(official),
    )?;
    if reader.is_none() && subscription.is_none() {
        return Ok(());
    }
    let described = feed.describe().await?;
    let (kind, take_over) = match (reader, subscription) {
        (Some(reader), _) if reader.feed_id == described.feed_id => {
            ("Reader", format!("consumer(\"{official}\")"))
        }
        (_, Some(found)) if found.feed_id == Some(described.feed_id) => {
            ("Subscription", format!("member(\"{official}\")"))
        }
        (_, Some(found)) if found.domain_id == Some(described.space_id) => {
            ("Subscription", format!("subscription(\"{official}\")"))
        }
        _ => return Ok(()),
    };
    let message = format!(
        "the new consumer {ours} would read {} from its beginning, though the {kind} {official}, \
         as the official SDKs name it, already reads that Feed; use `{take_over}` to go on from \
         its position, or give the whole name \"{ours}\" to read everything again",
        feed.name
    );
    Err(Error::new(ErrorKind::Conflict, message))
}
