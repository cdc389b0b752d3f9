//! Runs the steps of a scenario in order.

use std::{env, path::Path, time::Duration};

use serde_json::{Map, Value};
use uuid::Uuid;
use whitewater_client::wire;

use super::{
    Outcome, RawStep, Report, SetupError, Summary, args, chaos, expect,
    fixture::{Fixture, Step, fixture_files},
    report::Halt,
    target::{Nodes, Reply, Target},
    tokens::{Scope, as_text},
};
use crate::{Cluster, DEVELOPMENT_API_KEY};

const RESEND_INTERVAL: Duration = Duration::from_millis(500);

/// Runs fixture files against one cluster, embedded or live.
#[derive(Debug)]
pub struct Runner<'a> {
    target: Target<'a>,
    resends: u32,
}

impl<'a> Runner<'a> {
    /// Targets an embedded cluster. Chaos steps stop its nodes, and waiting moves its clock.
    pub fn embedded(cluster: &'a Cluster) -> Result<Self, SetupError> {
        Self::new(
            cluster.endpoints(),
            cluster.api_key(),
            Nodes::Embedded(cluster),
        )
    }

    /// Targets a running cluster. Scenarios leave their resources behind on it.
    ///
    /// `chaos_command` is a shell command that is given a chaos step's op and argument values,
    /// and must cause the fault and repair it. Without one, such steps are unsupported.
    pub fn live(
        urls: impl IntoIterator<Item = impl AsRef<str>>,
        api_key: &str,
        chaos_command: Option<String>,
    ) -> Result<Self, SetupError> {
        Self::new(urls, api_key, Nodes::Live { chaos_command })
    }

    /// Targets the cluster at `WHITEWATER_CONFORMANCE_URLS` (comma-separated), or returns `None`
    /// if that is unset.
    ///
    /// The key is `WHITEWATER_ADMIN_API_KEY`, else `WHITEWATER_API_KEY`, else the development
    /// key. The chaos command is `WHITEWATER_CHAOS_CMD`.
    pub fn from_env() -> Result<Option<Self>, SetupError> {
        let variable = |name| {
            let value = env::var_os(name)?.to_string_lossy().trim().to_owned();
            Some(value).filter(|value| !value.is_empty())
        };
        let Some(urls) = variable("WHITEWATER_CONFORMANCE_URLS") else {
            return Ok(None);
        };
        let key = variable("WHITEWATER_ADMIN_API_KEY").or_else(|| variable("WHITEWATER_API_KEY"));
        let urls = urls.split(',').filter(|url| !url.trim().is_empty());
        let key = key.as_deref().unwrap_or(DEVELOPMENT_API_KEY);
        Self::live(urls, key, variable("WHITEWATER_CHAOS_CMD")).map(Some)
    }

    fn new(
        urls: impl IntoIterator<Item = impl AsRef<str>>,
        api_key: &str,
        nodes: Nodes<'a>,
    ) -> Result<Self, SetupError> {
        Ok(Self {
            target: Target::new(urls, api_key, nodes)?,
            resends: 120,
        })
    }

    /// Sets how often a step is sent again after a transport error or a 5xx. The default is 120.
    #[must_use]
    pub fn resends(mut self, resends: u32) -> Self {
        self.resends = resends;
        self
    }

    /// Runs every `.json` file of a directory in name order, calling `on_report` after each.
    ///
    /// Fails without running any if there are none, or if no node answers. Cancelling it is
    /// like cancelling [`run_file`](Self::run_file).
    pub async fn run_dir(
        &self,
        dir: impl AsRef<Path>,
        mut on_report: impl FnMut(&Report),
    ) -> Result<Summary, SetupError> {
        let files = fixture_files(dir)?;
        self.target.check_reachable().await?;
        let mut reports = Vec::new();
        for file in files {
            let report = self.run_file(&file).await;
            on_report(&report);
            reports.push(report);
        }
        Ok(Summary { reports })
    }

