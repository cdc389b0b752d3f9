//! Events that a source read together, and the first of them that was left unfinished.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use whitewater_client::codec::Codecs;
use whitewater_client::{Bytes, Error, Result, Timestamp};

use crate::Origin;
use crate::control::Control;
use crate::identity::{Digest, FormerIdentity, Lineage};

/// Events as their source holds them. Origins, ids and metadata are computed on demand.
pub(crate) trait Records: Send + Sync + 'static {
    fn len(&self) -> usize;
    /// The memory that their bytes take.
    fn bytes(&self) -> usize;
    fn origin(&self, index: usize) -> Origin;
    fn identity(&self, index: usize) -> Digest;
    fn payload(&self, index: usize) -> Bytes;

    /// The identity that version 0.1.0 gave the event, if that was another.
    fn former_identity(&self, _index: usize) -> Option<FormerIdentity> {
        None
    }

    /// Gives the event up if it now belongs to another replica, and says whether it does.
    fn abandon_if_revoked(&self, _index: usize) -> bool {
        false
    }

    /// How many of the first `count` events were given up.
    fn abandoned(&self, _count: usize) -> usize {
        0
    }

    /// Whether their source may be unable to read on, or to see its end, until they are finished.
    fn blocks_source(&self) -> bool {
        false
    }

    /// Is told that the pipeline stops at this event, before the application is.
    fn stop_at(&self, _index: usize) -> Result<()> {
        Ok(())
    }

    fn key(&self, _index: usize) -> Bytes {
        Bytes::new()
    }

    fn event_time(&self, _index: usize) -> Option<Timestamp> {
        None
    }

    /// What a Feed is given for an event with no time. The clock would do, but the server
    /// recognises a replay much faster if its time is the same.
    fn fallback_event_time(&self) -> Option<Timestamp> {
        None
    }

    fn metadata(&self, _index: usize) -> Vec<(&str, &[u8])> {
        Vec::new()
    }
}

pub(crate) fn decode<K: 'static, V: 'static>(
    records: &impl Records,
    index: usize,
    codecs: &Codecs<K, V>,
) -> Result<(K, V)> {
    let key = codecs.key().decode(records.key(index));
    let key = key.map_err(|cause| Error::from(cause).with_context("the key"))?;
    Ok((key, codecs.value().decode(records.payload(index))?))
}

/// Every event holds its chunk, which tells the source how far it got when the last one lets go.
/// So to finish an event is just to let go, and only one that is left unfinished has to say so.
pub(crate) struct Chunk {
    pub records: Arc<dyn Records>,
    pub control: Arc<Control>,
    /// The lineage with which the source's events begin.
    pub lineage: Lineage,
    /// The events that have a dead letter.
    pub dead_lettered: Mutex<HashSet<usize>>,
    first_unfinished: AtomicUsize,
    released: Option<oneshot::Sender<usize>>,
}

impl Chunk {
    /// Gives all the records as unread, and what receives how many leading ones were finished.
    pub fn open(
        records: Arc<dyn Records>,
        control: Arc<Control>,
        lineage: Lineage,
    ) -> (Unread, oneshot::Receiver<usize>) {
        let (released, finished) = oneshot::channel();
        let chunk = Self {
            first_unfinished: AtomicUsize::new(records.len()),
            records,
            control,
            lineage,
            dead_lettered: Mutex::default(),
            released: Some(released),
        };
        let unread = Unread {
            indices: 0..chunk.records.len(),
            chunk: Arc::new(chunk),
        };
        (unread, finished)
    }

    pub fn leave_unfinished(&self, index: usize) {
        self.first_unfinished.fetch_min(index, Relaxed);
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if let Some(released) = self.released.take() {
            // If the source is gone, nothing is committed.
            let _ = released.send(*self.first_unfinished.get_mut());
        }
    }
}

/// The records of a chunk that have not become events. Dropping it leaves them unfinished.
pub(crate) struct Unread {
    pub chunk: Arc<Chunk>,
    pub indices: Range<usize>,
}

impl Drop for Unread {
    fn drop(&mut self) {
        self.chunk.leave_unfinished(self.indices.start);
    }
}
