//! Compares what the applications were told with what the cluster holds.

use std::collections::{HashMap, HashSet};

use whitewater_testkit::StoredRecord;

use crate::journal::{Event, Progress, Serial};

#[derive(Debug, Clone, PartialEq)]
pub enum Violation {
    /// An append succeeded, and the record is not at its receipt's cursor.
    Lost(Serial),
    StoredTwice(Serial),
    /// The client said that the record was not stored.
    StoredThoughUnsent(Serial),
    /// It was stored after a later record of its key.
    StoredOutOfOrder(Serial),
    NeverProcessed(Serial),
    /// It was first processed while an earlier record of its key never had been.
    ProcessedOutOfOrder(Serial),
    AckedBeforeProcessing(Serial),
    /// In a table that each call upserts into, this record is not its key's last word.
    StaleKey(Serial),
    /// Healthy replicas finished it twice.
    Repeated(Serial),
    /// A process with this fencing token began a call after its successor had.
    StartedAfterReplacement(u64),
    /// A hang, a panic, or a consumer that ended by itself.
    Broken(String),
}

pub struct Stored {
    pub serial: Serial,
    pub key: Vec<u8>,
    pub cursor: String,
}

impl Stored {
    pub fn of(record: &StoredRecord) -> Self {
        Self {
            serial: serial_in(&record.payload),
            key: record.key.to_vec(),
            cursor: record.cursor.clone(),
        }
    }
}

pub fn serial_in(payload: &[u8]) -> Serial {
    str::from_utf8(payload).unwrap().parse().unwrap()
}

/// What a run's consumer promises, beyond handling each record.
#[derive(Clone, Copy)]
pub struct Promises {
    pub order: bool,
    pub one_at_a_time: bool,
    pub no_repeats: bool,
}

/// `feed` is in commit order.
pub fn check(events: &[Event], feed: &[Stored], promises: Promises) -> Vec<Violation> {
    let mut violations = check_writes(events, feed);
    violations.extend(check_reads(events, feed, promises.order));
    if promises.order {
        violations.extend(check_end_state(events, feed));
    }
    let (mut processed, mut highest_token) = (HashSet::new(), 0);
    for event in events {
        match *event {
            Event::Processed(serial, _) if promises.no_repeats && !processed.insert(serial) => {
                violations.push(Violation::Repeated(serial));
            }
            Event::Started(Some(token)) if promises.one_at_a_time => {
                violations.extend(
                    (token < highest_token).then_some(Violation::StartedAfterReplacement(token)),
                );
                highest_token = highest_token.max(token);
            }
            _ => {}
        }
    }
    violations
}

/// Upserts count in the order in which their calls began, since a call that is already running
/// may overlap a takeover. A record that was dead-lettered need not be in the table.
fn check_end_state(events: &[Event], feed: &[Stored]) -> Vec<Violation> {
    let (mut last_calls, mut dead) = (HashMap::new(), HashSet::new());
    for event in events {
        match *event {
            Event::Processed(serial, call) => {
                let last = last_calls.entry(serial).or_insert(call);
                *last = call.max(*last);
            }
            Event::DeadLettered(serial) => drop(dead.insert(serial)),
            _ => {}
        }
    }
    let (mut table, mut expected) = (HashMap::new(), HashMap::new());
    for (position, record) in feed.iter().enumerate() {
        let Some(&call) = last_calls.get(&record.serial) else {
            continue;
        };
        let row = table.entry(&record.key).or_insert((call, position));
        *row = (call, position).max(*row);
        if !dead.contains(&record.serial) {
            expected.insert(&record.key, position);
        }
    }
    let stale = expected
        .into_iter()
        .filter(|(key, last)| table[key].1 < *last);
    Vec::from_iter(stale.map(|(_, last)| Violation::StaleKey(feed[last].serial)))
}

fn check_writes(events: &[Event], feed: &[Stored]) -> Vec<Violation> {
    let (mut violations, mut cursors) = (Vec::new(), HashMap::new());
    for record in feed {
        if cursors.insert(record.serial, &*record.cursor).is_some() {
            violations.push(Violation::StoredTwice(record.serial));
        }
    }

    let mut abandoned = HashSet::new();
    for event in events {
        match event {
            Event::Ok(serial, receipt) => {
                let is_there = |at: &&str| receipt.as_ref().is_none_or(|said| said.as_str() == *at);
                if !cursors.get(serial).is_some_and(is_there) {
                    violations.push(Violation::Lost(*serial));
                }
            }
            Event::Unsent(serial) if cursors.contains_key(serial) => {
                violations.push(Violation::StoredThoughUnsent(*serial));
            }
            Event::Abandoned(serial) => drop(abandoned.insert(*serial)),
            Event::Broken(what) => violations.push(Violation::Broken(what.clone())),
            _ => {}
        }
    }

    let mut latest = HashMap::new();
    for record in feed.iter().filter(|r| !abandoned.contains(&r.serial)) {
        if latest.insert(&record.key, record.serial) > Some(record.serial) {
            violations.push(Violation::StoredOutOfOrder(record.serial));
        }
    }
    violations
}

