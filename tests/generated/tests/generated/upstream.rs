//! The code that is generated from upstream's files.

#[test]
fn each_of_upstreams_files_gives_working_types() {
    #[cfg(not(upstream))]
    eprintln!("skipped: WHITEWATER_UPSTREAM_SPEC_DIR is not set");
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
