use futures_util::TryStreamExt;
use whitewater_client::Bytes;
use whitewater_connect::{Event, FileSource, Flow, KeyedState, Pipeline};
use whitewater_kv::Kv;
use whitewater_testkit::Fault;

use crate::fixture::*;

/// The running balance of each account. A line is an account and an amount, such as `a -5`.
async fn balances(shop: &Shop, pipeline: &Pipeline, scratch: &Scratch) -> Flow<String, i32> {
    let add = |balance: &mut i32, line: &Event<String, String>| {
        *balance += line.value[2..].parse::<i32>().unwrap();
        if *balance < 0 {
            Err("overdrawn")
        } else {
            Ok(*balance)
        }
    };
    (pipeline.source(FileSource::lines([scratch.path("in")])))
        .key_by(|line| line.value[..1].to_owned())
        .map_with_state(&accounts(shop).await, add)
}

async fn accounts(shop: &Shop) -> KeyedState<String, i32> {
    KeyedState::open(&shop.client, "shop.accounts")
        .await
        .unwrap()
}

async fn balance(shop: &Shop, account: &str) -> Option<i32> {
    accounts(shop).await.get(&account.to_owned()).await.unwrap()
}

#[tokio::test]
async fn state_and_outputs_are_the_same_after_cancelled_runs_and_lost_replies() {
    let shop = Shop::start().await;
    let lines = |count| (0..count).map(|n| ["a 1", "b 2"][n % 2]);
    let scratch = Scratch::with_lines(lines(300));
    let lost = shop
        .cluster
        .inject(Fault::lose_reply().probability(0.05, 1))
        .unwrap();
    for outputs_before_the_kill in [1, 130] {
        let (pipeline, seen) = (pipeline(), Log::new());
        balances(&shop, &pipeline, &scratch)
            .await
            .sink(seen.clone());
        let running = tokio::spawn(pipeline.run());
        eventually("outputs", async || seen.len() >= outputs_before_the_kill).await;
        running.abort();
    }

    scratch.write_lines(lines(302));
    let (pipeline, seen) = (pipeline(), Log::new());
    balances(&shop, &pipeline, &scratch)
        .await
        .sink(seen.clone());
    run(pipeline).await.unwrap();
    assert_eq!(
        seen.get(),
        Vec::from_iter((1..=151).flat_map(|n| [n, 2 * n]))
    );
    assert_eq!(balance(&shop, "a").await, Some(151));
    assert_eq!(balance(&shop, "b").await, Some(302));
    assert!(lost.hits() > 0);
}

#[tokio::test]
async fn a_refused_event_changes_nothing_and_is_refused_again_on_replay() {
    let (shop, scratch) = (
        Shop::start().await,
        Scratch::with_lines(["a 1", "a -5", "a 9"]),
    );
    let stopping = pipeline();
    balances(&shop, &stopping, &scratch).await.discard();
    assert_mentions(&failure(stopping).await, &["/in:2", "overdrawn"]);
    assert_eq!(balance(&shop, "a").await, Some(1));

    for _replay in 0..2 {
        let (pipeline, seen) = (pipeline().skip_bad_events(), Log::new());
        balances(&shop, &pipeline, &scratch)
            .await
            .sink(seen.clone());
        assert_eq!(run(pipeline).await.unwrap().bad_events, 1);
        assert_eq!(seen.get(), [1, 10]);
        assert_eq!(balance(&shop, "a").await, Some(10));
    }
}

#[tokio::test]
async fn large_states_take_several_commits_and_one_past_the_limit_is_refused() {
    let (shop, scratch) = (
        Shop::start().await,
        Scratch::with_lines([40_000, 58_900, 30_000, 70_000]),
    );
    let state = KeyedState::<u32, String>::open(&shop.client, "shop.state").await;
    let (pipeline, seen) = (pipeline(), Log::new());
    (pipeline.source(scratch.numbers()).key_by(|n| n.value))
        .map_with_state(&state.unwrap(), |text, size| {
            *text = "x".repeat(size.value as usize);
            u32::try_from(text.len())
        })
        .sink(seen.clone());
    assert_mentions(&failure(pipeline).await, &["/in:4", "may take 58936"]);
    assert_eq!(seen.get(), [40_000, 58_900, 30_000]);
}

#[tokio::test]
async fn rows_keep_their_golden_bytes() {
    let (shop, scratch) = (Shop::start().await, Scratch::with_lines(["a 7"]));
    let (pipeline, ids) = (pipeline(), Log::new());
    let seen = ids.clone();
    (pipeline
        .source(scratch.text())
        .edit(move |line| seen.push(line.id())))
    .key_by(|_| "a".to_owned())
    .map_with_state(&accounts(&shop).await, |state, line| {
        *state = 5;
        line.value[2..].parse::<u8>()
    })
    .discard();
    run(pipeline).await.unwrap();

    let store = shop.client.store::<Bytes, Bytes>("shop.accounts").unwrap();
    let rows: Vec<_> = Kv::open(store)
        .await
        .unwrap()
        .scan(..)
        .try_collect()
        .await
        .unwrap();
    let result_key = Bytes::from([b"\x01r", &ids.get()[0].as_bytes()[..]].concat());
    assert_eq!(
        rows,
        [(result_key, "o7".into()), ("\x01sa".into(), "5".into())]
    );
}
