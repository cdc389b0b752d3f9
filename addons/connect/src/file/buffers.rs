//! Large buffers that are used again, since fresh memory costs a page fault for every few lines.

use std::sync::Arc;

use parking_lot::Mutex;
use whitewater_client::Bytes;

const MOST_SPARE: usize = 8;

#[derive(Clone, Default)]
pub(super) struct Buffers(Arc<Mutex<Vec<Vec<u8>>>>);

impl Buffers {
    /// An empty buffer, which comes back when it is dropped.
    pub fn take(&self) -> Buffer {
        Buffer {
            bytes: self.0.lock().pop().unwrap_or_default(),
            home: self.clone(),
        }
    }
}

pub(super) struct Buffer {
    pub bytes: Vec<u8>,
    home: Buffers,
}

impl Buffer {
    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut spare = self.home.0.lock();
        if spare.len() < MOST_SPARE {
            self.bytes.clear();
            spare.push(std::mem::take(&mut self.bytes));
        }
    }
}
