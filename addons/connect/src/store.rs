//! A StateStore as a sink.

use futures_util::StreamExt;
use whitewater_client::{Result, Store};

use crate::sink::is_bad_event;
use crate::{Flow, Sink};

/// Puts each event's value at its key, in order. The store must have been declared.
///
/// A replay puts the same rows again. A value that loses a unique key is a bad event.
#[derive(Debug)]
pub struct StoreSink<K, V>(Store<K, V>);

impl<K, V> StoreSink<K, V> {
    /// Writes to `store`, with its codecs and named keys.
    pub fn new(store: &Store<K, V>) -> Self {
        Self(store.clone())
    }
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Sink<K, V> for StoreSink<K, V> {
    async fn run(self, mut events: Flow<K, V>) -> Result<()> {
        let control = events.control.clone();
        // The server takes one write at a time for a store, so sending more would gain nothing.
        while let Some(event) = events.next().await {
            let put = control.retry_outages(|| self.0.put(&event.key, &event.value));
            match put.await {
                Ok(_) => event.done(),
                Err(error) if is_bad_event(&error) || error.is_conflict() => {
                    if event.envelope.reject(error).is_break() {
                        break;
                    }
                }
                Err(error) => return Err(error.with_context(self.0.name())),
            }
        }
        Ok(())
    }
}
