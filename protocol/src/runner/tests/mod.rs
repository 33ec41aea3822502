//! A Runner and a bare controller on a virtual clock.

mod commands;
mod link;
mod warm;

use serde_json::{Value, json};

use super::*;
use crate::VERSION;
use crate::channel::Channel;
use crate::codec::{Binding, Codec};
use crate::command::{Command, CommandStatus, CommandType};
use crate::encoding::to_json;
use crate::handshake::{Challenged, Grant, Hello};
use crate::message::{Ack, FromRunner, ToRunner, Welcome};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

fn identity(run: &str) -> Identity {
    Identity {
        runner_instance_id: "runner".into(),
        environment_lease_id: "environment".into(),
        run_id: run.into(),
        normalized_session_id: "session".into(),
        turn_id: "turn".into(),
        item_id: "item".into(),
    }
}

fn config() -> Config {
    Config {
        identity: identity("one"),
        endpoint: Endpoint::Connect {
            connect_url: "ws://controller/one".into(),
            ca_bundle_path: None,
        },
        runner_version: "version".into(),
        runner_digest: "digest".into(),
        max_runtime: None,
        reconnect_grace: 420 * SECOND,
        silence_timeout: 100 * HOUR,
        max_outbox_bytes: 8000,
        seed: [7; 32],
    }
}

fn command(seq: u64, kind: CommandType, payload: Value) -> Command {
    Command::new(seq, kind, &payload, Timestamp::UNIX_EPOCH)
}

fn snapshot(seq: u64) -> Command {
    command(seq, CommandType::SessionSnapshot, json!({}))
}

fn delta() -> Draft {
    Draft::new("item.delta", &json!({}))
}

fn grant(token: &str, lease_id: Option<&str>, expires_at: Timestamp) -> Grant {
    let credential = Credential::of(&token.to_owned().into());
    Grant { credential, lease_id: lease_id.map(Into::into), expires_at, revocation_epoch: 0 }
}

struct Pair {
    runner: Runner,
    /// Built from the records alone, through JSON, as a disk would have it.
    disk: Durable,
    now: Now,
    grant: Grant,
    wire: Option<(Channel, Codec)>,
    /// The last socket action, if no test has taken it.
    action: Option<SocketAction>,
}

impl Pair {
    fn launch(config: Config, disk: Durable) -> Self {
        let now = Now { wall: Timestamp::UNIX_EPOCH, steady: Duration::ZERO };
        let runner = Runner::new(config, &"ticket".to_owned().into(), disk.clone(), now).unwrap();
        let grant = grant("ticket", None, now.wall + HOUR);
        Self { runner, disk, now, grant, wire: None, action: None }
    }

    fn new(config: Config) -> Self {
        let disk = Durable::new(config.identity.clone());
        Self::launch(config, disk)
    }

    fn connected(config: Config) -> Self {
        let mut pair = Self::new(config);
        pair.connect(|_| {});
        pair
    }

    fn commit(&mut self) {
        let json = to_json(&self.runner.take_records());
        for record in serde_json::from_str::<Vec<Record>>(&json).unwrap() {
            self.disk.apply(record);
        }
        while let Some(action) = self.runner.poll_socket() {
            self.action = Some(action);
        }
    }

    /// Moves the clock to the Runner's next deadline.
    fn tick(&mut self) -> Duration {
        let wait = self.runner.poll_timeout(self.now);
        self.now = Now { wall: self.now.wall + wait, steady: self.now.steady + wait };
        self.runner.handle_timeout(self.now);
        self.commit();
        wait
    }

    /// Returns the URL, and how long the Runner waited.
    fn dial(&mut self) -> (String, Duration) {
        let wait = self.tick();
        let Some(SocketAction::Dial(url)) = self.action.take() else { panic!("it did not dial") };
        (url, wait)
    }

    fn cut(&mut self) {
        self.runner.handle_closed(self.now);
    }

    fn text(&mut self) -> Option<String> {
        self.commit();
        match self.runner.poll_transmit(self.now)? {
            Transmit::Text(text) => Some(text),
            Transmit::Ping => panic!("an unexpected ping"),
        }
    }

