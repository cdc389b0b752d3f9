use super::*;

#[test]
fn failures_are_retried_on_schedule_until_the_policy_gives_up() {
    let retry = Retry::exponential(3, ms(10), ms(60));
    let mut sim = Sim::new([Node::step("a").retry(retry)], json!({}));
    for delay in [10, 20] {
        let attempt = sim.claim("a");
        assert!(sim.fail(attempt, "busy"));
        assert!(!sim.fail(attempt, "busy"), "a repeated report counts once");
        assert_eq!(
            (attempt.serial, sim.state.last_error.as_deref()),
            (1, Some("step `a`: busy"))
        );
        assert!(!sim.pass(delay - 1) && sim.offers().is_empty());
        assert!(sim.pass(1));
    }
    let last = sim.claim("a");
    sim.fail(last, "down");
    assert_eq!(sim.result().0, "failed: step `a`: down");
}

#[test]
fn a_lost_attempt_uses_up_no_retry_and_is_fenced_by_the_next() {
    let mut sim = Sim::new([Node::step("a")], json!({}));
    let lost = sim.claim("a");
    assert!(!sim.pass(LEASE - 1) && sim.claim_all("a", 1).is_empty());
    sim.pass(1);
    let second = sim.claim("a");
    assert!(!sim.complete(lost, set("by", 1)) && !sim.fail(lost, "late"));
    assert!(!sim.send(Event::Heartbeat {
        attempt: lost,
        lease: LEASE
    }));
    assert!(sim.complete(second, set("by", 2)));
    sim.assert_completed(json!({"by": 2}));
}

#[test]
fn a_heartbeat_extends_the_lease() {
    let mut sim = Sim::new([Node::step("a")], json!({}));
    let attempt = sim.claim("a");
    sim.pass(LEASE - 1);
    assert!(sim.send(Event::Heartbeat {
        attempt,
        lease: LEASE
    }));
    assert_eq!(sim.state.due(), Some(2 * LEASE - 1));
}

#[test]
fn a_siblings_progress_voids_no_claim() {
    let busy = vec![
        Node::step("b").retry(Retry::forever(ms(0))),
        Node::effect("c"),
    ];
    let mut sim = Sim::new([Node::fork([vec![Node::step("a")], busy])], json!({}));
    let slow = sim.claim("a");
    let failing = sim.claim("b");
    sim.fail(failing, "again");
    sim.run("b", set("b", 1));
    sim.run("c", ());
    assert!(sim.complete(slow, set("a", 1)));
    sim.assert_completed(json!({"a": 1, "b": 1}));
}

#[test]
fn a_fast_clock_elsewhere_does_not_let_others_void_a_claim() {
    let mut sim = Sim::new([Node::effect("a")], json!({}));
    let attempt = sim.claim("a");
    assert!(sim.pass(100 * LEASE));
    sim.now = 1;
    assert!(sim.claim_all("a", 1).is_empty());
    assert!(sim.complete(attempt, ()));
}

#[test]
fn an_outcome_of_the_wrong_kind_is_refused() {
    let mut sim = Sim::new([Node::gate("a")], json!({}));
    let attempt = sim.claim("a");
    let refusal = sim
        .try_send(Event::Complete {
            attempt,
            outcome: &Outcome::Done,
        })
        .unwrap_err();
    assert_eq!(
        refusal.message(),
        "the predicate `a` was given the outcome of another kind: effect"
    );
    assert!(sim.complete(attempt, true));
}

#[test]
fn a_message_falls_due_until_it_is_delivered_and_an_end_is_final() {
    let mut sim = Sim::in_format_1(
        [Node::fork([[Node::sub_workflow("c")], [Node::effect("a")]])],
        json!({}),
    );
    let attempt = sim.claim("a");
    assert!(sim.cancel());
    assert!(!sim.cancel() && !sim.complete(attempt, ()));
    assert!(
        !sim.send(Event::Delivered {
            messages: &[Message::StartChild(1)],
            epoch: 0
        }),
        "a late start leaves the cancellation owed"
    );
    for _ in 0..2 {
        assert!(!sim.pass(transition::DELIVERY_GRACE - 1) && sim.pass(1));
        assert_eq!(sim.state.outbox, [Message::CancelChild(1)]);
    }
    assert!(sim.send(Event::Delivered {
        messages: &[Message::CancelChild(1)],
        epoch: 0
    }));
    assert_eq!(
        (sim.state.due(), &sim.state.status),
        (None, &Status::Cancelled)
    );
}

#[test]
fn a_branch_that_loops_does_not_starve_its_sibling() {
    let spin = Node::do_while([Node::effect("spin")], "again");
    let mut sim = Sim::new([Node::fork([[spin], [Node::effect("sibling")]])], json!({}));
    sim.run("spin", ());
    assert!(sim.send(Event::Claim {
        serves: &|_, _| true,
        suspects: false,
        max: 1,
        lease: LEASE
    }));
    assert_eq!(sim.offers(), ["again"]);
}

#[test]
fn heartbeats_end_at_the_timeout_and_silence_after_it_uses_up_no_retry() {
    let mut sim = Sim::new(
        [Node::effect("a").timeout(ms(10)).retry(Retry::none())],
        json!({}),
    );
    let attempt = sim.claim("a");
    let heartbeat = Event::Heartbeat {
        attempt,
        lease: 100 * LEASE,
    };
    assert!(sim.send(heartbeat));
    assert!(!sim.pass(10) && !sim.send(heartbeat));
    assert!(sim.pass(attempt::TIMEOUT_GRACE));
    sim.run("a", ());
    sim.assert_completed(json!({}));
}

#[test]
fn an_attempt_that_is_heard_from_late_was_not_lost() {
    let mut sim = Sim::new([Node::effect("a")], json!({}));
    let attempt = sim.claim("a");
    for _ in 0..10 {
        assert!(
            sim.pass(LEASE)
                && sim.send(Event::Heartbeat {
                    attempt,
                    lease: LEASE
                })
        );
    }
    assert!(sim.complete(attempt, ()));
}

#[test]
fn format_1_has_no_limit_on_lost_attempts() {
    let mut sim = Sim::in_format_1([Node::effect("a")], json!({}));
    for _ in 0..10 {
        sim.claim("a");
        sim.pass(LEASE);
    }
    sim.run("a", ());
    sim.assert_completed(json!({}));
}
