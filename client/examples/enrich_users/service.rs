//! The service itself, which would be the same on a real cluster.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use whitewater_client::store::Totals;
use whitewater_client::writer::derived_request_id;
use whitewater_client::{Append, Client, Feed, Record, Result, Store, Writer, WwCodec};

/// The name of the service's Reader, Writers and stage.
pub const NAME: &str = "enrich";

#[derive(Debug, Serialize, Deserialize, WwCodec)]
pub struct User {
    #[ww(key)]
    pub id: String,
    #[ww(unique)]
    pub email: String,
    pub country: String,
}

#[derive(Debug, Serialize, Deserialize, WwCodec)]
pub struct UpdateRequest {
    /// A user's id or email.
    #[ww(key)]
    pub user: String,
    pub plan: String,
}

#[derive(Debug, Serialize, Deserialize, WwCodec)]
pub struct EnrichedUpdate {
    pub user: User,
    pub plan: String,
}

#[derive(Debug, Clone, Copy)]
pub enum Outcome {
    FoundById,
    FoundByEmail,
    Missed,
}

impl Outcome {
    pub const ALL: [Self; 3] = [Self::FoundById, Self::FoundByEmail, Self::Missed];

    pub fn name(self) -> &'static str {
        match self {
            Self::FoundById => "found by id",
            Self::FoundByEmail => "found by email",
            Self::Missed => "missed",
        }
    }
}

pub struct Resources {
    pub requests: Feed<String, UpdateRequest>,
    pub enriched: Feed<String, EnrichedUpdate>,
    pub rejected: Feed<String, UpdateRequest>,
    pub users: Store<String, User>,
    counters: Store<String, Totals>,
}

impl Resources {
    pub async fn declare(client: &Client) -> Result<Self> {
        let resources = Self {
            requests: client.feed("crm.requests")?,
            enriched: client.feed("crm.enriched")?,
            rejected: client.feed("crm.rejected")?,
            users: client.store("crm.users")?,
            counters: client.store("crm.counters")?,
        };
        resources.requests.declare().await?;
        resources.enriched.declare().await?;
        resources.rejected.declare().await?;
        resources.users.declare().await?;
        resources.counters.declare().await?;
        Ok(resources)
    }

    pub async fn count(&self, outcome: Outcome) -> Result<u64> {
        Ok(self.counters.get_or_default(outcome.name()).await?.count)
    }
}

/// Serves until `shutdown`, then finishes the requests in hand and commits.
pub async fn run(resources: &Resources, shutdown: impl Future<Output = ()>) -> Result<()> {
    // Shared sessions let a second replica start without fencing the first one's Writers.
    let service = Service {
        enriched: resources.enriched.writer(NAME).shared_session().await?,
        rejected: resources.rejected.writer(NAME).shared_session().await?,
        resources,
    };
    // The handler fails only in an outage, which is no reason to reject a request. So the
    // consumer's own dead letters are just the records that do not decode.
    let consumer = (resources.requests.consumer(NAME))
        .attempts(u32::MAX)
        .dead_letter(resources.rejected.name())
        .on_error(|error| eprintln!("{error:?}"));

    let handle = consumer.handle();
    let stop_on_shutdown = async {
        shutdown.await;
        handle.stop();
        std::future::pending().await
    };
    let consumed = tokio::select! {
        outcome = consumer.run_concurrent(16, async |record| service.handle(record).await) => outcome,
        never = stop_on_shutdown => never,
    };

    let deadline = Duration::from_secs(10);
    let (counters, enriched, rejected) = tokio::join!(
        resources.counters.flush(),
        service.enriched.close(deadline),
        service.rejected.close(deadline),
    );
    consumed.and(counters).and(enriched).and(rejected)
}

struct Service<'a> {
    resources: &'a Resources,
    enriched: Writer<String, EnrichedUpdate>,
    rejected: Writer<String, UpdateRequest>,
}

impl Service<'_> {
    async fn handle(&self, record: Record<String, UpdateRequest>) -> Result<()> {
        let Record {
            key, value, raw, ..
        } = record;
        let (outcome, user) = self.look_up(&value.user).await?;

        // A derived id is recognised only under the same key, so outputs keep the request's.
        if let Some(user) = user {
            let plan = value.plan;
            let update = EnrichedUpdate { user, plan };
            let output = Append::new(&key, &update).derived_from(&raw, NAME, 0);
            self.enriched.reopen().await?;
            self.enriched.append(output).await?;
        } else {
            let letter = Append::new(&key, &value)
                .metadata("dead_letter.error", "no such user")
                .derived_from(&raw, NAME, 0);
            self.rejected.reopen().await?;
            self.rejected.append(letter).await?;
        }

        // The store admits an id once, so a request counts once, under its first outcome.
        let once = derived_request_id(&raw, NAME, 1);
        let write = self.resources.counters.write().id(once);
        match write.accumulate([(outcome.name(), 1, 0)]).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    async fn look_up(&self, id_or_email: &str) -> Result<(Outcome, Option<User>)> {
        let users = &self.resources.users;
        if let Some(user) = users.find(id_or_email).await? {
            return Ok((Outcome::FoundById, Some(user)));
        }
        Ok(
            match users.find_by(User::BY_EMAIL, id_or_email).await?.pop() {
                Some(row) => (Outcome::FoundByEmail, Some(row.value)),
                None => (Outcome::Missed, None),
            },
        )
    }
}
