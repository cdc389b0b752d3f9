//! A query as a source.

use std::fmt;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use futures_util::{FutureExt, TryStreamExt};
use tokio_postgres::RowStream;
use tokio_postgres::types::ToSql;
use whitewater_client::{BoxError, Error, Result};

use super::incremental::{Increment, Incremental, Position};
use super::rows::{Former, Identifier, Rows};
use super::{Param, Postgres, Row, Session, check_count, failure};
use crate::control::{Control, blocking, catch_panic, is_outage, outage_backoff, refused};
use crate::identity::Digest;
use crate::inlet::{Finished, Inlet};
use crate::stored::Stored;
use crate::{Flow, Pipeline, Source};

const CHUNK_ROWS: usize = 1000;
const CHUNK_BYTES: usize = 256 << 10;

type Decode<V> = Box<dyn FnMut(&Row) -> Result<V> + Send>;

/// Streams the rows of a query, and ends after the last. An event has no key and no time.
///
/// A row is known by its content, so a Feed gets only the rows that are new or changed, in whatever
/// order they come. Unless it is [`incremental`](Self::incremental), each run reads all rows.
#[must_use]
pub struct PostgresSource<V> {
    query: Query,
    decode: Decode<V>,
}

struct Query {
    database: Postgres,
    sql: String,
    params: Vec<Param<'static>>,
    id_columns: Vec<String>,
    incremental: Option<Incremental>,
    interval: Option<Duration>,
}

impl<V> PostgresSource<V> {
    /// Runs `sql`, and makes a value of each row with `decode`.
    pub fn new<E: Into<BoxError>>(
        database: &Postgres,
        sql: impl Into<String>,
        mut decode: impl FnMut(&Row) -> Result<V, E> + Send + 'static,
    ) -> Self {
        let query = Query {
            database: database.clone(),
            sql: sql.into(),
            params: Vec::new(),
            id_columns: Vec::new(),
            incremental: None,
            interval: None,
        };
        let decode = move |row: &Row| catch_panic(|| decode(row).map_err(refused)).flatten();
        Self {
            query,
            decode: Box::new(decode),
        }
    }

    /// Sets the query's [`params!`](crate::params).
    pub fn params(mut self, params: Vec<Param<'static>>) -> Self {
        self.query.params = params;
        self
    }

    /// Names the columns that identify a row in its table, such as the primary key.
    ///
    /// A row is then known by that table and its content, and so stays the same event under another
    /// `WHERE` or other parameters. By default it is known by the query, its parameters and its
    /// content.
    pub fn identified_by(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.query.id_columns = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Reads only the rows that were inserted or updated since the position in `checkpoint`, and
    /// misses none whose transaction commits late. It needs PostgreSQL 13 or later.
    ///
    /// `column` is the query's column with the transaction that wrote the row. That is the table's
    /// own `xmin`, or an `xid8` that every write sets to `pg_current_xact_id()`, which can have an
    /// index.
    pub fn incremental(mut self, column: impl Into<String>, checkpoint: impl AsRef<Path>) -> Self {
        self.query.incremental = Some(Incremental {
            column: column.into(),
            checkpoint: checkpoint.as_ref().into(),
        });
        self
    }

    /// Asks again, `interval` after the last row, until the pipeline stops. The source must be
    /// [`incremental`](Self::incremental).
    pub fn follow(mut self, interval: Duration) -> Self {
        self.query.interval = Some(interval);
        self
    }
}

impl<V: 'static> Source for PostgresSource<V> {
    type Key = ();
    type Value = V;

    fn attach(mut self, pipeline: &Pipeline) -> Flow<(), V> {
        (pipeline.control.has_former_ids).fetch_or(self.query.incremental.is_none(), Relaxed);
        let decode =
            move |rows: &Rows, index: usize| Ok(((), (self.decode)(&rows.list[index].row)?));
        Inlet::attach(pipeline, decode, |inlet| read(self.query, inlet))
    }
}

impl<V> fmt::Debug for PostgresSource<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sql = &self.query.sql;
        f.debug_tuple("PostgresSource").field(sql).finish()
    }
}

async fn read(query: Query, inlet: Inlet<Rows>) -> Result<()> {
    let checkpoint = query.incremental.as_ref().map(|it| it.checkpoint.clone());
    let position = match checkpoint.clone() {
        Some(path) => blocking(move || Position::load(&path)).await?,
        None if query.interval.is_none() => Position::default(),
        None => {
            return Err(Error::invalid(
                "`PostgresSource::follow` needs `incremental`",
            ));
        }
    };
    let mut saved = position.clone();
    let reader = Reader {
        query,
        control: Arc::clone(&inlet.control),
        position,
        state: State::Closed,
    };
    let batches = stream::try_unfold(reader, async |mut reader| {
        Ok(reader.next().await?.map(|rows| (rows, reader)))
    });
    let commit = |mut finished: Finished<Rows>| async move {
        let mut is_complete = true;
        while let Some((rows, count)) = finished.next().await {
            is_complete &= count == rows.list.len();
            if let (Some(position), Some(path)) = (rows.position.clone(), checkpoint.clone())
                && is_complete
                && position != saved
            {
                saved = blocking(move || position.save(&path).map(|()| position)).await?;
            }
        }
        Ok(())
    };
    inlet.run(batches, commit).await
}

