//! The registry: it finds work for this server, passes news to its runs, and supervises them.
//!
//! Each handler only updates a set or a flag, and each kind of statement has at most one in flight,
//! so a storm of notices costs a bounded amount of work.

mod news;
mod reconcile;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use actix::prelude::*;
use holdover_storage::{Notice, RunId, ServerId};
use tokio::time::Instant;

use self::news::Batch;
use self::reconcile::Reconciler;
use crate::boot::Boot;
use crate::lease::{Busy, LeaseEvent};
use crate::peer;
use crate::run::machine::Input;
use crate::run::{Exit, ForMachine};

/// A run is held after this many failures of its actor, each within [`FAILURE_WINDOW`] of the last.
const MAX_FAILURES: u32 = 3;
const FAILURE_WINDOW: Duration = Duration::from_secs(60);

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) enum Event {
    Lease(LeaseEvent),
    /// `exit` is `None` after a panic. `busy` keeps the lease running until the next run is claimed.
    RunEnded {
        run: RunId,
        exit: Option<Exit>,
        busy: Busy,
    },
    /// Read these runs' inboxes.
    Wake(Vec<RunId>),
    EnforceBudget(String),
    /// Look for runs that the database has under this server, and that no actor drives.
    Audit,
    /// Look for dead peers and unowned runs.
    Reconcile,
    /// A sign besides its free lock that a peer is dead: its Runner is here, or its address is not
    /// its own any more.
    Suspect(ServerId),
}

/// A busy peer, whose death would leave work.
struct Watched {
    link: SpawnHandle,
    deadline: SpawnHandle,
}

/// Of one run's actor.
struct Failures {
    count: u32,
    last: Instant,
}

pub(crate) struct Registry {
    boot: Arc<Boot>,
    peers: HashMap<ServerId, Watched>,
    reconciler: Reconciler,
    failures: HashMap<RunId, Failures>,
    wakes: Batch<RunId>,
    budgets: Batch<String>,
    announcements: Batch<()>,
}

impl Registry {
    pub fn new(boot: Arc<Boot>) -> Self {
        Self {
            boot,
            peers: HashMap::new(),
            reconciler: Reconciler::default(),
            failures: HashMap::new(),
            wakes: Batch::default(),
            budgets: Batch::default(),
            announcements: Batch::default(),
        }
    }

    fn on_notice(&mut self, notice: Notice, ctx: &mut Context<Self>) {
        if let Notice::Busy { server, .. } | Notice::Idle { server } | Notice::Gone { server } =
            notice
        {
            self.reconciler.hear_from(server);
        }
        match notice {
            Notice::Busy { server, .. } if server == self.boot.id => {}
            Notice::Busy { server, address, lease_ms } => {
                self.watch(server, address, Duration::from_millis(lease_ms), ctx);
            }
            Notice::Idle { server } => self.unwatch(server, ctx),
            Notice::Gone { server } => {
                self.unwatch(server, ctx);
                self.boot.peer_gone.send_replace(());
                self.reconcile(ctx);
            }
            Notice::Unowned => self.reconcile(ctx),
            Notice::Release { run, asker } if asker != self.boot.id => {
                self.boot
                    .handle(run)
                    .inspect(|run| run.address.do_send(ForMachine(Input::Release)));
            }
            Notice::Release { .. } => {}
            Notice::Wake { run } => {
                self.boot.wakes.fetch_add(1, Ordering::SeqCst);
                self.wake(self.boot.runs.contains_key(&run).then_some(run), ctx);
            }
            Notice::WakeAll => self.wake_all(ctx),
            Notice::Deliveries => self.boot.node.deliveries.send_replace(()),
            Notice::Revoked { .. } => self.boot.node.revocations.send_replace(()),
        }
    }

