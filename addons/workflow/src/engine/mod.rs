//! Keeps the interpreter's states in registers: one per instance, one compare-and-set per transition.

mod backlog;
mod catalog;
mod finder;
mod outbox;
mod row;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::sync::Mutex;
use uuid::Uuid;
use whitewater_client::runtime::Backoff;
use whitewater_client::{Bytes, Client, Error, ErrorKind, Result, Timestamp};
use whitewater_kv::{Cas, Registers, Version, Versioned};

pub use self::backlog::Backlog;
pub(crate) use self::catalog::{Catalog, Schedules, not_registered};
pub(crate) use self::finder::{Finder, Scan, TaskFilter, log_failure};
pub(crate) use self::row::Prefix;
use crate::graph::Workflow;
use crate::id::InstanceId;
use crate::machine::{self, Event, State, Transition};
use crate::text::conflict;
use crate::time::{self, Millis};

const DEFAULT_STORES: usize = 4;
const LOCK_STRIPES: usize = 251;
/// Polls read without a barrier, since that is a write. One this often gets past a replica that
/// has been cut off.
const BARRIER_INTERVAL: Millis = 10_000;

pub(crate) type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

pub(crate) struct Engine {
    pub domain: String,
    pub catalog: Catalog,
    pub shards: Vec<Shard>,
    /// Paces the pollers' looks at the schedules.
    pub schedule_polls: Throttle,
    client: Client,
    clock: Clock,
}

/// Lets something happen at most once in a period, however many tasks ask.
#[derive(Debug)]
pub(crate) struct Throttle {
    last: AtomicU64,
    period: Millis,
}

impl Throttle {
    fn new(now: Millis, period: Millis) -> Self {
        Self {
            last: now.into(),
            period,
        }
    }

    pub fn allows(&self, now: Millis) -> bool {
        let is_due = now.abs_diff(self.last.load(Ordering::Relaxed)) >= self.period;
        if is_due {
            self.last.store(now, Ordering::Relaxed);
        }
        is_due
    }
}

/// One of the stores that hold instances.
pub(crate) struct Shard {
    pub latest: Registers<Uuid, State>,
    pub stale: Registers<Uuid, State>,
    barriers: Throttle,
    /// Lets the branches of one instance take turns within a process, where they would race.
    locks: Vec<Mutex<()>>,
}

/// An instance as a search has just found it.
#[derive(Debug)]
pub(crate) struct Snapshot {
    state: State,
    version: Version,
}

/// What became of an event.
pub(crate) enum Applied {
    Changed(Box<Committed>),
    Unchanged,
    NoInstance,
}

/// A transition that has been stored.
pub(crate) struct Committed {
    pub id: InstanceId,
    pub workflow: Workflow,
    pub transition: Transition,
}

impl Applied {
    pub fn committed(self) -> Option<Committed> {
        match self {
            Self::Changed(committed) => Some(*committed),
            Self::Unchanged | Self::NoInstance => None,
        }
    }
}

impl Shard {
    /// The registers for a read that is repeated, and so may be a little behind.
    pub fn polled(&self, now: Millis) -> &Registers<Uuid, State> {
        if self.barriers.allows(now) {
            &self.latest
        } else {
            &self.stale
        }
    }
}

impl Engine {
    pub async fn open(
        client: Client,
        domain: String,
        stores: Option<usize>,
        clock: Clock,
        read_only: bool,
    ) -> Result<Self> {
        let now = time::from_timestamp(clock());
        let catalog = Catalog::open(&client, &catalog_store(&domain), now, read_only).await?;
        let recorded = catalog
            .record_stores(stores.unwrap_or(DEFAULT_STORES))
            .await?;
        if stores.is_some_and(|wanted| wanted != recorded) {
            return Err(conflict(format!(
                "the instances of {domain} are spread over {recorded} stores, which cannot be changed"
            )));
        }
        let shards = (0..recorded).map(|number| {
            let store = client.store(instance_store(&domain, number));
            async move {
                let latest = open_registers(store?, read_only).await?;
                Ok::<_, Error>(Shard {
                    stale: latest.possibly_stale(),
                    latest,
                    barriers: Throttle::new(now, BARRIER_INTERVAL),
                    locks: std::iter::repeat_with(Mutex::default)
                        .take(LOCK_STRIPES)
                        .collect(),
                })
            }
        });
        let shards = try_join_all(shards).await?;
        Ok(Self {
            domain,
            catalog,
            shards,
            schedule_polls: Throttle::new(now, 1_000),
            client,
            clock,
        })
    }

    pub fn now(&self) -> Millis {
        time::from_timestamp((self.clock)())
    }

    pub fn shard(&self, id: InstanceId) -> &Shard {
        &self.shards[id.place(self.shards.len())]
    }

    /// Pauses that grow from 1 ms to `longest`, until `deadline` or else the client's.
    pub fn backoff(&self, deadline: Option<Duration>, longest: Duration) -> Backoff {
        let policy = self.client.retry_policy();
        let policy = policy.with_deadline(deadline.unwrap_or(policy.deadline()));
        policy
            .with_backoff(Duration::from_millis(1), longest)
            .start()
    }

