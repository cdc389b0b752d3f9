//! Gives each difference the verdicts of its rule, for the directions in which it travels.

use std::collections::HashMap;

use super::compare::{Difference, Differences, Effect};
use super::reach::{MAX_OPERATIONS, Reach};
use super::rules::{Source, Wire};
use super::{Compiles, Direction, Finding, Works};

pub(super) fn judge(differences: Differences) -> Vec<Finding> {
    let Differences { mut list, graph } = differences;
    let reach = graph.reach();
    // A field that `include` copies is reported once, with the struct that defines it.
    list.sort_by_key(|difference| difference.site.copied);
    let mut definitions = HashMap::new();
    let mut findings: Vec<Finding> = Vec::new();
    for difference in list {
        let site = &difference.site;
        let (copied, key) = (
            site.copied,
            (difference.change, site.old.clone(), site.new.clone()),
        );
        let finding = verdicts(difference, &reach);
        if !copied {
            definitions.insert(key, findings.len());
        } else if let Some(&definition) = definitions.get(&key) {
            findings[definition].merge(finding);
            continue;
        }
        findings.push(finding);
    }
    findings
}

fn verdicts(difference: Difference, reach: &Reach) -> Finding {
    let Difference {
        change,
        site,
        before,
        after,
        effect,
        refused,
    } = difference;
    let rule = change.rule();
    let direction = reach.direction(site.scope);
    let sides = direction.sides();
    let on_each_side = (0..2).filter(|&side| sides[side]);

    let cells: Vec<Wire> = match rule.always {
        Some(cell) => vec![cell],
        None => on_each_side.clone().map(|side| rule.wire[side]).collect(),
    };
    let works = cells.into_iter().map(|cell| match cell {
        Wire::Works | Wire::Note => Works::Yes,
        Wire::Breaks => Works::No,
        Wire::BreaksIfRefused if refused => Works::No,
        Wire::BreaksIfRefused | Wire::Review => Works::Review,
    });
    let compiles = match (rule.source, effect) {
        (Source::Compiles, _) | (Source::Depends, Effect::Same) => Compiles::Yes,
        (Source::Depends, Effect::Constructor) if !sides[0] => Compiles::UnlessConstructed,
        (Source::Fails | Source::Depends, _) => Compiles::No,
    };
    let mut finding = Finding {
        rule,
        subject: site.subject,
        old_place: site.old,
        new_place: site.new,
        before,
        after,
        direction,
        works: works.max().unwrap_or(Works::Yes),
        compiles,
        old_servers: on_each_side
            .filter_map(|side| rule.old_servers[side])
            .collect(),
        operations: reach.operations(site.scope).collect(),
        more_operations: false,
        accepted: None,
    };
    finding.sort_and_dedup();
    finding
}

impl Finding {
    /// Takes in the same change as it shows in another struct.
    fn merge(&mut self, copy: Self) {
        let (own, other) = (self.direction.sides(), copy.direction.sides());
        self.direction = Direction::of([0, 1].map(|side| own[side] || other[side]));
        self.works = self.works.max(copy.works);
        self.compiles = self.compiles.max(copy.compiles);
        self.old_servers.extend(copy.old_servers);
        self.operations.extend(copy.operations);
        self.more_operations |= copy.more_operations;
        self.sort_and_dedup();
    }

    fn sort_and_dedup(&mut self) {
        self.old_servers.sort_unstable();
        self.old_servers.dedup();
        self.operations.sort();
        self.operations.dedup();
        self.more_operations |= self.operations.len() > MAX_OPERATIONS;
        self.operations.truncate(MAX_OPERATIONS);
    }
}
