//! The faults and rare branches that the simulation exists for, and how often each came about.

use std::cell::RefCell;
use std::collections::BTreeMap;

/// The quick test fails unless each of these comes about, since a checker that is never put to the
/// test proves nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Incident {
    // Faults of processes.
    ServerCrashed,
    ServerFrozen,
    ServerDeployed,
    ServerClockSet,
    MachineLost,
    EveryServerLost,
    RunnerCrashed,
    RunnerFrozen,
    PostgresRestarted,
    PostgresClockSet,
    LockSessionEnded,
    SnapshotsLost,

    // Faults of messages.
    PartitionFromDatabase,
    PartitionFromRunners,
    MessageDelayed,
    SocketBroken,
    StatementLost,
    ReplyLost,
    NoticeLost,
    ClaimStalled,
    EnvironmentFailed,
    ToolRefused,
    ToolRequestLost,
    ToolRequestLate,
    ToolReplyLost,

    // Ownership.
    LeaseLost,
    FrozenOwnerMarkedDead,
    RestDuringClaim,
    RestRefusedToOwner,
    TakeoverInMidTurn,
    TakeoverOutsideTurn,
    TakeoverWithStopWaiting,
    TakeoverWhilePaused,

    // Commits.
    /// Its first try had landed, and the reply was lost or late.
    CommitRepeated,
    /// Its sequence number was the next, so nothing but the owner and generation stopped it.
    StaleCommitFenced,
    /// A server learnt from a commit that it had lost the run.
    OwnerFenced,
    /// The Runner needed room, or had reconnected.
    TextCommittedAlone,

    // Calls and people.
    CallWithdrawn,
    DecisionAnswered,
    ReceiptFound,
    KeyVoided,
    SteerDelivered,
    HeldForToolOutcome,
    HeldForEnvironment,
    HeldForEvidence,

    // Limits that were reached.
    OpenCallsAtLimit,
    WaitingSteersAtLimit,
    ToolRequestsAtLimit,
    LaunchesAtLimit,
    OutboxAtLimit,
    GraceEnded,

    // Ends of runs.
    WarmHandoff,
    RunSucceeded,
    RunStopped,
    RunFailed,
}

pub type Counts = BTreeMap<Incident, u64>;

#[derive(Default)]
pub struct Tally(RefCell<Counts>);

impl Tally {
    pub fn note(&self, incident: Incident) {
        trace!("{incident:?}");
        *self.0.borrow_mut().entry(incident).or_default() += 1;
    }

    pub fn note_if(&self, happened: bool, incident: Incident) -> bool {
        if happened {
            self.note(incident);
        }
        happened
    }

    pub fn take(&self) -> Counts {
        self.0.take()
    }
}
