//! Checks a worker's handlers against the registered graphs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use whitewater_client::runtime::Backoff;
use whitewater_client::{Error, Result};

use super::handlers::{Handler, Handlers};
use crate::engine::{Engine, not_registered};
use crate::graph::{Step, Workflow};
use crate::id::Version;
use crate::text::{normalize_name, quoted_list};

#[derive(Debug, Default)]
pub(super) struct Bindings {
    /// By workflow, then by folded name.
    handlers: BTreeMap<String, BTreeMap<String, Handler>>,
    /// The queues that the handlers' steps had when the worker started.
    pub queues: BTreeSet<String>,
    only: Option<BTreeSet<String>>,
}

impl Bindings {
    pub async fn check(
        engine: &Engine,
        sets: Vec<Handlers>,
        only: Option<BTreeSet<String>>,
        timeout: Duration,
    ) -> Result<Self> {
        let mut bindings = Self::default();
        for Handlers { workflow, list } in sets {
            for handler in list {
                let name = handler.name.clone();
                let of_workflow = bindings.handlers.entry(workflow.clone()).or_default();
                if let Some(other) = of_workflow.insert(normalize_name(&name), handler) {
                    let other = other.name;
                    return Err(Error::invalid(format!(
                        "`{other}` and `{name}` handle the same step of `{workflow}`"
                    )));
                }
            }
        }
        if bindings.handlers.is_empty() {
            return Err(Error::invalid("the worker has no handlers"));
        }
        let mut backoff = engine.backoff(Some(timeout), Duration::from_secs(1));
        for (workflow, handlers) in &bindings.handlers {
            let versions = registered(engine, workflow, &mut backoff).await?;
            bindings
                .queues
                .extend(queues(engine, &versions, handlers).await?);
        }
        if let Some(only) = only {
            if only.is_empty() || !only.is_subset(&bindings.queues) {
                let (given, real) = (quoted_list(&only), quoted_list(&bindings.queues));
                return Err(Error::invalid(format!(
                    "the worker's queues ({given}) must be among its handlers': {real}"
                )));
            }
            (bindings.queues, bindings.only) = (only.clone(), Some(only));
        }
        Ok(bindings)
    }

    pub fn workflows(&self) -> BTreeSet<String> {
        self.handlers.keys().cloned().collect()
    }

    /// The handler, if this worker takes the step.
    pub fn handler(&self, workflow: &str, step: &Step) -> Option<&Handler> {
        let handler = self
            .handlers
            .get(workflow)?
            .get(&normalize_name(&step.name))?;
        let on_our_queue = self
            .only
            .as_ref()
            .is_none_or(|only| only.contains(&step.queue));
        (handler.kind == step.kind && on_our_queue).then_some(handler)
    }
}

async fn registered(
    engine: &Engine,
    workflow: &str,
    backoff: &mut Backoff,
) -> Result<Vec<Version>> {
    loop {
        let versions = engine.catalog.versions(workflow).await?;
        if !versions.is_empty() {
            return Ok(versions);
        }
        if !backoff.wait().await {
            return Err(not_registered(workflow, None));
        }
    }
}

/// Each handler is held to the latest version that has its step, since instances of an older
/// version may still need one that has been removed.
async fn queues(
    engine: &Engine,
    versions: &[Version],
    handlers: &BTreeMap<String, Handler>,
) -> Result<Vec<String>> {
    let (mut queues, mut mistakes) = (Vec::new(), BTreeSet::new());
    let mut unmatched = handlers.clone();
    let mut latest: Option<Workflow> = None;
    for version in versions.iter().rev() {
        let workflow = engine.catalog.get(*version).await?;
        for step in workflow.steps() {
            match unmatched.get(&normalize_name(&step.name)) {
                Some(handler) if handler.kind == step.kind => queues.push(step.queue.clone()),
                Some(Handler { name, kind, .. }) => {
                    mistakes.insert(format!(
                        "the {kind} handler `{name}` is of the wrong kind for the {step}"
                    ));
                }
                None => {}
            }
        }
        workflow
            .steps()
            .for_each(|step| drop(unmatched.remove(&normalize_name(&step.name))));
        latest.get_or_insert(workflow);
        if unmatched.is_empty() {
            break;
        }
    }
    mistakes.extend(
        unmatched
            .values()
            .map(|handler| format!("the handler `{}` matches no step", handler.name)),
    );
    match latest {
        Some(workflow) if !mistakes.is_empty() => {
            let steps = Vec::from_iter(
                workflow
                    .steps()
                    .map(Step::to_string)
                    .collect::<BTreeSet<_>>(),
            );
            let (name, mistakes) = (workflow.name(), Vec::from_iter(mistakes).join("; "));
            Err(Error::invalid(format!(
                "{mistakes}. The workflow `{name}` has: {}",
                steps.join(", ")
            )))
        }
        _ => Ok(queues),
    }
}
