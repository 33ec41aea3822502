//! Whether a successor could take over what the database holds. It speaks of controller state
//! only: no Runner, provider or disk is asked, and no part or snapshot is opened.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use holdover_config::schema::Time;
use holdover_storage::{
    ActiveRun, RELEASE, RecordError, RetainedSession, RunId, SPEC_PART, Slot, Status, StorageError,
    TaskId,
};
use jiff::Timestamp;
use serde::Serialize;

use crate::Controller;
use crate::hold::{HoldCode, Reason};
use crate::run::state::{Core, Phase};
use crate::run::{later, now, source, state_in};

/// Raised when a field goes or changes its meaning. New fields and reasons do not raise it.
const VERSION: u32 = 1;
pub const MAX_PAGE: i64 = 1000;

/// The report goes through the active runs, and then through the tasks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cursor {
    Active(RunId),
    Retained(TaskId),
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Active(run) => write!(f, "active.{run}"),
            Self::Retained(task) => write!(f, "retained.{task}"),
        }
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text.split_once('.').ok_or(())? {
            ("active", run) => run.parse().map(Self::Active).map_err(drop),
            ("retained", task) => task.parse().map(Self::Retained).map_err(drop),
            _ => Err(()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ready,
    Blocked,
    /// Nothing that was looked at blocks, but not everything was.
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Coverage {
    Complete,
    Partial,
}

type Counts = BTreeMap<String, u64>;

/// Each item that was inspected is `recoverable`, under one of the `reasons`, or unsupported.
#[derive(Debug, Default, Serialize, schemars::JsonSchema)]
pub struct Section {
    pub inspected: u64,
    pub recoverable: u64,
    pub reasons: Counts,
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Report {
    pub version: u32,
    pub release: &'static str,
    #[schemars(with = "Time")]
    pub observed_at: Timestamp,
    pub verdict: Verdict,
    pub coverage: Coverage,
    pub payloads_validated: bool,
    /// Unfinished runs and warm sessions.
    pub active: Section,
    /// Sessions that a follow-up would continue.
    pub retained: Section,
    /// What a successor would have to see through.
    pub obligations: Counts,
    /// Records that need a newer release, by section.
    pub unsupported: Counts,
    pub next_cursor: Option<String>,
}

/// Why something could not be taken over or continued.
#[derive(Debug, Clone, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
enum Obstacle {
    #[strum(to_string = "{0}")]
    Hold(HoldCode),
    /// A newer release has parked it, for a reason that means nothing here.
    Parked,
    /// Its grace is already running.
    RunnerAway,
    /// Its connection lease would end before its grace.
    RunnerLeaseShort,
    /// It is local to a server's container, which a deploy replaces.
    RunnerInContainer,
}

impl From<RecordError> for Obstacle {
    fn from(error: RecordError) -> Self {
        Self::Hold(Reason::unreadable(&error, "").code)
    }
}

fn add(counts: &mut Counts, name: impl ToString, count: u64) {
    if count > 0 {
        *counts.entry(name.to_string()).or_default() += count;
    }
}

impl Section {
    /// Gives the number of unsupported records.
    fn tally(&mut self, findings: impl Iterator<Item = Result<(), Obstacle>>) -> u64 {
        let mut unsupported = 0;
        for finding in findings {
            self.inspected += 1;
            match finding {
                Ok(()) => self.recoverable += 1,
                Err(Obstacle::Hold(HoldCode::FormatUnsupported)) => unsupported += 1,
                Err(obstacle) => add(&mut self.reasons, obstacle, 1),
            }
        }
        unsupported
    }
}

impl Controller {
    /// One page, of up to `limit` active runs and then as many tasks.
    pub async fn readiness(
        &self,
        cursor: Option<Cursor>,
        limit: i64,
        with_retained: bool,
    ) -> Result<Report, StorageError> {
        let (store, observed_at) = (self.store(), now());
        let ((runs, more_runs), after_task) = match cursor {
            None => (store.active_runs(None, limit).await?, None),
            Some(Cursor::Active(run)) => (store.active_runs(Some(run), limit).await?, None),
            Some(Cursor::Retained(task)) => (Default::default(), Some(task)),
        };
        let (sessions, more_tasks) = match more_runs {
            None if with_retained => {
                store.retained_sessions(after_task, limit, source::WINDOW).await?
            }
            _ => Default::default(),
        };
        let next = more_runs.map(Cursor::Active).or(more_tasks.map(Cursor::Retained));

        let (mut active, mut retained) = (Section::default(), Section::default());
        let (mut obligations, mut unsupported) = (Counts::new(), Counts::new());
        let adoptions = runs.iter().map(|run| {
            let core = open_state(run);
            note_obligations(run, core.as_ref().ok(), &mut obligations);
            adoptable(&core?, observed_at)
        });
        add(&mut unsupported, "active", active.tally(adoptions));
        add(&mut unsupported, "retained", retained.tally(sessions.iter().map(continuable)));

        let coverage =
            if cursor.or(next).is_none() { Coverage::Complete } else { Coverage::Partial };
        let verdict = match coverage {
            _ if !(active.reasons.is_empty() && unsupported.is_empty()) => Verdict::Blocked,
            Coverage::Partial => Verdict::Unknown,
            Coverage::Complete => Verdict::Ready,
        };
        Ok(Report {
            version: VERSION,
            release: RELEASE,
            observed_at,
            verdict,
            coverage,
            payloads_validated: false,
            active,
            retained,
            obligations,
            unsupported,
            next_cursor: next.map(|next| next.to_string()),
        })
    }
}

fn open_state(run: &ActiveRun) -> Result<Core, Obstacle> {
    // Whoever parked it has opened its parts, and so knows more.
    if run.parked {
        let code = run.summary.hold.as_ref().and_then(|hold| hold.code.parse().ok());
        return Err(code.map_or(Obstacle::Parked, Obstacle::Hold));
    }
    let state = state_in(&run.key.clone()?, run.state.as_deref(), run.seq)?;
    match state.parts.iter().chain([&SPEC_PART]).find(|part| !run.parts.contains(part)) {
        Some(part) => Err(RecordError::Missing(Slot::Part(*part).to_string()).into()),
        None => Ok(state.core),
    }
}

fn adoptable(core: &Core, now: Timestamp) -> Result<(), Obstacle> {
    // Its end could not be proved, so even its replacement would have to wait out its grace.
    if core.runner.as_ref().is_some_and(|runner| runner.place.host.container && !runner.dismissed) {
        return Err(Obstacle::RunnerInContainer);
    }
    // Otherwise only a turn depends on its Runner. Before and after it, another can be launched.
    let Some(runner) = core.runner.as_ref().filter(|_| core.phase == Phase::Turn) else {
        return Ok(());
    };
    let lasts = |grace: Duration| {
        runner.lease.as_ref().is_none_or(|lease| lease.expires_at >= later(now, grace))
    };
    match runner.away_since {
        Some(_) => Err(Obstacle::RunnerAway),
        None if !lasts(runner.grace) => Err(Obstacle::RunnerLeaseShort),
        None => Ok(()),
    }
}

fn note_obligations(run: &ActiveRun, core: Option<&Core>, counts: &mut Counts) {
    add(counts, "tool_calls_in_flight", run.open_attempts.unsigned_abs());
    let arriving = core.and_then(|core| core.runner.as_ref()).is_some_and(|r| r.arriving.is_some());
    let name = match (run.status, core.map(|core| &core.phase)) {
        (_, Some(Phase::Quiescing | Phase::Attaching { .. })) => "handoffs",
        _ if arriving => "handoffs",
        (_, Some(Phase::Idle { .. })) => "warm_sessions",
        (status, _) if status.is_final() => "finalizations",
        (status, _) if run.stop_requested || status == Status::Stopping => "stops",
        (Status::Held, _) => "holds",
        (Status::Waiting, _) => "decisions",
        (Status::Queued, _) => "queued_runs",
        (Status::Starting, _) => "launches",
        _ => "turns",
    };
    add(counts, name, 1);
}

/// By the rule that the task's next run would go by.
fn continuable(session: &RetainedSession) -> Result<(), Obstacle> {
    session.key.clone()?;
    let chosen = source::select(&session.candidates, session.lineage);
    chosen.map(drop).map_err(|reason| Obstacle::Hold(reason.code))
}
