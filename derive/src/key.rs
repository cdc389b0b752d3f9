//! `Keyed`: the key fields of each variant, or the key of its flattened content.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};

use crate::declared::{binding, per_variant};
use crate::expand::{Parts, implement};
use crate::model::Item;

/// The implementation, if the type has or may have a key. Unless `valid`, it is a stub.
pub fn keyed(item: &Item, valid: bool) -> Option<TokenStream> {
    let krate = item.krate(Span::call_site());
    let keyed = quote!(#krate::codec::Keyed);
    let mut parts = Parts::default();
    parts.bounds.push(quote!(Self: #krate::codec::WwCodec));

    let mut holders = Vec::new();
    for variant in &item.variants {
        let ty = item.key_holder(variant).map(|field| field.content_type());
        let text = |ty: &&syn::Type| ty.to_token_stream().to_string();
        holders.extend(ty.filter(|ty| holders.iter().all(|seen| text(seen) != text(ty))));
    }
    // With no `key` mark here, the type is `Keyed` only if the flattened types turn out to be.
    let is_marked = item.fields().any(|field| field.attrs.key.is_some());
    let lacks_holder = |variant| item.key_holder(variant).is_none();
    if !is_marked && item.variants.iter().any(lacks_holder) {
        return None;
    }
    let require = |parts: &mut Parts, ty, bound: &TokenStream| match is_marked {
        true => parts.bounds.push(quote!(#ty: #bound)),
        false => parts.require_if_met(ty, bound),
    };

    let mut holders = holders.into_iter();
    let key_type = match item.key_fields() {
        Some(fields) => {
            let types: Vec<_> = fields.iter().map(|field| field.ty).collect();
            (parts.bounds).extend(types.iter().map(|ty| quote!(#ty: ::core::clone::Clone)));
            match &*types {
                [only] => quote!(#only),
                several => quote!((#(#several),*)),
            }
        }
        None => {
            let first = holders.next()?;
            require(&mut parts, first, &keyed);
            quote!(<#first as #keyed>::Key)
        }
    };
    for other in holders {
        require(&mut parts, other, &quote!(#keyed<Key = #key_type>));
    }

    let body = if valid {
        per_variant(item, |variant| {
            if let Some(holder) = item.key_holder(variant) {
                let (ty, value) = (holder.content_type(), binding(holder));
                return quote!(<#ty as #keyed>::key(#value));
            }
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
    parts.items = quote! {
        type Key = #key_type;

        fn key(&self) -> ::std::borrow::Cow<'_, #key_type> {
            #body
        }
    };
    Some(implement(item, quote!(#keyed for), parts))
}
