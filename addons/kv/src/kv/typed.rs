//! Turns typed calls into batches of operations on bytes.

use std::{
    fmt,
    ops::{Bound, Range},
    sync::Arc,
};

use bytes::Bytes;
use whitewater_client::codec::KeyOrder;
use whitewater_client::store::{Arg, ArgRange};
use whitewater_client::{Error, Result, Store};

use super::{
    batch::Batch,
    commit::{self, Key, MAX_KEY_BYTES, Space},
    key_order,
    op::Op,
};
use crate::{arbiter::Cas, row};

/// Makes [`Batch`]es with the codecs of a [`Kv`](super::Kv), whose methods these mirror.
pub struct Batches<K, V> {
    pub(super) store: Store<K, V>,
    /// The store's, which its first opener chose. This handle's key codec may have another.
    pub(super) order: Arc<KeyOrder>,
}

impl<K: 'static, V: Send + 'static> Batches<K, V> {
    /// The value at `key`.
    pub fn get(&self, key: impl Arg<K>) -> Batch<Option<V>> {
        self.on_key(Space::Values, key, |key, codecs| {
            Batch::single(Ok(Op::Read(key.clone())), move |outcome| {
                codecs.decode(&key, outcome.found)
            })
        })
    }

    /// Sets the value at `key`.
    pub fn put(&self, key: impl Arg<K>, value: &V) -> Batch<()> {
        self.write(Space::Values, key, Some(value))
    }

    /// Removes the value at `key`, if there is one.
    pub fn delete(&self, key: impl Arg<K>) -> Batch<()> {
        self.write(Space::Values, key, None)
    }

    /// Sets `key` to `new` if its value equals `expected`, where `None` is absent.
    pub fn compare_and_set(
        &self,
        key: impl Arg<K>,
        expected: Option<&V>,
        new: Option<&V>,
    ) -> Batch<Cas<(), Option<V>>>
    where
        V: PartialEq + Sync,
    {
        self.on_key(Space::Values, key, |key, codecs| {
            let op = codecs.swap(&key, expected, new);
            Batch::single(op, move |outcome| match outcome.written {
                0 => codecs.decode(&key, outcome.found).map(Cas::Lost),
                _ => Ok(Cas::Won(())),
            })
        })
    }

    /// Removes the first `max` values in `range`, and counts them.
    pub fn delete_range(&self, range: impl ArgRange<K>, max: usize) -> Batch<usize> {
        let op = self
            .range(Space::Values, range)
            .map(|range| Op::DeleteRange { range, max });
        Batch::single(op, |outcome| Ok(outcome.written))
    }

    /// The counter at `key`, if it has been set or incremented.
    pub fn counter(&self, key: impl Arg<K>) -> Batch<Option<i64>> {
        self.on_key(Space::Counters, key, |key, _| {
            Batch::single(Ok(Op::Read(key.clone())), move |outcome| {
                outcome
                    .found
                    .map(|bytes| decode_counter(&key, &bytes))
                    .transpose()
            })
        })
    }

    /// Adds `delta` to the counter at `key`, and gives the new value.
    pub fn increment(&self, key: impl Arg<K>, delta: i64) -> Batch<i64> {
        self.on_key(Space::Counters, key, |key, codecs| {
            let counter = key.clone();
            let add = move |found: Option<&Bytes>| {
                let before = found.map_or(Ok(0), |bytes| decode_counter(&counter, bytes))?;
                let Some(after) = before.checked_add(delta) else {
                    return Err(Error::invalid(format!(
                        "adding {delta} to the counter `{}`, which is {before}, would overflow",
                        codecs.encoded_key(&counter)?.escape_ascii()
                    )));
                };
                Ok(after)
            };
            let finish = add.clone();
            let decide =
                Arc::new(move |found: Option<&Bytes>| Ok(Some(Some(encode_counter(add(found)?)))));
            let op = Op::Update {
                key,
                value_bytes: size_of::<i64>(),
                decide,
            };
            Batch::single(Ok(op), move |outcome| finish(outcome.found.as_ref()))
        })
    }

    /// Sets the counter at `key`.
    pub fn set_counter(&self, key: impl Arg<K>, value: i64) -> Batch<()> {
        self.on_key(Space::Counters, key, |key, _| {
            Batch::single(Ok(Op::Write(key, Some(encode_counter(value)))), |_| Ok(()))
        })
    }

    /// Removes the counter at `key`, if there is one.
    pub fn delete_counter(&self, key: impl Arg<K>) -> Batch<()> {
        self.write(Space::Counters, key, None)
    }

    fn write(&self, space: Space, key: impl Arg<K>, value: Option<&V>) -> Batch<()> {
        self.on_key(space, key, |key, codecs| {
            let op = codecs
                .encode_write(&key, value)
                .map(|value| Op::Write(key, value));
            Batch::single(op, |_| Ok(()))
        })
    }

