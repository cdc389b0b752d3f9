//! Decides whether a reader's schema takes every value that a writer's allows.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;

use super::shape::{self, ANYTHING, Kind, MAX_STEPS, Shape};
use super::{Finding, bounds, object};

const MAX_DEPTH: usize = 64;
const MAX_FINDINGS: usize = 1000;

pub(crate) fn findings(writer: &Value, reader: &Value) -> Vec<Finding> {
    let mut comparison = Comparison {
        roots: (writer, reader),
        assumed: HashSet::new(),
        assumed_in_order: Vec::new(),
        failed: HashMap::new(),
        depth: 0,
        steps: 0,
    };
    comparison.at("$", &[writer], &[reader])
}

/// The writer's and the reader's schemas for one place, by address.
type Pair = [Vec<*const Value>; 2];

pub(super) struct Comparison<'a> {
    roots: (&'a Value, &'a Value),
    /// Pairs that passed or are being compared. Taking the latter to pass is what
    /// ends the walk through a recursive type.
    assumed: HashSet<Pair>,
    assumed_in_order: Vec<Pair>,
    failed: HashMap<Pair, Vec<Finding>>,
    depth: usize,
    steps: usize,
}

impl<'a> Comparison<'a> {
    /// Compares the place one `step` down, where all of each side's schemas apply.
    pub fn at(&mut self, step: &str, writer: &[&'a Value], reader: &[&'a Value]) -> Vec<Finding> {
        let findings = self.memoized(writer, reader).into_iter();
        findings.map(|finding| finding.under(step)).collect()
    }

    fn memoized(&mut self, writer: &[&'a Value], reader: &[&'a Value]) -> Vec<Finding> {
        let pair = [(self.roots.0, writer), (self.roots.1, reader)].map(|(root, schemas)| {
            let schemas = schemas.iter().map(|schema| shape::target(root, schema));
            schemas.map(std::ptr::from_ref).collect()
        });
        self.steps += 1;
        if self.depth >= MAX_DEPTH || self.steps > MAX_STEPS {
            return vec![too_large()];
        }
        if let Some(findings) = self.failed.get(&pair) {
            self.steps += findings.len();
            return findings.clone();
        }
        if !self.assumed.insert(pair.clone()) {
            return Vec::new();
        }
        let before = self.assumed_in_order.len();
        self.assumed_in_order.push(pair.clone());
        self.depth += 1;
        let mut findings = self.schemas(writer, reader);
        self.depth -= 1;
        if findings.len() > MAX_FINDINGS {
            // Failures come first, so that cutting the list cannot change the verdict.
            findings.sort_by_key(|finding| !finding.is_failure());
            findings.truncate(MAX_FINDINGS);
        }
        if fails(&findings) {
            // Whatever passed since may have rested on this pair.
            for pair in self.assumed_in_order.drain(before..) {
                self.assumed.remove(&pair);
            }
            self.failed.insert(pair, findings.clone());
        }
        findings
    }

    fn schemas(&mut self, writer: &[&'a Value], reader: &[&'a Value]) -> Vec<Finding> {
        let written = shape::shapes(self.roots.0, writer, &mut self.steps);
        let (written, read) = match (
            written,
            shape::shapes(self.roots.1, reader, &mut self.steps),
        ) {
            (Ok(written), Ok(read)) => (written, read),
            (Err(why), _) | (_, Err(why)) => return vec![Finding::undecided(why)],
        };
        let is_union =
            |shapes: &[Shape]| shapes.iter().filter(|s| s.kind != Kind::Null).count() > 1;
        let has_variants = is_union(&written) || is_union(&read);
        let read_kinds = kinds(&read);
        let (written, refused): (Vec<_>, Vec<_>) = written
            .into_iter()
            .partition(|shape| read_kinds.iter().any(|kind| kind.includes(shape.kind)));
        let mut findings = Vec::new();
        if !refused.is_empty() {
            let is_disjoint =
                written.is_empty() && refused.iter().all(|shape| !shape.is_unconstrained);
            let (refused, taken) = (
                describe_kinds(&kinds(&refused)),
                describe_kinds(&read_kinds),
            );
            findings.push(
                Finding::breaks(format!("may be {refused}, but the reader takes {taken}"))
                    .structural_if(is_disjoint),
            );
        }
        let read: Vec<_> = read
            .iter()
            .map(|s| (s, object::variant(self.roots.1, s)))
            .collect();
        for shape in &written {
            let variant = object::variant(self.roots.0, shape).filter(|_| has_variants);
            findings.extend(self.case(shape, variant, &read));
            self.steps += read.len() / 16;
            if self.steps > MAX_STEPS {
                return vec![too_large()];
            }
        }
        findings
    }

