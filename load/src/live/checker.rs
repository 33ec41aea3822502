//! Counts events that were lost, repeated or acknowledged before they were committed.
//!
//! It takes nothing on a server's word. What was said and what was acknowledged come from the
//! Runner's side, what is committed comes from the tables, and each word carries its number.

use std::collections::VecDeque;
use std::iter::Sum;
use std::ops::Add;

use holdover_storage::workload::Committed;

use crate::report::{Arm, Gate};

/// Longer than any word.
const MAX_WORD: usize = 32;

/// The text of an agent's delta. The scripted agent's `say` has the same.
pub fn word(number: usize) -> String {
    format!("w{number} ")
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Anomalies {
    pub lost: usize,
    pub repeated: usize,
    /// Out of order, or never said.
    pub misplaced: usize,
    /// Acknowledged before they were committed.
    pub premature: usize,
}

impl Add for Anomalies {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            lost: self.lost + other.lost,
            repeated: self.repeated + other.repeated,
            misplaced: self.misplaced + other.misplaced,
            premature: self.premature + other.premature,
        }
    }
}

impl Sum for Anomalies {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}

impl Anomalies {
    /// Adds the counts to `arm`, and gives their gates.
    pub fn judge(self, arm: &mut Arm) -> [Gate; 4] {
        [
            ("events_lost", self.lost),
            ("events_repeated", self.repeated),
            ("events_misplaced", self.misplaced),
            ("events_acknowledged_early", self.premature),
        ]
        .map(|(key, count)| arm.forbid(key, count))
    }
}

/// What one reader, a viewer or a transcript, has got of one agent's words.
#[derive(Debug)]
pub struct Reader {
    seen: Vec<bool>,
    /// One past the highest word so far.
    reached: usize,
    unfinished: String,
    anomalies: Anomalies,
}

impl Reader {
    pub fn expecting(words: usize) -> Self {
        let seen = vec![false; words];
        Self { seen, reached: 0, unfinished: String::new(), anomalies: Anomalies::default() }
    }

    /// Text may be cut anywhere.
    pub fn read(&mut self, text: &str) {
        let text = std::mem::take(&mut self.unfinished) + text;
        let mut words = text.split(' ');
        // Cut, so that text without spaces is not copied again and again.
        self.unfinished = words.next_back().unwrap_or_default().chars().take(MAX_WORD).collect();
        for word in words {
            let number = word.strip_prefix('w').and_then(|number| number.parse::<usize>().ok());
            match number.filter(|number| *number < self.seen.len()) {
                Some(number) if self.seen[number] => self.anomalies.repeated += 1,
                Some(number) => {
                    self.seen[number] = true;
                    self.anomalies.misplaced += usize::from(number < self.reached);
                    self.reached = self.reached.max(number + 1);
                }
                None => self.anomalies.misplaced += 1,
            }
        }
    }

    pub fn reached(&self) -> usize {
        self.reached
    }

    /// `said` may be fewer words than were expected.
    pub fn anomalies(&self, said: usize) -> Anomalies {
        let (due, undue) = self.seen.split_at(said.min(self.seen.len()));
        let invented = undue.iter().filter(|seen| **seen).count();
        Anomalies {
            lost: said - due.iter().filter(|seen| **seen).count(),
            misplaced: self.anomalies.misplaced
                + invented
                + usize::from(!self.unfinished.is_empty()),
            ..self.anomalies
        }
    }
}

/// One Runner's events, each kept until its ACK has been held against the tables.
#[derive(Debug, Default)]
pub struct EmittedEvents {
    /// How many events have been checked.
    audited: u64,
    /// For each later event, the bytes of text up to its end.
    text_ends: VecDeque<i64>,
    text: i64,
}

impl EmittedEvents {
    pub fn emitted(&mut self, text_bytes: usize) {
        self.text += text_bytes as i64;
        self.text_ends.push_back(self.text);
    }

    pub fn last(&self) -> u64 {
        self.audited + self.text_ends.len() as u64
    }

    pub fn audited(&self) -> u64 {
        self.audited
    }

    /// How many events up to `acked` are not committed. `committed` must have been read after that
    /// ACK came.
    pub fn audit(&mut self, acked: u64, committed: Committed) -> usize {
        let mut premature = 0;
        while self.audited < acked
            && let Some(text_end) = self.text_ends.pop_front()
        {
            self.audited += 1;
            let stored = self.audited.cast_signed() <= committed.source_seq;
            premature += usize::from(!stored || text_end > committed.text);
        }
        premature
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn anomalies(said: usize, pieces: &[&str]) -> Anomalies {
        let mut reader = Reader::expecting(said + 1);
        pieces.iter().for_each(|piece| reader.read(piece));
        reader.anomalies(said)
    }

    #[test]
    fn each_anomaly_in_a_text_is_counted_as_what_it_is() {
        let none = Anomalies::default();
        assert_eq!(anomalies(3, &["w0 w", "1", " w2 "]), none);
        assert_eq!(anomalies(4, &["w0 w2 "]), Anomalies { lost: 2, ..none });
        assert_eq!(anomalies(3, &["w0 w1 ", "w0 w1 w2 "]), Anomalies { repeated: 2, ..none });
        assert_eq!(anomalies(3, &["w0 w2 w1 "]), Anomalies { misplaced: 1, ..none });
        assert_eq!(anomalies(1, &["w0 w1 w9 x w"]), Anomalies { misplaced: 4, ..none });
    }

    #[test]
    fn an_ack_is_early_if_the_head_or_the_log_lacks_its_event() {
        let audit = |acked, source_seq, text| {
            let mut events = EmittedEvents::default();
            [0, 3, 3, 3].into_iter().for_each(|bytes| events.emitted(bytes));
            let early = events.audit(acked, Committed { source_seq, text });
            assert_eq!(events.audit(acked, Committed::default()), 0, "each is counted once");
            early
        };
        assert_eq!(audit(3, 3, 6), 0);
        assert_eq!(audit(3, 4, 9), 0);
        assert_eq!(audit(4, 2, 9), 2);
        assert_eq!(audit(4, 4, 6), 1);
    }

    #[test]
    fn one_anomaly_fails_its_gate() {
        let gates =
            Anomalies { premature: 1, ..Anomalies::default() }.judge(&mut Arm::new("a", "a"));
        assert_eq!(gates.map(|gate| gate.passed), [true, true, true, false].map(Some));
    }
}