    /// The link tells of a death at once, and the lease's deadline covers everything else.
    fn watch(
        &mut self,
        server: ServerId,
        address: String,
        lease: Duration,
        ctx: &mut Context<Self>,
    ) {
        let overdue = lease.saturating_add(Duration::from_millis(10));
        let deadline = ctx.run_later(overdue, |registry, ctx| registry.reconcile(ctx));
        let link = match self.peers.remove(&server) {
            Some(watched) => {
                ctx.cancel_future(watched.deadline);
                watched.link
            }
            None => ctx.spawn(peer::watch(self.boot.clone(), server, address).into_actor(self)),
        };
        self.peers.insert(server, Watched { link, deadline });
    }

    fn unwatch(&mut self, server: ServerId, ctx: &mut Context<Self>) {
        if let Some(Watched { link, deadline }) = self.peers.remove(&server) {
            ctx.cancel_future(link);
            ctx.cancel_future(deadline);
        }
    }

    fn on_run_ended(
        &mut self,
        run: RunId,
        exit: Option<Exit>,
        busy: Busy,
        ctx: &mut Context<Self>,
    ) {
        match exit {
            Some(Exit::Closed(Some(next))) => self.claim_next(next, busy, ctx),
            Some(Exit::Closed(None) | Exit::Fenced) => {}
            // The server that asked may have given up waiting.
            Some(Exit::Released) if !self.boot.node.is_draining() => self.announce_unowned(ctx),
            Some(Exit::Released) => {}
            Some(Exit::Failed(error)) => {
                tracing::error!(%run, server = %self.boot.id, %error, "a run's actor failed");
                self.rebuild(run, ctx);
            }
            None => self.rebuild(run, ctx),
        }
        if self.reconciler.wants_room {
            self.reconcile(ctx);
        }
    }

    fn claim_next(&mut self, next: RunId, busy: Busy, ctx: &mut Context<Self>) {
        let boot = self.boot.clone();
        let claim = async move { (boot.claim(next).await, busy) };
        ctx.spawn(claim.into_actor(self).map(|(claimed, _busy), registry, ctx| {
            if !claimed.unwrap_or(false) {
                registry.announce_unowned(ctx);
            }
        }));
    }

    /// The audit finds the run without an actor, and loads it again under a new generation.
    fn rebuild(&mut self, run: RunId, ctx: &mut Context<Self>) {
        self.failures.retain(|_, failures| failures.last.elapsed() < FAILURE_WINDOW);
        let count = self.failures.get(&run).map_or(1, |failures| failures.count + 1);
        self.failures.insert(run, Failures { count, last: Instant::now() });
        self.audit(ctx);
    }

    fn failing_runs(&self) -> HashSet<RunId> {
        let failing = self.failures.iter().filter(|(_, failures)| failures.count >= MAX_FAILURES);
        failing.map(|(run, _)| *run).collect()
    }
}

impl Actor for Registry {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.boot.node.deliveries.send_replace(());
        self.reconcile(ctx);
    }
}

impl Handler<Event> for Registry {
    type Result = ();

    fn handle(&mut self, event: Event, ctx: &mut Context<Self>) {
        match event {
            Event::Lease(LeaseEvent::Notice(notice)) => self.on_notice(notice, ctx),
            Event::Lease(LeaseEvent::Reconnected) => {
                self.reconciler.suspects.clear();
                self.boot.node.revocations.send_replace(());
                self.boot.node.deliveries.send_replace(());
                self.boot.peer_gone.send_replace(());
                self.wake_all(ctx);
                self.reconcile(ctx);
            }
            Event::Lease(LeaseEvent::Owns(count)) if count > self.boot.count_in_hand() as i64 => {
                self.audit(ctx);
            }
            Event::Lease(LeaseEvent::Owns(_)) => {}
            Event::RunEnded { run, exit, busy } => self.on_run_ended(run, exit, busy, ctx),
            Event::Wake(runs) => self.wake(runs, ctx),
            Event::EnforceBudget(company) => self.enforce_budget(company, ctx),
            Event::Audit => self.audit(ctx),
            Event::Reconcile => self.reconcile(ctx),
            Event::Suspect(server) => {
                self.reconciler.suspects.insert(server);
                self.reconcile(ctx);
            }
        }
    }
}
