//! Reads a contract as it was at a git revision.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow};
use whitewater_spec::{Contract, MAIN_FILES, Source, load_with};

/// Loads one side of a diff: a path, `REVISION:PATH`, or a revision of the `other` side's path.
pub fn load(side: &Path, other: &Path) -> Result<Contract> {
    match Object::find(side, other) {
        Some(object) => object.load(),
        None => super::load(Some(side)),
    }
}

/// A file or a directory at a revision, as `git` finds it from `dir`.
struct Object<'a> {
    dir: &'a Path,
    revision: &'a str,
    path: String,
}

impl<'a> Object<'a> {
    fn find(side: &'a Path, other: &'a Path) -> Option<Self> {
        let text = side.to_str().filter(|_| !side.exists())?;
        let here = Path::new(".");
        let (dir, revision, path) = match text.split_once(':') {
            Some((revision, path)) => (here, revision, path.to_owned()),
            None if other.is_dir() => (other, text, ".".into()),
            None if other.exists() => {
                let dir = other.parent().filter(|dir| dir.is_dir()).unwrap_or(here);
                (dir, text, format!("./{}", other.file_name()?.to_str()?))
            }
            None => (here, text, other.to_str()?.split_once(':')?.1.to_owned()),
        };
        let object = Self {
            dir,
            revision,
            path,
        };
        let tree = format!("{revision}^{{tree}}");
        let mut verify = object.git(&["rev-parse", "--verify", "--end-of-options", &tree]);
        verify.output().ok()?.status.success().then_some(object)
    }

    fn git(&self, arguments: &[&str]) -> Command {
        let mut git = Command::new("git");
        git.current_dir(self.dir)
            .args(arguments)
            .stdin(Stdio::null())
            .stderr(Stdio::null());
        git
    }

    fn read(&self, path: &str) -> io::Result<Source> {
        let name = format!("{}:{path}", self.revision);
        let mut git = self
            .git(&["cat-file", "blob", "--end-of-options", &name])
            .stdout(Stdio::piped())
            .spawn()?;
        let source = git
            .stdout
            .take()
            .map(|stdout| Source::read_from(&name, stdout));
        match (source, git.wait()?.success()) {
            (Some(Err(error)), _) => Err(error),
            (Some(source), true) => source,
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn load(&self) -> Result<Contract> {
        let inside = |name| {
            format!("{}/{name}", self.path.trim_end_matches('/'))
                .trim_start_matches('/')
                .to_owned()
        };
        let candidates = [self.path.clone()]
            .into_iter()
            .chain(MAIN_FILES.map(inside));
        let mut attempts = candidates.map(|path| (self.read(&path), path));
        let is_missing = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
        let (main, path) = attempts
            .find(|(read, _)| !read.as_ref().is_err_and(is_missing))
            .with_context(|| {
                format!(
                    "the revision {} has no contract at {}",
                    self.revision, self.path
                )
            })?;
        let main = main.with_context(|| format!("cannot read {}:{path}", self.revision))?;
        let folder = &path[..path.rfind('/').map_or(0, |slash| slash + 1)];
        load_with(&main, |area| {
            self.read(&format!("{folder}{}", area.trim_prefix("./")))
        })
        .map_err(|mistakes| anyhow!(mistakes))
    }
}
