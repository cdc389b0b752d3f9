//! Indexes: the latest record of each key in a Feed, found by the values of its fields.

mod build;
mod query;

pub(crate) use build::{Indexes, follow_feeds};
pub(crate) use query::{GetIndex, get_index, query};
