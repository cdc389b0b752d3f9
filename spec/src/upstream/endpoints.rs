//! Imports upstream's endpoints and their errors.

use std::collections::BTreeSet;

use super::Importer;
use super::phrase::{self, Phrase, Term};
use super::shapes::{Writer, prose, scalar, typed_remark};
use crate::check::{is_header_name, is_plain_path};
use crate::json::{Json, Node};
use crate::model::{
    Auth, Body, ErrorClass, ErrorDef, Field, IndexMap, Located, MAX_TYPE_DEPTH, Method, Operation,
    Resend, Rule, Safety, Scalar, Shape, Struct, Type, TypeRef,
};
use crate::{Place, naming};

const KEYS: &[&str] = &[
    "op",
    "method",
    "path",
    "auth",
    "request",
    "response",
    "errors",
    "notes",
    "headers",
    "deprecated",
];

impl<'a> Importer<'a> {
    pub(super) fn operation(&mut self, id: &'a str, node: &'a Node) -> Option<Operation> {
        self.remark_on_other_keys(node, &format!("{id}."), KEYS);
        let [method, target] = ["method", "path"].map(|key| self.required_text(node, key));
        let (method, target) = (method?.trim(), target?.trim());
        let (path, parameters) = target.split_once('?').unwrap_or((target, ""));
        let (path, mut path_parameters) = path_template(path, &node.get("path")?.place);
        let Some(method) =
            Method::from_word(&method.to_uppercase()).filter(|_| is_plain_path(&path))
        else {
            let text =
                format!("left out, since a contract cannot hold the route {method} {target}");
            self.remark(id.to_owned(), text, &node.place);
            return None;
        };

        let mut query = query(parameters, &node.get("path")?.place);
        let body = self.body(id, "request", 0);
        let request_is_type = method != Method::Get
            && matches!(&body, Some(Body::Type(target)) if target.prose.is_none() && self.is_not_object(&target.ty));
        let mut request = body.map(|body| match body {
            Body::Type(target) if request_is_type => Struct::holding_body(target),
            body => self.request(body),
        });
        // A parameter of the path may be described again among the fields.
        for parameter in &mut path_parameters {
            if let Some(request) = request.as_mut().filter(|_| !request_is_type)
                && let Some(field) = request
                    .fields
                    .extract_if(.., |field| field.name == parameter.name)
                    .next()
                && field.prose.is_none()
            {
                parameter.ty = field.ty;
            }
        }
        let headers = given(node, "headers").map(|node| self.headers(id, node));
        if method == Method::Get
            && let Some(request) = request.take_if(|request| request.rest.is_none())
        {
            query.retain(|parameter| request.field(&parameter.name).is_none());
            query.extend(request.fields.into_iter().map(|field| Field {
                optional: field.optional || field.nullable,
                nullable: false,
                ..field
            }));
        }
        let unstated = TypeRef {
            ty: Type::JSON,
            prose: None,
            place: node.place.clone(),
        };
        Some(Operation {
            id: id.to_owned(),
            doc: doc(node),
            method,
            path,
            path_parameters,
            headers: headers.unwrap_or_default(),
            request_is_type,
            deprecated: given(node, "deprecated")
                .filter(|node| node.plain().is_none_or(|value| *value != false))
                .map(prose),
            auth: self.auth(id, node),
            query,
            request: request.filter(|_| method != Method::Get),
            response: self.body(id, "response", 0).unwrap_or(Body::Type(unstated)),
            resend: Resend {
                safe: Safety::Never,
                fields: Vec::new(),
                why: "Upstream's file does not say that it is safe.".into(),
            },
            errors: self.errors(id, given(node, "errors")),
            max_body_bytes: None,
            max_reply_bytes: None,
            node_local: false,
            request_frames: None,
            response_frames: None,
            older_servers: None,
            disagreement: None,
            upstream_ignores: IndexMap::new(),
            place: node.place.clone(),
        })
    }

    fn is_not_object(&self, ty: &Type) -> bool {
        *self.contract.resolve(ty) != Type::JSON && self.contract.struct_of(ty).is_none()
    }

    /// A header that is described in prose is text that may be left out.
    fn headers(&mut self, id: &str, node: &Node) -> Vec<Field> {
        if node.entries().is_none() {
            self.remark(format!("{id}.headers"), prose(node), &node.place);
            return Vec::new();
        }
        let mut fields = self
            .object(node, &naming::type_name(id), Writer::Client)
            .fields;
        // The client writes the key and the framing itself.
        fields.retain(|field| {
            is_header_name(&field.name) && !field.name.eq_ignore_ascii_case("authorization")
        });
        for field in &mut fields {
            field.optional |= std::mem::take(&mut field.nullable);
            if field.prose.take().is_some() {
                (field.ty, field.optional) = (Type::Scalar(Scalar::String), true);
            }
        }
        fields
    }

