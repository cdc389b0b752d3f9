//! Every operation: its request as sent, and its reply as decoded.

use std::collections::BTreeSet;

use whitewater_client::runtime::{Operation, OperationVisitor};
use whitewater_client::wire;

use crate::loopback::{Answer, exchange};
use crate::samples;

struct Transcript;

impl OperationVisitor for Transcript {
    type Output = String;

    fn visit<O: Operation>(self) -> String {
        let sample = samples::operation(O::INFO.id);
        let request: O = serde_json::from_value(sample["request"].clone()).expect(O::INFO.id);
        // A header is not among the fields that are serialized, and shows in the snapshot.
        let mut fields = sample["request"].clone();
        for (name, _) in request.headers().unwrap() {
            fields.as_object_mut().unwrap().remove(name).unwrap();
        }
        samples::assert_nothing_lost(&fields, &request, O::INFO.id);

        let answer = Answer::json(200, &sample["response"]);
        let (sent, reply) = exchange(O::INFO.path, answer, async |client| {
            client.request(&request).once().send().await
        });
        let reply = reply.unwrap();
        samples::assert_nothing_lost(&sample["response"], &reply, O::INFO.id);
        format!(
            "{}\n\n-- safe to resend: {}\n\n{reply:#?}",
            sent.trim_end(),
            request.safe_to_resend()
        )
    }
}

/// An operation without a sample, or without a snapshot, fails here.
#[test]
fn every_operation_matches_its_snapshot() {
    for operation in wire::OPERATIONS {
        let transcript = wire::visit_operation(operation.id, Transcript).unwrap();
        insta::with_settings!({ snapshot_path => "snapshots/operations", prepend_module_to_snapshot => false }, {
            insta::assert_snapshot!(operation.id, transcript);
        });
    }
}

#[test]
fn the_samples_are_exactly_the_contracts_operations() {
    let operations: BTreeSet<_> = whitewater_spec::builtin()
        .unwrap()
        .operations
        .keys()
        .cloned()
        .collect();
    assert_eq!(samples::names_in("operations"), operations);
}
