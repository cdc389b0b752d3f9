//! Parallel writes to one key.

use super::*;

/// The key's value after branches write `values` to it, in any order, or else the failure.
fn joined(rule: Option<Combine>, base: Value, values: [Value; 3]) -> Result<Value, String> {
    let each = Node::for_each("list", "n", [Node::step("a")]);
    // The rule reaches the inner node from the outer one.
    let fork = Node::fork([[each], [Node::sleep(ms(0))]]);
    let fork = rule
        .into_iter()
        .fold(fork, |fork, rule| fork.combine("k", rule));
    let results = [[0, 1, 2], [2, 0, 1]].map(|order| {
        let mut sim = Sim::new([fork.clone()], json!({"list": [0, 0, 0], "k": base}));
        sim.pass(0);
        let claimed = sim.claim_all("a", 3);
        for index in order {
            sim.complete(claimed[index], set("k", values[index].clone()));
        }
        match sim.result() {
            (status, context) if status == "completed" => Ok(context["k"].clone()),
            (status, _) => Err(status),
        }
    });
    assert_eq!(results[0], results[1]);
    results[0].clone()
}

#[test]
fn each_rule_joins_the_same_in_any_order() {
    let numbers = || [110, 30, 13].map(Value::from);
    for (rule, expected) in [
        (Combine::Sum, 133),
        (Combine::Min, 13),
        (Combine::Max, 110),
        (Combine::Last, 13),
    ] {
        assert_eq!(
            joined(Some(rule), json!(10), numbers()),
            Ok(json!(expected))
        );
    }
    assert_eq!(
        joined(Some(Combine::Sum), json!(null), [0.5; 3].map(Value::from)),
        Ok(json!(1.5))
    );
    let lists = [json!([0, 1]), json!([0, 2, 2]), json!([0, 3])];
    assert_eq!(
        joined(Some(Combine::Append), json!([0]), lists),
        Ok(json!([0, 1, 2, 2, 3]))
    );
    let objects = [
        json!({"a": 1, "gone": 0}),
        json!({"b": {"x": 1}, "gone": 0}),
        json!({"b": {"y": 2}}),
    ];
    assert_eq!(
        joined(Some(Combine::Merge), json!({"gone": 0}), objects),
        Ok(json!({"a": 1, "b": {"x": 1, "y": 2}}))
    );
    assert_eq!(
        joined(None, json!(false), [true; 3].map(Value::from)),
        Ok(json!(true))
    );
}

#[test]
fn writes_that_cannot_be_joined_name_their_key() {
    for (rule, base, values) in [
        (None, json!(null), ["a", "a", "b"].map(Value::from)),
        (None, json!(null), [5; 3].map(Value::from)),
        (
            None,
            json!({"cents": 0}),
            [(); 3].map(|()| json!({"cents": 5})),
        ),
        (None, json!([]), [(); 3].map(|()| json!([1]))),
        (Some(Combine::Sum), json!(0), [u64::MAX; 3].map(Value::from)),
        (Some(Combine::Max), json!(0), ["a"; 3].map(Value::from)),
        (
            Some(Combine::Append),
            json!([0]),
            [1, 2, 3].map(|n| json!([n])),
        ),
        (
            Some(Combine::Merge),
            json!({}),
            [1, 2, 3].map(|n| json!({"a": n})),
        ),
    ] {
        let status = joined(rule, base, values).unwrap_err();
        assert!(
            status.starts_with("failed: parallel branches wrote to `k`"),
            "{status}"
        );
    }
}

#[test]
fn a_retry_does_not_lose_a_conflict() {
    let mut sim = Sim::new(
        [Node::fork([[Node::step("a")], [Node::step("b")]])],
        json!({}),
    );
    sim.run("a", set("k", 1));
    sim.run("b", set("k", 2));
    let failed = sim.result();
    assert!(sim.send(Event::Retry));
    assert_eq!(sim.result(), failed);
}
