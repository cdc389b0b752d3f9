//! The replies that are pages, in either wire form.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use whitewater_runtime::Operation;
use whitewater_runtime::raw::Reply;

use super::frames::Input;
use super::frames::page::PageData;
use super::{RawPage, json_page};
use crate::{Cursor, Error, Result, wire};

/// A fetch's records, and the rest of its reply with `records` left empty.
pub(crate) struct Fetched<R> {
    pub records: RawPage,
    pub reply: R,
}

/// An operation that answers with a page.
pub(crate) trait Fetch: Operation {
    fn from_frames(reply: &Reply) -> Result<Fetched<Self::Response>>;
}

/// Reads whichever form the server answered in.
pub(crate) fn decode<O: Fetch>(reply: &Reply) -> Result<Fetched<O::Response>> {
    if (O::INFO.response_frames).is_some_and(|frames| reply.has_media_type(frames)) {
        return O::from_frames(reply);
    }
    let (records, reply) = json_page::decode(reply)?;
    let records = RawPage(Arc::new(records));
    Ok(Fetched { records, reply })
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
    let mut envelope: json_page::Envelope = serde_json::from_slice(preamble)?;
    envelope.insert("cursor".into(), serde_json::to_value(cursor)?);
    json_page::without_records(envelope)
}
