//! Runs the sources and sinks of one pipeline, and ends them together.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::stream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use whitewater_client::{Error, ErrorKind, Feed, Name, Result};

use crate::control::{Control, Policy, Task, task_failed};
use crate::{BadEvent, FeedSink, Flow, Sink};

/// Something that a pipeline reads events from.
pub trait Source {
    /// The type of the events' keys.
    type Key;
    /// The type of the events' values.
    type Value;

    /// Adds this source to `pipeline`. See [`Pipeline::source`].
    fn attach(self, pipeline: &Pipeline) -> Flow<Self::Key, Self::Value>;
}

/// Sources, transforms and sinks that start and end together.
#[must_use = "nothing is read until it is run"]
pub struct Pipeline {
    pub(crate) control: Arc<Control>,
    tasks: mpsc::UnboundedReceiver<Task>,
    dead_letters: Option<Task>,
}

/// What a run has done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// How many events of the sources were finished: written, replayed, filtered out, skipped or
    /// dead-lettered.
    pub events: u64,
    /// How many records, rows, lines and messages this crate's sinks have written, dead letters
    /// included.
    pub written: u64,
    /// How many records a Feed had already, and so did not store again.
    pub replayed: u64,
    /// How many bad events were reported.
    pub bad_events: u64,
}

impl Pipeline {
    /// Begins a pipeline. Its name is part of every [event's id](crate::Event::id) and names its
    /// Writers, so keep it the same on every start, and give other pipelines other names.
    pub fn new(name: impl AsRef<str>) -> Result<Self> {
        let (spawner, tasks) = mpsc::unbounded_channel();
        Ok(Self {
            control: Arc::new(Control::new(Name::new(name.as_ref())?, spawner)),
            tasks,
            dead_letters: None,
        })
    }

    /// Reports a bad event and goes on. By default it stops the pipeline, and is read again by
    /// the next run.
    pub fn skip_bad_events(mut self) -> Self {
        self.control.settings.lock().policy = Policy::Skip;
        self.dead_letters = None;
        self
    }

    /// Copies a bad event to `feed` as its source had it, once, and goes on. The Feed is declared
    /// if it is missing.
    pub fn dead_letter<K, V>(mut self, feed: &Feed<K, V>) -> Self {
        let (sender, mut letters) = mpsc::unbounded_channel();
        self.control.settings.lock().policy = Policy::DeadLetter(feed.name().clone(), sender);
        let (feed, control) = (feed.rebind(), Arc::clone(&self.control));
        self.dead_letters = Some(Box::pin(async move {
            control.retry_outages(|| feed.declare()).await?;
            let letters = stream::poll_fn(move |context| letters.poll_recv(context));
            FeedSink::new(&feed).run(Flow::new(control, letters)).await
        }));
        self
    }

    /// Sets what is told of each bad event, under any policy. By default it is logged through
    /// `tracing`.
    pub fn on_bad_event(self, callback: impl Fn(&BadEvent) + Send + Sync + 'static) -> Self {
        self.control.settings.lock().on_bad_event = Arc::new(callback);
        self
    }

    /// Sets what is told of outages, long waits and input that is gone. By default they are logged through
    /// `tracing`.
    pub fn on_error(self, callback: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        self.control.settings.lock().on_error = Arc::new(callback);
        self
    }

    /// Sets how long a stop may take before [`run`](Self::run) gives up. The default is 30 s.
    pub fn drain_timeout(self, timeout: Duration) -> Self {
        self.control.settings.lock().drain_timeout = timeout;
        self
    }

    /// Adds a source, and gives its events.
    ///
    /// A source's place among these calls is part of its events' ids, so add new ones last.
    pub fn source<S: Source>(&self, source: S) -> Flow<S::Key, S::Value> {
        source.attach(self)
    }

    /// A handle that stops this pipeline from any task.
    pub fn handle(&self) -> PipelineHandle {
        PipelineHandle(Arc::clone(&self.control))
    }

    /// Runs until every source has ended, or until a stop or an error. In each case the sinks
    /// first finish what is on its way, and the sources commit it.
    ///
    /// Cancelling is like killing the process: nothing is lost, and the next run replays what was
    /// not committed.
    pub async fn run(mut self) -> Result<Summary> {
        let control = &*self.control;
        let mut running = JoinSet::new();
        let dead_letters = self.dead_letters.take().map(|task| running.spawn(task));
        let timeout = control.settings.lock().drain_timeout;
        let mut overdue = pin!(async {
            control.stopping().await;
            tokio::time::sleep(timeout).await;
        });
        loop {
            // With no other task left, no more letters can come. This closes their queue.
            let is_writing_letters = dead_letters.as_ref().is_some_and(|it| !it.is_finished());
            if is_writing_letters && running.len() == 1 && self.tasks.is_empty() {
                control.settings.lock().policy = Policy::Stop;
            }
            tokio::select! {
                biased;
                Some(task) = self.tasks.recv() => drop(running.spawn(task)),
                () = &mut overdue => {
                    let message = format!(
                        "events were still on their way {timeout:?} after the stop; \
                         the next run reads them again"
                    );
                    control.fail(Error::new(ErrorKind::TimedOut, message));
                    break;
                }
                ended = running.join_next() => match ended {
                    Some(Ok(Ok(()))) => {}
                    Some(Ok(Err(error))) => control.fail(error),
                    Some(Err(error)) => control.fail(task_failed(error)),
                    None => break,
                }
            }
        }
        control.outcome().map(|()| self.handle().summary())
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pipeline").field(&self.control.name).finish()
    }
}

/// Watches and stops a [`Pipeline`].
#[derive(Clone)]
pub struct PipelineHandle(Arc<Control>);

impl PipelineHandle {
    /// Asks the pipeline to stop. Its sources hand out no more events, those on their way are
    /// finished and committed, and [`Pipeline::run`] returns.
    pub fn stop(&self) {
        self.0.stop();
    }

    /// What the run has done so far.
    pub fn summary(&self) -> Summary {
        Summary {
            events: self.0.finished_events.load(Relaxed),
            written: self.0.written_events.load(Relaxed),
            replayed: self.0.replayed_events.load(Relaxed),
            bad_events: self.0.bad_events.load(Relaxed),
        }
    }
}

impl fmt::Debug for PipelineHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PipelineHandle").field(&self.0.name).finish()
    }
}
