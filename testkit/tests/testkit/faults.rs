//! Scripted faults, request counts and observation.

use std::time::Duration;

use serde_json::json;
use whitewater_testkit::{Cluster, ClusterError, Fate, Fault};

use crate::raw::{APPEND, FEED, Http, b64, record, shop};

/// Which of `count` health checks on node 1 get a scripted 500, counting from 1.
async fn struck(cluster: &Cluster, fault: Fault, count: u64) -> Vec<u64> {
    let fault = cluster.inject(fault).unwrap();
    let mut struck = Vec::new();
    for nth in 1..=count {
        if Http::to(cluster, 1).get("/health").await.status == 500 {
            struck.push(nth);
        }
    }
    assert_eq!(fault.hits(), struck.len() as u64);
    fault.clear();
    struck
}

#[tokio::test]
async fn faults_strike_the_chosen_requests() {
    let cluster = Cluster::start().await.unwrap();
    let fault = || Fault::status(500, "");
    assert_eq!(struck(&cluster, fault(), 3).await, [1, 2, 3]);
    assert_eq!(struck(&cluster, fault().once(), 3).await, [1]);
    assert_eq!(struck(&cluster, fault().nth(2), 4).await, [2]);
    assert_eq!(struck(&cluster, fault().times(2).nth(2), 4).await, [2, 3]);
    assert_eq!(
        struck(&cluster, fault().on("admin.wcl").on("health").node(1), 1).await,
        [1]
    );
    assert!(
        struck(&cluster, fault().on("admin.wcl"), 1)
            .await
            .is_empty()
    );
    assert!(struck(&cluster, fault().node(2), 1).await.is_empty());

    let seeded = async |seed| struck(&cluster, fault().probability(0.5, seed), 30).await;
    let picks = seeded(1).await;
    assert!((5..25).contains(&picks.len()));
    assert_eq!(seeded(1).await, picks);
    assert_ne!(seeded(2).await, picks);
}

#[tokio::test]
async fn a_fault_that_could_never_strike_is_refused() {
    let cluster = Cluster::start().await.unwrap();
    let refusal = |fault| cluster.inject(fault).unwrap_err();
    assert!(matches!(
        refusal(Fault::lose_reply().on("append")),
        ClusterError::UnknownOperation(_)
    ));
    assert!(matches!(
        refusal(Fault::lose_reply().node(0)),
        ClusterError::UnknownNode(0)
    ));
    assert!(matches!(
        refusal(Fault::lose_reply().probability(2.0, 1)),
        ClusterError::Setting(_)
    ));
    assert!(matches!(
        refusal(Fault::status(42, "")),
        ClusterError::Setting(_)
    ));
    assert!(cluster.request_count("append").is_err());
}

#[tokio::test]
async fn a_lost_request_is_not_run_and_a_lost_reply_is() {
    let (cluster, http) = shop().await;
    cluster
        .inject(Fault::lose_request().containing(b64("dropped")))
        .unwrap();
    cluster
        .inject(Fault::lose_reply().on("writer.append"))
        .unwrap();
    assert!(
        http.try_post(APPEND, &record("k", "dropped"))
            .await
            .is_none()
    );
    assert!(
        http.try_post(APPEND, &record("k", "landed"))
            .await
            .is_none()
    );
    cluster.clear_faults();
    http.post(APPEND, &record("k", "dropped")).await.ok();
    assert_eq!(http.stored().await, "landed dropped");
    assert_eq!(cluster.request_count("writer.append").unwrap(), 3);
}

