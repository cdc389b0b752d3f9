//! Races other processes for the next commit.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use whitewater_client::{Result, Value};

use crate::{
    arbiter::{Cas, Claim, Found},
    kv::{
        commit::{self, Commit, Writes},
        log::{BY_NUMBER, Log},
        retire::Plan,
        turns::Turns,
        window::Window,
    },
    row::{Kind, Stored},
};

const POLLS_PER_QUIET_TIME: u32 = 16;
/// Others' barriers also keep a store from being quiet, so a wait ends after this many writes' time.
const MAX_WRITES_AWAITED: usize = 64;

pub(super) struct Appender {
    log: Arc<Log>,
    pub turns: Turns,
    has_just_read_the_log: bool,
}

impl Appender {
    pub fn new(log: Arc<Log>, turns: Turns) -> Self {
        Self {
            log,
            turns,
            has_just_read_the_log: false,
        }
    }

    /// Whether the last wait or race ended with a read of the log. It says so once.
    pub fn has_just_read_the_log(&mut self) -> bool {
        std::mem::take(&mut self.has_just_read_the_log)
    }

    /// Lets the rivals go first whose [turn](Turns) it is.
    pub async fn wait_for_turn(&mut self) -> Result<()> {
        loop {
            let quiet = self.turns.quiet_needed(Instant::now());
            if quiet.is_zero() {
                return Ok(());
            }
            let window = self.log.latest();
            let moves = Plan::after(&window, self.log.length, 0).steps.len();
            self.has_just_read_the_log = true;
            if !self.rival_commits(&window, quiet, moves).await? {
                return Ok(());
            }
            self.turns.on_loss();
        }
    }

    /// Tries to make `transactions` the commit that follows `window`. After a loss, the log has the
    /// winner.
    pub async fn append(&mut self, window: &Window, transactions: &[Writes]) -> Result<bool> {
        let size = commit::size(transactions.iter().flatten());
        let plan = Plan::after(window, self.log.length, size);
        let won = self.retire(window, &plan).await?
            && self.write_commit(window, &plan, transactions).await?;
        if !won {
            self.turns.on_loss();
        }
        self.has_just_read_the_log = !won;
        Ok(won)
    }

    /// Returns `false` if a rival that was ahead with the same steps has committed.
    async fn retire(&self, window: &Window, plan: &Plan) -> Result<bool> {
        let mut has_waited = false;
        for step in &plan.steps {
            if step.write(&self.log.rows).await?.deduplicated && !has_waited {
                let quiet = 2 * self.turns.unit();
                if self.rival_commits(window, quiet, plan.steps.len()).await? {
                    return Ok(false);
                }
                has_waited = true;
            }
        }
        Ok(true)
    }

    async fn write_commit(
        &mut self,
        window: &Window,
        plan: &Plan,
        transactions: &[Writes],
    ) -> Result<bool> {
        let number = window.head() + 1;
        let claim = Claim {
            kind: Kind::Commit,
            format: Kind::Commit.format(),
            key: commit::slot_key(plan.slot),
            version: number,
            body: commit::encode(plan.progress, transactions),
            named: vec![(BY_NUMBER.name(), Value::I64(number.cast_signed()))],
        };
        let sent = Instant::now();
        let find = || self.find_winner(window, &claim);
        let Cas::Won(sequence) = claim.try_write(&self.log.rows, find).await? else {
            return Ok(false);
        };
        self.turns.on_win(sent, Instant::now());
        let row = Stored {
            format: claim.format,
            version: number,
            body: claim.body,
            sequence,
        };
        let (mut next, slot) = (window.clone(), plan.slot.to_string());
        next.push(Commit::decode(slot.as_bytes(), row, self.log.length)?);
        self.log.publish(next, sequence);
        Ok(true)
    }

    async fn find_winner(&self, window: &Window, claim: &Claim) -> Result<Found<()>> {
        if !self.rival_commits(window, self.turns.unit(), 0).await? {
            // The replica that was polled may be lagging.
            self.log.catch_up().await?;
        }
        let latest = self.log.latest();
        let next = latest.commits_after(window.head()).next();
        Ok(match next {
            None => Found::Nothing,
            Some(commit) if commit.number > claim.version => Found::Later(()),
            Some(commit) if commit.record == claim.body => Found::Ours(commit.sequence),
            Some(_) => Found::Theirs(()),
        })
    }

    /// Polls until a commit follows `window`, or the store has taken no write for `quiet`. A rival
    /// has `moves` writes to make first. Polling, unlike a write, leaves it the store's one slot.
    async fn rival_commits(&self, window: &Window, quiet: Duration, moves: usize) -> Result<bool> {
        let began = Instant::now();
        let give_up = began + quiet * (moves.min(MAX_WRITES_AWAITED) as u32 + 2);
        let (mut applied, mut last_write) = (None, began);
        loop {
            let freshness = self.log.refresh().await?;
            if self.log.latest().head() > window.head() {
                return Ok(true);
            }
            let now = Instant::now();
            let before = applied.replace(freshness.applied);
            if before.is_some_and(|before| before < freshness.applied) {
                last_write = now;
            }
            if now >= give_up.min(last_write + quiet) {
                return Ok(false);
            }
            tokio::time::sleep(quiet / POLLS_PER_QUIET_TIME).await;
        }
    }
}
