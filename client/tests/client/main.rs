//! The client, tested through its public API.

mod codec;
