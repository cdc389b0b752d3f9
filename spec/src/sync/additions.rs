//! Writes what we lack in our own format. Only names, types and numbers come from upstream's file.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::compare::{Comparison, Member, Missing, equivalent};
use super::edit::{Edits, Fragment, Indent};
use super::{Note, Report};
use crate::check::rust_types;
use crate::model::{
    Body, Contract, ErrorDef, FORMAT, Field, Operation, Rule, Shape, Struct, Type, TypeDef, TypeRef,
};
use crate::{Place, naming};

/// Stands where a person has yet to write a doc.
pub const NO_DOC: &str = "Not described yet.";

pub(super) fn new_manifest(theirs: &Contract) -> String {
    let manifest = Fragment::block([
        ("format", Fragment::value(FORMAT)),
        ("name", Fragment::value("whitewater")),
        ("version", Fragment::value("1.0.0")),
        doc(),
        ("protocol_major", Fragment::value(theirs.protocol_major)),
    ]);
    manifest.text(Some(&Indent::top())) + "\n"
}

fn doc() -> (&'static str, Fragment) {
    ("doc", Fragment::value(NO_DOC))
}

pub(super) fn plan_edits<'a>(
    ours: &'a Contract,
    theirs: &'a Contract,
    comparison: Comparison<'a>,
) -> (Edits, Report) {
    let mut writer = Writer {
        ours,
        theirs,
        types: comparison.types,
        errors: HashMap::new(),
        taken: rust_types(ours).into_iter().map(|(name, _)| name).collect(),
        file: ours.version_place.file.clone(),
        edits: Edits::default(),
        report: Report {
            differences: comparison.differences,
            follow_ups: comparison.placements,
            ..Report::default()
        },
    };
    writer.errors();
    let mut routes = HashSet::new();
    let mut operations = comparison.operations;
    operations.retain(|operation| writer.reserve(operation, routes.insert(operation.route())));

    let areas = areas_by_prefix(ours);
    for operation in operations {
        let area = prefixes(&operation.id).find_map(|prefix| areas.get(prefix).copied());
        writer.file = area.unwrap_or(&ours.version_place.file).clone();
        writer.operation(operation);
    }
    for ((place, name), missing) in comparison.members {
        writer.file = place.file.clone();
        writer.member(place, name, &missing);
    }
    for remark in crate::upstream::unplaced(theirs) {
        writer.follow_up(
            &remark.subject,
            format!("upstream has this, which is not synced: {:?}", remark.text),
            &remark.place,
        );
    }
    if !writer.report.added.is_empty() {
        let text = format!("replace each {NO_DOC:?} with your own words");
        writer.follow_up(
            "docs",
            text,
            &Place::start_of(ours.version_place.file.clone()),
        );
    }
    (writer.edits, writer.report)
}

/// The type of ours that begins a text such as `Lease[] (oldest first)` or `Page { rows }`.
fn named_in(ours: &Contract, prose: &str) -> Option<Type> {
    let head = prose.split(['(', '{']).next()?.trim().trim_suffix('?');
    let name = head.trim_suffix("[]");
    let ty = Type::Named(ours.types.get(name)?.name.clone());
    Some(if name == head {
        ty
    } else {
        Type::List(Box::new(ty))
    })
}

/// `a.b.c` gives `a.b.c`, `a.b` and `a`.
fn prefixes(id: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(id), |id| Some(id.rsplit_once('.')?.0))
}

/// The file in which operations with each start of an id are kept.
fn areas_by_prefix(ours: &Contract) -> HashMap<&str, &Arc<str>> {
    let operations = ours.operations.values().rev();
    operations
        .flat_map(|op| prefixes(&op.id).map(|prefix| (prefix, &op.place.file)))
        .collect()
}

struct Writer<'a> {
    ours: &'a Contract,
    theirs: &'a Contract,
    /// Our names for upstream's types and errors, those being added included.
    types: HashMap<&'a str, String>,
    errors: HashMap<&'a str, String>,
    /// The Rust names in use.
    taken: HashSet<String>,
    /// The file that is being added to.
    file: Arc<str>,
    edits: Edits,
    report: Report,
}

impl<'a> Writer<'a> {
    fn added(&mut self, subject: &str, text: impl Into<String>, place: &Place) {
        self.report.added.push(Note::new(subject, text, place));
    }

