//! What one owner has been told or has under way. None of it is stored: the next starts without it.

use std::collections::BTreeMap;

use holdover_config::Budget;
use holdover_storage::{CallId, RunId};
use jiff::Timestamp;

use super::Successor;
use super::calls::Progress;
use crate::environment::Fault;

#[derive(Debug, Default)]
pub(super) struct Volatile {
    // From the latest `News`.
    pub paused: bool,
    pub superseded: bool,
    pub company_budget: Budget,
    pub next: Option<RunId>,

    /// The source or the successor is being read.
    pub reading: bool,
    /// The next run, once it is known to suit the warm Runner.
    pub successor: Option<Successor>,

    /// A launch, a probe or a termination has not been answered yet.
    pub asking_environment: bool,
    /// What is being asked is a launch.
    pub launching: bool,
    /// The environment has been asked to launch this Runner, and need not be asked again.
    pub launch_requested: bool,
    /// This owner has planned the Runner, and has not tried to launch it.
    pub launch_untried: bool,
    /// The environment has proved that the Runner on record is gone, so another may follow.
    pub runner_removed: bool,
    /// The Runner could not be ended, and is left alone until the next probe is due.
    pub termination_failed: bool,
    /// Why the environment did not answer when it was last asked.
    pub fault: Option<Fault>,
    /// Since the Runner was planned or last connected. Each doubles the pause before the next.
    pub probes: u32,

    /// How often the agent has been asked whether it is quiet.
    pub quiet_checks: u32,
    /// How often in a row it was.
    pub quiet_answers: u32,

    /// The tool calls that this owner is seeing through.
    pub calls: BTreeMap<CallId, Progress>,
    /// When a Runner last returned in mid-turn.
    pub rejoined_at: Option<Timestamp>,
    /// From the claim until the Runner has replayed what it had.
    pub replay_awaited_since: Option<Timestamp>,

    /// The run is to be given up, as soon as no launch is in the way.
    pub release_wanted: bool,
    /// The commit that gives it up is due, and no input counts any more.
    pub releasing: bool,
    /// The driver has been told to close the run.
    pub closing: bool,
}
