use serde::{Deserialize, Serialize};
use whitewater_client::{ErrorKind, WwCodec, wire};
use whitewater_kv::{Kv, Registers};
use whitewater_testkit::Fault;

use crate::support::*;

#[tokio::test]
async fn a_server_without_the_guarantee_is_refused() {
    let (cluster, _) = start::<u32>().await;
    let receipt = |sequence: u64, deduplicated: bool| {
        let id = uuid::Uuid::nil();
        let body = format!(
            r#"{{"store_id":"{id}","mutation_id":"{id}","sequence":{sequence},"deduplicated":{deduplicated}}}"#
        );
        Fault::status(200, body).on(MUTATE).once()
    };
    let reopen = async || Kv::<String, u32>::open(store(&cluster.client())).await;

    cluster
        .inject(receipt(9, false).containing("put_row"))
        .unwrap();
    assert_eq!(
        fails(reopen().await, "applied one mutation id twice").kind(),
        ErrorKind::Unsupported
    );
    cluster
        .inject(receipt(2, true).containing("delete_row"))
        .unwrap();
    fails(reopen().await, "two different writes under one mutation id");
    reopen().await.unwrap();
}

#[tokio::test]
async fn layers_never_mix_and_a_store_with_other_rows_is_left_alone() {
    let (cluster, _) = start::<u32>().await;
    let client = cluster.client();
    assert!(fails(Registers::open(store::<u32>(&client)).await, "kv_commit").is_conflict());

    let plain = client.store::<String, String>("app.plain").unwrap();
    plain.declare().await.unwrap();
    plain.put("theirs", &"x".into()).await.unwrap();
    fails(
        Registers::open(plain.clone()).await,
        "the row `theirs` was written by something other",
    );
    assert_eq!(all(plain.iterate()).await.len(), 1);
}

#[tokio::test]
async fn a_row_that_the_server_leaves_out_of_a_page_still_stops_the_first_open() {
    let cluster = awkward().start().await.unwrap();
    let plain = store::<u32>(&cluster.client());
    plain.declare().await.unwrap();
    // What the server answers if the first row is written while it reads the page.
    let page = serde_json::json!({
        "store_id": plain.describe().await.unwrap().store_id,
        "rows": [],
        "next_key_base64": null,
        "pinned_seq": 0,
        "served_by": "storage-1",
    });
    let [held, _] = [
        Fault::delay_request(FOREVER),
        Fault::status(200, page.to_string()),
    ]
    .map(|fault| cluster.inject(fault.on(ITERATE).once()).unwrap());
    let slip_in = async {
        held.wait_for_hits(1).await;
        plain.put("k", &7).await.unwrap();
        held.clear();
    };
    let (opened, ()) = tokio::join!(Registers::open(store::<u32>(&cluster.client())), slip_in);
    fails(opened, "the row `k` was written by");
}

