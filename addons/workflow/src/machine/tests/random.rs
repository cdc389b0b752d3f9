//! Random graphs under random events. Whatever happens, an instance ends, and owes nothing.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;

fn nodes(dice: &mut Rng, depth: u8) -> Vec<Node> {
    let node = |dice: &mut Rng| {
        let kind = dice.u8(..if depth == 0 { 6 } else { 11 });
        let mut inner = || nodes(dice, depth - 1);
        match kind {
            0..=2 => Node::step("act").compensate(Node::effect("undo")),
            3 => Node::gate("gate"),
            4 => Node::await_signal("go").timeout(ms(700)).escalate([]),
            5 => Node::effect("plain"),
            6 => Node::fork([inner(), inner()]).combine("last", Combine::Last),
            7 => Node::for_each("list", "n", inner()).combine("last", Combine::Last),
            8 => Node::try_block(inner()).catch(inner()),
            9 => Node::try_block(inner()).finally(inner()),
            _ => Node::try_block(inner()).catch(inner()).finally(inner()),
        }
    };
    (0..dice.u8(1..3)).map(|_| node(dice)).collect()
}

/// The world outside: which steps may have acted, and which are known to have.
#[derive(Default)]
struct Effects {
    standing: BTreeSet<u64>,
    confirmed: BTreeSet<u64>,
    undone: BTreeSet<u64>,
}

fn finish(sim: &mut Sim, effects: &mut Effects, attempt: Attempt, dice: &mut Rng) {
    if sim.state.standing(attempt) == Standing::Void {
        return;
    }
    let view = sim.state.view(&sim.workflow, attempt.serial).unwrap();
    if dice.u8(..8) == 0 {
        let kind = if dice.bool() {
            FailureKind::Transient
        } else {
            FailureKind::Permanent
        };
        if kind == FailureKind::Permanent && attempt.number == 1 {
            effects.standing.remove(&attempt.serial);
        }
        assert!(sim.send(Event::Fail {
            attempt,
            error: "no",
            kind
        }));
        return;
    }
    let outcome = match sim.workflow.step(view.at).unwrap().name.as_str() {
        "act" => {
            effects.confirmed.insert(attempt.serial);
            set("last", attempt.serial).into()
        }
        "gate" => Outcome::Answer(dice.u8(..10) > 0),
        _ => Outcome::Done,
    };
    if let Some(serial) = view.undoes {
        assert!(
            effects.standing.remove(&serial),
            "only what may have acted is undone, once"
        );
        assert!(!effects.confirmed.contains(&serial) || view.context["last"] == serial);
        effects.undone.insert(serial);
    }
    assert!(sim.complete(attempt, outcome));
}

#[test]
fn every_instance_completes_or_is_fully_compensated() {
    let mut ends = BTreeSet::new();
    for seed in 0..300 {
        let mut dice = Rng::with_seed(seed);
        let mut sim = Sim::new(nodes(&mut dice, 2), json!({"list": [1, 2]}));
        let (mut effects, mut held) = (Effects::default(), Vec::new());
        for turn in 0.. {
            assert!(turn < 5_000, "seed {seed} never ends");
            if sim.state.status.has_ended() && !(dice.bool() && sim.try_send(Event::Retry).is_ok())
            {
                break;
            }
            match dice.u8(..100) {
                0 => _ = sim.cancel(),
                1..=3 => _ = sim.state.status.has_ended() || sim.send(Event::Retry),
                4..=12 => _ = sim.pass(400),
                13..=50 => {
                    let claim = Event::Claim {
                        serves: &|_, _| true,
                        suspects: dice.u8(..4) == 0,
                        max: 2,
                        lease: LEASE,
                    };
                    for attempt in sim.try_send(claim).unwrap().into_iter().flatten() {
                        let at = sim.state.view(&sim.workflow, attempt.serial).unwrap().at;
                        if sim.workflow.step(at).unwrap().name == "act" {
                            assert!(!effects.undone.contains(&attempt.serial), "seed {seed}");
                            effects.standing.insert(attempt.serial);
                        }
                        held.push(attempt);
                    }
                }
                _ if held.is_empty() => {}
                _ => finish(
                    &mut sim,
                    &mut effects,
                    held.swap_remove(dice.usize(..held.len())),
                    &mut dice,
                ),
            }
        }
        let status = &sim.state.status;
        assert!(!status.to_string().contains("does not fit"), "seed {seed}");
        match status {
            Status::Completed => assert!(
                effects.standing.is_subset(&effects.confirmed),
                "seed {seed}"
            ),
            _ => assert!(effects.standing.is_empty(), "seed {seed}"),
        }
        assert_eq!(sim.state.due(), None, "seed {seed}");
        ends.insert(status.kind().to_string());
    }
    assert_eq!(ends.len(), 4, "{ends:?}");
}
