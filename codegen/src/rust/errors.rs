//! Emits the enum of errors and the classifier.

use std::collections::{BTreeSet, HashMap};

use proc_macro2::TokenStream;
use quote::quote;
use whitewater_spec::model::{Contract, ErrorDef, Operation};
use whitewater_spec::naming;

use super::docs::{Docs, deprecated};
use super::{Module, enums, ident, number, option};

pub(super) fn emit(contract: &Contract, module: &mut Module) {
    let errors = contract.errors.values();
    let name = ident("ErrorCode");
    let own = Vec::from_iter(own_errors(contract));
    let docs = Docs::of(
        "The errors of the contract, whether the server names them by a code or only by their text.",
    );
    let (definition, variants) = enums::definition(&name, docs, &own, |error| {
        let docs = Docs::new(&error.doc, "error", &error.name).and(&facts(error, None));
        let deprecated = deprecated(&error.deprecated);
        quote!(#docs #deprecated)
    });
    let owner = &contract.name;
    let names: Vec<_> = own.iter().map(|error| &error.name).collect();
    let classes = own.iter().copied().map(class);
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
        let owner = contract
            .base
            .as_ref()
            .filter(|_| contract.inherits_error(name))
            .map_or(owner, |base| &base.name);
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

fn own_errors(contract: &Contract) -> impl Iterator<Item = &ErrorDef> {
    contract
        .errors
        .values()
        .filter(|error| !contract.inherits_error(&error.name))
}

/// An error's statuses, on one operation or on any, and its class.
fn facts(error: &ErrorDef, operation: Option<&str>) -> String {
    let rules = error
        .rules
        .iter()
        .filter(|rule| operation.is_none_or(|id| rule.covers(id)));
    let statuses: BTreeSet<_> = rules.flat_map(|rule| &rule.statuses).collect();
    let statuses = Vec::from_iter(statuses.into_iter().map(u16::to_string)).join(" or ");
    match statuses.as_str() {
        "" => format!("Class `{}`.", error.class),
        _ => format!("HTTP {statuses}, class `{}`.", error.class),
    }
}

/// How the docs of an operation refer to each error.
pub(super) struct Links<'a>(HashMap<&'a str, (&'a ErrorDef, String)>);

impl<'a> Links<'a> {
    pub(super) fn new(contract: &'a Contract) -> Self {
        let mut links = HashMap::new();
        let base = contract
            .base
            .as_deref()
            .map(|base| (base, "whitewater_client::wire::"));
        for (owner, module) in base.into_iter().chain([(contract, "")]) {
            for (error, variant) in own_errors(owner).zip(naming::variant_names(own_errors(owner)))
            {
                let link = format!("[`{module}ErrorCode::{variant}`]");
                links.insert(error.name.as_str(), (&contract.errors[&error.name], link));
            }
        }
        Self(links)
    }

    /// A line of Markdown for each error that is particular to `operation`.
    pub(super) fn of(&self, operation: &Operation) -> Vec<String> {
        let listed = operation
            .errors
            .iter()
            .filter_map(|name| self.0.get(name.text.as_str()));
        listed
            .map(|(error, link)| format!("{link}: {}", facts(error, Some(&operation.id))))
            .collect()
    }
}
