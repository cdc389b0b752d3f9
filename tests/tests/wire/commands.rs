//! Every typed command: its JSON as sent, and its result as decoded.

use std::collections::BTreeSet;
use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use whitewater_client::runtime::{Operation, Returns};
use whitewater_client::wire::{self, Command};
use whitewater_spec::model::Shape;

use crate::loopback::{Answer, exchange};
use crate::samples;

fn transcript_as<T: DeserializeOwned + Serialize + Debug>(
    command: impl Into<Command>,
    data: &Value,
) -> String {
    let mut reply = samples::operation("admin.commands")["response"].take();
    reply["results"][0]["data"] = data.clone();
    let path = wire::AdminCommands::INFO.path;
    let (sent, result) = exchange(path, Answer::json(200, &reply), async |client| {
        client.command_as::<T>(command).await
    });
    let result = result.unwrap();
    samples::assert_nothing_lost(data, &result, std::any::type_name::<T>());
    // The request id in front is random.
    let (_, commands) = sent.split_once(r#""commands":"#).unwrap();
    format!("{}\n\n{result:#?}", commands.strip_suffix('}').unwrap())
}

fn transcript<C>(command: C, data: &Value) -> String
where
    C: Returns<Data: DeserializeOwned + Serialize + Debug> + Into<Command>,
{
    transcript_as::<C::Data>(command, data)
}

fn transcript_of_any(command: Command, data: &Value) -> String {
    macro_rules! with_own_result {
        ($($variant:ident)+) => {
            match command {
                $(Command::$variant(command) => transcript(command, data),)+
                // These return what their `kind` names, which is a Feed in the samples.
                Command::Describe(_) | Command::Rename(_) | Command::Drop(_) => {
                    transcript_as::<wire::FeedResource>(command, data)
                }
                Command::Show(_) => transcript_as::<Vec<wire::FeedResource>>(command, data),
                other => panic!("{other:?} is missing from this list"),
            }
        };
    }
    with_own_result! {
        CreateDomain CreateFeed CreateWriter OpenWriterSession RevokeWriterSession
        AllocateWriterSequence CreateReader SeekReader CreateSubscription DefineStateStore
        DefineIndex RebuildIndex RebuildIndexesInDomain GetIndex DefinePipe PausePipe ResumePipe
        SetHistoryPolicy ClearHistoryPolicy SetSchema ClearSchema SetLegalHold DropLegalHold
        EraseFeed CreateRole Grant RevokeGrant ExplainAccess IssueApiKey RevokeApiKey
        InspectPlacement RegisterStorageNode DrainStorageNode UndrainStorageNode
        InspectStorageDrain RetireStorageNode MovePipeComputeLease DefineRiverbedLink
        DefineDistributary MoveDistributaryLease
    }
}

#[test]
fn every_command_matches_its_snapshot() {
    let contract = whitewater_spec::builtin().unwrap();
    let Shape::Union(commands) = &contract.types["Command"].shape else {
        panic!("Command is not a union");
    };
    let names: BTreeSet<_> = commands
        .variants
        .iter()
        .map(|variant| variant.name.clone())
        .collect();
    assert_eq!(samples::names_in("commands"), names);

    for name in names {
        let sample: Value = samples::read(&format!("commands/{name}"));
        assert_eq!(sample["command"]["command"], name);
        let command: Command = serde_json::from_value(sample["command"].clone()).expect(&name);
        samples::assert_nothing_lost(&sample["command"], &command, &name);
        let transcript = transcript_of_any(command, &sample["data"]);
        insta::with_settings!({ snapshot_path => "snapshots/commands", prepend_module_to_snapshot => false }, {
            insta::assert_snapshot!(name, transcript);
        });
    }
}
