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
                .extend(queues(engine, &versions, handlers, only.as_ref()).await?);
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

/// The queues of the handlers' steps. It reads back through the versions until each handler has a
/// step and each queue of `only` is found, since old instances and old replicas outlive a deploy.
async fn queues(
    engine: &Engine,
    versions: &[Version],
    handlers: &BTreeMap<String, Handler>,
    only: Option<&BTreeSet<String>>,
) -> Result<BTreeSet<String>> {
    let mut queues = BTreeSet::new();
    // By handler, a step of its name and of another kind.
    let mut unmatched: BTreeMap<_, Option<Step>> =
        handlers.keys().map(|name| (name.clone(), None)).collect();
    let mut latest: Option<Workflow> = None;
    for version in versions.iter().rev() {
        let workflow = engine.catalog.get(*version).await?;
        for step in workflow.steps() {
            let name = normalize_name(&step.name);
            if handlers
                .get(&name)
                .is_some_and(|handler| handler.kind == step.kind)
            {
                queues.insert(step.queue.clone());
                unmatched.remove(&name);
            } else if let Some(namesake) = unmatched.get_mut(&name) {
                namesake.get_or_insert_with(|| step.clone());
            }
        }
        latest.get_or_insert(workflow);
        if unmatched.is_empty() && only.is_none_or(|only| only.is_subset(&queues)) {
            break;
        }
    }
    let mistakes = unmatched.iter().map(|(name, namesake)| {
        let Handler { name, kind, .. } = &handlers[name];
        match namesake {
            Some(step) => {
                format!("the {kind} handler `{name}` is of the wrong kind for the {step}")
            }
            None => format!("the handler `{name}` matches no step"),
        }
    });
    let mistakes: BTreeSet<_> = mistakes.collect();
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
