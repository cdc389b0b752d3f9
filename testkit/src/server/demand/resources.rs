//! The demand routes for Feeds, Readers, Subscriptions, Indexes and Pipes.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::Telemetry;
use crate::server::catalog::{IndexStage, PipeOperation};
use crate::server::error::Result;
use crate::server::reply::Reply;
use crate::server::request::Request;
use crate::server::state::State;

/// One live resource.
struct Row {
    domain_id: Uuid,
    /// The fields that describe it, other than its Domain.
    fields: Json,
    /// `None` if this node has not served it.
    telemetry: Option<Telemetry>,
}

/// A route's array, and the counters that each Domain sums.
struct Report {
    array: &'static str,
    summed: &'static [&'static str],
    /// Counters that appear only under `telemetry`.
    unsummed: &'static [&'static str],
}

const FEEDS: Report = Report {
    array: "feeds",
    summed: &[
        "appended_records",
        "appended_bytes",
        "read_pages",
        "records_read",
        "read_bytes",
        "replicated_frames",
        "replicated_wire_bytes",
        "replicated_commits",
        "moves",
        "moved_records",
        "moved_bytes",
        "moved_skipped_records",
    ],
    unsummed: &[],
};
const READERS: Report = Report {
    array: "readers",
    summed: &[
        "requests",
        "opens",
        "fetches",
        "fetch_records",
        "acks",
        "closes",
    ],
    unsummed: &[],
};
const SUBSCRIPTIONS: Report = Report {
    array: "subscriptions",
    summed: &[
        "requests",
        "joins",
        "claims",
        "renews",
        "releases",
        "transfers",
        "fetches",
        "fetch_records",
        "acks",
        "ack_ranges",
        "quarantined_records",
        "released_quarantined_records",
        "seeks",
    ],
    unsummed: &[],
};
const INDEXES: Report = Report {
    array: "indexes",
    summed: &[
        "queries",
        "exact_queries",
        "prefix_queries",
        "range_queries",
        "rows_returned",
        "truncated_queries",
        "served_behind",
    ],
    unsummed: &[],
};
const PIPES: Report = Report {
    array: "pipes",
    summed: &[
        "drives",
        "applied",
        "failed",
        "records_fetched",
        "fetch_bytes",
        "outputs",
        "state_mutations",
        "emissions",
        "records_refused",
        "drive_wall_ns_total",
        "pane_rows_last",
        "pane_bytes_last",
    ],
    unsummed: &["idle"],
};

pub(crate) fn feeds(state: &mut State, request: &Request) -> Result<Reply> {
    let counters = &state.nodes[request.node].counters.feeds;
    let rows = state.catalog.feeds.iter().map(|feed| {
        let counted = counters.get(&feed.feed_id).cloned().unwrap_or_default();
        let mut telemetry = Telemetry::default();
        telemetry
            .set("appended_records", counted.appended_records)
            .set("appended_bytes", counted.appended_bytes)
            .set("read_pages", counted.read_pages)
            .set("records_read", counted.records_read)
            .set("read_bytes", counted.read_bytes);
        Row {
            domain_id: feed.space_id,
            fields: json!({"feed": feed.name}),
            telemetry: Some(telemetry),
        }
    });
    FEEDS.answer(state, request, rows)
}

pub(crate) fn readers(state: &mut State, request: &Request) -> Result<Reply> {
    let counters = &state.nodes[request.node].counters.readers;
    let rows = state.catalog.readers.iter().filter_map(|reader| {
        let feed = state.catalog.feeds.get(reader.feed_id)?;
        let telemetry = counters.get(&reader.reader_id).map(|counted| {
            let mut telemetry = Telemetry::default();
            telemetry
                .set("requests", counted.requests)
                .set("opens", counted.opens)
                .set("fetches", counted.fetches)
                .set("fetch_records", counted.fetch_records)
                .set("acks", counted.acks)
                .set("closes", counted.closes)
                .set("last_op", counted.last_op)
                .set("last_op_at_ns", counted.last_op_at_ns);
            telemetry
        });
        let fields = json!({"reader": reader.name, "feed": feed.name, "status": reader.status});
        Some(Row {
            domain_id: feed.space_id,
            fields,
            telemetry,
        })
    });
    READERS.answer(state, request, rows)
}

