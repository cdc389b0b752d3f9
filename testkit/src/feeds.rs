//! Looking into Feeds, and bringing about what only load does on a real cluster.

use std::collections::BTreeMap;

use bytes::Bytes;
use uuid::Uuid;

use crate::cluster::Cluster;
use crate::error::ClusterError;
use crate::server::feed::{Log, Record, key_token};
use crate::server::state::State;

/// A record as the cluster holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredRecord {
    /// Its cursor.
    pub cursor: String,
    /// Its message id.
    pub message_id: Uuid,
    /// Its event time, in Unix nanoseconds.
    pub event_time_ns: i64,
    /// Its ingest time, in Unix nanoseconds.
    pub ingest_time_ns: i64,
    /// Its key.
    pub key: Bytes,
    /// Its payload.
    pub payload: Bytes,
    /// Its metadata.
    pub metadata: BTreeMap<String, Bytes>,
}

impl Cluster {
    /// Every record that a Feed keeps, in commit order, whatever faults and nodes are doing.
    pub fn records(&self, feed: &str) -> Result<Vec<StoredRecord>, ClusterError> {
        let mut state = self.state();
        let (_, log) = open(&mut state, feed)?;
        Ok(log.between(0, log.end()).map(StoredRecord::of).collect())
    }

    /// How many of a Feed's records a named Reader has acknowledged, deleted ones included.
    pub fn acknowledged(&self, reader: &str) -> Result<u64, ClusterError> {
        let state = self.state();
        let unknown = || ClusterError::UnknownReader(reader.to_owned());
        let reader = state.catalog.readers.named(reader).ok_or_else(unknown)?;
        let position = reader.acknowledged.as_ref().and_then(|mark| {
            let found = || Some(state.logs.get(reader.feed_id)?.find(&mark.cursor)?.position + 1);
            mark.next.or_else(found)
        });
        Ok(position.unwrap_or(0))
    }

    /// Halves a Feed's widest range, as the server does under load. This fences its Readers.
    ///
    /// It fails where the server would, as when a Reader began at a cursor after an earlier split.
    pub fn split_feed(&self, feed: &str) -> Result<(), ClusterError> {
        let mut state = self.state();
        let (feed_id, log) = open(&mut state, feed)?;
        let widest = log.ranges().iter().rev().max_by_key(|range| range.width());
        let middle = widest.map_or(0, |range| range.start + range.width().div_ceil(2));
        let split = state.split_range(feed_id, middle);
        split.map_err(|error| {
            ClusterError::Setting(format!("cannot split `{feed}`: {}", error.message))
        })
    }

    /// Joins a Feed's first two ranges. It fences Readers, and fails, as a split does.
    pub fn merge_feed(&self, feed: &str) -> Result<(), ClusterError> {
        let mut state = self.state();
        let (feed_id, log) = open(&mut state, feed)?;
        let [left, right, ..] = log.ranges() else {
            return Err(ClusterError::Setting(format!(
                "Feed `{feed}` has only one range"
            )));
        };
        let (left, right) = (left.id, right.id);
        let merge = state.merge_ranges(feed_id, left, right);
        merge.map_err(|error| {
            ClusterError::Setting(format!("cannot merge `{feed}`: {}", error.message))
        })
    }

    /// Flags a key as hot, or clears the flag, in append feedback and in demand.
    pub fn set_hot_key(
        &self,
        feed: &str,
        key: impl AsRef<[u8]>,
        hot: bool,
    ) -> Result<(), ClusterError> {
        let mut state = self.state();
        let (_, log) = open(&mut state, feed)?;
        let token = key_token(key.as_ref());
        for tokens in [&mut log.hot_keys, &mut log.forced_hot_keys] {
            if hot {
                tokens.insert(token);
            } else {
                tokens.remove(&token);
            }
        }
        Ok(())
    }

    /// Sets the load, from 0 to 1, that append feedback reports. From 0.75 it shrinks the pages of
    /// named Readers too.
    pub fn set_pressure(&self, pressure: f64) -> Result<(), ClusterError> {
        ClusterError::require_fraction("pressure", pressure)?;
        self.state().pressure = pressure;
        Ok(())
    }
}

fn open<'a>(state: &'a mut State, name: &str) -> Result<(Uuid, &'a mut Log), ClusterError> {
    let unknown = || ClusterError::UnknownFeed(name.to_owned());
    let feed_id = state.catalog.feeds.named(name).ok_or_else(unknown)?.feed_id;
    let log = state.logs.get_mut(feed_id).ok_or_else(unknown)?;
    Ok((feed_id, log))
}

impl StoredRecord {
    fn of(record: &Record) -> Self {
        let entry = |(name, value): (&str, _)| (name.to_owned(), Bytes::copy_from_slice(value));
        Self {
            cursor: record.cursor.as_str().to_owned(),
            message_id: record.message_id,
            event_time_ns: record.event_time_ns,
            ingest_time_ns: record.ingest_time_ns,
            key: Bytes::copy_from_slice(record.key()),
            payload: Bytes::copy_from_slice(record.payload()),
            metadata: record.metadata().map(entry).collect(),
        }
    }
}
