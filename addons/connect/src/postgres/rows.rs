//! Rows that were read together, and what each is known by.

use std::collections::{HashMap, HashSet};

use tokio_postgres::types::{FromSql, Type};
use whitewater_client::{BoxError, Bytes};

use super::Row;
use super::incremental::Position;
use crate::Origin;
use crate::chunk::Records;
use crate::identity::{Digest, FormerIdentity};

/// Knows a row by its content, and by how many equal rows came before it. So the order of the rows
/// does not matter, and equal ones are all kept.
pub(super) struct Identifier {
    /// What keeps equal rows of other queries or tables apart.
    scope: Digest,
    /// 64 bits of each row's hash. A collision only numbers one of two rows as a second copy.
    seen: HashSet<u64>,
    copies: HashMap<u64, u64>,
    former: Former,
}

/// How version 0.1.0 knew a row.
pub(super) enum Former {
    /// By the query and all rows up to it.
    Chain(Digest),
    Columns(Vec<usize>),
    Absent,
}

impl Identifier {
    pub fn new(scope: Digest, former: Former) -> Self {
        Self {
            scope: scope.then(b"rows by content"),
            seen: HashSet::new(),
            copies: HashMap::new(),
            former,
        }
    }

    pub fn identify(&mut self, row: Row) -> IdentifiedRow {
        let content = tuple(&row, 0..row.len());
        let digest = self.scope.then(&content);
        let (hash, _) = uuid::Uuid::from(digest).as_u64_pair();
        let mut copy = 0;
        if !self.seen.insert(hash) {
            copy = *self
                .copies
                .entry(hash)
                .and_modify(|it| *it += 1)
                .or_insert(1);
        }
        let former = match &mut self.former {
            Former::Chain(chain) => {
                *chain = chain.then(&content);
                Some((*chain, true))
            }
            Former::Columns(columns) => Some((
                Digest::FORMAT_1.then(&tuple(&row, columns.iter().copied())),
                false,
            )),
            Former::Absent => None,
        };
        IdentifiedRow {
            row,
            identity: digest.then(&copy.to_be_bytes()),
            former: former.map(|(digest, covers_content)| FormerIdentity {
                digest,
                covers_content,
            }),
        }
    }
}

pub(super) struct IdentifiedRow {
    pub row: Row,
    identity: Digest,
    former: Option<FormerIdentity>,
}

/// Columns as in a tuple of `COPY`'s binary format: their count, then each one's length and bytes.
fn tuple(row: &Row, columns: impl ExactSizeIterator<Item = usize>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(row.raw_size_bytes() + 2);
    bytes.extend((columns.len() as u16).to_be_bytes());
    for column in columns {
        let value: Option<Unparsed<'_>> = row.try_get(column).unwrap_or_default();
        let length = value.as_ref().map_or(-1, |value| value.0.len() as i32);
        bytes.extend(length.to_be_bytes());
        bytes.extend_from_slice(value.map_or(&[], |value| value.0));
    }
    bytes
}

pub(super) struct Unparsed<'a>(pub &'a [u8]);

impl<'a> FromSql<'a> for Unparsed<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, BoxError> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

pub(super) struct Rows {
    /// The number of the first row.
    pub first: u64,
    pub list: Vec<IdentifiedRow>,
    pub bytes: usize,
    /// After the last rows of an incremental scan, where the next one begins.
    pub position: Option<Position>,
}

impl Records for Rows {
    fn len(&self) -> usize {
        self.list.len()
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn origin(&self, index: usize) -> Origin {
        let row = self.first + index as u64;
        Origin::Postgres { row }
    }

    fn identity(&self, index: usize) -> Digest {
        self.list[index].identity
    }

    fn former_identity(&self, index: usize) -> Option<FormerIdentity> {
        self.list[index].former
    }

    fn payload(&self, index: usize) -> Bytes {
        let row = &self.list[index].row;
        tuple(row, 0..row.len()).into()
    }
}
