//! Every deadline that a run can have.

use std::collections::BTreeMap;
use std::time::Duration;

use holdover_protocol::command::CommandType;
use jiff::Timestamp;

use super::Machine;
use crate::run::later;
use crate::run::state::Phase;

/// A takeover is over sooner, and so writes nothing about the Runner being away.
const AWAY_AFTER: Duration = Duration::from_secs(1);
/// The Runner counts its grace from when it noticed, which can be later than we did.
const GRACE_MARGIN: Duration = Duration::from_secs(5);
/// Longer than either Runner waits between two dials.
const REPLAY_PATIENCE: Duration = Duration::from_secs(10);
/// How long a Runner gets to confirm its suspension.
const DISMISSAL: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// Ask the environment whether an absent Runner still lives.
    Probe,
    /// The Runner has not come straight back, so the start of its absence is stored.
    Away,
    /// It has been away for longer than it may.
    Grace,
    /// A launch or a warm handoff is taking too long.
    Start,
    /// The ports that the last launch found in use may be free.
    Ports,
    /// The agent's `prepare` command is taking too long.
    Preparation,
    /// Ask again whether the agent is quiet.
    QuietCheck,
    /// The agent has not heeded a Stop.
    Stop,
    /// The turn is over its `max_duration`.
    Duration,
    /// Nothing has come of the agent since the Runner failed to give it a reply.
    Undelivered,
    /// Replies that were kept back from a Runner that had just returned may go.
    CatchUp,
    /// A warm Runner has waited long enough for a follow-up.
    Idle,
    /// The Runner has not confirmed its suspension.
    Dismissal,
}

#[derive(Debug, Default)]
pub(super) struct Timers(BTreeMap<Timer, Timestamp>);

impl Timers {
    pub fn get(&self, timer: Timer) -> Option<Timestamp> {
        self.0.get(&timer).copied()
    }

    pub fn earliest(&self) -> Option<Timestamp> {
        self.0.values().min().copied()
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<Timer> {
        self.0.extract_if(.., |_, at| *at <= now).next().map(|(timer, _)| timer)
    }

    pub fn set(&mut self, timer: Timer, at: Option<Timestamp>) {
        match at {
            Some(at) => self.0.insert(timer, at),
            None => self.0.remove(&timer),
        };
    }
}

impl Machine {
    /// Works out every timer from the state. Those that count from a stored time survive a
    /// takeover; the others start again, so that an outage is not held against the Runner.
    pub(super) fn arm_timers(&mut self) {
        self.arm_from_stored_times();
        self.arm_from_now();
    }

    fn arm_from_stored_times(&mut self) {
        let (core, phase) = (&self.core, &self.core.phase);
        let linked = self.link.is_some();
        let absent = core.runner.as_ref().filter(|_| !linked);
        let away = absent.and_then(|runner| Some((runner.away_since?, runner.grace)));
        let in_turn = *phase == Phase::Turn;
        let unheld = core.hold.is_none();

        let grace =
            away.filter(|_| unheld).map(|(since, grace)| later(since, grace + GRACE_MARGIN));
        let stop = core.stop.as_ref().filter(|stop| in_turn && (linked || !stop.ending));
        let limit = self.duration_limit().filter(|_| in_turn && core.stop.is_none());
        // The turn may have ended in time while no server was up, so the replay is heard first.
        let replay = self.volatile.replay_awaited_since.map(|since| later(since, REPLAY_PATIENCE));
        let idle = match phase {
            Phase::Idle { until } => Some(*until),
            _ => None,
        };
        self.timers.set(Timer::Grace, grace);
        self.timers.set(Timer::Stop, stop.map(|stop| stop.deadline));
        self.timers
            .set(Timer::Duration, limit.map(|limit| replay.map_or(limit, |by| by.max(limit))));
        self.timers.set(Timer::Idle, idle);
        self.timers.set(Timer::Ports, core.ports_retry_at);
        self.timers.set(Timer::CatchUp, self.catching_up_until());
    }

    /// Each of these starts when it is first wanted, and runs for as long as it is.
    fn arm_from_now(&mut self) {
        let (core, phase) = (&self.core, &self.core.phase);
        let (linked, unheld) = (self.link.is_some(), core.hold.is_none());
        let absent = core.runner.as_ref().filter(|_| !linked);
        let just_left = absent.is_some_and(|runner| runner.away_since.is_none());
        let undelivered = *phase == Phase::Turn && linked && core.undelivered.is_some();
        let starting = match phase {
            Phase::Starting | Phase::Settling | Phase::Quiescing | Phase::Attaching { .. } => true,
            Phase::Opened => !self.takes_commands(),
            Phase::Ready => self.volatile.fault.is_some(),
            _ => false,
        };
        let quieting = matches!(phase, Phase::Settling | Phase::Quiescing)
            && self.parts.commands().next().is_none();
        let preparing = *phase == Phase::Starting
            && self.spec.agent.prepare.is_some()
            && core.conversation.is_none()
            && self.parts.commands().any(|command| command.kind == CommandType::RunPrepare)
            && core.runner.as_ref().is_some_and(|runner| runner.lease.is_some());
        // A remote probe costs a login, and at a takeover most Runners are back before it is due.
        let probe = Duration::from_millis(match self.environment().is_remote() {
            true => 500 << self.volatile.probes.min(5),
            false => 50 << self.volatile.probes.min(6),
        });
        let probing = absent.is_some() || self.pauses_termination() || self.lacks_process();
        let timing = self.here.timing;
        for (timer, wanted, delay) in [
            (Timer::Probe, probing && !self.volatile.asking_environment, probe),
            (Timer::Away, just_left, AWAY_AFTER),
            (Timer::Start, starting && unheld && !preparing, timing.start_timeout),
            (Timer::Preparation, preparing && unheld, self.spec.agent.prepare_timeout),
            (Timer::QuietCheck, quieting, self.quiet_check_pause()),
            (Timer::Undelivered, undelivered, timing.stop_deadline),
            (Timer::Dismissal, linked && *phase == Phase::Retiring { forced: false }, DISMISSAL),
        ] {
            let at = || self.timers.get(timer).unwrap_or_else(|| later(self.now, delay));
            self.timers.set(timer, wanted.then(at));
        }
    }
}
