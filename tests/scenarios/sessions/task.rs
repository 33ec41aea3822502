//! A task whose runs each have a prompt, a result and a usage that no other has.

use std::cell::Cell;
use std::fs;
use std::path::PathBuf;

use crate::harness::world::{Cast, files};
use crate::harness::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifecycle {
    Warm,
    PerTurn,
}

impl Lifecycle {
    pub fn configure(self, world: &World) {
        let name = if self == Self::Warm { "warm" } else { "per-turn" };
        world.configure(&format!("agents.agent.lifecycle = '{name}'"));
    }

    /// Checks who serves a follow-up to a turn that ended normally.
    #[track_caller]
    pub fn expect_continued(self, before: &Cast, after: &Cast) {
        match self {
            Self::Warm => assert_eq!(after, before),
            Self::PerTurn => expect_resumed(before, after),
        }
    }
}

/// Makes the tests `NAME::warm::*` and `NAME::per_turn::*` of each `async fn NAME(World,
/// Lifecycle)`, on both Runners.
macro_rules! on_both_lifecycles {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            use $crate::harness::World;
            use $crate::sessions::task::Lifecycle;

            $crate::on_both_runners!(warm, per_turn);

            async fn warm(world: World) {
                Lifecycle::Warm.configure(&world);
                super::$scenario(world, Lifecycle::Warm).await;
            }

            async fn per_turn(world: World) {
                Lifecycle::PerTurn.configure(&world);
                super::$scenario(world, Lifecycle::PerTurn).await;
            }
        }
    )+};
}
pub(super) use on_both_lifecycles;

/// Checks for new processes on the same conversation.
#[track_caller]
pub fn expect_resumed(before: &Cast, after: &Cast) {
    assert_eq!(after.provider_session, before.provider_session);
    assert!(!before.runner.is_alive() && !before.agent.is_alive(), "{before:?} lives on");
}

/// Checks for new processes on a new conversation.
#[track_caller]
pub fn expect_replaced(before: &Cast, after: &Cast) {
    assert_ne!(after.provider_session, before.provider_session);
    assert!(!before.runner.is_alive() && !before.agent.is_alive(), "{before:?} lives on");
}

pub struct Task<'a> {
    pub name: &'static str,
    world: &'a World,
    admitted: Cell<u64>,
}

/// A run whose agent says its name, waits at a gate, and finishes.
pub struct Turn<'a> {
    pub run: Run,
    pub name: String,
    pub prompt: String,
    number: u64,
    world: &'a World,
}

impl<'a> Task<'a> {
    pub fn new(world: &'a World) -> Self {
        Self::named(world, "task")
    }

    pub fn named(world: &'a World, name: &'static str) -> Self {
        Self { name, world, admitted: Cell::new(0) }
    }

    pub async fn admit(&self, api: &Api) -> Turn<'a> {
        self.admit_with(api, "", json!({})).await
    }

    /// `steps` come before the gate, and `fields` are further fields of the run.
    pub async fn admit_with(&self, api: &Api, steps: &str, mut fields: Value) -> Turn<'a> {
        let number = self.admitted.get() + 1;
        self.admitted.set(number);
        let name = format!("{}-{number}", self.name);
        let prompt = format!(
            "touch {name}; text {name}; {steps}gate {name}-end; usage 100 {number}; finish {name}; \
             usage 10 1"
        );
        fields["task"] = self.name.into();
        let run = api.start_with(&prompt, fields).await;
        Turn { run, name, prompt, number, world: self.world }
    }

    /// Admits a run and sees it through.
    pub async fn play(&self, api: &Api) -> (Turn<'a>, Cast) {
        let turn = self.admit(api).await;
        let cast = turn.play(api).await;
        (turn, cast)
    }

    pub async fn reset(&self, api: &Api) {
        api.post("/v1/tasks/reset", json!({ "task": self.name })).await.expect(204);
    }
}

