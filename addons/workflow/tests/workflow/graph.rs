use serde_json::json;
use whitewater_workflow::limits::{MAX_NESTING, MAX_SOURCE_BYTES};
use whitewater_workflow::{Case, Combine, Node, Retry, Workflow};

use crate::support::*;

pub const EVERY_NODE: &str = include_str!("every-node.json");

fn refusal_of(json: impl AsRef<[u8]>) -> String {
    Workflow::from_json(json).unwrap_err().to_string()
}

#[test]
fn rust_and_json_give_the_same_golden_workflow() {
    let pack = Node::choose([
        Case::when("is-fragile", [Node::sub_workflow("wrap")]).queue("rules"),
        Case::otherwise([Node::step("box")]),
    ]);
    let charge = Node::step("charge").retry(Retry::exponential(5, ms(10), ms(1_000)));
    let chase = Node::effect("chase").retry(Retry::forever(ms(500)));
    let nodes = [
        Node::step("validate")
            .queue("front desk")
            .retry(Retry::none()),
        Node::gate("in-stock"),
        Node::fork([
            [Node::for_each("lines", "line", [pack])],
            [Node::do_while(
                [charge, Node::sleep(ms(60_000))],
                "is-owing",
            )],
        ]),
        Node::await_signal("approved")
            .timeout(HOUR)
            .escalate([chase]),
    ];
    let built = graph("every-node", nodes)
        .retry(Retry::fixed(3, ms(100)))
        .compile()
        .unwrap();
    assert_eq!(built, Workflow::from_json(EVERY_NODE).unwrap());
    assert_eq!(built, Workflow::from_json(built.to_json()).unwrap());
    // Rows hold the diagram's node numbers too.
    insta::assert_snapshot!(format!(
        "{}\n{}\n{}",
        built.version(),
        built.to_json(),
        built.to_mermaid()
    ));
}

