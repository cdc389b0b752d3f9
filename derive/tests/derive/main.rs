//! The derive's compile errors, and its independence of the names around it.
//! The client's tests cover what derived types do.

use renamed::WwCodec;

#[test]
fn errors_point_at_the_offending_tokens() {
    trybuild::TestCases::new().compile_fail("tests/derive/ui/*.rs");
}

mod facade {
    pub use renamed as sdk;
}

/// Nothing is in scope here, and common names mean something else.
#[no_implicit_prelude]
#[allow(dead_code, non_camel_case_types, non_upper_case_globals)]
mod bare {
    struct Result;
    struct Vec;
    struct str;
    const out: () = ();
    const bytes: () = ();

    #[derive(::renamed::WwCodec)]
    #[ww(crate = crate::facade::sdk, format = "ordered")]
    pub struct ReExported {
        #[ww(key, index, metadata)]
        pub a: u16,
        #[ww(key, event_time = "nanos")]
        pub b: ::core::option::Option<i8>,
    }

    #[derive(::renamed::WwCodec)]
    #[ww(crate = "::renamed", transparent)]
    pub struct Renamed(pub ReExported);
}

#[test]
fn the_client_may_be_renamed_or_re_exported() {
    let mut out = Vec::new();
    let value = bare::Renamed(bare::ReExported { a: 7, b: None });
    value.encode(&mut out).unwrap();
    assert_eq!(out, [1, 0, 7, 2]);
    assert_eq!(bare::Renamed::NAMED_KEYS, [bare::ReExported::BY_A.def()]);
}
