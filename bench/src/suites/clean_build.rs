//! A user's clean debug build, beside that of a program on reqwest, tokio and serde alone.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;

use crate::process::{WORKSPACE, cargo, children_cpu_time, output_of};
use crate::report::{Report, Row};

const MANIFEST: &str = r#"
[package]
name = "program"
edition = "2024"

[dependencies]
serde = { version = "1", features = ["derive"] }
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
"#;

const BARE_DEPENDENCY: &str =
    r#"reqwest = { version = "0.13", default-features = false, features = ["json", "rustls"] }"#;

const BARE_PROGRAM: &str = r#"
#[derive(serde::Serialize, serde::Deserialize)]
struct Order { id: String }

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let request = reqwest::Client::new().post(std::env::var("URL")?).json(&Order { id: "o1".into() });
    println!("{}", request.send().await?.json::<Order>().await?.id);
    Ok(())
}
"#;

const OUR_PROGRAM: &str = r#"
#[derive(serde::Serialize, serde::Deserialize, whitewater_client::WwCodec)]
struct Order { #[ww(key)] id: String }

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let orders = whitewater_client::Client::from_env()?.feed::<String, Order>("shop.orders")?;
    orders.writer("checkout").await?.append(&Order { id: "o1".into() }).await?;
    Ok(())
}
"#;

pub fn run(report: &Report) -> Result<()> {
    let client = serde_json::to_string(&Path::new(WORKSPACE).join("client"))?;
    let ours = build(
        &format!("whitewater-client = {{ path = {client} }}"),
        OUR_PROGRAM,
    )?;
    let bare = build(BARE_DEPENDENCY, BARE_PROGRAM)?;
    for (index, name) in ["clean_build", "clean_build_cpu"].into_iter().enumerate() {
        report.add(&Row::new(
            name,
            "s",
            ours[index],
            "bare reqwest",
            bare[index],
        ))?;
    }
    Ok(())
}

/// The seconds that the build takes, on the clock and of CPU.
fn build(dependency: &str, program: &str) -> Result<[f64; 2]> {
    let folder = tempfile::tempdir()?;
    let root = folder.path();
    fs::create_dir(root.join("src"))?;
    fs::write(root.join("src/main.rs"), program)?;
    fs::write(root.join("Cargo.toml"), [MANIFEST, dependency].concat())?;
    fs::copy(
        Path::new(WORKSPACE).join("Cargo.lock"),
        root.join("Cargo.lock"),
    )?;
    let run = |command| {
        output_of(
            cargo()
                .args([command, "--quiet"])
                .current_dir(root)
                .env("CARGO_TARGET_DIR", root.join("target")),
        )
    };

    run("fetch")?;
    let (start, cpu_before) = (Instant::now(), children_cpu_time()?);
    run("build")?;
    Ok([start.elapsed(), children_cpu_time()? - cpu_before].map(|time| time.as_secs_f64()))
}
