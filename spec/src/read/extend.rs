//! Gives a contract the types and errors of the one that it extends.

use std::collections::HashSet;

use crate::Mistakes;
use crate::json::Node;
use crate::model::{Body, Contract, Located, Shape, Type};

pub(super) fn base(node: &Node, mistakes: &mut Mistakes) -> Option<Contract> {
    let name = mistakes.text(Some(node))?;
    let builtin = crate::builtin()
        .map_err(|found| mistakes.0.extend(found.0))
        .ok()?;
    if name != builtin.name {
        let fix = format!(
            "only the built-in contract, {:?}, can be extended",
            builtin.name
        );
        mistakes.unknown(
            &node.place,
            ("contract", &name),
            [builtin.name.as_str()],
            &fix,
        );
        return None;
    }
    Some(builtin)
}

pub(super) fn inherit(contract: &mut Contract, base: Contract, mistakes: &mut Mistakes) {
    if contract.name == base.name {
        let problem = "a contract cannot have the name of the one that it extends";
        mistakes.add(
            &contract.version_place,
            problem,
            "give it a \"name\" of its own",
        );
    }
    for def in contract.types.values() {
        if let Some(first) = base.types.get(&def.name) {
            mistakes.repeated(&def.name, &def.place, &first.place);
        }
    }
    for name in used_types(contract, &base) {
        let mut def = base.types[name].clone();
        // Its includes are already copied in.
        match &mut def.shape {
            Shape::Struct(object) => object.include.clear(),
            Shape::Union(union) => {
                for body in union
                    .variants
                    .iter_mut()
                    .flat_map(|variant| &mut variant.body)
                {
                    if let Body::Struct(object) = body {
                        object.include.clear();
                    }
                }
            }
            Shape::Enum(_) | Shape::Alias(_) => {}
        }
        contract.types.entry(name.to_owned()).or_insert(def);
    }

    for (name, error) in &base.errors {
        if let Some(own) = contract.errors.get(name) {
            mistakes.repeated(name, &own.place, &error.place);
            continue;
        }
        let operations = contract.operations.values();
        let listing = operations.filter(|op| op.errors.iter().any(|listed| listed.text == *name));
        let listing = Vec::from_iter(listing.map(|op| Located {
            text: op.id.clone(),
            place: op.place.clone(),
        }));
        let mut error = error.clone();
        // A bare status means one thing on one route and another on the next, so it is not lent.
        for rule in &mut error.rules {
            if !rule.operations.is_empty() && (rule.code.is_some() || rule.text.is_some()) {
                rule.operations.extend_from_slice(&listing);
            }
        }
        contract.errors.insert(name.clone(), error);
    }
    contract.base = Some(Box::new(base));
}

/// The names of the types of `base` that `contract` reaches, in the order of `base`.
fn used_types<'a>(contract: &Contract, base: &'a Contract) -> Vec<&'a str> {
    fn mentioned(shape: &Shape) -> Vec<&str> {
        let mut types = shape.held_types();
        if let Shape::Union(union) = shape {
            types.extend(
                union
                    .variants
                    .iter()
                    .flat_map(|case| &case.returns)
                    .map(|data| &data.ty),
            );
        }
        types.into_iter().filter_map(Type::mentions).collect()
    }
    let mut pending = Vec::from_iter(
        contract
            .types
            .values()
            .flat_map(|def| mentioned(&def.shape)),
    );
    for object in contract.structs() {
        pending.extend(object.include.iter().map(|name| name.text.as_str()));
        pending.extend(object.held_types().filter_map(Type::mentions));
    }
    for operation in contract.operations.values() {
        let types = operation
            .inputs()
            .map(|field| &field.ty)
            .chain(operation.response.held_types());
        pending.extend(types.filter_map(Type::mentions));
    }
    let mut used = HashSet::new();
    while let Some(name) = pending.pop() {
        if let Some(def) = base.types.get(name)
            && used.insert(name)
        {
            pending.extend(mentioned(&def.shape));
        }
    }
    base.types
        .keys()
        .map(String::as_str)
        .filter(|name| used.contains(name))
        .collect()
}
