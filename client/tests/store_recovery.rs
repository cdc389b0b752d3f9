//! A store outlives the death of a process that was writing to it.

use std::process::{Command, Stdio};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use serde_json::json;
use whitewater_client::store::Change;
use whitewater_client::{Client, RetryPolicy, Store, Uuid, wire};
use whitewater_testkit::{Cluster, ClusterBuilder, Fault, Limits};

const STORE: &str = "shop.rows";
const LOG: &str = "shop.wwrecovery.rows";
const MUTATE: &str = "state_store.mutate";
/// Set in a copy of this test program that plays the other process.
const CHILD: &str = "WHITEWATER_TEST_CHILD";

fn handle(client: &Client) -> Store<String, u32> {
    client.store(STORE).unwrap()
}

async fn start(builder: ClusterBuilder) -> (Cluster, Store<String, u32>) {
    let cluster = builder
        .abandoned_store_writes_stick()
        .start()
        .await
        .unwrap();
    let store = handle(&cluster.client());
    store.declare().await.unwrap();
    (cluster, store)
}

async fn wcl(cluster: &Cluster, script: &str) -> wire::ControlExecution {
    cluster
        .client()
        .call(&wire::AdminWcl::new(script))
        .await
        .unwrap()
}

/// Issues a key that is its own name.
async fn issue_key(cluster: &Cluster, key: &str, actions: &str, namespace: &str) {
    let digest = blake3::hash(key.as_bytes());
    let grant =
        format!("CREATE ROLE {key}; GRANT {actions} ON NAMESPACE {namespace} TO ROLE {key}");
    wcl(
        cluster,
        &format!("{grant}; ISSUE API KEY {key} ROLE {key} DIGEST {digest}"),
    )
    .await;
}

fn child(cluster: &Cluster, test: &str, api_key: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", test, "--nocapture"])
        .env(CHILD, "1")
        .stdout(Stdio::null());
    command
        .env("WHITEWATER_ENDPOINTS", cluster.endpoints().join(","))
        .env("WHITEWATER_API_KEY", api_key);
    command
}

/// Has another client send a put, which `fault` strikes, and then stops its runtime.
async fn die_during_put(cluster: &Cluster, fault: Fault, id: Option<Uuid>, value: u32) {
    let struck = cluster.inject(fault.on(MUTATE).once()).unwrap();
    let store = handle(&cluster.client());
    let run = move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        runtime.unwrap().block_on(async {
            let write = id.into_iter().fold(store.write(), |write, id| write.id(id));
            tokio::select! {
                result = write.put("k", &value) => panic!("{result:?}"),
                // The reply is held back, so nothing is resent.
                () = struck.wait_for_hits(1) => {}
            }
        });
    };
    let held = cluster
        .inject(Fault::delay_reply(Duration::MAX).on(MUTATE))
        .unwrap();
    tokio::task::spawn_blocking(run).await.unwrap();
    held.clear();
}

/// The values put at `k`, in the journal's order, up to the first put of another key.
async fn history(store: &Store<String, u32>) -> Vec<u32> {
    let (mut changes, mut values) = (store.watch_after(">", 0).await.unwrap(), Vec::new());
    store.put("end", &0).await.unwrap();
    while let Change::Put(row) = changes.next().await.unwrap().unwrap()
        && row.key == "k"
    {
        values.push(row.value);
    }
    values
}

#[tokio::test]
async fn the_store_takes_writes_after_each_of_ten_kills() {
    if std::env::var_os(CHILD).is_some() {
        let store = handle(&Client::from_env().unwrap());
        loop {
            store.put("k", &0).await.unwrap();
        }
    }
    let round = async |round: u64| {
        let builder = Cluster::builder()
            .worst_case()
            .store_write_time(Duration::from_millis(20));
        let (cluster, store) = start(builder).await;
        let writes = cluster
            .inject(Fault::delay_reply(Duration::ZERO).on(MUTATE))
            .unwrap();
        let mut writer = child(
            &cluster,
            "the_store_takes_writes_after_each_of_ten_kills",
            cluster.api_key(),
        )
        .spawn()
        .unwrap();
        writes.wait_for_hits(3).await;
        tokio::time::sleep(Duration::from_millis(2 * round)).await;
        writer.kill().unwrap();
        writer.wait().unwrap();

        store.put("k", &1).await.unwrap();
        let values = history(&store).await;
        assert_eq!(
            values.iter().position(|value| *value == 1),
            Some(values.len() - 1)
        );
        cluster.request_count("reader.temporary_fetch").unwrap() > 0
    };
    let recovered = futures_util::future::join_all((0..10).map(round)).await;
    let blocked = recovered.iter().filter(|recovered| **recovered).count();
    println!("{blocked} of 10 kills left a write half done");
    assert!(blocked > 0);
}

