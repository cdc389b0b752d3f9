//! Keys in the forms that callers hold them, and that other programs write them.

use serde::{Deserialize, Serialize};
use whitewater_client::codec::{Codec, Codecs, Inferred, Json, KeyOrder, Ordered};
use whitewater_client::{Append, Bytes, Record, Timestamp, Uuid, WwCodec};

use crate::shop::Shop;

#[derive(Debug, PartialEq, Serialize, Deserialize, WwCodec)]
struct Order {
    #[ww(key)]
    id: u32,
    #[ww(event_time = "seconds", metadata)]
    placed: i64,
}

#[test]
fn a_record_is_made_with_no_cluster() {
    let order = Order { id: 7, placed: 2 };
    let append = Append::of(&order).metadata("a", "1").metadata("a", "2");
    let record = Record::new(append).unwrap();
    assert_eq!((record.key, &record.value), (7, &order));
    assert_eq!(record.raw.payload(), br#"{"id":7,"placed":2}"#);
    assert_eq!(
        record.raw.event_time(),
        Timestamp::from_nanos(2_000_000_000)
    );
    let metadata: Vec<_> = record.raw.metadata().collect();
    assert_eq!(metadata, [("a", &b"2"[..]), ("placed", b"2")]);
    let again = Record::<u32, Order>::new((7, &order)).unwrap();
    assert_ne!(record.raw.cursor(), again.raw.cursor());
}

#[tokio::test]
async fn a_writer_takes_a_borrowed_or_owned_key() {
    let (shop, value) = (Shop::open().await, String::new());
    shop.writer.append(("a", &value)).await.unwrap();
    shop.writer.append(("b".to_owned(), &value)).await.unwrap();
    let raw = shop.writer.with_codecs(Codecs::<Bytes, String>::inferred());
    raw.append(("c", &value)).await.unwrap();
    let stored = shop.cluster.records("shop.orders").unwrap();
    let keys: Vec<_> = stored.iter().map(|record| &*record.key).collect();
    assert_eq!(keys, [b"a", b"b", b"c"]);
}

#[test]
fn an_error_about_a_keys_quotes_names_the_codec_to_use() {
    #[derive(Debug, Serialize, Deserialize, WwCodec)]
    struct JsonId(String);

    fn error<K: WwCodec + std::fmt::Debug>(key: &str) -> String {
        let raw = Record::<String, u8>::new((key, &0)).unwrap().raw;
        raw.decode(&Codecs::<K, u8>::inferred())
            .unwrap_err()
            .reason()
    }
    assert!(error::<Uuid>(&format!("\"{}\"", Uuid::nil())).contains("with_key_codec(Json)"));
    assert!(error::<JsonId>("u1").contains("#[ww(transparent)]"));
    assert!(!error::<Uuid>("u1").contains("quotes"));
}

#[test]
fn a_codec_says_how_its_keys_sort() {
    #[derive(WwCodec)]
    #[ww(transparent)]
    struct Seat((String, u8));

    let parts = KeyOrder::Tuple(vec![KeyOrder::Bytes, KeyOrder::Decimal]);
    assert_eq!(Codec::<Seat>::key_order(&Inferred), Some(parts));
    assert_eq!(Codec::<u8>::key_order(&Ordered), Some(KeyOrder::Bytes));
    assert_eq!(Codec::<(u8, f32)>::key_order(&Inferred), None);
    assert_eq!(Codec::<u8>::key_order(&Json), None);
}
