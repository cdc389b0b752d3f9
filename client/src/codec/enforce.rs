//! Holds a pair of codecs to the schemas that are registered for their Feed or store.

use std::any::type_name;
use std::sync::Arc;

use bytes::Bytes;

use super::validator::{Validator, Verdict};
use super::{Codec, CodecError, Codecs, Encoding};

/// A schema for keys and one for payloads, either of which may be absent.
#[derive(Clone, Debug, Default)]
pub(crate) struct Schemas {
    pub key: Option<Arc<Validator>>,
    pub payload: Option<Arc<Validator>>,
}

impl Schemas {
    /// Those that must see each value of `codecs`. It fails if a type cannot meet its schema.
    pub fn needed_for<K: 'static, V: 'static>(
        &self,
        codecs: &Codecs<K, V>,
    ) -> Result<Self, CodecError> {
        let needed = |schema: &Option<Arc<Validator>>, encoding, type_schema, name| {
            let Some(schema) = schema else {
                return Ok(None);
            };
            match schema.judge(&encoding, type_schema) {
                Verdict::Valid => Ok(None),
                Verdict::CheckEach => Ok(Some(Arc::clone(schema))),
                Verdict::Mismatch(why) => {
                    Err(CodecError::new(why).context(format_args!("`{name}`")))
                }
            }
        };
        let (key, value) = (codecs.key().encoding(), codecs.value().encoding());
        let is_met = |schema: &Arc<Validator>| key == Encoding::Text && schema.takes_any_text();
        let key_schema = self.key.clone().filter(|schema| !is_met(schema));
        Ok(Self {
            key: needed(&key_schema, key, codecs.key_schema, type_name::<K>())?,
            payload: needed(
                &self.payload,
                value,
                codecs.declared.json_schema,
                type_name::<V>(),
            )?,
        })
    }

    pub fn validate(&self, key: &[u8], payload: &[u8]) -> Result<(), CodecError> {
        let check = |schema: &Option<Arc<Validator>>, bytes, is_key| {
            (schema.as_ref()).map_or(Ok(()), |schema| schema.validate(bytes, is_key))
        };
        check(&self.key, key, true).map_err(|error| error.context("the key"))?;
        check(&self.payload, payload, false).map_err(|error| error.context("the payload"))
    }
}

impl<K: 'static, V: 'static> Codecs<K, V> {
    /// These codecs, made to fail on whatever `schemas` refuse.
    pub(crate) fn enforcing(self, schemas: Schemas) -> Result<Self, CodecError> {
        let needed = schemas.needed_for(&self)?;
        Ok(self.validating(schemas, needed))
    }

    /// As [`enforcing`](Self::enforcing), with the schemas that `other` enforces. A type that cannot
    /// meet them fails on each value.
    pub(crate) fn enforcing_as<K2, V2>(self, other: &Codecs<K2, V2>) -> Self {
        let schemas = &other.enforced;
        let needed = schemas.needed_for(&self);
        self.validating(schemas.clone(), needed.unwrap_or_else(|_| schemas.clone()))
    }

    fn validating(mut self, enforced: Schemas, needed: Schemas) -> Self {
        if let Some(schema) = needed.key {
            self.key = Arc::new(Validated {
                codec: self.key,
                schema,
                is_key: true,
            });
        }
        if let Some(schema) = needed.payload {
            self.value = Arc::new(Validated {
                codec: self.value,
                schema,
                is_key: false,
            });
        }
        Self { enforced, ..self }
    }
}

struct Validated<T> {
    codec: Arc<dyn Codec<T>>,
    schema: Arc<Validator>,
    is_key: bool,
}

impl<T: 'static> Codec<T> for Validated<T> {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
        let start = out.len();
        self.codec.encode(value, out)?;
        self.schema
            .validate(out.get(start..).unwrap_or_default(), self.is_key)
    }

    fn decode(&self, bytes: Bytes) -> Result<T, CodecError> {
        self.codec.decode(bytes)
    }
}
