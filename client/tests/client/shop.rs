//! A cluster with one Feed and a Writer, for the tests of what is built on Feeds.

use std::time::Duration;

use whitewater_client::reader::Page;
use whitewater_client::{Client, Cursor, Writer};
use whitewater_testkit::{Cluster, ClusterBuilder};

pub const ORDERS: &str = "shop.orders";

pub struct Shop {
    pub cluster: Cluster,
    pub client: Client,
    pub writer: Writer<String, String>,
}

impl Shop {
    pub async fn open() -> Self {
        Self::on(Cluster::builder()).await
    }

    pub async fn on(builder: ClusterBuilder) -> Self {
        let cluster = builder.start().await.unwrap();
        let client = cluster.client();
        let orders = client.feed::<String, String>(ORDERS).unwrap();
        orders.declare().await.unwrap();
        let writer = orders.writer("till").await.unwrap();
        Self {
            cluster,
            client,
            writer,
        }
    }

    pub async fn put(&self, key: &str, payload: &str) -> Cursor {
        let receipt = self
            .writer
            .append((&key.to_owned(), &payload.to_owned()))
            .await;
        receipt.unwrap().cursor().unwrap()
    }

    /// Appends one record for each payload, which is also its key.
    pub async fn put_each(&self, payloads: &[&str]) {
        for payload in payloads {
            self.put(payload, payload).await;
        }
    }

    pub async fn declare_feed(&self, name: &str) {
        self.client.admin().feed(name).declare().await.unwrap();
    }
}

pub fn payloads(page: &Page<String, String>) -> Vec<String> {
    page.records().map(|record| record.unwrap().value).collect()
}

/// Asks until there is an answer, for what the server does in the background.
pub async fn eventually<T>(mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let asking = async {
        loop {
            match ask().await {
                Some(answer) => return answer,
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(60), asking)
        .await
        .expect("no answer in a minute")
}
