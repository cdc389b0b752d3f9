//! Client CPU per record. Each round runs every contender once, so that drift hits all alike.

use std::collections::HashMap;

use anyhow::Result;

use super::Options;
use crate::contenders::Contender::{self, *};
use crate::contenders::{Form, Job};
use crate::process::in_fresh_process;
use crate::report::{Report, Row, median};
use crate::servers::{Kind, Server};
use crate::workload::Size;

const UNIT: &str = "ns CPU/record";
const BYTES_PER_RUN: usize = 300 << 20;
const MAX_RECORDS_PER_RUN: usize = 500_000;

pub fn run(options: &Options, report: &Report) -> Result<()> {
    for &payload_bytes in &options.sizes {
        let payload_bytes = payload_bytes as usize;
        let size = Size {
            records: (BYTES_PER_RUN / payload_bytes).min(MAX_RECORDS_PER_RUN),
            payload_bytes,
        };
        let mut runs = Runs {
            size,
            multi_thread: options.multi_thread,
            figures: HashMap::new(),
        };
        for round in 1..=options.rounds {
            eprintln!("{payload_bytes} B: round {round} of {}", options.rounds);
            runs.round()?;
        }
        runs.rows().iter().try_for_each(|row| report.add(row))?;
    }
    Ok(())
}

struct Runs {
    size: Size,
    multi_thread: bool,
    figures: HashMap<Contender, Vec<f64>>,
}

impl Runs {
    fn round(&mut self) -> Result<()> {
        for form in [Form::Binary, Form::Json] {
            let writers = [Write, StandInWrite, SendOnly].map(|writer| writer(form));
            self.measure(&Server::start(Kind::TrimmedWhitewater)?, &writers)?;

            let filled = Server::whitewater()?;
            self.run(&filled, Write(Form::Binary))?;
            let readers = [Read, StandInRead, ReceiveOnly].map(|reader| reader(form));
            self.measure(&filled, &readers)?;
        }
        #[cfg(feature = "peers")]
        {
            self.measure(
                &Server::start(Kind::Kafka)?,
                &[KafkaWrite, KafkaWriteCallbacks, KafkaRead],
            )?;
            self.measure(&Server::start(Kind::Nats)?, &[NatsWrite, NatsRead])?;
        }
        Ok(())
    }

    fn measure(&mut self, server: &Server, contenders: &[Contender]) -> Result<()> {
        for &contender in contenders {
            let figure = self.run(server, contender)?;
            self.figures.entry(contender).or_default().push(figure);
        }
        Ok(())
    }

    fn run(&self, server: &Server, contender: Contender) -> Result<f64> {
        let job = Job {
            contender,
            address: server.address.clone(),
            size: self.size,
            multi_thread: self.multi_thread,
        };
        in_fresh_process("contend", &job)
    }

    fn rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        #[cfg(feature = "peers")]
        for (verb, ours, peers) in [
            (
                "write",
                Write(Form::Binary),
                &[
                    ("rdkafka", KafkaWrite),
                    ("rdkafka_callbacks", KafkaWriteCallbacks),
                    ("async_nats", NatsWrite),
                ][..],
            ),
            (
                "read",
                Read(Form::Binary),
                &[("rdkafka", KafkaRead), ("async_nats", NatsRead)],
            ),
        ] {
            let cheapest = peers
                .iter()
                .min_by(|a, b| self.figure(a.1).total_cmp(&self.figure(b.1)));
            rows.extend(
                cheapest.map(|(peer, theirs)| {
                    self.row(&format!("{verb}_vs_peer"), ours, peer, *theirs)
                }),
            );
            rows.extend(
                peers.iter().map(|(peer, theirs)| {
                    self.row(&format!("{verb}_vs_{peer}"), ours, peer, *theirs)
                }),
            );
        }
        for (name, form) in [("binary", Form::Binary), ("json", Form::Json)] {
            rows.push(self.row(
                &format!("write_{name}"),
                Write(form),
                "stand-in",
                StandInWrite(form),
            ));
            rows.push(self.row(
                &format!("read_{name}"),
                Read(form),
                "stand-in",
                StandInRead(form),
            ));
        }
        rows
    }

    fn row(&self, name: &str, ours: Contender, against: &str, theirs: Contender) -> Row {
        let name = match self.size.payload_bytes {
            1024 => name.to_owned(),
            bytes if bytes.is_multiple_of(1024) => format!("{name}_{}kib", bytes / 1024),
            bytes => format!("{name}_{bytes}b"),
        };
        let row = Row::new(name, UNIT, self.figure(ours), against, self.figure(theirs));
        match ours {
            Write(form) => row.with_floor(self.figure(SendOnly(form))),
            Read(form) => row.with_floor(self.figure(ReceiveOnly(form))),
            _ => row,
        }
    }

    fn figure(&self, contender: Contender) -> f64 {
        median(self.figures.get(&contender).cloned().unwrap_or_default())
    }
}
