//! A claimed step, and how it fails.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use uuid::Uuid;
use whitewater_client::runtime::WithCauses;
use whitewater_client::{BoxError, Error, Result};

use crate::context::{Changes, Context, Data, from_context, to_context, write_back};
use crate::engine::Committed;
use crate::graph::{Step, Workflow};
use crate::id::InstanceId;
use crate::machine::{Attempt, Event, FailureKind, WaitCount};
use crate::status::Status;

/// One attempt at one step of one instance. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Task(Arc<Claimed>);

#[derive(Debug)]
struct Claimed {
    token: Token,
    workflow: Workflow,
    step: Step,
    index: Option<usize>,
    context: Context,
    cause: Option<Status>,
    undoes: Option<u64>,
    waits: BTreeMap<String, WaitCount>,
    obsolete: CancellationToken,
}

impl Task {
    pub(crate) fn claimed_in(committed: &Committed) -> impl Iterator<Item = Self> {
        let Committed {
            id,
            workflow,
            transition,
        } = committed;
        transition.claimed.iter().filter_map(|&attempt| {
            let view = transition.state.view(workflow, attempt.serial)?;
            Some(Self(Arc::new(Claimed {
                token: Token {
                    instance: *id,
                    attempt,
                },
                workflow: workflow.clone(),
                step: workflow.step(view.at)?.clone(),
                index: view.index,
                context: view.context,
                cause: view.cause,
                undoes: view.undoes,
                waits: transition.state.waits.clone(),
                obsolete: CancellationToken::new(),
            })))
        })
    }

    /// What a hand-made worker reports with.
    pub fn token(&self) -> Token {
        self.0.token
    }

    /// The instance.
    pub fn instance(&self) -> InstanceId {
        self.0.token.instance
    }

    /// The workflow, in the instance's version.
    pub fn workflow(&self) -> &Workflow {
        &self.0.workflow
    }

    /// The step.
    pub fn step(&self) -> &Step {
        &self.0.step
    }

    /// Which attempt this is, from 1. Those lost with a worker count too.
    pub fn attempt(&self) -> u32 {
        self.0.token.attempt.number
    }

    /// The same for every attempt, and different for every other task: each round of a loop and
    /// each element of a list has its own. Give it to whatever must act only once.
    pub fn idempotency_key(&self) -> Uuid {
        self.instance().idempotency_key(self.0.token.attempt.serial)
    }

    /// The element's index in the innermost ForEach.
    pub fn index(&self) -> Option<usize> {
        self.0.index
    }

    /// The context, as your own type or as a `serde_json::Value`.
    pub fn context<C: Data>(&self) -> Result<C> {
        from_context(&self.0.context)
    }

    /// What `after` changes in the context, for a hand-made worker to report. Keys and nested
    /// fields that `C` lacks are left alone.
    pub fn changes<C: Data>(&self, after: &C) -> Result<Changes> {
        self.changes_from(&to_context(&self.context::<C>()?)?, after)
    }

    pub(crate) fn changes_from<C: Data>(&self, before: &Context, after: &C) -> Result<Changes> {
        write_back(&self.0.context, before, after)
    }

    /// For a compensation, the [idempotency key](Self::idempotency_key) of the step that it undoes.
    ///
    /// That step may have acted without reporting, so that the context lacks its result, or its
    /// request may still be on its way. The key finds what it did, and should bar what it has yet to do.
    /// A SubWorkflow has no key that anything else has seen.
    pub fn compensates(&self) -> Option<Uuid> {
        Some(self.instance().idempotency_key(self.0.undoes?))
    }

    /// The failure, gate or cancellation that a catch, a finally or a compensation is running for.
    pub fn cause(&self) -> Option<&Status> {
        self.0.cause.as_ref()
    }

