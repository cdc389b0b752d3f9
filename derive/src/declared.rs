//! What the fields declare: key, event time, metadata and named keys.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;

use crate::check::is_legal_key_name;
use crate::expand::{Parts, implement, local};
use crate::model::{Field, Item, Variant};

/// Adds each kind of declaration that the fields make. A transparent struct takes
/// the other kinds from the type that it wraps.
pub fn add(item: &Item, parts: &mut Parts) {
    event_time(item, parts);
    metadata(item, parts);
    named_values(item, parts);
}

fn binding(field: &Field) -> Ident {
    local(&format!("field{}", field.position), field.ty.span())
}

/// `match self { .. }`, with a reference to each field bound to its `binding`.
fn per_variant(item: &Item, mut body: impl FnMut(&Variant) -> TokenStream) -> TokenStream {
    let arms = item.variants.iter().map(|variant| {
        let ident = variant.ident.into_iter();
        let members = variant.fields.iter().map(|field| &field.member);
        let bindings = variant.fields.iter().map(binding);
        let body = body(variant);
        quote!(Self #(::#ident)* { #(#members: #bindings,)* } => { #body })
    });
    quote!(match self { #(#arms)* })
}

/// Calls a function of the client's `derived` module with the field as an `Option<&T>`,
/// then `rest`. That function asks `bound` of `T`.
fn call(
    item: &Item,
    field: &Field,
    (function, rest): (&str, TokenStream),
    bound: &str,
    parts: &mut Parts,
) -> TokenStream {
    let (ty, value, span) = (field.value_type(), binding(field), field.ty.span());
    let (krate, function, bound) = (
        item.krate(span),
        Ident::new(function, span),
        Ident::new(bound, span),
    );
    parts
        .bounds
        .push(quote!(#ty: #krate::codec::derived::#bound));
    let wrap = match field.optional() {
        Some(_) => quote!(::core::option::Option::as_ref),
        None => quote!(::core::option::Option::Some),
    };
    quote!(#krate::codec::derived::#function::<#ty>(#wrap(#value), #rest))
}

/// For a transparent struct, the path to the wrapped type's items, and its value.
fn wrapped(item: &Item) -> Option<(TokenStream, TokenStream)> {
    let Field { member, ty, .. } = item.transparent_field()?;
    let krate = item.krate(Span::call_site());
    Some((
        quote!(<#ty as #krate::codec::WwCodec>),
        quote!(&self.#member),
    ))
}

fn event_time(item: &Item, parts: &mut Parts) {
    let body = if item.fields().any(|field| field.attrs.event_time.is_some()) {
        per_variant(item, |variant| {
            let mut fields = variant.fields.iter();
            match fields.find_map(|f| Some((f, f.attrs.event_time.as_ref()?.nanos_per_unit))) {
                Some((field, None)) => {
                    call(item, field, ("event_time", quote!()), "PointInTime", parts)
                }
                Some((field, Some(unit))) => call(
                    item,
                    field,
                    ("event_time_in_units", quote!(#unit)),
                    "TimeCount",
                    parts,
                ),
                None => quote!(::core::result::Result::Ok(::core::option::Option::None)),
            }
        })
    } else if let Some((inner, value)) = wrapped(item) {
        quote!(#inner::event_time(#value))
    } else {
        return;
    };
    let krate = item.krate(Span::call_site());
    parts.items.extend(quote! {
        fn event_time(&self) -> ::core::result::Result<
            ::core::option::Option<#krate::codec::derived::Timestamp>,
            #krate::codec::CodecError,
        > {
            #body
        }
    });
}

fn metadata(item: &Item, parts: &mut Parts) {
    let span = Span::call_site();
    let (krate, put, scratch) = (item.krate(span), local("put", span), local("scratch", span));
    let body = if item.fields().any(|field| field.attrs.metadata.is_some()) {
        let entries = per_variant(item, |variant| {
            let entries = variant.fields.iter().filter_map(|field| {
                let name = &field.attrs.metadata.as_ref()?.name;
                let rest = quote!(#name, &mut #scratch, #put);
                Some(call(item, field, ("metadata", rest), "WwCodec", parts))
            });
            quote!(#(#entries?;)*)
        });
        quote! {
            let mut #scratch = ::std::vec::Vec::new();
            #entries
            ::core::result::Result::Ok(())
        }
    } else if let Some((inner, value)) = wrapped(item) {
        quote!(#inner::metadata(#value, #put))
    } else {
        return;
    };
    parts.items.extend(quote! {
        fn metadata(
            &self,
            #put: &mut dyn ::core::ops::FnMut(&::core::primitive::str, &[::core::primitive::u8]),
        ) -> ::core::result::Result<(), #krate::codec::CodecError> {
            #body
        }
    });
}

fn named_values(item: &Item, parts: &mut Parts) {
    let krate = item.krate(Span::call_site());
    let support = quote!(#krate::codec::derived);
    let keys = item.named_keys();
    let (definitions, body) = if !keys.is_empty() {
        let definitions = keys.iter().map(|(key, _)| {
            let (name, unique) = (&key.name, key.is_unique());
            quote!(#support::NamedKeyDef::new(#name, #unique))
        });
        let body = per_variant(item, |variant| {
            let values = keys.iter().map(|(key, first)| {
                let Some(field) = variant.fields.iter().find(|field| {
                    let named = field.attrs.named_key.as_ref();
                    named.is_some_and(|named| named.name.value() == key.name.value())
                }) else {
                    return quote!(#support::Value::Null);
                };
                // The lookup constant has the first field's type, so the others must have it too.
                let (wanted, found) = (first.value_type(), field.value_type());
                let same_type = quote_spanned! {found.span()=>
                    let _: ::core::marker::PhantomData<#wanted> = ::core::marker::PhantomData::<#found>;
                };
                let value = call(item, field, ("named_value", quote!()), "ToValue", parts);
                quote!({ #same_type #value })
            });
            quote!(::std::vec![#(#values),*])
        });
        (quote!(&[#(#definitions),*]), body)
    } else if let Some((inner, value)) = wrapped(item) {
        (
            quote!(#inner::NAMED_KEYS),
            quote!(#inner::named_values(#value)),
        )
    } else {
        return;
    };
    parts.items.extend(quote! {
        const NAMED_KEYS: &'static [#support::NamedKeyDef] = #definitions;

        fn named_values(&self) -> ::std::vec::Vec<#support::Value> {
            #body
        }
    });
}

/// A `BY_NAME` constant for each named key.
pub fn constants(item: &Item) -> Option<TokenStream> {
    let (krate, visibility) = (item.krate(Span::call_site()), &item.input.vis);
    let mut parts = Parts::default();
    for (key, field) in item.named_keys() {
        let name = key.name.value();
        if !is_legal_key_name(&name) {
            continue;
        }
        let constant = format_ident!("BY_{}", name.to_ascii_uppercase());
        let (ty, unique) = (field.value_type(), key.is_unique());
        let doc = format!("Finds a Store's rows by the named key `{name}`.");
        parts.items.extend(quote! {
            #[doc = #doc]
            #visibility const #constant: #krate::codec::derived::NamedKey<Self, #ty> =
                #krate::codec::derived::NamedKey::new(#name, #unique);
        });
    }
    (!parts.items.is_empty()).then(|| implement(item, TokenStream::new(), parts))
}

/// `Keyed`, if there are key fields. Unless `valid`, it is a stub.
pub fn keyed(item: &Item, valid: bool) -> Option<TokenStream> {
    let krate = item.krate(Span::call_site());
    let types: Vec<_> = item.key_fields()?.iter().map(|field| field.ty).collect();
    let key_type = match &*types {
        [only] => quote!(#only),
        several => quote!((#(#several),*)),
    };
    let body = if valid {
        per_variant(item, |variant| {
            let values: Vec<_> = variant.key_fields().into_iter().map(binding).collect();
            match &*values {
                [only] => quote!(::std::borrow::Cow::Borrowed(#only)),
                several => quote! {
                    ::std::borrow::Cow::Owned((#(::core::clone::Clone::clone(#several)),*))
                },
            }
        })
    } else {
        quote!(::core::unreachable!())
    };
    let mut bounds = vec![quote!(Self: #krate::codec::WwCodec)];
    bounds.extend(types.iter().map(|ty| quote!(#ty: ::core::clone::Clone)));
    let items = quote! {
        type Key = #key_type;

        fn key(&self) -> ::std::borrow::Cow<'_, #key_type> {
            #body
        }
    };
    let trait_for = quote!(#krate::codec::Keyed for);
    Some(implement(item, trait_for, Parts { items, bounds }))
}
