//! Peak memory after 1 and after 10 million records, where one side cannot keep up.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::contenders::{Form, ours};
use crate::process::{in_fresh_process, peak_memory};
use crate::report::{Report, Row};
use crate::servers::{Kind, Server};
use crate::workload::{Size, Workload};

const SERVER_DELAY: Duration = Duration::from_millis(3);
const RECORDS_PER_HANDLER_PAUSE: usize = 2000;
const KEYS: usize = 10_000;

/// One side of one run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    address: String,
    writes: bool,
    records: usize,
}

impl Job {
    /// The peak of this process's memory, once the job is done.
    pub async fn run(self) -> Result<f64> {
        let feed = ours::feed(&self.address, Form::Binary).await?;
        let size = Size {
            records: self.records,
            payload_bytes: 100,
        };
        if self.writes {
            // No receipt is awaited, so only the Writer's buffer holds the producer back.
            let writer = feed.writer("ours").await?;
            for record in Workload::with_keys(size, 0..KEYS).records() {
                drop(writer.enqueue(record).await?);
            }
            writer.flush().await?;
        } else {
            let mut handled = 0;
            let dawdle = async || {
                handled += 1;
                if handled % RECORDS_PER_HANDLER_PAUSE == 0 {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            };
            ours::consume_all(&feed, size, dawdle).await?;
        }
        peak_memory()
    }
}

pub(super) fn run(report: &Report) -> Result<()> {
    let server = Server::start(Kind::Whitewater(SERVER_DELAY))?;
    for (name, writes) in [("memory_slow_server", true), ("memory_slow_handler", false)] {
        let peak = |records| {
            in_fresh_process(
                "hold",
                &Job {
                    address: server.address.clone(),
                    writes,
                    records,
                },
            )
        };
        let (after_one_million, after_ten) = (peak(1_000_000)?, peak(10_000_000)?);
        report.add(&Row::new(
            name,
            "KiB at 10M",
            after_ten,
            "ours at 1M",
            after_one_million,
        ))?;
    }
    Ok(())
}
