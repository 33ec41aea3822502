//! A viewer's place in a run's log.

use std::fmt;
use std::str::FromStr;

use holdover_storage::Position;

use super::{Body, Entry, append};

/// What a viewer has seen. Entries from any source pass through it, in any overlap, and each
/// character comes out once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cursor(pub Position);

#[derive(Debug, PartialEq)]
enum Placement {
    /// What is new of the entry.
    New(Entry),
    Seen,
    /// Something before the entry has not been seen.
    Gap,
}

impl Cursor {
    pub fn has_reached(self, position: Position) -> bool {
        self.0.marks >= position.marks && self.0.text >= position.text
    }

    fn place(&mut self, entry: &Entry) -> Placement {
        if !self.has_reached(entry.start) {
            return Placement::Gap;
        }
        let body = match &entry.body {
            Body::Preview { .. } if self.0.text == entry.start.text => entry.body.clone(),
            Body::Mark { .. } if self.0.marks == entry.start.marks => entry.body.clone(),
            Body::Text { message, text } if self.0.text < entry.end().text => {
                // Only a cursor that a viewer made up can point into a character.
                let seen = text.floor_char_boundary((self.0.text - entry.start.text) as usize);
                self.0.text = entry.start.text + seen as i64;
                Body::Text { message: *message, text: text[seen..].to_owned() }
            }
            _ => return Placement::Seen,
        };
        let new = Entry { start: self.0, body };
        self.0 = new.end();
        Placement::New(new)
    }

    /// What is new in `entries`, up to the first gap.
    pub(crate) fn take<'a>(&mut self, entries: impl IntoIterator<Item = &'a Entry>) -> Vec<Entry> {
        let mut new = Vec::new();
        for entry in entries {
            match self.place(entry) {
                Placement::New(entry) => append(&mut new, entry),
                Placement::Seen => {}
                Placement::Gap => break,
            }
        }
        new
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0.marks, self.0.text)
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let count = |text: &str| text.parse().ok().filter(|count| *count >= 0).ok_or(());
        let (marks, text) = text.split_once('.').ok_or(())?;
        Ok(Self(Position { marks: count(marks)?, text: count(text)? }))
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::log::Mark;

    fn text(marks: i64, offset: i64, text: &str) -> Entry {
        let body = Body::Text { message: 1, text: text.into() };
        Entry { start: Position { marks, text: offset }, body }
    }

    fn mark(marks: i64, text: i64) -> Entry {
        let body = Body::Mark { at: Timestamp::UNIX_EPOCH, mark: Mark::TurnStarted };
        Entry { start: Position { marks, text }, body }
    }

    #[test]
    fn a_viewer_ahead_of_the_log_sees_a_takeover_and_no_text_twice() {
        let mut cursor = Cursor::default();
        assert_eq!(cursor.take(&[text(0, 0, "naï")]), [text(0, 0, "naï")]);
        // The successor logs its claim first, and then the replay in one piece.
        let successor = [mark(0, 0), text(1, 0, "naïve")];
        assert_eq!(cursor.take(&successor), [mark(0, 4), text(1, 4, "ve")]);
        assert_eq!(cursor.take(&successor), []);
        assert_eq!(cursor.to_string().parse(), Ok(cursor));
    }

    #[test]
    fn nothing_is_taken_across_a_gap() {
        assert_eq!(Cursor::default().take(&[mark(0, 3), text(1, 3, "x")]), []);
        assert_eq!(Cursor::default().take(&[text(1, 0, "x")]), []);
    }

    #[test]
    fn a_made_up_cursor_cannot_split_a_character() {
        let mut cursor: Cursor = "0.3".parse().unwrap();
        assert_eq!(cursor.take(&[text(0, 0, "naïve")]), [text(0, 2, "ïve")]);
        assert_eq!("-1.0".parse::<Cursor>(), Err(()));
    }
}
