//! Refuses scripts that the server would accept, and then not do as they say.

use anyhow::{Result, bail};

const VERBS: &str = "ALLOCATE CREATE DEFINE DENY DESCRIBE DROP ERASE EXPLAIN GET GRANT INSPECT ISSUE OPEN PAUSE \
    REBUILD RENAME RESUME REVOKE SEEK SET SHOW";
/// What follows a verb where it begins a statement, and is not a name or an option.
const OBJECTS: &str = "ACCESS API DOMAIN DOMAINS FEED FEEDS GRANTS HISTORY INDEX INDEXES LEGAL MANAGE PIPE PLACEMENT \
    PIPES READ READER READERS ROLE ROLES SCHEMA SCHEMAS SPACE SPACES STATESTORE STATESTORES \
    SUBSCRIPTION SUBSCRIPTIONS UNIQUE WRITE WRITER WRITERS";

#[derive(Default)]
struct Token {
    text: String,
    line: usize,
    is_quoted: bool,
}

impl Token {
    fn is(&self, keyword: &str) -> bool {
        self.text.eq_ignore_ascii_case(keyword)
    }

    fn is_bare(&self, keywords: &str) -> bool {
        !self.is_quoted && keywords.split_whitespace().any(|keyword| self.is(keyword))
    }
}

fn statements(script: &str) -> Vec<Vec<Token>> {
    let (mut statements, mut tokens, mut token) = (Vec::new(), Vec::new(), Token::default());
    let (mut line, mut in_quotes) = (1, false);
    for character in script.chars().chain([';']) {
        if character == '\'' {
            (in_quotes, token.is_quoted) = (!in_quotes, true);
        } else if in_quotes || !(character.is_whitespace() || ",=;".contains(character)) {
            token.text.push(character);
            token.line = line;
        } else {
            tokens.extend(Some(std::mem::take(&mut token)).filter(|token| !token.text.is_empty()));
            if character == ';' {
                statements.push(std::mem::take(&mut tokens));
            }
        }
        line += usize::from(character == '\n');
    }
    statements
}

pub fn check(script: &str) -> Result<()> {
    for tokens in statements(script) {
        // The server ignores what follows a whole statement, and so would drop the next one.
        for (index, [verb, object]) in tokens.array_windows().enumerate().skip(1) {
            let is_revoke_deny = index == 1 && tokens[0].is("REVOKE");
            if verb.is_bare(VERBS) && object.is_bare(OBJECTS) && !is_revoke_deny {
                bail!(
                    "line {}: a semicolon is missing before `{} {}`, so nothing was run (if `{}` is a name, put it in quotes)",
                    verb.line,
                    verb.text,
                    object.text,
                    verb.text
                );
            }
        }
        let start = match &tokens[..] {
            [verb, kind, _, _, start, ..] if verb.is("SEEK") && kind.is("READER") => start,
            [verb, kind, _, _, _, _, _, start, ..] if verb.is("CREATE") && kind.is("READER") => {
                start
            }
            _ => continue,
        };
        let effect = match start {
            start if start.is("NOW") => "would replay the whole Feed",
            start if start.is("TIMESTAMP") => {
                "would look among the Feed's first 10,000 records only"
            }
            _ => continue,
        };
        bail!(
            "line {}: for a Reader at {} the server {effect}, so nothing was run; move it with `ww seek {} now`, or to a time",
            start.line,
            start.text,
            tokens[2].text
        );
    }
    Ok(())
}
