//! Choosing what kind of server to start, and where.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use crate::cluster::{Cluster, node_id};
use crate::error::ClusterError;
use crate::options::{DEFAULT_MEMORY_LIMIT, DEVELOPMENT_API_KEY, Limits, Options};

/// Settings for a [`Cluster`]. With none, it imitates a current and healthy server on free
/// loopback ports.
#[derive(Clone)]
#[must_use = "a builder does nothing until it is started"]
pub struct ClusterBuilder {
    pub(crate) options: Options,
    pub(crate) api_key: String,
    pub(crate) memory_limit: usize,
    address: IpAddr,
    first_port: u16,
    lags: Vec<(usize, Duration)>,
}

impl Default for ClusterBuilder {
    fn default() -> Self {
        Self {
            options: Options::default(),
            api_key: DEVELOPMENT_API_KEY.to_owned(),
            memory_limit: DEFAULT_MEMORY_LIMIT,
            address: Ipv4Addr::LOCALHOST.into(),
            first_port: 0,
            lags: Vec::new(),
        }
    }
}

impl ClusterBuilder {
    /// Listens on this port and the two after it. 0, the default, takes any three free ports.
    pub fn port(mut self, first_port: u16) -> Self {
        self.first_port = first_port;
        self
    }

    /// Listens on this address. Any but a loopback one also needs an [`api_key`](Self::api_key)
    /// of your own, because the default key is public.
    pub fn bind(mut self, address: IpAddr) -> Self {
        self.address = address;
        self
    }

