//! One arm from start to end, and the figures that come of it.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::pacer::{Pacer, Tally};
use super::plan::{Mode, Offer, Operation, Plan};
use super::stage::{Stage, Variant};
use crate::Bench;
use crate::latency::Timings;
use crate::meter::{Meter, Usage};
use crate::process::Process;
use crate::report::{Arm, Bound, Gate, Report, Unit};

const WARM_UP_REQUESTS: usize = 120;
/// Controls alone are paced for this fraction of the duration, or come in a wave for each second of
/// that until there are enough.
const ALONE_SHARE: f64 = 2.0 / 13.0;
const ALONE_CONTROLS: usize = 3000;

/// Sets an arm up and runs it. Anything amiss is noted in `report`.
pub async fn run(
    bench: &Bench,
    report: &mut Report,
    plan: Plan,
    variant: Variant,
    name: &str,
) -> Result<Arm> {
    let Bench { database, progress, .. } = bench;
    let mut arm = Arm::new(plan.name(), name);
    progress.step(format!("{}: setting up", arm.title()));
    database.reset().await?;
    let pacer = Pacer::new(Box::pin(Stage::set_up(database, plan, variant)).await?);
    let stage = &pacer.stage;
    let warm_up = Box::pin(warm_up(&pacer)).await?;

    progress.step(format!("{}: controls alone", arm.title()));
    let alone = Alone::measure(bench, &pacer).await?;

    renew_all(&pacer).await?;
    let rows_before = stage.rows_written(database).await;
    progress.timed(arm.title(), plan.duration);
    let offers = plan.mixed(stage.is_baseline());
    let meter = start_meter(bench).await?;
    let tally = meter.during(pacer.play(offers)).await?;
    let usage = meter.usage().await?;
    let margin = stage.renewal_margin();
    let rows = stage.rows_written(database).await.zip(rows_before).map(|(to, from)| to - from);
    let committed = warm_up + alone.controls + tally.controls.count();
    let unstored = committed as i64 - stage.stored_controls().await?;

    add_counts(&mut arm, &tally);
    arm.metric("controls_not_stored", unstored as f64, Unit::Count);
    arm.time("renewal_margin", margin);
    usage.add_to(&mut arm);
    arm.metric("rows_written", rows.map(|rows| rows as f64), Unit::Count);
    add_costs(&mut arm, &tally, &usage);
    alone.add_to(&mut arm);
    add_latencies(&mut arm, &tally);
    if variant != Variant::Holdover {
        // Only Holdover's own costs can regress.
        arm.metrics.values_mut().for_each(|metric| metric.watched = false);
    }
    if usage.checkpointed || alone.usage.checkpointed {
        report.notes.push(format!("A CHECKPOINT fell in {}, and inflated its WAL.", arm.title()));
    }
    let error = tally.first_error.map(|error| format!("First error in {}: {error}", arm.title()));
    report.notes.extend(error);
    Ok(arm)
}

/// The simulator stands in for the server.
async fn start_meter(bench: &Bench) -> Result<Meter<'_>> {
    let meter = Meter::start(&bench.database).await?;
    meter.add_server(Process::alone(std::process::id()));
    Ok(meter)
}

/// Opens the connections and prepares the statements. Gives the number of controls that took.
async fn warm_up(pacer: &Pacer) -> Result<usize> {
    let (plan, due) = (pacer.stage.plan, Duration::ZERO);
    // First, because new statistics make Postgres plan again.
    pacer.stage.store.vacuum().await?;
    let mut controls = 0;
    let everyone: Vec<_> = plan.everyone(due, Operation::Control).collect();
    for wave in everyone.chunks(plan.pending_limit()) {
        controls += flawless(pacer.play(wave.iter().copied()).await?)?.controls.count();
    }
    let requests = plan.requests().take(WARM_UP_REQUESTS);
    flawless(pacer.play(requests.map(|offer| Offer { due, ..offer })).await?)?;
    Ok(controls)
}

async fn renew_all(pacer: &Pacer) -> Result<()> {
    if pacer.stage.is_baseline() {
        flawless(pacer.play(pacer.stage.plan.everyone(Duration::ZERO, Operation::Renew)).await?)?;
    }
    Ok(())
}

fn flawless(tally: Tally) -> Result<Tally> {
    let error = tally.first_error.as_deref().unwrap_or_default();
    ensure!(tally.errors == 0, "an operation failed before the measured load began: {error}");
    Ok(tally)
}

/// Controls with no requests, renewals or sampling beside them. All that Postgres then spends is
/// their cost, where a share of the mixed load could only be estimated.
struct Alone {
    controls: usize,
    bytes_stored: usize,
    usage: Usage,
}

