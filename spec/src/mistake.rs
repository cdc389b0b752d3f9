//! Places in a contract's files, and what is wrong there.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// Where something is written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The file's path, as it was given.
    pub file: Arc<str>,
    /// The line, from 1.
    pub line: usize,
    /// The column in characters, from 1.
    pub column: usize,
    /// The bytes of the file that it covers. For a named item, from its key to the end of its value.
    pub span: Range<usize>,
}

impl Place {
    /// The start of a file.
    pub fn start_of(file: impl Into<Arc<str>>) -> Self {
        Self {
            file: file.into(),
            line: 1,
            column: 1,
            span: 0..0,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

/// One thing that is wrong with a contract.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    /// Where it is.
    pub place: Place,
    /// What is wrong.
    pub problem: String,
    /// What to do about it.
    pub fix: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}\n  fix: {}", self.place, self.problem, self.fix)
    }
}

/// All the mistakes of a contract, in the order of their places.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Mistakes(pub Vec<Mistake>);

/// After this many mistakes no more names are suggested, since each suggestion reads every name.
const MAX_SUGGESTIONS: usize = 100;

impl Mistakes {
    pub(crate) fn one(place: &Place, problem: impl Into<String>, fix: impl Into<String>) -> Self {
        let mut mistakes = Self::default();
        mistakes.add(place, problem, fix);
        mistakes
    }

    pub(crate) fn add(
        &mut self,
        place: &Place,
        problem: impl Into<String>,
        fix: impl Into<String>,
    ) {
        self.0.push(Mistake {
            place: place.clone(),
            problem: problem.into(),
            fix: fix.into(),
        });
    }

    /// Reports a `name` that is not among `known`. The fix is the nearest of those, or `otherwise`.
    pub(crate) fn unknown<'a>(
        &mut self,
        place: &Place,
        (kind, name): (&str, &str),
        known: impl IntoIterator<Item = &'a str>,
        otherwise: &str,
    ) {
        let wanted = name.to_lowercase();
        let worth_it = self.0.len() < MAX_SUGGESTIONS && name.len() <= 64;
        let nearest = (known.into_iter().take_while(|_| worth_it))
            .filter(|known| known.len() <= 64)
            .map(|known| (strsim::osa_distance(&wanted, &known.to_lowercase()), known))
            .filter(|(distance, _)| *distance <= name.len().div_ceil(4))
            .min();
        let fix = match nearest {
            Some((_, nearest)) => format!("did you mean {nearest:?}?"),
            None => otherwise.to_owned(),
        };
        self.add(place, format!("unknown {kind} {name:?}"), fix);
    }

    /// `value`, unless a mistake was found.
    pub(crate) fn or<T>(mut self, value: T) -> Result<T, Self> {
        if self.0.is_empty() {
            return Ok(value);
        }
        self.0.sort_by(|a, b| {
            let key = |m: &Mistake| (m.place.file.clone(), m.place.span.start);
            key(a).cmp(&key(b)).then_with(|| a.problem.cmp(&b.problem))
        });
        // An included field is checked with each struct that it is copied into.
        self.0.dedup();
        Err(self)
    }
}

impl fmt::Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, mistake) in self.0.iter().enumerate() {
            write!(f, "{}{mistake}", if index == 0 { "" } else { "\n" })?;
        }
        Ok(())
    }
}

/// The same as `Display`, because this is what `?` prints when it ends a build script.
impl fmt::Debug for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Mistakes {}
