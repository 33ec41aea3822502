//! A run's decisions, without I/O or a clock.
//!
//! The driver calls [`Machine::handle`], then [`Machine::poll_commit`] and
//! [`Machine::take_effects`], and wakes it at [`Machine::deadline`]. An effect comes out only once
//! everything decided before it is committed, which `commit.rs` alone sees to.
//!
//! Handlers record facts. `advance` then does whatever the facts call for and is not already under
//! way, so a new owner recovers by the same code that the first owner ran.

mod acpx;
mod bridge;
mod calls;
mod commit;
mod controls;
mod entropy;
mod events;
mod finish;
mod goal;
mod import;
mod io;
mod launch;
mod link;
mod parts;
mod presence;
mod start;
#[cfg(test)]
mod tests;
mod timers;
mod view;
mod warm;

use std::collections::BTreeMap;
use std::sync::Arc;

use holdover_config::{Budget, Network, Timing};
use holdover_protocol::command::{Command, CommandType};
use holdover_storage::{CallId, Cursors, Fence, Lineage, RunId, Status, Summary};
use jiff::Timestamp;
use serde::Serialize;
use url::Url;

pub use self::commit::Writes;
use self::commit::{Gate, Staged, Written};
use self::entropy::Entropy;
pub use self::io::{CallEvent, Effect, Input, LinkId, News, Successor};
use self::link::Link;
use self::parts::Parts;
use self::timers::{Timer, Timers};
pub use self::view::PAUSE_REMEDY;
use super::spec::Spec;
use super::state::{Core, Messages, Part, Phase, State};
use crate::environment::{Fault, Host};
use crate::hold::{Action, Reason};
use crate::log::{self, Body, Entry, Mark};

/// What a machine knows of the server that drives it.
#[derive(Debug, Clone)]
pub struct Surroundings {
    pub host: Host,
    pub timing: Timing,
    /// Where Runners reach any server.
    pub public_url: Url,
    pub network: Network,
}

/// A checkpoint, opened.
#[derive(Debug, Clone)]
pub struct Restored {
    pub fence: Fence,
    pub lineage: Lineage,
    pub spec: Arc<Spec>,
    pub state: State,
    pub parts: BTreeMap<i32, Arc<Part>>,
    pub cursors: Cursors,
    pub status: Status,
    pub summary: Summary,
}

pub struct Machine {
    fence: Fence,
    lineage: Lineage,
    spec: Arc<Spec>,
    here: Arc<Surroundings>,
    now: Timestamp,
    entropy: Entropy,

    core: Core,
    messages: Messages,
    parts: Parts,
    cursors: Cursors,
    status: Status,
    summary: Summary,

    /// What the input being handled has logged and asked for.
    entries: Vec<Entry>,
    effects: Vec<Effect>,
    staged: Staged,
    written: Written,
    gate: Gate,

    link: Option<Link>,
    timers: Timers,
    pending: Pending,
}

/// What this owner has under way or has been told. None of it is stored.
#[derive(Debug, Default)]
struct Pending {
    paused: bool,
    superseded: bool,
    company_budget: Budget,
    next: Option<RunId>,
    successor: Option<Successor>,
    /// A read of the source or of the successor.
    reading: bool,
    /// A launch, a probe or a termination.
    asking_environment: bool,
    /// What is being asked is a launch.
    launching: bool,
    /// The environment has been asked to launch this Runner, and need not be asked again.
    launch_confirmed: bool,
    /// This owner has planned the Runner, and has not tried to launch it.
    launch_untried: bool,
    /// The environment has proved that the Runner on record is gone, so another may follow.
    removed: bool,
    /// Why the environment did not answer when it was last asked.
    fault: Option<Fault>,
    probes: u32,
    snapshots: u32,
    quiet_snapshots: u32,
    calls: BTreeMap<CallId, calls::Progress>,
    /// When a Runner last returned in mid-turn.
    rejoined_at: Option<Timestamp>,
    closing: bool,
    /// From the claim until the Runner has replayed what it had.
    replay_awaited_since: Option<Timestamp>,
    /// The Runner could not be ended, and is left alone until the next probe is due.
    termination_failed: bool,
    /// The run is to be given up, and then: the commit that does so is due.
    leaving: bool,
    releasing: bool,
}

impl Machine {
    /// The first commit, which logs the claim, is due at once.
    pub fn restore(from: Restored, news: News, here: Arc<Surroundings>, now: Timestamp) -> Self {
        Self::seeded(from, news, here, now, rand::random())
    }

