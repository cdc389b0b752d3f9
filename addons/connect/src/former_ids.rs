//! Recognises the PostgreSQL rows that version 0.1.0 wrote to a Feed, under ids of another form.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::StreamExt;
use whitewater_client::{Cursor, Feed, Result, Uuid, wire};

use crate::flow::Step;
use crate::{Event, Flow};

const LOOKUPS_IN_FLIGHT: usize = 32;
/// A Feed that has none of so many rows is taken to have none at all.
const MAX_MISSES: usize = 1000;

/// Finishes the events that `feed` has under their former ids, and passes on the others.
pub(crate) async fn skip_formerly_written<K, V>(
    events: Flow<K, V>,
    feed: &Feed<K, V>,
) -> Result<Flow<K, V>>
where
    K: Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    let control = Arc::clone(&events.control);
    if !control.has_former_ids.load(Relaxed) {
        return Ok(events);
    }
    let admin = feed.client().admin();
    let describe = || admin.describe::<wire::FeedResource>(feed.name());
    let finder = Arc::new(Finder {
        feed_id: control.retry_outages(describe).await?.feed_id,
        feed: feed.clone(),
        misses: AtomicUsize::new(0),
        has_found_any: AtomicBool::new(false),
    });
    let retries = Arc::clone(&control);
    let lookups = StreamExt::map(events, move |event| {
        let (finder, control) = (Arc::clone(&finder), Arc::clone(&retries));
        async move { (control.retry_outages(|| finder.has(&event)).await, event) }
    });
    let failures = Arc::clone(&control);
    let steps = lookups
        .buffered(LOOKUPS_IN_FLIGHT)
        .map(move |(found, event)| match found {
            Ok(false) => Step::Emit(event),
            Ok(true) => {
                event.envelope.replayed();
                Step::Pass
            }
            Err(error) => {
                failures.fail(error.with_context("looking for rows that version 0.1.0 wrote"));
                Step::Halt
            }
        });
    Ok(Flow::from_steps(control, steps))
}

struct Finder<K, V> {
    feed: Feed<K, V>,
    feed_id: Uuid,
    misses: AtomicUsize,
    has_found_any: AtomicBool,
}

impl<K: 'static, V: 'static> Finder<K, V> {
    async fn has(&self, event: &Event<K, V>) -> Result<bool> {
        let is_worth_asking =
            self.has_found_any.load(Relaxed) || self.misses.load(Relaxed) < MAX_MISSES;
        let Some((id, former)) = event.envelope.former_id().filter(|_| is_worth_asking) else {
            return Ok(false);
        };
        let lookup = wire::FeedLookup::new(self.feed.name().clone(), self.cursor_of(id));
        let record = match self.feed.client().call(&lookup).await {
            // An older server lacks the route.
            Err(error)
                if error.is(wire::ErrorCode::CursorUnknown) || error.status() == Some(404) =>
            {
                self.misses.fetch_add(1, Relaxed);
                return Ok(false);
            }
            record => record?,
        };
        self.has_found_any.store(true, Relaxed);
        let mut payload = Vec::new();
        let is_encoded = self
            .feed
            .codecs()
            .value()
            .encode(&event.value, &mut payload)
            .is_ok();
        Ok(former.covers_content || (is_encoded && payload == record.payload_base64[..]))
    }

    /// The server finds a record only by its cursor, which it derives from the request id thus.
    fn cursor_of(&self, id: Uuid) -> Cursor {
        let parts = [
            b"whitewater-feed-cursor-v2",
            &self.feed_id.as_bytes()[..],
            id.as_bytes(),
        ];
        URL_SAFE_NO_PAD
            .encode(blake3::hash(&parts.concat()).as_bytes())
            .into()
    }
}
