use std::collections::BTreeSet;
use std::time::Duration;

use whitewater_client::subscription::{Member, MemberId, Subscription, Work};
use whitewater_client::wire::{self, Disposition, ErrorCode};
use whitewater_client::{Cursor, ErrorKind, Start, Timestamp};
use whitewater_testkit::{Cluster, Fault};

use crate::shop::{ORDERS, Shop, eventually, payloads};

const ACK: &str = "subscription.member.ack";

fn handle(shop: &Shop, name: &str) -> Subscription<String, String> {
    shop.client.subscription(name).unwrap()
}

async fn declared(shop: &Shop) -> Subscription<String, String> {
    let subscription = handle(shop, "shop.pack");
    subscription.on_feed(ORDERS).declare().await.unwrap();
    subscription
}

async fn holder(subscription: &Subscription<String, String>, name: &str) -> Member<String, String> {
    let mut member = subscription.join(name).await.unwrap();
    member.claim(Work::All).await.unwrap();
    member
}

async fn consume_page(member: &mut Member<String, String>, work: Work) -> Vec<String> {
    member.claim(work).await.unwrap();
    let page = member.fetch().await.unwrap();
    member.ack(&page).await.unwrap();
    payloads(&page)
}

async fn next_page(subscription: &Subscription<String, String>) -> Vec<String> {
    consume_page(&mut subscription.join("reader").await.unwrap(), Work::All).await
}

#[tokio::test]
async fn pages_are_fetched_and_acknowledged_in_frames_and_in_json() {
    let servers = [
        (Cluster::builder(), "member-frames"),
        (Cluster::builder().json_only(), "json"),
    ];
    for (builder, form) in servers {
        let shop = Shop::on(builder).await;
        let subscription = declared(&shop).await;
        shop.put_each(&["a", "b", "c"]).await;
        assert_eq!(subscription.lag().await.unwrap(), Some(3));

        let recording = shop.cluster.record();
        let mut member = subscription.join("one").await.unwrap().page_size(2);
        assert_eq!(consume_page(&mut member, Work::All).await, ["a", "b"]);
        assert_eq!(subscription.lag().await.unwrap(), Some(1));
        assert_eq!(consume_page(&mut member, Work::All).await, ["c"]);
        // The server would refuse an echo of the empty page.
        assert!(consume_page(&mut member, Work::All).await.is_empty());
        assert_eq!(subscription.state().await.unwrap().leases, []);

        let answer = recording
            .of("subscription.member.fetch")
            .remove(0)
            .answer
            .unwrap();
        assert!(
            answer.headers["content-type"]
                .to_str()
                .unwrap()
                .ends_with(form)
        );
    }
}

#[tokio::test]
async fn it_really_starts_where_it_was_declared_to() {
    let shop = Shop::open().await;
    let first = shop.put("k", "a").await;
    shop.put("k", "b").await;
    let time_of_b = Timestamp::from_nanos(shop.cluster.records(ORDERS).unwrap()[1].ingest_time_ns);
    let cases = [
        ("shop.now", Start::Now, &["c"][..]),
        ("shop.after", Start::After(first), &["b", "c"]),
        ("shop.at", Start::At(time_of_b), &["b", "c"]),
    ];
    for (name, start, _) in &cases {
        handle(&shop, name)
            .on_feed(ORDERS)
            .start(start.clone())
            .create()
            .await
            .unwrap();
    }
    shop.put("k", "c").await;
    for (name, start, expected) in cases {
        let subscription = handle(&shop, name);
        subscription
            .on_feed(ORDERS)
            .start(start)
            .declare()
            .await
            .unwrap();
        assert_eq!(next_page(&subscription).await, expected, "{name}");
    }
}

#[tokio::test]
async fn a_bad_start_does_not_use_up_the_name() {
    let shop = Shop::open().await;
    let on_feed = handle(&shop, "shop.pack").on_feed(ORDERS);
    let bad_cursor = on_feed.clone().start(Start::After(Cursor::new("nonsense")));
    assert!(bad_cursor.declare().await.unwrap_err().is_history_lost());
    let future = on_feed
        .clone()
        .start(Start::At(Timestamp::from_nanos(i64::MAX)));
    assert_eq!(
        future.declare().await.unwrap_err().kind(),
        ErrorKind::Invalid
    );
    on_feed.create().await.unwrap();
}

