//! Compensation, catch, finally, cancellation and retry.

use super::*;

fn undone(name: &str) -> Node {
    Node::step(name).compensate(Node::effect(format!("undo-{name}")))
}

fn cause(sim: &mut Sim, name: &str) -> Option<String> {
    let attempt = sim.claim(name);
    let cause = sim.state.view(&sim.workflow, attempt.serial).unwrap().cause;
    assert!(sim.complete(attempt, ()));
    cause.map(|cause| cause.to_string())
}

#[test]
fn a_failure_a_gate_and_a_cancellation_each_compensate_in_reverse() {
    let mut done = Sim::new([undone("a"), undone("b"), Node::gate("c")], json!({}));
    done.run("a", set("a", 1));
    done.run("b", set("b", 2));
    let (mut failed, mut gated, mut cancelled) = (done.clone(), done.clone(), done.clone());
    failed.refuse("c");
    gated.run("c", false);
    cancelled.cancel();
    for (mut sim, status) in [
        (failed, "failed: predicate `c`: no"),
        (gated, "gated:c"),
        (cancelled, "cancelled"),
    ] {
        assert!(!sim.cancel(), "nothing interrupts a compensation");
        assert_eq!(
            (sim.offers(), &sim.state.status),
            (vec!["undo-b"], &Status::Running)
        );
        assert_eq!(cause(&mut sim, "undo-b").unwrap(), status);
        assert_eq!(sim.run("undo-a", ()), json!({"a": 1}));
        assert_eq!(sim.result(), (status.into(), json!({"a": 1, "b": 2})));
        assert!(
            sim.try_send(Event::Retry)
                .is_err_and(|refusal| refusal.is_conflict())
        );
    }
    done.run("c", true);
    done.assert_completed(json!({"a": 1, "b": 2}));
}

#[test]
fn each_round_and_each_element_is_undone_with_the_context_that_it_left() {
    let each = Node::for_each("list", "n", [undone("a")]);
    let mut sim = Sim::new(
        [Node::do_while([each], "more"), Node::effect("last")],
        json!({"list": [1, 2]}),
    );
    for (values, more) in [([10, 20], true), ([100, 200], false)] {
        let [first, second] = sim.claim_all("a", 2).try_into().unwrap();
        sim.complete(second, set("n", values[1]));
        sim.complete(first, set("n", values[0]));
        sim.run("more", more);
    }
    sim.refuse("last");
    for (n, list) in [(100, [10, 20]), (200, [10, 20]), (10, [1, 2]), (20, [1, 2])] {
        assert_eq!(sim.run("undo-a", ()), json!({"n": n, "list": list}));
    }
    assert!(sim.state.status.has_ended());
}

#[test]
fn a_step_is_compensated_unless_it_cannot_have_acted() {
    let fresh = Sim::new([undone("a").retry(Retry::fixed(2, ms(0)))], json!({}));
    let after = |act: fn(&mut Sim)| {
        let mut sim = fresh.clone();
        act(&mut sim);
        sim.cancel();
        sim.offers() == ["undo-a"]
    };
    assert!(!after(|_| {}));
    assert!(!after(|sim| _ = sim.refuse("a")));
    assert!(after(|sim| {
        let attempt = sim.claim("a");
        sim.fail(attempt, "503");
        sim.refuse("a");
    }));
    assert!(after(|sim| {
        sim.claim("a");
        sim.pass(LEASE);
    }));
}

#[test]
fn compensation_waits_for_the_attempts_that_are_running() {
    let fork = Node::fork([
        vec![undone("a"), Node::effect("never")],
        vec![Node::effect("b")],
    ]);
    let mut sim = Sim::new([fork], json!({}));
    let attempt = sim.claim("a");
    sim.refuse("b");
    assert_eq!(
        (sim.offers().len(), sim.state.standing(attempt)),
        (0, Standing::Finishing)
    );
    assert!(!sim.send(Event::Heartbeat {
        attempt,
        lease: LEASE
    }));

    assert!(sim.send(Event::StillStopping {
        attempt,
        lease: LEASE
    }));

    let mut lost = sim.clone();
    lost.pass(LEASE);
    assert!(!lost.complete(attempt, set("id", 7)));
    assert_eq!(lost.run("undo-a", ()), json!({}));
    sim.complete(attempt, set("id", 7));
    assert_eq!(sim.run("undo-a", ()), json!({"id": 7}));
    assert_eq!(
        sim.result(),
        ("failed: effect `b`: no".into(), json!({"id": 7}))
    );
}

#[test]
fn a_compensation_that_is_out_of_tries_blocks_its_instance() {
    let step = Node::step("a").compensate(Node::effect("undo").retry(Retry::none()));
    let mut sim = Sim::new([step, Node::effect("b")], json!({}));
    sim.run("a", Changes::new());
    sim.cancel();
    for pause in [1_000, 2_000, 4_000] {
        let attempt = sim.claim("undo");
        sim.fail(attempt, "down");
        assert!(sim.state.is_blocked() && !sim.pass(pause - 1) && sim.pass(1));
    }
    sim.refuse("undo");
    assert_eq!(sim.state.due(), None);
    assert!(!sim.send(Event::Unblock) && sim.send(Event::Retry));
    sim.run("undo", ());
    assert_eq!(sim.result().0, "cancelled");
}

