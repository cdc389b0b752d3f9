use proc_macro2::TokenStream;
use quote::quote;
use syn::{File, Item, LitStr};

use crate::expand::expand;

fn of_methods(methods: TokenStream) -> TokenStream {
    expand(quote!("order"), quote!(impl Shop { #methods }))
}

fn errors(expansion: TokenStream) -> Vec<String> {
    let items = syn::parse2::<File>(expansion).unwrap().items;
    let message = |item| match item {
        Item::Macro(error) => Some(error.mac.parse_body::<LitStr>().unwrap().value()),
        _ => None,
    };
    items.into_iter().filter_map(message).collect()
}

/// Each binding, as `kind name`.
fn bindings(expansion: &TokenStream) -> Vec<String> {
    let text = expansion.to_string();
    let calls = text.split("__handlers . ").skip(1);
    calls
        .map(|call| call.split('"').take(2).collect::<String>().replace('(', ""))
        .collect()
}

#[test]
fn the_kind_comes_from_the_signature() {
    let expansion = of_methods(quote! {
        fn new() -> Self {}
        async fn a(&self, order: &mut Order) {}
        async fn b(&self, order: &mut Order, task: &Task) -> anyhow::Result<()> {}
        fn c(&self, order: Order) -> Result<Order, Error> {}
        fn d(&self, order: &Order) -> PaymentResult {}
        fn e(&self, order: &Order) {}
        fn f(&self, order: Order) -> ShopResult<()> {}
        fn g(&self, order: &Order) -> bool {}
        fn r#loop(&self, order: &Order) -> io::Result<(bool)> {}
        #[handler(name = "in stock?")]
        fn h(&self, order: &Order) -> bool {}
        #[handler(skip)]
        fn helper(&mut self) {}
    });
    assert_eq!(
        bindings(&expansion).join(", "),
        "step a, step b, step c, step d, effect e, effect f, predicate g, predicate loop, predicate in stock?"
    );
    assert!(!expansion.to_string().contains("[handler"));
    assert_eq!(errors(expansion), [""; 0]);
}

#[test]
fn colliding_names_are_errors() {
    let expansion = of_methods(quote! {
        fn in_stock(&self, order: &Order) -> bool {}
        fn instock(&self, order: &Order) {}
        #[handler(name = "In-Stock")]
        fn other(&self, order: &Order) -> bool {}
        #[cfg(unix)]
        fn ship(&self, order: &Order) {}
        #[cfg(windows)]
        fn ship(&self, order: &Order) {}
    });
    let rule =
        "both handle the step `in_stock`: names match whatever their case, `-`, `_` and spaces";
    assert_eq!(
        errors(expansion),
        [
            format!("`in_stock` and `instock` {rule}"),
            format!("`in_stock` and `other` {rule}")
        ]
    );
}

#[test]
fn every_mistake_is_reported_and_the_rest_is_still_bound() {
    let expansion = of_methods(quote! {
        fn a(&mut self, order: &Order) {}
        fn b(&self) {}
        fn c(&self, order: &Order, task: &Task, more: u8) {}
        fn d<T>(&self, order: &T) {}
        fn e(&self, order: &mut Order) -> bool {}
        #[handler(name = "f")]
        fn f(order: &Order) {}
        #[handler(queue = "g")]
        fn g(&self, order: &Order) {}
        #[handler(skip, name = "h")]
        fn h(&self, order: &Order) {}
        fn fine(&self, order: &Order) {}
    });
    assert_eq!(bindings(&expansion), ["effect fine"]);
    let arguments = "a handler takes `&self`, the context, and optionally a `&Task`; \
                     mark other methods `#[handler(skip)]`";
    assert_eq!(
        errors(expansion),
        [
            "handlers run concurrently, so they take `&self`; mark other methods `#[handler(skip)]`",
            arguments,
            arguments,
            "a handler cannot be generic; mark other methods `#[handler(skip)]`",
            "a handler that takes `&mut` context is a step, and returns `()` or `Result<()>`",
            "a handler takes `&self`",
            "expected `skip` or `name = \"...\"`",
            "give either `skip` or one `name`",
        ]
    );
}

#[test]
fn the_attribute_needs_a_workflow_and_a_block_with_handlers() {
    let block = quote!(impl Shop { fn a(&self, order: &Order) {} });
    assert_eq!(
        errors(expand(quote!(), block)),
        ["name the workflow: `#[handlers(\"order\")]`"]
    );
    assert_eq!(
        errors(expand(
            quote!("order"),
            quote!(
                struct Shop;
            )
        )),
        ["`handlers` goes on an `impl` block"]
    );
    assert_eq!(
        errors(of_methods(quote!())),
        ["this block has no method that takes `&self`"]
    );
}
