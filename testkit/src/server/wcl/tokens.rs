//! Splitting a script into statements and tokens, and taking the tokens one by one.

use std::mem::take;
use std::str::FromStr;

use super::Result;
use crate::server::catalog::Refusal;

/// Quoting only groups characters, so a token does not remember that it was quoted.
pub(super) fn split(script: &str) -> Result<Vec<Tokens>> {
    let mut statements = Vec::new();
    let mut tokens = Vec::new();
    let mut token = String::new();
    let mut quoted = false;
    let mut characters = script.chars().chain([';']).peekable();
    while let Some(character) = characters.next() {
        if character == '\'' {
            if quoted && characters.next_if_eq(&'\'').is_some() {
                token.push('\'');
            } else {
                quoted = !quoted;
            }
        } else if quoted || !(character.is_whitespace() || ",=;".contains(character)) {
            token.push(character);
        } else {
            tokens.extend((!token.is_empty()).then(|| take(&mut token)));
            tokens.extend(",=".contains(character).then(|| character.to_string()));
            if character == ';' && !tokens.is_empty() {
                statements.push(Tokens {
                    tokens: take(&mut tokens),
                    next: 0,
                });
            }
        }
    }
    if quoted {
        return Err(Refusal::Syntax("unterminated quoted string".into()));
    }
    Ok(statements)
}

/// One statement.
#[derive(Debug)]
pub(super) struct Tokens {
    tokens: Vec<String>,
    next: usize,
}

impl Tokens {
    pub fn at_end(&self) -> bool {
        self.next >= self.tokens.len()
    }

    /// Takes a phrase of keywords if all of it comes next.
    pub fn eat(&mut self, phrase: &str) -> bool {
        let mut next = self.next;
        let found = phrase.split(' ').all(|keyword| {
            next += 1;
            self.tokens
                .get(next - 1)
                .is_some_and(|token| token.eq_ignore_ascii_case(keyword))
        });
        if found {
            self.next = next;
        }
        found
    }

    pub fn expect(&mut self, phrase: &str) -> Result<&mut Self> {
        for keyword in phrase.split(' ') {
            if !self.eat(keyword) {
                return Err(self.expected(keyword));
            }
        }
        Ok(self)
    }

    /// Takes whichever phrase comes next, and gives what it stands for.
    pub fn one_of<T: Copy>(&mut self, what: &str, choices: &[(&str, T)]) -> Result<T> {
        let found = choices.iter().find(|(phrase, _)| self.eat(phrase));
        found
            .map(|choice| choice.1)
            .ok_or_else(|| self.expected(what))
    }

    /// A clause that may be left out.
    pub fn optional<T>(
        &mut self,
        phrase: &str,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.eat(phrase).then(|| parse(self)).transpose()
    }

    /// A last clause that may be left out, where any other token is a mistake.
    pub fn last<T>(
        &mut self,
        phrase: &str,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        (!self.at_end())
            .then(|| parse(self.expect(phrase)?))
            .transpose()
    }

    /// One or more items with commas between them.
    pub fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Takes the next token if `convert` can make something of it.
    pub fn convert<T>(&mut self, what: &str, convert: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let value = self.tokens.get(self.next).and_then(|token| convert(token));
        let value = value.ok_or_else(|| self.expected(what))?;
        self.next += 1;
        Ok(value)
    }

    pub fn word(&mut self) -> Result<String> {
        self.convert("a name or a value", |token| Some(token.to_owned()))
    }

    pub fn number<T: FromStr>(&mut self) -> Result<T> {
        self.convert("an integer", |token| token.parse().ok())
    }

    pub fn positive(&mut self) -> Result<u64> {
        self.convert("a positive integer", |token| {
            token.parse().ok().filter(|n| *n > 0)
        })
    }

    /// A positive duration, in nanoseconds.
    pub fn duration(&mut self) -> Result<i64> {
        self.convert("a positive duration such as 500ms or 5m", |token| {
            let (count, unit) = token.split_at(token.find(|c: char| !c.is_ascii_digit())?);
            let unit_ms = match unit.to_ascii_lowercase().as_str() {
                "ms" => 1,
                "s" => 1_000,
                "m" => 60_000,
                "h" => 3_600_000,
                "d" => 86_400_000,
                _ => return None,
            };
            let count = count.parse::<i64>().ok().filter(|count| *count > 0)?;
            count.checked_mul(unit_ms * 1_000_000)
        })
    }

    /// Passes on what was parsed, if no token is left over.
    pub fn finish<T>(&self, parsed: T) -> Result<T> {
        match self.at_end() {
            true => Ok(parsed),
            false => Err(self.expected("the end of the statement")),
        }
    }

    pub fn expected(&self, what: &str) -> Refusal {
        let position = self.next + 1;
        Refusal::Syntax(match self.tokens.get(self.next) {
            Some(token) => format!("expected {what} at token {position}, found {token}"),
            None => format!("expected {what} at token {position}"),
        })
    }
}
