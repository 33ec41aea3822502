//! Stands in for `crate::connection`, around the shipped handshake, channel and codec.

use std::rc::Rc;
use std::time::Duration;

use holdover_protocol::channel::Channel;
use holdover_protocol::codec::{Binding, Codec};
use holdover_protocol::handshake::{Challenged, CredentialKind, Grant, Hello};
use holdover_protocol::message::ToRunner;
use holdover_protocol::{Identity, ProtocolError};
use holdover_storage::{Notice, RunId, ServerId};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::Boot;
use super::run::Run;
use crate::backoff::Backoff;
use crate::run::machine::{Input, LinkId};
use crate::run::state::HelloAnswer;
use crate::simulation::SECOND;
use crate::simulation::executor::{chance, seed, sleep, timeout};
use crate::simulation::network::{Message, Socket};

/// For each step of a handshake.
const STEP: Duration = Duration::from_millis(1800);

impl Boot {
    /// Takes a Runner that dials under `run`'s name.
    pub fn accept(self: Rc<Self>, run: RunId) -> Socket {
        let (theirs, ours) = Socket::pair(&self.server.world, &self.server.to_runners);
        self.scope.clone().spawn(async move { _ = self.greet(run, ours).await });
        theirs
    }

    async fn greet(self: &Rc<Self>, dialled: RunId, socket: Socket) -> Option<()> {
        let hello = Hello::decode(&timeout(STEP, socket.text()).await??).unwrap();
        let (run, owner, grant) = timeout(STEP, self.find_grant(dialled, &hello)).await??;
        let (challenged, challenge) = Challenged::new(&hello, &grant, const_hex::encode(seed()));
        socket.send(Message::Text(challenge));
        let channel = challenged.verify(&timeout(STEP, socket.text()).await??).unwrap();
        let run = timeout(STEP, self.acquire(run, owner)).await??;

        let (link, identity) =
            (LinkId(self.server.world.next_number()), hello.claims.identity.clone());
        let (sender, outbound) = unbounded_channel();
        run.links.borrow_mut().push((link, sender));
        self.server.world.witness.borrow_mut().connected(run.fence.run);
        run.feed(Input::Attached { link, hello: Box::new(hello), grant });
        let connection = Connection { run: run.clone(), link, identity, channel, socket, outbound };
        let refusal = connection.relay().await.err();
        run.feed(Input::Detached { link, refusal });
        None
    }

    async fn find_grant(
        self: &Rc<Self>,
        dialled: RunId,
        hello: &Hello,
    ) -> Option<(RunId, Option<ServerId>, Grant)> {
        let mut backoff = Backoff::millis(2, 100);
        loop {
            let (run, owner, admission) = if let Some(here) = self.handle(dialled) {
                (
                    dialled,
                    Some(self.id),
                    here.machine.borrow().answer_hello(hello, self.server.wall()),
                )
            } else {
                let peek = self.server.query(move |store, _| {
                    let run = store.active(dialled)?;
                    store.head(run).map(|head| (run, head.owner, head.state.core.clone()))
                });
                let (run, owner, core) = peek.await??;
                (run, owner, core.answer_hello(hello, self.server.wall()))
            };
            match admission {
                HelloAnswer::Challenge(grant) => {
                    if grant.kind() == CredentialKind::Bootstrap {
                        self.acquire(run, owner).await?;
                    }
                    return Some((run, owner, grant));
                }
                HelloAnswer::Refused(_) => return None,
                HelloAnswer::NotYet => sleep(backoff.pause()).await,
            }
        }
    }

    async fn acquire(self: &Rc<Self>, run: RunId, owner: Option<ServerId>) -> Option<Rc<Run>> {
        let mut backoff = Backoff::millis(2, 100);
        for tries in 0.. {
            let peer_gone = self.peer_gone.next();
            if self.handle(run).is_none() {
                self.scope.run(self.clone().claim(run)).await??;
            }
            if let Some(handle) = self.handle(run) {
                return Some(handle);
            }
            if tries % 4 == 0 {
                self.look_again(owner.filter(|owner| *owner != self.id));
                let notice = Notice::Release { run, asker: self.id };
                self.server.query(|store, _| store.notices.push(notice)).await?;
            }
            timeout(backoff.pause(), peer_gone).await;
        }
        None
    }
}

struct Connection {
    run: Rc<Run>,
    link: LinkId,
    identity: Identity,
    channel: Channel,
    socket: Socket,
    outbound: UnboundedReceiver<ToRunner>,
}

impl Connection {
    async fn relay(mut self) -> Result<(), ProtocolError> {
        let first = timeout(20 * SECOND, self.outbound.recv()).await.flatten();
        let Some(ToRunner::Welcome(welcome)) = first else { return Ok(()) };
        self.channel.sealer.keep_to(welcome.limits());
        let connection_lease_id = welcome.connection_lease_id.clone();
        let binding = Binding { connection_id: self.link.0.to_string(), connection_lease_id };
        let codec = Codec::new(self.identity.clone(), binding);
        self.send(&codec, &ToRunner::Welcome(welcome))?;
        loop {
            tokio::select! {
                biased;
                message = self.outbound.recv() => match message {
                    Some(message) => self.send(&codec, &message)?,
                    None => return Ok(()),
                },
                message = timeout(75 * SECOND, self.socket.incoming.receive()) => match message {
                    Some(Some(message)) => self.take_frames(&codec, message)?,
                    _ => return Ok(()),
                },
            }
        }
    }

    fn send(&mut self, codec: &Codec, message: &ToRunner) -> Result<(), ProtocolError> {
        self.run.boot.server.world.witness.borrow_mut().sent(&self.identity, message);
        self.socket.send(Message::Text(self.channel.sealer.seal(codec.encode_to_runner(message))?));
        Ok(())
    }

    /// Passes on `first`, and some of what has come with it.
    fn take_frames(&mut self, codec: &Codec, first: Message) -> Result<(), ProtocolError> {
        let more = || chance(0.8).then(|| self.socket.incoming.arrived()).flatten();
        let mut frames = Vec::new();
        for message in std::iter::once(first).chain(std::iter::from_fn(more)) {
            match message {
                Message::Text(text) => {
                    frames.push(codec.decode_from_runner(&self.channel.opener.open(&text)?)?);
                }
                _ => self.socket.send(Message::Pong),
            }
        }
        if !frames.is_empty() {
            self.run.boot.server.world.witness.borrow_mut().received(self.run.fence.run, &frames);
            self.run.feed(Input::Frames { link: self.link, frames });
        }
        Ok(())
    }
}
