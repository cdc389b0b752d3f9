//! Queries an Index.

use std::ops::RangeBounds;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;

use super::search::{Next, Search};
use super::{FREEZE_HINT, Index, IndexRef};
use crate::codec::{Term, ToTuple, ToValue};
use crate::state::rows::{pages, undecodable};
use crate::state::values;
use crate::wire::{self, ErrorCode, IndexConsistency, IndexStage, limits};
use crate::{Cursor, Result};

/// A query of an [`Index`]. Rows come in the order of their fields, then of their keys.
#[derive(Debug)]
#[must_use = "nothing is sent until the query is fetched"]
pub struct Query<K, V> {
    index: Index<K, V>,
    search: Search<Term>,
    limit: usize,
    /// `None` leaves it to whether the result can say that it is behind.
    strict: Option<bool>,
}

/// The latest record of one key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row<K, V> {
    /// Its key.
    pub key: K,
    /// Its payload.
    pub value: V,
    /// It lost a unique value to an earlier record.
    pub conflicted: bool,
}

/// The first rows that a query matches.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page<K, V> {
    /// At most as many as the limit.
    pub rows: Vec<Row<K, V>>,
    /// More rows may match.
    pub truncated: bool,
    /// The Index may lack records of its Feed, so that rows are missing or old. This can last for good.
    pub behind: bool,
    /// The last record that the Index holds.
    pub applied_cursor: Option<Cursor>,
}

impl<K, V> Index<K, V> {
    /// The rows with these values: one, or a tuple with one for each field.
    pub fn exact(&self, values: impl ToTuple) -> Query<K, V> {
        self.query(values.to_terms(), Next::Nothing)
    }

    /// The rows whose first fields have these values. The query can go on to the next field.
    pub fn prefix(&self, leading: impl ToTuple) -> Query<K, V> {
        self.query(leading.to_terms(), Next::Anything)
    }

    /// The rows whose first field is in `range`. See [`Query::range`].
    pub fn range<T: ToValue>(&self, range: impl RangeBounds<T>) -> Query<K, V> {
        self.all().range(range)
    }

    /// Every row. The query can go on to the first field.
    pub fn all(&self) -> Query<K, V> {
        self.query(Vec::new(), Next::Anything)
    }

    fn query(&self, leading: Vec<Term>, next: Next<Term>) -> Query<K, V> {
        Query {
            index: self.clone(),
            search: Search { leading, next },
            limit: limits::MAX_QUERY_ROWS,
            strict: None,
        }
    }
}

impl<K, V> Query<K, V> {
    /// Keeps the rows whose next field is in `range`. An open end stays within the other's kind,
    /// so `..7` finds integers only. A range that the server cannot order as Rust does is refused.
    pub fn range<T: ToValue>(mut self, range: impl RangeBounds<T>) -> Self {
        self.search.next = Next::Within((
            range.start_bound().map(Term::of),
            range.end_bound().map(Term::of),
        ));
        self
    }

    /// Keeps the rows whose next field begins with `text`.
    pub fn starting_with(mut self, text: &str) -> Self {
        self.search.next = Next::StartsWith(text.to_owned());
        self
    }

    /// Sets the most rows in a page, up to the default of 1,000.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Waits until the Index holds every record of its Feed. On a Feed that is never quiet, this
    /// may fail at the client's deadline.
    pub fn strict(self) -> Self {
        Self {
            strict: Some(true),
            ..self
        }
    }

    /// Lets [`stream`](Self::stream) yield rows although the Index lacks records of its Feed.
    pub fn allow_behind(self) -> Self {
        Self {
            strict: Some(false),
            ..self
        }
    }
}

impl<K: 'static, V: 'static> Query<K, V> {
    /// Fetches the first rows. It waits out a rebuild, up to the client's deadline. Cancelling is safe.
    pub async fn fetch(&self) -> Result<Page<K, V>> {
        values::check_limit(self.limit)?;
        let found = self
            .send(None, self.limit, self.strict == Some(true))
            .await?;
        let Some(mut page) = found.page else {
            return Ok(Page {
                rows: Vec::new(),
                truncated: false,
                behind: false,
                applied_cursor: None,
            });
        };
        page.rows.truncate(self.limit);
        let rows = self.decode(page.rows)?;
        Ok(Page {
            rows,
            truncated: page.truncated,
            behind: page.behind,
            applied_cursor: page.applied_cursor,
        })
    }

