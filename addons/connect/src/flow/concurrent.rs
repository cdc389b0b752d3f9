//! Transforms that wait, and so work on several events at once.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::task::{Poll, ready};

use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use whitewater_client::{BoxError, Result};

use super::Flow;
use crate::Event;
use crate::control::{catch_panic, panicked, refused};

/// How far past busy keys to look for work, for each call that may run.
const LOOKAHEAD_PER_CALL: usize = 16;

impl<K: Send + 'static, V: Send + 'static> Flow<K, V> {
    /// Replaces each value, with up to `concurrency` calls at once. Events keep their order.
    pub fn map_async<U, E, Call>(
        self,
        concurrency: usize,
        mut change: impl FnMut(V) -> Call + Send + 'static,
    ) -> Flow<K, U>
    where
        U: Send + 'static,
        E: Into<BoxError> + 'static,
        Call: Future<Output = Result<U, E>> + Send + 'static,
    {
        let calls = self.events.map(move |event| {
            let (key, envelope) = (event.key, event.envelope);
            outcome(catch_panic(|| change(event.value)))
                .map(|value| (envelope, value.map(|value| (key, value))))
        });
        let outcomes = calls.buffered(concurrency.max(1));
        let steps = outcomes.map(|(envelope, content)| envelope.emit_or_reject(content));
        Flow::from_steps(self.control, steps)
    }

    /// Replaces each value, with up to `concurrency` calls at once and one at a time for a key.
    /// The events of a key keep their order, and other keys may overtake them.
    pub fn map_by_key<U, E, Call>(
        self,
        concurrency: usize,
        mut change: impl FnMut(K, V) -> Call + Send + 'static,
    ) -> Flow<K, U>
    where
        K: Clone + Eq + Hash,
        U: Send + 'static,
        E: Into<BoxError> + 'static,
        Call: Future<Output = Result<U, E>> + Send + 'static,
    {
        let concurrency = concurrency.max(1);
        let mut events = self.events.fuse();
        let mut queues = KeyQueues {
            behind: HashMap::new(),
            ready: VecDeque::new(),
            held: 0,
        };
        let mut running = FuturesUnordered::new();
        let steps = stream::poll_fn(move |context| {
            while queues.held < concurrency.saturating_mul(LOOKAHEAD_PER_CALL)
                && let Poll::Ready(Some(event)) = events.poll_next_unpin(context)
            {
                queues.add(event);
            }
            while running.len() < concurrency
                && let Some(event) = queues.ready.pop_front()
            {
                if event.is_revoked() {
                    queues.end(&event.key);
                    event.done();
                    // There is room for more events now.
                    context.waker().wake_by_ref();
                    continue;
                }
                let (key, envelope) = (event.key, event.envelope);
                let call = catch_panic(|| change(key.clone(), event.value));
                running.push(outcome(call).map(|value| (key, envelope, value)));
            }
            match ready!(running.poll_next_unpin(context)) {
                Some((key, envelope, value)) => {
                    queues.end(&key);
                    Poll::Ready(Some(
                        envelope.emit_or_reject(value.map(|value| (key, value))),
                    ))
                }
                None if events.is_done() => Poll::Ready(None),
                None => Poll::Pending,
            }
        });
        Flow::from_steps(self.control, steps)
    }
}

async fn outcome<U, E: Into<BoxError>>(
    call: Result<impl Future<Output = Result<U, E>>>,
) -> Result<U> {
    let returned = AssertUnwindSafe(call?).catch_unwind().await;
    returned.map_err(panicked)?.map_err(refused)
}

/// Lets each key have one event ready or running.
struct KeyQueues<K, V> {
    /// For each key with an event ready or running, its later events.
    behind: HashMap<K, VecDeque<Event<K, V>>>,
    ready: VecDeque<Event<K, V>>,
    held: usize,
}

impl<K: Clone + Eq + Hash, V> KeyQueues<K, V> {
    fn add(&mut self, event: Event<K, V>) {
        self.held += 1;
        if let Some(waiting) = self.behind.get_mut(&event.key) {
            waiting.push_back(event);
        } else {
            self.behind.insert(event.key.clone(), VecDeque::new());
            self.ready.push_back(event);
        }
    }

    fn end(&mut self, key: &K) {
        self.held -= 1;
        match self.behind.get_mut(key).and_then(VecDeque::pop_front) {
            Some(next) => self.ready.push_back(next),
            None => drop(self.behind.remove(key)),
        }
    }
}
