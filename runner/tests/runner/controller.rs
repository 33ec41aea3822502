//! A controller that does only what a test tells it to.

use std::collections::VecDeque;
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use holdover_protocol::catalog::{BLOCK_TOOL, Catalog, FINISH_TOOL, Operation};
use holdover_protocol::channel::Channel;
use holdover_protocol::codec::{Binding, Codec};
use holdover_protocol::command::{Command, CommandResult, CommandType};
use holdover_protocol::credential::{Credential, Token, nonce};
use holdover_protocol::event::{Body, Event, ToolCall};
use holdover_protocol::handshake::{Challenged, Grant, Hello};
use holdover_protocol::message::{Ack, FromRunner, Pong, ToRunner, Welcome};
use holdover_protocol::warm::Receipt;
use holdover_protocol::{CONNECT_PATH, Identity, Limits, VERSION};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use crate::sandbox::{PATIENCE, eventually};

pub fn identity(run: u32) -> Identity {
    Identity {
        runner_instance_id: "runner-1".into(),
        environment_lease_id: "envlease-1".into(),
        run_id: format!("run-{run}"),
        normalized_session_id: "session-1".into(),
        turn_id: format!("turn-{run}"),
        item_id: format!("item-{run}"),
    }
}

pub struct Controller {
    pub listener: TcpListener,
    pub scheme: &'static str,
    pub identity: Identity,
    pub grant: Grant,
    /// Stated in each welcome.
    pub receipt: Option<Receipt>,
}

impl Controller {
    pub fn new() -> Self {
        let grant = grant(&Token::generate(), None);
        Self { listener: listen(), scheme: "ws", identity: identity(1), grant, receipt: None }
    }

    pub fn url(&self, run: &Identity) -> String {
        let address = self.listener.local_addr().unwrap();
        format!("{}://{address}{CONNECT_PATH}/{}", self.scheme, run.run_id)
    }

    pub fn issue_ticket(&mut self) -> Token {
        let ticket = Token::generate();
        self.grant = grant(&ticket, None);
        ticket
    }

    /// Skips attempts that the Runner has abandoned.
    pub fn accept(&mut self) -> Link {
        let mut link = eventually("a handshake", || self.prove());
        let token = self.grant.lease_id.is_none().then(Token::generate);
        if let Some(token) = &token {
            self.grant = grant(token, Some("lease-1".into()));
        }
        link.send(ToRunner::Welcome(Box::new(Welcome {
            selected_version: VERSION,
            connection_lease_id: "lease-1".into(),
            connection_lease_token: token,
            connection_lease_expires_at_unix_ms: self.grant.expires_at.as_millisecond(),
            warm_transition: self.receipt.clone(),
            warm_transition_phase: self.receipt.as_ref().map(|_| "activated".into()),
            ..Welcome::default()
        })));
        link
    }

    /// Closes `old` and accepts the redial, going on with the same command numbers.
    pub fn reconnect(&mut self, old: Link) -> Link {
        let commands = old.commands.clone();
        drop(old);
        Link { commands, ..self.accept() }
    }

    /// A handshake up to, but without, the welcome.
    pub fn prove(&mut self) -> Option<Link> {
        let (stream, _) = self.listener.accept().ok()?;
        stream.set_nonblocking(false).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        let mut socket = tungstenite::accept(stream).ok()?;
        let hello = Hello::decode(&read(&mut socket)?).unwrap();
        self.grant.admits(&hello, &self.identity, Timestamp::now()).unwrap();
        let (challenged, challenge) = Challenged::new(&hello, &self.grant, nonce());
        socket.send(Message::text(challenge)).ok()?;
        let channel = challenged.verify(&read(&mut socket)?).unwrap();
        let binding = Binding { connection_id: nonce(), connection_lease_id: "lease-1".into() };
        let codec = Codec::new(self.identity.clone(), binding);
        let (commands, early, last_event) = Default::default();
        Some(Link { socket, channel, codec, hello, commands, early, last_event })
    }
}

pub fn listen() -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}

fn grant(token: &Token, lease_id: Option<String>) -> Grant {
    let expires_at = Timestamp::now() + Duration::from_secs(3600);
    Grant { credential: Credential::of(token), lease_id, expires_at, revocation_epoch: 0 }
}

/// The next text, or `None` at the end. Pings are answered on the way.
fn read(socket: &mut WebSocket<TcpStream>) -> Option<String> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let message = socket.read();
        assert!(Instant::now() < deadline, "the Runner sent nothing");
        if let Message::Text(text) = message.ok()? {
            return Some(text.as_str().to_owned());
        }
    }
}

pub struct Link {
    pub socket: WebSocket<TcpStream>,
    channel: Channel,
    codec: Codec,
    pub hello: Hello,
    /// Every command of this run so far.
    pub commands: Vec<Command>,
    /// Events that came while something else was awaited.
    pub early: VecDeque<Event>,
    pub last_event: u64,
}

