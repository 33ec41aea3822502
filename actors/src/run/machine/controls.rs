//! What people and budgets decide: Stop, pause, steering and the clearing of holds.

use holdover_config::Budget;
use holdover_protocol::command::{CommandType, Prompt};
use holdover_storage::{BY_BUDGET, Status, Stop};
use jiff::Timestamp;
use serde_json::json;

use super::{Effect, Machine, News};
use crate::decision::Control;
use crate::hold::{Action, HoldCode};
use crate::log::Mark;
use crate::run::later;
use crate::run::result::Failure;
use crate::run::state::{Phase, Stopping};

const MAX_WAITING_STEERS: usize = 32;

impl Machine {
    pub(super) fn on_news(&mut self, news: News) {
        self.pending.paused = news.paused;
        self.pending.superseded = news.superseded;
        self.pending.next = news.next;
        let budget_changed = self.pending.company_budget != news.company_budget;
        self.pending.company_budget = news.company_budget;
        // A Stop outranks whatever came with it.
        if let Some(request) = news.stop {
            self.stop(request);
        }
        if budget_changed {
            self.enforce_budgets();
        }
        for (number, control) in news.controls {
            if number > self.cursors.controls_seen {
                self.cursors.controls_seen = number;
                self.on_control(control);
            }
        }
    }

    fn on_control(&mut self, control: Control) {
        match control {
            Control::Steer { text } => self.steer(text),
            Control::Goal(change) => self.change_goal(change),
            Control::Answer { decision, answer } => self.on_answer(decision, answer),
            Control::Resolve { action, hold_since } => self.resolve(action, hold_since),
        }
    }

    fn steer(&mut self, text: String) {
        let waiting = self.parts.commands().filter(|c| c.kind == CommandType::TurnSteer).count();
        let reason = if self.core.phase != Phase::Turn || self.core.stop.is_some() {
            "the turn had ended"
        } else if waiting >= MAX_WAITING_STEERS {
            "too many were waiting for the Runner"
        } else {
            self.command(CommandType::TurnSteer, &Prompt { text: text.clone(), turn_id: None });
            return self.log(Mark::Steer { text });
        };
        self.log(Mark::Notice { message: format!("A steer was not delivered: {reason}.") });
    }

    /// What an operator says of a tool call goes to its attempt instead, and comes from there.
    fn resolve(&mut self, action: Action, hold_since: Timestamp) {
        let code = self.core.hold_code();
        if self.core.hold.take_if(|hold| hold.since == hold_since).is_none() {
            return;
        }
        match action {
            Action::Fail => self.fail(Failure::abandoned()),
            Action::Fresh => {
                (self.core.fresh, self.core.conversation, self.core.launches) = (true, None, 0);
                self.core.phase = Phase::Queued;
            }
            _ if code == Some(HoldCode::ProviderSessionLost) => {
                (self.core.phase, self.core.launches) = (Phase::Ready, 0);
            }
            _ => self.core.runner.iter_mut().for_each(|runner| runner.away_since = None),
        }
    }

    fn stop(&mut self, request: Stop) {
        if self.core.finished.is_some() {
            return;
        }
        let deadline = later(self.now, self.here.timing.stop_deadline);
        let (force, first) = (request.force, self.core.stop.is_none());
        let stop = self.core.stop.get_or_insert(Stopping { request, deadline, ending: false });
        stop.request.force |= force;
        // A Runner that cannot be heard cannot be asked either.
        let deaf = self.core.hold_code().is_some_and(|code| code != HoldCode::ToolOutcomeUnknown);

        if self.core.phase != Phase::Turn || force || deaf {
            self.finish(Status::Stopped, None);
            // A queued run must first learn whether a warm Runner was handed to it.
            if self.core.phase != Phase::Queued {
                self.retire(force || deaf);
            }
        } else if first {
            self.core.hold = None;
            self.withdraw_requests();
            self.halt_goal();
            self.command(CommandType::TurnInterrupt, &json!({}));
        }
    }

    pub(super) fn on_stop_overdue(&mut self) {
        match &mut self.core.stop {
            Some(stop) if !stop.ending => {
                stop.ending = true;
                stop.deadline = later(self.now, self.here.timing.stop_deadline);
                self.command(CommandType::TurnStop, &json!({}));
            }
            _ => self.give_up_on_runner(),
        }
    }

    /// The company's token and cost limits are on its total, which only the database knows.
    pub(super) fn budget(&self) -> Budget {
        let company =
            Budget { max_tokens: None, max_cost_usd: None, ..self.pending.company_budget };
        self.spec.budget.within(company)
    }

    /// When the turn goes over its `max_duration`.
    pub(super) fn duration_limit(&self) -> Option<Timestamp> {
        Some(later(self.core.started_at?, self.budget().max_duration?))
    }

    pub(super) fn enforce_budgets(&mut self) {
        let (budget, used) = (self.budget(), self.core.usage.unwrap_or_default());
        if budget.max_tokens.is_some_and(|limit| used.tokens() > limit) {
            self.stop_for_budget("max_tokens");
        } else if budget.max_cost_usd.zip(used.cost_usd()).is_some_and(|(limit, cost)| cost > limit)
        {
            self.stop_for_budget("max_cost_usd");
        }
        let company = self.pending.company_budget;
        if company.max_tokens.is_some() || company.max_cost_usd.is_some() {
            self.effects.push(Effect::EnforceCompanyBudget);
        }
    }

    pub(super) fn stop_for_budget(&mut self, limit: &str) {
        let reason = Some(format!("The run went over its {limit}."));
        self.stop(Stop { by: BY_BUDGET.into(), reason, force: false, requested_at: self.now });
    }
}
