//! Counters, gauges and timings of a [`Client`], as a snapshot.
//!
//! With the `metrics` feature they also go to the recorder of the `metrics` crate, which must be
//! installed before the client is built.
//!
//! ```
//! use whitewater_client::metrics::Metric;
//!
//! # #[tokio::main] async fn main() -> Result<(), whitewater_client::BoxError> {
//! # let cluster = whitewater_testkit::Cluster::start().await?;
//! # let client = cluster.client();
//! let totals = client.feed::<u64, i64>("shop.totals")?;
//! totals.declare().await?;
//! totals.writer("checkout").await?.append((&7, &1250)).await?;
//!
//! let snapshot = client.metrics();
//! assert_eq!(snapshot.total(Metric::Appended), 1);
//! assert_eq!(snapshot.get(Metric::Appended, "shop.totals.checkout").map(|s| s.value), Some(1));
//! # Ok(()) }
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::Client;

/// What is measured. Each but the first two has a series for each Writer or consumer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Metric {
    /// Attempts after the first of their call.
    Retries,
    /// Retries that went to another endpoint.
    Failovers,
    /// Records that a Writer has stored.
    Appended,
    /// Records whose append failed, or has an unknown outcome.
    AppendFailures,
    /// The time from sending a batch to its outcome, retries included.
    AppendTime,
    /// The bytes that a Writer has queued or in flight.
    QueuedBytes,
    /// Records that a consumer's handler has finished.
    Handled,
    /// Failed attempts to decode or handle a record.
    HandlerFailures,
    /// The time of each call of a handler that waits, and of a sample of the others.
    HandlerTime,
    /// Records that a consumer has sent to its dead-letter Feed.
    DeadLettered,
    /// Records that a consumer has yet to commit, as last counted.
    Lag,
}

impl Metric {
    /// Its name in the `metrics` crate, in Prometheus's style.
    pub fn name(self) -> &'static str {
        match self {
            Self::Retries => "whitewater_retries_total",
            Self::Failovers => "whitewater_failovers_total",
            Self::Appended => "whitewater_appended_records_total",
            Self::AppendFailures => "whitewater_append_failures_total",
            Self::AppendTime => "whitewater_append_seconds",
            Self::QueuedBytes => "whitewater_queued_bytes",
            Self::Handled => "whitewater_handled_records_total",
            Self::HandlerFailures => "whitewater_handler_failures_total",
            Self::HandlerTime => "whitewater_handler_seconds",
            Self::DeadLettered => "whitewater_dead_letters_total",
            Self::Lag => "whitewater_lag_records",
        }
    }
}

/// The state of one series.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample {
    /// The count or the level. For a timing, how many were taken.
    pub value: u64,
    /// For a timing, their sum.
    pub time: Duration,
}

/// Every series of a client at one moment, from [`Client::metrics`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Snapshot(BTreeMap<(Metric, String), Sample>);

impl Snapshot {
    /// The series of the Writer or consumer with this whole name.
    pub fn get(&self, metric: Metric, name: &str) -> Option<Sample> {
        self.0.get(&(metric, name.to_owned())).copied()
    }

    /// The sum of a metric's values over all its series.
    pub fn total(&self, metric: Metric) -> u64 {
        let series = self.iter().filter(|(each, ..)| *each == metric);
        series.map(|(.., sample)| sample.value).sum()
    }

    /// Each series, with the name of its Writer or consumer, or an empty one.
    pub fn iter(&self) -> impl Iterator<Item = (Metric, &str, Sample)> {
        (self.0.iter()).map(|((metric, name), sample)| (*metric, name.as_str(), *sample))
    }
}

impl Client {
    /// What this client and its clones have done so far.
    pub fn metrics(&self) -> Snapshot {
        let series = self.0.metrics.0.lock();
        Snapshot(
            series
                .iter()
                .map(|(key, series)| (key.clone(), series.sample()))
                .collect(),
        )
    }

    /// The series to record into. Keep it, since finding it takes a lock.
    pub(crate) fn series(&self, metric: Metric, name: &str) -> Arc<Series> {
        self.0.metrics.series(metric, name)
    }
}

#[derive(Default)]
pub(super) struct Registry(Mutex<BTreeMap<(Metric, String), Arc<Series>>>);

impl Registry {
    pub fn series(&self, metric: Metric, name: &str) -> Arc<Series> {
        let fresh = || Series {
            value: AtomicU64::new(0),
            nanos: AtomicU64::new(0),
            #[cfg(feature = "metrics")]
            exported: Exported::register(metric, name),
        };
        let mut all = self.0.lock();
        Arc::clone(
            all.entry((metric, name.to_owned()))
                .or_insert_with(|| fresh().into()),
        )
    }
}

pub(crate) struct Series {
    value: AtomicU64,
    nanos: AtomicU64,
    #[cfg(feature = "metrics")]
    exported: Exported,
}

impl Series {
    /// Adds to a counter.
    pub fn add(&self, count: u64) {
        self.value.fetch_add(count, Relaxed);
        #[cfg(feature = "metrics")]
        if let Exported::Counter(counter) = &self.exported {
            counter.increment(count);
        }
    }

    /// Sets a gauge.
    pub fn set(&self, level: u64) {
        self.value.store(level, Relaxed);
        #[cfg(feature = "metrics")]
        if let Exported::Gauge(gauge) = &self.exported {
            gauge.set(level as f64);
        }
    }

    /// Records one timing.
    pub fn observe(&self, time: Duration) {
        self.value.fetch_add(1, Relaxed);
        self.nanos.fetch_add(time.as_nanos() as u64, Relaxed);
        #[cfg(feature = "metrics")]
        if let Exported::Histogram(histogram) = &self.exported {
            histogram.record(time);
        }
    }

    fn sample(&self) -> Sample {
        Sample {
            value: self.value.load(Relaxed),
            time: Duration::from_nanos(self.nanos.load(Relaxed)),
        }
    }
}

#[cfg(feature = "metrics")]
enum Exported {
    Counter(::metrics::Counter),
    Gauge(::metrics::Gauge),
    Histogram(::metrics::Histogram),
}

#[cfg(feature = "metrics")]
impl Exported {
    fn register(metric: Metric, name: &str) -> Self {
        let label = (!name.is_empty()).then(|| ::metrics::Label::new("name", name.to_owned()));
        let labels = Vec::from_iter(label);
        match metric {
            Metric::QueuedBytes | Metric::Lag => {
                Self::Gauge(::metrics::gauge!(metric.name(), labels))
            }
            Metric::AppendTime | Metric::HandlerTime => {
                Self::Histogram(::metrics::histogram!(metric.name(), labels))
            }
            _ => Self::Counter(::metrics::counter!(metric.name(), labels)),
        }
    }
}