fn check_reads(events: &[Event], feed: &[Stored], in_order: bool) -> Vec<Violation> {
    let (mut latest, mut predecessors) = (HashMap::new(), HashMap::new());
    for record in feed {
        let before = latest.insert(&record.key, record.serial);
        predecessors.entry(record.serial).or_insert(before);
    }

    let (mut violations, mut processed, mut acked) = (Vec::new(), HashSet::new(), HashSet::new());
    for event in events {
        match event {
            Event::Processed(serial, _) | Event::DeadLettered(serial) => {
                let before = predecessors.get(serial).copied().flatten();
                let overtakes = before.is_some_and(|before| !processed.contains(&before));
                if processed.insert(*serial) && overtakes && in_order {
                    violations.push(Violation::ProcessedOutOfOrder(*serial));
                }
            }
            Event::Committed(progress) => violations.extend(
                covered(progress, feed)
                    .filter(|serial| acked.insert(*serial) && !processed.contains(serial))
                    .map(Violation::AckedBeforeProcessing),
            ),
            _ => {}
        }
    }
    let missed = feed.iter().filter(|r| !processed.contains(&r.serial));
    violations.extend(missed.map(|record| Violation::NeverProcessed(record.serial)));
    violations
}

fn covered<'a>(progress: &'a Progress, feed: &'a [Stored]) -> impl Iterator<Item = Serial> + 'a {
    let end = match progress {
        Progress::Count(count) => *count,
        Progress::Through(cursor) => {
            let last = feed.iter().position(|record| record.cursor == *cursor);
            last.expect("an acknowledged cursor is a record's") + 1
        }
        Progress::Exactly(_) => feed.len(),
    };
    let is_named = move |record: &&Stored| match progress {
        Progress::Exactly(cursors) => cursors.contains(&record.cursor),
        _ => true,
    };
    feed[..end].iter().filter(is_named).map(|r| r.serial)
}

#[test]
fn each_rule_fires_on_the_smallest_history_that_breaks_it() {
    use {Event::*, Violation::*};
    let found = |events: &[Event], serials: &[Serial]| {
        let stored = |&serial: &Serial| Stored {
            serial,
            key: b"k".to_vec(),
            cursor: format!("c{serial}"),
        };
        let promises = Promises {
            order: true,
            one_at_a_time: true,
            no_repeats: false,
        };
        check(
            events,
            &Vec::from_iter(serials.iter().map(stored)),
            promises,
        )
    };
    let elsewhere = Some(whitewater_client::Cursor::new("c9"));
    let (one, two) = (|| Processed(1, 1), || Processed(2, 2));

    let all = Committed(Progress::Count(2));
    assert_eq!(found(&[Ok(1, None), one(), two(), one(), all], &[1, 2]), []);
    assert_eq!(found(&[Ok(1, None)], &[]), [Lost(1)]);
    assert_eq!(found(&[Ok(1, elsewhere), one()], &[1]), [Lost(1)]);
    assert_eq!(found(&[one()], &[1, 1]), [StoredTwice(1)]);
    assert_eq!(found(&[Unsent(1), one()], &[1]), [StoredThoughUnsent(1)]);
    assert_eq!(
        found(&[two(), Processed(1, 3)], &[2, 1]),
        [StoredOutOfOrder(1)]
    );
    assert_eq!(found(&[Abandoned(1), two(), Processed(1, 3)], &[2, 1]), []);
    assert_eq!(found(&[one()], &[1, 2]), [NeverProcessed(2)]);
    assert_eq!(found(&[two(), one()], &[1, 2]), [ProcessedOutOfOrder(2)]);
    let replay = Processed(1, 3);
    assert_eq!(
        found(&[one(), two(), replay.clone()], &[1, 2]),
        [StaleKey(2)]
    );
    assert_eq!(found(&[one(), two(), replay, DeadLettered(2)], &[1, 2]), []);
    let tokens = [1, 2, 1].map(|token| Started(Some(token)));
    assert_eq!(found(&tokens, &[]), [StartedAfterReplacement(1)]);
    let healthy = Promises {
        order: true,
        one_at_a_time: true,
        no_repeats: true,
    };
    assert_eq!(check(&[one(), one()], &[], healthy), [Repeated(1)]);
    for progress in [
        Progress::Count(2),
        Progress::Through("c2".into()),
        Progress::Exactly(vec!["c2".into()]),
    ] {
        let early = [one(), Committed(progress), two()];
        assert_eq!(found(&early, &[1, 2]), [AckedBeforeProcessing(2)]);
    }
}
