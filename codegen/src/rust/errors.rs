//! Emits the enum of errors and the classifier.

use proc_macro2::TokenStream;
use quote::quote;
use whitewater_spec::model::{Contract, ErrorDef};
use whitewater_spec::naming;

use super::docs::Docs;
use super::{Module, enums, ident, number, option};

pub(super) fn emit(contract: &Contract, module: &mut Module) {
    let errors = contract.errors.values();
    let name = ident("ErrorCode");
    let documented: Vec<_> = errors
        .clone()
        .map(|e| (e.name.as_str(), e.doc.as_str()))
        .collect();
    let docs = Docs::of(
        "The errors of the contract, whether the server names them by a code or only by their text.",
    );
    let (definition, variants) = enums::definition(&name, &docs, &documented);
    let owner = &contract.name;
    let names: Vec<_> = contract.errors.keys().collect();
    let classes = errors.clone().map(class);
    let display = enums::display_impl(&name, &quote!(self.name()));
    module.add(quote! {
        #definition
        impl ErrorCode {
            #[doc = " The error that has this name in the contract."]
            pub fn from_name(name: &str) -> Option<Self> {
                match name { #(#names => Some(Self::#variants),)* _ => None, }
            }
            #[doc = " Its name in the contract, or the server's code if it is unknown."]
            pub fn name(&self) -> &str {
                match self { #(Self::#variants => #names,)* Self::Unknown(code) => code, }
            }
            #[doc = " Its class, unless it is unknown."]
            pub fn class(&self) -> Option<rt::ErrorClass> {
                match self { #(Self::#variants => Some(#classes),)* Self::Unknown(_) => None, }
            }
        }
        impl rt::Code for ErrorCode {
            const CONTRACT: &str = #owner;
            fn named(name: &str) -> Option<Self> { Self::from_name(name) }
            fn unknown(code: String) -> Self { Self::Unknown(code) }
        }
        #display
    });

    let rules = errors.flat_map(|error| error.rules.iter().map(move |rule| (error, rule)));
    let rules = rules.map(|(error, rule)| {
        let (name, class) = (&error.name, class(error));
        let (per_node, ascending) = (error.per_node, &rule.ascending);
        let statuses = rule.statuses.iter().map(|status| number(*status));
        let (code, text) = (option(rule.code.as_ref()), option(rule.text.as_ref()));
        let operations = rule.operations.iter().map(|pattern| &pattern.text);
        quote! {
            rt::ErrorRule {
                name: #name,
                contract: #owner,
                class: #class,
                per_node: #per_node,
                statuses: &[#(#statuses),*],
                code: #code,
                text: #text,
                ascending: &[#(#ascending),*],
                operations: &[#(#operations),*],
            }
        }
    });
    module.add(quote! {
        #[doc = " Names and classifies an error reply to the operation with this id."]
        pub fn classify(operation: &str, status: u16, code: Option<&str>, text: &str) -> rt::Classified {
            rt::classify(ERROR_RULES, operation, status, code, text)
        }
        #[doc = " The rules that `classify` tries, in order."]
        pub const ERROR_RULES: &[rt::ErrorRule] = &[#(#rules),*];
    });
}

fn class(error: &ErrorDef) -> TokenStream {
    let class = ident(&naming::type_name(error.class.as_str()));
    quote!(rt::ErrorClass::#class)
}
