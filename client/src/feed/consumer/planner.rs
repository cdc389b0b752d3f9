//! Decides the active process's next call to its Reader or Subscription.
//!
//! While handlers keep up with a backlog, the session *leads*: its pages are handed out and
//! acknowledged in turn, and each record is read once. Otherwise the read-ahead feeds the handlers
//! and the session *follows*. It then fetches just the records that are finished, and acknowledges
//! them at once, which also keeps the server from shrinking its pages.

use std::time::Duration;

use tokio::time::Instant;

use super::source::Kind;
use super::takeover::Timing;
use super::window::Window;
use crate::runtime::Backoff;
use crate::wire::limits::READER_PACING_THRESHOLD_MS;

/// A page that takes longer has slow handlers. This is well below the delay at which the server
/// begins to shrink pages.
const FAST_PAGE: Duration = Duration::from_millis(READER_PACING_THRESHOLD_MS as u64 / 3);
/// How far a leading Reader fetches ahead before it lets the handlers catch up, and commits.
const MAX_LEAD_PAGES: usize = 8;
const MAX_LEAD_BYTES: usize = 8 << 20;
/// Small commits come one a heartbeat, after this many that were saved up.
const COMMIT_BURST: u32 = 2;
/// A stop gives up its commit after this many fetches that bring nothing to commit.
const MAX_FUTILE_FETCHES: u32 = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// Confirms the turn. It also takes a Reader back to its last commit.
    Renew,
    /// Looks for a seek, which the coming commit would undo.
    Inspect,
    Fetch(Fetch),
    Commit,
    /// Goes on past a position that retention has deleted.
    Recover,
    /// Forgets finished records that the session does not deliver.
    Forget,
    Wait(Instant),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Fetch {
    pub limit: usize,
    /// Whether to commit the earlier pages first.
    pub commit: bool,
    /// Whether it looks for new records.
    pub leads: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Serving,
    /// No call starts, and some are still running.
    Finishing,
    /// No call runs, and what is finished is committed.
    Draining,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Conditions {
    pub mode: Mode,
    pub page_size: usize,
    pub can_read_ahead: bool,
    /// The handlers have taken every batch.
    pub is_hungry: bool,
    /// Somebody waits for the consumer to catch up.
    pub is_awaited: bool,
}

pub(super) struct Planner {
    kind: Kind,
    timing: Timing,
    /// When the last call that confirmed the turn was sent.
    pub confirmed_at: Instant,
    /// A call failed or was cancelled, so what the server has delivered is unknown.
    pub must_renew: bool,
    pub position_is_lost: bool,
    pub more_is_waiting: bool,
    /// A Reader keeps one record delivered, since a seek to its last commit changes nothing else.
    wants_marker: bool,
    /// How many records the commit that is under way has yet to cover.
    round: usize,
    next_round_at: Instant,
    /// Since when finished records have shared their page with an unfinished one.
    blocked_since: Option<Instant>,
    /// The pages since the last commit or rewind: when the first came, their number and size.
    outstanding: Option<(Instant, usize, usize)>,
    last_page_at: Instant,
    poll_delay: Option<Duration>,
    poll_delays: Backoff,
    /// Since when the session has shown none of the records that the read-ahead has.
    behind_since: Option<Instant>,
    futile_fetches: u32,
}

/// Tells whether a time has come, and remembers the earliest that has not.
struct Alarm {
    now: Instant,
    next: Instant,
}

impl Alarm {
    fn is_due(&mut self, time: Instant) -> bool {
        if time > self.now {
            self.next = self.next.min(time);
        }
        time <= self.now
    }
}

impl Planner {
    pub fn new(kind: Kind, timing: Timing, confirmed_at: Instant) -> Self {
        Self {
            kind,
            timing,
            confirmed_at,
            must_renew: false,
            position_is_lost: false,
            more_is_waiting: true,
            wants_marker: false,
            round: 0,
            blocked_since: None,
            next_round_at: confirmed_at,
            outstanding: None,
            last_page_at: confirmed_at,
            poll_delay: None,
            poll_delays: Backoff::new(timing.idle_poll / 16, timing.idle_poll),
            behind_since: None,
            futile_fetches: 0,
        }
    }

    pub fn next(&mut self, window: &Window, given: Conditions, now: Instant) -> Step {
        // Nothing announces a finished record before its whole batch is.
        let next = now + self.timing.heartbeat / if window.len() > 0 { 4 } else { 1 };
        let alarm = &mut Alarm { now, next };
        let is_reader = self.kind == Kind::Reader;
        // A Reader's commits confirm its turn too, and so they get time to come first.
        let renewal_is_due = alarm.is_due(match is_reader {
            true => self.confirmed_at + self.timing.term / 2,
            false => self.confirmed_at + self.timing.heartbeat,
        });
        if self.must_renew || (renewal_is_due && !is_reader) {
            return Step::Renew;
        }
        let step = if self.position_is_lost {
            window.is_finished().then_some(Step::Recover)
        } else if self.is_stuck_on_finished_records(window, now) {
            Some(Step::Forget)
        } else {
            let may_fetch = self.behind_since.is_none() || alarm.is_due(self.polls_at());
            let wants_marker = is_reader && window.len() > 0 && window.delivered() == 0;
            let marker = (wants_marker && (self.wants_marker || renewal_is_due)).then(|| follow(1));
            (self.commit(window, given, alarm))
                .or_else(|| self.lead(window, given, alarm))
                .or(marker)
                .filter(|step| may_fetch || !matches!(step, Step::Fetch(f) if !f.commit))
        };
        let is_blocked = window.delivered() > 0 || self.position_is_lost;
        step.or((renewal_is_due && is_blocked).then_some(Step::Renew))
            .unwrap_or(Step::Wait(alarm.next))
    }

    fn is_stuck_on_finished_records(&self, window: &Window, now: Instant) -> bool {
        // A key window's records may have passed to another member since they were fetched.
        let is_gone = self.kind == Kind::KeyWindow && window.delivered() == 0
            || (self.behind_since).is_some_and(|since| now - since > self.timing.term);
        is_gone && window.len() > 0 && window.is_finished()
    }

    fn commit(&mut self, window: &Window, given: Conditions, alarm: &mut Alarm) -> Option<Step> {
        let (finished, delivered) = (window.finished(), window.delivered());
        let (is_reader, is_draining) = (self.kind == Kind::Reader, given.mode == Mode::Draining);
        self.round = self.round.min(finished);
        let must_rewind = 0 < finished && finished < delivered;
        self.blocked_since = must_rewind.then(|| self.blocked_since.unwrap_or(alarm.now));
        if finished == 0 {
            return None;
        }
        // The server takes an ack only for its latest page, so that page has to be fetched anew,
        // and shorter. It gets some time to be finished first.
        if let Some(since) = self.blocked_since
            && !is_draining
            && (self.kind == Kind::KeyWindow || !alarm.is_due(since + self.timing.heartbeat))
        {
            return None;
        }
        let is_fresh = delivered > 0 && alarm.now < self.last_page_at + FAST_PAGE;
        if self.round == 0 {
            if !self.may_begin_round(window, given, alarm) {
                return None;
            }
            self.round = finished;
            if is_reader && !is_fresh && !must_rewind {
                return Some(Step::Inspect);
            }
        }
        if must_rewind {
            return Some(if is_reader {
                Step::Renew
            } else {
                follow(finished)
            });
        }
        // A member fetches an old page again, as its ack would be wrong after a split.
        let may_ack = match self.kind {
            Kind::Reader => is_fresh || finished == delivered,
            Kind::Member => is_fresh,
            Kind::KeyWindow => delivered > 0,
        };
        if !may_ack {
            return Some(follow(finished - if is_reader { delivered } else { 0 }));
        }
        let leads = delivered == window.len() && given.mode == Mode::Serving;
        Some(if leads || self.round > delivered {
            Step::Fetch(Fetch {
                limit: if leads {
                    given.page_size
                } else {
                    finished - delivered
                },
                commit: true,
                leads,
            })
        } else {
            Step::Commit
        })
    }

    /// Each page and ack of a Reader enlarges the server's catalog, so small ones are rationed.
    fn may_begin_round(&mut self, window: &Window, given: Conditions, alarm: &mut Alarm) -> bool {
        let is_urgent = given.mode == Mode::Draining
            || self.kind == Kind::KeyWindow
            || window.finished() >= given.page_size
            || window.is_full()
            || window.is_finished() && (self.more_is_waiting || given.is_awaited);
        if is_urgent {
            return true;
        }
        let is_due = alarm.is_due(self.next_round_at);
        if is_due {
            let saved_up = alarm.now.checked_sub(self.timing.heartbeat * COMMIT_BURST);
            let since = self.next_round_at.max(saved_up.unwrap_or(alarm.now));
            self.next_round_at = since + self.timing.heartbeat;
        }
        is_due
    }

    fn lead(&self, window: &Window, given: Conditions, alarm: &mut Alarm) -> Option<Step> {
        if given.mode != Mode::Serving {
            return None;
        }
        let (is_reader, page_size) = (self.kind == Kind::Reader, given.page_size);
        if let Some(before) = window.before_unverified() {
            let limit = before + 1 - if is_reader { window.delivered() } else { 0 };
            let can_reach = is_reader || limit <= page_size + 1;
            return (can_reach && alarm.is_due(self.polls_at())).then(|| follow(limit));
        }
        let keeps_up = |(since, pages, bytes)| {
            pages < MAX_LEAD_PAGES && bytes < MAX_LEAD_BYTES && alarm.now < since + FAST_PAGE
        };
        let fetches_ahead = is_reader
            && self.more_is_waiting
            && window.delivered() == window.len()
            && window.unfinished_batches().len() <= 1
            && self.outstanding.is_some_and(keeps_up);
        let is_due = if window.len() == 0 {
            let polls_at = match given.can_read_ahead {
                true => self.last_page_at + self.timing.idle_poll,
                false => self.polls_at(),
            };
            self.more_is_waiting || given.is_awaited || alarm.is_due(polls_at)
        } else {
            // A member's pages all begin at the last commit, so one page is all that it can see.
            let stands_in = self.needs_records(window, given, alarm)
                && !given.can_read_ahead
                && (is_reader || window.len() < page_size);
            fetches_ahead || (stands_in && alarm.is_due(self.polls_at()))
        };
        is_due.then_some(Step::Fetch(Fetch {
            limit: page_size,
            commit: false,
            leads: true,
        }))
    }

    pub fn wants_read_ahead(&self, window: &Window, given: Conditions, now: Instant) -> bool {
        given.can_read_ahead
            && !self.position_is_lost
            && self.needs_records(window, given, &mut Alarm { now, next: now })
    }

    /// Whether the handlers lack records that a leading session will not bring in time.
    fn needs_records(&self, window: &Window, given: Conditions, alarm: &mut Alarm) -> bool {
        let oldest = window.unfinished_batches().next();
        let mut is_slow = || oldest.is_some_and(|batch| alarm.is_due(batch.arrived_at + FAST_PAGE));
        let is_blocked = window.len() > 0 && self.behind_since.is_some();
        given.mode == Mode::Serving
            && given.is_hungry
            && !window.is_full()
            && window.before_unverified().is_none()
            && (!self.more_is_waiting || is_blocked || is_slow())
    }

    fn polls_at(&self) -> Instant {
        self.last_page_at + self.poll_delay.unwrap_or_default()
    }

    /// Whether a stop has committed all that it can.
    pub fn is_drained(&self, window: &Window) -> bool {
        window.finished() == 0 || self.futile_fetches >= MAX_FUTILE_FETCHES
    }

    pub fn begin_drain(&mut self) {
        self.futile_fetches = 0;
    }

    pub fn rewound(&mut self, is_renewal: bool) {
        self.outstanding = None;
        self.wants_marker = is_renewal;
    }

    pub fn committed(&mut self, records: usize) {
        self.round = self.round.saturating_sub(records);
        (self.outstanding, self.futile_fetches) = (None, 0);
    }

    /// Takes note of a page, once the window has it.
    pub fn fetched(&mut self, fetch: Fetch, page: PageSummary, window: &Window, now: Instant) {
        (self.last_page_at, self.wants_marker) = (now, false);
        self.futile_fetches = self.futile_fetches.saturating_add(1);
        if fetch.leads {
            self.more_is_waiting = page.is_full;
        }
        if page.records > 0 {
            let (_, pages, bytes) = self.outstanding.get_or_insert((now, 0, 0));
            (*pages, *bytes) = (*pages + 1, *bytes + page.bytes);
        }
        let is_behind = page.records == 0 && window.delivered() < window.len();
        self.behind_since = is_behind.then(|| self.behind_since.unwrap_or(now));
        if page.has_new_records {
            self.poll_delays.reset();
        }
        self.poll_delay = (!page.is_full).then(|| self.poll_delays.next_delay());
    }

    /// Takes note of a page of the read-ahead.
    pub fn read_ahead(&mut self, is_full: bool) {
        self.more_is_waiting = is_full;
        if self.behind_since.is_none() {
            self.poll_delay = None;
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct PageSummary {
    pub records: usize,
    pub bytes: usize,
    pub is_full: bool,
    pub has_new_records: bool,
}

fn follow(limit: usize) -> Step {
    Step::Fetch(Fetch {
        limit,
        commit: false,
        leads: false,
    })
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    const SERVING: Conditions = Conditions {
        mode: Mode::Serving,
        page_size: 3,
        can_read_ahead: true,
        is_hungry: true,
        is_awaited: false,
    };

    struct Scene {
        planner: Planner,
        window: Window,
        given: Conditions,
        now: Instant,
    }

    impl Scene {
        fn new(kind: Kind) -> Self {
            let timing = Timing::new(Duration::from_secs(30), Duration::from_millis(500));
            let now = Instant::now();
            Self {
                planner: Planner::new(kind, timing, now),
                window: Window::empty(),
                given: SERVING,
                now,
            }
        }

        fn next(&mut self) -> Step {
            self.planner.next(&self.window, self.given, self.now)
        }

        fn wants_read_ahead(&self) -> bool {
            (self.planner).wants_read_ahead(&self.window, self.given, self.now)
        }

        fn pass(&mut self, milliseconds: u64) {
            self.now += Duration::from_millis(milliseconds);
        }

        fn commit(&mut self) {
            self.window.begin_commit();
            self.planner.committed(self.window.end_commit(true));
            self.planner.confirmed_at = self.now;
        }

        /// Answers the next step, which must be a fetch, with these records.
        fn answer(&mut self, records: &str) -> Fetch {
            let Step::Fetch(fetch) = self.next() else {
                panic!("{:?} is no fetch", self.next());
            };
            if fetch.commit {
                self.commit();
            }
            self.window.fetched(records, self.now);
            let records = records.split_whitespace().count();
            let page = PageSummary {
                records,
                bytes: 0,
                is_full: records == fetch.limit,
                has_new_records: records > 0,
            };
            self.planner.fetched(fetch, page, &self.window, self.now);
            fetch
        }
    }

    #[test]
    fn fast_handlers_read_each_record_once_with_no_call_but_fetches() {
        let mut scene = Scene::new(Kind::Reader);
        scene.answer("a1 a2 a3");
        assert!(!scene.answer("a4 a5 a6").commit);
        assert_matches!(scene.next(), Step::Wait(_));
        scene.window.handled("a1 a2 a3 a4 a5 a6");
        assert!(!scene.wants_read_ahead());
        assert_matches!(
            scene.answer("a7"),
            Fetch {
                commit: true,
                leads: true,
                ..
            }
        );
    }

    #[test]
    fn a_slow_record_starts_the_read_ahead_and_those_before_it_are_committed() {
        let mut scene = Scene::new(Kind::Reader);
        scene.answer("a1 b2 c3");
        scene.window.handled("a1 c3");
        scene.pass(100);
        assert!(scene.wants_read_ahead());
        assert_matches!(scene.next(), Step::Wait(_));
        scene.pass(1400);
        assert_eq!(scene.next(), Step::Renew);
        scene.window.rewind();
        scene.planner.rewound(true);
        assert_eq!(scene.answer("a1").limit, 1);
        assert_eq!(scene.next(), Step::Commit);
    }

    #[test]
    fn a_trickle_is_committed_once_a_heartbeat() {
        let mut scene = Scene::new(Kind::Reader);
        scene.given.page_size = 1000;
        scene.answer("");
        let (mut commits, mut waiting) = (0, String::new());
        for number in 0..200 {
            scene.pass(50);
            let record = format!("a{number} ");
            scene.window.scanned(&record, false, scene.now);
            scene.window.handled(&record);
            waiting += &record;
            if scene.next() == Step::Inspect {
                scene.answer(&std::mem::take(&mut waiting));
                assert!(scene.answer("").commit);
                commits += 1;
            }
            assert_matches!(scene.next(), Step::Wait(_));
        }
        assert_eq!(commits, 8);
    }

    #[test]
    fn a_blocked_reader_renews_within_its_term_and_keeps_a_record_delivered() {
        let mut scene = Scene::new(Kind::Reader);
        scene.answer("a1");
        scene.pass(2000);
        assert_eq!(scene.next(), Step::Renew);
        scene.window.rewind();
        scene.planner.rewound(true);
        scene.planner.confirmed_at = scene.now;
        assert_eq!(scene.next(), follow(1));
    }

    #[test]
    fn a_member_fetches_an_old_page_again_before_its_ack() {
        let mut scene = Scene::new(Kind::Member);
        scene.answer("a1 a2");
        scene.pass(500);
        scene.window.handled("a1 a2");
        assert_eq!(scene.next(), follow(2));
    }

    #[test]
    fn a_stop_commits_the_finished_prefix_at_once_and_reads_nothing_new() {
        let mut scene = Scene::new(Kind::Member);
        scene.answer("a1 a2 a3");
        scene.window.handled("a1");
        scene.given.mode = Mode::Draining;
        assert_eq!(scene.next(), follow(1));
        scene.window.rewind();
        scene.answer("a1");
        assert_eq!(scene.next(), Step::Commit);
        scene.commit();
        assert!(scene.planner.is_drained(&scene.window) && !scene.wants_read_ahead());
    }

    #[test]
    fn finished_records_that_are_never_delivered_are_forgotten_after_a_term() {
        let mut scene = Scene::new(Kind::Reader);
        scene.window.scanned("a1", false, scene.now);
        scene.window.handled("a1");
        assert_eq!(scene.next(), Step::Inspect);
        scene.answer("");
        assert_matches!(scene.next(), Step::Wait(_));
        scene.pass(4001);
        assert_eq!(scene.next(), Step::Forget);
    }
}
