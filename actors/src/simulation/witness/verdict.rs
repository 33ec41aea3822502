//! What can be judged only when every run has ended: each must be as its script says.

use std::collections::BTreeMap;

use holdover_protocol::catalog::FINISH_TOOL;
use holdover_storage::Status;

use super::{Account, Facts, Witness};
use crate::log::{Body, Mark};
use crate::simulation::incident::Incident;
use crate::simulation::plan::{Plan, Step};

impl Witness {
    pub fn judge(&self) {
        for Account { plan, facts } in &self.runs {
            let (run, status) = (plan.run, facts.status);
            let calls = plan.calls().filter(|(tool, _)| *tool != FINISH_TOOL).count() as u64;
            let over_budget = plan.spec.budget.max_tool_calls.is_some_and(|limit| calls > limit);
            let (has_cause, ending) = match status {
                Status::Succeeded => (!over_budget, Incident::RunSucceeded),
                Status::Stopped => (facts.stop_stored || over_budget, Incident::RunStopped),
                Status::Failed => {
                    (facts.runner_lost || facts.failed_by_operator, Incident::RunFailed)
                }
                _ => broken!(8, "{run} was closed while {status:?}"),
            };
            promise!(8, has_cause, "{run} is {status:?} without cause: {:?}", facts.outcome);
            self.tally.note(ending);

            let (stored, undisturbed) = (facts.transcript(), script_of(plan));
            let agrees = match status {
                Status::Succeeded => stored == undisturbed,
                _ => undisturbed.starts_with(&stored),
            };
            promise!(2, agrees, "the transcript of {run} is {stored:?}, not {undisturbed:?}");
            facts.judge_calls(plan);
            if status == Status::Succeeded {
                self.judge_result(plan, facts);
            }
        }
    }

    fn judge_result(&self, plan: &Plan, facts: &Facts) {
        let first = plan.calls().find(|(tool, _)| *tool == FINISH_TOOL).map(|(_, name)| name);
        let result = facts.outcome.as_ref().and_then(|outcome| outcome.result.as_ref());
        let accepted = result.map(|result| result.summary.as_deref());
        promise!(3, accepted == Some(first), "the result of {} is {accepted:?}", plan.run);

        // What a run that was cut short has not reported is counted for the next.
        let used = plan
            .script
            .iter()
            .map(|step| if let Step::UseTokens(tokens) = step { *tokens } else { 0 });
        let exact = self.earlier(plan).all(|facts| facts.status == Status::Succeeded);
        let (counted, used) = (facts.tokens, used.sum::<u64>());
        promise!(3, counted == used || !exact && counted > used, "{counted} tokens for {used}");
    }
}

impl Facts {
    fn transcript(&self) -> String {
        let (mut transcript, mut last) = (String::new(), None);
        for entry in &self.log {
            match &entry.body {
                Body::Text { message, text } => {
                    transcript.extend((last.replace(*message) != Some(*message)).then_some('|'));
                    transcript += text;
                }
                Body::Mark { mark: Mark::ToolCall { call, .. }, .. } => {
                    transcript += &format!("|{}", self.calls[call]);
                }
                _ => {}
            }
        }
        transcript
    }

    /// What the agent heard of a call is what the log says, and is true.
    fn judge_calls(&self, plan: &Plan) {
        let mut logged = BTreeMap::new();
        for entry in &self.log {
            if let Body::Mark { mark: Mark::ToolResult { call, result, .. }, .. } = &entry.body {
                let earlier = logged.insert(self.calls[call].as_str(), result.to_value());
                promise!(3, earlier.is_none(), "{call} has two results in the log");
            }
        }
        for (tool, name) in plan.calls() {
            let Some(heard) = self.heard.get(name) else { continue };
            promise!(2, logged.get(name) == Some(&heard["result"]), "{heard} is not in the log");
            let has_effect = ![FINISH_TOOL, "look"].contains(&tool);
            let is_true = (heard["isError"] == false) == self.effects.contains(name);
            promise!(3, is_true || !has_effect, "the agent was told {heard}, which is untrue");
        }
    }
}

/// The transcript of an undisturbed run.
fn script_of(plan: &Plan) -> String {
    let (mut transcript, mut in_message) = (String::new(), false);
    for step in &plan.script {
        match step {
            Step::Word(word) => {
                transcript += &format!("{}{word}", if in_message { "" } else { "|" })
            }
            Step::Call { name, .. } => transcript += &format!("|{name}"),
            _ => {}
        }
        in_message = matches!(step, Step::Word(_));
    }
    transcript
}
