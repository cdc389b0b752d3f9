//! State that the server derives from records, or keeps for you, and what its queries share.

mod field;
pub mod index;
pub mod pipe;
mod rows;
pub mod store;
mod values;
