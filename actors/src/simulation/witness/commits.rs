//! What is checked of each checkpoint that the store applies.

use std::rc::Rc;

use holdover_protocol::command::CommandType;
use holdover_storage::{Fence, Hold, Position, RunId, Status};

use super::{Facts, StoredRunner, Task, Witness};
use crate::decision::Request;
use crate::hold::HoldCode;
use crate::log::{Body, Entry, Mark};
use crate::run::machine::Writes;
use crate::run::state::{Core, Part};
use crate::simulation::incident::{Incident, Tally};
use crate::simulation::plan::{Ordeal, Plan};

// As `docs/limits.md` states them.
const MAX_OPEN_CALLS: usize = 64;
const MAX_WAITING_STEERS: usize = 32;

impl Witness {
    pub fn committed(&mut self, fence: Fence, writes: &Rc<Writes>) {
        let (run, tally, outbox_bytes) = (fence.run, self.tally.clone(), self.outbox_bytes);
        let (plan, facts, task) = self.open(run);
        let is_owner =
            facts.last_claimant == Some(fence.owner) && facts.claims == fence.generation.0;
        promise!(1, is_owner, "{fence:?} wrote after its loss");
        facts.is_owned &= !writes.release;

        if tally.note_if(facts.is_text_alone(plan, writes), Incident::TextCommittedAlone) {
            facts.judge_text_alone(plan, outbox_bytes);
        }
        facts.cursors = writes.cursors;
        if writes.state.is_some() {
            facts.last_state = Some(writes.clone());
        }
        facts.take_commands(run, writes);
        facts.take_parts(run, writes, &tally);
        facts.take_log(run, &writes.log);
        facts.tokens += writes.receipts.iter().map(|(_, counts)| counts.tokens()).sum::<u64>();
        for (id, request) in &writes.decisions {
            let Request::Approval { input, .. } = request else { continue };
            facts.decisions.insert(*id, input["name"].as_str().unwrap().into());
        }
        if let Some(hold) = facts.take_view(run, writes) {
            facts.judge_hold(hold, plan, task).inspect(|cause| tally.note(*cause));
        }
    }
}

fn core(writes: &Writes) -> Option<&Core> {
    writes.state.as_ref().map(|state| &state.core)
}

impl Facts {
    /// Whether `writes` takes in events of a turn, and has nothing to store but streamed text.
    fn is_text_alone(&self, plan: &Plan, writes: &Writes) -> bool {
        // Where deltas are dropped, any text in the log is a whole message.
        let is_streamed =
            |entry: &Entry| plan.spec.agent.keep_deltas && matches!(entry.body, Body::Text { .. });
        self.is_in_turn()
            && writes.cursors.source_seq > self.cursors.source_seq
            && writes.cursors.controls_seen == self.cursors.controls_seen
            && writes.log.iter().all(is_streamed)
            && writes.added_parts.is_empty()
            && writes.view.is_none()
            && !writes.release
            && core(writes).is_none_or(|new| self.last_state.as_deref().and_then(core) == Some(new))
    }

    /// One is due after a connection's replay, and one whenever half the Runner's window is used.
    fn judge_text_alone(&mut self, plan: &Plan, outbox_bytes: u64) {
        let half_windows = self.received_bytes / (super::runner::window(outbox_bytes) / 2);
        let due = self.connections + if plan.spec.agent.keep_deltas { half_windows } else { 0 };
        self.commits_of_text_alone += 1;
        promise!(6, self.commits_of_text_alone <= due, "the text of {} made a commit", plan.run);
    }

