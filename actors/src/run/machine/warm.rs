//! Moving a warm Runner from a finished run to its task's next.
//!
//! The finished run drains the agent, sends `run.attach`, and commits the receipt in its snapshot.
//! From that commit the Runner is the next run's alone, under either name.

use std::time::Duration;

use holdover_protocol::command::{Command, CommandResult, CommandType, NextAuthority, Prepare};
use holdover_protocol::message::{Activation, ToRunner};
use holdover_protocol::warm::{Receipt, Standing};
use serde_json::json;

use super::link::Mode;
use super::start::identity;
use super::{Effect, Machine, Successor};
use crate::run::state::Phase;

impl Machine {
    pub(super) fn await_follow_up(&mut self) {
        if self.volatile.next.is_some() {
            self.core.phase = Phase::Quiescing;
        } else if self.volatile.superseded {
            self.retire();
        }
    }

    pub(super) fn on_successor(&mut self, successor: Option<Successor>) {
        self.volatile.reading = false;
        let ours = self.core.runner.as_ref().map(|runner| &runner.process_fingerprint);
        self.volatile.successor =
            successor.filter(|next| next.process_fingerprint.as_ref() == ours);
        if self.core.phase == Phase::Quiescing && self.volatile.successor.is_none() {
            self.retire();
        }
    }

    /// Orders the move, once the agent is quiet and the next run is known to suit this Runner.
    pub(super) fn hand_over(&mut self) {
        let Some(next) = self.volatile.next else { return self.retire() };
        if self.volatile.successor.is_none() && !std::mem::replace(&mut self.volatile.reading, true)
        {
            self.effects.push(Effect::ReadSuccessor(next));
        }
        let ready = self.is_quiet() && self.takes_commands();
        let Some(runner) = &self.core.runner else { return };
        let Some(Successor { run, mut authority, .. }) = self.volatile.successor.take_if(|_| ready)
        else {
            return;
        };
        let old = runner.identity.clone();
        authority.paperclip_next_authority = Some(NextAuthority {
            identity: identity(run, old.runner_instance_id, old.normalized_session_id),
            connection: self.endpoint(runner, run).to_connection(),
        });
        self.command(CommandType::RunAttach, &authority);
        self.core.phase = Phase::Attaching { target: run };
    }

    /// Paperclip's Runner reads its agent only between commands, so one quiet answer proves little.
    fn is_quiet(&self) -> bool {
        self.volatile.quiet_answers >= if self.spec.is_under_paperclip() { 2 } else { 1 }
    }

    pub(super) fn quiet_check_pause(&self) -> Duration {
        match (self.volatile.quiet_checks, self.spec.is_under_paperclip()) {
            (0, _) => Duration::ZERO,
            // Longer than the silence that it needs before it reads.
            (_, true) => Duration::from_millis(300),
            (_, false) => Duration::from_millis(20),
        }
    }

    /// PRP calls this question a snapshot. It has nothing to do with those that runs leave.
    pub(super) fn ask_if_quiet(&mut self) {
        self.volatile.quiet_checks += 1;
        self.command(CommandType::SessionSnapshot, &json!({ "quiesceForWarmAttach": true }));
    }

    pub(super) fn on_quiet_answer(&mut self, result: &CommandResult) {
        let quiet = result.result["warmAttachReady"] == true;
        self.volatile.quiet_answers = if quiet { self.volatile.quiet_answers + 1 } else { 0 };
        match self.core.phase {
            Phase::Settling if self.is_quiet() => {
                self.core.phase = Phase::Opened;
                self.volatile.quiet_checks = 0;
                self.volatile.quiet_answers = 0;
            }
            Phase::Quiescing if result.failure().is_some() => self.retire(),
            _ => {}
        }
    }

    pub(super) fn on_attach_result(&mut self, attach: &Command, result: &CommandResult) {
        let next = attach.payload.parse::<Prepare>().and_then(|sent| sent.paperclip_next_authority);
        let runner = self.core.runner.clone();
        let lease = runner.as_ref().and_then(|runner| runner.lease.clone());
        let (Some(next), Some(mut runner), Some(lease), None) =
            (next, runner, lease, result.failure())
        else {
            // The next run resumes the conversation in a new process instead.
            return self.retire();
        };
        let standing = Standing {
            old_acked_source_seq: self.cursors.source_seq,
            runner_version: runner.version.clone(),
            runner_digest: runner.digest.clone(),
            lease_id: lease.lease_id.unwrap_or_default(),
            lease_expires_at_unix_ms: lease.expires_at.as_millisecond(),
            lease_revocation_epoch: lease.revocation_epoch,
        };
        let old = std::mem::replace(&mut runner.identity, next.identity.clone());
        let receipt = Receipt::new(old, next, attach, result, standing);
        runner.arriving = Some(Box::new(receipt.clone()));
        runner.note_agent(result);
        self.core.runner = None;
        self.core.handoff = Some(runner);
        self.core.phase = Phase::Done;
        self.send(ToRunner::result_ack(result, Some(receipt)));
    }

    fn arriving(&self) -> Option<&Receipt> {
        self.core.runner.as_ref()?.arriving.as_deref()
    }

    /// The Runner never got its receipt, and has dialled under the previous run's name.
    pub(super) fn is_serving_previous_run(&self) -> bool {
        self.arriving().is_some() && self.link.as_ref().is_some_and(|l| l.mode == Mode::Departing)
    }

    pub(super) fn repeat_receipt(&mut self, result: &CommandResult) {
        let receipt = self.arriving().filter(|r| r.body.command_id == result.command_id).cloned();
        if receipt.is_some() {
            self.send(ToRunner::result_ack(result, receipt));
        }
    }

    pub(super) fn on_activated(&mut self, activation: Activation) {
        let ours = self.arriving().is_some_and(|r| r.transition_id == activation.transition_id);
        if let Some(link) = self.link.as_mut().filter(|link| ours && link.mode == Mode::Activating)
        {
            link.mode = Mode::Open;
            // The receipt is committed, and the turn's first commit waits for the pong.
            let replies = [ToRunner::WarmTransitionActivatedAck(activation), ToRunner::Ping];
            self.gate.ready.extend(replies.map(|reply| Effect::Send(link.id, reply)));
        }
    }
}
