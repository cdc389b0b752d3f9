//! A page of records in the buffer that it arrived in.

use std::sync::Arc;

use super::RawRecord;
use super::frames::page::PageData;

#[derive(Clone, Default)]
pub(crate) struct RawPage(pub(super) Arc<PageData>);

impl RawPage {
    pub fn len(&self) -> usize {
        self.0.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn bytes(&self) -> usize {
        self.0.received.len() + self.0.inflated.len()
    }

    /// `index` must be below [`len`](Self::len).
    #[inline]
    pub fn record(&self, index: usize) -> RawRecord {
        RawRecord::new(&self.0, index)
    }

    /// Each record's message id and key.
    pub fn ids_and_keys(&self) -> impl Iterator<Item = (uuid::Uuid, &[u8])> {
        let page = &*self.0;
        page.entries.iter().map(|entry| {
            let buffer = if entry.is_inflated {
                &page.inflated
            } else {
                &page.received
            };
            (entry.message_id, &buffer[entry.key])
        })
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = RawRecord> + DoubleEndedIterator + use<> {
        let page = self.clone();
        (0..self.len()).map(move |index| page.record(index))
    }
}
