//! A statement as a sink.

use std::collections::VecDeque;
use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::IsNull;
use whitewater_client::{Error, ErrorKind, Result};

use super::{Param, ParamsOf, Postgres, Session, check_count, failure};
use crate::control::{Control, Policy, catch_panic, is_outage, outage_backoff};
use crate::sink::is_bad_event;
use crate::{Event, Flow, Sink};

/// Runs a statement for each event, in order, a batch in each transaction.
///
/// A replay or a lost connection runs it again, so make it an upsert. An event whose values the
/// database refuses is a bad one, and the rest of its batch is written without it. If it
/// refuses every event, the pipeline ends under any policy.
#[must_use]
pub struct PostgresSink<K, V> {
    database: Postgres,
    sql: String,
    params: ParamsOf<K, V>,
    batch_size: usize,
    batch_timeout: Duration,
    max_refusals: usize,
}

impl<K, V> PostgresSink<K, V> {
    /// Runs `sql` with the [`params!`](crate::params) that `params` makes of each event.
    pub fn new(
        database: &Postgres,
        sql: impl Into<String>,
        params: impl Fn(&Event<K, V>) -> Vec<Param<'_>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            database: database.clone(),
            sql: sql.into(),
            params: Box::new(params),
            batch_size: 1000,
            batch_timeout: Duration::from_millis(20),
            max_refusals: 10,
        }
    }

    /// Sets how many events make a batch full. The default is 1,000.
    pub fn batch_size(mut self, events: usize) -> Self {
        self.batch_size = events.max(1);
        self
    }

    /// Sets how long a batch that is not full waits after its first event. The default is 20 ms.
    /// It does not wait that long while a source is waiting for it.
    pub fn batch_timeout(mut self, timeout: Duration) -> Self {
        self.batch_timeout = timeout;
        self
    }

    /// Sets how many events in a row the database may refuse before a batch of nothing else ends
    /// the pipeline, under any policy for bad events. The default is 10. Duplicate keys do not count.
    pub fn max_refusals(mut self, events: usize) -> Self {
        self.max_refusals = events;
        self
    }
}

/// Why a transaction was not committed.
struct Refusal {
    /// At which of its events, if that is known.
    index: Option<usize>,
    error: Error,
    is_duplicate: bool,
}

impl Refusal {
    fn new(index: Option<usize>, error: Error) -> Self {
        Self {
            index,
            error,
            is_duplicate: false,
        }
    }

    fn by_database(index: Option<usize>, cause: tokio_postgres::Error) -> Self {
        Self {
            is_duplicate: cause.code() == Some(&SqlState::UNIQUE_VIOLATION),
            ..Self::new(index, failure(cause))
        }
    }
}

