//! State that the server derives from records, or keeps for you, and what its queries share.

mod field;
mod field_check;
pub mod index;
pub mod pipe;
mod rows;
pub mod store;
mod values;
