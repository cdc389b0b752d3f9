//! StateStores, against the embedded cluster with all of its awkward options.

mod define;
mod fed;
mod queries;
mod rows;
mod unique;
mod watch;
mod writes;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use whitewater_client::store::Row;
use whitewater_client::{Client, RetryPolicy, Store, WwCodec};
use whitewater_testkit::{Cluster, ClusterBuilder};

const MUTATE: &str = "state_store.mutate";
const LOOKUP: &str = "state_store.lookup";
const FOR_EVER: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, WwCodec)]
struct User {
    #[ww(key)]
    id: String,
    #[ww(unique)]
    email: Option<String>,
    #[ww(index)]
    age: i64,
}

fn user(id: &str, email: Option<&str>, age: i64) -> User {
    User {
        id: id.into(),
        email: email.map(Into::into),
        age,
    }
}

pub fn awkward() -> ClusterBuilder {
    Cluster::builder()
        .store_apply_failures()
        .store_iterate_budget()
        .fragile_range_reads()
}

async fn start<V: WwCodec>(builder: ClusterBuilder) -> (Cluster, Store<String, V>) {
    let cluster = builder.start().await.unwrap();
    let store = handle(&cluster.client());
    store.declare().await.unwrap();
    (cluster, store)
}

fn handle<V: WwCodec>(client: &Client) -> Store<String, V> {
    client.store("shop.rows").unwrap()
}

/// A client for tests in which a deadline is meant to pass.
pub fn impatient(cluster: &Cluster) -> Client {
    let pause = Duration::from_millis(5);
    let policy = RetryPolicy::default()
        .with_deadline(Duration::from_secs(2))
        .with_backoff(pause, 10 * pause);
    cluster.client_builder().retry(policy).build().unwrap()
}

fn keys<V>(rows: &[Row<String, V>]) -> Vec<&str> {
    rows.iter().map(|row| row.key.as_str()).collect()
}

#[track_caller]
pub fn fails<T>(result: whitewater_client::Result<T>, words: &str) -> whitewater_client::Error {
    let Err(error) = result else {
        panic!("no error that says {words:?}")
    };
    assert!(
        format!("{error:?}").contains(words),
        "{error:?} does not say {words:?}"
    );
    error
}

pub fn asks_for_more_than_three(body: &[u8]) -> bool {
    serde_json::from_slice::<serde_json::Value>(body).unwrap()["limit"].as_u64() > Some(3)
}
