//! Renaming, dropping and erasing. Nothing cascades.

use uuid::Uuid;

use super::commit::{Done, done};
use super::names::{check_name, is_under};
use super::*;

type Result<T = Done> = std::result::Result<T, Refusal>;

impl Change<'_> {
    pub(super) fn rename(&mut self, kind: Kind, current: &str, new: &str) -> Result {
        check_name(new)?;
        let catalog = self.catalog();
        let new_domain = catalog.owning_domain(new);
        match kind {
            Kind::Domain => {
                ensure(
                    !catalog
                        .feeds
                        .iter()
                        .any(|feed| is_under(&feed.name, current)),
                    format!("Domain {current} has Feeds under it"),
                )?;
                rename(&mut catalog.domains, current, new)
            }
            Kind::Feed => {
                let feed = catalog.feeds.find(current)?;
                let space_id = new_domain?;
                let source = SubscriptionSource::Feed(feed.feed_id);
                let subscribed = catalog.subscriptions.iter().any(|it| it.source == source);
                ensure(
                    space_id == feed.space_id || !subscribed,
                    format!("Feed {current} has Subscriptions and cannot leave its Domain"),
                )?;
                catalog.feeds.rename(current, new)?;

                let revision = catalog.revision + 1;
                let feed = catalog.feeds.find_mut(new)?;
                if feed.space_id != space_id {
                    (feed.space_id, feed.revision) = (space_id, revision);
                }
                Ok(done("renamed", feed))
            }
            Kind::Subscription => {
                ensure(
                    catalog.subscriptions.find(current)?.space_id == new_domain?,
                    format!("Subscription {current} cannot leave its Domain"),
                )?;
                rename(&mut catalog.subscriptions, current, new)
            }
            Kind::Pipe => rename(&mut catalog.pipes, current, new),
            Kind::Index => rename(&mut catalog.indexes, current, new),
            Kind::StateStore => rename(&mut catalog.stores, current, new),
            Kind::Writer => rename(&mut catalog.writers, current, new),
            Kind::Reader => rename(&mut catalog.readers, current, new),
            Kind::Role => rename(&mut catalog.roles, current, new),
        }
    }

    pub(super) fn drop(&mut self, kind: Kind, name: &str) -> Result {
        let catalog = self.catalog();
        match kind {
            Kind::Domain => {
                let id = catalog.domains.find(name)?.space_id;
                let held = catalog.feeds.iter().any(|feed| feed.space_id == id)
                    || catalog.subscriptions.iter().any(|it| it.space_id == id);
                ensure(
                    !held,
                    format!("Domain {name} still has Feeds or Subscriptions"),
                )?;
                catalog.forget_settings(id);
                retire(&mut catalog.domains, name)
            }
            Kind::Feed => {
                let id = catalog.require_unheld(name)?;
                catalog.forget_settings(id);
                retire(&mut catalog.feeds, name)
            }
            Kind::Subscription => {
                let id = catalog.subscriptions.find(name)?.subscription_id;
                let held = catalog.pipes.iter().any(|pipe| pipe.subscription_id == id);
                ensure(!held, format!("Subscription {name} still feeds a Pipe"))?;
                retire(&mut catalog.subscriptions, name)
            }
            Kind::Role => {
                let id = catalog.roles.find(name)?.role_id;
                catalog.grants.retain(|_, grant| grant.role_id != id);
                retire(&mut catalog.roles, name)
            }
            Kind::Writer => retire(&mut catalog.writers, name),
            Kind::Reader => retire(&mut catalog.readers, name),
            Kind::Pipe => retire(&mut catalog.pipes, name),
            Kind::StateStore => retire(&mut catalog.stores, name),
            Kind::Index => Ok(done("dropped", &catalog.indexes.remove(name)?)),
        }
    }

    /// Drops a Feed and purges its records.
    pub(super) fn erase_feed(&mut self, name: &str) -> Result {
        let state = &mut *self.state;
        let id = state.catalog.require_unheld(name)?;
        state.catalog.forget_settings(id);
        if let Some(log) = state.logs.get_mut(id) {
            log.erase(&mut state.memory);
        }
        let feed = state.catalog.feeds.find_mut(name)?;
        feed.erased_at_ns = Some(self.now_ns);
        feed.mark_dropped();
        Ok(done("erased", feed))
    }
}

fn rename<T: Resource>(table: &mut Table<T>, current: &str, new: &str) -> Result {
    Ok(done("renamed", table.rename(current, new)?))
}

fn retire<T: Resource>(table: &mut Table<T>, name: &str) -> Result {
    let resource = table.find_mut(name)?;
    resource.mark_dropped();
    Ok(done("dropped", resource))
}

impl Catalog {
    /// The id of a Feed that nothing keeps from being dropped.
    fn require_unheld(&self, name: &str) -> Result<Uuid> {
        let feed = self.feeds.find(name)?;
        let id = feed.feed_id;
        ensure(
            !self.legal_holds.contains_key(&id),
            format!("Feed {name} is under a legal hold"),
        )?;
        let held = self.writers.iter().any(|writer| writer.feed_id == id)
            || self.readers.iter().any(|reader| reader.feed_id == id)
            || self
                .pipes
                .iter()
                .any(|pipe| pipe.output_feed_id == Some(id))
            || self.is_subscribed(feed);
        ensure(
            !held,
            format!("Feed {name} still has Writers, Readers, Subscriptions or Pipes"),
        )?;
        Ok(id)
    }

    fn is_subscribed(&self, feed: &Feed) -> bool {
        let sources = [
            SubscriptionSource::Feed(feed.feed_id),
            SubscriptionSource::Domain(feed.space_id),
        ];
        self.subscriptions
            .iter()
            .any(|it| sources.contains(&it.source))
    }

    fn forget_settings(&mut self, id: Uuid) {
        self.history_policies.remove(&id);
        self.schemas.remove(&id);
    }
}
