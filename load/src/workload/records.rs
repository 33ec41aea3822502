//! What the simulated runs store: the product's own record types, filled in as a run in mid-turn
//! has them.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use holdover_actors::environment::{Host, Process};
use holdover_actors::log::{Body, Entry, Mark};
use holdover_actors::run::Spec;
use holdover_actors::run::machine::{Machine, News, Restored, Surroundings, Writes};
use holdover_actors::run::result::Outcome;
use holdover_actors::run::source::Snapshot;
use holdover_actors::run::state::{Conversation, Part, Phase, State};
use holdover_config::{Budget, Config};
use holdover_protocol::command::{Command, CommandType, ToolResult};
use holdover_protocol::credential::Credential;
use holdover_protocol::handshake::Grant;
use holdover_storage::workload::PastRun;
use holdover_storage::{
    Counts, Cursors, Fence, Position, RELEASE, RunId, RunKey, RunnerFacts, SessionId, Slot, Status,
    Summary,
};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::plan::Plan;

pub const COMPANY: &str = "load";
pub const AGENT: &str = "simulated";
const PAYLOAD_BYTES: usize = 4096;
const PAST_PROMPT_BYTES: usize = 1440;
const CONFIG: &str = "environments.local.state_dir = '/var/lib/holdover-runners'
                      agents.simulated.scripted = true";

pub struct Records {
    config: Config,
    surroundings: Arc<Surroundings>,
    /// Payloads are cut from this, so that making them costs the arm next to nothing.
    filler: String,
    unchanged_snapshots: bool,
}

/// A run in mid-turn.
pub struct Run {
    pub fence: Fence,
    pub session: SessionId,
    pub key: RunKey,
    pub seq: i64,
    state: State,
    cursors: Cursors,
}

impl Records {
    pub fn new(plan: &Plan) -> Result<Self> {
        let config = Config::parse(CONFIG, Path::new("/holdover.toml"), &|_| None)?;
        let public_url = "http://127.0.0.1".parse()?;
        let surroundings = Surroundings {
            host: Host::current()?,
            timing: config.timing,
            public_url,
            network: config.network.clone(),
        };
        let mut noise = vec![0; 256 * PAYLOAD_BYTES];
        rand::fill(noise.as_mut_slice());
        Ok(Self {
            config,
            surroundings: Arc::new(surroundings),
            filler: if plan.compressible {
                "x".repeat(noise.len())
            } else {
                STANDARD.encode(noise)
            },
            unchanged_snapshots: plan.unchanged_snapshots,
        })
    }

    fn text(&self, length: usize) -> String {
        self.filler[rand::random_range(0..self.filler.len() - length)..][..length].to_owned()
    }

    /// The run has a task of its own, named after it.
    pub fn spec(&self, run: RunId) -> Result<Spec> {
        let (agent_name, agent) = self.config.agents.first_key_value().context("no agent")?;
        Ok(Spec {
            company: COMPANY.to_owned().try_into()?,
            task: run.to_string().try_into()?,
            agent_name: agent_name.clone(),
            agent: agent.clone(),
            prompt: self.text(PAYLOAD_BYTES),
            criteria: Vec::new(),
            metadata: Value::Null,
            budget: Budget::default(),
        })
    }

    /// A third of them were stopped, and those are what the list reads.
    pub fn past_run(&self, index: usize, run: RunId, session: SessionId, key: &RunKey) -> PastRun {
        let log = prompt_entry(self.text(PAST_PROMPT_BYTES));
        let end = log[0].end();
        let conversation = conversation(session);
        let runner = RunnerFacts {
            environment: "local".into(),
            launch: "1-1".into(),
            host: self.surroundings.host.name.clone(),
            pid: Some(std::process::id()),
            agent_pid: Some(std::process::id()),
            provider_session: Some(conversation.provider_session.clone()),
        };
        PastRun {
            status: if index.is_multiple_of(3) { Status::Stopped } else { Status::Succeeded },
            summary: Summary {
                runner: Some(runner),
                started_at: Some(Timestamp::now()),
                release: RELEASE.into(),
                ..Summary::default()
            },
            request: key.seal(Slot::Request, &kept_request(run)),
            outcome: key.seal(Slot::Outcome, &Outcome::default()),
            log: (end, key.seal(Slot::Log(end), &log)),
            snapshot: Snapshot { conversation, handoff: None }.seal(key, run, session),
        }
    }

