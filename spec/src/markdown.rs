//! Puts a contract's text into a page or a terminal so that it stays text.

/// `text` on one line, with control characters and those that reorder text spelled out.
pub fn visible(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            true => line.extend(character.escape_default()),
            false => line.push(character),
        }
    }
    line
}

/// `text` as one Markdown code span, in which nothing is a link, a mention or markup.
pub fn code(text: &str) -> String {
    let text = if text.is_empty() {
        "\"\"".into()
    } else {
        visible(text)
    };
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    // A reader strips one space from each end.
    let edges = ['`', ' '];
    let pad = if text.starts_with(edges) || text.ends_with(edges) {
        " "
    } else {
        ""
    };
    format!("{fence}{pad}{text}{pad}{fence}")
}
