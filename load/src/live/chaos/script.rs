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

/// What the agent is ready to have done to it. It touches a file to say so.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Cue {
    Steer,
    Pause,
    Stop,
    /// Of its Runner.
    Kill,
    /// Every server is killed.
    Blackout,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Finish,
    Stop {
        force: bool,
    },
    OverBudget,
    /// The run fails, and its turn is not played again.
    RunnerKilled,
}

#[derive(Debug, Clone)]
pub struct Script {
    pub name: String,
    pub ending: Ending,
    pub viewed: bool,
    pub questions: usize,
    /// Each that must wait until it is allowed has the breach that it would be to make it sooner.
    pub calls: Vec<(Call, Option<Breach>)>,
    /// The transcript but for the user's messages, each as `who: text`.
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
    /// A Runner that is still there when a run has finished is killed, and the next run needs a new one.
    pub kills_runner_after_turns: bool,
    pub scripts: Vec<Script>,
}

/// The first task has one run, which waits in mid-turn for the blackout.
pub fn draw_tasks(rng: &mut StdRng, runs: usize) -> Vec<Task> {
    let (mut tasks, mut drawn) = (Vec::new(), 0);
    while drawn < runs {
        let (name, mut scripts) = (format!("t{}", tasks.len()), Vec::new());
        let length = if drawn == 0 { 1 } else { rng.random_range(1..=MAX_RUNS_PER_TASK) };
        for number in 0..length.min(runs - drawn) {
            scripts.push(Script::draw(rng, format!("{name}-r{number}"), drawn + number, &scripts));
        }
        drawn += scripts.len();
        let (agent, queued) =
            (if rng.random() { "warm" } else { "per-turn" }, rng.random_bool(0.5));
        // With a run queued, the Runner may already be in that one's turn.
        let kills_runner_after_turns = !queued && rng.random_bool(0.5);
        tasks.push(Task { name, agent, queued, kills_runner_after_turns, scripts });
    }
    tasks
}

/// One of the four parts of a script, each of which follows some text.
#[derive(Clone, Copy)]
enum Part {
    Call(Tool),
    /// A pause, a steer or a question.
    Consult,
}

impl Script {
    /// `index` counts the runs of all tasks, and `earlier` are those of its own.
    ///
    /// A request that a frozen server carries out late must not meet a later step of the same kind.
    /// So a run has at most one steer and one plain `once` call, and a task one pause.
    fn draw(rng: &mut StdRng, name: String, index: usize, earlier: &[Self]) -> Self {
        // Not at random, so that even a few runs have most endings.
        let (ending, cut_short_by) = match index % 20 {
            1 | 11 => (Ending::RunnerKilled, Some(Cue::Kill)),
            2 | 7 | 12 | 17 => (Ending::Stop { force: false }, Some(Cue::Stop)),
            9 => (Ending::Stop { force: true }, Some(Cue::Stop)),
            4 => (Ending::OverBudget, None),
            _ => (Ending::Finish, None),
        };
        let (calls, lines, steps) = (Vec::new(), Vec::new(), vec!["pace 40".into()]);
        let mut script =
            Self { name, ending, viewed: rng.random(), questions: 0, calls, lines, steps };
        let prompts: Vec<_> = earlier.iter().map(Self::prompt).collect();
        script.says("history", json!(prompts));
        if index == 0 {
            script.touch(Cue::Blackout);
            script.wait_at_gate(Cue::Blackout);
        }

        let mut parts = vec![Part::Call(Tool::Once), Part::Consult];
        let others = [Tool::Traceable, Tool::Idempotent, Tool::Read, Tool::Guarded];
        parts.extend(others.sample(rng, 2).copied().map(Part::Call));
        let (shift, cut_at) = (rng.random_range(0..parts.len()), rng.random_range(0..parts.len()));
        parts.rotate_left(shift);
        for (place, part) in parts.into_iter().enumerate() {
            // Two messages, because a Runner stores an ACK only along with a later event.
            let cut_before = (place == cut_at).then(|| rng.random_range(0..2));
            for message in 0..2 {
                if let Some(cue) = cut_short_by.filter(|_| cut_before == Some(message)) {
                    script.touch(cue);
                }
                let words = rng.random_range(1..6);
                script.says(&format!("say {words}"), (0..words).map(word).collect::<String>());
            }
            match part {
                Part::Call(tool) => script.call(rng, tool, None),
                Part::Consult => script.consult(rng, earlier.is_empty()),
            }
        }
        script.end(rng);
        script
    }

    fn consult(&mut self, rng: &mut StdRng, may_pause: bool) {
        if may_pause && rng.random_bool(0.25) {
            self.touch(Cue::Pause);
            self.wait_at_gate(Cue::Pause);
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
                self.wait_at_gate(Cue::Stop);
                self.call(rng, Tool::Read, Some(Breach::StopsIgnored));
            }
            // Nobody opens it.
            Ending::RunnerKilled => self.wait_at_gate(Cue::Kill),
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

    fn wait_at_gate(&mut self, cue: Cue) {
        self.steps.push(format!("gate {}", self.gate(cue)));
    }

    pub fn cue(&self, cue: Cue) -> String {
        format!("{}-{cue}", self.name)
    }

    /// The file that lets the agent go on, once its cue has been acted on.
    pub fn gate(&self, cue: Cue) -> String {
        format!("{}-{cue}-done", self.name)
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
