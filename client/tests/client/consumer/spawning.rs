//! Each way to run can be spawned, with state that it shares.

use std::sync::Arc;

use futures_util::TryStreamExt;

use super::*;

struct Shared {
    seen: Log<String>,
    handle: ConsumerHandle,
}

impl Shared {
    async fn save(&self, value: &str) -> Result<(), BoxError> {
        tokio::task::yield_now().await;
        self.seen.push(value.to_owned());
        self.handle.stop();
        Ok(())
    }
}

#[tokio::test]
async fn each_way_to_run_can_be_spawned() {
    let fixture = Fixture::start().await;
    fixture.write(["a1"]).await;
    let seen = Log::new();
    let prepare = |name| {
        let consumer = fixture.feed.consumer(name);
        let (seen, handle) = (seen.clone(), consumer.handle());
        (consumer, Arc::new(Shared { seen, handle }))
    };

    let (consumer, shared) = prepare("run");
    let run = tokio::spawn(async move {
        (consumer.run(async move |record| shared.save(&record.value).await)).await
    });
    let (consumer, shared) = prepare("concurrent");
    let concurrent = tokio::spawn(async move {
        (consumer.run_concurrent(4, async move |record| shared.save(&record.value).await)).await
    });
    let (consumer, shared) = prepare("pages");
    let pages = tokio::spawn(async move {
        (consumer.run_pages(async move |page| shared.save(&page[0].value).await)).await
    });
    let (consumer, shared) = prepare("stream");
    let stream = tokio::spawn(async move {
        let mut records = consumer.stream().await?;
        while let Some(record) = records.try_next().await? {
            shared.save(&record.value).await.unwrap();
            record.done();
        }
        Ok(())
    });

    for task in [run, concurrent, pages, stream] {
        task.await.unwrap().unwrap();
    }
    assert_eq!(seen.get(), ["a1"; 4]);
}
