//! A stream of events, and the transforms that take one event at a time.

mod branch;
mod concurrent;
mod state;

use std::fmt;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::stream::{self, Stream, StreamExt};
use whitewater_client::{BoxError, Error, Keyed, Result};

pub use self::state::KeyedState;
use crate::control::{Control, catch_panic, refused};
use crate::{Event, Sink};

/// How long a flow must be idle before a batch goes early, since more may be on its way.
const IDLE_BEFORE_FLUSH: Duration = Duration::from_millis(5);

/// A `Stream` of events within a [`Pipeline`](crate::Pipeline).
///
/// Transforms keep an event's key, metadata, event time and origin unless they say otherwise. An
/// `Err` or a panic in a transform's function makes the event a bad one.
#[must_use = "a flow must end in a sink"]
pub struct Flow<K, V> {
    pub(crate) control: Arc<Control>,
    events: Events<K, V>,
}

/// Where an event is put for whoever has asked for it. A stage that only looks at an event leaves
/// it there, since moving it from stage to stage costs more than a light transform does.
pub(crate) type Slot<K, V> = Option<Event<K, V>>;

type Fill<K, V> = dyn FnMut(&mut Context<'_>, &mut Slot<K, V>) -> Poll<()> + Send;

/// Fills an empty slot, or at the end leaves it empty.
struct Events<K, V>(Box<Fill<K, V>>);

impl<K, V> Stream for Events<K, V> {
    type Item = Event<K, V>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut slot = None;
        self.0(context, &mut slot).map(|()| slot)
    }
}

/// Empties `slot`, whose event is a bad one.
#[cold]
pub(crate) fn reject<K, V>(slot: &mut Slot<K, V>, error: Error) -> ControlFlow<()> {
    (slot.take()).map_or(ControlFlow::Continue(()), |bad| bad.envelope.reject(error))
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

impl<K, V> Step<K, V> {
    #[inline]
    fn fill(self, slot: &mut Slot<K, V>) -> ControlFlow<()> {
        match self {
            Self::Emit(event) => *slot = Some(event),
            Self::Pass => {}
            Self::Halt => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }
}

impl<K, V> Flow<K, V> {
    /// Fills an empty slot if an event is ready. No task is woken when one comes later.
    #[inline]
    pub(crate) fn fill_if_ready(&mut self, slot: &mut Slot<K, V>) {
        let _ready_or_not = self.events.0(&mut Context::from_waker(Waker::noop()), slot);
    }
}

impl<K: 'static, V: 'static> Flow<K, V> {
    /// Calls `advance` until it fills the slot, or ends the flow with `Break`.
    pub(crate) fn from_fn(
        control: Arc<Control>,
        advance: impl FnMut(&mut Context<'_>, &mut Slot<K, V>) -> Poll<ControlFlow<()>> + Send + 'static,
    ) -> Self {
        let mut open = Some(advance);
        let events = Events(Box::new(move |context, slot| {
            while slot.is_none()
                && let Some(advance) = &mut open
            {
                if ready!(advance(context, slot)).is_break() {
                    // Sources wait for the events that are held upstream, so let go of them now.
                    open = None;
                }
            }
            Poll::Ready(())
        }));
        Self { control, events }
    }

    pub(crate) fn from_steps(
        control: Arc<Control>,
        mut steps: impl Stream<Item = Step<K, V>> + Send + Unpin + 'static,
    ) -> Self {
        Self::from_fn(control, move |context, slot| {
            let step = ready!(steps.poll_next_unpin(context));
            // The event may have waited here, in a queue or for a call.
            let step = match step {
                Some(Step::Emit(event)) if event.is_revoked() => {
                    event.done();
                    Step::Pass
                }
                step => step.unwrap_or(Step::Halt),
            };
            Poll::Ready(step.fill(slot))
        })
    }

    pub(crate) fn new(
        control: Arc<Control>,
        events: impl Stream<Item = Event<K, V>> + Send + Unpin + 'static,
    ) -> Self {
        Self::from_steps(control, events.map(Step::Emit))
    }
}

impl<K: Send + 'static, V: Send + 'static> Flow<K, V> {
    fn each<K2: 'static, V2: 'static>(
        mut self,
        mut step: impl FnMut(Event<K, V>, &mut Slot<K2, V2>) -> ControlFlow<()> + Send + 'static,
    ) -> Flow<K2, V2> {
        Flow::from_fn(self.control, move |context, output| {
            let mut input = None;
            ready!(self.events.0(context, &mut input));
            Poll::Ready(input.map_or(ControlFlow::Break(()), |event| step(event, output)))
        })
    }

    fn retain(mut self, mut keep: impl FnMut(&mut Event<K, V>) -> bool + Send + 'static) -> Self {
        Self::from_fn(self.control, move |context, slot| {
            ready!(self.events.0(context, slot));
            let Some(event) = slot else {
                return Poll::Ready(ControlFlow::Break(()));
            };
            match catch_panic(|| keep(event)) {
                Ok(true) => {}
                Ok(false) => slot.take().into_iter().for_each(Event::done),
                Err(error) => return Poll::Ready(reject(slot, error)),
            }
            Poll::Ready(ControlFlow::Continue(()))
        })
    }

    fn try_filter_map<U: 'static>(
        self,
        mut change: impl FnMut(V) -> Result<Option<U>> + Send + 'static,
    ) -> Flow<K, U> {
        self.each(move |event, slot| {
            match catch_panic(|| change(event.value)) {
                Ok(Ok(Some(value))) => *slot = Some(event.envelope.into_event(event.key, value)),
                Ok(Ok(None)) => event.envelope.done(),
                Ok(Err(error)) | Err(error) => return event.envelope.reject(error),
            }
            ControlFlow::Continue(())
        })
    }

    /// Keeps the events for which `keep` is true.
    pub fn filter(self, mut keep: impl FnMut(&Event<K, V>) -> bool + Send + 'static) -> Self {
        self.retain(move |event| keep(event))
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
                match catch_panic(|| parent.value.next()) {
                    Ok(Some(value)) => {
                        branch += 1;
                        let envelope = parent.envelope.derive(branch);
                        Some(Step::Emit(envelope.into_event(parent.key.clone(), value)))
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
        self.each(move |event, slot| {
            let content = catch_panic(|| key_of(&event)).map(|key| (key, event.value));
            event.envelope.emit_or_reject(content).fill(slot)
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
        self.retain(move |event| {
            change(event);
            true
        })
    }

    /// Applies any `Stream` adapter. It must pass on, finish or reject each [`Event`].
    pub fn through<Adapted>(self, adapt: impl FnOnce(Self) -> Adapted) -> Self
    where
        Adapted: Stream<Item = Event<K, V>> + Send + 'static,
    {
        let control = Arc::clone(&self.control);
        Self::new(control, adapt(self).boxed())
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
                    tokio::time::sleep(IDLE_BEFORE_FLUSH).await;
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
