//! Stopping, retrying and removing instances.

use whitewater_client::{Error, Result};

use super::Workflows;
use crate::id::InstanceId;
use crate::machine::{Event, State, Wait};
use crate::status::Status;
use crate::text::conflict;

impl Workflows {
    /// Stops an instance and its descendants. It gives `false` if the instance had already ended,
    /// or begun to.
    ///
    /// Running handlers are interrupted, and then the compensations and each `finally` run. The
    /// instance is running until they have; [`await_completion`](Self::await_completion) waits for that.
    ///
    /// If this call is cancelled, the instance may still stop. Workers then see to its descendants.
    pub async fn cancel(&self, id: InstanceId) -> Result<bool> {
        self.apply(id, Event::Cancel { reason: None }).await
    }

    /// As [`cancel`](Self::cancel), with a reason that the instance and its history keep.
    pub async fn cancel_with_reason(&self, id: InstanceId, reason: &str) -> Result<bool> {
        self.apply(
            id,
            Event::Cancel {
                reason: Some(reason),
            },
        )
        .await
    }

    /// Ends an instance at once as cancelled, without the cleanup that it has yet to run. This is
    /// for one whose compensation can never succeed. Its children are cancelled.
    ///
    /// It gives `false` if the instance had already ended. It can be cancelled and called again.
    pub async fn terminate(&self, id: InstanceId, reason: &str) -> Result<bool> {
        self.apply(id, Event::Terminate { reason }).await
    }

    /// Lets a failed instance go on from its failed step, or tries a blocked one's tasks at once.
    /// It gives `false` for an instance that is running and has no task to free.
    ///
    /// Each step keeps its idempotency key and gets all its tries again, and the branches and
    /// children that the failure stopped go on too. It is a conflict if a compensation or a
    /// `finally` ran on the way out, since later steps would then build on what has been undone.
    ///
    /// If this call is cancelled, the instance may still go on.
    pub async fn retry(&self, id: InstanceId) -> Result<bool> {
        let refused = |error| refusal(error, id, "retried");
        if let Some(state) = self.0.shard(id).latest.get(&id.0).await?.value
            && state.status.has_ended()
        {
            self.check_children_resumable(id, state)
                .await
                .map_err(refused)?;
        }
        self.apply(id, Event::Retry).await.map_err(refused)
    }

    /// Deletes an instance that has ended, and says whether there was one. Its id stays used, in a
    /// row of about 100 bytes, so that a repeated start cannot run it again.
    ///
    /// It can be cancelled and called again.
    pub async fn remove(&self, id: InstanceId) -> Result<bool> {
        let applied = self.0.apply(id, Event::Remove, None).await;
        let applied = applied.map_err(|error| refusal(error, id, "removed"))?;
        Ok(applied.committed().is_some())
    }

    /// A child that cannot go on would only fail its parent again.
    async fn check_children_resumable(&self, id: InstanceId, state: State) -> Result<()> {
        let mut parents = vec![(id, state)];
        while let Some((id, parent)) = parents.pop() {
            for thread in parent.threads() {
                let Wait::Child(serial) = thread.wait else {
                    continue;
                };
                let child = id.child(serial);
                let found = self.0.shard(child).latest.get(&child.0).await?;
                match found.value {
                    Some(state) if state.status != Status::Completed => {
                        state.check_resumable().map_err(|error| {
                            error.with_context(format!("its SubWorkflow {child}"))
                        })?;
                        parents.push((child, state));
                    }
                    None if found.version.number() > 1 => {
                        return Err(conflict(format!(
                            "its SubWorkflow {child} has been removed"
                        )));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// Other errors leave it open whether the call took effect.
fn refusal(error: Error, id: InstanceId, action: &str) -> Error {
    if error.is_conflict() && !error.is_ambiguous() {
        error.with_context(format!("the instance {id} cannot be {action}"))
    } else {
        error
    }
}
