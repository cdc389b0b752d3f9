//! Reuses the large buffers of request and reply bodies, whose page faults cost more than I/O.

use std::fmt;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

const MAX_IDLE_BYTES: usize = 32 << 20;
const MAX_IDLE_BUFFERS: usize = 64;

/// Idle buffers, up to 32 MiB of them. Clones share the pool.
#[derive(Clone, Default)]
pub struct BufferPool(Arc<Mutex<Vec<Vec<u8>>>>);

impl BufferPool {
    /// An empty buffer: the one used last, which is the likeliest to be in cache.
    pub fn take(&self) -> Vec<u8> {
        self.0.lock().pop().unwrap_or_default()
    }

    /// Shares a buffer's content. The buffer comes back when the last slice of it is dropped.
    pub fn freeze(&self, buffer: Vec<u8>) -> Bytes {
        // A record that the application keeps must not pin much more than its page.
        if buffer.len() < buffer.capacity() / 8 {
            let copy = Bytes::copy_from_slice(&buffer);
            self.give_back(buffer);
            return copy;
        }
        Bytes::from_owner(PooledBuffer {
            buffer,
            pool: Arc::downgrade(&self.0),
        })
    }

    /// Returns a buffer to the pool, or frees it if the pool is full.
    pub fn give_back(&self, mut buffer: Vec<u8>) {
        buffer.clear();
        let mut idle = self.0.lock();
        let idle_bytes: usize = idle.iter().map(Vec::capacity).sum();
        if idle.len() < MAX_IDLE_BUFFERS && idle_bytes + buffer.capacity() <= MAX_IDLE_BYTES {
            idle.push(buffer);
        }
    }
}

impl fmt::Debug for BufferPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferPool").finish_non_exhaustive()
    }
}

struct PooledBuffer {
    buffer: Vec<u8>,
    pool: Weak<Mutex<Vec<Vec<u8>>>>,
}

impl AsRef<[u8]> for PooledBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade() {
            BufferPool(pool).give_back(std::mem::take(&mut self.buffer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_returns_only_after_its_last_slice() {
        let pool = BufferPool::default();
        let slice = pool.freeze(vec![7; 4096]).slice(1..3);
        assert_eq!(pool.take().capacity(), 0);
        drop(slice);
        let reused = pool.take();
        assert_eq!((reused.len(), reused.capacity()), (0, 4096));
    }

    #[test]
    fn idle_memory_is_bounded() {
        let pool = BufferPool::default();
        for _ in 0..5 {
            pool.give_back(Vec::with_capacity(MAX_IDLE_BYTES / 2));
        }
        assert_eq!(pool.0.lock().len(), 2);
    }
}
