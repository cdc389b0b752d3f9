//! Starting `ww`, and reading what it did.

use std::fmt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use whitewater_testkit::Cluster;

pub const FEED: &str = "shop.orders";

/// `ww` with these arguments, and none of the caller's environment.
pub fn ww(args: &[&str]) -> Ww {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ww"));
    command.args(args).env_clear().kill_on_drop(true);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    Ww(command)
}

pub struct Ww(pub Command);

impl Ww {
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn on(self, cluster: &Cluster) -> Self {
        self.env("WHITEWATER_ENDPOINTS", &cluster.endpoints().join(","))
            .env("WHITEWATER_API_KEY", cluster.api_key())
    }

    pub fn within(mut self, dir: impl AsRef<Path>) -> Self {
        self.0.current_dir(dir);
        self
    }

    pub fn spawn(mut self) -> Child {
        self.0.spawn().unwrap()
    }

    pub async fn run(self) -> Ran {
        self.feed("").await
    }

    /// Runs it with this on stdin.
    pub async fn feed(self, input: impl AsRef<[u8]>) -> Ran {
        let mut child = self.spawn();
        let mut stdin = child.stdin.take().unwrap();
        // It may rightly end before it has read everything.
        let writing = async move { drop(stdin.write_all(input.as_ref()).await) };
        tokio::join!(finish(child), writing).0
    }
}

pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    /// Without progress, which depends on how long it took.
    pub stderr: String,
}

impl Ran {
    /// The stdout of a run that must have been clean.
    #[track_caller]
    pub fn clean(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = self.status.map_or("killed".into(), |code| code.to_string());
        write!(
            f,
            "status: {status}\n--- stdout\n{}--- stderr\n{}",
            self.stdout, self.stderr
        )
    }
}

pub async fn patiently<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(180), work)
        .await
        .expect("it hangs")
}

pub async fn until(is_so: impl Fn() -> bool) {
    patiently(async {
        while !is_so() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

pub async fn finish(child: Child) -> Ran {
    let output = patiently(child.wait_with_output()).await.unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    let messages = stderr
        .split_inclusive('\n')
        .filter(|line| !line.starts_with("so far: "));
    Ran {
        status: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: messages.collect(),
    }
}

pub fn lines_of(child: &mut Child) -> Lines<BufReader<ChildStdout>> {
    BufReader::new(child.stdout.take().unwrap()).lines()
}

pub async fn next_line(lines: &mut Lines<BufReader<ChildStdout>>) -> String {
    patiently(lines.next_line())
        .await
        .unwrap()
        .expect("stdout has ended")
}

#[cfg(unix)]
pub async fn signal(child: &Child, name: &str) {
    let script = format!("kill -{name} {}", child.id().unwrap());
    assert!(
        Command::new("sh")
            .args(["-c", &script])
            .status()
            .await
            .unwrap()
            .success()
    );
}

pub fn produce(cluster: &Cluster, more: &[&str]) -> Ww {
    ww(&[&["produce", FEED, "--key", "id", "--create"], more].concat()).on(cluster)
}

/// Lines numbered from 0, spread over 97 keys.
pub fn numbered(count: usize) -> String {
    (0..count)
        .map(|n| format!("{{\"id\":\"k{}\",\"n\":{n}}}\n", n % 97))
        .collect()
}

/// The key and payload of each record of the Feed.
pub fn stored(cluster: &Cluster) -> Vec<(String, String)> {
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let records = cluster.records(FEED).unwrap_or_default();
    records
        .iter()
        .map(|record| (text(&record.key), text(&record.payload)))
        .collect()
}

/// Snapshots a run, with ids, times and ports blanked.
macro_rules! assert_ran {
    ($ran:expr) => {{
        let shown = $ran.to_string();
        insta::with_settings!({omit_expression => true, filters => vec![
            (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "[id]"),
            (r"\b\d{19}\b", "[time]"),
            (r#""cursor":"[^"]*""#, r#""cursor":"[cursor]""#),
            (r"127\.0\.0\.1:\d+", "[address]"),
            (r"os error \d+", "os error"),
        ]}, { insta::assert_snapshot!(shown) })
    }};
}
pub(crate) use assert_ran;
