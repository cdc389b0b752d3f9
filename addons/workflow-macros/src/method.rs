//! Reads a handler's name and kind from a method.

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{
    Attribute, Error, FnArg, GenericArgument, Ident, ImplItemFn, LitStr, PathArguments,
    ReceiverKind, Result, ReturnType, Type,
};

pub struct Method {
    pub ident: Ident,
    pub step: LitStr,
    pub kind: Kind,
    pub context: Type,
    pub passing: Passing,
    pub takes_task: bool,
    pub is_async: bool,
    pub is_fallible: bool,
    pub cfgs: Vec<Attribute>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Step,
    Effect,
    Predicate,
}

/// How the method takes its context.
#[derive(Clone, Copy, PartialEq)]
pub enum Passing {
    Owned,
    Shared,
    Mutable,
}

#[derive(Default)]
struct Options {
    skip: bool,
    name: Option<LitStr>,
    first: Option<Span>,
}

impl Method {
    /// Removes the method's `#[handler]` attributes, and describes it if it is a handler.
    pub fn take(function: &mut ImplItemFn) -> Result<Option<Self>> {
        let options = Options::take(&mut function.attrs)?;
        let signature = &function.sig;
        let mut inputs = signature.inputs.iter();
        match inputs.next() {
            _ if options.skip => return Ok(None),
            Some(FnArg::Receiver(receiver))
                if matches!(receiver.kind, ReceiverKind::Reference(_, _, None)) => {}
            Some(FnArg::Receiver(receiver)) => {
                return Err(unfit(
                    receiver.span(),
                    "handlers run concurrently, so they take `&self`",
                ));
            }
            _ => {
                let misplaced = |span| Err(Error::new(span, "a handler takes `&self`"));
                return options.first.map_or(Ok(None), misplaced);
            }
        }
        if let Some(parameter) = signature.generics.type_params().next() {
            return Err(unfit(parameter.span(), "a handler cannot be generic"));
        }
        let (Some(FnArg::Typed(context)), task, None) =
            (inputs.next(), inputs.next(), inputs.next())
        else {
            let problem = "a handler takes `&self`, the context, and optionally a `&Task`";
            return Err(unfit(signature.inputs.span(), problem));
        };

        let (context, passing) = match bare(&context.ty) {
            Type::Reference(to) if to.mutability.is_some() => (&*to.elem, Passing::Mutable),
            Type::Reference(to) => (&*to.elem, Passing::Shared),
            owned => (owned, Passing::Owned),
        };
        let (success, is_fallible) = success_type(&signature.output);
        let output_span = signature.output.span();
        let ident = &signature.ident;
        let own_name = || LitStr::new(&ident.unraw().to_string(), ident.span());
        Ok(Some(Self {
            ident: ident.clone(),
            step: options.name.unwrap_or_else(own_name),
            kind: kind(success, passing).map_err(|problem| Error::new(output_span, problem))?,
            context: context.clone(),
            passing,
            takes_task: task.is_some(),
            is_async: signature.asyncness.is_some(),
            is_fallible,
            cfgs: function
                .attrs
                .iter()
                .filter(|a| a.path().is_ident("cfg"))
                .cloned()
                .collect(),
        }))
    }

    /// Whether a worker would match both to one step. It checks those under `cfg` when it starts.
    pub fn collides_with(&self, other: &Self) -> bool {
        let folded = |method: &Self| {
            method
                .step
                .value()
                .replace(['-', '_', ' '], "")
                .to_lowercase()
        };
        self.cfgs.is_empty() && other.cfgs.is_empty() && folded(self) == folded(other)
    }
}

impl Options {
    fn take(attributes: &mut Vec<Attribute>) -> Result<Self> {
        let ours: Vec<_> = attributes
            .extract_if(.., |a| a.path().is_ident("handler"))
            .collect();
        let mut options = Self {
            first: ours.first().map(Spanned::span),
            ..Self::default()
        };
        for attribute in ours {
            attribute.parse_nested_meta(|meta| {
                if options.skip || options.name.is_some() {
                    return Err(meta.error("give either `skip` or one `name`"));
                } else if meta.path.is_ident("skip") {
                    options.skip = true;
                } else if meta.path.is_ident("name") {
                    options.name = Some(meta.value()?.parse()?);
                } else {
                    return Err(meta.error("expected `skip` or `name = \"...\"`"));
                }
                Ok(())
            })?;
        }
        Ok(options)
    }
}

fn unfit(span: Span, problem: &str) -> Error {
    Error::new(
        span,
        format!("{problem}; mark other methods `#[handler(skip)]`"),
    )
}

/// `success` is `None` for `()`.
fn kind(success: Option<&Type>, passing: Passing) -> std::result::Result<Kind, &'static str> {
    let is_bool = |found: &Type| matches!(found, Type::Path(name) if name.path.is_ident("bool"));
    match (success, passing) {
        (None, Passing::Mutable) => Ok(Kind::Step),
        (None, _) => Ok(Kind::Effect),
        (Some(_), Passing::Mutable) => {
            Err("a handler that takes `&mut` context is a step, and returns `()` or `Result<()>`")
        }
        (Some(found), _) if is_bool(found) => Ok(Kind::Predicate),
        (Some(_), _) => Ok(Kind::Step),
    }
}

/// What the method returns when it succeeds, unless that is `()`, and whether it can fail.
fn success_type(output: &ReturnType) -> (Option<&Type>, bool) {
    let ReturnType::Type(_, whole) = output else {
        return (None, false);
    };
    let inner = result_argument(bare(whole));
    let success = bare(inner.unwrap_or(whole));
    let is_unit = matches!(success, Type::Tuple(tuple) if tuple.elems.is_empty());
    ((!is_unit).then_some(success), inner.is_some())
}

fn result_argument(found: &Type) -> Option<&Type> {
    if let Type::Path(name) = found
        && let Some(last) = name.path.segments.last()
        && last.ident.to_string().ends_with("Result")
        && let PathArguments::AngleBracketed(arguments) = &last.arguments
        && let Some(GenericArgument::Type(success)) = arguments.args.first()
    {
        return Some(success);
    }
    None
}

/// Looks through parentheses, and the invisible group around a `macro_rules!` argument.
fn bare(found: &Type) -> &Type {
    match found {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(paren) => bare(&paren.elem),
        other => other,
    }
}
