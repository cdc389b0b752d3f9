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

    pub fn cursor_texts(&self) -> impl Iterator<Item = &[u8]> {
        self.0
            .entries
            .iter()
            .map(|entry| &self.0.received[entry.cursor])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = RawRecord> + DoubleEndedIterator + use<> {
        let page = self.clone();
        (0..self.len()).map(move |index| page.record(index))
    }
}
