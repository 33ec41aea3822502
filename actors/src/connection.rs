//! One Runner's socket: the handshake, finding the run's owner, and then framing and encryption.

use std::io::ErrorKind::InvalidData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use actix_ws::{AggregatedMessage, AggregatedMessageStream, MessageStream, Session};
use futures::StreamExt;
use holdover_protocol::channel::Channel;
use holdover_protocol::credential::nonce;
use holdover_protocol::handshake::{Challenged, CredentialKind, Grant, Hello};
use holdover_protocol::message::{Binding, Codec, FromRunner, ToRunner};
use holdover_protocol::{MAX_FRAME_BYTES, ProtocolError};
use holdover_storage::{Head, RunId, ServerId, StorageError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

use crate::backoff::Backoff;
use crate::boot::{Boot, RunHandle};
use crate::registry::Event;
use crate::run::machine::{Input, LinkId};
use crate::run::state::Admission;
use crate::run::{Admit, Attach, Feeding, Frames, now, open_state};

/// A Runner gives each step 2 s, and retries when it is closed on.
const STEP: Duration = Duration::from_millis(1800);
const WRITE_TIMEOUT: Duration = Duration::from_secs(20);
/// A machine can vanish without closing its sockets. The pings also keep a proxy's idle timeout off
/// a quiet Runner.
const PING_AFTER: Duration = Duration::from_secs(25);
const MAX_SILENT_TICKS: u32 = 2;
const FRAMES_PER_LOT: usize = 256;
/// A Runner's ping waits behind its backlog, so whoever works through one must speak up unasked.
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
    pub async fn serve(self, run: Option<RunId>, session: Session, stream: MessageStream) {
        static LINKS: AtomicU64 = AtomicU64::new(0);
        let link = LinkId(LINKS.fetch_add(1, Ordering::Relaxed));
        let stream = stream.max_frame_size(MAX_FRAME_BYTES).aggregate_continuations();
        let stream = stream.max_continuation_size(MAX_FRAME_BYTES);
        let mut socket = Socket { session, stream };

        // Boxed, so that its room is given back.
        let greeted = Box::pin(socket.greet(&self.boot, run, link)).await;
        drop(self.permit);
        match greeted {
            Ok(connection) => connection.serve(&mut socket).await,
            Err(reason) => tracing::debug!(?run, %reason, "a Runner was not let in"),
        }
        let _ = timeout(STEP, socket.session.close(None)).await;
    }
}

struct Socket {
    session: Session,
    stream: AggregatedMessageStream,
}

struct Connection {
    link: LinkId,
    run: actix::Addr<crate::run::RunActor>,
    hello: Hello,
    channel: Channel,
    outbound: mpsc::Receiver<Box<ToRunner>>,
    /// Opened, and not yet with the run.
    frames: Vec<FromRunner>,
}

async fn step<T>(work: impl Future<Output = Result<T, Ended>>) -> Result<T, Ended> {
    timeout(STEP, work).await.unwrap_or(Err(Ended::Late))
}

async fn write(sending: impl Future<Output = Result<(), actix_ws::Closed>>) -> Result<(), Ended> {
    timeout(WRITE_TIMEOUT, sending).await.map_err(|_| Ended::Late)?.map_err(|_| Ended::Closed)
}

impl Socket {
    async fn greet(
        &mut self,
        boot: &Arc<Boot>,
        run: Option<RunId>,
        link: LinkId,
    ) -> Result<Connection, Ended> {
        let hello = Hello::decode(&step(self.read()).await?)?;
        let (run, owner, grant) = step(find_grant(boot, run, &hello)).await?;
        let (challenged, challenge) = Challenged::new(&hello, &grant, nonce());
        write(self.session.text(challenge)).await?;
        let channel = challenged.verify(&step(self.read()).await?)?;

        // Only a Runner that has proved itself can take a run from a live owner.
        let run = step(acquire(boot, run, owner)).await?.address;
        let (sender, outbound) = mpsc::channel(OUTBOUND_MESSAGES);
        run.do_send(Attach { link, hello: Box::new(hello.clone()), grant, outbound: sender });
        Ok(Connection { link, run, hello, channel, outbound, frames: Vec::new() })
    }

