//! Marks inside a field's own type: `#[ww(flatten)]`, and the check that none is lost in silence.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

use crate::expand::{Parts, implement, local};
use crate::model::{Field, Item};

/// The flattened content as an `Option<&T>`, given a reference to the field.
pub fn content(field: &Field, reference: impl quote::ToTokens) -> TokenStream {
    let (ty, value) = (field.content_type(), local("content", field.ty.span()));
    let some = quote!(::core::option::Option::Some);
    match field.optional() {
        Some(_) => quote! {
            match #reference {
                #some(#value) => #some::<&#ty>(#value),
                ::core::option::Option::None => ::core::option::Option::None,
            }
        },
        None => quote!(#some::<&#ty>(#reference)),
    }
}

/// Statements that fail to compile if a field that needs a choice has a type with marks.
pub fn require_choices(item: &Item) -> TokenStream {
    let require = |field: &Field| {
        let (ty, span) = (field.content_type(), field.ty.span());
        let krate = item.krate(span);
        quote_spanned! {span=>
            #krate::codec::derived::require_choice::<#ty, _>(
                #krate::codec::derived::Probe::<#ty>::marks(),
            );
        }
    };
    item.fields_without_choice().map(require).collect()
}

/// Tells an enclosing type's derive that this type has marks.
pub fn marked(item: &Item) -> Option<TokenStream> {
    let krate = item.krate(Span::call_site());
    let marked = quote!(#krate::codec::derived::Marked);
    let mut parts = Parts::default();
    if !item.fields().any(|field| field.attrs.has_marks()) {
        parts.require_if_met(item.transparent_field()?.ty, &marked);
    }
    Some(implement(item, quote!(#marked for), parts))
}
