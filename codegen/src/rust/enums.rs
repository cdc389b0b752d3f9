//! Emits enums and tagged unions.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use whitewater_spec::model::{Body, EnumValue, TypeDef, Union};
use whitewater_spec::naming;

use super::docs::{Docs, deprecated};
use super::structs::Object;
use super::types::Types;
use super::{Module, ident, option, serde_impls, validate_impl};

/// The definition of an enum of strings that keeps unknown ones, and the names of its variants.
pub(super) fn definition<M: naming::Member>(
    name: &Ident,
    docs: impl ToTokens,
    members: &[&M],
    attributes: impl Fn(&M) -> TokenStream,
) -> (TokenStream, Vec<Ident>) {
    let variants = naming::variant_names(members.iter().copied());
    let variants: Vec<_> = variants.iter().map(|variant| ident(variant)).collect();
    let value_docs = members.iter().map(|member| attributes(member));
    let definition = quote! {
        #docs
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum #name {
            #(#value_docs #variants,)*
            #[doc = " One that the contract does not list, as the server sent it."]
            Unknown(String),
        }
    };
    (definition, variants)
}

pub(super) fn display_impl(name: &Ident, text: &TokenStream) -> TokenStream {
    quote! {
        impl std::fmt::Display for #name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result { f.pad(#text) }
        }
    }
}

pub(super) fn plain(name: &Ident, docs: TokenStream, values: &[EnumValue]) -> TokenStream {
    let (definition, variants) = definition(name, docs, &Vec::from_iter(values), |value| {
        let docs = Docs::new(&value.doc, "value", &value.name);
        let deprecated = deprecated(&value.deprecated);
        quote!(#docs #deprecated)
    });
    let wire_names: Vec<_> = values.iter().map(|value| &value.name).collect();
    let display = display_impl(name, &quote!(self.as_str()));
    let serialize = quote!(to.serialize_str(self.as_str()));
    let serde = serde_impls(name, &serialize, &quote!(rt::union::deserialize_enum(from)));
    quote! {
        #definition
        impl #name {
            #[doc = " The value as the wire spells it."]
            pub fn as_str(&self) -> &str {
                match self { #(Self::#variants => #wire_names,)* Self::Unknown(text) => text, }
            }
        }
        impl From<&str> for #name {
            fn from(text: &str) -> Self {
                match text { #(#wire_names => Self::#variants,)* _ => Self::Unknown(text.into()), }
            }
        }
        #display
        #serde
    }
}

/// The pieces of a union, one of each for every case.
#[derive(Default)]
struct Cases {
    variants: Vec<TokenStream>,
    writes: Vec<TokenStream>,
    reads: Vec<TokenStream>,
    checks: Vec<TokenStream>,
    structs: Vec<TokenStream>,
}

pub(super) fn union(
    types: &Types<'_>,
    (index, def): (usize, &TypeDef),
    docs: TokenStream,
    union: &Union,
    module: &mut Module,
) {
    let name = ident(&naming::type_name(&def.name));
    let rust_names = naming::variant_names(&union.variants);
    let mut cases = Cases::default();
    for (variant, rust_name) in union.variants.iter().zip(&rust_names) {
        let (case, wire_name) = (ident(rust_name), &variant.name);
        let docs = Docs::new(&variant.doc, "case", wire_name).older_servers(&variant.older_servers);
        let deprecated = deprecated(&variant.deprecated);
        let docs = quote!(#docs #deprecated);
        let Some(body) = &variant.body else {
            cases.variants.push(quote!(#docs #case));
            cases
                .reads
                .push(quote!(#wire_name => case.unit(Self::#case)));
            cases.writes.push(match &union.tag {
                Some(tag) => quote!(Self::#case => rt::union::entry(to, #tag, #wire_name)),
                None => quote!(Self::#case => to.serialize_str(#wire_name)),
            });
            continue;
        };
        let (content, is_checked) = match body {
            Body::Type(target) => {
                let ty = types.rust(&target.ty);
                let boxed = types.needs_box(Some(index), &target.ty);
                (
                    if boxed { quote!(Box<#ty>) } else { ty },
                    types.is_checked(&target.ty),
                )
            }
            Body::Struct(fields) => {
                let content = ident(&naming::case_name(&def.name, rust_name));
                let object = Object::new(types, content.clone(), Some(index), fields);
                let mut definition = object.emit(&docs);
                let data = variant.returns.iter().map(|data| types.rust(&data.ty));
                definition.extend(quote! {
                    impl From<#content> for #name {
                        fn from(case: #content) -> Self { Self::#case(case) }
                    }
                    #(impl rt::Returns for #content { type Data = #data; })*
                });
                cases.structs.push(definition);
                (quote!(#content), !object.checks().is_empty())
            }
        };
        cases.variants.push(quote!(#docs #case(#content)));
        cases
            .reads
            .push(quote!(#wire_name => case.content().map(Self::#case)));
        cases.writes.push(match &union.tag {
            Some(tag) => {
                quote!(Self::#case(case) => rt::union::internal(to, #tag, #wire_name, case))
            }
            None => quote!(Self::#case(case) => rt::union::entry(to, #wire_name, case)),
        });
        if is_checked {
            cases
                .checks
                .push(quote!(Self::#case(case) => rt::validate::Validate::check(case)));
        }
    }
    module.add(cases.emit(&name, docs, union));
    cases
        .structs
        .into_iter()
        .for_each(|items| module.add(items));
}

impl Cases {
    fn emit(&self, name: &Ident, docs: TokenStream, union: &Union) -> TokenStream {
        let Self {
            variants,
            writes,
            reads,
            checks,
            ..
        } = self;
        let tag = option(union.tag.as_ref());
        let serialize = quote! {
            match self { #(#writes,)* Self::Unknown(whole) => rt::Serialize::serialize(whole, to), }
        };
        let deserialize = quote! {
            let case = rt::union::Case::read(from, #tag)?;
            match case.name() { #(#reads,)* _ => Ok(Self::Unknown(case.unknown())), }
        };
        let serde = serde_impls(name, &serialize, &deserialize);
        let validate = (!checks.is_empty())
            .then(|| validate_impl(name, &quote!(match self { #(#checks,)* _ => Ok(()), })));
        quote! {
            #docs
            #[derive(Clone, Debug, PartialEq)]
            #[non_exhaustive]
            pub enum #name {
                #(#variants,)*
                #[doc = " A case that the contract does not list, whole, as the server sent it."]
                Unknown(rt::Json),
            }
            #serde
            #validate
        }
    }
}
