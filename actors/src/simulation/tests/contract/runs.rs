//! The statements about one run: its owner's, its tool calls' and those of people.

use std::sync::Arc;
use std::time::Duration;

use holdover_storage::{
    Attempt, AttemptState, AttemptToken, CallId, Candidate, DecisionId, Fence, Intent, Posted,
    RunFilter, RunId, Slot, Status, StopRequest, Summary,
};
use jiff::Timestamp;

use super::{LONG, Pair, recent, sorted};
use crate::decision::{Answer, Control, Request};
use crate::run::machine::Writes;
use crate::run::seal;
use crate::run::source::{Snapshot, WINDOW};
use crate::run::state::{Conversation, Part};
use crate::simulation::executor::{between, chance, pick};
use crate::simulation::store;

impl Pair {
    pub async fn act_as_owner(&mut self) -> Option<()> {
        let fence = recent(&self.fences)?;
        let (run, row) = (fence.run, &self.model.runs[&fence.run]);
        let (Some(head), false) = (&row.head, row.status.is_final()) else {
            let next = (self.real.close(fence).await.unwrap(), self.model.close(fence));
            self.same("close", next.0, next.1);
            return self.compare_candidates(next.0?).await;
        };
        let (seq, session) = (head.seq + pick(&[0, 1, 1, 1, 1, 2]), row.lineage.session);
        let writes = any_writes(head, row.open_decisions.first().copied());
        let checkpoint = seal(writes.clone(), &self.keys[&run], fence, session, seq);
        let verdict = self.real.commit(fence.owner, &[&checkpoint]).await.unwrap()[0];
        let modelled = self.model.commit(fence, seq, &writes);
        self.same("commit", verdict, modelled);
        self.load(fence.owner, run).await;
        None
    }

    async fn compare_candidates(&mut self, run: RunId) -> Option<()> {
        let brief = |it: Candidate| (it.run, it.number, it.progressed, it.envelope.is_some());
        let both =
            [self.real.candidates(run, 1, WINDOW).await.unwrap(), self.model.candidates(run)];
        let [real, model] = both.map(|all| Vec::from_iter(all.into_iter().map(brief)));
        self.same("candidates", real, model);
        None
    }

    pub async fn act_as_caller(&mut self) -> Option<()> {
        use AttemptState::{Cleared, Done, Refused, Unknown, Unsent, Voided};
        let (fence, token, timeout) =
            (recent(&self.fences)?, AttemptToken::generate(), pick(&[Duration::ZERO, LONG]));
        let new = Intent {
            fence,
            call: CallId::generate(),
            number: 1,
            token,
            tool: "pay".into(),
            timeout,
        };
        let intent = match recent(&self.intents).filter(|_| chance(0.8)) {
            Some(old) if chance(0.8) => old,
            Some(old) => Intent { token, number: old.number + pick(&[0, 1]), ..old },
            None => new,
        };
        let (real, Intent { fence: Fence { run, .. }, call, number, .. }) =
            (self.real.clone(), &intent);
        let outcome = Some(vec![between(0..256) as u8]);
        match between(0..4) {
            0 => {
                let state = pick(&[Done, Refused, Unknown, Unsent]);
                real.end_attempt(&intent, state, outcome.as_deref()).await.unwrap();
                self.model.end_attempt(&intent, state, outcome);
            }
            1 => {
                let state = pick(&[Done, Cleared, Voided]);
                let ruled =
                    real.rule_on_attempt(*run, *call, *number, state, outcome.as_deref()).await;
                let modelled = self.model.rule_on_attempt(*run, *call, *number, state, outcome);
                self.same("rule", ruled.unwrap(), modelled);
            }
            _ => {
                let modelled = self.model.begin_attempt(&intent);
                self.same("begin", real.begin_attempt(&intent).await.unwrap(), modelled);
                self.intents.push(intent.clone());
            }
        }
        let brief =
            |it: Attempt| (it.number, it.state, it.outcome, it.time_left.is_zero(), it.caller_live);
        let both = [real.attempts(*run, *call).await.unwrap(), self.model.attempts(*run, *call)];
        let [real, model] = both.map(|all| Vec::from_iter(all.into_iter().map(brief)));
        self.same("attempts", real, model);
        None
    }

    pub async fn act_as_person(&mut self) -> Option<()> {
        let newest = recent(&sorted(self.keys.keys().copied()))?;
        let (real, run) = (self.real.clone(), pick(&[newest, recent(&self.fences)?.run]));
        let seal = |control: &Control| self.keys[&run].seal(Slot::Control, control);
        let (statement, real, model) =
            match (between(0..8), self.model.runs[&run].open_decisions.first()) {
                (0, _) => {
                    real.pause(None, None, None).await.unwrap();
                    self.model.set_paused(true);
                    return None;
                }
                (1..4, _) => {
                    real.lift_pause(None, None).await.unwrap();
                    self.model.set_paused(false);
                    return None;
                }
                (4, _) => {
                    let request =
                        StopRequest { by: "operator".into(), reason: None, force: chance(0.5) };
                    let filter = RunFilter { id: Some(run), ..RunFilter::default() };
                    let stopped = real.request_stop(&filter, &request).await.unwrap() == 1;
                    ("stop", stopped, self.model.request_stop(run, request.force))
                }
                (_, Some(&decision)) => {
                    let control = Control::Answer { decision, answer: Answer::default() };
                    let record = real.decision(decision, None).await.unwrap().unwrap();
                    let posted =
                        real.answer_decision(&record, b"", "", &seal(&control)).await.unwrap();
                    ("answer", posted == Posted::Accepted, self.model.post_control(run, control))
                }
                (_, None) => {
                    let control = Control::Steer { text: "left".into() };
                    let posted = real.post_control(run, &seal(&control)).await.unwrap();
                    ("post", posted == Posted::Accepted, self.model.post_control(run, control))
                }
            };
        self.same(statement, real, model);
        None
    }
}

/// A checkpoint that could follow `head`, with some of each kind of change.
fn any_writes(head: &store::Head, open_decision: Option<DecisionId>) -> Writes {
    let (mut state, mut cursors) = (head.state.clone(), head.cursors);
    cursors.source_seq += 1;
    cursors.controls_seen += i32::from(chance(0.1));
    let removed_parts = Vec::from_iter(state.parts.extract_if(.., |_| chance(0.5)));
    state.last_part += 1;
    state.parts.push(state.last_part);
    let status = pick(&[
        Status::Running,
        Status::Running,
        Status::Waiting,
        Status::Stopping,
        Status::Succeeded,
    ]);
    let summary = Summary { started_at: Some(Timestamp::UNIX_EPOCH), ..Summary::default() };
    let conversation =
        Conversation { provider_session: String::new(), cumulative: Default::default() };
    let request = Request::Approval { tool: "pay".into(), input: 1.into() };
    let changes = Writes {
        added_parts: vec![(state.last_part, Arc::new(Part::History("earlier".into())))],
        removed_parts,
        state: Some(state),
        ..Writes::default()
    };
    Writes {
        cursors,
        view: chance(0.5).then_some((status, summary, None)),
        snapshot: chance(0.2).then_some(Snapshot { conversation, handoff: None }),
        decisions: Vec::from_iter(chance(0.3).then(|| (DecisionId::generate(), request))),
        withdrawn: Vec::from_iter(open_decision.filter(|_| chance(0.1))),
        release: chance(0.1),
        ..if head.seq == 0 || chance(0.7) { changes } else { Writes::default() }
    }
}