struct Reader {
    query: Query,
    control: Arc<Control>,
    /// The end of the last whole scan, which is ahead of what is committed.
    position: Position,
    state: State,
}

enum State {
    Closed,
    Scanning(Box<Scan>),
    /// A scan has ended.
    Idle(Box<Session>),
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Rows>> {
        let mut backoff = outage_backoff();
        loop {
            match self.try_next().await {
                Err(error) if is_outage(&error) => self.control.report(&error),
                rows => return rows,
            }
            backoff.wait().await;
        }
    }

    /// After an error, the scan begins again on a new connection.
    async fn try_next(&mut self) -> Result<Option<Rows>> {
        let mut scan = match (
            std::mem::replace(&mut self.state, State::Closed),
            self.query.interval,
        ) {
            (State::Scanning(scan), _) => scan,
            (State::Idle(_), None) => return Ok(None),
            (State::Idle(session), Some(interval)) => {
                tokio::time::sleep(interval).await;
                self.start(*session).await?
            }
            (State::Closed, _) => {
                let session = Session::open(&self.query.database, &self.query.sql, &self.control);
                self.start(session.await?).await?
            }
        };
        let (mut rows, has_ended) = scan.next().await?;
        if !has_ended {
            self.state = State::Scanning(scan);
            return Ok(Some(rows));
        }
        if let Some(increment) = scan.increment {
            self.position = increment.end(&scan.session).await?;
            rows.position = Some(self.position.clone());
        }
        self.state = State::Idle(Box::new(scan.session));
        Ok(Some(rows))
    }

    async fn start(&self, session: Session) -> Result<Box<Scan>> {
        let query = &self.query;
        check_count(&session.statement, &query.params)?;
        let mut digest = Digest::FORMAT_1.then(query.sql.as_bytes());
        for (param, kind) in query.params.iter().zip(session.statement.params()) {
            let mut bytes = Default::default();
            let encoded = param.to_sql_checked(kind, &mut bytes);
            encoded.map_err(|cause| Error::invalid(format!("a parameter: {cause}")))?;
            digest = digest.then(&bytes);
        }
        let id_columns = query.id_columns.iter().map(|name| session.column(name));
        let id_columns: Vec<_> = id_columns.collect::<Result<_>>()?;
        let scope = match id_columns.is_empty() {
            true => digest,
            false => tables_of(&session, &id_columns).await?,
        };

        let (mut increment, mut statement) = (None, session.statement.clone());
        let former = if let Some(incremental) = &query.incremental {
            let begun = incremental
                .begin(&session, digest, &self.position, &self.control)
                .await?;
            statement = session.prepare_like(&begun.select(&query.sql)).await?;
            increment = Some(begun);
            Former::Absent
        } else if id_columns.is_empty() {
            Former::Chain(digest)
        } else {
            Former::Columns(id_columns)
        };
        let params: Vec<_> = (query.params.iter())
            .map(|param| &**param as &(dyn ToSql + Sync))
            .collect();
        let rows = session
            .watch(session.client.query_raw(&statement, params))
            .await;
        Ok(Box::new(Scan {
            rows: Box::pin(rows.map_err(failure)?),
            session,
            identifier: Identifier::new(scope, former),
            increment,
            count: 0,
        }))
    }
}

/// The tables of these columns, by name, since a dump and restore changes their numbers.
async fn tables_of(session: &Session, columns: &[usize]) -> Result<Digest> {
    const NAME: &str = "SELECT (pg_identify_object('pg_class'::regclass, $1, 0)).identity";
    let mut digest = Digest::FORMAT_1;
    for column in columns {
        if let Some(table) = session.statement.columns()[*column].table_oid() {
            let row = session
                .client
                .query_one(NAME, &[&table])
                .await
                .map_err(failure)?;
            digest = digest.then(row.try_get::<_, &str>(0).map_err(failure)?.as_bytes());
        }
    }
    Ok(digest)
}

/// One run of the query.
struct Scan {
    rows: Pin<Box<RowStream>>,
    session: Session,
    identifier: Identifier,
    increment: Option<Increment>,
    count: u64,
}

impl Scan {
    /// The rows that are at hand, and whether they are the last.
    async fn next(&mut self) -> Result<(Rows, bool)> {
        let mut chunk = Rows {
            first: self.count + 1,
            list: Vec::new(),
            bytes: 0,
            position: None,
        };
        while chunk.list.len() < CHUNK_ROWS && chunk.bytes < CHUNK_BYTES {
            let next = if chunk.list.is_empty() {
                Some(self.session.watch(self.rows.try_next()).await)
            } else {
                self.rows.try_next().now_or_never()
            };
            let Some(next) = next else { break };
            let Some(row) = next.map_err(failure)? else {
                return Ok((chunk, true));
            };
            if let Some(increment) = &mut self.increment
                && !increment.admit(&row)?
            {
                continue;
            }
            self.count += 1;
            chunk.bytes += row.raw_size_bytes();
            chunk.list.push(self.identifier.identify(row));
        }
        Ok((chunk, false))
    }
}
