//! What the fields declare: event time, metadata and named keys.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;

use crate::attr::Named;
use crate::check::is_legal_key_name;
use crate::expand::{Parts, implement, local};
use crate::flatten;
use crate::model::{Field, Item, Variant};

/// Adds each kind of declaration that the fields make. A transparent struct takes
/// the other kinds from the type that it wraps.
pub fn add(item: &Item, parts: &mut Parts) -> Option<TokenStream> {
    let krate = item.krate(Span::call_site());
    for field in item.variants.iter().flat_map(Variant::flattened) {
        let ty = field.content_type();
        parts.bounds.push(quote!(#ty: #krate::codec::WwCodec));
    }
    event_time(item, parts);
    metadata(item, parts);
    named_values(item, parts);
    // Evaluating the joined keys reports a clash here, and not where they are first used.
    let ident = &item.input.ident;
    (has_flattened(item) && item.input.generics.params.is_empty()).then(
        || quote!(const _: () = { let _keys = <#ident as #krate::codec::WwCodec>::NAMED_KEYS; };),
    )
}

fn has_flattened(item: &Item) -> bool {
    item.fields().any(|field| field.attrs.flatten.is_some())
}

/// `body` for each flattened field of `variant`, with the path to its type's items, and its content.
fn per_flattened(
    item: &Item,
    variant: &Variant,
    body: impl Fn(TokenStream, &Ident) -> TokenStream,
) -> TokenStream {
    let each = |field: &Field| {
        let (krate, ty) = (item.krate(field.ty.span()), field.content_type());
        let (content, inner) = (
            flatten::content(field, binding(field)),
            local("inner", ty.span()),
        );
        let body = body(quote!(<#ty as #krate::codec::WwCodec>), &inner);
        quote!(if let ::core::option::Option::Some(#inner) = #content { #body })
    };
    variant.flattened().map(each).collect()
}

pub fn binding(field: &Field) -> Ident {
    local(&format!("field{}", field.position), field.ty.span())
}

/// `match self { .. }`, with a reference to each field bound to its `binding`.
pub fn per_variant(item: &Item, mut body: impl FnMut(&Variant) -> TokenStream) -> TokenStream {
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
    let body = if has_flattened(item) || item.fields().any(|field| field.attrs.event_time.is_some())
    {
        per_variant(item, |variant| {
            let mut fields = variant.fields.iter();
            let own =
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
                };
            if variant.flattened().next().is_none() {
                return own;
            }
            let time = local("time", Span::call_site());
            let flattened = per_flattened(item, variant, |ty, inner| {
                quote!(if let ::core::result::Result::Ok(::core::option::Option::None) = #time {
                    #time = #ty::event_time(#inner);
                })
            });
            quote!(let mut #time = #own; #flattened #time)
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
    let body = if has_flattened(item) || item.fields().any(|field| field.attrs.metadata.is_some()) {
        let entries = per_variant(item, |variant| {
            let entries = variant.fields.iter().filter_map(|field| {
                let name = &field.attrs.metadata.as_ref()?.name;
                let rest = quote!(#name, &mut #scratch, #put);
                Some(call(item, field, ("metadata", rest), "WwCodec", parts))
            });
            // Of two entries with one name the later wins, so the type's own come last.
            let flattened = per_flattened(
                item,
                variant,
                |ty, inner| quote!(#ty::metadata(#inner, #put)?;),
            );
            quote!(#flattened #(#entries?;)*)
        });
        quote! {
            let mut #scratch = ::std::vec::Vec::<::core::primitive::u8>::new();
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
    let definition = |key: &Named| {
        let (name, unique) = (&key.name, key.is_unique());
        quote!(#support::NamedKeyDef::new(#name, #unique))
    };
    let (definitions, body, check) = if !keys.is_empty() || has_flattened(item) {
        let own = keys.iter().map(|(key, _)| definition(key));
        let mut definitions = quote!(&[#(#own),*]);
        if has_flattened(item) {
            let variants = item.variants.iter().map(|variant| {
                let own =
                    (variant.fields.iter()).filter_map(|field| field.attrs.named_key.as_ref());
                let (own, inner) = (
                    own.map(definition),
                    variant.flattened().map(Field::content_type),
                );
                quote!(&[&[#(#own),*], #(<#inner as #support::WwCodec>::NAMED_KEYS),*])
            });
            definitions = quote! {
                #support::NamedKeys::as_slice(const { &#support::NamedKeys::join(#definitions, &[#(#variants),*]) })
            };
        }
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
            let own = quote!(::std::vec![#(#values),*]);
            if !has_flattened(item) {
                return own;
            }
            let (all, keys) = (
                local("values", Span::call_site()),
                quote!(<Self as #support::WwCodec>::NAMED_KEYS),
            );
            let flattened = per_flattened(
                item,
                variant,
                |_, inner| quote!(#support::fill_named_values(#inner, #keys, &mut #all);),
            );
            quote! {
                let mut #all = #own;
                ::std::vec::Vec::resize(&mut #all, #keys.len(), #support::Value::Null);
                #flattened
                #all
            }
        });
        let check = per_variant(item, |variant| {
            let own = variant.fields.iter().filter_map(|field| {
                let name = &field.attrs.named_key.as_ref()?.name;
                let (ty, value) = (field.value_type(), binding(field));
                let class = match field.optional() {
                    Some(_) => quote!(::core::option::Option::as_ref(#value).map_or(#support::Class::Plain, #support::Probe::<#ty>::class)),
                    None => quote!(#support::Probe::<#ty>::class(#value)),
                };
                Some(quote!(#class.check(#name)))
            });
            let flattened = per_flattened(
                item,
                variant,
                |ty, inner| quote!(#ty::check_named_values(#inner)?;),
            );
            quote!(#(#own?;)* #flattened ::core::result::Result::Ok(()))
        });
        (definitions, body, check)
    } else if let Some((inner, value)) = wrapped(item) {
        (
            quote!(#inner::NAMED_KEYS),
            quote!(#inner::named_values(#value)),
            quote!(#inner::check_named_values(#value)),
        )
    } else {
        return;
    };
    parts.items.extend(quote! {
        const NAMED_KEYS: &'static [#support::NamedKeyDef] = #definitions;

        fn named_values(&self) -> ::std::vec::Vec<#support::Value> {
            #body
        }

        fn check_named_values(&self) -> ::core::result::Result<(), #krate::codec::CodecError> {
            #[allow(unused_imports)]
            use #support::Fallback as _;
            #check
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
