//! The rules that span several attributes.

use std::collections::HashSet;

use syn::Expr;

use crate::attr::{FieldAttrs, Format, Named};
use crate::errors::Errors;
use crate::model::{Item, Variant};

// A macro cannot read the client's `wire::limits`, so a test ties these to it.
const MAX_NAMED_KEYS: usize = 10;
const MAX_NAMED_KEY_NAME_BYTES: usize = 64;

/// The longest tuple that has a codec.
const MAX_KEY_FIELDS: usize = 6;

pub fn check(item: &Item, errors: &mut Errors) {
    format(item, errors);
    keys(item, errors);
    named_keys(item, errors);
    flattening(item, errors);
    for variant in &item.variants {
        let times = variant
            .fields
            .iter()
            .filter_map(|f| f.attrs.event_time.as_ref());
        for extra in times.skip(1) {
            errors.at(&extra.word, "a record has only one event time");
        }
        distinct(
            variant,
            "metadata entry",
            |attrs| attrs.metadata.as_ref(),
            errors,
        );
        distinct(
            variant,
            "named key",
            |attrs| attrs.named_key.as_ref(),
            errors,
        );
    }
    for field in item.fields().filter(|field| field.is_float()) {
        let attrs = &field.attrs;
        if attrs.key.is_some()
            || attrs.named_key.is_some()
            || matches!(item.format(), Format::Ordered)
        {
            errors.at(
                field.ty,
                "a float cannot be a key or a named key; use an integer of a fixed unit, such as cents",
            );
        }
    }
}

fn format(item: &Item, errors: &mut Errors) {
    match &item.attrs.format {
        Some((word, Format::Transparent)) if item.transparent_field().is_none() => {
            errors.at(word, "`transparent` needs a struct with exactly one field");
        }
        Some((word, Format::Ordered)) if item.struct_fields().is_none() => {
            errors.at(word, "the ordered format needs a struct");
        }
        Some((_, Format::With(codec))) if is_based_on_inferred(codec) => {
            let message =
                "`Inferred` is this very codec, so it would call itself; start from `Json`";
            errors.at(codec, message);
        }
        _ => {}
    }
}

/// Whether `Inferred` is at the bottom of `a.then(..)` or `Chain::new(a, ..)`.
fn is_based_on_inferred(codec: &Expr) -> bool {
    match codec {
        Expr::MethodCall(call) => is_based_on_inferred(&call.receiver),
        Expr::Call(call) => call.args.first().is_some_and(is_based_on_inferred),
        Expr::Group(group) => is_based_on_inferred(&group.expr),
        Expr::Path(path) => path
            .path
            .segments
            .last()
            .is_some_and(|last| last.ident == "Inferred"),
        _ => false,
    }
}

fn keys(item: &Item, errors: &mut Errors) {
    if item.fields().all(|field| field.attrs.key.is_none()) {
        return;
    }
    let first = item.key_fields().unwrap_or_default();
    if let Some(extra) = first.get(MAX_KEY_FIELDS) {
        let message = format!("a key has at most {MAX_KEY_FIELDS} fields");
        errors.at(&extra.attrs.key, message);
    }
    for variant in (item.variants.iter()).filter(|variant| item.key_holder(variant).is_none()) {
        let (wanted, found) = (first.len().max(1), variant.key_fields().len());
        if found != wanted {
            let message = format!(
                "every variant needs the same number of `#[ww(key)]` fields: expected {wanted}, found {found}"
            );
            errors.at(variant.ident, message);
        }
    }
}

fn flattening(item: &Item, errors: &mut Errors) {
    for variant in &item.variants {
        let mut keys = variant.key_fields().len();
        for field in variant.flattened() {
            if let Some(word) = field.attrs.value_mark() {
                errors.at(word, format!("`{word}` cannot be combined with `flatten`"));
            }
            let Some(word) = &field.attrs.key else {
                continue;
            };
            if keys > 0 {
                errors.at(
                    word,
                    "a flattened field gives the whole key, so no other field can be a `key`",
                );
            } else if field.optional().is_some() {
                errors.at(word, "an optional field cannot give the key");
            }
            keys += 1;
        }
    }
    // Other types are asked whether they have marks, which a parameter cannot be.
    for field in item
        .fields_without_choice()
        .filter(|_| item.newtype_field().is_none())
    {
        let mut parameters = item.input.generics.type_params();
        if parameters.any(|parameter| field.is_parameter(&parameter.ident)) {
            errors.at(
                field.ty,
                "this parameter may have `#[ww]` marks; add `#[ww(flatten)]` to use them, or \
                 `#[ww(ignore_marks)]` to leave them out",
            );
        }
    }
}

fn named_keys(item: &Item, errors: &mut Errors) {
    let keys = item.named_keys();
    for (position, (first, _)) in keys.iter().enumerate() {
        let name = first.name.value();
        if position >= MAX_NAMED_KEYS {
            let message = format!("a StateStore has at most {MAX_NAMED_KEYS} named keys");
            errors.at(&first.word, message);
        }
        if !is_legal_key_name(&name) {
            let message = format!(
                "{name:?} cannot name a key: it must match `[a-z][a-z0-9_]*` within \
                 {MAX_NAMED_KEY_NAME_BYTES} bytes; choose a name with `{} = \"name\"`",
                first.word
            );
            errors.at(&first.name, message);
        }
        for other in item.fields().filter_map(|f| f.attrs.named_key.as_ref()) {
            if other.name.value() == name && other.word != first.word {
                let message = format!("the named key `{name}` is already `{}`", first.word);
                errors.at(&other.word, message);
            }
        }
    }
}

pub fn is_legal_key_name(name: &str) -> bool {
    name.len() <= MAX_NAMED_KEY_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && name
            .chars()
            .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'))
}

fn distinct(
    variant: &Variant,
    what: &str,
    pick: fn(&FieldAttrs) -> Option<&Named>,
    errors: &mut Errors,
) {
    let mut seen = HashSet::new();
    for Named { name, .. } in variant.fields.iter().filter_map(|field| pick(&field.attrs)) {
        if !seen.insert(name.value()) {
            let message = format!("another field is already the {what} `{}`", name.value());
            errors.at(name, message);
        }
    }
}

#[cfg(test)]
mod tests {
    use renamed::wire::limits;

    #[test]
    fn the_limits_are_those_of_the_contract() {
        assert_eq!(super::MAX_NAMED_KEYS, limits::MAX_NAMED_KEYS);
        assert_eq!(
            super::MAX_NAMED_KEY_NAME_BYTES,
            limits::MAX_NAMED_KEY_NAME_BYTES
        );
    }
}
