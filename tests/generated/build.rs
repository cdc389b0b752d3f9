//! Generates the modules of this crate, as a user's build script would.

use std::path::Path;
use std::{env, fs};

use whitewater_codegen::{build, write_rust};
use whitewater_spec::sync::{Mode, sync};

const UPSTREAM_DIR: &str = "WHITEWATER_UPSTREAM_SPEC_DIR";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for name in ["awkward", "depot", "empty", "extension", "keyed", "shapes"] {
        build(format!("contracts/{name}.json"), &format!("{name}.rs"))?;
    }

    println!("cargo::rustc-check-cfg=cfg(upstream)");
    println!("cargo::rerun-if-env-changed={UPSTREAM_DIR}");
    if let Some(dir) = env::var_os(UPSTREAM_DIR) {
        println!("cargo::rustc-cfg=upstream");
        let synced = Path::new(&env::var_os("OUT_DIR").ok_or("no OUT_DIR")?).join("synced");
        if synced.exists() {
            fs::remove_dir_all(&synced)?;
        }
        for name in ["1-oldest", "2-middle", "3-newest"] {
            let file = Path::new(&dir).join(format!("endpoints-{name}.json"));
            build(&file, &format!("{name}.rs"))?;
            sync(&file, &synced, Mode::Write)?;
        }
        write_rust(&whitewater_spec::load(synced)?, "synced.rs")?;
    }
    Ok(())
}
