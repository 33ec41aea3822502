//! OpenAI's Responses API, which Codex speaks.

use actix_web::{HttpRequest, HttpResponse, web};
use serde_json::{Value, json};
use uuid::Uuid;

use super::script::{Dialect, Output};
use super::{Item, Shared, each, text_of};

pub(super) async fn respond(
    shared: web::Data<Shared>,
    request: HttpRequest,
    body: web::Json<Value>,
) -> HttpResponse {
    let metadata = request.headers().get("x-codex-turn-metadata").unwrap();
    let metadata: Value = serde_json::from_slice(metadata.as_bytes()).unwrap();
    let mut body = body.0;
    // For the models in its catalog, Codex lists the tools in the input. It asks the model named
    // here only for titles, and such a request is known by having no tools.
    if body["tools"].is_null() && body["model"] != "gpt-5.6-luna" {
        body["tools"] =
            each(&body["input"]).flat_map(|item| each(&item["tools"])).cloned().collect();
    }
    let items: Vec<_> = each(&body["input"]).map(item).collect();
    let dialect = Responses { id: Uuid::new_v4(), message: Value::Null };
    shared.respond(body, &items, metadata["turn_id"].as_str(), dialect)
}

fn item(item: &Value) -> Item {
    match text_of(&item["content"]) {
        _ if item["type"] == "function_call_output" => Item::ToolResult(text_of(&item["output"])),
        text if item["role"] == "user" && !text.starts_with("<environment_context>") => {
            Item::Prompt(text)
        }
        _ => Item::Other,
    }
}

struct Responses {
    id: Uuid,
    message: Value,
}

impl Dialect for Responses {
    fn encode(&mut self, output: Output, request: &Value) -> Vec<Value> {
        let mut response = json!({ "id": self.id });
        vec![match output {
            Output::Begun => json!({ "type": "response.created", "response": response }),
            Output::MessageBegun => {
                let id = format!("msg_{}", Uuid::new_v4().simple());
                self.message =
                    json!({ "type": "message", "role": "assistant", "id": id, "content": [] });
                json!({ "type": "response.output_item.added", "item": self.message })
            }
            Output::Delta(delta) => json!({ "type": "response.output_text.delta", "delta": delta }),
            Output::MessageEnded(text) => {
                self.message["content"] = json!([{ "type": "output_text", "text": text }]);
                json!({ "type": "response.output_item.done", "item": self.message })
            }
            Output::Call { id, name, arguments } => {
                let mut call = json!({ "type": "function_call", "call_id": id, "name": name, "arguments": arguments });
                let has_it =
                    |group: &&Value| each(&group["tools"]).any(|tool| tool["name"] == name);
                if let Some(namespace) = each(&request["tools"]).find(has_it) {
                    call["namespace"] = namespace["name"].clone();
                }
                json!({ "type": "response.output_item.done", "item": call })
            }
            Output::Ended(usage) => {
                if let Some([input, output]) = usage {
                    response["usage"] = json!({
                        "input_tokens": input, "output_tokens": output, "total_tokens": input + output,
                    });
                }
                json!({ "type": "response.completed", "response": response })
            }
            Output::Failed(message) => {
                // Codex does not retry a failure with this code.
                response["error"] = json!({ "code": "invalid_prompt", "message": message });
                json!({ "type": "response.failed", "response": response })
            }
        }]
    }
}
