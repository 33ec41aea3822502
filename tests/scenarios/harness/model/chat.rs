//! OpenAI's Chat Completions API, which OpenCode speaks.

use actix_web::{HttpResponse, web};
use serde_json::{Value, json};

use super::script::{Dialect, Output};
use super::{Item, Shared, each, offered_name, text_of};

pub(super) async fn respond(shared: web::Data<Shared>, body: web::Json<Value>) -> HttpResponse {
    let item = |message: &Value| match message["role"].as_str() {
        Some("user") => {
            // Paperclip wraps a session's first prompt in JSON.
            let text = text_of(&message["content"]);
            let wrapped = text.parse::<Value>().unwrap_or_default();
            Item::Prompt(wrapped["message"].as_str().map_or(text, Into::into))
        }
        Some("tool") => Item::ToolResult(text_of(&message["content"])),
        _ => Item::Other,
    };
    let items: Vec<_> = each(&body["messages"]).map(item).collect();
    shared.respond(body.0, &items, None, Chat { finish_reason: "stop" })
}

struct Chat {
    finish_reason: &'static str,
}

impl Dialect for Chat {
    fn encode(&mut self, output: Output, request: &Value) -> Vec<Value> {
        let chunk =
            |delta| json!({ "id": "completion", "choices": [{ "index": 0, "delta": delta }] });
        match output {
            Output::Begun => vec![chunk(json!({ "role": "assistant" }))],
            Output::MessageBegun | Output::MessageEnded(_) => Vec::new(),
            Output::Delta(text) => vec![chunk(json!({ "content": text }))],
            Output::Call { id, name, arguments } => {
                self.finish_reason = "tool_calls";
                let name = offered_name(
                    name,
                    each(&request["tools"]).map(|tool| &tool["function"]["name"]),
                );
                let function = json!({ "name": name, "arguments": arguments });
                let call =
                    json!({ "index": 0, "id": id, "type": "function", "function": function });
                vec![chunk(json!({ "tool_calls": [call] }))]
            }
            Output::Ended(usage) => {
                let [input, output] = usage.unwrap_or_default();
                let mut last = chunk(json!({}));
                last["choices"][0]["finish_reason"] = self.finish_reason.into();
                last["usage"] = json!({
                    "prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output,
                });
                vec![last, "[DONE]".into()]
            }
            Output::Failed(message) => vec![json!({ "error": { "message": message } })],
        }
    }
}
