//! Checks that what is said of a field suits its type.

use std::collections::HashMap;

use serde_json::Value;

use crate::model::{Bounds, Contract, Field, Mint, Scalar, Shape, Type};
use crate::{Mistakes, Place, naming};

/// The most fields that one struct may have.
const MAX_FIELDS: usize = 256;

/// Checks the fields of the one struct that is written at `place`.
pub(super) fn check_all(
    contract: &Contract,
    fields: Vec<&Field>,
    has_rest: bool,
    place: &Place,
    mistakes: &mut Mistakes,
) {
    if fields.iter().any(|field| field.rust.is_some()) {
        let names = naming::field_names(fields.iter().copied(), has_rest);
        let chosen = fields.iter().map(|field| (&field.rust, &field.place));
        super::types::check_chosen_names(chosen, names, "snake_case", mistakes);
    }
    let mut seen = HashMap::new();
    for field in fields {
        match seen.insert(&field.name, &field.place) {
            Some(first) if *first == field.place => {
                let problem = format!("the field {:?} is included twice", field.name);
                mistakes.add(place, problem, "remove one of the includes");
            }
            Some(first) => mistakes.repeated(&field.name, &field.place, first),
            None => check(contract, field, mistakes),
        }
    }
    if seen.len() > MAX_FIELDS {
        let problem = format!(
            "this has {} fields, and the most allowed is {MAX_FIELDS}",
            seen.len()
        );
        mistakes.add(place, problem, "describe it as a map, or use \"rest\"");
    }
}

fn check(contract: &Contract, field: &Field, mistakes: &mut Mistakes) {
    let ty = contract.resolve(&field.ty);
    if matches!(ty, Type::Named(_)) && contract.definition(ty).is_none() {
        return;
    }
    let mut report = |problem: String, fix: &str| {
        mistakes.add(&field.place, format!("{:?} {problem}", field.name), fix);
    };
    if let Some(bounds) = &field.bounds
        && let Err((problem, fix)) = check_bounds(ty, bounds)
    {
        report(problem, fix);
    }
    if field.keep_null && !(field.optional && field.nullable && field.default.is_none()) {
        let fix = "make it \"optional\" and \"nullable\" with no default, or remove \"keep_null\"";
        report("has no null to keep apart from absence".into(), fix);
    }
    match (field.mint, ty) {
        (Some(_), _) if field.default.is_some() => {
            report(
                "has both \"mint\" and \"default\"".into(),
                "keep one of them",
            );
        }
        (None, _)
        | (Some(Mint::Id), Type::Scalar(Scalar::Uuid))
        | (
            Some(Mint::Now),
            Type::Scalar(Scalar::NanosString | Scalar::NanosNumber | Scalar::Rfc3339),
        ) => {}
        (Some(mint), _) => report(
            format!("is of type {ty}, which \"mint\": \"{mint}\" cannot fill"),
            "\"id\" fills a uuid, and \"now\" a nanos_string, a nanos_number or an rfc3339",
        ),
    }
    let Some(default) = &field.default else {
        return;
    };
    if default.is_null() && field.nullable {
        return;
    }
    if !contract.suits_as_default(ty, default) {
        let fix = "a default is a number, boolean or string of the field's type, the value of an enum, \
                   a union's case without fields, an empty list or map, or null on a nullable field; \
                   otherwise mark the field \"optional\"";
        report(
            format!("is of type {ty}, and cannot have the default {default}"),
            fix,
        );
    } else if field
        .bounds
        .as_ref()
        .is_some_and(|bounds| !bounds.admit(default))
    {
        report(
            format!("has the default {default}, which is outside its bounds"),
            "change the default or the bounds",
        );
    }
}

