//! Runs conformance scenarios, in upstream's fixture format, against a cluster.
//!
//! Requests go through the generated wire types, checks read the reply as it came off the wire,
//! and every successful reply must also decode into its generated type.
//!
//! ```no_run
//! use whitewater_testkit::{Cluster, conformance::Runner};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = Cluster::start().await?;
//! let summary = Runner::embedded(&cluster)?
//!     .run_dir("tests/scenarios", |report| println!("{report}"))
//!     .await?;
//! println!("{summary}");
//! # Ok(())
//! # }
//! ```

mod args;
mod chaos;
mod expect;
mod fixture;
mod path;
mod report;
mod runner;
mod target;
mod tokens;
mod typed;

pub use fixture::fixture_files;
pub use report::{Outcome, RawStep, Report, SetupError, Summary};
pub use runner::Runner;
