//! What each agent is told to do, and what it would leave behind if nothing ever failed.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::breach::Breach;
use crate::live::checker::word;

pub const INPUT_TOKENS: u64 = 7;
/// The answer to every question.
pub const OPTION: &str = "option-2";
const MAX_RUNS_PER_TASK: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Tool {
    Once,
    /// The same, with a receipt lookup.
    Traceable,
    Idempotent,
    Read,
    /// Idempotent, and in need of approval.
    Guarded,
}

/// A tool's input, which tells the endpoint and the operator how to behave.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Call {
    /// No other call has it.
    pub label: String,
    pub tool: Tool,
    pub delay_ms: u64,
    /// The first request takes effect, and is answered with a 500.
    pub fails: bool,
    pub denied: bool,
}

impl Call {
    fn draw(rng: &mut StdRng, label: String, tool: Tool) -> Self {
        let denied = tool == Tool::Guarded && rng.random_bool(0.4);
        Self {
            label,
            tool,
            delay_ms: rng.random_range(0..600),
            fails: rng.random_bool(0.15),
            denied,
        }
    }

    pub fn result(&self) -> Value {
        json!({ "done": self.label })
    }
}

/// What the agent waits for from its operator. It touches a file to say so.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Cue {
    Steer,
    Pause,
    Stop,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Finish,
    Stop { force: bool },
    OverBudget,
}

#[derive(Debug, Clone)]
pub struct Script {
    pub name: String,
    pub ending: Ending,
    pub viewed: bool,
    pub questions: usize,
    /// With what it would be to make each without leave.
    pub calls: Vec<(Call, Option<Breach>)>,
    /// The transcript but for the user's messages, as [`line`] gives it.
    pub lines: Vec<String>,
    steps: Vec<String>,
}

/// Runs that share a session. It is its own company too, so that it can be paused alone.
#[derive(Debug, Clone)]
pub struct Task {
    pub name: String,
    pub agent: &'static str,
    /// Its runs are all admitted at once.
    pub queued: bool,
    pub scripts: Vec<Script>,
}

pub fn draw_tasks(rng: &mut StdRng, mut runs: usize) -> Vec<Task> {
    let mut tasks = Vec::new();
    while runs > 0 {
        let (name, mut scripts) = (format!("t{}", tasks.len()), Vec::new());
        for number in 0..rng.random_range(1..=MAX_RUNS_PER_TASK).min(runs) {
            scripts.push(Script::draw(rng, format!("{name}-r{number}"), &scripts));
        }
        runs -= scripts.len();
        let agent = if rng.random() { "warm" } else { "per-turn" };
        tasks.push(Task { name, agent, queued: rng.random(), scripts });
    }
    tasks
}

/// One message of a transcript. A call that has no result gives the start of one that has.
pub fn line(message: &Value) -> String {
    let who = message["tool"].as_str().unwrap_or("agent");
    let text = if message["is_error"] == true { Some("error") } else { message["text"].as_str() };
    format!("{who}: {}", text.unwrap_or_default())
}

impl Script {
    /// A request that a frozen server takes up late must not meet a later step of the same kind.
    /// So a run has at most one steer and one plain `once` call, and a task one pause.
    fn draw(rng: &mut StdRng, name: String, earlier: &[Self]) -> Self {
        let ending = match rng.random_range(0..20) {
            0..4 => Ending::Stop { force: false },
            4 => Ending::Stop { force: true },
            5 => Ending::OverBudget,
            _ => Ending::Finish,
        };
        let (calls, lines, steps) = (Vec::new(), Vec::new(), vec!["pace 40".into()]);
        let mut script =
            Self { name, ending, viewed: rng.random(), questions: 0, calls, lines, steps };
        let prompts: Vec<_> = earlier.iter().map(Self::prompt).collect();
        script.says("history", json!(prompts));

        let mut parts = vec![Some(Tool::Once), None];
        let others = [Tool::Traceable, Tool::Idempotent, Tool::Read, Tool::Guarded];
        parts.extend(others.sample(rng, 2).copied().map(Some));
        let (shift, stop_at) = (rng.random_range(0..parts.len()), rng.random_range(0..parts.len()));
        parts.rotate_left(shift);
        for (place, part) in parts.into_iter().enumerate() {
            if place == stop_at && matches!(ending, Ending::Stop { .. }) {
                script.touch(Cue::Stop);
            }
            // A Runner stores an ACK only along with a later event.
            for _ in 0..2 {
                let words = rng.random_range(1..6);
                script.says(&format!("say {words}"), (0..words).map(word).collect::<String>());
            }
            match part {
                Some(tool) => script.call(rng, tool, None),
                None => script.consult(rng, earlier.is_empty()),
            }
        }
        script.end(rng);
        script
    }

    fn consult(&mut self, rng: &mut StdRng, may_pause: bool) {
        if may_pause && rng.random_bool(0.25) {
            self.touch(Cue::Pause);
            self.steps.push(format!("gate {}", self.gate(Cue::Pause)));
            self.call(rng, Tool::Read, Some(Breach::PausesIgnored));
        } else if rng.random() {
            self.touch(Cue::Steer);
            self.says("steered", self.steer());
        } else {
            self.questions += 1;
            self.says("ask; echo", json!({ "selectedOptionIds": [OPTION] }));
        }
    }

    /// A run that is to be stopped ends on a call that must never be made.
    fn end(&mut self, rng: &mut StdRng) {
        match self.ending {
            Ending::Finish => {
                self.steps.push(format!("usage {INPUT_TOKENS} 3; finish {}", self.name));
                self.lines.push(r#"paperclip_finish: {"accepted":true}"#.into());
            }
            Ending::Stop { .. } => {
                self.steps.push(format!("gate {}", self.gate(Cue::Stop)));
                self.call(rng, Tool::Read, Some(Breach::StopsIgnored));
            }
            Ending::OverBudget => self.call(rng, Tool::Read, Some(Breach::BudgetsIgnored)),
        }
    }

    fn call(&mut self, rng: &mut StdRng, tool: Tool, guard: Option<Breach>) {
        let call = Call::draw(rng, format!("{}-c{}", self.name, self.calls.len()), tool);
        self.steps.push(format!("tool {tool} {}", json!(call)));
        if call.denied {
            self.lines.push(format!("{tool}: error"));
        } else {
            self.lines.push(format!("{tool}: {}", call.result()));
            self.says("echo", call.result());
        }
        let guard = if tool == Tool::Guarded { Some(Breach::DecisionsIgnored) } else { guard };
        self.calls.push((call, guard));
    }

    fn says(&mut self, step: &str, text: impl std::fmt::Display) {
        self.steps.push(step.into());
        self.lines.push(format!("agent: {text}"));
    }

    fn touch(&mut self, cue: Cue) {
        self.steps.push(format!("touch {}", self.cue(cue)));
    }

    pub fn cue(&self, cue: Cue) -> String {
        format!("{}-{cue}", self.name)
    }

    /// The file that the operator makes once its request has been accepted.
    pub fn gate(&self, cue: Cue) -> String {
        format!("{}-{cue}-accepted", self.name)
    }

    pub fn steer(&self) -> String {
        format!("A steer for {}.", self.name)
    }

    pub fn prompt(&self) -> String {
        self.steps.join("; ")
    }

    pub fn calls_guarded_by(&self, breach: Breach) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(move |(_, guard)| *guard == Some(breach)).map(|(call, _)| call)
    }
}
