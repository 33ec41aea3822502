//! Runs, their checkpoints, and what people say to them. A task has one session, which names it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use holdover_storage::{
    CallId, Candidate, Cursors, DecisionId, Fence, Generation, Lineage, Notice, Position, RunId,
    ServerId, SessionId, Status, Stop, Summary, Verdict,
};
use jiff::Timestamp;

use super::Store;
use super::attempts::AttemptRow;
use crate::decision::Control;
use crate::run::Spec;
use crate::run::machine::{News, Restored, Writes};
use crate::run::source::{ENVELOPE_SCHEMA, Snapshot};
use crate::run::state::{Part, State};

pub struct Run {
    pub lineage: Lineage,
    pub spec: Arc<Spec>,
    pub status: Status,
    pub summary: Summary,
    /// `None` once it is closed.
    pub head: Option<Head>,
    pub snapshot: Option<Snapshot>,
    pub stop: Option<Stop>,
    pub open_decisions: BTreeSet<DecisionId>,
    controls: Vec<Control>,
    pub(super) attempts: BTreeMap<(CallId, i32), AttemptRow>,
}

pub struct Head {
    pub owner: Option<ServerId>,
    pub generation: Generation,
    pub seq: i64,
    pub cursors: Cursors,
    pub state: State,
    parts: BTreeMap<i32, Arc<Part>>,
}

impl Store {
    /// Says whether `server` owns the run. `None` if it has been marked dead meanwhile.
    pub fn commit_admission(
        &mut self,
        server: ServerId,
        run: RunId,
        session: SessionId,
        spec: Arc<Spec>,
    ) -> Option<bool> {
        self.unlock_run(server, run).then_some(())?;
        let earlier = self.runs.values().filter(|run| run.lineage.session == session).count();
        let first = earlier == 0;
        let head = Head {
            owner: first.then_some(server),
            generation: Generation(first.into()),
            seq: 0,
            cursors: Cursors { log: Position { marks: 1, text: 0 }, ..Cursors::default() },
            state: State::default(),
            parts: BTreeMap::new(),
        };
        let row = Run {
            lineage: Lineage { session, number: earlier as i32 + 1, first_run: 1, history_from: 1 },
            spec,
            summary: Summary { release: holdover_storage::RELEASE.into(), ..Summary::default() },
            head: Some(head),
            status: Status::Queued,
            snapshot: None,
            stop: None,
            open_decisions: BTreeSet::new(),
            controls: Vec::new(),
            attempts: BTreeMap::new(),
        };
        self.runs.insert(run, row);
        let waiting = self.active(run).filter(|active| *active != run);
        self.notices.extend(waiting.map(|run| Notice::Wake { run }));
        Some(first)
    }

    /// The first unclosed run on `run`'s task whose number is above `number`.
    fn in_line(&self, run: RunId, number: i32) -> Option<RunId> {
        let session = self.runs.get(&run)?.lineage.session;
        let waits = |row: &Run| {
            row.head.is_some() && row.lineage.session == session && row.lineage.number > number
        };
        let waiting = self.runs.iter().filter(|(_, row)| waits(row));
        waiting.min_by_key(|(_, row)| row.lineage.number).map(|(id, _)| *id)
    }

    /// The run that is first in line on `run`'s task.
    pub fn active(&self, run: RunId) -> Option<RunId> {
        self.in_line(run, 0)
    }

    fn next(&self, run: RunId) -> Option<RunId> {
        self.in_line(run, self.runs[&run].lineage.number)
    }

    pub fn inbox(&self, run: RunId) -> Option<News> {
        let (seen, row) = (self.head(run)?.cursors.controls_seen, &self.runs[&run]);
        Some(News {
            stop: row.stop.clone(),
            paused: self.paused,
            controls: (1..).zip(row.controls.clone()).filter(|(n, _)| *n > seen).collect(),
            next: self.next(run),
            ..News::default()
        })
    }

