//! What an ACP agent says in a turn, from its bytes to the events that a controller reads. Each
//! line is an update, a request for permission, a call of our tools, or the reply to the prompt.

use agent_client_protocol::v1::schema::{PromptResponse, SessionUpdate, ToolCallUpdate};
use futures::future::{BoxFuture, ready};
use futures::{FutureExt, StreamExt};
use holdover_protocol::Limits;
use holdover_protocol::acp::Permissions;
use holdover_protocol::catalog::{Catalog, Operation};
use holdover_protocol::command::{Command, CommandType};
use holdover_protocol::event::{Body, Event};
use holdover_protocol::runner::{Config, Durable, Outcome, Record, Runner};
use holdover_runner::internals::{Agent, Log, Redactor, Relay, Ruling, Updates, read_lines};
use holdover_runner::provider::{Launch, Launcher, Provider, ProviderError, Report, RunnerContext};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::{START, config, identity, ticket};

const TOOL: &str = "charge";

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Update(Box<SessionUpdate>),
    Permission(Box<ToolCallUpdate>),
    Call { name: String, arguments: Map<String, Value> },
    Reply(Box<PromptResponse>),
}

pub fn check(output: &[u8]) {
    futures::executor::block_on(play(output));
}

async fn play(output: &[u8]) {
    let tools = vec![Operation::new(TOOL, "", json!({}))];
    let (mut agent, reports) = start_turn(tools.clone()).await;
    let config = Config { max_outbox_bytes: 16 << 20, ..config() };
    let mut runner = Runner::new(config, &ticket(), Durable::new(identity()), START).unwrap();
    let relay = Relay::new(&reports, tools, Permissions::Ask, Log::new("", Redactor::default()));
    let dir = std::env::temp_dir().join("agent");
    let _ = std::fs::remove_dir_all(&dir);
    relay.begin_session("session", None, dir);
    relay.begin_turn();

    let mut lines = read_lines(output);
    while let Some(line) = lines.next().await {
        let Ok(line) = serde_json::from_str(&line.unwrap()) else { continue };
        let (outcome, _waiting) = oneshot::channel();
        match line {
            Line::Update(update) => relay.on_update(*update).await,
            Line::Reply(reply) => relay.on_reply(Ok(*reply)).await,
            Line::Call { name, arguments } => {
                let call = Report::ToolCall { name, input: arguments.into(), reply: outcome };
                reports.send(call).await.unwrap();
            }
            Line::Permission(call) => {
                let ruling = Updates::new(vec![TOOL.into()]).rule(*call, Permissions::Ask);
                let Ruling::Ask(permission) = ruling else { continue };
                let reply = oneshot::channel().0;
                reports.send(Report::Permission { permission, reply }).await.unwrap();
            }
        }
        while agent.try_read() {
            agent.deliver(&mut runner, START);
        }
        for record in runner.take_records() {
            if let Record::Event(event) = record {
                assert_readable(&event);
            }
        }
    }
}

fn assert_readable(event: &Event) {
    assert!(event.weight() <= Limits::PAPERCLIP.payload_bytes as u64);
    let is_understood = match event.body().expect("a controller reads each event") {
        Body::Progress => event.event_type == "item.started",
        Body::Usage(None) => event.payload.get().contains(r#""incomplete":true"#),
        Body::Questions(asked) => asked.permission.is_some(),
        _ => true,
    };
    assert!(is_understood, "{event:?}");
}

/// An agent in mid-turn, and where its provider's reports go.
async fn start_turn(tools: Vec<Operation>) -> (Agent, mpsc::Sender<Report>) {
    let (launched, reports) = std::sync::mpsc::channel();
    let launcher: Launcher = Box::new(move |launch: Launch| {
        launched.send(launch.reports).unwrap();
        ready(Ok(Box::new(Compliant) as Box<dyn Provider>)).boxed()
    });
    let durable = Durable::new(identity());
    let mut agent = Agent::restore(&durable, RunnerContext::default(), launcher).unwrap();
    let setup = json!({ "provider": { "kind": "acp" }, "authorizedTools": Catalog::new(tools) });
    let prompt = json!({ "text": "" });
    for (kind, payload) in [(CommandType::RunPrepare, setup), (CommandType::TurnStart, prompt)] {
        let outcome = agent.execute(&Command::new(1, kind, &payload, START.wall), identity()).await;
        assert!(matches!(outcome, Outcome::Completed(_)), "{outcome:?}");
    }
    (agent, reports.recv().unwrap())
}

/// Accepts every order. What it says comes from the input.
struct Compliant;

impl Provider for Compliant {
    fn session_id(&self) -> &str {
        "session"
    }

    fn process_id(&self) -> u32 {
        0
    }

    fn start_turn(&mut self, _: String) -> BoxFuture<'_, Result<(), ProviderError>> {
        ready(Ok(())).boxed()
    }

    fn steer(&mut self, _: String) -> BoxFuture<'_, Result<(), ProviderError>> {
        ready(Ok(())).boxed()
    }

    fn interrupt(&mut self) -> BoxFuture<'_, Result<(), ProviderError>> {
        ready(Ok(())).boxed()
    }

    fn stop(self: Box<Self>) -> BoxFuture<'static, ()> {
        ready(()).boxed()
    }
}
