//! Benchmarks of the Whitewater client and its peers. `docs/performance.md` has the method.

pub mod contenders;
pub mod process;
pub mod report;
pub mod scenario;
pub mod servers;
pub mod suites;
pub mod workload;
