//! `ww spec diff` and `ww spec export`.

use serde_json::Value;

use crate::support::{assert_ran, finish, ww};

fn versions() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (name, fields) in [
        ("old.json", r#""a": "u64""#),
        ("new.json", r#""a": "u64", "b": "bool?""#),
        ("cut.json", r#""a": "#),
    ] {
        let endpoint = format!(
            r#"{{"op": "put", "method": "POST", "path": "/put", "request": {{{fields}}}}}"#
        );
        std::fs::write(
            dir.path().join(name),
            format!("{{\"endpoints\": [\n{endpoint}\n]}}"),
        )
        .unwrap();
    }
    dir
}

#[tokio::test]
async fn the_status_tells_clean_from_breaking_from_unreadable() {
    let (dir, mut shown) = (versions(), String::new());
    for (old, new) in [
        ("old", "old"),
        ("old", "new"),
        ("new", "old"),
        ("old", "cut"),
        ("none", "new"),
    ] {
        let ran = ww(&[
            "spec",
            "diff",
            &format!("{old}.json"),
            &format!("{new}.json"),
        ])
        .within(&dir)
        .run()
        .await;
        shown += &format!("$ {old} to {new}\n{ran}\n");
    }
    assert_ran!(shown);
}

#[tokio::test]
async fn every_format_has_the_same_status() {
    let dir = versions();
    for (format, start) in [
        ("text", "breaking["),
        ("JSON", "{"),
        ("markdown", "## "),
        ("github", "::error "),
    ] {
        let ran = ww(&["spec", "diff", "new.json", "old.json", "--format", format])
            .within(&dir)
            .run()
            .await;
        assert!(
            ran.status == Some(1) && ran.stdout.starts_with(start) && ran.stderr.is_empty(),
            "{ran}"
        );
    }
}

#[tokio::test]
#[ignore = "needs WHITEWATER_UPSTREAM_SPEC_DIR"]
async fn the_real_bumps_are_clean_and_going_back_is_not() {
    let dir = std::env::var("WHITEWATER_UPSTREAM_SPEC_DIR").unwrap();
    let files =
        ["1-oldest", "2-middle", "3-newest"].map(|name| format!("{dir}/endpoints-{name}.json"));
    for (old, new, status) in [(0, 1, 0), (1, 2, 0), (2, 0, 1)] {
        assert_eq!(
            ww(&["spec", "diff", &files[old], &files[new]])
                .run()
                .await
                .status,
            Some(status)
        );
    }
}

#[tokio::test]
async fn export_prints_the_built_in_contract_or_another() {
    let dir = versions();
    let export = async |args: &[&str]| {
        ww(&[&["spec", "export"], args].concat())
            .within(&dir)
            .run()
            .await
            .clean()
    };
    let json = |text: String| serde_json::from_str::<Value>(&text).unwrap();
    assert_eq!(
        json(export(&["--as", "openapi"]).await)["paths"]["/health"]["get"]["operationId"],
        "health"
    );
    assert_eq!(
        json(export(&["new.json", "--as", "jsonschema"]).await)["$defs"]["put.request"]["required"]
            [0],
        "a"
    );
    assert!(
        export(&["--as", "markdown"])
            .await
            .starts_with("# Wire reference")
    );
}

#[tokio::test]
async fn a_closed_pipe_is_no_error() {
    let mut child = ww(&["spec", "export", "--as", "openapi"]).spawn();
    drop(child.stdout.take());
    let ran = finish(child).await;
    assert_eq!((ran.status, &*ran.stderr), (Some(0), ""));
}
