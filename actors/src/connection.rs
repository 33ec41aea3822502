//! One Runner's socket: the handshake, finding the run's owner, and then framing and encryption.

mod dial;
mod lobby;
mod socket;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use actix_http::ws::Codec as WebSocketCodec;
use actix_ws::{Message, MessageStream, Session};
use bytes::Bytes;
use holdover_protocol::channel::Channel;
use holdover_protocol::codec::{Binding, Codec};
use holdover_protocol::credential::nonce;
use holdover_protocol::handshake::{Challenged, CredentialKind, Grant, Hello};
use holdover_protocol::message::{FromRunner, ToRunner, Welcome};
use holdover_protocol::{Identity, ProtocolError};
use holdover_storage::{Head, RunId, ServerId, StorageError};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

pub(crate) use self::dial::{Ingress, keep_dialling};
pub(crate) use self::lobby::Lobby;
use self::socket::Socket;
use crate::backoff::Backoff;
use crate::boot::{Boot, RunHandle};
use crate::registry::Event;
use crate::run::machine::{Input, LinkId};
use crate::run::state::HelloAnswer;
use crate::run::{AnswerHello, Attach, ForMachine, Frames, now, open_state};

/// For each step of the handshake. A Runner allows 2 s, and dials again if the socket is closed.
const STEP: Duration = Duration::from_millis(1800);
const WELCOME_TIMEOUT: Duration = Duration::from_secs(20);
/// A machine can vanish without closing its sockets. The pings also keep a proxy's idle timeout off
/// a quiet Runner.
const PING_AFTER: Duration = Duration::from_secs(25);
const MAX_UNANSWERED_PINGS: u32 = 2;
/// Frames go to the run in batches. While one is full, the socket is not read.
const FRAMES_PER_BATCH: usize = 256;
const BYTES_PER_BATCH: usize = 1024 * 1024;
/// A Runner's ping waits behind its backlog of frames. Pongs are sent unasked while that is read,
/// or the Runner would take the server for dead.
const BYTES_PER_PONG: usize = 512 * 1024;
/// Above the most commands that a run can have without results.
const OUTBOUND_MESSAGES: usize = 512;

