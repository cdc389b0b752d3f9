//! Checks a graph and lowers it to operations, from its end backwards.

use std::collections::HashMap;
use std::mem;
use std::time::Duration;

use super::{Case, END, Graph, Node, Op, OpIndex, Retry, Rules, Step, StepKind};
use crate::limits::{MAX_BRANCHES, MAX_NAME_BYTES, MAX_NESTED_BRANCHES, MAX_NESTING};
use crate::text::{check_name, normalize_name, quoted_list};
use crate::time::Millis;

const DEFAULT_TIMEOUT: Millis = 10 * 60 * 1_000;

/// The key that makes a node of each kind, and the other keys that it may have.
type Kinds = &'static [(&'static str, &'static [&'static str])];

const NODES: Kinds = &[
    ("step", &["queue", "retry", "timeout_ms", "compensate"]),
    ("effect", &["queue", "retry", "timeout_ms", "compensate"]),
    ("gate", &["queue", "retry", "timeout_ms"]),
    ("fork", &["combine"]),
    ("for_each", &["as", "do", "combine"]),
    ("choose", &[]),
    ("while", &["do", "queue", "retry", "timeout_ms"]),
    (
        "sub_workflow",
        &["version", "continue_if_gated", "compensate"],
    ),
    ("sleep_ms", &[]),
    ("sleep_until", &[]),
    ("await_signal", &["timeout_ms", "escalate"]),
    ("try", &["catch", "finally"]),
];
const CASES: Kinds = &[
    ("when", &["do", "queue", "retry", "timeout_ms"]),
    ("otherwise", &[]),
];
const COMPENSATIONS: Kinds = &[("effect", &["queue", "retry", "timeout_ms"])];
/// Format 1 has `timeout_ms` only on a wait for a signal.
const SINCE_FORMAT_2: [&str; 6] = [
    "sleep_until",
    "try",
    "combine",
    "continue_if_gated",
    "compensate",
    "timeout_ms",
];

/// The operations and the first of them, or every mistake with its place.
pub(super) fn compile(graph: &Graph) -> Result<(Vec<Op>, OpIndex), Vec<String>> {
    let mut compiler = Compiler {
        graph,
        ops: vec![Op::End],
        names: HashMap::new(),
        widest: 0,
        rules: None,
        mistakes: Vec::new(),
    };
    let entry = compiler.filled(
        Some(&graph.nodes),
        &Place {
            path: "nodes".into(),
            depth: 0,
        },
        END,
    );
    let top = Place {
        path: "the graph".into(),
        depth: 0,
    };
    compiler.check_settings(
        Settings {
            queue: graph.queue.as_ref(),
            retry: graph.retry,
            timeout: graph.timeout_ms,
        },
        &top,
    );
    if graph.format == 1 && graph.timeout_ms.or(graph.retention_ms).is_some() {
        compiler.mistake(&top, "`timeout_ms` and `retention_ms` need format 2");
    }
    compiler.name("workflow's name", &graph.name, &top);
    compiler.mistakes.reverse();
    if compiler.mistakes.is_empty() {
        Ok((compiler.ops, entry))
    } else {
        Err(compiler.mistakes)
    }
}

struct Compiler<'a> {
    graph: &'a Graph,
    ops: Vec<Op>,
    /// Each step so far, by its folded name.
    names: HashMap<String, Step>,
    /// The most branches that any node so far in the current branch needs at once.
    widest: usize,
    /// Those of the innermost Fork or ForEach, if there is one.
    rules: Option<Rules>,
    mistakes: Vec<String>,
}

/// What a step can set for itself, or take from the graph.
#[derive(Clone, Copy)]
struct Settings<'a> {
    queue: Option<&'a String>,
    retry: Option<Retry>,
    timeout: Option<Millis>,
}

impl Node {
    fn settings(&self) -> Settings<'_> {
        Settings {
            queue: self.queue.as_ref(),
            retry: self.retry,
            timeout: self.timeout_ms.filter(|_| self.await_signal.is_none()),
        }
    }
}

struct Place {
    path: String,
    depth: usize,
}

impl Place {
    fn index(&self, index: usize) -> Self {
        Self {
            path: format!("{}[{index}]", self.path),
            depth: self.depth,
        }
    }

