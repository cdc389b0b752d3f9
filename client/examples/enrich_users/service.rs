//! The service itself, which would be the same on a real cluster.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use whitewater_client::consumer::Failure;
use whitewater_client::store::Totals;
use whitewater_client::writer::derived_request_id;
use whitewater_client::{
    Append, BoxError, Client, Feed, RawRecord, Record, Result, Store, Writer, WwCodec,
};

/// The name of the service's Reader, Writer and stage.
pub const NAME: &str = "enrich";
const REGISTRATION_DELAY: Duration = Duration::from_millis(50);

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

#[derive(Clone)]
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

/// Serves until `shutdown`, then finishes the running calls and commits.
pub async fn run(
    resources: &Resources,
    shutdown: impl Future<Output = ()>,
) -> Result<(), BoxError> {
    let enriched = resources.enriched.writer(NAME).await?;
    let service = Service {
        enriched: enriched.clone(),
        resources: resources.clone(),
    };
    let consumer = (resources.requests.consumer(NAME))
        .dead_letter(resources.rejected.name())
        .on_error(|error| eprintln!("{error:?}"));

    let handle = consumer.handle();
    let handler = async move |record| service.handle(record).await;
    let mut task = tokio::spawn(consumer.run_concurrent(16, handler));
    let consumed = tokio::select! {
        outcome = &mut task => outcome,
        () = shutdown => {
            handle.stop();
            task.await
        }
    };

    let (counters, enriched) = tokio::join!(
        resources.counters.flush(),
        enriched.close(Duration::from_secs(10)),
    );
    Ok(consumed?.and(counters).and(enriched)?)
}

struct Service {
    resources: Resources,
    enriched: Writer<String, EnrichedUpdate>,
}

impl Service {
    /// An outage of the cluster uses up no attempts, so `?` never gets a request rejected for one.
    async fn handle(&self, record: Record<String, UpdateRequest>) -> Result<(), BoxError> {
        let (outcome, user) = self.look_up(&record.value.user).await?;
        let Some(user) = user else {
            // The user may be registering at this very moment.
            if record.attempt() == 1 {
                return Err(Failure::retry_after(REGISTRATION_DELAY, "no such user yet").into());
            }
            self.count(&record.raw, outcome).await?;
            return Err(Failure::reject("no such user").into());
        };

        // A derived id is recognised only under the same key, so outputs keep the request's.
        let plan = record.value.plan;
        let update = EnrichedUpdate { user, plan };
        let output = Append::new(&record.key, &update).derived_from(&record.raw, NAME, 0);
        self.enriched.reopen().await?;
        self.enriched.append(output).await?;
        Ok(self.count(&record.raw, outcome).await?)
    }

    /// The store admits an id once, so a request counts once, under its first outcome.
    async fn count(&self, request: &RawRecord, outcome: Outcome) -> Result<()> {
        let once = derived_request_id(request, NAME, 1);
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
