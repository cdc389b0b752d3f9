//! What a name may look like, and which Domain it falls under.

use uuid::Uuid;

use super::{Catalog, Domain, Refusal, ensure};
use crate::server::limits::{MAX_NAME_BYTES, MAX_NAMED_KEY_NAME_BYTES};

pub(super) fn is_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES && name.split('.').all(|segment| is_word(segment, ""))
}

pub(super) fn check_name(name: &str) -> Result<(), Refusal> {
    is_name(name)
        .then_some(())
        .ok_or_else(|| Refusal::InvalidName(name.to_owned()))
}

pub(super) fn check_key_name(name: &str) -> Result<(), Refusal> {
    if name.len() <= MAX_NAMED_KEY_NAME_BYTES && is_word(name, "_") {
        return Ok(());
    }
    Err(Refusal::InvalidName(name.to_owned()))
}

fn is_word(word: &str, also: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || also.contains(c);
    word.starts_with(|c: char| c.is_ascii_lowercase()) && word.chars().all(allowed)
}

/// Whether a name lies strictly below a Domain's.
pub(super) fn is_under(name: &str, domain: &str) -> bool {
    name.strip_prefix(domain)
        .is_some_and(|rest| rest.starts_with('.'))
}

impl Catalog {
    /// The live Domain with the longest name that this one lies under.
    pub(super) fn domain_above(&self, name: &str) -> Option<&Domain> {
        let mut prefixes = name.rmatch_indices('.').map(|(dot, _)| &name[..dot]);
        prefixes.find_map(|prefix| self.domains.named(prefix))
    }

    /// The server says "Feed" here whatever the kind.
    pub(super) fn owning_domain(&self, name: &str) -> Result<Uuid, Refusal> {
        let domain = self.domain_above(name).map(|domain| domain.space_id);
        domain.ok_or_else(|| Refusal::NotFound(format!("owning Domain for Feed {name}")))
    }
}

pub(super) fn same_domain(actual: Uuid, expected: Uuid, role: &str) -> Result<(), Refusal> {
    ensure(
        actual == expected,
        format!("{role} must belong to its Domain"),
    )
}
