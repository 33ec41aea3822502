//! Holds the modelled store to the real one. Both get the same statements, many of them stale or
//! repeated, and must give the same answers, send the same notices and load the same runs.
//!
//! Statements go one at a time, so row locks and `Verdict::Busy` are left to the scenarios.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use holdover_storage::dev::{DevOptions, DevPostgres};
use holdover_storage::{
    Admitted, Attempt, AttemptState, AttemptToken, CallId, Candidate, DecisionId, Fence, Intent,
    LockSession, NewRun, Notice, Peer, Posted, RunFilter, RunId, RunKey, ServerId, Slot, Status,
    StopRequest, Store, StoreOptions, Summary,
};
use jiff::Timestamp;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::executor::{between, chance, pick, reset};
use super::{plan, store};
use crate::decision::{Answer, Control, Request};
use crate::run::machine::Writes;
use crate::run::source::{Snapshot, WINDOW};
use crate::run::state::{Conversation, Part};
use crate::run::{Opened, seal};

const STATEMENTS: usize = 1500;
const LONG: Duration = Duration::from_secs(3600);

struct Pair {
    real: Store,
    /// Taking a lock renames a store's connections, which marking that server dead would end.
    locksmith: Store,
    model: store::Store,
    notices: UnboundedReceiver<Notice>,
    servers: Vec<(ServerId, Option<LockSession>)>,
    keys: BTreeMap<RunId, RunKey>,
    /// Every fence and intent so far, the newest last.
    fences: Vec<Fence>,
    intents: Vec<Intent>,
    answers: BTreeSet<String>,
}

/// Mostly one of the newest.
fn recent<T: Clone>(all: &[T]) -> Option<T> {
    (!all.is_empty()).then(|| pick(&all[all.len().saturating_sub(pick(&[1, 3, 8]))..]))
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    BTreeSet::from_iter(items).into_iter().collect()
}

#[tokio::test]
async fn the_modelled_store_answers_as_postgres_does() {
    let dir = tempfile::tempdir_in("/tmp").unwrap();
    let postgres = DevPostgres::start(&dir.path().join("pg"), DevOptions::default()).await.unwrap();
    let (url, keys) = (postgres.url(), [[7; 32].into()]);
    let open = async || Store::open(&url, &keys, StoreOptions::default()).await.unwrap();
    let (real, locksmith) = (open().await, open().await);
    let (sender, notices) = unbounded_channel();
    let _listener = real.lock(ServerId::generate(), move |it| _ = sender.send(it)).await.unwrap();
    let (model, servers, keys, fences, intents, answers) = Default::default();
    let mut pair =
        Pair { real, locksmith, model, notices, servers, keys, fences, intents, answers };

    reset(0);
    for _ in 0..STATEMENTS {
        pair.model.now += Duration::from_millis(1);
        match between(0..10) {
            _ if pair.servers.len() < 3 => pair.join().await,
            0..3 => pair.act_as_server().await,
            3..6 => _ = pair.act_as_owner().await,
            6..9 => _ = pair.act_as_caller().await,
            _ => _ = pair.act_as_person().await,
        }
        pair.compare_notices().await;
    }
    let expected = "commit Committed, commit Fenced, begin Granted, begin Fenced, begin Superseded, \
        begin Stopped, begin Paused, rule true, rule false, mark_dead true, mark_dead false, \
        admit None, admit Some(true), admit Some(false), post true, post false, answer true";
    for answer in expected.split(", ") {
        assert!(pair.answers.contains(answer), "no statement gave {answer}");
    }
}

impl Pair {
    #[track_caller]
    fn same<T: Debug>(&mut self, statement: &str, real: T, model: T) {
        let (real, model) = (format!("{statement} {real:?}"), format!("{statement} {model:?}"));
        assert!(real == model, "the stores differ.\n Postgres: {real}\nthe model: {model}");
        self.answers.insert(real);
    }

    async fn compare_notices(&mut self) {
        self.real.notify(Notice::Deliveries).await.unwrap();
        let mut real = Vec::new();
        while let Some(notice) = self.notices.recv().await.filter(|it| *it != Notice::Deliveries) {
            real.push(notice);
        }
        let model = std::mem::take(&mut self.model.notices);
        self.same("notices", real, model);
    }

    async fn join(&mut self) {
        let id = ServerId::generate();
        let session = self.locksmith.lock(id, drop).await.unwrap();
        session.enrol("", &self.real.keyring.ids(), true).await.unwrap();
        self.model.lock(id);
        self.model.enrol(id);
        self.servers.push((id, Some(session)));
    }

