//! A relay between Runners and the load balancer that reads their messages, and can keep one back.
//!
//! It takes each ticket from its Runner's environment and each lease token from a welcome, and so
//! derives the keys that the two ends do. It alters nothing.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use holdover_protocol::TICKET_VARIABLE;
use holdover_protocol::channel::Opener;
use holdover_protocol::credential::Credential;
use holdover_protocol::handshake::{Challenged, Grant, Hello, respond};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
use tokio_tungstenite::tungstenite::{self, Message as Frame};
use tokio_util::sync::CancellationToken;

use super::process::Process;
use super::{BACKSTAGE, Server, World, until};

pub struct Wiretap {
    address: SocketAddr,
    shared: Arc<Shared>,
    accepting: JoinHandle<()>,
}

/// A message that was passed on.
#[derive(Debug, Clone)]
pub struct Message {
    /// Its kind, and then its command's or event's type, as in `command_result run.attach`.
    pub name: String,
    /// The run that its connection was opened for.
    pub run: String,
    pub payload: Value,
}

struct Shared {
    balancer: SocketAddr,
    tmpdir: PathBuf,
    holding: watch::Sender<bool>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    credentials: HashMap<String, Credential>,
    trap: VecDeque<String>,
    passed: Vec<Message>,
    /// Ends the connections that are open now.
    cut: CancellationToken,
}

/// What is known of one connection.
#[derive(Default)]
struct Line {
    hello: Option<Hello>,
    /// For what comes from the server, and from the Runner.
    openers: Option<[Opener; 2]>,
}

impl Wiretap {
    pub fn new(world: &World) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let shared = Arc::new(Shared {
            balancer: world.balancer.address,
            tmpdir: world.directory("tmp"),
            holding: watch::Sender::default(),
            state: Mutex::default(),
        });
        let address = listener.local_addr().unwrap();
        Self { address, accepting: BACKSTAGE.spawn(shared.clone().accept(listener)), shared }
    }

    /// Starts a server whose Runners dial through this.
    pub async fn serve(&self, world: &World) -> Server {
        let url = format!("http://{}", self.address);
        world.serve_with(|command| _ = command.env("HOLDOVER_PUBLIC_URL", url)).await
    }

    /// Waits for messages of these names to come in this order, and keeps back the last of them
    /// along with all that follows. Names are separated by `, `.
    pub fn hold_at(&self, names: &str) {
        self.shared.state.lock().trap = names.split(", ").map(String::from).collect();
    }

    pub async fn held(&self) {
        let what = format!("the messages {:?}", self.shared.state.lock().trap);
        until(&what, async || *self.shared.holding.borrow()).await;
    }

    /// Delivers what was kept back.
    pub fn resume(&self) {
        self.shared.holding.send_replace(false);
    }

    /// Loses what was kept back, and closes every connection.
    pub fn cut(&self) {
        std::mem::take(&mut self.shared.state.lock().cut).cancel();
        self.resume();
    }

    /// The messages since the last call.
    pub fn take(&self) -> Vec<Message> {
        std::mem::take(&mut self.shared.state.lock().passed)
    }
}

impl Drop for Wiretap {
    fn drop(&mut self) {
        self.accepting.abort();
        self.cut();
        if std::thread::panicking() {
            let passed = self.take();
            eprintln!("--- the wire");
            for Message { name, run, payload } in &passed[passed.len().saturating_sub(100)..] {
                eprintln!("{run} {name} {:.300}", payload["result"].to_string());
            }
        }
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: std::net::TcpListener) {
        let listener = TcpListener::from_std(listener).unwrap();
        loop {
            let (runner, _) = listener.accept().await.unwrap();
            let (shared, cut) = (self.clone(), self.state.lock().cut.clone());
            tokio::spawn(async move {
                // A cut comes first, so that what was kept back is lost.
                tokio::select! {
                    biased;
                    () = cut.cancelled() => {}
                    _ = shared.relay(runner, &cut) => {}
                }
            });
        }
    }

