//! Walks upstream's operations beside ours, to find what is missing and what differs.
//!
//! Types are paired by where they are used and never by name, since ours are named differently.

use std::collections::{HashMap, HashSet};

use super::Note;
use crate::Place;
use crate::model::{
    Body, Bounds, Contract, EnumValue, Field, IndexMap, Operation, Scalar, Shape, Struct, Type,
    TypeDef,
};
use crate::route::parameter_names;

/// What [`compare`] finds.
#[derive(Default)]
pub(super) struct Comparison<'a> {
    pub(super) operations: Vec<&'a Operation>,
    /// By the place of the object that they are missing from, and their name.
    pub(super) members: IndexMap<(&'a Place, &'a str), Missing<'a>>,
    /// Our name for each of upstream's types that we have.
    pub(super) types: HashMap<&'a str, String>,
    pub(super) differences: Vec<Note>,
    /// Why a field goes where it does, when that is not plain.
    pub(super) placements: Vec<Note>,
}

/// A field or an enum's value that upstream has and we lack.
pub(super) struct Missing<'a> {
    pub(super) subject: String,
    /// The keys that lead from our object to where it belongs.
    pub(super) path: &'static [&'static str],
    pub(super) member: Member<'a>,
}

pub(super) enum Member<'a> {
    Sent { field: &'a Field, strict: bool },
    Received(&'a Field),
    Value(&'a EnumValue),
}

pub(super) fn compare<'a>(ours: &'a Contract, theirs: &'a Contract) -> Comparison<'a> {
    let mut walk = Walk::new(ours, theirs);
    let routes: HashMap<_, _> = ours
        .operations
        .values()
        .map(|op| (op.route(), op))
        .collect();
    let mut paired = HashSet::new();
    for their in theirs.operations.values() {
        let by_route = || routes.get(&their.route()).copied();
        match ours.operations.get(&their.id).or_else(by_route) {
            Some(our) => {
                paired.insert(&our.id);
                walk.operation(our, their);
            }
            None => walk.found.operations.push(their),
        }
    }
    // A disagreement is about something else, and must not hide that upstream has dropped a route.
    for our in ours
        .operations
        .values()
        .filter(|our| !paired.contains(&our.id) && !our.upstream_ignores.contains_key("op"))
    {
        walk.found.differences.push(Note::new(
            &our.id,
            "upstream does not list this operation",
            &our.place,
        ));
    }
    if ours.protocol_major != theirs.protocol_major {
        let text = format!(
            "upstream has {}, and the contract {}",
            theirs.protocol_major, ours.protocol_major
        );
        walk.found
            .differences
            .push(Note::new("protocol_major", text, &ours.version_place));
    }
    walk.finish()
}

/// Our struct or enum that is the same as upstream's `shape`, but for what our contract explains.
pub(super) fn equivalent<'a>(
    ours: &'a Contract,
    theirs: &'a Contract,
    operation: &'a Operation,
    shape: &'a Shape,
) -> Option<&'a TypeDef> {
    let names = |shape: &'a Shape| -> HashSet<_> {
        match shape {
            Shape::Struct(object) => object.fields.iter().map(|field| &field.name).collect(),
            Shape::Enum(values) => values.iter().map(|value| &value.name).collect(),
            Shape::Union(_) | Shape::Alias(_) => HashSet::new(),
        }
    };
    // One name in common is no sign that two types are one.
    let wanted = Some(names(shape)).filter(|names| names.len() > 1)?;
    let mut candidates = ours
        .types
        .values()
        .filter(|def| names(&def.shape) == wanted);
    candidates.find(|def| match (&def.shape, shape) {
        (Shape::Struct(our), Shape::Struct(their)) => {
            let mut walk = Walk::new(ours, theirs);
            walk.structs(
                &At {
                    operation,
                    path: "response".into(),
                    place: &def.place,
                    excused: false,
                },
                our,
                their,
            );
            walk.found.members.is_empty() && walk.found.differences.is_empty()
        }
        (Shape::Enum(_), Shape::Enum(_)) => true,
        _ => false,
    })
}

struct Walk<'a> {
    ours: &'a Contract,
    theirs: &'a Contract,
    found: Comparison<'a>,
    /// Members that one operation ignores, which must not come in through another.
    ignored: HashSet<(&'a Place, &'a str)>,
    /// The differences so far, so that one in a shared type is told once.
    reported: HashSet<(Place, String)>,
    /// The pairs of types that the current operation has reached, and on which side.
    seen: HashSet<(&'a str, &'a Place, bool)>,
    /// The lists of upstream's fields that each of our structs stands beside.
    partners: HashMap<&'a Place, Vec<&'a [Field]>>,
}

