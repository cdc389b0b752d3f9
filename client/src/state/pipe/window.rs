//! Pipes that count, sum or average records over fixed spans of time.

use std::time::Duration;

use super::Field;
use super::definition::{Kind, refuse_sharing};
use super::{NewPipe, PipeSource};
use crate::client::declaration::{Declaration, nanos};
use crate::client::declare;
use crate::client::parse_name;
use crate::state::field_check::Purpose;
use crate::wire::limits::PANES_PER_WINDOW;
use crate::wire::{self, Aggregation, CommandDefinePipe, PipeOperation, ResourceKind, WindowTime};
use crate::{Error, Name, Result};

/// A Pipe that aggregates, from [`PipeSource::window`].
#[derive(Debug, Clone)]
pub struct Window {
    width: Duration,
    group_by: Field,
    aggregation: Aggregation,
    summed: Option<Field>,
    time: WindowTime,
    emit: Option<(String, Closing)>,
    store: Option<String>,
    expire_after: Option<Duration>,
    max_groups: Option<u64>,
    max_bytes: Option<u64>,
}

/// When a span is complete, so that its result is emitted. Records that come later are left out,
/// and counted as `records_refused` in the Pipe's [activity](super::Pipe::activity).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Closing {
    /// Once an event time this far past its end is seen. It suits history as well as live
    /// records, but the last span stays open until newer records come.
    Watermark(Duration),
    /// As `Watermark`, and a record that is late by no more than `grace` emits the span again
    /// under a higher [revision](super::WindowResult::revision).
    WatermarkWithGrace {
        /// As for `Watermark`.
        lateness: Duration,
        /// How much later still a record may come.
        grace: Duration,
    },
    /// This long after its end by the server's clock. Any record ingested more than this after its
    /// event time is late, so **back-filled history is all left out**.
    WallClock(Duration),
}

impl PipeSource {
    /// Counts records for each value of `group_by` and each span of `width`, by event time.
    /// Records whose group is null are skipped. Say where the results go with
    /// [`emit_to`](Declaration::emit_to) or [`store`](Declaration::store).
    ///
    /// `width` is that of one result. The server's own "window" is sixteen of them.
    pub fn window(self, width: Duration, group_by: Field) -> Declaration<NewPipe<Window>> {
        self.with_kind(Window {
            width,
            group_by,
            aggregation: Aggregation::Count,
            summed: None,
            time: WindowTime::Event,
            emit: None,
            store: None,
            expire_after: None,
            max_groups: None,
            max_bytes: None,
        })
    }
}

impl Declaration<NewPipe<Window>> {
    /// Also sums an integer of the payload: a `FIELD_` constant, or a dotted path.
    ///
    /// The server skips a record that has anything else there, so a field is refused if its type
    /// or the Feed's latest records show that it is no integer.
    pub fn sum(self, field: impl Into<Field>) -> Self {
        self.aggregate(field.into(), |field| {
            wire::AggregationSum::new(field).into()
        })
    }

    /// As [`sum`](Self::sum), and gives the mean too.
    pub fn average(self, field: impl Into<Field>) -> Self {
        self.aggregate(field.into(), |field| {
            wire::AggregationAverage::new(field).into()
        })
    }

    fn aggregate(self, field: Field, aggregation: fn(Field) -> Aggregation) -> Self {
        self.edit(|pipe| {
            pipe.kind.aggregation = aggregation(field.clone());
            pipe.kind.summed = Some(field);
        })
    }

    /// Writes each complete span to `feed`. Read that as a `Feed<Group, WindowResult>`.
    pub fn emit_to(self, feed: impl AsRef<str>, closing: Closing) -> Self {
        self.edit(|pipe| pipe.kind.emit = Some((feed.as_ref().to_owned(), closing)))
    }

    /// Keeps open spans in the StateStore of this name, which is made if missing and must serve no
    /// other window. Read its rows with [`PaneRow::decode`](super::PaneRow::decode).
    pub fn store(self, name: impl AsRef<str>) -> Self {
        self.edit(|pipe| pipe.kind.store = Some(name.as_ref().to_owned()))
    }

    /// Goes by ingest time. Such a window cannot emit, so it needs a [`store`](Self::store).
    pub fn by_ingest_time(self) -> Self {
        self.edit(|pipe| pipe.kind.time = WindowTime::Ingest)
    }

    /// Deletes a span at this age by the server's clock, without emitting it.
    pub fn expire_after(self, age: Duration) -> Self {
        self.edit(|pipe| pipe.kind.expire_after = Some(age))
    }

    /// Leaves out the records of groups beyond this many, at most 512.
    pub fn max_groups(self, groups: u64) -> Self {
        self.edit(|pipe| pipe.kind.max_groups = Some(groups))
    }

