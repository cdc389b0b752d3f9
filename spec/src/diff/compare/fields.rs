//! Compares structs and their fields.

use serde_json::Value;

use super::{Change, Comparer, Effect, Pair, Site, reordered};
use crate::model::{
    Bounds, Dialect, Enforcement, Field, Location, Operation, Scalar, Struct, Type, TypeRef,
};
use crate::{Place, naming};

/// What becomes one Rust struct.
#[derive(Clone, Copy, Default)]
pub(super) struct Object<'a> {
    /// The operation whose parameters it has.
    operation: Option<&'a Operation>,
    body: Option<&'a Struct>,
}

impl<'a> Object<'a> {
    pub(super) fn of(body: &'a Struct) -> Self {
        Self {
            operation: None,
            body: Some(body),
        }
    }

    pub(super) fn parameters(operation: &'a Operation) -> Self {
        Self {
            operation: Some(operation),
            body: None,
        }
    }

    pub(super) fn request(operation: &'a Operation) -> Self {
        Self {
            operation: Some(operation),
            body: operation.request.as_ref(),
        }
    }

    fn fields(self) -> Vec<&'a Field> {
        let parameters = self.operation.into_iter().flat_map(Operation::parameters);
        let in_body = self.body.iter().flat_map(|body| &body.fields);
        parameters.map(|(_, field)| field).chain(in_body).collect()
    }

    fn rest(self) -> Option<&'a TypeRef> {
        self.body?.rest.as_ref()
    }

    fn is_strict(self) -> bool {
        self.body.is_some_and(|body| body.strict)
    }

    fn location(self, field: &Field) -> Location {
        let mut parameters = self.operation.into_iter().flat_map(Operation::parameters);
        let found = parameters.find(|(_, parameter)| std::ptr::eq(*parameter, field));
        found.map_or(Location::Body, |(location, _)| location)
    }

    /// Whether `field` is written outside this struct.
    fn copies(self, field: &Field) -> bool {
        let inside = |outer: &Place| {
            outer.file == field.place.file && outer.span.contains(&field.place.span.start)
        };
        self.location(field) == Location::Body && self.body.is_some_and(|body| !inside(&body.place))
    }
}

