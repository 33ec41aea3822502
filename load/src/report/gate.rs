//! The conditions that a command must meet.

use serde::{Deserialize, Serialize};

use super::{REGRESSION_LIMIT, Unit};

/// A condition that fails the command if it is not met.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Gate {
    pub name: String,
    /// `None` if it could not be measured.
    pub passed: Option<bool>,
    pub value: Option<f64>,
    pub bound: Bound,
    pub limit: f64,
    pub unit: Unit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    Under,
    AtMost,
    AtLeast,
    Over,
    Exactly,
}

impl Gate {
    pub fn new(
        name: impl Into<String>,
        value: impl Into<Option<f64>>,
        bound: Bound,
        limit: f64,
        unit: Unit,
    ) -> Self {
        let value = value.into();
        let passed = value.map(|value| match bound {
            Bound::Under => value < limit,
            Bound::AtMost => value <= limit,
            Bound::AtLeast => value >= limit,
            Bound::Over => value > limit,
            Bound::Exactly => value == limit,
        });
        Self { name: name.into(), passed, value, bound, limit, unit }
    }

    pub fn check(name: impl Into<String>, holds: bool) -> Self {
        Self::new(name, f64::from(holds), Bound::Exactly, 1.0, Unit::Flag)
    }

    pub fn regression(name: String, cost: Option<f64>, reference: Option<f64>) -> Self {
        let ratio = cost.zip(reference).map(|(a, b)| if a == b { 1.0 } else { a / b });
        Self::new(name, ratio, Bound::AtMost, REGRESSION_LIMIT, Unit::Ratio)
    }

    pub(super) fn cells(&self) -> Vec<String> {
        let bound = match self.bound {
            Bound::Under => "under ",
            Bound::AtMost => "at most ",
            Bound::AtLeast => "at least ",
            Bound::Over => "over ",
            Bound::Exactly => "",
        };
        let outcome = match self.passed {
            Some(true) => "passed",
            Some(false) => FAILED,
            None => "not measured",
        };
        let limit = format!("{bound}{}", self.unit.show(Some(self.limit)));
        vec![self.name.clone(), self.unit.show(self.value), limit, outcome.into()]
    }
}

pub(super) const FAILED: &str = "FAILED";
