//! What a sync did, and what it leaves to a person.

use std::fmt;
use std::sync::Arc;

use crate::Place;
use crate::model::Version;

/// The outcome of a sync. Its `Display` is the text for a person.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// What was added to the contract, or would be.
    pub added: Vec<Note>,
    /// What a person should look at in those additions, and what upstream has that cannot be added.
    pub follow_ups: Vec<Note>,
    /// Where the two sides differ and the contract does not say why. These come up in every sync
    /// until they are settled.
    pub differences: Vec<Note>,
    /// What upstream's file has added, changed or removed since a person last accepted it.
    pub drift: Vec<Note>,
    /// Whether this sync accepted that.
    pub accepted: bool,
    /// The samples and scenarios that are drafted for new operations.
    pub drafts: Vec<Arc<str>>,
    /// The contract's version before and after, if it changes.
    pub version: Option<(Version, Version)>,
    /// The files that change.
    pub files: Vec<Arc<str>>,
    /// Whether they were written.
    pub written: bool,
}

/// One line of a report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// What it is about, such as `reader.fetch request.limit`.
    pub subject: String,
    /// What there is to say.
    pub text: String,
    /// The place in upstream's file, or for a difference the one in the contract before the sync.
    pub place: Place,
}

impl Note {
    pub(super) fn new(subject: impl Into<String>, text: impl Into<String>, place: &Place) -> Self {
        Self {
            subject: subject.into(),
            text: text.into(),
            place: place.clone(),
        }
    }
}

impl Report {
    /// Whether the contract already agreed with upstream, or says why not, and upstream has not moved.
    pub fn is_clean(&self) -> bool {
        self.files.is_empty() && self.differences.is_empty() && self.drift.is_empty()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [added, changed] = if self.written {
            ["Added", "Changed"]
        } else {
            ["To add", "To change"]
        };
        let drift = match self.accepted {
            true => "Accepted from upstream",
            false => {
                "Changed upstream since it was last accepted; see to each, then sync with --accept"
            }
        };
        let sections = [
            (added, &self.added),
            ("Needs a person", &self.follow_ups),
            (
                "Differs from upstream; follow upstream, or record why not in \"disagreement\" or \"upstream_ignores\"",
                &self.differences,
            ),
            (drift, &self.drift),
        ];
        for (heading, notes) in sections.into_iter().filter(|(_, notes)| !notes.is_empty()) {
            writeln!(f, "{heading}:")?;
            for Note {
                subject,
                text,
                place,
            } in notes
            {
                writeln!(f, "  {}: {text} ({place})", subject.escape_debug())?;
            }
            writeln!(f)?;
        }
        if !self.drafts.is_empty() {
            let drafted = if self.written { "Drafted" } else { "To draft" };
            writeln!(
                f,
                "{drafted}, with made-up values: {}",
                self.drafts.join(", ")
            )?;
        }
        if let Some((before, after)) = &self.version {
            writeln!(f, "Version: {before} -> {after}")?;
        }
        match (&self.files[..], self.is_clean()) {
            ([], true) => writeln!(f, "The contract is up to date."),
            ([], false) => writeln!(f, "There is nothing to add."),
            (files, _) => writeln!(f, "{changed}: {}", files.join(", ")),
        }
    }
}
