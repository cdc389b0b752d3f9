//! Benchmarks of the Whitewater client and its peers.
