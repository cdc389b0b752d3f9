//! Streams of rows, and errors that name a row.

use std::fmt;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};

use crate::{CodecError, Error, Name, Result};

/// Yields the items of each page that `fetch` gives, for as long as it gives a next state.
pub(crate) fn pages<State, Item, Fetch>(
    first: State,
    mut fetch: impl FnMut(State) -> Fetch,
) -> impl Stream<Item = Result<Item>>
where
    Fetch: Future<Output = Result<(Vec<Item>, Option<State>)>>,
{
    let pages = stream::try_unfold(Some(first), move |state| {
        let page = state.map(&mut fetch);
        async move {
            let Some(page) = page else {
                return Ok::<_, Error>(None);
            };
            let (items, next) = page.await?;
            Ok(Some((stream::iter(items).map(Ok), next)))
        }
    });
    pages.try_flatten()
}

pub(crate) fn undecodable(owner: &Name, key: &[u8], cause: CodecError) -> Error {
    Error::from(cause).with_context(format_args!("the row `{}` of {owner}", ShownKey(key)))
}

/// The start of a key, for a message.
pub(super) struct ShownKey<'a>(pub &'a [u8]);

impl fmt::Display for ShownKey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.split_at_checked(80) {
            Some((start, [_, ..])) => write!(f, "{}...", start.escape_ascii()),
            _ => write!(f, "{}", self.0.escape_ascii()),
        }
    }
}
