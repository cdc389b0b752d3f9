//! From a typed command to what it is called, what it needs and what it does.

use super::commit::Done;
use super::*;
use crate::server::indexes::GetIndex;
use crate::server::state::State;

type Ran = Result<Done, Refusal>;
/// Reads the given copy of the catalog.
type Read = Box<dyn FnOnce(&State, &Catalog) -> Ran>;

pub(crate) struct Statement {
    /// What its result calls it.
    pub keywords: &'static str,
    pub needs: Vec<Need>,
    pub work: Work,
}

pub(crate) enum Work {
    Change(Box<dyn FnOnce(&mut Change) -> Ran>),
    Read(Read),
    GetIndex(Box<GetIndex>),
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

impl From<Command> for Statement {
    #[rustfmt::skip]
    fn from(command: Command) -> Self {
        let (keywords, needs, work) = match command {
            Command::CreateDomain { name } => ("CREATE DOMAIN", admin(),
                change(move |it| it.create_domain(&name))),
            Command::CreateFeed { name, encrypted } => ("CREATE FEED", manage([&*name]),
                change(move |it| it.create_feed(&name, encrypted))),
            Command::CreateWriter { name, feed } => ("CREATE WRITER", manage([&*name, &feed]),
                change(move |it| it.create_writer(&name, &feed))),
            Command::OpenWriterSession { writer } => ("OPEN WRITER SESSION", admin(),
                change(move |it| it.open_writer_session(&writer))),
            Command::RevokeWriterSession { writer, session_epoch } => ("REVOKE WRITER SESSION", admin(),
                change(move |it| it.revoke_writer_session(&writer, session_epoch))),
            Command::AllocateWriterSequence { writer, session_epoch } => ("ALLOCATE WRITER SEQUENCE", admin(),
                change(move |it| it.allocate_writer_sequence(&writer, session_epoch))),
            Command::CreateReader { name, feed, start } => ("CREATE READER", manage([&*name, &feed]),
                change(move |it| it.create_reader(&name, &feed, start))),
            Command::SeekReader { reader, start } => ("SEEK READER", manage([&*reader]),
                change(move |it| it.seek_reader(&reader, start))),
            Command::CreateSubscription(new) => ("CREATE SUBSCRIPTION",
                manage([Some(&*new.name), new.feed.as_deref(), new.domain.as_deref()].into_iter().flatten()),
                change(|it| it.create_subscription(new))),
            Command::SeekSubscription { name } => ("SEEK SUBSCRIPTION", manage([&*name]), change(move |_| {
                Err(Refusal::NotAllowed(format!("seek Subscription {name} through /v1/subscriptions/seek")))
            })),
            Command::DefineStateStore { name, source, named_keys } => ("DEFINE STATE STORE",
                manage([&*name].into_iter().chain(source.feed())),
                change(move |it| it.define_store(&name, source.feed(), named_keys))),
            Command::DefineIndex(new) => ("DEFINE INDEX", manage([&*new.name, &new.feed]),
                change(|it| it.define_index(new))),
            Command::RebuildIndex { name } => ("REBUILD INDEX", manage([&*name]),
                change(move |it| it.rebuild_index(&name))),
            Command::RebuildIndexesInDomain { domain } => ("REBUILD INDEXES", manage([&*domain]),
                change(move |it| it.rebuild_indexes_in(&domain))),
            Command::GetIndex(query) => ("GET INDEX", admin(), Work::GetIndex(query)),
            Command::DefinePipe(new) => ("DEFINE PIPE", manage([&*new.name, &new.subscription]),
                change(|it| it.define_pipe(*new))),
            Command::PausePipe { name } => ("PAUSE PIPE", manage([&*name]),
                change(move |it| it.set_pipe_stage(&name, PipeStage::Paused))),
            Command::ResumePipe { name } => ("RESUME PIPE", manage([&*name]),
                change(move |it| it.set_pipe_stage(&name, PipeStage::Declared))),
            Command::SetHistoryPolicy { scope, policy } => ("SET HISTORY POLICY", manage([scope.name()]),
                change(move |it| it.assign(&scope, policy))),
            Command::ClearHistoryPolicy { scope } => ("DROP HISTORY POLICY", manage([scope.name()]),
                change(move |it| it.clear::<HistoryPolicy>(&scope))),
            Command::SetSchema { scope, schema } => ("SET SCHEMA", manage([scope.name()]),
                change(move |it| it.assign(&scope, schema))),
            Command::ClearSchema { scope } => ("DROP SCHEMA", manage([scope.name()]),
                change(move |it| it.clear::<Schema>(&scope))),
            Command::SetLegalHold { feed, reason } => ("SET LEGAL HOLD", manage([&*feed]),
                change(move |it| it.set_legal_hold(&feed, reason))),
            Command::DropLegalHold { feed } => ("DROP LEGAL HOLD", manage([&*feed]),
                change(move |it| it.drop_legal_hold(&feed))),
            Command::EraseFeed { feed } => ("ERASE FEED", manage([&*feed]),
                change(move |it| it.erase_feed(&feed))),
            Command::Rename { kind, current, new } => ("RENAME", unless_role(kind, manage([&*current, &new])),
                change(move |it| it.rename(kind, &current, &new))),
            Command::Drop { kind, name } => ("DROP", unless_role(kind, manage([&*name])),
                change(move |it| it.drop(kind, &name))),
            Command::Describe { kind, name } => ("DESCRIBE", unless_role(kind, vec![Need::Domain(Action::Read, name.clone())]),
                read(move |_, catalog| inspect::describe(catalog, kind, &name))),
            Command::Show { kind, .. } => ("SHOW", vec![Need::Cluster(Action::Read)],
                read(move |state, catalog| Ok(inspect::show(state, catalog, kind)))),
            Command::InspectPlacement { feed } => ("INSPECT PLACEMENT", admin(),
                read(move |state, catalog| inspect::placement(state, catalog, &feed))),
            Command::CreateRole { name } => ("CREATE ROLE", admin(), change(move |it| it.create_role(&name))),
            Command::Grant(permission) => (if permission.effect == Effect::Deny { "DENY" } else { "GRANT" }, admin(),
                change(|it| it.grant(permission))),
            Command::RevokeGrant(permission) => ("REVOKE", admin(), change(|it| it.revoke_grant(permission))),
            Command::ExplainAccess { role, action, feed } => ("EXPLAIN ACCESS", vec![Need::Cluster(Action::Read)],
                read(move |_, catalog| catalog.explain_access(&role, action, &feed))),
            Command::IssueApiKey { name, role, digest, expires_at_ns } => ("ISSUE API KEY", admin(),
                change(move |it| it.issue_api_key(&name, &role, &digest, expires_at_ns))),
            Command::RevokeApiKey { name } => ("REVOKE API KEY", admin(), change(move |it| it.revoke_api_key(&name))),
        };
        Self { keywords, needs, work }
    }
}

fn admin() -> Vec<Need> {
    vec![Need::Cluster(Action::Manage)]
}

fn manage<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<Need> {
    let need = |name: &str| Need::Domain(Action::Manage, name.to_owned());
    names.into_iter().map(need).collect()
}

/// Roles belong to no Domain, and are for admins alone.
fn unless_role(kind: Kind, usual: Vec<Need>) -> Vec<Need> {
    if kind == Kind::Role { admin() } else { usual }
}

fn change(run: impl FnOnce(&mut Change) -> Ran + 'static) -> Work {
    Work::Change(Box::new(run))
}

fn read(run: impl FnOnce(&State, &Catalog) -> Ran + 'static) -> Work {
    Work::Read(Box::new(run))
}
