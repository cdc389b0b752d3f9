use super::*;
use crate::limits::MAX_BRANCHES;

#[test]
fn a_step_merges_its_changes_and_an_effect_has_none() {
    let mut sim = Sim::new(
        [Node::step("a"), Node::effect("b")],
        json!({"kept": 1, "gone": 2}),
    );
    sim.run("a", set("new", Value::Null).remove("gone"));
    assert_eq!(sim.run("b", ()), json!({"kept": 1, "new": null}));
    sim.assert_completed(json!({"kept": 1, "new": null}));
}

#[test]
fn a_false_gate_ends_the_whole_instance() {
    let fork = Node::fork([
        vec![Node::gate("ok"), Node::effect("a")],
        vec![Node::sub_workflow("c")],
    ]);
    let mut open = Sim::new([fork], json!({}));
    let mut shut = open.clone();
    open.run("ok", true);
    assert_eq!(open.offers(), ["a"]);
    shut.run("ok", false);
    assert_eq!(shut.state.outbox, [Message::CancelChild(2)]);
    shut.child_ends(2, Status::Cancelled, json!({}));
    assert_eq!(shut.result().0, "gated:ok");
}

#[test]
fn branches_are_isolated_and_in_format_1_the_later_listed_wins_in_any_order() {
    let fork = Node::fork([
        [Node::step("a"), Node::effect("a2")],
        [Node::step("b"), Node::effect("b2")],
    ]);
    for order in [["a2", "b2"], ["b2", "a2"]] {
        let mut sim = Sim::in_format_1([fork.clone()], json!({"x": 0, "y": 0}));
        sim.run("a", set("x", "a").set("y", "a").set("a", 1));
        assert_eq!(
            sim.run("b", set("x", "b").remove("y")),
            json!({"x": 0, "y": 0})
        );
        for name in order {
            assert_eq!(sim.run(name, ())["x"], name[..1]);
        }
        sim.assert_completed(json!({"x": "b", "a": 1}));
    }
}

#[test]
fn for_each_replaces_elements_and_keeps_its_item_key_to_itself() {
    let context = json!({"list": [1, 2, 3], "n": "outer"});
    let mut sim = Sim::new(
        [Node::for_each("list", "n", [Node::step("a")]).combine("last", Combine::Last)],
        context,
    );
    let [first, second, third] = sim.claim_all("a", 9).try_into().unwrap();
    assert_eq!(sim.view(second.serial)["n"], 2);
    sim.complete(third, set("n", 30).set("last", 3));
    sim.complete(second, Changes::new().remove("n"));
    sim.complete(first, set("n", 10).set("last", 1));
    sim.assert_completed(json!({"list": [10, 2, 30], "n": "outer", "last": 3}));
}

#[test]
fn for_each_needs_a_list_which_may_be_empty() {
    let status = |context| {
        Sim::new([Node::for_each("list", "n", [Node::step("a")])], context)
            .result()
            .0
    };
    assert_eq!(status(json!({"list": []})), "completed");
    assert_eq!(
        status(json!({})),
        "failed: for each of `list`: the context has no such key"
    );
    assert_eq!(
        status(json!({"list": 1})),
        "failed: for each of `list`: its value in the context is not a list"
    );
}

#[test]
fn nested_lists_of_any_width_run_a_bounded_number_of_branches() {
    let inner = Node::for_each("row", "cell", [Node::step("double")]);
    let table =
        |factor: u64| json!({"table": vec![Vec::from_iter((1..=70).map(|n| n * factor)); 3]});
    let mut sim = Sim::new([Node::for_each("table", "row", [inner])], table(1));
    assert_eq!(sim.offers().len(), MAX_BRANCHES);
    while !sim.state.status.has_ended() {
        assert!(sim.offers().len() <= MAX_BRANCHES);
        let claimed = sim.claim_all("double", usize::MAX);
        assert!(!claimed.is_empty());
        for attempt in claimed.into_iter().rev() {
            let cell = sim.view(attempt.serial)["cell"].as_u64().unwrap();
            sim.complete(attempt, set("cell", cell * 2));
        }
    }
    sim.assert_completed(table(2));
}

