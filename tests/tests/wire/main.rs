//! What the client puts on the wire and makes of each reply. A changed snapshot is a changed
//! protocol, so read it as one.
//!
//! The inputs are in `samples/`: `operations/<id>.json` holds a `request` (parameters and fields)
//! and a `response`, `commands/<name>.json` a `command` and its `data`, `types.json` whatever those
//! leave out, and `errors.json` replies with the error each must be taken for. In those, the codes
//! and the fragments that the contract matches are the server's; the words around them are made up.

mod commands;
mod errors;
mod loopback;
mod operations;
mod samples;
mod types;
