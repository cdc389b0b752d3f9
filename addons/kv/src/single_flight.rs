//! Lets concurrent callers share one request, without any of them seeing an answer from the past.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use whitewater_client::Result;

use crate::spawned::spawned;

#[derive(Debug)]
pub(crate) struct SingleFlight<T> {
    started: AtomicU64,
    /// The last run to finish, by its number. The lock is held during a run.
    last: tokio::sync::Mutex<Option<(u64, Result<T>)>>,
}

impl<T: Clone + Send + 'static> SingleFlight<T> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            started: AtomicU64::new(0),
            last: Default::default(),
        })
    }

    /// The result of a run that began after this call did: another caller's, or else `work`'s.
    pub async fn run(
        self: &Arc<Self>,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (flight, too_early) = (self.clone(), self.started.load(Ordering::SeqCst));
        spawned(async move {
            let mut last = flight.last.lock().await;
            if let Some((_, result)) = last.as_ref().filter(|(number, _)| *number > too_early) {
                return result.clone();
            }
            let number = flight.started.fetch_add(1, Ordering::SeqCst) + 1;
            last.insert((number, work.await)).1.clone()
        })
        .await
    }
}
