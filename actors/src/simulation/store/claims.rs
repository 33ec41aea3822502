//! Taking runs and giving them up. A claim or an admission is two steps here, since a server may
//! give up on one, and try to rest, between its locks and its commit.

use holdover_storage::{Generation, Notice, RunId, ServerId};

use super::{Head, Store};

/// Which runs a claim is for.
pub enum Claim {
    /// `Store::claim`
    Unowned(Vec<RunId>),
    /// `Store::claim_some`
    AnyUnowned { limit: usize },
    /// `Store::reclaim`
    OwnExcept { driven: Vec<RunId> },
}

impl Store {
    pub fn unowned(&self) -> Vec<RunId> {
        let is_free = |head: &Head| head.owner.is_none_or(|it| !self.servers.contains_key(&it));
        let heads =
            self.heads().filter(|(run, head)| is_free(head) && self.active(*run) == Some(*run));
        heads.map(|(run, _)| run).collect()
    }

    /// Gives the runs that it has locked, for [`Self::commit_claim`].
    pub fn begin_claim(&mut self, me: ServerId, claim: &Claim) -> Vec<RunId> {
        let mut runs = match claim {
            Claim::Unowned(_) | Claim::AnyUnowned { .. } => self.unowned(),
            Claim::OwnExcept { .. } => self.owned_by(me),
        };
        match claim {
            Claim::Unowned(wanted) => runs.retain(|run| wanted.contains(run)),
            Claim::AnyUnowned { limit } => runs.truncate(*limit),
            Claim::OwnExcept { driven } => runs.retain(|run| !driven.contains(run)),
        }
        runs.retain(|run| self.lock_run(me, *run));
        runs
    }

    pub fn commit_claim(&mut self, me: ServerId, mut runs: Vec<RunId>) -> Vec<RunId> {
        runs.retain(|run| self.unlock_run(me, *run) && self.head(*run).is_some());
        for run in &runs {
            let head = self.run(*run).head.as_mut().unwrap();
            (head.owner, head.generation) = (Some(me), Generation(head.generation.0 + 1));
        }
        runs
    }

    /// Says whether [`Self::commit_admission`] may follow.
    pub fn begin_admission(&mut self, me: ServerId, run: RunId) -> bool {
        !self.runs.contains_key(&run) && self.lock_run(me, run)
    }

    /// Only a busy server may, and a run that is locked already is skipped.
    fn lock_run(&mut self, me: ServerId, run: RunId) -> bool {
        let is_free = self.servers.values().all(|row| !row.locked_runs.contains(&run));
        is_free && self.is_busy(me) && self.servers.get_mut(&me).unwrap().locked_runs.insert(run)
    }

    /// False if the statement was ended with its server.
    pub(super) fn unlock_run(&mut self, me: ServerId, run: RunId) -> bool {
        self.servers.get_mut(&me).is_some_and(|row| row.locked_runs.remove(&run))
    }

    pub fn release_all(&mut self, me: ServerId) {
        for run in self.owned_by(me) {
            self.run(run).head.as_mut().unwrap().owner = None;
        }
        self.notices.push(Notice::Unowned);
    }
}
