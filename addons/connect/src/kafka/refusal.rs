//! Finds the message that a broker means when it refuses a whole batch.

use std::collections::{HashSet, VecDeque};

use whitewater_client::Result;

use super::sink::Outgoing;
use crate::event::Envelope;
use crate::sink::is_bad_event;

pub(super) struct Unsettled {
    envelope: Envelope,
    message: Outgoing,
    is_stored: bool,
}

impl Unsettled {
    pub fn new(envelope: Envelope, message: Outgoing, outcome: Result<()>) -> Result<Self> {
        Ok(Self {
            is_stored: is_stored(&outcome).map_err(|it| envelope.name_in_error(it))?,
            envelope,
            message,
        })
    }
}

fn is_stored(outcome: &Result<()>) -> Result<bool> {
    match outcome {
        Err(error) if !is_bad_event(error) => Err(error.clone()),
        outcome => Ok(outcome.is_ok()),
    }
}

pub(super) trait Resend: Sync {
    /// Produces the messages in order, and gives the outcome of each.
    fn resend(
        &self,
        messages: Vec<&Outgoing>,
    ) -> impl Future<Output = Result<Vec<Result<()>>>> + Send;
}

/// Sends what was refused again, in shrinking groups. Only a message that is refused alone is bad.
pub(super) async fn settle(
    mut queue: VecDeque<Unsettled>,
    topic: &impl Resend,
    destination: &str,
) -> Result<()> {
    let mut span = 1;
    loop {
        while let Some(stored) = queue.pop_front_if(|it| it.is_stored) {
            stored.envelope.written();
        }
        let group = queue.iter().take(span).take_while(|it| !it.is_stored);
        let group: Vec<_> = group.map(|it| &it.message).collect();
        if group.is_empty() {
            return Ok(());
        }
        let outcomes = topic.resend(group).await?;
        if let [Err(error)] = &*outcomes
            && is_bad_event(error)
            && let Some(bad) = queue.pop_front()
        {
            let refusal = error.clone().with_context(destination);
            if bad.envelope.reject(refusal).is_break() {
                return Err(error.clone());
            }
            span = 1;
            continue;
        }

        let (group, later) = queue.make_contiguous().split_at_mut(outcomes.len());
        for (sent, outcome) in group.iter_mut().zip(&outcomes) {
            sent.is_stored = is_stored(outcome)?;
        }
        // A message that overtook an earlier one of its key is resent, so the key ends on it.
        let stored = group.iter().filter(|it| it.is_stored);
        let keys: HashSet<_> = stored.filter_map(|it| it.message.key.as_ref()).collect();
        for waiting in later {
            let key = waiting.message.key.as_ref();
            waiting.is_stored &= key.is_none_or(|key| !keys.contains(key));
        }
        let has_passed = outcomes.iter().all(Result::is_ok);
        span = if has_passed {
            group.len() * 2
        } else {
            group.len() / 2
        };
    }
}
