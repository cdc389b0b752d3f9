//! The CPU of `ww produce` and `ww consume`, beside the library's for records of the same size.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use whitewater_client::Name;
use whitewater_client::wire::ReaderFrontier;
use whitewater_testkit::DEVELOPMENT_API_KEY;

use super::Options;
use crate::contenders::{Contender, Form, Job, ours};
use crate::process::{cargo, children_cpu_time, cpu_time, in_fresh_process, output_of};
use crate::report::{Report, Row, median};
use crate::servers::{Kind, Server};
use crate::workload::{FEED, Size, Workload};

const SIZE: Size = Size {
    records: 300_000,
    payload_bytes: 1024,
};

/// What fills a line. A JSON parser passes over one long string far sooner than over many values.
#[derive(Clone, Copy)]
enum Filling {
    Text,
    SmallFields,
}

pub async fn run(options: &Options, report: &Report) -> Result<()> {
    let ww = build_ww()?;
    let files = [lines_of(Filling::Text)?, lines_of(Filling::SmallFields)?];
    let mut figures = [const { [const { Vec::new() }; 3] }; 3];
    for _ in 0..options.rounds {
        let [text, small_fields, consumed] = &mut figures;
        add(text, produce(&ww, files[0].path())?);
        add(small_fields, produce(&ww, files[1].path())?);
        add(consumed, consume(&ww).await?);
    }
    let names = ["ww_produce", "ww_produce_small_fields", "ww_consume"];
    for (name, runs) in names.into_iter().zip(figures) {
        let [command, library, floor] = runs.map(median);
        let row = Row::new(name, "ns CPU/record", command, "the library", library);
        report.add(&row.with_floor(floor))?;
    }
    Ok(())
}

/// The CPU of the command, of the library, and of the floor: for `produce`, the library with a read
/// of the file and serde_json's check of each line; for `consume`, receiving alone.
type Costs = [f64; 3];

fn add(runs: &mut [Vec<f64>; 3], costs: Costs) {
    (runs.iter_mut().zip(costs)).for_each(|(runs, cost)| runs.push(cost));
}

fn produce(ww: &Path, lines: &Path) -> Result<Costs> {
    let server = || Server::start(Kind::TrimmedWhitewater);
    let path = lines.to_string_lossy();
    let arguments = ["produce", FEED, &path, "--key", "id", "--quiet"];
    let command = cpu_per_line(ww, &arguments, &server()?)?;
    let library = library_cpu(Contender::Write(Form::Binary), &server()?)?;
    Ok([command, library, library + cpu_to_read_and_check(lines)?])
}

async fn consume(ww: &Path) -> Result<Costs> {
    let server = &Server::whitewater()?;
    library_cpu(Contender::Write(Form::Binary), server)?;
    let arguments = [
        "consume",
        FEED,
        "--reader",
        "ww",
        "--until-idle",
        "1",
        "--quiet",
    ];
    let command = cpu_per_line(ww, &arguments, server)?;
    check_all_were_read(server).await?;
    let library = library_cpu(Contender::Read(Form::Binary), server)?;
    let floor = library_cpu(Contender::ReceiveOnly(Form::Binary), server)?;
    Ok([command, library, floor])
}

fn library_cpu(contender: Contender, server: &Server) -> Result<f64> {
    let job = Job {
        contender,
        address: server.address.clone(),
        size: SIZE,
        multi_thread: false,
    };
    in_fresh_process("contend", &job)
}

/// Reading the file, and having serde_json pass over each line.
fn cpu_to_read_and_check(lines: &Path) -> Result<f64> {
    const LINE_BYTES: usize = SIZE.payload_bytes + 1;
    const LINES_PER_READ: usize = 250;
    let (mut file, mut piece) = (File::open(lines)?, vec![0; LINES_PER_READ * LINE_BYTES]);
    let before = cpu_time()?;
    for _ in 0..SIZE.records / LINES_PER_READ {
        file.read_exact(&mut piece)?;
        for line in piece.chunks(LINE_BYTES) {
            serde_json::from_slice::<IgnoredAny>(line)?;
        }
    }
    Ok((cpu_time()? - before).as_nanos() as f64 / SIZE.records as f64)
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

/// Objects of the workload's size, with its keys.
fn lines_of(filling: Filling) -> Result<NamedTempFile> {
    let item = |number: usize| json!({"sku": format!("SKU-{}", fastrand::u32(..100_000)), "name": "A product with a name", "price": f64::from(fastrand::u16(..)) / 100.0, "line": number, "tags": ["new", "sale"], "gift": fastrand::bool()});
    let mut out = BufWriter::new(NamedTempFile::new()?);
    for (number, (key, _)) in Workload::new(SIZE).records().enumerate() {
        let mut line = json!({"id": str::from_utf8(key)?, "number": number, "paid": true, "tags": ["a", "b"], "text": ""});
        if let Filling::SmallFields = filling {
            line["items"] = (0..8).map(item).collect();
        }
        let room = SIZE.payload_bytes - line.to_string().len();
        line["text"] = String::from_iter((0..room).map(|_| fastrand::alphanumeric())).into();
        writeln!(out, "{line}")?;
    }
    Ok(out.into_inner()?)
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
