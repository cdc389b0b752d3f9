//! What is set on a Domain or a Feed: history policies, schemas and legal holds.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::commit::Done;
use super::*;
use crate::server::limits::MAX_CUSTOM_FORMAT_BYTES;

type Result<T = Done> = std::result::Result<T, Refusal>;

pub(crate) const FORMATS: [&str; 6] = ["json", "jsonschema", "avro", "protobuf", "text", "bytes"];

#[derive(Clone, Debug)]
pub(crate) struct Assignment<T> {
    scope_kind: &'static str,
    pub(super) name: String,
    updated_at_ns: i64,
    pub(super) value: T,
}

/// What can be set on a scope.
pub(super) trait Setting: Serialize + Sized {
    /// Its field in an assignment.
    const FIELD: &'static str;
    const LABEL: &'static str;

    fn check(&self) -> Result<()>;
    fn assignments(catalog: &mut Catalog) -> &mut BTreeMap<Uuid, Assignment<Self>>;
}

impl Change<'_> {
    /// Replaces the target's whole setting.
    pub(super) fn assign<T: Setting>(&mut self, scope: &Scope, value: T) -> Result {
        value.check()?;
        let target_id = self.state.catalog.target(scope)?;
        let assignment = Assignment {
            scope_kind: scope.kind(),
            name: scope.name().to_owned(),
            updated_at_ns: self.now_ns,
            value,
        };
        let data = assignment.show(target_id);
        T::assignments(self.catalog()).insert(target_id, assignment);
        Ok((format!("set the {}", describe::<T>(scope)), data))
    }

    pub(super) fn clear<T: Setting>(&mut self, scope: &Scope) -> Result {
        let target_id = self.state.catalog.target(scope)?;
        let removed = T::assignments(self.catalog()).remove(&target_id);
        removed.ok_or_else(|| Refusal::NotFound(describe::<T>(scope)))?;
        let data = json!({ "scope_kind": scope.kind(), "name": scope.name() });
        Ok((format!("cleared the {}", describe::<T>(scope)), data))
    }

    pub(super) fn set_legal_hold(&mut self, feed: &str, reason: Option<String>) -> Result {
        let hold = LegalHold {
            feed_id: self.state.catalog.feeds.find(feed)?.feed_id,
            name: feed.to_owned(),
            reason,
            set_at_ns: self.now_ns,
        };
        let data = json!(hold);
        self.catalog().legal_holds.insert(hold.feed_id, hold);
        Ok((format!("set a legal hold on Feed {feed}"), data))
    }

    pub(super) fn drop_legal_hold(&mut self, feed: &str) -> Result {
        let catalog = self.catalog();
        let hold = catalog
            .legal_holds
            .remove(&catalog.feeds.find(feed)?.feed_id);
        let hold = hold.ok_or_else(|| Refusal::NotFound(format!("legal hold on Feed {feed}")))?;
        Ok((
            format!("dropped the legal hold on Feed {feed}"),
            json!(hold),
        ))
    }
}

fn describe<T: Setting>(scope: &Scope) -> String {
    format!("{} on {} {}", T::LABEL, scope.kind(), scope.name())
}

pub(super) fn show_all<T: Setting>(assignments: &BTreeMap<Uuid, Assignment<T>>) -> Value {
    assignments
        .iter()
        .map(|(id, each)| each.show(*id))
        .collect()
}

pub(super) fn setting<T>(
    assignments: &BTreeMap<Uuid, Assignment<T>>,
    target_id: Uuid,
) -> Option<&T> {
    assignments.get(&target_id).map(|each| &each.value)
}

impl<T> Assignment<T> {
    fn show(&self, target_id: Uuid) -> Value
    where
        T: Setting,
    {
        json!({
            "scope_kind": self.scope_kind,
            "target_id": target_id,
            "name": self.name,
            "updated_at_ns": self.updated_at_ns,
            T::FIELD: self.value,
        })
    }
}

impl Catalog {
    fn target(&self, scope: &Scope) -> Result<Uuid> {
        match scope {
            Scope::Domain(name) => Ok(self.domains.find(name)?.space_id),
            Scope::Feed(name) => Ok(self.feeds.find(name)?.feed_id),
        }
    }

    /// A Feed takes each field that it leaves unset from its own Domain.
    pub fn effective_history_policy(&self, feed: &Feed) -> HistoryPolicy {
        let policy = |id| {
            setting(&self.history_policies, id)
                .copied()
                .unwrap_or_default()
        };
        let (own, domain) = (policy(feed.feed_id), policy(feed.space_id));
        HistoryPolicy {
            tier_after_ns: own.tier_after_ns.or(domain.tier_after_ns),
            expire_after_ns: own.expire_after_ns.or(domain.expire_after_ns),
            max_retained_bytes: own.max_retained_bytes.or(domain.max_retained_bytes),
        }
    }

    pub(super) fn effective_schema(&self, feed: &Feed) -> Option<Schema> {
        let schema = |id| setting(&self.schemas, id).cloned().unwrap_or_default();
        let (own, domain) = (schema(feed.feed_id), schema(feed.space_id));
        let merged = Schema {
            key: own.key.or(domain.key),
            value: own.value.or(domain.value),
        };
        (merged != Schema::default()).then_some(merged)
    }
}

impl Setting for HistoryPolicy {
    const FIELD: &'static str = "policy";
    const LABEL: &'static str = "history policy";

    fn check(&self) -> Result<()> {
        ensure(
            *self != Self::default(),
            "a history policy must set at least one bound",
        )?;
        let ages = [self.tier_after_ns, self.expire_after_ns];
        ensure(
            ages.into_iter().flatten().all(|ns| ns > 0) && self.max_retained_bytes != Some(0),
            "a history policy's bounds must be positive",
        )
    }

    fn assignments(catalog: &mut Catalog) -> &mut BTreeMap<Uuid, Assignment<Self>> {
        &mut catalog.history_policies
    }
}

impl Setting for Schema {
    const FIELD: &'static str = "schema";
    const LABEL: &'static str = "schema";

    fn check(&self) -> Result<()> {
        ensure(
            *self != Self::default(),
            "a schema must declare a key or a value",
        )?;
        let is_custom = |name: &str| {
            let allowed = |c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '_' | '-');
            (1..=MAX_CUSTOM_FORMAT_BYTES).contains(&name.len()) && name.chars().all(allowed)
        };
        for SchemaSide { format, .. } in self.key.iter().chain(&self.value) {
            ensure(
                FORMATS.contains(&format.as_str())
                    || format.strip_prefix("custom.").is_some_and(is_custom),
                format!("unknown schema format {format}"),
            )?;
        }
        Ok(())
    }

    fn assignments(catalog: &mut Catalog) -> &mut BTreeMap<Uuid, Assignment<Self>> {
        &mut catalog.schemas
    }
}
