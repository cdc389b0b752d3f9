//! Deletes the history that a policy no longer keeps.

use crate::server::state::State;

pub(crate) fn enforce_retention(state: &mut State) {
    let catalog = &state.catalog;
    if catalog.history_policies.is_empty() {
        return;
    }
    let now_ns = state.now_ns();
    for feed in catalog.feeds.iter() {
        if catalog.legal_holds.contains_key(&feed.feed_id) {
            continue;
        }
        let policy = catalog.effective_history_policy(feed);
        let oldest_kept = policy.expire_after_ns.map(|age| now_ns.saturating_sub(age));
        if let Some(log) = state.logs.get_mut(feed.feed_id) {
            log.trim(&mut state.memory, |record, stored_bytes| {
                oldest_kept.is_some_and(|time| record.ingest_time_ns < time)
                    || policy
                        .max_retained_bytes
                        .is_some_and(|max| stored_bytes > max)
            });
        }
    }
}