#[test]
fn a_try_block_compensates_its_body_then_catches_then_runs_its_finally() {
    let block = Node::try_block([undone("a"), Node::effect("b")])
        .catch([Node::effect("catch")])
        .finally([Node::effect("finally")]);
    let mut sim = Sim::new([undone("outer"), block, Node::effect("after")], json!({}));
    sim.run("outer", Changes::new());
    sim.run("a", set("a", 1));
    let (mut passed, mut cancelled) = (sim.clone(), sim.clone());

    sim.refuse("b");
    sim.run("undo-a", ());
    let mut rethrown = sim.clone();
    assert_eq!(cause(&mut sim, "catch").unwrap(), "failed: effect `b`: no");
    assert_eq!(cause(&mut sim, "finally"), None);
    sim.run("after", ());
    sim.assert_completed(json!({"a": 1}));

    rethrown.refuse("catch");
    assert_eq!(
        cause(&mut rethrown, "finally").unwrap(),
        "failed: effect `catch`: no"
    );
    rethrown.run("undo-outer", ());
    assert_eq!(rethrown.result().0, "failed: effect `catch`: no");

    passed.run("b", ());
    let finally = passed.claim("finally");
    passed.cancel();
    assert_eq!(passed.state.standing(finally), Standing::Wanted);
    passed.complete(finally, ());
    passed.run("undo-a", ());
    passed.run("undo-outer", ());
    assert_eq!(passed.result().0, "cancelled");

    cancelled.cancel();
    cancelled.run("undo-a", ());
    cancelled.refuse("finally");
    cancelled.run("undo-outer", ());
    assert_eq!(cancelled.result().0, "failed: effect `finally`: no");
}

#[test]
fn a_catch_in_one_element_leaves_the_others_alone() {
    let block = Node::try_block([undone("a"), Node::effect("b")]).catch([Node::step("mark")]);
    let mut sim = Sim::new(
        [Node::for_each("list", "n", [block])],
        json!({"list": [1, 2]}),
    );
    sim.run("a", set("n", 10));
    sim.run("a", set("n", 20));
    sim.refuse("b");
    assert_eq!(sim.run("undo-a", ())["n"], 10);
    sim.run("mark", set("n", "failed"));
    sim.run("b", ());
    sim.assert_completed(json!({"list": ["failed", 20]}));
}

#[test]
fn a_retry_goes_on_from_the_failed_step_and_wakes_the_other_branches() {
    let fork = Node::fork([
        vec![Node::step("done"), undone("a")],
        vec![Node::try_block([Node::await_signal("go").timeout(ms(50))]).catch([])],
    ]);
    let mut sim = Sim::new([fork], json!({}));
    sim.run("done", set("done", 1));
    let first = sim.refuse("a");
    assert_eq!(
        (sim.state.due(), sim.result().1),
        (None, json!({"done": 1}))
    );
    sim.now += 1_000;
    assert!(sim.send(Event::Retry) && !sim.send(Event::Retry));
    assert_eq!(sim.state.due(), Some(1_050));
    let mut cancelled = sim.clone();
    let second = sim.claim("a");
    assert_eq!((second.serial, second.number), (first.serial, 2));
    sim.complete(second, Changes::new());
    sim.signal("go", json!({})).unwrap();
    sim.assert_completed(json!({"done": 1}));

    cancelled.run("a", Changes::new());
    cancelled.cancel();
    assert_eq!(cancelled.offers(), ["undo-a"]);
}

#[test]
fn a_finally_that_fails_can_be_retried_but_one_that_has_run_bars_it() {
    let mut sim = Sim::new(
        [Node::try_block([Node::effect("a")]).finally([Node::effect("f")])],
        json!({}),
    );
    let mut cleaned = sim.clone();
    sim.run("a", ());
    sim.refuse("f");
    assert!(sim.send(Event::Retry));
    sim.run("f", ());
    sim.assert_completed(json!({}));
    cleaned.refuse("a");
    cleaned.run("f", ());
    assert!(cleaned.try_send(Event::Retry).is_err());
}

#[test]
fn an_instance_that_outgrows_its_row_is_still_compensated() {
    let rounds = Node::do_while([undone("a")], "more");
    let mut sim = Sim::new(
        [Node::try_block([rounds])
            .catch([])
            .finally([Node::effect("f")])],
        json!({}),
    );
    let mut ran = 0;
    while sim.state.stopping.is_none() {
        sim.run("a", set("big", ran.to_string().repeat(9_000)));
        ran += 1;
        if sim.state.stopping.is_none() {
            sim.run("more", true);
        }
    }
    let mut undone = 0;
    while sim.offers() == ["undo-a"] {
        sim.run("undo-a", ());
        undone += 1;
    }
    sim.run("f", ());
    assert_eq!((undone, ran), (5, 5));
    assert!(
        sim.result().0.contains("and its compensations would have"),
        "{}",
        sim.result().0
    );
}

#[test]
fn hundreds_of_elements_can_be_compensated() {
    let lines: Vec<_> = (0..200).map(|n| json!({"sku": n})).collect();
    let mut sim = Sim::new(
        [
            Node::for_each("lines", "line", [undone("a")]),
            Node::effect("b"),
        ],
        json!({"lines": lines}),
    );
    for _ in &lines {
        sim.run("a", Changes::new());
    }
    sim.refuse("b");
    for line in lines.iter().rev() {
        assert_eq!(sim.run("undo-a", ())["line"], *line);
    }
    assert_eq!(sim.result().0, "failed: effect `b`: no");
}
