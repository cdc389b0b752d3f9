//! Walks a store in key order.

use std::future::ready;

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};

use super::read::Floor;
use super::{RawRow, Row, Store, StoreRef};
use crate::codec::KeyFilter;
use crate::state::rows::pages;
use crate::wire::{self, ErrorCode};
use crate::{Error, Result};

impl<K: 'static, V: 'static> Store<K, V> {
    /// Yields every row, in the order of the encoded keys. Dropping it is safe.
    ///
    /// It is no snapshot: a row that is written meanwhile may be missed. Past about 4 MB of rows
    /// the server fails it; [`Query::stream`](super::Query::stream) has no such limit.
    pub fn iterate(&self) -> BoxStream<'static, Result<Row<K, V>>> {
        let store = self.clone();
        self.target
            .clone()
            .rows()
            .map(move |row| store.decode_row(row?))
            .boxed()
    }

    /// Yields the keys that match `pattern`, where `*` is one token and `>` is all the rest.
    ///
    /// The server has no filter, so this [iterates](Self::iterate), with the same limits.
    pub fn keys(&self, pattern: &str) -> Result<BoxStream<'static, Result<K>>> {
        let (store, filter) = (self.clone(), KeyFilter::new(pattern, self.codecs.key())?);
        let matching = self
            .target
            .clone()
            .rows()
            .try_filter(move |row| ready(filter.matches(&row.key)));
        Ok(matching.map(move |row| store.decode_key(row?.key)).boxed())
    }
}

impl StoreRef {
    fn rows(self) -> impl Stream<Item = Result<RawRow>> {
        let request = wire::StateStoreIterate::new(self.name.clone());
        pages(
            (self, request, None),
            |(store, mut request, floor): (Self, _, Option<Floor>)| async move {
                let floor = match floor {
                    Some(floor) => floor,
                    None => {
                        store.refuse_kv_store().await?;
                        store.floor().await?
                    }
                };
                let page = store
                    .read(&request, floor)
                    .await
                    .map_err(|error| store.explain(error))?;
                let rows = page.rows.into_iter().map(|row| Row {
                    key: row.key_base64.0,
                    value: row.payload_base64.0,
                    sequence: row.applied_seq,
                });
                if page.next_key_base64.is_some()
                    && page.next_key_base64 <= request.after_key_base64
                {
                    return Err(Error::protocol("a page of rows did not advance"));
                }
                request.after_key_base64 = page.next_key_base64;
                let more = request.after_key_base64.is_some();
                Ok((
                    rows.collect(),
                    more.then_some((store, request, Some(floor.raised_to(page.pinned_seq)))),
                ))
            },
        )
    }

    fn explain(&self, error: Error) -> Error {
        if !error.is(ErrorCode::StoreApplyFailed) {
            return error;
        }
        error.with_context(format_args!(
            "{} is too large for the server to iterate; stream it through a named key, or watch it",
            self.name
        ))
    }
}