    fn take_commands(&mut self, run: RunId, writes: &Writes) {
        let record = core(writes).and_then(|core| core.runner.as_ref());
        if let Some(id) = record.map(|runner| &runner.identity.runner_instance_id)
            && self.runners.last().is_none_or(|last| last.id != *id)
        {
            self.runners.push(StoredRunner { id: id.clone(), last_event: 0, commands: Vec::new() });
        }
        let Some(runner) = self.runners.last_mut() else { return };
        runner.last_event = writes.cursors.source_seq;
        for (_, part) in &writes.added_parts {
            let Part::Command(command) = &**part else { continue };
            let forbidden =
                command.kind == CommandType::TurnStart && (self.stop_known || self.pause_known);
            promise!(5, !forbidden, "the turn of {run} was started over a Stop or a pause");
            runner.commands.push(part.clone());
        }
    }

    fn take_parts(&mut self, run: RunId, writes: &Writes, tally: &Tally) {
        writes.removed_parts.iter().for_each(|number| _ = self.parts.remove(number));
        self.parts.extend(writes.added_parts.iter().cloned());
        let count = |is_one: fn(&Part) -> bool| self.parts.values().filter(|it| is_one(it)).count();

        let calls = count(|part| matches!(part, Part::Call(_) | Part::Decision { .. }));
        promise!(7, calls <= MAX_OPEN_CALLS, "{run} has {calls} calls open");
        tally.note_if(calls == MAX_OPEN_CALLS, Incident::OpenCallsAtLimit);

        let steers =
            count(|part| matches!(part, Part::Command(it) if it.kind == CommandType::TurnSteer));
        promise!(7, steers <= MAX_WAITING_STEERS, "{run} has {steers} steers waiting");
        tally.note_if(steers == MAX_WAITING_STEERS, Incident::WaitingSteersAtLimit);
    }

    fn take_log(&mut self, run: RunId, entries: &[Entry]) {
        for entry in entries {
            let end = self.log.last().map_or(Position { marks: 1, text: 0 }, Entry::end);
            promise!(
                2,
                entry.start == end,
                "the log of {run} has a gap or an overlap at {entry:?}"
            );
            if let Body::Mark { mark: Mark::ToolCall { call, input, .. }, .. } = &entry.body {
                self.calls.insert(*call, input.to_value()["name"].as_str().unwrap().into());
            }
            self.log.push(entry.clone());
        }
    }

    /// Gives the run's hold, if that is new.
    fn take_view<'a>(&mut self, run: RunId, writes: &'a Writes) -> Option<&'a Hold> {
        let (status, summary, outcome) = writes.view.as_ref()?;
        promise!(3, !self.status.is_final() || self.status == *status, "{run} ended twice");
        promise!(3, self.outcome.is_none() || outcome.is_none(), "{run} has a second outcome");
        let stops = [Status::Stopping, Status::Stopped].contains(status);
        promise!(
            5,
            stops || !self.stop_known,
            "{run} is {status:?} under an owner that claimed it after its Stop"
        );
        self.status = *status;
        self.outcome = outcome.clone().or(self.outcome.take());
        let earlier = std::mem::replace(&mut self.hold, summary.hold.clone());
        summary.hold.as_ref().filter(|_| earlier != summary.hold)
    }

    /// Gives the incident that the hold is, if it is one.
    fn judge_hold(&self, hold: &Hold, plan: &Plan, task: &Task) -> Option<Incident> {
        let outcome_is_unknown =
            self.claims > 1 || hold.call.is_some_and(|call| self.unanswered.contains(&call));
        match hold.code.parse().unwrap() {
            HoldCode::ToolOutcomeUnknown if outcome_is_unknown => {
                Some(Incident::HeldForToolOutcome)
            }
            HoldCode::EnvironmentUnreachable if self.environment_failed => {
                Some(Incident::HeldForEnvironment)
            }
            HoldCode::SessionEvidenceMissing if task.damaged => Some(Incident::HeldForEvidence),
            // No other outage here is longer than a Runner's grace.
            HoldCode::RunnerUnreachable if plan.ordeal == Some(Ordeal::RunnerCutOff) => None,
            _ => broken!(4, "{} is held without cause: {hold:?}", plan.run),
        }
    }
}
