//! Writes, reads and acknowledges typed records on an embedded cluster.

use serde::{Deserialize, Serialize};
use whitewater_client::WwCodec;
use whitewater_testkit::Cluster;

#[derive(Debug, Serialize, Deserialize, WwCodec)]
struct Order {
    #[ww(key)]
    id: String,
    total: i64,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // In production: `let client = Client::from_env()?;`
    let cluster = Cluster::start().await?;
    let traffic = cluster.record();
    let orders = cluster.client().feed::<String, Order>("shop.orders")?;
    orders.declare().await?;

    let writer = orders.writer("ingest").await?;
    for (id, total) in [("o1", 1250), ("o2", 499), ("o3", 8000)] {
        writer
            .append(&Order {
                id: id.into(),
                total,
            })
            .await?;
        println!("wrote {id}");
    }

    let mut reader = orders.reader("billing").await?;
    let page = reader.fetch().await?;
    for record in page.records() {
        println!("read {:?}", record?.value);
    }
    reader.ack(&page).await?;
    if let Some(lag) = reader.lag().await? {
        println!("acknowledged; {lag} records are left");
    }

    let fetch = traffic
        .of("reader.fetch")
        .pop()
        .and_then(|fetch| fetch.answer);
    println!(
        "the page came as {}",
        fetch.ok_or("no fetch was answered")?.content_type()
    );
    Ok(())
}
