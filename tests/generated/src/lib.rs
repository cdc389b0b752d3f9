//! Generated code, in a crate that depends on the client alone. Any warning fails its build.

#![deny(warnings)]

macro_rules! generated {
    ($visibility:vis mod $name:ident = $file:literal) => {
        #[doc = concat!("Generated as `", $file, "`.")]
        $visibility mod $name {
            include!(concat!(env!("OUT_DIR"), "/", $file));
        }
    };
}

generated!(pub mod awkward = "awkward.rs");
generated!(pub mod empty = "empty.rs");
generated!(pub mod depot = "depot.rs");
generated!(pub mod extension = "extension.rs");
generated!(pub mod keyed = "keyed.rs");
generated!(pub mod shapes = "shapes.rs");
generated!(mod unused = "awkward.rs");

/// Generated from upstream's files.
#[cfg(upstream)]
pub mod upstream {
    generated!(pub mod oldest = "1-oldest.rs");
    generated!(pub mod middle = "2-middle.rs");
    generated!(pub mod newest = "3-newest.rs");
    // From a contract that was begun from the oldest file, and synced with the others in turn.
    generated!(pub mod synced = "synced.rs");
    generated!(mod unused = "3-newest.rs");
}