/// Where the walk is.
#[derive(Clone)]
struct At<'a> {
    operation: &'a Operation,
    /// As in `upstream_ignores`: `response.rows[].key`.
    path: String,
    /// The nearest field or definition of ours.
    place: &'a Place,
    /// Whether a recorded disagreement covers what is found here.
    excused: bool,
}

impl<'a> At<'a> {
    fn then(&self, step: &str) -> Self {
        Self {
            path: format!("{}{step}", self.path),
            ..self.clone()
        }
    }

    fn is_ignored(&self) -> bool {
        self.operation.upstream_ignores.contains_key(&self.path)
    }

    fn is_sent(&self) -> bool {
        !self.path.starts_with("response")
    }

    fn subject(&self) -> String {
        format!("{} {}", self.operation.id, self.path)
    }
}

impl<'a> Walk<'a> {
    fn new(ours: &'a Contract, theirs: &'a Contract) -> Self {
        Self {
            ours,
            theirs,
            found: Comparison::default(),
            ignored: HashSet::new(),
            reported: HashSet::new(),
            seen: HashSet::new(),
            partners: HashMap::new(),
        }
    }

    fn differs(&mut self, at: &At<'a>, text: String) {
        if !at.excused && !at.is_ignored() && self.reported.insert((at.place.clone(), text.clone()))
        {
            self.found
                .differences
                .push(Note::new(at.subject(), text, at.place));
        }
    }

    fn differs_if<T: PartialEq + std::fmt::Display>(&mut self, at: &At<'a>, ours: T, theirs: T) {
        if ours != theirs {
            self.differs(
                at,
                format!("upstream has {theirs}, and the contract {ours}"),
            );
        }
    }

    fn operation(&mut self, our: &'a Operation, their: &'a Operation) {
        self.seen.clear();
        let at = |path: &str| At {
            operation: our,
            path: path.to_owned(),
            place: &our.place,
            excused: false,
        };
        if our.id != their.id {
            self.differs(
                &at("op"),
                format!(
                    "upstream seems to have renamed it to {:?}, which has its route",
                    their.id
                ),
            );
        }
        self.differs_if(&at("method"), our.method, their.method);
        if our.route().1 != their.route().1 {
            self.differs_if(&at("path"), &our.path, &their.path);
        } else {
            let parameters = |op: &'a Operation| {
                parameter_names(&op.path)
                    .filter_map(|name| op.path_parameters.iter().find(|field| field.name == name))
            };
            for (our, their) in parameters(our).zip(parameters(their)) {
                // Upstream's path seldom gives a type, and then the parameter is taken for text.
                if their.ty != Type::Scalar(Scalar::String) {
                    let at = At {
                        place: &our.place,
                        excused: our.disagreement.is_some(),
                        ..at(&format!("path.{}", our.name))
                    };
                    self.types(&at, &our.ty, &their.ty);
                }
            }
        }
        if let (None, Some(_)) = (&our.deprecated, &their.deprecated) {
            self.differs(&at("deprecated"), "upstream has deprecated it".into());
        }
        // Upstream's file has had no place for headers, so its silence about them says nothing.
        if !their.headers.is_empty() {
            self.fields(
                &at("headers"),
                (&our.headers, &our.place, &["headers"]),
                &their.headers,
                false,
            );
        }
        self.differs_if(
            &At {
                excused: our.disagreement.is_some(),
                ..at("auth")
            },
            our.auth,
            their.auth,
        );