#[tokio::test]
async fn only_the_half_done_write_lands_and_not_one_that_was_refused_or_lost() {
    // A page holds about 30 saved writes: fewer than the log has, and more than a first read.
    let limits = Limits {
        max_committed_read_bytes: 9500,
        ..Limits::default()
    };
    let (cluster, store) = start(Cluster::builder().limits(limits)).await;
    let earlier = handle(&cluster.client());
    for _ in 0..20 {
        earlier.barrier().await.unwrap();
    }
    handle(&cluster.client()).put("k", &1).await.unwrap();
    die_during_put(&cluster, Fault::lose_request(), None, 2).await;
    die_during_put(&cluster, Fault::commit_half(), None, 3).await;
    // These are newer in the log, so they are tested first, while the slot is still taken.
    let unused = Uuid::new_v4();
    die_during_put(&cluster, Fault::lose_request(), Some(unused), 4).await;
    let refuser = handle(&cluster.client());
    for _ in 0..20 {
        cluster
            .inject(Fault::status(400, "no").on(MUTATE).once())
            .unwrap();
        assert!(refuser.put("k", &5).await.unwrap_err().is_refused());
    }

    // Two clients recover at once.
    let rival = handle(&cluster.client());
    tokio::try_join!(store.put("k", &6), rival.put("k", &6)).unwrap();
    store.write().id(unused).put("k", &7).await.unwrap();
    assert_eq!(history(&store).await, [1, 3, 6, 6, 7]);
}

#[tokio::test]
async fn a_rival_for_the_same_id_finishes_the_write_that_took_it() {
    let (cluster, _) = start(Cluster::builder()).await;
    issue_key(&cluster, "app", "READ, WRITE", "shop.*").await;
    let store = handle(&cluster.client_builder().api_key("app").build().unwrap());
    let id = Uuid::new_v4();
    die_during_put(&cluster, Fault::commit_half(), Some(id), 1).await;
    die_during_put(&cluster, Fault::lose_request(), Some(id), 2).await;
    let mut tries = store.client().retry_policy().start();
    while store.find("k").await.unwrap().is_none() {
        assert!(
            store
                .write()
                .id(id)
                .put("k", &3)
                .await
                .unwrap_err()
                .is_conflict()
        );
        assert!(tries.wait().await, "the store is still blocked");
    }
    assert_eq!(history(&store).await, [1]);
}

