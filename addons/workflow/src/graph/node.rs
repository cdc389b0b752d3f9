//! A graph as it is written, in Rust or in JSON. The order of the fields is part of its version.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Combine, Retry};
use crate::id::Version;
use crate::time::{Millis, millis};

/// Declares a JSON object in which every key is optional and no other key is allowed.
macro_rules! object {
    ($(#[$meta:meta])* $name:ident $expecting:literal { $($field:ident $key:literal: $type:ty,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields, expecting = $expecting)]
        #[must_use]
        pub struct $name {$(
            #[serde(rename = $key, skip_serializing_if = "Option::is_none")]
            pub(super) $field: Option<$type>,
        )+}

        impl $name {
            const EMPTY: Self = Self { $($field: None,)+ };

            /// The keys that are present.
            pub(super) fn keys(&self) -> Vec<&'static str> {
                [$(self.$field.as_ref().map(|_| $key),)+].into_iter().flatten().collect()
            }
        }
    };
}

object! {
    /// One node of a graph. Nodes nest freely, and are checked when the graph is compiled.
    Node "a node, such as {\"step\": \"name\"}" {
        step "step": String,
        effect "effect": String,
        gate "gate": String,
        fork "fork": Vec<Vec<Node>>,
        for_each "for_each": String,
        item "as": String,
        choose "choose": Vec<Case>,
        body "do": Vec<Node>,
        repeat_while "while": String,
        sub_workflow "sub_workflow": String,
        version "version": Version,
        sleep_ms "sleep_ms": Millis,
        await_signal "await_signal": String,
        timeout_ms "timeout_ms": Millis,
        escalation "escalate": Vec<Node>,
        sleep_until "sleep_until": String,
        try_body "try": Vec<Node>,
        catch "catch": Vec<Node>,
        finally "finally": Vec<Node>,
        queue "queue": String,
        retry "retry": Retry,
        combine "combine": BTreeMap<String, Combine>,
        continue_if_gated "continue_if_gated": bool,
        compensation "compensate": Box<Node>,
    }
}

object! {
    /// One case of a [`Node::choose`].
    Case "a case, such as {\"when\": \"name\", \"do\": []}" {
        guard "when": String,
        body "do": Vec<Node>,
        otherwise "otherwise": Vec<Node>,
        queue "queue": String,
        retry "retry": Retry,
        timeout_ms "timeout_ms": Millis,
    }
}

fn sequence(nodes: impl IntoIterator<Item = Node>) -> Vec<Node> {
    nodes.into_iter().collect()
}

/// Drops nodes of any depth. Their own `Drop` recurses.
pub(super) fn discard(mut nodes: Vec<Node>) {
    while let Some(node) = nodes.pop() {
        let cases = node.choose.into_iter().flatten();
        let bodies = cases.flat_map(|case| [case.body, case.otherwise]);
        nodes.extend(
            bodies
                .chain([
                    node.body,
                    node.escalation,
                    node.try_body,
                    node.catch,
                    node.finally,
                ])
                .flatten()
                .flatten(),
        );
        nodes.extend(node.compensation.map(|node| *node));
        nodes.extend(node.fork.into_iter().flatten().flatten());
    }
}

impl Node {
    /// A task on a worker. The context keys that it changed are merged back.
    pub fn step(name: impl Into<String>) -> Self {
        Self {
            step: Some(name.into()),
            ..Self::EMPTY
        }
    }

    /// A task on a worker that leaves the context unchanged.
    pub fn effect(name: impl Into<String>) -> Self {
        Self {
            effect: Some(name.into()),
            ..Self::EMPTY
        }
    }

    /// A predicate. If it is false, the whole instance ends as `gated:<name>`.
    pub fn gate(name: impl Into<String>) -> Self {
        Self {
            gate: Some(name.into()),
            ..Self::EMPTY
        }
    }

    /// Parallel branches, then a join.
    ///
    /// A branch sees the context as it was at the fork, with its own changes. If two
    /// disagree about a key the fork fails, unless it says how to [`combine`](Self::combine) them.
    pub fn fork(branches: impl IntoIterator<Item = impl IntoIterator<Item = Self>>) -> Self {
        Self {
            fork: Some(branches.into_iter().map(sequence).collect()),
            ..Self::EMPTY
        }
    }

    /// One branch for each element of the list at the key `list`, joined as in a [fork](Self::fork).
    ///
    /// A branch finds its element at the key `item`. What it writes there replaces the element.
    pub fn for_each(
        list: impl Into<String>,
        item: impl Into<String>,
        body: impl IntoIterator<Item = Self>,
    ) -> Self {
        Self {
            for_each: Some(list.into()),
            item: Some(item.into()),
            body: Some(sequence(body)),
            ..Self::EMPTY
        }
    }

    /// The first case whose guard holds, if any.
    pub fn choose(cases: impl IntoIterator<Item = Case>) -> Self {
        Self {
            choose: Some(cases.into_iter().collect()),
            ..Self::EMPTY
        }
    }

    /// The body, then again while `predicate` holds.
    pub fn do_while(body: impl IntoIterator<Item = Self>, predicate: impl Into<String>) -> Self {
        Self {
            body: Some(sequence(body)),
            repeat_while: Some(predicate.into()),
            ..Self::EMPTY
        }
    }

