//! Compares named types, and the types that two fields hold.

use std::collections::hash_map::{Entry, HashMap};

use super::fields::Object;
use super::{Change, Comparer, Direction, Effect, Pair, Scope, Site, collapse_whitespace};
use crate::graph::{Groups, index_of};
use crate::model::{Body, Contract, Field, Scalar, Shape, Type, TypeDef, TypeRef, Union, Variant};

/// How many types of other names one type is compared with. Further ones count as changed types,
/// which keeps the work linear.
const MAX_OTHER_NAMES: u8 = 8;

/// The pairs of an old and a new named type that stand in the same place. Each is compared once.
pub(super) struct Pairs {
    scopes: HashMap<[usize; 2], Scope>,
    pending: Vec<([usize; 2], Scope)>,
    /// For each side's types, how many of another name each has been paired with.
    other_names: [Vec<u8>; 2],
    /// For each side, the types that hold one another by value, and so in a box.
    cycles: [Groups; 2],
}

impl Pairs {
    pub(super) fn new(old: &Contract, new: &Contract) -> Self {
        Self {
            scopes: HashMap::new(),
            pending: Vec::new(),
            other_names: [old, new].map(|contract| vec![0; contract.types.len()]),
            cycles: [old, new]
                .map(|contract| Groups::new(contract, |ty| matches!(ty, Type::Named(_)))),
        }
    }
}

/// A type where it is used.
#[derive(Clone, Copy)]
pub(super) struct Use<'a> {
    ty: &'a Type,
    prose: Option<&'a str>,
}

impl<'a> From<&'a Field> for Use<'a> {
    fn from(field: &'a Field) -> Self {
        Self {
            ty: &field.ty,
            prose: field.prose.as_deref(),
        }
    }
}

impl<'a> From<&'a TypeRef> for Use<'a> {
    fn from(target: &'a TypeRef) -> Self {
        Self {
            ty: &target.ty,
            prose: target.prose.as_deref(),
        }
    }
}

impl Use<'_> {
    fn text(self) -> String {
        self.prose
            .map_or_else(|| self.ty.to_string(), collapse_whitespace)
    }
}

/// How a new type stands to an old one.
#[derive(Clone, Copy, Default)]
struct Fit {
    other_rust_type: bool,
    loses_values: bool,
    gains_values: bool,
}

impl Fit {
    const UNRELATED: Self = Self {
        other_rust_type: true,
        loses_values: true,
        gains_values: true,
    };

    fn change(self) -> Option<Change> {
        match (self.loses_values, self.gains_values) {
            (true, true) => Some(Change::TypeChanged),
            (true, false) => Some(Change::TypeNarrowed),
            (false, true) => Some(Change::TypeWidened),
            (false, false) => self.other_rust_type.then_some(Change::TypeRenamed),
        }
    }
}

