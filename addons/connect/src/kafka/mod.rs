//! Kafka topics as sources and sinks, through librdkafka.
//!
//! Both take a [`ClientConfig`], and so all of librdkafka's settings for TLS and authentication.

mod refusal;
mod sink;
mod source;

use rdkafka::error::KafkaError;
pub use rdkafka::{self, ClientConfig};
use whitewater_client::{Error, ErrorKind};

pub use self::sink::KafkaSink;
pub use self::source::KafkaSource;

/// The metadata entry that marks a message whose payload is null. A Feed has no null payloads.
pub const TOMBSTONE: &str = "kafka.tombstone";

const NANOS_PER_MILLI: i64 = 1_000_000;

fn with_defaults(config: &ClientConfig, defaults: &[(&str, &str)]) -> ClientConfig {
    let mut config = config.clone();
    for (name, value) in defaults {
        if config.get(name).is_none() {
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
