//! Keeps an instance that has a foreign row from stopping the search for others.

use std::collections::HashMap;

use uuid::Uuid;
use whitewater_client::{Error, Result};
use whitewater_kv::register::{Entry, Query};

use crate::id::InstanceId;
use crate::machine::State;
use crate::time::Millis;

const PAGE: usize = 32;
/// How long searches pass over an instance whose write met a foreign row. Each try costs a barrier.
const SET_ASIDE: Millis = 10_000;

/// The instances of one store at which one searcher's last write met a foreign row.
#[derive(Clone, Debug, Default)]
pub(crate) struct Blocked(HashMap<InstanceId, Mark>);

#[derive(Clone, Debug)]
struct Mark {
    tried_at: Millis,
    /// Whether the instance was met since the last sweep.
    met: bool,
}

impl Blocked {
    /// Records how a write went. It says whether the instance is newly blocked.
    pub fn note<T>(&mut self, id: InstanceId, tried_at: Millis, outcome: &Result<T>) -> bool {
        if outcome.as_ref().is_err_and(Error::is_conflict) {
            let met = true;
            return self.0.insert(id, Mark { tried_at, met }).is_none();
        }
        if outcome.is_ok() {
            self.0.remove(&id);
        }
        false
    }

    /// The blocked instances that are due another try, then about a page of the others that
    /// `query` finds, and whether there may be more.
    ///
    /// Blocked ones never count towards the page, which they could fill for ever.
    pub(super) async fn search(
        &mut self,
        query: Query<Uuid, State, ()>,
        now: Millis,
    ) -> Result<(Vec<Entry<Uuid, State>>, bool)> {
        let mut query = query.limit(PAGE);
        let (mut found, mut others) = (Vec::new(), Vec::new());
        loop {
            let page = query.fetch().await?;
            for entry in page.entries {
                let Some(mark) = self.0.get_mut(&InstanceId(entry.key)) else {
                    others.push(entry);
                    continue;
                };
                mark.met = true;
                if now.abs_diff(mark.tried_at) >= SET_ASIDE {
                    found.push(entry);
                }
            }
            if page.next.is_none() || others.len() >= PAGE {
                found.append(&mut others);
                return Ok((found, page.next.is_some()));
            }
            query = query.after(page.next);
        }
    }

    /// Ends a round of searches. It forgets what they did not meet, which a rival may have finished.
    pub(super) fn sweep(&mut self) {
        self.0.retain(|_, mark| std::mem::take(&mut mark.met));
    }
}
