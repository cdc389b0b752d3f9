//! Looking into Feeds, and bringing about what only load does on a real cluster.

use std::collections::BTreeMap;

use bytes::Bytes;
use uuid::Uuid;

use crate::cluster::Cluster;
use crate::error::ClusterError;
use crate::server::feed::{Log, Record, key_token};
use crate::server::memory::Memory;
use crate::server::routes;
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
        let (_, log, _) = open(&mut state, feed)?;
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
    pub fn split_feed(&self, feed: &str) -> Result<(), ClusterError> {
        let max = self.state().options.limits.max_logical_read_ranges;
        self.reshape(feed, |log, memory| {
            if log.ranges().len() >= max {
                return Err(format!("Feed `{feed}` already has {max} ranges"));
            }
            log.split(memory);
            Ok(())
        })
    }

    /// Joins a Feed's first two ranges. This fences its Readers.
    pub fn merge_feed(&self, feed: &str) -> Result<(), ClusterError> {
        self.reshape(feed, |log, _| {
            if log.ranges().len() < 2 {
                return Err(format!("Feed `{feed}` has only one range"));
            }
            log.merge();
            Ok(())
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
        let (_, log, _) = open(&mut state, feed)?;
        let token = key_token(key.as_ref());
        if hot {
            log.hot_keys.insert(token);
        } else {
            log.hot_keys.remove(&token);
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

    fn reshape(
        &self,
        feed: &str,
        change: impl FnOnce(&mut Log, &mut Memory) -> Result<(), String>,
    ) -> Result<(), ClusterError> {
        let mut state = self.state();
        let (feed_id, log, memory) = open(&mut state, feed)?;
        let before = log.ranges().to_vec();
        change(log, memory).map_err(ClusterError::Setting)?;
        state.catalog.revision += 1;
        for adjust in routes::ON_RESHAPE {
            adjust(&mut state, feed_id, &before);
        }
        Ok(())
    }
}

fn open<'a>(
    state: &'a mut State,
    name: &str,
) -> Result<(Uuid, &'a mut Log, &'a mut Memory), ClusterError> {
    let unknown = || ClusterError::UnknownFeed(name.to_owned());
    let feed_id = state.catalog.feeds.named(name).ok_or_else(unknown)?.feed_id;
    let log = state.logs.get_mut(feed_id).ok_or_else(unknown)?;
    Ok((feed_id, log, &mut state.memory))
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
