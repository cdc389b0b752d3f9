//! The `encode` and `decode` of each format.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;

use crate::attr::Format;
use crate::expand::{Parts, implement, local};
use crate::model::{Field, Item};

/// Adds the codec to `parts`, and returns any implementations that it rests on.
pub fn add(item: &Item, parts: &mut Parts) -> TokenStream {
    let own_bounds = item.attrs.bounds.iter();
    parts
        .bounds
        .extend(own_bounds.map(ToTokens::to_token_stream));
    if let Some(field) = item.transparent_field() {
        transparent(item, field, parts);
        return TokenStream::new();
    }

    let word = item.attrs.format.as_ref().map(|(word, _)| word);
    let span = word.unwrap_or(&item.input.ident).span();
    let krate = item.krate(span);
    let module = quote_spanned!(span=> #krate::codec);
    let serde = quote!(Self: #module::derived::Serialize + #module::derived::DeserializeOwned);
    let mut extra_impls = TokenStream::new();
    let (codec, bound) = match item.format() {
        Format::MessagePack => (quote_spanned!(span=> #module::MessagePack), Some(serde)),
        Format::Protobuf => (
            quote_spanned!(span=> #module::Protobuf),
            Some(quote!(Self: #module::derived::Message + ::core::default::Default)),
        ),
        Format::Ordered => {
            extra_impls = ordered(item);
            (
                quote!(#module::Ordered),
                Some(quote!(Self: #module::OrderedKey)),
            )
        }
        Format::With(codec) => (codec.to_token_stream(), None),
        Format::Json | Format::Transparent => (quote_spanned!(span=> #module::Json), Some(serde)),
    };
    parts.bounds.extend(bound);

    let (out, bytes) = (local("out", span), local("bytes", span));
    let codec = quote_spanned!(span=> #module::derived::codec_of::<Self, _>(&#codec));
    parts.items.extend(methods(
        item,
        quote!(#module::Codec::encode(#codec, self, #out)),
        quote!(#module::Codec::decode(#codec, #bytes)),
        |method| quote!(#module::Codec::#method(#codec)),
    ));
    extra_impls
}

pub fn add_stub(item: &Item, parts: &mut Parts) {
    let never = || quote!(::core::unreachable!());
    parts
        .items
        .extend(methods(item, never(), never(), |_| never()));
}

/// `forward` gives the body of each method that only describes the codec.
fn methods(
    item: &Item,
    encode: TokenStream,
    decode: TokenStream,
    forward: impl Fn(TokenStream) -> TokenStream,
) -> TokenStream {
    let span = Span::call_site();
    let (krate, out, bytes) = (item.krate(span), local("out", span), local("bytes", span));
    let (key_text, key_order) = (forward(quote!(key_text)), forward(quote!(key_order)));
    let encoding = forward(quote!(encoding));
    quote! {
        #[inline]
        fn encode(
            &self,
            #out: &mut ::std::vec::Vec<::core::primitive::u8>,
        ) -> ::core::result::Result<(), #krate::codec::CodecError> {
            #encode
        }

        #[inline]
        fn decode(
            #bytes: #krate::codec::derived::Bytes,
        ) -> ::core::result::Result<Self, #krate::codec::CodecError> {
            #decode
        }

        fn key_text() -> ::core::option::Option<#krate::codec::KeyText> {
            #key_text
        }

        fn key_order() -> ::core::option::Option<#krate::codec::KeyOrder> {
            #key_order
        }

        fn encoding() -> #krate::codec::derived::Encoding {
            #encoding
        }
    }
}

fn transparent(item: &Item, Field { member, ty, .. }: &Field, parts: &mut Parts) {
    let span = Span::call_site();
    let (krate, out, bytes) = (item.krate(span), local("out", span), local("bytes", span));
    let inner = quote!(<#ty as #krate::codec::WwCodec>);
    parts.bounds.push(quote!(#ty: #krate::codec::WwCodec));
    parts.items.extend(methods(
        item,
        quote!(#inner::encode(&self.#member, #out)),
        quote!(::core::result::Result::Ok(Self { #member: #inner::decode(#bytes)? })),
        |method| quote!(#inner::#method()),
    ));
}

/// Makes the struct an `OrderedKey`: its fields in order, as a derived `Ord` compares them.
fn ordered(item: &Item) -> TokenStream {
    let span = Span::call_site();
    let (krate, stream) = (item.krate(span), local("stream", span));
    let storekey = quote!(#krate::codec::derived::storekey);
    let (mut bounds, mut writes, mut reads) = (Vec::new(), Vec::new(), Vec::new());
    for Field { member, ty, .. } in item.fields() {
        bounds.push(quote!(#ty: #krate::codec::OrderedKey));
        let support = item.krate(ty.span());
        let support = quote!(#support::codec::derived);
        writes.push(quote!(#support::write_ordered::<#ty>(&self.#member, #stream)?;));
        reads.push(quote!(#member: #support::read_ordered::<#ty>(#stream)?));
    }
    let encode = quote! {
        fn encode<__W: ::std::io::Write>(
            &self,
            #stream: &mut #storekey::Writer<__W>,
        ) -> ::core::result::Result<(), #storekey::EncodeError> {
            #(#writes)*
            ::core::result::Result::Ok(())
        }
    };
    let decode = quote! {
        fn decode<__R: ::std::io::BufRead>(
            #stream: &mut #storekey::Reader<__R>,
        ) -> ::core::result::Result<Self, #storekey::DecodeError> {
            ::core::result::Result::Ok(Self { #(#reads,)* })
        }
    };
    let implementations = [
        (quote!(#storekey::Encode for), encode),
        (quote!(#storekey::Decode for), decode),
        (quote!(#krate::codec::OrderedKey for), TokenStream::new()),
    ];
    let implement = |(trait_for, items)| {
        let bounds = bounds.clone();
        implement(
            item,
            trait_for,
            Parts {
                items,
                bounds,
                ..Parts::default()
            },
        )
    };
    implementations.into_iter().map(implement).collect()
}
