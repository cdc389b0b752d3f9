//! WCL, parsed into typed commands. As on the server, most statements ignore surplus tokens.

mod clauses;
mod pipe;
mod query;
mod statements;
mod tokens;

use serde_json::Value;

use super::catalog::Refusal;

type Result<T = Value> = std::result::Result<T, Refusal>;

/// One typed command, in its JSON form, for each statement of a script.
pub(crate) fn parse(script: &str) -> Result<Vec<Value>> {
    let parse = |mut tokens| statements::statement(&mut tokens).map(without_unset);
    tokens::split(script)?.into_iter().map(parse).collect()
}

/// The grammar writes null for a clause that is not there, and a command leaves such a field out.
fn without_unset(mut command: Value) -> Value {
    if let Some(fields) = command.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    command
}
