//! A report as tables of text, for the terminal and for the page alike.

use comfy_table::{CellAlignment, Table, presets};
use indexmap::{IndexMap, IndexSet};

use super::{Arm, Gate, Report, Unit, label};
use crate::latency::Latency;

pub(super) struct Grid {
    pub headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Grid {
    /// A column for each arm of one group.
    pub fn of_arms(arms: &[Arm]) -> Self {
        let row = |name: String, cell: &dyn Fn(&Arm) -> Option<String>| -> Vec<String> {
            let cells = arms.iter().map(|arm| cell(arm).unwrap_or_else(|| "-".into()));
            [name].into_iter().chain(cells).collect()
        };
        let mut rows = Vec::new();
        for key in arms.iter().flat_map(|arm| arm.metrics.keys()).collect::<IndexSet<_>>() {
            rows.push(row(label(key), &|arm| arm.metrics.get(key).map(|m| m.unit.show(m.value))));
        }
        let show = |latency: &Latency| {
            [latency.p50_ms, latency.p99_ms].map(|ms| Unit::Ms.show(Some(ms))).join(" / ")
        };
        for key in arms.iter().flat_map(|arm| arm.latencies.keys()).collect::<IndexSet<_>>() {
            let name = format!("{}, p50 / p99", label(key));
            rows.push(row(name, &|arm| arm.latencies.get(key).filter(|l| l.count > 0).map(show)));
        }
        let group = arms.first().map(|arm| arm.group.clone()).unwrap_or_default();
        Self { headings: row(group, &|arm| Some(arm.name.clone())), rows }
    }

    pub fn of_ratios(ratios: &IndexMap<String, f64>) -> Self {
        let row = |(key, ratio): (&String, &f64)| vec![label(key), Unit::Ratio.show(Some(*ratio))];
        let headings = ["ratio", "baseline ÷ Holdover"].map(String::from).into();
        Self { headings, rows: ratios.iter().map(row).collect() }
    }

    pub fn of_gates(gates: &[Gate]) -> Self {
        let headings = ["gate", "measured", "limit", "outcome"].map(String::from).into();
        Self { headings, rows: gates.iter().map(Gate::cells).collect() }
    }

    fn text(self) -> String {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(self.headings.iter().map(|heading| heading.to_uppercase()));
        table.add_rows(self.rows);
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((if index == 0 { 0 } else { 3 }, 0));
            if index > 0 {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.trim_fmt()
    }
}

impl Report {
    pub fn table(&self) -> String {
        let (settings, host) = (listed(&self.settings), listed(&self.host));
        let mut blocks = vec![format!("holdover load {}: {settings}\n{host}", self.scenario)];
        let summary = [Grid::of_gates(&self.gates), Grid::of_ratios(&self.ratios)];
        let grids = self.groups().map(Grid::of_arms).chain(summary);
        blocks.extend(grids.filter(|grid| !grid.rows.is_empty()).map(Grid::text));
        blocks.push([self.notes.as_slice(), &[self.verdict()]].concat().join("\n"));
        blocks.join("\n\n")
    }
}

pub(super) fn listed(facts: &IndexMap<String, String>) -> String {
    let facts = facts.iter().map(|(key, value)| format!("{} {value}", label(key)));
    facts.collect::<Vec<_>>().join(", ")
}
