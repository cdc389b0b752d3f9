//! State per key that counts each event once, whatever is replayed.
//!
//! Cursors have no order, and merged sources interleave differently each time, so no position can
//! say which events a state includes. Each event's result is therefore stored under its id, in the
//! commit that changes the state, and a replay is answered from there.

use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use whitewater_client::{BoxError, Bytes, Client, Error, ErrorKind, Result, WwCodec};
use whitewater_kv::{Batch, Kv, MAX_COMMIT_BYTES, MAX_KEY_BYTES};

use super::{Flow, Step};
use crate::Event;
use crate::control::{Control, Policy, catch_panic, refused};

/// Row keys begin with the format's version and the kind of row.
const STATE_ROW: &[u8] = b"\x01s";
const RESULT_ROW: &[u8] = b"\x01r";
/// A result row begins with one of these.
const OUTPUT: u8 = b'o';
const FAILURE: u8 = b'f';

const EVENTS_PER_COMMIT: usize = 128;
/// What one event's two rows take in a commit, beside the key, the state and the output.
const ROW_OVERHEAD: usize = 64;
const COMMIT_BUDGET_BYTES: usize = MAX_COMMIT_BYTES - 1000;

/// A state of type `S` for each key, kept in a StateStore. See [`Flow::map_with_state`].
pub struct KeyedState<K, S> {
    rows: Kv<Bytes, Bytes>,
    types: PhantomData<fn(K) -> S>,
}

impl<K: WwCodec, S: WwCodec> KeyedState<K, S> {
    /// Opens the StateStore called `name`, and declares it if it is missing. Nothing else may
    /// write to it. This can be cancelled and called again.
    pub async fn open(client: &Client, name: impl AsRef<str>) -> Result<Self> {
        Ok(Self {
            rows: Kv::open(client.store(name)?).await?,
            types: PhantomData,
        })
    }

    /// The state of `key`, if it has had an event. Cancelling is safe.
    pub async fn get(&self, key: &K) -> Result<Option<S>> {
        let stored = self.rows.get(state_row(key)?).await?;
        Ok(stored.map(S::decode).transpose()?)
    }
}

impl<K, S> fmt::Debug for KeyedState<K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeyedState").field(&self.rows).finish()
    }
}

impl<K: WwCodec, V: Send + Sync + 'static> Flow<K, V> {
    /// Replaces each value by what `update` makes of the event and of its key's state, which
    /// begins as `S::default()`. Events keep their order.
    ///
    /// An event changes the state once. When it is replayed, it yields the value that it yielded
    /// the first time. An `Err` leaves the state as it was. `update` may be called again before
    /// its result is committed, so it should have no other effects.
    pub fn map_with_state<S, U, E>(
        self,
        state: &KeyedState<K, S>,
        update: impl Fn(&mut S, &Event<K, V>) -> Result<U, E> + Send + Sync + 'static,
    ) -> Flow<K, U>
    where
        S: WwCodec + Default,
        U: WwCodec,
        E: Into<BoxError>,
    {
        let apply = move |event: &Event<K, V>, stored: Option<Bytes>| {
            let mut state = stored.map(S::decode).transpose()?.unwrap_or_default();
            let change = catch_panic(|| update(&mut state, event).map_err(refused)).flatten();
            let encode = |output| Ok((encoded(&[], &state)?, encoded(&[OUTPUT], &output)?));
            Ok(change.and_then(encode))
        };
        let stage = Stage {
            rows: state.rows.clone(),
            control: Arc::clone(&self.control),
            apply: Box::new(apply),
        };
        let start = (
            stage,
            self.events.ready_chunks(EVENTS_PER_COMMIT),
            Vec::new(),
        );
        let commits = stream::unfold(start, async |(stage, mut chunks, mut events)| {
            if events.is_empty() {
                events = chunks.next().await?;
            }
            let attempt = || stage.rows.transaction(|rows| stage.advance(rows, &events));
            let results = match stage.control.retry_outages(attempt).await {
                Ok(results) => results,
                Err(error) => {
                    stage.control.fail(error.with_context("the state"));
                    return None;
                }
            };
            let answered: Vec<_> = events.drain(..results.len()).zip(results).collect();
            Some((stream::iter(answered), (stage, chunks, events)))
        });
        let steps = commits.flatten().map(|(event, result)| emit(event, result));
        Flow::from_steps(self.control, steps.boxed())
    }
}

/// Gives the new state and the result row, or the event's failure. A state that cannot be read is
/// no fault of the event, and is the outer error.
type Apply<K, V> =
    dyn Fn(&Event<K, V>, Option<Bytes>) -> Result<Result<(Bytes, Bytes)>> + Send + Sync;

struct Stage<K, V> {
    rows: Kv<Bytes, Bytes>,
    control: Arc<Control>,
    apply: Box<Apply<K, V>>,
}

