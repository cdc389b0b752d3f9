//! The `handlers` attribute. Use it through `whitewater-workflow`, which documents it.

mod expand;
mod method;
#[cfg(test)]
mod tests;

use proc_macro::TokenStream;

/// The attribute implements `whitewater_workflow::Bind` for the type.
#[proc_macro_attribute]
pub fn handlers(workflow: TokenStream, item: TokenStream) -> TokenStream {
    expand::expand(workflow.into(), item.into()).into()
}
