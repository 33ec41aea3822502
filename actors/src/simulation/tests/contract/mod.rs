//! Holds the modelled store to the real one. Both get the same statements, many of them stale or
//! repeated, and must give the same answers, send the same notices and load the same runs.
//!
//! Statements go one at a time, so row locks and `Verdict::Busy` are left to the scenarios.

mod runs;
mod servers;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::Duration;

use holdover_storage::dev::{DevOptions, DevPostgres};
use holdover_storage::{
    Fence, Intent, LockSession, Notice, RunId, RunKey, ServerId, Store, StoreOptions,
};
use jiff::Timestamp;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::run::Opened;
use crate::simulation::executor::{between, pick, reset};
use crate::simulation::store;

const STATEMENTS: usize = 1500;
const LONG: Duration = Duration::from_secs(3600);

/// The two stores, and what the test has put into them.
struct Pair {
    real: Store,
    /// Taking a lock renames a store's connections, which marking that server dead would end.
    lock_taker: Store,
    model: store::Store,
    notices: UnboundedReceiver<Notice>,
    servers: Vec<(ServerId, Option<LockSession>)>,
    keys: BTreeMap<RunId, RunKey>,
    /// Every fence and intent so far, the newest last.
    fences: Vec<Fence>,
    intents: Vec<Intent>,
    /// Each statement's name, with each answer that it has given.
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
    let (real, lock_taker) = (open().await, open().await);
    let (sender, notices) = unbounded_channel();
    let _listener = real.lock(ServerId::generate(), move |it| _ = sender.send(it)).await.unwrap();
    let mut pair = Pair {
        real,
        lock_taker,
        model: store::Store::default(),
        notices,
        servers: Vec::new(),
        keys: BTreeMap::new(),
        fences: Vec::new(),
        intents: Vec::new(),
        answers: BTreeSet::new(),
    };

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
        admit None, admit Some(true), admit Some(false), post true, post false, \
        answer true, rest Some(0), rest Some(1)";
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
        // Notices keep their order, so one of a kind that is not modelled marks the end.
        self.real.notify(Notice::Deliveries).await.unwrap();
        let mut real = Vec::new();
        while let Some(notice) = self.notices.recv().await.filter(|it| *it != Notice::Deliveries) {
            real.push(notice);
        }
        let model = std::mem::take(&mut self.model.notices);
        self.same("notices", real, model);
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
}
