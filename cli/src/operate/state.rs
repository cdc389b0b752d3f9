//! `ww store` and `ww index`: looks at rows, as bytes.

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::{Value as Json, json};
use whitewater_client::store::{Change, Row};
use whitewater_client::{Bytes, Client, Name, Value};

use super::Group;
use crate::signals::Signals;
use crate::table::{Format, with_bytes};

const ROW_COLUMNS: &[&str] = &["key", "sequence", "value"];

#[derive(clap::Subcommand)]
pub enum Store {
    /// Show one row
    Get {
        /// The StateStore
        store: Name,
        /// The row's key
        key: String,
    },
    /// List rows in the order of their keys
    Ls {
        /// The StateStore
        store: Name,
        /// Stop after this many
        #[arg(long, value_name = "N")]
        count: Option<usize>,
    },
    /// Show the rows, and then each change until Ctrl-C
    Watch {
        /// The StateStore
        store: Name,
        /// Only keys that match: `*` is one dotted token, and `>` all the rest
        #[arg(default_value = ">")]
        pattern: String,
    },
}

#[derive(clap::Subcommand)]
pub enum Index {
    /// List the rows whose leading fields have these values, or all rows
    Query {
        /// The Index
        index: Name,
        /// An integer, true, false, null or text. Write '"7"' for text that looks like another
        #[arg(value_parser = parse_value, allow_negative_numbers = true)]
        values: Vec<Value>,
        /// The least value of the next field
        #[arg(long, value_name = "VALUE", value_parser = parse_value, allow_negative_numbers = true)]
        from: Option<Value>,
        /// The greatest value of the next field
        #[arg(long, value_name = "VALUE", value_parser = parse_value, allow_negative_numbers = true)]
        to: Option<Value>,
        /// Stop after this many
        #[arg(long, value_name = "N")]
        count: Option<usize>,
    },
}

fn parse_value(text: &str) -> Result<Value> {
    Ok(match serde_json::from_str(text) {
        Ok(Json::Null) => Value::Null,
        Ok(Json::Bool(flag)) => Value::Bool(flag),
        Ok(Json::Number(number)) => Value::I64(
            number
                .as_i64()
                .context("an Index holds only 64-bit integers")?,
        ),
        Ok(Json::String(text)) => Value::Text(text),
        _ => Value::Text(text.into()),
    })
}

fn row(row: &Row<Bytes, Bytes>) -> Json {
    with_bytes(
        json!({"sequence": row.sequence}),
        &[("key", &row.key), ("value", &row.value)],
    )
}

pub async fn store(args: Group<Store>, client: Client, format: Format) -> Result<()> {
    let open = |name| client.store::<Bytes, Bytes>(name);
    match args.command {
        Store::Get { store, key } => {
            let value = open(&store)?.find(&Bytes::from(key.clone())).await?;
            let value = value.with_context(|| format!("{store} has no row {key:?}"))?;
            format.print_rows(
                &["key", "value"],
                &[with_bytes(json!({"key": key}), &[("value", &value)])],
            )
        }
        Store::Ls { store, count } => {
            let rows = open(&store)?.iterate().take(count.unwrap_or(usize::MAX));
            format
                .print_stream(ROW_COLUMNS, rows.map_ok(|each| row(&each)).err_into())
                .await
        }
        Store::Watch { store, pattern } => {
            let changes = open(&store)?.watch(&pattern).await?.map_ok(|change| {
                let (name, mut fields) = match &change {
                    Change::Current(each) => ("current", row(each)),
                    Change::Put(each) => ("put", row(each)),
                    Change::Delete(key) => ("delete", with_bytes(json!({}), &[("key", key)])),
                    Change::Clear => ("clear", json!({})),
                    Change::CaughtUp => ("caught_up", json!({})),
                    _ => ("unknown", json!({})),
                };
                fields["change"] = name.into();
                fields
            });
            let printing =
                format.print_stream(&["change", "key", "sequence", "value"], changes.err_into());
            Signals::catch()?
                .unless_signalled(printing)
                .await
                .unwrap_or(Ok(()))
        }
    }
}

pub async fn index(args: Group<Index>, client: Client, format: Format) -> Result<()> {
    use std::ops::Bound::{Included, Unbounded};

    let Index::Query {
        index,
        values,
        from,
        to,
        count,
    } = args.command;
    let index = client.index::<Bytes, Bytes>(index)?;
    let mut query = if values.is_empty() {
        index.all()
    } else {
        index.prefix(values)
    };
    if from.is_some() || to.is_some() {
        query = query.range::<Value>((
            from.map_or(Unbounded, Included),
            to.map_or(Unbounded, Included),
        ));
    }
    let rows = query
        .stream()
        .take(count.unwrap_or(usize::MAX))
        .map_ok(|row| {
            with_bytes(
                json!({"conflicted": row.conflicted}),
                &[("key", &row.key), ("value", &row.value)],
            )
        });
    format
        .print_stream(&["key", "value"], rows.err_into())
        .await
}
