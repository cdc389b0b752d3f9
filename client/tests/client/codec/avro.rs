//! The Avro codec.

use serde::{Deserialize, Serialize};
use whitewater_client::codec::Avro;

use super::{golden, read_error, round_trip, write_error};

#[test]
fn a_value_is_one_bare_datum() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Order {
        id: String,
        cents: Option<i64>,
    }
    let schema = r#"{"type":"record","name":"Order","namespace":"shop","fields":[
        {"name":"id","type":"string"},{"name":"cents","type":["null","long"]}]}"#;
    let avro = Avro::new(schema).unwrap();
    let (id, cents) = ("o1".into(), Some(-65));
    golden(&avro, Order { id, cents }, b"\x04o1\x02\x81\x01");
    assert!(read_error::<Order>(&avro, b"\x04o1\x00\x00").contains("1 bytes follow"));
    assert!(read_error::<Order>(&avro, b"\x04o").contains("from Avro"));
    assert!(write_error(&avro, &7).contains("as Avro"));
    assert!(Avro::new("{}").is_err());
}

#[test]
fn nesting_that_could_not_be_read_back_is_refused() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Link {
        next: Option<Box<Link>>,
    }
    let schema =
        r#"{"type":"record","name":"Link","fields":[{"name":"next","type":["null","Link"]}]}"#;
    let avro = Avro::new(schema).unwrap();
    let chain = |links| {
        (0..links).fold(Link { next: None }, |next, _| Link {
            next: Some(next.into()),
        })
    };
    round_trip(&avro, &chain(3));
    assert!(write_error(&avro, &chain(40)).contains("could not be read back"));
}
