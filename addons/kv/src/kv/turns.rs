//! Decides when a process lets others commit first. It does no I/O, and is handed the time.
//!
//! The winner of a commit knows of it before anyone else, so left alone it would win the next one
//! too, for ever. It therefore waits until the store is quiet: longest just after a win, and less
//! with each commit that it lets pass. Rivals then go in turn, and do not repeat each other's moves.

use std::time::Duration;

use tokio::time::Instant;

/// How long a process commits without a pause before it checks for a rival that never wins.
const MAX_STREAK: Duration = Duration::from_millis(250);
/// Among more rivals than this, those that have waited as long race for the turn.
const MAX_TURNS_OWED: u32 = 2;
/// How late a rival that polls may see a commit.
const POLL_DELAY: Duration = Duration::from_millis(2);
/// A write that took longer was retried, and says nothing of the usual one.
const MAX_WRITE_TIME: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Turns {
    write_time: Duration,
    /// How many commits others should make before this process's next.
    owed: u32,
    /// How many they have made while it waited.
    losses: u32,
    last_win: Option<Instant>,
    streak_began: Option<Instant>,
}

impl Turns {
    /// A store that is quiet for this long has no rival whose turn it is.
    pub fn unit(&self) -> Duration {
        POLL_DELAY + 2 * self.write_time
    }

    /// How long the store must be quiet before this process tries the commit that it now has ready.
    pub fn quiet_needed(&mut self, now: Instant) -> Duration {
        let idle = self.last_win.map_or(Duration::ZERO, |won| now - won);
        if idle >= self.unit() {
            self.streak_began = None;
        }
        self.streak_began.get_or_insert(now);
        (self.unit() * self.owed).saturating_sub(idle)
    }

    pub fn on_loss(&mut self) {
        self.losses = self.losses.saturating_add(1);
        self.owed = self.owed.saturating_sub(1);
        (self.last_win, self.streak_began) = (None, None);
    }

    pub fn on_win(&mut self, sent: Instant, now: Instant) {
        self.write_time = (now - sent).min(MAX_WRITE_TIME);
        self.owed = std::mem::take(&mut self.losses).min(MAX_TURNS_OWED);
        let long_streak = self
            .streak_began
            .take_if(|began| now - *began >= MAX_STREAK);
        self.owed = self.owed.max(long_streak.is_some().into());
        self.last_win = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITE: Duration = Duration::from_millis(4);

    #[test]
    fn none_of_three_rivals_waits_for_more_than_three_commits() {
        let (mut rivals, mut now) = ([Turns::default(); 3], Instant::now());
        let mut winners = Vec::new();
        while winners.len() < 100 {
            // Of those that wait as long, the last winner is the quickest.
            let is_slower = |rival: &usize| winners.last() != Some(rival);
            let start = |rival: usize| (rivals[rival].quiet_needed(now), is_slower(&rival), rival);
            let (wait, _, winner) = (0..3).map(start).min().unwrap();
            now += wait + WRITE;
            for (number, rival) in rivals.iter_mut().enumerate() {
                match number == winner {
                    true => rival.on_win(now - WRITE, now),
                    false => rival.on_loss(),
                }
            }
            winners.push(winner);
        }
        let streak = winners.iter().take_while(|winner| **winner == 0).count();
        assert_eq!(streak, 63, "250 ms of 4 ms writes");
        // The rival that wins every tie gets every other turn, and no more.
        let mut fours = winners[streak..].array_windows::<4>();
        assert!(fours.all(|four| four[0] != four[1] && (0..3).all(|rival| four.contains(&rival))));
    }

    #[test]
    fn a_process_that_pauses_by_itself_never_waits() {
        let (mut turns, mut now) = (Turns::default(), Instant::now());
        turns.on_loss();
        for _ in 0..100 {
            assert_eq!(turns.quiet_needed(now), Duration::ZERO);
            turns.on_win(now, now + WRITE);
            now += 5 * WRITE;
        }
    }
}