#[tokio::test]
async fn a_read_only_handle_never_writes() {
    let (cluster, kv) = start::<u32>().await;
    kv.put("k", &1).await.unwrap();
    let plain = cluster.client().store::<String, u32>("app.plain").unwrap();
    plain.declare().await.unwrap();
    let recording = cluster.record();
    let look = async |store| Kv::builder(store).read_only().open().await;
    fails(look(plain).await, "not a store of whitewater-kv");

    let reader = look(store(&with_deadline(cluster.client_builder(), 3)))
        .await
        .unwrap();
    assert_eq!(reader.get("k").await.unwrap(), Some(1));
    fails(reader.put("k", &2).await, "opened read-only");
    cluster.stop_node(3).await.unwrap();
    fails(reader.get("k").await, "`possibly_stale()` reads from one");
    assert_eq!(reader.possibly_stale().get("k").await.unwrap(), Some(1));
    let stale = reader.possibly_stale();
    let mut watch = stale.watch(..).await.unwrap();
    while watch.position().is_none() {
        futures_util::StreamExt::next(&mut watch)
            .await
            .unwrap()
            .unwrap();
    }
    drop(
        stale
            .watch_after(.., watch.position().unwrap())
            .await
            .unwrap(),
    );

    let revoked = Fault::status(401, r#"{"error":"invalid API key"}"#);
    cluster.inject(revoked.on(LOOKUP)).unwrap();
    assert_eq!(reader.get("k").await.unwrap_err().status(), Some(401));
    assert!(recording.of(MUTATE).is_empty());
}

#[tokio::test]
async fn unique_keys_are_refused() {
    #[derive(Serialize, Deserialize, WwCodec)]
    struct User {
        #[ww(unique)]
        email: String,
    }
    let cluster = awkward().start().await.unwrap();
    fails(
        Registers::open(store::<User>(&cluster.client())).await,
        "unique key `email`",
    );
    fails(
        Kv::open(store::<User>(&cluster.client())).await,
        "unique key `email`",
    );
}

#[tokio::test]
async fn rival_first_openers_agree_on_one_log_length() {
    let cluster = awkward().start().await.unwrap();
    let open = async |length| {
        Kv::builder(store::<u32>(&cluster.client()))
            .log_length(length)
            .open()
            .await
    };
    let handles = futures_util::future::try_join_all([2, 3, 5, 7].map(open))
        .await
        .unwrap();
    for (n, kv) in (1..40).zip(handles.iter().cycle()) {
        assert_eq!(kv.increment("n", 1).await.unwrap(), n);
    }
    fails(open(1).await, "log length");
}

#[tokio::test]
async fn history_is_cleaned_up_and_opening_does_not_grow_with_it() {
    let (cluster, kv) = start::<u32>().await;
    let mut costs = Vec::new();
    for commits in [10, 200] {
        for n in 0..commits {
            let batch = kv
                .batch()
                .put(format!("k{n}"), &n)
                .join(kv.batch().delete(format!("k{}", n.wrapping_sub(1))));
            kv.run(batch).await.unwrap();
        }
        let recording = cluster.record();
        open::<u32>(&cluster.client()).await;
        let log = recording
            .of(GET_BY)
            .pop()
            .unwrap()
            .answer
            .unwrap()
            .json()
            .unwrap();
        costs.push((
            recording.of(GET_BY).len(),
            log["rows"].as_array().unwrap().len(),
        ));
    }
    assert_eq!(costs[0], costs[1]);
    turn_the_ring(&kv).await;
    // The marker, the ring, and the one key that is left.
    assert_eq!(
        all(store::<u32>(&cluster.client()).raw().iterate())
            .await
            .len(),
        usize::from(LOG_LENGTH) + 2
    );
}

#[tokio::test]
async fn a_cleared_store_or_a_deleted_commit_is_an_error_and_not_a_loop() {
    let (cluster, kv) = start::<u32>().await;
    turn_the_ring(&kv).await;
    let raw = store::<u32>(&cluster.client()).raw();
    let reopen = async || {
        Kv::builder(store::<u32>(&cluster.client()))
            .log_length(LOG_LENGTH)
            .open()
            .await
    };

    raw.delete(&own_key("log/3")[..]).await.unwrap();
    fails(reopen().await, "deleted rows");
    raw.clear().await.unwrap();
    fails(kv.put("k", &1).await, "cleared the store");
    fails(reopen().await, "cleared the store");
}

#[tokio::test]
async fn a_log_too_large_for_one_reply_is_read_in_several() {
    let cluster = awkward().start().await.unwrap();
    let kv = Kv::open(store::<u32>(&cluster.client())).await.unwrap();
    for n in 0..10 {
        kv.put(n.to_string(), &n).await.unwrap();
    }
    cluster.inject(at_most_three_rows()).unwrap();
    assert_eq!(
        all(open::<u32>(&cluster.client()).await.scan(..))
            .await
            .len(),
        10
    );
}

#[tokio::test]
async fn a_reader_that_can_never_catch_up_with_the_log_gives_up() {
    let cluster = awkward().start().await.unwrap();
    let on_node = async |node: usize| {
        let endpoint = &cluster.endpoints()[node - 1..node];
        open::<u32>(
            &cluster
                .client_builder()
                .endpoints(endpoint)
                .build()
                .unwrap(),
        )
        .await
    };
    let (writer, reader) = (on_node(1).await, on_node(2).await);
    cluster.inject(at_most_three_rows().node(2)).unwrap();
    let hold_a_page = || {
        let hold = Fault::delay_request(FOREVER).on(GET_BY).node(2);
        cluster
            .inject(hold.when(|body| rows_asked(body) <= 3).once())
            .unwrap()
    };
    let mut held = hold_a_page();
    let stay_ahead = async {
        for _ in 0..100 {
            held.wait_for_hits(1).await;
            turn_the_ring(&writer).await;
            std::mem::replace(&mut held, hold_a_page()).clear();
        }
    };
    tokio::select! {
        read = reader.get("k") => drop(fails(read, "faster than this client can read")),
        () = stay_ahead => panic!("the reader is still trying"),
    }
}

fn rows_asked(body: &[u8]) -> u64 {
    serde_json::from_slice::<wire::StateStoreGetBy>(body)
        .unwrap()
        .limit
}

/// As the server answers when the rows are very large.
fn at_most_three_rows() -> Fault {
    Fault::status(
        503,
        r#"{"error":"failed","code":"state_store.apply_failed"}"#,
    )
    .on(GET_BY)
    .when(|body| rows_asked(body) > 3)
}
