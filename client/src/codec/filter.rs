//! Key patterns.
//!
//! The server has no key filter, so matching happens here. A stored key is taken
//! back through the chain's transforms and compared in the user's own terms,
//! which is exact whatever the transforms are and in whatever order.

use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::{Codec, CodecError, Transform};

/// The way from a stored key to the text that patterns are written against.
/// See [`Codec::key_text`].
#[derive(Clone)]
pub struct KeyText {
    /// In the order of encoding.
    transforms: Vec<Arc<dyn Transform>>,
}

impl KeyText {
    /// The stored bytes are the text.
    pub const fn plain() -> Self {
        Self {
            transforms: Vec::new(),
        }
    }

    pub(super) fn is_plain(&self) -> bool {
        self.transforms.is_empty()
    }

    pub(super) fn under(mut self, transform: Arc<dyn Transform>) -> Self {
        self.transforms.push(transform);
        self
    }

    fn separator(&self) -> u8 {
        let named = self.transforms.iter().find_map(|step| step.separator());
        named.unwrap_or(b'.')
    }

    fn decode(&self, key: &[u8]) -> Result<Bytes, CodecError> {
        let mut steps = self.transforms.iter().rev();
        steps.try_fold(Bytes::copy_from_slice(key), |key, step| step.decode(key))
    }
}

impl fmt::Debug for KeyText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyText")
            .field("transforms", &self.transforms.len())
            .finish()
    }
}

/// A pattern over keys, written as the keys are before any transform.
///
/// Tokens are separated by `.`, or by `/` under [`Path`](super::Path). `*`
/// stands for any one token, and a final `>` for one or more. `\*` and `\>` are
/// those characters themselves.
#[derive(Debug, Clone)]
pub struct KeyFilter {
    text: KeyText,
    separator: u8,
    tokens: Vec<Token>,
}

#[derive(Debug, Clone, PartialEq)]
enum Token {
    Literal(Vec<u8>),
    One,
    Rest,
}

impl KeyFilter {
    /// Prepares `pattern` for the keys that `codec` writes.
    ///
    /// Fails if the pattern is malformed, or if the codec's keys are not text
    /// and so cannot carry wildcards. `>` alone suits every codec.
    pub fn new<K: 'static>(pattern: &str, codec: &dyn Codec<K>) -> Result<Self, CodecError> {
        let refuse = |why: &str| CodecError::new(format!("key pattern `{pattern}`: {why}"));
        let text = match pattern {
            "" => return Err(refuse("it is empty; `>` matches every key")),
            ">" => KeyText::plain(),
            _ => codec.key_text().ok_or_else(|| {
                refuse(&format!(
                    "this codec does not write `{}` keys as text, so it cannot carry wildcards; \
                     use `>` and filter the decoded keys",
                    type_name::<K>()
                ))
            })?,
        };
        let separator = text.separator();
        let tokens = split(pattern.as_bytes(), separator)
            .map(Token::parse)
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| {
                refuse(&format!(
                    "a wildcard must be a whole token, and tokens are separated by `{}`; \
                     write `\\*` or `\\>` for the character itself",
                    separator.escape_ascii()
                ))
            })?;
        if tokens.iter().rev().skip(1).any(|t| *t == Token::Rest) {
            return Err(refuse("`>` must be the last token"));
        }
        Ok(Self {
            text,
            separator,
            tokens,
        })
    }

    /// Whether a key, as it is stored, matches.
    ///
    /// A key that the chain's transforms cannot have written matches only `>`.
    pub fn matches(&self, encoded_key: &[u8]) -> bool {
        if self.text.is_plain() {
            return self.matches_text(encoded_key);
        }
        let text = self.text.decode(encoded_key);
        text.is_ok_and(|text| self.matches_text(&text))
    }

    fn matches_text(&self, key: &[u8]) -> bool {
        let mut found = split(key, self.separator);
        for wanted in &self.tokens {
            match (wanted, found.next()) {
                (Token::Rest, Some(_)) => return true,
                (Token::One, Some(_)) => {}
                (Token::Literal(literal), Some(token)) if literal == token => {}
                _ => return false,
            }
        }
        found.next().is_none()
    }
}

fn split(key: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    // The path `/` is the root alone, not the root and an empty name below it.
    let is_root = separator == b'/' && key == b"/";
    let key = if is_root { &[] } else { key };
    key.split(move |byte| *byte == separator)
}

impl Token {
    /// `None` if a wildcard is only part of the token.
    fn parse(mut token: &[u8]) -> Option<Self> {
        match token {
            b"*" => return Some(Self::One),
            b">" => return Some(Self::Rest),
            _ => {}
        }
        let mut literal = Vec::new();
        loop {
            match token {
                [] => return Some(Self::Literal(literal)),
                [b'*' | b'>', ..] => return None,
                [b'\\', byte @ (b'*' | b'>'), rest @ ..] | [byte, rest @ ..] => {
                    literal.push(*byte);
                    token = rest;
                }
            }
        }
    }
}