    /// Waits for the writes that are still queued, to any of the stores.
    pub async fn flush(&self) -> Result<()> {
        let stores = (0..self.shards.len()).map(|number| instance_store(&self.domain, number));
        let flush =
            |name: String| async move { self.client.store::<Bytes, Bytes>(name)?.flush().await };
        let flushes = stores.chain([catalog_store(&self.domain)]).map(flush);
        join_all(flushes).await.into_iter().collect()
    }

    /// Stores a new instance, unless its id was ever used. A loss gives what is there.
    pub async fn insert(&self, id: InstanceId, state: &State) -> Result<Cas<(), Option<State>>> {
        let registers = &self.shard(id).stale;
        let found = registers.get(&id.0).await?;
        if found.version.number() > 0 {
            return Ok(Cas::Lost(found.value));
        }
        Ok(
            match registers
                .compare_and_set(&id.0, found.version, state)
                .await?
            {
                Cas::Won(_) => Cas::Won(()),
                Cas::Lost(found) => Cas::Lost(found.value),
            },
        )
    }

    /// Applies `event`, and delivers what it adds to the outbox.
    pub async fn apply(
        &self,
        id: InstanceId,
        event: Event<'_>,
        then: Option<Event<'_>>,
    ) -> Result<Applied> {
        self.apply_from(id, None, event, then).await
    }

    /// As [`apply`](Self::apply), where `seen` spares the first read.
    async fn apply_from(
        &self,
        id: InstanceId,
        seen: Option<Snapshot>,
        event: Event<'_>,
        then: Option<Event<'_>>,
    ) -> Result<Applied> {
        let applied = self.commit(id, seen, event, then).await?;
        if let Applied::Changed(committed) = &applied
            && committed.transition.delivers_outbox
        {
            self.deliver_outbox(id, committed.transition.state.clone())
                .await;
        }
        Ok(applied)
    }

    /// Stores what `event` makes of an instance. If that is a change, `then` may share its write.
    async fn commit(
        &self,
        id: InstanceId,
        seen: Option<Snapshot>,
        event: Event<'_>,
        then: Option<Event<'_>>,
    ) -> Result<Applied> {
        let shard = self.shard(id);
        let _guard = shard.locks[id.place(LOCK_STRIPES)].lock().await;
        let mut backoff = self.backoff(None, Duration::from_millis(50));
        // A write based on a stale state loses, but nothing checks a decision not to write. So
        // that is made again on the latest state, unless polling will bring the event back anyway.
        let recurs = matches!(
            event,
            Event::Claim { .. } | Event::Tick | Event::Delivered { .. } | Event::Unblock
        );
        let mut is_latest = false;
        let parts = |found: Versioned<State>| (found.value, found.version);
        let (mut state, mut version) = match seen {
            Some(seen) => (Some(seen.state), seen.version),
            None => parts(shard.stale.get(&id.0).await?),
        };
        loop {
            let decision = match &state {
                Some(state) => self.decide(id, state, event, then).await,
                None => Ok(Applied::NoInstance),
            };
            match decision {
                Ok(Applied::Changed(next)) => {
                    let swap = if next.transition.removes {
                        shard.stale.delete(&id.0, version).await?
                    } else {
                        shard
                            .stale
                            .compare_and_set(&id.0, version, &next.transition.state)
                            .await?
                    };
                    match swap {
                        Cas::Won(_) => return Ok(Applied::Changed(next)),
                        Cas::Lost(later) => ((state, version), is_latest) = (parts(later), false),
                    }
                    if !backoff.wait().await {
                        let message = format!(
                            "other writers of the instance {id} went first until the deadline"
                        );
                        return Err(Error::new(ErrorKind::TimedOut, message));
                    }
                }
                no_write if is_latest || recurs => return no_write,
                _ => ((state, version), is_latest) = (parts(shard.latest.get(&id.0).await?), true),
            }
        }
    }

    async fn decide(
        &self,
        id: InstanceId,
        state: &State,
        event: Event<'_>,
        then: Option<Event<'_>>,
    ) -> Result<Applied> {
        let workflow = self.catalog.get(state.version).await?;
        let now = self.now();
        let Some(mut transition) = machine::apply(&workflow, state, event, now)? else {
            return Ok(Applied::Unchanged);
        };
        // Delivering the outbox may take long, and nothing would keep a claim alive meanwhile.
        if let Some(then) = then.filter(|_| !transition.delivers_outbox)
            && let Some(second) = machine::apply(&workflow, &transition.state, then, now)?
        {
            transition = second;
        }
        Ok(Applied::Changed(Box::new(Committed {
            id,
            workflow,
            transition,
        })))
    }
}

pub(crate) fn catalog_store(domain: &str) -> String {
    format!("{domain}.wfcatalog")
}

fn instance_store(domain: &str, number: usize) -> String {
    format!("{domain}.wfinstances{number}")
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Engine");
        fields
            .field("domain", &self.domain)
            .field("stores", &self.shards.len())
            .finish_non_exhaustive()
    }
}

/// Whoever only looks reads one replica, which works while another is away and needs no barrier.
async fn open_registers<K: 'static, V: 'static>(
    store: whitewater_client::Store<K, V>,
    read_only: bool,
) -> Result<Registers<K, V>> {
    match read_only {
        true => Ok(Registers::open_read_only(store).await?.possibly_stale()),
        false => Registers::open(store).await,
    }
}