    /// Leaves out the records that would need more state than this, at most 256 KiB.
    pub fn max_bytes(self, bytes: u64) -> Self {
        self.edit(|pipe| pipe.kind.max_bytes = Some(bytes))
    }
}

impl Window {
    fn operation(&self) -> Result<wire::PipeOperationWindow> {
        let whole = self.width.saturating_mul(PANES_PER_WINDOW as u32);
        let window_ns = nanos("sixteen times the width", Some(whole))?.unwrap_or_default();
        let mut window = wire::PipeOperationWindow::new(
            window_ns,
            self.group_by.clone(),
            self.aggregation.clone(),
        )
        .with_time(self.time.clone());
        let (max_late, watermark, grace) = match self.emit.as_ref().map(|(_, closing)| *closing) {
            None => (None, None, None),
            Some(Closing::WallClock(lateness)) => (Some(lateness), None, None),
            Some(Closing::Watermark(lateness)) => (None, Some(lateness), None),
            Some(Closing::WatermarkWithGrace { lateness, grace }) => {
                (None, Some(lateness), Some(grace))
            }
        };
        if self.expire_after.is_some() && self.expire_after <= max_late.max(grace) {
            return Err(Error::invalid("spans would expire before they close"));
        }
        window.max_late_ns = nanos("the lateness", max_late)?;
        window.watermark_ns = nanos("the lateness", watermark)?;
        window.grace_ns = nanos("the grace", grace)?;
        window.expire_ns = nanos("the age to expire at", self.expire_after)?;
        window.key_limit = self.max_groups;
        window.byte_limit = self.max_bytes;
        Ok(window)
    }
}

/// Version 1 of the name of a window's own store. Rows do not say which window they belong to, so
/// a successor inherits them only if it fills them in the same way.
fn own_store(pipe: &Name, subscription: &Name, window: &wire::PipeOperationWindow) -> Result<Name> {
    let meaning = (
        subscription,
        window.window_ns,
        &window.time,
        &window.key,
        &window.aggregation,
    );
    let meaning =
        serde_json::to_vec(&meaning).map_err(|cause| Error::invalid(cause.to_string()))?;
    parse_name(format!(
        "{pipe}.panes{:.12}",
        blake3::hash(&meaning).to_hex().as_str()
    ))
}

impl Kind for Window {
    fn define(&self, pipe: Name, subscription: Name) -> Result<CommandDefinePipe> {
        if self.emit.is_some() && self.time == WindowTime::Ingest {
            return Err(Error::invalid(
                "a window by ingest time cannot emit; read its store",
            ));
        }
        let window = self.operation()?;
        let store = match (&self.store, &self.emit) {
            (Some(store), _) => parse_name(store)?,
            (None, Some(_)) => own_store(&pipe, &subscription, &window)?,
            (None, None) => {
                return Err(Error::invalid(
                    "a window needs `emit_to` or `store` for its results",
                ));
            }
        };
        let mut define =
            CommandDefinePipe::new(pipe, subscription, window).with_output_store(store);
        define.emit_feed = self
            .emit
            .as_ref()
            .map(|(feed, _)| parse_name(feed))
            .transpose()?;
        Ok(define)
    }

    fn fields(&self) -> Vec<(Field, Purpose)> {
        let summed = self.summed.clone().map(|field| (field, Purpose::Sum));
        [(self.group_by.clone(), Purpose::Group)]
            .into_iter()
            .chain(summed)
            .collect()
    }

    async fn prepare(&self, source: &PipeSource, define: &CommandDefinePipe) -> Result<()> {
        let pipe = &source.pipe;
        let Some(name) = &define.output_store else {
            return Ok(());
        };
        let keys = ["key", "pane"].map(wire::NamedKeyDefinition::new);
        let create = wire::CommandDefineStateStore::new(name.clone(), wire::StoreSource::Manual)
            .with_named_keys(keys);
        let store: wire::StateStoreResource =
            declare::create_or_describe(&pipe.client, ResourceKind::StateStore, name, create)
                .await?;
        refuse_sharing(pipe, name, |other| {
            matches!(other.operation, PipeOperation::Window(_))
                && other.output_store_id == Some(store.store_id)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_an_own_store_never_changes() {
        let window = wire::PipeOperationWindow::new(16, wire::FieldSpec::Key, Aggregation::Count);
        let name = own_store(
            &parse_name("a.p").unwrap(),
            &parse_name("a.s").unwrap(),
            &window,
        )
        .unwrap();
        let meaning = br#"["a.s",16,"event",{"kind":"key"},{"aggregation":"count"}]"#;
        assert_eq!(
            name.as_str(),
            format!("a.p.panes{}", &blake3::hash(meaning).to_hex()[..12])
        );
    }
}
