//! The Runner's end of PRP. It knows nothing of agents: it hands out commands and takes events.
//!
//! A driver feeds it with the `handle_*` methods, and after each:
//!
//! 1. stores [`Runner::take_records`] as one atomic, durable write, before any other call;
//! 2. stops if [`Runner::poll_exit`] says so;
//! 3. carries out [`Runner::poll_socket`], [`Runner::poll_transmit`] and [`Runner::poll_command`];
//! 4. sleeps until the next input, or for [`Runner::poll_timeout`].
//!
//! Nothing is sent or executed while records are waiting to be taken.

mod commands;
mod connection;
mod durable;
mod failure;
mod handshake;
mod journal;
mod lease;
mod outbox;
mod redial;
#[cfg(test)]
mod tests;
mod warm;

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::value::RawValue;

pub use durable::{Durable, Record};
pub use failure::{Fatal, Hangup};
pub use journal::Outcome;
pub use outbox::Draft;

use self::commands::Execution;
use self::connection::Link;
use self::failure::Failure;
use self::lease::Lease;
use self::redial::Redial;
use self::warm::Transition;
use crate::command::CommandResult;
use crate::credential::{Credential, Token};
use crate::endpoint::Endpoint;
use crate::{Identity, Limits};

/// How long a controller has for each step of a handshake, and to acknowledge a result.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(2);

/// The most that is set aside for control events. A small outbox sets aside a quarter.
const CONTROL_RESERVE_BYTES: u64 = 1024 * 1024;

#[derive(Debug, Clone)]
pub struct Config {
    pub identity: Identity,
    pub endpoint: Endpoint,
    pub runner_version: String,
    pub runner_digest: String,
    pub max_runtime: Option<Duration>,
    pub reconnect_grace: Duration,
    pub silence_timeout: Duration,
    pub max_outbox_bytes: u64,
    /// For nonces and jitter. Outside a simulation it must be random.
    pub seed: [u8; 32],
}