#[tokio::test]
async fn declaring_checks_the_source_and_the_options_that_were_set() {
    let shop = Shop::open().await;
    shop.declare_feed("shop.refunds").await;
    let subscription = handle(&shop, "shop.pack");
    let on_orders = || subscription.on_feed(ORDERS);
    let whole = on_orders()
        .delay(Duration::from_secs(5))
        .retry_budget(3, Disposition::Skip);
    assert_eq!(
        whole.declare().await.unwrap(),
        whole.declare().await.unwrap()
    );
    on_orders().declare().await.unwrap();

    for other in [
        subscription.on_feed("shop.refunds"),
        subscription.on_domain("shop"),
        on_orders().delay(Duration::from_secs(6)),
        on_orders().retry_budget(3, Disposition::Quarantine),
    ] {
        assert!(
            other.declare().await.unwrap_err().is_conflict(),
            "{other:?}"
        );
    }
}

#[tokio::test]
async fn one_member_holds_the_work_and_can_release_or_transfer_it() {
    let shop = Shop::open().await;
    let subscription = declared(&shop).await;
    let mut one = holder(&subscription, "one").await;
    let mut two = subscription.join("two").await.unwrap().lease_ticks(5);
    let mut tokens = vec![one.fencing_token().unwrap()];
    assert!(
        two.claim(Work::All)
            .await
            .unwrap_err()
            .is(ErrorCode::LeaseBusy)
    );

    one.release().await.unwrap();
    two.claim(Work::All).await.unwrap();
    tokens.push(two.fencing_token().unwrap());
    assert_eq!(
        two.transfer("stranger").await.unwrap_err().kind(),
        ErrorKind::Invalid
    );
    two.transfer("one").await.unwrap();
    assert_eq!(two.fetch().await.unwrap_err().kind(), ErrorKind::Invalid);
    one.claim(Work::All).await.unwrap();
    tokens.push(one.fencing_token().unwrap());

    assert_eq!(one.fetch().await.unwrap().attempt(), 2);
    assert!(
        tokens.is_sorted_by(|earlier, later| earlier < later),
        "{tokens:?}"
    );
    let members: BTreeSet<_> = subscription
        .state()
        .await
        .unwrap()
        .members
        .into_keys()
        .collect();
    assert_eq!(members, ["one", "two"].map(MemberId::from).into());
}

#[tokio::test]
async fn a_silent_holder_can_be_told_from_a_live_one_and_replaced() {
    let shop = Shop::open().await;
    let subscription = declared(&shop).await;
    shop.put_each(&["a"]).await;
    let mut one = holder(&subscription, "one").await;
    let page = one.fetch().await.unwrap();
    let look = async || {
        subscription
            .state()
            .await
            .unwrap()
            .lease(Work::All)
            .unwrap()
            .clone()
    };

    let before = look().await;
    one.renew().await.unwrap();
    let after = look().await;
    assert_ne!(before, after);
    assert_eq!(after, look().await);

    let mut two = subscription.join("two").await.unwrap();
    two.take_over(&after).await.unwrap();
    let refused = one.ack(&page).await.unwrap_err();
    assert!(refused.is_lease_conflict() && !refused.is_ambiguous());
    assert_eq!(payloads(&two.fetch().await.unwrap()), ["a"]);
}

#[tokio::test]
async fn an_old_page_cannot_move_the_position_back() {
    let shop = Shop::open().await;
    let subscription = declared(&shop).await;
    shop.put_each(&["a", "b"]).await;
    let mut member = holder(&subscription, "one").await.page_size(1);
    let old = member.fetch().await.unwrap();
    member.ack(&old).await.unwrap();
    assert_eq!(consume_page(&mut member, Work::All).await, ["b"]);

    member.claim(Work::All).await.unwrap();
    assert_eq!(
        member.ack(&old).await.unwrap_err().kind(),
        ErrorKind::Invalid
    );
    assert_eq!(subscription.lag().await.unwrap(), Some(0));
}

