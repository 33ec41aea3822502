//! The live end of one run's log, in its owner's memory.
//!
//! Viewers pull from it at their own pace, so a slow one holds nothing and slows nobody: it falls
//! off the end and reads the database instead.

use holdover_protocol::JsonText;
use holdover_storage::Position;
use tokio::sync::watch;

use super::{Body, Cursor, Entry};

/// How much that is committed stays, so that a viewer who keeps up needs no SQL.
const KEPT_ENTRIES: usize = 64;
const KEPT_BYTES: usize = 256 * 1024;

#[derive(Debug)]
struct Kept {
    entry: Entry,
    /// The tail's `bytes` when the entry was added.
    bytes_before: usize,
}

#[derive(Debug, Default)]
struct Tail {
    entries: Vec<Kept>,
    /// The size of all that was ever added.
    bytes: usize,
    /// How many entries were dropped from the front.
    dropped: usize,
    committed: Position,
    end: Position,
    /// Nothing more will come from this owner.
    closed: bool,
}

#[derive(Debug)]
pub(crate) struct Feed(watch::Sender<Tail>);

impl Feed {
    pub fn new(committed: Position) -> Self {
        Self(watch::Sender::new(Tail { committed, end: committed, ..Tail::default() }))
    }

    pub fn publish(&self, entries: Vec<Entry>) {
        let watched = self.0.receiver_count() > 0;
        self.0.send_modify(|tail| {
            tail.trim(watched);
            for entry in entries {
                tail.end = entry.end();
                if watched || !matches!(entry.body, Body::Preview { .. }) {
                    tail.add(entry);
                }
            }
        });
    }

    /// The log up to `position` is in the database. This wakes no viewer.
    pub fn committed(&self, position: Position) {
        let watched = self.0.receiver_count() > 0;
        self.0.send_if_modified(|tail| {
            tail.committed = position;
            tail.trim(watched);
            false
        });
    }

    pub fn close(&self) {
        self.0.send_modify(|tail| tail.closed = true);
    }

    pub fn reader(&self) -> Reader {
        let receiver = self.0.subscribe();
        let previews_from = receiver.borrow().next_index();
        Reader { receiver, previews_from }
    }
}

impl Tail {
    fn next_index(&self) -> usize {
        self.dropped + self.entries.len()
    }

    fn add(&mut self, entry: Entry) {
        let bytes_before = self.bytes;
        self.bytes += match &entry.body {
            Body::Text { text, .. } | Body::Preview { text, .. } => text.len(),
            Body::Mark { mark, .. } => JsonText::of(mark).text().len(),
        };
        // A preview has no position, so it must not grow once a viewer may have it. An entry that
        // is committed must not either, or it could not be dropped.
        let committed = Cursor(self.committed);
        let growing = self.entries.last_mut().map(|last| &mut last.entry).filter(|last| {
            matches!(last.body, Body::Text { .. }) && !committed.has_reached(last.end())
        });
        if !growing.is_some_and(|last| last.absorb(&entry)) {
            self.entries.push(Kept { entry, bytes_before });
        }
    }

    fn trim(&mut self, watched: bool) {
        let spare = |(index, kept): &(usize, &Kept)| {
            let recent = self.entries.len() - index <= KEPT_ENTRIES
                && self.bytes - kept.bytes_before <= KEPT_BYTES;
            Cursor(self.committed).has_reached(kept.entry.end()) && !(watched && recent)
        };
        let count = self.entries.iter().enumerate().take_while(spare).count();
        self.entries.drain(..count);
        self.dropped += count;
    }
}

pub(crate) struct Reader {
    receiver: watch::Receiver<Tail>,
    /// The index of the first entry that is new as a preview, which no cursor can tell.
    previews_from: usize,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Reading {
    Entries(Vec<Entry>),
    /// What comes next is only in the database.
    Behind,
    UpToDate,
    Closed,
}

impl Reader {
    pub fn read(&mut self, cursor: &mut Cursor) -> Reading {
        let tail = self.receiver.borrow_and_update();
        let entries = tail.entries.iter().map(|kept| &kept.entry);
        let unseen = entries.zip(tail.dropped..).filter(|(entry, index)| {
            !matches!(entry.body, Body::Preview { .. }) || *index >= self.previews_from
        });
        let entries = cursor.take(unseen.map(|(entry, _)| entry));
        let up_to_date = cursor.has_reached(tail.end);
        if up_to_date || !entries.is_empty() {
            self.previews_from = tail.next_index();
        }
        match (entries.is_empty(), up_to_date) {
            (false, _) => Reading::Entries(entries),
            (true, false) => Reading::Behind,
            (true, true) if tail.closed => Reading::Closed,
            (true, true) => Reading::UpToDate,
        }
    }

    /// False once the feed is gone.
    pub async fn changed(&mut self) -> bool {
        self.receiver.changed().await.is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(offset: i64, text: &str) -> Entry {
        let body = Body::Text { message: 1, text: text.into() };
        Entry { start: Position { marks: 0, text: offset }, body }
    }

    #[test]
    fn a_viewer_does_not_make_the_feed_keep_large_marks() {
        let feed = Feed::new(Position::default());
        let _viewer = feed.reader();
        for marks in 0..10 {
            let mark = crate::log::Mark::Steer { text: "x".repeat(KEPT_BYTES / 3) };
            let body = Body::Mark { at: jiff::Timestamp::UNIX_EPOCH, mark };
            feed.publish(vec![Entry { start: Position { marks, text: 0 }, body }]);
            feed.committed(Position { marks: marks + 1, text: 0 });
        }
        assert_eq!(feed.0.borrow().entries.len(), 2);
    }

    #[test]
    fn uncommitted_text_waits_for_a_late_viewer_and_committed_text_does_not() {
        let feed = Feed::new(Position::default());
        feed.publish(vec![text(0, "ab")]);
        feed.committed(Position { marks: 0, text: 2 });
        feed.publish(vec![text(2, "cd")]);
        feed.publish(vec![text(4, "ef")]);

        let (mut reader, mut cursor) = (feed.reader(), Cursor::default());
        assert_eq!(reader.read(&mut cursor), Reading::Behind);
        cursor.take(&[text(0, "ab")]);
        assert_eq!(reader.read(&mut cursor), Reading::Entries(vec![text(2, "cdef")]));
        assert_eq!(reader.read(&mut cursor), Reading::UpToDate);
        feed.close();
        assert_eq!(reader.read(&mut cursor), Reading::Closed);
    }
}
