//! Turns a contract's text into doc comments in which it stays text.
//!
//! Blank lines part paragraphs and single backticks mark code. No other Markdown or HTML survives,
//! so no text can become a link, a doctest or a warning.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};

const WIDTH: usize = 88;

/// The lines of one doc comment.
pub(super) struct Docs(Vec<String>);

/// The attribute that marks an item as deprecated, if it is.
pub(super) fn deprecated(why: &Option<String>) -> Option<TokenStream> {
    // rustdoc reads the note as Markdown.
    let note = words(why.as_ref()?).join(" ");
    Some(quote!(#[deprecated(note = #note)]))
}

impl Docs {
    /// `text`, or if that is blank a sentence naming the item.
    pub(super) fn new(text: &str, kind: &str, name: &str) -> Self {
        match text.trim() {
            "" => Self::of(&format!("The `{name}` {kind}.")),
            text => Self::of(text),
        }
    }

    pub(super) fn of(text: &str) -> Self {
        Self(Vec::new()).and(text)
    }

    /// Adds `text` as further paragraphs.
    pub(super) fn and(mut self, text: &str) -> Self {
        let lines: Vec<_> = text.lines().map(str::trim).collect();
        for paragraph in lines
            .split(|line| line.is_empty())
            .filter(|lines| !lines.is_empty())
        {
            if !self.0.is_empty() {
                self.0.push(String::new());
            }
            self.wrap(&words(&paragraph.join(" ")));
        }
        self
    }

    /// Adds a list under `heading`. Its items are Markdown of the generator's own.
    pub(super) fn list(mut self, heading: &str, items: Vec<String>) -> Self {
        if !items.is_empty() {
            self.0
                .extend([String::new(), format!(" # {heading}"), String::new()]);
            self.0.extend(items.iter().map(|item| format!(" - {item}")));
        }
        self
    }

    pub(super) fn older_servers(self, instead: &Option<String>) -> Self {
        self.labelled("On older servers", instead)
    }

    pub(super) fn untyped(self, prose: &Option<String>) -> Self {
        self.labelled("Opaque JSON, described as", prose)
    }

    fn labelled(self, label: &str, text: &Option<String>) -> Self {
        match text {
            Some(text) => self.and(&format!("{label}: {text}")),
            None => self,
        }
    }

    fn wrap(&mut self, words: &[String]) {
        let mut line = String::new();
        for word in words {
            if !line.is_empty() && line.len() + word.len() > WIDTH {
                self.0.push(std::mem::take(&mut line));
            }
            // At the start of a line, these would begin a list, a heading, a table or a definition.
            let mark = word.trim_start_matches(|c: char| c.is_ascii_digit());
            let is_numbered = mark.len() < word.len() && matches!(mark, "." | ")");
            if line.is_empty() && (is_numbered || word.starts_with(['-', '+', '=', ':', '%'])) {
                line = format!(" {}\\{mark}", &word[..word.len() - mark.len()]);
            } else {
                line.push(' ');
                line.push_str(word);
            }
        }
        self.0.push(line);
    }
}

/// The escaped words of a paragraph. A code span is never split, so it is part of one word.
fn words(paragraph: &str) -> Vec<String> {
    let text = visible(paragraph);
    let lone = |at: usize| {
        text[at] == '`' && text.get(at + 1) != Some(&'`') && !text[..at].ends_with(&['`'])
    };
    let mut delimiters: Vec<_> = (0..text.len()).filter(|&at| lone(at)).collect();
    delimiters.truncate(delimiters.len() / 2 * 2);

    let mut delimiters = delimiters.into_iter().peekable();
    let (mut words, mut word, mut in_code) = (Vec::new(), String::new(), false);
    for (at, &character) in text.iter().enumerate() {
        let is_delimiter = delimiters.next_if_eq(&at).is_some();
        in_code ^= is_delimiter;
        if character == ' ' && !in_code {
            words.push(std::mem::take(&mut word));
            continue;
        }
        let is_markup = match character {
            '\\' | '`' | '*' | '[' | ']' | '<' | '>' | '#' | '|' | '~' | '&' | '$' => true,
            ':' => text[at..].starts_with(&[':', '/', '/']),
            '_' => ![at.wrapping_sub(1), at + 1]
                .iter()
                .all(|&i| text.get(i).is_some_and(|c| c.is_alphanumeric())),
            _ => false,
        };
        if is_markup && !in_code && !is_delimiter {
            word.push('\\');
        }
        word.push(character);
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

/// Makes all white space a plain space, and spells out control and direction characters.
fn visible(text: &str) -> Vec<char> {
    let mut out = Vec::with_capacity(text.len());
    for character in text.chars() {
        let turns_text = matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_whitespace() {
            out.push(' ');
        } else if character.is_control() || turns_text {
            out.extend(character.escape_unicode());
        } else {
            out.push(character);
        }
    }
    out
}

impl ToTokens for Docs {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let lines = &self.0;
        tokens.extend(quote! { #(#[doc = #lines])* });
    }
}
