//! What a server counts. It is all in memory, so a scrape sends no SQL, and no label is a caller's
//! to choose.

mod recent;
mod run;

use std::sync::Arc;
use std::time::Duration;

use holdover_storage::{AttemptState, RELEASE, Status};
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Metric, Registry};
use strum::VariantNames;

pub use self::recent::{Minute, Recent};
pub(crate) use self::run::RunMeter;
use crate::Controller;
use crate::hold::HoldCode;

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    registry: Registry,
    recent: Mutex<Recent>,
    ready: Gauge,
    database_connected: Gauge,
    tool_calls_in_flight: Gauge,
    runs: Family<[(&'static str, &'static str); 1], Gauge>,
    finished: Family<[(&'static str, &'static str); 1], Counter>,
    holds: Family<Labels<1>, Counter>,
    tool_attempts: Family<Labels<2>, Counter>,
    checkpoints: Histogram,
    checkpoint_bytes: Counter,
    claims: Counter,
    takeovers: Counter,
    pub peers_marked_dead: Counter,
    pub leases_lost: Counter,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new() -> Arc<Self> {
        let mut registry = Registry::with_prefix("holdover");
        let to = &mut registry;
        to.register("build", "The release", Info::new([("version", RELEASE)]));
        let checkpoints = Histogram::new(recent::bounds());
        to.register("checkpoint_seconds", "From queueing to commit", checkpoints.clone());
        let metrics = Self {
            ready: add(to, "ready", "Whether this server takes runs"),
            database_connected: add(to, "database_connected", "Whether it holds its lock"),
            tool_calls_in_flight: add(to, "tool_calls_in_flight", "What an exit would wait for"),
            runs: add(to, "runs", "Runs that it owns. A finished one is a warm session"),
            finished: add(to, "runs_finished", "Runs whose end it committed"),
            holds: add(to, "holds", "Holds that it began"),
            tool_attempts: add(to, "tool_attempts", "Attempts at tool calls, by how they ended"),
            checkpoint_bytes: add(to, "checkpoint_bytes", "Sealed bytes that it committed"),
            claims: add(to, "claims", "Runs that it claimed, new ones too"),
            takeovers: add(to, "takeovers", "Claims of runs whose turns had begun"),
            peers_marked_dead: add(to, "peers_marked_dead", "Servers that it found dead"),
            leases_lost: add(to, "leases_lost", "Times that it gave up all its runs unasked"),
            checkpoints,
            recent: Mutex::default(),
            registry,
        };
        // A series that is born at 1 shows no increase.
        for status in [Status::Succeeded, Status::Failed, Status::Stopped] {
            metrics.finished.get_or_create_owned(&[("status", status.as_str())]);
        }
        for code in HoldCode::VARIANTS {
            metrics.holds.get_or_create_owned(&[("code", code.to_string())]);
        }
        Arc::new(metrics)
    }

    pub fn hold(&self, code: impl ToString) {
        self.holds.get_or_create(&[("code", code.to_string())]).inc();
    }

    /// `tool` is one of the operator's.
    pub fn tool_attempt(&self, tool: &str, state: AttemptState) {
        let state: &str = state.into();
        self.tool_attempts.get_or_create(&[("tool", tool.into()), ("state", state.into())]).inc();
    }

    fn checkpoint(&self, latency: Duration, bytes: usize) {
        self.checkpoints.observe(latency.as_secs_f64());
        self.checkpoint_bytes.inc_by(bytes as u64);
        self.recent.lock().add_checkpoint(Timestamp::now(), latency);
    }

    fn takeover(&self) {
        self.takeovers.inc();
        self.recent.lock().add_takeover(Timestamp::now());
    }
}

impl Controller {
    /// This server's metrics, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        let (metrics, connected) = (&self.node().metrics, self.server().is_some());
        metrics.database_connected.set(connected.into());
        metrics.ready.set((connected && !self.is_draining()).into());
        metrics.tool_calls_in_flight.set(self.node().tool_calls.len() as i64);
        let mut text = String::new();
        encode(&mut text, &metrics.registry).expect("a string takes any text");
        text
    }

    /// This server's last hour.
    pub fn recent(&self) -> Recent {
        self.node().metrics.recent.lock().clone()
    }
}
