//! Checks that the types can be written in Rust.

use std::collections::HashMap;

use crate::graph::{Groups, index_of};
use crate::model::{Body, Contract, MAX_TYPE_DEPTH, Shape, TypeDef, Union};
use crate::{Mistakes, Place, naming};

/// The most types, lists and maps that may lie inside one another. Much deeper, and rustc gives up.
const MAX_NESTING: usize = 32;

pub(super) fn check(contract: &Contract, mistakes: &mut Mistakes) {
    for def in contract.types.values() {
        match &def.shape {
            Shape::Union(union) => check_union(union, mistakes),
            Shape::Alias(_) => check_alias(contract, def, mistakes),
            Shape::Enum(values) => {
                let chosen = values.iter().map(|value| (&value.rust, &value.place));
                check_chosen_names(
                    chosen,
                    naming::variant_names(values),
                    "PascalCase",
                    mistakes,
                );
            }
            Shape::Struct(_) => {}
        }
    }
    for limit in contract
        .limits
        .values()
        .filter(|limit| limit.value > u32::MAX.into())
    {
        let problem = format!("the limit {:?} does not fit a 32-bit usize", limit.name);
        mistakes.add(
            &limit.place,
            problem,
            "write the number in the bounds that use it",
        );
    }
    check_nesting(contract, mistakes);
    check_rust_names(contract, mistakes);
}

/// Reports each `rust` name that is not among the `names` which its siblings come to have.
pub(super) fn check_chosen_names<'a>(
    chosen: impl Iterator<Item = (&'a Option<String>, &'a Place)>,
    names: Vec<String>,
    case: &str,
    mistakes: &mut Mistakes,
) {
    for ((chosen, place), name) in chosen.zip(names) {
        if let Some(chosen) = chosen
            && *chosen != name
        {
            let fix = format!("choose an ASCII name in {case} that is not reserved or in use here");
            mistakes.add(place, format!("{chosen:?} cannot be its Rust name"), fix);
        }
    }
}

fn check_union(union: &Union, mistakes: &mut Mistakes) {
    let chosen = union.variants.iter().map(|case| (&case.rust, &case.place));
    check_chosen_names(
        chosen,
        naming::variant_names(&union.variants),
        "PascalCase",
        mistakes,
    );
    let Some(tag) = &union.tag else { return };
    for body in union.variants.iter().flat_map(|variant| &variant.body) {
        match body {
            Body::Type(target) => {
                let problem = format!("a variant that is tagged by {tag:?} cannot have a \"type\"");
                mistakes.add(
                    &target.place,
                    problem,
                    "give it \"fields\" or \"include\", or set the union's \"tag\" to null",
                );
            }
            Body::Struct(object) => {
                if let Some(field) = object.field(tag) {
                    let problem = format!("{tag:?} is the union's tag, and cannot also be a field");
                    mistakes.add(
                        &field.place,
                        problem,
                        "remove the field; the tag is written for you",
                    );
                }
            }
        }
    }
}

fn check_alias(contract: &Contract, def: &TypeDef, mistakes: &mut Mistakes) {
    let chain = std::iter::successors(Some(def), |def| match &def.shape {
        Shape::Alias(target) => contract.types.get(target.ty.mentions()?),
        _ => None,
    });
    if chain.take(MAX_TYPE_DEPTH + 1).count() > MAX_TYPE_DEPTH {
        let problem = format!(
            "the alias {:?} leads back to itself, or through {MAX_TYPE_DEPTH} or more others",
            def.name
        );
        mistakes.add(
            &def.place,
            problem,
            "make one of them a struct, or name the final type directly",
        );
    }
}

fn check_nesting(contract: &Contract, mistakes: &mut Mistakes) {
    let groups = Groups::new(contract, |_| true);
    let mut depths: Vec<usize> = Vec::new();
    for members in &groups.members {
        let (mut own, mut below) = (0, 0);
        for def in members.iter().map(|&index| &contract.types[index]) {
            let mut wrappers = 0;
            for ty in def.shape.held_types() {
                wrappers = wrappers.max(ty.innermost().1);
                // The group's own depth is not in the list yet.
                let held = index_of(contract, ty).and_then(|i| depths.get(groups.of_type[i]));
                below = below.max(held.copied().unwrap_or(0));
            }
            own += 1 + wrappers;
        }
        if below <= MAX_NESTING && own + below > MAX_NESTING {
            let def = &contract.types[members[0]];
            let problem = format!(
                "{:?} nests more than {MAX_NESTING} types, lists and maps",
                def.name
            );
            mistakes.add(&def.place, problem, "describe the inner part as json");
        }
        depths.push(own + below);
    }
}

fn check_rust_names(contract: &Contract, mistakes: &mut Mistakes) {
    let mut taken: HashMap<String, &Place> = HashMap::new();
    for (name, place) in rust_types(contract) {
        if let Some(first) = taken.get(&name) {
            let problem =
                format!("this would be the Rust type `{name}`, as would the one at {first}");
            mistakes.add(
                place,
                problem,
                "rename one of the types or operations; their names are not sent",
            );
        } else {
            taken.insert(name, place);
        }
    }
}

/// Every type that is generated from the contract, and the place that it comes from.
pub(crate) fn rust_types(contract: &Contract) -> Vec<(String, &Place)> {
    let mut names = Vec::new();
    for operation in contract.operations.values() {
        names.push((naming::type_name(&operation.id), &operation.place));
        if let Body::Struct(response) = &operation.response {
            names.push((naming::response_name(&operation.id), &response.place));
        }
    }
    for def in contract.types.values() {
        names.push((naming::type_name(&def.name), &def.place));
        if let Shape::Union(union) = &def.shape {
            let cases = naming::variant_names(&union.variants);
            for (variant, case) in union.variants.iter().zip(cases) {
                if let Some(Body::Struct(_)) = variant.body {
                    names.push((naming::case_name(&def.name, &case), &variant.place));
                }
            }
        }
    }
    names
}
