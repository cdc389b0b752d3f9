//! A stream of events, and the transforms that take one event at a time.

mod branch;
mod concurrent;
mod state;

use std::fmt;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use whitewater_client::{BoxError, Keyed, Result};

pub use self::state::KeyedState;
use crate::control::{Control, guarded, refused};
use crate::{Event, Sink};

/// How long a flow must be idle before a batch goes early, since more may be on its way.
const LULL: Duration = Duration::from_millis(5);

/// A `Stream` of events within a [`Pipeline`](crate::Pipeline).
///
/// Transforms keep an event's key, metadata, event time and origin unless they say otherwise. An
/// `Err` or a panic in a transform's function makes the event a bad one.
#[must_use = "a flow must end in a sink"]
pub struct Flow<K, V> {
    pub(crate) control: Arc<Control>,
    events: BoxStream<'static, Event<K, V>>,
}

/// What a transform made of one event.
pub(crate) enum Step<K, V> {
    Emit(Event<K, V>),
    /// The event is finished, or in other hands.
    Pass,
    /// The event is bad, and no later one may overtake it.
    Halt,
}

impl<K, V> From<ControlFlow<()>> for Step<K, V> {
    fn from(verdict: ControlFlow<()>) -> Self {
        match verdict {
            ControlFlow::Continue(()) => Self::Pass,
            ControlFlow::Break(()) => Self::Halt,
        }
    }
}

impl<K: 'static, V: 'static> Flow<K, V> {
    pub(crate) fn new(
        control: Arc<Control>,
        events: impl Stream<Item = Event<K, V>> + Send + 'static,
    ) -> Self {
        let events = events.fuse().boxed();
        Self { control, events }
    }

    pub(crate) fn from_steps(
        control: Arc<Control>,
        steps: impl Stream<Item = Step<K, V>> + Send + Unpin + 'static,
    ) -> Self {
        let mut open = Some(steps);
        let events = stream::poll_fn(move |context| {
            while let Some(steps) = &mut open {
                match ready!(steps.poll_next_unpin(context)) {
                    Some(Step::Emit(event)) => return Poll::Ready(Some(event)),
                    Some(Step::Pass) => {}
                    // Sources wait for the events that are held upstream, so let go of them now.
                    Some(Step::Halt) | None => open = None,
                }
            }
            Poll::Ready(None)
        });
        let events = events.boxed();
        Self { control, events }
    }
}

impl<K: Send + 'static, V: Send + 'static> Flow<K, V> {
    fn each<K2: 'static, V2: 'static>(
        self,
        step: impl FnMut(Event<K, V>) -> Step<K2, V2> + Send + 'static,
    ) -> Flow<K2, V2> {
        Flow::from_steps(self.control, self.events.map(step))
    }