    fn auth(&mut self, id: &str, endpoint: &Node) -> Auth {
        let Some(node) = endpoint.get("auth") else {
            return Auth::Admin;
        };
        let text = prose(node);
        Auth::from_word(&phrase::split_remark(&text).0.to_lowercase()).unwrap_or_else(|| {
            self.remark(format!("{id}.auth"), text.clone(), &node.place);
            Auth::Admin
        })
    }

    /// The request or response of an endpoint. Each is read once, however many others borrow it.
    fn body(&mut self, id: &'a str, side: &'static str, depth: usize) -> Option<Body> {
        if let Some(body) = self.bodies.get(&(id, side)) {
            return Some(body.clone());
        }
        let node = given(self.endpoints.get(id)?, side)?;
        let (name, writer) = match side {
            "request" => (naming::type_name(id), Writer::Client),
            _ => (naming::response_name(id), Writer::Server),
        };
        let body = match (self.borrowed(id, side, node, depth), node.entries()) {
            (Some(body), _) => body,
            _ if writer == Writer::Server && node.as_str().is_some_and(says_empty) => {
                Body::Type(TypeRef {
                    ty: Type::EMPTY,
                    prose: None,
                    place: node.place.clone(),
                })
            }
            (None, Some(_)) => Body::Struct(self.object(node, &name, writer)),
            (None, None) => Body::Type(self.type_ref(node, &format!("{name}Item"))),
        };
        self.bodies.insert((id, side), body.clone());
        Some(body)
    }

    /// Reads `same shape as claim (lease_epoch required)`, where `claim` is an id or a sibling's ending.
    fn borrowed(
        &mut self,
        id: &str,
        side: &'static str,
        node: &Node,
        depth: usize,
    ) -> Option<Body> {
        let (head, remark) =
            phrase::split_remark(node.as_str().filter(|_| depth < MAX_TYPE_DEPTH)?);
        let (["same", "shape", "as", other] | ["same", "as", other]) =
            head.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let siblings = id
            .rmatch_indices('.')
            .map(|(dot, _)| format!("{}{other}", &id[..=dot]));
        let mut candidates = std::iter::once(other.to_owned()).chain(siblings.take(MAX_TYPE_DEPTH));
        let other = *candidates
            .find_map(|id| self.endpoints.get_key_value(id.as_str()))?
            .0;

        let mut body = self.body(other, side, depth + 1)?;
        for clause in phrase::clauses(remark).filter(|clause| !clause.is_empty()) {
            let (Body::Struct(object), [name, need @ ("required" | "optional")]) =
                (&mut body, &clause[..])
            else {
                // The shapes differ in a way that is only told in prose.
                return None;
            };
            let field = object.fields.iter_mut().find(|field| field.name == *name)?;
            field.optional = *need == "optional";
            field.default = field.default.take().filter(|_| field.optional);
            field.place = node.place.clone();
        }
        if let Body::Struct(object) = &mut body {
            object.place = node.place.clone();
        }
        Some(body)
    }

    /// A request is always an object. One without a known shape takes any keys.
    fn request(&self, body: Body) -> Struct {
        let target = match body {
            Body::Struct(object) => return object,
            Body::Type(target) => target,
        };
        let mut object = Struct::new(Vec::new(), target.place.clone());
        match self.contract.definition(&target.ty).map(|def| &def.shape) {
            Some(Shape::Struct(named)) => object.fields.clone_from(&named.fields),
            _ => {
                let prose = target.prose.or_else(|| Some(target.ty.to_string()));
                object.rest = Some(TypeRef {
                    ty: Type::JSON,
                    prose,
                    place: target.place,
                });
            }
        }
        object
    }

    fn errors(&mut self, id: &str, list: Option<&Node>) -> Vec<Located> {
        let mut names = IndexMap::new();
        for node in self.mistakes.items(list) {
            let Some((name, status, code)) = node.as_str().and_then(parse_error) else {
                self.remark(format!("{id}.errors"), prose(node), &node.place);
                continue;
            };
            names.entry(name).or_insert(&node.place);
            let error = self
                .contract
                .errors
                .entry(name.to_owned())
                .or_insert_with(|| ErrorDef {
                    name: name.to_owned(),
                    doc: String::new(),
                    class: class(status),
                    per_node: false,
                    deprecated: None,
                    rules: Vec::new(),
                    disagreement: None,
                    place: node.place.clone(),
                });
            if !error.rules.iter().any(|rule| rule.statuses == [status]) {
                error.rules.push(Rule {
                    statuses: vec![status],
                    code: code.map(str::to_owned),
                    text: None,
                    ascending: Vec::new(),
                    operations: Vec::new(),
                    place: node.place.clone(),
                });
            }
        }
        let located = names.into_iter().map(|(name, place)| Located {
            text: name.to_owned(),
            place: place.clone(),
        });
        located.collect()
    }
}

