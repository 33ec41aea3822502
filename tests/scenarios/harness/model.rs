//! The model behind the real Codex: a loopback Responses API that reads each prompt as a script.
//!
//! It knows the scripted agent's steps but `ask` and `steered`. No argument may hold a `;`.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use actix_web::web::{self, Bytes};
use actix_web::{HttpRequest, HttpResponse};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::sleep;
use uuid::Uuid;

use super::web::Web;
use super::workspace::Workspace;

pub struct Model {
    web: Web,
    shared: Arc<Shared>,
}

struct Shared {
    workspace: Workspace,
    /// Where each of Codex's turns has its prompt in the history. Steers come after that.
    prompt_positions: Mutex<HashMap<String, usize>>,
    turns: Mutex<Vec<Turn>>,
}

/// A request that began a turn.
#[derive(Debug, Clone)]
pub struct Turn {
    pub prompt: String,
    /// The user's earlier messages in the conversation.
    pub history: Vec<String>,
}

impl Model {
    pub(super) fn start(workspace: Workspace) -> Self {
        let (prompt_positions, turns) = Default::default();
        let shared = Arc::new(Shared { workspace, prompt_positions, turns });
        let data = web::Data::from(shared.clone());
        let web = Web::serve(move |routes| {
            routes.app_data(data.clone()).route("/v1/responses", web::post().to(respond));
        });
        Self { web, shared }
    }

    pub fn turns(&self) -> Vec<Turn> {
        self.shared.turns.lock().clone()
    }

    /// A `config.toml` with which Codex talks to this model and to nothing else.
    pub(super) fn codex_config(&self) -> String {
        let base_url = format!("{}/v1", self.web.url);
        let config = toml::toml! {
            model = "mock-model"
            model_provider = "mock"
            default_permissions = "paperclip-runner-workspace-only"
            check_for_update_on_startup = false
            web_search = "disabled"
            analytics = { enabled = false }
            features = { plugins = false, apps = false }

            [model_providers.mock]
            name = "mock"
            base_url = base_url
            wire_api = "responses"
            // Some scripts wait at a gate for longer than the default five minutes.
            stream_idle_timeout_ms = 1_800_000

            [permissions.paperclip-runner-workspace-only.filesystem]
            ":minimal" = "read"
            ":workspace_roots" = { "." = "write" }
        };
        config.to_string()
    }
}

async fn respond(
    shared: web::Data<Shared>,
    request: HttpRequest,
    body: web::Json<Value>,
) -> HttpResponse {
    let metadata = request.headers().get("x-codex-turn-metadata").unwrap();
    let metadata: Value = serde_json::from_slice(metadata.as_bytes()).unwrap();
    let items = body["input"].as_array().unwrap();
    let position = *(shared.prompt_positions.lock())
        .entry(metadata["turn_id"].as_str().unwrap().to_owned())
        .or_insert_with(|| items.iter().rposition(|item| user_text(item).is_some()).unwrap());
    let turn = Turn {
        prompt: user_text(&items[position]).unwrap(),
        history: items[..position].iter().filter_map(user_text).collect(),
    };
    if position + 1 == items.len() {
        shared.turns.lock().push(turn.clone());
    }
    let results = items[position..].iter().filter(|item| item["type"] == "function_call_output");
    let results = results.map(|item| text_of(&item["output"])).collect();

    let (events, mut stream) = mpsc::channel(64);
    let workspace = shared.workspace.clone();
    let response = Response { events: events.clone(), workspace, turn, pace: Duration::ZERO };
    actix_web::rt::spawn(async move {
        tokio::select! {
            () = response.play(results) => {}
            () = events.closed() => {}
        }
    });
    let stream = futures::stream::poll_fn(move |context| stream.poll_recv(context));
    HttpResponse::Ok().content_type("text/event-stream").streaming(stream)
}

fn user_text(item: &Value) -> Option<String> {
    let text = (item["role"] == "user").then(|| text_of(&item["content"]));
    text.filter(|text| !text.starts_with("<environment_context>"))
}

/// Codex sends text as a string, or as a list of parts.
fn text_of(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        text => text.as_str().unwrap().to_owned(),
    }
}

/// The steps from one tool result to the next tool call.
struct Response {
    events: mpsc::Sender<Result<Bytes, Infallible>>,
    workspace: Workspace,
    turn: Turn,
    pace: Duration,
}

