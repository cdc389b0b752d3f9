use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::{Codec, CodecError, Encoding, Form, Inferred, WwCodec};
use crate::codec::{NamedKeyDef, Value};
use crate::runtime::Timestamp;

/// The key codec and the value codec of a Feed or a Store, with what the value
/// type declares: event time, metadata and named keys.
pub struct Codecs<K, V> {
    pub(super) key: Arc<dyn Codec<K>>,
    pub(super) value: Arc<dyn Codec<V>>,
    pub(super) declared: Declared<V>,
    pub(super) key_schema: fn() -> Option<serde_json::Value>,
    /// In a Writer, the registered schemas that these codecs are held to.
    #[cfg(feature = "registry")]
    pub(super) enforced: super::Schemas,
}

type PutMetadata<'a> = &'a mut dyn FnMut(&str, &[u8]);

/// The declarations of [`WwCodec`], kept without the bound.
pub(super) struct Declared<V> {
    event_time: fn(&V) -> Result<Option<Timestamp>, CodecError>,
    metadata: fn(&V, PutMetadata<'_>) -> Result<(), CodecError>,
    named_keys: &'static [NamedKeyDef],
    named_values: fn(&V) -> Vec<Value>,
    check_named_values: fn(&V) -> Result<(), CodecError>,
    json_form: fn() -> Form,
    #[cfg(feature = "registry")]
    pub(super) json_schema: fn() -> Option<serde_json::Value>,
}

/// What the codecs say of the bytes that the server extracts fields from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RecordType {
    /// `None` if payloads are not JSON.
    pub payload: Option<Form>,
    pub has_plain_keys: bool,
}

impl RecordType {
    pub const UNKNOWN: Self = Self {
        payload: Some(Form::Any),
        has_plain_keys: true,
    };
}

impl<K: WwCodec, V: WwCodec> Codecs<K, V> {
    /// Each type's own codec, and all that `V` declares.
    pub fn inferred() -> Self {
        Self {
            key: Arc::new(Inferred),
            value: Arc::new(Inferred),
            declared: Declared {
                event_time: V::event_time,
                metadata: V::metadata,
                named_keys: V::NAMED_KEYS,
                named_values: V::named_values,
                check_named_values: V::check_named_values,
                json_form: V::json_form,
                #[cfg(feature = "registry")]
                json_schema: V::json_schema,
            },
            key_schema: K::json_schema,
            #[cfg(feature = "registry")]
            enforced: super::Schemas::default(),
        }
    }
}

impl<K, V> Codecs<K, V> {
    /// Explicit codecs, for any types.
    ///
    /// This declares no event time, metadata or named keys. To keep those of a
    /// derived type, start from [`inferred`](Self::inferred) and replace a codec.
    pub fn new(key: impl Codec<K>, value: impl Codec<V>) -> Self {
        Self {
            key: Arc::new(key),
            value: Arc::new(value),
            declared: Declared {
                event_time: |_| Ok(None),
                metadata: |_, _| Ok(()),
                named_keys: &[],
                named_values: |_| Vec::new(),
                check_named_values: |_| Ok(()),
                json_form: || Form::Any,
                #[cfg(feature = "registry")]
                json_schema: || None,
            },
            key_schema: || None,
            #[cfg(feature = "registry")]
            enforced: super::Schemas::default(),
        }
    }

    /// The same, with another key codec and perhaps another key type.
    #[must_use]
    pub fn with_key_codec<K2>(&self, codec: impl Codec<K2>) -> Codecs<K2, V> {
        Codecs {
            key: Arc::new(codec),
            value: Arc::clone(&self.value),
            declared: self.declared,
            key_schema: || None,
            #[cfg(feature = "registry")]
            enforced: super::Schemas::default(),
        }
    }

    /// The same, with another value codec. What `V` declares is kept.
    #[must_use]
    pub fn with_value_codec(&self, codec: impl Codec<V>) -> Self {
        Self {
            value: Arc::new(codec),
            ..self.clone()
        }
    }

    /// The key codec.
    pub fn key(&self) -> &dyn Codec<K> {
        &*self.key
    }

    /// The value codec.
    pub fn value(&self) -> &dyn Codec<V> {
        &*self.value
    }

    /// See [`WwCodec::event_time`].
    pub fn event_time(&self, value: &V) -> Result<Option<Timestamp>, CodecError> {
        (self.declared.event_time)(value)
    }

    /// See [`WwCodec::metadata`].
    pub fn metadata(&self, value: &V, put: &mut dyn FnMut(&str, &[u8])) -> Result<(), CodecError> {
        (self.declared.metadata)(value, put)
    }

    /// See [`WwCodec::NAMED_KEYS`].
    pub fn named_keys(&self) -> &'static [NamedKeyDef] {
        self.declared.named_keys
    }

    /// See [`WwCodec::named_values`].
    pub fn named_values(&self, value: &V) -> Vec<Value> {
        (self.declared.named_values)(value)
    }
}

impl<K: 'static, V: 'static> Codecs<K, V> {
    pub(crate) fn check_named_values(&self, value: &V) -> Result<(), CodecError> {
        (self.declared.check_named_values)(value)
    }

    pub(crate) fn record_type(&self) -> RecordType {
        RecordType {
            payload: match self.value.encoding() {
                Encoding::Json => Some((self.declared.json_form)()),
                Encoding::Unknown | Encoding::Text => Some(Form::Any),
                Encoding::Binary | Encoding::Avro(_) => None,
            },
            has_plain_keys: self.key.key_text().is_some_and(|text| text.is_plain()),
        }
    }

    /// Adds to a key's `error` which codec would read it, where quotes are the likely cause.
    #[cold]
    pub(crate) fn explain_key(&self, key: &[u8], error: CodecError) -> CodecError {
        if let [b'"', .., b'"'] = key {
            if self.key.key_text().is_some() {
                return error.context(
                    "it has quotes, so a JSON codec wrote it; read it with `with_key_codec(Json)`",
                );
            }
        } else if (self.key.decode(Bytes::from([b"\"", key, b"\""].concat()))).is_ok() {
            return error.context(
                "it lacks the quotes of JSON; read it as a `String`, or give the key's type \
                 `#[ww(transparent)]`",
            );
        }
        error
    }
}

impl<V> Copy for Declared<V> {}

impl<V> Clone for Declared<V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, V> Clone for Codecs<K, V> {
    fn clone(&self) -> Self {
        Self {
            key: Arc::clone(&self.key),
            value: Arc::clone(&self.value),
            declared: self.declared,
            key_schema: self.key_schema,
            #[cfg(feature = "registry")]
            enforced: self.enforced.clone(),
        }
    }
}

impl<K, V> fmt::Debug for Codecs<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Codecs<{}, {}>", type_name::<K>(), type_name::<V>())
    }
}
