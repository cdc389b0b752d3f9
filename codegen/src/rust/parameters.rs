//! Emits the methods that write an operation's path, query and headers.

use proc_macro2::TokenStream;
use quote::quote;
use whitewater_spec::model::{Contract, Location, Operation, PathPart, Type, path_parts};

use super::structs::Member;

/// `members` are those of the request's struct, which begin with its parameters.
pub(super) fn methods(
    contract: &Contract,
    operation: &Operation,
    members: &[Member<'_>],
) -> TokenStream {
    let at = |wanted| {
        let located = operation.parameters().zip(members);
        Vec::from_iter(
            located
                .filter(|((location, _), _)| *location == wanted)
                .map(|(_, member)| member),
        )
    };
    let methods = [
        path(&operation.path, &at(Location::Path)),
        query(contract, &at(Location::Query)),
        headers(&at(Location::Header)),
    ];
    methods.into_iter().flatten().collect()
}

fn path(template: &str, members: &[&Member<'_>]) -> Option<TokenStream> {
    members.first()?;
    let parts = path_parts(template).into_iter().map(|part| match part {
        PathPart::Text(text) => quote!(#text),
        PathPart::Parameter(name) => {
            let member = members.iter().find(|member| member.field.name == name);
            let ident = member.map(|member| &member.ident);
            quote!(rt::parameters::segment(#name, &self.#ident)?.as_str())
        }
    });
    Some(quote! {
        fn path(&self) -> Result<std::borrow::Cow<'static, str>, rt::InvalidRequest> {
            Ok([#(#parts),*].concat().into())
        }
    })
}

fn query(contract: &Contract, members: &[&Member<'_>]) -> Option<TokenStream> {
    members.first()?;
    let puts = members.iter().map(|Member { field, ident, .. }| {
        let (name, flatten) = (&field.name, field.is_option().then(|| quote!(.flatten())));
        match contract.resolve(&field.ty) {
            Type::List(_) => {
                quote!(for item in self.#ident.iter() #flatten { query.put(#name, item)?; })
            }
            _ if field.is_option() => {
                quote!(if let Some(value) = &self.#ident { query.put(#name, value)?; })
            }
            _ => quote!(query.put(#name, &self.#ident)?;),
        }
    });
    Some(quote! {
        fn query(&self) -> Result<Option<String>, rt::InvalidRequest> {
            let mut query = rt::parameters::Query::default();
            #(#puts)*
            Ok(query.finish())
        }
    })
}

fn headers(members: &[&Member<'_>]) -> Option<TokenStream> {
    members.first()?;
    let pushes = members.iter().map(|Member { field, ident, .. }| {
        let name = &field.name;
        let push = |value| quote!(headers.push((#name, rt::parameters::text(#name, #value)?)););
        if !field.is_option() {
            return push(quote!(&self.#ident));
        }
        let push = push(quote!(value));
        quote!(if let Some(value) = &self.#ident { #push })
    });
    Some(quote! {
        fn headers(&self) -> Result<Vec<(&'static str, String)>, rt::InvalidRequest> {
            let mut headers = Vec::new();
            #(#pushes)*
            Ok(headers)
        }
    })
}
