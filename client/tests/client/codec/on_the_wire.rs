//! What another program sees of a typed record.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use whitewater_client::WwCodec;
use whitewater_testkit::Cluster;

#[derive(Serialize, Deserialize, WwCodec)]
struct Order {
    #[ww(key)]
    id: String,
    #[ww(metadata)]
    customer: u32,
    #[ww(event_time = "seconds")]
    placed: u32,
}

#[tokio::test]
async fn default_codecs_give_utf8_and_json_over_plain_http() {
    let cluster = Cluster::start().await.unwrap();
    let orders = cluster
        .client()
        .feed::<String, Order>("shop.orders")
        .unwrap();
    orders.declare().await.unwrap();
    let order = Order {
        id: "né.1".to_owned(),
        customer: 7,
        placed: 5,
    };
    let writer = orders.writer("ingest").await.unwrap();
    writer.append(&order).await.unwrap();

    let url = format!(
        "{}/v1/feeds/records?feed=shop.orders",
        cluster.endpoints()[0]
    );
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let reply = http
        .get(url)
        .bearer_auth(cluster.api_key())
        .send()
        .await
        .unwrap();
    let page: Value = serde_json::from_slice(&reply.bytes().await.unwrap()).unwrap();
    let text = |field: &Value| {
        String::from_utf8(BASE64_STANDARD.decode(field.as_str().unwrap()).unwrap()).unwrap()
    };
    let record = &page[0];
    assert_eq!(text(&record["key_base64"]), "né.1");
    assert_eq!(
        text(&record["payload_base64"]),
        r#"{"id":"né.1","customer":7,"placed":5}"#
    );
    assert_eq!(text(&record["metadata_base64"]["customer"]), "7");
    assert_eq!(record["event_time_ns"], "5000000000");
}
