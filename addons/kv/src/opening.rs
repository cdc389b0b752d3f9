//! Opens a store: marks it as one layer's, and checks that the server arbitrates mutation ids.

use bytes::Bytes;
use whitewater_client::codec::NamedKeyDef;
use whitewater_client::store::Consistency;
use whitewater_client::{Error, ErrorKind, Result};

use crate::{
    arbiter::Claim,
    foreign::Lookout,
    row::{self, Kind, Rows, Stored},
};

/// The least of our keys.
pub(crate) fn marker_key() -> Bytes {
    row::own_key("", b"")
}

/// Declares the store and returns its layer's settings: `settings`, unless it was opened before.
pub(crate) async fn open(
    rows: &Rows,
    named_keys: &[NamedKeyDef],
    layer: &str,
    settings: &[u8],
) -> Result<Bytes> {
    rows.declare_with_keys(named_keys).await?;
    let mut claim = Claim {
        kind: Kind::Marker,
        key: marker_key(),
        version: 1,
        body: [layer.as_bytes(), settings].concat().into(),
        named: Vec::new(),
    };
    let marker = match Stored::read(rows, Kind::Marker, &claim.key).await? {
        Some(marker) => marker,
        None => mark(rows, &claim).await?,
    };
    if !marker.body.starts_with(layer.as_bytes()) {
        let message = format!(
            "the store {} holds the other layer of whitewater-kv",
            rows.name()
        );
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    claim.body = marker.body;
    check_deduplication(rows, &claim, marker.sequence).await?;
    Ok(claim.body.slice(layer.len()..))
}

async fn mark(rows: &Rows, claim: &Claim) -> Result<Stored> {
    let latest = rows.with_consistency(Consistency::Latest);
    // Whoever opens a store marks it before writing, so rows without a marker are not ours.
    let first_row = Lookout::new(rows)
        .next_row(None, rows.barrier().await?)
        .await?;
    if first_row.is_none() {
        let _whoever_won = claim.try_write(rows).await?;
    }
    Stored::read(&latest, Kind::Marker, &claim.key)
        .await?
        .ok_or_else(|| match first_row {
            Some(first) if !row::is_own_key(&first) => {
                let message = format!(
                    "the row `{}` was written by something other than whitewater-kv, which needs \
                     a store to itself: open another than {}, or delete each of its rows",
                    row::shown(&first),
                    rows.name()
                );
                Error::new(ErrorKind::Conflict, message)
            }
            _ => row::rows_removed(rows),
        })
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
