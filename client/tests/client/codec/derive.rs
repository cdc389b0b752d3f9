//! What derived types do. The derive's own crate pins its compile errors.

use std::marker::PhantomData;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use whitewater_client::codec::{Base64, Inferred, Json, KeyFilter, Ordered, Utf8};
use whitewater_client::codec::{Codecs, NamedKeyDef};
use whitewater_client::runtime::Timestamp;
use whitewater_client::{Keyed, NamedKey, Value, WwCodec};

use super::{encode, golden};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, WwCodec)]
#[serde(rename_all = "camelCase")]
struct Order {
    #[ww(key)]
    #[serde(rename = "ID")]
    id: String,
    #[ww(index, metadata = "customer-id")]
    customer_id: u32,
    #[ww(unique = "code", metadata)]
    coupon: Option<String>,
    #[ww(event_time = "millis")]
    placed: i64,
    #[ww(index)]
    r#type: bool,
}

fn order() -> Order {
    Order {
        id: "o1".to_owned(),
        customer_id: 7,
        coupon: None,
        placed: 3,
        r#type: true,
    }
}

fn metadata(value: &impl WwCodec) -> Vec<String> {
    let mut entries = Vec::new();
    let mut put =
        |name: &str, value: &[u8]| entries.push(format!("{name}={}", value.escape_ascii()));
    value.metadata(&mut put).unwrap();
    entries
}

fn nanos(value: &impl WwCodec) -> Option<i64> {
    value.event_time().unwrap().map(Timestamp::as_nanos)
}

#[test]
fn the_payload_is_serde_json_and_names_stay_those_of_the_fields() {
    let json = r#"{"ID":"o1","customerId":7,"coupon":null,"placed":3,"type":true}"#;
    golden(&Inferred, order(), json);
    assert_eq!(*order().key(), "o1");
    assert_eq!(nanos(&order()), Some(3_000_000));
    let names = [("customer_id", false), ("code", true), ("type", false)];
    assert_eq!(
        Order::NAMED_KEYS,
        names.map(|(name, unique)| NamedKeyDef::new(name, unique))
    );
}

#[test]
fn none_writes_no_metadata_and_claims_no_key() {
    let mut order = order();
    assert_eq!(metadata(&order), ["customer-id=7"]);
    assert_eq!(
        order.named_values(),
        [Value::I64(7), Value::Null, Value::Bool(true)]
    );
    order.coupon = Some("x".to_owned());
    assert_eq!(metadata(&order), ["customer-id=7", "coupon=x"]);
    assert_eq!(order.named_values()[1], Value::Text("x".to_owned()));
    let by_code: NamedKey<Order, String> = Order::BY_CODE;
    assert_eq!(by_code.def(), NamedKeyDef::new("code", true));
}

#[test]
fn rebinding_keeps_the_declarations() {
    let codecs = Codecs::<String, Order>::inferred()
        .with_key_codec::<u8>(Ordered)
        .with_value_codec(Json.then(Base64::Value));
    assert_eq!(codecs.named_keys(), Order::NAMED_KEYS);
    assert_eq!(codecs.named_values(&order()), order().named_values());
    assert_eq!(
        codecs.event_time(&order()).unwrap(),
        order().event_time().unwrap()
    );
    assert_eq!(Codecs::<_, Order>::new(Utf8, Json).named_keys(), []);
}

#[derive(Debug, PartialEq, Serialize, Deserialize, WwCodec)]
#[serde(tag = "kind")]
enum Event {
    Opened {
        #[ww(key)]
        region: String,
        #[ww(key)]
        account: u64,
        #[ww(unique, metadata)]
        email: String,
        #[ww(event_time)]
        at: Timestamp,
    },
    Closed {
        #[ww(index)]
        reason: String,
        #[ww(key)]
        region: String,
        #[ww(key)]
        account: u64,
        #[ww(unique)]
        email: Option<String>,
    },
}

