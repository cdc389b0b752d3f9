//! Finds registers through a named key.

use std::{fmt, marker::PhantomData, ops::Bound};

use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use whitewater_client::codec::{Parts, ToValue};
use whitewater_client::store::{Arg, ArgRange};
use whitewater_client::{Error, ErrorKind, NamedKey, Result, Value};

use super::{ROW, Registers, Version};
use crate::{
    row::{self, Kind, Stored},
    sortable::{self, ABOVE_ALL, ABOVE_NULL},
};

const DEFAULT_LIMIT: usize = 256;

/// A query through a named key, from [`Registers::query`]. `T` is the parts not yet constrained.
///
/// For a key of type `(String, i64)`, `.equal("mail").range(..=100)` finds the registers whose
/// first part is `mail` and whose second is at most 100.
#[must_use = "nothing is sent until the query is fetched"]
pub struct Query<K, V, T> {
    search: Search<K, V>,
    rest: PhantomData<fn() -> T>,
}

struct Search<K, V> {
    registers: Registers<K, V>,
    name: &'static str,
    /// Inclusive. Until a range is set, it is the parts that are fixed.
    start: Vec<u8>,
    /// Exclusive.
    end: Vec<u8>,
    after: Option<Bookmark>,
    limit: usize,
    /// Why the query cannot be sent.
    refusal: Option<Error>,
}

/// A register that a query found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry<K, V> {
    /// Its key.
    pub key: K,
    /// Its value.
    pub value: V,
    /// The version to pass to a compare-and-set.
    pub version: Version,
}

/// The first results of a query.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page<K, V> {
    /// At most as many as the limit.
    pub entries: Vec<Entry<K, V>>,
    /// Set if there may be more: pass it to [`Query::after`].
    pub next: Option<Bookmark>,
}

/// Where a [`Page`] ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bookmark(Bytes);

impl<K: 'static, V: 'static, T: Parts> Query<K, V, T> {
    /// Fixes the next part.
    pub fn equal(self, part: impl Arg<T::First>) -> Query<K, V, T::Rest> {
        let start = part.with(|part| self.followed_by(part));
        let end = above(start.clone());
        self.between(start, end)
    }

    /// Bounds the next part. A register in which that part is null is in no range.
    ///
    /// The query fails if a bound is null, or of a type that is not [ordered](ToValue::is_ordered).
    pub fn range(mut self, range: impl ArgRange<T::First>) -> Query<K, V, ()> {
        let sorts = range.map_bounds(|part| part.is_ordered() && part.to_value() != Value::Null);
        if let (Bound::Included(false) | Bound::Excluded(false), _)
        | (_, Bound::Included(false) | Bound::Excluded(false)) = sorts
        {
            self.search.refusal = Some(Error::invalid(format!(
                "a range of `{}` cannot be bounded by a null, or by a value of a type that is not \
                 listed in its Rust order; query each value with `equal`",
                self.search.name
            )));
        }
        let fixed = self.search.start.as_slice();
        let (lower, upper) = range.map_bounds(|part| self.followed_by(part));
        let start = match lower {
            Bound::Included(part) => part,
            Bound::Excluded(part) => above(part),
            Bound::Unbounded => [fixed, &[ABOVE_NULL]].concat(),
        };
        let end = match upper {
            Bound::Included(part) => above(part),
            Bound::Excluded(part) => part,
            Bound::Unbounded => above(fixed.to_vec()),
        };
        self.between(start, end)
    }

    fn followed_by(&self, part: &T::First) -> Vec<u8> {
        let mut packed = self.search.start.clone();
        sortable::push_part(&mut packed, &part.to_value());
        packed
    }

    fn between<Rest>(self, start: Vec<u8>, end: Vec<u8>) -> Query<K, V, Rest> {
        Query {
            search: Search {
                start,
                end,
                ..self.search
            },
            rest: PhantomData,
        }
    }
}

fn above(mut parts: Vec<u8>) -> Vec<u8> {
    parts.push(ABOVE_ALL);
    parts
}

