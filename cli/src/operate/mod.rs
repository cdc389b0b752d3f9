//! An operator's commands. Only those that say so change anything.

mod catalog;
mod health;
mod kv;
mod lag;
mod redrive;
mod seek;
mod state;
mod workflow;

use anyhow::Result;

use crate::Outcome;
use crate::connect::Connection;
use crate::table::Format;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the resources of one kind
    Ls(With<catalog::List>),
    /// Show one resource
    Describe(With<catalog::Describe>),
    /// Show how far behind each Reader, Subscription and Pipe is
    Lag(With<lag::Args>),
    /// Move a Reader or a Subscription
    Seek(With<seek::Args>),
    /// Send dead letters back to the consumers that gave them up, once
    Redrive(With<redrive::Args>),
    /// Check that this key can read and write now. A failed check exits with 1
    Health(With<health::Args>),
    /// Look inside a StateStore
    Store(With<Group<state::Store>>),
    /// Query an Index
    Index(With<Group<state::Index>>),
    /// Look inside a key-value store
    Kv(With<kv::Args>),
    /// Look at workflow instances, and retry, cancel or signal one
    Workflow(With<Group<workflow::Command>>),
}

// A command's own arguments, and those that all of them take.
#[derive(clap::Args)]
pub struct With<A: clap::Args> {
    #[command(flatten)]
    args: A,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Group<C: clap::Subcommand> {
    #[command(subcommand)]
    command: C,
}

impl<A: clap::Args> With<A> {
    async fn run(
        self,
        command: impl AsyncFnOnce(A, whitewater_client::Client, Format) -> Result<()>,
    ) -> Result<Outcome> {
        command(self.args, self.connection.open().await?, self.format).await?;
        Ok(Outcome::Clean)
    }
}

pub async fn run(command: Command) -> Result<Outcome> {
    match command {
        Command::Ls(with) => with.run(catalog::list).await,
        Command::Describe(with) => with.run(catalog::describe).await,
        Command::Lag(with) => with.run(lag::run).await,
        Command::Redrive(with) => with.run(redrive::run).await,
        Command::Seek(with) => with.run(seek::run).await,
        Command::Health(with) => {
            health::run(with.args, with.connection.client()?, with.format).await
        }
        Command::Store(with) => with.run(state::store).await,
        Command::Kv(with) => with.run(kv::run).await,
        Command::Workflow(with) => with.run(workflow::run).await,
        Command::Index(with) => with.run(state::index).await,
    }
}
