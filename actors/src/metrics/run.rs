//! What is counted and logged of one run: only what it has committed, and none of its content.

use std::sync::Arc;

use holdover_storage::{Checkpoint, Status};

use super::Metrics;
use crate::run::machine::Restored;
use crate::writer::Timing;

/// Counts its run among this server's for as long as it lives.
pub(crate) struct RunMeter {
    metrics: Arc<Metrics>,
    status: Status,
}

/// What is noted of a checkpoint before it is sent.
pub(crate) struct Note {
    bytes: usize,
    /// With the code of the hold, if there is one.
    status: Option<(Status, Option<String>)>,
}

impl RunMeter {
    pub fn claim(metrics: &Arc<Metrics>, run: &Restored) -> Self {
        metrics.claims.inc();
        if run.summary.started_at.is_some() {
            metrics.takeover();
            tracing::info!(status = run.status.as_str(), "took the run over");
        }
        let meter = Self { metrics: metrics.clone(), status: run.status };
        meter.count(1);
        meter
    }

    pub fn note(checkpoint: &Checkpoint) -> Note {
        let status = checkpoint
            .view
            .as_ref()
            .map(|view| (view.status, view.summary.hold.as_ref().map(|hold| hold.code.clone())));
        Note { bytes: checkpoint.size(), status }
    }

    pub fn committed(&mut self, note: Note, Timing { queue, lock, execution }: Timing) {
        self.metrics.checkpoint(queue + lock + execution, note.bytes);
        let Some((status, hold)) = note.status.filter(|(status, _)| *status != self.status) else {
            return;
        };
        self.count(-1);
        self.status = status;
        self.count(1);
        if status.is_final() {
            self.metrics.finished.get_or_create(&[("status", status.as_str())]).inc();
            tracing::info!(status = status.as_str(), "the run has finished");
        } else if let (Status::Held, Some(code)) = (status, hold) {
            tracing::warn!(code, "the run is held");
            self.metrics.hold(code);
        } else {
            tracing::debug!(status = status.as_str(), "the run's status has changed");
        }
    }

    fn count(&self, change: i64) {
        self.metrics.runs.get_or_create(&[("status", self.status.as_str())]).inc_by(change);
    }
}

impl Drop for RunMeter {
    fn drop(&mut self) {
        self.count(-1);
    }
}