#[test]
fn a_for_each_leaves_room_for_the_forks_that_its_elements_will_reach() {
    let fork = || Node::fork(vec![[Node::effect("leaf")]; 7]);
    let each = |key, inner| Node::for_each("list", key, [Node::effect("first"), inner]);
    for (node, length, leaves) in [
        (each("a", fork()), 70, 70 * 7),
        (each("a", each("b", fork())), 9, 9 * 9 * 7),
    ] {
        let mut sim = Sim::new([node], json!({"list": vec![0; length]}));
        let (mut done, mut widest) = (0, 0);
        while !sim.state.status.has_ended() {
            widest = widest.max(sim.state.threads().count() - 1);
            // Every open element gets as far as its fork before any ends.
            if sim.offers().contains(&"first") {
                sim.run("first", ());
            } else {
                sim.run("leaf", ());
                done += 1;
            }
        }
        assert_eq!((sim.result().0.as_str(), done), ("completed", leaves));
        assert!(widest.abs_diff(MAX_BRANCHES) <= 2, "{widest}");
    }
}

#[test]
fn choose_takes_the_first_guard_that_holds() {
    let cases = [
        Case::when("p", [Node::effect("a")]),
        Case::when("q", [Node::effect("b")]),
    ];
    let fallback = cases
        .iter()
        .cloned()
        .chain([Case::otherwise([Node::effect("c")])]);
    let after = |choose: &Node, answers: &[bool]| {
        let mut sim = Sim::new([choose.clone(), Node::effect("end")], json!({}));
        for (guard, answer) in ["p", "q"].into_iter().zip(answers) {
            sim.run(guard, *answer);
        }
        sim.offers().concat()
    };
    let with_fallback = Node::choose(fallback);
    assert_eq!(after(&with_fallback, &[true]), "a");
    assert_eq!(after(&with_fallback, &[false, true]), "b");
    assert_eq!(after(&with_fallback, &[false, false]), "c");
    assert_eq!(after(&Node::choose(cases), &[false, false]), "end");
}

#[test]
fn do_while_runs_its_body_first_and_each_round_is_a_new_task() {
    let mut sim = Sim::new([Node::do_while([Node::step("a")], "more")], json!({}));
    let first = sim.claim("a");
    sim.complete(first, set("n", 1));
    assert_eq!(sim.run("more", true), json!({"n": 1}));
    let second = sim.claim("a");
    assert!(!sim.complete(first, set("n", 9)));
    sim.complete(second, set("n", 2));
    sim.run("more", false);
    sim.assert_completed(json!({"n": 2}));
}

#[test]
fn a_sleep_offers_nothing_until_it_is_over() {
    let mut sim = Sim::new(
        [Node::sleep(ms(500)), Node::sleep(Duration::MAX)],
        json!({}),
    );
    assert_eq!((sim.offers().len(), sim.state.due()), (0, Some(500)));
    assert!(!sim.pass(499));
    assert!(sim.pass(1));
    assert_eq!(sim.state.due(), Some(Millis::MAX));
}

#[test]
fn early_signals_are_kept_and_each_ends_one_wait() {
    let wait = || Node::await_signal("go");
    let mut sim = Sim::new(
        [Node::effect("a"), wait(), Node::effect("b"), wait(), wait()],
        json!({}),
    );
    sim.signal("go", json!({"n": 1})).unwrap();
    sim.signal("go", json!({"n": 2})).unwrap();
    assert_eq!(sim.run("a", ()), json!({}));
    assert_eq!(sim.run("b", ()), json!({"n": 1}));
    assert_eq!(sim.result(), ("running".into(), json!({"n": 2})));
    let typo = sim.signal("og", json!({})).unwrap_err();
    assert_eq!(
        typo.message(),
        "`w` never waits for `og`; its signals: `go`"
    );
    sim.signal("go", json!({"n": 3})).unwrap();
    sim.assert_completed(json!({"n": 3}));
    assert!(sim.signal("go", json!({})).unwrap_err().is_conflict());
}

#[test]
fn a_timeout_fails_or_escalates_and_rejoins() {
    let wait = Node::await_signal("go").timeout(ms(100));
    let mut strict = Sim::new([wait.clone()], json!({}));
    assert!(!strict.pass(99));
    strict.pass(1);
    assert_eq!(
        strict.result().0,
        "failed: the signal `go` did not come in time"
    );

    let mut late = Sim::new(
        [wait.escalate([Node::effect("chase")]), Node::effect("end")],
        json!({}),
    );
    let mut timely = late.clone();
    timely.signal("go", json!({})).unwrap();
    assert_eq!((timely.offers(), timely.state.due()), (vec!["end"], None));
    late.pass(100);
    late.run("chase", ());
    assert_eq!(late.offers(), ["end"]);
}

