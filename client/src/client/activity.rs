//! Says in the user's terms what a request that failed was for, and which grant it needs.

use serde::Serialize;
use serde_json::Value;

use crate::Error;

const ADMIN: &str = "`manage` on `*`";
const MANAGE: &str = "`manage` on its Domain";
const READ: &str = "`read` on what it reads";

/// The start of an operation's id or a command's name, what it does, and what it needs. A word in
/// braces is a field of the request. The first row that fits is used.
#[rustfmt::skip]
const ACTIVITIES: &[(&str, &str, &str)] = &[
    ("writer.append", "appending as the Writer {writer}", "`write` on its Feed"),
    ("feed.append", "appending to the Feed {feed}", "`write` on it"),
    ("feed.", "reading the Feed {feed}", "`read` on it"),
    ("reader.temporary_fetch", "reading the Feed {feed}", "`read` on it"),
    ("reader.open", "opening the Reader {reader}", READ),
    ("reader.fetch", "fetching for the Reader {reader}", READ),
    ("reader.ack", "committing the Reader {reader}", READ),
    ("reader.close", "closing the Reader {reader}", READ),
    ("reader.frontier", "asking for the lag of the Reader {reader}", READ),
    ("subscription.seek", "moving the Subscription {subscription}", MANAGE),
    ("subscription.member.join", "joining the Subscription {subscription}", READ),
    ("subscription.member.fetch", "fetching for the Subscription {subscription}", READ),
    ("subscription.member.ack", "committing the Subscription {subscription}", READ),
    ("subscription.member.state", "listing the members of the Subscription {subscription}", READ),
    ("subscription.member.", "changing a lease of the Subscription {subscription}", READ),
    ("state_store.lookup", "reading the StateStore {store}", "`read` on it"),
    ("state_store.get_by", "querying the StateStore {store}", "`read` on it"),
    ("state_store.iterate", "scanning the StateStore {store}", "`read` on it"),
    ("state_store.journal", "reading the journal of the StateStore {store}", "`read` on it"),
    ("state_store.", "writing to the StateStore {store}", "`write` on it"),
    ("index.query", "querying the Index {index}", READ),
    ("admin.wcl", "running the WCL script", "the grants of each of its statements"),
    ("admin.subscriptions.", "asking for the progress of the Subscription {subscription}", ADMIN),
    ("admin.demand.", "asking for the cluster's demand", ADMIN),
    ("create_domain", "creating the Domain {name}", ADMIN),
    ("create_feed", "creating the Feed {name}", MANAGE),
    ("create_writer", "creating the Writer {name}", MANAGE),
    ("create_reader", "creating the Reader {name}", MANAGE),
    ("create_subscription", "creating the Subscription {name}", MANAGE),
    ("create_role", "creating the Role {name}", ADMIN),
    ("define_state_store", "creating the StateStore {name}", MANAGE),
    ("define_index", "creating the Index {name}", MANAGE),
    ("define_pipe", "creating the Pipe {name}", MANAGE),
    ("open_writer_session", "opening a session of the Writer {writer}", ADMIN),
    ("revoke_writer_session", "revoking a session of the Writer {writer}", ADMIN),
    ("seek_reader", "moving the Reader {reader}", MANAGE),
    ("rebuild_indexes", "rebuilding the Indexes of the Domain {domain}", "`manage` on it"),
    ("rebuild_index", "rebuilding the Index {name}", MANAGE),
    ("pause_pipe", "pausing the Pipe {name}", MANAGE),
    ("resume_pipe", "resuming the Pipe {name}", MANAGE),
    ("set_history_policy", "setting the retention of {scope/name}", MANAGE),
    ("clear_history_policy", "clearing the retention of {scope/name}", MANAGE),
    ("set_schema", "setting the schema of {scope/name}", MANAGE),
    ("clear_schema", "clearing the schema of {scope/name}", MANAGE),
    ("set_legal_hold", "setting a legal hold on the Feed {feed}", MANAGE),
    ("drop_legal_hold", "lifting the legal hold on the Feed {feed}", MANAGE),
    ("erase_feed", "erasing the Feed {feed}", MANAGE),
    ("rename", "renaming the {kind} {current}", MANAGE),
    ("drop", "dropping the {kind} {name}", MANAGE),
    ("describe", "looking up the {kind} {name}", "`read` on its Domain"),
    ("show", "listing {kind}", "`read` on `*`"),
    ("grant", "changing the grants of the Role {role}", ADMIN),
    ("revoke_grant", "changing the grants of the Role {role}", ADMIN),
    ("explain_access", "explaining the access of the Role {role}", "`read` on `*`"),
    ("issue_api_key", "issuing the API key {name}", ADMIN),
    ("revoke_api_key", "revoking the API key {name}", ADMIN),
];

impl Error {
    /// Puts what `request`, of the operation `id`, was doing in front of the message.
    #[cold]
    pub(crate) fn while_sending(self, id: &str, request: &impl Serialize) -> Self {
        let request = serde_json::to_value(request).unwrap_or_default();
        let (name, fields) = match request["commands"].as_array().map(Vec::as_slice) {
            Some([command]) => (command["command"].as_str().unwrap_or(id), command),
            _ => (id, &request),
        };
        let row = ACTIVITIES.iter().find(|row| name.starts_with(row.0));
        match row.and_then(|(_, template, grant)| Some((fill(template, fields)?, grant))) {
            Some((doing, grant)) if self.is_unauthorized() => self.with_context(format_args!(
                "{doing} needs {grant}, and the API key lacks that, has expired or is unknown"
            )),
            Some((doing, _)) => self.with_context(doing),
            None => self.with_context(id),
        }
    }
}

fn fill(template: &str, fields: &Value) -> Option<String> {
    let part = |(index, text): (usize, &str)| match index % 2 {
        0 => Some(text.to_owned()),
        _ => {
            let value = fields.pointer(&format!("/{text}"))?.as_str()?;
            Some(if text == "kind" {
                camel_case(value)
            } else {
                value.to_owned()
            })
        }
    };
    template.split(['{', '}']).enumerate().map(part).collect()
}

fn camel_case(kind: &str) -> String {
    let word = |word: &str| {
        let (first, rest) = word.split_at_checked(1).unwrap_or_default();
        first.to_uppercase() + rest
    };
    kind.split('_').map(word).collect()
}
