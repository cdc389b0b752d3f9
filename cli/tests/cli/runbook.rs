//! Runs the commands of the manual's runbook against `ww dev`.

use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tokio::process::Command;
use tokio::sync::mpsc;
use whitewater_client::consumer::Failure;
use whitewater_client::{BoxError, Client};
use whitewater_testkit::DEVELOPMENT_API_KEY;
use whitewater_workflow::{Graph, Node, Retry, Status, Workflows};

use crate::support::{FEED, lines_of, next_line, patiently, ww};

#[tokio::test]
async fn the_runbook_mends_a_consumer_and_a_workflow() {
    let mut dev = ww(&["dev", "--port", "0"]).spawn();
    let mut lines = lines_of(&mut dev);
    let first = next_line(&mut lines).await;
    let endpoints = first.trim_prefix("WHITEWATER_ENDPOINTS=");
    let builder = Client::builder().endpoints(endpoints.split(','));
    let client = builder.api_key(DEVELOPMENT_API_KEY).build().unwrap();

    // One order is dead-lettered, and then the consumer ends at another.
    let orders = client.feed::<String, String>(FEED).unwrap();
    orders.declare().await.unwrap();
    let writer = orders.writer("checkout").await.unwrap();
    let billing = || orders.consumer("billing");
    let reject = async |_| Err::<(), _>(Failure::reject("no"));
    writer.append(("o1", &"rejected".to_owned())).await.unwrap();
    let consumer = billing().dead_letter("shop.rejected");
    let (handle, task) = (consumer.handle(), tokio::spawn(consumer.run(reject)));
    handle.caught_up().await.unwrap();
    handle.stop();
    task.await.unwrap().unwrap();
    writer.append(("o2", &"poison".to_owned())).await.unwrap();
    writer.append(("o3", &"fine".to_owned())).await.unwrap();
    billing().run(reject).await.unwrap_err();

    let workflows = Workflows::open(&client, "shop").await.unwrap();
    let graph = Graph::new("order")
        .retry(Retry::none())
        .then(Node::effect("ship"));
    workflows.register(&graph.compile().unwrap()).await.unwrap();
    let id = workflows.start("order", &json!({})).await.unwrap();
    let mut poller = workflows.poller(["order"]);
    workflows
        .fail(poller.poll(1).await.unwrap()[0].token(), "no van")
        .await
        .unwrap();

    let page = include_str!("../../../docs/operating.md");
    let blocks = page
        .split("```sh\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next());
    let programs = Path::new(env!("CARGO_BIN_EXE_ww")).parent().unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-ec", &String::from_iter(blocks)]);
    shell.env(
        "PATH",
        format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()),
    );
    shell
        .env("WHITEWATER_ENDPOINTS", endpoints)
        .env("WHITEWATER_API_KEY", DEVELOPMENT_API_KEY);
    let output = patiently(shell.output()).await.unwrap();
    let (stdout, stderr) = (
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    assert!(output.status.success(), "{stdout}{stderr}");
    for shown in ["shop.orders.billing  shop.orders  2", "poison", "no van"] {
        assert!(stdout.contains(shown), "{shown} is not in {stdout}");
    }

    let (sender, mut handled) = mpsc::unbounded_channel();
    let consumer = billing().dead_letter("shop.rejected");
    tokio::spawn(consumer.run(async move |order| sender.send(order.value).map_err(BoxError::from)));
    let mut both = [
        patiently(handled.recv()).await.unwrap(),
        patiently(handled.recv()).await.unwrap(),
    ];
    both.sort();
    assert_eq!(both, ["fine", "rejected"]);

    workflows
        .complete(poller.poll(1).await.unwrap()[0].token(), ())
        .await
        .unwrap();
    let ended = workflows
        .await_completion(id, Duration::from_secs(60))
        .await
        .unwrap();
    assert_eq!(ended.status, Status::Completed);
}
