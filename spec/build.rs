//! Embeds the files of `contract/`, so that a new area needs no line of Rust.

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=contract");
    let mut names = Vec::new();
    for entry in fs::read_dir("contract")? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.retain(|name| name.ends_with(".json") && !name.starts_with('.'));
    names.sort();

    let mut table = String::new();
    for name in names {
        let path = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/contract/\", {name:?})");
        writeln!(table, "({name:?}, include_str!({path})),")?;
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    Ok(fs::write(out.join("files.rs"), format!("&[{table}]"))?)
}
