//! Lists the changes between two contracts, and says whom each one breaks.
//!
//! Finding a change and judging it are separate: `compare` states facts, [`RULES`] holds the
//! verdicts, and `judge` applies them to the directions in which the changed item travels.
//!
//! ```
//! use whitewater_spec::diff::{Bump, diff};
//!
//! let old = whitewater_spec::builtin()?;
//! let mut new = old.clone();
//! new.operations["health"].path = "/healthz".into();
//!
//! let changes = diff(&old, &new);
//! assert_eq!(changes.findings[0].rule.id, "path-changed");
//! assert_eq!(changes.bump(), Bump::Major);
//! # Ok::<(), whitewater_spec::Mistakes>(())
//! ```

mod bump;
mod compare;
mod gate;
mod judge;
mod reach;
mod reference;
mod report;
mod rules;

use std::sync::Arc;

pub use bump::Bump;
pub use gate::{Acceptance, FailOn};
pub use reach::MAX_OPERATIONS;
pub use reference::reference;
pub use report::Format;
pub use rules::{RULES, Rule};

use crate::types::words;
use crate::{Contract, Place};

/// Compares two contracts, in time and memory that grow linearly with their size, but for a bounded
/// search for replies that their errors class differently.
///
/// Their versions are not compared. When only one of the two is upstream's `endpoints.json`, what
/// that format cannot state (resend safety, limits, binary frames, strictness) is left out.
pub fn diff(old: &Contract, new: &Contract) -> Diff {
    let mut findings = judge::judge(compare::compare(old, new));
    findings.sort_by(|a, b| a.order().cmp(&b.order()));
    let notes = findings.split_off(findings.partition_point(|f| f.level() != Level::Note));
    Diff { findings, notes }
}

/// What changed from one contract to another.
#[derive(Clone, Debug)]
pub struct Diff {
    /// The changes of substance, the gravest first.
    pub findings: Vec<Finding>,
    /// Changes of wording or order, which are of no substance.
    pub notes: Vec<Finding>,
}

impl Diff {
    /// Whether a program built on the old contract stops working or stops compiling.
    pub fn breaks(&self) -> bool {
        self.count(Level::Break) > 0
    }

    /// How many changes there are of this level.
    pub fn count(&self, level: Level) -> usize {
        self.all().filter(|found| found.level() == level).count()
    }

    /// The findings and then the notes.
    pub fn all(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().chain(&self.notes)
    }

    /// The least change of version that the new contract needs.
    pub fn bump(&self) -> Bump {
        match self.all().map(Finding::level).min() {
            Some(Level::Break) => Bump::Major,
            Some(Level::Review | Level::Compatible) => Bump::Minor,
            Some(Level::Note) => Bump::Patch,
            None => Bump::None,
        }
    }
}

/// One change, with its verdicts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// The rule that it falls under.
    pub rule: &'static Rule,
    /// What changed, such as `Record.source` or `reader.fetch request.limit`.
    pub subject: String,
    /// Where it stands in the old contract, if it does.
    pub old_place: Option<Place>,
    /// Where it stands in the new contract, if it does.
    pub new_place: Option<Place>,
    /// What it was, where the rule does not say so itself.
    pub before: Option<String>,
    /// What it is now.
    pub after: Option<String>,
    /// The way it travels.
    pub direction: Direction,
    /// Whether a program built on the old contract still works against a new server.
    pub works: Works,
    /// Whether that program still compiles once its wire layer is regenerated.
    pub compiles: Compiles,
    /// What a program built on the new contract needs that an old server lacks.
    pub old_servers: Vec<&'static str>,
    /// The operations that it reaches, at most [`MAX_OPERATIONS`].
    pub operations: Vec<Arc<str>>,
    /// Whether it reaches more operations than those.
    pub more_operations: bool,
    /// The reason for which it is [accepted](Diff::accept), if it is.
    pub accepted: Option<String>,
}

impl Finding {
    /// The graver of its two verdicts.
    pub fn level(&self) -> Level {
        match (self.works, self.compiles) {
            (Works::No, _) | (_, Compiles::No) => Level::Break,
            (Works::Review, _) => Level::Review,
            _ if self.rule.is_note() => Level::Note,
            _ => Level::Compatible,
        }
    }

    /// Where it stands in the new contract, or else where it stood in the old one.
    pub fn place(&self) -> Option<&Place> {
        self.new_place.as_ref().or(self.old_place.as_ref())
    }

    /// Owes nothing to the order of the files, so that a report is the same however they are laid out.
    fn order(&self) -> impl Ord {
        let values = (&self.before, &self.after);
        (self.level(), &self.subject, self.rule.id, values)
    }
}

words! {
    /// How much a change matters, the gravest first.
    Level {
        /// An existing program stops working or stops compiling.
        Break = "breaking",
        /// Only a person can tell.
        Review = "review",
        /// No existing program is harmed.
        Compatible = "compatible",
        /// Wording or order.
        Note = "note",
    }
}

words! {
    /// Whether a program built on the old contract still works against a new server.
    Works {
        /// It does.
        Yes = "yes",
        /// The contract does not say.
        Review = "review",
        /// It does not.
        No = "no",
    }
}

words! {
    /// Whether a program still compiles once its wire layer is regenerated.
    Compiles {
        /// It does.
        Yes = "yes",
        /// It does, unless it calls the constructor of a type that it never sends, as a mock does.
        UnlessConstructed = "unless_constructed",
        /// It does not, if it uses the item.
        No = "no",
    }
}

words! {
    /// The way in which an item travels.
    Direction {
        /// To the server.
        Request = "request",
        /// From the server.
        Response = "response",
        /// Both ways.
        Both = "both",
        /// No operation that is in both contracts carries it.
        None = "none",
    }
}

impl Direction {
    fn of([sent, received]: [bool; 2]) -> Self {
        match (sent, received) {
            (true, true) => Self::Both,
            (true, false) => Self::Request,
            (false, true) => Self::Response,
            (false, false) => Self::None,
        }
    }

    /// Whether it is sent, and whether it is received.
    fn sides(self) -> [bool; 2] {
        [Self::Request, Self::Response].map(|side| self == side || self == Self::Both)
    }
}
