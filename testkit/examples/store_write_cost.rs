//! Measures what saving each store write first costs: a `put` against the bare request.

use std::time::{Duration, Instant};

use whitewater_client::{BoxError, Bytes, wire};
use whitewater_testkit::{Cluster, Fault};

const WRITES: usize = 200;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    println!("payload  store write  append  bare request  put (medians of {WRITES})");
    for (bytes, write_ms, append_ms) in [(100, 0, 0), (50_000, 0, 0), (100, 5, 0), (100, 5, 2)] {
        let cluster = Cluster::builder()
            .store_write_time(Duration::from_millis(write_ms))
            .start()
            .await?;
        if append_ms > 0 {
            cluster
                .inject(Fault::delay_reply(Duration::from_millis(append_ms)).on("feed.append"))?;
        }
        let store = cluster.client().store::<String, Bytes>("shop.rows")?;
        store.declare().await?;
        let payload = Bytes::from(vec![200; bytes]);
        let (mut bare, mut saved) = (Vec::new(), Vec::new());
        for _ in 0..WRITES {
            let began = Instant::now();
            let put = wire::StoreOpPutRow::new(b"k".to_vec(), payload.clone());
            store
                .client()
                .call(&wire::StateStoreMutate::new(store.name().clone(), put))
                .await?;
            bare.push(began.elapsed());
            let began = Instant::now();
            store.put("k", &payload).await?;
            saved.push(began.elapsed());
        }
        let [bare, saved] = [bare, saved].map(|mut times| *times.select_nth_unstable(WRITES / 2).1);
        println!("{bytes:>7}  {write_ms:>8} ms  {append_ms:>3} ms  {bare:>12.2?}  {saved:.2?}");
    }
    Ok(())
}
