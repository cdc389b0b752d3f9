//! Where serde puts each field in the JSON, and in what form, for the server to extract.

use std::collections::BTreeMap;

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use serde_derive_internals::ast::{self, Data, Style};
use serde_derive_internals::attr::TagType;

use crate::attr::Format;
use crate::expand::{Parts, implement};
use crate::flatten;
use crate::model::{Field, Item};

/// A path in the JSON, and what is there.
struct Place<'i> {
    path: Vec<&'i str>,
    content: Content<'i>,
}

enum Content<'i> {
    Field(&'i Field<'i>, &'i ast::Field<'i>),
    Tag,
    Array,
    /// A variant with a serializer of its own.
    Opaque,
}

/// `None` if serde writes the type as another.
fn places<'i>(item: &'i Item<'i>) -> Option<Vec<Place<'i>>> {
    let serde = item.serde.as_ref()?;
    if serde.attrs.type_into().is_some() {
        return None;
    }
    let mut places = Vec::new();
    if let TagType::Internal { tag } | TagType::Adjacent { tag, .. } = serde.attrs.tag() {
        let (path, content) = (vec![&**tag], Content::Tag);
        places.push(Place { path, content });
    }
    let mut add = |prefix: Vec<&'i str>, style, ours: &'i [Field], theirs: &'i [ast::Field]| {
        if matches!(style, Some(Style::Tuple) | None) {
            let content = style.map_or(Content::Opaque, |_| Content::Array);
            let path = prefix;
            return places.push(Place { path, content });
        }
        let written = |(_, field): &(_, &ast::Field)| !field.attrs.skip_serializing();
        for (ours, theirs) in ours.iter().zip(theirs).filter(written) {
            let mut path = prefix.clone();
            if matches!(style, Some(Style::Struct)) && !theirs.attrs.flatten() {
                path.push(&theirs.attrs.name().serialize_name().value);
            }
            let content = Content::Field(ours, theirs);
            places.push(Place { path, content });
        }
    };
    match &serde.data {
        Data::Struct(style, fields) => {
            let is_transparent = serde.attrs.transparent();
            let style = if is_transparent {
                Style::Newtype
            } else {
                *style
            };
            add(Vec::new(), Some(style), item.struct_fields()?, fields);
        }
        Data::Enum(variants) => {
            for (ours, theirs) in item.variants.iter().zip(variants) {
                let prefix = match serde.attrs.tag() {
                    _ if theirs.attrs.untagged() => Vec::new(),
                    TagType::External => vec![&*theirs.attrs.name().serialize_name().value],
                    TagType::Adjacent { content, .. } => vec![&**content],
                    TagType::Internal { .. } | TagType::None => Vec::new(),
                };
                let style = theirs
                    .attrs
                    .serialize_with()
                    .is_none()
                    .then_some(theirs.style);
                add(prefix, style, &ours.fields, &theirs.fields);
            }
        }
    }
    Some(places)
}

/// An expression for the `Form` that serde gives the type.
fn serde_form(item: &Item) -> TokenStream {
    let krate = item.krate(Span::call_site());
    let support = quote!(#krate::codec::derived);
    let Some(places) = places(item) else {
        // A newtype's named value is its content, which its JSON is not.
        return match item.newtype_field().map(Field::content_type) {
            Some(ty) => quote!(#support::Probe::<#ty>::form().with_custom_serializer()),
            None => quote!(#support::Form::Opaque),
        };
    };
    if item.is_unit_enum() && places.is_empty() {
        return quote!(#support::Form::Variant);
    }
    let members = places.iter().map(|Place { path, content }| {
        let mut member = quote!(#support::Member::new);
        let Content::Field(field, serde) = content else {
            let form = match content {
                Content::Tag => quote!(Variant),
                Content::Array => quote!(Other("an array")),
                _ => quote!(Opaque),
            };
            return quote!(#member(&[#(#path),*], #support::Form::#form));
        };
        let ty = field.content_type();
        let mut form = match field.attrs.flatten {
            Some(_) => quote!(<#ty as #support::WwCodec>::json_form()),
            None => quote!(#support::Probe::<#ty>::form()),
        };
        if serde.attrs.serialize_with().is_some() {
            form.extend(quote!(.with_custom_serializer()));
        }
        member.extend(quote!((&[#(#path),*], #form)));
        member.extend(field.name().map(|name| quote!(.named(#name))));
        member.extend(field.attrs.flatten.as_ref().map(|_| quote!(.flattened())));
        let key = field.attrs.named_key.as_ref().map(|key| &key.name);
        member.extend(key.map(|name| quote!(.filling(#name))));
        member
    });
    quote!(#support::Form::Object(|| ::std::vec![#(#members),*]))
}

/// Adds the payload's form and schema to `parts`, and returns the form of the type as a field.
pub fn add(item: &Item, parts: &mut Parts) -> TokenStream {
    let krate = item.krate(Span::call_site());
    let support = quote!(#krate::codec::derived);
    let (payload, schema, as_field) = match item.transparent_field() {
        Some(Field { ty, .. }) => (
            quote!(<#ty as #support::WwCodec>::json_form()),
            quote!(<#ty as #support::WwCodec>::json_schema()),
            serde_form(item),
        ),
        None => (
            serde_form(item),
            quote!(#support::Probe::<Self>::schema()),
            quote!(<Self as #support::WwCodec>::json_form()),
        ),
    };
    let choices = flatten::require_choices(item);
    let fallback = quote! {
        #[allow(unused_imports)]
        use #support::Fallback as _;
    };
    parts.items.extend(quote! {
        fn json_form() -> #support::Form {
            #fallback
            #choices
            #payload
        }

        fn json_schema() -> ::core::option::Option<#support::JsonValue> {
            #fallback
            #schema
        }
    });
    let as_field = Parts {
        items: quote!(fn form() -> #support::Form { #fallback #as_field }),
        bounds: parts.bounds.clone(),
        ..Parts::default()
    };
    implement(item, quote!(#support::JsonForm for), as_field)
}

/// A `FIELD_NAME` constant for each named field that has one path, which the server can follow.
pub fn constants(item: &Item) -> Option<TokenStream> {
    if !matches!(item.format(), Format::Json | Format::With(_)) {
        return None;
    }
    let mut paths = BTreeMap::new();
    for Place { path, content } in places(item)? {
        if let Content::Field(field, _) = content
            && let Some(name) = field.name()
        {
            let can_follow = !path.is_empty() && !path.iter().any(|name| name.contains('.'));
            let path = can_follow.then(|| path.join("."));
            let known = (paths.entry(name.to_ascii_uppercase())).or_insert(path.clone());
            known.take_if(|known| Some(&*known) != path.as_ref());
        }
    }
    let (krate, visibility) = (item.krate(Span::call_site()), &item.input.vis);
    let mut parts = Parts::default();
    parts.bounds.push(quote!(Self: #krate::codec::WwCodec));
    for (name, path) in paths {
        let Some(path) = path else { continue };
        let constant = format_ident!("FIELD_{name}");
        let doc = format!("The payload's `{path}`, for an Index, a Pipe or a Feed-sourced store.");
        parts.items.extend(quote! {
            #[doc = #doc]
            #visibility const #constant: #krate::index::Field =
                #krate::index::Field::derived(#path, <Self as #krate::codec::WwCodec>::json_form);
        });
    }
    (!parts.items.is_empty()).then(|| implement(item, TokenStream::new(), parts))
}