    fn follow_up(&mut self, subject: &str, text: impl Into<String>, place: &Place) {
        self.report.follow_ups.push(Note::new(subject, text, place));
    }

    /// Takes the Rust names of a new operation, or says why it cannot be added.
    fn reserve(&mut self, operation: &Operation, has_own_route: bool) -> bool {
        let response = operation
            .response
            .as_struct()
            .map(|_| naming::response_name(&operation.id));
        let names: Vec<_> = response
            .into_iter()
            .chain([naming::type_name(&operation.id)])
            .collect();
        let problem = match names.iter().find(|name| self.taken.contains(*name)) {
            _ if !has_own_route => "another of upstream's operations has its route".to_owned(),
            Some(name) => format!("it needs the Rust name `{name}`; rename the type that has it"),
            None => {
                self.taken.extend(names);
                return true;
            }
        };
        self.report.differences.push(Note::new(
            &operation.id,
            format!("not added, because {problem}"),
            &operation.place,
        ));
        false
    }

    fn operation(&mut self, operation: &'a Operation) {
        let Operation {
            id,
            method,
            path,
            place,
            ..
        } = operation;
        self.added(id, format!("the operation {method} {path}"), place);
        self.follow_up(
            id,
            "it is never resent; change \"resend\" if the server makes that safe",
            place,
        );
        let mut entries = vec![
            doc(),
            ("method", Fragment::value(method.as_str())),
            ("path", Fragment::value(path.as_str())),
            ("auth", Fragment::value(operation.auth.as_str())),
        ];
        for (key, fields) in [
            ("path_parameters", &operation.path_parameters),
            ("query", &operation.query),
            ("headers", &operation.headers),
        ] {
            if !fields.is_empty() {
                entries.push((key, self.fields(&format!("{id} {key}"), fields)));
            }
        }
        if let Some(request) = &operation.request {
            let subject = format!("{id} request");
            let fragment = match (operation.whole_body(), self.same_struct(&subject, request)) {
                (Some(body), _) => Fragment::value(self.our_type(&body.ty).to_string()),
                (None, Some(name)) => {
                    Fragment::block([("include", Fragment::list([Fragment::value(name)]))])
                }
                (None, None) => Fragment::block(self.object(&subject, request)),
            };
            entries.push(("request", fragment));
        }
        let subject = format!("{id} response");
        let response = match &operation.response {
            Body::Struct(object) => match self.same_struct(&subject, object) {
                Some(name) => Fragment::value(name),
                None => Fragment::block(self.object(&subject, object)),
            },
            Body::Type(target) => self.target(&subject, target),
        };
        entries.push(("response", response));
        entries.extend(
            operation
                .deprecated
                .as_ref()
                .map(|_| ("deprecated", Fragment::value(NO_DOC))),
        );
        let why = Fragment::value("Nobody has yet checked that a resend is safe.");
        entries.push((
            "resend",
            Fragment::inline([("safe", Fragment::value("never")), ("why", why)]),
        ));
        let errors = operation
            .errors
            .iter()
            .filter_map(|error| self.errors.get(error.text.as_str()));
        let errors: Vec<_> = errors.map(|name| Fragment::value(name.as_str())).collect();
        if !errors.is_empty() {
            entries.push(("errors", Fragment::list(errors)));
        }
        self.edits
            .define(&self.file, "operations", id, Fragment::block(entries));
    }

    /// The name of our type that is the same as upstream's `shape`.
    fn reuse(&mut self, subject: &str, shape: &Shape, place: &Place) -> Option<String> {
        let name = equivalent(
            self.ours,
            self.theirs,
            self.theirs.operations.first()?.1,
            shape,
        )?
        .name
        .clone();
        self.reused(subject, &name, place);
        Some(name)
    }

    fn reused(&mut self, subject: &str, name: &str, place: &Place) {
        self.follow_up(
            subject,
            format!("it is taken for the contract's {name}; check that it is"),
            place,
        );
    }

    fn same_struct(&mut self, subject: &str, object: &Struct) -> Option<String> {
        self.reuse(subject, &Shape::Struct(object.clone()), &object.place)
    }

