use std::sync::Arc;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::writer::datum::GenericDatumWriter;
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Codec, CodecError, Encoding};

/// A schema that is nested no deeper than this stays well within what apache-avro reads.
const SAFE_DEPTH: usize = 8;

/// One bare Avro datum, with no header or fingerprint, as the official Java SDK writes it.
///
/// A datum does not name its schema, so only the schema that wrote it can read it.
///
/// ```
/// use whitewater_client::codec::{Avro, Codec};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Order {
///     cents: i64,
/// }
///
/// let avro = Avro::new(r#"{"type":"record","name":"Order","fields":[{"name":"cents","type":"long"}]}"#)?;
/// let mut datum = Vec::new();
/// avro.encode(&Order { cents: 64 }, &mut datum)?;
/// assert_eq!(datum, [0x80, 0x01]);
/// # Ok::<(), whitewater_client::CodecError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Avro {
    pub(super) schema: Arc<Schema>,
    canonical_form: Arc<str>,
    /// apache-avro writes any nesting and reads only 32 levels, so such a value is read back.
    may_nest_deeply: bool,
}

impl Avro {
    /// A codec for the schema with this JSON text.
    pub fn new(schema: &str) -> Result<Self, CodecError> {
        let schema = Schema::parse_str(schema)
            .map_err(|error| CodecError::new(error).context("not an Avro schema"))?;
        Ok(Self {
            canonical_form: schema.canonical_form().into(),
            may_nest_deeply: may_exceed_depth(&schema, SAFE_DEPTH),
            schema: Arc::new(schema),
        })
    }

    /// Runs `read` on a datum that must be all of `bytes`.
    pub(super) fn read_all<T>(
        &self,
        mut bytes: &[u8],
        read: impl FnOnce(GenericDatumReader<'_>, &mut &[u8]) -> apache_avro::AvroResult<T>,
    ) -> Result<T, CodecError> {
        let reader = GenericDatumReader::builder(&self.schema).build();
        let value =
            (reader.and_then(|reader| read(reader, &mut bytes))).map_err(CodecError::new)?;
        match bytes.len() {
            0 => Ok(value),
            rest => Err(CodecError::new(format!("{rest} bytes follow the datum"))),
        }
    }
}

fn may_exceed_depth(schema: &Schema, levels: usize) -> bool {
    let inner = |schema| levels == 0 || may_exceed_depth(schema, levels - 1);
    match schema {
        Schema::Ref { .. } => true,
        Schema::Array(array) => inner(&array.items),
        Schema::Map(map) => inner(&map.types),
        Schema::Union(union) => union.variants().iter().any(inner),
        Schema::Record(record) => record.fields.iter().any(|field| inner(&field.schema)),
        _ => false,
    }
}

impl<T: Serialize + DeserializeOwned> Codec<T> for Avro {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
        let start = out.len();
        let writer = GenericDatumWriter::builder(&self.schema).build();
        (writer.and_then(|writer| writer.write_ser(out, value)))
            .map_err(|error| CodecError::writing::<T>("Avro", error))?;
        if self.may_nest_deeply {
            self.read_all(&out[start..], |reader, bytes| reader.read_deser::<T>(bytes))
                .map_err(|error| error.context("it could not be read back"))
                .map_err(|error| CodecError::writing::<T>("Avro", error))?;
        }
        Ok(())
    }

    fn decode(&self, bytes: Bytes) -> Result<T, CodecError> {
        self.read_all(&bytes, |reader, bytes| reader.read_deser(bytes))
            .map_err(|error| CodecError::reading::<T>("Avro", error))
    }

    fn encoding(&self) -> Encoding {
        Encoding::Avro(Arc::clone(&self.canonical_form))
    }
}
