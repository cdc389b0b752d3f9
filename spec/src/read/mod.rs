//! Reads our contract format into the model.

mod extend;
mod include;
pub(crate) mod keys;
mod operations;
mod service;
mod types;
mod values;

use std::collections::HashSet;
use std::io;
use std::path::{Component, Path};

use indexmap::IndexSet;

use crate::json::{Entry, Node};
use crate::load::unreadable;
use crate::model::{Contract, Dialect, FORMAT, File, IndexMap, Limit, Shape, Version};
use crate::{Mistakes, Source};
use values::Keys;

type Open<'a> = dyn FnMut(&str) -> io::Result<Source> + 'a;
type Section<'a> = IndexMap<&'a str, &'a Entry>;

/// What reading one item needs to know of the others.
struct Reader<'a> {
    mistakes: &'a mut Mistakes,
    limits: &'a IndexMap<String, Limit>,
    /// The names that are defined, here or in the contract that this one extends.
    defined_limits: IndexSet<&'a str>,
    types: IndexSet<&'a str>,
    operations: IndexSet<&'a str>,
    errors: IndexSet<&'a str>,
    /// False when a file could not be read: a name that seems undefined may well be in it.
    complete: bool,
}

/// Reads as much as it can. `None` means that `root` is not a contract that this crate can read.
pub(crate) fn contract(
    root: &Node,
    mistakes: &mut Mistakes,
    open: &mut Open<'_>,
) -> Option<Contract> {
    check_format(root, mistakes)?;
    let manifest = mistakes.keys(root, "a contract", "Manifest")?;
    let [name, version, major] =
        ["name", "version", "protocol_major"].map(|key| mistakes.required(&manifest, key));

    let error_body = manifest
        .get("error_body")
        .and_then(|node| service::error_body(node, mistakes));
    let api_key = manifest
        .get("api_key")
        .and_then(|node| service::api_key(node, mistakes));
    let servers = mistakes.texts(manifest.get("servers"));

    let found_before = mistakes.0.len();
    let base = manifest
        .get("extends")
        .and_then(|node| extend::base(node, mistakes));
    let areas = open_areas(&manifest, mistakes, open);
    let complete = mistakes.0.len() == found_before;
    let mut files = vec![(root, manifest)];
    for area in &areas {
        files.extend(
            mistakes
                .keys(area, "an area file", "Area")
                .map(|keys| (area, keys)),
        );
    }
    let [defined_limits, types, operations, errors] = ["limits", "types", "operations", "errors"]
        .map(|key| section(files.iter().map(|(_, keys)| keys.get(key)), mistakes));
    let files: Vec<_> = (files.iter())
        .map(|(node, keys)| File {
            path: node.place.file.clone(),
            doc: mistakes.doc(keys),
        })
        .collect();

    let limits = read_all(&defined_limits, |entry| limit(entry, mistakes));
    let mut all_limits = base
        .as_ref()
        .map(|base| base.limits.clone())
        .unwrap_or_default();
    all_limits.extend(limits.clone());
    let mut reader = Reader {
        mistakes,
        limits: &all_limits,
        defined_limits: names(&defined_limits, base.as_ref().map(|base| &base.limits)),
        types: names(&types, base.as_ref().map(|base| &base.types)),
        operations: operations.keys().copied().collect(),
        errors: names(&errors, base.as_ref().map(|base| &base.errors)),
        complete,
    };
    let type_entries = &types;
    let mut types = read_all(&types, |entry| reader.type_def(entry));
    let operations = read_all(&operations, |entry| reader.operation(entry));
    let errors = read_all(&errors, |entry| reader.error(entry));

    let bodies = operations
        .values()
        .filter_map(|operation| operation.whole_body()?.ty.mentions());
    for name in bodies {
        if let Some(Shape::Struct(body)) = types.get_mut(name).map(|def| &mut def.shape) {
            operations::keep_nulls(body, &type_entries[name].node);
        }
    }

    let mut contract = Contract {
        name: mistakes.text(name).unwrap_or_default(),
        version: semantic_version(version, mistakes).unwrap_or(Version::new(0, 0, 0)),
        version_place: version.unwrap_or(root).place.clone(),
        doc: files.first()?.doc.clone(),
        protocol_major: mistakes.whole_number(major).unwrap_or_default(),
        dialect: Dialect::Contract,
        files,
        base: None,
        servers: servers.into_iter().map(|url| url.text).collect(),
        api_key: api_key
            .or_else(|| Some(base.as_ref()?.api_key.clone()))
            .unwrap_or_default(),
        error_body: error_body
            .or_else(|| Some(base.as_ref()?.error_body.clone()))
            .unwrap_or_default(),
        limits,
        types,
        operations,
        errors,
        remarks: Vec::new(),
    };
    if let Some(base) = base {
        extend::inherit(&mut contract, base, mistakes);
    }
    include::copy_fields(&mut contract, mistakes);
    Some(contract)
}

