//! Chooses the node for each attempt, and ejects dead ones for a while.

use std::time::Duration;

use tokio::time::Instant;

const MIN_EJECTION: Duration = Duration::from_secs(1);
const MAX_EJECTION: Duration = Duration::from_secs(60);

pub(crate) struct Endpoints {
    ejections: Vec<Option<Ejection>>,
    next: usize,
}

#[derive(Clone, Copy)]
struct Ejection {
    since: Instant,
    until: Instant,
    length: Duration,
}

impl Endpoints {
    pub fn new(count: usize) -> Self {
        Self {
            ejections: vec![None; count],
            next: fastrand::usize(..count),
        }
    }

    /// The first node at or after `from` that is not ejected, or `from` itself if all are.
    /// Without `from`, it goes round robin.
    pub fn choose(&mut self, from: Option<usize>, now: Instant) -> usize {
        let count = self.ejections.len();
        let first = from.unwrap_or(self.next) % count;
        let chosen = (first..first + count)
            .map(|index| index % count)
            .find(|&index| !self.is_ejected(index, now))
            .unwrap_or(first);
        if from.is_none() {
            self.next = chosen + 1;
        }
        // One request probes a node that was dead; the others keep away until it has answered.
        if let Some(ejection) = &mut self.ejections[chosen] {
            ejection.until = now + ejection.length;
        }
        chosen
    }

    pub fn is_ejected(&self, index: usize, now: Instant) -> bool {
        self.ejections[index].is_some_and(|ejection| ejection.until > now)
    }

    pub fn answered(&mut self, index: usize) {
        self.ejections[index] = None;
    }

    /// An attempt that `began` then has failed.
    pub fn failed(&mut self, index: usize, began: Instant, now: Instant) {
        // Probes of a node that fails slowly take at most a fifth of the time.
        let cost = (now.saturating_duration_since(began) * 4).min(MAX_EJECTION);
        let (since, length) = match self.ejections[index] {
            None => (now, MIN_EJECTION.max(cost)),
            // Only a probe counts: not requests in flight together, nor those sent while all
            // nodes were ejected.
            Some(Ejection { since, length, .. }) if began < since + length => (since, length),
            Some(ejection) => (now, (ejection.length * 2).min(MAX_EJECTION).max(cost)),
        };
        self.ejections[index] = Some(Ejection {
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

        let probes = sorted_choices(&mut endpoints, now + MIN_EJECTION);
        assert_eq!(probes.iter().filter(|&&node| node == 1).count(), 1);

        endpoints.answered(1);
        assert_eq!(sorted_choices(&mut endpoints, now), [0, 0, 1, 1, 2, 2]);
    }

    #[test]
    fn only_a_failed_probe_lengthens_an_ejection() {
        let (mut endpoints, now) = (Endpoints::new(2), Instant::now());
        (0..7).for_each(|_| endpoints.failed(1, now, now));
        let probed = now + MIN_EJECTION;
        assert_eq!(endpoints.choose(Some(1), probed), 1);

        endpoints.failed(1, probed, probed);
        assert_eq!(endpoints.choose(Some(1), probed + MIN_EJECTION), 0);
        assert_eq!(endpoints.choose(Some(1), probed + 2 * MIN_EJECTION), 1);
    }

    #[test]
    fn all_are_tried_when_all_are_dead() {
        let (mut endpoints, now) = (Endpoints::new(3), Instant::now());
        (0..3).for_each(|node| endpoints.failed(node, now, now));
        assert_eq!(sorted_choices(&mut endpoints, now), [0, 0, 1, 1, 2, 2]);
    }
}
