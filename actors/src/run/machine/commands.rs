//! Commands to the Runner, and who hears of their results.

use holdover_protocol::command::{Command, CommandResult, CommandType};
use holdover_protocol::message::ToRunner;
use holdover_storage::Status;
use serde::Serialize;

use super::link::Mode;
use super::{Effect, Machine};
use crate::log::Mark;
use crate::run::result::{Failure, FailureCode};
use crate::run::state::{Part, Phase};

impl Machine {
    /// Orders a command. It is sent once it is committed, and again on each connection until it has
    /// a result.
    pub(super) fn command(&mut self, kind: CommandType, payload: &impl Serialize) {
        self.core.last_command += 1;
        self.parts.add(Part::Command(Command::new(
            self.core.last_command,
            kind,
            payload,
            self.now,
        )));
    }

    pub(super) fn takes_commands(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.mode == Mode::Open)
    }

    pub(super) fn send_commands(&mut self) {
        let Some(link) = self.link.as_mut().filter(|link| link.mode == Mode::Open) else { return };
        let sent = std::mem::replace(&mut link.sent, self.core.last_command);
        for command in self.parts.commands().filter(|command| command.controller_seq > sent) {
            self.effects.push(Effect::Send(link.id, ToRunner::Command(command.clone())));
        }
    }

    pub(super) fn on_result(&mut self, result: &CommandResult) {
        if self.is_serving_previous_run() {
            return self.repeat_receipt(result);
        }
        let is_answered = |command: &Command| {
            command.controller_seq == result.controller_seq && command.kind == result.command_type
        };
        let settled =
            self.parts.remove(|part| matches!(part, Part::Command(it) if is_answered(it)));
        let Some(Part::Command(command)) = settled else { return };
        match command.kind {
            CommandType::RunPrepare | CommandType::SessionOpen | CommandType::TurnStart => {
                self.on_start_result(result);
            }
            CommandType::SessionSnapshot => self.on_quiet_answer(result),
            CommandType::RunAttach => self.on_attach_result(&command, result),
            CommandType::RunnerSuspend => self.on_suspended(result),
            kind if kind.is_about_goal() => self.on_goal_result(result),
            _ => {
                self.note_delivery(&command, result);
                self.on_turn_result(result);
            }
        }
    }

    /// The result of any command that acts on a running turn.
    fn on_turn_result(&mut self, result: &CommandResult) {
        match (result.command_type, result.failure()) {
            (CommandType::TurnSteer, Some(reason)) => {
                self.log(Mark::Notice { message: format!("A steer was not delivered: {reason}") });
            }
            _ if self.core.phase != Phase::Turn => {}
            // No terminal event follows.
            (CommandType::TurnStop, failure) => {
                self.finish(Status::Stopped, None);
                match failure {
                    None => self.retire(),
                    Some(_) => self.retire_by_force(),
                }
            }
            // The turn may be over at the Runner, and then its own ending is the better report.
            (CommandType::ToolResult | CommandType::RequestResolve, Some(reason)) => {
                self.core.undelivered = Some(reason.into());
            }
            _ => {}
        }
    }

    pub(super) fn on_undelivered(&mut self) {
        let reason = self.core.undelivered.take().unwrap_or_default();
        let message = format!("The Runner could not deliver a reply to the agent: {reason}");
        self.fail(Failure::new(FailureCode::CommandFailed, message));
    }
}
