//! CSV: where a record ends, what its columns are called, and its values through serde.

use csv::{ByteRecord, DeserializeErrorKind};
use csv_core::{ReadFieldResult, Terminator};
use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Serialize, forward_to_deserialize_any};
use whitewater_client::{CodecError, Error, ErrorKind, Result};

/// Of those that split a header equally well, the last is taken.
const DELIMITERS: [u8; 4] = *b"|\t;,";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Dialect {
    /// If `None`, the header shows it.
    pub delimiter: Option<u8>,
    /// The names that the value's type knows, if it is a struct.
    pub fields: &'static [&'static str],
}

impl Dialect {
    pub fn of<V: DeserializeOwned>() -> Self {
        let mut fields = &[][..];
        let _always_fails = V::deserialize(FieldNames(&mut fields));
        Self {
            delimiter: None,
            fields,
        }
    }

    /// A splitter for the file whose header begins with `line`.
    pub fn splitter(&self, line: &[u8]) -> Splitter {
        let columns = |delimiter: &u8| {
            let mut count = 0;
            Splitter::new(*delimiter).split(line, |_| count += 1);
            count
        };
        let best = || DELIMITERS.into_iter().max_by_key(columns);
        Splitter::new(self.delimiter.or_else(best).unwrap_or(b','))
    }
}

/// Finds out which fields a struct asks for.
struct FieldNames<'a>(&'a mut &'static [&'static str]);

impl<'de> de::Deserializer<'de> for FieldNames<'_> {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("no value"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// How the first record of some bytes ends.
#[derive(Debug, PartialEq)]
pub(super) enum RecordEnd {
    /// After so many bytes, its line break included.
    At(usize),
    NoLineBreak,
    InQuotes,
}

pub(super) struct Splitter {
    delimiter: u8,
    reader: csv_core::Reader,
    field: Vec<u8>,
}

impl Splitter {
    fn new(delimiter: u8) -> Self {
        let mut builder = csv_core::ReaderBuilder::new();
        builder
            .delimiter(delimiter)
            .terminator(Terminator::Any(b'\n'));
        Self {
            delimiter,
            reader: builder.build(),
            field: vec![0; 256],
        }
    }

    /// Whether a line has nothing in any column, as spreadsheets write an empty row.
    pub fn is_blank(&self, line: &[u8]) -> bool {
        (line.iter()).all(|byte| *byte == self.delimiter || byte.is_ascii_whitespace())
    }

    /// Gives each field of the first record, without the spaces that are outside its quotes.
    pub fn split(&mut self, input: &[u8], mut take: impl FnMut(&[u8])) -> RecordEnd {
        self.reader.reset();
        let mut used = 0;
        loop {
            used += input[used..]
                .iter()
                .take_while(|byte| **byte == b' ')
                .count();
            let (start, mut length) = (used, 0);
            let (end, is_last) = loop {
                // A line break is made up for a record that has none.
                let is_spent = used == input.len();
                let rest = if is_spent { b"\n" } else { &input[used..] };
                let (result, read, written) =
                    self.reader.read_field(rest, &mut self.field[length..]);
                (used, length) = ((used + read).min(input.len()), length + written);
                match result {
                    ReadFieldResult::OutputFull => self.field.resize(self.field.len() * 2, 0),
                    ReadFieldResult::Field { .. } if is_spent => {
                        break (used, Some(RecordEnd::NoLineBreak));
                    }
                    ReadFieldResult::Field { record_end } => {
                        break (used - 1, record_end.then_some(RecordEnd::At(used)));
                    }
                    _ if is_spent => return RecordEnd::InQuotes,
                    _ => {}
                }
            };
            let spaces = end - start - input[start..end].trim_ascii_end().len();
            take(&self.field[..length.saturating_sub(spaces)]);
            if let Some(record_end) = is_last {
                return record_end;
            }
        }
    }
}

pub(super) struct Header {
    delimiter: u8,
    /// Spelt as the value's type spells them.
    names: ByteRecord,
}