#[test]
fn variants_share_a_composite_key_and_named_keys() {
    let text = |text: &str| Value::Text(text.to_owned());
    let opened = Event::Opened {
        region: "eu".into(),
        account: 42,
        email: "a@b".into(),
        at: Timestamp::from_nanos(-9),
    };
    let closed = Event::Closed {
        reason: "moved".into(),
        region: "eu".into(),
        account: 42,
        email: None,
    };
    assert_eq!(encode(&Inferred, &*opened.key()), b"eu.42");
    assert_eq!(opened.key(), closed.key());
    assert_eq!((nanos(&opened), nanos(&closed)), (Some(-9), None));
    assert_eq!(
        (metadata(&opened), metadata(&closed)),
        (vec!["email=a@b".into()], vec![])
    );
    assert_eq!(opened.named_values(), [text("a@b"), Value::Null]);
    assert_eq!(closed.named_values(), [Value::Null, text("moved")]);
}

#[test]
fn an_event_time_out_of_range_is_an_error() {
    #[derive(Serialize, Deserialize, WwCodec)]
    struct At(#[ww(event_time)] Option<SystemTime>);

    let after = |seconds| At(Some(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)));
    assert_eq!(
        (nanos(&after(2)), nanos(&At(None))),
        (Some(2_000_000_000), None)
    );
    let nanos_as_millis = Order {
        placed: 1_700_000_000_000_000_000,
        ..order()
    };
    for outcome in [
        after(10_000_000_000).event_time(),
        nanos_as_millis.event_time(),
    ] {
        assert!(outcome.unwrap_err().to_string().contains("1677 to 2262"));
    }
}

#[test]
fn a_transparent_struct_is_what_it_wraps() {
    #[derive(Debug, PartialEq, WwCodec)]
    #[ww(transparent)]
    struct Wrapper<T>(T);

    golden(&Inferred, Wrapper("a.b".to_owned()), "a.b");
    assert!(
        KeyFilter::new::<Wrapper<String>>("a.*", &Inferred)
            .unwrap()
            .matches(b"a.b")
    );
    assert!(KeyFilter::new::<Wrapper<Order>>("a.*", &Inferred).is_err());
    let wrapped = Wrapper(order());
    assert_eq!(Wrapper::<Order>::NAMED_KEYS, Order::NAMED_KEYS);
    assert_eq!(wrapped.named_values(), order().named_values());
    assert_eq!(
        (nanos(&wrapped), metadata(&wrapped)),
        (nanos(&order()), metadata(&order()))
    );
}

#[test]
fn with_takes_any_codec() {
    #[derive(Debug, PartialEq, Serialize, Deserialize, WwCodec)]
    #[ww(with = Json.then(Base64::Value), bound = "T: Serialize + serde::de::DeserializeOwned")]
    struct Packed<T>(#[ww(key)] T);

    golden(&Inferred, Packed(1_u8), "MQ");
    assert_eq!(*Packed(1_u8).key(), 1);
}

#[test]
fn parameters_get_no_needless_bounds() {
    trait Entity {
        type Id;
    }
    /// Implements nothing else, not even `Send`.
    struct Opaque(PhantomData<*const ()>);
    impl Entity for Opaque {
        type Id = u32;
    }

    #[derive(Serialize, Deserialize, WwCodec)]
    struct Reference<'a, E: Entity, const N: usize = 1>
    where
        E::Id: Copy,
    {
        #[ww(key, index, metadata)]
        id: E::Id,
        note: std::borrow::Cow<'a, str>,
        #[serde(skip)]
        entity: PhantomData<fn() -> E>,
    }

    let stored = r#"{"id":5,"note":""}"#;
    let reference = Reference::<Opaque>::decode(stored.into()).unwrap();
    assert_eq!(encode(&Inferred, &reference), stored.as_bytes());
    assert_eq!(
        (*reference.key(), reference.named_values()),
        (5, vec![Value::I64(5)])
    );
}

#[test]
fn types_from_a_macro_are_understood() {
    macro_rules! record {
        ($name:ident, $field:ident: $ty:ty) => {
            #[derive(Serialize, Deserialize, WwCodec)]
            struct $name {
                #[ww(key, unique, metadata)]
                $field: $ty,
            }
        };
    }
    record!(Tag, label: Option<String>);

    let by_label: NamedKey<Tag, String> = Tag::BY_LABEL;
    assert_eq!(by_label.name(), "label");
    assert_eq!(Tag { label: None }.named_values(), [Value::Null]);
}
