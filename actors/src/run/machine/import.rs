//! The first checkpoint of a turn that began under another controller.
//!
//! What that controller saw goes through the usual handlers, but for whatever it answered itself.

use std::collections::HashMap;
use std::sync::Arc;

use holdover_config::Effect as ToolEffect;
use holdover_protocol::catalog::is_finish_tool;
use holdover_protocol::command::{CommandType, ToolResult};
use holdover_protocol::event::{Body, Event, ToolCall, TurnEnd};
use holdover_storage::{CallId, Counts, Cursors, Fence, Lineage, Status, Stop};
use jiff::Timestamp;

use super::usage::counts;
use super::{Machine, News, Restored, Surroundings, Writes};
use crate::import::{Evidence, Journalled, Refusal};
use crate::json::{is_storable, storable_text};
use crate::log::Mark;
use crate::run::finish_tools;
use crate::run::spec::Spec;
use crate::run::state::{Conversation, Core, Part, PendingCall, Phase, RunnerRecord, State};

/// Calls that may have been made, with their tools.
type Uncertain = Vec<(CallId, String)>;

impl Machine {
    /// Gives the checkpoint to store, and the calls that the other controller may have made.
    pub(crate) fn import(
        fence: Fence,
        lineage: Lineage,
        spec: Arc<Spec>,
        runner: Option<RunnerRecord>,
        evidence: &Evidence,
        here: Arc<Surroundings>,
        now: Timestamp,
    ) -> Result<(Writes, Uncertain), Refusal> {
        let core = Core { phase: Phase::Turn, ..Core::default() };
        let blank = Restored {
            fence,
            lineage,
            spec,
            state: State { core, ..State::default() },
            parts: Default::default(),
            cursors: Cursors::default(),
            status: Status::Queued,
            summary: Default::default(),
        };
        let mut machine = Self::restore(blank, News::default(), here, now);
        // This was no claim, and the log begins with the prompt.
        (machine.staged, machine.cursors, machine.status) = Default::default();
        machine.log(Mark::Prompt { text: evidence.prompt.clone() });
        machine.core.runner = runner;

        machine.take_commands(evidence);
        let uncertain = machine.take_events(evidence)?;
        machine.refresh_view();
        machine.end_step(false);
        Ok((machine.poll_commit().expect("a prompt is committed at once"), uncertain))
    }

    fn take_commands(&mut self, evidence: &Evidence) {
        self.core.last_command = evidence.commands.len() as u64;
        self.core.ends_with_turn = !evidence.has_contract;
        let (mut session, mut is_new_session) = (None, None);
        for sent in &evidence.commands {
            let Journalled { command, result, .. } = sent;
            if result.is_none() {
                self.parts.add(Part::Command(command.clone()));
            }
            match (command.kind, sent.success()) {
                (CommandType::TurnStart, accepted) => {
                    self.core.started_at = command.issued_at.parse().ok().or(Some(self.now));
                    self.core.turn_started = accepted.is_some();
                }
                (CommandType::SessionOpen | CommandType::RunAttach, Some(opened)) => {
                    is_new_session.get_or_insert(opened.text("status") == Some("started"));
                    session = opened.text("providerSessionId").or(session);
                    if let Some(runner) = &mut self.core.runner {
                        runner.note_agent(opened);
                    }
                }
                _ => {}
            }
        }
        if let Some(runner) = &mut self.core.runner {
            runner.provider_session = session.map(str::to_owned);
        }
        // A provider counts for its whole session. With no starting point, usage stays unknown.
        let before = match is_new_session {
            Some(true) => Some(Counts::default()),
            _ => {
                self.core.usage_has_gaps = evidence.acked != evidence.events.len() as u64;
                usage_before_turn(evidence)
            }
        };
        let provider_session = session.unwrap_or_default().to_owned();
        self.core.conversation =
            before.map(|cumulative| Conversation { provider_session, cumulative });
    }

