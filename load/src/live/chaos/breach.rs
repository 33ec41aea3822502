//! The ways in which a promise can be broken, and the record of a campaign.

use std::cell::RefCell;
use std::fmt::{Display, Write};

use jiff::Timestamp;
use strum::IntoEnumIterator;

use crate::report::{Arm, Bound, Report, Unit, label};

/// How many of each kind the report describes.
const EXAMPLES: usize = 3;

/// Each is a gate that allows none.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, strum::EnumIter, strum::EnumString, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum Breach {
    LiveLeasesTaken,
    WritesPastTheFence,
    EventsAcknowledgedEarly,
    CallsBeforeTheirIntent,
    TranscriptsChanged,
    SecondRunners,
    TurnsRepeatedOrLost,
    ResultsWrong,
    EffectsRepeated,
    EffectsLost,
    HoldsWrong,
    StopsIgnored,
    DecisionsIgnored,
    PausesIgnored,
    BudgetsIgnored,
    RunsUnsettled,
    /// A panic, an exit that nobody asked for, or an answer of 500.
    ServerFailures,
}

#[derive(Default)]
pub struct Record {
    breaches: RefCell<Vec<(Breach, String)>>,
    history: RefCell<String>,
}

impl Record {
    /// By the wall clock, to be read beside the servers' logs.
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

    pub fn judge(&self, arm: &mut Arm, report: &mut Report) {
        let breaches = self.breaches.borrow();
        for kind in Breach::iter() {
            let key: &str = kind.into();
            let found = breaches.iter().filter(|(breach, _)| *breach == kind);
            arm.metric(key, found.clone().count() as f64, Unit::Count);
            report.gates.push(arm.gate(key, Bound::Exactly, 0.0));
            let examples =
                found.take(EXAMPLES).map(|(_, what)| format!("{}: {what:.600}", label(key)));
            report.notes.extend(examples);
        }
    }
}
