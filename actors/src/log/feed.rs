//! The live end of one run's log, in its owner's memory.
//!
//! Viewers pull from it at their own pace, so a slow one holds nothing and slows nobody: it falls
//! off the end and reads the database instead.

use holdover_storage::Position;
use tokio::sync::watch;

use super::{Body, Cursor, Entry, append};

/// How many entries that are safely elsewhere stay, so that a viewer who keeps up needs no SQL.
const KEPT_ENTRIES: usize = 64;
const KEPT_TEXT_BYTES: i64 = 256 * 1024;

#[derive(Debug, Default)]
struct Tail {
    entries: Vec<Entry>,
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
                match entry.body {
                    Body::Preview { .. } if !watched => {}
                    // A preview has no position, so it must not grow once a viewer may have it.
                    Body::Preview { .. } => tail.entries.push(entry),
                    _ if tail.end_is_committed() => tail.entries.push(entry),
                    _ => append(&mut tail.entries, entry),
                }
            }
        });
    }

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

    fn end_is_committed(&self) -> bool {
        self.entries.last().is_none_or(|last| Cursor(self.committed).has_reached(last.end()))
    }

    fn trim(&mut self, watched: bool) {
        let spare = |(index, entry): &(usize, &Entry)| {
            let recent = self.entries.len() - index <= KEPT_ENTRIES
                && self.end.text - entry.start.text <= KEPT_TEXT_BYTES;
            Cursor(self.committed).has_reached(entry.end()) && !(watched && recent)
        };
        let count = self.entries.iter().enumerate().take_while(spare).count();
        self.entries.drain(..count);
        self.dropped += count;
    }
}

pub(crate) struct Reader {
    receiver: watch::Receiver<Tail>,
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
        let unseen = tail.entries.iter().zip(tail.dropped..).filter(|(entry, index)| {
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
