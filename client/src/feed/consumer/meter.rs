//! A consumer's part in its client's metrics and shutdown.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{sleep, timeout};

use super::ConsumerHandle;
use super::control::Control;
use crate::client::metrics::{Metric, Series};
use crate::client::shutdown::Shutdown;
use crate::{Client, Error, ErrorKind, Name, Result};

const PUBLISH_INTERVAL: Duration = Duration::from_secs(1);
const LAG_INTERVAL: Duration = Duration::from_secs(15);

/// Handlers count in `Control`, which costs a record less, and this passes the counts on.
pub(super) struct Meter {
    /// Records handled, failed attempts and dead letters, each with how many were passed on.
    counters: [(Arc<Series>, AtomicU64); 3],
    pub handler_time: Arc<Series>,
}

/// Publishes the consumer's metrics until it has ended.
pub(super) fn spawn(client: &Client, name: &Name, control: &Arc<Control>) {
    let series = |metric| client.series(metric, name.as_str());
    let counted = [
        Metric::Handled,
        Metric::HandlerFailures,
        Metric::DeadLettered,
    ];
    control.meter.get_or_init(|| Meter {
        counters: counted.map(|metric| (series(metric), AtomicU64::new(0))),
        handler_time: series(Metric::HandlerTime),
    });
    let handle = ConsumerHandle(Arc::clone(control));
    tokio::spawn(async move {
        let publish = async {
            loop {
                sleep(PUBLISH_INTERVAL).await;
                handle.0.publish_counts();
            }
        };
        let count_lag = async {
            loop {
                sleep(LAG_INTERVAL).await;
                // Only an admin's key can count a member's lag, and the key may be replaced.
                if handle
                    .lag()
                    .await
                    .is_err_and(|error| error.is_unauthorized())
                {
                    sleep(LAG_INTERVAL * 20).await;
                }
            }
        };
        tokio::select! {
            _ = futures_util::future::join(publish, count_lag) => {}
            _ = handle.0.ended() => {}
        }
    });
}

impl Control {
    pub(super) fn publish_counts(&self) {
        let Some(meter) = self.meter.get() else {
            return;
        };
        let failures = self.retried.load(Relaxed) + self.failed.load(Relaxed);
        let counts = [
            self.handled.load(Relaxed),
            failures,
            self.dead_lettered.load(Relaxed),
        ];
        for ((series, published), count) in meter.counters.iter().zip(counts) {
            series.add(count.saturating_sub(published.fetch_max(count, Relaxed)));
        }
    }
}

impl Shutdown for Control {
    fn shut_down<'a>(&'a self, _: &'a Client, limit: Duration) -> BoxFuture<'a, Result<()>> {
        // One that ended earlier has given its error to its own caller.
        let was_running = self.state() != super::State::Ended;
        self.stop();
        Box::pin(async move {
            match timeout(limit, self.ended()).await {
                Ok(outcome) if was_running => outcome,
                Ok(_) => Ok(()),
                Err(_) => Err(Error::new(
                    ErrorKind::TimedOut,
                    format!(
                        "a consumer had not stopped after {limit:?}, so some records will come again"
                    ),
                )),
            }
        })
    }
}