#[tokio::test]
async fn a_delayed_copy_of_an_ack_cannot_end_the_next_lease() {
    let shop = Shop::open().await;
    let subscription = declared(&shop).await;
    shop.put_each(&["a", "b"]).await;
    let mut member = subscription.join("one").await.unwrap().page_size(1);
    let recording = shop.cluster.record();
    shop.cluster
        .inject(Fault::lose_request().on(ACK).once())
        .unwrap();
    assert_eq!(consume_page(&mut member, Work::All).await, ["a"]);
    assert_eq!(consume_page(&mut member, Work::All).await, ["b"]);
    member.claim(Work::All).await.unwrap();

    let copy: wire::SubscriptionMemberAck =
        serde_json::from_slice(&recording.of(ACK)[0].body).unwrap();
    assert!(
        shop.client
            .call(&copy)
            .await
            .unwrap_err()
            .is(ErrorCode::LeaseStale)
    );
    assert!(member.fetch().await.unwrap().is_empty());
}

#[tokio::test]
async fn an_ack_that_may_have_counted_is_reported_as_ambiguous() {
    let shop = Shop::open().await;
    let subscription = declared(&shop).await;
    shop.put_each(&["a"]).await;
    let mut member = holder(&subscription, "one").await;
    let page = member.fetch().await.unwrap();

    let held_reply = shop
        .cluster
        .inject(Fault::delay_reply(Duration::MAX).on(ACK).once())
        .unwrap();
    let committed =
        eventually(async || (subscription.lag().await.unwrap() == Some(0)).then_some(()));
    tokio::select! {
        outcome = member.ack(&page) => panic!("the reply was not held back: {outcome:?}"),
        () = committed => held_reply.clear(),
    }
    // The server remembers only its latest change.
    subscription.join("two").await.unwrap();
    let error = member.ack(&page).await.unwrap_err();
    assert!(error.is_lease_conflict() && error.is_ambiguous(), "{error}");
}

#[tokio::test]
async fn a_delay_holds_records_back_until_they_are_due() {
    let shop = Shop::open().await;
    let (subscription, hour) = (handle(&shop, "shop.later"), Duration::from_secs(3600));
    subscription
        .on_feed(ORDERS)
        .delay(hour)
        .declare()
        .await
        .unwrap();
    shop.put_each(&["a"]).await;
    let mut member = holder(&subscription, "one").await;

    let early = member.fetch().await.unwrap();
    let due = shop.cluster.records(ORDERS).unwrap()[0].ingest_time_ns + hour.as_nanos() as i64;
    assert_eq!(
        (early.len(), early.next_due()),
        (0, Some(Timestamp::from_nanos(due)))
    );
    shop.cluster.clock().advance(hour);
    assert_eq!(payloads(&member.fetch().await.unwrap()), ["a"]);
}

#[tokio::test]
async fn a_spent_retry_budget_reports_what_it_gave_up() {
    let shop = Shop::open().await;
    let subscription = handle(&shop, "shop.pack");
    subscription
        .on_feed(ORDERS)
        .retry_budget(1, Disposition::Quarantine)
        .declare()
        .await
        .unwrap();
    let poison = [shop.put("k", "poison").await];
    shop.put("k", "fine").await;

    holder(&subscription, "one").await;
    let page = holder(&subscription, "one")
        .await
        .page_size(1)
        .fetch()
        .await
        .unwrap();
    assert_eq!((page.attempt(), page.given_up()), (2, &poison[..]));
    assert_eq!(payloads(&page), ["fine"]);
    assert_eq!(subscription.progress().await.unwrap().quarantined, poison);
}