    /// Our type for what upstream leaves untyped: the one that its prose names, or else opaque JSON.
    fn type_of(&mut self, subject: &str, ty: &'a Type, prose: Option<&str>, place: &Place) -> Type {
        let Some(prose) = prose else {
            return self.our_type(ty);
        };
        let Some(named) = named_in(self.ours, prose) else {
            self.follow_up(
                subject,
                "upstream gives no type, so it is opaque JSON",
                place,
            );
            return self.our_type(ty);
        };
        self.reused(subject, &named.to_string(), place);
        named
    }

    /// Adds to something that we already have, which older servers go on serving without it.
    fn member(
        &mut self,
        owner: &Place,
        name: &str,
        Missing {
            subject,
            path,
            member,
        }: &Missing<'a>,
    ) {
        let fragment = match *member {
            Member::Value(value) => {
                self.added(subject, "a value of an enum", &value.place);
                Fragment::value(NO_DOC)
            }
            Member::Received(field) => {
                self.added(subject, "a field", &field.place);
                let optional = field.default.is_none();
                self.field(subject, field, (optional, true), Some("They leave it out."))
            }
            Member::Sent { field, strict } => {
                self.added(subject, "a field", &field.place);
                if !field.may_be_absent() {
                    self.follow_up(
                        subject,
                        "it is required, so every request of this kind now carries it",
                        &field.place,
                    );
                }
                // A field with a default is always sent, and a strict older server would refuse it.
                let keeps_default = !strict;
                let optional = field.may_be_absent() && !(keeps_default && field.default.is_some());
                self.field(
                    subject,
                    field,
                    (optional, keeps_default),
                    Some("They do not know it."),
                )
            }
        };
        self.edits.inside(owner, path, name, fragment);
    }

    fn object(&mut self, subject: &str, object: &'a Struct) -> Vec<(&'static str, Fragment)> {
        match &object.rest {
            Some(rest) => vec![("rest", self.target(subject, rest))],
            None => vec![("fields", self.fields(subject, &object.fields))],
        }
    }

    fn fields(&mut self, owner: &str, fields: &'a [Field]) -> Fragment {
        Fragment::block(fields.iter().map(|field| {
            let optional = field.optional && field.default.is_none();
            (
                &field.name,
                self.field(
                    &format!("{owner}.{}", field.name),
                    field,
                    (optional, true),
                    None,
                ),
            )
        }))
    }

    fn field(
        &mut self,
        subject: &str,
        field: &'a Field,
        (optional, keeps_default): (bool, bool),
        older_servers: Option<&str>,
    ) -> Fragment {
        let ty = self.type_of(subject, &field.ty, field.prose.as_deref(), &field.place);
        let mut entries = vec![("type", Fragment::value(ty.to_string()))];
        let flags = [("optional", optional), ("nullable", field.nullable)];
        entries.extend(
            flags
                .into_iter()
                .filter(|flag| flag.1)
                .map(|(key, set)| (key, Fragment::value(set))),
        );
        let default = field.default.clone().filter(|_| keeps_default);
        entries.extend(default.map(|value| ("default", Fragment::value(value))));
        if let Some(bounds) = &field.bounds {
            let ends = [("min", &bounds.min), ("max", &bounds.max)].into_iter();
            let ends = ends.filter_map(|(key, end)| {
                Some((key, Fragment::Line(end.as_ref()?.value.to_string())))
            });
            entries.push((
                "bounds",
                Fragment::inline(ends.chain([("server", Fragment::value(bounds.server.as_str()))])),
            ));
        }
        entries.push(doc());
        entries.extend(older_servers.map(|text| ("older_servers", Fragment::value(text))));
        Fragment::inline(entries)
    }

    fn target(&mut self, subject: &str, target: &'a TypeRef) -> Fragment {
        let prose = target
            .prose
            .as_deref()
            .or((target.ty == Type::JSON).then_some(""));
        Fragment::value(
            self.type_of(subject, &target.ty, prose, &target.place)
                .to_string(),
        )
    }

    /// Our spelling of one of upstream's types. The definitions that it needs are added.
    fn our_type(&mut self, ty: &'a Type) -> Type {
        match (
            ty,
            ty.mentions().and_then(|name| self.theirs.types.get(name)),
        ) {
            (Type::List(item), _) => Type::List(Box::new(self.our_type(item))),
            (Type::Map(key, value), _) => Type::Map(*key, Box::new(self.our_type(value))),
            (_, Some(def)) => Type::Named(
                self.types
                    .get(def.name.as_str())
                    .cloned()
                    .unwrap_or_else(|| self.define(def)),
            ),
            (_, None) => ty.clone(),
        }
    }

