//! A position among a database's transactions, which misses none that commits late.
//!
//! A counter or a time cannot be one: a row gets it before its commit, and so can appear behind a
//! reader. But a snapshot says below which id every transaction has ended, and a transaction's rows
//! appear all at once. So a position is that id, and the later ids whose rows have been read.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;
use whitewater_client::{Error, Result};

use super::rows::Unparsed;
use super::{Row, Session, failure};
use crate::control::Control;
use crate::identity::Digest;
use crate::stored::Stored;

const SNAPSHOT: &str = "SELECT pg_snapshot_xmin(s)::text::int8, pg_snapshot_xmax(s)::text::int8,
        ARRAY(SELECT pg_snapshot_xip(s)::text::int8),
        (SELECT system_identifier FROM pg_control_system()) || ' ' || current_database()
    FROM pg_current_snapshot() s";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    /// The database, the query and its parameters. It is `None` before the first scan.
    source: Option<Digest>,
    /// The rows of all transactions below this have been read.
    horizon: i64,
    /// So have the rows of these.
    read: BTreeSet<i64>,
}

impl Stored for Position {
    const NAME: &str = "checkpoint of a query";
    const VERSION: u32 = 1;
}

pub(super) struct Incremental {
    pub column: String,
    pub checkpoint: PathBuf,
}

impl Incremental {
    /// Begins the transaction in which the rows after `position` are read.
    pub async fn begin(
        &self,
        session: &Session,
        query: Digest,
        position: &Position,
        control: &Control,
    ) -> Result<Increment> {
        let column = session.column(&self.column)?;
        let kind = session.statement.columns()[column].type_().clone();
        if kind != Type::XID && kind != Type::XID8 {
            return Err(Error::invalid(format!(
                "the column `{}` is of type {kind}, by which a late commit would be missed; \
                 select the table's `xmin`, or a column of type xid8",
                self.column
            )));
        }
        let take_snapshot = async {
            session
                .client
                .batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
                .await?;
            let row = session.client.query_typed_one(SNAPSHOT, &[]).await?;
            Ok((
                row.try_get(0)?,
                row.try_get(1)?,
                row.try_get(2)?,
                row.try_get(3)?,
            ))
        };
        let (horizon, end, running, database): (i64, i64, Vec<i64>, String) =
            session.watch(take_snapshot).await.map_err(failure)?;

        let source = Some(query.then(database.as_bytes()));
        // After a restore from a backup, ids are used again.
        let last_read = position.read.last().map_or(position.horizon, |it| it + 1);
        let start = Some(position.clone()).filter(|it| it.source == source && last_read <= end);
        if start.is_none() && position.source.is_some() {
            control.report(&Error::invalid(format!(
                "{} is of another query or database, or is ahead of this one, so all rows are read",
                self.checkpoint.display()
            )));
        }
        let read = start
            .iter()
            .flat_map(|it| it.read.range(horizon..))
            .copied()
            .collect();
        Ok(Increment {
            quoted_column: format!("\"{}\"", self.column.replace('"', "\"\"")),
            column,
            is_xid8: kind == Type::XID8,
            start,
            end,
            running: running.into_iter().collect(),
            next: Position {
                source,
                horizon,
                read,
            },
        })
    }
}

/// One scan, from a position to the next.
pub(super) struct Increment {
    quoted_column: String,
    column: usize,
    /// If not, the column has only the low 32 bits of an id.
    is_xid8: bool,
    start: Option<Position>,
    /// The snapshot sees no transaction from this one on, nor those that are `running`.
    end: i64,
    running: BTreeSet<i64>,
    next: Position,
}

impl Increment {
    /// `sql`, narrowed to the transactions from the horizon on.
    pub fn select(&self, sql: &str) -> String {
        let (column, end) = (&self.quoted_column, self.end);
        let condition = match self.start.as_ref().map(|it| it.horizon) {
            None => "true".to_owned(),
            Some(horizon) if self.is_xid8 => format!("{column} >= '{horizon}'::xid8"),
            Some(horizon) => {
                format!("(({column}::text::int8 - {horizon}) & 4294967295) < {end} - {horizon}")
            }
        };
        let sql = sql.trim_end().trim_suffix(';');
        format!("SELECT * FROM ({sql}\n) AS changed WHERE {column} IS NULL OR {condition}")
    }

    /// Notes the row's transaction, and says whether no earlier scan has read it.
    pub fn admit(&mut self, row: &Row) -> Result<bool> {
        let raw: Option<Unparsed<'_>> = row.try_get(self.column).map_err(failure)?;
        let Some(Unparsed(bytes)) = raw else {
            let column = &self.quoted_column;
            return Err(Error::invalid(format!(
                "a row's {column} is null, so its changes cannot be followed"
            )));
        };
        let mut id = bytes
            .iter()
            .fold(0, |id, byte| (id << 8) | i64::from(*byte));
        if !self.is_xid8 {
            id = self.end - i64::from((self.end as u32).wrapping_sub(id as u32));
        }
        // A row from before a wraparound or a restore can carry any id.
        if (self.next.horizon..self.end).contains(&id) && !self.running.contains(&id) {
            self.next.read.insert(id);
        }
        Ok(self.start.as_ref().is_none_or(|it| !it.read.contains(&id)))
    }

    /// After the last row, gives the position that the scan has reached.
    pub async fn end(self, session: &Session) -> Result<Position> {
        session
            .watch(session.client.batch_execute("COMMIT"))
            .await
            .map_err(failure)?;
        Ok(self.next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_keeps_its_golden_bytes() {
        let position = Position {
            source: Some(Digest::FORMAT_1),
            horizon: 7,
            read: [9, 8].into(),
        };
        assert_eq!(
            position.to_json().unwrap(),
            r#"{"version":1,"source":"3f6b2c84-51d7-4e0a-9b35-c0ec7a1d0001","horizon":7,"read":[8,9]}"#
        );
    }
}