#[tokio::test]
async fn a_store_that_cannot_be_freed_says_why_and_lets_nothing_land() {
    let blocked = async |builder, why: &str| {
        let (cluster, store) = start(builder).await;
        die_during_put(&cluster, Fault::lose_request(), None, 1).await;
        cluster
            .inject(Fault::commit_half().on(MUTATE).once())
            .unwrap();
        let unsaved = wire::StateStoreMutate::new(
            store.name().clone(),
            wire::StoreOpDeleteRow::new(b"k".to_vec()),
        );
        store
            .client()
            .request(&unsaved)
            .once()
            .send()
            .await
            .unwrap_err();

        // Even an older server says this of a probe when the store's owner is out of reach.
        let no_quorum = json!({"error": "no quorum", "code": "state_store.no_quorum"});
        let probes = Fault::status(503, no_quorum.to_string()).when(|body| body.len() > 80_000);
        cluster.inject(probes.once()).unwrap();
        let lost_write = Fault::delay_reply(Duration::ZERO)
            .on(MUTATE)
            .containing(r#""MQ==""#);
        let resends = cluster.inject(lost_write).unwrap();

        let policy = RetryPolicy::default().with_deadline(Duration::from_secs(4));
        let impatient = cluster.client_builder().retry(policy).build().unwrap();
        let error = handle(&impatient).put("k", &2).await.unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
        assert_eq!(resends.hits(), 0);
        assert_eq!(store.get("k").await.unwrap().freshness.committed, 0);
    };
    tokio::join!(
        blocked(Cluster::builder(), "no saved write frees it"),
        blocked(Cluster::builder().store_rivals_conflict(), "too old"),
    );
}

#[tokio::test]
async fn writes_are_saved_in_version_1_where_no_subscription_of_the_domain_reads() {
    let (cluster, store) = start(Cluster::builder()).await;
    let write = |id| store.write().id(Uuid::from_u128(id));
    write(1).put("k", &7).await.unwrap();
    write(2).accumulate([("k", 1, -5)]).await.unwrap();
    write(3).clear().await.unwrap();
    let saved = cluster.records(LOG).unwrap();
    assert_eq!(
        Vec::from_iter(
            saved
                .iter()
                .map(|record| str::from_utf8(&record.payload).unwrap())
        ),
        [
            r#"{"version":1,"write":{"mutate":{"store":"shop.rows","mutation_id":"00000000-0000-0000-0000-000000000001","op":{"kind":"put_row","key_base64":"aw==","payload_base64":"Nw==","named":[]}}}}"#,
            r#"{"version":1,"write":{"replay":{"store":"shop.rows","mutation_id":"00000000-0000-0000-0000-000000000002","op":{"kind":"accumulate_rows","entries":[{"key":[107],"count_delta":1,"sum_delta":-5,"named":[]}]}}}}"#,
            r#"{"version":1,"write":{"clear":{"store":"shop.rows","mutation_id":"00000000-0000-0000-0000-000000000003"}}}"#,
        ]
    );
    let described = wcl(
        &cluster,
        "CREATE SUBSCRIPTION shop.all FROM DOMAIN shop; DESCRIBE SUBSCRIPTION shop.all",
    )
    .await;
    assert_eq!(
        json!(described)["results"][1]["data"]["member_feeds"],
        json!([])
    );
}

#[tokio::test]
async fn a_misspelt_store_gets_no_log_and_an_unsaved_write_is_not_sent() {
    let (cluster, _) = start(Cluster::builder().catalog_wait(Duration::ZERO)).await;
    let policy = RetryPolicy::default().with_deadline(Duration::from_secs(2));
    let client = cluster.client_builder().retry(policy).build().unwrap();
    client
        .store::<String, u32>("shop.rose")
        .unwrap()
        .put("k", &1)
        .await
        .unwrap_err();
    assert!(cluster.records("shop.wwrecovery.rose").is_err());

    let sent = cluster.request_count(MUTATE).unwrap();
    cluster
        .inject(Fault::lose_reply().on("feed.append"))
        .unwrap();
    assert!(
        !handle(&client)
            .put("k", &1)
            .await
            .unwrap_err()
            .is_ambiguous()
    );
    assert_eq!(cluster.request_count(MUTATE).unwrap(), sent);
}

/// Runs a test's other process to its end, and returns its stderr.
async fn stderr_of(mut child: Command) -> String {
    let output = tokio::task::spawn_blocking(move || child.output())
        .await
        .unwrap()
        .unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    stderr
}

#[tokio::test]
async fn a_key_that_may_not_save_still_writes_and_is_told_the_risk_once() {
    if std::env::var_os(CHILD).is_some() {
        let store = handle(&Client::from_env().unwrap());
        for value in 0..3 {
            store.put("k", &value).await.unwrap();
        }
        return;
    }
    let (cluster, store) = start(Cluster::builder()).await;
    store.barrier().await.unwrap();
    for (key, namespace, warnings, saved) in [("narrow", STORE, 1, 1), ("wide", "shop.*", 0, 4)] {
        issue_key(&cluster, key, "WRITE", namespace).await;
        let stderr = stderr_of(child(
            &cluster,
            "a_key_that_may_not_save_still_writes_and_is_told_the_risk_once",
            key,
        ))
        .await;
        assert_eq!(
            stderr.matches("may block the store").count(),
            warnings,
            "{stderr}"
        );
        assert_eq!(
            stderr
                .matches(&format!("`read`, on the Feed {LOG}"))
                .count(),
            warnings
        );
        assert_eq!(cluster.records(LOG).unwrap().len(), saved);
        assert_eq!(store.find("k").await.unwrap(), Some(2));
    }
}

#[tokio::test]
async fn a_failure_that_no_caller_receives_is_reported() {
    if std::env::var_os(CHILD).is_some() {
        let store = handle(&Client::from_env().unwrap());
        assert!(store.put("refused", &1).now_or_never().is_none());
        assert!(store.flush().await.unwrap_err().is_refused());
        store.flush().await.unwrap();
        for value in 0..5 {
            assert!(store.put("cut off", &value).now_or_never().is_none());
        }
        return;
    }
    let (cluster, _) = start(Cluster::builder()).await;
    cluster
        .inject(Fault::status(400, "out of order").on(MUTATE).once())
        .unwrap();
    let stderr = stderr_of(child(
        &cluster,
        "a_failure_that_no_caller_receives_is_reported",
        cluster.api_key(),
    ))
    .await;
    for words in [
        "out of order",
        "5 writes to shop.rows failed",
        "before the write was sent",
    ] {
        assert!(stderr.contains(words), "{words:?} is not in {stderr}");
    }
}

#[tokio::test]
async fn a_log_that_was_left_without_a_size_bound_gets_one() {
    let (cluster, store) = start(Cluster::builder()).await;
    store.barrier().await.unwrap();
    wcl(&cluster, &format!("DROP HISTORY POLICY ON FEED {LOG}")).await;
    handle(&cluster.client()).barrier().await.unwrap();
    let described = json!(wcl(&cluster, &format!("DESCRIBE FEED {LOG}")).await);
    assert_eq!(
        described["results"][0]["data"]["history_policy"]["max_retained_bytes"],
        512 << 20
    );
}