fn check_format(root: &Node, mistakes: &mut Mistakes) -> Option<()> {
    let Some(node) = root.get("format") else {
        let problem = "this is neither a contract, which has \"format\", nor upstream's file, which has \"endpoints\"";
        let fix = format!("give the contract's directory, or add \"format\": {FORMAT}");
        mistakes.add(&root.place, problem, fix);
        return None;
    };
    let format = mistakes.whole_number(Some(node))?;
    if format != FORMAT {
        let problem = format!("this is format {format}, and only format {FORMAT} can be read");
        mistakes.add(
            &node.place,
            problem,
            "use the release of these tools that wrote it",
        );
        return None;
    }
    Some(())
}

fn open_areas(manifest: &Keys<'_>, mistakes: &mut Mistakes, open: &mut Open<'_>) -> Vec<Node> {
    let mut seen = HashSet::new();
    let mut areas = Vec::new();
    for area in mistakes.texts(manifest.get("areas")) {
        let name = &area.text;
        let mut parts = Path::new(name).components();
        if !parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            let problem = format!("the area {name:?} is outside the contract's directory");
            mistakes.add(
                &area.place,
                problem,
                "move the file there, and list it by its name",
            );
        } else if !seen.insert(name.clone()) {
            mistakes.add(
                &area.place,
                format!("the area {name:?} is listed twice"),
                "remove one",
            );
        } else {
            let source = open(name).map_err(|e| unreadable(&area.place, &format!("{name:?}"), &e));
            match source.and_then(|source| Node::parse(&source.path, &source.text)) {
                Ok(node) => areas.push(node),
                Err(found) => mistakes.0.extend(found.0),
            }
        }
    }
    areas
}

/// Gathers one section from every file.
fn section<'a>(
    parts: impl Iterator<Item = Option<&'a Node>>,
    mistakes: &mut Mistakes,
) -> Section<'a> {
    let mut section = Section::new();
    for part in parts {
        for entry in mistakes.entries(part) {
            let first = section.entry(&entry.key).or_insert(entry);
            if first.place != entry.place {
                mistakes.repeated(&entry.key, &entry.place, &first.place);
            }
        }
    }
    section
}

fn names<'a, T>(
    own: &Section<'a>,
    inherited: Option<&'a IndexMap<String, T>>,
) -> IndexSet<&'a str> {
    let inherited = inherited.into_iter().flat_map(IndexMap::keys);
    own.keys()
        .copied()
        .chain(inherited.map(String::as_str))
        .collect()
}

fn read_all<T>(
    section: &Section<'_>,
    mut read: impl FnMut(&Entry) -> Option<T>,
) -> IndexMap<String, T> {
    let items = section
        .values()
        .map(|entry| Some((entry.key.clone(), read(entry)?)));
    items.flatten().collect()
}

fn limit(entry: &Entry, mistakes: &mut Mistakes) -> Option<Limit> {
    let keys = mistakes.keys(&entry.node, "a limit", "Limit")?;
    let value = mistakes.required(&keys, "value");
    Some(Limit {
        name: entry.key.clone(),
        doc: mistakes.doc(&keys),
        value: mistakes.whole_number(value)?,
        place: entry.place.clone(),
    })
}

fn semantic_version(node: Option<&Node>, mistakes: &mut Mistakes) -> Option<Version> {
    let version = mistakes.text(node)?.parse().ok();
    version.or_else(|| mistakes.expected(node?, "a semantic version, such as \"1.0.0\""))
}