impl Link {
    pub fn send(&mut self, message: ToRunner) {
        let frame = self.channel.sealer.seal(self.codec.encode_to_runner(&message)).unwrap();
        self.socket.send(Message::text(frame)).unwrap();
    }

    /// Checks what holds for every event: it is next in line, it parses, and it is not too long.
    pub fn receive(&mut self) -> Option<FromRunner> {
        let json = self.channel.opener.open(&read(&mut self.socket)?).unwrap();
        let message = self.codec.decode_from_runner(&json).unwrap();
        if let FromRunner::Event(event) = &message {
            let last = self.last_event.max(self.hello.resume.acked_source_seq);
            assert_eq!(event.source_seq, last + 1);
            assert!(json.len() <= Limits::PAPERCLIP.payload_bytes);
            event.body().unwrap();
            self.last_event = event.source_seq;
        }
        Some(message)
    }

    /// The next message that is not an event.
    pub fn reply(&mut self) -> FromRunner {
        loop {
            match self.receive().expect("the Runner hung up") {
                FromRunner::Event(event) => self.early.push_back(event),
                other => return other,
            }
        }
    }

    pub fn result(&mut self) -> CommandResult {
        match self.reply() {
            FromRunner::CommandResult(result) => result,
            other => panic!("expected a result, not {other:?}"),
        }
    }

    pub fn ping(&mut self) -> Pong {
        self.send(ToRunner::Ping);
        match self.reply() {
            FromRunner::Pong(pong) => pong,
            other => panic!("expected a pong, not {other:?}"),
        }
    }

    pub fn ack(&mut self) {
        self.send(ToRunner::Ack(Ack { acked_source_seq: self.last_event }));
    }

    pub fn issue(&mut self, kind: CommandType, payload: Value) -> Command {
        let seq = self.commands.len() as u64 + 1;
        let command = Command::new(seq, kind, &payload, Timestamp::now());
        self.commands.push(command.clone());
        self.send(ToRunner::Command(command.clone()));
        command
    }

    pub fn attempt(&mut self, kind: CommandType, payload: Value) -> CommandResult {
        self.issue(kind, payload);
        self.result()
    }

    pub fn execute(&mut self, kind: CommandType, payload: Value) -> Value {
        let result = self.attempt(kind, payload);
        assert_eq!(result.failure(), None);
        result.result
    }

    pub fn prepare(&mut self, provider: Value) {
        let tools = ["lookup", FINISH_TOOL, BLOCK_TOOL];
        let tools = tools.map(|name| Operation::new(name, "", json!({ "type": "object" })));
        let payload = json!({
            "provider": provider,
            "authorizedTools": Catalog::new(tools.into()),
            "completionContract": { "revision": "7", "criterionIds": ["tests", "docs"] },
        });
        self.execute(CommandType::RunPrepare, payload);
    }

    pub fn start_turn(&mut self, script: &str) -> Value {
        self.execute(CommandType::TurnStart, json!({ "text": script }))
    }

    pub fn answer(&mut self, call: &ToolCall, result: Value) -> CommandResult {
        let payload =
            json!({ "callId": call.call_id, "operationId": call.operation_id, "result": result });
        self.attempt(CommandType::ToolResult, payload)
    }

    pub fn event(&mut self) -> Event {
        self.early.pop_front().unwrap_or_else(|| match self.receive() {
            Some(FromRunner::Event(event)) => event,
            other => panic!("expected an event, not {other:?}"),
        })
    }

    /// The events up to and with the next of this type.
    pub fn until(&mut self, event_type: &str) -> Vec<Event> {
        let mut events = vec![self.event()];
        while events.last().unwrap().event_type != event_type {
            events.push(self.event());
        }
        events
    }

    pub fn next_of(&mut self, event_type: &str) -> Body {
        self.until(event_type).pop().unwrap().body().unwrap()
    }

    pub fn tool_call(&mut self) -> ToolCall {
        let Body::ToolCall(call) = self.next_of("semantic_tool.input") else { unreachable!() };
        call
    }

    /// Plays a script that needs no answers.
    pub fn turn(&mut self, script: &str) -> Vec<Event> {
        self.start_turn(script);
        self.until("run.terminal")
    }
}

pub fn text(events: &[Event]) -> String {
    let deltas = events.iter().filter_map(|event| match event.body().unwrap() {
        Body::Delta(delta) => Some(delta.text),
        _ => None,
    });
    deltas.collect()
}

/// The text of `say count`.
pub fn words(count: u32) -> String {
    (0..count).map(|index| format!("w{index} ")).collect()
}

pub fn types(events: &[Event]) -> String {
    events.iter().map(|event| event.event_type.as_str()).collect::<Vec<_>>().join(" ")
}

pub fn payload(event: &Event) -> Value {
    serde_json::from_str(event.payload.get()).unwrap()
}
