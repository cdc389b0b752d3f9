//! Domains, Feeds, and the Writers and Readers bound to them.

use uuid::Uuid;

use super::{Admin, Declaration};
use crate::client::declaration::{Definition, feed_id};
use crate::client::parse_name;
use crate::feed::FeedRef;
use crate::wire::{self, Command};
use crate::{Client, Name, Result, Start};

/// The definition of a Domain, from [`Admin::domain`].
#[derive(Debug, Clone)]
pub struct NewDomain(());

/// The definition of a Feed, from [`Admin::feed`].
#[derive(Debug, Clone)]
pub struct NewFeed {
    encrypted: bool,
}

/// The definition of a Writer, from [`Admin::writer`].
#[derive(Debug, Clone)]
pub struct NewWriter {
    feed: String,
}

/// The definition of a Reader, from [`Admin::reader`].
#[derive(Debug, Clone)]
pub struct NewReader {
    feed: String,
    start: Start,
}

impl Admin {
    /// A Domain to create or declare.
    pub fn domain(&self, name: impl AsRef<str>) -> Declaration<NewDomain> {
        Declaration::new(&self.client, name, NewDomain(()))
    }

    /// A Feed to create or declare. Declaring also makes a Domain for it, if it has none.
    pub fn feed(&self, name: impl AsRef<str>) -> Declaration<NewFeed> {
        Declaration::new(&self.client, name, NewFeed { encrypted: false })
    }

    /// A Writer of `feed` to create or declare, under exactly this cluster-wide name.
    pub fn writer(&self, name: impl AsRef<str>, feed: impl AsRef<str>) -> Declaration<NewWriter> {
        Declaration::new(
            &self.client,
            name,
            NewWriter {
                feed: feed.as_ref().to_owned(),
            },
        )
    }

    /// A Reader of `feed` to create or declare, under exactly this cluster-wide name.
    pub fn reader(&self, name: impl AsRef<str>, feed: impl AsRef<str>) -> Declaration<NewReader> {
        let reader = NewReader {
            feed: feed.as_ref().to_owned(),
            start: Start::Beginning,
        };
        Declaration::new(&self.client, name, reader)
    }

    /// Opens a new session of a Writer, which fences the previous one, and returns its epoch. A
    /// key without admin rights can then append under that epoch.
    ///
    /// If cancelled, the previous session may still be fenced.
    pub async fn open_writer_session(&self, writer: impl AsRef<str>) -> Result<u64> {
        let open = wire::CommandOpenWriterSession::new(parse_name(writer)?);
        Ok(self.client.command(open).await?.session_epoch)
    }

    /// Ends a Writer's session, if `epoch` is still its current one.
    ///
    /// If cancelled, the session may still end.
    pub async fn revoke_writer_session(&self, writer: impl AsRef<str>, epoch: u64) -> Result<()> {
        let revoke = wire::CommandRevokeWriterSession::new(parse_name(writer)?, epoch);
        self.client.command(revoke).await.map(drop)
    }

    /// Moves a Reader of `feed` to exactly `start`. An open session goes on from there.
    ///
    /// If cancelled, it may still be moved.
    pub async fn seek_reader(
        &self,
        reader: impl AsRef<str>,
        feed: impl AsRef<str>,
        start: Start,
    ) -> Result<wire::ReaderResource> {
        let feed = FeedRef {
            client: self.client.clone(),
            name: parse_name(feed)?,
        };
        let reader: wire::ReaderResource = self.describe(reader).await?;
        // The server would accept another Feed's cursor, and every fetch would then fail.
        feed.check_binding(wire::ResourceKind::Reader, &reader.name, reader.feed_id)
            .await?;
        let seek = wire::CommandSeekReader::new(reader.name, start.for_reader(&feed).await?);
        self.client.command(seek).await
    }

    /// Keeps a Feed from being dropped, erased or expired until the hold is lifted.
    ///
    /// If cancelled, the hold may still be set.
    pub async fn set_legal_hold(
        &self,
        feed: impl AsRef<str>,
        reason: impl Into<String>,
    ) -> Result<wire::LegalHold> {
        self.client
            .command(wire::CommandSetLegalHold::new(parse_name(feed)?).with_reason(reason))
            .await
    }

    /// Lifts a Feed's legal hold. If cancelled, it may still be lifted.
    pub async fn lift_legal_hold(&self, feed: impl AsRef<str>) -> Result<()> {
        self.client
            .command(wire::CommandDropLegalHold::new(parse_name(feed)?))
            .await
            .map(drop)
    }

    /// Drops a Feed and purges its records for good, which dropping alone does not do.
    ///
    /// If cancelled, they may still be purged.
    pub async fn erase_feed(&self, feed: impl AsRef<str>) -> Result<wire::FeedResource> {
        self.client
            .command(wire::CommandEraseFeed::new(parse_name(feed)?))
            .await
    }
}

impl Declaration<NewFeed> {
    /// Encrypts the Feed's records at rest.
    pub fn encrypted(self) -> Self {
        self.edit(|feed| feed.encrypted = true)
    }
}

impl Declaration<NewReader> {
    /// Sets where a new Reader begins. One that exists keeps its position.
    pub fn start(self, start: Start) -> Self {
        self.edit(|reader| reader.start = start)
    }
}

impl Definition for NewDomain {
    type Resource = wire::DomainResource;

    async fn command(&self, _: &Client, name: Name) -> Result<Command> {
        Ok(wire::CommandCreateDomain::new(name).into())
    }
}

impl Definition for NewFeed {
    type Resource = wire::FeedResource;

    const MAKES_DOMAIN: bool = true;

    async fn command(&self, _: &Client, name: Name) -> Result<Command> {
        Ok(wire::CommandCreateFeed::new(name)
            .with_encrypted(self.encrypted)
            .into())
    }

    async fn difference(&self, _: &Client, feed: &Self::Resource) -> Result<Option<&'static str>> {
        Ok((self.encrypted && !feed.encrypted).then_some("is not encrypted"))
    }
}

impl Definition for NewWriter {
    type Resource = wire::WriterResource;

    async fn command(&self, _: &Client, name: Name) -> Result<Command> {
        Ok(wire::CommandCreateWriter::new(name, parse_name(&self.feed)?).into())
    }

    async fn difference(
        &self,
        client: &Client,
        writer: &Self::Resource,
    ) -> Result<Option<&'static str>> {
        other_feed(client, &self.feed, writer.feed_id).await
    }
}

impl Definition for NewReader {
    type Resource = wire::ReaderResource;

    async fn command(&self, client: &Client, name: Name) -> Result<Command> {
        let feed = FeedRef {
            client: client.clone(),
            name: parse_name(&self.feed)?,
        };
        let start = self.start.for_reader(&feed).await?;
        Ok(wire::CommandCreateReader::new(name, feed.name, start).into())
    }

    async fn difference(
        &self,
        client: &Client,
        reader: &Self::Resource,
    ) -> Result<Option<&'static str>> {
        other_feed(client, &self.feed, reader.feed_id).await
    }
}

async fn other_feed(client: &Client, wanted: &str, bound: Uuid) -> Result<Option<&'static str>> {
    Ok((feed_id(client, wanted).await? != Some(bound)).then_some("belongs to another Feed"))
}
