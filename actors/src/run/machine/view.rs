//! What readers are told of a run: its status, and what it is waiting on.

use holdover_config::environment::Environment;
use holdover_protocol::event::TurnEnd;
use holdover_storage::{RELEASE, RunnerFacts, Status, Summary, Usage, UsageState, Waiting};
use jiff::Timestamp;

use super::Machine;
use super::timers::Timer;
use crate::log::Mark;
use crate::run::later;
use crate::run::state::{Phase, RunnerRecord};

pub const PAUSE_REMEDY: &str =
    "Find the pause with `holdover pauses`, and lift it with `holdover resume`.";

impl Machine {
    pub(super) fn refresh_view(&mut self) {
        let status = self.current_status();
        if std::mem::replace(&mut self.status, status) != status {
            self.log(Mark::Status { status });
        }
        let core = &self.core;
        let state = match core.usage {
            None => UsageState::Unknown,
            Some(_) if core.usage_has_gaps || !status.is_final() => UsageState::Partial,
            Some(_) if core.turn_end == Some(TurnEnd::Completed) => UsageState::Complete,
            Some(_) => UsageState::Partial,
        };
        self.summary = Summary {
            waiting: (!status.is_final()).then(|| self.waiting()),
            hold: core.hold.clone(),
            stop: core.stop.as_ref().map(|stop| stop.request.clone()),
            // A finished run still shows which Runner it had.
            runner: core
                .runner
                .as_ref()
                .map(|runner| runner_facts(runner, self.environment()))
                .or_else(|| self.summary.runner.clone()),
            usage: Usage { state, counts: core.usage.unwrap_or_default() },
            tool_calls: core.tool_calls,
            started_at: core.started_at,
            release: RELEASE.into(),
            sealed_text: None,
        };
    }

    fn current_status(&self) -> Status {
        let core = &self.core;
        core.finished.unwrap_or(match core.phase {
            _ if core.stop.is_some() => Status::Stopping,
            _ if core.hold.is_some() => Status::Held,
            Phase::Queued => Status::Queued,
            Phase::Ready | Phase::Opened if self.volatile.paused => Status::Queued,
            Phase::Turn if self.parts.awaits_decision() => Status::Waiting,
            Phase::Turn if core.turn_started => Status::Running,
            _ => Status::Starting,
        })
    }

    fn waiting(&self) -> Waiting {
        let (kind, deadline, remedy) = self.obstacle();
        let earlier = self.summary.waiting.as_ref().filter(|earlier| earlier.kind == kind);
        let since = earlier.map_or(self.now, |earlier| earlier.since);
        Waiting { kind: kind.into(), since, deadline, remedy }
    }

    /// The kind of thing that the run waits on first, its deadline, and the remedy.
    fn obstacle(&self) -> (&'static str, Option<Timestamp>, String) {
        let (core, run) = (&self.core, self.fence.run);
        let in_turn = core.phase == Phase::Turn;
        let call = self.parts.calls().next();
        if let Some(hold) = &core.hold {
            ("operator", None, hold.remedy.clone())
        } else if in_turn && core.runner.as_ref().is_some_and(|r| r.away_since.is_some()) {
            let remedy = format!(
                "Its Runner has to reach a server. Paperclip's notices a frozen server only when \
                 its socket closes. To end the run now: holdover stop --force {run}"
            );
            ("runner", self.timers.get(Timer::Grace), remedy)
        } else if let Some(stop) = &core.stop {
            ("stop", Some(stop.deadline), format!("To end it now: holdover stop --force {run}"))
        } else if self.volatile.paused && (!in_turn || call.is_some()) {
            ("pause", None, PAUSE_REMEDY.into())
        } else if let Some(fault) = self.volatile.fault.as_ref().filter(|_| !in_turn) {
            let remedy =
                format!("The environment {} has to answer: {fault}", self.environment().name);
            ("environment", self.timers.get(Timer::Start), remedy)
        } else if let Some(deadline) = self.timers.get(Timer::Preparation) {
            let remedy = format!("Its prepare command is running: holdover logs --runner {run}");
            ("runner", Some(deadline), remedy)
        } else if let Some(deadline) = self.timers.get(Timer::Ports) {
            let remedy = "The loopback ports with which Paperclip's Runner locks Claude's session \
                          have to come free.";
            ("runner", Some(deadline), remedy.into())
        } else if !in_turn {
            let remedy =
                format!("Its Runner is starting, and has to reach {}", self.here.public_url);
            ("runner", self.timers.get(Timer::Start), remedy)
        } else if self.parts.awaits_decision() {
            ("decision", None, format!("See what is asked: holdover decisions --run {run}"))
        } else if let Some(pending) = call {
            let name = &pending.call.operation_id;
            let first =
                self.spec.agent.tools.get(name).map(|tool| later(pending.since, tool.timeout));
            let latest =
                self.volatile.calls.get(&pending.id).and_then(|progress| progress.deadline);
            ("tool", latest.or(first), format!("The endpoint of {name} has to answer."))
        } else {
            let remedy = format!("The agent is working. To end its turn: holdover stop {run}");
            ("agent", self.timers.get(Timer::Duration), remedy)
        }
    }
}

fn runner_facts(runner: &RunnerRecord, environment: &Environment) -> RunnerFacts {
    // The Runner chose this text, and terminals show it.
    let printable = |id: &String| id.chars().filter(|c| !c.is_control()).take(256).collect();
    RunnerFacts {
        environment: environment.name.clone(),
        launch: runner.place.label(),
        host: runner.place.host.name.clone(),
        pid: runner.process.map(|process| process.pid),
        agent_pid: runner.agent_pid,
        provider_session: runner.provider_session.as_ref().map(printable),
    }
}
