//! The large, unfinished things of a run, each of which is stored once as a row of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use holdover_protocol::command::Command;

use crate::run::result::RunResult;
use crate::run::state::{Part, PendingCall};

/// A run's live parts, and how they differ from the stored ones.
#[derive(Debug)]
pub(super) struct Parts {
    live: BTreeMap<i32, Arc<Part>>,
    last: i32,
    /// Parts numbered above this are not stored yet.
    last_written: i32,
    removed: Vec<i32>,
}

impl Parts {
    pub fn new(live: BTreeMap<i32, Arc<Part>>, last: i32) -> Self {
        Self { live, last, last_written: last, removed: Vec::new() }
    }

    pub fn add(&mut self, part: Part) {
        self.last += 1;
        self.live.insert(self.last, Arc::new(part));
    }

    /// Removes the parts that match, and gives the first of them.
    pub fn remove(&mut self, matches: impl Fn(&Part) -> bool) -> Option<Part> {
        let removed: Vec<_> = self.live.extract_if(.., |_, part| matches(part)).collect();
        let stored = removed.iter().map(|(number, _)| *number);
        self.removed.extend(stored.filter(|number| *number <= self.last_written));
        removed.into_iter().next().map(|(_, part)| Arc::unwrap_or_clone(part))
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &Part> {
        self.live.values().map(Arc::as_ref)
    }

    pub fn count(&self) -> usize {
        self.live.len()
    }

    /// Those without a result, in order.
    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        self.iter().filter_map(|part| match part {
            Part::Command(command) => Some(command),
            _ => None,
        })
    }

    pub fn calls(&self) -> impl Iterator<Item = &PendingCall> {
        self.iter().filter_map(|part| match part {
            Part::Call(call) => Some(call),
            _ => None,
        })
    }

    pub fn result(&self) -> Option<&RunResult> {
        self.iter().find_map(|part| match part {
            Part::Result(result) => Some(result),
            _ => None,
        })
    }

    pub fn awaits_decision(&self) -> bool {
        self.iter().any(|part| matches!(part, Part::Decision { .. }))
    }

    pub fn unwritten(&self) -> impl Iterator<Item = (i32, &Arc<Part>)> {
        self.live.range(self.last_written + 1..).map(|(number, part)| (*number, part))
    }

    /// The live parts' numbers, and the last number used.
    pub fn manifest(&self) -> (Vec<i32>, i32) {
        (self.live.keys().copied().collect(), self.last)
    }

    /// What to add and what to remove, which from now on count as written.
    pub fn take_changes(&mut self) -> (Vec<(i32, Arc<Part>)>, Vec<i32>) {
        let added = self.unwritten().map(|(number, part)| (number, part.clone())).collect();
        self.last_written = self.last;
        (added, std::mem::take(&mut self.removed))
    }
}
