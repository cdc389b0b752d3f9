//! Reads upstream's `endpoints.json` into the model.
//!
//! That file is written for people. What is regular in it is parsed; the rest becomes opaque JSON,
//! keeps its text as `prose`, and is listed by [`untyped`]. Nothing here knows any one operation.

mod endpoints;
mod phrase;
mod shapes;

use std::collections::{HashMap, HashSet};

use crate::json::Node;
use crate::model::{
    Body, Contract, Dialect, Field, File, IndexMap, Operation, Remark, Shape, Struct, Type,
    TypeRef, Version,
};
use crate::{Mistakes, Place, check, naming};
use shapes::{Writer, prose};

/// The most endpoints in one file. Each may borrow another's whole shape in a few bytes.
const MAX_ENDPOINTS: usize = 1000;

const KEYS: &[&str] = &[
    "$schema",
    "spec",
    "version",
    "status",
    SCALARS,
    "common_types",
    "endpoints",
];
const SCALARS: &str = "scalar_types";

struct Importer<'a> {
    mistakes: &'a mut Mistakes,
    contract: Contract,
    endpoints: IndexMap<&'a str, &'a Node>,
    bodies: HashMap<(&'a str, &'static str), Body>,
    /// Our name for each of upstream's common types.
    common: HashMap<&'a str, String>,
    nullable_scalars: HashSet<&'a str>,
    maps: HashMap<&'a str, Type>,
    /// The Rust names in use, and how many clashes there have been.
    taken: HashSet<String>,
    renamed: usize,
}

pub(crate) fn import(root: &Node, mistakes: &mut Mistakes) -> Contract {
    let mut importer = Importer {
        mistakes,
        contract: empty_contract(root),
        endpoints: IndexMap::new(),
        bodies: HashMap::new(),
        common: HashMap::new(),
        nullable_scalars: HashSet::new(),
        maps: HashMap::new(),
        taken: HashSet::new(),
        renamed: 0,
    };
    shapes::find_maps(root, &mut importer.maps);
    importer.remark_on_other_keys(root, "", KEYS);
    importer.list_endpoints(root.get("endpoints"));
    importer.scalars(root.get(SCALARS));
    importer.common_types(root.get("common_types"));
    for (id, node) in importer.endpoints.clone() {
        let operation = importer.operation(id, node);
        importer
            .contract
            .operations
            .extend(operation.map(|operation| (id.to_owned(), operation)));
    }

    let mut contract = importer.contract;
    contract
        .errors
        .sort_by_key(|_, error| error.rules.iter().all(|rule| rule.code.is_none()));
    drop_unsuitable_remarks(&mut contract);
    contract
}

fn empty_contract(root: &Node) -> Contract {
    let version_node = root.get("version").unwrap_or(root);
    let version = version_node
        .as_str()
        .and_then(|text| text.trim().parse().ok());
    let version = version.unwrap_or(Version::new(1, 0, 0));
    Contract {
        name: root
            .get("spec")
            .and_then(Node::as_str)
            .unwrap_or("upstream")
            .to_owned(),
        protocol_major: version.major,
        version,
        version_place: version_node.place.clone(),
        doc: String::new(),
        dialect: Dialect::Upstream,
        files: vec![File {
            path: root.place.file.clone(),
            doc: String::new(),
        }],
        base: None,
        servers: Vec::new(),
        api_key: Default::default(),
        error_body: Default::default(),
        limits: IndexMap::new(),
        types: IndexMap::new(),
        operations: IndexMap::new(),
        errors: IndexMap::new(),
        remarks: Vec::new(),
    }
}

impl<'a> Importer<'a> {
    fn list_endpoints(&mut self, list: Option<&'a Node>) {
        let nodes = self.mistakes.items(list);
        if let Some(extra) = nodes.get(MAX_ENDPOINTS) {
            let problem = format!("there are more than {MAX_ENDPOINTS} endpoints");
            return self.mistakes.add(
                &extra.place,
                problem,
                "check that this is the file you meant",
            );
        }
        for node in nodes {
            let Some(id) = self.required_text(node, "op").map(str::trim) else {
                continue;
            };
            if let Some(first) = self.endpoints.insert(id, node) {
                self.mistakes.repeated(id, &node.place, &first.place);
            }
            self.taken.insert(naming::type_name(id));
            let borrows = |text: &str| text.trim_start().starts_with("same ");
            if node
                .get("response")
                .is_some_and(|r| r.entries().is_some() || r.as_str().is_some_and(borrows))
            {
                self.taken.insert(naming::response_name(id));
            }
        }
    }

    fn scalars(&mut self, scalars: Option<&'a Node>) {
        for entry in self.mistakes.entries(scalars) {
            let text = prose(&entry.node);
            if text
                .split(['|', ';'])
                .skip(1)
                .any(|part| part.trim() == "null")
            {
                self.nullable_scalars.insert(&entry.key);
            }
            self.remark(format!("{SCALARS}.{}", entry.key), text, &entry.place);
        }
    }