    fn take_events(&mut self, evidence: &Evidence) -> Result<Uncertain, Refusal> {
        let sent = |kind| evidence.commands.iter().filter(move |it| it.command.kind == kind);
        let text = |sent: &Journalled, key: &str| sent.text(key).unwrap_or_default();
        let mut answers: HashMap<_, _> =
            sent(CommandType::ToolResult).map(|sent| (text(sent, "callId"), sent)).collect();
        let resolved: Vec<_> = sent(CommandType::RequestResolve)
            .filter(|sent| sent.result.is_none() || sent.success().is_some())
            .map(|sent| text(sent, "requestId"))
            .collect();
        let mut steers = sent(CommandType::TurnSteer).peekable();

        // An answer repeats its call, so it stands in for an event that has left the window.
        let is_kept = |id: &String| {
            let mut bodies = evidence.events.iter().map(|(_, body)| body);
            bodies.any(|body| matches!(body, Body::ToolCall(call) if call.call_id == *id))
        };
        for answer in sent(CommandType::ToolResult) {
            let call = answer.command.payload.parse::<ToolCall>();
            if let Some(call) = call.filter(|call| !is_kept(&call.call_id)) {
                self.take_answered(call, answer)?;
            }
        }

        let (mut uncertain, mut ended) = (Vec::new(), false);
        let turn = first_of_turn(evidence);
        for (index, (event, body)) in evidence.events.iter().enumerate() {
            self.note_gap(event.source_seq - 1);
            self.cursors.source_seq = event.source_seq;
            while let Some(steer) =
                steers.next_if(|steer| steer.command.issued_at <= event.emitted_at)
            {
                self.log(Mark::Steer { text: text(steer, "text") });
            }
            match body.clone() {
                Body::Usage(_) if index < turn => {}
                Body::ToolCall(call) => match answers.remove(&call.call_id) {
                    Some(answer) => self.take_answered(call, answer)?,
                    None => uncertain.extend(self.take_unanswered(call)?),
                },
                Body::Questions(asked) if resolved.contains(&asked.request_id) => {
                    self.apply_event(event, Body::Other);
                }
                // A Stop comes first, and the rest is settled below.
                Body::Terminal => ended = true,
                Body::TurnEnded(end) => self.core.turn_end = Some(end),
                body => self.apply_event(event, body),
            }
        }
        self.note_gap(evidence.acked);
        self.cursors.source_seq = evidence.acked;
        steers.for_each(|steer| self.log(Mark::Steer { text: text(steer, "text") }));

        let nothing_follows = self.core.ends_with_turn || self.core.runner.is_none();
        self.take_ending(evidence, ended || self.core.turn_end.is_some() && nothing_follows);
        Ok(uncertain)
    }

    /// A Stop holds across this takeover too, unless the turn had completed by then.
    fn take_ending(&mut self, evidence: &Evidence, ended: bool) {
        use CommandType::{RunCancel, TurnInterrupt, TurnStop};
        let mut kinds = evidence.commands.iter().map(|sent| sent.command.kind);
        let completed = self.core.turn_end == Some(TurnEnd::Completed);
        if !completed && kinds.any(|kind| matches!(kind, TurnInterrupt | RunCancel | TurnStop)) {
            let by = "paperclip".into();
            let stop = Some(Stop { by, reason: None, force: false, requested_at: self.now });
            self.on_news(News { stop, ..News::default() });
        }
        if ended {
            self.end_turn();
        }
    }

    /// Logs that the events after the cursor, up to `last`, are lost.
    fn note_gap(&mut self, last: u64) {
        let first = self.cursors.source_seq + 1;
        if first <= last {
            self.log(Mark::Gap { first, last });
        }
    }

    fn take_answered(&mut self, call: ToolCall, answer: &Journalled) -> Result<(), Refusal> {
        let unreadable = Refusal::Binding("a tool's result cannot be read");
        let ToolResult { result, is_error, .. } =
            answer.command.payload.parse().ok_or(unreadable)?;
        let (id, ToolCall { operation_id: tool, input, .. }) = (self.entropy.call(), call);
        if !is_finish_tool(&tool) {
            self.core.tool_calls += 1;
        } else if let Ok(accepted) = finish_tools::accept(&tool, &input, &[])
            && is_storable(&input)
            && !is_error
            && self.parts.result().is_none()
        {
            self.parts.add(Part::Result(accepted));
        }
        let (input, result) = (storable_text(input.into()), storable_text(result));
        self.log(Mark::ToolCall { call: id, tool: tool.clone(), input });
        self.log(Mark::ToolResult { call: id, tool, result, is_error });
        Ok(())
    }

    /// The other controller acted on a call as soon as it had stored it, and stored no intent.
    fn take_unanswered(&mut self, call: ToolCall) -> Result<Option<(CallId, String)>, Refusal> {
        let tool = call.operation_id.clone();
        let harmless = match self.spec.agent.tools.get(&tool) {
            _ if is_finish_tool(&tool) => true,
            Some(known) => known.effect == ToolEffect::Read,
            None => return Err(Refusal::UnknownTool(tool)),
        };
        if harmless || !is_storable(&call.input) {
            self.on_tool_call(call);
            return Ok(None);
        }
        let id = self.entropy.call();
        let pending = PendingCall::new(id, &call, self.now);
        self.log_call(&pending);
        self.core.tool_calls += 1;
        self.parts.add(Part::Call(pending));
        Ok(Some((id, tool)))
    }
}

/// The index of the turn's first event that is kept.
fn first_of_turn(evidence: &Evidence) -> usize {
    let started = evidence.events.iter().position(|(_, body)| *body == Body::TurnStarted);
    let is_whole = |(first, _): &(Event, Body)| first.source_seq == 1;
    let not_yet = evidence.events.first().is_some_and(is_whole).then_some(evidence.events.len());
    started.or(not_yet).unwrap_or(0)
}

/// The provider's running total before the turn's first report that is kept.
fn usage_before_turn(evidence: &Evidence) -> Option<Counts> {
    evidence.events[first_of_turn(evidence)..].iter().find_map(|(_, body)| match body {
        Body::Usage(Some(report)) => {
            Some(counts(report.cumulative).zip(counts(report.run_delta?), u64::saturating_sub))
        }
        _ => None,
    })
}