impl Turn<'_> {
    /// Waits for the agent to begin. No server is asked about the run until then, so that none is
    /// prompted to look at it.
    pub async fn begins(&self, api: &Api) -> Cast {
        let stuck = format!(
            "SELECT status, summary FROM runs
             WHERE id = '{}' AND (finished_at IS NOT NULL OR status = 'held')",
            self.run
        );
        until(&format!("{} to begin", self.name), async || {
            let stuck = self.world.database.exists(&stuck).await;
            assert!(!stuck, "{} did not begin: {:#}", self.name, api.show(&self.run).await.0);
            self.has_begun()
        })
        .await;
        self.world.workspace.take(&self.name).await;
        self.world.cast(api, &self.run).await
    }

    /// The same, and then for its name to reach a server.
    pub async fn reaches_gate(&self, api: &Api) -> Cast {
        let cast = self.begins(api).await;
        api.follow(&self.run).reads(&self.name).await;
        cast
    }

    pub fn has_begun(&self) -> bool {
        self.world.workspace.has(&self.name)
    }

    pub fn open_gate(&self) {
        self.world.workspace.touch(&format!("{}-end", self.name));
    }

    pub async fn play(&self, api: &Api) -> Cast {
        let cast = self.begins(api).await;
        self.finish(api).await;
        cast
    }

    /// Opens the gate, and checks for one turn, one result, and its own usage counted once.
    pub async fn finish(&self, api: &Api) -> Run {
        self.open_gate();
        let run = api.succeeded(&self.run).await;
        assert_eq!(run["result"]["summary"], self.name);
        assert_eq!(api.said(&run).await[0], self.name);
        let log = api.follow(&run).ended().await;
        let successes = log.named("status").into_iter().filter(|it| it["status"] == "succeeded");
        assert_eq!((successes.count(), log.named("turn_started").len()), (1, 1));
        assert!(!self.has_begun(), "the agent began {} twice", self.name);
        self.heard(&run);

        let counts = |it: &Value| json!([it["input_tokens"], it["output_tokens"]]);
        let receipts = Value::from_iter(api.usage_receipts(&run).await.iter().map(counts));
        assert_eq!(receipts, json!([[100, self.number], [10, 1]]), "of {}", self.name);
        assert_eq!(counts(&run["usage"]), json!([110, self.number + 1]));
        assert_eq!(run["usage"]["state"], "complete");
        run
    }

    pub fn tokens(&self) -> u64 {
        111 + self.number
    }

    /// Waits until it needs no server any more.
    pub async fn closed(&self) {
        self.world.database.closed(&self.run).await;
    }

    /// Waits for a hold, checks its code, and returns it.
    pub async fn held(&self, api: &Api, code: &str) -> Value {
        let hold = api.reaches(&self.run, "held").await["hold"].clone();
        assert_eq!(hold["code"], code, "{hold:#}");
        hold
    }

    /// Runs the command that its hold names, with one of the actions on offer.
    pub async fn resolve(&self, api: &Api, action: &str) {
        let hold = api.show(&self.run).await["hold"].clone();
        let remedy = hold["remedy"].as_str().unwrap();
        let (command, actions) =
            remedy.strip_prefix("holdover ").unwrap().rsplit_once(' ').unwrap();
        assert!(actions.split('|').any(|offered| offered == action), "{remedy}");
        let mut holdover = self.world.holdover();
        holdover.env("HOLDOVER_URL", &api.url).env("HOLDOVER_TOKEN", &self.world.token);
        let output = holdover.args(command.split(' ')).arg(action).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let is_gone = async || api.show(&self.run).await["hold"]["since"] != hold["since"];
        until("the hold to go", is_gone).await;
    }

    /// Checks that its agent had exactly these turns earlier in the conversation. Returns the
    /// context that came with its own prompt.
    pub async fn follows(&self, api: &Api, earlier: &[&Turn<'_>]) -> String {
        let mut heard = self.heard(&api.show(&self.run).await);
        let context = heard.pop().unwrap().strip_suffix(&self.prompt).unwrap().to_owned();
        // Codex adds a note of its own after an interrupt.
        heard.retain(|text| !text.starts_with("<turn_aborted>"));
        let prompts = heard.iter().map(|text| text.rsplit("</context>\n").next().unwrap());
        assert_eq!(Vec::from_iter(prompts), Vec::from_iter(earlier.iter().map(|it| &it.prompt)));
        context
    }

    /// The conversation's prompts up to this one, which came once, as the agent's side has them.
    fn heard(&self, run: &Run) -> Vec<String> {
        let conversations: Vec<Vec<String>> = match self.world.runner {
            Runner::Paperclip => {
                let turns = self.world.model.turns().into_iter();
                turns.map(|turn| [turn.history, vec![turn.prompt]].concat()).collect()
            }
            Runner::BuiltIn => {
                let file = session_file(self.world, &run["runner"]["provider_session"]);
                let mut session: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
                let all: Vec<String> = serde_json::from_value(session["prompts"].take()).unwrap();
                (1..=all.len()).map(|count| all[..count].to_vec()).collect()
            }
        };
        let is_ours = |prompts: &Vec<String>| prompts.last().unwrap().ends_with(&self.prompt);
        let mut ours = Vec::from_iter(conversations.into_iter().filter(is_ours));
        assert_eq!(ours.len(), 1, "times that the agent was given {}", self.name);
        ours.remove(0)
    }
}

/// Where the agent keeps a conversation.
pub fn session_file(world: &World, provider_session: &Value) -> PathBuf {
    let (home, extension) = match world.runner {
        Runner::BuiltIn => ("runners", "json"),
        Runner::Paperclip => ("codex/sessions", "jsonl"),
    };
    let name = format!("{}.{extension}", provider_session.as_str().unwrap());
    let mut found = files(&world.directory(home)).into_iter();
    found.find(|path| path.to_str().unwrap().ends_with(&name)).unwrap()
}

/// Checks that the company has spent what these turns used, and no more.
pub async fn expect_spent(api: &Api, turns: &[&Turn<'_>]) {
    let company = api.get("/v1/admin/companies/default").await.expect(200);
    assert_eq!(company["spent"]["tokens"], turns.iter().map(|turn| turn.tokens()).sum::<u64>());
}