    fn define(&mut self, def: &'a TypeDef) -> String {
        if let Some(name) = self.reuse(&def.name, &def.shape, &def.place) {
            self.types.insert(&def.name, name.clone());
            return name;
        }
        let mut name = def.name.clone();
        let mut number = 1;
        while !self.taken.insert(naming::type_name(&name)) {
            number += 1;
            name = format!("{}{number}", def.name);
        }
        self.types.insert(&def.name, name.clone());
        self.added(&name, "a type", &def.place);
        if number > 1 {
            self.follow_up(
                &name,
                format!(
                    "the name {} was taken; merge the two if they are one type",
                    def.name
                ),
                &def.place,
            );
        }
        let mut entries = vec![doc()];
        match &def.shape {
            Shape::Struct(object) => entries.extend(self.object(&name, object)),
            Shape::Alias(target) => entries.push(("type", self.target(&name, target))),
            Shape::Enum(values) => entries.push((
                "values",
                Fragment::block(values.iter().map(|v| (&v.name, Fragment::value(NO_DOC)))),
            )),
            // Upstream's dialect has no unions.
            Shape::Union(_) => entries.push(("type", Fragment::value("json"))),
        }
        self.edits
            .define(&self.file, "types", &name, Fragment::block(entries));
        name
    }

    /// Adds each error that upstream gives a code, unless we know it by that code or by its name.
    fn errors(&mut self) {
        let rules = |error: &'a ErrorDef| error.rules.iter().map(move |rule| (error, rule));
        let ours: Vec<_> = self.ours.errors.values().flat_map(rules).collect();
        let mut known: HashMap<_, _> = self
            .ours
            .errors
            .keys()
            .map(|name| (name.clone(), name.clone()))
            .collect();
        known.extend(
            ours.iter()
                .filter_map(|(error, rule)| Some((rule.code.clone()?, error.name.clone()))),
        );
        let ignores = self
            .ours
            .operations
            .values()
            .flat_map(|op| op.upstream_ignores.keys());
        let ignored: HashSet<_> = ignores
            .filter_map(|path| path.strip_prefix("errors."))
            .collect();
        let is_catch_all = |rule: &Rule| rule.code.is_none() && rule.text.is_none();
        let catch_alls: Vec<_> = ours.iter().filter(|(_, rule)| is_catch_all(rule)).collect();

        for error in self.theirs.errors.values() {
            let Some(code) = error.rules.iter().find_map(|rule| rule.code.as_deref()) else {
                continue;
            };
            let name = code.replace(['.', '-'], "_");
            if let Some(ours) = known.get(code).or(known.get(&name)) {
                self.errors.insert(&error.name, ours.clone());
            } else if !ignored.contains(code) {
                let statuses: Vec<_> = error
                    .rules
                    .iter()
                    .flat_map(|rule| rule.statuses.clone())
                    .collect();
                let catches =
                    |rule: &Rule| rule.statuses.iter().any(|status| statuses.contains(status));
                // Until a person classes it, it is treated as it was when only its status was known.
                let wider = catch_alls
                    .iter()
                    .find(|(_, rule)| rule.operations.is_empty() && catches(rule))
                    .map(|found| found.0);
                let class = wider.unwrap_or(error).class;
                let rule = [
                    (
                        "status",
                        Fragment::list(statuses.iter().copied().map(Fragment::value)),
                    ),
                    ("code", Fragment::value(code)),
                ];
                let fragment = Fragment::block([
                    doc(),
                    ("class", Fragment::value(class.as_str())),
                    ("match", Fragment::list([Fragment::inline(rule)])),
                ]);
                match wider {
                    Some(wider) => self.edits.before(&wider.place, &name, fragment),
                    None => {
                        let file = self
                            .ours
                            .errors
                            .last()
                            .map_or(&self.file, |(_, last)| &last.place.file);
                        self.edits.define(file, "errors", &name, fragment);
                    }
                }
                self.added(&name, "an error", &error.place);
                self.follow_up(
                    &name,
                    format!("its class is \"{class}\", going by its status alone"),
                    &error.place,
                );
                known.insert(name.clone(), name.clone());
                self.errors.insert(&error.name, name);
            }
        }
    }
}