    /// With the head's sequence number.
    pub fn load(&self, me: ServerId, run: RunId) -> Option<(Restored, News, i64)> {
        let (head, row) = (self.head(run).filter(|head| head.owner == Some(me))?, &self.runs[&run]);
        let restored = Restored {
            fence: Fence { run, owner: me, generation: head.generation },
            lineage: row.lineage,
            spec: row.spec.clone(),
            state: head.state.clone(),
            parts: head.parts.clone(),
            cursors: head.cursors,
            status: row.status,
            summary: row.summary.clone(),
        };
        Some((restored, self.inbox(run)?, head.seq))
    }

    pub fn commit(&mut self, fence: Fence, seq: i64, writes: &Writes) -> Verdict {
        let ours = self.passes(fence);
        let row = self.run(fence.run);
        let head = match &mut row.head {
            Some(head) if ours && head.seq == seq - 1 => head,
            Some(head) if ours && head.seq == seq => return Verdict::Committed,
            _ => return Verdict::Fenced,
        };
        (head.seq, head.cursors) = (seq, writes.cursors);
        head.owner.take_if(|_| writes.release);
        if let Some(state) = &writes.state {
            head.state = state.clone();
        }
        head.parts.retain(|number, _| !writes.removed_parts.contains(number));
        head.parts.extend(writes.added_parts.iter().cloned());
        if let Some((status, summary, _)) = &writes.view {
            (row.status, row.summary) = (*status, summary.clone());
        }
        row.snapshot = writes.snapshot.clone().or(row.snapshot.take());
        row.open_decisions.retain(|id| !writes.withdrawn.contains(id));
        row.open_decisions.extend(writes.decisions.iter().map(|(id, _)| id));
        Verdict::Committed
    }

    /// Gives the task's next run.
    pub fn close(&mut self, fence: Fence) -> Option<RunId> {
        if self.passes(fence) {
            self.run(fence.run).head = None;
        }
        self.next(fence.run)
    }

    /// The task's earlier runs, newest first.
    pub fn candidates(&self, run: RunId) -> Vec<Candidate> {
        let Lineage { session, number, .. } = self.runs[&run].lineage;
        let candidate = |(run, row): (&RunId, &Run)| {
            let envelope = serde_json::json!({
                "schema": ENVELOPE_SCHEMA, "release": "", "run": run, "session": session,
                "snapshot_sha256": "",
            });
            Candidate {
                run: *run,
                number: row.lineage.number,
                progressed: row.summary.started_at.is_some(),
                envelope: row.snapshot.as_ref().map(|_| envelope.to_string()),
            }
        };
        let is_earlier = |row: &Run| row.lineage.session == session && row.lineage.number < number;
        let mut earlier =
            Vec::from_iter(self.runs.iter().filter(|it| is_earlier(it.1)).map(candidate));
        earlier.sort_by_key(|candidate| -candidate.number);
        earlier
    }

    /// False if the run is finished.
    pub fn request_stop(&mut self, run: RunId, force: bool) -> bool {
        let row = self.run(run);
        if row.status.is_final() {
            return false;
        }
        let requested_at = Timestamp::UNIX_EPOCH;
        let first = Stop { by: "operator".into(), reason: None, force, requested_at };
        row.stop.get_or_insert(first).force |= force;
        if row.head.as_ref().is_some_and(|head| head.generation == Generation(0)) {
            row.status = Status::Stopped;
        }
        self.notices.push(Notice::Wake { run });
        true
    }

    /// False if it is refused. An answer also settles its decision.
    pub fn post_control(&mut self, run: RunId, control: Control) -> bool {
        let row = self.run(run);
        let listens =
            !row.status.is_final() && row.status != Status::Stopping && row.stop.is_none();
        let accepted = listens
            && match &control {
                Control::Answer { decision, .. } => row.open_decisions.remove(decision),
                _ => true,
            };
        if accepted {
            row.controls.push(control);
            self.notices.push(Notice::Wake { run });
        }
        accepted
    }

    pub fn set_paused(&mut self, paused: bool) {
        if std::mem::replace(&mut self.paused, paused) != paused {
            self.notices.push(Notice::WakeAll);
        }
    }
}