    /// Tickets and tokens come of `seed`, so outside a simulation it must be random.
    pub(crate) fn seeded(
        from: Restored,
        news: News,
        here: Arc<Surroundings>,
        now: Timestamp,
        seed: [u8; 32],
    ) -> Self {
        let mut machine = Self {
            written: Written::of(&from),
            fence: from.fence,
            lineage: from.lineage,
            spec: from.spec,
            here,
            now,
            entropy: Entropy::new(seed),
            core: from.state.core,
            messages: from.state.messages,
            parts: Parts::new(from.parts, from.state.last_part),
            cursors: from.cursors,
            status: from.status,
            summary: from.summary,
            entries: Vec::new(),
            effects: Vec::new(),
            staged: Staged::default(),
            gate: Gate::default(),
            link: None,
            timers: Timers::default(),
            pending: Pending { replay_awaited_since: Some(now), ..Pending::default() },
        };
        machine.log(Mark::Owner { server: from.fence.owner, generation: from.fence.generation });
        machine.handle(Input::News(news), now);
        machine
    }

    pub fn handle(&mut self, input: Input, now: Timestamp) {
        if self.pending.releasing {
            return;
        }
        self.now = now;
        let from_runner = matches!(input, Input::Frames { .. });
        match input {
            Input::Attached { link, hello, grant } => self.on_attached(link, &hello, &grant),
            Input::Frames { link, frames } => self.on_frames(link, frames),
            Input::Detached { link, refusal } => self.on_detached(link, refusal),
            Input::News(news) => self.on_news(news),
            Input::Source(source) => self.on_source(source),
            Input::Successor(successor) => self.on_successor(successor),
            Input::Presence { place, presence } => self.on_presence(&place, presence),
            Input::Call { call, event } => self.on_call_event(call, event),
            Input::Tick => self.on_tick(),
            Input::Release => self.pending.leaving = true,
        }
        self.advance();
        self.pending.releasing = self.pending.leaving && !self.must_finish_launch();
        self.refresh_view();
        self.end_step(from_runner);
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        self.timers.earliest().filter(|_| !self.pending.releasing)
    }

    fn advance(&mut self) {
        loop {
            let before = self.core.phase.clone();
            match before {
                Phase::Queued => self.find_source(),
                Phase::Ready | Phase::Starting | Phase::Settling | Phase::Opened => self.start(),
                Phase::Turn => {
                    self.send_replies();
                    self.drive_calls();
                }
                Phase::Idle { .. } => self.await_follow_up(),
                Phase::Quiescing => self.hand_over(),
                Phase::Attaching { .. } => {}
                Phase::Retiring { forced } => self.dismiss_runner(forced),
                Phase::Done => self.close(),
            }
            if self.core.phase == before {
                break;
            }
        }
        self.confirm_launch();
        self.send_commands();
        self.arm_timers();
    }

    fn on_tick(&mut self) {
        while let Some(timer) = self.timers.pop_due(self.now) {
            match timer {
                Timer::Probe => self.probe(),
                Timer::Away => self.note_absence(),
                Timer::Grace => self.on_grace_over(),
                Timer::Start => self.on_start_overdue(),
                Timer::Preparation => self.on_preparation_overdue(),
                Timer::Snapshot => self.ask_if_quiet(),
                Timer::Stop => self.on_stop_overdue(),
                Timer::Duration => self.stop_for_budget("max_duration"),
                Timer::Undelivered => self.on_undelivered(),
                Timer::CatchUp => self.send_replies(),
                Timer::Idle => self.retire(false),
                Timer::Dismissal => self.retire(true),
            }
            self.arm_timers();
        }
    }

    fn log(&mut self, mark: Mark) {
        self.append(Body::Mark { at: self.now, mark });
    }

    fn append(&mut self, body: Body) {
        let entry = Entry { start: self.cursors.log, body };
        self.cursors.log = entry.end();
        log::append(&mut self.entries, entry);
    }

    /// It is sent once it is committed, and again on each connection until it has a result.
    fn command(&mut self, kind: CommandType, payload: &impl Serialize) {
        self.core.last_command += 1;
        self.parts.add(Part::Command(Command::new(
            self.core.last_command,
            kind,
            payload,
            self.now,
        )));
    }

    fn hold(&mut self, reason: Reason, actions: &[Action]) {
        self.core.hold = Some(reason.hold(self.fence.run, actions, self.now));
    }
}