    fn field(&self, key: &str) -> Self {
        Self {
            path: format!("{}.{key}", self.path),
            depth: self.depth,
        }
    }
}

impl Compiler<'_> {
    fn sequence(&mut self, nodes: &[Node], place: &Place, next: OpIndex) -> OpIndex {
        if place.depth > MAX_NESTING && !nodes.is_empty() {
            self.mistake(
                place,
                format!("nodes nest more than {MAX_NESTING} levels deep"),
            );
            return next;
        }
        nodes.iter().enumerate().rfold(next, |next, (index, node)| {
            let place = Place {
                depth: place.depth + 1,
                ..place.index(index)
            };
            self.node(node, &place, next)
        })
    }

    /// A sequence that may not be empty.
    fn filled(&mut self, nodes: Option<&Vec<Node>>, place: &Place, next: OpIndex) -> OpIndex {
        let nodes = nodes.map_or(&[][..], Vec::as_slice);
        if nodes.is_empty() {
            self.mistake(place, "there must be at least one node");
        }
        self.sequence(nodes, place, next)
    }

    fn node(&mut self, node: &Node, place: &Place, next: OpIndex) -> OpIndex {
        self.check_keys(&node.keys(), NODES, place);
        self.check_settings(node.settings(), place);
        let step = |this: &mut Self, name, kind| this.step(name, kind, node.settings(), place);
        let compensation = node.compensation.as_ref();
        let compensation =
            compensation.and_then(|effect| self.compensation(effect, &place.field("compensate")));
        let op = match node {
            Node {
                step: Some(name), ..
            } => Op::Task {
                step: step(self, name, StepKind::Step),
                next,
                otherwise: None,
                compensation,
            },
            Node {
                effect: Some(name), ..
            } => Op::Task {
                step: step(self, name, StepKind::Effect),
                next,
                otherwise: None,
                compensation,
            },
            Node {
                gate: Some(name), ..
            } => {
                let otherwise = Some(self.push(Op::Gated(name.clone())));
                Op::Task {
                    step: step(self, name, StepKind::Predicate),
                    next,
                    otherwise,
                    compensation: None,
                }
            }
            Node {
                repeat_while: Some(name),
                ..
            } => {
                // The predicate and the body point at each other, so one is filled in later.
                let predicate = self.push(Op::End);
                let step = step(self, name, StepKind::Predicate);
                let body = self.filled(node.body.as_ref(), &place.field("do"), predicate);
                self.ops[predicate] = Op::Task {
                    step,
                    next: body,
                    otherwise: Some(next),
                    compensation: None,
                };
                return body;
            }
            Node {
                fork: Some(branches),
                ..
            } => self.parallel(node, place, |this, rules| {
                this.fork(branches, rules, &place.field("fork"), next)
            }),
            Node {
                for_each: Some(list),
                ..
            } => self.parallel(node, place, |this, rules| {
                this.for_each(list, node, rules, place, next)
            }),
            Node {
                choose: Some(cases),
                ..
            } => return self.choose(cases, &place.field("choose"), next),
            Node {
                sub_workflow: Some(name),
                ..
            } => Op::Child {
                workflow: self.name("workflow's name", name, place),
                version: node.version,
                continues_if_gated: node.continue_if_gated.unwrap_or(self.graph.format == 1),
                compensation,
                next,
            },
            Node {
                sleep_ms: Some(duration),
                ..
            } => Op::Sleep {
                duration: *duration,
                next,
            },
            Node {
                await_signal: Some(name),
                ..
            } => self.signal(name, node, place, next),
            Node {
                sleep_until: Some(key),
                ..
            } => Op::SleepUntil {
                key: self.name("time's key", key, place),
                next,
            },
            Node {
                try_body: Some(_), ..
            } => self.try_block(node, place, next),
            _ => return next,
        };
        self.push(op)
    }

    fn compensation(&mut self, effect: &Node, place: &Place) -> Option<OpIndex> {
        self.check_keys(&effect.keys(), COMPENSATIONS, place);
        self.check_settings(effect.settings(), place);
        let step = self.step(
            effect.effect.as_ref()?,
            StepKind::Effect,
            effect.settings(),
            place,
        );
        Some(self.push(Op::Compensation(step)))
    }

    fn try_block(&mut self, node: &Node, place: &Place, next: OpIndex) -> Op {
        if node.catch.is_none() && node.finally.is_none() {
            self.mistake(place, "`try` needs `catch` or `finally`");
        }
        // Each part runs as the block's only branch.
        let outer = mem::take(&mut self.widest);
        let finally = node.finally.as_ref().map(|nodes| {
            let join = self.push(Op::Join { next });
            self.filled(Some(nodes), &place.field("finally"), join)
        });
        let join = self.push(Op::Join {
            next: finally.unwrap_or(next),
        });
        let catch = node
            .catch
            .as_ref()
            .map(|nodes| self.sequence(nodes, &place.field("catch"), join));
        let body = self.filled(node.try_body.as_ref(), &place.field("try"), join);
        let width = 1 + mem::replace(&mut self.widest, outer);
        self.opens(width, place);
        Op::Try {
            body,
            catch,
            finally,
            next,
        }
    }

    /// Compiles a Fork or a ForEach, whose rules add to those of the enclosing one.
    fn parallel(
        &mut self,
        node: &Node,
        place: &Place,
        compile: impl FnOnce(&mut Self, Rules) -> Op,
    ) -> Op {
        let mut rules = self
            .rules
            .clone()
            .unwrap_or_else(|| Rules::of_format(self.graph.format));
        for (key, rule) in node.combine.iter().flatten() {
            rules.set(self.name("key to combine", key, place), *rule);
        }
        let outer = self.rules.replace(rules.clone());
        let op = compile(self, rules);
        self.rules = outer;
        op
    }

    fn fork(&mut self, branches: &[Vec<Node>], rules: Rules, place: &Place, next: OpIndex) -> Op {
        if !(2..=MAX_BRANCHES).contains(&branches.len()) {
            let count = branches.len();
            self.mistake(
                place,
                format!("a fork has 2 to {MAX_BRANCHES} branches, not {count}"),
            );
        }
        let join = self.push(Op::Join { next });
        let backwards = branches.iter().enumerate().rev();
        let (mut branches, widths): (Vec<_>, Vec<_>) = backwards
            .map(|(index, nodes)| self.branch(Some(nodes), &place.index(index), join))
            .unzip();
        branches.reverse();
        self.opens(widths.iter().sum(), place);
        Op::Fork {
            rules,
            branches,
            next,
        }
    }

    /// A branch's entry, and how many branches it needs at once, itself included.
    fn branch(
        &mut self,
        nodes: Option<&Vec<Node>>,
        place: &Place,
        join: OpIndex,
    ) -> (OpIndex, usize) {
        let outer = mem::take(&mut self.widest);
        let entry = self.filled(nodes, place, join);
        (entry, 1 + mem::replace(&mut self.widest, outer))
    }

    fn opens(&mut self, width: usize, place: &Place) {
        self.widest = self.widest.max(width);
        if width > MAX_NESTED_BRANCHES {
            let problem = format!(
                "{width} branches could be open at once, and the limit is {MAX_NESTED_BRANCHES}"
            );
            self.mistake(place, problem);
        }
    }

    fn for_each(
        &mut self,
        list: &str,
        node: &Node,
        rules: Rules,
        place: &Place,
        next: OpIndex,
    ) -> Op {
        let join = self.push(Op::Join { next });
        let (body, width) = self.branch(node.body.as_ref(), &place.field("do"), join);
        self.opens(width, place);
        let item = self.name(
            "element's key (`as`)",
            node.item.as_deref().unwrap_or(""),
            place,
        );
        if item == list {
            self.mistake(place, "the list and its element need different keys");
        }
        Op::ForEach {
            rules,
            list: self.name("list's key", list, place),
            item,
            body,
            width,
            next,
        }
    }

    fn choose(&mut self, cases: &[Case], place: &Place, next: OpIndex) -> OpIndex {
        if cases.iter().all(|case| case.guard.is_none()) {
            self.mistake(place, "there must be at least one `when` case");
        }
        cases
            .iter()
            .enumerate()
            .rfold(next, |later_cases, (index, case)| {
                let place = &place.index(index);
                let settings = Settings {
                    queue: case.queue.as_ref(),
                    retry: case.retry,
                    timeout: case.timeout_ms,
                };
                self.check_keys(&case.keys(), CASES, place);
                self.check_settings(settings, place);
                let Some(guard) = &case.guard else {
                    if case.otherwise.is_some() && index + 1 < cases.len() {
                        self.mistake(place, "`otherwise` must be the last case");
                    }
                    let body = case.otherwise.as_deref().unwrap_or_default();
                    return self.sequence(body, &place.field("otherwise"), next);
                };
                let body = self.sequence(
                    case.body.as_deref().unwrap_or_default(),
                    &place.field("do"),
                    next,
                );
                let step = self.step(guard, StepKind::Predicate, settings, place);
                self.push(Op::Task {
                    step,
                    next: body,
                    otherwise: Some(later_cases),
                    compensation: None,
                })
            })
    }

    fn signal(&mut self, name: &str, node: &Node, place: &Place, next: OpIndex) -> Op {
        if node.escalation.is_some() && node.timeout_ms.is_none() {
            self.mistake(place, "an escalation needs a timeout");
        }
        let escalation = node.escalation.as_ref();
        let escalation =
            escalation.map(|nodes| self.sequence(nodes, &place.field("escalate"), next));
        Op::Signal {
            in_branch: self.rules.is_some(),
            name: self.name("signal's name", name, place),
            timeout: node.timeout_ms,
            escalation,
            next,
        }
    }

    fn step(&mut self, name: &str, kind: StepKind, own: Settings<'_>, place: &Place) -> Step {
        let (graph, name) = (self.graph, self.name("step's name", name, place));
        let (queue, retry, timeout) = match graph.format {
            1 => (&name, Retry::none(), None),
            _ => (&graph.name, Retry::default(), Some(DEFAULT_TIMEOUT)),
        };
        let step = Step {
            queue: own.queue.or(graph.queue.as_ref()).unwrap_or(queue).clone(),
            retry: own.retry.or(graph.retry).unwrap_or(retry),
            timeout: own
                .timeout
                .or(graph.timeout_ms)
                .or(timeout)
                .map(Duration::from_millis),
            name,
            kind,
        };
        let other = self
            .names
            .entry(normalize_name(&step.name))
            .or_insert_with(|| step.clone());
        if (&other.name, other.kind) != (&step.name, step.kind) {
            let problem = format!("the {step} and the later {other} would match the same handler");
            self.mistake(place, problem);
        }
        step
    }

    fn check_settings(&mut self, settings: Settings<'_>, place: &Place) {
        let Settings {
            queue,
            retry,
            timeout,
        } = settings;
        if timeout == Some(0) {
            self.mistake(place, "a step's timeout cannot be zero");
        }
        if let Some(queue) = queue {
            self.name("queue's name", queue, place);
        }
        if let Some(Err(problem)) = retry.map(Retry::check) {
            self.mistake(place, problem);
        }
    }

    fn name(&mut self, what: &str, name: &str, place: &Place) -> String {
        if let Err(problem) = check_name(what, name, MAX_NAME_BYTES) {
            self.mistake(place, problem);
        }
        name.to_owned()
    }

    fn check_keys(&mut self, keys: &[&str], kinds: Kinds, place: &Place) {
        let Some((kind, options)) = kinds.iter().find(|(kind, _)| keys.contains(kind)) else {
            let kinds = quoted_list(kinds.iter().map(|(kind, _)| kind));
            return self.mistake(place, format!("expected one of the keys {kinds}"));
        };
        for key in keys
            .iter()
            .filter(|key| *key != kind && !options.contains(key))
        {
            self.mistake(place, format!("`{key}` does not go with `{kind}`"));
        }
        if self.graph.format == 1 && *kind != "await_signal" {
            for key in keys.iter().filter(|key| SINCE_FORMAT_2.contains(key)) {
                self.mistake(place, format!("`{key}` needs format 2"));
            }
        }
    }

    fn push(&mut self, op: Op) -> OpIndex {
        self.ops.push(op);
        self.ops.len() - 1
    }

    fn mistake(&mut self, place: &Place, problem: impl AsRef<str>) {
        self.mistakes
            .push(format!("{}: {}", place.path, problem.as_ref()));
    }
}
