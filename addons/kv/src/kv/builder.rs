//! Opens a key-value store.

use std::{ops::RangeInclusive, sync::Arc};

use whitewater_client::{Error, Result, Store, store::Consistency};

use super::{
    Batches, Kv,
    attempt::Isolation,
    log::{BY_KEY, BY_NUMBER, Log},
    session::Session,
};
use crate::{opening, row};

const LOG_LENGTHS: RangeInclusive<u16> = 2..=512;
const DEFAULT_LOG_LENGTH: u16 = 256;
const DEFAULT_SCAN_BATCH: usize = 256;

/// The settings with which a key-value store is created, from [`Kv::builder`].
#[derive(Debug)]
#[must_use = "nothing is sent until `open` is awaited"]
pub struct KvBuilder<K, V> {
    store: Store<K, V>,
    log_length: u16,
}

impl<K, V> KvBuilder<K, V> {
    pub(super) fn new(store: Store<K, V>) -> Self {
        Self {
            store,
            log_length: DEFAULT_LOG_LENGTH,
        }
    }

    /// Sets how many commits the log keeps, from 2 to 512; the default is 256. A store that
    /// exists keeps its own.
    ///
    /// A snapshot can expire once that many have followed it. Each opened store holds them in memory.
    pub fn log_length(self, log_length: u16) -> Self {
        Self { log_length, ..self }
    }

    /// As [`Kv::open`].
    pub async fn open(self) -> Result<Kv<K, V>> {
        if !LOG_LENGTHS.contains(&self.log_length) {
            let length = self.log_length;
            return Err(Error::invalid(format!(
                "a log length is in {LOG_LENGTHS:?}, not {length}"
            )));
        }
        let rows = self.store.raw().with_consistency(Consistency::OwnWrites);
        let named_keys = [BY_NUMBER.def(), BY_KEY.def()];
        if let Some(unique) = self.store.named_keys().iter().find(|key| key.unique) {
            let name = unique.name;
            return Err(Error::invalid(format!(
                "a key-value store cannot enforce the unique key `{name}`"
            )));
        }
        let settings =
            opening::open(&rows, &named_keys, "kv", &self.log_length.to_be_bytes()).await?;
        let length = settings[..].try_into().ok().map(u16::from_be_bytes);
        let length = length.filter(|length| LOG_LENGTHS.contains(length));
        let length = length.ok_or_else(|| row::foreign(&opening::marker_key()))?;
        let session = Session {
            log: Arc::new(Log::new(rows, length.into())),
            scope: None,
            isolation: Isolation::Serializable,
            linearizable: true,
            deadline: None,
            scan_batch: DEFAULT_SCAN_BATCH,
            scans_resume: false,
        };
        session.log.refresh(0).await?;
        Ok(Kv {
            session,
            batches: Batches(self.store),
        })
    }
}
