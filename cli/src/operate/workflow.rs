//! `ww workflow`: looks at instances, and mends them.

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use whitewater_client::{Client, Name};
use whitewater_workflow::{Instance, InstanceId, StatusKind, Workflows};

use super::Group;
use crate::output::{print, say};
use crate::table::Format;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List instances
    Ls {
        /// The Domain of the workflows
        domain: Name,
        /// Only those of this workflow
        #[arg(long, value_name = "NAME")]
        workflow: Option<String>,
        /// Only those that are running, completed, gated, failed or cancelled
        #[arg(long)]
        status: Option<StatusKind>,
        /// Stop after this many
        #[arg(long, value_name = "N")]
        count: Option<usize>,
    },
    /// Show an instance
    Show {
        #[command(flatten)]
        target: Target,
        /// Print its graph as a Mermaid flowchart, with its place marked
        #[arg(long)]
        graph: bool,
    },
    /// List what has happened to an instance
    History(Target),
    /// Go on with a failed or blocked instance, from the step that failed
    Retry(Target),
    /// Cancel an instance, which then runs its compensations
    Cancel {
        #[command(flatten)]
        target: Target,
        /// Why, for its history
        #[arg(long, default_value = "cancelled with ww")]
        reason: String,
    },
    /// Send an instance a signal
    Signal {
        #[command(flatten)]
        target: Target,
        /// The signal's name
        name: String,
        /// A JSON object to merge into the context
        #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
        payload: Option<Value>,
        /// Only for the wait with this number, as `show` gives it
        #[arg(long, value_name = "N")]
        wait: Option<u32>,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The Domain of the workflows
    domain: Name,
    /// The instance's id
    id: InstanceId,
}

async fn open(client: &Client, domain: &Name) -> Result<Workflows> {
    Ok(Workflows::builder(client, domain.as_str())
        .existing()
        .open()
        .await?)
}

async fn look(client: &Client, domain: &Name) -> Result<Workflows> {
    Ok(Workflows::builder(client, domain.as_str())
        .read_only()
        .open()
        .await?)
}

impl Target {
    async fn inspect(&self, client: &Client) -> Result<Instance> {
        let instance = look(client, &self.domain).await?.inspect(self.id).await?;
        instance.with_context(|| format!("{} has no instance {}", self.domain, self.id))
    }

    async fn print_status(&self, client: &Client, format: Format) -> Result<()> {
        format.print_rows(COLUMNS, &[summary(&self.inspect(client).await?)])
    }
}

const COLUMNS: &[&str] = &[
    "id",
    "workflow",
    "correlation_id",
    "updated_at_ns",
    "status",
];

fn summary(instance: &Instance) -> Value {
    json!({
        "id": instance.id,
        "workflow": instance.workflow,
        "correlation_id": instance.correlation_id,
        "updated_at_ns": instance.updated_at,
        "status": instance.status.to_string(),
    })
}

pub async fn run(args: Group<Command>, client: Client, format: Format) -> Result<()> {
    match args.command {
        Command::Ls {
            domain,
            workflow,
            status,
            count,
        } => {
            let mut list = look(&client, &domain).await?.list();
            if let Some(workflow) = workflow {
                list = list.workflow(workflow);
            }
            if let Some(status) = status {
                list = list.status(status);
            }
            let instances = list.stream().take(count.unwrap_or(usize::MAX));
            format
                .print_stream(COLUMNS, instances.map_ok(|each| summary(&each)).err_into())
                .await
        }
        Command::Show {
            target,
            graph: true,
        } => print(target.inspect(&client).await?.to_mermaid()).map(drop),
        Command::Show { target, .. } => {
            let mut fields: serde_json::Map<_, _> =
                serde_json::from_value(json!(target.inspect(&client).await?))?;
            fields.remove("history");
            format.print_object(&fields.into())
        }
        Command::History(target) => {
            let history = target.inspect(&client).await?.history;
            if history.dropped > 0 {
                say(format_args!(
                    "{} earlier entries were dropped",
                    history.dropped
                ));
            }
            let rows = Vec::from_iter(history.entries.iter().map(|entry| json!(entry)));
            format.print_rows(&["time", "kind", "name", "attempt", "detail"], &rows)
        }
        Command::Retry(target) => {
            let is_retried = open(&client, &target.domain)
                .await?
                .retry(target.id)
                .await?;
            ensure!(
                is_retried,
                "the instance {} has not failed, and is not blocked",
                target.id
            );
            target.print_status(&client, format).await
        }
        Command::Cancel { target, reason } => {
            let workflows = open(&client, &target.domain).await?;
            if !workflows.cancel_with_reason(target.id, &reason).await? {
                say("it had already ended, or begun to");
            }
            target.print_status(&client, format).await
        }
        Command::Signal {
            target,
            name,
            payload,
            wait,
        } => {
            let mut signal = open(&client, &target.domain)
                .await?
                .signal(target.id, &name);
            if let Some(payload) = &payload {
                signal = signal.payload(payload);
            }
            if let Some(wait) = wait {
                signal = signal.for_wait(wait);
            }
            signal.send().await?;
            target.print_status(&client, format).await
        }
    }
}
