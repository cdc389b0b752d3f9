//! Generates the client from the contract.

fn main() -> Result<(), whitewater_codegen::BuildError> {
    whitewater_codegen::Target::Runtime.build("loans.json", "loans.rs")
}