#[tokio::test]
async fn a_scripted_status_comes_before_or_after_the_commit() {
    let (cluster, http) = shop().await;
    cluster
        .inject(Fault::status(502, "Bad Gateway").once())
        .unwrap();
    cluster
        .inject(Fault::status_after_commit(503, r#"{"error":"moved"}"#).once())
        .unwrap();
    http.post(APPEND, &record("k", "a"))
        .await
        .rejected(502, "Bad Gateway");
    http.post(APPEND, &record("k", "b"))
        .await
        .refused(503, "moved");
    assert_eq!(http.stored().await, "b");
}

#[tokio::test]
async fn a_body_breaks_off_after_its_200() {
    let (cluster, http) = shop().await;
    http.fill(0..9).await;
    for http in [http.binary(), http] {
        let whole = http.history("").await.body;
        let cuts = [
            (Fault::cut_body(), whole.len() / 2),
            (Fault::cut_body_at(0), 0),
            (Fault::cut_body_at(usize::MAX), whole.len() - 1),
        ];
        for (fault, kept) in cuts {
            cluster.inject(fault.once()).unwrap();
            let cut = http.history("").await;
            assert_eq!((cut.status, cut.complete), (200, false));
            assert_eq!(cut.body, whole[..kept]);
        }
    }
}

#[tokio::test]
async fn half_a_batch_or_script_commits_and_a_resend_finishes_it() {
    let (cluster, http) = shop().await;
    let records = ["a", "b", "c"].map(|payload| record("k", payload));
    cluster.inject(Fault::commit_half().once()).unwrap();
    http.batch(&records).await.refused(503, "majority");
    assert_eq!(http.stored().await, "a b");
    http.batch(&records).await.ok();
    assert_eq!(http.stored().await, "a b c");

    cluster.inject(Fault::commit_half().once()).unwrap();
    http.wcl("CREATE ROLE a; CREATE ROLE b")
        .await
        .refused(503, "Control Plane is unavailable: ");
    assert_eq!(http.data("SHOW ROLES").await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_delayed_write_lands_after_its_connection_has_gone() {
    let (cluster, http) = shop().await;
    let held = cluster
        .inject(Fault::delay_request(Duration::MAX).once())
        .unwrap();
    let first = record("k", "first");
    tokio::select! {
        reply = http.post(APPEND, &first) => panic!("not held: {reply:?}"),
        () = held.wait_for_hits(1) => {}
    }
    http.post(APPEND, &record("k", "second")).await.ok();
    held.clear();
    while cluster.records(FEED).unwrap().len() < 2 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    assert_eq!(http.stored().await, "second first");
}

#[tokio::test]
async fn a_delayed_reply_follows_the_commit_and_delays_combine_with_other_faults() {
    let (cluster, http) = shop().await;
    let held = cluster
        .inject(Fault::delay_reply(Duration::MAX).once())
        .unwrap();
    cluster
        .inject(Fault::delay_request(Duration::from_millis(1)).once())
        .unwrap();
    cluster
        .inject(Fault::status_after_commit(500, "late").once())
        .unwrap();
    let append = tokio::spawn(async move { http.post(APPEND, &record("k", "a")).await });
    while cluster.records(FEED).unwrap().is_empty() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    assert!(!append.is_finished());
    held.clear();
    append.await.unwrap().rejected(500, "late");
}

#[tokio::test]
async fn an_observer_sees_each_exchange_and_what_became_of_it() {
    let (cluster, _) = shop().await;
    let recording = cluster.record();
    let faults = [
        Fault::lose_request(),
        Fault::lose_reply(),
        Fault::cut_body(),
        Fault::status(500, ""),
    ];
    for fault in faults {
        cluster.inject(fault.once()).unwrap();
    }
    let (http, sent) = (Http::to(&cluster, 3), record("k", "a"));
    for _ in 0..5 {
        http.try_post(APPEND, &sent).await;
    }
    http.history("limit=1").await;

    let appends = recording.of("writer.append");
    let seen = appends.iter().map(|each| {
        let deduplicated = each
            .answer
            .as_ref()
            .map(|answer| answer.json().unwrap()["deduplicated"].clone());
        (each.fate, deduplicated)
    });
    let expected = [
        (Fate::RequestLost, None),
        (Fate::ReplyLost, Some(json!(false))),
        (Fate::ReplyCut, Some(json!(true))),
        (Fate::Scripted, None),
        (Fate::Delivered, Some(json!(true))),
    ];
    assert_eq!(seen.collect::<Vec<_>>(), expected);
    assert_eq!((appends[0].node, appends[0].json()), (3, Some(sent)));
    assert!(!format!("{appends:?}").contains(cluster.api_key()));
    assert_eq!(recording.exchanges()[5].query, "feed=shop.orders&limit=1");
}
