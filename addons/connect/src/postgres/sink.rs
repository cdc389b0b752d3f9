//! A statement as a sink.

use std::collections::VecDeque;
use std::fmt;
use std::ops::ControlFlow;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use whitewater_client::{Error, Result};

use super::{Param, ParamsOf, Postgres, Session, check_count, failure};
use crate::control::{Control, catch_panic, is_outage, outage_backoff};
use crate::sink::is_bad_event;
use crate::{Event, Flow, Sink};

/// Runs a statement for each event, in order, a batch in each transaction.
///
/// A replay or a lost connection runs it again, so make it an upsert. An event whose values the
/// database refuses is a bad one, and the rest of its batch is written without it.
#[must_use]
pub struct PostgresSink<K, V> {
    database: Postgres,
    sql: String,
    params: ParamsOf<K, V>,
    batch_size: usize,
    batch_timeout: Duration,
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
}

/// Why a transaction was not committed, and at which of its events, if that is known.
type Refusal = (Option<usize>, Error);

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> PostgresSink<K, V> {
    async fn connect(&self, control: &Control) -> Result<Session> {
        control
            .retry_outages(|| self.database.prepare(&self.sql))
            .await
    }

    async fn write(
        &self,
        mut batch: VecDeque<Event<K, V>>,
        session: &mut Session,
        control: &Control,
    ) -> Result<ControlFlow<()>> {
        // This shrinks at a bad event and grows back, so that many do not each resend the batch.
        let mut span = batch.len();
        let mut backoff = outage_backoff();
        while !batch.is_empty() {
            let count = span.min(batch.len());
            let events = &batch.make_contiguous()[..count];
            match self.transact(events, session).await {
                Ok(()) => {
                    batch.drain(..count).for_each(Event::done);
                    span = count * 2;
                }
                Err((_, error)) if is_outage(&error) => {
                    control.report(&error);
                    backoff.wait().await;
                    *session = self.connect(control).await?;
                }
                Err((_, error)) if !is_bad_event(&error) => return Err(error),
                Err((Some(good @ 1..), _)) => span = good,
                Err((None, _)) if count > 1 => span = count / 2,
                Err((_, error)) => {
                    let verdict = batch.pop_front().map(|bad| bad.envelope.reject(error));
                    if verdict.is_some_and(|verdict| verdict.is_break()) {
                        return Ok(ControlFlow::Break(()));
                    }
                    span = 1;
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    async fn transact(&self, events: &[Event<K, V>], session: &mut Session) -> Result<(), Refusal> {
        let anywhere = |cause| (None, failure(cause));
        let transaction = session.client.transaction().await.map_err(anywhere)?;
        // A statement is sent when it is first polled, so all go in order and in one round trip.
        let mut replies = FuturesOrdered::new();
        for (index, event) in events.iter().enumerate() {
            let (transaction, statement) = (&transaction, &session.statement);
            replies.push_back(async move {
                let here = |error| (Some(index), error);
                let params = catch_panic(|| (self.params)(event)).map_err(here)?;
                check_count(statement, &params).map_err(here)?;
                let reply = transaction.execute_raw(statement, params).await;
                reply.map_err(|cause| here(failure(cause)))
            });
        }
        while let Some(reply) = replies.next().await {
            // Dropping the transaction rolls it back.
            reply?;
        }
        drop(replies);
        transaction.commit().await.map_err(anywhere)
    }
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Sink<K, V> for PostgresSink<K, V> {
    async fn run(self, mut events: Flow<K, V>) -> Result<()> {
        let control = events.control.clone();
        let mut session = self.connect(&control).await?;
        while let Some(batch) = events.next_batch(self.batch_size, self.batch_timeout).await {
            if self
                .write(batch.into(), &mut session, &control)
                .await?
                .is_break()
            {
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
