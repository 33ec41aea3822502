//! Commit, then act: when a checkpoint is due, what it holds, and when effects are let out.
//!
//! No handler says that it needs a commit. That is found here by comparing the run with what was
//! last written, so none can forget to.

use std::mem::take;
use std::sync::Arc;

use holdover_protocol::controller::MAX_UNACKNOWLEDGED_BYTES;
use holdover_protocol::message::ToRunner;
use holdover_storage::{Counts, Cursors, DecisionId, Status, Summary};

use super::{Effect, Machine, Restored};
use crate::decision::Request;
use crate::log::{self, Body, Entry};
use crate::run::result::Outcome;
use crate::run::source::Snapshot;
use crate::run::state::{Core, Part, State};

/// With this many effects waiting for commits, the Runner's socket is left unread.
const MAX_WAITING_EFFECTS: usize = 1024;

/// One checkpoint, before it is sealed. It holds only what has changed.
#[derive(Debug, Clone, Default)]
pub struct Writes {
    pub cursors: Cursors,
    pub state: Option<State>,
    pub added_parts: Vec<(i32, Arc<Part>)>,
    pub removed_parts: Vec<i32>,
    pub log: Vec<Entry>,
    pub snapshot: Option<Snapshot>,
    /// What readers are shown. The outcome is there in the commit that finishes the run.
    pub view: Option<(Status, Summary, Option<Outcome>)>,
    /// Rises in usage, each numbered by its place in the log.
    pub receipts: Vec<(i64, Counts)>,
    pub decisions: Vec<(DecisionId, Request)>,
    pub withdrawn: Vec<DecisionId>,
    /// The owner gives the run up with this commit.
    pub release: bool,
}

/// What waits for the next commit.
#[derive(Debug, Default)]
pub(super) struct Staged {
    pub log: Vec<Entry>,
    pub receipts: Vec<(i64, Counts)>,
    pub decisions: Vec<(DecisionId, Request)>,
    pub withdrawn: Vec<DecisionId>,
    /// Something in `log` must not be shown or acknowledged before it is committed.
    pub urgent: bool,
    /// Of the events received since the last commit began.
    pub weight: u64,
}

/// The run as of the last commit that was begun.
#[derive(Debug)]
pub(super) struct Written {
    state: State,
    cursors: Cursors,
    status: Status,
    summary: Summary,
}

impl Written {
    pub fn of(restored: &Restored) -> Self {
        let Restored { state, cursors, status, summary, .. } = restored;
        Self { state: state.clone(), cursors: *cursors, status: *status, summary: summary.clone() }
    }
}

/// Effects, in order, by what they wait for.
#[derive(Debug, Default)]
pub(super) struct Gate {
    /// These wait for nothing.
    pub ready: Vec<Effect>,
    /// `Some` while a commit is in flight.
    behind_commit: Option<Vec<Effect>>,
    /// These wait for a commit that has not begun.
    behind_next: Vec<Effect>,
    /// That commit is to begin as soon as it can.
    due: bool,
}

impl Machine {
    /// Finds whether the input just handled calls for a commit, and queues its effects behind any.
    pub(super) fn end_step(&mut self, from_runner: bool) {
        self.stage_entries();
        let dirty = self.is_dirty();
        let has_unsaved_events = self.spec.agent.keep_deltas
            && self.cursors.source_seq != self.written.cursors.source_seq;
        let wants_ack = self.wants_ack();
        // The rest of a batch is on its way, and shares this commit.
        let can_wait = from_runner && self.is_mid_batch();
        self.gate.due |=
            (dirty && !can_wait) || (wants_ack && has_unsaved_events) || self.volatile.releasing;

        if dirty || self.gate.due {
            self.gate.behind_next.append(&mut self.effects);
            return;
        }
        if wants_ack && let Some(ack) = self.take_ack() {
            self.effects.push(ack);
        }
        let queue = self.gate.behind_commit.as_mut().unwrap_or(&mut self.gate.ready);
        queue.append(&mut self.gate.behind_next);
        queue.append(&mut self.effects);
    }