/// An endpoint's notes, and the words around its auth and its errors, so that a diff sees them change.
fn doc(endpoint: &Node) -> String {
    let mut paragraphs = Vec::from_iter(given(endpoint, "notes").map(prose));
    let auth = endpoint.get("auth").and_then(Node::as_str);
    let explained = auth.filter(|text| !phrase::split_remark(text).1.is_empty());
    paragraphs.extend(explained.map(|text| format!("Auth: {text}")));
    if let Some(Json::Array(errors)) = endpoint.get("errors").map(|node| &node.value) {
        let is_explained = |text: &&str| {
            text.split_once(')')
                .is_some_and(|(_, rest)| !rest.trim().is_empty())
        };
        let errors: BTreeSet<_> = errors
            .iter()
            .filter_map(Node::as_str)
            .filter(is_explained)
            .collect();
        paragraphs.extend(errors.into_iter().map(|text| format!("Error: {text}")));
    }
    for side in ["request", "response"] {
        let remark = endpoint.get(side).and_then(typed_remark);
        paragraphs.extend(remark.map(|text| format!("The {side}: {text}")));
    }
    paragraphs.join("\n\n")
}

/// The value of a key, unless it is absent or null.
fn given<'a>(node: &'a Node, key: &str) -> Option<&'a Node> {
    node.get(key)
        .filter(|node| !node.plain().is_some_and(|value| value.is_null()))
}

fn says_empty(text: &str) -> bool {
    let head = phrase::split_remark(text).0.to_lowercase();
    matches!(
        head.as_str(),
        "empty" | "none" | "204" | "no content" | "204 no content"
    )
}

/// Rewrites the segments `{id}`, `<id>` and `:id` as `{id}`, and gives their parameters.
fn path_template(path: &str, place: &Place) -> (String, Vec<Field>) {
    let segments = path.split('/').map(|segment| {
        let name = segment
            .strip_prefix(':')
            .or_else(|| segment.strip_prefix('<')?.strip_suffix('>'));
        name.map_or_else(|| segment.to_owned(), |name| format!("{{{name}}}"))
    });
    let path = Vec::from_iter(segments).join("/");
    let names: indexmap::IndexSet<_> = crate::route::parameter_names(&path).collect();
    let parameters = names
        .into_iter()
        .map(|name| Field::new(name, placeholder_type(name), place.clone()));
    let parameters = parameters.collect();
    (path, parameters)
}

/// The type of `<name>` or `<n>`. Any word that is no type stands for text.
fn placeholder_type(placeholder: &str) -> Type {
    let word = |term: &Term<'_>| match term {
        Term::Word("n") => Some(Type::Scalar(Scalar::U64)),
        Term::Word(word) => {
            scalar(word).filter(|ty| matches!(ty, Type::Scalar(_)) && *ty != Type::JSON)
        }
        _ => None,
    };
    let text = Type::Scalar(Scalar::String);
    match Phrase::parse(placeholder).term {
        Some(Term::List(item)) => Type::List(Box::new(word(&item).unwrap_or(text))),
        term => term.as_ref().and_then(word).unwrap_or(text),
    }
}

/// Reads `feed=<name>&limit=<n>`. Upstream does not say which are required, so none is.
fn query(parameters: &str, place: &Place) -> Vec<Field> {
    let parameters = parameters
        .split('&')
        .filter(|pair| !pair.is_empty())
        .map(|pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, "<>"));
            let mut field = Field::new(name, Type::Scalar(Scalar::String), place.clone());
            field.optional = true;
            match value
                .strip_prefix('<')
                .and_then(|value| value.strip_suffix('>'))
            {
                Some(placeholder) => field.ty = placeholder_type(placeholder),
                None => field.default = Some(value.into()),
            }
            field
        });
    parameters.collect()
}

/// The name, status and code in `conflict(409) code=index_behind: why`. A dotted label is a code too.
fn parse_error(text: &str) -> Option<(&str, u16, Option<&str>)> {
    let (label, rest) = text.split_once('(')?;
    let (status, rest) = rest.split_once(')')?;
    let label = Some(label.trim()).filter(|label| phrase::is_word(label))?;
    let status = status
        .trim()
        .parse()
        .ok()
        .filter(|status| (300..600).contains(status))?;
    let stated = rest
        .split([' ', ':', ',', ';'])
        .find_map(|word| word.strip_prefix("code="));
    let code = stated
        .filter(|code| phrase::is_word(code))
        .or(Some(label).filter(|label| label.contains('.')));
    Some((code.unwrap_or(label), status, code))
}

/// Upstream does not say that a failed request was not applied, so no class here allows a resend.
fn class(status: u16) -> ErrorClass {
    match status {
        401 | 403 => ErrorClass::Unauthorized,
        409 => ErrorClass::Conflict,
        500.. => ErrorClass::Ambiguous,
        _ => ErrorClass::Refused,
    }
}
