//! Generates Rust, OpenAPI, JSON Schema and Markdown from a Whitewater contract.

mod build;
#[cfg(feature = "export")]
pub mod export;
mod rust;

pub use build::{BuildError, build, write_rust};

/// The crate that generated code rests on, which is all that its own crate needs to depend on.
///
/// A contract that extends the built-in one uses the client's types, so it always rests on the client.
///
/// ```no_run
/// fn main() -> Result<(), whitewater_codegen::BuildError> {
///     whitewater_codegen::Target::Runtime.build("loans.json", "loans.rs")
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// `whitewater-client`.
    Client,
    /// `whitewater-runtime`.
    Runtime,
}

impl Target {
    /// The Rust for a contract as a build script writes it, with a line to each group of items.
    pub fn unformatted_rust(self, contract: &whitewater_spec::Contract) -> String {
        rust::unformatted(contract, self)
    }

    /// The formatted Rust for a contract. It compiles as a module, both as a file of its own and
    /// through `include!`.
    #[cfg(feature = "pretty")]
    pub fn rust(self, contract: &whitewater_spec::Contract) -> String {
        rust::formatted(contract, self)
    }
}

/// [`Target::rust`], for a crate that depends on `whitewater-client`.
#[cfg(feature = "pretty")]
pub fn rust(contract: &whitewater_spec::Contract) -> String {
    Target::Client.rust(contract)
}