impl Alone {
    async fn measure(bench: &Bench, pacer: &Pacer) -> Result<Self> {
        let plan = pacer.stage.plan;
        let (mut controls, mut bytes_stored) = (0, 0);
        let mut add = |tally: Tally| {
            controls += tally.controls.count();
            bytes_stored += tally.bytes_stored;
        };
        // Capped, since the baseline's leases have to last through it.
        let length = plan
            .duration
            .mul_f64(ALONE_SHARE)
            .clamp(Duration::from_secs(1), Duration::from_secs(10));
        let waves = (length.as_secs() as usize).max(2);
        let meter = start_meter(bench).await?;
        match plan.mode {
            Mode::Steady => {
                add(flawless(pacer.play(plan.controls(length.min(plan.duration))).await?)?)
            }
            Mode::Burst => {
                for _ in 0..waves.min(ALONE_CONTROLS.div_ceil(plan.controllers)) {
                    let wave = plan.everyone(Duration::from_millis(50), Operation::Control);
                    add(flawless(pacer.play(wave).await?)?);
                }
            }
        }
        Ok(Self { controls, bytes_stored, usage: meter.usage().await? })
    }

    fn add_to(&self, arm: &mut Arm) {
        let Self { controls, bytes_stored, usage } = self;
        let each = |total: f64| total / *controls as f64;
        let ms_each = |time: Duration| each(time.as_secs_f64() * 1e3);
        arm.metric("postgres_cpu_per_control", usage.postgres_cpu.map(ms_each), Unit::Ms);
        arm.metric("server_cpu_per_control", ms_each(usage.server_cpu), Unit::Ms);
        let statements = usage.statements.map(|count| each(count as f64));
        arm.metric("statements_per_control", statements, Unit::Count);
        arm.metric("bytes_stored_per_control", each(*bytes_stored as f64), Unit::Bytes);
        let wal = (!usage.checkpointed).then(|| each(usage.wal_bytes as f64));
        arm.metric("wal_per_control", wal, Unit::Bytes).watch();
    }
}

fn add_counts(arm: &mut Arm, tally: &Tally) {
    for (key, count) in [
        ("operations", tally.operations()),
        ("reads", tally.reads.count()),
        ("writes", tally.writes.count()),
        ("admissions", tally.admissions.count()),
        ("controls", tally.controls.count()),
        ("errors", tally.errors),
        ("dropped", tally.dropped),
        ("operations_not_completed", tally.offered - tally.operations()),
    ] {
        arm.count(key, count);
    }
    let share = tally.reads.count() as f64 / tally.offered_reads as f64;
    arm.metric("reads_completed", share * 100.0, Unit::Percent);
}

fn add_costs(arm: &mut Arm, tally: &Tally, usage: &Usage) {
    let each = |total: f64| total / tally.operations() as f64;
    let cpu = usage.postgres_cpu.map(|cpu| cpu.as_secs_f64());
    let share = cpu.map(|cpu| 100.0 * cpu / (2.0 * usage.elapsed.as_secs_f64()));
    arm.metric("bytes_stored", tally.bytes_stored as f64, Unit::Bytes);
    arm.metric("postgres_cpu_of_two_cores", share, Unit::Percent);
    arm.metric("postgres_cpu_per_operation", cpu.map(|cpu| each(cpu * 1e3)), Unit::Ms).watch();
    arm.metric("wal_per_operation", each(usage.wal_bytes as f64), Unit::Bytes).watch();
    arm.metric("read_p99", tally.reads.summary().p99_ms, Unit::Ms).watch();
    arm.time("drain", tally.drain);
    if !tally.waves.is_empty() {
        let mut waves = Timings::default();
        tally.waves.iter().for_each(|(due, took)| waves.record(*due, *took));
        arm.metric("median_wave_drain", waves.summary().p50_ms, Unit::Ms);
        arm.metric("slowest_wave_drain", waves.summary().max_ms, Unit::Ms);
    }
}

fn add_latencies(arm: &mut Arm, tally: &Tally) {
    arm.latency("control", tally.controls.plotted());
    arm.latency("read", tally.reads.plotted());
    for (key, timings) in [
        ("read_from_send", &tally.reads_from_send),
        ("write", &tally.writes),
        ("admission", &tally.admissions),
        ("checkpoint_queue", &tally.queue),
        ("checkpoint_lock", &tally.lock),
        ("checkpoint_execution", &tally.execution),
        ("run_lease_renewal", &tally.renewals),
        ("pacing_error", &tally.pacing_error),
    ] {
        if timings.count() > 0 {
            arm.latency(key, timings.summary());
        }
    }
}

/// Paperclip's absolute gates. Its memory limit is 90% of 1,536 MiB.
pub fn gates(arm: &Arm) -> [Gate; 9] {
    [
        arm.gate("errors", Bound::Exactly, 0.0),
        arm.gate("operations_not_completed", Bound::Exactly, 0.0),
        arm.gate("controls_not_stored", Bound::Exactly, 0.0),
        arm.gate("renewal_margin", Bound::Over, 0.0),
        arm.gate("reads_completed", Bound::AtLeast, 99.0),
        arm.gate("read_p99", Bound::Under, 250.0),
        arm.gate("drain", Bound::Under, 1000.0),
        arm.gate("postgres_cpu_of_two_cores", Bound::Under, 75.0),
        arm.gate("postgres_memory", Bound::Under, 1382.4 * 1024.0 * 1024.0),
    ]
}
