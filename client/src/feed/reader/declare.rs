//! Creates a Reader so that it really starts where it was told to.

use super::Session;
use crate::client::declare;
use crate::feed::page_size::PageSize;
use crate::runtime::Backoff;
use crate::wire::limits::MAX_READER_CAPACITY;
use crate::wire::{self, ErrorCode, ReaderResource, ResourceKind};
use crate::{Cursor, Error, Name, Result, Start};

const KIND: ResourceKind = ResourceKind::Reader;

impl Session {
    /// Creates the Reader at `start` if it is missing, and checks that it reads this Feed. Returns
    /// whether this key may describe it.
    pub async fn declare(&self, start: &Start) -> Result<bool> {
        let declared = async {
            let feed_id = self.feed.describe().await?.feed_id;
            let reader = match self.find().await? {
                Some(reader) => reader,
                None => self.create(start).await?,
            };
            Ok::<_, Error>(reader.feed_id == feed_id)
        };
        let (reads_this_feed, may_describe) = match declared.await {
            // A key that may only read the Feed can still use a Reader that exists.
            Err(denied) if denied.is_unauthorized() => match self.frontier().await {
                Ok(counts) => (counts.is_none_or(|c| c.feed == self.feed.name), false),
                Err(error) if error.is_transient() => return Err(error),
                Err(_) => return Err(denied),
            },
            other => (other?, true),
        };
        match reads_this_feed {
            true => Ok(may_describe),
            false => Err(self.feed.bound_elsewhere(KIND, &self.name)),
        }
    }

    async fn find(&self) -> Result<Option<ReaderResource>> {
        declare::describe(&self.feed.client, KIND, &self.name).await
    }

    async fn create_at(&self, start: wire::Start) -> Result<ReaderResource> {
        let create =
            wire::CommandCreateReader::new(self.name.clone(), self.feed.name.clone(), start);
        declare::create_missing(&self.feed.client, KIND, &self.name, create).await
    }

    /// A Reader that is put at a cursor of a split Feed has no lag, and blocks further splits. So
    /// it is brought to its place under another name, where no consumer can start on it too soon.
    async fn create(&self, start: &Start) -> Result<ReaderResource> {
        let Some(cursor) = start.resolve(&self.feed).await? else {
            return self.create_at(wire::Start::Beginning).await;
        };
        let Ok(name) = Name::new(&format!("{}.wwstarting", self.name)) else {
            return self.create_at(wire::StartCursor::new(cursor).into()).await;
        };
        let (client, mut draft) = (&self.feed.client, Self::new(self.feed.clone(), name));
        let mut delays = client.retry_policy().backoff();
        loop {
            let moved = draft.move_to(&cursor).await;
            let rename = wire::CommandRename::new(KIND, draft.name.clone(), self.name.clone());
            let outcome = match moved {
                Ok(()) => client.command_as(rename).await,
                Err(error) => Err(error),
            };
            let Err(error) = outcome else { return outcome };
            // Replicas that start together fence each other, until one has finished.
            if let Some(reader) = self.find().await? {
                let drop_draft = wire::CommandDrop::new(KIND, draft.name);
                drop(client.command_as::<ReaderResource>(drop_draft).await);
                return Ok(reader);
            }
            if !error.is_stale_session() && !error.is(ErrorCode::AckCursorMismatch) {
                return Err(error);
            }
            draft.wait_for_rival(&mut delays).await;
        }
    }

    async fn wait_for_rival(&self, delays: &mut Backoff) {
        let mut last = None;
        loop {
            tokio::time::sleep(delays.next_delay() * 10).await;
            let now = self.describe().await.ok().map(|r| r.delivered_cursor);
            if now.is_none() || std::mem::replace(&mut last, now.clone()) == now {
                return;
            }
        }
    }

    async fn move_to(&mut self, cursor: &Cursor) -> Result<()> {
        if self.create_at(wire::Start::Beginning).await?.session_epoch > 0 {
            self.seek(wire::Start::Beginning).await?;
        }
        let is_split = self.frontier().await?.is_some_and(|c| c.ranges.len() > 1);
        if is_split {
            let has_arrived = match self.read_through(cursor).await {
                // Once retention has trimmed the Feed, it may not be read from its beginning.
                Err(error) if error.is_history_lost() => false,
                other => other?,
            };
            self.close().await?;
            if has_arrived {
                return Ok(());
            }
        }
        self.seek(wire::StartCursor::new(cursor.clone()).into())
            .await
    }

    async fn seek(&self, to: wire::Start) -> Result<()> {
        let seek = wire::CommandSeekReader::new(self.name.clone(), to);
        self.feed.client.command(seek).await.map(drop)
    }

    /// Acknowledges every record up to `cursor`. Returns `false` if the Feed does not show it.
    async fn read_through(&mut self, cursor: &Cursor) -> Result<bool> {
        let (mut size, mut limit) = (PageSize::growing(MAX_READER_CAPACITY), usize::MAX);
        self.open(MAX_READER_CAPACITY).await?;
        loop {
            let records = self.fetch(&mut size, limit, false).await?.records;
            match records.iter().position(|record| record.cursor() == *cursor) {
                None if records.is_empty() => return Ok(false),
                // The server takes an ack only for a whole page.
                Some(index) if index + 1 < records.len() => {
                    limit = index + 1;
                    self.open(MAX_READER_CAPACITY).await?;
                }
                found => {
                    self.ack().await?;
                    if found.is_some() {
                        return Ok(true);
                    }
                }
            }
        }
    }
}
