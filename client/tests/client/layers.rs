//! Holds the direction of imports between the layers of `src`.

use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

/// Each may import only those before it.
const LAYERS: [&str; 10] = [
    "wire", "codec", "error", "protocol", "client", "feed", "state", "admin", "domain", "schema",
];

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| files(&entry.unwrap().path()))
            .collect(),
        Err(_) if path.exists() => vec![path.into()],
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// The code without comments or spaces.
fn code(path: &Path) -> String {
    fn flatten(tokens: TokenStream) -> String {
        let text = |token| match token {
            TokenTree::Group(group) => format!("{{{}}}", flatten(group.stream())),
            TokenTree::Literal(_) => String::new(),
            TokenTree::Ident(word) => format!("{word} "),
            TokenTree::Punct(mark) => mark.to_string(),
        };
        tokens.into_iter().map(text).collect()
    }
    flatten(fs::read_to_string(path).unwrap().parse().unwrap())
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    (code.split(|c: char| !c.is_alphanumeric() && c != '_')).filter(|word| !word.is_empty())
}

/// The first segment of each path that begins with `prefix`.
fn imports<'a>(code: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    code.split(prefix).skip(1).flat_map(|rest| {
        let paths = rest
            .strip_prefix('{')
            .and_then(|group| group.split(';').next());
        (paths
            .map_or(vec![rest], |group| group.split(',').collect())
            .into_iter())
        .filter_map(|path| words(path).next())
    })
}

#[test]
fn a_layer_imports_only_those_above_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = code(&src.join("lib.rs"));
    // A name at the root belongs to the layer that it is exported from.
    let layer_of = |name: &str| {
        let mut exports = root.split("pub use ").skip(1);
        let export = exports.find(|export| words(export).any(|word| word == name));
        let position = |name| LAYERS.iter().position(|layer| *layer == name);
        position(name).or_else(|| position(words(export?).next()?))
    };
    assert_eq!((layer_of("Feed"), layer_of("store")), (Some(5), Some(6)));

    for (level, layer) in LAYERS.iter().enumerate() {
        for file in files(&src.join(layer)) {
            let code = code(&file);
            let upward = imports(&code, "crate ::").find(|name| layer_of(name) > Some(level));
            assert_eq!(upward, None, "{}", file.display());
        }
    }
    for (one, other) in [("store", "index"), ("index", "store")] {
        for file in files(&src.join("state").join(one)) {
            let code = code(&file);
            let mut names = imports(&code, "crate ::").chain(imports(&code, "state ::"));
            assert!(
                !names.any(|name| name.eq_ignore_ascii_case(other)),
                "{}",
                file.display()
            );
        }
    }
}
