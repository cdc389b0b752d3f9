//! Reads operations and errors.

use super::Reader;
use super::types::unreadable_type;
use crate::json::{Entry, Json, Node};
use crate::model::{
    Auth, Body, ErrorClass, ErrorDef, Method, Operation, Resend, Rule, Safety, Struct, TypeRef,
};

impl Reader<'_> {
    pub(super) fn operation(&mut self, entry: &Entry) -> Option<Operation> {
        let keys = self
            .mistakes
            .keys(&entry.node, "an operation", "Operation")?;
        let [method, path, auth, response, resend] =
            ["method", "path", "auth", "response", "resend"]
                .map(|key| self.mistakes.required(&keys, key));
        let frames = keys
            .get("frames")
            .and_then(|node| self.mistakes.keys(node, "\"frames\"", "Frames"));
        let [request_frames, response_frames] =
            ["request", "response"].map(|key| self.mistakes.text(frames.as_ref()?.get(key)));

        let errors = self.mistakes.texts(keys.get("errors"));
        for name in &errors {
            if self.complete && !self.errors.contains(name.text.as_str()) {
                let known = self.errors.iter().copied();
                self.mistakes.unknown(
                    &name.place,
                    ("error", &name.text),
                    known,
                    "define it under \"errors\"",
                );
            }
        }
        let ignores = self
            .mistakes
            .entries(keys.get("upstream_ignores"))
            .into_iter();
        let upstream_ignores = ignores
            .filter_map(|entry| Some((entry.key.clone(), self.mistakes.text(Some(&entry.node))?)))
            .collect();

        let response = response.and_then(|node| match node.as_str() {
            Some(_) => Some(Body::Type(self.response_type(node))),
            None => self.body(node, "a response").map(Body::Struct),
        });
        let (ty, place) = (unreadable_type(), entry.place.clone());
        Some(Operation {
            id: entry.key.clone(),
            doc: self.mistakes.doc(&keys),
            method: self
                .mistakes
                .word(method, "method", Method::WORDS)
                .unwrap_or(Method::Post),
            // A path that is missing must not clash with another that is.
            path: self
                .mistakes
                .text(path)
                .unwrap_or_else(|| format!("/{}/{}", place.line, place.column)),
            auth: self
                .mistakes
                .word(auth, "auth", Auth::WORDS)
                .unwrap_or(Auth::Admin),
            path_parameters: self.fields(keys.get("path_parameters")),
            query: self.fields(keys.get("query")),
            headers: self.fields(keys.get("headers")),
            request: keys.get("request").and_then(|node| self.request(node)),
            request_is_type: keys.get("request").and_then(Node::as_str).is_some(),
            response: response.unwrap_or(Body::Type(TypeRef {
                ty,
                prose: None,
                place,
            })),
            resend: resend.and_then(|node| self.resend(node)).unwrap_or(Resend {
                safe: Safety::Never,
                fields: Vec::new(),
                why: String::new(),
            }),
            errors,
            max_body_bytes: self.bound(keys.get("max_body_bytes")),
            max_reply_bytes: self.bound(keys.get("max_reply_bytes")),
            node_local: self.mistakes.flag(keys.get("node_local")),
            request_frames,
            response_frames,
            older_servers: self.mistakes.text(keys.get("older_servers")),
            disagreement: self.mistakes.text(keys.get("disagreement")),
            deprecated: self.mistakes.text(keys.get("deprecated")),
            upstream_ignores,
            place: entry.place.clone(),
        })
    }

    fn request(&mut self, node: &Node) -> Option<Struct> {
        if node.as_str().is_some() {
            return Some(Struct::holding_body(self.type_ref(node)));
        }
        let mut request = self.body(node, "a request")?;
        keep_nulls(&mut request, node);
        Some(request)
    }

    fn body(&mut self, node: &Node, kind: &'static str) -> Option<Struct> {
        let keys = self.mistakes.keys(node, kind, "Body")?;
        Some(Struct {
            doc: self.mistakes.doc(&keys),
            ..self.object(&keys, &node.place)
        })
    }

    fn resend(&mut self, node: &Node) -> Option<Resend> {
        let keys = self.mistakes.keys(node, "a resend rule", "Resend")?;
        let [safe, why] = ["safe", "why"].map(|key| self.mistakes.required(&keys, key));
        let why = self.mistakes.text(why).unwrap_or_default();
        let fields = self.mistakes.texts(keys.get("fields"));
        let safe = self.mistakes.word(safe, "resend rule", Safety::WORDS)?;
        if fields.is_empty() == (safe == Safety::WithFields) {
            let problem = "\"fields\" and \"safe\": \"with_fields\" go together";
            let fix =
                "list the fields that let the server recognise a repeat, or choose another rule";
            self.mistakes.add(&node.place, problem, fix);
        }
        Some(Resend { safe, fields, why })
    }

    pub(super) fn error(&mut self, entry: &Entry) -> Option<ErrorDef> {
        let keys = self.mistakes.keys(&entry.node, "an error", "Error")?;
        let [class, rules] = ["class", "match"].map(|key| self.mistakes.required(&keys, key));
        if let Some(
            node @ Node {
                value: Json::Array(items),
                ..
            },
        ) = rules
            && items.is_empty()
        {
            self.mistakes.add(
                &node.place,
                "an error needs a way to recognise it",
                "add a rule to \"match\"",
            );
        }
        let rules = self.mistakes.items(rules).iter();
        Some(ErrorDef {
            name: entry.key.clone(),
            doc: self.mistakes.doc(&keys),
            rules: rules.filter_map(|node| self.rule(node)).collect(),
            per_node: self.mistakes.flag(keys.get("per_node")),
            class: self
                .mistakes
                .word(class, "class", ErrorClass::WORDS)
                .unwrap_or(ErrorClass::Refused),
            disagreement: self.mistakes.text(keys.get("disagreement")),
            deprecated: self.mistakes.text(keys.get("deprecated")),
            place: entry.place.clone(),
        })
    }

    /// A rule with a mistake is dropped, lest what is left of it seem to hide later rules.
    fn rule(&mut self, node: &Node) -> Option<Rule> {
        let found_before = self.mistakes.0.len();
        let keys = self.mistakes.keys(node, "a rule", "Rule")?;
        let statuses = self.mistakes.required(&keys, "status");
        let statuses = self.mistakes.items(statuses).iter().filter_map(|item| {
            let status = item
                .plain()
                .and_then(|value| u16::try_from(value.as_u64()?).ok());
            let status = status.filter(|status| (300..600).contains(status));
            status.or_else(|| {
                self.mistakes
                    .expected(item, "an HTTP status from 300 to 599")
            })
        });
        let statuses = statuses.collect();
        let operations = self.mistakes.texts(keys.get("operations"));
        for pattern in operations.iter().filter(|_| self.complete) {
            let mut known = self.operations.iter().copied();
            let matches = match pattern.text.strip_suffix('*') {
                Some(prefix) => known.any(|id| id.starts_with(prefix)),
                None => self.operations.contains(pattern.text.as_str()),
            };
            if !matches {
                let fix = "name an operation, or the start of some followed by *";
                let known = self.operations.iter().copied();
                self.mistakes
                    .unknown(&pattern.place, ("operation", &pattern.text), known, fix);
            }
        }
        let ascending = self.mistakes.texts(keys.get("ascending"));
        if let [only] = &ascending[..] {
            self.mistakes.add(
                &only.place,
                "one number cannot ascend",
                "list two fragments or more",
            );
        }
        let rule = Rule {
            ascending: ascending.into_iter().map(|label| label.text).collect(),
            statuses,
            code: self.mistakes.text(keys.get("code")),
            text: self.mistakes.text(keys.get("text")),
            operations,
            place: node.place.clone(),
        };
        (self.mistakes.0.len() == found_before).then_some(rule)
    }
}

/// A request that may hold a null must be able to send one. `node` is where `body` is written.
pub(super) fn keep_nulls(body: &mut Struct, node: &Node) {
    for field in &mut body.fields {
        let stated = || node.get("fields")?.get(&field.name)?.get("keep_null");
        let may_be_either = field.optional && field.nullable && field.default.is_none();
        if may_be_either && field.mint.is_none() && stated().is_none() {
            field.keep_null = true;
        }
    }
}
