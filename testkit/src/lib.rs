//! An embedded Whitewater cluster, fault injection and a conformance runner.
