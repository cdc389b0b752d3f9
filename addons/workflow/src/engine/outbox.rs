//! The writes that a parent and its child make to each other.
//!
//! No write spans two registers. So each is first recorded in the outbox of the instance that causes
//! it, then made, then removed. All are harmless to repeat.

use whitewater_client::Result;

use super::{Applied, Engine, not_registered};
use crate::context::Context;
use crate::graph::Op;
use crate::id::InstanceId;
use crate::machine::{self, ChildEnd, Event, Message, Origin, State};
use crate::status::Status;

/// An instance whose own outbox was filled by a delivery.
type Pending = Option<(InstanceId, State)>;

impl Engine {
    /// Delivers an instance's outbox, and those that this fills. A message that fails falls due again.
    pub async fn deliver_outbox(&self, id: InstanceId, state: State) {
        let postponed = |id: InstanceId, error| {
            tracing::warn!(instance = %id, ?error, "a hand-over between instances will be retried");
        };
        let mut pending = vec![(id, state)];
        while let Some((id, state)) = pending.pop() {
            let mut done = Vec::new();
            for &message in &state.outbox {
                match self.deliver(id, &state, message).await {
                    Ok(next) => {
                        done.push(message);
                        pending.extend(next);
                    }
                    Err(error) => postponed(id, error),
                }
            }
            if !done.is_empty()
                && let Err(error) = self
                    .commit(
                        id,
                        None,
                        Event::Delivered {
                            messages: &done,
                            epoch: state.epoch,
                        },
                        None,
                    )
                    .await
            {
                postponed(id, error);
            }
        }
    }

    async fn deliver(&self, id: InstanceId, state: &State, message: Message) -> Result<Pending> {
        match (message, &state.origin) {
            (Message::StartChild(serial), _) => self.start_child(id, state, serial).await,
            (Message::CancelChild(serial), _) => {
                let event = Event::ParentStopped(state.epoch);
                self.reach_child(id, state, serial, event, ChildEnd::NeverStarted)
                    .await
            }
            (Message::ReportToParent, &Origin::Parent { id, serial, .. }) => {
                let graph = self.catalog.get(state.version).await?;
                let end = ChildEnd::Ran {
                    status: &state.status,
                    context: &state.final_context(&graph),
                    undoes_itself: graph.has_compensations() && state.undo.is_empty(),
                };
                self.report(id, serial, state.epoch, end).await
            }
            (Message::ReportToParent, Origin::Client { .. }) => Ok(None),
        }
    }

    async fn start_child(&self, id: InstanceId, parent: &State, serial: u64) -> Result<Pending> {
        let graph = self.catalog.get(parent.version).await?;
        let Some(input) = parent.view(&graph, serial) else {
            return Ok(None);
        };
        let Some(Op::Child {
            workflow: name,
            version,
            ..
        }) = graph.op(input.at)
        else {
            return Ok(None);
        };
        let origin = Origin::Parent {
            id,
            serial,
            depth: parent.origin.depth() + 1,
        };
        let workflow = self.catalog.find(name, *version).await?;
        let started = workflow
            .ok_or_else(|| not_registered(name, *version))
            .and_then(|workflow| machine::start(&workflow, origin, input.context, self.now()))
            .map(|state| State {
                epoch: parent.epoch,
                ..state
            });
        let if_absent = match &started {
            Ok(state) if self.insert(id.child(serial), state).await?.is_won() => {
                return Ok(started.ok().map(|state| (id.child(serial), state)));
            }
            Ok(_) => ChildEnd::NeverStarted,
            Err(refusal) => ChildEnd::Refused(refusal.message()),
        };
        self.reach_child(
            id,
            parent,
            serial,
            Event::ParentResumed(parent.epoch),
            if_absent,
        )
        .await
    }

    /// Applies `event` to a child. If that never started, it never will, and the parent is told.
    async fn reach_child(
        &self,
        id: InstanceId,
        parent: &State,
        serial: u64,
        event: Event<'_>,
        if_absent: ChildEnd<'_>,
    ) -> Result<Pending> {
        let (child, shard) = (id.child(serial), self.shard(id.child(serial)));
        let found = shard.stale.get(&child.0).await?;
        // A slow worker may yet try to start it. Using up the id makes that start lose.
        if found.version.number() == 0
            && shard.stale.delete(&child.0, found.version).await?.is_won()
        {
            return self.report(id, serial, parent.epoch, if_absent).await;
        }
        let applied = self.commit(child, None, event, None).await?;
        if !matches!(applied, Applied::NoInstance) {
            return Ok(with_outbox(applied));
        }
        // Its only write used up its id, or else it ran and has been removed.
        let end = match shard.stale.get(&child.0).await?.version.number() {
            ..=1 => if_absent,
            _ => ChildEnd::Ran {
                status: &Status::failed("it has been removed"),
                context: &Context::new(),
                undoes_itself: true,
            },
        };
        self.report(id, serial, parent.epoch, end).await
    }

    async fn report(
        &self,
        parent: InstanceId,
        serial: u64,
        epoch: u32,
        end: ChildEnd<'_>,
    ) -> Result<Pending> {
        let event = Event::ChildEnded { serial, epoch, end };
        self.commit(parent, None, event, None)
            .await
            .map(with_outbox)
    }
}

fn with_outbox(applied: Applied) -> Pending {
    let committed = applied
        .committed()
        .filter(|committed| committed.transition.delivers_outbox)?;
    Some((committed.id, committed.transition.state))
}
