//! Commands, one at a time: journalled, handed to the driver, answered.

use super::journal::Entry;
use super::warm::Attach;
use super::{Draft, Failure, Fatal, Now, Outcome, Record, Runner};
use crate::command::{Command, CommandResult, CommandStatus, CommandType};
use crate::message::{CommandResultAck, FromRunner};

#[derive(Debug)]
pub(super) enum Execution {
    Idle,
    Journalled(Box<Command>),
    Running,
}

impl Runner {
    /// The next command to execute. No other comes until [`Self::finish_command`].
    pub fn poll_command(&mut self) -> Option<Command> {
        match std::mem::replace(&mut self.execution, Execution::Running) {
            Execution::Journalled(command) if self.may_act() => Some(*command),
            execution => {
                self.execution = execution;
                None
            }
        }
    }

    /// The result is sent ahead of the command's `events`, but that of a warm attach is held back
    /// until they are acknowledged.
    pub fn finish_command(
        &mut self,
        command: Command,
        outcome: Outcome,
        events: impl IntoIterator<Item = Draft>,
        now: Now,
    ) {
        self.execution = Execution::Idle;
        let entry = Entry::finished(&command, outcome);
        let result = entry.result.clone();
        self.record(Record::Command(entry));
        if result.status == CommandStatus::Completed {
            if command.kind == CommandType::RunnerShutdown {
                self.record(Record::Retired);
            } else if let Ok(Some(next)) = self.destination(&command) {
                let result = result.clone();
                self.record(Record::Attached(Box::new(Attach { command, result, next })));
            }
        }
        if self.link.open().is_some_and(|connection| std::mem::take(&mut connection.owes_result)) {
            self.send_result(result);
        } else if ends_runner(&result) {
            self.fail(Fatal::EndUnacknowledged);
        }
        for draft in events {
            self.emit(draft, now);
        }
        let advanced = self.advance();
        self.act_on_failure(advanced, now);
    }

    /// Does what the last input has made possible.
    pub(super) fn advance(&mut self) -> Result<(), Failure> {
        while self.exit.is_none()
            && matches!(self.execution, Execution::Idle)
            && !self.is_activating()
            // With the control reserve used up too, a command's events would have nowhere to go.
            && self.durable.outbox.bytes() < self.config.max_outbox_bytes
            && let Some(command) = self.link.open().and_then(|open| open.inbox.pop_front())
        {
            self.admit(command)?;
        }
        self.offer_transition();
        Ok(())
    }

    fn admit(&mut self, command: Command) -> Result<(), Fatal> {
        if let Some(result) = self.durable.journal.recall(&command)? {
            self.send_result(result);
        } else if self.ending.is_some() || self.is_moving() {
            return Err(Fatal::CommandOutOfTurn);
        } else if let Err(reason) = self.destination(&command) {
            let entry = Entry::finished(&command, Outcome::Failed(reason.into()));
            self.send_result(entry.result.clone());
            self.record(Record::Command(entry));
        } else if let Some(connection) = self.link.open() {
            connection.owes_result = true;
            self.record(Record::Command(Entry::begun(&command)));
            self.execution = Execution::Journalled(Box::new(command));
        }
        Ok(())
    }

    fn send_result(&mut self, result: CommandResult) {
        let held = self.durable.attach.as_ref().is_some_and(|attach| attach.result == result);
        let Some(connection) = self.link.open().filter(|_| !held) else { return };
        let after = self.durable.outbox.last();
        if ends_runner(&result) {
            self.ending = Some(result.clone());
            connection.request(after, FromRunner::CommandResult(result));
        } else {
            connection.reply(after, FromRunner::CommandResult(result));
        }
    }

    pub(super) fn on_result_ack(&mut self, ack: &CommandResultAck) -> Result<(), Failure> {
        if self.ending.as_ref().is_some_and(|result| acknowledges(ack, result)) {
            self.exit = Some(Ok(()));
            return Ok(());
        }
        self.on_receipt(ack)
    }
}

pub(super) fn acknowledges(ack: &CommandResultAck, result: &CommandResult) -> bool {
    (&ack.command_id, ack.command_type, ack.controller_seq, ack.status)
        == (&result.command_id, result.command_type, result.controller_seq, result.status)
}

fn ends_runner(result: &CommandResult) -> bool {
    result.command_type.ends_runner() && result.status == CommandStatus::Completed
}
