//! The code that is generated from upstream's files.

#[test]
#[ignore = "needs WHITEWATER_UPSTREAM_SPEC_DIR"]
fn each_of_upstreams_files_gives_working_types() {
    #[cfg(not(upstream))]
    panic!("this was built without WHITEWATER_UPSTREAM_SPEC_DIR");
    #[cfg(upstream)]
    {
        use serde_json::json;
        use whitewater_client::runtime::{Name, Operation};
        use whitewater_generated_tests::upstream::{middle, newest, oldest};

        assert_eq!(
            [oldest::OPERATIONS, middle::OPERATIONS, newest::OPERATIONS].map(<[_]>::len),
            [22, 29, 35]
        );
        let name = Name::new("a.b").unwrap();
        let records = oldest::FeedRecords::new().with_feed(&name).with_limit(3);
        assert_eq!(records.query(), Ok(Some("feed=a.b&limit=3".into())));
        let iterate = newest::StateStoreIterate::new(name).with_limit(4);
        assert_eq!(crate::encode(&iterate), json!({"store": "a.b", "limit": 4}));
        assert!(!iterate.safe_to_resend());
    }
}

#[tokio::test]
#[ignore = "needs WHITEWATER_UPSTREAM_SPEC_DIR"]
async fn operations_that_a_sync_added_are_called_with_no_code_of_their_own() {
    #[cfg(not(upstream))]
    panic!("this was built without WHITEWATER_UPSTREAM_SPEC_DIR");
    #[cfg(upstream)]
    {
        use whitewater_client::runtime::{Name, Uuid};
        use whitewater_generated_tests::upstream::synced::*;

        let cluster = whitewater_testkit::Cluster::start().await.unwrap();
        let client = cluster.client();
        client
            .call(&AdminWcl::new(
                "CREATE DOMAIN shop; CREATE FEED shop.orders;",
            ))
            .await
            .unwrap();
        let feed = Name::new("shop.orders").unwrap();

        // The middle file brought this operation, and the newest its `use_compression`.
        let append = FeedAppend::new(
            Uuid::new_v4(),
            &feed,
            Uuid::new_v4(),
            1,
            1,
            b"key",
            b"payload",
            [],
        );
        let receipt = client
            .call(&append.with_use_compression(true))
            .await
            .unwrap();
        let records = client
            .call(&FeedRecords::new().with_feed(&feed))
            .await
            .unwrap();
        assert_eq!(
            (&records[0].cursor, &*records[0].payload_base64),
            (&receipt.cursor, &b"payload"[..])
        );
        assert_eq!(
            records[0].source.as_ref().unwrap().full_feed_name,
            "shop.orders"
        );
    }
}
