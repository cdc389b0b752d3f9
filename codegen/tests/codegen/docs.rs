//! Doc text stays text.

use std::fs;
use std::process::Command;

use serde_json::{Map, json};

/// The doc comment that is generated for each text.
fn comments(texts: &[String]) -> Vec<String> {
    let aliases = texts
        .iter()
        .enumerate()
        .map(|(i, doc)| (format!("T{i:05}"), json!({"doc": doc, "type": "u8"})));
    let types: Map<_, _> = aliases.collect();
    let contract =
        json!({"format": 1, "name": "t", "version": "1.0.0", "protocol_major": 1, "types": types});
    let code =
        whitewater_codegen::rust(&whitewater_spec::parse("t.json", &contract.to_string()).unwrap());
    let aliases = code.split("\n\n").filter(|item| item.ends_with(" = u8;"));
    let comment = |item: &str| {
        item.lines()
            .map(str::trim)
            .filter(|line| line.starts_with("///"))
            .collect::<Vec<_>>()
            .join("\n")
    };
    aliases.map(comment).collect()
}

#[test]
fn only_paragraphs_and_code_spans_are_markup() {
    let cases = [
        (
            "One\r\nline.\n\n\nSee `a<b> [c]` and snake_case.",
            "/// One line.\n///\n/// See `a<b> [c]` and snake_case.",
        ),
        ("```\nrun()\n```", r"/// \`\`\` run() \`\`\`"),
        ("a\n\n    indented()", "/// a\n///\n/// indented()"),
        ("[x](y) <b> _i_ */ `", r"/// \[x\](y) \<b\> \_i\_ \*/ \`"),
        ("https://example.com", r"/// https\://example.com"),
        ("- a\n\n12. b", "/// \\- a\n///\n/// 12\\. b"),
        ("a\rb\u{202e}\0", r"/// a b\\u{202e}\\u{0}"),
        (" ", "/// The `T00007` type."),
    ];
    assert_eq!(
        comments(&cases.map(|case| case.0.to_owned())),
        cases.map(|case| case.1)
    );
}

#[test]
fn rustdoc_finds_no_warning_markup_or_test_in_any_text() {
    let pieces = [
        "`",
        "``",
        "```",
        "~~~",
        "\n",
        "\n\n",
        "\r",
        "    ",
        "\t",
        " ",
        " ",
        "word",
        "[",
        "]",
        "[^1]",
        "]:",
        "(",
        ")",
        "<",
        ">",
        "<b>",
        "</p>",
        "<!--",
        "http://a.b",
        "://",
        "*",
        "*/",
        "/*",
        "_",
        "-",
        "- ",
        "1. ",
        "1)",
        "#",
        "=",
        "|",
        "\\",
        "!",
        "&amp;",
        "\u{202e}",
        "\u{2028}",
        "é",
        "/",
        "\"",
        "an-unusually-long-word-that-makes-the-line-wrap-somewhere-near-here",
    ];
    let mut random = fastrand::Rng::with_seed(11);
    let text = |_| {
        (0..random.usize(1..24))
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect()
    };
    let texts: Vec<String> = (0..1500).map(text).collect();
    let comments = comments(&texts);
    assert_eq!(comments.len(), texts.len());

    let dir = tempfile::tempdir().unwrap();
    let variants = comments
        .iter()
        .enumerate()
        .map(|(i, comment)| format!("{comment}\nV{i},\n"));
    fs::write(
        dir.path().join("t.rs"),
        format!("pub enum E {{\n{}}}", variants.collect::<String>()),
    )
    .unwrap();
    let rustdoc = Command::new("rustdoc")
        .args(["t.rs", "-D", "warnings"])
        .current_dir(&dir)
        .output()
        .unwrap();
    assert!(
        rustdoc.status.success(),
        "{:.4000}",
        String::from_utf8_lossy(&rustdoc.stderr)
    );

    let page = fs::read_to_string(dir.path().join("doc/t/enum.E.html")).unwrap();
    let blocks: Vec<_> = page
        .split("<div class=\"docblock\">")
        .skip(1)
        .take(texts.len())
        .collect();
    for (block, text) in blocks.iter().zip(&texts) {
        let html = block.split("</div>").next().unwrap();
        let rest = ["<p>", "</p>", "<code>", "</code>"]
            .iter()
            .fold(html.to_owned(), |html, tag| html.replace(tag, ""));
        assert!(!rest.contains('<'), "{text:?} became {html}");
    }
    assert_eq!(blocks.len(), texts.len());
}
