//! A query for each event.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::Mutex;
use whitewater_client::{BoxError, Result};

use super::{Param, ParamsOf, Postgres, Row, Session, check_count, failure};
use crate::control::{Control, catch_panic, refused};
use crate::flow::Step;
use crate::sink::is_bad_event;
use crate::{Event, Flow};

const QUERIES_IN_FLIGHT: usize = 64;

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Flow<K, V> {
    /// Runs `sql` for each event, with the [`params!`](crate::params) that `params` makes of it,
    /// and replaces the value by what `join` makes of it and the rows. Events keep their order.
    ///
    /// For an event from each row, return a `Vec` and go on with [`flat_map`](Self::flat_map).
    pub fn lookup<U: 'static, E: Into<BoxError>>(
        self,
        database: &Postgres,
        sql: impl Into<String>,
        params: impl Fn(&Event<K, V>) -> Vec<Param<'_>> + Send + Sync + 'static,
        mut join: impl FnMut(V, Vec<Row>) -> Result<U, E> + Send + 'static,
    ) -> Flow<K, U> {
        let lookup = Arc::new(Lookup {
            database: database.clone(),
            control: Arc::clone(&self.control),
            sql: sql.into(),
            params: Box::new(params),
            session: Mutex::new(None),
        });
        let control = Arc::clone(&self.control);
        let (retries, failures) = (Arc::clone(&control), Arc::clone(&control));
        let queries = StreamExt::map(self, move |event| {
            let (lookup, control) = (Arc::clone(&lookup), Arc::clone(&retries));
            async move { (control.retry_outages(|| lookup.query(&event)).await, event) }
        });
        let answers = queries.buffered(QUERIES_IN_FLIGHT);
        let steps = answers.map(move |(answer, event)| match answer {
            Ok(rows) => {
                let join =
                    |rows| catch_panic(|| join(event.value, rows).map_err(refused)).flatten();
                let value = rows.and_then(join);
                event
                    .envelope
                    .emit_or_reject(value.map(|value| (event.key, value)))
            }
            Err(error) => {
                failures.fail(error);
                Step::Halt
            }
        });
        Flow::from_steps(control, steps)
    }
}

struct Lookup<K, V> {
    database: Postgres,
    control: Arc<Control>,
    sql: String,
    params: ParamsOf<K, V>,
    session: Mutex<Option<Arc<Session>>>,
}

impl<K, V> Lookup<K, V> {
    /// The inner error is about this event alone.
    async fn query(&self, event: &Event<K, V>) -> Result<Result<Vec<Row>>> {
        let session = self.session().await?;
        let rows = async {
            let params = catch_panic(|| (self.params)(event))?;
            check_count(&session.statement, &params)?;
            let rows = session.client.query_raw(&session.statement, params).await;
            rows.map_err(failure)?.try_collect().await.map_err(failure)
        };
        match session.watch(rows).await {
            Err(error) if !is_bad_event(&error) => Err(error),
            rows => Ok(rows),
        }
    }

    async fn session(&self) -> Result<Arc<Session>> {
        let mut current = self.session.lock().await;
        if let Some(open) = current.as_ref().filter(|it| !it.client.is_closed()) {
            return Ok(Arc::clone(open));
        }
        let session = Arc::new(Session::open(&self.database, &self.sql, &self.control).await?);
        Ok(Arc::clone(current.insert(session)))
    }
}
