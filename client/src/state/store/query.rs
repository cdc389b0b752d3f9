//! Finds rows through a named key.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Bound::{self, Included, Unbounded};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use uuid::Uuid;

use super::define::DefinedKeys;
use super::read::{Floor, row_sequence};
use super::{Arg, ArgRange, Freshness, RawRow, Row, Store, StoreRef};
use crate::codec::{Parts, Term, ToTuple};
use crate::state::field::{Comparison, Field};
use crate::state::rows::pages;
use crate::state::values;
use crate::wire::{self, ErrorCode, limits};
use crate::{Error, ErrorKind, NamedKey, Result, Value};

/// A query through a named key whose values are `T`, from [`Store::get_by`].
///
/// Rows come in the order of their values, then of their keys.
#[must_use = "nothing is sent until the query is fetched"]
pub struct Query<K, V, T> {
    store: Store<K, V>,
    name: &'static str,
    /// `None` for every row.
    selection: Option<Selection<Term>>,
    limit: usize,
    values: PhantomData<fn() -> T>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Selection<T = Value> {
    Equal(Vec<T>),
    Range((Bound<T>, Bound<T>)),
}

/// A query as it is sent.
#[derive(PartialEq)]
struct Resolved {
    selection: Selection,
    /// What fills the named key, in a Feed-sourced store.
    field: Option<Field>,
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
            selection: None,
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
            selection: Some(Selection::Equal(value.with(T::to_terms))),
            ..self
        }
    }

    /// Selects the rows whose value, or its first part, is in `range`. A null is in no range, and an
    /// open end stays within the other's kind. A range that the server cannot order as Rust does
    /// is refused.
    pub fn range(self, range: impl ArgRange<T::First>) -> Self
    where
        T: Parts,
    {
        Self {
            selection: Some(Selection::Range(range.map_bounds(Term::of))),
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
        let floor = self.store.target.floor().await?;
        let (_, page) = self.first_page(self.limit, floor).await?;
        Ok(Page {
            rows: self.decode(page.rows)?,
            truncated: page.truncated,
            freshness: page.freshness,
        })
    }

    fn decode(&self, rows: Vec<RawRow>) -> Result<Vec<Row<K, V>>> {
        (rows.into_iter().map(|row| self.store.decode_row(row))).collect()
    }

    /// The query with its values as a store with these named keys holds them.
    fn resolve(&self, keys: &DefinedKeys) -> Result<Resolved> {
        let key = keys
            .iter()
            .flat_map(|keys| keys.iter())
            .find(|key| key.name == self.name);
        let field = key
            .and_then(|key| key.extractor.clone())
            .map(Field::from_spec);
        let record = field.as_ref().map(|_| self.store.codecs.record_type());
        let extracted = field.as_ref().zip(record.as_ref());
        let accept = |term: &Term, comparison| match extracted {
            Some((field, record)) => field.accept(record, term, comparison),
            None => Ok(term.value.clone()),
        };
        extracted
            .map(|(field, record)| field.form(record))
            .transpose()?;
        let selection = match &self.selection {
            None => Selection::Range((Included(Value::Null), Unbounded)),
            Some(Selection::Equal(terms)) => {
                let values = terms.iter().map(|term| accept(term, Comparison::Equality));
                Selection::Equal(values.collect::<Result<_>>()?)
            }
            Some(Selection::Range(range)) => {
                Selection::Range(values::resolve_range(range, |term| {
                    accept(term, Comparison::Order)
                })?)
            }
        };
        Ok(Resolved { selection, field })
    }

    /// Only a reply says which store has the name now, so the definition last seen is tried first.
    async fn first_page(&self, limit: usize, floor: Floor) -> Result<(Resolved, RawPage)> {
        let store = &self.store.target;
        let cached = store.shared.defined_keys.lock().clone();
        let cached = cached.and_then(|(_, keys)| keys);
        let guess = self.resolve(&cached).or_else(|_| self.resolve(&None))?;
        let (store_id, mut page) = store
            .select(self.name, &guess.selection, limit, floor)
            .await?;
        let Some(store_id) = store_id else {
            return Ok((guess, page));
        };
        let keys = store.defined_keys(store_id).await?;
        let resolved = self.resolve(&keys)?;
        if resolved.selection != guess.selection {
            (_, page) = store
                .select(self.name, &resolved.selection, limit, floor)
                .await?;
        }
        if page.rows.is_empty() && page.freshness.applied > 0 {
            store.refuse_kv_store().await?;
            if keys.is_none() {
                self.refuse_other_form(floor).await?;
            }
        }
        Ok((resolved, page))
    }

    /// Without the store's definition, only its rows show that the server fills the key, and so
    /// holds times as text, or text as bytes.
    async fn refuse_other_form(&self, floor: Floor) -> Result<()> {
        let term = match &self.selection {
            Some(Selection::Equal(terms)) if terms.len() == 1 => &terms[0],
            Some(Selection::Range(
                (Included(term) | Bound::Excluded(term), _)
                | (_, Included(term) | Bound::Excluded(term)),
            )) => term,
            _ => return Ok(()),
        };
        let other = match term.value {
            Value::Text(_) => Value::Bytes(Bytes::new()),
            _ if term.class.is_time() => Value::Text(String::new()),
            _ => return Ok(()),
        };
        let (store, other) = (
            &self.store.target,
            Selection::Range(values::whole_kind(&other)),
        );
        if store
            .select(self.name, &other, 1, floor)
            .await?
            .1
            .rows
            .is_empty()
        {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "`{}` of {} holds another kind of value than the query; to convert it, this API key \
             must be allowed to describe the store",
            self.name, store.name
        )))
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
            |(query, rest): (Self, Option<(Resolved, Floor)>)| async move {
                let (store, limit) = (&query.store.target, limits::MAX_QUERY_ROWS);
                let (floor, (mut resolved, mut page)) = match rest {
                    Some((rest, floor)) => {
                        let (_, page) = store
                            .select(query.name, &rest.selection, limit, floor)
                            .await?;
                        (floor, (rest, page))
                    }
                    None => {
                        let floor = store.floor().await?;
                        (floor, query.first_page(limit, floor).await?)
                    }
                };
                if !page.truncated {
                    return Ok((query.decode(page.rows)?, None));
                }
                query.advance(&mut resolved, &mut page.rows)?;
                let rest = (resolved, floor.raised_to(page.freshness.applied));
                Ok((query.decode(page.rows)?, Some((query, Some(rest)))))
            },
        );
        rows.boxed()
    }

    /// Moves the range up to the last value of a full page, and takes that value's rows out of it.
    fn advance(&self, resolved: &mut Resolved, rows: &mut Vec<RawRow>) -> Result<()> {
        let Selection::Range(range) = &mut resolved.selection else {
            return Err(self.too_many_ties(rows.len()));
        };
        let field = resolved.field.as_ref();
        let first_part = |row: &RawRow| {
            if let Some(extracted) = field.and_then(|field| field.extract(&row.key, &row.value)) {
                return Ok(Some(extracted));
            }
            let value = self.store.decode_value(&row.key, row.value.clone())?;
            let mut tuples = self.store.named_tuples(&value).into_iter();
            let tuple = tuples.find(|(name, _)| *name == self.name);
            Ok(
                match tuple.and_then(|(_, tuple)| tuple.into_iter().next()) {
                    // Metadata, which the server holds as bytes.
                    Some(Value::Text(text)) if field.is_some() => Some(Value::Bytes(text.into())),
                    other => other,
                },
            )
        };
        let first_parts = rows
            .iter()
            .map(first_part)
            .collect::<Result<Option<Vec<_>>>>()?;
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
        range.0 = Included(last);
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

type RawPage = Page<Bytes, Bytes>;

impl StoreRef {
    /// A page, and the id of the store that it came from unless nothing had to be sent.
    pub(super) async fn select(
        &self,
        name: &str,
        selection: &Selection,
        limit: usize,
        floor: Floor,
    ) -> Result<(Option<Uuid>, RawPage)> {
        if matches!(selection, Selection::Range(range) if values::is_empty(range)) {
            let (rows, truncated, freshness) = Default::default();
            return Ok((
                None,
                Page {
                    rows,
                    truncated,
                    freshness,
                },
            ));
        }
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
        Ok((Some(reply.store_id), page))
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
