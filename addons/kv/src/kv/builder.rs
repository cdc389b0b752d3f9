//! Opens a key-value store.

use std::{ops::RangeInclusive, sync::Arc};

use whitewater_client::{Error, Result, Store, codec::KeyOrder};

use super::{
    Batches, Kv,
    attempt::Isolation,
    committer::Committer,
    key_order,
    log::{BY_KEY, BY_NUMBER, Log},
    session::Session,
};
use crate::{
    opening::{self, Marker},
    read_index::{Access, ReadIndex},
    row::{self, Kind},
};

const LOG_LENGTHS: RangeInclusive<u16> = 2..=512;
const DEFAULT_LOG_LENGTH: u16 = 256;
const DEFAULT_SCAN_BATCH: usize = 256;

/// The settings with which a key-value store is created, from [`Kv::builder`].
#[derive(Debug)]
#[must_use = "nothing is sent until `open` is awaited"]
pub struct KvBuilder<K, V> {
    store: Store<K, V>,
    log_length: u16,
    access: Access,
}

impl<K, V> KvBuilder<K, V> {
    pub(super) fn new(store: Store<K, V>) -> Self {
        Self {
            store,
            log_length: DEFAULT_LOG_LENGTH,
            access: Access::ReadWrite,
        }
    }

    /// Sets how many commits the log keeps, from 2 to 512; the default is 256. A store that
    /// exists keeps its own.
    ///
    /// Each opened store holds them in memory. A key that is written again within that many
    /// commits is spared a write to its own row.
    pub fn log_length(self, log_length: u16) -> Self {
        Self { log_length, ..self }
    }

    /// Opens only a store that exists, and never writes to it, so it needs only read permission.
    ///
    /// Writes are refused. A linearizable read fails if a replica stays out of reach, since that
    /// takes a barrier write; [`Kv::possibly_stale`] reads on.
    pub fn read_only(self) -> Self {
        let access = Access::ReadOnly;
        Self { access, ..self }
    }

    /// As [`Kv::open`].
    pub async fn open(self) -> Result<Kv<K, V>>
    where
        K: 'static,
    {
        if !LOG_LENGTHS.contains(&self.log_length) {
            let length = self.log_length;
            return Err(Error::invalid(format!(
                "a log length is in {LOG_LENGTHS:?}, not {length}"
            )));
        }
        let index = ReadIndex::new(self.store.raw(), self.access);
        let named_keys = [BY_NUMBER.def(), BY_KEY.def()];
        if let Some(unique) = self.store.named_keys().iter().find(|key| key.unique) {
            let name = unique.name;
            return Err(Error::invalid(format!(
                "a key-value store cannot enforce the unique key `{name}`"
            )));
        }
        let order = self.store.codecs().key().key_order();
        let mut settings = self.log_length.to_be_bytes().to_vec();
        key_order::write_name(&order.unwrap_or(KeyOrder::Bytes), &mut settings);
        let marker = Marker {
            layer: "kv",
            format: Kind::Marker.format(),
            settings: &settings,
        };
        let settings = opening::open(&index, &named_keys, marker).await?;
        let (length, order) =
            parse_settings(&settings).ok_or_else(|| row::foreign(&opening::marker_key()))?;
        let log = Log::new(index, length.into());
        log.refresh().await?;
        let session = Session {
            committer: Committer::new(log.clone()),
            log,
            scope: None,
            isolation: Isolation::Serializable,
            linearizable: true,
            deadline: None,
            scan_batch: DEFAULT_SCAN_BATCH,
            scans_resume: false,
        };
        let batches = Batches {
            store: self.store,
            order: Arc::new(order),
        };
        Ok(Kv { session, batches })
    }
}

/// The log's length as a big-endian `u16`, then the name of the keys' order. Format 1 has no name.
fn parse_settings(settings: &[u8]) -> Option<(u16, KeyOrder)> {
    let (length, order) = settings.split_first_chunk()?;
    let length = Some(u16::from_be_bytes(*length)).filter(|length| LOG_LENGTHS.contains(length))?;
    match order {
        [] => Some((length, KeyOrder::Bytes)),
        name => Some((length, key_order::parse_name(name)?)),
    }
}
