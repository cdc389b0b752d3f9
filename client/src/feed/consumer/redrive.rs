//! Sends dead letters back to the consumers that gave them up, and to no one else.
//!
//! Each consumer has a side Feed for them, which a second driver reads into the same handler.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::batch::Batch;
use super::control::{Control, Lifetime};
use super::dead_letter::{CONSUMER, CURSOR, FEED, OMITTED, PREFIX};
use super::reader_source::ReaderSource;
use super::settings::{OnFailure, Settings};
use super::takeover::Timing;
use super::{SpawnDriver, State, declare};
use crate::feed::FeedRef;
use crate::feed::page_size::PageSize;
use crate::reader::{DEFAULT_CAPACITY, Session};
use crate::wire::{self, ErrorCode};
use crate::{Append, Client, Cursor, Name, RawRecord, Result, Start, Writer};

/// Format 1 of the names: the last segment of each Reader and Writer, and a part of each side Feed's.
const SEGMENT: &str = "wwredrive";

fn side_feed(dead_letters: &str, consumer: &str) -> Result<Name> {
    Ok(Name::new(&format!("{dead_letters}.{SEGMENT}.{consumer}"))?)
}

fn session_on(feed: &FeedRef) -> Result<Session> {
    let name = Name::new(&format!("{}.{SEGMENT}", feed.name))?;
    Ok(Session::new(feed.clone(), name))
}

/// What [`Client::redrive`] did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Redriven {
    /// Letters that were sent back.
    pub sent: u64,
    /// Records that are no consumer's letter, or point to a record that retention has deleted.
    pub skipped: u64,
}

impl Client {
    /// Sends each letter that this dead-letter Feed holds now, and that was not sent before, back
    /// to the consumer that gave it up. No other reader of the source Feed sees it again.
    ///
    /// A running consumer handles it within seconds, under a new cursor and after any later records
    /// of its key. If it fails again it becomes a new letter. This can be cancelled and called again.
    pub async fn redrive(&self, dead_letters: impl AsRef<str>) -> Result<Redriven> {
        let feed = self.feed::<Bytes, Bytes>(dead_letters)?.target;
        let mut session = session_on(&feed)?;
        session.declare(&Start::Beginning).await?;
        session.open(DEFAULT_CAPACITY).await?;
        // Letters that fail again meanwhile are left for the next time.
        let waiting = session
            .frontier()
            .await?
            .map(|counts| counts.unacknowledged);
        let mut left = waiting.map_or(usize::MAX, |count| count as usize);
        let (mut size, mut writers) = (PageSize::growing(DEFAULT_CAPACITY), HashMap::new());
        let mut outcome = Redriven::default();
        while left > 0 {
            let letters = session.fetch(&mut size, left, false).await?.records;
            if letters.is_empty() {
                break;
            }
            for letter in letters.iter() {
                match send_back(&feed, &letter, &mut writers).await {
                    Ok(true) => outcome.sent += 1,
                    Ok(false) => outcome.skipped += 1,
                    Err(error) => return Err(error.with_record(letter)),
                }
            }
            for writer in writers.values() {
                writer.flush().await?;
            }
            session.ack().await?;
            left = left.saturating_sub(letters.len());
        }
        session.close().await?;
        Ok(outcome)
    }
}

/// Queues the letter's record. Returns `false` if there is none.
async fn send_back(
    dead_letters: &FeedRef,
    letter: &RawRecord,
    writers: &mut HashMap<Name, Writer<Bytes, Bytes>>,
) -> Result<bool> {
    let client = &dead_letters.client;
    let text = |name| str::from_utf8(letter.metadata().get(name)?).ok();
    let side = text(CONSUMER).map(|consumer| side_feed(dead_letters.name.as_str(), consumer));
    let (Some(Ok(side)), Some(Ok(source)), Some(cursor)) =
        (side, text(FEED).map(Name::new), text(CURSOR))
    else {
        return Ok(false);
    };
    let (key, payload, metadata) = if text(OMITTED).is_some() {
        let record = match client
            .call(&wire::FeedLookup::new(source, Cursor::new(cursor)))
            .await
        {
            Err(error) if error.is_history_lost() || error.is(ErrorCode::FeedUnknown) => {
                return Ok(false);
            }
            other => other?,
        };
        let entries = record
            .metadata_base64
            .into_iter()
            .map(|(name, value)| (name, value.0.to_vec()));
        (
            record.key_base64.0,
            record.payload_base64.0,
            Vec::from_iter(entries),
        )
    } else {
        let own = letter
            .metadata()
            .filter(|(name, _)| !name.starts_with(PREFIX));
        let entries = own.map(|(name, value)| (name.to_owned(), value.to_vec()));
        (
            letter.key_bytes(),
            letter.payload_bytes(),
            Vec::from_iter(entries),
        )
    };
    let writer = match writers.entry(side) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => {
            let feed = client.feed(entry.key())?;
            feed.declare().await?;
            // The consumer's key may not be allowed to create its Reader.
            session_on(&feed.target)?.declare(&Start::Beginning).await?;
            // Its failures come with the flush.
            entry.insert(feed.writer(SEGMENT).on_undelivered(|_| {}).await?)
        }
    };
    let record = Append::new(&key, &payload).derived_from(letter, SEGMENT, 0);
    let add =
        |record, (name, value): (String, Vec<u8>)| Append::metadata_entry(record, name, value);
    drop(
        writer
            .enqueue(metadata.into_iter().fold(record, add))
            .await?,
    );
    Ok(true)
}

/// Starts the task that waits for the consumer's side Feed, and then reads it for good.
pub(super) fn spawn_side_driver(
    settings: &Settings,
    consumer: &Name,
    control: &Arc<Control>,
    batches: &mpsc::UnboundedSender<Arc<Batch>>,
) {
    let OnFailure::DeadLetter(dead_letters) = &settings.on_failure else {
        return;
    };
    // Nothing can be sent back under a name that is too long.
    let Ok(name) = side_feed(dead_letters, consumer.as_str()) else {
        return;
    };
    let mut settings = settings.clone();
    (settings.feed.name, settings.start, settings.on_failure) =
        (name, Start::Beginning, OnFailure::Stop);
    let (lifetime, batches) = (Lifetime(control.child()), batches.clone());
    tokio::spawn(async move {
        let control = &lifetime.0;
        let appearance = async {
            loop {
                sleep(Timing::new(settings.takeover_after, settings.idle_poll).term).await;
                if control.root().state() == State::Active {
                    match prepare(&settings).await {
                        Ok(Some(spawn_driver)) => return spawn_driver,
                        Err(error) if !error.is_transient() => control.report(&error),
                        // The consumer's own driver reports an outage.
                        Ok(None) | Err(_) => {}
                    }
                }
            }
        };
        if let Some(spawn_driver) = control.unless_stopped(appearance).await {
            spawn_driver(settings, lifetime, batches);
        }
    });
}

async fn prepare(settings: &Settings) -> Result<Option<SpawnDriver>> {
    let feed = &settings.feed;
    if feed
        .client
        .find::<wire::FeedResource>(&feed.name)
        .await?
        .is_none()
    {
        return Ok(None);
    }
    let session = session_on(feed)?;
    let name = session.name.clone();
    declare(ReaderSource::new(session), &name, settings)
        .await
        .map(Some)
}

#[test]
fn the_side_feeds_name_never_changes() {
    let name = side_feed("shop.rejected", "shop.orders.billing").unwrap();
    assert_eq!(name.as_str(), "shop.rejected.wwredrive.shop.orders.billing");
}
