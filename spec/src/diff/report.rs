//! Writes a diff for a person, a program, a pull request or GitHub's annotations.

use serde_json::{Value, json};

use super::{Compiles, Diff, Direction, Finding, Level, Works};
use crate::Place;
use crate::markdown::{code, visible};
use crate::types::words;

/// The version of the JSON report. It rises when a key is removed or changes its meaning.
const JSON_FORMAT: u64 = 1;

words! {
    /// The forms of a report.
    Format {
        /// For a terminal.
        Text = "text",
        /// For a program.
        Json = "json",
        /// For the description of a pull request.
        Markdown = "markdown",
        /// Workflow commands, which GitHub Actions shows as annotations.
        Github = "github",
    }
}

impl Diff {
    /// The whole report, ending in a newline. Whatever comes from a contract stays plain text in it.
    pub fn report(&self, format: Format) -> String {
        match format {
            Format::Text => self.all().map(text).collect::<String>() + &self.summary() + "\n",
            Format::Json => format!("{:#}\n", self.json()),
            Format::Markdown => self.markdown(),
            Format::Github => {
                self.all().map(annotation).collect::<String>() + &self.summary() + "\n"
            }
        }
    }

    /// One line with the counts and the version bump.
    pub fn summary(&self) -> String {
        let [breaking, review, compatible] =
            [Level::Break, Level::Review, Level::Compatible].map(|level| self.count(level));
        let counts = match (self.findings.len(), self.notes.len()) {
            (0, 0) => return "No changes.".into(),
            (0, _) => "No changes of substance".into(),
            _ => format!("{breaking} breaking, {review} to review, {compatible} compatible"),
        };
        let counts = match self.all().filter(|found| found.accepted.is_some()).count() {
            0 => counts,
            accepted => format!("{counts}; {accepted} accepted"),
        };
        format!("{counts}. Version bump: {}.", self.bump())
    }

    fn json(&self) -> Value {
        json!({
            "format": JSON_FORMAT,
            "breaking": self.breaks(),
            "bump": self.bump().as_str(),
            "findings": Value::from_iter(self.findings.iter().map(object)),
            "notes": Value::from_iter(self.notes.iter().map(object)),
        })
    }

    fn markdown(&self) -> String {
        let mut page = format!("## Contract changes\n\n{}\n", self.summary());
        let mut section = None;
        for finding in self.all() {
            let level = finding.level();
            if section.replace(level) != Some(level) {
                page += match level {
                    Level::Break => "\n### Breaking\n\n",
                    Level::Review => "\n### To review\n\n",
                    Level::Compatible => "\n### Compatible\n\n",
                    Level::Note => "\n### Wording and order\n\n",
                };
            }
            page += &format!(
                "- {} ({})\n",
                headline(finding, code),
                code(finding.rule.id)
            );
            for line in position(finding, code)
                .into_iter()
                .chain(details(finding, code))
            {
                page += &format!("  - {line}\n");
            }
        }
        page
    }
}

/// Makes a contract's text safe to put in a line of the report.
type Quote = fn(&str) -> String;

fn headline(finding: &Finding, quote: Quote) -> String {
    format!("{}: {}", quote(&finding.subject), finding.rule.summary)
}

fn position(finding: &Finding, quote: Quote) -> Option<String> {
    let direction = match finding.direction {
        Direction::Request => ", in requests",
        Direction::Response => ", in responses",
        Direction::Both => ", in requests and responses",
        Direction::None => "",
    };
    Some(format!(
        "at: {}{direction}",
        quote(&finding.place()?.to_string())
    ))
}

fn details(finding: &Finding, quote: Quote) -> Vec<String> {
    let values = [("was", &finding.before), ("now", &finding.after)].into_iter();
    let mut lines = Vec::from_iter(
        values.filter_map(|(label, value)| Some(format!("{label}: {}", quote(value.as_ref()?)))),
    );
    lines.extend(
        finding
            .accepted
            .iter()
            .map(|why| format!("accepted: {}", quote(why))),
    );
    let level = finding.level();
    if level == Level::Note {
        return lines;
    }
    // An operation's own findings name it in their subject.
    let is_own = |id: &str| {
        finding
            .subject
            .strip_prefix(id)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
    };
    if !finding.operations.iter().all(|id| is_own(id)) {
        let ids = Vec::from_iter(finding.operations.iter().map(|id| quote(id)));
        let more = if finding.more_operations {
            " and more"
        } else {
            ""
        };
        lines.push(format!("reaches: {}{more}", ids.join(", ")));
    }
    let works = match finding.works {
        Works::Yes => "works against a new server",
        Works::Review => "needs review against a new server",
        Works::No => "breaks against a new server",
    };
    let compiles = match finding.compiles {
        Compiles::Yes => "compiles once regenerated",
        Compiles::UnlessConstructed => {
            "compiles once regenerated, unless it constructs this type itself"
        }
        Compiles::No => "does not compile once regenerated",
    };
    lines.push(format!("old program: {works}; {compiles}"));
    if !finding.old_servers.is_empty() {
        lines.push(format!("old servers: {}", finding.old_servers.join(" ")));
    }
    if level != Level::Compatible {
        lines.push(format!("advice: {}", finding.rule.advice));
    }
    lines
}

fn text(finding: &Finding) -> String {
    let mut text = format!(
        "{}[{}] {}\n",
        finding.level(),
        finding.rule.id,
        headline(finding, visible)
    );
    for line in position(finding, visible)
        .into_iter()
        .chain(details(finding, visible))
    {
        text += &format!("  {line}\n");
    }
    text + "\n"
}

fn annotation(finding: &Finding) -> String {
    let data = |text: &str| {
        text.replace('%', "%25")
            .replace('\r', "%0D")
            .replace('\n', "%0A")
    };
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let command = match finding.level() {
        _ if finding.accepted.is_some() => "notice",
        Level::Break => "error",
        Level::Review => "warning",
        Level::Compatible | Level::Note => "notice",
    };
    let at = finding.place().map(|place| {
        format!(
            "file={},line={},col={},",
            property(&place.file),
            place.line,
            place.column
        )
    });
    let mut lines = vec![headline(finding, visible)];
    lines.extend(position(finding, visible));
    lines.extend(details(finding, visible));
    let (at, title) = (at.unwrap_or_default(), finding.rule.id);
    format!(
        "::{command} {at}title={title}::{}\n",
        data(&lines.join("\n"))
    )
}

fn object(finding: &Finding) -> Value {
    let place = |place: &Option<Place>| {
        (place.as_ref())
            .map(|place| json!({"file": *place.file, "line": place.line, "column": place.column}))
    };
    json!({
        "rule": finding.rule.id,
        "level": finding.level().as_str(),
        "subject": finding.subject,
        "summary": finding.rule.summary,
        "old_place": place(&finding.old_place),
        "new_place": place(&finding.new_place),
        "before": finding.before,
        "after": finding.after,
        "direction": finding.direction.as_str(),
        "works": finding.works.as_str(),
        "compiles": finding.compiles.as_str(),
        "old_servers": finding.old_servers,
        "operations": Value::from_iter(finding.operations.iter().map(|id| &**id)),
        "more_operations": finding.more_operations,
        "advice": finding.rule.advice,
        "accepted": finding.accepted,
    })
}