    /// One written case is judged by the first case of the reader that takes all of it.
    fn case(
        &mut self,
        written: &Shape<'a>,
        variant: Option<object::Variant<'a>>,
        read: &[(&Shape<'a>, Option<object::Variant<'a>>)],
    ) -> Vec<Finding> {
        let candidates = read.iter().filter(|(shape, other)| {
            shape.kind.includes(written.kind)
                && shape.exact.is_none_or(|value| written.exact == Some(value))
                && variant
                    .zip(*other)
                    .is_none_or(|(ours, theirs)| ours == theirs)
        });
        let mut closest: Option<Vec<Finding>> = None;
        for (shape, _) in candidates {
            let findings = self.shapes(written, shape);
            let is_taken = !findings.iter().any(Finding::fails_to_deserialize);
            if is_taken
                || closest
                    .as_ref()
                    .is_none_or(|best| findings.len() < best.len())
            {
                closest = Some(findings);
            }
            if is_taken {
                break;
            }
        }
        let Some(findings) = closest else {
            return vec![Finding::breaks(match (variant, written.exact) {
                (Some(variant), _) => format!("the reader lacks the variant `{}`", variant.name),
                (None, Some(value)) => format!("the reader lacks the value {value}"),
                (None, None) => format!("may be {} that the reader does not list", written.kind),
            })];
        };
        // An externally tagged variant is a field, and so already in the path.
        let tagged = variant.filter(|variant| variant.tag.is_some());
        let step = tagged
            .map(|variant| format!("({})", variant.name))
            .unwrap_or_default();
        findings
            .into_iter()
            .map(|finding| finding.under(&step))
            .collect()
    }

    fn shapes(&mut self, writer: &Shape<'a>, reader: &Shape<'a>) -> Vec<Finding> {
        self.steps += 1;
        let mut findings = unknown_keywords(writer, reader);
        findings.extend(match writer.kind {
            Kind::Null | Kind::Boolean => Vec::new(),
            Kind::Integer | Kind::Number => bounds::numbers(writer, reader),
            Kind::String => bounds::strings(writer, reader),
            Kind::Array | Kind::Object if writer.exact.is_some() && reader.exact.is_some() => {
                Vec::new()
            }
            Kind::Array => self.arrays(writer, reader),
            Kind::Object => object::compare(self, writer, reader),
        });
        findings
    }

    fn arrays(&mut self, writer: &Shape<'a>, reader: &Shape<'a>) -> Vec<Finding> {
        let mut findings =
            Vec::from_iter(bounds::lengths(writer, reader, ["minItems", "maxItems"]));
        let is_set = |shape: &Shape| shape.all("uniqueItems").any(|unique| unique == true);
        if is_set(reader) && !is_set(writer) {
            findings.push(Finding::alters(
                "items may repeat, but the reader keeps a set",
            ));
        }
        let both = [writer, reader];
        let tuples = both.iter().flat_map(|shape| shape.all("prefixItems"));
        let parts = tuples
            .filter_map(Value::as_array)
            .map(Vec::len)
            .max()
            .unwrap_or(0);
        let limits = both.iter().flat_map(|shape| shape.all("maxItems"));
        let max_items = limits.filter_map(Value::as_u64).min().unwrap_or(u64::MAX);
        // The position after the longest tuple stands for all later ones.
        for position in (0..=parts).take_while(|position| (*position as u64) < max_items) {
            let step = if position < parts {
                format!("[{position}]")
            } else {
                "[]".to_owned()
            };
            findings.extend(self.at(&step, &item(writer, position), &item(reader, position)));
        }
        findings
    }
}

fn kinds(shapes: &[Shape]) -> BTreeSet<Kind> {
    shapes.iter().map(|shape| shape.kind).collect()
}

fn describe_kinds(kinds: &BTreeSet<Kind>) -> String {
    let words = kinds.iter().map(Kind::to_string);
    words
        .reduce(|list, next| format!("{list} or {next}"))
        .unwrap_or_else(|| "nothing".to_owned())
}

fn item<'a>(shape: &Shape<'a>, position: usize) -> Vec<&'a Value> {
    let parts = shape
        .all("prefixItems")
        .filter_map(|parts| parts.get(position));
    let mut schemas: Vec<_> = parts.collect();
    if schemas.is_empty() {
        schemas.extend(shape.all("items").chain([&ANYTHING]));
    }
    schemas
}

/// A keyword without a rule passes only if both sides have it, word for word.
fn unknown_keywords(writer: &Shape, reader: &Shape) -> Vec<Finding> {
    let (written, read) = (writer.unknown_keywords(), reader.unknown_keywords());
    let only_written = written.iter().filter(|keyword| !read.contains(keyword));
    // The same reference may lead to different schemas.
    let refers =
        |name: &str, value: &Value| name.starts_with('$') || value.to_string().contains("\"$");
    let unsure = read
        .iter()
        .filter(|keyword| !written.contains(keyword) || refers(keyword.0, keyword.1));
    let mut findings: Vec<_> = only_written
        .chain(unsure)
        .map(|(name, _)| Finding::undecided(format!("the check has no rule for this `{name}`")))
        .collect();
    findings.dedup();
    findings
}

fn fails(findings: &[Finding]) -> bool {
    findings.iter().any(Finding::is_failure)
}

fn too_large() -> Finding {
    Finding::undecided(shape::TOO_LARGE)
}
