//! The actor around a run's machine: it hands it inputs, commits its checkpoints, and lets its
//! effects out.

use std::sync::Arc;

use actix::prelude::*;
use holdover_protocol::handshake::{Grant, Hello};
use holdover_protocol::message::{FromRunner, ToRunner};
use holdover_storage::{CallId, Fence, Inbox, Lineage, RunId, RunKey, StorageError};
use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::machine::{Input, LinkId, Machine, Writes};
use super::record::{self, Opened};
use super::state::HelloAnswer;
use super::{Spec, now};
use crate::boot::Boot;
use crate::environment::Place;
use crate::lease::Busy;
use crate::log::Feed;
use crate::metrics::RunMeter;
use crate::writer::{Refusal, Write};

/// How a run's actor ended. One that panics says nothing.
#[derive(Debug)]
pub(crate) enum Exit {
    /// With the task's next run.
    Closed(Option<RunId>),
    Released,
    /// The run is no longer this actor's.
    Fenced,
    Failed(StorageError),
}

pub(crate) struct RunActor {
    pub(super) boot: Arc<Boot>,
    pub(super) busy: Busy,
    pub(super) fence: Fence,
    pub(super) lineage: Lineage,
    pub(super) key: RunKey,
    pub(super) spec: Arc<Spec>,
    pub(super) feed: Arc<Feed>,
    /// The current connection, and any whose last messages still wait for a commit.
    pub(super) links: Vec<(LinkId, mpsc::Sender<Box<ToRunner>>)>,
    /// Tells the tool calls under way that the run has news.
    pub(super) woken: watch::Sender<()>,
    /// Tells them which calls the agent has given up.
    pub(super) abandoned: watch::Sender<Vec<CallId>>,
    /// Ends them all.
    pub(super) calls: CancellationToken,
    machine: Machine,
    meter: RunMeter,
    /// The number of the last checkpoint that was begun.
    seq: i64,
    /// While this is held, the Runner's socket is not read.
    unread: Option<OwnedSemaphorePermit>,
    timer: Option<(Timestamp, SpawnHandle)>,
    /// The remote Runner that is being kept awake and dialled.
    attended: Option<(Box<Place>, SpawnHandle)>,
    exit: Option<oneshot::Sender<Exit>>,
}

impl RunActor {
    pub fn new(
        boot: Arc<Boot>,
        busy: Busy,
        opened: Opened,
        feed: Arc<Feed>,
        exit: oneshot::Sender<Exit>,
    ) -> Self {
        let Opened { restored, news, key, seq } = opened;
        Self {
            fence: restored.fence,
            lineage: restored.lineage,
            spec: restored.spec.clone(),
            meter: RunMeter::claim(&boot.node.metrics, &restored),
            machine: Machine::restore(restored, news, boot.node.surroundings.clone(), now()),
            boot,
            busy,
            key,
            feed,
            links: Vec::new(),
            woken: watch::Sender::new(()),
            abandoned: watch::Sender::default(),
            calls: CancellationToken::new(),
            seq,
            unread: None,
            timer: None,
            attended: None,
            exit: Some(exit),
        }
    }

    pub(super) fn feed_machine(&mut self, input: Input, ctx: &mut Context<Self>) {
        self.machine.handle(input, now());
        self.pump(ctx);
    }

    /// The one place where effects are carried out.
    fn pump(&mut self, ctx: &mut Context<Self>) {
        if self.exit.is_none() || !self.boot.lease.is_live() {
            return self.end(Exit::Fenced, ctx);
        }
        for effect in self.machine.take_effects() {
            self.perform(effect, ctx);
        }
        if let Some(writes) = self.machine.poll_commit() {
            self.commit(writes, ctx);
        }
        self.unread.take_if(|_| !self.machine.is_saturated());
        self.set_timer(ctx);
        self.follow_runner(ctx);
    }

    fn commit(&mut self, writes: Writes, ctx: &mut Context<Self>) {
        self.seq += 1;
        let (position, release) = (writes.cursors.log, writes.release);
        let checkpoint =
            record::seal(writes, &self.key, self.fence, self.lineage.session, self.seq);
        let note = RunMeter::note(&checkpoint);
        let (write, done) = Write::new(checkpoint);
        self.boot.writer.do_send(write);
        let done = done.into_actor(self).map(|done, run, _| {
            if let Ok(Ok(timing)) = done {
                run.meter.committed(note, timing);
            }
            done
        });
        ctx.spawn(done.map(move |done, run, ctx| match done {
            // The next owner does whatever was waiting for this commit.
            Ok(Ok(_) | Err(Refusal::Fenced)) if release => run.end(Exit::Released, ctx),
            Ok(Ok(_)) => {
                run.machine.committed();
                run.feed.committed(position);
                run.pump(ctx);
            }
            Ok(Err(Refusal::Rejected(error))) => run.end(Exit::Failed(error), ctx),
            Ok(Err(Refusal::Fenced)) | Err(_) => run.end(Exit::Fenced, ctx),
        }));
    }

