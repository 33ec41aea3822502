//! What a scenario found. The same value is printed as a table, as JSON and as a page.

mod gate;
mod grid;
mod html;
mod plot;
mod unit;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::latency::Latency;
pub use gate::{Bound, Gate};
pub use unit::Unit;

const SCHEMA: &str = "holdover.load.v1";

/// A cost may be this many times what it is compared with.
pub const REGRESSION_LIMIT: f64 = 1.10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report {
    pub schema: String,
    pub scenario: String,
    pub release: String,
    pub started_at: Timestamp,
    /// No gate failed.
    pub passed: bool,
    /// False if arms that are set side by side did unequal work.
    pub comparable: bool,
    /// What was asked for. Two reports can be compared only if these are equal.
    pub settings: IndexMap<String, String>,
    pub host: IndexMap<String, String>,
    /// Each is the baseline's figure divided by ours.
    pub ratios: IndexMap<String, f64>,
    pub gates: Vec<Gate>,
    pub notes: Vec<String>,
    pub arms: Vec<Arm>,
}

/// One measured stretch of work: a column of the table.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Arm {
    pub name: String,
    /// Arms of one group share a table, and the scale of their plots.
    pub group: String,
    pub metrics: IndexMap<String, Metric>,
    pub latencies: IndexMap<String, Latency>,
    pub markers: Vec<Marker>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Metric {
    /// `None` if it could not be measured.
    pub value: Option<f64>,
    pub unit: Unit,
    /// A cost that `--against` checks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub watched: bool,
}

/// A moment to show in an arm's plot, such as a handover.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Marker {
    pub at_s: f64,
    pub label: String,
}

impl Arm {
    pub fn new(group: &str, name: &str) -> Self {
        Self { group: group.into(), name: name.into(), ..Self::default() }
    }

    pub fn metric(&mut self, key: &str, value: impl Into<Option<f64>>, unit: Unit) -> &mut Metric {
        let value = value.into().filter(|value| value.is_finite());
        self.metrics
            .entry(key.into())
            .insert_entry(Metric { value, unit, watched: false })
            .into_mut()
    }

    pub fn count(&mut self, key: &str, count: usize) {
        self.metric(key, count as f64, Unit::Count);
    }

    /// Adds a count, and gives the gate that allows none.
    pub fn forbid(&mut self, key: &str, count: usize) -> Gate {
        self.count(key, count);
        self.gate(key, Bound::Exactly, 0.0)
    }

    pub fn time(&mut self, key: &str, value: impl Into<Option<Duration>>) -> &mut Metric {
        self.metric(key, value.into().map(|time| time.as_secs_f64() * 1e3), Unit::Ms)
    }

    pub fn value(&self, key: &str) -> Option<f64> {
        self.metrics.get(key)?.value
    }

    pub fn latency(&mut self, key: &str, latency: Latency) {
        self.latencies.insert(key.into(), latency);
    }

    pub fn mark(&mut self, at: Duration, label: &str) {
        self.markers.push(Marker { at_s: at.as_secs_f64(), label: label.into() });
    }

    pub fn title(&self) -> String {
        if self.group == self.name {
            self.name.clone()
        } else {
            format!("{}, {}", self.group, self.name)
        }
    }

    /// Holds one of this arm's metrics to a limit.
    pub fn gate(&self, key: &str, bound: Bound, limit: f64) -> Gate {
        let unit = self.metrics.get(key).map_or(Unit::Count, |metric| metric.unit);
        Gate::new(format!("{}: {}", self.title(), label(key)), self.value(key), bound, limit, unit)
    }
}

impl Metric {
    pub fn watch(&mut self) {
        self.watched = true;
    }
}

impl Report {
    pub fn new(scenario: &str) -> Self {
        Self {
            schema: SCHEMA.into(),
            scenario: scenario.into(),
            release: holdover_storage::RELEASE.into(),
            started_at: Timestamp::now(),
            passed: false,
            comparable: true,
            settings: IndexMap::new(),
            host: IndexMap::new(),
            ratios: IndexMap::new(),
            gates: Vec::new(),
            notes: Vec::new(),
            arms: Vec::new(),
        }
    }

    pub fn setting(&mut self, key: &str, value: impl ToString) {
        self.settings.insert(key.into(), value.to_string());
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let read = || {
            let report: Self = serde_json::from_slice(&std::fs::read(path)?)?;
            ensure!(report.schema == SCHEMA, "its schema is {}, not {SCHEMA}", report.schema);
            Ok(report)
        };
        read().with_context(|| format!("cannot read {} as a load report", path.display()))
    }

    /// Adds a gate for each watched cost.
    pub(crate) fn compare_with(&mut self, earlier: &Self) {
        let same_work = (&self.scenario, &self.settings) == (&earlier.scenario, &earlier.settings);
        let comparable = same_work && earlier.comparable;
        self.gates.push(Gate::check("the earlier report did the same work", comparable));
        if !comparable {
            self.comparable = false;
            let settings = grid::listed(&earlier.settings);
            self.notes.push(format!("The earlier report is of {}: {settings}.", earlier.scenario));
            return;
        }
        for (arm, before) in self.arms.iter().zip(&earlier.arms) {
            for (key, metric) in arm.metrics.iter().filter(|(_, metric)| metric.watched) {
                let name = format!("{}: {} against the earlier report", arm.title(), label(key));
                self.gates.push(Gate::regression(name, metric.value, before.value(key)));
            }
        }
    }

    pub(crate) fn conclude(&mut self) {
        self.passed = self.gates.iter().all(|gate| gate.passed != Some(false));
    }

    fn groups(&self) -> impl Iterator<Item = &[Arm]> {
        self.arms.chunk_by(|a, b| a.group == b.group)
    }

    fn verdict(&self) -> String {
        let count = |outcome| self.gates.iter().filter(|gate| gate.passed == outcome).count();
        let mut verdict = match count(Some(false)) {
            0 => format!("Passed {} gates.", count(Some(true))),
            failed => format!("FAILED {failed} of {} gates.", self.gates.len()),
        };
        if count(None) > 0 {
            verdict += &format!(" {} could not be measured.", count(None));
        }
        if !self.comparable {
            verdict += " Not comparable: the work was unequal.";
        }
        verdict
    }
}

/// A key as people read it.
pub(crate) fn label(key: &str) -> String {
    let word = |word| match word {
        "cpu" => "CPU",
        "wal" => "WAL",
        "postgres" => "Postgres",
        word => word,
    };
    key.split('_').map(word).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(controllers: u32, cost: f64) -> Report {
        let mut report = Report::new("steady");
        report.setting("controllers", controllers);
        let mut arm = Arm::new("steady", "<b>");
        arm.metric("wal", cost, Unit::Bytes).watch();
        arm.metric("unwatched", cost * cost, Unit::Count);
        report.arms.push(arm);
        report
    }

    #[test]
    fn a_cost_may_grow_by_a_tenth_and_only_equal_work_is_compared() {
        let against = |mut later: Report| {
            later.compare_with(&report(300, 1000.0));
            later.conclude();
            (later.passed, later.comparable)
        };
        assert_eq!(against(report(300, 1100.0)), (true, true));
        assert_eq!(against(report(300, 1101.0)), (false, true));
        assert_eq!(against(report(30, 100.0)), (false, false));
    }

    #[test]
    fn text_stays_text_in_the_page() {
        let page = report(1, 1.0).html();
        assert!(page.contains("&lt;b&gt;") && !page.contains("<b>"));
    }
}
