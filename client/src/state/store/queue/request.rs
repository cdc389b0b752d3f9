//! A write as it goes to the server, and as it is saved beforehand.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::runtime::Operation;
use crate::{Client, Error, Name, Result, wire};

const SAVED_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::state::store) enum Request {
    Mutate(wire::StateStoreMutate),
    Clear(wire::StateStoreClear),
    Replay(wire::StateStoreReplay),
}

/// The payload of a record in a write log.
#[derive(Serialize, Deserialize)]
struct Saved<R> {
    version: u32,
    write: R,
}

/// How hard a send tries.
#[derive(Clone, Copy)]
pub(super) enum Tries {
    Until(Duration),
    /// One attempt, at this endpoint unless it is known to be down.
    Once(usize),
}

impl Request {
    pub(super) fn mutation_id_mut(&mut self) -> &mut Uuid {
        match self {
            Self::Mutate(request) => &mut request.mutation_id,
            Self::Clear(request) => &mut request.mutation_id,
            Self::Replay(request) => &mut request.mutation_id,
        }
    }

    pub(super) fn to_saved(&self) -> Result<Vec<u8>> {
        let saved = Saved {
            version: SAVED_VERSION,
            write: self,
        };
        serde_json::to_vec(&saved)
            .map_err(|error| Error::invalid("the write cannot be saved").with_source(error))
    }

    /// A saved write to `store`. Anyone who may append to the log may have put anything there.
    pub(super) fn from_saved(payload: &[u8], store: &Name) -> Option<Self> {
        let Saved::<Self> { version, write } = serde_json::from_slice(payload).ok()?;
        let target = match &write {
            Self::Mutate(request) => &request.store,
            Self::Clear(request) => &request.store,
            Self::Replay(request) => &request.store,
        };
        (version == SAVED_VERSION && target == store).then_some(write)
    }

    pub(super) async fn send(
        &self,
        client: &Client,
        tries: Tries,
    ) -> Result<wire::StoreMutationResponse> {
        match self {
            Self::Mutate(request) => call(client, request, tries).await,
            Self::Clear(request) => call(client, request, tries).await,
            Self::Replay(request) => call(client, request, tries).await,
        }
    }
}

async fn call<O: Operation>(client: &Client, request: &O, tries: Tries) -> Result<O::Response> {
    let call = client.request(request);
    match tries {
        Tries::Until(deadline) => call.deadline(deadline).send().await,
        Tries::Once(endpoint) => call.prefer_endpoint(endpoint).once().send().await,
    }
}
