//! Kafka topics as sources and sinks, through librdkafka.
//!
//! Both take a [`ClientConfig`], and so all of librdkafka's settings for TLS and authentication.

mod context;
mod member;
mod messages;
mod refusal;
mod sink;
mod source;

use rdkafka::error::KafkaError;
pub use rdkafka::{self, ClientConfig};
use whitewater_client::{Error, ErrorKind};

pub use self::sink::KafkaSink;
pub use self::source::KafkaSource;

pub use crate::{NULL_KEY, TOMBSTONE};

const NANOS_PER_MILLI: i64 = 1_000_000;

/// Whether the user has set `name`, under any of the names that librdkafka takes for it.
fn is_set(config: &ClientConfig, name: &str) -> bool {
    config.config_map().into_keys().any(|given| {
        let given = given.trim_prefix("topic.");
        // Of our defaults, only this one has an alias.
        given == name || (given, name) == ("delivery.timeout.ms", "message.timeout.ms")
    })
}

fn with_defaults(config: &ClientConfig, defaults: &[(&str, &str)]) -> ClientConfig {
    let mut config = config.clone();
    for (name, value) in defaults {
        if !is_set(&config, name) {
            config.set(*name, *value);
        }
    }
    config
}

/// librdkafka outlasts a failed refresh of a token, to which it gives the code of a refused login.
/// The old token may expire and be refused meanwhile, so no such refusal is final.
fn logs_in_by_token(config: &ClientConfig) -> bool {
    let names = ["sasl.mechanism", "sasl.mechanisms"];
    names.iter().any(|it| config.get(it) == Some("OAUTHBEARER"))
}

fn kafka_error(kind: ErrorKind, cause: &KafkaError) -> Error {
    match cause {
        // The library's own text quotes the value, which may be a secret under a mistyped name.
        KafkaError::ClientConfig(_, fault, name, _) => {
            Error::new(kind, format!("the Kafka setting `{name}`: {fault}"))
        }
        _ => Error::new(kind, cause.to_string()),
    }
}
