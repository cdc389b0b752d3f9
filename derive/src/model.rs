//! The input as one shape: a struct is an enum with a single variant.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use serde_derive_internals::{Ctxt, Derive, ast};
use syn::ext::IdentExt;
use syn::{
    Data, DeriveInput, Fields, GenericArgument, Ident, Member, PathArguments, Type, TypePath,
    Visibility,
};

use crate::attr::{self, FieldAttrs, Format, Named, TypeAttrs};
use crate::errors::Errors;

pub struct Item<'a> {
    pub input: &'a DeriveInput,
    pub attrs: TypeAttrs,
    pub variants: Vec<Variant<'a>>,
    /// The type as serde reads it, unless serde refuses it.
    pub serde: Option<ast::Container<'a>>,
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
    pub visibility: &'a Visibility,
    pub attrs: FieldAttrs,
}

impl<'a> Item<'a> {
    pub fn read(input: &'a DeriveInput, errors: &mut Errors) -> Self {
        let attrs = TypeAttrs::read(&input.attrs, errors);
        let variants = match &input.data {
            Data::Struct(data) => vec![Variant::read(None, &data.fields, errors)],
            Data::Enum(data) => {
                let read = |variant: &'a syn::Variant| {
                    let mut read = Variant::read(Some(&variant.ident), &variant.fields, errors);
                    let content = match &mut *read.fields {
                        [only] => Some(&mut only.attrs),
                        _ => None,
                    };
                    attr::read_variant(&variant.attrs, content, errors);
                    read
                };
                data.variants.iter().map(read).collect()
            }
            Data::Union(data) => {
                errors.at(data.union_token, "`WwCodec` cannot be derived for a union");
                Vec::new()
            }
        };
        // serde's own derive reports its errors.
        let (context, private) = (Ctxt::new(), Ident::new("__private", Span::call_site()));
        let serde = ast::Container::from_ast(&context, input, Derive::Serialize, &private);
        Self {
            input,
            attrs,
            variants,
            serde: context.check().ok().and(serde),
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

    /// The only field of a struct that is encoded as that field is.
    pub fn newtype_field(&self) -> Option<&Field<'a>> {
        let is_transparent = self.transparent_field().is_some()
            || (self.serde.as_ref()).is_some_and(|serde| serde.attrs.transparent());
        match self.struct_fields()? {
            [field] if is_transparent || field.name().is_none() => Some(field),
            _ => None,
        }
    }

    pub fn is_unit_enum(&self) -> bool {
        let is_unit = |variant: &syn::Variant| matches!(variant.fields, Fields::Unit);
        matches!(&self.input.data, Data::Enum(data) if !data.variants.is_empty() && data.variants.iter().all(is_unit))
    }

    /// The fields whose content reads as part of this type, with no word on its marks.
    pub fn fields_without_choice(&self) -> impl Iterator<Item = &Field<'a>> {
        let mut flattened = (self.serde.iter())
            .flat_map(|serde| serde.data.all_fields())
            .map(|field| field.attrs.flatten());
        let fields = (self.variants.iter())
            .flat_map(|variant| variant.fields.iter().map(move |field| (variant, field)));
        fields.filter_map(move |(variant, field)| {
            let is_flattened = flattened.next() == Some(true);
            let is_newtype = match variant.ident {
                Some(_) => variant.fields.len() == 1 && field.name().is_none(),
                None => self.newtype_field().is_some() && self.transparent_field().is_none(),
            };
            let has_choice = field.attrs.has_marks() || field.attrs.ignore_marks.is_some();
            ((is_flattened || is_newtype) && !has_choice).then_some(field)
        })
    }

    /// The flattened field that gives `variant` its key, if it has no key fields.
    pub fn key_holder<'v>(&self, variant: &'v Variant<'a>) -> Option<&'v Field<'a>> {
        if !variant.key_fields().is_empty() {
            return None;
        }
        let flattened: Vec<_> = variant.flattened().collect();
        if let Some(marked) = flattened.iter().find(|field| field.attrs.key.is_some()) {
            return Some(marked);
        }
        // The type of a more private field may be one that `Keyed::Key` cannot mention.
        let text = |visibility: &Visibility| visibility.to_token_stream().to_string();
        let is_visible = |field: &Field| {
            variant.ident.is_some()
                || matches!(field.visibility, Visibility::Public(_))
                || matches!(self.input.vis, Visibility::Inherited)
                || text(field.visibility) == text(&self.input.vis)
        };
        match *flattened {
            [only] if only.optional().is_none() && is_visible(only) => Some(only),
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
            visibility: &field.vis,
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
        (fields.filter(|field| field.attrs.key.is_some() && field.attrs.flatten.is_none()))
            .collect()
    }

    pub fn flattened(&self) -> impl Iterator<Item = &Field<'a>> {
        (self.fields.iter()).filter(|field| field.attrs.flatten.is_some())
    }
}

impl Field<'_> {
    /// The `T` of a field written as `Option<T>`.
    pub fn optional(&self) -> Option<&Type> {
        argument_of(self.ty, &["Option"])
    }

    /// The field's Rust name, unless it is a tuple's.
    pub fn name(&self) -> Option<String> {
        match &self.member {
            Member::Named(ident) => Some(ident.unraw().to_string()),
            Member::Unnamed(_) => None,
        }
    }

    /// The field's type without its `Option`, and then its `Box` or `Arc`.
    pub fn content_type(&self) -> &Type {
        argument_of(self.value_type(), &["Box", "Arc"]).unwrap_or(self.value_type())
    }

    /// Whether the field's content is just the type parameter `parameter`.
    pub fn is_parameter(&self, parameter: &Ident) -> bool {
        as_path(self.content_type()).is_some_and(|ty| ty.path.is_ident(parameter))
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

/// The `T` of `ty`, if it is written as one of `wrappers` with `<T>`.
fn argument_of<'t>(ty: &'t Type, wrappers: &[&str]) -> Option<&'t Type> {
    let last = as_path(ty)?.path.segments.last()?;
    let PathArguments::AngleBracketed(generics) = &last.arguments else {
        return None;
    };
    match generics.args.first() {
        Some(GenericArgument::Type(inner)) if wrappers.iter().any(|name| last.ident == name) => {
            Some(inner)
        }
        _ => None,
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