#[tokio::test]
async fn key_windows_share_the_records_and_never_mix_with_a_whole_lease() {
    let shop = Shop::open().await;
    let subscription = declared(&shop).await;
    let keys = ["a", "b", "c", "d", "e", "f", "g", "h"];
    shop.put_each(&keys).await;
    let mut members = [
        subscription.join("one").await.unwrap(),
        subscription.join("two").await.unwrap(),
    ];
    members[0].claim(Work::KeyWindow(0)).await.unwrap();
    assert!(members[1].claim(Work::All).await.unwrap_err().is_conflict());
    assert_eq!(subscription.state().await.unwrap().lease(Work::All), None);

    members[1].claim(Work::KeyWindow(1)).await.unwrap();
    let pages = [
        members[0].fetch().await.unwrap(),
        members[1].fetch().await.unwrap(),
    ];
    let mut seen = [payloads(&pages[0]), payloads(&pages[1])].concat();
    seen.sort();
    assert_eq!(seen, keys);
    assert!(pages.iter().all(|page| !page.is_empty()));

    members[0].ack(&pages[0]).await.unwrap();
    assert_eq!(
        subscription.progress().await.unwrap().deferred.len(),
        pages[1].len()
    );
}

#[tokio::test]
async fn a_server_that_ignores_key_windows_is_noticed() {
    let shop = Shop::on(Cluster::builder().without_key_windows()).await;
    let subscription = declared(&shop).await;
    let mut member = subscription.join("one").await.unwrap();
    assert_eq!(
        member.claim(Work::KeyWindow(3)).await.unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    assert_eq!(subscription.state().await.unwrap().leases, []);
}

#[tokio::test]
async fn a_seek_mends_a_subscription_stranded_by_a_split() {
    let shop = Shop::on(Cluster::builder().stale_acks_strand_subscriptions()).await;
    let subscription = declared(&shop).await;
    shop.put_each(&["a"]).await;
    let mut member = holder(&subscription, "one").await;
    let page = member.fetch().await.unwrap();
    shop.cluster.split_feed(ORDERS).unwrap();
    member.ack(&page).await.unwrap();
    shop.put_each(&["b"]).await;

    member.claim(Work::All).await.unwrap();
    let lease = subscription.state().await.unwrap().leases.remove(0);
    let state = shop
        .client
        .call(&wire::SubscriptionMemberState::new(subscription.name()))
        .await
        .unwrap();
    let grant = state.leases.into_values().next().unwrap();
    let fetch = wire::SubscriptionMemberFetch::new(
        subscription.name(),
        grant.member_id,
        grant.member_epoch,
        grant.work_id,
        grant.lease_epoch,
    );
    assert!(
        shop.client
            .request(&fetch)
            .once()
            .send()
            .await
            .unwrap_err()
            .is(ErrorCode::FrontierStale)
    );

    subscription.evict(&lease).await.unwrap();
    let finished = page.raw_records().last().unwrap().ingest_time();
    subscription.seek(Start::At(finished)).await.unwrap();
    assert_eq!(next_page(&subscription).await, ["a", "b"]);
}

#[tokio::test]
async fn seeking_needs_no_earlier_join_and_clears_only_expired_leases() {
    let shop = Shop::open().await;
    shop.client
        .admin()
        .wcl("CREATE SUBSCRIPTION shop.pack FROM shop.orders")
        .await
        .unwrap();
    let subscription = handle(&shop, "shop.pack");
    let first = shop.put("k", "a").await;
    shop.put("k", "b").await;
    assert_eq!(subscription.lag().await.unwrap(), None);
    subscription.seek(Start::Now).await.unwrap();
    assert!(next_page(&subscription).await.is_empty());

    let mut member = holder(&subscription, "one").await;
    let refused = subscription.seek(Start::Beginning).await.unwrap_err();
    assert!(
        refused.is_conflict() || refused.is_lease_conflict(),
        "{refused}"
    );
    member.rejoin().await.unwrap();

    let time_of_b = Timestamp::from_nanos(shop.cluster.records(ORDERS).unwrap()[1].ingest_time_ns);
    let seeks = [
        (Start::Beginning, &["a", "b"][..]),
        (Start::After(first), &["b"]),
        (Start::At(time_of_b), &["b"]),
    ];
    for (to, expected) in seeks {
        subscription.seek(to).await.unwrap();
        assert_eq!(next_page(&subscription).await, expected);
    }
}

#[tokio::test]
async fn a_domain_source_keeps_a_position_in_each_feed() {
    let shop = Shop::open().await;
    shop.put_each(&["before"]).await;
    let subscription = handle(&shop, "shop.all");
    subscription
        .on_domain("shop")
        .start(Start::Now)
        .declare()
        .await
        .unwrap();
    shop.put_each(&["after"]).await;
    shop.declare_feed("shop.refunds").await;
    assert_eq!(
        subscription
            .describe()
            .await
            .unwrap()
            .member_feeds
            .unwrap()
            .len(),
        2
    );

    let mut member = holder(&subscription, "one").await;
    assert!(member.fetch_feed("shop.refunds").await.unwrap().is_empty());
    let page = member.fetch_feed(ORDERS).await.unwrap();
    assert_eq!(payloads(&page), ["after"]);
    member.ack(&page).await.unwrap();
    assert_eq!(subscription.lag().await.unwrap(), Some(0));
    subscription
        .seek_feed(ORDERS, Start::Beginning)
        .await
        .unwrap();
    assert_eq!(subscription.lag().await.unwrap(), Some(2));
}

#[tokio::test]
async fn the_lag_of_a_domain_is_unknown_while_the_server_leaves_a_feed_out() {
    let shop = Shop::open().await;
    let subscription = handle(&shop, "shop.all");
    subscription.on_domain("shop").declare().await.unwrap();
    let refunds = shop.client.feed::<String, String>("shop.refunds").unwrap();
    refunds.declare().await.unwrap();
    let text = "r".to_owned();
    refunds
        .writer("till")
        .await
        .unwrap()
        .append((&text, &text))
        .await
        .unwrap();
    assert_eq!(subscription.lag().await.unwrap(), None);

    holder(&subscription, "one")
        .await
        .fetch_feed("shop.refunds")
        .await
        .unwrap();
    assert_eq!(subscription.lag().await.unwrap(), Some(1));
}

#[tokio::test]
async fn an_ingest_time_is_past_by_the_clusters_clock() {
    let shop = Shop::open().await;
    shop.cluster.clock().advance(Duration::from_secs(3600));
    shop.put_each(&["a", "b"]).await;
    let time_of_b = Timestamp::from_nanos(shop.cluster.records(ORDERS).unwrap()[1].ingest_time_ns);
    let subscription = handle(&shop, "shop.pack");
    let on_feed = subscription.on_feed(ORDERS).start(Start::At(time_of_b));
    on_feed.declare().await.unwrap();
    assert_eq!(next_page(&subscription).await, ["b"]);
    subscription.seek(Start::At(time_of_b)).await.unwrap();
    assert_eq!(next_page(&subscription).await, ["b"]);
}

#[tokio::test]
async fn a_domain_with_no_feed_can_be_subscribed_to_and_its_members_wait() {
    let shop = Shop::open().await;
    shop.client
        .admin()
        .wcl("CREATE DOMAIN depot")
        .await
        .unwrap();
    let subscription = handle(&shop, "depot.all");
    subscription.on_domain("depot").declare().await.unwrap();
    let joins = || {
        shop.cluster
            .request_count("subscription.member.join")
            .unwrap()
    };
    let first_feed = async {
        eventually(async || (joins() > 3).then_some(())).await;
        shop.declare_feed("depot.stock").await;
    };
    let (mut member, ()) = tokio::join!(holder(&subscription, "one"), first_feed);
    assert!(member.fetch_feed("depot.stock").await.unwrap().is_empty());
}

#[tokio::test]
async fn its_feed_may_be_in_another_domain() {
    let shop = Shop::open().await;
    shop.client
        .admin()
        .wcl("CREATE DOMAIN depot")
        .await
        .unwrap();
    let subscription = handle(&shop, "depot.pack");
    subscription.on_feed(ORDERS).declare().await.unwrap();
    shop.put_each(&["a"]).await;
    assert_eq!(next_page(&subscription).await, ["a"]);
    assert!(
        handle(&shop, "depot.all")
            .on_domain("shop")
            .declare()
            .await
            .is_err()
    );
}