    /// A child instance, started with this context. The keys that it changed are merged back when
    /// it completes or is gated. Its gate ends this instance too, unless the node has
    /// [`continue_if_gated`](Self::continue_if_gated). If it fails or is cancelled, the node fails.
    pub fn sub_workflow(workflow: impl Into<String>) -> Self {
        Self {
            sub_workflow: Some(workflow.into()),
            ..Self::EMPTY
        }
    }

    /// A durable timer, which holds no worker.
    pub fn sleep(duration: Duration) -> Self {
        Self {
            sleep_ms: Some(millis(duration)),
            ..Self::EMPTY
        }
    }

    /// A durable timer that ends at the time which the context holds at `key`: RFC 3339 text with
    /// an offset, or a [`Timestamp`](whitewater_client::Timestamp).
    pub fn sleep_until(key: impl Into<String>) -> Self {
        Self {
            sleep_until: Some(key.into()),
            ..Self::EMPTY
        }
    }

    /// Runs `body`, with a [`catch`](Self::catch), a [`finally`](Self::finally) or both. If the
    /// body does not reach its end, its steps are compensated before either runs.
    pub fn try_block(body: impl IntoIterator<Item = Self>) -> Self {
        Self {
            try_body: Some(sequence(body)),
            ..Self::EMPTY
        }
    }

    /// Sets what runs when a try block's body fails. The flow goes on after it. A cancellation
    /// and a false gate are not caught.
    pub fn catch(self, nodes: impl IntoIterator<Item = Self>) -> Self {
        Self {
            catch: Some(sequence(nodes)),
            ..self
        }
    }

    /// Sets what runs last in a try block, however the block ends. Cancelling does not interrupt it.
    pub fn finally(self, nodes: impl IntoIterator<Item = Self>) -> Self {
        Self {
            finally: Some(sequence(nodes)),
            ..self
        }
    }

    /// Sets the [effect](Self::effect) that undoes a step, an effect or a SubWorkflow if
    /// the instance fails, is gated or is cancelled. Compensations run one at a time, the latest
    /// first, and each sees the context as its step left it.
    ///
    /// A step that may have acted without reporting success is compensated too, so the effect must
    /// cope with there being nothing to undo. See [`Task::compensates`](crate::Task::compensates).
    pub fn compensate(self, effect: Self) -> Self {
        Self {
            compensation: Some(Box::new(effect)),
            ..self
        }
    }

    /// Says how a Fork or a ForEach, and those inside it, join their branches' writes to `key`.
    pub fn combine(mut self, key: impl Into<String>, rule: Combine) -> Self {
        self.combine
            .get_or_insert_default()
            .insert(key.into(), rule);
        self
    }

    /// Lets this instance go on when the SubWorkflow is gated.
    pub fn continue_if_gated(self) -> Self {
        Self {
            continue_if_gated: Some(true),
            ..self
        }
    }

    /// Waits for one signal of this name, and merges its payload into the context.
    pub fn await_signal(name: impl Into<String>) -> Self {
        Self {
            await_signal: Some(name.into()),
            ..Self::EMPTY
        }
    }

    /// Sets the queue of a step, effect, gate or loop predicate. The default is the graph's queue,
    /// or else the workflow's name.
    pub fn queue(self, queue: impl Into<String>) -> Self {
        Self {
            queue: Some(queue.into()),
            ..self
        }
    }

    /// Sets the retry policy of a step, effect, gate or loop predicate. The default is the graph's.
    pub fn retry(self, retry: Retry) -> Self {
        Self {
            retry: Some(retry),
            ..self
        }
    }

    /// Pins a SubWorkflow's version. The default is the latest when the child starts.
    pub fn version(self, version: Version) -> Self {
        Self {
            version: Some(version),
            ..self
        }
    }

    /// Limits each attempt of a step, effect, gate or loop predicate, or the wait for a signal.
    ///
    /// An attempt that times out has failed, and its retry policy applies. A wait that times out
    /// fails, unless it has an [escalation](Self::escalate).
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout_ms: Some(millis(timeout)),
            ..self
        }
    }

    /// Sets what runs when the wait for a signal times out. The flow rejoins after it.
    pub fn escalate(self, nodes: impl IntoIterator<Item = Self>) -> Self {
        Self {
            escalation: Some(sequence(nodes)),
            ..self
        }
    }
}

impl Case {
    /// Runs `body` if the predicate `guard` holds.
    pub fn when(guard: impl Into<String>, body: impl IntoIterator<Item = Node>) -> Self {
        Self {
            guard: Some(guard.into()),
            body: Some(sequence(body)),
            ..Self::EMPTY
        }
    }

    /// Runs `body` if no guard held. It must be the last case.
    pub fn otherwise(body: impl IntoIterator<Item = Node>) -> Self {
        Self {
            otherwise: Some(sequence(body)),
            ..Self::EMPTY
        }
    }

    /// Sets the guard's queue.
    pub fn queue(self, queue: impl Into<String>) -> Self {
        Self {
            queue: Some(queue.into()),
            ..self
        }
    }

    /// Limits each attempt of the guard.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout_ms: Some(millis(timeout)),
            ..self
        }
    }

    /// Sets the guard's retry policy.
    pub fn retry(self, retry: Retry) -> Self {
        Self {
            retry: Some(retry),
            ..self
        }
    }
}