impl<K: WwCodec, V> Stage<K, V> {
    /// Answers as many of `events` as fit in one commit, and at least one.
    async fn advance(
        &self,
        rows: Kv<Bytes, Bytes>,
        events: &[Event<K, V>],
    ) -> Result<Vec<Result<Bytes>>> {
        let ops = rows.batch();
        let keys: Vec<_> = (events.iter())
            .map(|event| (state_row(&event.key), result_row(event)))
            .collect();
        let reads = keys
            .iter()
            .zip(events)
            .map(|((state_row, result_row), event)| {
                let state = state_row.as_ref();
                let state = state.map_or_else(|_| Batch::ready(None), |row| ops.get(row));
                let former =
                    former_row(event).map_or_else(|| Batch::ready(None), |row| ops.get(row));
                state.join(ops.get(result_row)).join(former)
            });
        let reads: Batch<Vec<_>> = reads.collect();
        let found = rows.run(reads).await?;

        let stops_at_failure = matches!(self.control.settings.lock().policy, Policy::Stop);
        let (mut writes, mut results, mut room) = (HashMap::new(), Vec::new(), COMMIT_BUDGET_BYTES);
        let mut moved = Vec::new();
        for ((event, (state_row, result_row)), ((state, earlier), former)) in
            events.iter().zip(keys).zip(found)
        {
            if let Some(earlier) = writes.get(&result_row).cloned().or(earlier) {
                results.push(Ok(earlier));
                continue;
            }
            // A result that version 0.1.0 stored moves to the event's present id.
            if let Some((row, result)) = former_row(event).zip(former)
                && !moved.contains(&row)
            {
                let Some(left) = room.checked_sub(ROW_OVERHEAD + result.len()) else {
                    break;
                };
                room = left;
                moved.push(row);
                writes.insert(result_row, result.clone());
                results.push(Ok(result));
                continue;
            }
            let change = match state_row {
                Ok(row) => (self.apply)(event, writes.get(&row).cloned().or(state))?
                    .and_then(|(state, result)| within_limit(row, state, result)),
                Err(error) => Err(error),
            };
            let (state, result) = match change {
                Ok((state, result)) => (Some(state), Ok(result)),
                Err(error) if stops_at_failure => {
                    results.push(Err(error));
                    break;
                }
                Err(error) => (None, Err(error)),
            };
            // A failure is stored too, or a replay might succeed on a later state.
            let failure = |error: Error| [&[FAILURE], error.reason().as_bytes()].concat().into();
            let stored: Bytes = result.clone().unwrap_or_else(failure);
            let state_bytes = state.as_ref().map(|(row, state)| row.len() + state.len());
            let cost = ROW_OVERHEAD + stored.len() + state_bytes.unwrap_or(0);
            let Some(left) = room.checked_sub(cost) else {
                break;
            };
            room = left;
            writes.extend(state);
            writes.insert(result_row, stored);
            results.push(result);
        }
        let puts = writes.iter().map(|(k, v)| ops.put(k, v));
        let changes: Batch<Vec<()>> = puts
            .chain(moved.iter().map(|row| ops.delete(row)))
            .collect();
        rows.run(changes).await?;
        Ok(results)
    }
}

fn within_limit(row: Bytes, state: Bytes, result: Bytes) -> Result<((Bytes, Bytes), Bytes)> {
    let (bytes, limit) = (
        row.len() + state.len() + result.len(),
        COMMIT_BUDGET_BYTES - ROW_OVERHEAD,
    );
    if bytes > limit {
        return Err(Error::invalid(format!(
            "the key, its state and the output take {bytes} bytes, and may take {limit}"
        )));
    }
    Ok(((row, state), result))
}

fn emit<K, V, U: WwCodec>(event: Event<K, V>, result: Result<Bytes>) -> Step<K, U> {
    let output = result.and_then(|row| match row.split_first() {
        Some((&OUTPUT, _)) => Ok(U::decode(row.slice(1..))?),
        other => {
            let reason = String::from_utf8_lossy(other.map_or(&[], |(_, reason)| reason));
            let message = format!("the event failed in an earlier run: {reason}");
            Err(Error::new(ErrorKind::Handler, message))
        }
    });
    // Under a new id, the output can go through the same state again as an event of its own.
    let envelope = event.envelope.derive(0);
    event.envelope.done();
    envelope.emit_or_reject(output.map(|output| (event.key, output)))
}

fn state_row(key: &impl WwCodec) -> Result<Bytes> {
    let row = encoded(STATE_ROW, key)?;
    if row.len() > MAX_KEY_BYTES {
        let limit = MAX_KEY_BYTES - STATE_ROW.len();
        return Err(Error::invalid(format!(
            "a key with state has at most {limit} bytes"
        )));
    }
    Ok(row)
}

fn result_row<K, V>(event: &Event<K, V>) -> Bytes {
    [RESULT_ROW, event.id().as_bytes()].concat().into()
}

fn former_row<K, V>(event: &Event<K, V>) -> Option<Bytes> {
    let (id, _) = event.envelope.former_id()?;
    Some([RESULT_ROW, id.as_bytes()].concat().into())
}

fn encoded(prefix: &[u8], value: &impl WwCodec) -> Result<Bytes> {
    let mut bytes = prefix.to_vec();
    value.encode(&mut bytes)?;
    Ok(bytes.into())
}
