//! The server behind the three ports: plain state and synchronous handlers, under an HTTP shell.

pub(crate) mod auth;
pub(crate) mod catalog;
pub(crate) mod counters;
pub(crate) mod demand;
pub(crate) mod error;
pub(crate) mod feed;
pub(crate) mod indexes;
pub(crate) mod limits;
pub(crate) mod memory;
pub(crate) mod nodes;
pub(crate) mod pipes;
pub(crate) mod ranges;
pub(crate) mod records;
pub(crate) mod reply;
pub(crate) mod request;
pub(crate) mod routes;
pub(crate) mod shell;
pub(crate) mod state;
pub(crate) mod stores;
pub(crate) mod subscriptions;
pub(crate) mod wcl;

mod admin;
mod status;
