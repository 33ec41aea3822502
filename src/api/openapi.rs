//! The OpenAPI document, made from the route table and the types that handlers read and write.

use actix_web::HttpResponse;
use actix_web::http::header::ContentType;
use holdover_config::Name;
use holdover_storage::{RELEASE, RunId};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::operation::{Content, Operation, SchemaOf, Who};
use super::problem::ProblemDocument;
use super::webhooks::Announcement;
use super::{Shared, routes};

pub(super) async fn show(api: Shared) -> HttpResponse {
    let document = api.document.get_or_init(|| document(&api.prefix).to_string().into());
    HttpResponse::Ok().content_type(ContentType::json()).body(document.clone())
}

/// What may be left out of a request is always there in a reply, so each has its own generator.
struct Schemas {
    requests: SchemaGenerator,
    replies: SchemaGenerator,
    parameters: SchemaGenerator,
}

fn document(prefix: &str) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut schemas = Schemas {
        requests: settings.clone().into(),
        replies: settings.clone().for_serialize().into(),
        parameters: settings.with(|settings| settings.inline_subschemas = true).into(),
    };
    let mut paths = json!({});
    for (tag, operations) in routes::table() {
        for operation in operations {
            let method = operation.method.as_str().to_lowercase();
            paths[&operation.path][method] = schemas.operation(tag, &operation);
        }
    }
    let webhook = schemas.webhook();
    let mut components = schemas.replies.take_definitions(true);
    components.extend(schemas.requests.take_definitions(true));
    components.sort_keys();

    let bearer = |about| json!({ "type": "http", "scheme": "bearer", "description": about });
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Holdover",
            "version": RELEASE,
            "description": "Any server takes any request. An unknown field in a request is an \
                            error. Replies may gain fields, and enumerations values.",
        },
        "servers": [{ "url": if prefix.is_empty() { "/" } else { prefix } }],
        "paths": paths,
        "webhooks": { "runFinished": { "post": webhook } },
        "components": {
            "schemas": components,
            "securitySchemes": {
                "operator": bearer("HOLDOVER_TOKEN."),
                "company": bearer("Sees one company. If it is read-only, it can only GET."),
                "view": bearer("Reads one run, for a short time."),
                "peer": bearer("Servers derive it from their key."),
            },
        },
    })
}

impl Schemas {
    fn operation(&mut self, tag: &str, operation: &Operation) -> Value {
        let schemes: &[&str] = match operation.who {
            Who::Anyone => &[],
            Who::Viewer => &["operator", "company", "view"],
            Who::Caller => &["operator", "company"],
            Who::Operator => &["operator"],
            Who::Peer => &["peer"],
        };
        let in_path = operation.path_parameters().map(|name| {
            let is_id = matches!(name, "run" | "id" | "server");
            let schema: SchemaOf = if is_id { RunId::json_schema } else { Name::json_schema };
            let schema = schema(&mut self.parameters);
            json!({ "name": name, "in": "path", "required": true, "schema": schema })
        });
        let mut parameters: Vec<_> = in_path.collect();
        for (place, object) in &operation.parameters {
            parameters.extend(fields_as_parameters(place, object(&mut self.parameters)));
        }
        let mut described = json!({
            "operationId": operation.id,
            "tags": [tag],
            "summary": operation.about,
            "security": Vec::from_iter(schemes.iter().map(|scheme| json!({ *scheme: [] }))),
            "parameters": parameters,
            "responses": self.responses(operation),
        });
        if let Some(body) = &operation.body {
            described["requestBody"] = self.request_body(body);
        }
        described
    }

    /// No body reads as `{}`, so one is required only if some field is.
    fn request_body(&mut self, body: &Content) -> Value {
        let whole = (body.schema)(&mut self.parameters);
        let required = ["required", "anyOf", "oneOf"].iter().any(|rule| whole.get(*rule).is_some());
        json!({ "required": required, "content": content(body, &mut self.requests) })
    }

    fn responses(&mut self, operation: &Operation) -> Map<String, Value> {
        let mut responses = Map::new();
        for response in &operation.responses {
            let mut described = json!({ "description": response.about });
            if let Some(body) = &response.content {
                described["content"] = content(body, &mut self.replies);
            }
            responses.insert(response.status.to_string(), described);
        }
        let problem = self.replies.subschema_for::<ProblemDocument>();
        let mut codes = operation.codes();
        codes.sort_by_key(|code| code.status());
        for codes in codes.chunk_by(|a, b| a.status() == b.status()) {
            let names = Vec::from_iter(codes.iter().map(|code| format!("`{code}`")));
            let described = json!({
                "description": format!("A problem with the code {}", names.join(" or ")),
                "content": { "application/problem+json": { "schema": problem } },
            });
            responses.insert(codes[0].status().as_str().into(), described);
        }
        responses
    }

    fn webhook(&mut self) -> Value {
        let header = |name| {
            let schema = json!({ "type": "string" });
            json!({ "name": name, "in": "header", "required": true, "schema": schema })
        };
        let schema = self.replies.subschema_for::<Announcement>();
        json!({
            "operationId": "runFinished",
            "summary": "Sent at least once to each configured webhook, and signed as Standard \
                        Webhooks describes.",
            "security": [],
            "parameters": (["webhook-id", "webhook-timestamp", "webhook-signature"].map(header)),
            "requestBody": { "required": true, "content": { "application/json": { "schema": schema } } },
            "responses": { "2XX": { "description": "Accepted. After any other reply it is sent again" } },
        })
    }
}

fn content(content: &Content, generator: &mut SchemaGenerator) -> Value {
    json!({ content.media_type: { "schema": (content.schema)(generator) } })
}

fn fields_as_parameters(place: &str, object: Schema) -> Vec<Value> {
    let object = object.to_value();
    let describe = |(name, schema): (&String, &Value)| {
        let required = object["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        let schema = not_null(schema.clone());
        let about = schema["description"].as_str().unwrap_or_default();
        json!({
            "name": name, "in": place, "required": required, "description": about, "schema": schema,
        })
    };
    object["properties"].as_object().into_iter().flatten().map(describe).collect()
}

/// An optional parameter is left out. It cannot be null.
fn not_null(mut schema: Value) -> Value {
    let is_null = |it: &Value| it.is_null() || it == "null" || it["type"] == "null";
    for key in ["type", "enum", "anyOf"] {
        if let Some(choices) = schema.get_mut(key).and_then(Value::as_array_mut) {
            choices.retain(|choice| !is_null(choice));
        }
    }
    if let Some([only]) = schema["type"].as_array().map(Vec::as_slice) {
        schema["type"] = only.clone();
    }
    schema
}
