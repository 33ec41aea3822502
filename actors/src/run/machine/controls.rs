//! What people decide: Stop, pause, steering and the clearing of holds.

use holdover_protocol::command::{CommandType, Prompt};
use holdover_storage::{Status, Stop};
use jiff::Timestamp;
use serde_json::json;

use super::{Machine, News};
use crate::decision::Control;
use crate::hold::{Action, HoldCode};
use crate::log::Mark;
use crate::run::later;
use crate::run::result::Failure;
use crate::run::state::{Phase, Stopping};

const MAX_WAITING_STEERS: usize = 32;

impl Machine {
    pub(super) fn on_news(&mut self, news: News) {
        self.volatile.paused = news.paused;
        self.volatile.superseded = news.superseded;
        self.volatile.next = news.next;
        let budget_changed = self.volatile.company_budget != news.company_budget;
        self.volatile.company_budget = news.company_budget;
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
                self.core.fresh = true;
                self.core.conversation = None;
                self.core.launches = 0;
                self.core.phase = Phase::Queued;
            }
            _ if code == Some(HoldCode::ProviderSessionLost) => {
                self.core.phase = Phase::Ready;
                self.core.launches = 0;
            }
            _ => {
                if let Some(runner) = &mut self.core.runner {
                    runner.away_since = None;
                }
            }
        }
    }

    /// In a turn the agent is first asked, and `on_stop_overdue` takes the harder steps.
    pub(super) fn stop(&mut self, request: Stop) {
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
            match self.core.phase {
                Phase::Queued => {}
                _ if force || deaf => self.retire_by_force(),
                _ => self.retire(),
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
}