impl<K: 'static, V: 'static, T> Query<K, V, T> {
    pub(super) fn new(registers: Registers<K, V>, name: &'static str) -> Self {
        let (start, end) = (Vec::new(), vec![ABOVE_ALL]);
        let search = Search {
            registers,
            name,
            start,
            end,
            after: None,
            limit: DEFAULT_LIMIT,
            refusal: None,
        };
        Self {
            search,
            rest: PhantomData,
        }
    }

    /// Sets the most entries in a page: 256 by default, and 1,000 at most.
    pub fn limit(mut self, limit: usize) -> Self {
        self.search.limit = limit;
        self
    }

    /// Continues after an earlier page, or with `None` starts at the beginning.
    pub fn after(mut self, bookmark: impl Into<Option<Bookmark>>) -> Self {
        self.search.after = bookmark.into();
        self
    }

    /// Fetches one page. Cancelling is safe.
    pub async fn fetch(&self) -> Result<Page<K, V>> {
        self.search.fetch().await
    }

    /// Yields every match, a page at a time. Dropping it is safe.
    ///
    /// Pages are no snapshot: a register that moves within the key meanwhile may be missed, or
    /// met twice.
    pub fn stream(self) -> BoxStream<'static, Result<Entry<K, V>>>
    where
        K: Send,
        V: Send,
    {
        let pages = stream::try_unfold(Some(self.search), async |search| {
            let Some(mut search) = search else {
                return Ok::<_, Error>(None);
            };
            let Page { entries, next } = search.fetch().await?;
            // No later read goes back before the first page.
            search.registers.linearizable = false;
            let rest = next.map(|next| Search {
                after: Some(next),
                ..search
            });
            Ok(Some((stream::iter(entries).map(Ok), rest)))
        });
        pages.try_flatten().boxed()
    }
}

impl<K: 'static, V: 'static> Search<K, V> {
    async fn fetch(&self) -> Result<Page<K, V>> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        let start = Bytes::copy_from_slice(&self.start);
        let end = Bytes::copy_from_slice(&self.end);
        let lower = match &self.after {
            Some(Bookmark(after)) if *after >= start => Bound::Excluded(after),
            _ => Bound::Included(&start),
        };
        self.registers.catch_up().await?;
        let rows = self.registers.index.rows();
        let query = rows.get_by(NamedKey::<_, Bytes>::new(self.name, false));
        let page = query
            .range((lower, Bound::Excluded(&end)))
            .limit(self.limit)
            .fetch()
            .await?;

        let rows = row::own_rows(ROW, page.rows, page.truncated)?;
        let mut entries = Vec::with_capacity(rows.len());
        let mut last = self.after.clone();
        for (key, found) in rows {
            let stored = Stored::decode(Kind::Register, &found.key, found.value, found.sequence)?;
            let versioned = self.registers.decode(&key, &stored)?;
            let value = versioned.value.ok_or_else(|| row::foreign(&found.key))?;
            if page.truncated {
                last = Some(self.bookmark(&key, &value, last.as_ref())?);
            }
            let key = self.registers.typed.decode_key(key)?;
            entries.push(Entry {
                key,
                value,
                version: versioned.version,
            });
        }
        Ok(Page {
            entries,
            next: last.filter(|_| page.truncated),
        })
    }

    /// The server does not return the value that a row is listed under, so it is worked out again.
    fn bookmark(&self, key: &[u8], value: &V, previous: Option<&Bookmark>) -> Result<Bookmark> {
        let listing = self
            .registers
            .listings(key, value)
            .find(|(name, _)| *name == self.name);
        let in_order = |packed: &Bytes| {
            (&self.start[..]..&self.end[..]).contains(&&packed[..])
                && previous.is_none_or(|previous| previous.0 < packed)
        };
        listing
            .map(|(_, packed)| packed)
            .filter(in_order)
            .map(Bookmark)
            .ok_or_else(|| {
                let message = format!(
                    "the register `{}` was listed under `{}` by another rule than this handle's",
                    key.escape_ascii(),
                    self.name
                );
                Error::new(ErrorKind::Conflict, message)
            })
    }
}

impl<K, V, T> fmt::Debug for Query<K, V, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Query")
            .field(&self.search.registers)
            .field(&self.search.name)
            .finish()
    }
}
