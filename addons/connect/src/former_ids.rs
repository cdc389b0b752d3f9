//! Recognises the PostgreSQL rows that version 0.1.0 wrote to a Feed, under ids of another form.
//!
//! A former id depends on all rows before its own, so it can be worked out only until one of them
//! changes. The present ids of the rows that were found are therefore kept, in a Feed of their
//! own: for `shop.rows`, in `shop.wwupgrade.rows`.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use whitewater_client::{Bytes, Cursor, Feed, Result, Uuid, wire};

use crate::control::Control;
use crate::{Event, Flow};

const LOOKUPS_IN_FLIGHT: usize = 32;
const CHUNK_EVENTS: usize = 1000;
/// A Feed that has none of so many rows is taken to have none at all.
const MAX_MISSES: usize = 1000;
/// A record of found rows is this version, and then their ids. Its key is their Feed's id.
const VERSION: u8 = 1;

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
    let finder = control
        .retry_outages(|| Finder::load(feed, &control))
        .await?;
    let start = (finder, events.ready_chunks(CHUNK_EVENTS));
    let kept = stream::unfold(start, |(mut finder, mut chunks)| async move {
        match finder.sift(chunks.next().await?).await {
            Ok(kept) => Some((stream::iter(kept), (finder, chunks))),
            Err(error) => {
                (finder.control)
                    .fail(error.with_context("looking for rows that version 0.1.0 wrote"));
                None
            }
        }
    });
    Ok(Flow::new(control, kept.flatten().boxed()))
}

struct Finder<K, V> {
    feed: Feed<K, V>,
    feed_id: Uuid,
    control: Arc<Control>,
    /// The present ids of the rows that the Feed has under former ones.
    found: HashSet<Uuid>,
    misses: usize,
    has_had_hit: bool,
}

fn name_of_found<K, V>(feed: &Feed<K, V>) -> String {
    let name = feed.name().as_str();
    let (domain, last) = name.rsplit_once('.').unwrap_or(("", name));
    format!("{domain}.wwupgrade.{last}")
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Finder<K, V> {
    async fn load(feed: &Feed<K, V>, control: &Arc<Control>) -> Result<Self> {
        let (admin, name) = (feed.client().admin(), name_of_found(feed));
        let feed_id = admin
            .describe::<wire::FeedResource>(feed.name())
            .await?
            .feed_id;
        let mut found = HashSet::new();
        // Nearly always it is missing, and the server is slow to deny a name.
        let feeds = admin.list::<wire::FeedResource>().await?;
        if feeds.iter().any(|it| it.name.as_str() == name) {
            let mut records = feed
                .client()
                .feed::<Bytes, Bytes>(&name)?
                .history()
                .stream();
            while let Some(record) = records.try_next().await? {
                if let [VERSION, ids @ ..] = &record.value[..]
                    && record.key[..] == feed_id.as_bytes()[..]
                {
                    found.extend(
                        ids.as_chunks::<16>()
                            .0
                            .iter()
                            .copied()
                            .map(Uuid::from_bytes),
                    );
                }
            }
        }
        Ok(Self {
            feed: feed.clone(),
            feed_id,
            control: Arc::clone(control),
            found,
            misses: 0,
            has_had_hit: false,
        })
    }

    /// Finishes the events that the Feed has, and gives the others.
    async fn sift(&mut self, mut events: Vec<Event<K, V>>) -> Result<Vec<Event<K, V>>> {
        let is_worth_asking = self.has_had_hit || self.misses < MAX_MISSES;
        let mut lookups = Vec::new();
        for event in &events {
            if is_worth_asking
                && event.envelope.former_id().is_some()
                && !self.found.contains(&event.id())
            {
                lookups.push(self.look_up(event));
            }
        }
        let answers: Vec<Answer> = stream::iter(lookups)
            .buffered(LOOKUPS_IN_FLIGHT)
            .try_collect()
            .await?;
        let mut record = vec![VERSION];
        for answer in answers {
            self.misses += usize::from(answer == Answer::Missing);
            self.has_had_hit |= answer != Answer::Missing;
            if let Answer::Same(id) = answer {
                self.found.insert(id);
                record.extend_from_slice(id.as_bytes());
            }
        }
        if record.len() > 1 {
            let record = Bytes::from(record);
            self.control.retry_outages(|| self.keep(&record)).await?;
        }
        if !self.found.is_empty() {
            for event in events.extract_if(.., |it| self.found.contains(&it.id())) {
                event.envelope.replayed();
            }
        }
        Ok(events)
    }

    async fn keep(&self, record: &Bytes) -> Result<()> {
        let found = self
            .feed
            .client()
            .feed::<Bytes, Bytes>(name_of_found(&self.feed))?;
        found.declare().await?;
        let key = Bytes::copy_from_slice(self.feed_id.as_bytes());
        let writer = found.writer("connect").await?;
        writer.append((&key, record)).await.map(drop)
    }

    async fn look_up(&self, event: &Event<K, V>) -> Result<Answer> {
        let Some((id, former)) = event.envelope.former_id() else {
            return Ok(Answer::Missing);
        };
        let lookup = wire::FeedLookup::new(self.feed.name().clone(), self.cursor_of(id));
        let ask = || async { self.feed.client().call(&lookup).await };
        let record = match self.control.retry_outages(ask).await {
            // An older server lacks the route.
            Err(error)
                if error.is(wire::ErrorCode::CursorUnknown) || error.status() == Some(404) =>
            {
                return Ok(Answer::Missing);
            }
            record => record?,
        };
        let mut payload = Vec::new();
        let is_encoded = self
            .feed
            .codecs()
            .value()
            .encode(&event.value, &mut payload)
            .is_ok();
        let is_same = former.covers_content || (is_encoded && payload == record.payload_base64[..]);
        Ok(if is_same {
            Answer::Same(event.id())
        } else {
            Answer::Changed
        })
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

/// What a Feed has under a row's former id.
#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Missing,
    Changed,
    /// With the row's present id.
    Same(Uuid),
}
