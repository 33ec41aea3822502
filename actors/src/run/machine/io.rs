//! What goes into a run's machine, and what comes out.

use std::time::Duration;

use holdover_config::Budget;
use holdover_protocol::ProtocolError;
use holdover_protocol::command::Prepare;
use holdover_protocol::handshake::{Grant, Hello};
use holdover_protocol::message::{FromRunner, ToRunner};
use holdover_storage::{CallId, RunId, Stop};
use jiff::Timestamp;

use crate::decision::Control;
use crate::environment::{Fault, Launch, Place, Presence, Process};
use crate::log::Entry;
use crate::run::source::Source;
use crate::run::state::PendingCall;
use crate::tools::ToolOutcome;

/// Names one connection, so that nothing meant for it reaches its replacement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LinkId(pub u64);

#[derive(Debug)]
pub enum Input {
    /// A Runner has proved that it holds `grant`'s credential, and awaits its welcome.
    Attached {
        link: LinkId,
        hello: Box<Hello>,
        grant: Grant,
    },
    Frames {
        link: LinkId,
        frames: Vec<FromRunner>,
    },
    /// With the reason, if the connection ended on a frame that was refused.
    Detached {
        link: LinkId,
        refusal: Option<ProtocolError>,
    },
    News(News),
    /// The answer to [`Effect::FindSource`].
    Source(Source),
    /// `None` if the next run cannot be read.
    Successor(Option<Successor>),
    Presence {
        place: Place,
        presence: Result<Presence, Fault>,
    },
    Call {
        call: CallId,
        event: CallEvent,
    },
    /// The machine's deadline may have passed.
    Tick,
    /// Commit what is pending, and give the run up.
    Release,
}

/// The run's inbox, opened.
#[derive(Debug, Clone, Default)]
pub struct News {
    pub stop: Option<Stop>,
    pub paused: bool,
    pub company_budget: Budget,
    /// With their numbers, by which each is acted on once.
    pub controls: Vec<(i32, Control)>,
    /// The task's next run.
    pub next: Option<RunId>,
    /// The task has been reset, or has moved on to another session.
    pub superseded: bool,
}

/// The task's next run, as far as a warm Runner needs to know it.
#[derive(Debug, Clone)]
pub struct Successor {
    pub run: RunId,
    /// `None` if it is in another session.
    pub process_fingerprint: Option<String>,
    pub authority: Box<Prepare>,
}

/// How a tool call stands.
#[derive(Debug, Clone, PartialEq)]
pub enum CallEvent {
    /// An attempt is under way, here or on another server.
    UnderWay {
        deadline: Timestamp,
    },
    /// It cannot be known whether this attempt took effect.
    Uncertain {
        attempt: i32,
    },
    Settled(ToolOutcome),
    /// The database has refused an attempt's intent, since the run is no longer this owner's.
    Fenced,
}

/// What the run's actor is to do.
#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    Send(LinkId, ToRunner),
    Disconnect(LinkId),
    /// Show these to viewers.
    Publish(Vec<Entry>),
    /// Viewers have had the last of the run.
    EndFeed,
    /// Answered by [`Input::Source`].
    FindSource {
        fresh: bool,
    },
    /// Answered by [`Input::Successor`].
    ReadSuccessor(RunId),
    /// This and the next two are answered by [`Input::Presence`].
    Launch(Box<Launch>),
    Probe {
        place: Place,
        process: Option<Process>,
    },
    Terminate {
        place: Place,
        process: Option<Process>,
        patience: Duration,
    },
    /// Sees a call through, reporting [`Input::Call`]. A `new` one has no attempts yet.
    Call {
        pending: PendingCall,
        new: bool,
    },
    /// The call is settled as withdrawn, unless it may have been sent.
    Withdraw(CallId),
    /// Attempts that were sent still run to their receipts.
    CancelCalls,
    /// Stop the company's runs if its total is over its budget.
    EnforceCompanyBudget,
    /// Delete the checkpoint, and let the task's next run begin.
    Close,
}