pub(crate) fn subscriptions(state: &mut State, request: &Request) -> Result<Reply> {
    let rows = state.catalog.subscriptions.iter().map(|subscription| Row {
        domain_id: subscription.space_id,
        fields: json!({"subscription": subscription.name, "stage": subscription.stage}),
        telemetry: served(state, request, subscription.subscription_id),
    });
    SUBSCRIPTIONS.answer(state, request, rows)
}

pub(crate) fn indexes(state: &mut State, request: &Request) -> Result<Reply> {
    let rows = state.catalog.indexes.iter().map(|index| {
        let stage = match index.stage {
            IndexStage::Declared => "declared",
            IndexStage::Building { .. } => "building",
            IndexStage::Active { .. } => "active",
        };
        let fields = json!({"index": index.name, "stage": stage});
        Row {
            domain_id: index.space_id,
            fields,
            telemetry: served(state, request, index.index_id),
        }
    });
    INDEXES.answer(state, request, rows)
}

pub(crate) fn pipes(state: &mut State, request: &Request) -> Result<Reply> {
    let rows = state.catalog.pipes.iter().map(|pipe| {
        let operation = match pipe.operation {
            PipeOperation::Forward => "forward",
            PipeOperation::Enrich(_) => "enrich",
            PipeOperation::Window(_) => "window",
        };
        let telemetry = served(state, request, pipe.pipe_id);
        let backfilling =
            telemetry.as_ref().is_some_and(|last| last.count("last_page_records") == last.count("last_page_limit"));
        let fields = json!({"pipe": pipe.name, "operation": operation, "stage": pipe.stage, "backfilling": backfilling});
        Row { domain_id: pipe.space_id, fields, telemetry }
    });
    PIPES.answer(state, request, rows)
}

fn served(state: &State, request: &Request, resource: Uuid) -> Option<Telemetry> {
    state.demand.served[request.node.index()]
        .get(&resource)
        .cloned()
}

impl Report {
    fn answer(
        &self,
        state: &State,
        request: &Request,
        rows: impl Iterator<Item = Row>,
    ) -> Result<Reply> {
        state.authorize_admin(request)?;
        let mut domains = BTreeMap::<&str, BTreeMap<&str, u64>>::new();
        let mut listed = Vec::new();
        for Row {
            domain_id,
            mut fields,
            mut telemetry,
        } in rows
        {
            let domain = state
                .catalog
                .domains
                .get(domain_id)
                .map_or("", |domain| &domain.name);
            let sums = domains.entry(domain).or_default();
            *sums.entry(self.array).or_default() += 1;
            for counter in self.summed {
                let count = telemetry
                    .as_ref()
                    .map_or(0, |telemetry| telemetry.count(counter));
                *sums.entry(counter.trim_suffix("_last")).or_default() += count;
            }
            if let Some(telemetry) = &mut telemetry {
                for counter in self.summed.iter().chain(self.unsummed) {
                    telemetry.add(counter, 0);
                }
            }
            fields["domain"] = json!(domain);
            match telemetry {
                // Only a Feed's counters stand in the row itself.
                Some(counters) if self.array == FEEDS.array => {
                    counters
                        .0
                        .into_iter()
                        .for_each(|(name, count)| fields[name] = count);
                }
                telemetry => fields["telemetry"] = json!(telemetry.map(|telemetry| telemetry.0)),
            }
            listed.push(fields);
        }
        Ok(Reply::json(&json!({
            "node": request.node.storage_name(),
            "scope": "what this Node has served since it started",
            self.array: listed,
            "domains": domains,
        })))
    }
}
