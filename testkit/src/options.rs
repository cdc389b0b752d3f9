//! What kind of server the embedded cluster imitates.

use std::time::Duration;

use serde::Serialize;

use crate::server::limits;
use crate::server::stores::StoreOptions;

/// The key that upstream's development set-up uses, and the embedded cluster's default.
pub const DEVELOPMENT_API_KEY: &str = "whitewater-local-development-admin-key";

/// The default for [`ClusterBuilder::memory_limit`](crate::ClusterBuilder::memory_limit): 1 GiB.
pub const DEFAULT_MEMORY_LIMIT: usize = 1 << 30;

/// The limits that the cluster enforces and reports at `/health`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Limits {
    /// The largest stored record, in bytes.
    pub max_frame_bytes: usize,
    /// The largest page, in uncompressed bytes.
    pub max_committed_read_bytes: usize,
    /// The most records that one read returns or scans.
    pub max_logical_read_frames: usize,
    /// The most ranges that a Feed splits into.
    pub max_logical_read_ranges: usize,
    /// The most records in one Subscription page.
    pub subscription_member_fetch_max_limit: usize,
    /// The longest Subscription lease, in ticks.
    pub subscription_member_max_lease_ticks: u64,
}

impl Limits {
    /// The newest server's limits: pages of up to 65,536 records and 96 MiB.
    pub const NEWEST: Self = Self {
        max_frame_bytes: limits::MAX_FRAME_BYTES,
        max_committed_read_bytes: limits::MAX_PAGE_BYTES,
        max_logical_read_frames: limits::MAX_PAGE_RECORDS,
        max_logical_read_ranges: 128,
        subscription_member_fetch_max_limit: limits::MAX_MEMBER_FETCH_RECORDS,
        subscription_member_max_lease_ticks: limits::MAX_LEASE_TICKS as u64,
    };
}

/// The limits that upstream's conformance fixtures demand: pages of up to 10,000 records and 16 MiB.
impl Default for Limits {
    fn default() -> Self {
        Self {
            max_committed_read_bytes: 16 << 20,
            max_logical_read_frames: 10_000,
            ..Self::NEWEST
        }
    }
}

/// The builder's settings. Each flag is off on a current, healthy server.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub limits: Limits,
    /// Older server: no binary frames in either direction.
    pub json_only: bool,
    /// Older server: a Reader fetch ignores `ack_cursor`.
    pub no_ack_cursor: bool,
    /// Older server: `journal-entries` and `replay` answer 404.
    pub no_store_journal: bool,
    /// Older server: errors as upstream's `PROTOCOL.md` words them.
    pub documented_errors: bool,
    /// Older server: a follower wraps every catalog refusal in a 503.
    pub follower_refusals_unavailable: bool,
    /// A read from the beginning of a trimmed Feed fails.
    pub gapped_trimmed_reads: bool,
    /// Binary pages use FSR1 for the records that it can express.
    pub fsr1_frames: bool,
    /// A long frame that follows shorter ones goes ahead of its cursor.
    pub misplaced_long_frames: bool,
    /// A lagging node serves a Reader's fetch from its own copy of the Reader's positions.
    pub fragile_reader_fetches: bool,
    /// A Reader's lag cannot be read while a range has no acknowledged record.
    pub lag_unknown_after_split: bool,
    /// A batch holds at most 512 records.
    pub small_batches: bool,
    /// An Index's checkpoint moves only to a greater cursor.
    pub freezing_indexes: bool,
    /// Load neither splits nor merges ranges.
    pub manual_splits: bool,
    pub tuning: Tuning,
    pub stores: StoreOptions,
    /// Older server: a Subscription claim ignores `key_window`.
    pub no_key_windows: bool,
    /// A Subscription's position in a range must be a record of that range.
    pub strict_range_positions: bool,
}

/// The server's timings and sizes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// How long a voter waits for an unknown name or epoch to arrive before it refuses.
    pub catalog_wait: Duration,
    pub index_delay: Duration,
    pub pipe_interval: Duration,
    pub retention_interval: Duration,
    pub segment_bytes: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            catalog_wait: Duration::from_secs(2),
            index_delay: Duration::from_millis(20),
            pipe_interval: Duration::from_secs(1),
            retention_interval: Duration::from_secs(30),
            segment_bytes: 256 << 20,
        }
    }
}