impl Response {
    async fn play(mut self, results: Vec<String>) {
        let mut response = json!({ "id": Uuid::new_v4() });
        self.send(json!({ "type": "response.created", "response": response })).await;
        let script = self.turn.prompt.rsplit("</context>").next().unwrap().to_owned();
        let mut answered = results.len();
        for step in script.split([';', '\n']).map(str::trim).filter(|step| !step.is_empty()) {
            let (verb, rest) = step.split_once(' ').unwrap_or((step, ""));
            if answered > 0 && verb != "pace" {
                answered -= usize::from(tool_call(verb, rest).is_some());
            } else if let Some(item) = tool_call(verb, rest) {
                self.send(json!({ "type": "response.output_item.done", "item": item })).await;
                break;
            } else if let Err(message) = self.step(verb, rest, &results, &mut response).await {
                // Codex does not retry a failure with this code.
                response["error"] = json!({ "code": "invalid_prompt", "message": message });
                return self.send(json!({ "type": "response.failed", "response": response })).await;
            }
        }
        self.send(json!({ "type": "response.completed", "response": response })).await;
    }

    async fn step(
        &mut self,
        verb: &str,
        rest: &str,
        results: &[String],
        response: &mut Value,
    ) -> Result<(), String> {
        let number = |text: &str| text.parse::<u64>().unwrap();
        let words = |count| (0..number(count)).map(|index| format!("w{index} ")).collect();
        match (verb, &rest.split_whitespace().collect::<Vec<_>>()[..]) {
            ("say", [count]) => self.message(words(count), None).await,
            ("say", [count, "gate", name, "after", after]) => {
                self.message(words(count), Some((name, after.parse().unwrap()))).await;
            }
            ("text", _) => {
                self.message(rest.split_inclusive(' ').map(String::from).collect(), None).await;
            }
            ("echo", []) => self.message(results.last().cloned().into_iter().collect(), None).await,
            ("history", []) => self.message(vec![json!(self.turn.history).to_string()], None).await,
            ("pace", [ms]) => self.pace = Duration::from_millis(number(ms)),
            ("sleep", [ms]) => sleep(Duration::from_millis(number(ms))).await,
            ("gate", [name]) => self.gate(name).await,
            ("touch", [name]) => self.workspace.touch(name),
            ("usage", [input, output, ..]) => {
                let (input, output) = (number(input), number(output));
                response["usage"] = json!({
                    "input_tokens": input, "output_tokens": output, "total_tokens": input + output,
                });
            }
            ("hang", []) => std::future::pending().await,
            ("fail", _) => return Err(rest.into()),
            _ => return Err(format!("the model has no step `{verb} {rest}`")),
        }
        Ok(())
    }

    /// `gate` is a name, and how many deltas come before it.
    async fn message(&self, deltas: Vec<String>, gate: Option<(&str, usize)>) {
        let id = format!("msg_{}", Uuid::new_v4().simple());
        let mut item = json!({ "type": "message", "role": "assistant", "id": id, "content": [] });
        self.send(json!({ "type": "response.output_item.added", "item": item })).await;
        let (before, after) = deltas.split_at(gate.map_or(0, |gate| gate.1));
        self.deltas(before).await;
        if let Some((name, _)) = gate {
            self.gate(name).await;
        }
        self.deltas(after).await;
        item["content"] = json!([{ "type": "output_text", "text": deltas.concat() }]);
        self.send(json!({ "type": "response.output_item.done", "item": item })).await;
    }

    async fn deltas(&self, deltas: &[String]) {
        for delta in deltas {
            if !self.pace.is_zero() {
                sleep(self.pace).await;
            }
            self.send(json!({ "type": "response.output_text.delta", "delta": delta })).await;
        }
    }

    async fn gate(&self, name: &str) {
        while !self.workspace.has(name) {
            sleep(Duration::from_millis(10)).await;
        }
    }

    async fn send(&self, event: Value) {
        let frame = format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
        // If Codex has hung up, the caller is about to drop this response.
        let _ = self.events.send(Ok(frame.into())).await;
    }
}

fn tool_call(verb: &str, rest: &str) -> Option<Value> {
    let report = |disposition, default| {
        let summary = if rest.is_empty() { default } else { rest };
        json!({ "reportedWorkDisposition": disposition, "summary": summary }).to_string()
    };
    let (name, arguments) = match verb {
        "tool" => rest.split_once(' ').map_or((rest, "{}".into()), |(a, b)| (a, b.into())),
        "finish" => ("paperclip_finish", report("done", "Finished.")),
        "block" => ("paperclip_block", report("blocked", "Blocked.")),
        _ => return None,
    };
    let id = format!("call_{}", Uuid::new_v4().simple());
    Some(json!({ "type": "function_call", "call_id": id, "name": name, "arguments": arguments }))
}
