//! Finds the mistakes that show only once a contract has been read as a whole.

mod fields;
mod operations;
mod parameters;
mod types;

pub(crate) use parameters::is_header_name;
#[cfg(feature = "sync")]
pub(crate) use types::rust_types;
#[cfg(feature = "upstream")]
pub(crate) use {fields::check_bounds, operations::is_plain_path};

use crate::{Contract, Mistakes};

pub(crate) fn contract(contract: &Contract, mistakes: &mut Mistakes) {
    types::check(contract, mistakes);
    operations::check(contract, mistakes);
    for object in contract.structs() {
        fields::check_all(
            contract,
            object.fields.iter().collect(),
            object.rest.is_some(),
            &object.place,
            mistakes,
        );
    }
}
