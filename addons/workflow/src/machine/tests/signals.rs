//! Signals that are aimed, and signals that are late.

use super::*;

#[test]
fn after_a_timeout_a_signal_must_say_which_wait_it_is_for() {
    let wait = || Node::await_signal("go").timeout(ms(10)).escalate([]);
    let mut sim = Sim::new([wait(), wait(), wait(), wait()], json!({}));
    sim.signal_at("go", json!({"third": true}), Some(3), false)
        .unwrap();
    sim.pass(10);
    for wait in [None, Some(1), Some(3)] {
        assert!(
            sim.signal_at("go", json!({}), wait, false)
                .unwrap_err()
                .is_conflict()
        );
    }
    assert_eq!(sim.result().1, json!({}));
    sim.signal_at("go", json!({"second": true}), Some(2), false)
        .unwrap();
    assert!(sim.signal("go", json!({})).unwrap_err().is_conflict());
    sim.signal_at("go", json!({}), None, true).unwrap();
    sim.assert_completed(json!({"second": true, "third": true}));
}

#[test]
fn a_signal_reaches_the_one_element_that_it_is_aimed_at() {
    let mut sim = Sim::new(
        [Node::for_each("list", "n", [Node::await_signal("go")])],
        json!({"list": [0, 0]}),
    );
    sim.signal_at("go", json!({"n": "second"}), Some(2), false)
        .unwrap();
    sim.signal("go", json!({"n": "first"})).unwrap();
    sim.assert_completed(json!({"list": ["first", "second"]}));
}

#[test]
fn a_wait_that_a_caught_failure_cut_short_counts_as_missed() {
    let fork = Node::fork([[Node::await_signal("go")], [Node::effect("a")]]);
    let mut sim = Sim::new(
        [Node::try_block([fork]).catch([]), Node::await_signal("go")],
        json!({}),
    );
    sim.refuse("a");
    assert!(sim.signal("go", json!({})).unwrap_err().is_conflict());
}
