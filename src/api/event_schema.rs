//! The schema of one server-sent event. The data of each kind is a component of its own, such as
//! `Event.tool_call`, so that a generated client has a type for it.

use std::borrow::Cow;

use holdover_actors::log::Mark;
use holdover_config::schema::Time;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::events::Text;
use super::problem::ProblemDocument;
use super::view::{CountsView, RunView};

pub(super) struct Event;

impl JsonSchema for Event {
    fn schema_name() -> Cow<'static, str> {
        "Event".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut kinds = vec![
            ("text".to_owned(), json!(generator.subschema_for::<Text>())),
            ("preview".into(), json!(generator.subschema_for::<Text>())),
            ("usage".into(), timed(json!(CountsView::json_schema(generator)), generator)),
            ("end".into(), json!(generator.subschema_for::<RunView>())),
            ("problem".into(), json!(generator.subschema_for::<ProblemDocument>())),
        ];
        let marks = json!(Mark::json_schema(generator));
        for mark in marks["oneOf"].as_array().into_iter().flatten() {
            let name = mark["properties"]["type"]["const"].as_str().unwrap_or_default();
            kinds.push((name.into(), timed(mark.clone(), generator)));
        }
        let event = |(name, data): (String, Value)| {
            generator.definitions_mut().insert(format!("Event.{name}"), data);
            json!({ "type": "object", "required": ["event", "data"], "properties": {
                "event": { "const": name },
                "id": { "type": "string" },
                "data": {
                    "type": "string",
                    "contentMediaType": "application/json",
                    "contentSchema": { "$ref": format!("#/components/schemas/Event.{name}") },
                },
            }})
        };
        json_schema!({ "oneOf": Vec::from_iter(kinds.into_iter().map(event)) })
    }
}

/// A mark's tag is sent as the event's name, and its time takes that place.
fn timed(mut mark: Value, generator: &mut SchemaGenerator) -> Value {
    mark["properties"].as_object_mut().map(|fields| fields.shift_remove("type"));
    mark["properties"]["at"] = json!(Time::json_schema(generator));
    if let Some(required) = mark["required"].as_array_mut() {
        required.retain(|field| field != "type");
        required.push("at".into());
    }
    mark
}
