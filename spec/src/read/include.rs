//! Copies the fields of included structs into the structs that include them.

use std::collections::HashMap;

use crate::Mistakes;
use crate::model::{Contract, Field, Located, MAX_TYPE_DEPTH, Shape, Struct};

/// The most fields that includes may copy in a whole contract, so that a small file stays small.
const MAX_COPIES: usize = 50_000;

pub(super) fn copy_fields(contract: &mut Contract, mistakes: &mut Mistakes) {
    let mut copier = Copier {
        contract,
        mistakes,
        remaining: Some(MAX_COPIES),
    };
    let mut gathered = HashMap::new();
    for object in contract
        .structs()
        .filter(|object| !object.include.is_empty())
    {
        let mut fields = Vec::new();
        if copier.gather(object, 0, &mut fields).is_some() {
            gathered.insert(object.place.clone(), fields);
        }
    }
    for object in contract.structs_mut() {
        let included = gathered.remove(&object.place).unwrap_or_default();
        object.fields.splice(0..0, included);
    }
}

struct Copier<'a> {
    contract: &'a Contract,
    mistakes: &'a mut Mistakes,
    /// How many more fields may be copied. `None` once that has run out and been reported.
    remaining: Option<usize>,
}

impl Copier<'_> {
    /// Adds the fields that `object` includes to `fields`.
    fn gather(&mut self, object: &Struct, depth: usize, fields: &mut Vec<Field>) -> Option<()> {
        for name in &object.include {
            let Shape::Struct(included) = &self.contract.types.get(&name.text)?.shape else {
                return self.refuse(name, "it is not a struct", "make it a field instead");
            };
            if included.rest.is_some() {
                return self.refuse(
                    name,
                    "it has \"rest\"",
                    "move its fields to a struct that both include",
                );
            }
            if depth == MAX_TYPE_DEPTH {
                let why =
                    format!("it includes itself, or a chain of more than {MAX_TYPE_DEPTH} structs");
                return self.refuse(name, &why, "remove an include");
            }
            self.remaining = self.remaining?.checked_sub(1 + included.fields.len());
            if self.remaining.is_none() {
                let why = format!("a contract's includes may copy at most {MAX_COPIES} fields");
                return self.refuse(name, &why, "make it a field instead");
            }
            self.gather(included, depth + 1, fields)?;
            fields.extend_from_slice(&included.fields);
        }
        Some(())
    }

    fn refuse(&mut self, name: &Located, why: &str, fix: &str) -> Option<()> {
        let problem = format!("{:?} cannot be included: {why}", name.text);
        self.mistakes.add(&name.place, problem, fix);
        None
    }
}
