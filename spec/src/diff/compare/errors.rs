//! Compares errors: their classes, and the replies that are recognised as each.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::{Change, Comparer, Direction, Pair, Site, reordered};
use crate::model::{Contract, Dialect, ErrorDef};

impl Comparer<'_> {
    pub(super) fn errors(&mut self, whole: &Site) {
        let (old, new) = (self.old, self.new);
        let parent = self.part(&whole.named("errors"), Direction::Response);
        for (site, pair) in self.cases(&parent, [old.errors.values(), new.errors.values()]) {
            let site = self.part(&site, Direction::Response);
            self.errors.insert(&pair.latest().name, site.scope);
            match pair {
                Pair::Added(new) => _ = self.found(&site, Change::ErrorAdded).after(new.class),
                Pair::Removed(old) => _ = self.found(&site, Change::ErrorRemoved).before(old.class),
                Pair::Kept(old, new) => self.error(&site, old, new),
            }
        }
        let [before, after] =
            [old, new].map(|contract| Vec::from_iter(contract.errors.keys().map(String::as_str)));
        if self.same_dialect
            && new.dialect == Dialect::Contract
            && reordered(&before, &after).is_some()
        {
            self.found(&parent, Change::ErrorsReordered);
        }
    }

    fn error(&mut self, site: &Site, old: &ErrorDef, new: &ErrorDef) {
        self.differ(site, Change::ErrorClassChanged, old.class, new.class);
        if self.same_dialect {
            let scope = |error: &ErrorDef| {
                if error.per_node {
                    "one node"
                } else {
                    "every node"
                }
            };
            self.differ(site, Change::ErrorScopeChanged, scope(old), scope(new));
        }
        self.deprecation(site, &old.deprecated, &new.deprecated);
        let (before, after) = (Forms::of(old, self.new), Forms::of(new, self.old));
        let (lost, gained) = (before.beyond(&after), after.beyond(&before));
        let change = match (&lost, &gained) {
            (Some(_), Some(_)) => Some(Change::ErrorMatchChanged),
            (Some(_), None) => Some(Change::ErrorMatchRemoved),
            (None, Some(_)) => Some(Change::ErrorMatchAdded),
            (None, None) => None,
        };
        if let Some(change) = change {
            self.found(site, change).values(lost, gained);
        }
        let disagreements = [old.disagreement.as_ref(), new.disagreement.as_ref()];
        self.wording(site, [[Some(&old.doc), Some(&new.doc)], disagreements]);
    }
}

/// The replies that an error's rules match, however they are grouped into rules: for each code and
/// text, and then for each operation pattern, the statuses.
struct Forms<'a>(HashMap<Discriminant<'a>, HashMap<&'a str, Rc<Statuses>>>);

/// A rule's code, text and ascending numbers.
type Discriminant<'a> = (Option<&'a str>, Option<&'a str>, &'a [String]);

type Statuses = BTreeSet<u16>;

const ANY_OPERATION: &str = "*";

/// How many of the forms that came or went a finding spells out.
const MAX_SHOWN: usize = 5;

impl<'a> Forms<'a> {
    /// Leaves out the operations that the `other` contract lacks, which are reported as such.
    fn of(error: &'a ErrorDef, other: &Contract) -> Self {
        let mut forms: HashMap<_, HashMap<_, Rc<Statuses>>> = HashMap::new();
        for rule in &error.rules {
            let statuses = Rc::new(Statuses::from_iter(rule.statuses.iter().copied()));
            let patterns = rule.operations.iter().map(|pattern| pattern.text.as_str());
            let patterns =
                patterns.filter(|id| id.ends_with('*') || other.operations.contains_key(*id));
            let by_operation = forms
                .entry((
                    rule.code.as_deref(),
                    rule.text.as_deref(),
                    &rule.ascending[..],
                ))
                .or_default();
            for pattern in patterns.chain(rule.operations.is_empty().then_some(ANY_OPERATION)) {
                (by_operation.entry(pattern))
                    .and_modify(|known| Rc::make_mut(known).extend(statuses.iter()))
                    .or_insert_with(|| statuses.clone());
            }
        }
        Self(forms)
    }

    /// Describes what these match and the `other` do not.
    fn beyond(&self, other: &Self) -> Option<String> {
        let mut extra = BTreeSet::new();
        for (parts, by_operation) in &self.0 {
            let theirs = other.0.get(parts);
            for (&pattern, statuses) in by_operation {
                let covering = [pattern, ANY_OPERATION].map(|pattern| theirs?.get(pattern));
                let is_covered = |status| {
                    covering
                        .iter()
                        .flatten()
                        .any(|known| known.contains(status))
                };
                let status = statuses.iter().find(|status| !is_covered(status));
                extra.extend(status.map(|status| (status, pattern, parts)));
            }
        }
        let shown =
            extra
                .iter()
                .take(MAX_SHOWN)
                .map(|(status, pattern, (code, text, ascending))| {
                    let mut words = vec![status.to_string()];
                    words.extend(code.map(|code| format!("code {code:?}")));
                    words.extend(text.map(|text| format!("text {text:?}")));
                    words.extend(
                        (!ascending.is_empty()).then(|| format!("ascending {ascending:?}")),
                    );
                    words.extend((*pattern != ANY_OPERATION).then(|| format!("on {pattern}")));
                    words.join(" ")
                });
        let more = (extra.len() > MAX_SHOWN).then(|| format!("{} more", extra.len() - MAX_SHOWN));
        (!extra.is_empty()).then(|| Vec::from_iter(shown.chain(more)).join("; "))
    }
}
