//! Events that a source read together, and the count of what each still has unfinished.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use whitewater_client::{Bytes, Codecs, Error, Result, Timestamp};

use crate::Origin;
use crate::control::Control;
use crate::identity::{Identity, Lineage};

/// Events as their source holds them. What few events are asked for is worked out on demand.
pub(crate) trait Records: Send + Sync + 'static {
    fn len(&self) -> usize;
    /// The memory that their bytes take.
    fn bytes(&self) -> usize;
    fn origin(&self, index: usize) -> Origin;
    fn identity(&self, index: usize) -> Identity<'_>;
    fn payload(&self, index: usize) -> Bytes;

    /// Whether their source may be unable to read on, or to see its end, until they are finished.
    fn holds_up_source(&self) -> bool {
        false
    }

    fn key(&self, _index: usize) -> Bytes {
        Bytes::new()
    }

    fn event_time(&self, _index: usize) -> Option<Timestamp> {
        None
    }

    /// What a Feed is given for an event with no time. The clock would do, but the server
    /// recognises a replay much faster if its time is the same.
    fn stand_in_time(&self) -> Option<Timestamp> {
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
pub(crate) struct Chunk {
    pub records: Arc<dyn Records>,
    pub control: Arc<Control>,
    /// The lineage with which the source's events begin.
    pub lineage: Lineage,
    /// The events that have a dead letter.
    pub lettered: Mutex<HashSet<usize>>,
    /// For each source event, how many of the events derived from it are not finished.
    unfinished: Box<[AtomicUsize]>,
    released: Option<oneshot::Sender<usize>>,
}

impl Chunk {
    /// Also gives what receives the number of leading events that were finished.
    pub fn new(
        records: Arc<dyn Records>,
        control: Arc<Control>,
        lineage: Lineage,
    ) -> (Arc<Self>, oneshot::Receiver<usize>) {
        let (released, finished) = oneshot::channel();
        let chunk = Self {
            unfinished: (0..records.len()).map(|_| AtomicUsize::new(1)).collect(),
            records,
            control,
            lineage,
            lettered: Mutex::default(),
            released: Some(released),
        };
        (Arc::new(chunk), finished)
    }

    pub fn add_derived(&self, index: usize) {
        self.unfinished[index].fetch_add(1, Relaxed);
    }

    #[inline]
    pub fn finish(&self, index: usize) {
        self.unfinished[index].fetch_sub(1, Relaxed);
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        let counts = self.unfinished.iter_mut().map(|count| *count.get_mut());
        let finished = counts.take_while(|count| *count == 0).count();
        if let Some(released) = self.released.take() {
            // If the source is gone, nothing is committed.
            let _ = released.send(finished);
        }
    }
}
