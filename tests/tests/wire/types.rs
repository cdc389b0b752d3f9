//! The fields, values and cases that no operation's or command's sample shows.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use whitewater_client::wire;
use whitewater_spec::model::{Body, Field, Shape, Type};
use whitewater_spec::naming::{response_name, type_name};
use whitewater_spec::{Contract, Place};

use crate::samples;

/// Values of generated types, by their Rust names.
type Samples = BTreeMap<String, Vec<Value>>;

fn rewritten<T: DeserializeOwned + Serialize + Debug>(name: &str, sample: &Value) -> String {
    let decoded: T = serde_json::from_value(sample.clone()).expect(name);
    samples::assert_nothing_lost(sample, &decoded, name);
    assert!(!format!("{decoded:?}").contains("Unknown("), "{decoded:?}");
    format!("{name} {}\n", serde_json::to_string(&decoded).unwrap())
}

fn rewritten_by_name(name: &str, sample: &Value) -> String {
    macro_rules! types {
        ($($ty:ident)+) => {
            match name {
                $(stringify!($ty) => rewritten::<wire::$ty>(name, sample),)+
                _ => panic!("{name} is missing from this list"),
            }
        };
    }
    types! {
        Action Aggregation ApiKeySummary AuditActor AuditOutcome Command Compatibility
        Confidence CostClass DemandClass Disposition DistributaryKind DistributaryRunState
        DistributarySummary DomainResource EnrichFreshness EnrichMiss FeedResource
        IndexConsistency IndexMode IndexPredicate IndexQuery IndexResource IndexStage
        JournalBound MemberFeed MemberFeedState PipeOperation ProgressSource RangeLag
        ReaderDelivery ReaderResource ReaderTemporaryFetch ResourceKind SeekPosition
        Severity ShowKind SloImpact StateStoreGetBy StateStoreStage StorageNodeSummary
        StoreBinding StoreOp StoreSource SubscriptionLag SubscriptionResource
        SubscriptionSeek WindowResult WindowTime
    }
}

#[test]
fn every_other_sample_matches_its_snapshot() {
    let mut lines = String::new();
    for (name, values) in samples::read::<Samples>("types") {
        for mut value in values {
            value.sort_all_objects();
            lines += &rewritten_by_name(&name, &value);
        }
    }
    insta::with_settings!({ prepend_module_to_snapshot => false }, {
        insta::assert_snapshot!("types", lines);
    });
}

/// The places of the fields, values and cases that samples have shown.
struct Coverage<'a> {
    contract: &'a Contract,
    seen: HashSet<&'a Place>,
}

impl<'a> Coverage<'a> {
    fn fields(&mut self, fields: impl IntoIterator<Item = &'a Field>, object: &Value) {
        for field in fields {
            if let Some(value) = object.get(&field.name) {
                self.seen.insert(&field.place);
                self.value(&field.ty, value);
            }
        }
    }

    fn body(&mut self, body: &'a Body, value: &Value) {
        match body {
            Body::Type(target) => self.value(&target.ty, value),
            Body::Struct(object) => self.fields(&object.fields, value),
        }
    }

    fn value(&mut self, ty: &Type, value: &Value) {
        let contract = self.contract;
        match (ty, value) {
            (Type::List(ty), Value::Array(items)) => {
                items.iter().for_each(|item| self.value(ty, item))
            }
            (Type::Map(_, ty), Value::Object(map)) => {
                map.values().for_each(|item| self.value(ty, item))
            }
            (Type::Named(name), _) => self.shape(&contract.types[name].shape, value),
            _ => {}
        }
    }

    fn shape(&mut self, shape: &'a Shape, value: &Value) {
        match shape {
            Shape::Struct(object) => self.fields(&object.fields, value),
            Shape::Alias(target) => self.value(&target.ty, value),
            Shape::Enum(values) => {
                self.seen.extend(
                    values
                        .iter()
                        .filter(|known| *value == known.name)
                        .map(|known| &known.place),
                );
            }
            Shape::Union(union) => {
                for case in &union.variants {
                    let content = match &union.tag {
                        Some(tag) => (value[tag] == case.name).then_some(value),
                        None => value
                            .get(&case.name)
                            .or((*value == case.name).then_some(value)),
                    };
                    if let Some(content) = content {
                        self.seen.insert(&case.place);
                        case.body.iter().for_each(|body| self.body(body, content));
                    }
                }
            }
        }
    }
}

#[test]
fn every_wire_name_is_in_some_sample() {
    let contract = whitewater_spec::builtin().unwrap();
    let mut coverage = Coverage {
        contract: &contract,
        seen: HashSet::new(),
    };
    let others: Samples = samples::read("types");
    let named = |name: String| others.get(&name).into_iter().flatten();

    for (id, operation) in &contract.operations {
        let sample = samples::operation(id);
        coverage.fields(operation.inputs(), &sample["request"]);
        coverage.body(&operation.response, &sample["response"]);
        named(type_name(id)).for_each(|request| coverage.fields(operation.inputs(), request));
        named(response_name(id)).for_each(|response| coverage.body(&operation.response, response));
    }
    let commands = &contract.types["Command"].shape;
    let Shape::Union(union) = commands else {
        panic!("Command is not a union")
    };
    for case in &union.variants {
        let sample: Value = samples::read(&format!("commands/{}", case.name));
        coverage.shape(commands, &sample["command"]);
        case.returns
            .iter()
            .for_each(|data| coverage.value(&data.ty, &sample["data"]));
    }
    for (name, def) in &contract.types {
        named(type_name(name)).for_each(|value| coverage.shape(&def.shape, value));
    }

    let fields = contract.structs().flat_map(|object| &object.fields);
    let fields = fields.chain(
        contract
            .operations
            .values()
            .flat_map(|operation| operation.inputs()),
    );
    let mut names = Vec::from_iter(fields.map(|field| (&field.name, &field.place)));
    for def in contract.types.values() {
        match &def.shape {
            Shape::Enum(values) => {
                names.extend(values.iter().map(|value| (&value.name, &value.place)))
            }
            Shape::Union(union) => {
                names.extend(union.variants.iter().map(|case| (&case.name, &case.place)))
            }
            Shape::Struct(_) | Shape::Alias(_) => {}
        }
    }
    names.retain(|(_, place)| !coverage.seen.contains(place));
    let missing = Vec::from_iter(names.iter().map(|(name, place)| format!("{place}: {name}")));
    assert!(
        missing.is_empty(),
        "add these to a sample, or to samples/types.json:\n{}",
        missing.join("\n")
    );
}
