//! Pipes that attach a StateStore's row to each record.

use std::ops::Bound;

use bytes::Bytes;

use super::Field;
use super::definition::Kind;
use super::{NewPipe, PipeSource};
use crate::client::declaration::Declaration;
use crate::client::parse_name;
use crate::codec::{Form, WwCodec};
use crate::state::field_check::Purpose;
use crate::state::values;
use crate::wire::{self, CommandDefinePipe, EnrichFreshness, EnrichMiss};
use crate::{Error, Name, RawRecord, Result, Value};

/// A Pipe that attaches rows, from [`PipeSource::enrich`].
#[derive(Debug, Clone)]
pub struct Enrich {
    store: String,
    key: Field,
    output: String,
    named_key: Option<String>,
    freshness: EnrichFreshness,
    on_miss: Miss,
}

/// What becomes of a record that has no row.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Miss {
    /// It is passed on, without a row.
    #[default]
    Forward,
    /// It is left out.
    Drop,
    /// It goes to the Feed of this name.
    Quarantine(String),
}

impl PipeSource {
    /// Looks up each record's `key` in `store`, and writes the record to the Feed `output` with
    /// the row as metadata. Read that with [`Enrichment::of`].
    pub fn enrich(
        self,
        store: impl AsRef<str>,
        key: Field,
        output: impl AsRef<str>,
    ) -> Declaration<NewPipe<Enrich>> {
        self.with_kind(Enrich {
            store: store.as_ref().to_owned(),
            key,
            output: output.as_ref().to_owned(),
            named_key: None,
            freshness: EnrichFreshness::Latest,
            on_miss: Miss::Forward,
        })
    }
}

impl Declaration<NewPipe<Enrich>> {
    /// Looks up by this named key of the store, and takes the first row. Its values must be of
    /// the field's kind, which is bytes for a key or metadata. The Pipe is refused if the store
    /// shows that they are not.
    pub fn by_named_key(self, name: impl Into<String>) -> Self {
        self.edit(|pipe| pipe.kind.named_key = Some(name.into()))
    }

    /// Waits for a copy of the store that lags, rather than read it.
    pub fn strict(self) -> Self {
        self.edit(|pipe| pipe.kind.freshness = EnrichFreshness::Strict)
    }

    /// Sets what becomes of a record that has no row.
    pub fn on_miss(self, miss: Miss) -> Self {
        self.edit(|pipe| pipe.kind.on_miss = miss)
    }
}

impl Kind for Enrich {
    fn define(&self, pipe: Name, subscription: Name) -> Result<CommandDefinePipe> {
        let (on_miss, quarantine_feed) = match &self.on_miss {
            Miss::Forward => (EnrichMiss::Forward, None),
            Miss::Drop => (EnrichMiss::Drop, None),
            Miss::Quarantine(feed) => (EnrichMiss::Quarantine, Some(parse_name(feed)?)),
        };
        let mut enrich = wire::PipeOperationEnrich::new(self.key.clone())
            .with_freshness(self.freshness.clone())
            .with_on_miss(on_miss);
        enrich.named = self.named_key.clone();
        let mut define = CommandDefinePipe::new(pipe, subscription, enrich)
            .with_output_feed(parse_name(&self.output)?)
            .with_output_store(parse_name(&self.store)?);
        define.quarantine_feed = quarantine_feed;
        Ok(define)
    }

    fn fields(&self) -> Vec<(Field, Purpose)> {
        vec![(self.key.clone(), Purpose::Group)]
    }

    /// The server checks only the spelling of a named key, and the Pipe would then never run, or
    /// miss every row.
    async fn prepare(&self, source: &PipeSource, _: &CommandDefinePipe) -> Result<()> {
        let client = &source.pipe.client;
        let store: wire::StateStoreResource = client.describe(&self.store).await?;
        let Some(wanted) = &self.named_key else {
            return Ok(());
        };
        let Some(key) = store.named_keys.iter().find(|key| key.name == *wanted) else {
            return Err(Error::invalid(format!(
                "the StateStore {} has no named key {wanted:?}",
                store.name
            )));
        };
        let form = self.key.form(&source.record)?;
        let kind = match form {
            _ if self.key.holds_bytes() => Some(Value::Bytes(Bytes::new())),
            Some(Form::Bool) => Some(Value::Bool(false)),
            Some(Form::Integer) => Some(Value::I64(0)),
            Some(Form::Text | Form::Timestamp | Form::ForeignTime) => {
                Some(Value::Text(String::new()))
            }
            _ => None,
        };
        // Declaring a Pipe needs no right to read the store, so a failure shows nothing.
        let has_rows = |(lower, upper): values::ValueRange| {
            let mut request = wire::StateStoreGetBy::new(store.name.clone(), wanted.as_str());
            (request.lower, request.upper) =
                (values::to_wire_bound(&lower), values::to_wire_bound(&upper));
            request.limit = 1;
            async move { Some(!client.call(&request).await.ok()?.rows.is_empty()) }
        };
        let differs_by_definition = match key.extractor.clone().map(Field::from_spec) {
            Some(filled_from) => filled_from.holds_bytes() != self.key.holds_bytes(),
            // A put lists a time as an integer.
            None => matches!(form, Some(Form::Timestamp | Form::ForeignTime)),
        };
        let differs = match kind {
            _ if differs_by_definition => true,
            Some(kind) => {
                has_rows(values::whole_kind(&kind)).await == Some(false)
                    && has_rows((Bound::Excluded(Value::Null), Bound::Unbounded)).await
                        == Some(true)
            }
            None => false,
        };
        if differs {
            return Err(self.key.refusal(format_args!(
                "holds another kind of value than the named key `{wanted}` of {}, so every lookup would miss",
                store.name
            )));
        }
        Ok(())
    }
}

/// What an enrich Pipe attached to a record.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Enrichment {
    /// The row's payload, or `None` after a miss.
    pub row: Option<Bytes>,
    /// The last write to the store that the lookup saw; 0 if the record had no key to look up.
    pub store_sequence: u64,
    /// Whether the record was sent to the quarantine Feed.
    pub is_quarantined: bool,
}

impl Enrichment {
    /// Reads a record's enrichment, which is `None` if no enrich Pipe wrote it.
    pub fn of(record: &RawRecord) -> Result<Option<Self>> {
        let Some(matched) = parsed::<bool>(record, "enrich.matched")? else {
            return Ok(None);
        };
        // An empty row comes without a payload.
        let payload = record.metadata().get("enrich.payload").unwrap_or_default();
        Ok(Some(Self {
            row: matched.then(|| Bytes::copy_from_slice(payload)),
            store_sequence: parsed(record, "enrich.seq")?
                .ok_or_else(|| malformed(record, "enrich.seq"))?,
            is_quarantined: parsed(record, "enrich.quarantine")?.unwrap_or(false),
        }))
    }

    /// The row, decoded by its type's own codec.
    pub fn decode<T: WwCodec>(&self) -> Result<Option<T>> {
        Ok(self.row.clone().map(T::decode).transpose()?)
    }
}

fn parsed<T: std::str::FromStr>(record: &RawRecord, name: &str) -> Result<Option<T>> {
    let parse = |bytes| str::from_utf8(bytes).ok()?.parse().ok();
    record
        .metadata()
        .get(name)
        .map(|bytes| parse(bytes).ok_or_else(|| malformed(record, name)))
        .transpose()
}

fn malformed(record: &RawRecord, name: &str) -> Error {
    Error::new(
        crate::ErrorKind::Codec,
        format!("the metadata {name} is not as an enrich Pipe writes it"),
    )
    .with_record(record.clone())
}
