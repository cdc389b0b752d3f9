//! The server's limits. They are stated here apart from the contract, so that one misreading cannot
//! pass on both sides; a test compares the two.

macro_rules! limits {
    ($($name:ident = $value:expr;)+) => {
        $(pub(crate) const $name: usize = $value;)+

        /// Each limit, under its name in the contract in capitals.
        pub const SERVER_LIMITS: &[(&str, usize)] = &[$((stringify!($name), $name)),+];
    };
}

limits! {
    MAX_BODY_BYTES = 2 << 20;
    MAX_BATCH_BODY_BYTES = 8 << 20;
    MAX_BATCH_RECORDS = 1000;
    MAX_METADATA_ENTRIES = 65_535;
    MAX_METADATA_NAME_BYTES = 65_535;
    MAX_FRAME_BYTES = 64 << 20;
    MAX_PAGE_RECORDS = 65_536;
    MAX_PAGE_BYTES = 96 << 20;
    MAX_READER_CAPACITY = 10_000;
    MIN_PACED_PAGE_RECORDS = 8;
    READER_PACING_THRESHOLD_MS = 250;
    MAX_FETCH_WAIT_MS = 30_000;
    EVENT_TIME_SCAN_RECORDS = 10_000;
    MAX_NAME_BYTES = 512;
    MAX_API_KEYS = 512;
    MAX_CUSTOM_FORMAT_BYTES = 128;
    MAX_MEMBER_FETCH_RECORDS = 256;
    MAX_LEASE_TICKS = 600;
    MAX_SUBSCRIPTION_MEMBERS = 1024;
    MAX_SUBSCRIPTION_LEASES = 256;
    MAX_MEMBER_LEASES = 32;
    MAX_QUARANTINED_RECORDS = 1024;
    MAX_DEFERRED_RECORDS = 4096;
    MAX_NAMED_KEYS = 10;
    MAX_NAMED_KEY_NAME_BYTES = 64;
    MAX_TUPLE_PARTS = 16;
    MAX_STORE_KEY_BYTES = 60 << 10;
    MAX_STORE_MUTATION_BYTES = 256 << 10;
    MAX_ACCUMULATE_ROWS = 64;
    MAX_QUERY_ROWS = 1000;
    MAX_ITERATE_ROWS = 256;
    MAX_ITERATE_SCAN_BYTES = 16 << 20;
    MAX_JOURNAL_PAGE_ENTRIES = 64;
    MAX_STORE_SYNC_RECORDS = 64;
    MAX_STRICT_WAIT_MS = 2000;
    MAX_INDEX_RESULT_BYTES = 16 << 20;
    PANES_PER_WINDOW = 16;
    MAX_WINDOW_KEYS = 512;
    MAX_WINDOW_BYTES = 256 << 10;
}
