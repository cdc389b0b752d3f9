//! What librdkafka tells a consumer's context: rebalances, commits and resets.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::util::Timeout;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use whitewater_client::{Error, ErrorKind};

use super::kafka_error;
use super::member::Subscription;
use super::messages::{Lease, Liveness, Messages};
use crate::control::{Control, catch_panic};

const HANDOVER_POLL: Duration = Duration::from_millis(2);

pub(super) struct Assigned {
    pub lease: Arc<Lease>,
    pub is_paused: bool,
    pub is_at_end: bool,
}

pub(super) struct MemberContext<C> {
    pub inner: C,
    pub subscription: Subscription,
    pub control: Arc<Control>,
    pub liveness: Arc<Liveness>,
    /// How long a revocation may wait for the events that have been started.
    pub handover_timeout: Duration,
    pub partitions: Mutex<BTreeMap<i32, Assigned>>,
    /// Fetched, and not yet taken by the pipeline.
    pub batch: Mutex<Messages>,
    /// What must end the source.
    pub failure: OnceLock<Error>,
}

impl<C: ConsumerContext> MemberContext<C> {
    pub fn report(&self, error: Error) {
        let topic = &self.subscription.topic;
        self.control
            .report(&error.with_context(format_args!("the topic {topic}")));
    }

    pub fn list(&self, partitions: impl IntoIterator<Item = i32>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            list.add_partition(&self.subscription.topic, partition);
        }
        list
    }

    /// Gives librdkafka the offset after the finished messages, for its next commit.
    pub fn store(&self, consumer: &BaseConsumer<Self>, lease: &Lease) {
        let Some(offset) = lease.take_unstored() else {
            return;
        };
        let mut list = self.list([lease.partition]);
        let stored = list.set_all_offsets(Offset::Offset(offset));
        if let Err(cause) = stored.and_then(|()| consumer.store_offsets(&list)) {
            self.report(
                kafka_error(ErrorKind::Server, &cause).with_context("an offset was not committed"),
            );
        }
    }

    /// Starts no more events of these partitions, and waits for those that have been started. The
    /// group gives the partitions to nobody else meanwhile, unless it has dropped this member.
    fn hand_over(&self, consumer: &BaseConsumer<Self>, partitions: &TopicPartitionList) {
        let revoked: Vec<_> = (partitions.elements().iter())
            .filter_map(|it| self.partitions.lock().remove(&it.partition()))
            .collect();
        revoked
            .iter()
            .for_each(|it| it.lease.is_revoked.store(true, SeqCst));
        self.batch.lock().remove_revoked();

        let (began, _waiting) = (Instant::now(), self.control.wait_on_sinks());
        while revoked.iter().any(|it| it.lease.in_flight.load(SeqCst) > 0) {
            if began.elapsed() > self.handover_timeout {
                let timeout = self.handover_timeout;
                let message = format!(
                    "messages that were fetched with those of revoked partitions are unfinished after {timeout:?}"
                );
                self.report(Error::new(ErrorKind::TimedOut, message));
                break;
            }
            std::thread::sleep(HANDOVER_POLL);
            self.stay_alive();
        }
        if !consumer.assignment_lost() {
            revoked
                .iter()
                .for_each(|it| self.store(consumer, &it.lease));
        }
        // A pause would outlast the assignment.
        let paused = revoked.iter().filter(|it| it.is_paused);
        if let Err(cause) = consumer.resume(&self.list(paused.map(|it| it.lease.partition))) {
            self.failure
                .get_or_init(|| kafka_error(ErrorKind::Server, &cause));
        }
    }

    /// Notes that the process is running. If it has been frozen, its partitions may be another's.
    pub fn stay_alive(&self) {
        if self.liveness.has_lapsed() {
            (self.partitions.lock().values())
                .for_each(|it| it.lease.is_revoked.store(true, SeqCst));
        }
        self.liveness.renew();
    }
}

impl<C: ConsumerContext> ClientContext for MemberContext<C> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = C::ENABLE_REFRESH_OAUTH_TOKEN;

    // This warning is librdkafka's only word that it skips messages. It comes before any later one.
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if matches!(level, RDKafkaLogLevel::Warning)
            && facility == "OFFSET"
            && message.contains("offset reset")
        {
            let text = format!(
                "messages are lost, since the group's offset is no longer in the topic: {message}"
            );
            let error = Error::new(ErrorKind::Server, text);
            self.report(error.clone());
            if !self.subscription.accepts_loss {
                let remedy = "set `auto.offset.reset` to go on all the same";
                self.failure.get_or_init(|| error.with_context(remedy));
            }
        }
        self.inner.log(level, facility, message);
    }

    fn error(&self, cause: KafkaError, reason: &str) {
        self.inner.error(cause, reason);
    }

    fn stats_raw(&self, statistics: &[u8]) {
        self.inner.stats_raw(statistics);
    }

    fn generate_oauth_token(
        &self,
        config: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        self.inner.generate_oauth_token(config)
    }
}

impl<C: ConsumerContext> ConsumerContext for MemberContext<C> {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Err(error) = catch_panic(|| (self.subscription.on_rebalance)(rebalance)) {
            self.report(error);
        }
        match rebalance {
            Rebalance::Assign(partitions) => {
                for partition in partitions.elements().iter().map(|it| it.partition()) {
                    let lease = Arc::new(Lease::new(partition));
                    let assigned = Assigned {
                        lease,
                        is_paused: false,
                        is_at_end: false,
                    };
                    self.partitions.lock().insert(partition, assigned);
                }
            }
            Rebalance::Revoke(partitions) => self.hand_over(consumer, partitions),
            Rebalance::Error(cause) => self.report(kafka_error(ErrorKind::Transport, cause)),
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, offsets: &TopicPartitionList) {
        let of_each = || offsets.elements().iter().try_for_each(|it| it.error());
        if let Err(cause) = result.clone().and_then(|()| of_each())
            && let Some(code) = cause
                .rdkafka_error_code()
                .filter(|it| *it != Code::NoOffset)
        {
            let error = kafka_error(ErrorKind::Server, &cause).with_context("a commit was refused");
            self.report(error.clone());
            if matches!(
                code,
                Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed
            ) {
                self.failure.get_or_init(|| error);
            }
        }
        self.inner.commit_callback(result, offsets);
    }

    fn main_queue_min_poll_interval(&self) -> Timeout {
        self.inner.main_queue_min_poll_interval()
    }
}
