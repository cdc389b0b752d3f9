//! A connection with its statement, which reports what it waits for.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_postgres::{Client, Statement};
use whitewater_client::{Error, ErrorKind, Result};

use super::{Postgres, failure};
use crate::control::Control;
use crate::sink::STALL_REPORT_INTERVAL;

const LOCK_CHECK_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Session {
    pub client: Client,
    pub statement: Statement,
    watcher: Watcher,
}

impl Session {
    pub async fn open(database: &Postgres, sql: &str, control: &Arc<Control>) -> Result<Self> {
        let mut watcher = Watcher {
            database: database.clone(),
            control: Arc::clone(control),
            process: None,
            next_report: Mutex::new(Instant::now()),
        };
        let connect = async {
            let client = database.0().await?;
            let process = client
                .query_typed_one("SELECT pg_backend_pid()", &[])
                .await?;
            Ok((client, process.try_get(0)?))
        };
        let (client, process) = watcher.watch(connect).await.map_err(failure)?;
        watcher.process = Some(process);
        let statement = watcher.watch(client.prepare(sql)).await.map_err(failure)?;
        Ok(Self {
            client,
            statement,
            watcher,
        })
    }

    /// Prepares another statement with the same parameters.
    pub async fn prepare_like(&self, sql: &str) -> Result<Statement> {
        let prepared = self.client.prepare_typed(sql, self.statement.params());
        self.watch(prepared).await.map_err(failure)
    }

    pub fn column(&self, name: &str) -> Result<usize> {
        let mut columns = self.statement.columns().iter();
        let missing = || Error::invalid(format!("the query has no column `{name}`"));
        columns.position(|it| it.name() == name).ok_or_else(missing)
    }

    /// Waits for a reply on this connection, and tells the application if that takes long.
    pub fn watch<T>(&self, reply: impl Future<Output = T>) -> impl Future<Output = T> {
        self.watcher.watch(reply)
    }
}

struct Watcher {
    database: Postgres,
    control: Arc<Control>,
    /// The server's process for the connection.
    process: Option<i32>,
    /// Many replies may be awaited at once, and one report serves for all.
    next_report: Mutex<Instant>,
}

impl Watcher {
    async fn watch<T>(&self, reply: impl Future<Output = T>) -> T {
        let since = Instant::now();
        let mut reply = pin!(reply);
        let mut delay = LOCK_CHECK_AFTER;
        loop {
            let report = async {
                tokio::time::sleep(delay).await;
                Box::pin(self.report(since)).await;
            };
            tokio::select! {
                biased;
                reply = &mut reply => return reply,
                () = report => delay = STALL_REPORT_INTERVAL,
            }
        }
    }

    async fn report(&self, since: Instant) {
        {
            let mut next_report = self.next_report.lock();
            if Instant::now() < *next_report {
                return;
            }
            *next_report = Instant::now() + STALL_REPORT_INTERVAL;
        }
        let holders = timeout(STALL_REPORT_INTERVAL, self.lock_holders()).await;
        let seconds = since.elapsed().as_secs();
        let message = match holders.ok().flatten() {
            Some(holders) => {
                format!("has waited {seconds} s for a lock that is held by process {holders}")
            }
            None if since.elapsed() < STALL_REPORT_INTERVAL => return,
            None => format!("has not been answered for {seconds} s"),
        };
        let error = Error::new(ErrorKind::TimedOut, format!("a request {message}"));
        self.control.report(&error.with_context("PostgreSQL"));
    }

    /// Asks on another connection, since this one is busy.
    async fn lock_holders(&self) -> Option<String> {
        const HOLDERS: &str = "SELECT array_to_string(pg_blocking_pids($1), ', ')";
        let process = self.process?;
        let client = self.database.0().await.ok()?;
        let holders: String = client
            .query_one(HOLDERS, &[&process])
            .await
            .ok()?
            .try_get(0)
            .ok()?;
        Some(holders).filter(|it| !it.is_empty())
    }
}
