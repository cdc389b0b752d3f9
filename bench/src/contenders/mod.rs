//! The clients whose CPU per record is compared.

pub mod bare;
mod floor;
#[cfg(feature = "peers")]
pub mod kafka;
#[cfg(feature = "nats")]
pub mod nats;
pub mod ours;
mod stand_in_read;
pub(crate) mod stand_in_write;

use std::cell::LazyCell;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::workload::{Size, Workload};

/// How records travel to and from Whitewater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Form {
    /// Binary frames.
    Binary,
    /// JSON with base64.
    Json,
}

/// A client, and what it does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Contender {
    /// Our Writer, with every receipt awaited.
    Write(Form),
    /// Our Consumer, with progress committed.
    Read(Form),
    /// The stand-in for the official SDK.
    StandInWrite(Form),
    /// The stand-in for the official SDK.
    StandInRead(Form),
    /// Sends ready-made batches, and drops the replies unread.
    SendOnly(Form),
    /// Receives pages, and drops them unread.
    ReceiveOnly(Form),
    /// rdkafka, with every receipt awaited.
    #[cfg(feature = "peers")]
    KafkaWrite,
    /// rdkafka, with receipts checked in a callback.
    #[cfg(feature = "peers")]
    KafkaWriteCallbacks,
    /// rdkafka.
    #[cfg(feature = "peers")]
    KafkaRead,
    /// async-nats, with every receipt awaited.
    #[cfg(feature = "peers")]
    NatsWrite,
    /// async-nats.
    #[cfg(feature = "peers")]
    NatsRead,
}

/// One measurement. A reader of Whitewater needs a writer to have run before it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    /// Who is measured.
    pub contender: Contender,
    /// Its server.
    pub address: String,
    /// Its records.
    pub size: Size,
    /// Whether tokio runs on all cores, and not on one thread.
    pub multi_thread: bool,
}

impl Job {
    /// The contender's CPU nanoseconds per record.
    pub async fn run(self) -> Result<f64> {
        let (address, workload) = (
            self.address.as_str(),
            LazyCell::new(|| Workload::new(self.size)),
        );
        match self.contender {
            Contender::Write(form) => ours::write(address, form, &workload).await,
            Contender::Read(form) => ours::read(address, form, self.size).await,
            Contender::StandInWrite(form) => stand_in_write::write(address, form, &workload).await,
            Contender::StandInRead(form) => stand_in_read::read(address, form, self.size).await,
            Contender::SendOnly(form) => floor::send(address, form, &workload).await,
            Contender::ReceiveOnly(form) => floor::receive(address, form, self.size).await,
            #[cfg(feature = "peers")]
            Contender::KafkaWrite => kafka::write(address, &workload).await,
            #[cfg(feature = "peers")]
            Contender::KafkaWriteCallbacks => kafka::write_with_callbacks(address, &workload).await,
            #[cfg(feature = "peers")]
            Contender::KafkaRead => kafka::read(address, &workload).await,
            #[cfg(feature = "peers")]
            Contender::NatsWrite => nats::write(address, &workload).await,
            #[cfg(feature = "peers")]
            Contender::NatsRead => nats::read(address, &workload).await,
        }
    }
}
