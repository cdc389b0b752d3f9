use std::time::Duration;

use whitewater_client::wire;
use whitewater_testkit::{Cluster, Fault};

use super::{request, user};
use crate::service::{self, Outcome, Resources, User};

const READER: &str = "crm.requests.enrich";
const REQUESTS: u64 = 31;

/// Ten requests of each outcome, and one that does not decode.
async fn with_requests() -> (Cluster, Resources) {
    let cluster = Cluster::start().await.unwrap();
    let resources = Resources::declare(&cluster.client()).await.unwrap();
    for name in ["ann", "bob"] {
        resources.users.save(&user(name)).await.unwrap();
    }
    let writer = resources.requests.writer("test").await.unwrap();
    for user in ["ann", "bob@example.com", "eve"].repeat(10) {
        writer.append(&request(user)).await.unwrap();
    }
    let text = resources.requests.rebind::<String, String>();
    let (writer, junk) = (text.writer("junk").await.unwrap(), "junk".to_owned());
    writer.append((&junk, &junk)).await.unwrap();
    (cluster, resources)
}

async fn committed(cluster: &Cluster, records: u64) {
    let wait = async {
        while cluster.acknowledged(READER).ok() < Some(records) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let patience = Duration::from_secs(90);
    tokio::time::timeout(patience, wait).await.unwrap();
}

/// The three counters, and the lengths of the two output Feeds.
async fn totals(cluster: &Cluster, resources: &Resources) -> ([u64; 3], [usize; 2]) {
    let mut counts = [0; 3];
    for (count, outcome) in counts.iter_mut().zip(Outcome::ALL) {
        *count = resources.count(outcome).await.unwrap();
    }
    let length = |feed| cluster.records(feed).unwrap().len();
    (counts, ["crm.enriched", "crm.rejected"].map(length))
}

#[tokio::test]
async fn counters_and_outputs_stay_right_through_lost_replies_and_replays() {
    let (cluster, resources) = with_requests().await;
    let lost = Fault::lose_reply().probability(0.1, 1);
    let lost = cluster.inject(lost).unwrap();
    let serve = async || {
        let caught_up = committed(&cluster, REQUESTS);
        service::run(&resources, caught_up).await.unwrap();
        totals(&cluster, &resources).await
    };
    let replay = async || {
        let seek = wire::AdminWcl::new(format!("SEEK READER {READER} TO BEGINNING"));
        cluster.client().call(&seek).await.unwrap();
        assert_eq!(cluster.acknowledged(READER).unwrap(), 0);
        serve().await
    };
    assert_eq!(serve().await, ([10, 10, 10], [20, 11]));
    assert_eq!(replay().await, ([10, 10, 10], [20, 11]));
    assert!(lost.hits() > 0);

    // Ann's outputs would now differ, and Eve's requests are enriched at last.
    let country = "IS".into();
    let moved = User {
        country,
        ..user("ann")
    };
    resources.users.save(&moved).await.unwrap();
    resources.users.save(&user("eve")).await.unwrap();
    assert_eq!(replay().await, ([10, 10, 10], [30, 11]));
}

#[cfg(unix)]
#[tokio::test]
async fn sigterm_in_mid_page_commits_no_more_than_was_counted_and_the_next_start_does_the_rest() {
    let (cluster, resources) = with_requests().await;
    let held = Fault::delay_reply(Duration::MAX).on("state_store.replay");
    let held = cluster.inject(held.nth(5)).unwrap();
    let signal = super::shutdown_signal().unwrap();
    let terminate = async {
        held.wait_for_hits(1).await;
        let kill = format!("kill -TERM {}", std::process::id());
        let status = std::process::Command::new("sh")
            .args(["-c", &kill])
            .status();
        assert!(status.unwrap().success());
        signal.await;
        held.clear();
    };
    service::run(&resources, terminate).await.unwrap();
    let (counts, _) = totals(&cluster, &resources).await;
    let counted = counts.iter().sum();
    assert!((5..30).contains(&counted), "{counts:?}");
    assert!((1..=counted).contains(&cluster.acknowledged(READER).unwrap()));

    let caught_up = committed(&cluster, REQUESTS);
    service::run(&resources, caught_up).await.unwrap();
    assert_eq!(totals(&cluster, &resources).await, ([10, 10, 10], [20, 11]));
}

#[tokio::test]
async fn prometheus_can_scrape_the_clients_metrics() {
    let address = crate::serve_metrics().unwrap();
    let cluster = whitewater_testkit::Cluster::start().await.unwrap();
    let resources = Resources::declare(&cluster.client()).await.unwrap();
    let writer = resources.requests.writer("scraped").await.unwrap();
    writer.append(&crate::request("ann")).await.unwrap();

    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let reply = http.get(format!("http://{address}/metrics")).send().await;
    let page = reply.unwrap().text().await.unwrap();
    let line = r#"whitewater_appended_records_total{name="crm.requests.scraped"} 1"#;
    assert!(page.contains(line), "{page}");
}
