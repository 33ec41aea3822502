//! Stands in for the run's actor and the checkpoint writer, around the shipped [`Machine`].

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use holdover_protocol::message::ToRunner;
use holdover_storage::{CallId, Fence, Lineage, Notice, RunId, Verdict};
use tokio::sync::mpsc::UnboundedSender;

use super::Boot;
use super::lease::Busy;
use crate::backoff::Backoff;
use crate::environment::{Fault, Place, Presence};
use crate::run::Spec;
use crate::run::machine::{Effect, Input, LinkId, Machine, News, Restored, Successor, Writes};
use crate::run::source::{Source, WINDOW, select};
use crate::simulation::World;
use crate::simulation::executor::{Scope, Signal, seed, sleep, timeout};
use crate::simulation::incident::Incident;
use crate::simulation::store::Store;
use crate::simulation::witness::Witness;

pub struct Run {
    pub boot: Rc<Boot>,
    pub fence: Fence,
    pub spec: Arc<Spec>,
    pub machine: RefCell<Machine>,
    pub links: RefCell<Vec<(LinkId, UnboundedSender<ToRunner>)>>,
    /// `None` once it has ended.
    pub busy: RefCell<Option<Rc<Busy>>>,
    /// Raised when it has news, or the agent abandons a call.
    pub woken: Signal,
    pub abandoned: RefCell<Vec<CallId>>,
    lineage: Lineage,
    scope: Rc<Scope>,
    calls: RefCell<Rc<Scope>>,
    seq: Cell<i64>,
    is_committing: Cell<bool>,
    /// Raised when the machine's deadline may have changed.
    fed: Signal,
}

impl Run {
    pub fn start(boot: &Rc<Boot>, busy: &Rc<Busy>, (from, news, seq): (Restored, News, i64)) {
        let (server, scope) = (&boot.server, boot.scope.child());
        let here = server.world.surroundings.clone();
        let run = Rc::new(Self {
            boot: boot.clone(),
            fence: from.fence,
            spec: from.spec.clone(),
            lineage: from.lineage,
            machine: Machine::seeded(from, news, here, server.wall(), seed()).into(),
            links: RefCell::default(),
            busy: Some(busy.clone()).into(),
            woken: Signal::default(),
            abandoned: RefCell::default(),
            calls: scope.child().into(),
            scope,
            seq: seq.into(),
            is_committing: Cell::default(),
            fed: Signal::default(),
        });
        boot.handle(run.fence.run).inspect(|replaced| replaced.end());
        boot.runs.borrow_mut().insert(run.fence.run, Rc::downgrade(&run));
        run.scope.clone().spawn(run.keep_time());
    }

    async fn keep_time(self: Rc<Self>) {
        self.pump();
        let deadline = || self.machine.borrow().deadline();
        loop {
            let due = deadline();
            let left = due.map(|due| self.boot.server.wall().duration_until(due));
            let left = left.map_or(Duration::MAX, |left| left.try_into().unwrap_or_default());
            if timeout(left, self.fed.until(|| deadline() != due)).await.is_none() {
                self.feed(Input::Tick);
            }
            if self.scope.has_ended() {
                return;
            }
        }
    }

    pub fn end(&self) {
        if self.busy.take().is_some() {
            self.scope.end();
            self.links.take();
            self.boot.runs.borrow_mut().remove(&self.fence.run);
        }
    }

    pub fn feed(self: &Rc<Self>, input: Input) {
        if !self.scope.has_ended() {
            trace!("{:?} gets {input:?}", self.fence);
            self.machine.borrow_mut().handle(input, self.boot.server.wall());
            self.pump();
        }
    }

    pub fn mail(self: &Rc<Self>, news: News) {
        self.feed(Input::News(news));
        self.woken.raise();
    }

    fn pump(self: &Rc<Self>) {
        if !self.boot.is_live() {
            return self.end();
        }
        let effects = self.machine.borrow_mut().take_effects();
        effects.into_iter().for_each(|effect| self.perform(effect));
        if let Some(writes) = self.machine.borrow_mut().poll_commit() {
            promise!(7, !self.is_committing.replace(true), "a run has two commits in flight");
            self.scope.spawn(self.clone().commit(Rc::new(writes)));
        }
        self.fed.raise();
    }

    async fn commit(self: Rc<Self>, writes: Rc<Writes>) {
        self.seq.update(|seq| seq + 1);
        let (fence, seq, release) = (self.fence, self.seq.get(), writes.release);
        let statement = move |store: &mut Store, witness: &mut Witness| {
            let stored = |store: &Store| store.head(fence.run).map(|head| head.seq);
            let (before, verdict) = (stored(store), store.commit(fence, seq, &writes));
            trace!("{fence:?} commits {seq}: {verdict:?} {writes:?}");
            match verdict {
                _ if stored(store) != before => witness.committed(fence, &writes),
                Verdict::Committed => witness.tally.note(Incident::CommitRepeated),
                _ if before == Some(seq - 1) => witness.tally.note(Incident::StaleCommitFenced),
                _ => {}
            }
            verdict
        };
        let world = &self.boot.server.world;
        world.postgres.stragglers.borrow_mut().insert(fence.run, Box::new(statement.clone()));
        let mut backoff = Backoff::millis(2, 500);
        let verdict = loop {
            if !self.boot.is_live() {
                break Verdict::Fenced;
            }
            match self.boot.server.query(statement.clone()).await {
                Some(verdict) => {
                    // A release that is repeated is fenced by its own first try.
                    world
                        .tally
                        .note_if(verdict == Verdict::Fenced && !release, Incident::OwnerFenced);
                    break verdict;
                }
                None => sleep(backoff.pause()).await,
            }
        };
        if release && !self.boot.server.draining.get() {
            self.boot.scope.spawn(announce_unowned(self.boot.clone()));
        }
        if release || verdict != Verdict::Committed {
            return self.end();
        }
        self.is_committing.set(false);
        self.machine.borrow_mut().committed();
        self.pump();
    }