    /// Lets the run's own machine plan a launch, then fills in what a Runner's arrival would.
    /// Gives the run's first checkpoint too.
    pub fn start(&self, admitted: Restored, key: RunKey) -> Result<(Run, Writes)> {
        let (fence, session, now) = (admitted.fence, admitted.lineage.session, Timestamp::now());
        let mut machine =
            Machine::restore(admitted, News::default(), self.surroundings.clone(), now);
        let mut writes = machine.poll_commit().context("a claim is always committed")?;
        let mut state = writes.state.take().context("a launch changes the state")?;
        let core = &mut state.core;
        let runner = core.runner.as_mut().context("a launch records its Runner")?;
        let (conversation, pid) = (conversation(session), std::process::id());
        runner.lease = runner.ticket.take().map(|token| Grant {
            credential: Credential::of(&token),
            lease_id: Some(format!("lease-{}", runner.identity.runner_instance_id)),
            expires_at: now,
            revocation_epoch: 0,
        });
        (runner.process, runner.agent_pid) = (Some(Process { pid, start: 1_000_000 }), Some(pid));
        runner.provider_session = Some(conversation.provider_session.clone());
        runner.away_since = None;
        (core.phase, core.turn_started, core.started_at) = (Phase::Turn, true, Some(now));
        core.conversation = Some(conversation.clone());
        // The launch's commands have been answered.
        state.parts.clear();
        writes.added_parts.clear();
        writes.view.iter_mut().for_each(|(status, ..)| *status = Status::Running);
        writes.state = Some(state.clone());
        writes.snapshot = Some(Snapshot { conversation, handoff: None });
        Ok((Run { fence, session, key, seq: 0, state, cursors: writes.cursors }, writes))
    }

    /// Queues a tool result for the Runner. As in Paperclip's benchmark, nothing answers it and
    /// nothing goes to the run log.
    pub fn control(&self, run: &mut Run) -> Writes {
        let State { core, parts, last_part, .. } = &mut run.state;
        core.last_command += 1;
        *last_part += 1;
        parts.push(*last_part);
        let result = ToolResult {
            call_id: format!("call-{}", core.last_command),
            operation_id: "fetch".into(),
            result: self.text(PAYLOAD_BYTES),
            is_error: false,
            read_only: false,
        };
        let command =
            Command::new(core.last_command, CommandType::ToolResult, &result, Timestamp::now());
        let changed = core.conversation.as_mut().filter(|_| !self.unchanged_snapshots);
        let snapshot = changed.map(|conversation| {
            conversation.cumulative.output_tokens += 1;
            Snapshot { conversation: conversation.clone(), handoff: None }
        });
        Writes {
            cursors: run.cursors,
            added_parts: vec![(*last_part, Arc::new(Part::Command(command)))],
            state: Some(run.state.clone()),
            snapshot,
            ..Writes::default()
        }
    }
}

impl Run {
    /// A record as Paperclip encodes it: JSON text inside JSON, sealed, in base64 inside JSON.
    pub fn wrap(&self, part: &str, record: &impl serde::Serialize) -> Result<String> {
        let (run, text) = (self.fence.run, serde_json::to_string(record)?);
        let named =
            json!({ "company": COMPANY, "task": run, "run": run, "part": part, "text": text });
        Ok(STANDARD.encode(self.key.seal(Slot::State, &named)))
    }

    /// The snapshot as Paperclip stores it: in the clear, changed or not.
    pub fn profile(&self) -> Value {
        let core = &self.state.core;
        let identity = core.runner.as_ref().map(|runner| &runner.identity);
        json!({ "identity": identity, "conversation": core.conversation })
    }
}

pub fn prompt_entry(text: String) -> [Entry; 1] {
    let body = Body::Mark { at: Timestamp::now(), mark: Mark::Prompt { text } };
    [Entry { start: Position::default(), body }]
}

/// Has the fields of `KeptRequest`, with a digest of the real length.
pub fn kept_request(run: RunId) -> Value {
    json!({ "metadata": null, "digest": format!("sha256:{run:0>64}", run = run.to_string()) })
}

pub fn conversation(session: SessionId) -> Conversation {
    Conversation { provider_session: session.to_string(), cumulative: Counts::default() }
}
