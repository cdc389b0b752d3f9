//! Compares routes, rights, resend rules and what each operation carries.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use super::fields::Object;
use super::{Change, Comparer, Direction, Pair, Site};
use crate::model::{Auth, Body, Field, Operation, Resend, Safety, TypeRef};
use crate::naming;
use crate::route::parameter_names;

impl Comparer<'_> {
    pub(super) fn operations(&mut self, whole: &Site) {
        let (old, new) = (self.old, self.new);
        let pairs = whole.children([old.operations.values(), new.operations.values()]);
        // An operation that went and one that came are the same one if they share a route.
        let mut gone = HashMap::new();
        for (_, pair) in &pairs {
            if let Pair::Removed(old) = pair {
                gone.insert(old.route(), *old);
            }
        }
        // The removed ones come first in `pairs`, and are known only once the rest are paired.
        for (_, pair) in pairs.into_iter().rev() {
            let pair = match pair {
                Pair::Added(new) => {
                    (gone.remove(&new.route())).map_or(pair, |old| Pair::Kept(old, new))
                }
                Pair::Removed(old) if !gone.contains_key(&old.route()) => continue,
                pair => pair,
            };
            let mut site = whole.child(&pair);
            site.scope = self.out.graph.operation(&pair.latest().id);
            let route = |operation: &Operation| format!("{} {}", operation.method, operation.path);
            match pair {
                Pair::Added(new) => _ = self.found(&site, Change::OperationAdded).after(route(new)),
                Pair::Removed(old) => {
                    _ = self
                        .found(&site, Change::OperationRemoved)
                        .before(route(old))
                }
                Pair::Kept(old, new) => {
                    self.kept_operations.push(([&old.id, &new.id], site.scope));
                    self.operation(&site, &respelled(old, new), new);
                }
            }
        }
    }

    fn operation(&mut self, site: &Site, old: &Operation, new: &Operation) {
        let request = self.part(site, Direction::Request);
        let response = self.part(site, Direction::Response);
        self.differ(site, Change::OperationRenamed, &old.id, &new.id);
        self.differ(&request, Change::MethodChanged, old.method, new.method);
        if old.route().1 != new.route().1 {
            self.differ(&request, Change::PathChanged, &old.path, &new.path);
        }
        self.deprecation(site, &old.deprecated, &new.deprecated);
        let auth = match (old.auth, new.auth) {
            // A key that may manage may also read and write.
            (Auth::Admin, _) | (_, Auth::None) | (Auth::Manage, Auth::Read | Auth::Write) => {
                Change::AuthLoosened
            }
            _ => Change::AuthTightened,
        };
        self.differ(&request, auth, old.auth, new.auth);
        match (&old.request, &new.request) {
            (None, Some(_)) => _ = self.found(&request, Change::BodyAdded),
            (Some(_), None) => _ = self.found(&request, Change::BodyRemoved),
            _ => {}
        }
        if self.same_dialect {
            self.resend(&request, &old.resend, &new.resend);
            self.differ(
                &request,
                Change::NodeLocalChanged,
                old.node_local,
                new.node_local,
            );
            self.body_limit(&request, old, new);
            let [before, after] = [old, new].map(|op| Some(op.max_reply_bytes.as_ref()?.value));
            if before != after {
                self.found(&response, Change::ReplyLimitChanged)
                    .values(before, after);
            }
            self.frames(&request, &old.request_frames, &new.request_frames);
            self.frames(&response, &old.response_frames, &new.response_frames);
        }
        self.requests(&request.named(format!("{} request", new.id)), old, new);
        let reply = response.at(Some(old.response.place()), Some(new.response.place()));
        self.bodies(
            &reply.named(format!("{} response", new.id)),
            &old.response,
            &new.response,
        );
        self.listed_errors(&response.named(format!("{} errors", new.id)), old, new);
        self.wording(
            site,
            [
                [Some(&old.doc), Some(&new.doc)],
                [Some(&old.resend.why), Some(&new.resend.why)],
                [old.older_servers.as_ref(), new.older_servers.as_ref()],
                [old.disagreement.as_ref(), new.disagreement.as_ref()],
            ],
        );
    }

    fn requests(&mut self, site: &Site, old: &Operation, new: &Operation) {
        let body = |operation: &Operation| match operation.whole_body() {
            Some(Field {
                ty, prose, place, ..
            }) => Some(Body::Type(TypeRef {
                ty: ty.clone(),
                prose: prose.clone(),
                place: place.clone(),
            })),
            None => operation.request.clone().map(Body::Struct),
        };
        if old.request_is_type != new.request_is_type
            && let (Some(before), Some(after)) = (body(old), body(new))
        {
            self.objects(site, Object::parameters(old), Object::parameters(new));
            self.bodies(site, &before, &after);
        } else {
            self.objects(site, Object::request(old), Object::request(new));
        }
    }

    fn resend(&mut self, site: &Site, old: &Resend, new: &Resend) {
        let [before, after] = [old, new]
            .map(|resend| BTreeSet::from_iter(resend.fields.iter().map(|path| path.text.as_str())));
        let change = match (old.safe, new.safe) {
            (Safety::WithFields, Safety::WithFields) if before == after => return,
            (Safety::WithFields, Safety::WithFields) if after.is_subset(&before) => {
                Change::ResendStrengthened
            }
            (Safety::WithFields, Safety::WithFields) => Change::ResendWeakened,
            (old, new) if old == new => return,
            (Safety::ReadOnly, Safety::Idempotent) => Change::NoLongerReadOnly,
            (Safety::Never, _) | (_, Safety::ReadOnly | Safety::Idempotent) => {
                Change::ResendStrengthened
            }
            (_, Safety::WithFields | Safety::Never) => Change::ResendWeakened,
        };
        let text = |resend: &Resend, fields: BTreeSet<&str>| {
            Vec::from_iter([resend.safe.as_str()].into_iter().chain(fields)).join(" ")
        };
        self.found(site, change)
            .before(text(old, before))
            .after(text(new, after));
    }

    fn body_limit(&mut self, site: &Site, old: &Operation, new: &Operation) {
        let [old, new] = [old, new].map(|operation| Some(operation.max_body_bytes.as_ref()?.value));
        let change = match new.unwrap_or(i128::MAX) < old.unwrap_or(i128::MAX) {
            true => Change::BodyLimitLowered,
            false => Change::BodyLimitRaised,
        };
        if old != new {
            self.found(site, change).values(old, new);
        }
    }

    fn frames(&mut self, site: &Site, old: &Option<String>, new: &Option<String>) {
        let change = match old {
            None => Change::FramesAdded,
            Some(_) => Change::FramesChanged,
        };
        if old != new {
            self.found(site, change).values(old.as_ref(), new.as_ref());
        }
    }

    fn listed_errors(&mut self, parent: &Site, old: &Operation, new: &Operation) {
        for (site, pair) in parent.children([&old.errors, &new.errors]) {
            if let Some(&error) = self.errors.get(pair.latest().text.as_str()) {
                self.out.graph.hold(site.scope, error);
            }
            match pair {
                Pair::Added(_) => _ = self.found(&site, Change::OperationErrorAdded),
                Pair::Removed(_) => _ = self.found(&site, Change::OperationErrorRemoved),
                Pair::Kept(..) => {}
            }
        }
    }
}

/// `old` with the names that `new` gives to the same parameters. Neither the name of a path's
/// parameter nor the case of a header's reaches the server, so only the Rust name can differ.
fn respelled<'a>(old: &'a Operation, new: &Operation) -> Cow<'a, Operation> {
    if old.path_parameters.is_empty() && old.headers.is_empty() {
        return Cow::Borrowed(old);
    }
    let mut same = old.clone();
    let rename = |field: &mut Field, name: &str| {
        if field.name != name {
            field.rust = naming::field_names([&*field], false).pop();
            field.name = name.to_owned();
        }
    };
    if old.route().1 == new.route().1 {
        let names: HashMap<_, _> = parameter_names(&old.path)
            .zip(parameter_names(&new.path))
            .collect();
        for field in &mut same.path_parameters {
            if let Some(name) = names.get(field.name.as_str()).copied() {
                rename(field, name);
            }
        }
    }
    for field in &mut same.headers {
        if let Some(header) = new
            .headers
            .iter()
            .find(|header| header.name.eq_ignore_ascii_case(&field.name))
        {
            rename(field, &header.name);
        }
    }
    Cow::Owned(same)
}
