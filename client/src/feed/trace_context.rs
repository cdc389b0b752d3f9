//! Carries an OpenTelemetry context in record metadata, through the global propagator.

use opentelemetry::propagation::{Extractor, Injector};
use opentelemetry::{Context, global};

use crate::{Append, RawRecord};

impl<K: 'static, V: 'static> Append<'_, K, V> {
    /// Adds `context` to the metadata, as the global propagator writes it (`traceparent` for W3C).
    pub fn trace_context(self, context: &Context) -> Self {
        let mut entries = Entries(Vec::new());
        global::get_text_map_propagator(|propagator| {
            propagator.inject_context(context, &mut entries)
        });
        let add = |append: Self, (name, value): (String, String)| {
            append.metadata_entry(name, value.into_bytes())
        };
        entries.0.into_iter().fold(self, add)
    }
}

impl RawRecord {
    /// The context that the record's writer [added](Append::trace_context), or an empty one.
    pub fn trace_context(&self) -> Context {
        global::get_text_map_propagator(|propagator| {
            propagator.extract_with_context(&Context::new(), &Carrier(self))
        })
    }
}

struct Entries(Vec<(String, String)>);

impl Injector for Entries {
    fn set(&mut self, name: &str, value: String) {
        self.0.push((name.to_owned(), value));
    }
}

struct Carrier<'a>(&'a RawRecord);

impl Extractor for Carrier<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.0.metadata().get(name)?).ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.metadata().map(|(name, _)| name).collect()
    }
}
