//! What a service's handlers and traffic look like, the same for every client.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::report::median;

/// How many calls of the handler run at once.
pub const HANDLERS: usize = 64;
/// How many records wait at the start, each with its own key.
pub const BACKLOG: usize = 30_000;
/// How long each case runs.
pub const LENGTH: Duration = Duration::from_secs(40);

/// How long handlers wait, as for a database.
#[derive(Debug, Clone, Copy)]
pub enum Handlers {
    /// 100 ms each.
    Even,
    /// 50 ms each, and one in a hundred 5 s.
    SlowTail,
}

impl Handlers {
    /// Handles the record with this payload, and counts it.
    pub async fn handle(self, payload: &[u8], finished: &AtomicUsize) {
        let milliseconds = match self {
            Self::Even => 100,
            Self::SlowTail if payload.ends_with(b"99") => 5000,
            Self::SlowTail => 50,
        };
        sleep(Duration::from_millis(milliseconds)).await;
        finished.fetch_add(1, Relaxed);
    }
}

/// The key and payload of a record: its number, in 100 bytes.
pub fn record(number: usize) -> Bytes {
    format!("{number:0100}").into()
}

/// Runs `consuming` for [`LENGTH`], and gives the records a second that it has `finished`.
pub async fn rate(
    consuming: impl Future<Output = Result<()>>,
    finished: &AtomicUsize,
) -> Result<f64> {
    if let Ok(outcome) = tokio::time::timeout(LENGTH, consuming).await {
        outcome?;
        anyhow::bail!("the consumer ended early");
    }
    Ok(finished.load(Relaxed) as f64 / LENGTH.as_secs_f64())
}

/// Appends a record every 1.3 to 1.9 s. Gives the median milliseconds from the start of an append
/// to the time that its handler sends to `handled`.
pub async fn quiet_latency(
    append: impl AsyncFn(Bytes) -> Result<()>,
    mut handled: mpsc::UnboundedReceiver<Instant>,
) -> Result<f64> {
    let (began, mut random, mut times) = (Instant::now(), fastrand::Rng::with_seed(7), Vec::new());
    while began.elapsed() < LENGTH {
        sleep(Duration::from_millis(random.u64(1300..=1900))).await;
        let sent_at = Instant::now();
        append(record(times.len())).await?;
        let handled_at = handled
            .recv()
            .await
            .ok_or_else(|| anyhow::anyhow!("the consumer ended"))?;
        times.push((handled_at - sent_at).as_secs_f64() * 1e3);
    }
    Ok(median(times))
}
