//! How a line becomes a record.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use whitewater_client::Timestamp;
use whitewater_client::runtime::Base64;

use super::key::key_at;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct LineFormat {
    /// The field of each JSON line that is its key, such as id or customer.id: a string, a number or a boolean
    #[arg(long, value_name = "FIELD")]
    key: Option<String>,
    /// Take lines of any text, and give all of them this key
    #[arg(long, value_name = "KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    fixed_key: Option<String>,
    /// Take what `ww consume --json` printed, with its keys, event times and metadata
    #[arg(long)]
    records: bool,
}

/// What a line gives its record beside the payload.
#[derive(Default)]
pub struct Fields {
    pub key: Vec<u8>,
    pub event_time: Option<Timestamp>,
    pub metadata: Vec<(String, Vec<u8>)>,
}

#[derive(Deserialize)]
struct Printed {
    key: Option<String>,
    key_base64: Option<Base64>,
    payload: Option<String>,
    payload_base64: Option<Base64>,
    event_time_ns: Option<Timestamp>,
    #[serde(default)]
    metadata: BTreeMap<String, String>,
    #[serde(default)]
    metadata_base64: BTreeMap<String, Base64>,
}

impl LineFormat {
    /// Fills in `fields`, and leaves the record's payload in `line`.
    #[inline]
    pub fn parse(&self, line: &mut Vec<u8>, fields: &mut Fields) -> Result<()> {
        match (&self.key, &self.fixed_key) {
            (Some(path), _) => key_at(line, path)?.as_bytes().clone_into(&mut fields.key),
            (_, Some(key)) => key.as_bytes().clone_into(&mut fields.key),
            _ => (*line, *fields) = parse_printed(line)?,
        }
        Ok(())
    }
}

fn parse_printed(line: &[u8]) -> Result<(Vec<u8>, Fields)> {
    let record: Printed = serde_json::from_slice(line).map_err(|error| {
        let cause = error.to_string().replace(" at line 1 column", " at column");
        anyhow!("expected a record as `ww consume --json` prints it: {cause:.200}")
    })?;
    let bytes = |name: &str, text: Option<String>, binary: Option<Base64>| {
        let bytes = text
            .map(String::into_bytes)
            .or(binary.map(|bytes| bytes.to_vec()));
        bytes.with_context(|| format!("the record has no `{name}` or `{name}_base64`"))
    };
    let text = (record.metadata.into_iter()).map(|(name, text)| (name, text.into_bytes()));
    let binary = (record.metadata_base64.into_iter()).map(|(name, bytes)| (name, bytes.to_vec()));
    let fields = Fields {
        key: bytes("key", record.key, record.key_base64)?,
        event_time: record.event_time_ns,
        metadata: text.chain(binary).collect(),
    };
    Ok((
        bytes("payload", record.payload, record.payload_base64)?,
        fields,
    ))
}
