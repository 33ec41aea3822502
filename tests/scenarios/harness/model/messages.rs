//! Anthropic's Messages API, which Claude speaks.

use actix_web::{HttpResponse, web};
use serde_json::{Value, json};
use uuid::Uuid;

use super::script::{Dialect, Output};
use super::{Item, Shared, each, offered_name, text_of};

pub(super) async fn respond(shared: web::Data<Shared>, body: web::Json<Value>) -> HttpResponse {
    let items: Vec<_> = each(&body["messages"]).flat_map(items).collect();
    let dialect = Messages { model: body["model"].clone(), blocks: 0, stop_reason: "end_turn" };
    shared.respond(body.0, &items, None, dialect)
}

/// Claude adds reminders of its own to the user's messages, and sends others as the system.
fn items(message: &Value) -> Vec<Item> {
    let whole = [json!({ "text": message["content"] })];
    let blocks = message["content"].as_array().map_or(&whole[..], Vec::as_slice).iter();
    let item = |block: &Value| match (message["role"].as_str()?, block["text"].as_str()) {
        ("assistant", _) => Some(Item::Other),
        _ if block["type"] == "tool_result" => Some(Item::ToolResult(text_of(&block["content"]))),
        ("user", Some(text)) if !text.starts_with("<system-reminder>") => {
            Some(Item::Prompt(text.trim_end().into()))
        }
        _ => None,
    };
    blocks.filter_map(item).collect()
}

struct Messages {
    model: Value,
    /// How many have ended.
    blocks: usize,
    stop_reason: &'static str,
}

impl Dialect for Messages {
    fn encode(&mut self, output: Output, request: &Value) -> Vec<Value> {
        let index = self.blocks;
        let start = |block| json!({ "type": "content_block_start", "index": index, "content_block": block });
        let delta =
            |delta| json!({ "type": "content_block_delta", "index": index, "delta": delta });
        let stop = json!({ "type": "content_block_stop", "index": index });
        let usage =
            |[input, output]: [u64; 2]| json!({ "input_tokens": input, "output_tokens": output });
        match output {
            Output::Begun => vec![json!({ "type": "message_start", "message": {
                "id": format!("msg_{}", Uuid::new_v4().simple()), "type": "message", "role": "assistant",
                "model": self.model, "content": [], "usage": usage([0, 0]),
            }})],
            Output::MessageBegun => vec![start(json!({ "type": "text", "text": "" }))],
            Output::Delta(text) => vec![delta(json!({ "type": "text_delta", "text": text }))],
            Output::MessageEnded(_) => {
                self.blocks += 1;
                vec![stop]
            }
            Output::Call { id, name, arguments } => {
                self.stop_reason = "tool_use";
                let name = offered_name(name, each(&request["tools"]).map(|tool| &tool["name"]));
                vec![
                    start(json!({ "type": "tool_use", "id": id, "name": name, "input": {} })),
                    delta(json!({ "type": "input_json_delta", "partial_json": arguments })),
                    stop,
                ]
            }
            Output::Ended(used) => vec![
                json!({
                    "type": "message_delta", "delta": { "stop_reason": self.stop_reason },
                    "usage": usage(used.unwrap_or_default()),
                }),
                json!({ "type": "message_stop" }),
            ],
            Output::Failed(message) => {
                vec![
                    json!({ "type": "error", "error": { "type": "invalid_request_error", "message": message } }),
                ]
            }
        }
    }
}
