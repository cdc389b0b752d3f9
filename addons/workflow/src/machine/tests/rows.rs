use super::state::TaskState;
use super::*;
use crate::context::json_len;
use crate::id::InstanceId;
use crate::limits::*;

fn text(bytes: usize) -> String {
    "x".repeat(bytes)
}

#[test]
fn golden_rows() {
    let fork = Node::fork([
        vec![Node::step("ended")],
        vec![Node::for_each(
            "list",
            "n",
            [Node::step("each").retry(Retry::fixed(2, ms(9_000)))],
        )],
        vec![Node::step("first"), Node::sleep(ms(8_000))],
        vec![
            Node::await_signal("go").timeout(ms(7_000)),
            Node::await_signal("early"),
        ],
        vec![Node::sub_workflow("child")],
    ]);
    let mut sim = Sim::new([fork], json!({"list": [1, 2, 3, 4, 5], "old": true}));
    sim.run("ended", set("a", 1).remove("old"));
    sim.run("first", set("b", 2));
    sim.run("each", set("n", 10));
    let failing = sim.claim("each");
    sim.fail(failing, "busy");
    sim.claim("each");
    sim.pass(LEASE);
    sim.now = 0;
    sim.claim("each");
    sim.signal("early", json!({"c": 3})).unwrap();
    let mut states = vec![sim.state.clone()];
    sim.state.origin = Origin::Parent {
        id: InstanceId(uuid::Uuid::from_u128(7)),
        serial: 3,
        depth: 1,
    };
    sim.send(Event::Cancel {
        reason: Some("why"),
    });
    states.push(sim.state.clone());
    sim.send(Event::Terminate { reason: "enough" });
    states.push(sim.state.clone());

    let undone = Node::step("a").compensate(Node::effect("undo"));
    let each = Node::for_each("list", "n", [undone]).combine("log", Combine::Append);
    let mut saga = Sim::new([Node::try_block([each]).catch([])], json!({"list": [1, 2]}));
    saga.run("a", set("log", json!([1])));
    states.push(saga.state.clone());
    saga.refuse("a");
    saga.refuse("undo");
    states.push(saga.state);
    let shown = states.iter().map(|state| {
        let bytes = row(state);
        format!(
            "{:02x} {}\n{:?}\n",
            bytes[0],
            str::from_utf8(&bytes[1..]).unwrap(),
            state.named_values()
        )
    });
    insta::assert_snapshot!(shown.collect::<String>());
}

/// Each line of the file is a row that 0.1.0 wrote, or the values that it was listed under.
#[test]
fn rows_of_format_1_are_read_whole_and_listed_as_before() {
    let lines: Vec<_> = include_str!("rows-0.1.0.txt").lines().collect();
    for [json, listed] in lines.as_chunks().0 {
        let state = State::decode([b"\x01", json.as_bytes()].concat().into()).unwrap();
        assert_eq!(format!("{:?}", state.named_values()), *listed);
        let mut again = serde_json::to_value(&state).unwrap();
        again.as_object_mut().unwrap().remove("history");
        assert_eq!(again, serde_json::from_str::<Value>(json).unwrap());
    }
    assert_eq!(lines.len(), 10);
}

#[test]
fn the_history_is_bounded_and_gives_way_to_the_state() {
    let entries = |sim: &Sim| {
        sim.state
            .history
            .clone()
            .show(InstanceId::random(), &sim.workflow)
    };
    let mut sim = Sim::new(
        [
            Node::step("a").retry(Retry::forever(ms(0))),
            Node::await_signal("go"),
        ],
        json!({}),
    );
    for _ in 0..MAX_HISTORY_ENTRIES {
        let attempt = sim.claim("a");
        sim.fail(attempt, &text(5_000));
    }
    assert_eq!(
        (entries(&sim).entries.len(), entries(&sim).dropped),
        (MAX_HISTORY_ENTRIES, 101)
    );
    sim.signal_at("go", json!({"kept": text(7_000)}), Some(2), false)
        .unwrap();
    sim.state.context.insert("a".into(), text(48_000).into());
    sim.claim("a");
    let shown = entries(&sim).entries;
    assert!(
        (10..MAX_HISTORY_ENTRIES / 2).contains(&shown.len()),
        "{}",
        shown.len()
    );
    assert_eq!(
        shown.last().unwrap().to_string(),
        "claimed `a`, attempt 101"
    );
}

#[test]
fn a_context_past_the_limit_fails_its_step_and_is_not_kept() {
    let room = MAX_CONTEXT_BYTES - r#"{"a":1,"big":""}"#.len();
    let mut fits = Sim::new(
        [Node::step("a").retry(Retry::forever(ms(1)))],
        json!({"a": 1}),
    );
    let mut over = fits.clone();
    fits.run("a", set("big", text(room)));
    assert_eq!(fits.state.status, Status::Completed);
    over.run("a", set("big", text(room + 1)));
    let reason = "failed: step `a`: the context would have 32769 bytes, and the limit is 32768";
    assert_eq!(over.result(), (reason.into(), json!({"a": 1})));
}

