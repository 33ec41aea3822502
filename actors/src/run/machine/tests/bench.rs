//! The machine on a virtual clock, with the test as its Runner, its database and its environment.

use std::time::Duration;

use holdover_config::Config;
use holdover_protocol::canonical::content_digest;
use holdover_protocol::command::{Command, CommandResult, CommandStatus, CommandType};
use holdover_protocol::credential::Credential;
use holdover_protocol::event::Event;
use holdover_protocol::handshake::{Claims, CredentialKind, Hello};
use holdover_protocol::message::{FromRunner, Pong, ToRunner};
use holdover_storage::{Generation, RunId, ServerId, SessionId, Stop};
use serde_json::{Value, json};

use crate::environment::{Fault, Presence, Process};
use crate::run::later;
use crate::run::machine::*;
use crate::run::state::HelloAnswer;

pub const LINK: LinkId = LinkId(1);

pub struct Bench {
    pub machine: Machine,
    /// What a successor would load.
    pub stored: Restored,
    here: Arc<Surroundings>,
    pub now: Timestamp,
    pub commits: Vec<Writes>,
    /// While set, commits begin and never end.
    pub stalled: bool,
    pub effects: Vec<Effect>,
    pub next_event: u64,
}

impl Bench {
    /// A run of the scripted agent, with these further settings.
    pub fn admitted(agent: &str) -> Self {
        Self::of_agent(&format!("scripted = true\n{agent}"))
    }

    pub fn of_agent(agent: &str) -> Self {
        let file = format!(
            "environments.ssh = {{ destination = 'd', state_dir = '/s' }}\n[tools.pay]\nurl = 'http://t/'\n[agents.a]\n{agent}"
        );
        let config = Config::parse(&file, "/c.toml".as_ref(), &|_| None).unwrap();
        let (name, agent) = config.agents.into_iter().next().unwrap();
        let spec = Spec {
            company: name.clone(),
            task: name.clone(),
            agent_name: name,
            budget: agent.budget,
            agent,
            prompt: "go".into(),
            criteria: Vec::new(),
            metadata: Value::Null,
        };
        let (run, owner, session) =
            (RunId::generate(), ServerId::generate(), SessionId::generate());
        let stored = Restored {
            fence: Fence { run, owner, generation: Generation(1) },
            lineage: Lineage { session, number: 1, first_run: 1, history_from: 1 },
            spec: Arc::new(spec),
            state: State::default(),
            parts: BTreeMap::new(),
            cursors: Cursors::default(),
            status: Status::Queued,
            summary: Summary::default(),
        };
        let here = Arc::new(Surroundings {
            host: Host { name: "here".into(), scope: "here".into(), container: false },
            timing: config.timing,
            network: config.network,
            public_url: "http://balancer/".parse().unwrap(),
        });
        let now = Timestamp::constant(1_800_000_000, 0);
        let machine = Machine::restore(stored.clone(), News::default(), here.clone(), now);
        let (commits, effects) = (Vec::new(), Vec::new());
        let mut bench =
            Self { machine, stored, here, now, commits, stalled: false, effects, next_event: 1 };
        bench.pump();
        bench
    }

    /// A run whose turn has started. `window` is the built-in Runner's; Paperclip's states none.
    pub fn in_turn(agent: &str, window: Option<u64>) -> Self {
        let mut bench = Self::admitted(agent);
        bench.presence(Presence::Alive(Process { pid: 7, start: 7 }));
        bench.connect(window);
        bench.complete(CommandType::RunPrepare, json!({}));
        bench.complete(CommandType::SessionOpen, json!({ "providerSessionId": "thread" }));
        bench.complete(CommandType::TurnStart, json!({}));
        bench.event("turn.started", json!({}));
        bench.pong(window);
        assert_eq!(bench.stored.status, Status::Running);
        (bench.commits, bench.effects) = Default::default();
        bench
    }

    fn pump(&mut self) {
        while let Some(writes) = self.machine.poll_commit() {
            if self.stalled {
                break;
            }
            let stored = &mut self.stored;
            stored.cursors = writes.cursors;
            stored.state = writes.state.clone().unwrap_or(stored.state.clone());
            stored.parts.extend(writes.added_parts.clone());
            stored.parts.retain(|number, _| !writes.removed_parts.contains(number));
            if let Some((status, summary, _)) = writes.view.clone() {
                (stored.status, stored.summary) = (status, summary);
            }
            assert!(stored.parts.keys().eq(&stored.state.parts), "the manifest names the parts");
            self.commits.push(writes);
            self.machine.committed();
        }
        self.effects.extend(self.machine.take_effects());
    }

    pub fn input(&mut self, input: Input) {
        self.machine.handle(input, self.now);
        self.pump();
    }

    /// The owner dies, and another loads what was committed.
    pub fn take_over(&mut self, news: News) {
        self.stored.fence.generation.0 += 1;
        self.machine = Machine::restore(self.stored.clone(), news, self.here.clone(), self.now);
        (self.stalled, self.effects) = (false, Vec::new());
        self.next_event = self.stored.cursors.source_seq + 1;
        self.pump();
    }

