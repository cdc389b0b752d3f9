//! Finds a contract's files and turns them into a checked model.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::json::Node;
use crate::{Contract, Mistakes, Place, check, read};

/// The name of the file in a contract's directory that lists the others.
pub const MANIFEST: &str = "contract.json";

/// The files that a directory may hold a contract in, in the order in which they are looked for.
pub const MAIN_FILES: [&str; 3] = [MANIFEST, "contract/contract.json", "endpoints.json"];

/// The most that a contract's files may hold together.
pub const MAX_CONTRACT_BYTES: usize = 4 << 20;

/// The name and text of each file of the built-in contract.
pub const BUILTIN_FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/files.rs"));

/// The text of one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// The path that places will show.
    pub path: Arc<str>,
    /// Its content.
    pub text: String,
}

impl Source {
    /// Reads the main file of whatever [`load`] takes, without looking into it.
    pub fn find(path: &Path) -> Result<Self, Mistakes> {
        Self::open(&main_file(path)?)
    }

    pub(crate) fn open(file: &Path) -> Result<Self, Mistakes> {
        Self::read(file).map_err(|error| {
            unreadable(
                &Place::start_of(file.to_string_lossy()),
                "this file",
                &error,
            )
        })
    }

    /// Loads the contract whose main file this is, with the areas that lie beside it.
    pub fn load(&self) -> Result<Contract, Mistakes> {
        load_with(self, |area| Self::read(&self.beside(area)))
    }

    pub(crate) fn beside(&self, name: &str) -> PathBuf {
        Path::new(&*self.path).with_file_name(name)
    }

    /// Reads a UTF-8 file of at most [`MAX_CONTRACT_BYTES`].
    pub fn read(path: &Path) -> io::Result<Self> {
        Self::read_from(&path.to_string_lossy(), File::open(path)?)
    }

    /// As [`read`](Self::read), from anywhere. `path` is only for places.
    pub fn read_from(path: &str, reader: impl Read) -> io::Result<Self> {
        let mut bytes = Vec::new();
        reader
            .take(MAX_CONTRACT_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?;
        if bytes.len() > MAX_CONTRACT_BYTES {
            return Err(too_large());
        }
        let text = String::from_utf8(bytes).map_err(|cause| {
            io::Error::new(
                io::ErrorKind::InvalidData,
                format!("it is not UTF-8 ({cause})"),
            )
        })?;
        Ok(Self {
            path: path.into(),
            text,
        })
    }
}

pub(crate) fn too_large() -> io::Error {
    let problem = format!(
        "a contract may hold at most {} MiB",
        MAX_CONTRACT_BYTES >> 20
    );
    io::Error::new(io::ErrorKind::FileTooLarge, problem)
}

/// The mistake of a file that could not be read.
pub(crate) fn unreadable(place: &Place, what: &str, error: &io::Error) -> Mistakes {
    let fix = match error.kind() {
        io::ErrorKind::InvalidData => "save it with the UTF-8 encoding",
        io::ErrorKind::FileTooLarge => "check that this is the file you meant",
        _ => "check the path and the file's permissions",
    };
    Mistakes::one(place, format!("cannot read {what}: {error}"), fix)
}

/// The contract that this SDK is generated from.
pub fn builtin() -> Result<Contract, Mistakes> {
    let open = |name: &str| {
        let file = BUILTIN_FILES.iter().find(|(known, _)| *known == name);
        Ok(Source {
            path: format!("spec/contract/{name}").into(),
            text: file.ok_or(io::ErrorKind::NotFound)?.1.to_owned(),
        })
    };
    let manifest = open(MANIFEST).map_err(|e| unreadable(&Place::start_of(MANIFEST), "it", &e))?;
    load_with(&manifest, open)
}

/// Loads a contract's directory, a contract file, an upstream `endpoints.json`, or upstream's
/// `sdk/spec` folder. The last two need the `upstream` feature.
pub fn load(path: impl AsRef<Path>) -> Result<Contract, Mistakes> {
    Source::find(path.as_ref())?.load()
}

fn main_file(path: &Path) -> Result<PathBuf, Mistakes> {
    if !path.is_dir() {
        return Ok(path.to_owned());
    }
    let mut candidates = MAIN_FILES.into_iter().map(|name| path.join(name));
    candidates.find(|file| file.exists()).ok_or_else(|| {
        let problem = format!("this directory has neither {MANIFEST} nor endpoints.json");
        let fix = "give a contract's directory, upstream's sdk/spec folder, or the file itself";
        Mistakes::one(&Place::start_of(path.to_string_lossy()), problem, fix)
    })
}

/// Reads a contract of one file, in either format. `path` is only for places.
pub fn parse(path: &str, text: &str) -> Result<Contract, Mistakes> {
    let (path, text) = (path.into(), text.to_owned());
    load_with(&Source { path, text }, |_| {
        Err(io::ErrorKind::NotFound.into())
    })
}

/// Loads a contract from anywhere: `open` is asked for each area file that `main` lists.
pub fn load_with(
    main: &Source,
    mut open: impl FnMut(&str) -> io::Result<Source>,
) -> Result<Contract, Mistakes> {
    let mut remaining = MAX_CONTRACT_BYTES
        .checked_sub(main.text.len())
        .ok_or_else(|| {
            unreadable(
                &Place::start_of(main.path.clone()),
                "this file",
                &too_large(),
            )
        })?;
    let root = Node::parse(&main.path, &main.text)?;
    let mut mistakes = Mistakes::default();
    let contract = if root.get("endpoints").is_some() && root.get("format").is_none() {
        import(&root, &mut mistakes)
    } else {
        read::contract(&root, &mut mistakes, &mut |area| {
            let source = open(area)?;
            remaining = remaining
                .checked_sub(source.text.len())
                .ok_or_else(too_large)?;
            Ok(source)
        })
    };
    let Some(contract) = contract else {
        return Err(mistakes);
    };
    check::contract(&contract, &mut mistakes);
    mistakes.or(contract)
}

#[cfg(feature = "upstream")]
fn import(root: &Node, mistakes: &mut Mistakes) -> Option<Contract> {
    Some(crate::upstream::import(root, mistakes))
}

#[cfg(not(feature = "upstream"))]
fn import(root: &Node, mistakes: &mut Mistakes) -> Option<Contract> {
    let fix = "enable the `upstream` feature of whitewater-codegen or whitewater-spec";
    mistakes.add(&root.place, "this is upstream's format", fix);
    None
}