#[test]
fn a_graph_of_format_1_keeps_its_version_and_its_defaults() {
    let old = Workflow::from_json(EVERY_NODE.replacen('{', r#"{"format": 1,"#, 1)).unwrap();
    assert_eq!(old.version().to_string(), "991e9567f33966b4");
    assert_eq!(
        old.to_mermaid(),
        Workflow::from_json(EVERY_NODE).unwrap().to_mermaid()
    );
    let gate = old.steps().find(|step| step.name == "in-stock").unwrap();
    assert_eq!((gate.queue.as_str(), gate.timeout), ("in-stock", None));
}

#[test]
fn golden_saga() {
    let refund = Node::effect("refund").retry(Retry::forever(ms(500)));
    let each = Node::for_each(
        "lines",
        "line",
        [Node::step("charge").timeout(HOUR).compensate(refund)],
    );
    let child = Node::sub_workflow("ship")
        .continue_if_gated()
        .compensate(Node::effect("recall"));
    let block = Node::try_block([each.combine("total", Combine::Sum), child])
        .catch([Node::sleep_until("later")])
        .finally([Node::effect("audit")]);
    let built = graph("saga", [block])
        .timeout(ms(5_000))
        .retention(HOUR)
        .compile()
        .unwrap();
    assert_eq!(built, Workflow::from_json(built.to_json()).unwrap());
    insta::assert_snapshot!(format!(
        "{}\n{}\n{}",
        built.version(),
        built.to_json(),
        built.to_mermaid()
    ));
}

#[test]
fn the_version_follows_the_content_and_not_the_layout() {
    let version = |json: &str| Workflow::from_json(json).unwrap().version();
    let reordered = serde_json::from_str::<serde_json::Value>(EVERY_NODE)
        .unwrap()
        .to_string();
    let from_windows = format!("\u{feff}\r\n{}\r\n", EVERY_NODE.replace('\n', " \r\n"));
    assert_eq!(
        [version(&reordered), version(&from_windows)],
        [version(EVERY_NODE); 2]
    );
    assert_ne!(
        version(&EVERY_NODE.replace("60000", "60001")),
        version(EVERY_NODE)
    );
}

#[test]
fn a_queue_and_a_retry_default_to_the_graphs() {
    let own = Retry::forever(ms(1));
    let plain = graph(
        "w",
        [Node::step("a"), Node::gate("b").queue("own").retry(own)],
    );
    let settings = |workflow: Workflow| {
        Vec::from_iter(
            workflow
                .steps()
                .map(|step| (step.queue.clone(), step.retry)),
        )
    };
    assert_eq!(
        settings(plain.clone().compile().unwrap()),
        [("w".into(), Retry::default()), ("own".into(), own)]
    );
    let shared = Retry::fixed(2, ms(1));
    let workflow = plain.queue("all").retry(shared).compile().unwrap();
    assert_eq!(
        settings(workflow),
        [("all".into(), shared), ("own".into(), own)]
    );
}

#[test]
fn users_text_stays_text_in_a_diagram() {
    let name = r#"a"] --> <b>`x` #1; %%{_y_} direction TB"#;
    let nodes = [
        Node::gate(name),
        Node::for_each(
            name,
            "$$",
            [Node::sub_workflow(name), Node::await_signal(name)],
        ),
    ];
    let diagram = graph(name, nodes).compile().unwrap().to_mermaid();
    let escaped = "a#34;#93; #45;#45;#62; #60;b#62;#96;x#96; #35;1#59; #37;#37;#123;#95;y_#125; direction#32;TB";
    assert_eq!(diagram.matches(escaped).count(), 6, "{diagram}");
    assert!(!diagram.contains(['<', '`', '%', '$']), "{diagram}");
}

#[test]
fn every_mistake_is_reported_with_its_place() {
    let step = json!({"step": "ok"});
    let graphs = [
        json!({"name": "", "queue": "q ", "nodes": [
            {},
            {"step": "a", "gate": "b"},
            {"sleep_ms": 1, "queue": "q"},
            {"step": "in-stock"}, {"step": "In_Stock"},
            {"effect": "ok"},
            {"fork": [[step, {"step": "tab\t"}]]},
            {"fork": [[step], []]},
            {"for_each": "x", "as": "x"},
            {"for_each": "x", "do": [step]},
        ]}),
        json!({"name": "w", "nodes": [
            {"choose": []},
            {"choose": [{"otherwise": []}, {"when": "p", "otherwise": []}, {}]},
            {"while": "p"},
            {"await_signal": "s", "escalate": []},
            {"step": "x".repeat(129)},
            {"step": "a", "retry": {"fixed": {"attempts": 0, "delay_ms": 1}}},
            {"step": "a", "retry": {"exponential": {"attempts": 2, "delay_ms": 2, "max_delay_ms": 1}}},
        ]}),
        json!({"name": "w", "nodes": []}),
        json!({"name": "w", "timeout_ms": 0, "nodes": [
            {"try": [step]},
            {"try": [], "catch": [], "finally": []},
            {"step": "ok", "compensate": {"step": "undo"}},
            {"step": "ok", "compensate": {"effect": "undo", "compensate": {"effect": "redo"}}},
            {"gate": "g", "compensate": {"effect": "undo"}},
            {"step": "ok", "combine": {"n": "sum"}},
            {"sleep_until": ""},
        ]}),
        json!({"format": 1, "name": "w", "retention_ms": 1, "nodes": [
            {"try": [step], "catch": []},
            {"step": "ok", "timeout_ms": 5},
        ]}),
        json!({"format": 3, "name": "w", "nodes": [step]}),
    ];
    let texts = [
        "",
        r#"{"name": "w"}"#,
        r#"{"name": "w", "nodes": ["a"]}"#,
        "{\"name\": \"w\", \"nodes\": [\n{\"Step\": \"a\"}]}",
        r#"{"name": "w", "nodes": [{"step": "a", "step": "b"}]}"#,
        r#"{"name": "w", "nodes": [{"sleep_ms": "5s"}]}"#,
        r#"{"name": "w", "nodes": [{"step": "a", "retry": "always"}]}"#,
        r#"{"name": "w", "nodes": [{"sub_workflow": "a", "version": "2"}]}"#,
    ];
    let sources = graphs
        .iter()
        .map(ToString::to_string)
        .chain(texts.map(String::from));
    let refusals: Vec<_> = sources
        .map(refusal_of)
        .chain([refusal_of(b"\xff\xfe{\0")])
        .collect();
    insta::assert_snapshot!(refusals.join("\n"));
    let missing = Workflow::from_file("no-such-graph.json").unwrap_err();
    assert!(missing.to_string().starts_with("no-such-graph.json: "));
}

#[test]
fn size_and_nesting_are_limited() {
    let nested = |levels| {
        let (open, close) = (
            r#"{"choose": [{"when": "p", "do": ["#.repeat(levels),
            "]}]}".repeat(levels),
        );
        format!(r#"{{"name": "w", "nodes": [{open}{{"step": "a"}}{close}]}}"#)
    };
    Workflow::from_json(nested(MAX_NESTING)).unwrap();
    assert!(refusal_of(nested(MAX_NESTING + 1)).ends_with("nodes nest more than 16 levels deep"));
    assert!(refusal_of(nested(10_000)).contains("recursion limit exceeded at line 1"));
    assert!(refusal_of(" ".repeat(MAX_SOURCE_BYTES + 1)).contains("more than 1048576 bytes"));
    let long = |name| {
        graph("w", vec![Node::step(name); 4_000])
            .compile()
            .unwrap_err()
            .to_string()
    };
    assert!(long("a").contains("the limit is 48000"));
    assert!(long("").ends_with("and 3980 more"));
}

#[test]
fn a_graph_of_any_depth_or_width_is_refused_cleanly() {
    let deep = (0..100_000).fold(Node::step("a"), |inner, level| match level % 6 {
        0 => Node::fork([[inner], [Node::step("a")]]),
        1 => Node::choose([Case::when("p", [inner])]),
        2 => Node::choose([Case::when("p", []), Case::otherwise([inner])]),
        3 => Node::do_while([inner], "p"),
        4 => Node::try_block([Node::step("a")]).catch([inner]),
        _ => Node::await_signal("s").timeout(HOUR).escalate([inner]),
    });
    let refusal = |node| graph("w", [node]).compile().unwrap_err().to_string();
    assert!(refusal(deep).contains("nodes nest more than 16 levels deep"));

    let forks = |inner| Node::fork(vec![[Node::fork(vec![[Node::step("a")]; inner])]; 8]);
    graph("w", [forks(15), forks(15)]).compile().unwrap();
    let expected = "nodes[0].fork: 136 branches could be open at once, and the limit is 128";
    assert!(refusal(forks(16)).ends_with(expected));
}
