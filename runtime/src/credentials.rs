//! The API key, which can change while the service runs.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::HeaderValue;
use tokio::time::Instant;

use crate::{BoxError, Error, Result};

/// How often a provider is asked, and how long a new key may be unknown to a node that lags.
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);
/// A key that is short of a grant is refused on every call, and must not flood its provider.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(100);

type KeyFuture = Pin<Box<dyn Future<Output = Result<String, BoxError>> + Send>>;

/// Gives the current API key. It is asked before the first call, every 30 s, and after a refusal.
#[derive(Clone)]
pub struct KeyProvider(Arc<dyn Fn() -> KeyFuture + Send + Sync>);

impl KeyProvider {
    /// A provider that calls `fetch`.
    pub fn new<F>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        Self(Arc::new(move || Box::pin(fetch())))
    }

    /// A provider that reads the file at `path`, such as a mounted secret.
    pub fn file(path: impl Into<std::path::PathBuf>) -> Self {
        let path = path.into();
        Self::new(move || {
            let text = std::fs::read_to_string(&path);
            std::future::ready(
                text.map_err(|cause| format!("cannot read {}: {cause}", path.display()).into()),
            )
        })
    }
}

impl std::fmt::Debug for KeyProvider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("KeyProvider").finish_non_exhaustive()
    }
}

#[derive(Default)]
struct State {
    key: Option<Arc<str>>,
    replaced_at: Option<Instant>,
    refreshed_at: Option<Instant>,
}

pub(crate) struct Credentials {
    state: Mutex<State>,
    provider: Option<KeyProvider>,
    refreshing: tokio::sync::Mutex<()>,
}

impl Credentials {
    pub fn new(key: Option<&str>, provider: Option<KeyProvider>) -> Result<Self> {
        let key = key.map(checked).transpose()?;
        Ok(Self {
            state: Mutex::new(State {
                key,
                ..State::default()
            }),
            provider,
            refreshing: tokio::sync::Mutex::default(),
        })
    }

    pub fn set(&self, key: &str) -> Result<()> {
        let key = checked(key)?;
        let mut state = self.state.lock();
        if state
            .key
            .replace(Arc::clone(&key))
            .is_some_and(|old| old != key)
        {
            state.replaced_at = Some(Instant::now());
        }
        Ok(())
    }

    /// Whether some node may not know the key yet.
    pub fn is_new(&self) -> bool {
        (self.state.lock().replaced_at).is_some_and(|at| at.elapsed() < REFRESH_INTERVAL)
    }

    /// The key to send. A provider is waited for until `deadline` only if there is no key yet.
    pub async fn current(self: &Arc<Self>, deadline: Instant) -> Result<Option<Arc<str>>> {
        let (key, is_due) = {
            let state = self.state.lock();
            let is_due = || {
                state
                    .refreshed_at
                    .is_none_or(|at| at.elapsed() > REFRESH_INTERVAL)
            };
            (state.key.clone(), self.provider.is_some() && is_due())
        };
        if key.is_none() && self.provider.is_some() {
            Box::pin(self.refresh(Instant::now(), deadline)).await?;
            return Ok(self.state.lock().key.clone());
        }
        if is_due && self.refreshing.try_lock().is_ok() {
            let (this, now) = (Arc::clone(self), Instant::now());
            tokio::spawn(async move { this.refresh_or_warn(now, now + REFRESH_INTERVAL).await });
        }
        Ok(key)
    }

    /// Whether there is another key to try than the one that was just `refused`.
    pub async fn has_other_than(&self, refused: Option<&str>, deadline: Instant) -> bool {
        let has_other = || self.state.lock().key.as_deref() != refused;
        if !has_other() {
            self.refresh_or_warn(Instant::now(), deadline).await;
        }
        has_other()
    }

    async fn refresh_or_warn(&self, since: Instant, deadline: Instant) {
        if let Err(error) = self.refresh(since, deadline).await {
            tracing::warn!(?error, "keeping the last API key");
        }
    }

    /// Asks the provider, unless another call has asked it after `since`.
    async fn refresh(&self, since: Instant, deadline: Instant) -> Result<()> {
        let Some(provider) = &self.provider else {
            return Ok(());
        };
        let ask = async {
            let _one_at_a_time = self.refreshing.lock().await;
            let last = self.state.lock().refreshed_at;
            if last > Some(since) && self.state.lock().key.is_some() {
                return Ok(());
            }
            tokio::time::sleep_until(last.map_or(since, |last| last + MIN_REFRESH_INTERVAL)).await;
            self.state.lock().refreshed_at = Some(Instant::now());
            Ok(self.set(&provider.0().await?)?)
        };
        let outcome = tokio::time::timeout_at(deadline, ask).await;
        outcome
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            .map_err(|cause: BoxError| {
                Error::invalid("the API key's provider gave no key").with_source(cause)
            })
    }
}

fn checked(key: &str) -> Result<Arc<str>> {
    let key = key.trim_prefix('\u{feff}').trim();
    if key.is_empty() {
        return Err(Error::invalid("the API key is empty"));
    }
    HeaderValue::try_from(key)
        .map_err(|_| Error::invalid("the API key holds a line break or a control character"))?;
    Ok(key.into())
}