    fn swap(&self, key: &Key, expected: Option<&V>, new: Option<&V>) -> Result<Op>
    where
        V: PartialEq + Sync,
    {
        let new = self.encode_write(key, new)?;
        // Values are compared, not their bytes: a map, for one, has many encodings.
        let expected = self.decode(key, self.encode(expected)?)?;
        let (codecs, own_key) = (self.clone(), key.clone());
        Ok(Op::Update {
            key: key.clone(),
            value_bytes: new.as_ref().map_or(0, Bytes::len),
            decide: Arc::new(move |found| {
                Ok((codecs.decode(&own_key, found.cloned())? == expected).then(|| new.clone()))
            }),
        })
    }

    fn on_key<T: Send + 'static>(
        &self,
        space: Space,
        key: impl Arg<K>,
        make: impl FnOnce(Key, Self) -> Batch<T>,
    ) -> Batch<T> {
        let checked = self.store.encode_key(key).and_then(|key| {
            row::check_user_key(&key)?;
            self.stored_key(space, &key)
        });
        match checked {
            Ok(key) => make(key, self.clone()),
            Err(error) => Batch::failed(error),
        }
    }

    fn stored_key(&self, space: Space, encoded: &[u8]) -> Result<Key> {
        let stored = key_order::to_stored(&self.order, encoded);
        if stored.len() > MAX_KEY_BYTES {
            let length = stored.len();
            return Err(Error::invalid(format!(
                "a key may have {MAX_KEY_BYTES} bytes, not {length}"
            )));
        }
        Ok(Key::new(space, &stored))
    }

    /// The key as the user's codec wrote it.
    fn encoded_key(&self, key: &Key) -> Result<Bytes> {
        key_order::from_stored(&self.order, key.without_space())
            .ok_or_else(|| row::foreign(&key.row_key()))
    }

    pub(super) fn decode_key(&self, key: &Key) -> Result<K> {
        self.store.decode_key(self.encoded_key(key)?)
    }

    pub(super) fn decode_value(&self, key: &Key, value: Bytes) -> Result<V> {
        self.store.decode_value(&self.encoded_key(key)?, value)
    }

    /// Fails unless the store keeps this handle's keys in the order that Rust gives them.
    fn check_order(&self) -> Result<()> {
        let (name, key) = (self.store.name(), std::any::type_name::<K>());
        let remedy = match self.store.codecs().key().key_order() {
            Some(order) if order == *self.order => return Ok(()),
            Some(_) => {
                "the store was created with another key type, or by version 0.1.0; copy it to a new one"
            }
            None => "use a key codec that keeps their order, such as `codec::Ordered`",
        };
        Err(Error::invalid(format!(
            "keys of type `{key}` do not sort in {name} as they do in Rust, so the only range of \
             them is `..`: {remedy}"
        )))
    }

    pub(super) fn range(&self, space: Space, range: impl ArgRange<K>) -> Result<Range<Key>> {
        let (lower, upper) =
            range.map_bounds(|key| self.stored_key(space, &self.store.encode_key(key)?));
        let all = Key::all_of(space);
        match (&lower, &upper) {
            (Bound::Unbounded, Bound::Unbounded) => return Ok(all),
            (Bound::Included(Ok(first)), Bound::Included(Ok(last))) if first == last => {}
            _ => self.check_order()?,
        }
        let start = match lower {
            Bound::Included(key) => key?,
            Bound::Excluded(key) => key?.successor(),
            Bound::Unbounded => all.start,
        };
        let end = match upper {
            Bound::Included(key) => key?.successor(),
            Bound::Excluded(key) => key?,
            Bound::Unbounded => {
                key_order::end(&self.order).map_or(all.end, |end| Key::new(space, end))
            }
        };
        Ok(start..end)
    }

    fn encode(&self, value: Option<&V>) -> Result<Option<Bytes>> {
        value
            .map(|value| self.store.encode_value(value))
            .transpose()
    }

    fn encode_write(&self, key: &Key, value: Option<&V>) -> Result<Option<Bytes>> {
        let value = self.encode(value)?;
        commit::check_size(commit::size([(key, &value)]))?;
        Ok(value)
    }

    fn decode(&self, key: &Key, found: Option<Bytes>) -> Result<Option<V>> {
        found.map(|bytes| self.decode_value(key, bytes)).transpose()
    }
}

fn encode_counter(value: i64) -> Bytes {
    Bytes::copy_from_slice(&value.to_be_bytes())
}

pub(super) fn decode_counter(key: &Key, bytes: &[u8]) -> Result<i64> {
    bytes
        .try_into()
        .map(i64::from_be_bytes)
        .map_err(|_| row::foreign(&key.row_key()))
}

impl<K, V> Clone for Batches<K, V> {
    fn clone(&self) -> Self {
        Self {
            store: self.store.clone(),
            order: self.order.clone(),
        }
    }
}

impl<K, V> fmt::Debug for Batches<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Batches").field(self.store.codecs()).finish()
    }
}
