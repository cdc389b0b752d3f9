//! Drafts the sample and the scenario that a new operation needs.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::edit::{Fragment, Indent};
use crate::model::{Body, Contract, Field, Operation, Scalar, Shape, Struct, Type};

/// After this many values a draft has only what is required, since types may branch or recur.
const MAX_OPTIONAL_VALUES: usize = 500;
/// After this many it has nulls.
const MAX_VALUES: usize = 5000;
const MAX_OPTIONAL_DEPTH: usize = 6;
const MAX_DEPTH: usize = 64;

/// The drafts for an operation of the contract in `dir`, with their paths. They go with this
/// repository's tests if the contract is this repository's, and otherwise under `dir/drafts`.
pub(super) fn drafts(
    contract: &Contract,
    operation: &Operation,
    dir: &Path,
) -> [(PathBuf, String); 2] {
    let tests = dir
        .parent()
        .and_then(Path::parent)
        .map(|root| root.join("tests"));
    let root = tests
        .filter(|tests| tests.join("samples/operations").is_dir())
        .unwrap_or_else(|| dir.join("drafts"));
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let name = format!("{}.json", operation.id.replace(|c| !is_plain(c), "_"));

    let mut values = Values { contract, count: 0 };
    let request = values.fields(operation.inputs(), 0);
    let sample = Fragment::block([
        ("request", request.clone()),
        ("response", values.body(&operation.response, 0)),
    ]);
    let step = [
        ("op", Fragment::value(operation.id.as_str())),
        ("args", request),
        (
            "expect",
            Fragment::inline([("error_status", Fragment::value(200))]),
        ),
    ];
    let scenario = Fragment::block([
        (
            "scenario",
            Fragment::value(format!("{} succeeds", operation.id)),
        ),
        ("steps", Fragment::list([Fragment::inline(step)])),
    ]);
    [("samples/operations", sample), ("scenarios", scenario)].map(|(folder, draft)| {
        (
            root.join(folder).join(&name),
            draft.text(Some(&Indent::top())) + "\n",
        )
    })
}

/// Makes up a value of any type.
struct Values<'a> {
    contract: &'a Contract,
    count: usize,
}

impl Values<'_> {
    fn has_room(&self, depth: usize) -> bool {
        self.count < MAX_OPTIONAL_VALUES && depth < MAX_OPTIONAL_DEPTH
    }

    fn body(&mut self, body: &Body, depth: usize) -> Fragment {
        match body {
            Body::Type(target) => self.value(&target.ty, depth),
            Body::Struct(Struct { fields, .. }) => self.fields(fields, depth),
        }
    }

    fn fields<'f>(
        &mut self,
        fields: impl IntoIterator<Item = &'f Field>,
        depth: usize,
    ) -> Fragment {
        Fragment::block(fields.into_iter().filter_map(|field| {
            let least = field
                .bounds
                .as_ref()
                .and_then(|bounds| bounds.min.as_ref().or(bounds.max.as_ref()));
            let value = match (self.contract.resolve(&field.ty), least) {
                _ if field.may_be_absent() && !self.has_room(depth) => return None,
                _ if field.nullable && !self.has_room(depth) => Fragment::value(Value::Null),
                (Type::Scalar(scalar), Some(bound)) if scalar.integer_range().is_some() => {
                    Fragment::Line(bound.value.to_string())
                }
                (ty, _) => self.value(ty, depth + 1),
            };
            Some((&field.name, value))
        }))
    }

    fn value(&mut self, ty: &Type, depth: usize) -> Fragment {
        self.count += 1;
        let (contract, null) = (self.contract, Fragment::value(Value::Null));
        match (
            contract.resolve(ty),
            contract.definition(ty).map(|def| &def.shape),
        ) {
            _ if self.count > MAX_VALUES || depth > MAX_DEPTH => null,
            (Type::Scalar(kind), _) => Fragment::value(scalar(*kind)),
            (Type::List(item), _) => {
                Fragment::list(self.has_room(depth).then(|| self.value(item, depth + 1)))
            }
            (Type::Map(key, value), _) => {
                let key = scalar(*key).as_str().unwrap_or_default().to_owned();
                Fragment::inline(
                    self.has_room(depth)
                        .then(|| (key, self.value(value, depth + 1))),
                )
            }
            (_, Some(Shape::Struct(object))) => self.fields(&object.fields, depth),
            (_, Some(Shape::Enum(values))) => {
                Fragment::value(values.first().map_or("", |value| &value.name))
            }
            (_, Some(Shape::Union(union))) if let Some(case) = union.variants.first() => {
                let (name, content) = (
                    Fragment::value(case.name.as_str()),
                    case.body.as_ref().map(|body| self.body(body, depth + 1)),
                );
                match (&union.tag, content) {
                    (Some(tag), Some(Fragment::Block(fields))) => {
                        Fragment::block([(tag.clone(), name)].into_iter().chain(fields))
                    }
                    (Some(tag), _) => Fragment::inline([(tag, name)]),
                    (None, Some(content)) => Fragment::inline([(&case.name, content)]),
                    (None, None) => name,
                }
            }
            _ => null,
        }
    }
}

fn scalar(kind: Scalar) -> Value {
    match kind {
        Scalar::Bool => true.into(),
        Scalar::U8 | Scalar::U16 | Scalar::U32 | Scalar::U64 | Scalar::I32 | Scalar::I64 => {
            1.into()
        }
        Scalar::F32 | Scalar::F64 => 0.5.into(),
        Scalar::String | Scalar::Json => "text".into(),
        Scalar::Uuid => "00000000-0000-4000-8000-000000000001".into(),
        Scalar::NanosString => "1800000000000000000".into(),
        Scalar::NanosNumber => 1_800_000_000_000_000_000_i64.into(),
        Scalar::Rfc3339 => "2030-01-31T09:30:00Z".into(),
        Scalar::Base64 => "a2V5".into(),
        Scalar::ByteArray => [1, 2].into(),
        Scalar::Cursor => "cursor-one".into(),
        Scalar::Name => "shop.orders".into(),
        Scalar::Empty => Value::Null,
    }
}
