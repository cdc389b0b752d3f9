//! Generates the `wire` module from the built-in contract.

fn main() -> Result<(), whitewater_codegen::BuildError> {
    // The contract is part of a build dependency, so Cargo already reruns this when it changes.
    println!("cargo::rerun-if-changed=build.rs");
    whitewater_codegen::write_rust(&whitewater_spec::builtin()?, "wire.rs")
}
