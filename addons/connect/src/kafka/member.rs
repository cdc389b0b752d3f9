//! The thread that owns a consumer, since librdkafka's calls block.
//!
//! It polls whatever the pipeline does, or the group would drop it. librdkafka commits in the
//! background the offsets that it is told to store, and is told only of finished ones.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, Message as _};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};
use whitewater_client::{Error, ErrorKind, Result};

use super::context::{Assigned, MemberContext};
use super::messages::{Liveness, Messages};
use super::{kafka_error, logs_in_by_token};
use crate::chunk::Records;
use crate::control::Control;

const POLL: Duration = Duration::from_millis(50);
const FULL_WINDOW_POLL: Duration = Duration::from_millis(1);
/// A pause throws away what librdkafka has prefetched, so a short wait goes without one.
const PAUSE_AFTER: Duration = Duration::from_millis(250);
const CHUNK_MESSAGES: usize = 1000;
const CHUNK_BYTES: usize = 1 << 20;

pub(super) struct Subscription {
    pub config: ClientConfig,
    pub topic: Arc<str>,
    pub is_bounded: bool,
    pub accepts_loss: bool,
    pub on_rebalance: Box<dyn Fn(&Rebalance<'_>) + Send + Sync>,
}

pub(super) struct Member<C: ConsumerContext> {
    consumer: BaseConsumer<MemberContext<C>>,
    has_token: bool,
}

impl<C: ConsumerContext> Member<C> {
    pub fn join(subscription: Subscription, context: C, control: Arc<Control>) -> Result<Self> {
        let (mut config, topic) = (subscription.config.clone(), Arc::clone(&subscription.topic));
        if config.get("group.id").is_none_or(str::is_empty) {
            return Err(Error::invalid(
                "the settings need a `group.id`, to keep offsets",
            ));
        }
        if topic.starts_with('^') {
            return Err(Error::invalid(
                "a source reads one topic; merge several sources",
            ));
        }
        config
            .set("enable.auto.offset.store", "false")
            .set("enable.auto.commit", "true")
            .set("enable.partition.eof", subscription.is_bounded.to_string());
        if (config.log_level as i32) < RDKafkaLogLevel::Warning as i32 {
            config.set_log_level(RDKafkaLogLevel::Warning);
        }
        let refused = |cause| kafka_error(ErrorKind::Invalid, &cause);
        let effective = config.create_native_config().map_err(refused)?;
        let duration = |name| {
            let text = effective.get(name).map_err(refused)?;
            let millis = text.trim_end_matches('\0').parse();
            millis
                .map(Duration::from_millis)
                .map_err(|_| Error::invalid(format!("`{name}` is no number")))
        };
        // The last heartbeat may be a whole interval older than the freeze.
        let session = duration("session.timeout.ms")?;
        let timeout = session
            .saturating_sub(duration("heartbeat.interval.ms")?)
            .max(session / 2);
        let (liveness, drain_timeout) = (
            Arc::new(Liveness::new(timeout)),
            control.settings.lock().drain_timeout,
        );
        let context = MemberContext {
            inner: context,
            subscription,
            control,
            handover_timeout: drain_timeout.min(duration("max.poll.interval.ms")? / 2),
            partitions: Mutex::default(),
            batch: Mutex::new(Messages::new(Arc::clone(&topic), Arc::clone(&liveness))),
            liveness,
            failure: OnceLock::new(),
        };
        let consumer: BaseConsumer<_> = config.create_with_context(context).map_err(refused)?;
        consumer.subscribe(&[&topic]).map_err(refused)?;
        Ok(Self {
            consumer,
            has_token: logs_in_by_token(&config),
        })
    }

    /// `committing` closes when the pipeline has let go of every message.
    pub fn run(
        &self,
        fetched: mpsc::Sender<Messages>,
        mut committing: oneshot::Receiver<()>,
    ) -> Result<()> {
        let context = self.consumer.context();
        let (mut full_since, mut waiting) = (None, None);
        while !fetched.is_closed() && !self.is_done() {
            self.tend();
            let is_slow = full_since.is_some_and(|since: Instant| since.elapsed() > PAUSE_AFTER);
            let is_at_end = self.is_at_end();
            self.set_paused(is_slow || is_at_end);
            waiting = is_at_end.then(|| waiting.unwrap_or_else(|| context.control.wait_on_sinks()));
            match full_since {
                None => self.gather(),
                Some(_) if is_slow => drop(self.poll(FULL_WINDOW_POLL * 10)),
                Some(_) => std::thread::sleep(FULL_WINDOW_POLL),
            }
            let mut batch = context.batch.lock();
            full_since = match (batch.len(), fetched.try_reserve()) {
                (1.., Ok(permit)) => {
                    let empty = Messages::new(
                        Arc::clone(&context.subscription.topic),
                        Arc::clone(&context.liveness),
                    );
                    permit.send(std::mem::replace(&mut batch, empty));
                    None
                }
                (1.., Err(TrySendError::Full(()))) => full_since.or_else(|| Some(Instant::now())),
                _ => None,
            };
        }
        drop(fetched);
        while committing.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
            self.tend();
            self.set_paused(true);
            self.poll(FULL_WINDOW_POLL * 10);
        }
        // Nothing is on its way any more, so leaving the group has nothing to wait for.
        for assigned in std::mem::take(&mut *context.partitions.lock()).into_values() {
            context.store(&self.consumer, &assigned.lease);
        }
        let committed = self.commit();
        context.failure.get().cloned().map_or(committed, Err)
    }

