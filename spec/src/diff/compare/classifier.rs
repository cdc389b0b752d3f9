//! Compares what two classifiers make of the same replies.
//!
//! The first rule that matches wins. So if any reply is classed differently, then so is the least
//! reply that matches both of its winners, and it is enough to try that one for each pair of rules.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::{Change, Comparer, Direction, Scope, Site};
use crate::model::{Contract, ErrorClass, ErrorDef, IndexMap, Rule};

/// The most times that one diff tries a rule on an operation or a reply.
const MAX_TRIES: usize = 20_000_000;

/// How many of its operations a finding spells out.
const MAX_SHOWN: usize = 5;

/// A rule that applies to some operation and status, and the error that it gives.
#[derive(Clone, Copy)]
struct Entry<'a> {
    error: &'a ErrorDef,
    rule: &'a Rule,
}

/// A reply that has what one or two rules ask for, and nothing more.
#[derive(Clone, Copy)]
struct Reply<'a> {
    status: u16,
    rules: [Option<&'a Rule>; 2],
}

/// What a client makes of an error.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Final,
    Retry,
    MaybeApplied,
}

/// One side's rules for one operation and status, in order.
type Table<'a> = Vec<Entry<'a>>;

impl<'a> Comparer<'a> {
    fn too_many_rules(&mut self, whole: &Site) {
        let why = "there are so many rules that not every reply was compared";
        self.found(&whole.named("errors"), Change::ReplyReclassified)
            .after(why);
    }

    pub(super) fn classifiers(&mut self, whole: &Site) {
        let entries = [self.old, self.new].map(entries);
        let known = entries.each_ref().map(|side| Vocabulary::of(side));
        // Operations that the same rules apply to are compared once.
        let mut groups: IndexMap<[Vec<usize>; 2], Vec<_>> = IndexMap::new();
        let indexes = entries.each_ref().map(|side| ByOperation::of(side));
        let mut tries = 0;
        for (ids, scope) in std::mem::take(&mut self.kept_operations) {
            let applying = [0, 1].map(|side| indexes[side].applying(ids[side]));
            tries += applying[0].len() + applying[1].len();
            if tries > MAX_TRIES {
                return self.too_many_rules(whole);
            }
            groups.entry(applying).or_default().push((ids[1], scope));
        }

        let mut cases: IndexMap<_, Case<'a>> = IndexMap::new();
        for (applying, operations) in groups {
            let mut by_status: BTreeMap<u16, [Table<'a>; 2]> = BTreeMap::new();
            for side in 0..2 {
                for entry in applying[side].iter().map(|&index| entries[side][index]) {
                    for status in &entry.rule.statuses {
                        by_status.entry(*status).or_default()[side].push(entry);
                    }
                }
            }
            for (status, tables) in by_status {
                let (mut reached, mut pairs_of_names) = (HashSet::new(), HashSet::new());
                for reply in replies(status, &tables) {
                    tries += tables[0].len() + tables[1].len();
                    if tries > MAX_TRIES {
                        return self.too_many_rules(whole);
                    }
                    let winners = tables.each_ref().map(|table| {
                        table
                            .iter()
                            .copied()
                            .find(|entry| reply.matches(entry.rule))
                    });
                    let Some(change) = judge(reply, winners, &tables[1], &known) else {
                        continue;
                    };
                    let names = winners.map(|winner| Some(winner?.error.name.as_str()));
                    // A reply that combines two rules is shown only where no simpler one is.
                    if !pairs_of_names.insert((change, names)) && reply.rules[1].is_some() {
                        continue;
                    }
                    let readings = winners.map(|winner| reply.describe(winner));
                    if reached.insert(readings.clone()) {
                        tries += operations.len();
                        let case = cases.entry(readings).or_insert(Case {
                            change,
                            winners,
                            operations: Vec::new(),
                        });
                        case.operations.extend_from_slice(&operations);
                    }
                }
            }
        }
        for (readings, case) in cases {
            self.report_case(whole, readings, case);
        }
    }

    fn report_case(&mut self, whole: &Site, [before, after]: [String; 2], case: Case<'a>) {
        let Case {
            change,
            winners: [old, new],
            mut operations,
        } = case;
        let name = new.or(old).map_or("", |winner| &winner.error.name);
        let [old, new] = [old, new].map(|winner| Some(&winner?.rule.place));
        let site = self.part(
            &whole.named(format!("errors.{name}")).at(old, new),
            Direction::Response,
        );
        operations.sort_by_key(|(id, _)| *id);
        for (_, holder) in &operations {
            self.out.graph.hold(*holder, site.scope);
        }
        // With its operations in it, accepting this finding does not accept a wider one.
        let mut ids =
            Vec::from_iter(operations.iter().take(MAX_SHOWN).map(|(id, _)| *id)).join(", ");
        if operations.len() > MAX_SHOWN {
            ids += &format!(" and {} more", operations.len() - MAX_SHOWN);
        }
        self.found(&site, change)
            .before(before)
            .after(format!("{after} on {ids}"));
    }
}

/// A reply that is classed differently, and the operations on which it is.
struct Case<'a> {
    change: Change,
    winners: [Option<Entry<'a>>; 2],
    operations: Vec<(&'a str, Scope)>,
}

fn entries(contract: &Contract) -> Vec<Entry<'_>> {
    let errors = contract.errors.values();
    errors
        .flat_map(|error| error.rules.iter().map(move |rule| Entry { error, rule }))
        .collect()
}

/// The indexes of one side's rules, by their operation patterns.
struct ByOperation<'a>(HashMap<&'a str, Vec<usize>>);