/// One moment on two clocks, so that setting the time of day cannot use up the grace.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    /// Judges the lease and stamps events.
    pub wall: Timestamp,
    /// Monotonic, from any origin. Runs every other timer.
    pub steady: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SocketAction {
    /// Answer with [`Runner::handle_opened`] or [`Runner::handle_closed`].
    Dial(String),
    /// The same, for the next controller that asks for this path. It may take any time.
    Accept(String),
    /// Drop the socket, or the attempt to open it. Needs no answer.
    Close(Hangup),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Transmit {
    Text(String),
    /// A WebSocket ping. Report its pong with [`Runner::handle_heard`].
    Ping,
}

#[derive(Debug)]
pub struct Runner {
    config: Config,
    rng: StdRng,
    durable: Durable,
    unstored: Vec<Record>,
    /// The ticket's until the first welcome, then the lease's.
    credential: Credential,
    lease: Option<Lease>,
    link: Link,
    limits: Limits,
    /// When to dial, give up a handshake step or give up a silent connection.
    link_deadline: Duration,
    socket_actions: VecDeque<SocketAction>,
    redial: Redial,
    runtime_ends: Option<Duration>,
    execution: Execution,
    transition: Option<Transition>,
    /// The result of a suspend or shutdown, which waits for its acknowledgement.
    ending: Option<CommandResult>,
    exit: Option<Result<(), Fatal>>,
}

impl Runner {
    /// `durable` is what an earlier process stored, or [`Durable::new`].
    pub fn new(config: Config, ticket: &Token, durable: Durable, now: Now) -> Result<Self, Fatal> {
        let mut runner = Self {
            rng: StdRng::from_seed(config.seed),
            unstored: Vec::new(),
            credential: Credential::of(ticket),
            lease: None,
            link: Link::Waiting,
            limits: Limits::PAPERCLIP,
            link_deadline: now.steady,
            socket_actions: VecDeque::new(),
            redial: Redial::new(config.reconnect_grace, now.steady),
            runtime_ends: config.max_runtime.map(|limit| now.steady.saturating_add(limit)),
            execution: Execution::Idle,
            transition: None,
            ending: None,
            exit: durable.retired.then_some(Ok(())),
            durable,
            config,
        };
        runner.adopt_launch_identity()?;
        Ok(runner)
    }

    pub fn durable(&self) -> &Durable {
        &self.durable
    }

    /// What the last welcome stated.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Whether a controller has welcomed it, on a socket that is still open.
    pub fn is_connected(&self) -> bool {
        matches!(self.link, Link::Open(_))
    }

    /// An ACK is never worth a write of its own: losing it costs only a replay.
    pub fn take_records(&mut self) -> Vec<Record> {
        if !self.unstored.is_empty() {
            self.unstored.push(Record::Acked(self.durable.outbox.acked()));
        }
        std::mem::take(&mut self.unstored)
    }

    /// Whether the agent's output may be read. Control events need no room. There is none between
    /// two runs, since nothing may follow the old one's last event.
    pub fn has_room(&self) -> bool {
        self.durable.outbox.bytes() < self.window() && !self.is_moving()
    }

    /// Numbers an event and queues it.
    pub fn emit(&mut self, draft: Draft, now: Now) {
        let event = draft.into_event(self.durable.outbox.last() + 1, now.wall);
        self.record(Record::Event(event));
    }

    /// Stores what the driver knows of its agent, in the same write as the events around it.
    pub fn save_agent(&mut self, state: Box<RawValue>) {
        self.record(Record::Agent(state));
    }

    pub fn poll_socket(&mut self) -> Option<SocketAction> {
        self.socket_actions.pop_front()
    }

    pub fn poll_exit(&self) -> Option<Result<(), Fatal>> {
        self.exit.clone().filter(|_| self.unstored.is_empty())
    }

    /// How long until [`Self::handle_timeout`] has work to do.
    pub fn poll_timeout(&self, now: Now) -> Duration {
        let steady = [self.redial.grace_ends(), self.runtime_ends, self.link.next_deadline()];
        let steady = steady.into_iter().flatten().fold(self.link_deadline, Duration::min);
        let lease = self.lease.as_ref().map(|lease| lease.timeout(self.may_renew(), now.wall));
        steady.saturating_sub(now.steady).min(lease.unwrap_or(Duration::MAX))
    }

    /// Harmless when nothing is due.
    pub fn handle_timeout(&mut self, now: Now) {
        let passed = |deadline: Option<Duration>| deadline.is_some_and(|at| at <= now.steady);
        if passed(self.runtime_ends) {
            self.fail(Fatal::RuntimeEnded);
        } else if self.lease.as_ref().is_some_and(|lease| lease.has_expired(now.wall)) {
            self.fail(Fatal::LeaseExpired);
        } else if passed(self.redial.grace_ends()) {
            self.fail(Fatal::GraceEnded);
        } else if self.exit.is_none() {
            self.handle_link_timeout(now);
        }
    }

    /// The socket closed, or could not be opened.
    pub fn handle_closed(&mut self, now: Now) {
        if self.ending.is_some() {
            self.fail(Fatal::EndUnacknowledged);
        }
        self.link = Link::Waiting;
        let pause = self.redial.closed(now.steady);
        self.link_deadline = now.steady
            + match self.config.endpoint {
                Endpoint::Connect { .. } => pause.mul_f64(self.rng.random_range(0.75..1.25)),
                // The pace is the controller's to set. This only keeps a failing listener from spinning.
                Endpoint::Listen { .. } => pause.min(redial::MIN_DELAY),
            };
    }

    fn hang_up(&mut self, why: Hangup, now: Now) {
        self.socket_actions.push_back(SocketAction::Close(why));
        self.handle_closed(now);
    }

    fn act_on_failure(&mut self, handled: Result<(), Failure>, now: Now) {
        match handled {
            Ok(()) => {}
            Err(Failure::Hangup(why)) => self.hang_up(why, now),
            Err(Failure::Fatal(why)) => self.fail(why),
        }
    }

    fn fail(&mut self, why: Fatal) {
        self.exit.get_or_insert(Err(why));
    }

    fn record(&mut self, record: Record) {
        self.unstored.push(record.clone());
        self.durable.apply(record);
    }

    fn may_act(&self) -> bool {
        self.unstored.is_empty() && self.exit.is_none()
    }

    /// A receipt names the lease's expiry, so that must stand still during a warm transition.
    fn may_renew(&self) -> bool {
        self.is_connected() && self.ending.is_none() && !self.is_moving()
    }

    /// The part of the outbox that the agent's output may fill.
    fn window(&self) -> u64 {
        let limit = self.config.max_outbox_bytes;
        limit - CONTROL_RESERVE_BYTES.min(limit / 4)
    }
}