    /// Drops every open command. One that no commit has taken yet will never be stored, so it must
    /// not be sent either.
    pub(super) fn withdraw_commands(&mut self) {
        self.parts.remove(|part| matches!(part, Part::Command(_)));
        for waiting in [&mut self.effects, &mut self.gate.behind_next] {
            waiting.retain(|effect| !matches!(effect, Effect::Send(_, ToRunner::Command(_))));
        }
    }

    fn stage_entries(&mut self) {
        if self.entries.is_empty() {
            return;
        }
        let entries = take(&mut self.entries);
        for entry in entries.iter().filter(|entry| !matches!(entry.body, Body::Preview { .. })) {
            // Deltas are replayed until acknowledged, so they can wait. Without them nothing can.
            self.staged.urgent |=
                matches!(entry.body, Body::Mark { .. }) || !self.spec.agent.keep_deltas;
            log::append(&mut self.staged.log, entry.clone());
        }
        self.effects.insert(0, Effect::Publish(entries));
    }

    /// A part's removal is not enough: it only spares a harmless resend, so it can wait.
    fn is_dirty(&self) -> bool {
        self.staged.urgent
            || self.core != self.written.state.core
            || self.parts.unwritten().next().is_some()
            || self.cursors.controls_seen != self.written.cursors.controls_seen
            || self.view_changed()
    }

    fn view_changed(&self) -> bool {
        self.status != self.written.status || self.summary != self.written.summary
    }

    /// The checkpoint to write now, if one is due and none is in flight.
    pub fn poll_commit(&mut self) -> Option<Writes> {
        if self.gate.behind_commit.is_some() || !take(&mut self.gate.due) {
            return None;
        }
        let ack = self.take_ack();
        let effects = ack.into_iter().chain(take(&mut self.gate.behind_next));
        self.gate.behind_commit = Some(effects.collect());

        let (parts, last_part) = self.parts.manifest();
        let (core, messages) = (self.core.clone(), self.messages.clone());
        let state = State { core, messages, parts, last_part };
        let (added_parts, removed_parts) = self.parts.take_changes();
        let Staged { log, receipts, decisions, withdrawn, .. } = take(&mut self.staged);
        let just_finished = self.core.finished != self.written.state.core.finished;
        let outcome = just_finished.then(|| self.outcome());
        let view = self.view_changed() || just_finished;
        let writes = Writes {
            cursors: self.cursors,
            snapshot: snapshot(&state.core)
                .filter(|new| Some(new) != snapshot(&self.written.state.core).as_ref()),
            // A new run's state is not stored yet, and a checkpoint without one counts as damaged.
            state: (state != self.written.state || state == State::default())
                .then(|| state.clone()),
            view: view.then(|| (self.status, self.summary.clone(), outcome)),
            added_parts,
            removed_parts,
            log,
            receipts,
            decisions,
            withdrawn,
            release: self.volatile.releasing,
        };
        let (cursors, status, summary) = (self.cursors, self.status, self.summary.clone());
        self.written = Written { state, cursors, status, summary };
        Some(writes)
    }

    /// The checkpoint from [`Self::poll_commit`] is committed.
    pub fn committed(&mut self) {
        self.gate.ready.extend(self.gate.behind_commit.take().into_iter().flatten());
    }

    /// The effects that wait for no commit any more, in order.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        take(&mut self.gate.ready)
    }

    /// Whether the Runner's socket should be left unread until the commit in flight ends.
    pub fn is_saturated(&self) -> bool {
        let queued = self.gate.behind_commit.as_ref().map(Vec::len);
        queued.is_some_and(|queued| {
            self.staged.weight >= MAX_UNACKNOWLEDGED_BYTES
                || queued + self.gate.behind_next.len() >= MAX_WAITING_EFFECTS
        })
    }
}

fn snapshot(core: &Core) -> Option<Snapshot> {
    Some(Snapshot { conversation: core.conversation.clone()?, handoff: core.handoff.clone() })
}
