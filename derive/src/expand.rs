//! Assembles the implementations.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote};
use syn::DeriveInput;

use crate::errors::Errors;
use crate::model::Item;
use crate::{check, declared, flatten, format, json, key, value};

/// Items for the `WwCodec` implementation, and the bounds that they need.
#[derive(Default)]
pub struct Parts {
    pub items: TokenStream,
    pub bounds: Vec<TokenStream>,
    /// Bounds that need not hold. Where one does not, the implementation does not apply.
    pub conditions: Vec<TokenStream>,
}

impl Parts {
    pub fn require_if_met(&mut self, ty: impl ToTokens, bound: &TokenStream) {
        // Without the binder, a bound that names no parameter and does not hold is an error.
        self.conditions.push(quote!(for<'__any> #ty: #bound));
    }
}

pub fn derive(input: &DeriveInput) -> TokenStream {
    let mut errors = Errors::default();
    let item = Item::read(input, &mut errors);
    check::check(&item, &mut errors);
    let valid = errors.is_empty();

    // Bad input gets a stub, so that each use of the type is not one more error.
    let mut parts = Parts::default();
    let mut extra_impls = TokenStream::new();
    parts
        .bounds
        .push(quote!(Self: ::core::marker::Send + ::core::marker::Sync + 'static));
    if valid {
        extra_impls = format::add(&item, &mut parts);
        extra_impls.extend(declared::add(&item, &mut parts));
        extra_impls.extend(json::add(&item, &mut parts));
    } else {
        format::add_stub(&item, &mut parts);
    }

    let krate = item.krate(Span::call_site());
    let codec = implement(&item, quote!(#krate::codec::WwCodec for), parts);
    let keyed = key::keyed(&item, valid);
    let constants = declared::constants(&item);
    let (fields, marked) = (json::constants(&item), flatten::marked(&item));
    let to_value = value::to_value(&item);
    let errors = errors.into_tokens();
    quote!(#errors #codec #extra_impls #keyed #constants #fields #marked #to_value)
}

/// `impl<..> #trait_for Type<..> where .. { .. }`; inherent if `trait_for` is empty.
///
/// Bounds are put on `Self` and on the types of fields, never on a parameter,
/// so a parameter is asked for no more than those types ask of it.
pub fn implement(item: &Item, trait_for: TokenStream, parts: Parts) -> TokenStream {
    let (ident, generics) = (&item.input.ident, &item.input.generics);
    let (params, arguments, own) = generics.split_for_impl();
    let mut bounds: Vec<_> = own
        .into_iter()
        .flat_map(|clause| &clause.predicates)
        .map(ToTokens::to_token_stream)
        .collect();
    // Without parameters the bodies check the same, and their errors point at the field.
    if !generics.params.is_empty() {
        bounds.extend(parts.bounds);
    }
    bounds.extend(parts.conditions);
    let marker = (!trait_for.is_empty()).then(|| quote!(#[automatically_derived]));
    let items = parts.items;
    quote! {
        #marker
        impl #params #trait_for #ident #arguments where #(#bounds,)* { #items }
    }
}

/// A variable that cannot collide with the user's variables or constants.
pub fn local(name: &str, at: Span) -> Ident {
    Ident::new(&format!("__{name}"), Span::mixed_site().located_at(at))
}
