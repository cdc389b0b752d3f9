//! Ctrl-C and SIGTERM, as requests to stop.

use std::fmt;

use anyhow::{Context, Result};
#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

const SIGINT: u8 = 2;

/// While one of these lives, a signal no longer kills the process.
pub struct Signals {
    #[cfg(unix)]
    streams: [Signal; 2],
    #[cfg(windows)]
    ctrl_c: tokio::signal::windows::CtrlC,
}

/// A signal cut the work short.
#[derive(Debug, Clone, Copy)]
pub struct Interrupted(u8);

impl Signals {
    pub fn catch() -> Result<Self> {
        const FAILED: &str = "cannot listen for signals";
        Ok(Self {
            #[cfg(unix)]
            streams: [
                signal(SignalKind::interrupt()).context(FAILED)?,
                signal(SignalKind::terminate()).context(FAILED)?,
            ],
            #[cfg(windows)]
            ctrl_c: tokio::signal::windows::ctrl_c().context(FAILED)?,
        })
    }

    #[cfg(unix)]
    pub async fn next(&mut self) -> Interrupted {
        const SIGTERM: u8 = 15;
        let [interrupt, terminate] = &mut self.streams;
        tokio::select! {
            _ = interrupt.recv() => Interrupted(SIGINT),
            _ = terminate.recv() => Interrupted(SIGTERM),
        }
    }

    #[cfg(windows)]
    pub async fn next(&mut self) -> Interrupted {
        self.ctrl_c.recv().await;
        Interrupted(SIGINT)
    }

    /// Runs `work`, unless a signal comes first.
    pub async fn unless_signalled<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, Interrupted> {
        tokio::select! {
            biased;
            signal = self.next() => Err(signal),
            output = work => Ok(output),
        }
    }
}

impl Interrupted {
    /// What a shell reports for a process that the signal ended.
    pub fn exit_status(&self) -> u8 {
        128 + self.0
    }
}

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}