    /// Replaces [`DEVELOPMENT_API_KEY`] as the key that may do everything.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.api_key = key.into();
        self
    }

    /// Refuses writes with a 400 once the cluster holds this many bytes. The default is
    /// [`DEFAULT_MEMORY_LIMIT`]. Catalog changes may use 16 MiB more, so that a full cluster can
    /// still be read and emptied.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.memory_limit = bytes;
        self
    }

    /// Replaces the limits that the cluster reports and enforces.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.options.limits = limits;
        self
    }

    /// Imitates an older server: [`json_only`](Self::json_only),
    /// [`without_ack_cursor`](Self::without_ack_cursor),
    /// [`without_store_journal`](Self::without_store_journal) and
    /// [`documented_errors`](Self::documented_errors) together.
    pub fn older_server(self) -> Self {
        self.json_only()
            .without_ack_cursor()
            .without_store_journal()
            .documented_errors()
    }

    /// Has no binary frames: a binary batch gets a 415, and every page is JSON.
    pub fn json_only(mut self) -> Self {
        self.options.json_only = true;
        self
    }

    /// Silently ignores the `ack_cursor` of a Reader's fetch.
    pub fn without_ack_cursor(mut self) -> Self {
        self.options.no_ack_cursor = true;
        self
    }

    /// Answers 404 on a StateStore's `journal-entries` and `replay` routes.
    pub fn without_store_journal(mut self) -> Self {
        self.options.no_store_journal = true;
        self
    }

    /// Words errors as upstream's `PROTOCOL.md` does: always JSON, 409 `stale_epoch` for a fenced
    /// session, and the codes `sequence`, `conflict` and `unavailable`.
    pub fn documented_errors(mut self) -> Self {
        self.options.documented_errors = true;
        self
    }

    /// Makes a follower wrap every catalog refusal in a 503, as early servers did.
    pub fn follower_refusals_unavailable(mut self) -> Self {
        self.options.follower_refusals_unavailable = true;
        self
    }

    /// Turns on everything that is inferred from the server's source, or unconfirmed. A program
    /// that is right with and without this depends on none of those readings.
    pub fn worst_case(self) -> Self {
        self.gapped_trimmed_reads()
            .misplaced_long_frames()
            .small_batches()
            .fragile_reader_fetches()
            .lag_unknown_after_split()
            .stale_acks_strand_subscriptions()
            .abandoned_store_writes_stick()
            .store_apply_failures()
            .store_iterate_budget()
            .fragile_range_reads()
            .stalling_records()
            .freezing_indexes()
    }

    /// Refuses a batch of more than 512 records with a 400.
    pub fn small_batches(mut self) -> Self {
        self.options.small_batches = true;
        self
    }

    /// A node whose catalog lags repeats a Reader's page, or refuses a valid `ack_cursor`. And an
    /// empty fetch that committed its `ack_cursor`, sent again once there are records, gets a 503
    /// that asks for a reopen.
    pub fn fragile_reader_fetches(mut self) -> Self {
        self.options.fragile_reader_fetches = true;
        self
    }

    /// A Reader's lag gets a 400 while one range has an acknowledged record and another has none.
    pub fn lag_unknown_after_split(mut self) -> Self {
        self.options.lag_unknown_after_split = true;
        self
    }

    /// Splits and merges ranges only on request. By default a range splits after 6 seconds at
    /// 10,000 records a second, and neighbours merge after a minute at 10 or fewer.
    pub fn manual_splits(mut self) -> Self {
        self.options.manual_splits = true;
        self
    }

    /// Seals a range's segment when the next record would take it past this size. Retention deletes
    /// only sealed segments. The default is 256 MiB; with 1, each record has a segment of its own.
    pub fn segment_bytes(mut self, bytes: u64) -> Self {
        self.options.tuning.segment_bytes = bytes;
        self
    }

    /// Sets how often, by the cluster's clock, history policies are enforced. The default is 30
    /// seconds; zero enforces them before each request.
    pub fn retention_interval(mut self, interval: Duration) -> Self {
        self.options.tuning.retention_interval = interval;
        self
    }

    /// Fails a read from the beginning of a Feed with a 503 once retention has trimmed it. On a
    /// split Feed so does a read from any cursor but the last of one of the node's recent pages.
    pub fn gapped_trimmed_reads(mut self) -> Self {
        self.options.gapped_trimmed_reads = true;
        self
    }

    /// Serves in the oldest frame format, FSR1, each uncompressed record whose event time is a
    /// whole millisecond. That format has one time, so the ingest time reads as the event time.
    pub fn fsr1_frames(mut self) -> Self {
        self.options.fsr1_frames = true;
        self
    }

    /// In a binary page, puts each frame of over 512 KiB ahead of its cursor and length once a
    /// shorter frame has come, as the server's source does.
    pub fn misplaced_long_frames(mut self) -> Self {
        self.options.misplaced_long_frames = true;
        self
    }

    /// Waits this long before refusing an unknown name or a future epoch. The default is the
    /// server's two seconds.
    pub fn catalog_wait(mut self, wait: Duration) -> Self {
        self.options.tuning.catalog_wait = wait;
        self
    }

    /// Starts with a lagging replica; see [`Cluster::set_lag`].
    pub fn lagging_replica(mut self, node: usize, lag: Duration) -> Self {
        self.lags.push((node, lag));
        self
    }

    /// Starts the cluster on a thread of its own. Cancelling this stops it again.
    pub async fn start(self) -> Result<Cluster, ClusterError> {
        self.check()?;
        let cluster = Cluster::launch(&self, self.addresses()?).await?;
        for (node, lag) in self.lags {
            cluster.state().nodes[node_id(node)?].lag = lag;
        }
        Ok(cluster)
    }

    fn check(&self) -> Result<(), ClusterError> {
        let key = &self.api_key;
        let problem = if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            "the API key must be one or more visible ASCII characters".to_owned()
        } else if !self.address.is_loopback() && key == DEVELOPMENT_API_KEY {
            format!(
                "listening on {} needs an API key of your own, because the default one is public",
                self.address
            )
        } else {
            return Ok(());
        };
        Err(ClusterError::Setting(problem))
    }

    fn addresses(&self) -> Result<[SocketAddr; 3], ClusterError> {
        let ports = match self.first_port {
            0 => [0; 3],
            first @ ..=65533 => [first, first + 1, first + 2],
            first => {
                let problem = format!("port {first} leaves no room for the other two nodes");
                return Err(ClusterError::Setting(problem));
            }
        };
        Ok(ports.map(|port| SocketAddr::new(self.address, port)))
    }
}

impl fmt::Debug for ClusterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClusterBuilder")
            .field("options", &self.options)
            .field("address", &self.address)
            .field("first_port", &self.first_port)
            .field("memory_limit", &self.memory_limit)
            .finish_non_exhaustive()
    }
}