    #[allow(clippy::result_large_err)] // The library chooses the callback's error.
    async fn relay(&self, runner: TcpStream, cut: &CancellationToken) -> tungstenite::Result<()> {
        let server = TcpStream::connect(self.balancer).await?;
        runner.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let mut url = format!("ws://{}", self.balancer);
        let note_path = |request: &Request, response: Response| {
            url += request.uri().path();
            Ok(response)
        };
        let mut runner = tokio_tungstenite::accept_hdr_async(runner, note_path).await?;
        let (mut server, _) = tokio_tungstenite::client_async(url, server).await?;

        let mut line = Line::default();
        loop {
            let (frame, from_runner) = tokio::select! {
                frame = runner.next() => (frame, true),
                frame = server.next() => (frame, false),
            };
            let text = match frame {
                Some(Ok(Frame::Text(text))) => text,
                Some(Ok(Frame::Ping(_) | Frame::Pong(_))) => continue,
                _ => return Ok(()),
            };
            let message = self.read(&mut line, &text, from_runner);
            self.spring_trap(&message.name);
            self.holding.subscribe().wait_for(|holding| !holding).await.unwrap();
            if cut.is_cancelled() {
                return Ok(());
            }
            self.state.lock().passed.push(message);
            if from_runner { &mut server } else { &mut runner }.send(Frame::Text(text)).await?;
        }
    }

    fn spring_trap(&self, name: &str) {
        let trap = &mut self.state.lock().trap;
        if trap.pop_front_if(|next| next == name).is_some() && trap.is_empty() {
            self.holding.send_replace(true);
        }
    }

    fn read(&self, line: &mut Line, text: &str, from_runner: bool) -> Message {
        let mut message: Value = serde_json::from_str(text).unwrap();
        match message["kind"].as_str() {
            Some("auth_hello") => line.hello = Some(Hello::decode(text).unwrap()),
            Some("auth_challenge") => {
                line.openers = Some(self.openers(line.hello.as_ref().unwrap(), text));
            }
            Some(_) => {}
            None => {
                let opener = &mut line.openers.as_mut().unwrap()[usize::from(from_runner)];
                message = serde_json::from_str(&opener.open(text).unwrap()).unwrap();
            }
        }
        let payload = message["payload"].take();
        payload["connectionLeaseToken"].as_str().inspect(|token| self.learn(token));
        let words =
            [&message["kind"], &payload["type"], &payload["commandType"], &payload["eventType"]];
        Message {
            name: Vec::from_iter(words.into_iter().filter_map(Value::as_str)).join(" "),
            run: line.hello.as_ref().unwrap().claims.identity.run_id.clone(),
            payload,
        }
    }

    /// Plays both ends of the handshake again.
    fn openers(&self, hello: &Hello, challenge: &str) -> [Opener; 2] {
        let credential = self.credential(&hello.claims.credential_id);
        let runner = respond(hello, &credential, challenge).unwrap();
        let terms = runner.challenge;
        let grant = Grant {
            credential,
            lease_id: terms.credential_lease_id,
            expires_at: Timestamp::from_millisecond(terms.credential_expires_at_unix_ms).unwrap(),
            revocation_epoch: terms.revocation_epoch,
        };
        let (server, _) = Challenged::new(hello, &grant, terms.server_nonce);
        [runner.channel.opener, server.verify(&runner.response).unwrap().opener]
    }

    fn credential(&self, id: &str) -> Credential {
        if !self.state.lock().credentials.contains_key(id) {
            for process in Process::all_with_tmpdir(&self.tmpdir) {
                if let Some(ticket) = process.environment().get(OsStr::new(TICKET_VARIABLE)) {
                    self.learn(ticket.to_str().unwrap());
                }
            }
        }
        self.state.lock().credentials[id].clone()
    }

    fn learn(&self, token: &str) {
        let credential = Credential::of(&token.to_owned().into());
        self.state.lock().credentials.insert(credential.id.clone(), credential);
    }
}
