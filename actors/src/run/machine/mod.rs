//! A run's decisions, without I/O or a clock.
//!
//! The run's actor calls [`Machine::handle`], then [`Machine::take_effects`] and
//! [`Machine::poll_commit`], and wakes it at [`Machine::deadline`]. It reports each finished commit
//! with [`Machine::committed`]. An effect comes out only once everything decided before it is
//! committed, which `commit.rs` alone sees to.
//!
//! Handlers record facts. `advance` then does whatever the facts call for and is not already under
//! way, so a new owner recovers by the same code that the first owner ran.
//!
//! A run goes through these [phases](Phase). A failure or a Stop leads to `Retiring`.
//!
//! ```text
//! A new Runner      Queued → Ready → Starting → (Settling) → Opened → Turn
//! A warm one        Queued → Opened → Turn
//!
//! It is let go      Turn → (Idle) → Retiring → Done
//! It is handed on   Turn → Idle → Quiescing → Attaching → Done
//! ```
//!
//! | Files | Job |
//! | --- | --- |
//! | `io`, `commit`, `timers`, `view` | What goes in and out, and when; what readers are told |
//! | `parts`, `volatile`, `entropy` | What a machine holds besides its [`Core`] |
//! | `start`, `launch`, `presence` | Getting a Runner, and knowing whether it lives |
//! | `link`, `commands`, `events` | Talking to it |
//! | `calls`, `decisions`, `usage`, `controls` | The turn: tools, questions, budgets, Stop |
//! | `finish`, `warm` | Ending the Runner, or handing it to the task's next run |
//! | `bridge`, `acpx`, `goal`, `import` | Only for Paperclip's Runner, and best read last |

mod acpx;
mod bridge;
mod calls;
mod commands;
mod commit;
mod controls;
mod decisions;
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
mod usage;
mod view;
mod volatile;
mod warm;

use std::collections::BTreeMap;
use std::sync::Arc;

use holdover_config::{Network, Timing};
use holdover_storage::{Cursors, Fence, Lineage, Status, Summary};
use jiff::Timestamp;
use url::Url;

pub use self::commit::Writes;
use self::commit::{Gate, Staged, Written};
use self::entropy::Entropy;
pub use self::io::{CallEvent, Effect, Input, LinkId, News, Successor};
use self::link::Link;
use self::parts::Parts;
use self::timers::{Timer, Timers};
use self::usage::Limit;
pub use self::view::PAUSE_REMEDY;
use self::volatile::Volatile;
use super::spec::Spec;
use super::state::{Core, Messages, Part, Phase, State};
use crate::environment::Host;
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

/// One run, under one owner.
pub struct Machine {
    fence: Fence,
    lineage: Lineage,
    spec: Arc<Spec>,
    here: Arc<Surroundings>,
    /// The time of the input being handled.
    now: Timestamp,
    entropy: Entropy,

    // What a checkpoint stores.
    core: Core,
    messages: Messages,
    parts: Parts,
    cursors: Cursors,
    status: Status,
    summary: Summary,

    // What the input being handled has logged and asked for.
    entries: Vec<Entry>,
    effects: Vec<Effect>,

    // How far all that is committed.
    staged: Staged,
    written: Written,
    gate: Gate,

    // What ends with this owner.
    link: Option<Link>,
    timers: Timers,
    volatile: Volatile,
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
            volatile: Volatile { replay_awaited_since: Some(now), ..Volatile::default() },
        };
        machine.log(Mark::Owner { server: from.fence.owner, generation: from.fence.generation });
        machine.handle(Input::News(news), now);
        machine
    }

    pub fn handle(&mut self, input: Input, now: Timestamp) {
        if self.volatile.releasing {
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
            Input::Release => self.volatile.release_wanted = true,
        }
        self.advance();
        self.volatile.releasing = self.volatile.release_wanted && !self.must_finish_launch();
        self.refresh_view();
        self.end_step(from_runner);
    }

    /// When the actor is to give it [`Input::Tick`].
    pub fn deadline(&self) -> Option<Timestamp> {
        self.timers.earliest().filter(|_| !self.volatile.releasing)
    }

    /// Does what the phase calls for, until that leads to no other phase.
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
        self.request_launch();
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
                Timer::Ports => self.core.ports_retry_at = None,
                Timer::Preparation => self.on_preparation_overdue(),
                Timer::QuietCheck => self.ask_if_quiet(),
                Timer::Stop => self.on_stop_overdue(),
                Timer::Duration => self.stop_for_budget(Limit::Duration),
                Timer::Undelivered => self.on_undelivered(),
                Timer::CatchUp => self.send_replies(),
                Timer::Idle => self.retire(),
                Timer::Dismissal => self.retire_by_force(),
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

    /// Holds the run until an operator takes one of `actions`, or its cause goes away.
    fn hold(&mut self, reason: Reason, actions: &[Action]) {
        self.core.hold = Some(reason.hold(self.fence.run, actions, self.now));
    }
}
