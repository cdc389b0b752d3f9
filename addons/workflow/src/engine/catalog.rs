//! The registered graphs, the schedules, and the number of stores.

use std::collections::{BTreeMap, HashMap};

use parking_lot::RwLock;
use whitewater_client::{Client, Error, Result};
use whitewater_kv::{Cas, Registers, Version as RowVersion};

use super::row::Record;
use super::{BARRIER_INTERVAL, Throttle};
use crate::graph::Workflow;
use crate::id::Version;
use crate::limits::MAX_NAME_BYTES;
use crate::schedule::Schedule;
use crate::text::{check_name, conflict};
use crate::time::Millis;

/// How many versions of a workflow are listed. Older ones can still be fetched and run.
const LISTED_VERSIONS: usize = 1_000;
const SCHEDULES: &str = "schedules";

pub(crate) type Schedules = BTreeMap<String, Schedule>;

#[derive(Debug)]
pub(crate) struct Catalog {
    records: Registers<String, Record>,
    /// A version's content never changes.
    known: RwLock<HashMap<Version, Workflow>>,
    barriers: Throttle,
}

impl Catalog {
    pub(super) async fn open(
        client: &Client,
        store: &str,
        now: Millis,
        read_only: bool,
    ) -> Result<Self> {
        Ok(Self {
            records: super::open_registers(client.store(store)?, read_only).await?,
            known: RwLock::default(),
            barriers: Throttle::new(now, BARRIER_INTERVAL),
        })
    }

    /// The recorded number of stores, which is `wanted` if there was none.
    pub(super) async fn record_stores(&self, wanted: usize) -> Result<usize> {
        let record = match self.read_constant(&"stores".to_owned()).await? {
            Some(record) => record,
            None => self.create("stores", Record::Stores(wanted)).await?,
        };
        match record {
            Record::Stores(count @ 1..) => Ok(count),
            _ => Err(damaged("stores")),
        }
    }

    /// The graph is written first, so a version that is listed can always be fetched.
    pub async fn register(&self, workflow: &Workflow) -> Result<()> {
        let (version, record) = (workflow.version(), Record::Graph(workflow.graph().clone()));
        if self.create(&graph_key(version), record.clone()).await? != record {
            return Err(conflict(format!(
                "another graph is registered with the version {version}"
            )));
        }
        self.known.write().insert(version, workflow.clone());
        match self
            .versions(workflow.name())
            .await?
            .iter()
            .rev()
            .position(|other| *other == version)
        {
            Some(0) => Ok(()),
            Some(_) => {
                tracing::warn!(workflow = workflow.name(), %version, "a later version is registered, and stays the latest until `set_latest` is called");
                Ok(())
            }
            None => self.list_version(workflow, false).await,
        }
    }

    /// Lists a version as the latest. One that is listed already stays in its place, unless it `moves`.
    pub async fn list_version(&self, workflow: &Workflow, moves: bool) -> Result<()> {
        let version = workflow.version();
        let add = |listed| {
            let mut versions = match listed {
                Some(Record::Versions(versions)) => versions,
                _ => Vec::new(),
            };
            versions.retain(|other| !moves || *other != version);
            if !versions.contains(&version) {
                versions.push(version);
            }
            versions.drain(..versions.len().saturating_sub(LISTED_VERSIONS));
            Some(Record::Versions(versions))
        };
        self.records
            .update(&versions_key(workflow.name()), add)
            .await
            .map(drop)
    }

    /// The latest last.
    pub async fn versions(&self, name: &str) -> Result<Vec<Version>> {
        versions(&self.records, name).await
    }

    /// The latest version, as far as a read without a barrier shows.
    pub async fn recent(&self, name: &str) -> Result<Option<Workflow>> {
        match versions(&self.records.possibly_stale(), name).await?.pop() {
            Some(version) => self.fetch(version).await,
            None => Ok(None),
        }
    }

    pub async fn schedules(&self) -> Result<(Schedules, RowVersion)> {
        schedules(&self.records).await
    }

