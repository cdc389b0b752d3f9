//! A Feed of text on an embedded cluster, for the tests of writing and reading.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use whitewater_client::{Client, ClientBuilder, Feed, RetryPolicy, Writer, wire};
use whitewater_testkit::{Cluster, ClusterBuilder, Fault, InjectedFault};

pub const FEED: &str = "shop.orders";
pub const APPEND: &str = "writer.append_batch";
pub const FETCH: &str = "reader.fetch";
pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const MINUTE: Duration = Duration::from_secs(60);

/// A record is named by its payload, whose first letter is its key.
pub struct Fixture {
    pub cluster: Cluster,
    pub feed: Feed<String, String>,
}

impl Fixture {
    pub async fn start() -> Self {
        Self::on(Cluster::builder()).await
    }

    pub async fn on(builder: ClusterBuilder) -> Self {
        let cluster = builder.start().await.unwrap();
        let feed = quick(cluster.client_builder()).feed(FEED).unwrap();
        feed.declare().await.unwrap();
        Self { cluster, feed }
    }

    pub fn inject(&self, fault: Fault) -> InjectedFault {
        self.cluster.inject(fault).unwrap()
    }

    pub async fn write(&self, records: impl IntoIterator<Item = impl AsRef<str>>) {
        let writer = self
            .feed
            .writer("fixture")
            .shared_session()
            .in_flight(1)
            .await
            .unwrap();
        for record in records {
            drop(enqueue(&writer, record.as_ref()).await);
        }
        writer.close(MINUTE).await.unwrap();
    }

    /// Writes records of four keys in turn, and returns them.
    pub async fn write_numbered(&self, count: usize) -> Vec<String> {
        let records: Vec<_> = (0..count)
            .map(|n| format!("{}{n}", ["a", "b", "c", "d"][n % 4]))
            .collect();
        self.write(&records).await;
        records
    }

    pub async fn wcl(&self, script: &str) {
        self.feed
            .client()
            .call(&wire::AdminWcl::new(script))
            .await
            .unwrap();
    }

    pub fn stored(&self) -> Vec<String> {
        let records = self.cluster.records(FEED).unwrap();
        records
            .iter()
            .map(|record| String::from_utf8(record.payload.to_vec()).unwrap())
            .collect()
    }

    pub fn acknowledged(&self, reader: &str) -> u64 {
        self.cluster
            .acknowledged(&format!("{FEED}.{reader}"))
            .unwrap()
    }
}

pub fn quick(builder: ClientBuilder) -> Client {
    builder
        .retry(RetryPolicy::default().with_backoff(MILLISECOND, 10 * MILLISECOND))
        .build()
        .unwrap()
}

pub async fn enqueue(
    writer: &Writer<String, String>,
    record: &str,
) -> whitewater_client::writer::PendingReceipt {
    writer
        .enqueue((&record[..1].to_owned(), &record.to_owned()))
        .await
        .unwrap()
}

pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(2 * MILLISECOND).await;
        }
    };
    assert!(
        tokio::time::timeout(MINUTE, wait).await.is_ok(),
        "never happened: {what}"
    );
}

/// A list that handlers and callbacks add to.
#[derive(Clone)]
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, item: T) {
        self.0.lock().push(item);
    }

    pub fn get(&self) -> Vec<T> {
        self.0.lock().clone()
    }

    pub fn len(&self) -> usize {
        self.0.lock().len()
    }
}

pub fn of_key(records: &[String], key: char) -> Vec<&String> {
    records
        .iter()
        .filter(|record| record.starts_with(key))
        .collect()
}

pub fn assert_same_per_key(seen: &[String], written: &[String]) {
    for key in "abcd".chars() {
        assert_eq!(of_key(seen, key), of_key(written, key), "key {key}");
    }
}
