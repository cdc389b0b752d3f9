//! A stand-in for the official SDK's writer, which is on no registry.
//!
//! It works the conventional way: a copy and a fresh `Uuid::new_v4` for each record, a `Value` or
//! a scratch buffer for each record, a oneshot for each receipt, and replies parsed to a `Value`.
//! It has no queue and no retries, so it does less than a real client must.

use std::sync::Arc;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{BufMut, Bytes};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, oneshot};
use uuid::Uuid;
use whitewater_client::Timestamp;
use whitewater_client::wire::WriterAppendBatch;

use super::bare::Route;
use super::{Form, ours};
use crate::process::cpu_per_record;
use crate::workload::{OUTSTANDING, Outstanding, Workload};

pub async fn write(address: &str, form: Form, workload: &Workload) -> Result<f64> {
    let encoder = Encoder::open(address, form).await?;
    let route = Route::of::<WriterAppendBatch>(address, form)?;
    let per_batch = ours::records_in(ours::BATCH_BYTES, workload.size);
    let in_flight = Arc::new(Semaphore::new(ours::IN_FLIGHT));

    cpu_per_record(workload.size.records, async {
        let (mut records, mut receipts) = (workload.records(), Outstanding::new(OUTSTANDING));
        loop {
            let batch: Vec<_> = records.by_ref().take(per_batch).collect();
            if batch.is_empty() {
                return receipts.finish().await;
            }
            let (senders, receivers): (Vec<_>, Vec<_>) =
                batch.iter().map(|_| oneshot::channel()).unzip();
            let body = encoder.batch(batch.into_iter())?;
            let (route, slot) = (route.clone(), Arc::clone(&in_flight).acquire_owned().await?);
            tokio::spawn(async move {
                let outcome = send(&route, body, senders).await;
                drop(slot);
                outcome.inspect_err(|error| eprintln!("{error:#}"))
            });
            for receiver in receivers {
                receipts.push(receiver).await?;
            }
        }
    })
    .await
}

async fn send(route: &Route, body: Vec<u8>, senders: Vec<oneshot::Sender<String>>) -> Result<()> {
    let reply: Value = serde_json::from_slice(&route.post(body).await?.bytes().await?)?;
    for (result, sender) in reply["results"]
        .as_array()
        .context("no results")?
        .iter()
        .zip(senders)
    {
        let _ = sender.send(result["cursor"].as_str().context("no cursor")?.to_owned());
    }
    Ok(())
}

/// Makes the bodies of batches for one Writer session.
pub struct Encoder {
    writer: String,
    epoch: u64,
    form: Form,
}

impl Encoder {
    pub async fn open(address: &str, form: Form) -> Result<Self> {
        let writer = ours::feed(address, form).await?.writer("them").await?;
        Ok(Self {
            writer: writer.name().to_string(),
            epoch: writer.epoch(),
            form,
        })
    }

    pub fn batch<'a>(
        &self,
        records: impl Iterator<Item = (&'a Bytes, &'a Bytes)>,
    ) -> Result<Vec<u8>> {
        if self.form == Form::Json {
            let records = records
                .map(|(key, payload)| self.json(key, payload))
                .collect();
            return Ok(serde_json::to_vec(&Value::from_iter([(
                "records",
                Value::Array(records),
            )]))?);
        }
        let queued: Vec<_> = records
            .map(|(key, payload)| (key.to_vec(), payload.to_vec()))
            .collect();
        let mut body =
            Vec::with_capacity(queued.iter().map(|(_, payload)| payload.len() + 128).sum());
        body.put_u32(queued.len().try_into()?);
        for (key, payload) in queued {
            let frame = self.frame(&key, &payload)?;
            body.put_u32(frame.len().try_into()?);
            body.put_slice(&frame);
            body.put_u32(crc32fast::hash(&frame));
        }
        Ok(body)
    }

    fn json(&self, key: &[u8], payload: &[u8]) -> Value {
        let mut record =
            json!({"writer": self.writer, "session_epoch": self.epoch, "metadata_base64": {}});
        record["request_id"] = Uuid::new_v4().to_string().into();
        record["event_time_ns"] = Timestamp::now().as_nanos().to_string().into();
        record["key_base64"] = BASE64_STANDARD.encode(key).into();
        record["payload_base64"] = BASE64_STANDARD.encode(payload).into();
        record
    }

    fn frame(&self, key: &[u8], payload: &[u8]) -> Result<Vec<u8>> {
        const HAS_EVENT_TIME: u8 = 1;
        let mut frame = Vec::with_capacity(64 + self.writer.len() + key.len() + payload.len());
        frame.put_slice(b"FSA1");
        frame.put_u16(self.writer.len().try_into()?);
        frame.put_slice(self.writer.as_bytes());
        frame.put_slice(Uuid::new_v4().as_bytes());
        frame.put_u64(self.epoch);
        frame.put_u8(HAS_EVENT_TIME);
        frame.put_i64(Timestamp::now().as_nanos());
        for field in [key, payload] {
            frame.put_u32(field.len().try_into()?);
            frame.put_slice(field);
        }
        frame.put_u16(0);
        Ok(frame)
    }
}