#[test]
fn branches_that_fit_alone_but_not_together_fail_the_last_step() {
    let fork = Node::fork(["a", "b", "c"].map(|name| [Node::step(name)]));
    let mut unjoined = Sim::new([fork], json!({}));
    unjoined.run("a", set("a", text(20_000)));
    let mut joined = unjoined.clone();
    unjoined.run("b", set("b", text(30_000)));
    assert!(unjoined.result().0.starts_with(
        "failed: step `b`: the context, its open branches and its compensations would have"
    ));
    joined.run("b", set("b", text(20_000)));
    joined.run("c", Changes::new());
    assert!(
        joined
            .result()
            .0
            .starts_with("failed: step `c`: the context would have 40015 bytes")
    );
    assert_eq!(json!(joined.state.context), json!({}));
}

#[test]
fn a_signal_that_does_not_fit_is_refused() {
    let mut sim = Sim::new(
        [Node::effect("a"), Node::await_signal("go")],
        json!({"a": text(20_000)}),
    );
    let kept = sim
        .signal("go", json!({"b": text(MAX_KEPT_SIGNAL_BYTES)}))
        .unwrap_err();
    assert!(kept.message().contains("not yet waited for"), "{kept}");
    sim.run("a", ());
    let merged = sim.signal("go", json!({"b": text(20_000)})).unwrap_err();
    assert!(
        merged.message().contains("the context would have"),
        "{merged}"
    );
    sim.signal("go", json!({"b": text(MAX_KEPT_SIGNAL_BYTES)}))
        .unwrap();
    assert_eq!(sim.state.status, Status::Completed);
}

#[test]
fn the_deepest_value_in_the_deepest_branch_can_be_read_back() {
    let nested = |levels| (0..levels).fold(json!(0), |inner, _| json!([inner]));
    let deepest = (0..MAX_NESTING).fold(vec![Node::step("a"), Node::step("b")], |inner, _| {
        vec![Node::fork([inner, vec![Node::sleep(ms(1))]])]
    });
    let mut sim = Sim::new(deepest, json!({}));
    sim.run("a", set("deep", nested(MAX_CONTEXT_DEPTH)));
    sim.run("b", set("deep", nested(MAX_CONTEXT_DEPTH + 1)));
    assert_eq!(
        sim.result().0,
        "failed: step `b`: `deep` would nest more than 32 levels deep"
    );
}

#[test]
fn a_thread_never_takes_more_than_it_is_charged() {
    let job = TaskState {
        serial: 1 << 43,
        lost: MAX_LOST_ATTEMPTS,
        blocks: u8::MAX,
        deadline: Some(attempt::LAST_DEADLINE),
        attempt: u32::MAX,
        failures: u32::MAX,
        phase: Phase::Claimed(Millis::MAX),
    };
    let widest = |wait| {
        let thread = Thread {
            wait,
            halt: Some(state::Halt::Stopping),
            ..Thread::new(MAX_CONTEXT_BYTES, MAX_GRAPH_BYTES)
        };
        json_len(&thread) + r#","changes":,"#.len()
    };
    assert!(widest(Wait::Task(job)) <= size::THREAD_BYTES);
    assert!(
        widest(Wait::Child(u64::MAX)) + json_len(&[Message::CancelChild(u64::MAX)])
            <= size::THREAD_BYTES
    );
}

#[test]
fn the_largest_state_fits_a_row() {
    let error = || crate::text::truncate(&"\0\"".repeat(MAX_ERROR_BYTES), MAX_ERROR_BYTES);
    let state = State {
        origin: Origin::client(Some("\"".repeat(MAX_CORRELATION_ID_BYTES)), &Context::new()),
        workflow: "\"".repeat(MAX_NAME_BYTES),
        started_at: Millis::MAX,
        updated_at: Millis::MAX,
        stopping: Some(Status::Failed(error())),
        cancel_reason: Some(text(MAX_NOTE_BYTES)),
        compensating: true,
        epoch: u32::MAX,
        expires_at: Some(Millis::MAX),
        serial: u64::MAX,
        signal_ids: vec![text(16); REMEMBERED_SIGNALS],
        last_error: Some(error()),
        outbox: vec![Message::ReportToParent],
        outbox_due: Some(Millis::MAX),
        ..Sim::new([Node::step("a")], json!({})).state
    };
    let largest = row(&state).len() + MAX_STATE_BYTES + MAX_KEPT_SIGNAL_BYTES;
    assert!(largest <= size::ROW_BYTES, "{largest}");
}

#[test]
fn a_key_that_serde_json_would_not_read_back_is_refused() {
    let value = json!([{"$serde_json::private::RawValue": 1}]);
    let problem = "no key may begin with `$serde_json::private::`";
    let refusal = to_context(&json!({"x": value})).unwrap_err();
    assert_eq!(refusal.message(), problem);
    let mut sim = Sim::new([Node::step("a")], json!({}));
    sim.run("a", set("x", value));
    assert_eq!(
        sim.result(),
        (format!("failed: step `a`: {problem}"), json!({}))
    );
}