impl<'a> ByOperation<'a> {
    fn of(entries: &[Entry<'a>]) -> Self {
        let mut patterns: HashMap<_, Vec<_>> = HashMap::new();
        for (index, Entry { rule, .. }) in entries.iter().enumerate() {
            let listed = rule.operations.iter().map(|pattern| pattern.text.as_str());
            for pattern in listed.chain(rule.operations.is_empty().then_some("*")) {
                patterns.entry(pattern).or_default().push(index);
            }
        }
        Self(patterns)
    }

    fn applying(&self, id: &str) -> Vec<usize> {
        let ends = id.char_indices().map(|(end, _)| end).chain([id.len()]);
        let patterns = ends
            .map(|end| format!("{}*", &id[..end]))
            .chain([id.to_owned()]);
        let indexes = patterns
            .filter_map(|pattern| self.0.get(pattern.as_str()))
            .flatten();
        let mut indexes = Vec::from_iter(indexes.copied());
        indexes.sort();
        indexes.dedup();
        indexes
    }
}

/// The replies worth trying. One that is classed differently is won, on one side at least, by a rule
/// between the start and the end that the two tables share.
fn replies<'a, 't>(
    status: u16,
    [old, new]: &'t [Table<'a>; 2],
) -> impl Iterator<Item = Reply<'a>> + 't {
    let same = |(a, b): &(&Entry<'_>, &Entry<'_>)| {
        (&a.error.name, &a.rule.code, &a.rule.text, &a.rule.ascending)
            == (&b.error.name, &b.rule.code, &b.rule.text, &b.rule.ascending)
    };
    let start = old.iter().zip(new).take_while(same).count();
    let end = old[start..]
        .iter()
        .rev()
        .zip(new[start..].iter().rev())
        .take_while(same)
        .count();
    let changed = [(old, new), (new, old)]
        .into_iter()
        .flat_map(move |(own, other)| {
            own[start..own.len() - end]
                .iter()
                .map(move |entry| (entry.rule, other))
        });
    let alone = changed.clone().map(|(rule, _)| [Some(rule), None]);
    let paired = changed.flat_map(|(rule, other)| {
        other
            .iter()
            .map(move |entry| [Some(rule), Some(entry.rule)])
    });
    alone
        .chain(paired)
        .map(move |rules| Reply { status, rules })
}

