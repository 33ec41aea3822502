//! The test itself in a Runner's place, so that it can send what no Runner would.

use std::ffi::OsStr;
use std::fmt::Display;

use futures::{SinkExt, StreamExt};
use holdover_protocol::channel::Channel;
use holdover_protocol::codec::Codec;
use holdover_protocol::credential::{Credential, nonce};
use holdover_protocol::event::Event;
use holdover_protocol::handshake::{Claims, CredentialKind, Hello, Resume, respond};
use holdover_protocol::message::{FromRunner, Pong, ToRunner};
use holdover_protocol::{CONNECT_PATH, Identity, TICKET_VARIABLE, VERSION};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;

use super::*;

/// The type of the events that a double sends. The server only logs them.
const NOTE: &str = "test.note";

/// Starts a server whose Runners dial an address of the world's on which nothing listens, so their
/// tickets stay unspent.
pub async fn launcher(world: &World) -> Server {
    world.configure("start_timeout = '6m'");
    let nowhere = format!("http://{}", world.address());
    let server = world.spawn(|serve| _ = serve.env("HOLDOVER_PUBLIC_URL", nowhere));
    server.ready().await;
    server
}

pub struct Socket(pub WebSocketStream<TcpStream>);

impl Socket {
    /// `None` if the server takes no socket now.
    pub async fn open(server: &Server, run: impl Display) -> Option<Self> {
        let url = format!("ws://{}{CONNECT_PATH}/{run}", server.address);
        let stream = TcpStream::connect(server.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        tokio_tungstenite::client_async(url, stream).await.ok().map(|(socket, _)| Self(socket))
    }

    /// A socket that has been closed shows at the next read.
    pub async fn send(&mut self, text: &str) {
        let _ = self.0.send(Message::text(text)).await;
    }

    /// `None` once the server has closed it.
    pub async fn next(&mut self) -> Option<String> {
        loop {
            match tokio::time::timeout(PATIENCE, self.0.next()).await.expect("it stays open") {
                Some(Ok(Message::Text(text))) => return Some(text.as_str().into()),
                Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
                _ => return None,
            }
        }
    }

    pub async fn closed(&mut self) {
        while self.next().await.is_some() {}
    }
}

#[derive(Clone)]
pub struct Double {
    pub run: Run,
    pub hello: Hello,
    /// The ticket's until a welcome, and then the lease's.
    pub credential: Credential,
    /// The last event that was acknowledged.
    pub delivered: u64,
}

/// A connection that has been welcomed.
pub struct Line {
    pub socket: Socket,
    pub channel: Channel,
    pub codec: Codec,
    /// The hello and the proof, as they were sent.
    pub handshake: [String; 2],
}

impl Double {
    /// Starts a run at a [`launcher`], and takes what its Runner was given.
    pub async fn start(world: &World, launcher: &Server) -> Self {
        let run = launcher.start("hang").await;
        let runner = eventually("a Runner", async || {
            world.runners().into_iter().find(|it| it.flag("--run-id") == Some(run.to_string()))
        })
        .await;
        let flag = |name| runner.flag(name).unwrap();
        let ticket = runner.environment()[OsStr::new(TICKET_VARIABLE)].to_str().unwrap().to_owned();
        let credential = Credential::of(&ticket.into());
        let identity = Identity {
            runner_instance_id: flag("--runner-id"),
            environment_lease_id: flag("--environment-lease-id"),
            run_id: flag("--run-id"),
            normalized_session_id: flag("--session-id"),
            turn_id: flag("--turn-id"),
            item_id: flag("--item-id"),
        };
        let claims = Claims {
            identity,
            credential_id: credential.id.clone(),
            credential_kind: CredentialKind::Bootstrap,
            client_nonce: nonce(),
            runner_version: flag("--runner-version"),
            runner_digest: flag("--runner-digest"),
            warm_transition_version: None,
            warm_transition_id: None,
        };
        let resume = Resume::default();
        let hello = Hello { claims, protocol_min: VERSION, protocol_max: VERSION, resume };
        Self { run, hello, credential, delivered: 0 }
    }

    /// Says hello, and gives the challenge if there is one.
    pub async fn greet(&self, server: &Server) -> Option<(Socket, String)> {
        let mut socket = Socket::open(server, &self.run).await?;
        socket.send(&self.hello.encode()).await;
        socket.next().await.map(|challenge| (socket, challenge))
    }

    /// Dials until it is welcomed, as a Runner does, and delivers one event.
    pub async fn connect(&mut self, server: &Server) -> Line {
        let mut line = eventually("a welcome", async || self.try_connect(server).await).await;
        self.deliver(&mut line, "sound").await;
        line
    }

    pub async fn try_connect(&mut self, server: &Server) -> Option<Line> {
        let (mut socket, challenge) = self.greet(server).await?;
        let proven = respond(&self.hello, &self.credential, &challenge).unwrap();
        let (mut channel, handshake) = (proven.channel, [self.hello.encode(), proven.response]);
        socket.send(&handshake[1]).await;
        let welcome = channel.opener.open(&socket.next().await?).unwrap();
        let claims = &mut self.hello.claims;
        let (codec, welcome) = Codec::welcomed(claims.identity.clone(), &welcome).unwrap();
        if let Some(token) = &welcome.connection_lease_token {
            self.credential = Credential::of(token);
            claims.credential_id = self.credential.id.clone();
            claims.credential_kind = CredentialKind::Lease;
        }
        Some(Line { socket, channel, codec, handshake })
    }

    /// Sends the next event and waits for its ACK. Gives the frame that it went in.
    pub async fn deliver(&mut self, line: &mut Line, note: &str) -> String {
        self.delivered += 1;
        let frame = line.seal(self.delivered, note);
        line.socket.send(&frame).await;
        loop {
            let answer = line.socket.next().await.expect("a sound event was refused");
            match line.codec.decode_to_runner(&line.channel.opener.open(&answer).unwrap()).unwrap()
            {
                ToRunner::Ack(ack) if ack.acked_source_seq == self.delivered => return frame,
                ToRunner::Ping => {
                    let pong = line.codec.encode_from_runner(&FromRunner::Pong(Pong::default()));
                    line.socket.send(&line.channel.sealer.seal(pong).unwrap()).await;
                }
                _ => {}
            }
        }
    }

    /// What the run's log has of its events.
    pub async fn notes(&self, api: &Api) -> Vec<String> {
        let stream = api.get(&format!("/v1/runs/{}/events?follow=false", self.run)).await;
        let stream = text(&stream.expect(200));
        let events = stream.lines().filter_map(|line| line.strip_prefix("data: "));
        let events = events.map(|data| data.parse::<Value>().unwrap());
        events.filter(|it| it["event_type"] == NOTE).map(|it| text(&it["payload"])).collect()
    }
}

impl Line {
    /// The connection's next frame.
    pub fn seal(&mut self, source_seq: u64, note: &str) -> String {
        self.channel.sealer.seal(self.codec.encode_event(&event(source_seq, note))).unwrap()
    }
}

pub fn event(source_seq: u64, note: &str) -> Event {
    let payload = serde_json::value::to_raw_value(note).unwrap();
    Event { source_seq, event_type: NOTE.into(), priority: 0, emitted_at: String::new(), payload }
}
