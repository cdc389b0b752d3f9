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

/// A contract's documentation as one line of Markdown. Single backticks that pair up mark code, and
/// nothing else is markup.
pub fn prose(text: &str) -> String {
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    let parts: Vec<_> = match text.matches('`').count() % 2 == 0 && !text.contains("``") {
        true => text.split('`').collect(),
        false => vec![&text],
    };
    let quoted = parts
        .iter()
        .enumerate()
        .map(|(index, part)| match index % 2 {
            0 => escape(&visible(part)),
            _ => code(part),
        });
    let mut line: String = quoted.collect();
    // At the start of a line these would begin a list or a rule.
    let digits = line.bytes().take_while(u8::is_ascii_digit).count();
    if line[digits..].starts_with(if digits == 0 { ['-', '+'] } else { ['.', ')'] }) {
        line.insert(digits, '\\');
    }
    line
}

fn escape(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + character.len_utf8()..]);
        let is_markup = match character {
            '_' => {
                !(before.ends_with(char::is_alphanumeric)
                    && after.starts_with(char::is_alphanumeric))
            }
            ':' => after.starts_with("//"),
            _ => "\\`*[]<>#~&$".contains(character),
        };
        line.extend(is_markup.then_some('\\').into_iter().chain([character]));
    }
    line
}
