//! A page of records, and the requests that fetch one in either wire form.

use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::client::{Answer, Call, Reply};
use crate::codec::Codecs;
use crate::frames::Input;
use crate::frames::page::PageData;
use crate::runtime::Operation;
use crate::{Cursor, Error, RawRecord, Record, Result, json_page, wire};

/// The records of one fetch. Each is decoded by itself, so a bad one hides no other.
pub struct Page<K, V> {
    records: RawPage,
    cursor: Option<Cursor>,
    codecs: Codecs<K, V>,
}

impl<K, V> Page<K, V> {
    pub(crate) fn new(records: RawPage, cursor: Option<Cursor>, codecs: Codecs<K, V>) -> Self {
        Self {
            records,
            cursor,
            codecs,
        }
    }

    /// The records, decoded as they are reached.
    pub fn records(&self) -> impl ExactSizeIterator<Item = Result<Record<K, V>>>
    where
        K: 'static,
        V: 'static,
    {
        self.raw_records().map(|raw| raw.decode(&self.codecs))
    }

    /// The records as they were stored.
    pub fn raw_records(&self) -> impl ExactSizeIterator<Item = RawRecord> + use<K, V> {
        self.records.iter()
    }

    pub(crate) fn raw(&self) -> &RawPage {
        &self.records
    }

    /// The number of records. A short page does not mean that the end was reached.
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// Whether the page has no record.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where the page ends. It is `None` only at the beginning of a Feed.
    pub fn cursor(&self) -> Option<&Cursor> {
        self.cursor.as_ref()
    }
}

impl<K, V> fmt::Debug for Page<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Page")
            .field("len", &self.len())
            .field("cursor", &self.cursor)
            .finish()
    }
}

#[derive(Clone, Default)]
pub(crate) struct RawPage(Arc<PageData>);

impl RawPage {
    pub fn len(&self) -> usize {
        self.0.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn bytes(&self) -> usize {
        self.0.received.len() + self.0.inflated.len()
    }

    /// `index` must be below [`len`](Self::len).
    #[inline]
    pub fn record(&self, index: usize) -> RawRecord {
        RawRecord::new(&self.0, index)
    }

    pub fn cursor_texts(&self) -> impl Iterator<Item = &[u8]> {
        self.0
            .entries
            .iter()
            .map(|entry| &self.0.received[entry.cursor.clone()])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = RawRecord> + DoubleEndedIterator + use<> {
        let page = self.clone();
        (0..self.len()).map(move |index| page.record(index))
    }
}

/// A fetch's records, and the rest of its reply with `records` left empty.
pub(crate) struct Fetched<R> {
    pub records: RawPage,
    pub reply: R,
}

/// An operation that answers with a page.
pub(crate) trait Fetch: Operation {
    fn from_frames(reply: &Reply) -> Result<Fetched<Self::Response>>;
}

impl<O> Call<'_, O> {
    /// Sends a fetch, and reads whichever form the server answers in.
    pub(crate) async fn send_page(self) -> Result<Answer<Fetched<O::Response>>>
    where
        O: Fetch,
    {
        self.send_for_frames(|reply| {
            if O::INFO
                .response_frames
                .is_some_and(|frames| reply.has_media_type(frames))
            {
                return O::from_frames(reply);
            }
            let (records, json) = json_page::decode(reply)?;
            Ok(Fetched {
                records: RawPage(Arc::new(records)),
                reply: json,
            })
        })
        .await
    }
}

fn with_frames<R>(
    frames: bytes::Bytes,
    rest: impl FnOnce(Option<Cursor>) -> Result<R>,
) -> Result<Fetched<R>> {
    let (records, cursor) = PageData::from_frames(frames)?;
    Ok(Fetched {
        records: RawPage(Arc::new(records)),
        reply: rest(cursor)?,
    })
}

impl Fetch for wire::ReaderTemporaryFetch {
    fn from_frames(reply: &Reply) -> Result<Fetched<Self::Response>> {
        with_frames(reply.body.clone(), |cursor| {
            let mut rest = Self::Response::new(Vec::new());
            rest.next_cursor = cursor;
            Ok(rest)
        })
    }
}

impl Fetch for wire::ReaderFetch {
    fn from_frames(reply: &Reply) -> Result<Fetched<Self::Response>> {
        with_frames(reply.body.clone(), |cursor| {
            let mut rest = Self::Response::new(
                Vec::new(),
                number_header(reply, "x-whitewater-recommended-capacity")?,
                number_header(reply, "x-whitewater-retry-after-ms")?,
            );
            rest.delivered_cursor = cursor;
            rest.acknowledged_cursor = reply
                .header("x-whitewater-acknowledged-cursor")
                .map(Cursor::new);
            Ok(rest)
        })
    }
}

fn number_header(reply: &Reply, name: &str) -> Result<u64> {
    let number = reply.header(name).and_then(|text| text.parse().ok());
    number.ok_or_else(|| Error::protocol(format!("the reply's {name} header is not a number")))
}

impl Fetch for wire::SubscriptionMemberFetch {
    /// The body is the JSON reply less its records and cursor, and then a page.
    fn from_frames(reply: &Reply) -> Result<Fetched<Self::Response>> {
        let mut input = Input::new(&reply.body);
        let preamble = input.le_prefixed()?.rest();
        with_frames(reply.body.slice(input.range()), |cursor| {
            with_page_fields(preamble, cursor).map_err(|cause| {
                Error::protocol("the page's preamble does not match the contract")
                    .with_source(cause)
            })
        })
    }
}

fn with_page_fields<R: DeserializeOwned>(
    preamble: &[u8],
    cursor: Option<Cursor>,
) -> serde_json::Result<R> {
    let mut fields: serde_json::Map<_, _> = serde_json::from_slice(preamble)?;
    fields.insert(
        json_page::RECORDS.into(),
        serde_json::Value::Array(Vec::new()),
    );
    fields.insert("cursor".into(), serde_json::to_value(cursor)?);
    serde_json::from_value(fields.into())
}
