//! The CPU of `ww produce` and `ww consume`, beside the library's for records of the same size.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use whitewater_client::Name;
use whitewater_client::wire::ReaderFrontier;
use whitewater_testkit::DEVELOPMENT_API_KEY;

use super::Options;
use crate::contenders::{Contender, Form, Job, ours};
use crate::process::{cargo, children_cpu_time, in_fresh_process, output_of};
use crate::report::{Report, Row, median};
use crate::servers::Server;
use crate::workload::{Size, Workload};

const SIZE: Size = Size {
    records: 300_000,
    payload_bytes: 1024,
};
const FEED: &str = "bench.lines";

pub async fn run(options: &Options, report: &Report) -> Result<()> {
    let ww = build_ww()?;
    let lines = tempfile::NamedTempFile::new()?;
    write_lines(BufWriter::new(&lines))?;
    let path = lines.path().to_string_lossy();
    let sides = [
        (
            "ww_produce",
            Contender::Write(Form::Binary),
            vec!["produce", FEED, &path, "--key", "id", "--create", "--quiet"],
        ),
        (
            "ww_consume",
            Contender::Read(Form::Binary),
            vec![
                "consume",
                FEED,
                "--reader",
                "ww",
                "--until-idle",
                "1",
                "--quiet",
            ],
        ),
    ];
    let mut figures = [const { (Vec::new(), Vec::new()) }; 2];
    for _ in 0..options.rounds {
        let server = Server::whitewater()?;
        for ((_, contender, arguments), (command, library)) in sides.iter().zip(&mut figures) {
            command.push(cpu_per_line(&ww, arguments, &server)?);
            let job = Job {
                contender: *contender,
                address: server.address.clone(),
                size: SIZE,
                multi_thread: false,
            };
            library.push(in_fresh_process("contend", &job)?);
        }
        check_all_were_read(&server).await?;
    }
    for ((name, ..), (command, library)) in sides.into_iter().zip(figures) {
        report.add(&Row::new(
            name,
            "ns CPU/record",
            median(command),
            "the library",
            median(library),
        ))?;
    }
    Ok(())
}

async fn check_all_were_read(server: &Server) -> Result<()> {
    let feed = ours::feed(&server.address, Form::Binary).await?;
    let frontier = ReaderFrontier::new(Name::new(&format!("{FEED}.ww"))?);
    let frontier = feed.client().call(&frontier).await?;
    let counts = (frontier.committed, frontier.unacknowledged);
    ensure!(
        counts == (SIZE.records as u64, 0),
        "lines were left: {frontier:?}"
    );
    Ok(())
}

fn build_ww() -> Result<PathBuf> {
    let messages = output_of(cargo().args([
        "build",
        "--release",
        "--bin",
        "ww",
        "--message-format",
        "json",
    ]))?;
    serde_json::Deserializer::from_slice(&messages)
        .into_iter::<Value>()
        .find_map(|message| Some(message.ok()?["executable"].as_str()?.into()))
        .context("cargo built no program")
}

/// Objects with the workload's keys, a few short fields, and text that fills them to its size.
fn write_lines(mut out: impl Write) -> Result<()> {
    for (number, (key, _)) in Workload::new(SIZE).records().enumerate() {
        let mut line = json!({"id": str::from_utf8(key)?, "number": number, "paid": true, "tags": ["a", "b"], "text": ""});
        let room = SIZE.payload_bytes - line.to_string().len();
        line["text"] = String::from_iter((0..room).map(|_| fastrand::alphanumeric())).into();
        writeln!(out, "{line}")?;
    }
    Ok(out.flush()?)
}

/// The whole process counts, its start included. Its output goes to the null device.
fn cpu_per_line(ww: &Path, arguments: &[&str], server: &Server) -> Result<f64> {
    let before = children_cpu_time()?;
    output_of(
        Command::new(ww)
            .args(arguments)
            .env("WHITEWATER_ENDPOINTS", &server.address)
            .env("WHITEWATER_API_KEY", DEVELOPMENT_API_KEY)
            .stdout(Stdio::null()),
    )?;
    Ok((children_cpu_time()? - before).as_nanos() as f64 / SIZE.records as f64)
}
