//! The ways in which a promise can be broken, and what a campaign has found of them.

use std::cell::RefCell;
use std::fmt::{Display, Write};

use jiff::Timestamp;
use strum::IntoEnumIterator;

use crate::report::{Arm, Report, label};

/// How many of each kind the report describes.
const EXAMPLES: usize = 3;

/// Each is a gate that allows none. The triggers in Postgres use the same names.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, strum::EnumIter, strum::EnumString, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum Breach {
    // One owner.
    LiveLeasesTaken,
    WritesPastTheFence,
    // Commit, then act.
    EventsAcknowledgedEarly,
    CallsBeforeTheirIntent,
    TranscriptsChanged,
    // Never twice.
    SecondRunners,
    TurnsRepeatedOrLost,
    ResultsWrong,
    EffectsRepeated,
    EffectsLost,
    // Missing evidence is a hold.
    HoldsWrong,
    // Recovery grants nothing.
    StopsIgnored,
    DecisionsIgnored,
    PausesIgnored,
    BudgetsIgnored,
    RevocationsIgnored,
    CompanyBoundariesCrossed,
    // Quiet.
    TrafficWhileIdle,
    // No server disk.
    FilesWritten,
    // Progress.
    RunsUnsettled,
    /// A panic, an exit that nobody asked for, or an answer of 500.
    ServerFailures,
}

#[derive(Default)]
pub struct Findings {
    breaches: RefCell<Vec<(Breach, String)>>,
    history: RefCell<String>,
}

impl Findings {
    /// Adds a line to the history. It is by the wall clock, to be read beside the servers' logs.
    pub fn note(&self, what: impl Display) {
        let _ = writeln!(self.history.borrow_mut(), "{:.6} {what}", Timestamp::now());
    }

    pub fn breach(&self, breach: Breach, what: impl Display) {
        self.note(format_args!("BREACH {breach:?}: {what}"));
        self.breaches.borrow_mut().push((breach, what.to_string()));
    }

    pub fn history(&self) -> String {
        self.history.borrow().clone()
    }

    pub fn add_gates(&self, report: &mut Report) {
        let (breaches, mut checks) = (self.breaches.borrow(), Arm::new("checks", "checks"));
        for kind in Breach::iter() {
            let key: &str = kind.into();
            let found = breaches.iter().filter(|(breach, _)| *breach == kind);
            report.gates.push(checks.forbid(key, found.clone().count()));
            let examples =
                found.take(EXAMPLES).map(|(_, what)| format!("{}: {what:.600}", label(key)));
            report.notes.extend(examples);
        }
    }

    /// The breaches that `check` finds.
    #[cfg(test)]
    pub fn of(check: impl FnOnce(&Self)) -> Vec<Breach> {
        let findings = Self::default();
        check(&findings);
        findings.breaches.take().into_iter().map(|(breach, _)| breach).collect()
    }
}
