//! From method and path to route.

use foldhash::HashMap;
use http::{Method, StatusCode};

use crate::options::Options;
use crate::server::reply::Reply;
use crate::server::routes::{ROUTES, Route};

const STORE_JOURNAL: [&str; 2] = ["state_store.journal_entries", "state_store.replay"];

#[derive(Debug)]
pub(crate) struct Router(HashMap<&'static str, Route>);

impl Router {
    pub fn new(options: &Options) -> Self {
        let by_path = |mut route: Route| {
            if options.no_store_journal && STORE_JOURNAL.contains(&route.operation) {
                route.handler = |_, _| Ok(Reply::default().with_status(StatusCode::NOT_FOUND));
            }
            (route.path, route)
        };
        Self(ROUTES.iter().copied().map(by_path).collect())
    }

    pub(super) fn find(&self, method: &Method, path: &str) -> Result<Route, StatusCode> {
        let route = self.0.get(path).ok_or(StatusCode::NOT_FOUND)?;
        (route.method == method)
            .then_some(*route)
            .ok_or(StatusCode::METHOD_NOT_ALLOWED)
    }
}

/// The id as the router spells it, if the cluster serves such an operation.
pub(crate) fn operation_id(id: &str) -> Option<&'static str> {
    ROUTES
        .iter()
        .map(|route| route.operation)
        .find(|known| *known == id)
}
