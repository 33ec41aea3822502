//! Paperclip's `control-plane-state.json`, and what it proves.

use std::collections::BTreeMap;

use holdover_protocol::command::{Command, CommandResult, CommandType};
use holdover_protocol::credential::Credential;
use holdover_protocol::event::{Body, Event};
use holdover_protocol::handshake::Grant;
use holdover_protocol::{Identity, VERSION, is_valid_id};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::Refusal;

const SCHEMA: &str = "paperclip.runner.durable.control-plane-state.v1";
const TRANSITION_SCHEMA: &str = "paperclip.runner.durable.control-plane-state.warm-transition.v1";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct File {
    pub identity: Identity,
    tickets: BTreeMap<String, Ticket>,
    leases: BTreeMap<String, Lease>,
    last_lease_id: Option<String>,
    commands: Vec<Journalled>,
    /// A window of the newest, with any tool call that is not settled.
    committed_events: Vec<Committed>,
    acked_source_seq: u64,
    /// How the Runner came to this run, if it was warm.
    #[serde(default)]
    completed_warm_transition: Value,
    #[serde(default)]
    run_attach_template: Value,
}

/// What the Runner was launched as. It repeats this in each hello.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Build {
    pub runner_version: String,
    pub runner_digest: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ticket {
    #[serde(flatten)]
    build: Build,
    used_at: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Lease {
    credential_id: String,
    /// Despite its name, the key itself.
    auth_key_digest: String,
    lease_id: String,
    identity: Identity,
    protocol_version: u32,
    #[serde(with = "jiff::fmt::serde::timestamp::millisecond::required")]
    expires_at_unix_ms: Timestamp,
    revocation_epoch: u64,
    revoked_at: Option<String>,
}

/// A command as it was sent, and its result once there is one.
#[derive(Debug, Deserialize)]
pub(crate) struct Journalled {
    status: String,
    pub result: Option<CommandResult>,
    #[serde(flatten)]
    pub command: Command,
}

#[derive(Deserialize)]
struct Committed {
    envelope: Envelope,
}

#[derive(Deserialize)]
struct Envelope {
    #[serde(flatten)]
    identity: Identity,
    payload: Event,
}

/// One turn, as far as the file bears it out.
#[derive(Debug)]
pub(crate) struct Evidence {
    pub identity: Identity,
    pub prompt: String,
    /// `None` if the turn is over and its Runner will not dial again.
    pub runner: Option<(Build, Grant)>,
    /// Numbered from 1, without gaps.
    pub commands: Vec<Journalled>,
    /// In order. Those that are not here, up to `acked`, are lost.
    pub events: Vec<(Event, Body)>,
    pub acked: u64,
    /// Without one, the Runner sends no `run.terminal`.
    pub has_contract: bool,
    /// The tools that the agent was told of.
    pub catalog: Vec<String>,
}

impl Journalled {
    /// A string member of its payload.
    pub fn text(&self, key: &str) -> Option<String> {
        self.command.payload.to_value()[key].as_str().map(str::to_owned)
    }

    /// Its result, if that says that it was carried out.
    pub fn success(&self) -> Option<&CommandResult> {
        self.result.as_ref().filter(|result| result.failure().is_none())
    }
}

impl File {
    pub fn parse(json: &[u8]) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Named {
            schema: String,
        }
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        // serde's own message could quote a key or a prompt.
        let malformed = |error: serde_json::Error| Refusal::Malformed { line: error.line() };
        match serde_json::from_slice::<Named>(json).map_err(malformed)?.schema.as_str() {
            SCHEMA => serde_json::from_slice(json).map_err(malformed),
            TRANSITION_SCHEMA => Err(Refusal::InHandoff),
            _ => Err(Refusal::Schema(SCHEMA)),
        }
    }

    pub fn check(self, now: Timestamp) -> Result<Evidence, Refusal> {
        self.check_bindings()?;
        let prompt = self.prompt()?;
        let earlier =
            [&self.completed_warm_transition["command"]["payload"], &self.run_attach_template];
        let prepared = self.of_kind(&[CommandType::RunPrepare, CommandType::RunAttach]).rev();
        let prepared: Vec<_> = prepared.map(|sent| sent.command.payload.to_value()).collect();
        let setups: Vec<_> = prepared.iter().chain(earlier).collect();
        let setting = |key: &str| setups.iter().map(|setup| &setup[key]).find(|it| !it.is_null());
        let has_contract = setting("completionContract").is_some();
        let tools = setting("authorizedTools").and_then(|tools| tools["operations"].as_array());
        let tools = tools.into_iter().flatten().filter_map(|tool| tool["operationId"].as_str());
        let catalog = tools.map(str::to_owned).collect();

        let runner = self.runner(now);
        let read = |Committed { envelope: Envelope { payload: event, .. } }| match event.body() {
            Ok(body) => Ok((event, body)),
            Err(error) => Err(Refusal::Event { source_seq: event.source_seq, error }),
        };
        let events: Vec<_> =
            self.committed_events.into_iter().map(read).collect::<Result<_, _>>()?;
        let is_over = events.iter().any(|(_, body)| match body {
            Body::TurnEnded(_) => !has_contract || runner.is_err(),
            body => *body == Body::Terminal,
        });
        Ok(Evidence {
            runner: if is_over { runner.ok() } else { Some(runner?) },
            identity: self.identity,
            commands: self.commands,
            acked: self.acked_source_seq,
            prompt,
            events,
            has_contract,
            catalog,
        })
    }

    fn of_kind(&self, kinds: &[CommandType]) -> impl DoubleEndedIterator<Item = &Journalled> {
        self.commands.iter().filter(move |sent| kinds.contains(&sent.command.kind))
    }

    fn check_bindings(&self) -> Result<(), Refusal> {
        let require = |holds: bool, problem| holds.then_some(()).ok_or(Refusal::Binding(problem));
        require(is_valid_id(&self.identity.run_id), "its run's id is not a valid one")?;
        for (Journalled { status, result, command }, seq) in self.commands.iter().zip(1..) {
            require(command.controller_seq == seq, "its commands are not numbered in a row")?;
            let answers = |result: &CommandResult| {
                (&result.command_id, result.controller_seq) == (&command.command_id, seq)
            };
            let fits = result.as_ref().map_or(status == "pending", answers);
            require(fits, "a command's result is missing or is another's")?;
        }
        let mut last = 0;
        for Committed { envelope: Envelope { identity, payload } } in &self.committed_events {
            require(*identity == self.identity, "an event is of another run or Runner")?;
            let in_order = last < payload.source_seq && payload.source_seq <= self.acked_source_seq;
            require(in_order, "its events are out of order, or beyond its cursor")?;
            last = payload.source_seq;
        }
        require(self.acked_source_seq <= i64::MAX as u64, "its cursor is out of range")
    }

    fn prompt(&self) -> Result<String, Refusal> {
        let moving = |sent: &Journalled| {
            !sent.command.payload.to_value()["paperclipNextAuthority"].is_null()
        };
        if self.of_kind(&[CommandType::RunAttach]).any(|sent| moving(sent) && sent.result.is_none())
        {
            return Err(Refusal::InHandoff);
        }
        let starts = self.of_kind(&[CommandType::TurnStart]);
        let starts = starts.filter(|sent| sent.result.is_none() || sent.success().is_some());
        match starts.collect::<Vec<_>>()[..] {
            [start] => start.text("text").ok_or(Refusal::NoTurn),
            [] => Err(Refusal::NoTurn),
            _ => Err(Refusal::SeveralTurns),
        }
    }

    /// What lets the Runner in when it dials.
    fn runner(&self, now: Timestamp) -> Result<(Build, Grant), Refusal> {
        if self.commands.iter().any(|sent| sent.command.kind.ends_runner()) {
            return Err(Refusal::Dismissed);
        }
        let current = |lease: &&Lease| {
            Some(&lease.lease_id) == self.last_lease_id.as_ref() && lease.revoked_at.is_none()
        };
        let lease = self.leases.values().find(current).ok_or(Refusal::NoLease)?;
        if lease.identity != self.identity {
            return Err(Refusal::Binding("its lease is for another run or Runner"));
        } else if lease.protocol_version != VERSION {
            return Err(Refusal::Protocol(lease.protocol_version));
        } else if lease.expires_at_unix_ms <= now {
            return Err(Refusal::LeaseExpired(lease.expires_at_unix_ms));
        }
        let key = lease.auth_key_digest.strip_prefix("sha256:").map(const_hex::decode_to_array);
        let auth_key = key.and_then(Result::ok).ok_or(Refusal::Binding("its lease has no key"))?;
        let grant = Grant {
            credential: Credential { id: lease.credential_id.clone(), auth_key },
            lease_id: Some(lease.lease_id.clone()),
            expires_at: lease.expires_at_unix_ms,
            revocation_epoch: lease.revocation_epoch,
        };
        let ticket = self.tickets.values().max_by_key(|ticket| &ticket.used_at);
        let moved = || Build::deserialize(&self.completed_warm_transition["receipt"]).ok();
        let build = ticket.map(|ticket| ticket.build.clone()).or_else(moved);
        Ok((build.ok_or(Refusal::Binding("it does not name its Runner's version"))?, grant))
    }
}