    async fn act_as_server(&mut self) {
        let index = between(0..3) as usize;
        let (real, id) = (self.real.clone(), self.servers[index].0);
        let count = |owned: Option<i64>| owned.map(|count| count as usize);
        let runs = Vec::from_iter(self.keys.keys().copied().filter(|_| chance(0.7)));
        let (claimed, modelled) = match (between(0..20), &self.servers[index].1) {
            (0..4, Some(session)) => {
                let lease = pick(&[Duration::ZERO, LONG, LONG, LONG]);
                let answers =
                    (session.renew("", lease).await.unwrap(), self.model.renew(id, lease));
                return self.same("renew", count(answers.0), answers.1);
            }
            (4, Some(session)) => {
                let answers = (session.rest().await.unwrap(), self.model.rest(id));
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
            (12..15, _) => (real.claim(id, &runs).await, self.model.claim(id, &runs)),
            (15..17, _) => (real.claim_some(id, 99).await, self.model.claim_some(id, 99)),
            (17, _) => (real.reclaim(id, &runs).await, self.model.reclaim(id, &runs)),
            _ => return self.look_around(id).await,
        };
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
        let session = head
            .as_ref()
            .map_or_else(holdover_storage::SessionId::generate, |it| it.lineage.session);
        let modelled = self.model.admit(server, id, session, Arc::new(spec));
        self.same("admit", owned, modelled);
        self.keys.extend(head.map(|head| (id, head.key.unwrap())));
        self.load(server, id).await;
    }

    async fn load(&mut self, me: ServerId, run: RunId) {
        let real = self.real.load(me, &[run]).await.unwrap().pop().map(|head| {
            let fence = Fence { run, owner: me, generation: head.generation };
            let Opened { restored, mut news, seq, .. } = Opened::new(fence, &head).unwrap();
            news.stop.iter_mut().for_each(|stop| stop.requested_at = Timestamp::UNIX_EPOCH);
            self.fences.retain(|known| *known != fence);
            self.fences.push(fence);
            (restored, news, seq)
        });
        self.same("load", real, self.model.load(me, run));
    }

    async fn act_as_owner(&mut self) -> Option<()> {
        let fence = recent(&self.fences)?;
        let (run, row) = (fence.run, &self.model.runs[&fence.run]);
        let (Some(head), false) = (&row.head, row.status.is_final()) else {
            let next = (self.real.close(fence).await.unwrap(), self.model.close(fence));
            self.same("close", next.0, next.1);
            return self.compare_candidates(next.0?).await;
        };
        let (seq, session) = (head.seq + pick(&[0, 1, 1, 1, 1, 2]), row.lineage.session);
        let writes = any_writes(head, row.open_decisions.first().copied());
        let checkpoint = seal(writes.clone(), &self.keys[&run], fence, session, seq);
        let verdict = self.real.commit(fence.owner, &[&checkpoint]).await.unwrap()[0];
        let modelled = self.model.commit(fence, seq, &writes);
        self.same("commit", verdict, modelled);
        self.load(fence.owner, run).await;
        None
    }

    async fn compare_candidates(&mut self, run: RunId) -> Option<()> {
        let brief = |it: Candidate| (it.run, it.number, it.progressed, it.envelope.is_some());
        let both =
            [self.real.candidates(run, 1, WINDOW).await.unwrap(), self.model.candidates(run)];
        let [real, model] = both.map(|all| Vec::from_iter(all.into_iter().map(brief)));
        self.same("candidates", real, model);
        None
    }

    async fn act_as_caller(&mut self) -> Option<()> {
        use AttemptState::{Cleared, Done, Refused, Unknown, Unsent, Voided};
        let (fence, token, timeout) =
            (recent(&self.fences)?, AttemptToken::generate(), pick(&[Duration::ZERO, LONG]));
        let new = Intent {
            fence,
            call: CallId::generate(),
            number: 1,
            token,
            tool: "pay".into(),
            timeout,
        };
        let intent = match recent(&self.intents).filter(|_| chance(0.8)) {
            Some(old) if chance(0.8) => old,
            Some(old) => Intent { token, number: old.number + pick(&[0, 1]), ..old },
            None => new,
        };
        let (real, Intent { fence: Fence { run, .. }, call, number, .. }) =
            (self.real.clone(), &intent);
        let outcome = Some(vec![between(0..256) as u8]);
        match between(0..4) {
            0 => {
                let state = pick(&[Done, Refused, Unknown, Unsent]);
                real.end_attempt(&intent, state, outcome.as_deref()).await.unwrap();
                self.model.end_attempt(&intent, state, outcome);
            }
            1 => {
                let state = pick(&[Done, Cleared, Voided]);
                let ruled =
                    real.rule_on_attempt(*run, *call, *number, state, outcome.as_deref()).await;
                let modelled = self.model.rule_on_attempt(*run, *call, *number, state, outcome);
                self.same("rule", ruled.unwrap(), modelled);
            }
            _ => {
                let modelled = self.model.begin_attempt(&intent);
                self.same("begin", real.begin_attempt(&intent).await.unwrap(), modelled);
                self.intents.push(intent.clone());
            }
        }
        let brief =
            |it: Attempt| (it.number, it.state, it.outcome, it.time_left.is_zero(), it.caller_live);
        let both = [real.attempts(*run, *call).await.unwrap(), self.model.attempts(*run, *call)];
        let [real, model] = both.map(|all| Vec::from_iter(all.into_iter().map(brief)));
        self.same("attempts", real, model);
        None
    }

    async fn act_as_person(&mut self) -> Option<()> {
        let newest = recent(&sorted(self.keys.keys().copied()))?;
        let (real, run) = (self.real.clone(), pick(&[newest, recent(&self.fences)?.run]));
        let seal = |control: &Control| self.keys[&run].seal(Slot::Control, control);
        let (statement, real, model) =
            match (between(0..8), self.model.runs[&run].open_decisions.first()) {
                (0, _) => {
                    real.pause(None, None, None).await.unwrap();
                    self.model.set_paused(true);
                    return None;
                }
                (1..4, _) => {
                    real.lift_pause(None, None).await.unwrap();
                    self.model.set_paused(false);
                    return None;
                }
                (4, _) => {
                    let request =
                        StopRequest { by: "operator".into(), reason: None, force: chance(0.5) };
                    let filter = RunFilter { id: Some(run), ..RunFilter::default() };
                    let stopped = real.request_stop(&filter, &request).await.unwrap() == 1;
                    ("stop", stopped, self.model.request_stop(run, request.force))
                }
                (_, Some(&decision)) => {
                    let control = Control::Answer { decision, answer: Answer::default() };
                    let record = real.decision(decision, None).await.unwrap().unwrap();
                    let posted =
                        real.answer_decision(&record, b"", "", &seal(&control)).await.unwrap();
                    ("answer", posted == Posted::Accepted, self.model.post_control(run, control))
                }
                (_, None) => {
                    let control = Control::Steer { text: "left".into() };
                    let posted = real.post_control(run, &seal(&control)).await.unwrap();
                    ("post", posted == Posted::Accepted, self.model.post_control(run, control))
                }
            };
        self.same(statement, real, model);
        None
    }
}

/// A checkpoint that could follow `head`, with some of each kind of change.
fn any_writes(head: &store::Head, open_decision: Option<DecisionId>) -> Writes {
    let (mut state, mut cursors) = (head.state.clone(), head.cursors);
    cursors.source_seq += 1;
    cursors.controls_seen += i32::from(chance(0.1));
    let removed_parts = Vec::from_iter(state.parts.extract_if(.., |_| chance(0.5)));
    state.last_part += 1;
    state.parts.push(state.last_part);
    let status = pick(&[
        Status::Running,
        Status::Running,
        Status::Waiting,
        Status::Stopping,
        Status::Succeeded,
    ]);
    let summary = Summary { started_at: Some(Timestamp::UNIX_EPOCH), ..Summary::default() };
    let conversation =
        Conversation { provider_session: String::new(), cumulative: Default::default() };
    let request = Request::Approval { tool: "pay".into(), input: 1.into() };
    let changes = Writes {
        added_parts: vec![(state.last_part, Arc::new(Part::History("earlier".into())))],
        removed_parts,
        state: Some(state),
        ..Writes::default()
    };
    Writes {
        cursors,
        view: chance(0.5).then_some((status, summary, None)),
        snapshot: chance(0.2).then_some(Snapshot { conversation, handoff: None }),
        decisions: Vec::from_iter(chance(0.3).then(|| (DecisionId::generate(), request))),
        withdrawn: Vec::from_iter(open_decision.filter(|_| chance(0.1))),
        release: chance(0.1),
        ..if head.seq == 0 || chance(0.7) { changes } else { Writes::default() }
    }
}
