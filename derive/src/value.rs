//! `ToValue`, which lets a newtype or a unit enum be the value of a named key.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use serde_derive_internals::ast::Data;

use crate::expand::{Parts, implement};
use crate::model::{Field, Item};

pub fn to_value(item: &Item) -> Option<TokenStream> {
    if item.attrs.custom_value.is_some() {
        return None;
    }
    let krate = item.krate(Span::call_site());
    let support = quote!(#krate::codec::derived);
    let mut parts = Parts::default();
    let (value, class, is_ordered) = if let Some(Field { member, ty, .. }) = item.newtype_field() {
        parts.require_if_met(ty, &quote!(#support::ToValue));
        let inner = quote!(<#ty as #support::ToValue>);
        let is_rewritten = item.serde.as_ref().is_some_and(|serde| {
            let mut fields = serde.data.all_fields();
            serde.attrs.type_into().is_some()
                || fields.any(|field| field.attrs.serialize_with().is_some())
        });
        let as_json =
            (item.transparent_field().is_none() || is_rewritten).then(|| quote!(.as_json()));
        (
            quote!(#inner::to_value(&self.#member)),
            quote!(#inner::class(&self.#member) #as_json),
            quote!(#inner::is_ordered(&self.#member)),
        )
    } else if let (true, Data::Enum(variants)) = (item.is_unit_enum(), &item.serde.as_ref()?.data) {
        parts.require_if_met(quote!(Self), &quote!(#support::Serialize));
        let idents = variants.iter().map(|variant| &variant.ident);
        let names = (variants.iter()).map(|variant| &variant.attrs.name().serialize_name().value);
        (
            quote!(#support::variant_value(self, match self { #(Self::#idents {} => #names,)* })),
            quote!(#support::Class::Variant),
            quote!(false),
        )
    } else {
        return None;
    };
    parts.items = quote! {
        fn to_value(&self) -> #support::Value {
            #value
        }

        fn is_ordered(&self) -> ::core::primitive::bool {
            #is_ordered
        }

        fn class(&self) -> #support::Class {
            #class
        }
    };
    Some(implement(item, quote!(#support::ToValue for), parts))
}
