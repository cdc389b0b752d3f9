//! The connections of a service: bounded in number, and replaced when they may be dead.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::Result;

type Build = Box<dyn Fn() -> Result<reqwest::Client> + Send + Sync>;

pub(crate) struct Pool {
    /// One permit for each request that may be in flight, and so for each connection in use.
    pub permits: Semaphore,
    current: Mutex<Arc<reqwest::Client>>,
    build: Build,
}

impl Pool {
    pub fn new(max_connections: usize, build: Build) -> Result<Self> {
        Ok(Self {
            permits: Semaphore::new(max_connections.clamp(1, Semaphore::MAX_PERMITS)),
            current: Mutex::new(Arc::new(build()?)),
            build,
        })
    }

    pub fn get(&self) -> Arc<reqwest::Client> {
        Arc::clone(&self.current.lock())
    }

    /// Drops the idle connections of `silent`, unless another request has already done so.
    ///
    /// What silenced one connection, such as a firewall that forgot it, has usually silenced all.
    pub fn replace(&self, silent: &Arc<reqwest::Client>) {
        let mut current = self.current.lock();
        if Arc::ptr_eq(&current, silent)
            && let Ok(fresh) = (self.build)()
        {
            *current = Arc::new(fresh);
        }
    }
}