    fn common_types(&mut self, types: Option<&'a Node>) {
        let entries = self.mistakes.entries(types);
        let names: Vec<_> = entries
            .iter()
            .map(|entry| self.fresh_name(&entry.key))
            .collect();
        self.common.extend(
            entries
                .iter()
                .map(|entry| entry.key.as_str())
                .zip(names.clone()),
        );
        for (entry, name) in entries.into_iter().zip(names) {
            let shape = match entry.node.entries() {
                Some(_) => Shape::Struct(self.object(&entry.node, &name, Writer::Server)),
                None => Shape::Alias(self.type_ref(&entry.node, &format!("{name}Value"))),
            };
            self.define(name.clone(), shape, &entry.place);
            self.contract.types[&name].doc = shapes::typed_remark(&entry.node)
                .unwrap_or_default()
                .to_owned();
        }
    }

    fn required_text(&mut self, endpoint: &'a Node, key: &str) -> Option<&'a str> {
        let Some(node) = endpoint.get(key) else {
            let problem = format!("an endpoint needs {key:?}");
            self.mistakes.add(
                &endpoint.place,
                problem,
                format!("make this an object with {key:?}"),
            );
            return None;
        };
        node.as_str()
            .or_else(|| self.mistakes.expected(node, "a string"))
    }

    fn remark_on_other_keys(&mut self, node: &Node, prefix: &str, known: &[&str]) {
        for entry in self.mistakes.entries(Some(node)) {
            if !known.contains(&entry.key.as_str()) {
                self.remark(
                    format!("{prefix}{}", entry.key),
                    prose(&entry.node),
                    &entry.place,
                );
            }
        }
    }

    fn remark(&mut self, subject: String, text: String, place: &Place) {
        let place = place.clone();
        self.contract.remarks.push(Remark {
            subject,
            text,
            place,
        });
    }
}

/// A remark such as `(default now)` or `(max 5)` may not suit the type before it. That is no
/// mistake in prose: the text stays in the field's doc, and the field may be left out.
fn drop_unsuitable_remarks(contract: &mut Contract) {
    let types = Contract {
        operations: IndexMap::new(),
        ..contract.clone()
    };
    let drop_unsuitable = |field: &mut Field| {
        let ty = types.resolve(&field.ty);
        field
            .bounds
            .take_if(|bounds| check::check_bounds(ty, bounds).is_err());
        let bounds = field.bounds.as_ref();
        let suits =
            |value: &_| types.suits_as_default(ty, value) && bounds.is_none_or(|b| b.admit(value));
        field.optional |= field.default.take_if(|value| !suits(value)).is_some();
    };
    contract
        .structs_mut()
        .into_iter()
        .flat_map(|object| &mut object.fields)
        .for_each(drop_unsuitable);
    contract
        .operations
        .values_mut()
        .flat_map(|op| [&mut op.path_parameters, &mut op.query, &mut op.headers])
        .flatten()
        .for_each(drop_unsuitable);
}

/// Everything in an imported contract that could not be typed, in the order of the file.
pub fn untyped(contract: &Contract) -> Vec<Remark> {
    let mut found = Untyped(unplaced(contract).cloned().collect());
    for def in contract.types.values() {
        match &def.shape {
            Shape::Struct(object) => found.object(&def.name, object),
            Shape::Alias(target) => found.target(&def.name, target),
            Shape::Enum(_) | Shape::Union(_) => {}
        }
    }
    for Operation {
        id,
        request,
        response,
        ..
    } in contract.operations.values()
    {
        request
            .iter()
            .for_each(|object| found.object(&format!("{id}.request"), object));
        match response {
            Body::Struct(object) => found.object(&format!("{id}.response"), object),
            Body::Type(target) => found.target(&format!("{id}.response"), target),
        }
    }
    found.0.sort_by_key(|remark| remark.place.span.start);
    found.0
}

/// What upstream's file says that has no place in the model, but for its glossary of scalars.
pub(crate) fn unplaced(contract: &Contract) -> impl Iterator<Item = &Remark> {
    contract
        .remarks
        .iter()
        .filter(|remark| remark.subject.split('.').next() != Some(SCALARS))
}

struct Untyped(Vec<Remark>);

impl Untyped {
    fn object(&mut self, subject: &str, object: &Struct) {
        for field in &object.fields {
            self.add(
                format!("{subject}.{}", field.name),
                &field.prose,
                &field.place,
            );
        }
        object
            .rest
            .iter()
            .for_each(|rest| self.target(subject, rest));
    }

    fn target(&mut self, subject: &str, target: &TypeRef) {
        self.add(subject.to_owned(), &target.prose, &target.place);
    }

    fn add(&mut self, subject: String, prose: &Option<String>, place: &Place) {
        let place = place.clone();
        self.0.extend(prose.clone().map(|text| Remark {
            subject,
            text,
            place,
        }));
    }
}

impl std::fmt::Display for Remark {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}: {} has no type: {:?}",
            self.place,
            self.subject.escape_debug(),
            self.text
        )
    }
}
