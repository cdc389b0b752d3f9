//! Every error: what the client takes a reply for, and what it then tells its caller.

use std::collections::BTreeSet;
use std::fmt::Write;

use serde::Deserialize;
use serde_json::Value;
use whitewater_client::Error;
use whitewater_client::runtime::{Operation, OperationVisitor};
use whitewater_client::wire::{self, ErrorCode};

use crate::loopback::{Answer, exchange};
use crate::samples;

#[derive(Deserialize)]
struct Case {
    /// The contract's name for it, if it should have one.
    name: Option<String>,
    operation: String,
    status: u16,
    /// A string is sent as plain text.
    body: Value,
}

impl OperationVisitor for &Case {
    type Output = Error;

    fn visit<O: Operation>(self) -> Error {
        let request: O =
            serde_json::from_value(samples::operation(O::INFO.id)["request"].take()).unwrap();
        let answer = match &self.body {
            Value::String(text) => Answer {
                status: self.status,
                content_type: "text/plain",
                body: text.clone(),
            },
            json => Answer::json(self.status, json),
        };
        exchange(O::INFO.path, answer, async |client| {
            client.request(&request).once().send().await
        })
        .1
        .unwrap_err()
    }
}

fn answers(error: &Error) -> String {
    let questions = [
        ("refused", error.is_refused()),
        ("unauthorized", error.is_unauthorized()),
        ("conflict", error.is_conflict()),
        ("lease_conflict", error.is_lease_conflict()),
        ("stale_session", error.is_stale_session()),
        ("history_lost", error.is_history_lost()),
        ("unavailable", error.is_unavailable()),
        ("transient", error.is_transient()),
        ("ambiguous", error.is_ambiguous()),
    ];
    questions
        .iter()
        .filter(|(_, yes)| *yes)
        .map(|(question, _)| *question)
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn every_reply_is_taken_for_the_right_error() {
    let mut report = String::new();
    for case in samples::read::<Vec<Case>>("errors") {
        let error = wire::visit_operation(&case.operation, &case).unwrap();
        let known = error
            .code()
            .filter(|code| !matches!(code, ErrorCode::Unknown(_)));
        assert_eq!(
            known.as_ref().map(|code| code.name()),
            case.name.as_deref(),
            "{error}"
        );
        writeln!(
            report,
            "{error}\n    {:?}: {}",
            error.class().unwrap(),
            answers(&error)
        )
        .unwrap();
    }
    insta::with_settings!({ prepend_module_to_snapshot => false }, {
        insta::assert_snapshot!("errors", report);
    });
}

/// This also shows that no error is hidden behind an earlier one's rules.
#[test]
fn every_error_of_the_contract_has_a_sample() {
    let sampled: BTreeSet<_> = samples::read::<Vec<Case>>("errors")
        .into_iter()
        .filter_map(|case| case.name)
        .collect();
    assert_eq!(
        sampled,
        whitewater_spec::builtin()
            .unwrap()
            .errors
            .keys()
            .cloned()
            .collect()
    );
}
