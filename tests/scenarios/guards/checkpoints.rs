//! Any series of batches of checkpoints, on real Postgres, against what they should add up to.

use std::collections::BTreeMap;
use std::time::Duration;

use holdover_config::parse_keys;
use holdover_storage::{
    Checkpoint, Cursors, Fence, Generation, NewRun, Position, RunId, RunKey, ServerId, Slot, Store,
    StoreOptions, Verdict,
};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::Index;

use super::*;

const RUNS: usize = 3;

#[derive(Debug, Clone)]
struct Change {
    state: Option<String>,
    added: Vec<String>,
    removed: Option<Index>,
    log: Option<String>,
    flaw: Option<Flaw>,
}

#[derive(Debug, Clone, Copy)]
enum Flaw {
    OldGeneration,
    SkipsASequenceNumber,
}

/// What a run's checkpoint should read as.
#[derive(Debug, Clone, Default, PartialEq)]
struct Stored {
    seq: i64,
    cursors: Cursors,
    state: Option<String>,
    parts: BTreeMap<i32, String>,
    log: Vec<String>,
}

struct Owned {
    fence: Fence,
    key: RunKey,
    stored: Stored,
}

fn change() -> impl Strategy<Value = Change> {
    let content = || vec(any::<char>(), 0..40).prop_map(String::from_iter);
    let flaw = prop_oneof![Just(Flaw::OldGeneration), Just(Flaw::SkipsASequenceNumber)];
    let (maybe, removed) = (|| option::of(content()), option::of(any::<Index>()));
    (maybe(), vec(content(), 0..3), removed, maybe(), option::weighted(0.2, flaw))
        .prop_map(|(state, added, removed, log, flaw)| Change { state, added, removed, log, flaw })
}

impl Owned {
    async fn admit(store: &Store, owner: ServerId) -> Self {
        let id = RunId::generate();
        let run = NewRun {
            id,
            company: "acme",
            task: &id.to_string(),
            agent: AGENT,
            idempotency_key: None,
            fingerprint: "",
            webhooks: &[],
            request: &"request",
            spec: &"spec",
            log: &"prompt",
        };
        store.admit(owner, &run).await.unwrap();
        let head = store.peek(id).await.unwrap().unwrap();
        let (parts, log) = ([(0, "spec".into())].into(), vec!["prompt".into()]);
        let stored = Stored { cursors: head.cursors, parts, log, ..Stored::default() };
        let fence = Fence { run: id, owner, generation: head.generation };
        Self { fence, key: head.key.unwrap(), stored }
    }

    /// Gives the checkpoint and the verdict that it is due.
    fn write(&mut self, change: &Change) -> (Checkpoint, Verdict) {
        let (mut next, key) = (self.stored.clone(), &self.key);
        next.seq += 1;
        next.cursors.source_seq += 2;
        next.cursors.log.text += i64::from(change.log.is_some());
        next.state = change.state.clone().or(next.state);
        next.log.extend(change.log.clone());
        let live = Vec::from_iter(next.parts.keys().copied());
        let removed = change.removed.filter(|_| !live.is_empty()).map(|it| *it.get(&live));
        next.parts.retain(|number, _| Some(*number) != removed);
        let added = (next.seq as i32 * 10..).zip(change.added.clone());
        next.parts.extend(added.clone());

        let mut checkpoint = Checkpoint {
            fence: self.fence,
            seq: next.seq,
            cursors: next.cursors,
            state: change.state.as_ref().map(|state| key.seal(Slot::State, state)),
            added_parts: added.map(|(n, part)| (n, key.seal(Slot::Part(n), &part))).collect(),
            removed_parts: removed.into_iter().collect(),
            log: change.log.as_ref().map(|entry| key.seal(Slot::Log(next.cursors.log), entry)),
            snapshot: None,
            view: None,
            receipts: Vec::new(),
            decisions: Vec::new(),
            withdrawn: Vec::new(),
            release: false,
        };
        match change.flaw {
            Some(Flaw::OldGeneration) => checkpoint.fence.generation = Generation(0),
            Some(Flaw::SkipsASequenceNumber) => checkpoint.seq += 1,
            None => self.stored = next,
        }
        (checkpoint, change.flaw.map_or(Verdict::Committed, |_| Verdict::Fenced))
    }

    async fn read(&self, store: &Store) -> Stored {
        let (run, key) = (self.fence.run, &self.key);
        let head = store.peek(run).await.unwrap().unwrap();
        let part = |(n, part): (i32, Vec<u8>)| (n, key.open(Slot::Part(n), &part).unwrap());
        Stored {
            seq: head.seq,
            cursors: head.cursors,
            state: head.state.map(|state| key.open(Slot::State, &state).unwrap()),
            parts: head.parts.into_iter().map(part).collect(),
            log: store.log_after(run, key, Position::default()).await.unwrap().commits,
        }
    }
}

#[test]
fn a_checkpoint_is_stored_whole_and_once_or_not_at_all_whatever_shares_its_batch() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (world, owner) = (runtime.block_on(World::new()), ServerId::generate());
    let (store, _lock) = runtime.block_on(async {
        let (url, keys) = (world.database.url(), parse_keys(&world.key).unwrap());
        let store = Store::open(&url, &keys, StoreOptions::default()).await.unwrap();
        let lock = store.lock(owner, drop).await.unwrap();
        lock.enrol("", &store.keyring.ids(), true).await.unwrap();
        lock.renew("", Duration::from_secs(3600)).await.unwrap();
        (store, lock)
    });

    // A batch is sent twice when the first reply is lost.
    let batches = vec((vec(option::of(change()), RUNS), 1..=2), 1..6);
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(24) };
    proptest!(config, |(batches in batches)| runtime.block_on(async {
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            runs.push(Owned::admit(&store, owner).await);
        }
        for (changes, sendings) in &batches {
            let writes = runs.iter_mut().zip(changes).filter_map(|(run, it)| Some(run.write(it.as_ref()?)));
            let (batch, due): (Vec<_>, Vec<_>) = writes.unzip();
            for _ in 0..*sendings {
                assert_eq!(store.commit(owner, &Vec::from_iter(&batch)).await.unwrap(), due);
            }
        }
        for run in &runs {
            assert_eq!(run.read(&store).await, run.stored);
        }
    }));
}