    fn try_filter_map<U: 'static>(
        self,
        mut change: impl FnMut(V) -> Result<Option<U>> + Send + 'static,
    ) -> Flow<K, U> {
        self.each(
            move |event| match guarded(|| change(event.value)).flatten().transpose() {
                Some(value) => event.envelope.carry(value.map(|value| (event.key, value))),
                None => {
                    event.envelope.done();
                    Step::Pass
                }
            },
        )
    }

    /// Keeps the events for which `keep` is true.
    pub fn filter(self, mut keep: impl FnMut(&Event<K, V>) -> bool + Send + 'static) -> Self {
        self.each(move |event| match guarded(|| keep(&event)) {
            Ok(true) => Step::Emit(event),
            Ok(false) => {
                event.done();
                Step::Pass
            }
            Err(error) => event.envelope.reject(error).into(),
        })
    }

    /// Replaces each value.
    pub fn map<U: 'static>(self, mut change: impl FnMut(V) -> U + Send + 'static) -> Flow<K, U> {
        self.try_filter_map(move |value| Ok(Some(change(value))))
    }

    /// Replaces each value. An `Err` makes the event a bad one.
    pub fn try_map<U: 'static, E: Into<BoxError>>(
        self,
        mut change: impl FnMut(V) -> Result<U, E> + Send + 'static,
    ) -> Flow<K, U> {
        self.try_filter_map(move |value| change(value).map(Some).map_err(refused))
    }

    /// Replaces each value, or with `None` filters the event out.
    pub fn filter_map<U: 'static>(
        self,
        mut change: impl FnMut(V) -> Option<U> + Send + 'static,
    ) -> Flow<K, U> {
        self.try_filter_map(move |value| Ok(change(value)))
    }

    /// Makes any number of events of each. Their order is part of their ids, so it must be the
    /// same on a replay.
    pub fn flat_map<Values>(
        self,
        mut expand: impl FnMut(V) -> Values + Send + 'static,
    ) -> Flow<K, Values::Item>
    where
        K: Clone,
        Values: IntoIterator<IntoIter: Send + 'static, Item: 'static>,
    {
        let Flow { control, events } = self.map(move |value| expand(value).into_iter());
        let steps = events.flat_map(|parent| {
            let (mut open, mut branch) = (Some(parent), 0);
            stream::iter(std::iter::from_fn(move || {
                let parent = open.as_mut()?;
                match guarded(|| parent.value.next()) {
                    Ok(Some(value)) => {
                        branch += 1;
                        let envelope = parent.envelope.derive(branch);
                        Some(Step::Emit(envelope.around(parent.key.clone(), value)))
                    }
                    Ok(None) => {
                        open.take()?.done();
                        None
                    }
                    Err(error) => Some(open.take()?.envelope.reject(error).into()),
                }
            }))
        });
        Flow::from_steps(control, steps)
    }

    /// Gives each event a new key.
    pub fn key_by<K2: 'static>(
        self,
        mut key_of: impl FnMut(&Event<K, V>) -> K2 + Send + 'static,
    ) -> Flow<K2, V> {
        self.each(move |event| {
            let key = guarded(|| key_of(&event));
            event.envelope.carry(key.map(|key| (key, event.value)))
        })
    }

    /// Gives each event the key that its value declares with `#[ww(key)]`.
    pub fn keyed(self) -> Flow<V::Key, V>
    where
        V: Keyed,
    {
        self.key_by(|event| event.value.key().into_owned())
    }

    /// Changes each event in place, its metadata and event time included.
    pub fn edit(self, mut change: impl FnMut(&mut Event<K, V>) + Send + 'static) -> Self {
        self.each(move |mut event| match guarded(|| change(&mut event)) {
            Ok(()) => Step::Emit(event),
            Err(error) => event.envelope.reject(error).into(),
        })
    }

    /// Applies any `Stream` adapter. It must pass on, finish or reject each [`Event`].
    pub fn through<Adapted>(self, adapt: impl FnOnce(Self) -> Adapted) -> Self
    where
        Adapted: Stream<Item = Event<K, V>> + Send + 'static,
    {
        let control = Arc::clone(&self.control);
        Self::from_steps(control, adapt(self).map(Step::Emit).boxed())
    }

    /// For a [`Sink`]: waits for an event, and gathers up to `size` within `timeout` of it. A batch
    /// goes early when events stop coming while a source waits for its own to be finished.
    ///
    /// Gives `None` at the flow's end. Cancelling drops the events gathered so far.
    pub async fn next_batch(&mut self, size: usize, timeout: Duration) -> Option<Vec<Event<K, V>>> {
        let mut batch = vec![self.next().await?];
        let fill = async {
            while batch.len() < size {
                let is_awaited = async {
                    self.control.sinks_awaited().await;
                    tokio::time::sleep(LULL).await;
                };
                tokio::select! {
                    biased;
                    event = self.events.next() => match event {
                        Some(event) => batch.push(event),
                        None => break,
                    },
                    () = is_awaited => break,
                }
            }
        };
        let _full_or_late = tokio::time::timeout(timeout, fill).await;
        Some(batch)
    }

    /// Ends the flow in `sink`.
    pub fn sink(self, sink: impl Sink<K, V>) {
        Arc::clone(&self.control).spawn(async move { sink.run(self).await });
    }

    /// Ends the flow by finishing each event, as after a transform that has done the work.
    pub fn discard(mut self) {
        Arc::clone(&self.control).spawn(async move {
            while let Some(event) = self.next().await {
                event.done();
            }
            Ok(())
        });
    }
}

impl<K, V> Stream for Flow<K, V> {
    type Item = Event<K, V>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.events.poll_next_unpin(context)
    }
}

impl<K, V> fmt::Debug for Flow<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Flow").field(&self.control.name).finish()
    }
}
