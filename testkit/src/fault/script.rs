//! The injected faults, and what they plan for each request.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Action, Effect, Fault, SlowLink};
use crate::error::ClusterError;
use crate::server::nodes::NodeId;
use crate::server::request::Request;

/// A fault that has been injected. Dropping this leaves the fault in place.
#[derive(Clone, Debug)]
pub struct InjectedFault(watch::Sender<Progress>);

#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    hits: u64,
    cleared: bool,
}

impl InjectedFault {
    /// How many requests it has struck.
    pub fn hits(&self) -> u64 {
        self.0.borrow().hits
    }

    /// Waits until it has struck this many requests. Cancelling has no effect on the fault.
    pub async fn wait_for_hits(&self, hits: u64) {
        self.wait(|progress| progress.hits >= hits).await;
    }

    /// Stops it from striking again, and lets go of the requests that it is delaying.
    pub fn clear(&self) {
        self.0.send_modify(|progress| progress.cleared = true);
    }

    fn is_cleared(&self) -> bool {
        self.0.borrow().cleared
    }

    fn strike(&self, fault: &mut Fault) {
        fault.times = fault.times.map(|times| times - 1);
        self.0.send_modify(|progress| progress.hits += 1);
    }

    async fn wait(&self, until: impl FnMut(&Progress) -> bool) {
        // The channel cannot close while `self` holds its sender.
        let _ = self.0.subscribe().wait_for(until).await;
    }
}

#[derive(Debug)]
pub(crate) struct Delay(pub Duration, pub InjectedFault);

impl Delay {
    pub async fn pass(self) {
        let cleared = self.1.wait(|progress| progress.cleared);
        // Either end of the wait will do.
        let _ = tokio::time::timeout(self.0, cleared).await;
    }
}

/// What is to happen to one request.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub before: Vec<Delay>,
    pub effect: Option<Effect>,
    pub after: Vec<Delay>,
}

/// The injected faults, oldest first.
#[derive(Debug, Default)]
pub(crate) struct Script(Mutex<Vec<(Fault, InjectedFault)>>);

impl Script {
    pub fn add(&self, mut fault: Fault) -> Result<InjectedFault, ClusterError> {
        fault.check()?;
        let handle = InjectedFault(watch::Sender::default());
        self.0.lock().push((fault, handle.clone()));
        Ok(handle)
    }

    pub fn clear(&self) {
        for (_, handle) in self.0.lock().drain(..) {
            handle.clear();
        }
    }

    /// The slow link that a request travels on. It is chosen before the body has been read.
    pub fn link(&self, node: NodeId, operation: &str) -> Option<(Arc<SlowLink>, InjectedFault)> {
        self.0.lock().iter_mut().find_map(|(fault, handle)| {
            let Action::SlowLink(link) = &fault.action else {
                return None;
            };
            let link = link.clone();
            (!handle.is_cleared() && fault.is_due(node, operation, &[])).then(|| {
                handle.strike(fault);
                (link, handle.clone())
            })
        })
    }

    pub fn plan(&self, request: &Request) -> Plan {
        let mut plan = Plan::default();
        let mut faults = self.0.lock();
        faults.retain(|(_, handle)| !handle.is_cleared());
        for (fault, handle) in faults.iter_mut() {
            if matches!(fault.action, Action::SlowLink(_))
                || !fault.is_due(request.node, request.operation, &request.body)
            {
                continue;
            }
            match &fault.action {
                Action::DelayRequest(delay) => plan.before.push(Delay(*delay, handle.clone())),
                Action::DelayReply(delay) => plan.after.push(Delay(*delay, handle.clone())),
                Action::Effect(effect) if plan.effect.is_none() => {
                    plan.effect = Some(effect.clone())
                }
                _ => continue,
            }
            plan.after
                .extend(fault.reply_delay.map(|delay| Delay(delay, handle.clone())));
            handle.strike(fault);
        }
        plan
    }
}
