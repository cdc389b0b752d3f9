//! Names and classifies an error reply by the rules of a contract.

/// What an error reply says about the request, and so what a client may do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorClass {
    /// Not applied, and sending it again will not help.
    Refused,
    /// The API key is missing, unknown or lacks the right.
    Unauthorized,
    /// It contradicts what the server already holds. Final.
    Conflict,
    /// It lost a race, or its data moved. Not applied; try again.
    Contended,
    /// Another member holds the lease.
    LeaseConflict,
    /// A newer session has replaced this one.
    StaleSession,
    /// The position is no longer in the Feed's history.
    HistoryLost,
    /// The server cannot serve it now. Not applied; try again.
    Unavailable,
    /// It may have been applied. Try again only if it is safe to resend.
    Ambiguous,
}

/// The `ErrorCode` enum of a generated module.
pub trait Code: PartialEq + Sized {
    /// The name of the contract that defines these errors.
    const CONTRACT: &str;

    /// The error that has this name in the contract.
    fn named(name: &str) -> Option<Self>;

    /// The value for a code that the contract does not know.
    fn unknown(code: String) -> Self;
}

/// The verdict on an error reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Classified {
    /// The contract's name for the error, if a rule matched.
    pub name: Option<&'static str>,
    /// The contract that defines that name.
    pub contract: Option<&'static str>,
    /// Its class.
    pub class: ErrorClass,
    /// The node judged from its own copy, so another may answer otherwise.
    pub per_node: bool,
    /// How many bytes at the start of the text only wrap the error, and are not worth showing.
    pub shown_from: usize,
}

/// One way to recognise an error of a contract. Every part that is given must hold.
#[derive(Clone, Copy, Debug)]
pub struct ErrorRule {
    /// The error's name.
    pub name: &'static str,
    /// The contract that defines the error.
    pub contract: &'static str,
    /// The error's class.
    pub class: ErrorClass,
    /// Whether the node judged from its own copy.
    pub per_node: bool,
    /// The statuses it comes with. Empty means any.
    pub statuses: &'static [u16],
    /// The `code` of the reply.
    pub code: Option<&'static str>,
    /// A fragment of the reply's text.
    pub text: Option<&'static str>,
    /// Fragments of the text that are each followed by a number, larger than the one before.
    pub ascending: &'static [&'static str],
    /// Operation ids, where a final `*` stands for any ending. Empty means all.
    pub operations: &'static [&'static str],
}

/// Applies the first of `rules` that matches. Without one, a server error is ambiguous and anything
/// else is a refusal.
pub fn classify(
    rules: &[ErrorRule],
    operation: &str,
    status: u16,
    code: Option<&str>,
    text: &str,
) -> Classified {
    let covers = |pattern: &&str| match pattern.strip_suffix('*') {
        Some(prefix) => operation.starts_with(prefix),
        None => operation == *pattern,
    };
    let rule = rules.iter().find(|rule| {
        (rule.statuses.is_empty() || rule.statuses.contains(&status))
            && (rule.code.is_none() || rule.code == code)
            && (rule.operations.is_empty() || rule.operations.iter().any(covers))
            && rule.text.is_none_or(|fragment| text.contains(fragment))
            && ascends(rule.ascending, text)
    });
    let unmatched = match status {
        500.. => ErrorClass::Ambiguous,
        _ => ErrorClass::Refused,
    };
    Classified {
        name: rule.map(|rule| rule.name),
        contract: rule.map(|rule| rule.contract),
        class: rule.map_or(unmatched, |rule| rule.class),
        per_node: rule.is_some_and(|rule| rule.per_node),
        shown_from: rule
            .and_then(|rule| rule.text)
            .map_or(0, |own| wrapper_length(rules, own, text)),
    }
}

fn ascends(labels: &[&str], text: &str) -> bool {
    let number = |label: &str| {
        let after = text.split_once(label)?.1;
        after
            .split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse::<u64>()
            .ok()
    };
    let rises = |pair: &[&str]| {
        number(pair[0])
            .zip(number(pair[1]))
            .is_some_and(|(a, b)| a < b)
    };
    labels.windows(2).all(rises)
}

/// The length of the other rules' `prefix: ` fragments that `text` begins with, up to its `own`,
/// which shows once.
fn wrapper_length(rules: &[ErrorRule], own: &str, text: &str) -> usize {
    let wrappers = rules
        .iter()
        .filter_map(|rule| rule.text)
        .filter(|text| text.ends_with(": "));
    let mut rest = text;
    while rest
        .strip_prefix(own)
        .is_none_or(|inner| inner.starts_with(own))
        && let Some(inner) = wrappers
            .clone()
            .find_map(|wrapper| rest.strip_prefix(wrapper))
    {
        rest = inner;
    }
    text.len() - rest.len()
}
