//! The statements by which servers join, lease, admit, claim and leave.

use std::sync::Arc;
use std::time::Duration;

use holdover_storage::{Admitted, NewRun, Peer, RunId, ServerId, SessionId};

use super::{LONG, Pair, sorted};
use crate::simulation::executor::{between, chance, pick};
use crate::simulation::plan;
use crate::simulation::store::Claim;

impl Pair {
    pub async fn join(&mut self) {
        let id = ServerId::generate();
        let session = self.lock_taker.lock(id, drop).await.unwrap();
        session.enrol("", &self.real.keyring.ids(), true).await.unwrap();
        self.model.lock(id);
        self.model.enrol(id);
        self.servers.push((id, Some(session)));
    }

    pub async fn act_as_server(&mut self) {
        let index = between(0..3) as usize;
        let (real, id) = (self.real.clone(), self.servers[index].0);
        let count = |owned: Option<i64>| owned.map(|count| count as usize);
        let runs = Vec::from_iter(self.keys.keys().copied().filter(|_| chance(0.7)));
        let (claimed, claim) = match (between(0..20), &self.servers[index].1) {
            (0..4, Some(session)) => {
                let lease = pick(&[Duration::ZERO, LONG, LONG, LONG]);
                let answers =
                    (session.renew("", lease).await.unwrap(), self.model.renew(id, lease));
                return self.same("renew", count(answers.0), answers.1);
            }
            (4, Some(session)) => {
                let answers = (session.rest().await.unwrap(), self.model.rest(id).unwrap());
                return self.same("rest", count(answers.0), answers.1);
            }
            (5, _) => return self.let_go(index).await,
            (0..8, _) => {
                let (dead, modelled) =
                    (real.mark_dead(id).await.unwrap(), self.model.mark_dead(id));
                dead.then(|| self.servers.remove(index));
                return self.same("mark_dead", dead, modelled);
            }
            (8..12, _) => return self.admit(id).await,
            (12..15, _) => (real.claim(id, &runs).await, Claim::Unowned(runs)),
            (15..17, _) => (real.claim_some(id, 99).await, Claim::AnyUnowned { limit: 99 }),
            (17, _) => (real.reclaim(id, &runs).await, Claim::OwnExcept { driven: runs }),
            _ => return self.look_around(id).await,
        };
        let locked = self.model.begin_claim(id, &claim);
        let modelled = self.model.commit_claim(id, locked);
        self.same("claim", sorted(claimed.unwrap()), sorted(modelled.clone()));
        for run in modelled {
            self.load(id, run).await;
        }
    }

    async fn let_go(&mut self, index: usize) {
        let (real, id) = (self.real.clone(), self.servers[index].0);
        match between(0..4) {
            0 => (real.release_all(id).await.unwrap(), self.model.release_all(id)).0,
            1 => (real.set_ready(id, false).await.unwrap(), self.model.set_unready(id)).0,
            2 => {
                real.leave(id).await.unwrap();
                self.model.leave(id);
                self.servers.remove(index);
            }
            _ => {
                self.servers[index].1 = None;
                self.model.locks.remove(&id);
                let holds = |peer: &Peer| peer.id == id && peer.holds_lock;
                while real.peers(ServerId::generate()).await.unwrap().iter().any(holds) {}
            }
        }
    }

    async fn look_around(&mut self, me: ServerId) {
        let brief =
            |it: Peer| (it.id, it.ready, it.holds_lock, it.lease_left.map(|it| it.is_zero()));
        let peers = [self.real.peers(me).await.unwrap(), self.model.peers(me)];
        let [real, model] = peers.map(|peers| sorted(peers.into_iter().map(brief)));
        self.same("peers", real, model);
        let unowned = self.real.count_unowned().await.unwrap() as usize;
        self.same("unowned", unowned, self.model.unowned().len());
        let runs = sorted(self.keys.keys().copied());
        let heads = self.real.peek_all_active(&runs).await.unwrap();
        let model = sorted(runs.iter().filter_map(|run| Some((*run, self.model.active(*run)?))));
        let expected = sorted(self.real.on_active_tasks(&runs).await.unwrap());
        self.same("expected", expected, model.iter().map(|(asked, _)| *asked).collect());
        self.same("active", sorted(heads.iter().map(|(asked, head)| (*asked, head.run))), model);
    }

    async fn admit(&mut self, server: ServerId) {
        let task = format!("task-{}", self.keys.len() as i64 / 4 + between(0..2));
        let (id, spec) = (RunId::generate(), plan::task(&task));
        let run = NewRun {
            id,
            company: "company",
            task: &task,
            agent: "agent",
            idempotency_key: None,
            fingerprint: "",
            webhooks: &[],
            request: &(),
            spec: &spec,
            log: &(),
        };
        let owned = self.real.admit(server, &run).await.ok().map(|it| it == Admitted::Owned);
        let head = self.real.peek(id).await.unwrap();
        let session = head.as_ref().map_or_else(SessionId::generate, |it| it.lineage.session);
        let is_locked = self.model.begin_admission(server, id);
        let modelled = is_locked
            .then(|| self.model.commit_admission(server, id, session, Arc::new(spec)))
            .flatten();
        self.same("admit", owned, modelled);
        self.keys.extend(head.map(|head| (id, head.key.unwrap())));
        self.load(server, id).await;
    }
}
