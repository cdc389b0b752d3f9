//! Compiles and runs the examples of the README and the manual.

macro_rules! page {
    ($module:ident, $path:literal) => {
        #[doc = include_str!(concat!("../../", $path))]
        mod $module {}
    };
}

page!(readme, "README.md");
page!(client, "docs/client.md");
page!(writing, "docs/writing.md");
page!(reading, "docs/reading.md");
page!(codecs, "docs/codecs.md");
page!(contract, "docs/contract.md");
page!(own_contracts, "docs/own-contracts.md");
page!(derive, "docs/derive.md");
page!(payload_contracts, "docs/payload-contracts.md");
page!(operating, "docs/operating.md");
page!(testing, "docs/testing.md");
page!(administration, "docs/administration.md");
page!(subscriptions, "docs/subscriptions.md");
page!(pipes, "docs/pipes.md");
page!(demand, "docs/demand.md");
page!(stores, "docs/stores.md");
page!(indexes, "docs/indexes.md");
page!(moving_over, "docs/moving-over.md");
page!(kv, "docs/kv.md");
page!(workflows, "docs/workflows.md");