    /// `None` if the Runner refuses the challenge.
    fn prove(&mut self) -> Option<Hello> {
        self.runner.handle_opened(self.now);
        let hello = Hello::decode(&self.text().unwrap()).unwrap();
        assert_eq!(hello.claims.credential_id, self.grant.credential.id);
        let (challenged, challenge) = Challenged::new(&hello, &self.grant, "nonce".into());
        self.runner.handle_frame(&challenge, self.now);
        let channel = challenged.verify(&self.text()?).unwrap();
        let binding = Binding { connection_id: "id".into(), connection_lease_id: "lease".into() };
        self.wire = Some((channel, Codec::new(hello.claims.identity.clone(), binding)));
        Some(hello)
    }

    fn welcome(&mut self, edit: impl FnOnce(&mut Welcome)) {
        let is_first = self.grant.lease_id.is_none();
        if is_first {
            self.grant = grant("token", Some("lease"), self.now.wall + HOUR);
        }
        let mut welcome = Welcome {
            selected_version: VERSION,
            connection_lease_id: "lease".into(),
            connection_lease_token: is_first.then(|| "token".to_owned().into()),
            connection_lease_expires_at_unix_ms: self.grant.expires_at.as_millisecond(),
            connection_lease_renewal_version: Some(1),
            ..Welcome::default()
        };
        edit(&mut welcome);
        self.send(ToRunner::Welcome(Box::new(welcome)));
    }

    fn connect(&mut self, edit: impl FnOnce(&mut Welcome)) -> Hello {
        self.dial();
        let hello = self.prove().unwrap();
        self.welcome(edit);
        hello
    }

    fn send(&mut self, message: ToRunner) {
        let (channel, codec) = self.wire.as_mut().unwrap();
        let frame = channel.sealer.seal(codec.encode_to_runner(&message)).unwrap();
        self.runner.handle_frame(&frame, self.now);
    }

    fn ack(&mut self, acked_source_seq: u64) {
        self.send(ToRunner::Ack(Ack { acked_source_seq }));
    }

    fn receive(&mut self) -> Option<FromRunner> {
        let frame = self.text()?;
        let (channel, codec) = self.wire.as_mut().unwrap();
        Some(codec.decode_from_runner(&channel.opener.open(&frame).unwrap()).unwrap())
    }

    fn result(&mut self) -> CommandResult {
        let Some(FromRunner::CommandResult(result)) = self.receive() else { panic!("no result") };
        result
    }

    /// Everything that is waiting, with each event as its number.
    fn sent(&mut self) -> String {
        let names = std::iter::from_fn(|| self.receive()).map(|message| match message {
            FromRunner::Event(event) => event.source_seq.to_string(),
            FromRunner::CommandResult(_) => "result".into(),
            FromRunner::Pong(_) => "pong".into(),
            FromRunner::LeaseRenew(_) => "renew".into(),
            FromRunner::WarmTransitionActivated(_) => "activated".into(),
        });
        names.collect::<Vec<_>>().join(" ")
    }

    fn emit(&mut self, count: usize) {
        (0..count).for_each(|_| self.runner.emit(delta(), self.now));
    }

    fn next_command(&mut self) -> Option<Command> {
        self.commit();
        self.runner.poll_command()
    }

    fn finish(&mut self, command: Command, events: usize) {
        let outcome = Outcome::Completed(json!({ "seq": command.controller_seq }));
        self.runner.finish_command(command, outcome, vec![delta(); events], self.now);
    }

    fn execute(&mut self, command: Command, events: usize) {
        self.send(ToRunner::Command(command));
        let command = self.next_command().unwrap();
        self.finish(command, events);
    }

    fn hangup(&mut self) -> Option<Hangup> {
        self.commit();
        let Some(SocketAction::Close(why)) = self.action.take() else { return None };
        Some(why)
    }

    fn exit(&mut self) -> Option<Result<(), Fatal>> {
        self.commit();
        self.runner.poll_exit()
    }
}
