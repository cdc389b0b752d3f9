//! Rows for stdout: aligned columns for a person, or JSON Lines for a program.

use std::io::Write;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{Stream, StreamExt};
use serde_json::{Map, Value};
use tabwriter::TabWriter;
use whitewater_spec::markdown::visible;

use crate::output::{escape_controls, print};
use crate::time::show_time;

/// A stream is aligned this many rows at a time, so that its length costs no memory.
const ROWS_PER_BLOCK: usize = 256;

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print one JSON object a line, in place of a table
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    /// A table shows only `columns`, and JSON has every field.
    pub fn render(self, columns: &[&str], rows: &[Value], has_header: bool) -> Result<Vec<u8>> {
        if self.json {
            return Ok(String::from_iter(
                rows.iter().map(|row| escape_controls(&format!("{row}\n"))),
            )
            .into());
        }
        let mut table = TabWriter::new(Vec::new());
        if has_header {
            let titles = columns
                .iter()
                .map(|column| column.trim_suffix("_ns").to_uppercase());
            writeln!(table, "{}", Vec::from_iter(titles).join("\t"))?;
        }
        for row in rows {
            let cells = columns
                .iter()
                .map(|column| match row.get(format!("{column}_base64")) {
                    Some(Value::String(encoded)) => format!("base64:{encoded}"),
                    _ => cell(column, &row[column]),
                });
            writeln!(table, "{}", Vec::from_iter(cells).join("\t"))?;
        }
        Ok(table.into_inner()?)
    }

    pub fn print_rows(self, columns: &[&str], rows: &[Value]) -> Result<()> {
        print(self.render(columns, rows, true)?).map(drop)
    }

    /// Prints rows as they come, until they end, one fails or stdout is closed.
    pub async fn print_stream(
        self,
        columns: &[&str],
        rows: impl Stream<Item = Result<Value>>,
    ) -> Result<()> {
        let mut blocks = std::pin::pin!(rows.ready_chunks(ROWS_PER_BLOCK));
        let mut is_first = true;
        while let Some(block) = blocks.next().await {
            let mut rows = Vec::new();
            let read = block
                .into_iter()
                .try_for_each(|row| row.map(|row| rows.push(row)));
            let has_header = !rows.is_empty() && std::mem::take(&mut is_first);
            let is_open = print(self.render(columns, &rows, has_header)?)?;
            read?;
            if !is_open {
                return Ok(());
            }
        }
        if is_first {
            self.print_rows(columns, &[])?;
        }
        Ok(())
    }

    /// Prints one object, a field to a line.
    pub fn print_object(self, object: &Value) -> Result<()> {
        let Some(fields) = object.as_object().filter(|_| !self.json) else {
            return print(escape_controls(&format!("{object}\n"))).map(drop);
        };
        let mut table = TabWriter::new(Vec::new());
        for (name, value) in fields {
            writeln!(
                table,
                "{}\t{}",
                visible(name.trim_suffix("_ns")),
                cell(name, value)
            )?;
        }
        print(table.into_inner()?).map(drop)
    }
}

fn cell(name: &str, value: &Value) -> String {
    let nanos = || value.as_i64().or_else(|| value.as_str()?.parse().ok());
    match (
        value,
        nanos().filter(|_| name.trim_suffix("_ns").ends_with("_at") || name == "time"),
    ) {
        (_, Some(nanos)) => show_time(nanos),
        (Value::Null, _) => "-".into(),
        (Value::String(text), _) => visible(text),
        (other, _) => visible(&other.to_string()),
    }
}

/// `row` with each of `fields`: as text, or under `<name>_base64` if it is not UTF-8.
pub fn with_bytes(row: Value, fields: &[(&str, &[u8])]) -> Value {
    let mut row: Map<_, _> = serde_json::from_value(row).unwrap_or_default();
    for (name, bytes) in fields {
        match str::from_utf8(bytes) {
            Ok(text) => row.insert((*name).into(), text.into()),
            Err(_) => row.insert(
                format!("{name}_base64"),
                BASE64_STANDARD.encode(bytes).into(),
            ),
        };
    }
    row.into()
}