struct Loader<K, V> {
    sink: PostgresSink<K, V>,
    control: Arc<Control>,
    session: Session,
    /// How many events have been refused since the last that was not.
    refusals: usize,
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Loader<K, V> {
    async fn write(&mut self, mut batch: VecDeque<Event<K, V>>) -> Result<ControlFlow<()>> {
        // This shrinks at a bad event and grows back, so that many do not each resend the batch.
        let mut span = batch.len();
        let mut backoff = outage_backoff();
        // A refused event is skipped only when its batch has shown that not all are refused.
        let (mut refused, mut may_skip) = (Vec::new(), false);
        let stops_at_first = matches!(self.control.settings.lock().policy, Policy::Stop);
        while !batch.is_empty() {
            let count = span.min(batch.len());
            let outcome = self
                .session
                .watch(self.transact(&batch.make_contiguous()[..count]))
                .await;
            match outcome {
                Ok(true) => {
                    batch.drain(..count).for_each(|it| it.envelope.written());
                    (span, self.refusals, may_skip) = (count * 2, 0, true);
                }
                Ok(false) => {
                    let (revoked, kept): (VecDeque<_>, _) =
                        batch.into_iter().partition(Event::is_revoked);
                    revoked.into_iter().for_each(Event::done);
                    batch = kept;
                }
                Err(Refusal { error, .. }) if is_outage(&error) => {
                    self.control.report(&error);
                    backoff.wait().await;
                    self.session = self.sink.connect(&self.control).await?;
                }
                Err(Refusal { error, .. }) if !is_bad_event(&error) => return Err(error),
                Err(Refusal {
                    index: Some(good @ 1..),
                    ..
                }) => span = good,
                Err(Refusal { index: None, .. }) if count > 1 => span = count / 2,
                Err(Refusal {
                    error,
                    is_duplicate,
                    ..
                }) => {
                    refused.extend(batch.pop_front().map(|bad| (bad.envelope, error)));
                    self.refusals = if is_duplicate { 0 } else { self.refusals + 1 };
                    may_skip |= is_duplicate || stops_at_first;
                    span = 1;
                }
            }
            if may_skip || (batch.is_empty() && self.refusals <= self.sink.max_refusals) {
                for (bad, error) in refused.drain(..) {
                    if bad.reject(error).is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
        }
        let Some((first, error)) = refused.first() else {
            return Ok(ControlFlow::Continue(()));
        };
        Err(first
            .name_in_error(error.clone())
            .with_context(format_args!(
                "each of the last {} events was refused (see `PostgresSink::max_refusals`)",
                self.refusals
            )))
    }

    /// Gives `false`, and writes nothing, if one of the events has been revoked.
    async fn transact(&self, events: &[Event<K, V>]) -> Result<bool, Refusal> {
        let is_revoked = || events.iter().any(Event::is_revoked);
        if is_revoked() {
            return Ok(false);
        }
        let Session {
            client, statement, ..
        } = &self.session;
        let anywhere = |cause| Refusal::by_database(None, cause);
        client.batch_execute("BEGIN").await.map_err(anywhere)?;
        // A statement is sent when it is first polled, so all go in order and in one round trip.
        let mut replies = FuturesOrdered::new();
        for (index, event) in events.iter().enumerate() {
            replies.push_back(async move {
                let here = |error| Refusal::new(Some(index), error);
                let params = catch_panic(|| (self.sink.params)(event)).map_err(here)?;
                check_count(statement, &params).map_err(here)?;
                let reply = client.execute_raw(statement, params).await;
                reply.map_err(|cause| match self.missing_column(&cause, event) {
                    Some(error) => here(error),
                    None => Refusal::by_database(Some(index), cause),
                })
            });
        }
        let mut outcome = Ok(0);
        while outcome.is_ok()
            && let Some(reply) = replies.next().await
        {
            outcome = reply;
        }
        drop(replies);
        // A lock may have held the statements up until the partition had a new owner.
        let commits = outcome.is_ok() && !is_revoked();
        let ended = client
            .batch_execute(if commits { "COMMIT" } else { "ROLLBACK" })
            .await;
        outcome.and(ended.map_err(anywhere)).map(|()| commits)
    }

    /// The error for a `NOT NULL` column that an `INSERT` gives no value, whatever the event.
    fn missing_column(&self, cause: &tokio_postgres::Error, event: &Event<K, V>) -> Option<Error> {
        let reply = cause
            .as_db_error()
            .filter(|it| *it.code() == SqlState::NOT_NULL_VIOLATION)?;
        let (column, sql) = (reply.column()?, self.sink.sql.to_lowercase());
        let has_word = |text: &str, word: &str| {
            let word = word.to_lowercase();
            text.split(|c: char| !c.is_alphanumeric() && c != '_')
                .any(|it| it == word)
                || text.contains(&format!("\"{word}\""))
        };
        let (head, _) = sql.split_once('(')?;
        if !has_word(head, "insert") || has_word(&sql, column) {
            return None;
        }
        // With no list of columns, any parameter may be meant for this one.
        if has_word(head, "values") || has_word(head, "select") {
            let params = catch_panic(|| (self.sink.params)(event)).ok()?;
            for (param, kind) in params.iter().zip(self.session.statement.params()) {
                if matches!(
                    param.to_sql_checked(kind, &mut Default::default()),
                    Ok(IsNull::Yes)
                ) {
                    return None;
                }
            }
        }
        let message = format!(
            "the statement does not name the column `{column}`: {}",
            reply.message()
        );
        Some(Error::new(ErrorKind::Server, message).with_context("PostgreSQL"))
    }
}

impl<K, V> PostgresSink<K, V> {
    async fn connect(&self, control: &Arc<Control>) -> Result<Session> {
        control
            .retry_outages(|| Session::open(&self.database, &self.sql, control))
            .await
    }
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Sink<K, V> for PostgresSink<K, V> {
    async fn run(self, mut events: Flow<K, V>) -> Result<()> {
        let (size, timeout) = (self.batch_size, self.batch_timeout);
        let mut loader = Loader {
            session: self.connect(&events.control).await?,
            control: Arc::clone(&events.control),
            sink: self,
            refusals: 0,
        };
        while let Some(batch) = events.next_batch(size, timeout).await {
            if loader.write(batch.into()).await?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl<K, V> fmt::Debug for PostgresSink<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PostgresSink").field(&self.sql).finish()
    }
}
