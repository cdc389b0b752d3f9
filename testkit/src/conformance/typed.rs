//! Sends a step through the generated types of its operation.

use serde_json::{Map, Value};
use uuid::Uuid;
use whitewater_client::runtime::{Operation, OperationInfo, OperationVisitor};

use super::{report::excerpt, tokens::as_text};

/// A request that is ready to send, and the means to judge its reply.
pub(super) struct Request {
    pub info: &'static OperationInfo,
    pub query: Option<String>,
    pub body: Option<Vec<u8>>,
    /// Why the generated type was bypassed, if it was.
    pub raw: Option<String>,
    /// Decodes a successful reply into the generated response type.
    pub decode: fn(&[u8]) -> serde_json::Result<()>,
}

/// Builds the request of whichever operation visits it from these wire fields.
pub(super) struct Build(pub Map<String, Value>);

/// How the output of a generated type departs from the fixture.
#[derive(Debug, PartialEq)]
enum Mismatch {
    /// The type cannot say this, which is fine: fixtures also send what a client never would.
    Inexpressible(String),
    /// The type took a value and wrote another, which is a fault in the type.
    Altered(String),
}

type Encoded = (Option<String>, Option<Vec<u8>>);

impl OperationVisitor for Build {
    type Output = Result<Request, String>;

    fn visit<O: Operation>(self) -> Self::Output {
        let given = Value::Object(self.0);
        let ((query, body), raw) = match through_type::<O>(&given) {
            Ok(encoded) => (encoded, None),
            Err(Mismatch::Inexpressible(why)) => (as_written(O::INFO, &given)?, Some(why)),
            Err(Mismatch::Altered(why)) => return Err(why),
        };
        let decode = |reply: &[u8]| serde_json::from_slice::<O::Response>(reply).map(drop);
        Ok(Request {
            info: O::INFO,
            query,
            body,
            raw,
            decode,
        })
    }
}

fn through_type<O: Operation>(given: &Value) -> Result<Encoded, Mismatch> {
    let refused = |error: &dyn std::error::Error| Mismatch::Inexpressible(error.to_string());
    let broken = |error: serde_json::Error| {
        Mismatch::Altered(format!("the generated request does not serialise: {error}"))
    };
    let request = O::deserialize(given).map_err(|error| refused(&error))?;
    request.validate().map_err(|error| refused(&error))?;

    let bytes = serde_json::to_vec(&request).map_err(broken)?;
    let mut written = serde_json::from_slice(&bytes).map_err(broken)?;
    reconcile(&mut written, given, "args")?;

    let query = request
        .query()
        .map_err(|error| refused(&error))?
        .map(|query| {
            let was_given = |pair: &&str| {
                pair.split('=')
                    .next()
                    .and_then(|name| given.get(name))
                    .is_some()
            };
            query
                .split('&')
                .filter(was_given)
                .collect::<Vec<_>>()
                .join("&")
        });
    Ok((
        query,
        O::INFO.has_body.then(|| written.to_string().into_bytes()),
    ))
}

/// Removes the defaults that the type added, and demands that the rest is what the fixture gave.
fn reconcile(written: &mut Value, given: &Value, path: &str) -> Result<(), Mismatch> {
    match (written, given) {
        (Value::Object(written), Value::Object(given)) => {
            written.retain(|name, _| given.contains_key(name));
            given
                .iter()
                .try_for_each(|(name, given)| match written.get_mut(name) {
                    Some(written) => reconcile(written, given, &format!("{path}.{name}")),
                    None => Err(Mismatch::Inexpressible(format!(
                        "`{path}.{name}` would be left out"
                    ))),
                })
        }
        (Value::Array(written), Value::Array(given)) if written.len() == given.len() => written
            .iter_mut()
            .zip(given)
            .enumerate()
            .try_for_each(|(index, (written, given))| {
                reconcile(written, given, &format!("{path}[{index}]"))
            }),
        (written, given) if written == given || same_uuid(written, given) => Ok(()),
        (written, given) => Err(Mismatch::Altered(format!(
            "the generated request turns `{path}` from {} into {}",
            excerpt(given),
            excerpt(written)
        ))),
    }
}

fn same_uuid(a: &Value, b: &Value) -> bool {
    let parse = |value: &Value| Uuid::parse_str(value.as_str()?).ok();
    parse(a).is_some_and(|a| Some(a) == parse(b))
}

fn as_written(info: &OperationInfo, given: &Value) -> Result<Encoded, String> {
    if info.has_body {
        return Ok((None, Some(given.to_string().into_bytes())));
    }
    let pairs: Vec<_> = given
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name, as_text(value)))
        .collect();
    let query = serde_urlencoded::to_string(pairs).map_err(|error| error.to_string())?;
    Ok((Some(query), None))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use whitewater_client::wire;

    use super::*;

    fn build(operation: &str, fields: Value) -> Request {
        let fields = serde_json::from_value(fields).unwrap();
        wire::visit_operation(operation, Build(fields))
            .unwrap()
            .unwrap()
    }

    fn body(request: &Request) -> Value {
        serde_json::from_slice(request.body.as_ref().unwrap()).unwrap()
    }

    #[test]
    fn the_types_add_no_field() {
        let given = json!({"commands": [{"command": "define_index", "name": "a.i", "feed": "a.f", "fields": [{"kind": "key"}]}]});
        let request = build("admin.commands", given.clone());
        assert_eq!((&request.raw, body(&request)), (&None, given));

        let request = build("feed.records", json!({"feed": "a.f", "after": "x+y"}));
        let mut pairs: Vec<_> = request.query.as_ref().unwrap().split('&').collect();
        pairs.sort_unstable();
        assert_eq!(
            (&request.raw, pairs),
            (&None, vec!["after=x%2By", "feed=a.f"])
        );
    }

    #[test]
    fn what_the_types_cannot_say_is_sent_as_written() {
        for given in [
            json!({"script": 7}),
            json!({}),
            json!({"script": "SHOW FEEDS", "extra": 1}),
        ] {
            let request = build("admin.wcl", given.clone());
            assert!(request.raw.is_some(), "{given}");
            assert_eq!(body(&request), given);
        }
    }

    #[test]
    fn a_type_that_alters_a_value_is_caught() {
        let verdict = reconcile(&mut json!({"a": [1, "2"]}), &json!({"a": [1, 2]}), "args");
        let why = r#"the generated request turns `args.a[1]` from 2 into "2""#;
        assert_eq!(verdict, Err(Mismatch::Altered(why.to_owned())));
    }
}
