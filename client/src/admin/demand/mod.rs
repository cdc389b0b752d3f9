//! The load on a cluster. Each node counts for itself, so these calls ask every endpoint.

mod counters;
mod report;

use std::collections::HashSet;

use futures_util::future::join_all;

pub use self::counters::Counters;
pub use self::report::{Additive, HotKey, NodeAnswer, PerNode, ResourceUsage, Usage};
use crate::runtime::Operation;
use crate::{Client, Result, wire};

/// The cluster's counters, from [`Client::demand`]. Only nodes among the client's endpoints are
/// counted, and all but [`node_metrics`](Self::node_metrics) and [`members`](Self::members) need
/// admin rights.
///
/// A call fails only if no endpoint answers. Cancelling one has no effect on the cluster.
#[derive(Debug, Clone)]
pub struct Demand {
    client: Client,
}

impl Client {
    /// A handle to the cluster's counters. Making one sends nothing.
    pub fn demand(&self) -> Demand {
        Demand {
            client: self.clone(),
        }
    }
}

impl Demand {
    /// Appends and reads, by Feed. Cancelling has no effect.
    pub async fn feeds(&self) -> Result<PerNode<Usage>> {
        self.ask_all(wire::AdminDemandFeeds::new(), |reply| {
            let rows = reply
                .feeds
                .into_iter()
                .map(|row| (row.feed, row.domain, Some(row.rest)));
            (reply.node, Usage::new(rows, reply.domains))
        })
        .await
    }

    /// Opens, fetches and acknowledgements, by Reader. Cancelling has no effect.
    pub async fn readers(&self) -> Result<PerNode<Usage>> {
        self.ask_all(wire::AdminDemandReaders::new(), |reply| {
            let rows = reply
                .readers
                .into_iter()
                .map(|row| (row.reader, row.domain, row.telemetry));
            (reply.node, Usage::new(rows, reply.domains))
        })
        .await
    }

    /// Members' calls, by Subscription. Cancelling has no effect.
    pub async fn subscriptions(&self) -> Result<PerNode<Usage>> {
        self.ask_all(wire::AdminDemandSubscriptions::new(), |reply| {
            let rows = reply
                .subscriptions
                .into_iter()
                .map(|row| (row.subscription, row.domain, row.telemetry));
            (reply.node, Usage::new(rows, reply.domains))
        })
        .await
    }

    /// Queries, by Index. Cancelling has no effect.
    pub async fn indexes(&self) -> Result<PerNode<Usage>> {
        self.ask_all(wire::AdminDemandIndexes::new(), |reply| {
            let rows = reply
                .indexes
                .into_iter()
                .map(|row| (row.index, row.domain, row.telemetry));
            (reply.node, Usage::new(rows, reply.domains))
        })
        .await
    }

    /// Work done and failures, by Pipe. Cancelling has no effect.
    pub async fn pipes(&self) -> Result<PerNode<Usage>> {
        self.ask_all(wire::AdminDemandPipes::new(), |reply| {
            let rows = reply
                .pipes
                .into_iter()
                .map(|row| (row.pipe, row.domain, row.telemetry));
            (reply.node, Usage::new(rows, reply.domains))
        })
        .await
    }

    /// The keys that are hot now. Cancelling has no effect.
    pub async fn hot_keys(&self) -> Result<PerNode<Vec<HotKey>>> {
        let read = |reply: wire::AdminDemandHotKeysResponse| {
            (None, reply.hot_keys.into_iter().map(HotKey::new).collect())
        };
        self.ask_all(wire::AdminDemandHotKeys::new(), read).await
    }

    /// Each node's totals of requests, appends and reads. Cancelling has no effect.
    pub async fn node_metrics(&self) -> Result<PerNode<Counters>> {
        self.ask_all(wire::NodeMetrics::new(), |reply| {
            (Some(reply.node_id), reply.demand.into())
        })
        .await
    }

    /// The nodes that one node has heard of. Their URLs are for use among themselves, and may be
    /// out of a client's reach. Cancelling has no effect.
    pub async fn members(&self) -> Result<Vec<wire::ClusterMember>> {
        self.client.call(&wire::ClusterMembers::new()).await
    }

    /// `read` gives the answering node's name, if the reply has one, and its answer.
    async fn ask_all<O: Operation, T>(
        &self,
        request: O,
        read: fn(O::Response) -> (Option<String>, T),
    ) -> Result<PerNode<T>> {
        let endpoints = self.client.endpoints();
        // One attempt each, or a node that is down would hold back the others' answers.
        let ask = |index| self.client.request(&request).endpoint(index).once().send();
        let replies = join_all((0..endpoints.len()).map(ask)).await;
        let mut report = PerNode {
            answers: Vec::new(),
            failures: Vec::new(),
        };
        let mut seen = HashSet::new();
        for (endpoint, reply) in endpoints.iter().zip(replies) {
            match reply.map(read) {
                Ok((node, value)) => {
                    if node.is_none_or(|node| seen.insert(node)) {
                        report.answers.push(NodeAnswer {
                            endpoint: endpoint.clone(),
                            value,
                        });
                    }
                }
                Err(error) => report.failures.push(error.with_context(endpoint)),
            }
        }
        match report.failures.first() {
            Some(failure) if report.answers.is_empty() => Err(failure.clone()),
            _ => Ok(report),
        }
    }
}

impl crate::pipe::Pipe {
    /// What it has done, over all endpoints: `failed` and `last_error` show a Pipe that is stuck,
    /// and `records_refused` counts late records. It needs admin rights.
    ///
    /// Cancelling has no effect on the cluster.
    pub async fn activity(&self) -> Result<Counters> {
        self.describe().await?;
        let mut total = self.client.demand().pipes().await?.total()?;
        Ok(total
            .resources
            .remove(self.name())
            .map(|pipe| pipe.counters)
            .unwrap_or_default())
    }
}
