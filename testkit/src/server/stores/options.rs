//! The builder's switches for StateStores.

use std::time::Duration;

use crate::ClusterBuilder;

#[derive(Clone, Debug, Default)]
pub(crate) struct StoreOptions {
    pub write_time: Duration,
    pub abandoned_writes_stick: bool,
    pub rival_conflicts: bool,
    pub lag_is_reported: bool,
    pub apply_failures: bool,
    pub iterate_budget: bool,
    pub fragile_range_reads: bool,
    pub stalling_records: bool,
}

impl ClusterBuilder {
    /// Makes each StateStore write hold its store's only slot for this long, by the cluster's
    /// clock.
    ///
    /// A rival gives up with a 503 after about 75 ms. By default a write holds the slot for one
    /// turn of the server's scheduler.
    pub fn store_write_time(mut self, time: Duration) -> Self {
        self.options.stores.write_time = time;
        self
    }

    /// A StateStore write whose connection is dropped keeps the slot until the same write is
    /// sent again. By default the cluster finishes it.
    pub fn abandoned_store_writes_stick(mut self) -> Self {
        self.options.stores.abandoned_writes_stick = true;
        self
    }

    /// Older server: a write that finds the slot taken gets 409 `state_store.conflict`, not 503.
    pub fn store_rivals_conflict(mut self) -> Self {
        self.options.stores.rival_conflicts = true;
        self
    }

    /// A lagging node knows which StateStore writes it lacks: it answers `behind: true`, and
    /// passes strict reads on. By default it has missed them, and answers `behind: false`.
    pub fn store_lag_is_reported(mut self) -> Self {
        self.options.stores.lag_is_reported = true;
        self
    }

    /// A put with malformed named values commits, writes no row and answers 503
    /// `state_store.apply_failed`; a write above 512 KiB of JSON answers 503, not 413.
    pub fn store_apply_failures(mut self) -> Self {
        self.options.stores.apply_failures = true;
        self
    }

    /// `iterate` fails once the rows from the first key to the page's end exceed 16 MiB of JSON.
    pub fn store_iterate_budget(mut self) -> Self {
        self.options.stores.iterate_budget = true;
        self
    }

    /// Range reads of stores and Indexes fail on a value with a zero byte in it, and `get-by`
    /// fails on part of a tuple.
    pub fn fragile_range_reads(mut self) -> Self {
        self.options.stores.fragile_range_reads = true;
        self
    }

    /// A payload that is not JSON stalls an Index with a JSON field, and an oversized record
    /// stalls a Feed-sourced store. By default both take the record.
    pub fn stalling_records(mut self) -> Self {
        self.options.stores.stalling_records = true;
        self
    }
}
