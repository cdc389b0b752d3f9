//! `ww ls` and `ww describe`.

use std::collections::HashMap;

use anyhow::{Context, Result};
use serde_json::Value;
use whitewater_client::wire::{self, ResourceKind, ShowKind};
use whitewater_client::{Client, Name};

use crate::table::Format;

#[derive(clap::ValueEnum, Clone, Copy)]
enum Kind {
    #[value(alias = "domain")]
    Domains,
    #[value(alias = "feed")]
    Feeds,
    #[value(alias = "writer")]
    Writers,
    #[value(alias = "reader")]
    Readers,
    #[value(alias = "subscription")]
    Subscriptions,
    #[value(alias = "store")]
    Stores,
    #[value(alias = "index")]
    Indexes,
    #[value(alias = "pipe")]
    Pipes,
    #[value(alias = "role")]
    Roles,
    Grants,
    Keys,
}

impl Kind {
    /// The server's words for the list and for one of it, and the columns of its table.
    #[rustfmt::skip]
    fn facts(self) -> (ShowKind, Option<ResourceKind>, &'static [&'static str]) {
        use {ResourceKind as One, ShowKind as All};
        match self {
            Self::Domains => (All::Domains, Some(One::Domain), &["name", "created_at_ns"]),
            Self::Feeds => (All::Feeds, Some(One::Feed), &["name", "encrypted", "created_at_ns"]),
            Self::Writers => (All::Writers, Some(One::Writer), &["name", "feed", "session_epoch", "session_active"]),
            Self::Readers => (All::Readers, Some(One::Reader), &["name", "feed", "session_epoch", "session_active"]),
            Self::Subscriptions => (All::Subscriptions, Some(One::Subscription), &["name", "feed", "created_at_ns"]),
            Self::Stores => (All::StateStores, Some(One::StateStore), &["name", "feed", "created_at_ns"]),
            Self::Indexes => (All::Indexes, Some(One::Index), &["name", "feed", "unique", "stage"]),
            Self::Pipes => (All::Pipes, Some(One::Pipe), &["name", "stage", "created_at_ns"]),
            Self::Roles => (All::Roles, Some(One::Role), &["name", "created_at_ns"]),
            Self::Grants => (All::Grants, None, &["role", "effect", "actions", "namespace"]),
            Self::Keys => (All::ApiKeys, None, &["name", "role", "status", "expires_at_ns"]),
        }
    }
}

#[derive(clap::Args)]
pub struct List {
    /// What to list
    #[arg(ignore_case = true)]
    kind: Kind,
}

#[derive(clap::Args)]
pub struct Describe {
    /// Its kind, such as feed or reader
    #[arg(ignore_case = true, hide_possible_values = true)]
    kind: Kind,
    /// Its whole name
    name: Name,
}

pub async fn list(args: List, client: Client, format: Format) -> Result<()> {
    let (kind, _, columns) = args.kind.facts();
    let show = async |kind| {
        client
            .command_as::<Vec<Value>>(wire::CommandShow::new(kind))
            .await
    };
    let mut rows = show(kind).await?;
    // The server refers to Feeds and Roles by id.
    for (column, kind) in [("feed", ShowKind::Feeds), ("role", ShowKind::Roles)] {
        if !columns.contains(&column) {
            continue;
        }
        let (id, targets) = (format!("{column}_id"), show(kind).await?);
        let names =
            HashMap::<_, _>::from_iter(targets.iter().map(|each| (&each[&id], &each["name"])));
        for row in &mut rows {
            let name = names
                .get(&row[&id])
                .or_else(|| names.get(&row["source"][&id]));
            if let (Some(name), Some(fields)) = (name, row.as_object_mut()) {
                fields.insert(column.into(), (*name).clone());
            }
        }
    }
    rows.sort_by_cached_key(|row| row[columns[0]].as_str().map(str::to_owned));
    format.print_rows(columns, &rows)
}

pub async fn describe(args: Describe, client: Client, format: Format) -> Result<()> {
    let kind = (args.kind.facts().1).context("grants and keys can only be listed, with `ww ls`")?;
    format.print_object(
        &client
            .command_as(wire::CommandDescribe::new(kind, args.name))
            .await?,
    )
}
