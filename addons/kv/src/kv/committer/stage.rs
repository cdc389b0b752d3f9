//! Puts a group of requests in order at the head of the log, each after the writes of those before.

use whitewater_client::{Error, ErrorKind, Result};

use super::{Answer, Request, Verdict, Work};
use crate::kv::{
    attempt::Attempt,
    commit::{self, MAX_COMMIT_BYTES, Writes},
    op::{self, Op},
};

/// Gives each request's answer, and the writes that must follow the snapshot for those to hold.
pub(super) async fn stage(
    attempt: &mut Attempt,
    group: &mut [Request],
) -> Result<(Vec<Answer>, Vec<Writes>)> {
    let ops = group.iter().flat_map(|request| match &request.work {
        Work::Ops(ops) => &ops[..],
        Work::Transaction(..) => &[],
    });
    let keys = ops.filter_map(Op::key_read).cloned().collect();
    // Any other error comes again below, to the one request that it concerns.
    if let Some(outage) = attempt.load(keys).await.err().filter(is_outage) {
        return Err(outage);
    }

    let (mut answers, mut transactions) = (Vec::new(), Vec::new());
    let mut room = MAX_COMMIT_BYTES;
    for request in group {
        let (outcomes, writes) = match &mut request.work {
            Work::Ops(ops) => match op::apply(attempt, ops, MAX_COMMIT_BYTES).await {
                Ok(applied) => applied,
                Err(error) if is_outage(&error) => return Err(error),
                Err(error) => {
                    answers.push(Some(Err(error)));
                    continue;
                }
            },
            Work::Transaction(own, isolation) => {
                if !own.validate(&attempt.snapshot, *isolation).await? {
                    answers.push(Some(Ok(Verdict::Conflict)));
                    continue;
                }
                // It waits to see whether those before it commit.
                if own.conflicts_with(&attempt.writes, *isolation) {
                    answers.push(None);
                    continue;
                }
                (Vec::new(), own.writes.clone())
            }
        };
        let Some(left) = room.checked_sub(commit::size(&writes)) else {
            answers.push(None);
            continue;
        };
        room = left;
        answers.push(Some(Ok(Verdict::Committed(outcomes))));
        if !writes.is_empty() {
            attempt.writes.extend(writes.clone());
            transactions.push(writes);
        }
    }
    Ok((answers, transactions))
}

fn is_outage(error: &Error) -> bool {
    error.is_transient() || error.kind() == ErrorKind::TimedOut
}
