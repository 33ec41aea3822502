//! One route with its description. The router and the OpenAPI document are both made from these.

use actix_web::http::Method;
use actix_web::{FromRequest, Handler, Responder, Route, web};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::problem::Code;

pub(super) type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

/// Whose token a route takes. Its handler enforces that, and a test compares the two.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Who {
    Anyone,
    /// A [`Caller`](Self::Caller), or a view token for the run.
    Viewer,
    /// The operator or a company.
    Caller,
    Operator,
    /// Another server.
    Peer,
}

pub(super) struct Content {
    pub media_type: &'static str,
    pub schema: SchemaOf,
}

impl Content {
    fn json<T: JsonSchema>() -> Self {
        Self { media_type: "application/json", schema: SchemaGenerator::subschema_for::<T> }
    }
}

pub(super) struct Response {
    pub status: u16,
    pub about: &'static str,
    pub content: Option<Content>,
}

pub(super) struct Operation {
    pub method: Method,
    pub path: String,
    pub route: Route,
    pub id: &'static str,
    pub about: &'static str,
    pub who: Who,
    /// Objects, each of whose fields is a parameter `in` this place.
    pub parameters: Vec<(&'static str, SchemaOf)>,
    pub body: Option<Content>,
    pub responses: Vec<Response>,
    /// Those that do not follow from the rest.
    pub problems: &'static [Code],
}

macro_rules! methods {
    ($($name:ident: $method:ident),+) => {$(
        pub(super) fn $name<F, Args>(path: &str, id: &'static str, handler: F) -> Operation
        where
            F: Handler<Args, Output: Responder + 'static>,
            Args: FromRequest + 'static,
        {
            Operation::new(Method::$method, path, id, web::$name().to(handler))
        }
    )+};
}
methods!(get: GET, head: HEAD, post: POST, put: PUT, delete: DELETE);

impl Operation {
    fn new(method: Method, path: &str, id: &'static str, route: Route) -> Self {
        Self {
            method,
            path: path.into(),
            route,
            id,
            about: "",
            who: if path.starts_with("/v1/admin/") { Who::Operator } else { Who::Caller },
            parameters: Vec::new(),
            body: None,
            responses: Vec::new(),
            problems: &[],
        }
    }

    pub fn about(self, about: &'static str) -> Self {
        Self { about, ..self }
    }

    pub fn by(self, who: Who) -> Self {
        Self { who, ..self }
    }

    pub fn query<T: JsonSchema>(mut self) -> Self {
        self.parameters.push(("query", T::json_schema));
        self
    }

    pub fn headers<T: JsonSchema>(mut self) -> Self {
        self.parameters.push(("header", T::json_schema));
        self
    }

    pub fn body<T: JsonSchema>(self) -> Self {
        Self { body: Some(Content::json::<T>()), ..self }
    }

    pub fn reply<T: JsonSchema>(self, status: u16, about: &'static str) -> Self {
        self.respond(status, about, Some(Content::json::<T>()))
    }

    /// A reply that is text.
    pub fn stream(self, status: u16, media_type: &'static str, about: &'static str) -> Self {
        self.respond(status, about, Some(Content { media_type, schema: String::json_schema }))
    }

    /// Server-sent events, each of which is a `T`.
    pub fn events<T: JsonSchema>(self, about: &'static str) -> Self {
        let content = Content { media_type: "text/event-stream", ..Content::json::<T>() };
        self.respond(200, about, Some(content))
    }

    pub fn empty(self, status: u16, about: &'static str) -> Self {
        self.respond(status, about, None)
    }

    pub fn problems(self, problems: &'static [Code]) -> Self {
        Self { problems, ..self }
    }

    fn respond(mut self, status: u16, about: &'static str, content: Option<Content>) -> Self {
        self.responses.push(Response { status, about, content });
        self
    }

    pub fn path_parameters(&self) -> impl Iterator<Item = &str> {
        self.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'))
    }

    /// Every code that it can answer with.
    pub fn codes(&self) -> Vec<Code> {
        use Code::*;
        let takes_token = matches!(self.who, Who::Viewer | Who::Caller | Who::Operator);
        let implied: [(bool, &[Code]); 6] = [
            (takes_token, &[Unauthorized, Forbidden, Unreadable, Internal, DatabaseUnavailable]),
            (self.who == Who::Viewer, &[TokenExpired]),
            (self.who == Who::Peer, &[Unauthorized, Gone]),
            (self.path_parameters().next().is_some(), &[NotFound]),
            (!self.parameters.is_empty(), &[InvalidRequest]),
            (self.body.is_some(), &[InvalidRequest, TooLarge]),
        ];
        let implied = implied.into_iter().filter(|(applies, _)| *applies).flat_map(|(_, it)| it);
        let mut codes: Vec<_> = implied.chain(self.problems).copied().collect();
        codes.sort();
        codes.dedup();
        codes
    }
}
