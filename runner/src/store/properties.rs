//! What holds of the journal after any writes and any fault.

use std::os::unix::fs::symlink;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use tempfile::TempDir;

use super::tests::{commit, event, open};
use super::*;

/// Every write to it fails as one to a full disk does.
const FULL_DISK: &str = "/dev/full";

/// The texts of a write's events, and how many events it leaves unacknowledged.
type Write = (Vec<String>, u64);

fn writes() -> impl Strategy<Value = Vec<Write>> {
    let text = vec(any::<char>(), 0..20).prop_map(String::from_iter);
    vec((vec(text, 1..4), 0..5u64), 1..5)
}

struct Written {
    store: Store,
    state: Durable,
    /// The file's length and the encoded state: at first, and after each write.
    history: Vec<(usize, Vec<u8>)>,
    next: Vec<Record>,
    dir: TempDir,
}

impl Written {
    fn new(writes: &[Write]) -> Self {
        // In memory, as a sync would only take time.
        let dir = TempDir::new_in("/dev/shm").unwrap();
        let (mut store, mut state) = open(dir.path()).unwrap();
        let (mut history, mut last) = (vec![(store.journal.length as usize, encode(&state))], 0u64);
        for (texts, unacknowledged) in writes {
            let mut records =
                Vec::from_iter(texts.iter().zip(last + 1..).map(|(it, n)| event(n, it)));
            last += texts.len() as u64;
            records.push(Record::Acked(last.saturating_sub(*unacknowledged)));
            commit(&mut store, &mut state, &records);
            history.push((store.journal.length as usize, encode(&state)));
        }
        Self { store, state, history, next: vec![event(last + 1, "next")], dir }
    }

    fn path(&self) -> PathBuf {
        self.dir.path().join(JOURNAL)
    }

    /// What a new Runner finds.
    fn relaunch(self) -> Result<Vec<u8>, Error> {
        drop(self.store);
        let (mut store, mut state) = open(self.dir.path())?;
        let found = encode(&state);
        commit(&mut store, &mut state, &[Record::Retired]);
        drop(store);
        assert_eq!(encode(&open(self.dir.path()).unwrap().1), encode(&state), "it cannot go on");
        Ok(found)
    }
}

fn is_full_disk<T>(outcome: Result<T, Error>) -> bool {
    matches!(outcome, Err(Error::Disk { cause, .. }) if cause.kind() == io::ErrorKind::StorageFull)
}

proptest! {
    /// Some file systems leave zeros in place of what never reached the disk.
    #[test]
    fn a_torn_tail_costs_only_its_own_write(writes in writes(), at in any::<Index>(), zeros in 0..64usize) {
        let written = Written::new(&writes);
        let (content, first) = (fs::read(written.path()).unwrap(), written.history[0].0);
        let length = first + at.index(content.len() - first + 1);
        fs::write(written.path(), [&content[..length], &vec![0; zeros]].concat()).unwrap();
        let (_, whole) = written.history.iter().rfind(|(end, _)| *end <= length).unwrap().clone();
        prop_assert_eq!(written.relaunch().unwrap(), whole);
    }

    #[test]
    fn damage_before_the_last_write_is_refused(writes in writes(), at in any::<Index>(), bits in 1..=u8::MAX) {
        let written = Written::new(&writes);
        let mut content = fs::read(written.path()).unwrap();
        content[at.index(written.history[writes.len() - 1].0)] ^= bits;
        fs::write(written.path(), content).unwrap();
        prop_assert!(written.relaunch().is_err());
    }

    #[test]
    fn a_full_disk_is_an_error_that_loses_no_earlier_write(writes in writes(), in_rewrite: bool) {
        let mut written = Written::new(&writes);
        let (before, draft) = (encode(&written.state), written.path().with_extension("new"));
        written.store.journal.file = File::options().write(true).open(FULL_DISK).unwrap();
        symlink(FULL_DISK, &draft).unwrap();
        if in_rewrite {
            written.store.journal.length = u64::MAX;
        }
        written.state.apply(written.next[0].clone());
        prop_assert!(is_full_disk(written.store.commit(&written.next, &written.state)));

        written.store._lock.unlock().unwrap();
        prop_assert!(is_full_disk(open(written.dir.path())), "a relaunch while it is still full");
        fs::remove_file(draft).unwrap();
        prop_assert_eq!(written.relaunch().unwrap(), before);
    }
}
