//! A StateStore as a sink.

use futures_util::StreamExt;
use whitewater_client::{Result, Store};

use crate::sink::is_bad_event;
use crate::{Event, Flow, Sink, TOMBSTONE};

/// Puts each event's value at its key, in order. The store must have been declared.
///
/// An empty value that is marked as a [`TOMBSTONE`] deletes its key. A replay puts the same rows
/// again. A value that loses a unique key is a bad event.
#[derive(Debug)]
pub struct StoreSink<K, V, Value = V> {
    store: Store<K, V>,
    row_of: fn(&Value) -> Option<&V>,
}

impl<K, V> StoreSink<K, V> {
    /// Writes to `store`, with its codecs and named keys.
    pub fn new(store: &Store<K, V>) -> Self {
        Self {
            store: store.clone(),
            row_of: |value| Some(value),
        }
    }

    /// As [`new`](Self::new), for values of which `None` deletes its key. See
    /// [`Optional`](crate::Optional).
    pub fn optional(store: &Store<K, V>) -> StoreSink<K, V, Option<V>> {
        StoreSink {
            store: store.clone(),
            row_of: Option::as_ref,
        }
    }
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static, Value> StoreSink<K, V, Value> {
    /// Gives `false`, and writes nothing, if the event has been revoked.
    async fn write(&self, event: &Event<K, Value>) -> Result<bool> {
        if event.is_revoked() {
            return Ok(false);
        }
        match (self.row_of)(&event.value) {
            Some(row)
                if !(event.has_metadata(TOMBSTONE) && self.store.encode_value(row)?.is_empty()) =>
            {
                self.store.put(&event.key, row).await?
            }
            _ => self.store.delete(&event.key).await?,
        };
        Ok(true)
    }
}

impl<K, V, Value> Sink<K, Value> for StoreSink<K, V, Value>
where
    K: Send + Sync + 'static,
    V: Send + Sync + 'static,
    Value: Send + Sync + 'static,
{
    async fn run(self, mut events: Flow<K, Value>) -> Result<()> {
        let control = events.control.clone();
        // The server takes one write at a time for a store, so sending more would gain nothing.
        while let Some(event) = events.next().await {
            match control.retry_outages(|| self.write(&event)).await {
                Ok(true) => event.envelope.written(),
                Ok(false) => event.done(),
                Err(error) if is_bad_event(&error) || error.is_conflict() => {
                    if event.envelope.reject(error).is_break() {
                        break;
                    }
                }
                Err(error) => return Err(error.with_context(self.store.name())),
            }
        }
        Ok(())
    }
}
