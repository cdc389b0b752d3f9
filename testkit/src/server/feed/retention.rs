//! Deletes the history that a policy no longer keeps.

use crate::clock::nanos;
use crate::server::state::State;

pub(crate) fn enforce_retention(state: &mut State) {
    let (catalog, now_ns) = (&state.catalog, state.background_ran_ns);
    if now_ns - state.retention_ran_ns < nanos(state.options.tuning.retention_interval) {
        return;
    }
    state.retention_ran_ns = now_ns;
    for feed in catalog.feeds.iter() {
        if catalog.legal_holds.contains_key(&feed.feed_id) {
            continue;
        }
        let policy = catalog.effective_history_policy(feed);
        let older_than_ns = policy
            .expire_after_ns
            .map_or(i64::MIN, |age| now_ns.saturating_sub(age));
        if let Some(log) = state.logs.get_mut(feed.feed_id) {
            log.expire(
                &mut state.memory,
                older_than_ns,
                policy.max_retained_bytes.unwrap_or(u64::MAX),
            );
        }
    }
}
