//! Marks inside flattened fields and variants, and newtypes and enums as named keys.

use serde::{Deserialize, Serialize};
use whitewater_client::codec::{NamedKeyDef, ToValue};
use whitewater_client::{Keyed, Record, Timestamp, Value, WwCodec};
use whitewater_testkit::Cluster;

use crate::store::fails;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, WwCodec)]
struct Header {
    #[ww(key)]
    id: String,
    #[ww(event_time = "nanos")]
    at: i64,
    #[ww(unique, metadata)]
    email: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, WwCodec)]
struct Signup {
    #[ww(index, metadata)]
    plan: u8,
    #[serde(flatten)]
    #[ww(flatten)]
    header: Header,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, WwCodec)]
#[serde(tag = "type")]
enum Event {
    #[ww(flatten)]
    Signup(Box<Signup>),
    Left(#[ww(flatten)] Header),
    Noted {
        #[ww(key)]
        user: String,
        #[ww(index)]
        topic: String,
    },
}

fn header(id: &str) -> Header {
    Header {
        id: id.into(),
        at: 5,
        email: "a@b".into(),
    }
}

fn signup(id: &str) -> Signup {
    Signup {
        plan: 2,
        header: header(id),
    }
}

fn text(text: &str) -> Value {
    Value::Text(text.into())
}

#[test]
fn marks_count_through_fields_and_variants() {
    let event = Event::Signup(Box::new(signup("u1")));
    let record = Record::new(&event).unwrap();
    assert_eq!(record.key, "u1");
    assert_eq!(record.raw.event_time(), Timestamp::from_nanos(5));
    let metadata: Vec<_> = record.raw.metadata().collect();
    assert_eq!(metadata, [("email", &b"a@b"[..]), ("plan", b"2")]);

    let keys = [("topic", false), ("plan", false), ("email", true)];
    let keys = keys.map(|(name, unique)| NamedKeyDef::new(name, unique));
    assert_eq!(Event::NAMED_KEYS, keys);
    assert_eq!(
        event.named_values(),
        [Value::Null, Value::I64(2), text("a@b")]
    );
    let left = Event::Left(header("u2"));
    assert_eq!(*left.key(), "u2");
    assert_eq!(left.named_values(), [Value::Null, Value::Null, text("a@b")]);
}

#[test]
fn a_types_own_marks_win_and_absent_content_declares_nothing() {
    #[derive(Serialize, Deserialize, WwCodec)]
    struct Outer {
        #[ww(key)]
        number: u8,
        #[ww(event_time = "nanos")]
        seen: Option<i64>,
        #[ww(flatten)]
        header: Option<Header>,
    }
    let outer = |seen, header| Outer {
        number: 1,
        seen,
        header,
    };
    let nanos = |outer: Outer| outer.event_time().unwrap().map(Timestamp::as_nanos);
    assert_eq!(nanos(outer(Some(9), Some(header("a")))), Some(9));
    assert_eq!(nanos(outer(None, Some(header("a")))), Some(5));
    assert_eq!(nanos(outer(None, None)), None);
    assert_eq!(outer(None, None).named_values(), [Value::Null]);
    assert_eq!(*outer(None, None).key(), 1);
}

#[test]
fn generic_and_keyless_content_can_be_flattened_or_ignored() {
    #[derive(Serialize, Deserialize, WwCodec)]
    struct Trace {
        #[ww(metadata)]
        trace: u8,
    }
    #[derive(Serialize, Deserialize, WwCodec)]
    pub struct Keyless(#[ww(flatten)] Trace);

    #[derive(Serialize, Deserialize, WwCodec)]
    enum AlsoKeyless {
        #[ww(flatten)]
        Traced(Trace),
        #[ww(flatten)]
        Other(Header),
    }

    #[derive(Serialize, Deserialize, WwCodec)]
    struct Envelope<T> {
        #[ww(flatten)]
        keyless: Keyless,
        #[serde(flatten)]
        #[ww(flatten, key)]
        body: T,
    }
    #[derive(Serialize, Deserialize, WwCodec)]
    struct Ignoring(#[ww(ignore_marks)] Header);

    let envelope = Envelope {
        keyless: Keyless(Trace { trace: 3 }),
        body: header("u1"),
    };
    let record = Record::new(&envelope).unwrap();
    assert_eq!((&*record.key, record.raw.metadata().count()), ("u1", 2));
    assert_eq!(Envelope::<Header>::NAMED_KEYS, Header::NAMED_KEYS);
    assert_eq!(AlsoKeyless::NAMED_KEYS, Header::NAMED_KEYS);
    assert_eq!(Ignoring::NAMED_KEYS, []);
}

#[tokio::test]
async fn a_flattened_unique_key_is_held_by_one_row() {
    let cluster = Cluster::start().await.unwrap();
    let users = cluster.client().store::<_, Signup>("shop.users").unwrap();
    users.declare().await.unwrap();
    users.save(&signup("u1")).await.unwrap();
    assert!(users.save(&signup("u2")).await.unwrap_err().is_conflict());
    let found = users.find_by(Header::BY_EMAIL.flattened(), "a@b").await;
    assert_eq!(found.unwrap()[0].key, "u1");
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, WwCodec)]
#[serde(rename_all = "snake_case")]
enum Stage {
    Open,
    AwaitingPayment,
}

#[tokio::test]
async fn newtypes_and_unit_enums_are_named_keys_and_an_enum_is_no_range() {
    #[derive(Serialize, Deserialize, WwCodec)]
    #[ww(transparent)]
    struct Cents(i64);

    #[derive(Serialize, Deserialize, WwCodec)]
    #[ww(custom_value)]
    struct Email(String);

    impl ToValue for Email {
        fn to_value(&self) -> Value {
            self.0.to_lowercase().to_value()
        }
    }

    #[derive(Serialize, Deserialize, WwCodec)]
    struct Order(
        #[ww(index = "total")] Cents,
        #[ww(index = "stage")] Option<Stage>,
        #[ww(unique = "email")] Email,
    );

    let order = Order(Cents(9), Some(Stage::AwaitingPayment), Email("A".into()));
    let stored = [Value::I64(9), text("awaiting_payment"), text("a")];
    assert_eq!(order.named_values(), stored);

    let cluster = Cluster::start().await.unwrap();
    let orders = cluster.client().store::<u8, Order>("shop.orders").unwrap();
    orders.declare().await.unwrap();
    orders.put(1, &order).await.unwrap();
    let by_stage = orders.find_by(Order::BY_STAGE, Stage::AwaitingPayment);
    assert_eq!(by_stage.await.unwrap().len(), 1);
    let by_total = orders.get_by(Order::BY_TOTAL).range(Cents(2)..Cents(10));
    assert_eq!(by_total.fetch().await.unwrap().rows.len(), 1);
    let stages = Stage::Open..=Stage::AwaitingPayment;
    let by_stages = orders.get_by(Order::BY_STAGE).range(stages);
    fails(
        by_stages.fetch().await,
        "does not sort its type as Rust does",
    );
}
