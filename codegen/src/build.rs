//! The generator's entry points for build scripts.

use std::path::{Path, PathBuf};
use std::{env, fmt, fs, io};

use whitewater_spec::{Contract, Mistakes};

use crate::Target;

/// Why a build script could not generate its code.
#[non_exhaustive]
pub enum BuildError {
    /// The contract could not be read, or has mistakes.
    Contract(Mistakes),
    /// `OUT_DIR` is not set, so this is not a build script.
    NoOutDir,
    /// The output could not be written to this path.
    Write(PathBuf, io::Error),
}

/// Generates `$OUT_DIR/<file_name>` from the contract at `contract`, which may be anything that
/// [`whitewater_spec::load`] takes, and has Cargo run the script again when the contract changes.
///
/// ```no_run
/// fn main() -> Result<(), whitewater_codegen::BuildError> {
///     whitewater_codegen::build("contract", "wire.rs")
/// }
/// ```
pub fn build(contract: impl AsRef<Path>, file_name: &str) -> Result<(), BuildError> {
    Target::Client.build(contract, file_name)
}

/// Generates `$OUT_DIR/<file_name>` from a loaded contract. A file that would not change is left
/// untouched.
pub fn write_rust(contract: &Contract, file_name: &str) -> Result<(), BuildError> {
    Target::Client.write_rust(contract, file_name)
}

impl Target {
    /// As [`build`], for code that rests on this crate.
    pub fn build(self, contract: impl AsRef<Path>, file_name: &str) -> Result<(), BuildError> {
        let contract = whitewater_spec::load(contract)?;
        for file in &contract.files {
            println!("cargo::rerun-if-changed={}", file.path);
        }
        #[cfg(feature = "upstream")]
        for untyped in whitewater_spec::upstream::untyped(&contract) {
            eprintln!("{untyped}");
        }
        self.write_rust(&contract, file_name)
    }

    /// As [`write_rust`], for code that rests on this crate.
    pub fn write_rust(self, contract: &Contract, file_name: &str) -> Result<(), BuildError> {
        let out_dir = env::var_os("OUT_DIR").ok_or(BuildError::NoOutDir)?;
        let path = Path::new(&out_dir).join(file_name);
        let code = self.unformatted_rust(contract);
        write_if_changed(&path, &code).map_err(|error| BuildError::Write(path, error))
    }
}

fn write_if_changed(path: &Path, code: &str) -> io::Result<()> {
    if fs::read(path).is_ok_and(|old| old == code.as_bytes()) {
        return Ok(());
    }
    fs::write(path, code)
}

impl From<Mistakes> for BuildError {
    fn from(mistakes: Mistakes) -> Self {
        Self::Contract(mistakes)
    }
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Contract(mistakes) => write!(f, "the contract cannot be used:\n{mistakes}"),
            Self::NoOutDir => f.write_str("OUT_DIR is not set; call this from a build script"),
            Self::Write(path, error) => write!(f, "cannot write {}: {error}", path.display()),
        }
    }
}

/// The same as `Display`, because this is what `?` prints when it ends a build script.
impl fmt::Debug for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for BuildError {}
