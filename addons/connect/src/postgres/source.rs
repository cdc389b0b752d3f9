//! A query as a source.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use futures_util::{FutureExt, TryStreamExt};
use tokio_postgres::RowStream;
use tokio_postgres::types::{FromSql, ToSql, Type};
use whitewater_client::{BoxError, Bytes, Error, Result};

use super::{Param, Postgres, Row, Session, check_count, failure};
use crate::chunk::Records;
use crate::control::{Control, catch_panic, is_outage, outage_backoff, refused};
use crate::identity::Digest;
use crate::inlet::{Finished, Inlet};
use crate::{Flow, Origin, Pipeline, Source};

const CHUNK_ROWS: usize = 1000;
const CHUNK_BYTES: usize = 256 << 10;

type Decode<V> = Box<dyn FnMut(&Row) -> Result<V> + Send>;

/// Streams the rows of a query, and ends after the last. An event has no key and no time.
///
/// It keeps no position: each run, and each lost connection, replays the query from its start.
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

    /// Takes rows that agree in these columns for the same event, such as a primary key with a
    /// version.
    ///
    /// By default a row is known by its content and that of all rows before it, so a replay is
    /// recognised for as long as the query gives the same rows in the same order.
    pub fn identified_by(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.query.id_columns = columns.into_iter().map(Into::into).collect();
        self
    }
}

impl<V: 'static> Source for PostgresSource<V> {
    type Key = ();
    type Value = V;

    fn attach(mut self, pipeline: &Pipeline) -> Flow<(), V> {
        let decode = move |rows: &Rows, index: usize| Ok(((), (self.decode)(&rows.list[index].0)?));
        Inlet::attach(pipeline, decode, |inlet| {
            let scan = Scan {
                query: self.query,
                control: Arc::clone(&inlet.control),
                running: None,
            };
            let batches = stream::try_unfold(scan, async |mut scan| {
                Ok(scan.next().await?.map(|rows| (rows, scan)))
            });
            inlet.run(batches, |finished: Finished<Rows>| {
                finished.for_each(|_| std::future::ready(())).map(Ok)
            })
        })
    }
}

impl<V> fmt::Debug for PostgresSource<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sql = &self.query.sql;
        f.debug_tuple("PostgresSource").field(sql).finish()
    }
}

struct Scan {
    query: Query,
    control: Arc<Control>,
    running: Option<Running>,
}

impl Scan {
    async fn next(&mut self) -> Result<Option<Rows>> {
        let mut backoff = outage_backoff();
        loop {
            let running = match &mut self.running {
                Some(running) => running,
                none => none.insert(self.control.retry_outages(|| self.query.start()).await?),
            };
            match running.next().await {
                Err(error) if is_outage(&error) => self.control.report(&error),
                rows => return rows,
            }
            self.running = None;
            backoff.wait().await;
        }
    }
}

impl Query {
    async fn start(&self) -> Result<Running> {
        let session = self.database.prepare(&self.sql).await?;
        check_count(&session.statement, &self.params)?;
        let index_of = |name: &String| {
            let mut columns = session.statement.columns().iter();
            let missing = || Error::invalid(format!("the query has no column `{name}`"));
            columns.position(|it| it.name() == name).ok_or_else(missing)
        };
        let id_columns = self
            .id_columns
            .iter()
            .map(index_of)
            .collect::<Result<_>>()?;

        // Equal rows of other queries, or under other parameters, are other events.
        let mut digest = Digest::FORMAT_1;
        if self.id_columns.is_empty() {
            digest = digest.then(self.sql.as_bytes());
            for (param, kind) in self.params.iter().zip(session.statement.params()) {
                let mut bytes = Default::default();
                let encoded = param.to_sql_checked(kind, &mut bytes);
                encoded.map_err(|cause| Error::invalid(format!("a parameter: {cause}")))?;
                digest = digest.then(&bytes);
            }
        }
        let params: Vec<_> = (self.params.iter())
            .map(|param| &**param as &(dyn ToSql + Sync))
            .collect();
        let rows = session.client.query_raw(&session.statement, params).await;
        Ok(Running {
            rows: Some(Box::pin(rows.map_err(failure)?)),
            _session: session,
            id_columns,
            digest,
            count: 0,
        })
    }
}

struct Running {
    /// `None` after the last row, since the library fails if it is asked again.
    rows: Option<Pin<Box<RowStream>>>,
    _session: Session,
    id_columns: Vec<usize>,
    digest: Digest,
    count: u64,
}

impl Running {
    async fn next(&mut self) -> Result<Option<Rows>> {
        let mut chunk = Rows {
            first: self.count + 1,
            list: Vec::new(),
            bytes: 0,
        };
        while chunk.list.len() < CHUNK_ROWS
            && chunk.bytes < CHUNK_BYTES
            && let Some(rows) = &mut self.rows
        {
            let next = if chunk.list.is_empty() {
                Some(rows.try_next().await)
            } else {
                rows.try_next().now_or_never()
            };
            let Some(next) = next else { break };
            let Some(row) = next.map_err(failure)? else {
                self.rows = None;
                break;
            };
            let digest = if self.id_columns.is_empty() {
                self.digest = self.digest.then(&tuple(&row, 0..row.len()));
                self.digest
            } else {
                let id = tuple(&row, self.id_columns.iter().copied());
                self.digest.then(&id)
            };
            self.count += 1;
            chunk.bytes += row.raw_size_bytes();
            chunk.list.push((row, digest));
        }
        Ok(Some(chunk).filter(|chunk| !chunk.list.is_empty()))
    }
}

/// Columns as in a tuple of `COPY`'s binary format: their count, then each one's length and bytes.
fn tuple(row: &Row, columns: impl ExactSizeIterator<Item = usize>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(row.raw_size_bytes() + 2);
    bytes.extend((columns.len() as u16).to_be_bytes());
    for column in columns {
        let value: Option<Unparsed<'_>> = row.try_get(column).unwrap_or_default();
        let length = value.as_ref().map_or(-1, |value| value.0.len() as i32);
        bytes.extend(length.to_be_bytes());
        bytes.extend_from_slice(value.map_or(&[], |value| value.0));
    }
    bytes
}

struct Unparsed<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Unparsed<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, BoxError> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

struct Rows {
    first: u64,
    list: Vec<(Row, Digest)>,
    bytes: usize,
}

impl Records for Rows {
    fn len(&self) -> usize {
        self.list.len()
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn origin(&self, index: usize) -> Origin {
        let row = self.first + index as u64;
        Origin::Postgres { row }
    }

    fn identity(&self, index: usize) -> Digest {
        self.list[index].1
    }

    fn payload(&self, index: usize) -> Bytes {
        let row = &self.list[index].0;
        tuple(row, 0..row.len()).into()
    }
}