    async fn read(&mut self) -> Result<String, Ended> {
        loop {
            match self.stream.next().await {
                Some(Ok(AggregatedMessage::Text(text))) => return Ok(text.into()),
                Some(Ok(AggregatedMessage::Ping(_) | AggregatedMessage::Pong(_))) => {}
                _ => return Err(Ended::Closed),
            }
        }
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
        let (run, owner, admission) = match dialled.and_then(|run| Some((run, boot.handle(run)?))) {
            Some((run, here)) => {
                let asked = here.address.send(Admit(hello.clone())).await;
                (run, Some(boot.id), asked.unwrap_or(Admission::NotYet))
            }
            None => {
                let head = peek(boot, dialled, hello).await?;
                let head = head.ok_or(ProtocolError::Credential)?;
                let state = open_state(&head).map_err(StorageError::from)?;
                (head.run, head.owner, state.core.admit(hello, now()))
            }
        };
        match admission {
            Admission::Challenge(grant) => {
                // A cut after the challenge ends Paperclip's Runner if it has only a ticket.
                if grant.kind() == CredentialKind::Bootstrap {
                    acquire(boot, run, owner).await?;
                }
                return Ok((run, owner, grant));
            }
            Admission::Refused(error) => return Err(error.into()),
            Admission::NotYet => backoff.wait().await,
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
    match boot.node.store.imported(&hello.claims.identity.run_id).await? {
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
    async fn serve(mut self, socket: &mut Socket) {
        let Err(ended) = self.relay(socket).await;
        // What came before a bad frame or a close still counts.
        if !self.frames.is_empty() {
            self.pass_on(None);
        }
        let refusal = match ended {
            Ended::Refused(error) => {
                tracing::warn!(run = self.hello.claims.identity.run_id, %error, "refused a frame");
                Some(error)
            }
            _ => None,
        };
        self.run.do_send(Feeding(Input::Detached { link: self.link, refusal }));
    }

    async fn relay(&mut self, socket: &mut Socket) -> Result<std::convert::Infallible, Ended> {
        let first = timeout(WRITE_TIMEOUT, self.outbound.recv()).await.map_err(|_| Ended::Late)?;
        let Some(ToRunner::Welcome(welcome)) = first.map(|first| *first) else {
            return Err(Ended::Closed);
        };
        let binding = Binding {
            connection_id: format!("connection-{}", &nonce()[..16]),
            connection_lease_id: welcome.connection_lease_id.clone(),
        };
        let codec = Codec::new(self.hello.claims.identity.clone(), binding);
        let Socket { session, stream } = socket;
        self.send(session, &codec, &ToRunner::Welcome(welcome)).await?;

        // Frames are opened while the run is busy with the last lot, up to a limit, since they
        // take several times the room in the socket's buffers.
        let turn = Arc::new(Semaphore::new(1));
        let (mut bytes, mut since_pong) = (0, 0);
        let mut ticks = interval_at(Instant::now() + PING_AFTER, PING_AFTER);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut silent_ticks = 0;
        loop {
            let has_room = self.frames.len() < FRAMES_PER_LOT && bytes < MAX_FRAME_BYTES;
            tokio::select! {
                biased;
                message = self.outbound.recv() => {
                    self.send(session, &codec, &*message.ok_or(Ended::Closed)?).await?;
                }
                message = stream.next(), if has_room => {
                    silent_ticks = 0;
                    bytes += self.open(session, &codec, message).await?;
                }
                permit = turn.clone().acquire_owned(), if !self.frames.is_empty() => {
                    self.pass_on(permit.ok());
                    since_pong += std::mem::take(&mut bytes);
                    if since_pong >= BYTES_PER_PONG {
                        since_pong = 0;
                        write(session.pong(b"")).await?;
                    }
                }
                _ = ticks.tick(), if has_room => {
                    silent_ticks += 1;
                    if silent_ticks > MAX_SILENT_TICKS {
                        return Err(Ended::Late);
                    }
                    write(session.ping(b"")).await?;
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
        session: &mut Session,
        codec: &Codec,
        message: &ToRunner,
    ) -> Result<(), Ended> {
        write(session.text(self.channel.sealer.seal(codec.encode_to_runner(message))?)).await
    }

    /// Gives the length of the frame, if it was one for the run.
    async fn open(
        &mut self,
        session: &mut Session,
        codec: &Codec,
        message: Option<Result<AggregatedMessage, actix_ws::ProtocolError>>,
    ) -> Result<usize, Ended> {
        match message.ok_or(Ended::Closed)? {
            Ok(AggregatedMessage::Text(frame)) => {
                self.frames.push(codec.decode_from_runner(&self.channel.opener.open(&frame)?)?);
                return Ok(frame.len());
            }
            Ok(AggregatedMessage::Ping(bytes)) => write(session.pong(&bytes)).await?,
            Ok(AggregatedMessage::Pong(_)) => {}
            Ok(AggregatedMessage::Binary(_)) => Err(ProtocolError::Unexpected("a text frame"))?,
            Err(actix_ws::ProtocolError::Overflow) => {
                Err(ProtocolError::Unexpected("at most 1 MiB"))?
            }
            Ok(AggregatedMessage::Close(_)) => return Err(Ended::Closed),
            Err(actix_ws::ProtocolError::Io(error)) if error.kind() != InvalidData => {
                return Err(Ended::Closed);
            }
            // Counted like any refusal, or a Runner that repeats it would redial for ever.
            Err(_) => Err(ProtocolError::Unexpected("a valid WebSocket frame"))?,
        }
        Ok(0)
    }
}
