//! Copies failed records to another Feed.

use bytes::Bytes;

use crate::feed::FeedRef;
use crate::{Append, Error, ErrorKind, Name, RawRecord, Result, Writer};

/// A letter that only points to its record keeps this much of the key.
const MAX_POINTER_KEY_BYTES: usize = 64 << 10;

pub(super) const PREFIX: &str = "dead_letter.";
const ERROR: &str = "dead_letter.error";
pub(super) const FEED: &str = "dead_letter.feed";
pub(super) const CURSOR: &str = "dead_letter.cursor";
pub(super) const CONSUMER: &str = "dead_letter.consumer";
pub(super) const OMITTED: &str = "dead_letter.omitted";

pub(super) struct DeadLetters {
    writer: Writer<Bytes, Bytes>,
    consumer: Name,
}

impl DeadLetters {
    pub async fn open(source: &FeedRef, consumer: &Name, feed: &str) -> Result<Self> {
        let feed = source.client.feed(feed)?;
        if *feed.name() == source.name {
            return Err(Error::invalid("a Feed cannot be its own dead-letter Feed"));
        }
        feed.declare().await?;
        Ok(Self {
            // Every consumer and replica that uses this Feed writes under the one name.
            writer: (feed.writer("deadletters").in_flight(1)).await?,
            consumer: consumer.clone(),
        })
    }

    pub async fn write(&self, source: &Name, record: &RawRecord, error: &Error) -> Result<()> {
        self.writer.reopen().await?;
        let (key, payload) = (record.key_bytes(), record.payload_bytes());
        let copy = Append::new(&key, &payload).metadata_of(record);
        match self.append(copy, source, record, error).await {
            // What a letter adds can take a record past the server's limits.
            Err(too_large) if too_large.kind() == ErrorKind::Invalid => {
                let (key, nothing) = (
                    key.slice(..key.len().min(MAX_POINTER_KEY_BYTES)),
                    Bytes::new(),
                );
                let pointer = Append::new(&key, &nothing).metadata(OMITTED, "true");
                self.append(pointer, source, record, error).await
            }
            other => other,
        }
    }

    async fn append(
        &self,
        letter: Append<'_, Bytes, Bytes>,
        source: &Name,
        record: &RawRecord,
        error: &Error,
    ) -> Result<()> {
        let (reason, cursor) = (error.reason(), record.cursor());
        let letter = letter
            .metadata_entry(ERROR, reason.into_bytes())
            .metadata_entry(FEED, source.to_string().into_bytes())
            .metadata_entry(CURSOR, cursor.to_string().into_bytes())
            .metadata_entry(CONSUMER, self.consumer.to_string().into_bytes())
            .derived_from(record, &format!("dead-letter {}", self.consumer), 0);
        self.writer.append(letter).await.map(drop)
    }
}
