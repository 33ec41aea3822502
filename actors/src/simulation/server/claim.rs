//! Stands in for admission and for `crate::boot`'s claims.

use std::rc::Rc;

use holdover_storage::RunId;
use tokio::sync::RwLockReadGuard;

use super::Boot;
use super::lease::Busy;
use super::run::Run;
use crate::simulation::plan::Plan;
use crate::simulation::store::{Claim, Store};
use crate::simulation::witness::Witness;

impl Boot {
    pub(super) async fn begin_claiming(
        self: &Rc<Self>,
    ) -> Option<(Rc<Busy>, RwLockReadGuard<'_, ()>)> {
        let shared = self.claiming.read().await;
        (!self.server.draining.get()).then_some(())?;
        Some((self.busy().await?, shared))
    }

    /// Ends when the server has answered, whatever it said, or has gone.
    pub async fn admit(self: Rc<Self>, plan: Rc<Plan>) {
        let (id, run, scope, boot) = (self.id, plan.run, self.server.actors.clone(), self.clone());
        let lock = move |store: &mut Store| store.begin_admission(id, run);
        let commit = move |is_locked: bool, store: &mut Store, witness: &mut Witness| {
            is_locked.then(|| boot.commit_admission(&plan, store, witness))?
        };
        let request = async move {
            let (busy, _shared) = self.begin_claiming().await?;
            match self.server.lock_and_commit(lock, commit).await.flatten() {
                Some(true) => self.drive(&busy, async { Some(vec![run]) }).await,
                Some(false) => self.take(&busy, Claim::Unowned(vec![run])).await,
                None => {
                    self.audit();
                    None
                }
            }
        };
        scope.run(request).await;
    }

    /// What the database does. Says whether this server owns the run.
    pub fn commit_admission(
        &self,
        plan: &Rc<Plan>,
        store: &mut Store,
        witness: &mut Witness,
    ) -> Option<bool> {
        let owned = store.commit_admission(self.id, plan.run, plan.session, plan.spec.clone())?;
        witness.admitted(plan, owned.then_some(self.id));
        Some(owned)
    }

    pub(super) async fn claim(self: Rc<Self>, run: RunId) -> Option<usize> {
        let (busy, _shared) = self.begin_claiming().await?;
        self.take(&busy, Claim::Unowned(vec![run])).await
    }

    /// Drives the runs that `claim` takes, and gives their number.
    pub(super) async fn take(self: &Rc<Self>, busy: &Rc<Busy>, claim: Claim) -> Option<usize> {
        let (id, world) = (self.id, self.server.world.clone());
        let lock = move |store: &mut Store| store.begin_claim(id, &claim);
        let commit = move |locked, store: &mut Store, witness: &mut Witness| {
            let runs = store.commit_claim(id, locked);
            for run in &runs {
                witness.claimed(*run, id);
                if let Some(straggler) = world.postgres.stragglers.borrow_mut().remove(run) {
                    straggler(store, witness);
                }
            }
            runs
        };
        self.drive(busy, self.server.lock_and_commit(lock, commit)).await
    }

    /// Loads and starts the runs that `claim` gives, and gives their number.
    async fn drive(
        self: &Rc<Self>,
        busy: &Rc<Busy>,
        claim: impl Future<Output = Option<Vec<RunId>>>,
    ) -> Option<usize> {
        let driven = async {
            let runs = claim.await?;
            if runs.is_empty() {
                return Some(0);
            }
            let (id, wakes, claimed) = (self.id, self.wakes.get(), runs.clone());
            let load = self.server.query(move |store, _| {
                Vec::from_iter(claimed.into_iter().filter_map(|run| store.load(id, run)))
            });
            load.await?.into_iter().for_each(|loaded| Run::start(self, busy, loaded));
            if self.wakes.get() != wakes {
                self.wake(runs.clone());
            }
            Some(runs.len())
        };
        let driven = driven.await;
        if driven.is_none() {
            self.audit();
        }
        driven
    }
}
