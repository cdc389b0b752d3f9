//! Holds a store's puts to the schemas that are registered for it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{Store, StoreRef};
use crate::Result;
use crate::codec::Schemas;
use crate::feed::registered::{RegistryState, schema_error};
use crate::state::rows::undecodable;

/// A store is never opened anew, so it looks again as often as the official SDKs do.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5 * 60);

/// The lock is fair, so writes that wait for a lookup keep their order.
#[derive(Default)]
pub(super) struct SchemaCache(Mutex<Option<Cached>>);

struct Cached {
    schemas: Schemas,
    read_at: Instant,
    registry_changes: u64,
}

impl StoreRef {
    async fn schemas(&self) -> Result<Schemas> {
        let mut cache = self.shared.schemas.0.lock().await;
        let registry_changes = self
            .client
            .shared::<RegistryState>()
            .changes
            .load(Ordering::Relaxed);
        if let Some(cached) = &*cache
            && cached.registry_changes == registry_changes
            && cached.read_at.elapsed() < REFRESH_INTERVAL
        {
            return Ok(cached.schemas.clone());
        }
        let schemas = Box::pin(self.client.registered_schemas(&self.name)).await?;
        *cache = Some(Cached {
            schemas: schemas.clone(),
            read_at: Instant::now(),
            registry_changes,
        });
        Ok(schemas)
    }

    /// Keeps a write that needs no check from overtaking a put that waits for one.
    pub(super) async fn wait_for_schema_checks(&self) {
        drop(self.shared.schemas.0.lock().await);
    }
}

impl<K: 'static, V: 'static> Store<K, V> {
    /// The schemas that must see each put of this handle. It fails if its types cannot meet them.
    pub(super) async fn schemas_to_check(&self) -> Result<Schemas> {
        let schemas = self.target.schemas().await?;
        schemas.needed_for(&self.codecs).map_err(schema_error)
    }

    pub(super) async fn check_schemas(&self, key: &[u8], payload: &[u8]) -> Result<()> {
        let schemas = self.schemas_to_check().await?;
        (schemas.validate(key, payload)).map_err(|cause| undecodable(self.name(), key, cause))
    }
}
