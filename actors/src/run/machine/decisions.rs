//! What waits for a person: the agent's questions, and approvals of its calls.

use holdover_protocol::command::{CommandType, Resolution};
use holdover_protocol::event::Questions;
use holdover_protocol::question::Permission;
use holdover_storage::DecisionId;

use super::Machine;
use crate::decision::{Answer, Request};
use crate::json::storable;
use crate::log::Mark;
use crate::run::state::{Part, PendingCall, Subject};
use crate::tools::ToolOutcome;

impl Machine {
    pub(super) fn on_questions(&mut self, mut asked: Questions) {
        if self.core.stop.is_some() {
            return;
        }
        let request = match &mut asked.permission {
            Some(Permission { title, details }) => {
                Request::Approval { tool: title.clone(), input: storable(details.take()) }
            }
            None => {
                Request::Question { questions: asked.questions.iter().map(Into::into).collect() }
            }
        };
        self.ask(request, Subject::Questions(asked));
    }

    pub(super) fn ask(&mut self, request: Request, subject: Subject) {
        let id = self.entropy.decision(self.now);
        self.parts.add(Part::Decision { id, subject });
        self.staged.decisions.push((id, request.clone()));
        self.log(Mark::Decision { id, request });
    }

    pub(super) fn on_answer(&mut self, decision: DecisionId, answer: Answer) {
        let open =
            self.parts.remove(|part| matches!(part, Part::Decision { id, .. } if *id == decision));
        let Some(Part::Decision { subject, .. }) = open else { return };
        self.log(Mark::Answer { id: decision, answer: answer.clone() });
        match subject {
            Subject::Questions(Questions { request_id, questions, permission }) => {
                let response = match permission {
                    Some(_) => Permission::response(answer.approve == Some(true)),
                    None => answer.to_wire(&questions),
                };
                self.command(CommandType::RequestResolve, &Resolution { request_id, response });
            }
            Subject::Approval(pending) if answer.approve == Some(true) => {
                self.parts.add(Part::Call(PendingCall { since: self.now, ..pending }));
            }
            Subject::Approval(pending) => {
                let reason = answer.reason.map(|reason| format!(" {reason}")).unwrap_or_default();
                self.answer_call(
                    pending,
                    ToolOutcome::error(format!("The call was denied.{reason}")),
                );
            }
        }
    }

    /// The agent has stopped waiting for the answer.
    pub(super) fn withdraw_decision(&mut self, id: DecisionId, subject: Subject) {
        // One statement cannot both add a row and change it.
        self.staged.decisions.retain(|(unwritten, _)| *unwritten != id);
        self.staged.withdrawn.push(id);
        self.log(Mark::Withdrawn { id });
        if let Subject::Approval(pending) = subject {
            self.answer_call(pending, ToolOutcome::withdrawn());
        }
    }
}