    /// Runs one fixture file up to its first bad step. A file that cannot be read fails.
    ///
    /// Cancelling it abandons the scenario where it is. During a chaos step that can leave
    /// embedded nodes stopped; an external chaos command runs on to its end.
    pub async fn run_file(&self, file: impl AsRef<Path>) -> Report {
        let file = file.as_ref();
        let name = file
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let (outcome, raw_steps) = match Fixture::read(file) {
            Ok(fixture) => {
                let mut run = Run {
                    runner: self,
                    api_key: fixture.api_key.as_deref(),
                    scope: Scope::new(),
                    raw_reason: None,
                };
                run.steps(&fixture.steps).await
            }
            Err(why) => (Outcome::Failed(why), Vec::new()),
        };
        Report {
            name,
            outcome,
            raw_steps,
        }
    }
}

/// One scenario under way.
struct Run<'a> {
    runner: &'a Runner<'a>,
    api_key: Option<&'a str>,
    scope: Scope,
    /// Why the current step bypassed the generated types.
    raw_reason: Option<String>,
}

impl Run<'_> {
    async fn steps(&mut self, steps: &[Step]) -> (Outcome, Vec<RawStep>) {
        let mut raw_steps = Vec::new();
        for (number, step) in (1..).zip(steps) {
            let result = self.step(step).await;
            raw_steps.extend(self.raw_reason.take().map(|reason| RawStep {
                step: number,
                reason,
            }));
            let placed = |why| format!("step {number} ({}): {why}", step.op);
            match result {
                Ok(()) => {}
                Err(Halt::Failed(why)) => return (Outcome::Failed(placed(why)), raw_steps),
                Err(Halt::Unsupported(why)) => {
                    return (Outcome::Unsupported(placed(why)), raw_steps);
                }
            }
        }
        (Outcome::Passed, raw_steps)
    }

    async fn step(&mut self, step: &Step) -> Result<(), Halt> {
        let target = &self.runner.target;
        let mut step_uuids = Vec::new();
        if step.op.starts_with("chaos.") {
            let values: Vec<_> = self
                .fill(&step.args, &mut step_uuids)?
                .values()
                .map(as_text)
                .collect();
            return chaos::run(target, &step.op, &values).await;
        }
        let operation = args::operation_id(&step.op);
        if !wire::OPERATIONS.iter().any(|known| known.id == operation) {
            return Err(Halt::Unsupported(
                "the contract has no such operation".to_owned(),
            ));
        }
        let mut attempts_left = step.poll.attempts();
        loop {
            let expect = self.fill(&step.expect, &mut Vec::new())?;
            let verdict = self
                .send(&operation, step, &mut step_uuids)
                .await?
                .and_then(|reply| {
                    expect::check(&expect, &reply, &self.scope.bindings).map(|()| reply)
                });
            attempts_left -= 1;
            match verdict {
                Ok(reply) => {
                    if let Some(name) = &step.bind {
                        self.scope.bindings.bind(name, reply.body);
                    }
                    return Ok(());
                }
                Err(why) if attempts_left == 0 => return Err(why.into()),
                Err(_) => target.wait(step.poll.interval()).await,
            }
        }
    }

    /// Sends a step until its result is not transient or the budget is spent. The inner error
    /// is a transport failure, which a poll may outlast.
    async fn send(
        &mut self,
        operation: &str,
        step: &Step,
        step_uuids: &mut Vec<Uuid>,
    ) -> Result<Result<Reply, String>, Halt> {
        let target = &self.runner.target;
        let mut resent = 0;
        loop {
            let fields = args::to_wire(operation, self.fill(&step.args, step_uuids)?)?;
            let request = Target::request(operation, fields)?;
            self.raw_reason.clone_from(&request.raw);
            let result = target.send(resent as usize, &request, self.api_key).await;
            let transient = !result.as_ref().is_ok_and(|reply| reply.status < 500);
            if !transient || resent == self.runner.resends {
                if let Ok(Reply {
                    undecodable: Some(why),
                    ..
                }) = result
                {
                    return Err(why.into());
                }
                return Ok(result);
            }
            resent += 1;
            target.wait(RESEND_INTERVAL).await;
        }
    }

    fn fill(
        &mut self,
        object: &Map<String, Value>,
        step_uuids: &mut Vec<Uuid>,
    ) -> Result<Map<String, Value>, String> {
        let target = &self.runner.target;
        self.scope.fill(object, step_uuids, &|| target.now_ns())
    }
}
