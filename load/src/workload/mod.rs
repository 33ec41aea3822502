//! `steady`, `burst` and `compare`: Paperclip's recovery workload, on the database layer alone.

mod arm;
mod pacer;
mod plan;
pub(crate) mod records;
mod stage;

use anyhow::Result;
use holdover_storage::workload::Planning;

use crate::Bench;
use crate::report::{Arm, Gate, Report, label};
use plan::Length;
pub use plan::{Mode, Options};
use stage::Variant;

const UNPREPARED: Variant = Variant::Baseline(Planning::Unprepared);
const PREPARED: Variant = Variant::Baseline(Planning::Prepared);

/// ABBA, with the prepared baseline at its centre, so that a steady drift favours no variant.
const ORDER: [(Variant, &str); 5] = [
    (UNPREPARED, "unprepared 1"),
    (Variant::Holdover, "holdover 1"),
    (PREPARED, "prepared"),
    (Variant::Holdover, "holdover 2"),
    (UNPREPARED, "unprepared 2"),
];

/// With fewer, a p99 is a handful of reads, and two of them differ by chance.
const MIN_READS_FOR_P99: f64 = 1000.0;

pub async fn single(bench: &Bench, options: &Options, mode: Mode) -> Result<Report> {
    let plan = options.plan(mode, if bench.quick { Length::Quick } else { Length::Full });
    let mut report = Report::new(plan.name());
    plan.describe(&mut report);
    let arm = arm::run(bench, &mut report, plan, Variant::Holdover, "holdover").await?;
    report.gates.extend(arm::gates(&arm));
    report.arms.push(arm);
    Ok(report)
}

pub async fn compare(bench: &Bench, options: &Options) -> Result<Report> {
    let mut report = Report::new("compare");
    for mode in [Mode::Steady, Mode::Burst] {
        let plan =
            options.plan(mode, if bench.quick { Length::QuickComparison } else { Length::Full });
        plan.describe(&mut report);
        for (variant, name) in ORDER {
            let arm = arm::run(bench, &mut report, plan, variant, name).await?;
            report.arms.push(arm);
        }
    }
    judge(&mut report);
    Ok(report)
}

/// Adds the gates and ratios of a report whose arms are a steady [`ORDER`] and a burst one.
fn judge(report: &mut Report) {
    let (steady, burst) = report.arms.split_at(ORDER.len());
    for arms in [steady, burst] {
        report.gates.extend(arms_of(arms, Variant::Holdover).flat_map(arm::gates));
        let equal = arms.iter().all(|arm| {
            let whole = ["errors", "operations_not_completed", "controls_not_stored"];
            whole.iter().all(|key| arm.value(key) == Some(0.0))
                && arm.value("operations") == arms[0].value("operations")
        });
        let mode = &arms[0].group;
        report.gates.push(Gate::check(format!("{mode}: every arm did the same work"), equal));
        report.comparable &= equal;
        for key in ["postgres_cpu_per_operation", "wal_per_operation", "read_p99"] {
            let name = format!("{mode}: {} against the baseline", label(key));
            let telling = key != "read_p99" || arms[0].value("reads") >= Some(MIN_READS_FOR_P99);
            let ours = mean(arms, Variant::Holdover, key).filter(|_| equal && telling);
            report.gates.push(Gate::regression(name, ours, mean(arms, UNPREPARED, key)));
        }
    }
    if !report.comparable {
        return;
    }
    for (baseline, suffix) in [(UNPREPARED, ""), (PREPARED, "_prepared")] {
        for (name, arms, key) in [
            ("burst_drain", burst, "median_wave_drain"),
            ("burst_cpu_per_control", burst, "postgres_cpu_per_control"),
            ("steady_cpu_per_control", steady, "postgres_cpu_per_control"),
            ("wal_per_control", &report.arms, "wal_per_control"),
        ] {
            let both = mean(arms, baseline, key).zip(mean(arms, Variant::Holdover, key));
            report
                .ratios
                .extend(both.map(|(theirs, ours)| (format!("{name}{suffix}"), theirs / ours)));
        }
    }
}

fn arms_of(arms: &[Arm], variant: Variant) -> impl Iterator<Item = &Arm> {
    let variants = ORDER.into_iter().cycle();
    arms.iter().zip(variants).filter(move |(_, (of, _))| *of == variant).map(|(arm, _)| arm)
}

fn mean(arms: &[Arm], variant: Variant, key: &str) -> Option<f64> {
    let values: Vec<f64> =
        arms_of(arms, variant).map(|arm| arm.value(key)).collect::<Option<_>>()?;
    Some(values.iter().sum::<f64>() / values.len() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Unit;

    /// Each mode's arms cost 10, 1, 6, 3 and 14.
    fn judged(dropped_by_the_last_arm: f64) -> Report {
        let mut report = Report::new("compare");
        for (index, cost) in [10.0, 1.0, 6.0, 3.0, 14.0].repeat(2).into_iter().enumerate() {
            let mut arm = Arm::new("mode", "arm");
            let dropped = if index == 9 { dropped_by_the_last_arm } else { 0.0 };
            for (key, value) in [
                ("errors", 0.0),
                ("controls_not_stored", 0.0),
                ("operations_not_completed", dropped),
                ("operations", 100.0 - dropped),
                ("median_wave_drain", cost),
            ] {
                arm.metric(key, value, Unit::Count);
            }
            report.arms.push(arm);
        }
        judge(&mut report);
        report.conclude();
        report
    }

    #[test]
    fn ratios_are_of_means_and_only_of_equal_work() {
        let equal = judged(0.0);
        assert!(equal.passed && equal.comparable);
        assert_eq!((equal.ratios["burst_drain"], equal.ratios["burst_drain_prepared"]), (6.0, 3.0));
        let unequal = judged(1.0);
        assert!(!unequal.passed && !unequal.comparable && unequal.ratios.is_empty());
    }
}
