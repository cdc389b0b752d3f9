use super::*;
use crate::protocol::frames::append::FrameWriter;
use crate::writer::undelivered::Undelivered;
use crate::{Cursor, Name, wire};

const TIMEOUT: Duration = Duration::from_secs(16);

/// A lane on a clock of its own. A record is named by its payload, whose first letter is its key.
struct Harness {
    lane: Lane,
    began: Instant,
    now: Instant,
    in_flight: usize,
    handed_back: Vec<Undelivered>,
}

impl Harness {
    fn new(batch_records: usize) -> Self {
        let (now, retry) = (
            Instant::now(),
            RetryPolicy::default().with_deadline(TIMEOUT),
        );
        let limits = BatchLimits {
            records: batch_records,
            bytes: 1 << 20,
        };
        let lane = Lane::new(1, limits, retry, BufferPool::default(), None, now);
        Self {
            lane,
            began: now,
            now,
            in_flight: 0,
            handed_back: Vec::new(),
        }
    }

    fn push(&mut self, records: &str) {
        self.push_as(records, Identity::Random);
    }

    fn push_as(&mut self, records: &str, identity: Identity) {
        for record in records.split(' ') {
            let (mut bytes, name) = (Vec::new(), Name::new("w").unwrap());
            let mut frame = FrameWriter::begin(&mut bytes, &name, Timestamp::from_nanos(0), false);
            frame
                .key(|out| crate::WwCodec::encode(&record[..1].to_owned(), out))
                .unwrap();
            frame
                .payload(|out| crate::WwCodec::encode(&record.to_owned(), out))
                .unwrap();
            frame.finish().unwrap();
            let wall_time = Timestamp::from_nanos((self.now - self.began).as_nanos() as i64);
            let queued = self
                .lane
                .push(&mut bytes, identity, 1, wall_time, || self.now);
            drop(queued.unwrap());
        }
    }

    /// The records sent next, or nothing if the lane waits.
    fn send(&mut self) -> String {
        let Step::Send(dispatch) = self.lane.step(self.now, true) else {
            return String::new();
        };
        self.in_flight = dispatch.records;
        let payloads =
            append::frames(&dispatch.body).map(|frame| str::from_utf8(frame.payload()).unwrap());
        payloads.collect::<Vec<_>>().join(" ")
    }

    fn store(&mut self) {
        self.store_with(wire::WriterServerFeedback::new(
            100,
            1 << 20,
            0.0,
            0,
            1 << 26,
        ));
    }

    fn store_with(&mut self, feedback: wire::WriterServerFeedback) {
        let result = wire::WriterAppendResponse::new(
            uuid::Uuid::nil(),
            Cursor::new("c"),
            false,
            wire::Durability::MajorityCommitted,
            feedback.clone(),
        );
        let reply = wire::WriterAppendBatchResponse::new(vec![result; self.in_flight], feedback);
        self.lane.stored(reply.into(), self.now);
    }

    fn fail(&mut self, failure: Failure, is_ambiguous: bool) {
        let error = Error::new(ErrorKind::Transport, "lost").with_ambiguity(is_ambiguous);
        self.lane.failed(failure, &error, self.now);
    }

    /// The failures reported since the last call.
    fn failures(&mut self) -> Vec<String> {
        let errors =
            self.lane
                .take_outcomes()
                .into_iter()
                .filter_map(|(_, outcome)| match outcome {
                    Outcome::Failed(_, error) | Outcome::Ambiguous(_, error) => Some(error),
                    Outcome::Stored(..) | Outcome::AlreadyWritten(_) => None,
                });
        let describe = |error: Error| {
            let record = error.undelivered().unwrap();
            record
                .key_failure
                .iter()
                .for_each(|failure| failure.mark_seen());
            self.handed_back.push(record.clone());
            let doubt = if error.is_ambiguous() { "?" } else { "" };
            format!(
                "{} {:?}{doubt}",
                str::from_utf8(record.payload()).unwrap(),
                error.kind()
            )
        };
        errors.map(describe).collect()
    }

    /// Leaves `a1` unsettled, with a probe that has just failed.
    fn with_a1_unsettled() -> Self {
        let mut harness = Self::new(10);
        harness.push("a1");
        harness.send();
        harness.fail(Failure::Outage, true);
        harness.now += TIMEOUT;
        assert_eq!(harness.send(), "a1");
        assert_eq!(harness.failures(), ["a1 Transport?"]);
        harness.fail(Failure::Outage, true);
        harness
    }
}

#[test]
fn a_lone_record_leaves_at_once_and_the_next_share_batches() {
    let mut harness = Harness::new(2);
    harness.push("a1");
    assert_eq!(harness.send(), "a1");
    harness.push("a2 b1 a3");
    harness.store();
    assert_eq!(
        (harness.lane.reported_below(), harness.send().as_str()),
        (1, "a2 b1")
    );
    harness.store();
    assert_eq!(harness.send(), "a3");
}

