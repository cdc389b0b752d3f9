//! Nodes whose copy of the catalog is behind, or that cannot change it.

use std::time::Duration;

use whitewater_client::wire::{self, ErrorCode};
use whitewater_testkit::Cluster;

use crate::fixture::*;

async fn impatient() -> Fixture {
    Fixture::on(Cluster::builder().catalog_wait(Duration::ZERO)).await
}

#[tokio::test]
async fn a_lagging_node_denies_no_new_writer_and_fences_no_new_session() {
    for is_known in [false, true] {
        let fixture = impatient().await;
        let admin = fixture.feed.client().admin();
        let name = "shop.orders.ingest";
        if is_known {
            fixture.feed.writer("ingest").await.unwrap();
        }
        fixture.cluster.set_catalog_lag(3, MINUTE).unwrap();
        admin.writer(name, FEED).declare().await.unwrap();
        let epoch = admin.open_writer_session(name).await.unwrap();

        let writer = fixture.feed.writer("ingest").at_epoch(epoch).await.unwrap();
        let traffic = fixture.cluster.record();
        while !traffic.of(APPEND).iter().any(|append| append.node == 3) {
            enqueue(&writer, "a").await.await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_node_that_is_no_voter_refuses_no_declaration() {
    let fixture = impatient().await;
    fixture.cluster.set_voter(3, false).unwrap();
    fixture.cluster.set_catalog_lag(3, MINUTE).unwrap();
    for name in ["shop.a", "shop.b", "shop.c"] {
        let feed = fixture.feed.client().feed(name).unwrap();
        feed.declare().await.unwrap();
        let writer = feed.writer("ingest").await.unwrap();
        enqueue(&writer, "a1").await.await.unwrap();
    }
}

#[tokio::test]
async fn an_error_says_what_was_being_done_and_then_the_cause_once() {
    let fixture = Fixture::on(Cluster::builder().follower_refusals_unavailable()).await;
    let admin = fixture.feed.client().admin();
    for _ in 0..3 {
        let error = admin
            .drop::<wire::FeedResource>("shop.odrers")
            .await
            .unwrap_err();
        let shown = error.to_string();
        let cause = "dropping the Feed shop.odrers: resource not found: Feed shop.odrers (";
        assert!(
            error.is(ErrorCode::NotFound) && shown.starts_with(cause),
            "{shown}"
        );
    }

    admin.role("app").create().await.unwrap();
    admin
        .grant("app", &[wire::Action::Manage], "shop.*")
        .await
        .unwrap();
    let key = admin.api_key("app", "app").issue().await.unwrap();
    let client = quick(fixture.cluster.client_builder().api_key(key.secret()));
    let feed = client.feed::<String, String>(FEED).unwrap();
    let shown = feed.writer("ingest").await.unwrap_err().to_string();
    let need = "opening a session of the Writer shop.orders.ingest needs `manage` on `*`";
    assert!(shown.starts_with(need), "{shown}");
}

#[tokio::test]
async fn a_stale_copy_of_a_session_is_not_joined() {
    let fixture = impatient().await;
    fixture.feed.writer("ingest").await.unwrap();
    fixture.cluster.set_voter(3, false).unwrap();
    fixture.cluster.set_catalog_lag(3, MINUTE).unwrap();
    let epoch = fixture
        .feed
        .writer("ingest")
        .exclusive()
        .await
        .unwrap()
        .epoch();
    for _ in 0..6 {
        let feed = fixture
            .cluster
            .client()
            .feed::<String, String>(FEED)
            .unwrap();
        assert_eq!(feed.writer("ingest").await.unwrap().epoch(), epoch);
    }
}
