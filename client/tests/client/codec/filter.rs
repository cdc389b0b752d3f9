use std::sync::Arc;

use whitewater_client::codec::Codec;
use whitewater_client::codec::{
    Base64, FnCodec, Inferred, Json, KeyFilter, Lz4, Ordered, Path, Utf8,
};

use super::chains::chains;
use super::encode;

#[track_caller]
fn check(codec: &impl Codec<String>, pattern: &str, matching: &[&str], others: &[&str]) {
    let filter = KeyFilter::new(pattern, codec).unwrap();
    let matches = |key: &&str| filter.matches(&encode(codec, &key.to_string()));
    let keys = matching.iter().chain(others).copied();
    assert_eq!(keys.filter(matches).collect::<Vec<_>>(), matching);
}

fn refusal<K: 'static>(pattern: &str, codec: &dyn Codec<K>) -> String {
    KeyFilter::new(pattern, codec).unwrap_err().to_string()
}

#[test]
fn dotted_patterns_pass_through_every_chain() {
    let mut codecs = chains(Arc::new(Utf8.then(Base64::Key)), 2);
    codecs.extend([Arc::new(Utf8) as _, Arc::new(Utf8.then(Lz4::new())) as _]);
    for codec in &codecs {
        check(
            codec,
            "a.*",
            &["a.b", "a.x/y", "a.*", "a."],
            &["a", "a.b.c", "ab.c"],
        );
        check(codec, "a.>", &["a.b", "a.b.c"], &["a", "b.a"]);
        check(codec, "*.b.>", &["a.b.c"], &["a.b", "a.a.b.c"]);
        check(codec, "a.b", &["a.b"], &["a", "a.bc", "a.b.c"]);
        check(codec, r"\*.a\>b.c\d", &[r"*.a>b.c\d"], &[r"x.a>b.c\d"]);
    }
}

#[test]
fn path_patterns_pass_through_every_chain() {
    for codec in &chains(Arc::new(Utf8.then(Path)), 2) {
        let matching = ["/config/app/db", "/config/v1.2/db"];
        check(
            codec,
            "/config/*/db",
            &matching,
            &["config/app/db", "_root_/config/app/db"],
        );
        check(codec, "/>", &["/a", "/a/b"], &["/", "a"]);
        check(codec, "/", &["/"], &["/a", "_root_", "//"]);
        check(codec, "a.b/*", &["a.b/c"], &["a/b/c", "a.b/c/"]);
    }
}

#[test]
fn each_part_of_a_composite_key_is_a_token() {
    let filter = KeyFilter::new::<(String, u32)>("*.7", &Inferred).unwrap();
    let matches = |name: &str, id: u32| filter.matches(&encode(&Inferred, &(name.to_owned(), id)));
    assert!(matches("a.b", 7));
    assert!(!matches("a.7", 8));
}

#[test]
fn keys_that_are_not_text_cannot_carry_wildcards() {
    let closures = FnCodec::new(
        |key: &String, out| Utf8.encode(key, out),
        |key| Utf8.decode(key),
    );
    for error in [
        refusal::<String>("a.*", &Json),
        refusal::<String>("a.*", &Ordered.then(Base64::Key)),
        refusal::<(String, serde_json::Value)>("a.*", &Inferred),
        refusal("a.*", &closures),
    ] {
        assert!(error.contains("cannot carry wildcards"), "{error}");
    }
    check(&closures.text(), "a.*", &["a.b"], &["b.a"]);
    check(&Ordered, ">", &["", "a.b"], &[]);
}

#[test]
fn malformed_patterns_are_refused() {
    assert!(refusal("", &Utf8).contains("it is empty"));
    assert!(refusal("a.>.b", &Utf8).contains("must be the last token"));
    assert!(refusal("user*", &Utf8).contains("must be a whole token"));
    assert!(refusal("config.*", &Utf8.then(Path)).contains("separated by `/`"));
}

#[test]
fn a_foreign_key_matches_only_everything() {
    let matches = |pattern| {
        let filter = KeyFilter::new(pattern, &Utf8.then(Base64::Key)).unwrap();
        filter.matches(b"not base64")
    };
    assert!(!matches("*"));
    assert!(matches(">"));
}
