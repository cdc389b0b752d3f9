//! Chooses the node for each attempt, and sets dead ones aside.

use std::time::Duration;

use tokio::time::Instant;

const FIRST_ABSENCE: Duration = Duration::from_secs(1);
const LONGEST_ABSENCE: Duration = Duration::from_secs(60);

pub(super) struct Endpoints {
    absences: Vec<Option<Absence>>,
    turn: usize,
}

#[derive(Clone, Copy)]
struct Absence {
    since: Instant,
    until: Instant,
    length: Duration,
}

impl Endpoints {
    pub fn new(count: usize) -> Self {
        Self {
            absences: vec![None; count],
            turn: fastrand::usize(..count),
        }
    }

    /// The first node at or after `from` that is not set aside, or `from` itself if all are.
    /// Without `from`, nodes take turns.
    pub fn choose(&mut self, from: Option<usize>, now: Instant) -> usize {
        let count = self.absences.len();
        let first = from.unwrap_or(self.turn) % count;
        let chosen = (first..first + count)
            .map(|index| index % count)
            .find(|&index| self.absences[index].is_none_or(|absence| absence.until <= now))
            .unwrap_or(first);
        if from.is_none() {
            self.turn = chosen + 1;
        }
        // One request probes a node that was dead; the others keep away until it has answered.
        if let Some(absence) = &mut self.absences[chosen] {
            absence.until = now + absence.length;
        }
        chosen
    }

    pub fn answered(&mut self, index: usize) {
        self.absences[index] = None;
    }

    /// An attempt that `began` then has failed.
    pub fn failed(&mut self, index: usize, began: Instant, now: Instant) {
        let (since, length) = match self.absences[index] {
            None => (now, FIRST_ABSENCE),
            // Only a probe counts: not requests in flight together, nor those sent while all
            // nodes were away.
            Some(Absence { since, length, .. }) if began < since + length => (since, length),
            Some(absence) => (now, (absence.length * 2).min(LONGEST_ABSENCE)),
        };
        self.absences[index] = Some(Absence {
            since,
            until: now + length,
            length,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sorted_choices(endpoints: &mut Endpoints, now: Instant) -> [usize; 6] {
        let mut choices = [0; 6].map(|_| endpoints.choose(None, now));
        choices.sort_unstable();
        choices
    }

    #[test]
    fn a_dead_node_is_skipped_then_probed_once_then_restored() {
        let (mut endpoints, now) = (Endpoints::new(3), Instant::now());
        assert_eq!(sorted_choices(&mut endpoints, now), [0, 0, 1, 1, 2, 2]);

        endpoints.failed(1, now, now);
        assert_eq!(sorted_choices(&mut endpoints, now), [0, 0, 0, 2, 2, 2]);

        let probes = sorted_choices(&mut endpoints, now + FIRST_ABSENCE);
        assert_eq!(probes.iter().filter(|&&node| node == 1).count(), 1);

        endpoints.answered(1);
        assert_eq!(sorted_choices(&mut endpoints, now), [0, 0, 1, 1, 2, 2]);
    }

    #[test]
    fn only_a_failed_probe_lengthens_an_absence() {
        let (mut endpoints, now) = (Endpoints::new(2), Instant::now());
        (0..7).for_each(|_| endpoints.failed(1, now, now));
        let probed = now + FIRST_ABSENCE;
        assert_eq!(endpoints.choose(Some(1), probed), 1);

        endpoints.failed(1, probed, probed);
        assert_eq!(endpoints.choose(Some(1), probed + FIRST_ABSENCE), 0);
        assert_eq!(endpoints.choose(Some(1), probed + 2 * FIRST_ABSENCE), 1);
    }

    #[test]
    fn all_are_tried_when_all_are_dead() {
        let (mut endpoints, now) = (Endpoints::new(3), Instant::now());
        (0..3).for_each(|node| endpoints.failed(node, now, now));
        assert_eq!(sorted_choices(&mut endpoints, now), [0, 0, 1, 1, 2, 2]);
    }
}