impl Comparer<'_> {
    /// Compares the types of the same name, and every pair that the operations have brought together.
    pub(super) fn named_types(&mut self, whole: &Site) {
        let (old, new) = (self.old, self.new);
        for (site, pair) in whole.children([old.types.values(), new.types.values()]) {
            match pair {
                Pair::Added(_) => _ = self.found(&site, Change::TypeAdded),
                Pair::Removed(_) => _ = self.found(&site, Change::TypeRemoved),
                Pair::Kept(def, _) => _ = self.link(whole.scope, &def.name, &def.name),
            }
        }
        while let Some((holders, scope)) = self.pairs.pending.pop() {
            let (old, new) = (&old.types[holders[0]], &new.types[holders[1]]);
            let site = Site {
                scope,
                holders: Some(holders),
                ..whole.child(&Pair::Kept(old, new))
            };
            self.definitions(&site, old, new);
        }
    }

    /// Notes that `holder` holds these two types in the same place. `None` if they will not be compared.
    fn link(&mut self, holder: Scope, old: &str, new: &str) -> Option<()> {
        let pair = [
            self.old.types.get_index_of(old)?,
            self.new.types.get_index_of(new)?,
        ];
        let Pairs {
            scopes,
            pending,
            other_names: [from, to],
            ..
        } = &mut self.pairs;
        if let Entry::Vacant(entry) = scopes.entry(pair) {
            if old != new {
                let counts = [&mut from[pair[0]], &mut to[pair[1]]];
                if counts.iter().any(|count| **count == MAX_OTHER_NAMES) {
                    return None;
                }
                counts.into_iter().for_each(|count| *count += 1);
            }
            let scope = self.out.graph.scope(Direction::None);
            pending.push((pair, scope));
            entry.insert(scope);
        }
        self.out.graph.hold(holder, scopes[&pair]);
        Some(())
    }

    fn definitions(&mut self, site: &Site, old: &TypeDef, new: &TypeDef) {
        match (&old.shape, &new.shape) {
            (Shape::Struct(old), Shape::Struct(new)) => {
                self.objects(site, Object::of(old), Object::of(new))
            }
            (Shape::Union(old), Shape::Union(new)) => self.unions(site, old, new),
            (Shape::Enum(old), Shape::Enum(new)) => {
                for (site, pair) in self.cases(site, [old, new]) {
                    match pair {
                        Pair::Added(_) => _ = self.found(&site, Change::EnumValueAdded),
                        Pair::Removed(_) => _ = self.found(&site, Change::EnumValueRemoved),
                        Pair::Kept(old, new) => {
                            self.deprecation(&site, &old.deprecated, &new.deprecated);
                            self.wording(&site, [[Some(&old.doc), Some(&new.doc)]]);
                        }
                    }
                }
            }
            (Shape::Alias(_), _) | (_, Shape::Alias(_)) => {
                let [old, new] = [old, new].map(|def| match &def.shape {
                    Shape::Alias(target) => target.clone(),
                    _ => TypeRef {
                        ty: Type::Named(def.name.clone()),
                        prose: None,
                        place: def.place.clone(),
                    },
                });
                self.types(
                    &Site {
                        holders: None,
                        ..site.clone()
                    },
                    (&old).into(),
                    (&new).into(),
                );
            }
            (old, new) => {
                _ = self
                    .found(site, Change::TypeChanged)
                    .before(kind(old))
                    .after(kind(new))
            }
        }
        if old.name == new.name {
            self.deprecation(site, &old.deprecated, &new.deprecated);
            let disagreements = [old.disagreement.as_ref(), new.disagreement.as_ref()];
            self.wording(site, [[Some(&old.doc), Some(&new.doc)], disagreements]);
        }
    }

    fn unions(&mut self, parent: &Site, old: &Union, new: &Union) {
        if old.tag != new.tag {
            self.found(parent, Change::TagChanged)
                .values(old.tag.as_ref(), new.tag.as_ref());
        }
        for (site, pair) in self.cases(parent, [&old.variants, &new.variants]) {
            match pair {
                Pair::Added(_) => _ = self.found(&site, Change::VariantAdded),
                Pair::Removed(_) => _ = self.found(&site, Change::VariantRemoved),
                Pair::Kept(was, is) => self.variant(&site, was, is, new.tag.is_some()),
            }
        }
    }

    fn variant(&mut self, site: &Site, old: &Variant, new: &Variant, tag_is_a_field: bool) {
        match (&old.body, &new.body) {
            (Some(old), Some(new)) => self.bodies(site, old, new),
            (None, None) => {}
            (old, new) => {
                let [before, after] =
                    [old, new].map(|body| body.as_ref().map_or("no content".into(), body_text));
                // With the tag among the fields, a case without content is an object all the same.
                let change = if tag_is_a_field {
                    Change::TypeRenamed
                } else {
                    Change::TypeChanged
                };
                self.found(site, change).before(before).after(after);
                if tag_is_a_field {
                    let [old, new] =
                        [old, new].map(|body| body.as_ref()?.as_struct().map(Object::of));
                    self.objects(site, old.unwrap_or_default(), new.unwrap_or_default());
                }
            }
        }

        self.deprecation(site, &old.deprecated, &new.deprecated);
        let mut result = self.part(site, Direction::Response);
        result.subject += " returns";
        result.holders = None;
        match (&old.returns, &new.returns) {
            (Some(old), Some(new)) => self.types(&result, old.into(), new.into()),
            (None, Some(new)) => _ = self.found(&result, Change::ReturnsAdded).after(&new.ty),
            (Some(old), None) => _ = self.found(&result, Change::ReturnsRemoved).before(&old.ty),
            (None, None) => {}
        }
        self.wording(
            site,
            [
                [Some(&old.doc), Some(&new.doc)],
                [old.older_servers.as_ref(), new.older_servers.as_ref()],
                [old.disagreement.as_ref(), new.disagreement.as_ref()],
            ],
        );
    }

    pub(super) fn bodies(&mut self, site: &Site, old: &Body, new: &Body) {
        let sides = [(self.old, old), (self.new, new)];
        let targets = sides.map(|(_, body)| match body {
            Body::Type(target) => Some(target),
            Body::Struct(_) => None,
        });
        if let [Some(old), Some(new)] = targets {
            return self.types(site, old.into(), new.into());
        }
        let structs = sides.map(|(contract, body)| match body {
            Body::Struct(object) => Some(object),
            Body::Type(target) => contract.struct_of(&target.ty),
        });
        if let [Some(old), Some(new)] = structs {
            self.objects(site, Object::of(old), Object::of(new));
        }
        // One side is written in place, and the other may be a type expression.
        let Some(side) = targets.iter().position(Option::is_some) else {
            return;
        };
        let is_json = targets[side].is_some_and(|target| {
            matches!(*sides[side].0.resolve(&target.ty), Type::JSON | Type::EMPTY)
        });
        let change = match structs[side] {
            Some(_) => Change::TypeRenamed,
            None if targets[side].is_some_and(|target| target.prose.is_some()) => {
                Change::ProseChanged
            }
            None if is_json => [Change::TypeNarrowed, Change::TypeWidened][side],
            None => Change::TypeChanged,
        };
        self.found(site, change)
            .before(body_text(old))
            .after(body_text(new))
            .effect = Effect::Type;
    }

    pub(super) fn types(&mut self, site: &Site, old: Use<'_>, new: Use<'_>) {
        let mut fit = Fit::default();
        self.fit(site.scope, old.ty, new.ty, &mut fit);
        let is_prose = old.prose.is_some() || new.prose.is_some();
        let change = match fit.change() {
            change if is_prose && (change.is_some() || old.text() != new.text()) => {
                Change::ProseChanged
            }
            Some(change) => change,
            None if self.is_boxed(site, 0, old.ty) != self.is_boxed(site, 1, new.ty) => {
                Change::RecursionChanged
            }
            None => return,
        };
        let found = self
            .found(site, change)
            .before(old.text())
            .after(new.text());
        if fit.other_rust_type {
            found.effect = Effect::Type;
        }
    }

    fn is_boxed(&self, site: &Site, side: usize, ty: &Type) -> bool {
        let group = &self.pairs.cycles[side].of_type;
        let held =
            index_of([self.old, self.new][side], ty).filter(|_| matches!(ty, Type::Named(_)));
        (site.holders.zip(held)).is_some_and(|(holders, held)| group[holders[side]] == group[held])
    }

    fn fit(&mut self, holder: Scope, old: &Type, new: &Type, fit: &mut Fit) {
        if let Type::Named(name) = old
            && old == new
        {
            self.link(holder, name, name);
            return;
        }
        let (before, after) = (self.old, self.new);
        match (before.resolve(old), after.resolve(new)) {
            (Type::List(old), Type::List(new)) => self.fit(holder, old, new, fit),
            (Type::Map(old_key, old), Type::Map(new_key, new)) => {
                self.fit(
                    holder,
                    &Type::Scalar(*old_key),
                    &Type::Scalar(*new_key),
                    fit,
                );
                self.fit(holder, old, new, fit);
            }
            (old @ Type::Named(was), new @ Type::Named(is)) => {
                // The old name may live on as an alias.
                fit.other_rust_type |= after.resolve(old) != new;
                if self.link(holder, was, is).is_none() {
                    *fit = Fit::UNRELATED;
                }
            }
            (old, new) if old == new => {}
            (old, new) => {
                fit.other_rust_type = true;
                fit.loses_values |= !accepts((after, new), (before, old));
                fit.gains_values |= !accepts((before, old), (after, new));
            }
        }
    }
}

