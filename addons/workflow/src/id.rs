//! Ids, and how they are derived.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use whitewater_client::{Error, Result};

/// Identifies an instance. As text it is a UUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct InstanceId(pub(crate) Uuid);

impl InstanceId {
    pub(crate) fn random() -> Self {
        Self(Uuid::new_v4())
    }

    pub(crate) fn correlated(domain: &str, workflow: &str, correlation_id: &str) -> Self {
        let parts = [domain, workflow, correlation_id].map(str::as_bytes);
        Self(derived_uuid("correlation", &parts))
    }

    pub(crate) fn child(self, serial: u64) -> Self {
        Self(self.derive("child", serial))
    }

    pub(crate) fn idempotency_key(self, serial: u64) -> Uuid {
        self.derive("task", serial)
    }

    /// One of `count` places, spread evenly.
    pub(crate) fn place(self, count: usize) -> usize {
        self.0.as_fields().0 as usize % count
    }

    fn derive(self, purpose: &str, serial: u64) -> Uuid {
        derived_uuid(purpose, &[self.0.as_bytes(), &serial.to_be_bytes()])
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for InstanceId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = text.parse().map(Self);
        parsed.map_err(|error| Error::invalid("an instance id is a UUID").with_source(error))
    }
}

/// Identifies a graph by its content. As text it is 16 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version(u64);

impl Version {
    pub(crate) fn of(canonical_json: &str) -> Self {
        Self(u64::from_be_bytes(digest(
            "graph",
            &[canonical_json.as_bytes()],
        )))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Version({self})")
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let well_formed = text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let number = u64::from_str_radix(text, 16).ok().filter(|_| well_formed);
        number
            .map(Self)
            .ok_or_else(|| Error::invalid("a workflow's version is 16 hexadecimal digits"))
    }
}

impl TryFrom<String> for Version {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

/// A short hash, as 16 hexadecimal digits.
pub(crate) fn fingerprint(purpose: &str, parts: &[&[u8]]) -> String {
    format!("{:016x}", u64::from_be_bytes(digest(purpose, parts)))
}

fn derived_uuid(purpose: &str, parts: &[&[u8]]) -> Uuid {
    uuid::Builder::from_custom_bytes(digest(purpose, parts)).into_uuid()
}

fn digest<const N: usize>(purpose: &str, parts: &[&[u8]]) -> [u8; N] {
    let mut hasher = blake3::Hasher::new();
    for part in [b"whitewater-workflow 1", purpose.as_bytes()]
        .iter()
        .chain(parts)
    {
        hasher
            .update(&(part.len() as u64).to_be_bytes())
            .update(part);
    }
    let mut digest = [0; N];
    hasher.finalize_xof().fill(&mut digest);
    digest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_ids() {
        let id = InstanceId::correlated("shop", "order", "o-1");
        let (child, key, place) = (id.child(3), id.idempotency_key(3), id.place(64));
        insta::assert_snapshot!(format!("{id}\n{child}\n{key}\n{place}"));
        assert_ne!(id, InstanceId::correlated("shop", "ordero", "-1"));
    }
}