    /// For a read that is repeated, and so may be a little behind.
    pub async fn polled_schedules(&self, now: Millis) -> Result<Schedules> {
        let stale = self.records.possibly_stale();
        let records = if self.barriers.allows(now) {
            &self.records
        } else {
            &stale
        };
        Ok(schedules(records).await?.0)
    }

    /// It gives `false` if they have changed since `version`.
    pub async fn replace_schedules(
        &self,
        version: RowVersion,
        schedules: Schedules,
    ) -> Result<bool> {
        let (key, record) = (SCHEDULES.to_owned(), Record::Schedules(schedules));
        Ok(self
            .records
            .compare_and_set(&key, version, &record)
            .await?
            .is_won())
    }

    /// That version of the workflow, or else its latest.
    pub async fn find(&self, name: &str, version: Option<Version>) -> Result<Option<Workflow>> {
        let version = match version {
            Some(version) => Some(version),
            None => self.versions(name).await?.pop(),
        };
        let Some(version) = version else {
            return Ok(None);
        };
        Ok(self
            .fetch(version)
            .await?
            .filter(|workflow| workflow.name() == name))
    }

    /// A version that is known to have been registered.
    pub async fn get(&self, version: Version) -> Result<Workflow> {
        self.fetch(version)
            .await?
            .ok_or_else(|| damaged(&graph_key(version)))
    }

    async fn fetch(&self, version: Version) -> Result<Option<Workflow>> {
        if let Some(known) = self.known.read().get(&version) {
            return Ok(Some(known.clone()));
        }
        let key = graph_key(version);
        let workflow = match self.read_constant(&key).await? {
            Some(Record::Graph(graph)) => graph.compile()?,
            Some(_) => return Err(damaged(&key)),
            None => return Ok(None),
        };
        if workflow.version() != version {
            return Err(damaged(&key));
        }
        self.known.write().insert(version, workflow.clone());
        Ok(Some(workflow))
    }

    /// Reads a record that never changes, so that only its absence can be stale.
    async fn read_constant(&self, key: &String) -> Result<Option<Record>> {
        match self.records.possibly_stale().get(key).await?.value {
            None => Ok(self.records.get(key).await?.value),
            found => Ok(found),
        }
    }

    /// Writes a record that never changes, and returns the one that stands.
    async fn create(&self, key: &str, record: Record) -> Result<Record> {
        match self.records.create(&key.to_owned(), &record).await? {
            Cas::Won(_) => Ok(record),
            Cas::Lost(found) => found.value.ok_or_else(|| damaged(key)),
        }
    }
}

async fn versions(records: &Registers<String, Record>, name: &str) -> Result<Vec<Version>> {
    check_name("workflow's name", name, MAX_NAME_BYTES).map_err(Error::invalid)?;
    let key = versions_key(name);
    match records.get(&key).await?.value {
        Some(Record::Versions(versions)) => Ok(versions),
        Some(_) => Err(damaged(&key)),
        None => Ok(Vec::new()),
    }
}

async fn schedules(records: &Registers<String, Record>) -> Result<(Schedules, RowVersion)> {
    let found = records.get(&SCHEDULES.to_owned()).await?;
    match found.value {
        Some(Record::Schedules(schedules)) => Ok((schedules, found.version)),
        Some(_) => Err(damaged(SCHEDULES)),
        None => Ok((Schedules::new(), found.version)),
    }
}

pub(crate) fn not_registered(name: &str, version: Option<Version>) -> Error {
    Error::invalid(match version {
        Some(version) => format!("the workflow `{name}` has no registered version {version}"),
        None => format!("the workflow `{name}` is not registered"),
    })
}

fn graph_key(version: Version) -> String {
    format!("graph/{version}")
}

fn versions_key(name: &str) -> String {
    format!("versions/{name}")
}

fn damaged(key: &str) -> Error {
    conflict(format!(
        "the record `{key}` of the workflow catalog is missing or damaged"
    ))
}
