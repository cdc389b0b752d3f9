//! `ww produce` and `ww consume --reader`, through a proxy that drops one reply in ten.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use whitewater_testkit::Cluster;

use crate::support::{FEED, numbered, produce, stored, ww};

const LINES: usize = 100_000;

/// Forwards to `endpoint`, and gives its own URL.
async fn proxy(endpoint: &str, replies: Arc<AtomicUsize>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let address = endpoint.trim_start_matches("http://").to_owned();
    tokio::spawn(async move {
        loop {
            let (client, _) = listener.accept().await.unwrap();
            tokio::spawn(forward(
                client,
                TcpStream::connect(&address).await.unwrap(),
                replies.clone(),
            ));
        }
    });
    url
}

/// The client does not pipeline, so a reply begins with the first bytes after those of a request.
async fn forward(
    mut client: TcpStream,
    mut server: TcpStream,
    replies: Arc<AtomicUsize>,
) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut request, mut reply, mut is_answered) = (vec![0; 1 << 16], vec![0; 1 << 16], true);
    loop {
        tokio::select! {
            read = client.read(&mut request) => {
                let length @ 1.. = read? else { return Ok(()) };
                is_answered = false;
                server.write_all(&request[..length]).await?;
            }
            read = server.read(&mut reply) => {
                let length @ 1.. = read? else { return Ok(()) };
                if !std::mem::replace(&mut is_answered, true) && replies.fetch_add(1, SeqCst) % 10 == 9 {
                    return Ok(());
                }
                client.write_all(&reply[..length]).await?;
            }
        }
    }
}

/// Checks that every line comes once, and that those of each key rise.
fn assert_whole_and_in_order<'a>(lines: impl Iterator<Item = &'a str>) {
    let (mut latest, mut seen) = (HashMap::new(), vec![false; LINES]);
    for line in lines {
        let (key, number) = line.trim_end_matches('}').split_once(",\"n\":").unwrap();
        let number: usize = number.parse().unwrap();
        assert!(
            !std::mem::replace(&mut seen[number], true),
            "{line} comes twice"
        );
        assert!(
            latest.insert(key, number) < Some(number),
            "{line} is out of order"
        );
    }
    assert_eq!(
        seen.iter().position(|seen| !seen),
        None,
        "this line is lost"
    );
}

#[tokio::test]
async fn no_line_is_lost_doubled_or_reordered() {
    let (cluster, replies) = (
        Cluster::start().await.unwrap(),
        Arc::new(AtomicUsize::new(0)),
    );
    let mut proxies = Vec::new();
    for endpoint in cluster.endpoints() {
        proxies.push(proxy(&endpoint, replies.clone()).await);
    }
    let proxies = proxies.join(",");

    produce(&cluster, &["--endpoints", &proxies])
        .feed(numbered(LINES))
        .await
        .clean();
    assert_whole_and_in_order(stored(&cluster).iter().map(|(_, line)| &**line));
    assert!(
        replies.swap(0, SeqCst) >= 100,
        "too few replies were dropped"
    );

    let consume = ww(&[
        "consume",
        FEED,
        "--reader",
        "audit",
        "--until-idle",
        "0",
        "--endpoints",
        &proxies,
    ]);
    assert_whole_and_in_order(consume.on(&cluster).run().await.clean().lines());
    assert!(replies.load(SeqCst) >= 100, "too few replies were dropped");
    assert_eq!(
        cluster.acknowledged("shop.orders.audit").unwrap(),
        LINES as u64
    );
}