pub(crate) fn check_bounds(ty: &Type, bounds: &Bounds) -> Result<(), (String, &'static str)> {
    use Scalar::{Base64, ByteArray, Cursor, F32, F64, Name, String};
    let range = match ty {
        Type::List(_)
        | Type::Map(..)
        | Type::Scalar(String | Base64 | ByteArray | Cursor | Name) => Some((0, i128::MAX)),
        Type::Scalar(F32 | F64) => Some((i128::MIN, i128::MAX)),
        Type::Scalar(scalar) => scalar.integer_range(),
        Type::Named(_) => None,
    };
    let (least, most) = range.ok_or_else(|| {
        (
            format!("is of type {ty}, which has no value or length to bound"),
            "remove \"bounds\"",
        )
    })?;
    let [min, max] = [&bounds.min, &bounds.max].map(|bound| Some(bound.as_ref()?.value));
    if let Some(bound) = min
        .into_iter()
        .chain(max)
        .find(|b| !(least..=most).contains(b))
    {
        let problem = format!("has the bound {bound}, which no {ty} can reach");
        return Err((problem, "change the bound or the type"));
    }
    match (min, max) {
        (Some(min), Some(max)) if min > max => Err((
            format!("has a min of {min}, above its max of {max}"),
            "swap them",
        )),
        _ => Ok(()),
    }
}

impl Bounds {
    /// Whether the value of a number, or the length of anything else, is within the bounds.
    pub(crate) fn admit(&self, value: &Value) -> bool {
        let measure = match value {
            Value::Number(number) => number.as_f64().unwrap_or_default(),
            Value::String(text) => text.len() as f64,
            // Only empty lists and maps can be defaults.
            _ => 0.0,
        };
        self.min
            .as_ref()
            .is_none_or(|min| measure >= min.value as f64)
            && self
                .max
                .as_ref()
                .is_none_or(|max| measure <= max.value as f64)
    }
}

impl Contract {
    /// Whether `value` is of type `ty`, and simple enough for generated code to construct.
    pub(crate) fn suits_as_default(&self, ty: &Type, value: &Value) -> bool {
        let is_empty_list = value.as_array().is_some_and(Vec::is_empty);
        match self.resolve(ty) {
            Type::List(_) | Type::Scalar(Scalar::ByteArray) => is_empty_list,
            Type::Map(..) => value.as_object().is_some_and(|map| map.is_empty()),
            Type::Scalar(Scalar::Bool) => value.is_boolean(),
            Type::Scalar(Scalar::String | Scalar::Cursor) => value.is_string(),
            Type::Scalar(Scalar::Base64) => value == "",
            Type::Scalar(Scalar::Json) => value.is_null(),
            Type::Scalar(Scalar::F32) => value
                .as_f64()
                .is_some_and(|value| (value as f32).is_finite()),
            Type::Scalar(Scalar::F64) => value.is_number(),
            Type::Scalar(Scalar::NanosNumber) => value.is_i64(),
            Type::Scalar(Scalar::NanosString) => value
                .as_str()
                .is_some_and(|text| text.parse::<i64>().is_ok()),
            Type::Scalar(Scalar::Uuid) => value == "00000000-0000-0000-0000-000000000000",
            Type::Scalar(scalar) => {
                let number = value.as_number().and_then(|number| number.as_i128());
                (scalar.integer_range().zip(number))
                    .is_some_and(|((min, max), n)| (min..=max).contains(&n))
            }
            Type::Named(_) => self
                .definition(ty)
                .is_some_and(|def| def.shape.plain_case(value).is_some()),
        }
    }
}

impl Shape {
    /// The index of the enum value, or of the union's case without content, that `value` is.
    pub fn plain_case(&self, value: &Value) -> Option<usize> {
        match self {
            Self::Enum(values) => values.iter().position(|known| *value == known.name),
            Self::Union(union) => {
                let name = match &union.tag {
                    Some(tag) => value.as_object().filter(|map| map.len() == 1)?.get(tag)?,
                    None => value,
                };
                (union.variants.iter()).position(|case| *name == case.name && case.body.is_none())
            }
            Self::Struct(_) | Self::Alias(_) => None,
        }
    }
}