    /// Stores offsets, and joins the group anew if events were given up without a revocation.
    fn tend(&self) {
        let context = self.consumer.context();
        context.stay_alive();
        let mut partitions = context.partitions.lock();
        partitions
            .values()
            .for_each(|it| context.store(&self.consumer, &it.lease));
        if !partitions
            .values()
            .any(|it| it.lease.is_revoked.load(SeqCst))
        {
            return;
        }
        let lost = std::mem::take(&mut *partitions);
        drop(partitions);
        lost.values()
            .for_each(|it| it.lease.is_revoked.store(true, SeqCst));
        let message =
            "the process stood still for as long as its session lasts, and joins its group anew";
        context.report(Error::new(ErrorKind::TimedOut, message));
        let resumed = self.consumer.resume(&context.list(lost.into_keys()));
        self.consumer.unsubscribe();
        self.check(resumed.and_then(|()| self.consumer.subscribe(&[&context.subscription.topic])));
    }

    fn check(&self, outcome: Result<(), KafkaError>) {
        if let Err(cause) = outcome {
            (self.consumer.context().failure)
                .get_or_init(|| kafka_error(ErrorKind::Server, &cause));
        }
    }

    fn set_paused(&self, is_paused: bool) {
        let context = self.consumer.context();
        let mut partitions = context.partitions.lock();
        let changed = partitions
            .iter_mut()
            .filter(|(_, it)| it.is_paused != is_paused);
        let list = context.list(changed.map(|(partition, assigned)| {
            assigned.is_paused = is_paused;
            *partition
        }));
        match (list.count(), is_paused) {
            (0, _) => {}
            (_, true) => self.check(self.consumer.pause(&list)),
            (_, false) => self.check(self.consumer.resume(&list)),
        }
    }

    fn gather(&self) {
        let has_room = || {
            let batch = self.consumer.context().batch.lock();
            batch.len() < CHUNK_MESSAGES && batch.bytes() < CHUNK_BYTES
        };
        let mut wait = POLL;
        while has_room() && self.poll(wait) {
            wait = Duration::ZERO;
        }
    }

    /// Adds a message to the batch, if one comes. Says whether more may be at hand.
    fn poll(&self, wait: Duration) -> bool {
        let context = self.consumer.context();
        let polled = self.consumer.poll(wait);
        let mut partitions = context.partitions.lock();
        match polled {
            None => return false,
            // Messages may be missing before this one.
            Some(_) if context.failure.get().is_some() => return false,
            Some(Ok(message)) => {
                if let Some(assigned) = partitions.get_mut(&message.partition()) {
                    assigned.is_at_end = false;
                    context
                        .batch
                        .lock()
                        .add(&message, Arc::clone(&assigned.lease));
                }
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => {
                partitions
                    .entry(partition)
                    .and_modify(|it| it.is_at_end = true);
            }
            Some(Err(cause @ KafkaError::MessageConsumption(code)))
                if is_recoverable(code) || (self.has_token && code == Code::Authentication) =>
            {
                context.report(kafka_error(ErrorKind::Transport, &cause));
                return false;
            }
            // This includes a batch that cannot be decompressed, which librdkafka would skip.
            Some(Err(cause)) => self.check(Err(cause)),
        }
        true
    }

    /// Whether a bounded source has fetched all that its partitions hold.
    fn is_at_end(&self) -> bool {
        let partitions = self.consumer.context().partitions.lock();
        !partitions.is_empty() && partitions.values().all(|it| it.is_at_end)
    }

    fn is_done(&self) -> bool {
        let context = self.consumer.context();
        if context.failure.get().is_some() {
            // What was fetched before the failure is still handed over.
            return context.batch.lock().len() == 0;
        }
        // Until a message is finished, a rebalance may take it back to give it out again.
        let is_finished = |it: &Assigned| {
            it.lease.in_flight.load(SeqCst) == 0 && !it.lease.is_revoked.load(SeqCst)
        };
        self.is_at_end() && context.partitions.lock().values().all(is_finished)
    }

    fn commit(&self) -> Result<()> {
        match self.consumer.commit_consumer_state(CommitMode::Sync) {
            Ok(()) | Err(KafkaError::ConsumerCommit(Code::NoOffset)) => Ok(()),
            Err(cause @ KafkaError::ConsumerCommit(code)) if is_rebalance(code) => {
                self.consumer
                    .context()
                    .report(kafka_error(ErrorKind::Transport, &cause));
                Ok(())
            }
            Err(cause) => Err(kafka_error(ErrorKind::Server, &cause)
                .with_context("the last progress was not committed")),
        }
    }
}

fn is_rebalance(code: Code) -> bool {
    matches!(
        code,
        Code::RebalanceInProgress
            | Code::UnknownMemberId
            | Code::IllegalGeneration
            | Code::AssignmentLost
            | Code::PollExceeded
    )
}

/// Whether librdkafka recovers from this by itself, and skips nothing.
fn is_recoverable(code: Code) -> bool {
    is_rebalance(code)
        || matches!(
            code,
            Code::BrokerTransportFailure
                | Code::AllBrokersDown
                | Code::Resolve
                | Code::OperationTimedOut
                | Code::RequestTimedOut
                | Code::NetworkException
                | Code::BrokerNotAvailable
                | Code::LeaderNotAvailable
                | Code::NotLeaderForPartition
                | Code::WaitingForCoordinator
                | Code::CoordinatorLoadInProgress
                | Code::CoordinatorNotAvailable
                | Code::NotCoordinator
        )
}
