//! Emits each operation's request and response, and binds them to its route.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use whitewater_spec::model::{Auth, Body, Contract, Field, Operation, Safety, Step, Type};
use whitewater_spec::naming;

use super::docs::{Docs, deprecated};
use super::errors::Links;
use super::structs::Object;
use super::types::Types;
use super::{Module, ident, number, option, parameters};

/// The list of operations, and the way from an id to its types.
pub(super) fn index(contract: &Contract) -> TokenStream {
    let ids = contract.operations.keys();
    let requests: Vec<_> = ids
        .clone()
        .map(|id| ident(&naming::type_name(id)))
        .collect();
    quote! {
        #[doc = " Every operation of the contract."]
        pub const OPERATIONS: &[&rt::OperationInfo] = &[#(<#requests as rt::Operation>::INFO),*];
        #[doc = " Calls `visitor` with the request type of the operation that has this id, if any."]
        pub fn visit_operation<V: rt::OperationVisitor>(id: &str, visitor: V) -> Option<V::Output> {
            match id { #(#ids => Some(visitor.visit::<#requests>()),)* _ => None, }
        }
    }
}

pub(super) fn emit(
    types: &Types<'_>,
    links: &Links<'_>,
    operation: &Operation,
    module: &mut Module,
) {
    let name = ident(&naming::type_name(&operation.id));
    let rest = operation
        .request
        .as_ref()
        .and_then(|request| request.rest.as_ref());
    let mut request = Object::of_fields(
        types,
        name.clone(),
        None,
        operation.inputs().collect(),
        rest,
    );
    if operation.request.is_some() {
        request.outside_body = operation.parameters().count();
        request.transparent = operation.request_is_type;
    }
    let response_name = ident(&naming::response_name(&operation.id));
    let response = match &operation.response {
        Body::Type(target) => types.rust(&target.ty),
        Body::Struct(_) => quote!(#response_name),
    };

    let docs = docs(operation).list("Errors", links.of(operation));
    let deprecated = deprecated(&operation.deprecated);
    let mut definition = request.emit(quote!(#docs #deprecated));
    let info = info(operation);
    let parameters = parameters::methods(types.contract, operation, &request.members);
    let safe_to_resend = safe_to_resend(types.contract, operation);
    let validate = (!request.checks().is_empty()).then(|| {
        quote! { fn validate(&self) -> Result<(), rt::InvalidRequest> { rt::validate::Validate::check(self) } }
    });
    definition.extend(quote! {
        impl rt::Operation for #name {
            type Response = #response;
            const INFO: &'static rt::OperationInfo = &#info;
            #parameters
            fn safe_to_resend(&self) -> bool { #safe_to_resend }
            #validate
        }
    });
    module.add(definition);

    if let Body::Struct(fields) = &operation.response {
        let docs = Docs::of(&format!("The reply to `{name}`.")).and(&fields.doc);
        module.add(Object::new(types, response_name, None, fields).emit(docs));
    }
}

fn docs(operation: &Operation) -> Docs {
    let Operation {
        id,
        method,
        path,
        resend,
        ..
    } = operation;
    let right = match operation.auth {
        Auth::None => "no API key".to_owned(),
        right => format!("the `{right}` right"),
    };
    let rule = match resend.safe {
        Safety::ReadOnly | Safety::Idempotent => "Safe to resend.".to_owned(),
        Safety::Never => "Never resent once it may have been applied.".to_owned(),
        Safety::WithFields => {
            let paths: Vec<_> = resend
                .fields
                .iter()
                .map(|path| path.text.as_str())
                .collect();
            format!("Safe to resend with `{}`.", paths.join("`, `"))
        }
    };
    let docs = Docs::new(&operation.doc, "operation", id)
        .and(
            operation
                .request
                .as_ref()
                .map_or("", |request| &request.doc),
        )
        .and(&format!(
            "`{method} {path}` needs {right}. {rule} {}",
            resend.why
        ))
.and(if operation.node_local { "It acts on the node that receives it, so with several endpoints it must be sent to a chosen one." } else { "" })
        .older_servers(&operation.older_servers);
    match &operation.response {
        Body::Type(target) if target.prose.is_some() => {
            docs.and("Its reply has no type.").untyped(&target.prose)
        }
        _ => docs,
    }
}

fn info(operation: &Operation) -> TokenStream {
    let Operation { id, path, .. } = operation;
    let method = operation.method.as_str();
    let authenticated = operation.auth != Auth::None;
    let empty_reply = matches!(&operation.response, Body::Type(target) if target.ty == Type::EMPTY);
    let node_local = operation.node_local;
    let has_body = operation.request.is_some();
    let read_only = operation.resend.safe == Safety::ReadOnly;
    let [max_body_bytes, max_reply_bytes] = [&operation.max_body_bytes, &operation.max_reply_bytes]
        .map(|bound| option(bound.as_ref().map(|bound| number(bound.value))));
    let request_frames = option(operation.request_frames.as_ref());
    let response_frames = option(operation.response_frames.as_ref());
    quote! {
        rt::OperationInfo {
            id: #id,
            method: #method,
            path: #path,
            authenticated: #authenticated,
            has_body: #has_body,
            read_only: #read_only,
            node_local: #node_local,
            max_body_bytes: #max_body_bytes,
            max_reply_bytes: #max_reply_bytes,
            empty_reply: #empty_reply,
            request_frames: #request_frames,
            response_frames: #response_frames,
            contract: CONTRACT,
            classify,
        }
    }
}

fn safe_to_resend(contract: &Contract, operation: &Operation) -> TokenStream {
    if operation.resend.safe == Safety::Never {
        return quote!(false);
    }
    let paths = operation.resend.fields.iter();
    let tests = paths.filter_map(|path| {
        is_set(
            operation,
            &quote!(self),
            &contract.follow(operation, &path.text)?,
        )
    });
    tests
        .reduce(|all, test| quote!(#all && #test))
        .unwrap_or_else(|| quote!(true))
}

/// The test that the field at the end of `steps` is set, or `None` if the types ensure that it is.
fn is_set(operation: &Operation, holder: &TokenStream, steps: &[Step<'_>]) -> Option<TokenStream> {
    let (step, deeper) = steps.split_first()?;
    let member = match step.owner {
        Some(owner) => member_ident(
            owner.fields.iter().collect(),
            owner.rest.is_some(),
            step.field,
        ),
        None => {
            let has_rest = operation
                .request
                .as_ref()
                .is_some_and(|request| request.rest.is_some());
            member_ident(operation.inputs().collect(), has_rest, step.field)
        }
    };
    let value = match step.field.keep_null {
        true => quote!(#holder.#member.as_ref().and_then(Option::as_ref)),
        false => quote!(#holder.#member),
    };
    let test = |value: &TokenStream| match step.each {
        true => is_set(operation, &quote!(item), deeper)
            .map(|test| quote!(#value.iter().all(|item| #test))),
        false => is_set(operation, value, deeper),
    };
    if !step.field.is_option() {
        return test(&value);
    }
    Some(match test(&quote!(inner)) {
        Some(test) => quote!(#value.as_ref().is_some_and(|inner| #test)),
        None => quote!(#value.is_some()),
    })
}

fn member_ident(fields: Vec<&Field>, has_rest: bool, wanted: &Field) -> Option<Ident> {
    let names = naming::field_names(fields.iter().copied(), has_rest);
    let (_, name) = fields
        .iter()
        .zip(names)
        .find(|(field, _)| field.name == wanted.name)?;
    Some(ident(&name))
}
