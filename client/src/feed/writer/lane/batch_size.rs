//! How many bytes to send at once, so that a request takes seconds at most on any link.

use std::time::Duration;

/// Nothing is known of the link before the first reply.
pub(super) const MIN_BYTES: usize = 64 << 10;
const TARGET_TIME: Duration = Duration::from_secs(2);
const GROWTH: usize = 4;

pub(super) struct BatchSize(usize);

impl BatchSize {
    pub fn new() -> Self {
        Self(MIN_BYTES)
    }

    pub fn get(&self) -> usize {
        self.0
    }

    /// A batch of `bytes` was stored after `elapsed`.
    pub fn observe(&mut self, bytes: usize, elapsed: Duration) {
        let fitting = (bytes as f64 * TARGET_TIME.div_duration_f64(elapsed)) as usize;
        self.0 = match elapsed > TARGET_TIME {
            true => fitting.max(MIN_BYTES),
            // A small batch that was quick says nothing against a large one.
            false => fitting.min(bytes * GROWTH).max(self.0),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_on_a_fast_link_and_shrinks_on_a_slow_one() {
        let mut size = BatchSize::new();
        let steps = [
            (64, 0),
            (256, 1),
            (1, 1),
            (1024, 8000),
            (256, 1000),
            (512, 60_000),
        ];
        let sizes = steps.map(|(kib, millis)| {
            size.observe(kib << 10, Duration::from_millis(millis));
            size.get() >> 10
        });
        assert_eq!(sizes, [256, 1024, 1024, 256, 512, 64]);
    }
}
