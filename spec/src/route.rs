//! An operation's path, and the places where its inputs travel.

use crate::model::{Field, Method, Operation, Struct, TypeRef};
use crate::types::words;

words! {
    /// Where in a request a value travels. The words are OpenAPI's.
    Location {
        /// In a segment of the path.
        Path = "path",
        /// In the query string.
        Query = "query",
        /// In a header.
        Header = "header",
        /// In the JSON body.
        Body = "body",
    }
}

/// A piece of a path such as `/books/{isbn}`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathPart<'a> {
    /// Text that is sent as it is.
    Text(&'a str),
    /// The name of a parameter.
    Parameter(&'a str),
}

/// Splits a path at its parameters. A brace without a partner stays in the text.
pub fn path_parts(mut path: &str) -> Vec<PathPart<'_>> {
    let mut parts = Vec::new();
    while let Some((text, rest)) = path.split_once('{')
        && let Some((name, rest)) = rest.split_once('}')
    {
        parts.extend([PathPart::Text(text), PathPart::Parameter(name)]);
        path = rest;
    }
    parts.push(PathPart::Text(path));
    parts.retain(|part| *part != PathPart::Text(""));
    parts
}

/// `path` with `filler` in place of each parameter.
pub(crate) fn fill(path: &str, filler: &str) -> String {
    let parts = path_parts(path).into_iter();
    parts
        .map(|part| match part {
            PathPart::Text(text) => text,
            PathPart::Parameter(_) => filler,
        })
        .collect()
}

/// The names of a path's parameters, in order.
pub(crate) fn parameter_names(path: &str) -> impl Iterator<Item = &str> {
    path_parts(path).into_iter().filter_map(|part| match part {
        PathPart::Text(_) => None,
        PathPart::Parameter(name) => Some(name),
    })
}

impl Operation {
    /// Its method and its path without the names of the parameters, which are not sent.
    pub fn route(&self) -> (Method, String) {
        (self.method, fill(&self.path, "{}"))
    }

    /// The inputs that travel outside the body.
    pub fn parameters(&self) -> impl Iterator<Item = (Location, &Field)> {
        let lists = [
            (Location::Path, &self.path_parameters),
            (Location::Query, &self.query),
            (Location::Header, &self.headers),
        ];
        lists
            .into_iter()
            .flat_map(|(location, fields)| fields.iter().map(move |field| (location, field)))
    }

    /// Its parameters and then the fields of its body, as its Rust type holds them.
    pub fn inputs(&self) -> impl Iterator<Item = &Field> {
        let body = self.request.iter().flat_map(|request| &request.fields);
        self.parameters().map(|(_, field)| field).chain(body)
    }

    /// The input that is the whole body, if the request is given as a type.
    pub fn whole_body(&self) -> Option<&Field> {
        self.request
            .as_ref()
            .filter(|_| self.request_is_type)?
            .fields
            .first()
    }
}

impl Struct {
    /// The request of an operation whose body is of this type.
    pub(crate) fn holding_body(TypeRef { ty, prose, place }: TypeRef) -> Self {
        let body = Field {
            doc: "The body.".into(),
            prose,
            ..Field::new("body", ty, place.clone())
        };
        Self::new(vec![body], place)
    }
}
