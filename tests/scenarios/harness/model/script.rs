//! A prompt's steps, as what a model would stream.

use std::convert::Infallible;
use std::time::Duration;

use actix_web::web::Bytes;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::sleep;
use uuid::Uuid;

use super::Turn;
use crate::harness::workspace::Workspace;

pub enum Output<'a> {
    Begun,
    MessageBegun,
    Delta(&'a str),
    /// With its whole text.
    MessageEnded(&'a str),
    Call {
        id: &'a str,
        name: &'a str,
        arguments: &'a str,
    },
    /// With the input and output tokens.
    Ended(Option<[u64; 2]>),
    Failed(&'a str),
}

pub trait Dialect {
    /// The server-sent events that say it, in answer to `request`.
    fn encode(&mut self, output: Output, request: &Value) -> Vec<Value>;
}

type Frames = mpsc::Sender<Result<Bytes, Infallible>>;

/// The steps from one tool result to the next tool call.
pub struct Response<D> {
    frames: Frames,
    workspace: Workspace,
    turn: Turn,
    dialect: D,
    pace: Duration,
    usage: Option<[u64; 2]>,
}

impl<D: Dialect> Response<D> {
    pub fn new(frames: Frames, workspace: Workspace, turn: Turn, dialect: D) -> Self {
        Self { frames, workspace, turn, dialect, pace: Duration::ZERO, usage: None }
    }

    pub async fn play(mut self, results: Vec<String>) {
        self.send(Output::Begun).await;
        let script = self.turn.prompt.rsplit("</context>").next().unwrap();
        // Codex wraps a goal's objective in instructions of its own.
        let objective =
            script.split_once("<objective>").and_then(|it| it.1.split_once("</objective>"));
        let script = objective.map_or(script, |it| it.0).to_owned();
        let mut answered = results.len();
        for step in script.split([';', '\n']).map(str::trim).filter(|step| !step.is_empty()) {
            let (verb, rest) = step.split_once(' ').unwrap_or((step, ""));
            if answered > 0 && verb != "pace" {
                answered -= usize::from(tool_call(verb, rest).is_some());
            } else if let Some((name, arguments)) = tool_call(verb, rest) {
                let id = format!("call_{}", Uuid::new_v4().simple());
                self.send(Output::Call { id: &id, name, arguments: &arguments }).await;
                break;
            } else if let Err(message) = self.step(verb, rest, &results).await {
                return self.send(Output::Failed(&message)).await;
            }
        }
        self.send(Output::Ended(self.usage)).await;
    }

    async fn step(&mut self, verb: &str, rest: &str, results: &[String]) -> Result<(), String> {
        let number = |text: &str| text.parse::<u64>().unwrap();
        let deltas = |text: &str| text.split_inclusive(' ').map(String::from).collect();
        let words = |count: &str| deltas(&crate::harness::words(count.parse().unwrap()));
        match (verb, &rest.split_whitespace().collect::<Vec<_>>()[..]) {
            ("say", [count]) => self.message(words(count), None).await,
            ("say", [count, "gate", name, "after", after]) => {
                self.message(words(count), Some((name, after.parse().unwrap()))).await;
            }
            ("text", _) => self.message(deltas(rest), None).await,
            ("echo", []) => self.message(results.last().cloned().into_iter().collect(), None).await,
            ("history", []) => self.message(vec![json!(self.turn.history).to_string()], None).await,
            ("pace", [ms]) => self.pace = Duration::from_millis(number(ms)),
            ("sleep", [ms]) => sleep(Duration::from_millis(number(ms))).await,
            ("gate", [name]) => self.gate(name).await,
            ("touch", [name]) => self.workspace.touch(name),
            ("usage", [input, output, ..]) => self.usage = Some([number(input), number(output)]),
            ("hang", []) => std::future::pending().await,
            ("fail", _) => return Err(rest.into()),
            _ => return Err(format!("the model has no step `{verb} {rest}`")),
        }
        Ok(())
    }

    /// `gate` is a name, and how many deltas come before it.
    async fn message(&mut self, deltas: Vec<String>, gate: Option<(&str, usize)>) {
        self.send(Output::MessageBegun).await;
        let (before, after) = deltas.split_at(gate.map_or(0, |gate| gate.1));
        self.deltas(before).await;
        if let Some((name, _)) = gate {
            self.gate(name).await;
        }
        self.deltas(after).await;
        self.send(Output::MessageEnded(&deltas.concat())).await;
    }

    async fn deltas(&mut self, deltas: &[String]) {
        for delta in deltas {
            if !self.pace.is_zero() {
                sleep(self.pace).await;
            }
            self.send(Output::Delta(delta)).await;
        }
    }

    async fn gate(&self, name: &str) {
        while !self.workspace.has(name) {
            sleep(Duration::from_millis(10)).await;
        }
    }

    async fn send(&mut self, output: Output<'_>) {
        for event in self.dialect.encode(output, &self.turn.request) {
            let frame = match (&event, event["type"].as_str()) {
                (Value::String(marker), _) => format!("data: {marker}\n\n"),
                (_, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
                (_, None) => format!("data: {event}\n\n"),
            };
            // If the agent has hung up, the caller is about to drop this response.
            let _ = self.frames.send(Ok(frame.into())).await;
        }
    }
}

/// The tool's name and its arguments.
fn tool_call<'a>(verb: &str, rest: &'a str) -> Option<(&'a str, String)> {
    let report = |disposition, default| {
        let summary = if rest.is_empty() { default } else { rest };
        json!({ "reportedWorkDisposition": disposition, "summary": summary }).to_string()
    };
    let (name, argument) = rest.split_once(' ').unwrap_or((rest, "{}"));
    Some(match verb {
        "tool" => (name, argument.into()),
        "bulk" => (name, json!({ "text": "x".repeat(argument.parse().unwrap()) }).to_string()),
        "finish" => ("paperclip_finish", report("done", "Finished.")),
        "block" => ("paperclip_block", report("blocked", "Blocked.")),
        _ => return None,
    })
}
