//! From a typed command to what it is called, what it needs and what it does.

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use whitewater_client::Name;
use whitewater_client::wire::{self, Command};

use super::commit::Done;
use super::names::is_name;
use super::*;
use crate::server::state::State;

type Parsed<T> = serde_json::Result<T>;
type Ran = Result<Done, Refusal>;

/// The fields of a command that hold a name. The first two may name what it creates.
const NAME_FIELDS: [&str; 16] = [
    "/name",
    "/new",
    "/current",
    "/feed",
    "/domain",
    "/writer",
    "/reader",
    "/subscription",
    "/index",
    "/role",
    "/output_feed",
    "/output_store",
    "/quarantine_feed",
    "/emit_feed",
    "/scope/name",
    "/source/feed",
];

pub(crate) struct Statement {
    /// What its result calls it.
    pub keywords: &'static str,
    pub needs: Vec<Need>,
    pub work: Work,
}

pub(crate) enum Work {
    Change(Box<dyn FnOnce(&mut Change) -> Ran>),
    Read(Box<dyn FnOnce(&State) -> Ran>),
    GetIndex(Box<wire::CommandGetIndex>),
}

/// A permission that a statement requires.
#[derive(Debug)]
pub(crate) enum Need {
    Cluster(Action),
    /// On the Domain that this name is, or lies under.
    Domain(Action, String),
}

impl Need {
    pub fn resolve(&self, catalog: &Catalog) -> (Action, String) {
        match self {
            Self::Cluster(action) => (*action, "*".to_owned()),
            Self::Domain(action, name) => {
                let domain = catalog
                    .domains
                    .named(name)
                    .or_else(|| catalog.domain_above(name));
                let first_segment = name.split('.').next().unwrap_or(name);
                let domain = domain.map_or(first_segment, |domain| &domain.name);
                (*action, format!("{domain}.*"))
            }
        }
    }
}

/// Commands that the server parses and the contract leaves out.
#[derive(Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
enum OtherCommand {
    CreateSpace { name: String },
    InspectPlacement { feed: String },
    SeekSubscription { name: String },
}

impl Statement {
    /// An error means that the JSON is no command at all.
    pub fn new(mut command: Value) -> Parsed<Self> {
        // The wire types refuse a malformed name, which the server does only when the statement's
        // turn comes. So stand a good name in for it, and put the refusal in the work's place.
        let mut malformed = None;
        let mut names = Vec::new();
        for (index, pointer) in NAME_FIELDS.into_iter().enumerate() {
            if let Some(Value::String(name)) = command.pointer_mut(pointer) {
                names.push(name.clone());
                if !is_name(name) {
                    malformed.get_or_insert((index, std::mem::replace(name, "a".to_owned())));
                }
            }
        }
        // The one place where the server refuses an unknown field, and the wire type does not.
        Option::<ExhaustedPolicy>::deserialize(&command["exhausted_policy"])?;
        let (keywords, guard, mut work) = interpret(Command::deserialize(&command)?)?;
        if let Some((index, name)) = malformed {
            work = refuse_name(work, keywords, index, name);
        }
        let each = |action| {
            names
                .into_iter()
                .map(move |name| Need::Domain(action, name))
        };
        let needs = match guard {
            Guard::Admin => vec![Need::Cluster(Action::Manage)],
            Guard::ReadAll => vec![Need::Cluster(Action::Read)],
            Guard::Read => each(Action::Read).collect(),
            Guard::Manage => each(Action::Manage).collect(),
        };
        Ok(Self {
            keywords,
            needs,
            work,
        })
    }
}

fn refuse_name(work: Work, keywords: &str, field: usize, name: String) -> Work {
    let creates = ["CREATE", "DEFINE", "ISSUE", "RENAME"]
        .iter()
        .any(|verb| keywords.starts_with(verb));
    let refusal = match creates && field < 2 {
        true => Refusal::InvalidName(name),
        false => Refusal::NotFound(name),
    };
    match work {
        Work::Change(_) => change(|_| Err(refusal)),
        _ => read(|_| Err(refusal)),
    }
}

enum Guard {
    Admin,
    ReadAll,
    /// `read` on the Domain of each name in the command.
    Read,
    /// `manage` on the Domain of each name in the command.
    Manage,
}

