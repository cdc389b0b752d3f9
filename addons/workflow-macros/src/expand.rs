//! Writes the `Bind` implementation.

use proc_macro2::TokenStream;
use quote::quote;
use syn::spanned::Spanned;
use syn::{Error, ImplItem, ItemImpl, LitStr};

use crate::method::{Kind, Method, Passing};

/// Mistakes still leave the block and an implementation, so that each gives one error.
pub fn expand(workflow: TokenStream, item: TokenStream) -> TokenStream {
    let Ok(mut block) = syn::parse2::<ItemImpl>(item.clone()) else {
        let error = Error::new(item.span(), "`handlers` goes on an `impl` block");
        let error = error.into_compile_error();
        return quote!(#item #error);
    };
    let mut errors = Vec::new();
    let workflow = syn::parse2::<LitStr>(workflow).unwrap_or_else(|error| {
        errors.push(Error::new(
            error.span(),
            "name the workflow: `#[handlers(\"order\")]`",
        ));
        LitStr::new("", error.span())
    });
    let methods = take_methods(&mut block, &mut errors);
    if methods.is_empty() && errors.is_empty() {
        errors.push(Error::new(
            block.self_ty.span(),
            "this block has no method that takes `&self`",
        ));
    }

    let bindings = methods.iter().map(binding);
    let errors = errors.into_iter().map(Error::into_compile_error);
    let (generics, _, bounds) = block.generics.split_for_impl();
    let owner = &block.self_ty;
    quote! {
        #block
        #(#errors)*
        #[automatically_derived]
        impl #generics ::whitewater_workflow::Bind for #owner #bounds {
            fn bind(self: ::std::sync::Arc<Self>) -> ::whitewater_workflow::Handlers {
                let __handlers = ::whitewater_workflow::Handlers::new(#workflow);
                #(#bindings)*
                __handlers
            }
        }
    }
}

fn take_methods(block: &mut ItemImpl, errors: &mut Vec<Error>) -> Vec<Method> {
    let mut methods: Vec<Method> = Vec::new();
    for item in &mut block.items {
        let ImplItem::Fn(function) = item else {
            continue;
        };
        match Method::take(function) {
            Ok(Some(method)) => match methods.iter().find(|other| other.collides_with(&method)) {
                Some(other) => errors.push(collision(other, &method)),
                None => methods.push(method),
            },
            Ok(None) => {}
            Err(error) => errors.push(error),
        }
    }
    methods
}

fn collision(first: &Method, second: &Method) -> Error {
    let message = format!(
        "`{}` and `{}` both handle the step `{}`: names match whatever their case, `-`, `_` and spaces",
        first.ident,
        second.ident,
        first.step.value()
    );
    Error::new(second.step.span(), message)
}

fn binding(method: &Method) -> TokenStream {
    let Method {
        step,
        context,
        cfgs,
        ..
    } = method;
    let bind = match method.kind {
        Kind::Step => quote!(step),
        Kind::Effect => quote!(effect),
        Kind::Predicate => quote!(predicate),
    };
    let mutable = (method.passing == Passing::Mutable).then(|| quote!(mut));
    let call = call(method);
    quote! {
        #(#cfgs)*
        let __handlers = {
            let __this = ::std::sync::Arc::clone(&self);
            __handlers.#bind(#step, move |#mutable __context: #context, __task| {
                let __this = ::std::sync::Arc::clone(&__this);
                async move { #call }
            })
        };
    }
}

/// Calls the method, and gives what `Handlers` expects of its kind.
fn call(method: &Method) -> TokenStream {
    let ident = &method.ident;
    let context = match method.passing {
        Passing::Owned => quote!(__context),
        Passing::Shared => quote!(&__context),
        Passing::Mutable => quote!(&mut __context),
    };
    let task = method.takes_task.then(|| quote!(, &__task));
    let wait = method.is_async.then(|| quote!(.await));
    let call = quote!(Self::#ident(&__this, #context #task) #wait);
    let result = if method.is_fallible {
        quote!(#call.map_err(::core::convert::Into::<::whitewater_workflow::BoxError>::into))
    } else {
        quote!({ let __output = #call; ::core::result::Result::Ok(__output) })
    };
    let changed = (method.passing == Passing::Mutable).then(|| quote!(.map(|()| __context)));
    quote!(let __result = #result; __result #changed)
}
