//! Lays tokens out as readable source.
//!
//! Parsing the tokens for a general formatter takes several times as long as generating them. This
//! knows only the Rust that we emit, in which `<` and `>` always enclose generics and `|` always
//! encloses a closure's parameters.

use std::fmt::Write;

use proc_macro2::{Delimiter, Group, Spacing, TokenStream, TokenTree};

const WIDTH: usize = 100;
const INDENT: &str = "    ";

/// What separates the last token from the next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gap {
    None,
    /// A space, unless the next token attaches to this one, as `(` or `.` do.
    Loose,
    Space,
    /// A new line, unless the next token is punctuation that goes on from a block.
    AfterBlock,
    Line,
}

/// Appends `items` to `out`, starting a new line at the given depth of indentation.
pub(super) fn write(out: &mut String, items: TokenStream, depth: usize) {
    Layout {
        out,
        depth,
        gap: Gap::Line,
    }
    .tokens(items, None);
}

struct Layout<'a> {
    out: &'a mut String,
    depth: usize,
    gap: Gap,
}

impl Layout<'_> {
    /// Writes a block's content, or, given `commas` to note their offsets in, a list's.
    fn tokens(&mut self, tokens: TokenStream, mut commas: Option<&mut Vec<usize>>) {
        let (mut generics, mut in_closure) = (0_usize, false);
        let mut symbol = String::new();
        let mut tokens = tokens.into_iter();
        while let Some(token) = tokens.next() {
            let punct = match token {
                TokenTree::Punct(punct) => punct,
                TokenTree::Group(group) => {
                    self.group(group, commas.is_none());
                    continue;
                }
                word => {
                    self.put(word, false, Gap::Loose);
                    continue;
                }
            };
            symbol.push(punct.as_char());
            if punct.spacing() == Spacing::Joint && symbol != "'" {
                continue;
            }
            match (symbol.as_str(), &mut commas) {
                ("#", _) => tokens
                    .next()
                    .into_iter()
                    .for_each(|content| self.attribute(&content)),
                (",", _) if generics > 0 => self.put(',', true, Gap::Space),
                (",", Some(commas)) => {
                    self.put(',', true, Gap::Space);
                    commas.push(self.out.len());
                }
                ("," | ";", _) => self.put(&symbol, true, Gap::Line),
                (":", _) => self.put(':', true, Gap::Space),
                ("." | "::", _) => self.put(&symbol, true, Gap::None),
                ("?", _) => self.put('?', true, Gap::Loose),
                ("&" | "'" | "-", _) => self.put(&symbol, false, Gap::None),
                ("<", _) => {
                    generics += 1;
                    self.put('<', true, Gap::None);
                }
                (">" | ">>", _) => {
                    generics = generics.saturating_sub(symbol.len());
                    self.put(&symbol, true, Gap::Loose);
                }
                ("|", _) => {
                    in_closure = !in_closure;
                    self.put(
                        '|',
                        !in_closure,
                        if in_closure { Gap::None } else { Gap::Space },
                    );
                }
                _ => self.put(&symbol, false, Gap::Space),
            }
            symbol.clear();
        }
    }

    fn put(&mut self, text: impl std::fmt::Display, attaches: bool, then: Gap) {
        match (self.gap, attaches) {
            (Gap::None, _) | (Gap::Loose | Gap::AfterBlock, true) => {}
            (Gap::Loose | Gap::Space, _) => self.out.push(' '),
            (Gap::AfterBlock | Gap::Line, _) => self.new_line(self.depth),
        }
        // Writing to a `String` cannot fail.
        let _ = write!(self.out, "{text}");
        self.gap = then;
    }

    fn new_line(&mut self, depth: usize) {
        self.out.push('\n');
        (0..depth).for_each(|_| self.out.push_str(INDENT));
    }

    fn attribute(&mut self, content: &TokenTree) {
        let TokenTree::Group(content) = content else {
            return;
        };
        if let Some(TokenTree::Literal(literal)) = content.stream().into_iter().nth(2)
            && let syn::Lit::Str(doc) = syn::Lit::new(literal)
        {
            return self.put(format_args!("///{}", doc.value()), false, Gap::Line);
        }
        self.put('#', false, Gap::None);
        self.group(content.clone(), false);
        self.gap = Gap::Line;
    }

    fn group(&mut self, group: Group, may_break: bool) {
        let (delimiter, content) = (group.delimiter(), group.stream());
        // With the group gone, its tokens are moved instead of copied.
        drop(group);
        let (open, close) = match delimiter {
            Delimiter::Brace if content.is_empty() => {
                return self.put("{}", false, Gap::AfterBlock);
            }
            Delimiter::Brace => {
                self.put('{', false, Gap::Line);
                self.depth += 1;
                self.tokens(content, None);
                self.depth -= 1;
                self.gap = Gap::Line;
                return self.put('}', false, Gap::AfterBlock);
            }
            Delimiter::Bracket => ('[', ']'),
            Delimiter::Parenthesis | Delimiter::None => ('(', ')'),
        };
        self.put(open, true, Gap::None);
        let (start, mut commas) = (self.out.len(), Vec::new());
        self.tokens(content, Some(&mut commas));
        let line = || self.out[..start].rfind('\n').map_or(0, |at| at + 1);
        if may_break && !commas.is_empty() && self.out.len() - line() > WIDTH {
            self.break_list(start, commas);
        }
        self.out.push(close);
        self.gap = Gap::Loose;
    }

    /// Gives a line to each item of the list that was just written from `start`.
    fn break_list(&mut self, start: usize, commas: Vec<usize>) {
        let list = self.out.split_off(start);
        let mut from = 0;
        for end in commas
            .into_iter()
            .map(|comma| comma - start)
            .chain([list.len()])
        {
            let item = list[from..end].trim_start().trim_end_matches(',');
            if !item.is_empty() {
                self.new_line(self.depth + 1);
                self.out
                    .push_str(&item.replace('\n', &format!("\n{INDENT}")));
                self.out.push(',');
            }
            from = end;
        }
        self.new_line(self.depth);
    }
}
