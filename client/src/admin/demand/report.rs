//! The answers of all nodes to one question, and their sum.

use std::collections::BTreeMap;

use super::Counters;
use crate::{Error, Name, Result, wire};

/// One answer from each of the client's endpoints.
#[derive(Debug, Clone)]
pub struct PerNode<T> {
    pub(super) answers: Vec<NodeAnswer<T>>,
    pub(super) failures: Vec<Error>,
}

/// What one node answered.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct NodeAnswer<T> {
    /// The URL that it was asked at.
    pub endpoint: String,
    /// Its answer, counted since it last started.
    pub value: T,
}

/// An answer that adds up over nodes.
pub trait Additive: Default {
    /// Adds another node's answer.
    fn add(&mut self, other: &Self);
}

impl<T> PerNode<T> {
    /// The answers, in the order of the endpoints. A node reached by two of them appears once.
    pub fn nodes(&self) -> &[NodeAnswer<T>] {
        &self.answers
    }

    /// Why the other endpoints gave none.
    pub fn failures(&self) -> &[Error] {
        &self.failures
    }
}

impl<T: Additive> PerNode<T> {
    /// The sum over all endpoints. It fails if one did not answer, since the sum would be too low.
    pub fn total(&self) -> Result<T> {
        self.failures
            .first()
            .map_or_else(|| Ok(self.partial_total()), |failure| Err(failure.clone()))
    }

    /// The sum over the endpoints that answered.
    pub fn partial_total(&self) -> T {
        let mut total = T::default();
        self.answers
            .iter()
            .for_each(|answer| total.add(&answer.value));
        total
    }
}

impl Additive for Counters {
    fn add(&mut self, other: &Self) {
        Counters::add(self, other);
    }
}

/// The load on every live resource of one kind.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Usage {
    /// By resource.
    pub resources: BTreeMap<Name, ResourceUsage>,
    /// By Domain: the number of its resources, under the kind's plural, and their summed counters.
    pub domains: BTreeMap<String, Counters>,
}

/// The load on one resource.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ResourceUsage {
    /// The Domain that it counts towards.
    pub domain: Option<String>,
    /// Its counters, which are empty if it has not been served.
    pub counters: Counters,
}

impl Usage {
    pub(super) fn new(
        rows: impl Iterator<Item = (Name, Option<String>, Option<wire::Counters>)>,
        domains: BTreeMap<String, wire::Counters>,
    ) -> Self {
        let resources = rows.map(|(name, domain, counters)| {
            (
                name,
                ResourceUsage {
                    domain,
                    counters: counters.unwrap_or_default().into(),
                },
            )
        });
        Self {
            resources: resources.collect(),
            domains: domains
                .into_iter()
                .map(|(name, counters)| (name, counters.into()))
                .collect(),
        }
    }
}

impl Additive for Usage {
    fn add(&mut self, other: &Self) {
        for (name, theirs) in &other.resources {
            let ours = self.resources.entry(name.clone()).or_default();
            ours.domain = ours.domain.take().or_else(|| theirs.domain.clone());
            ours.counters.add(&theirs.counters);
        }
        for (name, theirs) in &other.domains {
            let ours = self.domains.entry(name.clone()).or_default();
            ours.add(theirs);
            let inside = self
                .resources
                .values()
                .filter(|each| each.domain.as_ref() == Some(name));
            ours.sum_gauges_of(inside.map(|each| &each.counters));
        }
    }
}

/// A key that takes most of the appends among its neighbours. The server knows only its hash.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct HotKey {
    /// Its Feed, if the server could tell.
    pub feed: Option<Name>,
    /// The start of the key's hash, in hex.
    pub token: String,
    /// Its share of those appends, from 0 to 1.
    pub share: f64,
    /// The records that the share was measured over.
    pub records: u64,
    /// Their bytes.
    pub bytes: u64,
}

impl HotKey {
    pub(super) fn new(key: wire::HotKey) -> Self {
        Self {
            feed: key.feed,
            token: key.token,
            share: key.share_bps as f64 / 10_000.0,
            records: key.window_records,
            bytes: key.window_bytes,
        }
    }

    /// Whether this is the key with these encoded bytes.
    pub fn is(&self, key: impl AsRef<[u8]>) -> bool {
        blake3::hash(key.as_ref()).to_hex()[..32].eq_ignore_ascii_case(&self.token)
    }
}

/// A key that several nodes report appears once, with the largest sample.
impl Additive for Vec<HotKey> {
    fn add(&mut self, other: &Self) {
        for theirs in other {
            match self
                .iter_mut()
                .find(|ours| (&ours.feed, &ours.token) == (&theirs.feed, &theirs.token))
            {
                Some(ours) if ours.records < theirs.records => *ours = theirs.clone(),
                Some(_) => {}
                None => self.push(theirs.clone()),
            }
        }
    }
}
