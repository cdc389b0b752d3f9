//! Clusters, handles, and clients that can be killed.

use std::time::Duration;

use futures_util::{TryStreamExt, stream::BoxStream};
use tokio::sync::oneshot;
use whitewater_client::{Client, ClientBuilder, Error, Result, RetryPolicy, Store, WwCodec, wire};
use whitewater_kv::Kv;
use whitewater_testkit::{Cluster, ClusterBuilder, Fault};

pub const MUTATE: &str = "state_store.mutate";
pub const LOOKUP: &str = "state_store.lookup";
pub const GET_BY: &str = "state_store.get_by";
pub const ITERATE: &str = "state_store.iterate";
pub const FOREVER: Duration = Duration::from_secs(3600);
/// Short, so that a few commits are enough to turn the ring.
pub const LOG_LENGTH: u16 = 4;

pub fn awkward() -> ClusterBuilder {
    Cluster::builder()
        .store_apply_failures()
        .store_iterate_budget()
        .fragile_range_reads()
}

/// A cluster with a lagging replica, that loses, cuts, delays and refuses requests at random.
pub async fn faulty_cluster(builder: ClusterBuilder) -> Cluster {
    let cluster = builder
        .lagging_replica(2, Duration::from_millis(300))
        .start()
        .await
        .unwrap();
    let faults = [
        Fault::lose_request(),
        Fault::lose_reply(),
        Fault::cut_body(),
        Fault::delay_request(Duration::from_millis(30)),
        Fault::status(503, r#"{"error":"busy","code":"state_store.no_quorum"}"#),
        Fault::status_after_commit(
            503,
            r#"{"error":"unknown","code":"state_store.ambiguous_commit"}"#,
        ),
    ];
    for (seed, fault) in (0..).zip(faults) {
        cluster
            .inject(
                fault
                    .on(MUTATE)
                    .on(LOOKUP)
                    .on(GET_BY)
                    .on(ITERATE)
                    .probability(0.01, seed),
            )
            .unwrap();
    }
    cluster
}

/// The key of one of the crate's own rows.
pub fn own_key(name: &str) -> Vec<u8> {
    [&[0xFF; 17], name.as_bytes()].concat()
}

/// Whether a lookup is for the marker, as those are that ask how far a replica has got.
pub fn is_probe(body: &[u8]) -> bool {
    let lookup: wire::StateStoreLookup = serde_json::from_slice(body).unwrap();
    lookup.key_base64.0 == own_key("")
}

pub fn store<V: WwCodec>(client: &Client) -> Store<String, V> {
    client.store("app.state").unwrap()
}

pub async fn open<V: WwCodec>(client: &Client) -> Kv<String, V> {
    Kv::builder(store(client))
        .log_length(LOG_LENGTH)
        .open()
        .await
        .unwrap()
}

pub async fn start<V: WwCodec>() -> (Cluster, Kv<String, V>) {
    let cluster = awkward().start().await.unwrap();
    let kv = open(&cluster.client()).await;
    (cluster, kv)
}

pub fn with_deadline(builder: ClientBuilder, seconds: u64) -> Client {
    builder
        .retry(RetryPolicy::default().with_deadline(Duration::from_secs(seconds)))
        .build()
        .unwrap()
}

/// Commits enough to move earlier commits of a few keys out of the log, and into data rows.
pub async fn turn_the_ring<V: Send + 'static>(kv: &Kv<String, V>) {
    for _ in 0..=LOG_LENGTH {
        kv.delete_counter("filler").await.unwrap();
    }
}

pub async fn all<T>(rows: BoxStream<'static, Result<T>>) -> Vec<T> {
    rows.try_collect().await.unwrap()
}

#[track_caller]
pub fn fails<T>(result: Result<T>, words: &str) -> Error {
    let Err(error) = result else {
        panic!("no error that says {words:?}")
    };
    assert!(
        format!("{error:?}").contains(words),
        "{error:?} does not say {words:?}"
    );
    error
}

/// Runs `work` as a process would, with a client and a runtime of its own, until it ends or `death`
/// comes. Dying stops its background tasks too. Returns whether it ended by itself.
pub async fn process<Work: Future<Output = ()>>(
    cluster: &Cluster,
    death: impl Future<Output = ()>,
    work: impl FnOnce(Client) -> Work + Send + 'static,
) -> bool {
    let builder = cluster.client_builder();
    let (kill, killed) = oneshot::channel::<()>();
    let mut thread = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        runtime.block_on(async {
            tokio::select! {
                () = work(with_deadline(builder, 300)) => true,
                _ = killed => false,
            }
        })
    });
    tokio::select! {
        ended = &mut thread => return ended.unwrap(),
        () = death => drop(kill),
    }
    thread.await.unwrap()
}

/// Keeps eight processes running `work` until each has ended by itself, killing them at random.
/// `work` calls its last argument after each step, and a kill comes a moment after some of those.
pub async fn run_eight_crashing_clients<Work: Future<Output = ()>>(
    cluster: &Cluster,
    steps_per_life: std::ops::Range<u32>,
    work: impl Fn(usize, Client, Box<dyn Fn() + Send + Sync>) -> Work + Clone + Send + 'static,
) {
    let lives = (0..8).map(async |id| {
        let (mut dice, mut deaths) = (fastrand::Rng::with_seed(id as u64), 0);
        loop {
            let (step, mut steps) = tokio::sync::watch::channel(0);
            let (life, last_moment) = (dice.u32(steps_per_life.clone()), dice.u64(0..8));
            let death = async {
                if steps.wait_for(|steps| *steps >= life).await.is_err() {
                    std::future::pending::<()>().await;
                }
                tokio::time::sleep(Duration::from_millis(last_moment)).await;
            };
            let work = work.clone();
            let stepped = Box::new(move || step.send_modify(|steps| *steps += 1));
            if process(cluster, death, move |client| work(id, client, stepped)).await {
                return deaths;
            }
            deaths += 1;
        }
    });
    let deaths: u32 = futures_util::future::join_all(lives).await.iter().sum();
    assert!(deaths > 0, "no client was killed");
}