#[derive(Debug, thiserror::Error)]
enum Ended {
    #[error("the socket closed")]
    Closed,
    #[error("a step took too long")]
    Late,
    #[error(transparent)]
    Refused(#[from] ProtocolError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// A place for one socket that has not proved itself yet.
pub struct Greeter {
    pub(crate) boot: Arc<Boot>,
    pub(crate) permit: OwnedSemaphorePermit,
}

impl Greeter {
    /// Serves a Runner that has dialled for `run`, until the socket closes. An imported Runner's
    /// URL may name none.
    pub fn serve(
        self,
        run: Option<RunId>,
        session: Session,
        stream: MessageStream,
    ) -> impl Future<Output = ()> {
        self.attend(run, Socket::hosted(session, stream))
    }

    /// The same, on a socket that has been taken from the HTTP server and upgraded.
    pub fn serve_own<S: AsyncRead + AsyncWrite + Unpin + 'static>(
        self,
        run: Option<RunId>,
        upgraded: S,
    ) -> impl Future<Output = ()> + use<S> {
        self.attend(run, Socket::own(upgraded, WebSocketCodec::new()))
    }

    async fn attend(self, run: Option<RunId>, mut socket: Socket) {
        // Boxed, so that the task does not keep the handshake's memory for the connection's life.
        let greeted = Box::pin(socket.greet(&self.boot, run)).await;
        drop(self.permit);
        match greeted {
            Ok(connection) => connection.serve(socket).await,
            Err(reason) => tracing::debug!(?run, %reason, "a Runner was not let in"),
        }
    }
}

struct Connection {
    link: LinkId,
    run: actix::Addr<crate::run::RunActor>,
    identity: Identity,
    channel: Channel,
    outbound: mpsc::Receiver<Box<ToRunner>>,
    /// Opened, and not yet with the run.
    frames: Vec<FromRunner>,
}

async fn step<T>(work: impl Future<Output = Result<T, Ended>>) -> Result<T, Ended> {
    timeout(STEP, work).await.unwrap_or(Err(Ended::Late))
}

impl Socket {
    async fn greet(
        &mut self,
        boot: &Arc<Boot>,
        run: Option<RunId>,
    ) -> Result<Box<Connection>, Ended> {
        static LINKS: AtomicU64 = AtomicU64::new(0);
        let link = LinkId(LINKS.fetch_add(1, Ordering::Relaxed));
        let hello = Hello::decode(&step(self.next_text()).await?)?;
        let (run, owner, grant) = step(find_grant(boot, run, &hello)).await?;
        let (challenged, challenge) = Challenged::new(&hello, &grant, nonce());
        self.send(Message::Text(challenge.into())).await?;
        let channel = challenged.verify(&step(self.next_text()).await?)?;

        // Only a Runner that has proved itself can take a run from a live owner.
        let run = step(acquire(boot, run, owner)).await?.address;
        let (sender, outbound) = mpsc::channel(OUTBOUND_MESSAGES);
        let identity = hello.claims.identity.clone();
        run.do_send(Attach { link, hello: Box::new(hello), grant, outbound: sender });
        Ok(Box::new(Connection { link, run, identity, channel, outbound, frames: Vec::new() }))
    }
}

/// Finds the run that has this Runner, that run's owner, and the credential to challenge.
async fn find_grant(
    boot: &Arc<Boot>,
    dialled: Option<RunId>,
    hello: &Hello,
) -> Result<(RunId, Option<ServerId>, Grant), Ended> {
    let mut backoff = Backoff::millis(2, 100);
    loop {
        let (run, owner, answer) = match dialled.and_then(|run| Some((run, boot.handle(run)?))) {
            Some((run, here)) => {
                let asked = here.address.send(AnswerHello(hello.clone())).await;
                (run, Some(boot.id), asked.unwrap_or(HelloAnswer::NotYet))
            }
            None => {
                let head = peek(boot, dialled, hello).await?;
                let head = head.ok_or(ProtocolError::Credential)?;
                let state = open_state(&head).map_err(StorageError::from)?;
                (head.run, head.owner, state.core.answer_hello(hello, now()))
            }
        };
        match answer {
            HelloAnswer::Challenge(grant) => {
                // A cut after the challenge ends Paperclip's Runner if it has only a ticket.
                if grant.kind() == CredentialKind::Bootstrap {
                    acquire(boot, run, owner).await?;
                }
                return Ok((run, owner, grant));
            }
            HelloAnswer::Refused(error) => return Err(error.into()),
            HelloAnswer::NotYet => backoff.wait().await,
        }
    }
}

/// An imported Runner knows its run only by the id that its earlier controller gave it.
async fn peek(
    boot: &Arc<Boot>,
    dialled: Option<RunId>,
    hello: &Hello,
) -> Result<Option<Arc<Head>>, Ended> {
    if let Some(run) = dialled
        && let Some(head) = boot.arrivals.peeks.ask(run).await?
    {
        return Ok(Some(head));
    }
    let imported = {
        let _alone = boot.arrivals.import_lookup.lock().await;
        boot.node.store.imported(&hello.claims.identity.run_id).await?
    };
    match imported {
        Some((run, _)) => Ok(boot.arrivals.peeks.ask(run).await?),
        None => Ok(None),
    }
}

/// Ownership follows the socket: a live owner is asked to let go, and a dead one is marked so.
async fn acquire(
    boot: &Arc<Boot>,
    run: RunId,
    owner: Option<ServerId>,
) -> Result<RunHandle, Ended> {
    let mut backoff = Backoff::millis(2, 100);
    let mut peer_gone = boot.peer_gone.subscribe();
    for tries in 0.. {
        if let Some(handle) = boot.handle(run) {
            return Ok(handle);
        }
        boot.arrivals.claims.ask(run).await?;
        if let Some(handle) = boot.handle(run) {
            return Ok(handle);
        }
        // Again now and then: the run may have changed hands since it was looked up.
        if tries % 4 == 0 {
            let peer = owner.filter(|owner| *owner != boot.id);
            boot.registry.do_send(peer.map_or(Event::Reconcile, Event::Suspect));
            boot.arrivals.releases.ask(run).await?;
        }
        let _ = timeout(backoff.pause(), peer_gone.changed()).await;
    }
    Err(Ended::Late)
}

impl Connection {
    async fn serve(mut self: Box<Self>, mut socket: Socket) {
        let first = timeout(WELCOME_TIMEOUT, self.outbound.recv()).await;
        let Err(ended) = match first.ok().flatten().map(|first| *first) {
            Some(ToRunner::Welcome(welcome)) => {
                self.channel.sealer.keep_to(welcome.limits());
                socket = socket.taking(welcome.limits().frame_bytes);
                self.relay(&mut socket, welcome).await
            }
            _ => Err(Ended::Closed),
        };
        // What came before a bad frame or a close still counts.
        if !self.frames.is_empty() {
            self.pass_on(None);
        }
        let refusal = match ended {
            Ended::Refused(error) => {
                tracing::warn!(run = self.identity.run_id, %error, "refused a frame");
                Some(error)
            }
            _ => None,
        };
        self.run.do_send(ForMachine(Input::Detached { link: self.link, refusal }));
        socket.close().await;
    }