    /// Yields every matching row, whatever the limit. Dropping it is safe.
    ///
    /// A row cannot say that others are missing, so a stream is [strict](Self::strict) unless you
    /// [`allow_behind`](Self::allow_behind).
    ///
    /// The server has no paging, so each page starts from the values in the last. That fails for a
    /// metadata field, which rows do not show, and for 1,000 rows or more that are equal in every
    /// field. Pages are no snapshot.
    pub fn stream(self) -> BoxStream<'static, Result<Row<K, V>>>
    where
        K: Send,
        V: Send,
    {
        let first = (self, Vec::new());
        let rows = pages(
            first,
            |(query, mut later): (Self, Vec<Search>)| async move {
                let strict = query.strict != Some(false);
                let found = query
                    .send(later.pop(), limits::MAX_QUERY_ROWS, strict)
                    .await?;
                let (mut rows, truncated) = found
                    .page
                    .map(|page| (page.rows, page.truncated))
                    .unwrap_or_default();
                if truncated {
                    later.extend(found.resolved.remainder(&found.index, &mut rows)?);
                }
                let rows = query.decode(rows)?;
                Ok((rows, (!later.is_empty()).then_some((query, later))))
            },
        );
        rows.boxed()
    }

    /// Sends the query, or else `rest`, which is what an earlier page has left of it.
    async fn send(&self, rest: Option<Search>, limit: usize, strict: bool) -> Result<Found> {
        let record = self.index.codecs.record_type();
        let resolve = |index: &wire::IndexResource| match &rest {
            Some(rest) => Ok(rest.clone()),
            None => self.search.resolve(index, &record),
        };
        self.index.target.search(&resolve, limit, strict).await
    }

    fn decode(&self, rows: Vec<wire::IndexRow>) -> Result<Vec<Row<K, V>>> {
        let codecs = &self.index.codecs;
        let decode = |row: wire::IndexRow| {
            let key = row.key_base64.0;
            let failed = |cause| undecodable(self.index.name(), &key, cause);
            let value = codecs
                .value()
                .decode(row.payload_base64.0)
                .map_err(failed)?;
            Ok(Row {
                key: (codecs.key().decode(key.clone()))
                    .map_err(|cause| failed(codecs.explain_key(&key, cause)))?,
                value,
                conflicted: row.conflicted,
            })
        };
        rows.into_iter().map(decode).collect()
    }
}

/// Gives the search to send, for an Index's present definition.
type Resolve<'a> = dyn Fn(&wire::IndexResource) -> Result<Search> + Sync + 'a;

struct Found {
    index: Arc<wire::IndexResource>,
    resolved: Search,
    /// `None` if nothing could match, and nothing was sent.
    page: Option<wire::IndexPage>,
}

impl IndexRef {
    async fn search(&self, resolve: &Resolve<'_>, limit: usize, strict: bool) -> Result<Found> {
        let cached = self.described.lock().clone();
        if let Some(index) = cached {
            // The name of an Index that is dropped can be defined again, with other fields.
            match self.search_as(index.clone(), resolve, limit, strict).await {
                Ok(found)
                    if found
                        .page
                        .as_ref()
                        .is_some_and(|page| page.index_id != index.index_id) => {}
                Err(error) if error.is_refused() => {}
                other => return other,
            }
        }
        self.search_as(self.describe().await?, resolve, limit, strict)
            .await
    }

    async fn search_as(
        &self,
        index: Arc<wire::IndexResource>,
        resolve: &Resolve<'_>,
        limit: usize,
        strict: bool,
    ) -> Result<Found> {
        let resolved = resolve(&index)?;
        let Some(mut request) = resolved.request(&self.name) else {
            return Ok(Found {
                index,
                resolved,
                page: None,
            });
        };
        // The server's flag means only that the page is full, so one row too many is asked for.
        request.limit = (limit + 1).min(limits::MAX_QUERY_ROWS) as u64;
        request.strict = strict || index.consistency == IndexConsistency::Strict;
        let mut backoff = self.client.retry_policy().start();
        loop {
            let error = match self.client.call(&request).await {
                Ok(page) => {
                    return Ok(Found {
                        index,
                        resolved,
                        page: Some(page),
                    });
                }
                Err(error) => error,
            };
            let not_ready = error.is(ErrorCode::IndexNotReady);
            if not_ready && self.describe().await?.stage == IndexStage::Declared {
                return Err(error.with_context(format_args!(
                    "the Index {} has never been built; call rebuild",
                    self.name
                )));
            }
            // Large rows can pass the server's bound on a result, which has no code of its own.
            if error.is(ErrorCode::BadRequest) && request.limit >= 4 {
                request.limit /= 4;
            } else if !not_ready && !error.is(ErrorCode::IndexBehind) {
                return Err(error);
            } else if !backoff.wait().await {
                return Err(error.with_context(format_args!(
                    "the Index {} has not caught up with its Feed ({FREEZE_HINT})",
                    self.name
                )));
            }
        }
    }
}
