//! The input as one shape: a struct is an enum with a single variant.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{
    Data, DeriveInput, Fields, GenericArgument, Ident, Member, PathArguments, Type, TypePath,
};

use crate::attr::{self, FieldAttrs, Format, Named, TypeAttrs};
use crate::errors::Errors;

pub struct Item<'a> {
    pub input: &'a DeriveInput,
    pub attrs: TypeAttrs,
    pub variants: Vec<Variant<'a>>,
}

pub struct Variant<'a> {
    /// `None` for a struct.
    pub ident: Option<&'a Ident>,
    pub fields: Vec<Field<'a>>,
}

pub struct Field<'a> {
    pub position: usize,
    pub member: Member,
    pub ty: &'a Type,
    pub attrs: FieldAttrs,
}

impl<'a> Item<'a> {
    pub fn read(input: &'a DeriveInput, errors: &mut Errors) -> Self {
        let attrs = TypeAttrs::read(&input.attrs, errors);
        let variants = match &input.data {
            Data::Struct(data) => vec![Variant::read(None, &data.fields, errors)],
            Data::Enum(data) => {
                let read = |variant: &'a syn::Variant| {
                    attr::refuse_on_variant(&variant.attrs, errors);
                    Variant::read(Some(&variant.ident), &variant.fields, errors)
                };
                data.variants.iter().map(read).collect()
            }
            Data::Union(data) => {
                errors.at(data.union_token, "`WwCodec` cannot be derived for a union");
                Vec::new()
            }
        };
        Self {
            input,
            attrs,
            variants,
        }
    }

    pub fn format(&self) -> &Format {
        let chosen = self.attrs.format.as_ref();
        chosen.map_or(&Format::Json, |(_, format)| format)
    }

    /// The path of the client crate, placed at `span` so that errors point there.
    pub fn krate(&self, span: Span) -> TokenStream {
        let path = match &self.attrs.krate {
            Some(path) => path.to_token_stream(),
            None => quote!(::whitewater_client),
        };
        let relocate = |mut token: proc_macro2::TokenTree| {
            token.set_span(token.span().located_at(span));
            token
        };
        path.into_iter().map(relocate).collect()
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field<'a>> {
        self.variants.iter().flat_map(|variant| &variant.fields)
    }

    /// The fields of a struct; `None` for an enum or a union.
    pub fn struct_fields(&self) -> Option<&[Field<'a>]> {
        match &*self.variants {
            [
                Variant {
                    ident: None,
                    fields,
                },
            ] => Some(fields),
            _ => None,
        }
    }

    /// The field whose codec and declarations a transparent struct takes.
    pub fn transparent_field(&self) -> Option<&Field<'a>> {
        match (self.format(), self.struct_fields()) {
            (Format::Transparent, Some([field])) => Some(field),
            _ => None,
        }
    }

    /// The key fields of the first variant that has any.
    pub fn key_fields(&self) -> Option<Vec<&Field<'a>>> {
        let mut keys = self.variants.iter().map(Variant::key_fields);
        keys.find(|fields| !fields.is_empty())
    }

    /// Each named key where it first appears. Variants share one by its name.
    pub fn named_keys(&self) -> Vec<(&Named, &Field<'a>)> {
        let mut keys: Vec<(&Named, &Field)> = Vec::new();
        for field in self.fields() {
            if let Some(key) = &field.attrs.named_key
                && keys
                    .iter()
                    .all(|(seen, _)| seen.name.value() != key.name.value())
            {
                keys.push((key, field));
            }
        }
        keys
    }
}

impl<'a> Variant<'a> {
    fn read(ident: Option<&'a Ident>, fields: &'a Fields, errors: &mut Errors) -> Self {
        let read = |(position, (field, member)): (usize, (&'a syn::Field, Member))| Field {
            position,
            member,
            ty: &field.ty,
            attrs: FieldAttrs::read(field, errors),
        };
        let fields = fields.iter().zip(fields.members()).enumerate();
        Self {
            ident,
            fields: fields.map(read).collect(),
        }
    }

    pub fn key_fields(&self) -> Vec<&Field<'a>> {
        let fields = self.fields.iter();
        fields.filter(|field| field.attrs.key.is_some()).collect()
    }
}

impl Field<'_> {
    /// The `T` of a field written as `Option<T>`.
    pub fn optional(&self) -> Option<&Type> {
        let last = as_path(self.ty)?.path.segments.last()?;
        let PathArguments::AngleBracketed(generics) = &last.arguments else {
            return None;
        };
        match generics.args.first() {
            Some(GenericArgument::Type(inner)) if last.ident == "Option" => Some(inner),
            _ => None,
        }
    }

    /// The field's type without its `Option`.
    pub fn value_type(&self) -> &Type {
        self.optional().unwrap_or(self.ty)
    }

    pub fn is_float(&self) -> bool {
        as_path(self.value_type())
            .and_then(|ty| ty.path.segments.last())
            .is_some_and(|last| last.ident == "f32" || last.ident == "f64")
    }
}

/// Looks through the invisible group that `macro_rules!` puts around a type.
fn as_path(ty: &Type) -> Option<&TypePath> {
    match ty {
        Type::Group(group) => as_path(&group.elem),
        Type::Paren(paren) => as_path(&paren.elem),
        Type::Path(path) => Some(path),
        _ => None,
    }
}