    fn set_timer(&mut self, ctx: &mut Context<Self>) {
        let deadline = self.machine.deadline();
        if let Some((_, stale)) = self.timer.take_if(|(at, _)| Some(*at) != deadline) {
            ctx.cancel_future(stale);
        }
        if let (None, Some(at)) = (self.timer, deadline) {
            let delay = now().duration_until(at).try_into().unwrap_or_default();
            let handle = ctx.run_later(delay, |run, ctx| {
                run.timer = None;
                run.feed_machine(Input::Tick, ctx);
            });
            self.timer = Some((at, handle));
        }
    }

    /// Attends to whichever remote Runner the machine has now, and to no other.
    fn follow_runner(&mut self, ctx: &mut Context<Self>) {
        let runner = self.machine.remote_runner();
        if let Some((_, stale)) = self.attended.take_if(|(place, _)| Some(&**place) != runner) {
            ctx.cancel_future(stale);
        }
        if let (None, Some(place)) = (&self.attended, runner) {
            let attend = self.attend(place.clone(), self.machine.runner_names());
            let attending = ctx.spawn(attend.into_actor(self));
            self.attended = Some((Box::new(place.clone()), attending));
        }
    }

    pub(super) fn end(&mut self, exit: Exit, ctx: &mut Context<Self>) {
        if let Some(sender) = self.exit.take() {
            let _ = sender.send(exit);
        }
        ctx.stop();
    }
}

impl Actor for RunActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.pump(ctx);
    }
}

/// Any input that needs nothing of the actor itself.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct ForMachine(pub Input);

impl Handler<ForMachine> for RunActor {
    type Result = ();

    fn handle(&mut self, ForMachine(input): ForMachine, ctx: &mut Context<Self>) {
        self.feed_machine(input, ctx);
    }
}

/// Asks how to answer a hello.
#[derive(Message)]
#[rtype(result = "HelloAnswer")]
pub(crate) struct AnswerHello(pub Hello);

impl Handler<AnswerHello> for RunActor {
    type Result = MessageResult<AnswerHello>;

    fn handle(&mut self, AnswerHello(hello): AnswerHello, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.machine.answer_hello(&hello, now()))
    }
}

/// Hands over a proven connection. The run closes it by dropping `outbound`.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Attach {
    pub link: LinkId,
    pub hello: Box<Hello>,
    pub grant: Grant,
    /// Boxed, since a channel keeps room for 32 messages.
    pub outbound: mpsc::Sender<Box<ToRunner>>,
}

impl Handler<Attach> for RunActor {
    type Result = ();

    fn handle(&mut self, Attach { link, hello, grant, outbound }: Attach, ctx: &mut Context<Self>) {
        self.links.push((link, outbound));
        self.feed_machine(Input::Attached { link, hello, grant }, ctx);
    }
}

/// A mailbox's capacity bounds nothing, so a connection sends more only when it has `permit` back.
/// Its last lot has none.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Frames {
    pub link: LinkId,
    pub frames: Vec<FromRunner>,
    pub permit: Option<OwnedSemaphorePermit>,
}

impl Handler<Frames> for RunActor {
    type Result = ();

    fn handle(&mut self, Frames { link, frames, permit }: Frames, ctx: &mut Context<Self>) {
        self.unread = permit.or(self.unread.take());
        self.feed_machine(Input::Frames { link, frames }, ctx);
    }
}

/// Releases the run if no Runner is connected, since nobody then feels a pause.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct ReleaseUnlinked;

impl Handler<ReleaseUnlinked> for RunActor {
    type Result = ();

    fn handle(&mut self, _: ReleaseUnlinked, ctx: &mut Context<Self>) {
        if self.links.is_empty() {
            self.feed_machine(Input::Release, ctx);
        }
    }
}

/// The run's inbox, read again after a notice.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Mail(pub Inbox);

impl Handler<Mail> for RunActor {
    type Result = ();

    fn handle(&mut self, Mail(inbox): Mail, ctx: &mut Context<Self>) {
        match record::open_news(&self.key, &inbox) {
            Ok(news) => self.feed_machine(Input::News(news), ctx),
            Err(error) => self.end(Exit::Failed(error.into()), ctx),
        }
        self.woken.send_replace(());
    }
}
