//! Moves data between Whitewater and files, Kafka and PostgreSQL, and loses none of it.
//!
//! A [`Pipeline`] turns each [`Source`] into a [`Flow`], which is a `Stream` of [`Event`]s. A flow
//! is transformed, split and merged, and ends in a [`Sink`]. A source's position is committed only
//! when everything derived from an event has been filtered out or made durable.
//!
//! ```no_run
//! use whitewater_connect::{FeedSink, FileSource, Pipeline};
//!
//! # async fn import(client: whitewater_client::Client) -> whitewater_client::Result<()> {
//! let errors = client.feed::<String, String>("logs.errors")?;
//! let pipeline = Pipeline::new("import")?;
//! pipeline
//!     .source(FileSource::lines(["web.log"]).checkpoint("web.checkpoint"))
//!     .filter(|line| line.value.contains("ERROR"))
//!     .key_by(|_| "web".to_owned())
//!     .sink(FeedSink::new(&errors));
//! pipeline.run().await?;
//! # Ok(()) }
//! ```

mod chunk;
mod control;
mod event;
mod feed;
mod file;
mod flow;
mod former_ids;
mod identity;
mod inlet;
mod optional;
mod pipeline;
mod sink;
mod store;
mod stored;

#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "postgres")]
pub mod postgres;

// The manual's examples need this crate's features, so they are compiled here.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/connect.md")]
mod manual {}

pub use event::{BadEvent, Event, NULL_KEY, Origin, TOMBSTONE};
pub use feed::{FeedSink, FeedSource};
pub use file::{FileSink, FileSource};
pub use flow::{Flow, KeyedState};
pub use optional::Optional;
pub use pipeline::{Pipeline, PipelineHandle, Source, Summary};
pub use sink::Sink;
pub use store::StoreSink;
