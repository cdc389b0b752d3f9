//! Decides when to believe a refusal that a node judges from its own copy of the state.

use crate::{Error, ErrorKind};

/// A lone endpoint may be a balancer, so it is asked this often.
const ASKS_OF_A_LONE_ENDPOINT: usize = 3;
/// How often each other endpoint may fail to answer before it is given up on.
const FAILURES_PER_ENDPOINT: usize = 2;

/// The refusals that one call has met.
pub(crate) struct Refusals {
    pub latest: Error,
    pub nodes: Vec<usize>,
    /// Attempts since the first refusal that gave no answer.
    pub failures: usize,
    /// Another node is up but could not answer yet, so it may know better.
    pub is_contested: bool,
}

impl Refusals {
    /// Notes that `node` refused. A 404 may come from a balancer or an older node, which never
    /// looked at the request, so it does not replace what another node said.
    pub fn add(&mut self, node: usize, error: &Error) {
        if error.status() != Some(404) {
            self.latest = error.clone();
        }
        self.nodes.push(node);
    }

    /// Which of `count` endpoints to ask after `last`, or `None` if the refusal is final.
    pub fn next_node(
        &self,
        last: usize,
        count: usize,
        is_ejected: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let is_in_doubt = self.is_contested && self.nodes.len() * 2 < count;
        if !is_in_doubt && self.failures >= FAILURES_PER_ENDPOINT * (count - 1).max(1) {
            return None;
        }
        if count == 1 {
            return (self.nodes.len() < ASKS_OF_A_LONE_ENDPOINT).then_some(0);
        }
        let mut unasked = (1..=count)
            .map(|step| (last + step) % count)
            .filter(|node| !self.nodes.contains(node));
        // An ejected node may be slow to fail, and is worth that only if few have refused.
        let healthy = unasked.clone().find(|node| !is_ejected(*node));
        healthy.or_else(|| unasked.next().filter(|_| self.nodes.len() * 2 <= count))
    }

    /// The error of a call whose time ran out while there was still an endpoint to ask.
    pub fn at_deadline(&self, count: usize) -> Error {
        if count > 1 && self.nodes.len() * 2 > count {
            return self.latest.clone();
        }
        let message = format!(
            "the deadline passed before another node could confirm a refusal: {}",
            self.latest.message()
        );
        Error::new(ErrorKind::Transport, message).with_source(self.latest.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minority_does_not_outvote_nodes_that_are_only_busy() {
        let next = |refused: &[usize]| {
            let refusals = Refusals {
                latest: Error::invalid("no"),
                nodes: refused.into(),
                failures: 100,
                is_contested: true,
            };
            refusals.next_node(0, 3, |_| false)
        };
        assert_eq!(next(&[0]), Some(1));
        assert_eq!(next(&[0, 1]), None);
    }

    #[test]
    fn at_the_deadline_only_a_majority_of_refusals_is_final() {
        let is_final = |count, refused: &[usize]| {
            let refusals = Refusals {
                latest: Error::invalid("no"),
                nodes: refused.into(),
                failures: 0,
                is_contested: false,
            };
            !refusals.at_deadline(count).is_transient()
        };
        assert!(!is_final(3, &[1]));
        assert!(!is_final(2, &[1]));
        assert!(!is_final(1, &[0]));
        assert!(is_final(3, &[1, 2]));
    }

    fn next(count: usize, refused: &[usize], ejected: &[usize], failures: usize) -> Option<usize> {
        let refusals = Refusals {
            latest: Error::invalid("no"),
            nodes: refused.into(),
            failures,
            is_contested: false,
        };
        refusals.next_node(refused[refused.len() - 1], count, |node| {
            ejected.contains(&node)
        })
    }

    #[test]
    fn a_refusal_is_final_once_all_healthy_nodes_and_a_majority_have_given_it() {
        assert_eq!(next(3, &[0, 1], &[], 0), Some(2));
        assert_eq!(next(3, &[0, 1, 2], &[], 0), None);
        assert_eq!(next(3, &[0, 1], &[2], 0), None);
        assert_eq!(next(3, &[0], &[1, 2], 3), Some(1));
        assert_eq!(next(3, &[0], &[1, 2], 4), None);
        assert_eq!(next(2, &[1], &[0], 0), Some(0));
        assert_eq!(next(1, &[0, 0], &[], 0), Some(0));
        assert_eq!(next(1, &[0, 0, 0], &[], 0), None);
    }
}
