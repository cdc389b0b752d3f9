//! Decides whether a diff fails a build: which findings count, and which have been accepted.

use std::collections::HashMap;
use std::path::Path;

use super::{Compiles, Diff, Finding, Level, Works};
use crate::json::Node;
use crate::types::words;
use crate::{Mistakes, Place, Source};

words! {
    /// The findings that fail a build.
    FailOn {
        /// None do.
        Never = "never",
        /// An old program stops working.
        Wire = "wire",
        /// An old program stops compiling.
        Source = "source",
        /// Either of those.
        Breaking = "breaking",
        /// Those, and what a person must judge.
        Review = "review",
        /// Every change, of wording too.
        Any = "any",
    }
}

/// A finding that a person has accepted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Acceptance {
    /// The id of its rule.
    pub rule: String,
    /// Its subject.
    pub subject: String,
    /// What the report shows as `now`, so that a later change to the same item is not accepted too.
    pub now: Option<String>,
    /// Why it is accepted.
    pub reason: String,
    /// Where this is written.
    pub place: Place,
}

impl Acceptance {
    /// Reads a file of the form `{"format": 1, "accepted": [{"rule", "subject", "now", "reason"}]}`.
    pub fn load(path: impl AsRef<Path>) -> Result<Vec<Self>, Mistakes> {
        let source = Source::open(path.as_ref())?;
        let root = Node::parse(&source.path, &source.text)?;
        let mut mistakes = Mistakes::default();
        let file = mistakes.keys_among(
            &root,
            "a file of accepted findings",
            &["format", "accepted"],
        );
        let [format, list] =
            ["format", "accepted"].map(|key| mistakes.required(file.as_ref()?, key));
        if let Some(node) = format
            && node.plain().is_none_or(|format| *format != 1)
        {
            mistakes.expected::<()>(node, "the format 1");
        }
        let items = mistakes.items(list).iter();
        let accepted = items
            .filter_map(|node| Self::read(node, &mut mistakes))
            .collect();
        mistakes.or(accepted)
    }

    fn read(node: &Node, mistakes: &mut Mistakes) -> Option<Self> {
        let keys = mistakes.keys_among(
            node,
            "an accepted finding",
            &["rule", "subject", "now", "reason"],
        )?;
        let [rule, subject, reason] = ["rule", "subject", "reason"].map(|key| {
            let node = mistakes.required(&keys, key);
            mistakes.text(node)
        });
        let (now, place) = (mistakes.text(keys.get("now")), node.place.clone());
        let (rule, subject, reason) = (rule?, subject?, reason?);
        let ids = super::RULES.iter().map(|known| known.id);
        if !ids.clone().any(|id| id == rule) {
            mistakes.unknown(
                &place,
                ("rule", &rule),
                ids,
                "copy the id in brackets from the report",
            );
        }
        if reason.trim().is_empty() {
            mistakes.add(
                &place,
                "this gives no reason",
                "say why the change is acceptable",
            );
        }
        Some(Self {
            rule,
            subject,
            now,
            reason,
            place,
        })
    }
}

impl Diff {
    /// Marks the findings that `accepted` names, and gives the entries that name none.
    pub fn accept<'a>(&mut self, accepted: &'a [Acceptance]) -> Vec<&'a Acceptance> {
        let key = |entry: &'a Acceptance| {
            (
                entry.rule.as_str(),
                entry.subject.as_str(),
                entry.now.as_deref(),
            )
        };
        let indexes: HashMap<_, usize> = accepted.iter().map(key).zip(0..).collect();
        let mut used = vec![false; accepted.len()];
        for finding in self.findings.iter_mut().chain(&mut self.notes) {
            let index = indexes.get(&(
                finding.rule.id,
                finding.subject.as_str(),
                finding.after.as_deref(),
            ));
            if let Some(index) = index.copied() {
                finding.accepted = Some(accepted[index].reason.clone());
                used[index] = true;
            }
        }
        accepted
            .iter()
            .filter(|entry| !used[indexes[&key(entry)]])
            .collect()
    }

    /// Whether a finding of this kind has not been accepted.
    pub fn fails(&self, on: FailOn) -> bool {
        let counts = |finding: &Finding| match on {
            FailOn::Never => false,
            FailOn::Wire => finding.works == Works::No,
            FailOn::Source => finding.compiles == Compiles::No,
            FailOn::Breaking => finding.level() == Level::Break,
            FailOn::Review => finding.level() <= Level::Review,
            FailOn::Any => true,
        };
        self.all()
            .any(|finding| finding.accepted.is_none() && counts(finding))
    }
}