impl Header {
    /// The error says what is wrong with `line`.
    pub fn parse(line: &[u8], splitter: &mut Splitter, fields: &[&str]) -> Result<Self, String> {
        let plain = |name: &str| name.replace([' ', '_', '-'], "").to_lowercase();
        let (mut names, mut known) = (ByteRecord::new(), 0);
        splitter.split(line, |name| {
            let text = String::from_utf8_lossy(name);
            let field = (fields.iter().find(|field| **field == text))
                .or_else(|| fields.iter().find(|field| plain(field) == plain(&text)));
            known += usize::from(field.is_some());
            names.push_field(field.map_or(name, |field| field.as_bytes()));
        });
        if known == 0 && !fields.is_empty() {
            let fields = fields.join("`, `");
            return Err(format!(
                "the first line must be the header, but names none of `{fields}`"
            ));
        }
        let delimiter = splitter.delimiter;
        Ok(Self { delimiter, names })
    }
}

#[derive(Default)]
pub(super) struct Decoder {
    splitter: Option<Splitter>,
    record: ByteRecord,
}

impl Decoder {
    pub fn decode<V: DeserializeOwned>(&mut self, header: &Header, line: &[u8]) -> Result<V> {
        self.splitter.take_if(|it| it.delimiter != header.delimiter);
        let splitter = (self.splitter).get_or_insert_with(|| Splitter::new(header.delimiter));
        let (record, columns) = (&mut self.record, header.names.len());
        record.clear();
        splitter.split(line, |field| record.push_field(field));
        // Some programs end each line in a delimiter, the header or the rows alone included.
        let has_more = record.iter().skip(columns).any(|field| !field.is_empty());
        let has_fewer = header
            .names
            .iter()
            .skip(record.len())
            .any(|name| !name.is_empty());
        if has_more || has_fewer {
            let message = format!(
                "the row has {} fields, and the header {columns}",
                record.len()
            );
            return Err(CodecError::new(message).into());
        }
        record.truncate(columns);
        while record.len() < columns {
            record.push_field(b"");
        }
        (record.deserialize(Some(&header.names))).map_err(|cause| explain(cause, header, record))
    }
}

fn explain(cause: csv::Error, header: &Header, record: &ByteRecord) -> Error {
    let csv::ErrorKind::Deserialize { err: cause, .. } = cause.kind() else {
        return CodecError::new(cause).into();
    };
    if let DeserializeErrorKind::Message(text) = cause.kind()
        && ["missing field", "duplicate field", "unknown field"]
            .iter()
            .any(|it| text.starts_with(it))
    {
        // No row could pass, so this is no bad event.
        return Error::new(
            ErrorKind::Conflict,
            format!("the header does not fit the type: {text}"),
        );
    }
    let text =
        |record: &ByteRecord, index| Some(String::from_utf8_lossy(record.get(index)?).into_owned());
    let place = cause
        .field()
        .and_then(|index| text(&header.names, index as usize).zip(text(record, index as usize)));
    let kind = cause.kind();
    let message = match place {
        Some((name, value)) => format!("{value:?} in the column `{name}`: {kind}"),
        None => kind.to_string(),
    };
    CodecError::new(message).into()
}

/// Writes values as rows. A writer is dear to make, and gives its bytes back only when it ends.
pub(super) struct Encoder {
    writer: csv::Writer<SharedBytes>,
    written: SharedBytes,
}

#[derive(Clone, Default)]
struct SharedBytes(std::sync::Arc<parking_lot::Mutex<Vec<u8>>>);

impl std::io::Write for SharedBytes {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Encoder {
    pub fn new() -> Self {
        let written = SharedBytes::default();
        let writer = csv::WriterBuilder::new()
            .has_headers(false)
            .from_writer(written.clone());
        Self { writer, written }
    }

    /// Appends the row without its line break.
    pub fn encode(&mut self, value: &impl Serialize, out: &mut Vec<u8>) -> Result<(), CodecError> {
        let row = self
            .writer
            .serialize(value)
            .and_then(|()| Ok(self.writer.flush()?));
        if let Err(cause) = row {
            // The writer is in the middle of a row.
            *self = Self::new();
            return Err(CodecError::new(cause));
        }
        out.append(&mut self.written.0.lock());
        out.pop();
        Ok(())
    }
}

/// The line that names the fields of `value`, with its line break, if it has named fields.
pub(super) fn header_of(value: &impl Serialize) -> Option<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.serialize(value).ok()?;
    let lines = writer.into_inner().ok()?;
    let length = memchr::memchr(b'\n', &lines)? + 1;
    (length < lines.len()).then(|| lines[..length].to_vec())
}
