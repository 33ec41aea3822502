//! A session's goal. While one is active the agent begins further turns by itself, and the run
//! lasts until the last of them.

use holdover_protocol::command::{CommandResult, CommandType};
use holdover_protocol::event::TurnEnd;
use holdover_protocol::goal::{ACTIVE, Goal, GoalUpdate};
use serde_json::json;

use super::Machine;
use crate::goal::GoalChange;
use crate::log::Mark;
use crate::run::state::Phase;

const MAX_WAITING_CHANGES: usize = 32;

impl Machine {
    pub(super) fn change_goal(&mut self, change: GoalChange) {
        let waiting = self.parts.commands().filter(|command| command.kind.is_about_goal()).count();
        if !self.spec.is_under_paperclip() {
            self.goal_unchanged("only Paperclip's Runner has goals.");
        } else if self.core.phase != Phase::Turn || self.core.stop.is_some() {
            self.goal_unchanged("the turn had ended.");
        } else if waiting >= MAX_WAITING_CHANGES {
            self.goal_unchanged("too many changes were waiting for the Runner.");
        } else {
            self.send_goal(change);
        }
    }

    fn send_goal(&mut self, change: GoalChange) {
        let status = |status| GoalUpdate { status, ..GoalUpdate::default() };
        let update = match change {
            GoalChange::Set { objective, token_budget } => {
                GoalUpdate { objective: Some(objective), token_budget, ..status(ACTIVE) }
            }
            GoalChange::Pause {} => status("paused"),
            GoalChange::Resume {} => status(ACTIVE),
            GoalChange::Clear {} => return self.command(CommandType::SessionGoalClear, &json!({})),
            GoalChange::Refresh {} => return self.command(CommandType::SessionGoalGet, &json!({})),
        };
        self.command(CommandType::SessionGoalSet, &update);
    }

    fn has_active_goal(&self) -> bool {
        self.core.goal.as_ref().is_some_and(Goal::is_active)
    }

    /// Keeps the agent from beginning another turn, now or when its session is resumed.
    pub(super) fn halt_goal(&mut self) {
        let last = self.parts.commands().filter(|it| it.kind == CommandType::SessionGoalSet).last();
        if last.map_or(self.has_active_goal(), |set| set.payload.to_value()["status"] == ACTIVE) {
            self.send_goal(GoalChange::Pause {});
        }
    }

    /// The Runner reports no end of the run while the goal is active, however the turn ended.
    pub(super) fn breaks_off_goal(&self) -> bool {
        let goes_on = self.core.turn_end == Some(TurnEnd::Completed) && self.core.stop.is_none();
        self.has_active_goal() && !goes_on
    }

    pub(super) fn on_goal(&mut self, goal: Option<Goal>) {
        let was_active = self.has_active_goal();
        if self.core.goal != goal && self.core.finished.is_none() {
            self.log(Mark::Goal { goal: goal.clone() });
        }
        self.core.goal = goal;
        let between_turns = self.core.phase == Phase::Turn && self.core.turn_end.is_some();
        if self.is_unattended() {
            self.halt_goal();
        } else if between_turns && was_active && !self.has_active_goal() {
            // No end will be reported, and the next turn may be about to begin.
            self.end_turn();
            self.retire();
        }
    }

    /// A goal that was left active, as by a forced Stop, starts a turn as soon as it is resumed.
    pub(super) fn on_stray_turn(&mut self) {
        if self.is_unattended() {
            self.command(CommandType::TurnInterrupt, &json!({}));
        }
    }

    /// Whether the Runner is ours and takes commands, though no turn is wanted of it.
    fn is_unattended(&self) -> bool {
        use Phase::{Idle, Quiescing, Settling, Starting};
        matches!(self.core.phase, Starting | Settling | Idle { .. } | Quiescing)
    }

    pub(super) fn on_goal_result(&mut self, result: &CommandResult) {
        if let Some(reason) = result.failure().filter(|_| self.core.finished.is_none()) {
            self.goal_unchanged(reason);
        }
    }

    fn goal_unchanged(&mut self, reason: &str) {
        self.log(Mark::Notice { message: format!("The goal was not changed: {reason}") });
    }
}