#[test]
fn a_conflict_fails_its_record_and_its_keys_successors_only() {
    let mut harness = Harness::new(4);
    harness.push("a1 b1 b2 a2 b3 c1");
    for sent in ["a1 b1 b2 a2", "a1 b1"] {
        assert_eq!(harness.send(), sent);
        harness.fail(Failure::Conflict, false);
    }
    assert_eq!(harness.send(), "a1");
    harness.store();
    assert_eq!(harness.send(), "b1");
    harness.fail(Failure::Conflict, false);
    assert_eq!(
        harness.failures(),
        [
            "b1 Transport",
            "b2 PredecessorFailed",
            "b3 PredecessorFailed"
        ]
    );
    assert_eq!(harness.send(), "a2");
    harness.store();
    assert_eq!(harness.send(), "c1");
}

#[test]
fn a_conflict_on_a_derived_id_blocks_nothing() {
    let mut harness = Harness::new(1);
    harness.push_as("a1", Identity::Derived(uuid::Uuid::max()));
    harness.push("a2");
    harness.send();
    harness.fail(Failure::Conflict, false);
    assert!(matches!(
        harness.lane.take_outcomes()[..],
        [(_, Outcome::AlreadyWritten(_))]
    ));
    assert_eq!(harness.send(), "a2");
}

#[test]
fn an_unsettled_record_holds_back_its_key_and_no_other() {
    let mut harness = Harness::with_a1_unsettled();
    harness.push("a2 b1");
    assert_eq!(harness.send(), "b1");
    harness.store();
    assert_eq!(harness.send(), "");

    harness.now += Duration::from_secs(1);
    assert_eq!(harness.send(), "a1");
    harness.store();
    assert_eq!(
        (harness.send().as_str(), harness.lane.unsettled_records()),
        ("a2", 0)
    );
}

#[test]
fn abandoning_an_unsettled_record_frees_its_key() {
    let mut harness = Harness::with_a1_unsettled();
    harness.push("a2");
    assert_eq!(harness.send(), "");
    harness.handed_back[0].abandon();
    assert_eq!(harness.send(), "a2");
}

#[test]
fn a_record_held_back_too_long_fails_as_unsent() {
    let mut harness = Harness::with_a1_unsettled();
    harness.push("a2");
    harness.send();
    harness.now += TIMEOUT;
    assert_eq!(harness.send(), "a1");
    assert_eq!(harness.failures(), ["a2 TimedOut"]);
}

#[test]
fn an_unsent_record_at_its_deadline_takes_only_its_keys_successors_along() {
    let mut harness = Harness::new(10);
    harness.push("a1");
    harness.send();
    harness.now += TIMEOUT / 2;
    harness.push("a2 b1");
    harness.fail(Failure::Outage, false);
    harness.now += TIMEOUT / 2;
    assert_eq!(harness.send(), "b1");
    assert_eq!(harness.failures(), ["a1 Transport", "a2 PredecessorFailed"]);
}

#[test]
fn a_record_never_takes_on_the_deadline_of_a_much_older_one() {
    let mut harness = Harness::new(10);
    harness.push("a1");
    harness.now += TIMEOUT / 2;
    harness.push("b1");
    harness.now += TIMEOUT / 2;
    assert_eq!(harness.send(), "b1");
    assert_eq!(harness.failures(), ["a1 TimedOut"]);
}

#[test]
fn a_queue_that_moves_does_not_time_out() {
    let mut harness = Harness::new(1);
    harness.push("a1 a2 a3 a4");
    for record in ["a1", "a2", "a3", "a4"] {
        assert_eq!(harness.send(), record);
        harness.now += TIMEOUT * 3 / 4;
        harness.store();
    }
    assert!(harness.failures().is_empty());
}

#[test]
fn a_fence_fails_the_unsent_and_keeps_the_ambiguous_for_the_next_session() {
    let mut harness = Harness::new(1);
    harness.push("a1 a2");
    harness.send();
    harness
        .lane
        .fence(1, &Error::new(ErrorKind::Server, "fenced"));
    harness.fail(Failure::Resend, true);
    assert_eq!(harness.send(), "");
    assert_eq!(harness.failures(), ["a1 Server?", "a2 Server"]);
    assert!(harness.lane.check_open().is_err());

    harness.lane.resume(2, harness.now);
    harness.lane.fence(
        1,
        &Error::new(ErrorKind::Server, "a late answer to the old session"),
    );
    harness.push("a3");
    let Step::Send(probe) = harness.lane.step(harness.now, true) else {
        panic!("nothing was resent")
    };
    let mut restamped = harness.handed_back[0].frame.to_vec();
    append::stamp(&mut restamped, 2);
    assert_eq!(probe.body[4..], restamped);
}

#[test]
fn advice_under_pressure_shrinks_and_spaces_batches_until_it_ends() {
    let mut harness = Harness::new(10);
    harness.push("a1");
    harness.send();
    harness.push("a2 a3 a4 a5 a6");
    harness.store_with(wire::WriterServerFeedback::new(
        2,
        1 << 16,
        0.95,
        25,
        1 << 26,
    ));
    assert_eq!(harness.send(), "");
    harness.now += Duration::from_millis(25);
    assert_eq!(harness.send(), "a2 a3");
    harness.store();
    assert_eq!(harness.send(), "a4 a5 a6");
}
