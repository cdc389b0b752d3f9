//! What a process has used, and how to run a job in a fresh one.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The root of the workspace that this was built from.
pub const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// User plus system time of all of this process's threads.
pub fn cpu_time() -> Result<Duration> {
    cpu_time_of(UsageWho::RUSAGE_SELF)
}

/// This process's user time alone.
pub fn user_time() -> Result<Duration> {
    let time = getrusage(UsageWho::RUSAGE_SELF)?.user_time();
    Ok(Duration::from_micros(time.num_microseconds().try_into()?))
}

/// User plus system time of the children that have been waited for.
pub fn children_cpu_time() -> Result<Duration> {
    cpu_time_of(UsageWho::RUSAGE_CHILDREN)
}

fn cpu_time_of(who: UsageWho) -> Result<Duration> {
    let usage = getrusage(who)?;
    Ok(Duration::from_micros(
        (usage.user_time() + usage.system_time())
            .num_microseconds()
            .try_into()?,
    ))
}

/// The most KiB that this process has had resident. `getrusage` would count its parent's too.
pub fn peak_memory() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let mut words = status
        .split_whitespace()
        .skip_while(|word| *word != "VmHWM:");
    Ok(words
        .nth(1)
        .context("the system reports no peak")?
        .parse()?)
}

/// The CPU nanoseconds that `work` takes for each of its `records`.
pub async fn cpu_per_record(records: usize, work: impl Future<Output = Result<()>>) -> Result<f64> {
    let before = cpu_time()?;
    work.await?;
    Ok((cpu_time()? - before).as_nanos() as f64 / records as f64)
}

/// This program with a hidden subcommand, whose argument is JSON.
pub fn own_command(subcommand: &str, argument: &impl Serialize) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([subcommand, &serde_json::to_string(argument)?]);
    Ok(command)
}

/// Runs a command to its end, and gives its output.
pub fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(
        output.status.success(),
        "{command:?} ended with {}",
        output.status
    );
    Ok(output.stdout)
}

/// Runs a job where no earlier one has warmed the allocator or raised the peak of memory.
pub fn in_fresh_process<T: DeserializeOwned>(subcommand: &str, job: &impl Serialize) -> Result<T> {
    Ok(serde_json::from_slice(&output_of(&mut own_command(
        subcommand, job,
    )?)?)?)
}

/// Cargo, in the workspace's root.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(WORKSPACE);
    cargo
}
