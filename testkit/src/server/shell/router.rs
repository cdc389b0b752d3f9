//! From method and path to operation and handler.

use foldhash::HashMap;
use http::{Method, StatusCode};
use whitewater_client::wire::OPERATIONS;
use whitewater_client::wire::limits::MAX_BODY_BYTES;

use crate::options::Options;
use crate::server::routes::{HANDLERS, Handler, OTHER_ROUTES};

const STORE_JOURNAL: [&str; 2] = ["state_store.journal_entries", "state_store.replay"];

#[derive(Clone, Copy, Debug)]
pub(super) struct Route {
    method: &'static str,
    pub operation: &'static str,
    pub max_body_bytes: usize,
    pub read_only: bool,
    /// `None` where this server is too old to have the route.
    pub handler: Option<Handler>,
}

#[derive(Debug)]
pub(crate) struct Router(HashMap<&'static str, Vec<Route>>);

impl Router {
    pub fn new(options: &Options) -> Self {
        let contract = OPERATIONS
            .iter()
            .map(|info| (info.method, info.path, info.id));
        let mut routes = HashMap::<_, Vec<_>>::default();
        for (method, path, operation) in contract.chain(OTHER_ROUTES.iter().copied()) {
            let info = OPERATIONS.iter().find(|info| info.id == operation);
            let too_new = options.no_store_journal && STORE_JOURNAL.contains(&operation);
            let handler = HANDLERS.iter().find(|(id, _)| *id == operation && !too_new);
            routes.entry(path).or_default().push(Route {
                method,
                operation,
                max_body_bytes: info
                    .and_then(|info| info.max_body_bytes)
                    .unwrap_or(MAX_BODY_BYTES),
                read_only: info.is_some_and(|info| info.read_only),
                handler: handler.map(|(_, handler)| *handler),
            });
        }
        Self(routes)
    }

    pub(super) fn find(&self, method: &Method, path: &str) -> Result<Route, StatusCode> {
        let routes = self.0.get(path).ok_or(StatusCode::NOT_FOUND)?;
        let route = routes.iter().find(|route| route.method == method);
        route.copied().ok_or(StatusCode::METHOD_NOT_ALLOWED)
    }
}

/// The id as the router spells it, if there is such an operation.
pub(crate) fn operation_id(id: &str) -> Option<&'static str> {
    let contract = OPERATIONS.iter().map(|info| info.id);
    let mut known = contract.chain(OTHER_ROUTES.iter().map(|route| route.2));
    known.find(|known| *known == id)
}