        if our.method == their.method {
            self.fields(
                &at("query"),
                (&our.query, &our.place, &["query"]),
                &their.query,
                false,
            );
            match (&our.request, &their.request) {
                _ if our.request_is_type || their.request_is_type => {
                    self.whole_bodies(&at("request"), our, their)
                }
                (Some(our), Some(their)) => self.structs(&at("request"), our, their),
                (None, Some(their)) => self.fields(
                    &at("request"),
                    (&[], &our.place, &["request", "fields"]),
                    &their.fields,
                    false,
                ),
                (Some(our), None) => {
                    self.fields(&at("request"), (&our.fields, &our.place, &[]), &[], false)
                }
                (None, None) => {}
            }
        }
        let at = at("response");
        let struct_of = |contract: &'a Contract, body: &'a Body| match body {
            Body::Struct(object) => Some(object),
            Body::Type(target) => contract.struct_of(&target.ty),
        };
        match (&our.response, &their.response) {
            (Body::Type(our), Body::Type(their)) => self.types(&at, &our.ty, &their.ty),
            (_, Body::Type(their)) if *self.theirs.resolve(&their.ty) == Type::JSON => {}
            (our, their) => match (struct_of(self.ours, our), struct_of(self.theirs, their)) {
                (Some(object), Some(their)) => self.structs(
                    &At {
                        excused: self.is_excused(our),
                        ..at
                    },
                    object,
                    their,
                ),
                _ => self.differs(
                    &at,
                    "only one of the two is an object with known fields".into(),
                ),
            },
        }
    }

    /// Compares two requests, of which one or both are given as a type.
    fn whole_bodies(&mut self, at: &At<'a>, our: &'a Operation, their: &'a Operation) {
        match (our.whole_body(), their.whole_body(), &their.request) {
            (Some(our), Some(their), _) => self.types(at, &our.ty, &their.ty),
            (Some(_), None, Some(their)) if their.rest.is_some() => {}
            (Some(our), None, Some(their)) if let Some(our) = self.ours.struct_of(&our.ty) => {
                self.structs(at, our, their)
            }
            _ => self.differs(
                at,
                "only one of the two is an object with known fields".into(),
            ),
        }
    }

    fn is_excused(&self, body: &Body) -> bool {
        let Body::Type(target) = body else {
            return false;
        };
        self.ours
            .definition(&target.ty)
            .is_some_and(|def| def.disagreement.is_some())
    }

    fn structs(&mut self, at: &At<'a>, our: &'a Struct, their: &'a Struct) {
        // With `rest`, upstream's shape is prose, and says nothing of the fields.
        if their.rest.is_none() {
            self.partners
                .entry(&our.place)
                .or_default()
                .push(&their.fields);
            self.fields(
                at,
                (&our.fields, &our.place, &["fields"]),
                &their.fields,
                our.strict,
            );
        }
    }

    /// Compares two lists of fields. Ours come with the place and path at which to add more.
    fn fields(
        &mut self,
        at: &At<'a>,
        (ours, place, path): (&'a [Field], &'a Place, &'static [&'static str]),
        theirs: &'a [Field],
        strict: bool,
    ) {
        let named =
            |fields: &'a [Field], name: &str| fields.iter().find(|field| field.name == name);
        let new = Vec::from_iter(theirs.iter().filter(|their| {
            named(ours, &their.name).is_none() && !at.then(&format!(".{}", their.name)).is_ignored()
        }));
        let gone = Vec::from_iter(ours.iter().filter(|our| {
            named(theirs, &our.name).is_none()
                && our.disagreement.is_none()
                && !at.excused
                && !at.is_ignored()
                && !at.then(&format!(".{}", our.name)).is_ignored()
        }));
        let renames = self.renames(&gone, &new);
        let is_renamed = |name: &String| renames.iter().any(|(_, new)| new.name == *name);
        for field in theirs
            .iter()
            .filter(|their| named(ours, &their.name).is_none() && !is_renamed(&their.name))
        {
            let member = if at.is_sent() {
                Member::Sent { field, strict }
            } else {
                Member::Received(field)
            };
            self.missing(at, (place, &field.name), path, member);
        }
        for our in ours.iter().filter(|_| !at.is_ignored()) {
            let here = At {
                place: &our.place,
                excused: our.disagreement.is_some(),
                ..at.then(&format!(".{}", our.name))
            };
            match named(theirs, &our.name) {
                Some(their) => self.field(&here, our, their),
                None if at.excused => {}
                None if let Some((_, new)) =
                    renames.iter().find(|(old, _)| old.name == our.name) =>
                {
                    self.differs(&here, rename_advice(&new.name))
                }
                None => self.differs(&here, "upstream does not list this field".into()),
            }
        }
    }

    /// Pairs each field that went with one that came, where each is the other's only match by type.
    fn renames(&self, gone: &[&'a Field], new: &[&'a Field]) -> Vec<(&'a Field, &'a Field)> {
        let alike = |our: &Field, their: &Field| {
            let ((our, depth), (their, their_depth)) = (
                self.ours.resolve(&our.ty).innermost(),
                self.theirs.resolve(&their.ty).innermost(),
            );
            match (our, their) {
                _ if their_depth == 0 && *their == Type::JSON => gone.len() == 1 && new.len() == 1,
                _ if depth != their_depth => false,
                (Type::Scalar(our), Type::Scalar(their)) => narrows(*our, *their),
                (our, their) => matches!((our, their), (Type::Named(_), Type::Named(_))),
            }
        };
        let pairs = Vec::from_iter(gone.iter().flat_map(|our| {
            new.iter()
                .filter(|their| alike(our, their))
                .map(move |their| (*our, *their))
        }));
        let mut uses: HashMap<&str, usize> = HashMap::new();
        for field in pairs.iter().flat_map(|(our, their)| [our, their]) {
            *uses.entry(&field.name).or_default() += 1;
        }
        let is_only = |field: &Field| uses[field.name.as_str()] == 1;
        pairs
            .iter()
            .copied()
            .filter(|(our, their)| is_only(our) && is_only(their))
            .collect()
    }

    fn missing(
        &mut self,
        owner: &At<'a>,
        key: (&'a Place, &'a str),
        path: &'static [&'static str],
        member: Member<'a>,
    ) {
        let at = owner.then(&format!(".{}", key.1));
        if at.is_ignored() || owner.is_ignored() {
            self.ignored.insert(key);
        }
        self.found.members.entry(key).or_insert(Missing {
            subject: at.subject(),
            path,
            member,
        });
    }

    fn field(&mut self, at: &At<'a>, our: &'a Field, their: &'a Field) {
        self.types(at, &our.ty, &their.ty);
        // Upstream does not say whether a query parameter, or a field told in prose, is required.
        let is_stated = their.prose.is_none() && !at.path.starts_with("query");
        let [we_need_it, they_need_it] =
            [our, their].map(|field| !field.may_be_absent() && !field.nullable);
        if is_stated && we_need_it && !they_need_it {
            self.differs(
                at,
                "upstream lets it be absent or null, and the contract does not".into(),
            );
        } else if is_stated && they_need_it && !we_need_it && our.older_servers.is_none() {
            self.differs(
                at,
                "the contract lets it be absent or null, and upstream does not".into(),
            );
        }
        if let (Some(ours), Some(theirs)) = (&our.default, &their.default) {
            self.differs_if(
                at,
                format!("the default {ours}"),
                format!("the default {theirs}"),
            );
        }
        let ends = |bounds: &Option<Bounds>| {
            bounds.as_ref().map_or([None, None], |b| {
                [&b.min, &b.max].map(|end| Some(end.as_ref()?.value))
            })
        };
        for ((end, ours), theirs) in ["min", "max"]
            .into_iter()
            .zip(ends(&our.bounds))
            .zip(ends(&their.bounds))
        {
            if let Some(theirs) = theirs {
                let ours = ours.map_or("none".to_owned(), |ours| format!("the {end} {ours}"));
                self.differs_if(at, ours, format!("the {end} {theirs}"));
            }
        }
    }

    fn types(&mut self, at: &At<'a>, our_ty: &'a Type, their_ty: &'a Type) {
        match (self.ours.resolve(our_ty), self.theirs.resolve(their_ty)) {
            (_, &Type::JSON) => {}
            (Type::List(our), Type::List(their)) | (Type::Map(_, our), Type::Map(_, their))
                if !at.is_ignored() =>
            {
                self.types(&at.then("[]"), our, their);
            }
            (Type::Scalar(our), Type::Scalar(their)) if narrows(*our, *their) => {}
            (our, their) => {
                let (our_def, their_def) =
                    (self.ours.definition(our), self.theirs.definition(their));
                let excused = our_def.is_some_and(|def| def.disagreement.is_some());
                if let Some((our, their)) = our_def.zip(their_def)
                    && !self.seen.insert((&our.name, &their.place, at.is_sent()))
                {
                    return;
                }
                match (
                    our_def.map(|def| (def, &def.shape)),
                    their_def.map(|def| (def, &def.shape)),
                ) {
                    (Some((_, Shape::Enum(_))), None) if *their == Type::Scalar(Scalar::String) => {
                        return;
                    }
                    (Some((_, Shape::Struct(our))), Some((_, Shape::Struct(their)))) => {
                        self.structs(
                            &At {
                                excused,
                                ..at.clone()
                            },
                            our,
                            their,
                        );
                    }
                    (Some((def, Shape::Enum(ours))), Some((_, Shape::Enum(theirs)))) => {
                        self.values(
                            &At {
                                excused: excused || at.excused,
                                ..at.clone()
                            },
                            (ours, &def.place),
                            theirs,
                        );
                    }
                    _ => {
                        let at = At {
                            excused: excused || at.excused,
                            ..at.clone()
                        };
                        return self.differs(
                            &at,
                            format!("upstream has the type {their}, and the contract {our}"),
                        );
                    }
                }
                if let Some((our, their)) = our_def.zip(their_def) {
                    self.found
                        .types
                        .entry(&their.name)
                        .or_insert_with(|| our.name.clone());
                }
            }
        }
    }

    fn values(
        &mut self,
        at: &At<'a>,
        (ours, place): (&'a [EnumValue], &'a Place),
        theirs: &'a [EnumValue],
    ) {
        let [our_names, their_names] =
            [ours, theirs].map(|values| values.iter().map(|v| &v.name).collect::<HashSet<_>>());
        let gone = Vec::from_iter(
            ours.iter()
                .filter(|value| !their_names.contains(&value.name)),
        );
        let new = Vec::from_iter(
            theirs
                .iter()
                .filter(|value| !our_names.contains(&value.name)),
        );
        if let ([old], [new]) = (&gone[..], &new[..])
            && !at.excused
            && !at.is_ignored()
            && !at.then(&format!(".{}", new.name)).is_ignored()
        {
            return self.differs(
                &At {
                    place: &old.place,
                    ..at.then(&format!(".{}", old.name))
                },
                rename_advice(&new.name),
            );
        }
        for value in new {
            self.missing(at, (place, &value.name), &["values"], Member::Value(value));
        }
        for value in gone {
            self.differs(
                &At {
                    place: &value.place,
                    ..at.clone()
                },
                format!("upstream does not list the value {:?}", value.name),
            );
        }
    }

    /// Drops what is ignored, and each field that its struct is about to get from one it includes.
    fn finish(mut self) -> Comparison<'a> {
        self.found
            .members
            .retain(|key, _| !self.ignored.contains(key));
        let structs: HashMap<_, _> = self
            .ours
            .structs()
            .map(|object| (&object.place, object))
            .collect();
        let keys: HashSet<_> = self.found.members.keys().copied().collect();
        self.found.members.retain(|(place, name), _| {
            let mut included = Vec::from_iter(structs.get(place).copied());
            while let Some(object) = included.pop() {
                if object.place != **place && keys.contains(&(&object.place, *name)) {
                    return false;
                }
                let defs = object
                    .include
                    .iter()
                    .filter_map(|name| self.ours.types.get(&name.text));
                included.extend(defs.flat_map(|def| def.shape.structs()));
            }
            true
        });
        for ((place, name), missing) in std::mem::take(&mut self.found.members) {
            let object = structs.get(place).filter(|_| missing.path == ["fields"]);
            let place = object.map_or(place, |object| self.home(object, name, &missing));
            self.found.members.entry((place, name)).or_insert(missing);
        }
        self.found
    }

    /// The struct that a new field of `object` belongs in: the one that it includes, if it is
    /// nothing but that one and upstream does not show the others who share it without the field.
    fn home(&mut self, object: &'a Struct, name: &'a str, missing: &Missing<'a>) -> &'a Place {
        let Some(included) = object.include.first() else {
            return &object.place;
        };
        let Some(Shape::Struct(shared)) = self.ours.types.get(&included.text).map(|def| &def.shape)
        else {
            return &object.place;
        };
        let includes_it =
            |other: &&Struct| other.include.iter().any(|name| name.text == included.text);
        let sharers = Vec::from_iter(self.ours.structs().filter(includes_it).chain([shared]));
        let mut lists = sharers
            .iter()
            .filter_map(|other| self.partners.get(&other.place))
            .flatten();
        let obstacle = if object.fields.len() > shared.fields.len() {
            Some("this struct has other fields too")
        } else if lists.any(|fields| !fields.iter().any(|field| field.name == name)) {
            Some("upstream shows another user of that struct without it")
        } else if sharers.iter().any(|other| other.field(name).is_some())
            || self.ignored.contains(&(&shared.place, name))
        {
            Some("another user of that struct has or ignores a field of this name")
        } else {
            None
        };
        let (text, place) = match obstacle {
            Some(why) => (
                format!(
                    "it is not put in the shared {}, because {why}",
                    included.text
                ),
                &object.place,
            ),
            None => (
                format!(
                    "it is put in the shared {}, so all that use that struct have it",
                    included.text
                ),
                &shared.place,
            ),
        };
        self.found
            .placements
            .push(Note::new(&missing.subject, text, &included.place));
        place
    }
}

fn rename_advice(new: &str) -> String {
    format!(
        "upstream seems to have renamed it to {new:?}, so that is not added; rename it, or add that by hand"
    )
}

/// Whether our type is upstream's, or says more exactly what it is.
fn narrows(ours: Scalar, theirs: Scalar) -> bool {
    use Scalar::{
        Cursor, F32, F64, I32, I64, Name, NanosNumber, Rfc3339, String, U8, U16, U32, U64, Uuid,
    };
    ours == theirs
        || matches!(
            (ours, theirs),
            (Cursor | Name | Uuid | Rfc3339, String)
                | (U8 | U16 | U32, U64)
                | (NanosNumber | I32, I64)
                | (F32, F64)
        )
}