    /// The number that the next wait for this signal will have. Pass it to whoever is to answer,
    /// for [`Signal::for_wait`](crate::Signal::for_wait).
    ///
    /// It is `None` in a graph of format 1, and unless the signal is awaited only outside every Fork
    /// and ForEach. Waits inside them show their numbers in [`Waiting::Signal`](crate::Waiting::Signal).
    pub fn next_wait(&self, signal: &str) -> Option<u32> {
        let is_known = !self.workflow().is_format_1() && self.workflow().awaits_in_sequence(signal);
        let begun = self.0.waits.get(signal).map_or(0, |count| count.begun);
        is_known.then_some(begun.saturating_add(1))
    }

    /// Whether a [`Worker`](crate::Worker) has found that the result is no longer wanted, because
    /// the attempt has timed out, its branch has stopped or another attempt has begun. The worker
    /// then drops the handler's future, so this is for blocking code and for tasks that it spawned.
    pub fn is_obsolete(&self) -> bool {
        self.0.obsolete.is_cancelled()
    }

    /// Waits until [`is_obsolete`](Self::is_obsolete). Cancelling is safe.
    pub async fn obsolete(&self) {
        self.0.obsolete.cancelled().await;
    }

    pub(crate) fn mark_obsolete(&self) {
        self.0.obsolete.cancel();
    }
}

/// Stands for one attempt at a task. As text it can be passed to another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token {
    pub(crate) instance: InstanceId,
    pub(crate) attempt: Attempt,
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "1.{}.{}.{}",
            self.instance, self.attempt.serial, self.attempt.number
        )
    }
}

impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (instance, attempt) = text.strip_prefix("1.")?.split_once('.')?;
            let (serial, number) = attempt.split_once('.')?;
            let attempt = Attempt {
                serial: serial.parse().ok()?,
                number: number.parse().ok()?,
            };
            Some(Self {
                instance: instance.parse().ok()?,
                attempt,
            })
        };
        parse().ok_or_else(|| Error::invalid("that is not the token of a task"))
    }
}

/// A step's error that no retry can mend. It fails the step whatever the retry policy.
///
/// From a first attempt it also says that the step did nothing, so the step is not compensated.
#[derive(Debug)]
pub struct Permanent(Marker);

/// The source of a [`Permanent`]. Wrappers such as `anyhow` hide an error's type, but not its source.
#[derive(Debug)]
struct Marker(BoxError);

impl Permanent {
    /// Marks `error` as permanent.
    pub fn new(error: impl Into<BoxError>) -> Self {
        Self(Marker(error.into()))
    }
}

impl fmt::Display for Permanent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("permanent failure")
    }
}

impl std::error::Error for Permanent {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Marker {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source()
    }
}

/// An attempt's error, as it is recorded.
pub(crate) struct Failure {
    pub text: String,
    pub kind: FailureKind,
}

impl Failure {
    pub fn transient(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            kind: FailureKind::Transient,
        }
    }

    pub fn unstorable(error: Error) -> Self {
        Self {
            kind: FailureKind::Unstorable,
            ..BoxError::from(error).into()
        }
    }

    pub fn undecodable(error: impl Into<BoxError>) -> Self {
        Self {
            kind: FailureKind::Undecodable,
            ..error.into().into()
        }
    }

    pub fn event(&self, token: Token) -> Event<'_> {
        Event::Fail {
            attempt: token.attempt,
            error: &self.text,
            kind: self.kind,
        }
    }
}

impl From<BoxError> for Failure {
    fn from(error: BoxError) -> Self {
        let error: &(dyn std::error::Error + 'static) = &*error;
        let mut chain = std::iter::successors(Some(error), |error| error.source());
        let is_permanent = chain.any(|error| error.is::<Marker>());
        Self {
            text: WithCauses(error).to_string(),
            kind: if is_permanent {
                FailureKind::Permanent
            } else {
                FailureKind::Transient
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_token() {
        let text = "1.00000000-0000-0000-0000-000000000007.3.2";
        let token = Token {
            instance: InstanceId(Uuid::from_u128(7)),
            attempt: Attempt {
                serial: 3,
                number: 2,
            },
        };
        assert_eq!(
            (token.to_string().as_str(), text.parse().ok()),
            (text, Some(token))
        );
        assert!(text.replacen('1', "2", 1).parse::<Token>().is_err());
    }
}