fn change(run: impl FnOnce(&mut Change) -> Ran + 'static) -> Work {
    Work::Change(Box::new(run))
}

fn read(run: impl FnOnce(&State) -> Ran + 'static) -> Work {
    Work::Read(Box::new(run))
}

/// The server's closed form of a wire value, which fails on a variant that it does not know.
fn part<T: DeserializeOwned>(value: &impl Serialize) -> Parsed<T> {
    T::deserialize(serde_json::to_value(value)?)
}

/// A change whose argument is the server's form of a wire value.
fn change_with<T: DeserializeOwned + 'static>(
    value: &impl Serialize,
    run: impl FnOnce(&mut Change, T) -> Ran + 'static,
) -> Parsed<Work> {
    let argument = part(value)?;
    Ok(change(|it| run(it, argument)))
}

#[rustfmt::skip]
fn interpret(command: Command) -> Parsed<(&'static str, Guard, Work)> {
    use Guard::{Admin, Manage, Read, ReadAll};

    Ok(match command {
        Command::CreateDomain(c) => ("CREATE DOMAIN", Admin,
            change(move |it| it.create_domain(c.name.as_str()))),
        Command::CreateFeed(c) => ("CREATE FEED", Manage,
            change(move |it| it.create_feed(c.name.as_str(), c.encrypted))),
        Command::CreateWriter(c) => ("CREATE WRITER", Manage,
            change(move |it| it.create_writer(c.name.as_str(), c.feed.as_str()))),
        Command::OpenWriterSession(c) => ("OPEN WRITER SESSION", Admin,
            change(move |it| it.open_writer_session(c.writer.as_str()))),
        Command::RevokeWriterSession(c) => ("REVOKE WRITER SESSION", Admin,
            change(move |it| it.revoke_writer_session(c.writer.as_str(), c.session_epoch))),
        Command::AllocateWriterSequence(c) => ("ALLOCATE WRITER SEQUENCE", Admin,
            change(move |it| it.allocate_writer_sequence(c.writer.as_str(), c.session_epoch))),
        Command::CreateReader(c) => ("CREATE READER", Manage, change_with(&c.start,
            move |it, start| it.create_reader(c.name.as_str(), c.feed.as_str(), start))?),
        Command::SeekReader(c) => ("SEEK READER", Manage,
            change_with(&c.start, move |it, start| it.seek_reader(c.reader.as_str(), start))?),
        Command::CreateSubscription(c) => ("CREATE SUBSCRIPTION", Manage,
            change_with(&c, |it, new| it.create_subscription(new))?),
        Command::DefineStateStore(c) => {
            let feed = source_feed(c.source)?;
            ("DEFINE STATE STORE", Manage, change_with(&c.named_keys, move |it, keys| {
                it.define_store(c.name.as_str(), feed.as_ref().map(Name::as_str), keys)
            })?)
        }
        Command::DefineIndex(c) => ("DEFINE INDEX", Manage,
            change_with(&c, |it, new| it.define_index(new))?),
        Command::RebuildIndex(c) => ("REBUILD INDEX", Manage,
            change(move |it| it.rebuild_index(c.name.as_str()))),
        Command::RebuildIndexesInDomain(c) => ("REBUILD INDEXES", Manage,
            change(move |it| it.rebuild_indexes_in(c.domain.as_str()))),
        Command::GetIndex(c) => ("GET INDEX", Admin, Work::GetIndex(Box::new(c))),
        Command::DefinePipe(c) => ("DEFINE PIPE", Manage,
            change_with(&c, |it, new| it.define_pipe(new))?),
        Command::PausePipe(c) => ("PAUSE PIPE", Manage,
            change(move |it| it.set_pipe_stage(c.name.as_str(), PipeStage::Paused))),
        Command::ResumePipe(c) => ("RESUME PIPE", Manage,
            change(move |it| it.set_pipe_stage(c.name.as_str(), PipeStage::Declared))),
        Command::SetHistoryPolicy(c) => ("SET HISTORY POLICY", Manage, change_with(&(c.scope, c.policy),
            |it, (scope, policy)| it.assign::<HistoryPolicy>(&scope, policy))?),
        Command::ClearHistoryPolicy(c) => ("DROP HISTORY POLICY", Manage,
            change_with(&c.scope, |it, scope| it.clear::<HistoryPolicy>(&scope))?),
        Command::SetSchema(c) => ("SET SCHEMA", Manage, change_with(&(c.scope, c.schema),
            |it, (scope, schema)| it.assign::<Schema>(&scope, schema))?),
        Command::ClearSchema(c) => ("DROP SCHEMA", Manage,
            change_with(&c.scope, |it, scope| it.clear::<Schema>(&scope))?),
        Command::SetLegalHold(c) => ("SET LEGAL HOLD", Manage,
            change(move |it| it.set_legal_hold(c.feed.as_str(), c.reason))),
        Command::DropLegalHold(c) => ("DROP LEGAL HOLD", Manage,
            change(move |it| it.drop_legal_hold(c.feed.as_str()))),
        Command::EraseFeed(c) => ("ERASE FEED", Manage,
            change(move |it| it.erase_feed(c.feed.as_str()))),
        Command::Rename(c) => {
            let kind = part(&c.kind)?;
            ("RENAME", kind_guard(kind, Manage),
                change(move |it| it.rename(kind, c.current.as_str(), c.new.as_str())))
        }
        Command::Drop(c) => {
            let kind = part(&c.kind)?;
            ("DROP", kind_guard(kind, Manage), change(move |it| it.drop(kind, c.name.as_str())))
        }
        Command::Describe(c) => {
            let kind = part(&c.kind)?;
            ("DESCRIBE", kind_guard(kind, Read),
                read(move |state| inspect::describe(&state.catalog, kind, c.name.as_str())))
        }
        Command::Show(c) => {
            let listing = part(&c.kind)?;
            ("SHOW", ReadAll, read(move |state| Ok(inspect::show(state, listing))))
        }
        Command::CreateRole(c) => ("CREATE ROLE", Admin,
            change(move |it| it.create_role(c.name.as_str()))),
        Command::Grant(c) => (if c.effect == wire::Effect::Deny { "DENY" } else { "GRANT" }, Admin,
            change_with(&c, |it, permission| it.grant(permission))?),
        Command::RevokeGrant(c) => ("REVOKE", Admin,
            change_with(&c, |it, permission| it.revoke_grant(permission))?),
        Command::ExplainAccess(c) => {
            let action = part(&c.action)?;
            ("EXPLAIN ACCESS", ReadAll,
                read(move |state| state.catalog.explain_access(c.role.as_str(), action, c.feed.as_str())))
        }
        Command::IssueApiKey(c) => ("ISSUE API KEY", Admin, change(move |it| {
            let expires_at_ns = c.expires_at_ns.map(|time| time.0);
            it.issue_api_key(c.name.as_str(), c.role.as_str(), &c.digest, expires_at_ns)
        })),
        Command::RevokeApiKey(c) => ("REVOKE API KEY", Admin,
            change(move |it| it.revoke_api_key(c.name.as_str()))),
        other => interpret_other(part(&other)?),
    })
}

fn interpret_other(command: OtherCommand) -> (&'static str, Guard, Work) {
    match command {
        OtherCommand::CreateSpace { name } => (
            "CREATE DOMAIN",
            Guard::Admin,
            change(move |it| it.create_domain(&name)),
        ),
        OtherCommand::InspectPlacement { feed } => (
            "INSPECT PLACEMENT",
            Guard::Read,
            read(move |state| inspect::placement(state, &feed)),
        ),
        OtherCommand::SeekSubscription { name } => {
            let reason = format!("seek Subscription {name} through /v1/subscriptions/seek");
            (
                "SEEK SUBSCRIPTION",
                Guard::Manage,
                change(|_| Err(Refusal::NotAllowed(reason))),
            )
        }
    }
}

fn kind_guard(kind: Kind, usual: Guard) -> Guard {
    if kind == Kind::Role {
        Guard::Admin
    } else {
        usual
    }
}

fn source_feed(source: wire::StoreSource) -> Parsed<Option<Name>> {
    match source {
        wire::StoreSource::Manual => Ok(None),
        wire::StoreSource::Feed(source) => Ok(Some(source.feed)),
        _ => Err(serde_json::Error::custom(
            "unknown variant of a StateStore source",
        )),
    }
}