#[test]
fn a_child_gives_back_only_what_it_changed() {
    let fork = Node::fork([
        [Node::step("a")],
        [Node::sub_workflow("c").continue_if_gated()],
    ]);
    let mut sim = Sim::new([fork], json!({"x": 0, "y": 0}));
    assert_eq!(
        (&sim.state.outbox[..], sim.state.due()),
        (
            &[Message::StartChild(2)][..],
            Some(transition::DELIVERY_GRACE)
        )
    );
    sim.run("a", set("x", 1));
    assert_eq!(sim.view(2), json!({"x": 0, "y": 0}));

    for (status, expected) in [
        (Status::Completed, ("completed", json!({"x": 1, "y": 2}))),
        (
            Status::Gated("g".into()),
            ("completed", json!({"x": 1, "y": 2})),
        ),
        (
            Status::failed("why"),
            (
                "failed: sub-workflow `c` failed: why",
                json!({"x": 1, "y": 0}),
            ),
        ),
        (
            Status::Cancelled,
            (
                "failed: sub-workflow `c` cancelled",
                json!({"x": 1, "y": 0}),
            ),
        ),
    ] {
        let mut sim = sim.clone();
        assert!(sim.child_ends(2, status.clone(), json!({"x": 0, "y": 2})));
        assert!(!sim.child_ends(2, status, json!({"y": 3})));
        assert_eq!(sim.result(), (expected.0.into(), expected.1));
    }
}

/// Each kind of container around `body`. The log shows that the body's changes came back.
fn containers(body: &[Node]) -> [Node; 10] {
    let body = || body.to_vec();
    [
        Node::fork([body(), vec![Node::sleep(ms(3))]]),
        Node::fork([vec![Node::effect("effect")], body()]),
        Node::for_each("one", "item", body()),
        Node::choose([Case::when("no", []), Case::when("yes", body())]),
        Node::choose([
            Case::when("no", [Node::gate("no")]),
            Case::otherwise(body()),
        ]),
        Node::do_while(body(), "no"),
        Node::try_block(body()).catch([Node::gate("no")]),
        Node::try_block([Node::await_signal("never").timeout(ms(5))]).catch(body()),
        Node::try_block([Node::effect("effect")]).finally(body()),
        Node::await_signal("never").timeout(ms(5)).escalate(body()),
    ]
}

#[test]
fn every_kind_of_node_runs_inside_every_pair_of_containers() {
    let leaves = [
        Node::step("count"),
        Node::effect("effect"),
        Node::gate("yes"),
        Node::sleep(ms(7)),
        Node::await_signal("go"),
        Node::sub_workflow("child"),
        Node::step("count"),
    ];
    for inner in containers(&leaves) {
        for outer in containers(&[Node::step("count"), inner, Node::step("count")]) {
            let mut sim = Sim::new(
                [outer, Node::step("count")],
                json!({"one": [0], "count": 0}),
            );
            sim.signal("go", json!({"signalled": true})).unwrap();
            (0..100).for_each(|_| move_on(&mut sim));
            sim.assert_completed(json!({"one": [0], "count": 5, "signalled": true, "child": 2}));
        }
    }
}

fn move_on(sim: &mut Sim) {
    if let Some(name) = sim.offers().pop().map(str::to_owned) {
        let attempt = sim.claim(&name);
        let outcome = match name.as_str() {
            "count" => set(
                "count",
                sim.view(attempt.serial)["count"].as_u64().unwrap() + 1,
            )
            .into(),
            "effect" => Outcome::Done,
            guard => Outcome::Answer(guard == "yes"),
        };
        sim.complete(attempt, outcome);
    } else if let Some(&Message::StartChild(serial)) = sim.state.outbox.first() {
        let mut context = sim.view(serial);
        context["child"] = context["count"].clone();
        sim.child_ends(serial, Status::Completed, context);
    } else if let Some(due) = sim.state.due() {
        sim.pass(due - sim.now);
    }
}

#[test]
fn a_sleep_ends_at_a_time_in_the_context() {
    let sim = |time| Sim::new([Node::sleep_until("at")], json!({"at": time}));
    for time in [
        "2030-01-01T01:00:00+01:00",
        " 2029-12-31t23:59:59.9991z",
        "1893456000000000000",
    ] {
        assert_eq!(
            sim(json!(time)).state.due(),
            Some(1_893_456_000_000),
            "{time}"
        );
    }
    for unclear in [
        json!(1_893_456_000),
        json!("1893456000"),
        json!("2030-01-01T00:00:00"),
        json!(null),
    ] {
        let status = sim(unclear).result().0;
        assert!(
            status.starts_with("failed: sleep until `at`: expected RFC 3339"),
            "{status}"
        );
    }
}
