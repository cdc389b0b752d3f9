//! Finds rows through a named key.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Bound;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use uuid::Uuid;

use super::read::{Floor, row_sequence};
use super::{Arg, ArgRange, Freshness, Row, Store, StoreRef};
use crate::codec::{Parts, ToTuple, ToValue};
use crate::state::field::Field;
use crate::state::rows::pages;
use crate::state::values::{self, ValueRange};
use crate::wire::{self, ErrorCode, limits};
use crate::{Error, ErrorKind, NamedKey, Result, Value};

/// A query through a named key whose values are `T`, from [`Store::get_by`].
///
/// Rows come in the order of their values, then of their keys.
#[must_use = "nothing is sent until the query is fetched"]
pub struct Query<K, V, T> {
    store: Store<K, V>,
    name: &'static str,
    selection: Selection,
    limit: usize,
    values: PhantomData<fn() -> T>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Selection {
    Equal(Vec<Value>),
    Range(ValueRange),
}

impl Selection {
    fn with_text_as_bytes(&self) -> Self {
        let convert = |value: Value| match value {
            Value::Text(text) => Value::Bytes(text.into()),
            other => other,
        };
        match self.clone() {
            Self::Equal(tuple) => Self::Equal(tuple.into_iter().map(convert).collect()),
            Self::Range((lower, upper)) => Self::Range((lower.map(convert), upper.map(convert))),
        }
    }
}

/// The first rows that a query matches.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page<K, V> {
    /// At most as many as the limit.
    pub rows: Vec<Row<K, V>>,
    /// More rows may match.
    pub truncated: bool,
    /// How current the answer is. A range that is empty in itself is not sent, and has zeros here.
    pub freshness: Freshness,
}

impl<K: 'static, V: 'static> Store<K, V> {
    /// All the rows whose named key has this value.
    ///
    /// It fails if there are 1,000 or more, since the server cannot page through them. Cancelling
    /// is safe.
    pub async fn find_by<T: ToTuple>(
        &self,
        key: NamedKey<V, T>,
        value: impl Arg<T>,
    ) -> Result<Vec<Row<K, V>>> {
        let query = self.get_by(key).equal(value);
        let page = query.fetch().await?;
        if page.truncated {
            return Err(query.too_many_ties(page.rows.len()));
        }
        Ok(page.rows)
    }

    /// Begins a query of the rows that are listed under `key`.
    pub fn get_by<T>(&self, key: NamedKey<V, T>) -> Query<K, V, T> {
        Query {
            store: self.clone(),
            name: key.name(),
            selection: Selection::Range((Bound::Included(Value::Null), Bound::Unbounded)),
            limit: limits::MAX_QUERY_ROWS,
            values: PhantomData,
        }
    }
}

impl<K: 'static, V: 'static, T> Query<K, V, T> {
    /// Selects the rows with this value. A tuple must be whole.
    pub fn equal(self, value: impl Arg<T>) -> Self
    where
        T: ToTuple,
    {
        Self {
            selection: Selection::Equal(value.with(T::to_tuple)),
            ..self
        }
    }

    /// Selects the rows whose value, or its first part, is in `range`. A null is in no range.
    pub fn range(self, range: impl ArgRange<T::First>) -> Self
    where
        T: Parts,
    {
        let range = match range.map_bounds(ToValue::to_value) {
            (Bound::Unbounded, upper) => (Bound::Excluded(Value::Null), upper),
            bounded => bounded,
        };
        Self {
            selection: Selection::Range(range),
            ..self
        }
    }

    /// Sets the most rows that [`fetch`](Self::fetch) returns, up to the default of 1,000.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Fetches the first rows. Cancelling is safe.
    pub async fn fetch(&self) -> Result<Page<K, V>> {
        values::check_limit(self.limit)?;
        self.page(self.limit, self.store.target.floor().await?)
            .await
    }

    async fn page(&self, limit: usize, floor: Floor) -> Result<Page<K, V>> {
        let page = self
            .store
            .target
            .get_by(self.name, &self.selection, limit, floor)
            .await?;
        let rows = page
            .rows
            .into_iter()
            .map(|row| self.store.decode_row(row))
            .collect::<Result<_>>()?;
        Ok(Page {
            rows,
            truncated: page.truncated,
            freshness: page.freshness,
        })
    }

    /// Yields every matching row, whatever the limit, and at any size of store.
    ///
    /// It fails on meeting 1,000 rows or more with one value, or one first part. Pages are no
    /// snapshot: a row whose value changes meanwhile may be missed, or met twice. Dropping it is safe.
    pub fn stream(self) -> BoxStream<'static, Result<Row<K, V>>>
    where
        K: Send,
        V: Send,
        T: 'static,
    {
        let rows = pages(
            (self, None),
            |(mut query, floor): (Self, Option<Floor>)| async move {
                let floor = match floor {
                    Some(floor) => floor,
                    None => query.store.target.floor().await?,
                };
                let mut page = query.page(limits::MAX_QUERY_ROWS, floor).await?;
                if !page.truncated {
                    return Ok((page.rows, None));
                }
                query.advance(&mut page.rows)?;
                Ok((
                    page.rows,
                    Some((query, Some(floor.raised_to(page.freshness.applied)))),
                ))
            },
        );
        rows.boxed()
    }

