use std::collections::BTreeMap;
use std::error::Error as _;
use std::sync::Arc;

use serde_json::json;
use uuid::Uuid;

use super::*;
use crate::RawRecord;

type Fetched = <wire::ReaderTemporaryFetch as crate::runtime::Operation>::Response;

fn read(records: &[String]) -> Result<Vec<wire::Record>> {
    let body = format!(r#"{{"records":[{}],"next_cursor":"z"}}"#, records.join(","));
    let (page, rest): (_, Fetched) = decode(&Reply {
        headers: Default::default(),
        body: body.into(),
        buffers: Default::default(),
    })?;
    assert_eq!(
        (rest.records.len(), rest.next_cursor),
        (0, Some("z".into()))
    );
    let page = Arc::new(page);
    let whole = |index| {
        let raw = RawRecord::new(&page, index);
        let entry = |(name, value): (&str, &[u8])| (name.into(), value.to_vec().into());
        wire::Record::new(
            raw.cursor(),
            raw.message_id(),
            raw.producer_id(),
            raw.sequence(),
            raw.event_time(),
            raw.ingest_time(),
            raw.key_bytes(),
            raw.payload_bytes(),
            BTreeMap::from_iter(raw.metadata().map(entry)),
        )
    };
    Ok((0..page.entries.len()).map(whole).collect())
}

fn random_record(random: &mut fastrand::Rng) -> wire::Record {
    let mut bytes = |most| {
        Base64::from(Vec::from_iter(
            (0..random.usize(..most)).map(|_| random.u8(..)),
        ))
    };
    let (key, payload) = (bytes(20), bytes(200));
    let metadata = ["source", "key_base64"].map(|name| (name.into(), bytes(9)));
    wire::Record::new(
        random.u64(..).to_string(),
        Uuid::from_u128(random.u128(..)),
        Uuid::from_u128(random.u128(..)),
        random.u64(..),
        Timestamp::from_nanos(random.i64(..)),
        Timestamp::from_nanos(random.i64(..)),
        key,
        payload,
        BTreeMap::from_iter(metadata.into_iter().take(random.usize(..3))),
    )
}

const ID: &str = "7c1d0a52-93be-4f60-8a47-5e2b6d9f0001";

fn source(name: &str, id: &str) -> String {
    format!(r#""source":{{"feed_name":"{name}","full_feed_name":"x.{name}","feed_id":"{id}"}}"#)
}

fn fields_of(record: &wire::Record) -> Vec<String> {
    let fields: serde_json::Map<_, _> = serde_json::from_value(json!(record)).unwrap();
    Vec::from_iter(
        fields
            .iter()
            .map(|(name, value)| format!("{name:?}:{value}")),
    )
}

#[test]
fn records_are_whole_in_any_order_of_fields_and_with_escapes() {
    let mut random = fastrand::Rng::with_seed(5);
    let records = Vec::from_iter((0..200).map(|_| random_record(&mut random)));
    let text = |record| {
        let mut fields = fields_of(record);
        fields.push(source(random.choice(["a", "a", "a", "b"]).unwrap(), ID));
        fields.push(r#""new":{"payload_base64":"AA==","records":[]}"#.into());
        random.shuffle(&mut fields);
        let text = format!("{{{}}}", fields.join(" , "));
        match random.bool() {
            true => text.replace('/', "\\/").replace('_', "\\u005f"),
            false => text,
        }
    };
    assert_eq!(
        read(&Vec::from_iter(records.iter().map(text))).unwrap(),
        records
    );
}

#[test]
fn a_malformed_source_is_an_error_wherever_it_comes() {
    let fields = fields_of(&random_record(&mut fastrand::Rng::with_seed(7))).join(",");
    let record = |source: &String| format!("{{{fields},{source}}}");
    let good = source("a", ID);
    let twice = format!("{good},{good}");
    for bad in [
        source("a", &ID.replace("0001", "000g")),
        r#""source":5"#.into(),
        twice,
    ] {
        for sources in [[&bad, &bad, &good], [&good, &good, &bad]] {
            let error = read(&sources.map(record)).unwrap_err();
            assert!(
                error.source().unwrap().to_string().contains("source"),
                "{error:?}"
            );
        }
    }
}

#[test]
fn a_record_never_gets_the_bytes_of_the_one_before() {
    let good = fields_of(&random_record(&mut fastrand::Rng::with_seed(6)));
    for name in ["key_base64", "payload_base64"] {
        let others = good
            .iter()
            .filter(|field| !field.starts_with(&format!("{name:?}")));
        for values in [&[][..], &["null"], &["\"*\""], &["[1]"], &["\"AA==\""; 2]] {
            let own = values.iter().map(|value| format!("{name:?}:{value}"));
            let bad = Vec::from_iter(others.clone().cloned().chain(own));
            let records = [&good, &bad].map(|fields| format!("{{{}}}", fields.join(",")));
            let error = read(&records).unwrap_err();
            assert!(
                error.source().unwrap().to_string().contains(name),
                "{error:?}"
            );
        }
    }
}
