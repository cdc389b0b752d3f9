//! Data for stdout; messages and progress for stderr.

use std::convert::Infallible;
use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use whitewater_spec::markdown::visible;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// Writes to stdout and flushes. Gives `false` if the reader has gone, which is no error.
pub fn print(data: impl AsRef<[u8]>) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(data.as_ref())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to stdout"),
    }
}

/// Writes a message to stderr. Control characters in it, which may be a server's, are spelled out.
pub fn say(message: impl Display) {
    let text: String = message
        .to_string()
        .lines()
        .map(|line| visible(line) + "\n")
        .collect();
    // With stderr closed there is nobody to tell.
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Says the status every few seconds, when it has changed.
pub async fn show_progress(enabled: bool, status: impl Fn() -> String) -> Infallible {
    let mut shown = status();
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let latest = status();
        if enabled && latest != shown {
            say(format_args!("so far: {latest}"));
            shown = latest;
        }
    }
}

/// `1 line`, `2 lines`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `json` with the control characters escaped that serde_json leaves, and a terminal would obey.
pub fn escape_controls(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' => escaped += &format!("\\u{:04x}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    escaped
}
