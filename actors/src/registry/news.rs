//! Statements that many events can ask for, each run once for all that have asked so far.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use actix::prelude::*;
use holdover_storage::{Notice, RunId, StorageError};

use super::Registry;
use crate::backoff::patiently;
use crate::boot::Boot;
use crate::run::Mail;

const INBOXES_PER_STATEMENT: usize = 1000;

pub(super) struct Batch<T> {
    waiting: HashSet<T>,
    in_flight: bool,
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self { waiting: HashSet::new(), in_flight: false }
    }
}

impl Registry {
    /// One read at a time, so that a run never gets an older inbox after a newer one.
    pub(super) fn wake(&mut self, runs: impl IntoIterator<Item = RunId>, ctx: &mut Context<Self>) {
        self.wakes.waiting.extend(runs);
        self.flush(|registry| &mut registry.wakes, deliver_inboxes, ctx);
    }

    pub(super) fn wake_all(&mut self, ctx: &mut Context<Self>) {
        self.boot.wakes.fetch_add(1, Ordering::SeqCst);
        let runs: Vec<_> = self.boot.runs.iter().map(|run| *run.key()).collect();
        self.wake(runs, ctx);
    }

    pub(super) fn enforce_budget(&mut self, company: String, ctx: &mut Context<Self>) {
        self.budgets.waiting.insert(company);
        self.flush(|registry| &mut registry.budgets, enforce_budgets, ctx);
    }

    /// This server hears the notice too.
    pub(super) fn announce_unowned(&mut self, ctx: &mut Context<Self>) {
        self.announcements.waiting.insert(());
        self.flush(|registry| &mut registry.announcements, announce, ctx);
    }

    /// Starts `work` on all that waits in the batch, unless that has a statement in flight.
    fn flush<T: Eq + Hash + 'static, F: Future<Output = Result<(), StorageError>> + 'static>(
        &mut self,
        pick: fn(&mut Self) -> &mut Batch<T>,
        work: fn(Arc<Boot>, Vec<T>) -> F,
        ctx: &mut Context<Self>,
    ) {
        let batch = pick(self);
        if batch.waiting.is_empty() || std::mem::replace(&mut batch.in_flight, true) {
            return;
        }
        let items = batch.waiting.drain().collect();
        ctx.spawn(work(self.boot.clone(), items).into_actor(self).map(
            move |result, registry, ctx| {
                if let Err(error) = result {
                    tracing::error!(%error, "news for runs could not be read or sent");
                }
                pick(registry).in_flight = false;
                registry.flush(pick, work, ctx);
            },
        ));
    }
}

async fn deliver_inboxes(boot: Arc<Boot>, runs: Vec<RunId>) -> Result<(), StorageError> {
    for runs in runs.chunks(INBOXES_PER_STATEMENT) {
        // Taken before the read: an actor that starts during it has loaded something newer.
        let mut actors: HashMap<_, _> =
            runs.iter().filter_map(|run| Some((*run, boot.handle(*run)?))).collect();
        for (run, inbox) in patiently(|| boot.node.store.inboxes(runs)).await? {
            actors.remove(&run).inspect(|run| run.address.do_send(Mail(inbox)));
        }
    }
    Ok(())
}

async fn enforce_budgets(boot: Arc<Boot>, companies: Vec<String>) -> Result<(), StorageError> {
    for company in companies {
        patiently(|| boot.node.store.enforce_budget(&company)).await?;
    }
    Ok(())
}

async fn announce(boot: Arc<Boot>, _: Vec<()>) -> Result<(), StorageError> {
    patiently(|| boot.node.store.notify(Notice::Unowned)).await
}
