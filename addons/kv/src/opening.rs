//! Opens a store: marks it as one layer's, and checks that the server arbitrates mutation ids.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use whitewater_client::codec::NamedKeyDef;
use whitewater_client::{Error, ErrorKind, Result};

use crate::{
    arbiter::{self, Claim},
    read_index::{Access, ReadIndex},
    row::{self, Kind, Rows, Stored},
};

/// What a store's first row says of it.
pub(crate) struct Marker<'a> {
    pub layer: &'a str,
    pub format: u8,
    pub settings: &'a [u8],
}

/// The least of our keys.
pub(crate) fn marker_key() -> Bytes {
    row::own_key("", b"")
}

/// Declares the store and returns its layer's settings: those of `new`, unless it was opened before.
pub(crate) async fn open(
    index: &Arc<ReadIndex>,
    named_keys: &[NamedKeyDef],
    new: Marker<'_>,
) -> Result<Bytes> {
    let (rows, layer) = (&index.rows(), new.layer);
    let may_write = index.access == Access::ReadWrite;
    if may_write {
        rows.declare_with_keys(named_keys).await?;
    }
    let mut claim = Claim {
        kind: Kind::Marker,
        format: new.format,
        key: marker_key(),
        version: 1,
        body: [layer.as_bytes(), new.settings].concat().into(),
        named: Vec::new(),
    };
    let marker = match Stored::read(rows, Kind::Marker, &claim.key).await? {
        Some(marker) => marker,
        None if may_write => mark(index, &claim).await?,
        None => {
            index.try_advance().await?;
            let marker = Stored::read(&index.rows(), Kind::Marker, &claim.key).await?;
            let message = format!("{} is not a store of whitewater-kv", rows.name());
            marker.ok_or_else(|| Error::new(ErrorKind::Conflict, message))?
        }
    };
    if !marker.body.starts_with(layer.as_bytes()) {
        let message = format!(
            "the store {} holds the other layer of whitewater-kv",
            rows.name()
        );
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    (claim.format, claim.body) = (marker.format, marker.body);
    if may_write {
        check_deduplication(rows, &claim, marker.sequence).await?;
    }
    Ok(claim.body.slice(layer.len()..))
}

/// Whoever opens a store marks it before writing, so rows without a marker are not ours.
async fn mark(index: &Arc<ReadIndex>, claim: &Claim) -> Result<Stored> {
    let mut backoff = arbiter::backoff(&index.rows(), None);
    let mut first_row = None::<Bytes>;
    loop {
        let sequence = index.advance().await?;
        let rows = index.rows();
        if let Some(marker) = Stored::read(&rows, Kind::Marker, &claim.key).await? {
            return Ok(marker);
        }
        match first_row {
            Some(key) if row::is_own_key(&key) => return Err(row::rows_removed(&rows)),
            Some(key) => return Err(not_empty(&rows, &key)),
            None => first_row = rows.iterate().try_next().await?.map(|row| row.key),
        }
        // The server leaves out of a page a row that is being written, so an empty one counts only
        // if there has been no write since.
        if first_row.is_some() {
            continue;
        } else if index.try_advance().await? <= Some(sequence) {
            let _whoever_won = claim.try_write_row(index).await?;
            first_row = Some(marker_key());
        } else if !backoff.wait().await {
            return Err(arbiter::contention_timeout(&rows));
        }
    }
}

fn not_empty(rows: &Rows, first_key: &[u8]) -> Error {
    let message = format!(
        "the row `{}` was written by something other than whitewater-kv, which needs a store to \
         itself: open another than {}, or delete each of its rows",
        row::shown(first_key),
        rows.name()
    );
    Error::new(ErrorKind::Conflict, message)
}

/// The marker's id is the store's oldest, so this also finds a server that forgets ids with age.
async fn check_deduplication(rows: &Rows, marker: &Claim, sequence: u64) -> Result<()> {
    let unfit = |fault: &str| {
        let message = format!("whitewater-kv is not safe on this server, which {fault}");
        Err(Error::new(ErrorKind::Unsupported, message))
    };
    let repeat = marker.send(rows).await?;
    if !repeat.deduplicated || repeat.sequence != sequence {
        return unfit("applied one mutation id twice");
    }
    let same_id = rows
        .write()
        .id(row::mutation_id(&marker.key, marker.version));
    match same_id.delete(row::own_key("unused", b"")).await {
        Err(error) if error.is_conflict() => Ok(()),
        Err(error) => Err(error),
        Ok(_) => unfit("accepted two different writes under one mutation id"),
    }
}
