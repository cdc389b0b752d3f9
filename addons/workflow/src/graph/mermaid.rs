//! Draws a workflow as a Mermaid flowchart.

use std::fmt::{self, Write};
use std::time::Duration;

use super::{Op, OpIndex, StepKind, Workflow};

pub(super) struct Diagram<'a> {
    pub workflow: &'a Workflow,
    /// Where an instance stands.
    pub marked: &'a [OpIndex],
}

impl fmt::Display for Diagram<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "flowchart TD")?;
        writeln!(
            f,
            "    start([\"{}\"]) --> n{}",
            Text(self.workflow.name()),
            self.workflow.entry()
        )?;
        for (at, op) in self.workflow.0.ops.iter().enumerate().rev() {
            let mark = if self.marked.contains(&at) {
                ":::here"
            } else {
                ""
            };
            writeln!(f, "    n{at}{}{mark}", shape(op))?;
            if let Some(to) = op.compensation() {
                writeln!(f, "    n{at} -.->|compensate| n{to}")?;
            }
            for (label, to) in edges(op) {
                match label.as_str() {
                    "" => writeln!(f, "    n{at} --> n{to}")?,
                    label => writeln!(f, "    n{at} -->|{label}| n{to}")?,
                }
            }
        }
        if !self.marked.is_empty() {
            writeln!(f, "    classDef here fill:#fd6,color:#000,stroke-width:4px")?;
        }
        Ok(())
    }
}

fn shape(op: &Op) -> String {
    match op {
        Op::Task { step, .. } | Op::Compensation(step) => match step.kind {
            StepKind::Step => format!("[\"{}\"]", Text(&step.name)),
            StepKind::Effect => format!("[/\"{}\"/]", Text(&step.name)),
            StepKind::Predicate => format!("{{\"{}\"}}", Text(&step.name)),
        },
        Op::Try { .. } => "((try))".into(),
        Op::SleepUntil { key, .. } => format!("(\"sleep until {}\")", Text(key)),
        Op::Fork { .. } => "((fork))".into(),
        Op::ForEach { list, item, .. } => format!(
            "{{{{\"for each {}\"}}}}",
            Text(&format!("{item} in {list}"))
        ),
        Op::Child { workflow, .. } => format!("[[\"{}\"]]", Text(workflow)),
        Op::Sleep { duration, .. } => format!("(\"sleep {:?}\")", Duration::from_millis(*duration)),
        Op::Signal { name, .. } => format!(">\"await {}\"]", Text(name)),
        Op::Join { .. } => "((join))".into(),
        Op::Gated(name) => format!("([\"{}\"])", Text(&format!("gated {name}"))),
        Op::End => "([completed])".into(),
    }
}

fn edges(op: &Op) -> Vec<(String, OpIndex)> {
    match op {
        Op::Task {
            next,
            otherwise: Some(otherwise),
            ..
        } => {
            vec![("yes".into(), *next), ("no".into(), *otherwise)]
        }
        Op::Signal {
            timeout: Some(timeout),
            escalation: Some(escalation),
            next,
            ..
        } => {
            let late = format!("after {:?}", Duration::from_millis(*timeout));
            vec![(String::new(), *next), (late, *escalation)]
        }
        Op::Fork { branches, .. } => branches.iter().map(|to| (String::new(), *to)).collect(),
        Op::Try {
            body,
            catch,
            finally,
            ..
        } => {
            let parts = [("", Some(*body)), ("catch", *catch), ("finally", *finally)];
            parts
                .into_iter()
                .filter_map(|(label, to)| Some((label.into(), to?)))
                .collect()
        }
        Op::ForEach { body: next, .. }
        | Op::SleepUntil { next, .. }
        | Op::Task { next, .. }
        | Op::Child { next, .. }
        | Op::Sleep { next, .. }
        | Op::Signal { next, .. }
        | Op::Join { next } => vec![(String::new(), *next)],
        Op::Compensation(_) | Op::Gated(_) | Op::End => Vec::new(),
    }
}

/// A user's text, with entity codes for all that Mermaid, Markdown or HTML could act on.
struct Text<'a>(&'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (offset, character) in self.0.char_indices() {
            let before = &self.0[..offset];
            let is_plain = match character {
                '-' | '_' => before.ends_with(char::is_alphanumeric),
                // Mermaid takes any line with `direction TB` in it for that statement.
                ' ' => !before.ends_with("direction"),
                other => other.is_alphanumeric(),
            };
            if is_plain {
                f.write_char(character)?;
            } else {
                write!(f, "#{};", u32::from(character))?;
            }
        }
        Ok(())
    }
}
