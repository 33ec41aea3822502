//! The agent under a Runner. It plays its run's script, and tells the witness what it is told.

use std::collections::BTreeMap;
use std::mem::take;
use std::rc::Rc;
use std::time::Duration;

use holdover_protocol::canonical::content_digest;
use holdover_protocol::catalog::FINISH_TOOL;
use holdover_protocol::command::{Command, CommandType};
use holdover_protocol::runner::{Draft, Outcome};
use holdover_storage::RunId;
use serde::Deserialize;
use serde_json::{Value, json};

use super::executor::{chance, now, up_to};
use super::incident::Incident;
use super::plan::{Ordeal, Plan, Step};
use super::{SECOND, World};

#[derive(Default)]
pub struct Agent {
    /// The provider's session.
    thread: Option<String>,
    turn: Option<Turn>,
}

struct Turn {
    plan: Rc<Plan>,
    next: usize,
    due: Duration,
    /// So far, of the message that is being said.
    text: String,
    /// By name, with whether it may yet abandon the call.
    open_calls: BTreeMap<String, bool>,
    interrupted: bool,
}

/// What the agent needs of `run.prepare`, which is large.
#[derive(Deserialize)]
struct Prepare {
    provider: Provider,
}

#[derive(Deserialize)]
struct Provider {
    #[serde(rename = "providerSessionId")]
    session: Option<String>,
}

fn ending(event_type: &'static str) -> Vec<Draft> {
    [event_type, "run.terminal"].map(|it| Draft::new(it, &json!({}))).into()
}

impl Agent {
    /// The run whose turn it is in.
    pub fn run(&self) -> Option<RunId> {
        self.turn.as_ref().map(|turn| turn.plan.run)
    }

    pub fn execute(
        &mut self,
        world: &World,
        run: RunId,
        command: &Command,
    ) -> (Outcome, Vec<Draft>) {
        let (payload, mut events) = (|| command.payload.to_value(), Vec::new());
        let mut witness = world.witness.borrow_mut();
        match (command.kind, &mut self.turn) {
            (CommandType::RunPrepare, _) => {
                self.thread = command.payload.parse::<Prepare>().unwrap().provider.session;
            }
            (CommandType::SessionOpen, _) => {
                self.thread.get_or_insert_with(|| format!("thread-{}", world.next_number()));
                events.push(Draft::new("session.started", &json!({})));
            }
            (CommandType::RunAttach, _) => {
                world.tally.note(Incident::WarmHandoff);
                events.push(Draft::new("run.attached", &json!({})));
            }
            (CommandType::TurnStart, turn) => {
                witness.turn_began(run, self.thread.as_ref().unwrap(), &payload()["text"]);
                *turn = Some(Turn {
                    plan: world.plan(run),
                    next: 0,
                    due: now(),
                    text: String::new(),
                    open_calls: BTreeMap::new(),
                    interrupted: false,
                });
                events.push(Draft::new("turn.started", &json!({})));
            }
            (CommandType::TurnSteer, Some(_)) => witness.steered(run, &payload()["text"]),
            (CommandType::ToolResult, Some(turn)) => {
                let result = payload();
                turn.open_calls.remove(result["callId"].as_str().unwrap());
                witness.heard(run, result);
            }
            (CommandType::TurnSteer | CommandType::ToolResult, None) => {
                return (Outcome::Failed("There is no turn.".into()), events);
            }
            (CommandType::TurnInterrupt, Some(turn)) => {
                turn.interrupted = true;
                // Some agents do not heed it, and have to be ended.
                if chance(0.7) {
                    (self.turn, events) = (None, ending("turn.interrupted"));
                }
            }
            (CommandType::TurnStop | CommandType::RunnerSuspend, turn) => {
                witness.turn_cut(turn.take().map(|turn| turn.plan.run));
            }
            _ => {}
        }
        let result =
            json!({ "providerSessionId": self.thread, "warmAttachReady": self.turn.is_none() });
        (Outcome::Completed(result), events)
    }

    /// When it will next do something unasked.
    pub fn due(&self) -> Option<Duration> {
        let turn = self.turn.as_ref().filter(|turn| !turn.interrupted)?;
        match turn.plan.script.get(turn.next) {
            Some(Step::Hang) => None,
            Some(Step::Await) | None if !turn.open_calls.is_empty() => None,
            _ => Some(turn.due),
        }
    }

    pub fn act(&mut self, world: &World) -> Vec<Draft> {
        let turn = self.turn.as_mut().unwrap();
        let Some(step) = turn.plan.script.get(turn.next) else {
            self.turn = None;
            return ending("turn.completed");
        };
        turn.next += 1;
        let hurries = turn.plan.ordeal == Some(Ordeal::FloodOfCalls) || chance(0.5);
        turn.due = now() + if hurries { Duration::ZERO } else { up_to(SECOND) };
        let item =
            |text: &str| json!({ "kind": "agentMessage", "itemId": "message", "text": text });
        let (event_type, payload): (_, Value) = match step {
            Step::Word(word) => {
                turn.text += word;
                ("item.delta", item(word))
            }
            Step::EndMessage => ("item.completed", item(&take(&mut turn.text))),
            Step::Call { tool, name } => {
                turn.open_calls.insert(name.clone(), *tool != FINISH_TOOL);
                let input =
                    json!({ "name": name, "summary": name, "reportedWorkDisposition": "done" });
                let content = json!({ "digest": content_digest(&input) });
                let call = json!({ "callId": name, "operationId": tool, "input": input, "content": content });
                ("semantic_tool.input", json!({ "semantic_tool": call }))
            }
            Step::Abandon => {
                let abandon = |(name, may_abandon): (&String, &mut bool)| {
                    let payload = json!({ "requestId": name });
                    take(may_abandon).then(|| Draft::new("runtime_request.cancelled", &payload))
                };
                return turn.open_calls.iter_mut().filter_map(abandon).collect();
            }
            Step::UseTokens(tokens) => {
                let mut usage = world.usage.borrow_mut();
                let total = usage.entry(self.thread.clone().unwrap()).or_default();
                *total += tokens;
                (
                    "usage.reported",
                    json!({ "cumulative": { "inputTokens": total, "outputTokens": 0 } }),
                )
            }
            Step::Await | Step::Hang => return Vec::new(),
        };
        vec![Draft::new(event_type, &payload)]
    }
}
