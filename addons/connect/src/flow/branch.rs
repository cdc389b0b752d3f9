//! One flow into several, and several into one.

use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use tokio::sync::mpsc;
use twox_hash::XxHash3_64;
use whitewater_client::{Error, Result, WwCodec};

use super::Flow;
use crate::Event;
use crate::control::catch_panic;

/// How many events may wait for one branch before all branches wait.
const BRANCH_EVENTS: usize = 256;

fn branch_of(bytes: &[u8], branches: usize) -> usize {
    (XxHash3_64::oneshot(bytes) % branches.max(1) as u64) as usize
}

impl<K: Send + 'static, V: Send + 'static> Flow<K, V> {
    /// Sends each event to the branch whose index `choose` gives.
    pub fn split(
        self,
        branches: usize,
        mut choose: impl FnMut(&Event<K, V>) -> usize + Send + 'static,
    ) -> Vec<Self> {
        self.route(branches, move |event| catch_panic(|| choose(event)))
    }

    /// Spreads events evenly over the branches. An event's turn comes from its [id](Event::id) and
    /// not from its arrival, so it takes the same branch on every replay.
    pub fn split_round_robin(self, branches: usize) -> Vec<Self> {
        self.route(branches, move |event| {
            Ok(branch_of(event.id().as_bytes(), branches))
        })
    }

    /// Sends all events of a key to one branch, which is the same in every run.
    pub fn split_by_key(self, branches: usize) -> Vec<Self>
    where
        K: WwCodec,
    {
        let mut key = Vec::new();
        self.route(branches, move |event| {
            key.clear();
            event.key.encode(&mut key)?;
            Ok(branch_of(&key, branches))
        })
    }

    /// Sends the events for which `test` is true to the first flow, and the others to the second.
    pub fn partition(
        self,
        mut test: impl FnMut(&Event<K, V>) -> bool + Send + 'static,
    ) -> (Self, Self) {
        let ((yes, passed), (no, failed)) = (self.branch(), self.branch());
        self.feed(vec![yes, no], move |event| {
            catch_panic(|| usize::from(!test(event)))
        });
        (passed, failed)
    }

    /// Sends every event to both flows.
    pub fn tee(mut self) -> (Self, Self)
    where
        K: Clone,
        V: Clone,
    {
        let ((first, first_flow), (second, second_flow)) = (self.branch(), self.branch());
        Arc::clone(&self.control).spawn(async move {
            while let Some(event) = self.next().await {
                for (number, branch) in [(0, &first), (1, &second)] {
                    let envelope = event.envelope.derive(number);
                    let copy = envelope.into_event(event.key.clone(), event.value.clone());
                    if branch.send(copy).await.is_err() {
                        return Ok(());
                    }
                }
                event.done();
            }
            Ok(())
        });
        (first_flow, second_flow)
    }

    /// Takes events from this flow and `other` as they come, until both have ended.
    pub fn merge(self, other: Self) -> Self {
        if !Arc::ptr_eq(&self.control, &other.control) {
            let error = Error::invalid("flows of two pipelines cannot be merged");
            self.control.fail(error.clone());
            other.control.fail(error);
        }
        Self::new(self.control, stream::select(self.events, other.events))
    }

    fn route(
        self,
        branches: usize,
        choose: impl FnMut(&Event<K, V>) -> Result<usize> + Send + 'static,
    ) -> Vec<Self> {
        if branches == 0 {
            self.control.fail(Error::invalid("a split needs a branch"));
        }
        let (senders, flows) = (0..branches).map(|_| self.branch()).unzip();
        self.feed(senders, choose);
        flows
    }

    fn branch(&self) -> (mpsc::Sender<Event<K, V>>, Self) {
        let (sender, mut queued) = mpsc::channel(BRANCH_EVENTS);
        let events = stream::poll_fn(move |context| queued.poll_recv(context));
        (sender, Self::new(Arc::clone(&self.control), events))
    }

    fn feed(
        mut self,
        branches: Vec<mpsc::Sender<Event<K, V>>>,
        mut choose: impl FnMut(&Event<K, V>) -> Result<usize> + Send + 'static,
    ) {
        Arc::clone(&self.control).spawn(async move {
            while let Some(event) = self.next().await {
                let branch = choose(&event).and_then(|index| {
                    let missing = || format!("there is no branch {index} among {}", branches.len());
                    branches.get(index).ok_or_else(|| Error::invalid(missing()))
                });
                let is_open = match branch {
                    // An event that a branch no longer takes is dropped, which stops the pipeline.
                    Ok(branch) => branch.send(event).await.is_ok(),
                    Err(error) => event.envelope.reject(error).is_continue(),
                };
                if !is_open {
                    break;
                }
            }
            Ok(())
        });
    }
}