    async fn relay(
        &mut self,
        socket: &mut Socket,
        welcome: Box<Welcome>,
    ) -> Result<Infallible, Ended> {
        let binding = Binding {
            connection_id: format!("connection-{}", &nonce()[..16]),
            connection_lease_id: welcome.connection_lease_id.clone(),
        };
        let codec = Codec::new(self.identity.clone(), binding);
        self.send(socket, &codec, &ToRunner::Welcome(welcome)).await?;

        // Frames are opened while the run is busy with the last batch, as they would take several
        // times the room if they waited in the socket's buffers.
        let turn = Arc::new(Semaphore::new(1));
        let (mut bytes, mut since_pong) = (0, 0);
        let mut ticks = interval_at(Instant::now() + PING_AFTER, PING_AFTER);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut unanswered_pings = 0;
        loop {
            let has_room = self.frames.len() < FRAMES_PER_BATCH && bytes < BYTES_PER_BATCH;
            tokio::select! {
                biased;
                message = self.outbound.recv() => {
                    self.send(socket, &codec, &*message.ok_or(Ended::Closed)?).await?;
                }
                message = socket.next(), if has_room => {
                    unanswered_pings = 0;
                    bytes += self.open(socket, &codec, message?).await?;
                }
                permit = turn.clone().acquire_owned(), if !self.frames.is_empty() => {
                    self.pass_on(permit.ok());
                    since_pong += std::mem::take(&mut bytes);
                    if since_pong >= BYTES_PER_PONG {
                        since_pong = 0;
                        socket.send(Message::Pong(Bytes::new())).await?;
                    }
                }
                _ = ticks.tick(), if has_room => {
                    unanswered_pings += 1;
                    if unanswered_pings > MAX_UNANSWERED_PINGS {
                        return Err(Ended::Late);
                    }
                    socket.send(Message::Ping(Bytes::new())).await?;
                }
            }
        }
    }

    fn pass_on(&mut self, permit: Option<OwnedSemaphorePermit>) {
        let frames = std::mem::take(&mut self.frames);
        self.run.do_send(Frames { link: self.link, frames, permit });
    }

    async fn send(
        &mut self,
        socket: &mut Socket,
        codec: &Codec,
        message: &ToRunner,
    ) -> Result<(), Ended> {
        let frame = self.channel.sealer.seal(codec.encode_to_runner(message))?;
        socket.send(Message::Text(frame.into())).await
    }

    /// Gives the length of the frame, if it was one for the run.
    async fn open(
        &mut self,
        socket: &mut Socket,
        codec: &Codec,
        message: Message,
    ) -> Result<usize, Ended> {
        match message {
            Message::Text(frame) => {
                self.frames.push(codec.decode_from_runner(&self.channel.opener.open(&frame)?)?);
                Ok(frame.len())
            }
            Message::Ping(bytes) => socket.send(Message::Pong(bytes)).await.map(|()| 0),
            _ => Ok(0),
        }
    }
}