impl Comparer<'_> {
    pub(super) fn objects(&mut self, parent: &Site, old: Object<'_>, new: Object<'_>) {
        let [before, after] = [old.fields(), new.fields()];
        let rust = [(&before, old), (&after, new)].map(|(fields, object)| {
            naming::field_names(fields.iter().copied(), object.rest().is_some())
        });
        self.rust_names(parent, [&before, &after], rust);
        self.argument_order(parent, &before, &after);
        if self.same_dialect && old.body.is_some() && new.body.is_some() {
            let word = |object: Object<'_>| {
                if object.is_strict() {
                    "refused"
                } else {
                    "ignored"
                }
            };
            self.differ(parent, Change::StrictnessChanged, word(old), word(new));
        }
        self.rest(parent, old, new);

        for (mut site, pair) in parent.children([before, after]) {
            site.copied = match pair {
                Pair::Removed(field) => old.copies(field),
                Pair::Added(field) | Pair::Kept(_, field) => new.copies(field),
            };
            match pair {
                Pair::Added(field) => {
                    let change = match field.may_be_absent() {
                        true if field.prose.is_some() => Change::UntypedFieldAdded,
                        true => Change::OptionalFieldAdded,
                        false => Change::RequiredFieldAdded,
                    };
                    let found = self.found(&site, change).after(describe(field));
                    if field.is_argument() {
                        found.effect = Effect::Constructor;
                    }
                }
                Pair::Removed(field) => {
                    let change = match field.may_be_absent() {
                        true => Change::OptionalFieldRemoved,
                        false => Change::RequiredFieldRemoved,
                    };
                    let found = self.found(&site, change).before(describe(field));
                    found.refused = new.is_strict() && old.location(field) == Location::Body;
                }
                Pair::Kept(was, is) => {
                    self.differ(
                        &site,
                        Change::FieldMoved,
                        old.location(was),
                        new.location(is),
                    );
                    self.field(&site, was, is);
                }
            }
        }
    }

    /// Our format keeps the order of fields and gives it to the constructor. The order of keys in
    /// upstream's file is nobody's choice, and `sync` never carries it over.
    fn argument_order(&mut self, site: &Site, old: &[&Field], new: &[&Field]) {
        let [old, new] = [old, new].map(|fields| {
            let arguments = fields.iter().filter(|field| field.is_argument());
            Vec::from_iter(arguments.map(|field| field.name.as_str()))
        });
        if self.same_dialect
            && self.new.dialect == Dialect::Contract
            && let Some([old, new]) = reordered(&old, &new)
        {
            let found = self.found(site, Change::ArgumentsReordered);
            found.before(old.join(", ")).after(new.join(", ")).effect = Effect::Constructor;
        }
    }

    fn rest(&mut self, parent: &Site, old: Object<'_>, new: Object<'_>) {
        let [before, after] = [old.rest(), new.rest()];
        let mut site = parent.at(
            before.map(|rest| &rest.place),
            after.map(|rest| &rest.place),
        );
        site.subject += ".*";
        // The other keys are in a map, which needs no box.
        site.holders = None;
        match (before, after) {
            (None, None) => {}
            (None, Some(rest)) => _ = self.found(&site, Change::RestAdded).after(&rest.ty),
            (Some(rest), None) => {
                self.found(&site, Change::RestRemoved)
                    .before(&rest.ty)
                    .refused = new.is_strict()
            }
            (Some(before), Some(after)) => self.types(&site, before.into(), after.into()),
        }
    }

    fn field(&mut self, site: &Site, old: &Field, new: &Field) {
        self.types(site, old.into(), new.into());
        let (before, after) = (
            natural_range(self.old.resolve(&old.ty)),
            natural_range(self.new.resolve(&new.ty)),
        );
        let shared = (before.0.max(after.0), before.1.min(after.1));
        self.bounds(site, old.bounds.as_ref(), new.bounds.as_ref(), shared);
        self.deprecation(site, &old.deprecated, &new.deprecated);

        let presence = match (
            old.may_be_absent(),
            new.may_be_absent(),
            &old.default,
            &new.default,
        ) {
            (true, false, ..) => Some(Change::FieldBecameRequired),
            (false, true, ..) => Some(Change::FieldBecameOptional),
            (.., None, Some(_)) => Some(Change::DefaultAdded),
            (.., Some(_), None) => Some(Change::DefaultRemoved),
            (.., Some(old), Some(new)) if !same_value(old, new) => Some(Change::DefaultChanged),
            _ => None,
        };
        let null = match (old.nullable, new.nullable) {
            (false, true) => Some(Change::FieldBecameNullable),
            (true, false) => Some(Change::FieldBecameNonNull),
            _ => None,
        };
        let mint = (self.same_dialect && old.mint != new.mint).then_some(Change::MintChanged);
        let keep_null =
            (self.same_dialect && old.keep_null != new.keep_null && presence.or(null).is_none())
                .then_some(Change::KeepNullChanged);
        let effect = if (old.is_option(), old.keep_null) != (new.is_option(), new.keep_null) {
            Effect::Type
        } else if old.is_argument() != new.is_argument() {
            Effect::Constructor
        } else {
            Effect::Same
        };
        // Prose does not say whether a field may be absent or null, and its change is reported.
        let is_prose = |field: &Field| field.prose.is_some() && field.ty == Type::JSON;
        let is_typed = old.ty == new.ty || !(is_prose(old) || is_prose(new));
        let stated = [presence, null].map(|change| change.filter(|_| is_typed));
        for change in stated.into_iter().chain([mint, keep_null]).flatten() {
            self.found(site, change)
                .before(describe(old))
                .after(describe(new))
                .effect = effect;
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

    /// A bound matters only within `natural`, the values or lengths that both types can have.
    fn bounds(
        &mut self,
        site: &Site,
        old: Option<&Bounds>,
        new: Option<&Bounds>,
        natural: (i128, i128),
    ) {
        let ends = |bounds: Option<&Bounds>| {
            let [min, max] = bounds.map_or([&None; 2], |bounds| [&bounds.min, &bounds.max]);
            [min, max].map(|bound| Some(bound.as_ref()?.value))
        };
        let range = |[min, max]: [Option<i128>; 2]| {
            (
                min.map_or(natural.0, |min| min.max(natural.0)),
                max.map_or(natural.1, |max| max.min(natural.1)),
            )
        };
        let ((old_min, old_max), (new_min, new_max)) = (range(ends(old)), range(ends(new)));
        let servers = [old, new].map(|bounds| Some(bounds?.server));
        let [clamps, refuses] = [Enforcement::Clamps, Enforcement::Refuses].map(Some);
        let changes = [
            (
                new_min > old_min || new_max < old_max,
                Change::BoundsNarrowed,
            ),
            (
                new_min < old_min || new_max > old_max,
                Change::BoundsWidened,
            ),
            (
                servers == [clamps, refuses] && (new_min, new_max) != natural,
                Change::BoundsNowRefuse,
            ),
            (
                servers == [refuses, clamps] && (old_min, old_max) != natural,
                Change::BoundsNowClamp,
            ),
        ];
        let text = |bounds: Option<&Bounds>| {
            let [min, max] =
                ends(bounds).map(|end| end.map(|end| end.to_string()).unwrap_or_default());
            bounds.map_or("unbounded".to_owned(), |bounds| {
                format!("{min}..{max} ({})", bounds.server)
            })
        };
        for (_, change) in changes.into_iter().filter(|(holds, _)| *holds) {
            self.found(site, change)
                .before(text(old))
                .after(text(new))
                .refused = servers[1] == refuses;
        }
    }
}

/// The least and the greatest value of a number, or length of anything else.
fn natural_range(ty: &Type) -> (i128, i128) {
    match ty {
        Type::Scalar(scalar) if scalar.is_number() => {
            scalar.integer_range().unwrap_or((i128::MIN, i128::MAX))
        }
        Type::Scalar(Scalar::Name) => (1, i128::MAX),
        _ => (0, i128::MAX),
    }
}

/// `1` and `1.0` are one default, differently written.
fn same_value(old: &Value, new: &Value) -> bool {
    old == new || (old.is_f64() != new.is_f64() && old.as_f64() == new.as_f64())
}

/// The type of a field, and how it may be left unset.
fn describe(field: &Field) -> String {
    let mut parts = vec![field.prose.clone().unwrap_or_else(|| field.ty.to_string())];
    parts.extend((field.optional && field.default.is_none()).then(|| "optional".to_owned()));
    parts.extend(field.nullable.then(|| "nullable".to_owned()));
    parts.extend(field.keep_null.then(|| "keep_null".to_owned()));
    parts.extend(field.default.iter().map(|value| format!("default {value}")));
    parts.extend(field.mint.map(|mint| format!("mint {mint}")));
    parts.join(", ")
}