    /// Moves the range up to the last value of a full page, and takes that value's rows out of it.
    fn advance(&mut self, rows: &mut Vec<Row<K, V>>) -> Result<()> {
        let Selection::Range(range) = &self.selection else {
            return Err(self.too_many_ties(rows.len()));
        };
        let first_part = |row: &Row<K, V>| {
            let mut tuples = self.store.named_tuples(&row.value).into_iter();
            tuples
                .find(|(name, _)| *name == self.name)?
                .1
                .into_iter()
                .next()
        };
        let first_parts = rows.iter().map(first_part).collect::<Option<Vec<_>>>();
        let Some((before, last)) = first_parts.and_then(|parts| values::last_run(parts, range))
        else {
            let message = format!(
                "cannot page through `{}` of {}: this handle does not give rows the values that they are listed under",
                self.name,
                self.store.name()
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        if before == 0 {
            return Err(self.too_many_ties(rows.len()));
        }
        rows.truncate(before);
        self.selection = Selection::Range((Bound::Included(last), range.1.clone()));
        Ok(())
    }

    fn too_many_ties(&self, count: usize) -> Error {
        let message = format!(
            "{count} rows or more of {} share one value of `{}`, and the server cannot page through them; \
             fetch the first with get_by, or iterate",
            self.store.name(),
            self.name
        );
        Error::new(ErrorKind::Unsupported, message)
    }
}

impl StoreRef {
    pub(super) async fn get_by(
        &self,
        name: &str,
        selection: &Selection,
        limit: usize,
        floor: Floor,
    ) -> Result<Page<Bytes, Bytes>> {
        if matches!(selection, Selection::Range(range) if values::is_empty(range)) {
            return Ok(Page {
                rows: Vec::new(),
                truncated: false,
                freshness: Freshness::default(),
            });
        }
        let (store_id, page) = self.select(name, selection, limit, floor).await?;
        // A key that is filled from a record's key or metadata holds bytes, which no text equals.
        let as_bytes = selection.with_text_as_bytes();
        let is_hit = matches!(selection, Selection::Equal(_)) && !page.rows.is_empty();
        if is_hit || as_bytes == *selection || !self.holds_bytes(store_id, name).await? {
            return Ok(page);
        }
        Ok(self.select(name, &as_bytes, limit, floor).await?.1)
    }

    async fn holds_bytes(&self, store_id: Uuid, name: &str) -> Result<bool> {
        let keys = self.defined_keys(store_id).await?.unwrap_or_default();
        let field = keys
            .iter()
            .find(|key| key.name == name)
            .and_then(|key| key.extractor.clone());
        Ok(field.is_some_and(|field| Field(field).holds_bytes()))
    }

    /// A page, and the id of the store that it came from.
    async fn select(
        &self,
        name: &str,
        selection: &Selection,
        limit: usize,
        floor: Floor,
    ) -> Result<(Uuid, Page<Bytes, Bytes>)> {
        let mut request = wire::StateStoreGetBy::new(self.name.clone(), name);
        match selection {
            Selection::Equal(tuple) => request.values = Some(values::to_wire(tuple)),
            Selection::Range((lower, upper)) => {
                request.lower = values::to_wire_bound(lower);
                request.upper = values::to_wire_bound(upper);
            }
        }
        // The server does not say whether it stopped short, so one row too many is asked for.
        request.limit = (limit + 1).min(limits::MAX_QUERY_ROWS) as u64;
        let reply = loop {
            match self.read(&request, floor).await {
                // Large rows can pass the engine's budget for one read.
                Err(error) if error.is(ErrorCode::StoreApplyFailed) && request.limit >= 4 => {
                    request.limit /= 4
                }
                Err(error) if error.is(ErrorCode::StoreApplyFailed) => {
                    return Err(error.with_context(format_args!(
                        "the server cannot read `{name}` by part of a tuple, or by a range that meets a value with a zero byte"
                    )));
                }
                other => break other?,
            }
        };
        let truncated = reply.rows.len() as u64 >= request.limit;
        let rows = reply.rows.into_iter().take(limit).map(|row| {
            Ok(Row {
                sequence: row_sequence(&row.applied_cursor)?,
                key: row.key_base64.0,
                value: row.payload_base64.0,
            })
        });
        let freshness = Freshness::new(
            reply.applied_seq,
            reply.committed_seq,
            reply.behind,
            &reply.served_by,
        );
        let page = Page {
            rows: rows.collect::<Result<_>>()?,
            truncated,
            freshness,
        };
        Ok((reply.store_id, page))
    }
}

impl<K, V, T> fmt::Debug for Query<K, V, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Query")
            .field(&self.store)
            .field(&self.name)
            .finish()
    }
}