impl<'a> Reply<'a> {
    fn parts(self) -> impl Iterator<Item = &'a Rule> {
        self.rules.into_iter().flatten()
    }

    fn code(self) -> Option<&'a String> {
        self.parts().find_map(|rule| rule.code.as_ref())
    }

    fn matches(self, rule: &Rule) -> bool {
        let has = |fragment: &String| {
            self.parts()
                .flat_map(|own| &own.text)
                .any(|text| text.contains(fragment))
        };
        (rule.code.is_none() || rule.code.as_ref() == self.code())
            && rule.text.as_ref().is_none_or(has)
            && (rule.ascending.is_empty()
                || self.parts().any(|own| own.ascending == rule.ascending))
    }

    fn describe(self, winner: Option<Entry<'_>>) -> String {
        let mut words = vec![self.status.to_string()];
        words.extend(self.code().map(|code| format!("code {code:?}")));
        let texts = BTreeSet::from_iter(self.parts().flat_map(|rule| &rule.text));
        words.extend(texts.into_iter().map(|text| format!("text {text:?}")));
        let name = winner.map_or("unnamed", |winner| &winner.error.name);
        format!("{} is {name} ({})", words.join(" "), self.class(winner))
    }

    fn class(self, winner: Option<Entry<'_>>) -> ErrorClass {
        match (winner, self.status) {
            (Some(winner), _) => winner.error.class,
            (None, 500..) => ErrorClass::Ambiguous,
            (None, _) => ErrorClass::Refused,
        }
    }

    fn outcome(self, winner: Option<Entry<'_>>) -> Outcome {
        match self.class(winner) {
            ErrorClass::Ambiguous => Outcome::MaybeApplied,
            ErrorClass::Contended | ErrorClass::Unavailable => Outcome::Retry,
            _ => Outcome::Final,
        }
    }
}

/// The codes, texts and numbers that one side's rules mention.
struct Vocabulary<'a> {
    codes: HashSet<&'a String>,
    texts: HashSet<&'a String>,
    numbers: HashSet<&'a [String]>,
}

impl<'a> Vocabulary<'a> {
    fn of(entries: &[Entry<'a>]) -> Self {
        let rules = || entries.iter().map(|entry| entry.rule);
        Self {
            codes: rules().flat_map(|rule| &rule.code).collect(),
            texts: rules().flat_map(|rule| &rule.text).collect(),
            numbers: rules().map(|rule| &rule.ascending[..]).collect(),
        }
    }

    fn describes(&self, reply: Reply<'_>) -> bool {
        reply.parts().all(|rule| {
            rule.code.iter().all(|code| self.codes.contains(code))
                && rule.text.iter().all(|text| self.texts.contains(text))
                && (rule.ascending.is_empty() || self.numbers.contains(&rule.ascending[..]))
        })
    }
}

fn judge(
    reply: Reply<'_>,
    [old, new]: [Option<Entry<'_>>; 2],
    new_table: &Table<'_>,
    known: &[Vocabulary<'_>; 2],
) -> Option<Change> {
    // One error whose class changed is reported as that.
    if old.map(|old| &old.error.name) == new.map(|new| &new.error.name) {
        return None;
    }
    let is_new = !known[0].describes(reply);
    // Only a new server may give a new code. A new fragment may well be in today's texts.
    let has_new_code = reply
        .code()
        .is_some_and(|code| !known[0].codes.contains(code));
    let is_dropped = old.is_some_and(|old| {
        !new_table
            .iter()
            .any(|entry| entry.error.name == old.error.name && reply.matches(entry.rule))
    });
    if reply.rules[1].is_some() && (is_new || !known[1].describes(reply)) {
        return None;
    }
    let both_name_it = old.is_some() && new.is_some() && !is_new && !is_dropped;
    let breaks = match (reply.outcome(old), reply.outcome(new)) {
        (before, after) if before == after => return both_name_it.then_some(Change::ReplyRefined),
        (Outcome::MaybeApplied, _) | (Outcome::Final, Outcome::Retry) => !has_new_code,
        (_, Outcome::MaybeApplied) => !is_dropped,
        _ => both_name_it,
    };
    Some(if breaks {
        Change::ReplyReclassified
    } else {
        Change::ReplyRefined
    })
}
