//! What kind of server the embedded cluster imitates.

use std::time::Duration;

use serde::Serialize;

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

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_frame_bytes: 64 << 20,
            max_committed_read_bytes: 16 << 20,
            max_logical_read_frames: 10_000,
            max_logical_read_ranges: 128,
            subscription_member_fetch_max_limit: 256,
            subscription_member_max_lease_ticks: 600,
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
    /// How long a node waits for an unknown name or epoch to arrive before it refuses.
    pub catalog_wait: Duration,
    pub stores: StoreOptions,
    /// Older server: a Subscription claim ignores `key_window`.
    pub no_key_windows: bool,
    /// A Subscription page acknowledged across a split leaves positions that only a seek mends.
    pub stale_acks_strand: bool,
    pub index_delay: Option<Duration>,
    pub pipe_interval: Option<Duration>,
}