    fn perform(self: &Rc<Self>, effect: Effect) {
        trace!("{:?} does {effect:?}", self.fence);
        let (server, run) = (self.boot.server.clone(), self.fence.run);
        match effect {
            Effect::Send(link, message) => {
                if let Some((_, open)) = self.links.borrow().iter().find(|(id, _)| *id == link) {
                    let _ = open.send(message);
                }
            }
            Effect::Disconnect(link) => self.links.borrow_mut().retain(|(id, _)| *id != link),
            Effect::Publish(entries) => server.world.witness.borrow().shown(run, &entries),
            Effect::FindSource { fresh } => {
                let lineage = self.lineage;
                self.then(async move {
                    let find =
                        move |store: &mut Store, _: &mut _| source(store, run, lineage, fresh);
                    Input::Source(server.patiently(find).await)
                });
            }
            Effect::ReadSuccessor(next) => self.then(async move {
                let peek = server.patiently(move |store, _| {
                    store.head(next).map(|_| store.runs[&next].spec.clone())
                });
                Input::Successor(peek.await.map(|spec| Successor {
                    run: next,
                    process_fingerprint: Some(spec.process_fingerprint()),
                    authority: Box::new(spec.authority()),
                }))
            }),
            Effect::Launch(launch) => {
                server.world.witness.borrow().launching(run, &launch.identity);
                let (boot, remote) = (self.boot.clone(), self.spec.agent.environment.is_remote());
                self.locate(launch.place.clone(), async move |world, _| {
                    world.launch(*launch, remote || boot.is_live())
                });
            }
            Effect::Probe { place, .. } => {
                self.locate(place, async |world, place| world.verify(&place))
            }
            Effect::Terminate { place, patience, .. } => {
                self.locate(place, async move |world, place| {
                    world.terminate(&place, patience).await
                });
            }
            Effect::Call { pending, new } => {
                self.calls.borrow().spawn(self.clone().call(pending, new))
            }
            Effect::CancelCalls => self.calls.replace(self.scope.child()).end(),
            Effect::Close => self.scope.spawn(self.clone().close()),
            Effect::EndFeed => {}
            Effect::Withdraw(call) => {
                self.abandoned.borrow_mut().push(call);
                self.woken.raise();
            }
            Effect::EnforceCompanyBudget => unreachable!("no company here has a budget"),
        }
    }

    fn then(self: &Rc<Self>, work: impl Future<Output = Input> + 'static) {
        let run = self.clone();
        self.scope.spawn(async move { run.feed(work.await) });
    }

    /// A request to the environment goes on if its server dies. A remote one can fail, before it
    /// has taken effect or after.
    fn locate(
        self: &Rc<Self>,
        place: Place,
        ask: impl AsyncFnOnce(Rc<World>, Place) -> Presence + 'static,
    ) {
        let (world, remote) =
            (self.boot.server.world.clone(), self.spec.agent.environment.is_remote());
        let (outside, asked, run) = (world.outside.clone(), place.clone(), self.fence.run);
        let request = async move {
            let fails = || remote && world.environment_fails(run);
            sleep(world.latency()).await;
            (!fails()).then_some(())?;
            let presence = ask(world.clone(), asked).await;
            sleep(world.latency()).await;
            (!fails()).then_some(presence)
        };
        self.then(async move {
            let presence = outside.run(request).await.flatten();
            Input::Presence { place, presence: presence.ok_or(Fault::new("no answer")) }
        });
    }

    async fn close(self: Rc<Self>) {
        let (fence, boot) = (self.fence, self.boot.clone());
        let next = boot.server.patiently(move |store, _| store.close(fence)).await;
        let busy = self.busy.borrow().clone();
        self.end();
        let Some(next) = next else { return };
        self.boot.scope.spawn(async move {
            let claimed = boot.clone().claim(next).await;
            drop(busy);
            if claimed != Some(1) {
                announce_unowned(boot).await;
            }
        });
    }
}

async fn announce_unowned(boot: Rc<Boot>) {
    boot.server.patiently(|store, _| store.notices.push(Notice::Unowned)).await;
}

fn source(store: &Store, run: RunId, lineage: Lineage, fresh: bool) -> Source {
    let mut candidates = store.candidates(run);
    candidates.truncate(WINDOW as usize);
    match select(&candidates, lineage) {
        Ok(Some(envelope)) if !fresh => {
            Source::Recoverable(Box::new(store.runs[&envelope.run].snapshot.clone().unwrap()))
        }
        Err(reason) if !fresh => Source::Blocked(reason),
        _ => Source::NoPriorExecution { history: None },
    }
}
