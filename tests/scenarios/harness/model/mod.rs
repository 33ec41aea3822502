//! The model behind real agents: loopback APIs that read each prompt as a script.
//!
//! It knows the scripted agent's steps except `ask`, `steered`, `activity`, `plan` and `context`. No
//! argument may hold a `;`. `bulk NAME BYTES` calls a tool with so many `x` as its `text`.

mod chat;
mod messages;
mod responses;
mod script;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::web::{self, Bytes};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc;

use self::script::{Dialect, Response};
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
#[derive(Debug, Clone, Default)]
pub struct Turn {
    pub prompt: String,
    /// The user's earlier messages in the conversation.
    pub history: Vec<String>,
    pub request: Arc<Value>,
}

/// A message of a conversation, in any API.
enum Item {
    Prompt(String),
    ToolResult(String),
    Other,
}

impl Model {
    pub(super) fn start(workspace: Workspace) -> Self {
        let (prompt_positions, turns) = Default::default();
        let shared = Arc::new(Shared { workspace, prompt_positions, turns });
        let data = web::Data::from(shared.clone());
        let web = Web::serve(move |routes| {
            routes
                .app_data(data.clone())
                .route("/v1/responses", web::post().to(responses::respond))
                .route("/v1/messages", web::post().to(messages::respond))
                .route("/v1/chat/completions", web::post().to(chat::respond));
        });
        Self { web, shared }
    }

    /// Without `/v1`.
    pub fn url(&self) -> &str {
        &self.web.url
    }

    pub fn turns(&self) -> Vec<Turn> {
        self.shared.turns.lock().clone()
    }

    /// A `config.toml` with which Codex talks to this model and to nothing else.
    pub fn codex_config(&self) -> String {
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

impl Shared {
    /// Streams the answer to a conversation. Its prompt is the last, unless `turn_id` began earlier.
    fn respond(
        &self,
        request: Value,
        items: &[Item],
        turn_id: Option<&str>,
        dialect: impl Dialect + 'static,
    ) -> HttpResponse {
        let (mut turn, mut results) =
            (Turn { prompt: "text A title".into(), ..Turn::default() }, Vec::new());
        // Agents ask for a session's title with no tools.
        if request["tools"].as_array().is_some_and(|tools| !tools.is_empty()) {
            let last = items.iter().rposition(|item| item.prompt().is_some()).unwrap();
            let position = turn_id
                .map_or(last, |id| *self.prompt_positions.lock().entry(id.into()).or_insert(last));
            turn = Turn {
                prompt: items[position].prompt().unwrap(),
                history: items[..position].iter().filter_map(Item::prompt).collect(),
                request: Arc::new(request),
            };
            if position + 1 == items.len() {
                self.turns.lock().push(turn.clone());
            }
            results.extend(items[position..].iter().filter_map(Item::tool_result));
        }
        let (frames, mut stream) = mpsc::channel::<Result<Bytes, Infallible>>(64);
        let response = Response::new(frames.clone(), self.workspace.clone(), turn, dialect);
        actix_web::rt::spawn(async move {
            tokio::select! {
                () = response.play(results) => {}
                () = frames.closed() => {}
            }
        });
        let stream = futures::stream::poll_fn(move |context| stream.poll_recv(context));
        HttpResponse::Ok().content_type("text/event-stream").streaming(stream)
    }
}

impl Item {
    fn prompt(&self) -> Option<String> {
        if let Self::Prompt(text) = self { Some(text.clone()) } else { None }
    }

    fn tool_result(&self) -> Option<String> {
        if let Self::ToolResult(text) = self { Some(text.clone()) } else { None }
    }
}

/// Text comes as a string, or as a list of parts.
fn text_of(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        text => text.as_str().unwrap_or_default().to_owned(),
    }
}

/// The name under which a tool is offered: an agent puts that of the tool's server before it.
fn offered_name<'a>(tool: &'a str, offered: impl Iterator<Item = &'a Value>) -> &'a str {
    let mut offered = offered.filter_map(Value::as_str).filter(|name| name.ends_with(tool));
    let is_it = |name: &&str| *name == tool || name.ends_with(&format!("_{tool}"));
    offered.find(is_it).unwrap_or(tool)
}

/// The elements of an array, or none.
fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
