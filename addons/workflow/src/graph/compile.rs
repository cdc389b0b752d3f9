//! Checks a graph and lowers it to operations, from its end backwards.

use std::collections::HashMap;
use std::mem;

use super::{Case, Graph, Node, Op, OpIndex, Retry, Step, StepKind};
use crate::limits::{MAX_BRANCHES, MAX_NAME_BYTES, MAX_NESTED_BRANCHES, MAX_NESTING};
use crate::text::{check_name, normalize_name, quoted_list};

/// The key that makes a node of each kind, and the other keys that it may have.
const KINDS: [(&str, &[&str]); 10] = [
    ("step", &["queue", "retry"]),
    ("effect", &["queue", "retry"]),
    ("gate", &["queue", "retry"]),
    ("fork", &[]),
    ("for_each", &["as", "do"]),
    ("choose", &[]),
    ("while", &["do", "queue", "retry"]),
    ("sub_workflow", &["version"]),
    ("sleep_ms", &[]),
    ("await_signal", &["timeout_ms", "escalate"]),
];
const CASES: [(&str, &[&str]); 2] = [("when", &["do", "queue", "retry"]), ("otherwise", &[])];

/// The operations and the first of them, or every mistake with its place.
pub(super) fn compile(graph: &Graph) -> Result<(Vec<Op>, OpIndex), Vec<String>> {
    let mut compiler = Compiler {
        graph,
        ops: Vec::new(),
        names: HashMap::new(),
        widest: 0,
        mistakes: Vec::new(),
    };
    let end = compiler.push(Op::End);
    let entry = compiler.filled(
        Some(&graph.nodes),
        &Place {
            path: "nodes".into(),
            depth: 0,
        },
        end,
    );
    let top = Place {
        path: "the graph".into(),
        depth: 0,
    };
    compiler.settings(graph.queue.as_ref(), graph.retry, &top);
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
    mistakes: Vec<String>,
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
        self.check_keys(&node.keys(), &KINDS, place);
        self.settings(node.queue.as_ref(), node.retry, place);
        let step = |this: &mut Self, name, kind| {
            this.step(name, kind, node.queue.as_ref(), node.retry, place)
        };
        let op = match node {
            Node {
                step: Some(name), ..
            } => Op::Task {
                step: step(self, name, StepKind::Step),
                next,
                otherwise: None,
            },
            Node {
                effect: Some(name), ..
            } => Op::Task {
                step: step(self, name, StepKind::Effect),
                next,
                otherwise: None,
            },
            Node {
                gate: Some(name), ..
            } => {
                let otherwise = Some(self.push(Op::Gated(name.clone())));
                Op::Task {
                    step: step(self, name, StepKind::Predicate),
                    next,
                    otherwise,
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
                };
                return body;
            }
            Node {
                fork: Some(branches),
                ..
            } => self.fork(branches, &place.field("fork"), next),
            Node {
                for_each: Some(list),
                ..
            } => self.for_each(list, node, place, next),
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
            _ => return next,
        };
        self.push(op)
    }

    fn fork(&mut self, branches: &[Vec<Node>], place: &Place, next: OpIndex) -> Op {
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
        Op::Fork { branches, next }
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

    fn for_each(&mut self, list: &str, node: &Node, place: &Place, next: OpIndex) -> Op {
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
                self.check_keys(&case.keys(), &CASES, place);
                self.settings(case.queue.as_ref(), case.retry, place);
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
                let step = self.step(
                    guard,
                    StepKind::Predicate,
                    case.queue.as_ref(),
                    case.retry,
                    place,
                );
                self.push(Op::Task {
                    step,
                    next: body,
                    otherwise: Some(later_cases),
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
            name: self.name("signal's name", name, place),
            timeout: node.timeout_ms,
            escalation,
            next,
        }
    }

    fn step(
        &mut self,
        name: &str,
        kind: StepKind,
        queue: Option<&String>,
        retry: Option<Retry>,
        place: &Place,
    ) -> Step {
        let name = self.name("step's name", name, place);
        let queue = queue.or(self.graph.queue.as_ref()).unwrap_or(&name).clone();
        let step = Step {
            name,
            kind,
            queue,
            retry: retry.or(self.graph.retry).unwrap_or_default(),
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

    fn settings(&mut self, queue: Option<&String>, retry: Option<Retry>, place: &Place) {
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

    fn check_keys(&mut self, keys: &[&str], kinds: &[(&str, &[&str])], place: &Place) {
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
