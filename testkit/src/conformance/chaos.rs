//! Chaos steps, each of which causes a fault and repairs it.

use std::{
    process::{Command, Stdio},
    time::Duration,
};

use serde_json::{Map, json};
use whitewater_client::runtime::Name;

use super::{
    report::{Halt, excerpt},
    target::{Nodes, Reply, Target},
    tokens::fresh_suffix,
};
use crate::{Cluster, ClusterError};

/// How many writes a lone node must refuse.
const MINORITY_WRITES: usize = 6;
/// A node that has not answered by now is taken to be out of reach.
const UNREACHABLE_AFTER: Duration = Duration::from_millis(100);

pub(super) async fn run(target: &Target<'_>, op: &str, values: &[String]) -> Result<(), Halt> {
    match &target.nodes {
        Nodes::Embedded(cluster) => Embedded { target, cluster }.run(op, values).await,
        Nodes::Live {
            chaos_command: Some(command),
        } => Ok(call_hook(command, op, values).await?),
        Nodes::Live {
            chaos_command: None,
        } => Err(Halt::Unsupported(
            "there is no chaos command; set WHITEWATER_CHAOS_CMD".to_owned(),
        )),
    }
}

/// The op and values go to the shell as arguments, so nothing in a fixture is run as code.
async fn call_hook(command: &str, op: &str, values: &[String]) -> Result<(), String> {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &format!(r#"{command} "$@""#), "sh", op])
        .args(values)
        .stdin(Stdio::null());
    let output = tokio::task::spawn_blocking(move || shell.output())
        .await
        .map_err(|error| error.to_string())?
        .map_err(|error| format!("cannot run the chaos command: {error}"))?;
    if output.status.success() {
        return Ok(());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let last_line = stderr
        .trim_end()
        .lines()
        .next_back()
        .unwrap_or("no message");
    Err(format!(
        "the chaos command ended with {}: {last_line}",
        output.status
    ))
}

impl From<ClusterError> for Halt {
    fn from(error: ClusterError) -> Self {
        Self::Failed(error.to_string())
    }
}

struct Embedded<'a> {
    target: &'a Target<'a>,
    cluster: &'a Cluster,
}

impl Embedded<'_> {
    async fn run(&self, op: &str, values: &[String]) -> Result<(), Halt> {
        let away = match (op, values) {
            ("chaos.restart", _) => vec![2],
            ("chaos.restart_owner", [feed]) => vec![self.owner_of(feed).await?],
            ("chaos.restart_owner", _) => return Err("it takes one arg, `feed`".to_owned().into()),
            ("chaos.stop_two", _) => vec![2, 3],
            ("chaos.partition", _) => vec![3],
            _ => {
                return Err(Halt::Unsupported(
                    "the embedded cluster has no such fault".to_owned(),
                ));
            }
        };
        let verdict = self.disrupt(op, &away).await;
        for node in away {
            self.cluster.heal_node(node).await?;
        }
        verdict?;
        for node in 1..=self.cluster.endpoints().len() {
            if !self.commits(node).await? {
                return Err(format!("node {node} commits nothing after the repair").into());
            }
        }
        Ok(())
    }

    /// Takes the nodes away, and checks what the cluster does without them.
    async fn disrupt(&self, op: &str, away: &[usize]) -> Result<(), Halt> {
        let health = Target::request("health", Map::new())?;
        for &node in away {
            match op {
                "chaos.partition" => self.cluster.partition_node(node).await?,
                _ => self.cluster.stop_node(node).await?,
            }
            if let Ok(Ok(_)) =
                tokio::time::timeout(UNREACHABLE_AFTER, self.target.send(node - 1, &health, None))
                    .await
            {
                return Err(format!("node {node} still answers").into());
            }
        }
        if op == "chaos.partition" && !self.commits(1).await? {
            return Err("the majority commits nothing".to_owned().into());
        }
        if op == "chaos.stop_two" {
            for _ in 0..MINORITY_WRITES {
                if self.commits(1).await? {
                    return Err("node 1 committed a write by itself".to_owned().into());
                }
            }
        }
        Ok(())
    }

    async fn commits(&self, node: usize) -> Result<bool, String> {
        Ok(self
            .wcl(node, format!("CREATE DOMAIN chaos{};", fresh_suffix()))
            .await?
            .is_success())
    }

    async fn owner_of(&self, feed: &str) -> Result<usize, String> {
        let feed = Name::new(feed).map_err(|error| error.to_string())?;
        let reply = self
            .wcl(1, format!("INSPECT PLACEMENT FOR FEED {feed};"))
            .await?;
        reply.body["results"][0]["data"]["owner"]
            .as_str()
            .and_then(|owner| owner.strip_prefix("control-")?.parse().ok())
            .ok_or_else(|| format!("cannot find the owner of {feed}: {}", excerpt(&reply.body)))
    }

    async fn wcl(&self, node: usize, script: String) -> Result<Reply, String> {
        let request = Target::request(
            "admin.wcl",
            Map::from_iter([("script".to_owned(), json!(script))]),
        )?;
        self.target.send(node - 1, &request, None).await
    }
}
