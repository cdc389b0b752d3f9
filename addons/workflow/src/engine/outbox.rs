//! The writes that a parent and its child make to each other.
//!
//! No write spans two registers. So each is first recorded in the outbox of the instance that causes
//! it, then made, then removed. All are harmless to repeat.

use whitewater_client::Result;
use whitewater_kv::Cas;

use super::{Applied, Engine, not_registered};
use crate::context::Context;
use crate::graph::Op;
use crate::id::InstanceId;
use crate::machine::{self, Event, Message, Origin, State};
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
                && let Err(error) = self.commit(id, None, Event::Delivered(&done), None).await
            {
                postponed(id, error);
            }
        }
    }

    async fn deliver(&self, id: InstanceId, state: &State, message: Message) -> Result<Pending> {
        match (message, &state.origin) {
            (Message::StartChild(serial), _) => self.start_child(id, state, serial).await,
            (Message::CancelChild(serial), _) => self.cancel_child(id.child(serial)).await,
            (Message::ReportToParent, Origin::Parent { id, serial, .. }) => {
                self.report(*id, *serial, &state.status, &state.context)
                    .await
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
            .and_then(|workflow| machine::start(&workflow, origin, input.context, self.now()));
        match started {
            Ok(state) => {
                let is_new = self.insert(id.child(serial), &state).await?.is_won();
                Ok(is_new.then_some((id.child(serial), state)))
            }
            Err(refusal) => {
                self.report(
                    id,
                    serial,
                    &Status::failed(refusal.message()),
                    &Context::new(),
                )
                .await
            }
        }
    }

    async fn cancel_child(&self, id: InstanceId) -> Result<Pending> {
        let registers = &self.shard(id).stale;
        let found = registers.get(&id.0).await?;
        // A slow worker may yet try to start it. Using up the id makes that start lose.
        if found.version.number() == 0
            && let Cas::Won(_) = registers.delete(&id.0, found.version).await?
        {
            return Ok(None);
        }
        self.commit(id, None, Event::Cancel, None)
            .await
            .map(with_outbox)
    }

    async fn report(
        &self,
        parent: InstanceId,
        serial: u64,
        status: &Status,
        context: &Context,
    ) -> Result<Pending> {
        self.commit(
            parent,
            None,
            Event::ChildEnded {
                serial,
                status,
                context,
            },
            None,
        )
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
