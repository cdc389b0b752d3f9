//! Maps a contract's types and values to Rust's.

use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, quote};
use serde_json::Value;
use whitewater_spec::graph::{Groups, index_of};
use whitewater_spec::model::{Bounds, Contract, Enforcement, Field, Scalar, Shape, Type};
use whitewater_spec::naming;

use super::{ident, number};

/// A contract, with what has to be known of all its types before any is written.
pub(super) struct Types<'a> {
    pub(super) contract: &'a Contract,
    /// The types that hold one another with no list or map in between.
    by_value: Groups,
    /// For each type, whether there are bounds to check anywhere inside it.
    checked: Vec<bool>,
}

/// The bounds of a field, if the server refuses what is outside them.
pub(super) fn refusing_bounds(field: &Field) -> Option<&Bounds> {
    field
        .bounds
        .as_ref()
        .filter(|bounds| bounds.server == Enforcement::Refuses)
}

impl<'a> Types<'a> {
    pub(super) fn new(contract: &'a Contract) -> Self {
        let mut types = Self {
            contract,
            by_value: Groups::new(contract, |ty| matches!(ty, Type::Named(_))),
            checked: vec![false; contract.types.len()],
        };
        for group in Groups::new(contract, |_| true).members {
            let checked = group.iter().any(|&index| {
                let shape = &contract.types[index].shape;
                let mut fields = shape
                    .structs()
                    .into_iter()
                    .flat_map(|object| &object.fields);
                fields.any(|field| refusing_bounds(field).is_some())
                    || shape
                        .held_types()
                        .into_iter()
                        .any(|ty| types.is_checked(ty))
            });
            group
                .into_iter()
                .for_each(|index| types.checked[index] = checked);
        }
        types
    }

    /// Whether a value of this type has bounds to check inside it.
    pub(super) fn is_checked(&self, ty: &Type) -> bool {
        index_of(self.contract, ty).is_some_and(|index| self.checked[index])
    }

    /// Whether the named type at index `holder` would contain itself if it held `ty` unboxed.
    pub(super) fn needs_box(&self, holder: Option<usize>, ty: &Type) -> bool {
        let group = |index: Option<usize>| index.map(|index| self.by_value.of_type[index]);
        matches!(ty, Type::Named(_))
            && holder.is_some()
            && group(holder) == group(index_of(self.contract, ty))
    }

    /// Whether it is passed as itself. `impl Into` would only stop literals from being inferred.
    pub(super) fn is_primitive(&self, ty: &Type) -> bool {
        matches!(self.contract.resolve(ty), Type::Scalar(scalar) if scalar.is_number() || *scalar == Scalar::Bool)
    }

    pub(super) fn rust(&self, ty: &Type) -> TokenStream {
        match ty {
            Type::Scalar(scalar) => rust_scalar(*scalar),
            Type::List(item) => {
                let item = self.rust(item);
                quote!(Vec<#item>)
            }
            Type::Map(key, value) => {
                let (key, value) = (rust_scalar(*key), self.rust(value));
                quote!(rt::BTreeMap<#key, #value>)
            }
            Type::Named(name) => ident(&naming::type_name(name)).into_token_stream(),
        }
    }

    /// The expression for a default, which the checker has found to suit `ty`.
    pub(super) fn default(&self, ty: &Type, value: &Value) -> TokenStream {
        let integer = value.as_number().and_then(|n| n.as_i128());
        let integer = integer.or_else(|| value.as_str()?.parse().ok()).map(number);
        match (self.contract.resolve(ty), value) {
            (Type::Scalar(Scalar::Bool), Value::Bool(flag)) => quote!(#flag),
            (Type::Scalar(Scalar::String | Scalar::Cursor), Value::String(text)) => {
                quote!(#text.into())
            }
            (Type::Scalar(Scalar::F32 | Scalar::F64), _) => value
                .as_f64()
                .map(Literal::f64_unsuffixed)
                .into_token_stream(),
            (Type::Scalar(Scalar::NanosString), _) => quote!(rt::Timestamp::from_nanos(#integer)),
            (Type::Scalar(Scalar::NanosNumber), _) => quote!(rt::NanosNumber(#integer)),
            (Type::Scalar(_), Value::Number(_)) => quote!(#integer),
            _ => self
                .plain_case(ty, value)
                .unwrap_or_else(|| quote!(Default::default())),
        }
    }

    fn plain_case(&self, ty: &Type, value: &Value) -> Option<TokenStream> {
        let def = self.contract.definition(ty)?;
        let names = match &def.shape {
            Shape::Enum(values) => naming::variant_names(values),
            Shape::Union(union) => naming::variant_names(&union.variants),
            Shape::Struct(_) | Shape::Alias(_) => return None,
        };
        let (ty, case) = (
            ident(&naming::type_name(&def.name)),
            ident(&names[def.shape.plain_case(value)?]),
        );
        Some(quote!(#ty::#case))
    }
}

fn rust_scalar(scalar: Scalar) -> TokenStream {
    match scalar {
        Scalar::Bool
        | Scalar::U8
        | Scalar::U16
        | Scalar::U32
        | Scalar::U64
        | Scalar::I32
        | Scalar::I64
        | Scalar::F32
        | Scalar::F64 => ident(scalar.as_str()).into_token_stream(),
        Scalar::String => quote!(String),
        Scalar::Uuid => quote!(rt::Uuid),
        Scalar::NanosString => quote!(rt::Timestamp),
        Scalar::NanosNumber => quote!(rt::NanosNumber),
        Scalar::Base64 => quote!(rt::Base64),
        Scalar::ByteArray => quote!(rt::ByteArray),
        Scalar::Cursor => quote!(rt::Cursor),
        Scalar::Name => quote!(rt::Name),
        Scalar::Json => quote!(rt::Json),
        Scalar::Rfc3339 => quote!(rt::Rfc3339),
        Scalar::Empty => quote!(()),
    }
}
