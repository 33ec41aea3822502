//! Sends each offer when it is due, and keeps the tally.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use actix::Arbiter;
use anyhow::{Result, bail};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::TaskTracker;

use super::plan::{Mode, Offer, Operation};
use super::stage::{Committed, Stage};
use crate::latency::Timings;

/// As many as a server has.
const MAX_RUN_THREADS: usize = 8;
/// How long after the last offer the pending work may take before the arm is given up.
const DRAIN_LIMIT: Duration = Duration::from_secs(120);

/// Latencies count from when an offer was due, unless their names say otherwise.
#[derive(Debug, Default)]
pub struct Tally {
    pub offered: usize,
    pub offered_reads: usize,
    pub dropped: usize,
    pub errors: usize,
    pub first_error: Option<String>,
    pub reads: Timings,
    pub reads_from_send: Timings,
    pub writes: Timings,
    pub admissions: Timings,
    pub controls: Timings,
    pub renewals: Timings,
    pub queue: Timings,
    pub lock: Timings,
    pub execution: Timings,
    /// How late the pacer sent each offer.
    pub pacing_error: Timings,
    pub bytes_stored: usize,
    /// For each wave of a burst, by when it was due: the time until its last control was committed.
    pub waves: BTreeMap<Duration, Duration>,
    /// From when the last offer was due until nothing was pending.
    pub drain: Duration,
}

impl Tally {
    /// Renewals cost, but do not count.
    pub fn operations(&self) -> usize {
        [&self.reads, &self.writes, &self.admissions, &self.controls]
            .map(Timings::count)
            .iter()
            .sum()
    }

    fn record(&mut self, offer: Offer, [sent, done]: [Duration; 2], mode: Mode, outcome: Outcome) {
        let (due, took) = (offer.due, done.saturating_sub(offer.due));
        self.pacing_error.record(due, sent.saturating_sub(due));
        match outcome {
            Ok(None) => {}
            Ok(Some(Committed { phases, bytes })) => {
                self.queue.record(due, phases.queue);
                self.lock.record(due, phases.lock);
                self.execution.record(due, phases.execution);
                self.bytes_stored += bytes;
                if mode == Mode::Burst {
                    let wave = self.waves.entry(due).or_default();
                    *wave = took.max(*wave);
                }
            }
            Err(error) => {
                self.errors += 1;
                self.first_error.get_or_insert_with(|| format!("{error:#}"));
                return;
            }
        }
        match offer.operation {
            Operation::ReadRun | Operation::ListRuns | Operation::ReadHead => {
                self.reads.record(due, took);
                self.reads_from_send.record(due, done - sent);
            }
            Operation::Write => self.writes.record(due, took),
            Operation::Admit => self.admissions.record(due, took),
            Operation::Control => self.controls.record(due, took),
            Operation::Renew => self.renewals.record(due, took),
        }
    }
}

type Outcome = Result<Option<Committed>>;

/// Lays work out as a server does: runs over a thread for each core, requests on a thread of their
/// own, and the writer and the connections on the calling one.
pub struct Pacer {
    pub stage: Arc<Stage>,
    runs: Vec<Arbiter>,
    requests: Arbiter,
}

impl Pacer {
    pub fn new(stage: Stage) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let runs = (0..cores.min(MAX_RUN_THREADS)).map(|_| Arbiter::new()).collect();
        Self { stage: Arc::new(stage), runs, requests: Arbiter::new() }
    }

    /// `offers` are in order, and due from now.
    pub async fn play(&self, offers: impl Iterator<Item = Offer>) -> Result<Tally> {
        let (plan, tally) = (self.stage.plan, Arc::new(Mutex::new(Tally::default())));
        let (pending, renewing) = (TaskTracker::new(), TaskTracker::new());
        let (mut offered, mut offered_reads, mut dropped) = (0, 0, 0);
        let (start, mut last) = (Instant::now(), Duration::ZERO);
        for offer in offers {
            if offer.due > start.elapsed() {
                sleep_until(start + offer.due).await;
            } else if offer.due > last {
                // The connections are on this thread, and must not starve while it catches up.
                tokio::task::coop::consume_budget().await;
            }
            last = offer.due;
            let is_renewal = offer.operation == Operation::Renew;
            offered += usize::from(!is_renewal);
            offered_reads += usize::from(offer.operation.is_read());
            if !is_renewal && pending.len() >= plan.pending_limit() {
                dropped += 1;
                continue;
            }
            let (stage, tally, sent) = (self.stage.clone(), tally.clone(), start.elapsed());
            let work = async move {
                let outcome = stage.perform(offer).await;
                let done = start.elapsed();
                tally.lock().record(offer, [sent, done], plan.mode, outcome);
            };
            let (thread, tracker) = match offer.operation {
                Operation::Control => (&self.runs[offer.controller % self.runs.len()], &pending),
                Operation::Renew => (&self.runs[offer.controller % self.runs.len()], &renewing),
                _ => (&self.requests, &pending),
            };
            thread.spawn(tracker.track_future(work));
        }
        for tracker in [pending, renewing] {
            tracker.close();
            if tokio::time::timeout(DRAIN_LIMIT, tracker.wait()).await.is_err() {
                bail!("{} operations had no answer {DRAIN_LIMIT:?} after the last", tracker.len());
            }
        }
        let drain = start.elapsed().saturating_sub(last);
        let tally = std::mem::take(&mut *tally.lock());
        Ok(Tally { offered, offered_reads, dropped, drain, ..tally })
    }
}

impl Drop for Pacer {
    fn drop(&mut self) {
        self.runs.iter().chain([&self.requests]).for_each(|thread| _ = thread.stop());
    }
}