    /// Lets time pass, and answers each probe with `presence`.
    pub fn wait(&mut self, seconds: u64, presence: &Presence) {
        self.wait_with(seconds, &Ok(presence.clone()));
    }

    pub fn wait_with(&mut self, seconds: u64, answer: &Result<Presence, Fault>) {
        let until = later(self.now, Duration::from_secs(seconds));
        while let Some(deadline) = self.machine.deadline().filter(|deadline| *deadline <= until) {
            self.now = self.now.max(deadline);
            self.input(Input::Tick);
            if self.machine.volatile.asking_environment {
                self.answer(answer.clone());
            }
        }
        self.now = until;
    }

    pub fn presence(&mut self, presence: Presence) {
        self.answer(Ok(presence));
    }

    pub fn answer(&mut self, presence: Result<Presence, Fault>) {
        let place = self.machine.core.runner.as_ref().unwrap().place.clone();
        self.input(Input::Presence { place, presence });
    }

    pub fn hello(&self) -> Hello {
        let runner = self.stored.state.core.runner.as_ref().unwrap();
        let (credential_kind, credential_id) = match (&runner.lease, &runner.ticket) {
            (Some(lease), _) => (CredentialKind::Lease, lease.credential.id.clone()),
            (None, ticket) => {
                (CredentialKind::Bootstrap, Credential::of(ticket.as_ref().unwrap()).id)
            }
        };
        let claims = Claims {
            identity: runner.identity.clone(),
            credential_id,
            credential_kind,
            client_nonce: String::new(),
            runner_version: runner.version.clone(),
            runner_digest: runner.digest.clone(),
            warm_transition_version: Some(1),
            warm_transition_id: None,
        };
        Hello { claims, protocol_min: 2, protocol_max: 2, resume: Default::default() }
    }

    pub fn connect(&mut self, window: Option<u64>) {
        let hello = self.hello();
        let HelloAnswer::Challenge(grant) = self.machine.answer_hello(&hello, self.now) else {
            panic!()
        };
        self.input(Input::Attached { link: LINK, hello: Box::new(hello), grant });
        self.pong(window);
    }

    pub fn frame(&mut self, frame: FromRunner) {
        self.input(Input::Frames { link: LINK, frames: vec![frame] });
    }

    pub fn pong(&mut self, streaming_window_bytes: Option<u64>) {
        self.frame(FromRunner::Pong(Pong { streaming_window_bytes, ..Pong::default() }));
    }

    pub fn event(&mut self, event_type: &str, payload: Value) {
        self.next_event += 1;
        self.frame(FromRunner::Event(Event {
            source_seq: self.next_event - 1,
            event_type: event_type.into(),
            priority: 0,
            emitted_at: String::new(),
            payload: serde_json::value::to_raw_value(&payload).unwrap(),
        }));
    }

    pub fn delta(&mut self) {
        self.event("item.delta", json!({ "kind": "agentMessage", "itemId": "m", "text": "x" }));
    }

    pub fn call_tool(&mut self) {
        let content = json!({ "digest": content_digest(&json!({})) });
        let call = json!({ "callId": "c", "operationId": "pay", "input": {}, "content": content });
        self.event("semantic_tool.input", json!({ "semantic_tool": call }));
    }

    pub fn usage(&mut self, input_tokens: u64) {
        let total = json!({ "inputTokens": input_tokens, "outputTokens": 0 });
        self.event("usage.reported", json!({ "cumulative": total }));
    }

    pub fn sent(&self) -> impl Iterator<Item = &ToRunner> {
        self.effects.iter().filter_map(|effect| match effect {
            Effect::Send(_, message) => Some(message),
            _ => None,
        })
    }

    pub fn commands(&self) -> Vec<&Command> {
        let commands = self.sent().filter_map(|message| match message {
            ToRunner::Command(command) => Some(command),
            _ => None,
        });
        commands.collect()
    }

    pub fn command_kinds(&self) -> Vec<CommandType> {
        self.commands().iter().map(|command| command.kind).collect()
    }

    pub fn acks(&self) -> usize {
        self.sent().filter(|message| matches!(message, ToRunner::Ack(_))).count()
    }

    pub fn calls(&self) -> usize {
        self.effects.iter().filter(|effect| matches!(effect, Effect::Call { .. })).count()
    }

    pub fn complete(&mut self, kind: CommandType, result: Value) {
        let command = *self.commands().iter().rfind(|command| command.kind == kind).unwrap();
        self.frame(FromRunner::CommandResult(CommandResult {
            command_id: command.command_id.clone(),
            command_type: kind,
            controller_seq: command.controller_seq,
            status: CommandStatus::Completed,
            result,
            extra: Default::default(),
        }));
    }

    pub fn stop(&self, force: bool) -> News {
        let stop = Stop { by: "operator".into(), reason: None, force, requested_at: self.now };
        News { stop: Some(stop), ..News::default() }
    }

    pub fn hold_code(&self) -> Option<&str> {
        self.stored.summary.hold.as_ref().map(|hold| hold.code.as_str())
    }
}
