use std::fmt;

/// What a change of schema does to readers, in each direction.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Compatibility {
    /// What the new type meets in old records.
    pub backward: Vec<Finding>,
    /// What the old type meets in new records.
    pub forward: Vec<Finding>,
}

impl Compatibility {
    /// Whether old records can be read by the new type.
    pub fn new_reads_old(&self) -> bool {
        !self.backward.iter().any(Finding::is_failure)
    }

    /// Whether new records can be read by the old type.
    pub fn old_reads_new(&self) -> bool {
        !self.forward.iter().any(Finding::is_failure)
    }

    /// Whether both hold, so that writers and readers can be upgraded in any order.
    pub fn is_full(&self) -> bool {
        self.new_reads_old() && self.old_reads_new()
    }
}

impl fmt::Display for Compatibility {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = |reads| if reads { "yes" } else { "no" };
        write!(
            f,
            "the new type reads old records: {}",
            verdict(self.new_reads_old())
        )?;
        self.backward
            .iter()
            .try_for_each(|finding| write!(f, "\n  {finding}"))?;
        write!(
            f,
            "\nthe old type reads new records: {}",
            verdict(self.old_reads_new())
        )?;
        self.forward
            .iter()
            .try_for_each(|finding| write!(f, "\n  {finding}"))
    }
}

impl std::error::Error for Compatibility {}

/// One place where what is written differs from what is read.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The field, from the record `$` down: `.name` is a field, `[]` any item,
    /// `[1]` a tuple's part, `.*` any value of a map and `(card)` a variant.
    pub path: String,
    /// What it means for the reader.
    pub kind: FindingKind,
    /// The difference, in words.
    pub reason: String,
    /// The record is read, though with another value.
    alters: bool,
    /// The fields or their kinds differ, so that no value of the place can pass.
    pub(crate) is_structural: bool,
}

/// What a [`Finding`] means for the reader.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FindingKind {
    /// Some record cannot be read, or not with the value that was written.
    Breaks,
    /// The check cannot tell, which counts as a failure.
    Undecided,
    /// The record is read without this field. Not a failure, but a renamed
    /// optional field shows only as this.
    Ignored,
}

impl Finding {
    pub(super) fn new(kind: FindingKind, reason: impl Into<String>) -> Self {
        Self {
            path: String::new(),
            kind,
            reason: reason.into(),
            alters: false,
            is_structural: false,
        }
    }

    pub(super) fn breaks(reason: impl Into<String>) -> Self {
        Self::new(FindingKind::Breaks, reason)
    }

    pub(super) fn structural_if(self, is_structural: bool) -> Self {
        Self {
            is_structural,
            ..self
        }
    }

    pub(super) fn alters(reason: impl Into<String>) -> Self {
        Self {
            alters: true,
            ..Self::breaks(reason)
        }
    }

    /// Whether serde may go on to the next case of an untagged enum.
    pub(super) fn fails_to_deserialize(&self) -> bool {
        self.is_failure() && !self.alters
    }

    pub(super) fn undecided(reason: impl Into<String>) -> Self {
        Self::new(FindingKind::Undecided, reason)
    }

    /// The same, seen from one step further out.
    pub(super) fn under(mut self, step: &str) -> Self {
        self.path.insert_str(0, step);
        self
    }

    /// Whether this makes the direction incompatible.
    pub fn is_failure(&self) -> bool {
        self.kind != FindingKind::Ignored
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = match self.kind {
            FindingKind::Breaks => "",
            FindingKind::Undecided => "cannot judge: ",
            FindingKind::Ignored => "note: ",
        };
        write!(f, "{}: {prefix}{}", self.path, self.reason)
    }
}