/// Whether every value of the second type is read by the first, with the same meaning.
fn accepts(outer: (&Contract, &Type), inner: (&Contract, &Type)) -> bool {
    use Scalar::{Cursor, Empty, F32, F64, I64, Json, Name, NanosNumber, Rfc3339, String, Uuid};
    let is_enum = |(contract, ty): (&Contract, &Type)| {
        (contract.definition(ty)).is_some_and(|def| matches!(def.shape, Shape::Enum(_)))
    };
    let range = |scalar: Scalar| if scalar == NanosNumber { I64 } else { scalar }.integer_range();
    match (outer.1, inner.1) {
        // Whatever an empty reply holds is ignored, and need not be JSON.
        (Type::Scalar(Empty), _) => true,
        (_, Type::Scalar(Empty)) => false,
        (Type::Scalar(Json), _) => true,
        (Type::Scalar(String), Type::Scalar(Rfc3339)) => true,
        (Type::Scalar(F32), Type::Scalar(inner)) => inner
            .integer_range()
            .is_some_and(|(_, max)| max < 1 << f32::MANTISSA_DIGITS),
        (Type::Scalar(String | Cursor), Type::Scalar(String | Cursor | Name | Uuid)) => true,
        (Type::Scalar(String), _) => is_enum(inner),
        (Type::Scalar(F64), Type::Scalar(inner)) => inner.is_number(),
        (Type::Scalar(outer), Type::Scalar(inner)) => (range(*outer).zip(range(*inner)))
            .is_some_and(|(outer, inner)| outer.0 <= inner.0 && inner.1 <= outer.1),
        (Type::List(item), Type::Scalar(Scalar::ByteArray)) => **item == Type::Scalar(Scalar::U8),
        (Type::Scalar(Scalar::ByteArray), Type::List(item)) => **item == Type::Scalar(Scalar::U8),
        _ => false,
    }
}

fn kind(shape: &Shape) -> &'static str {
    match shape {
        Shape::Struct(_) => "struct",
        Shape::Enum(_) => "enum",
        Shape::Union(_) => "union",
        Shape::Alias(_) => "alias",
    }
}

fn body_text(body: &Body) -> String {
    match body {
        Body::Type(target) => Use::from(target).text(),
        Body::Struct(_) => "a struct written in place".into(),
    }
}
