use opentelemetry::propagation::text_map_propagator::FieldIter;
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::{Context, global};
use whitewater_client::Append;

use crate::fixture::Fixture;

#[derive(Debug, PartialEq)]
struct Parent(String);

#[derive(Debug)]
struct Propagator;

impl TextMapPropagator for Propagator {
    fn inject_context(&self, context: &Context, injector: &mut dyn Injector) {
        injector.set("traceparent", context.get::<Parent>().unwrap().0.clone());
    }

    fn extract_with_context(&self, context: &Context, extractor: &dyn Extractor) -> Context {
        context.with_value(Parent(extractor.get("traceparent").unwrap().to_owned()))
    }

    fn fields(&self) -> FieldIter<'_> {
        FieldIter::new(&[])
    }
}

#[tokio::test]
async fn a_trace_context_travels_in_metadata() {
    global::set_text_map_propagator(Propagator);
    let fixture = Fixture::start().await;
    let writer = fixture.feed.writer("ingest").await.unwrap();
    let (text, context) = (
        "a".to_owned(),
        Context::new().with_value(Parent("00-ab-cd-01".into())),
    );
    writer
        .append(Append::new(&text, &text).trace_context(&context))
        .await
        .unwrap();

    let record = fixture
        .feed
        .history()
        .page()
        .await
        .unwrap()
        .raw_records()
        .next()
        .unwrap();
    assert_eq!(
        record.trace_context().get(),
        Some(&Parent("00-ab-cd-01".into()))
    );
}
