//! The built-in Runner beside Paperclip's: real processes, one server, and the same scripts.

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use serde_json::json;
use tokio::time::Instant;

use super::api::Api;
use super::cluster::Cluster;
use super::tool::Tool;
use super::viewer::Viewer;
use crate::Bench;
use crate::latency::Timings;
use crate::report::{Arm, Bound, Gate, Report, Unit};

const MIN_RATE_RATIO: f64 = 50.0;
const MIN_ROUND_TRIP_RATIO: f64 = 20.0;

#[derive(Debug, Args)]
pub struct Race {
    /// Also run Paperclip's Runner: its path, or a command line that starts it
    #[arg(long, value_name = "COMMAND")]
    paperclip_runner: Option<String>,
    /// How many deltas each real Runner carries [default: 4000, or 1000 with --quick]
    #[arg(long, value_parser = value_parser!(u32).range(1..=1_000_000))]
    runner_deltas: Option<u32>,
    /// How many tool round trips each real Runner makes [default: 20, or 5 with --quick]
    #[arg(long, value_parser = value_parser!(u32).range(1..=1000))]
    tool_calls: Option<u32>,
}

pub struct Plan {
    paperclip: Option<Vec<String>>,
    deltas: usize,
    calls: usize,
}

impl Race {
    /// A bad command should come to light before any load.
    pub fn plan(&self, bench: &Bench, report: &mut Report) -> Result<Plan> {
        let command = |given: &String| {
            let whole = std::path::Path::new(given).is_file().then(|| vec![given.clone()]);
            let mut words = whole.or_else(|| shlex::split(given)).unwrap_or_default();
            let program = words.first_mut().context("--paperclip-runner is not a command line")?;
            let found = which::which(&*program).with_context(|| format!("cannot run {program}"))?;
            *program = std::path::absolute(found)?.to_string_lossy().into_owned();
            anyhow::Ok(words)
        };
        let plan = Plan {
            paperclip: self.paperclip_runner.as_ref().map(command).transpose()?,
            deltas: bench.size(self.runner_deltas, 4000, 1000) as usize,
            calls: bench.size(self.tool_calls, 20, 5) as usize,
        };
        report.setting("runner_deltas", plan.deltas);
        report.setting("tool_calls", plan.calls);
        report.setting("paperclip", plan.paperclip.is_some());
        Ok(plan)
    }
}

pub async fn race(bench: &Bench, plan: &Plan, report: &mut Report) -> Result<()> {
    let tool = Tool::start()?;
    let mut agents = tool.config() + "[agents.built-in]\nscripted = true\ntools = ['noop']\n";
    if let Some(runner) = &plan.paperclip {
        let provider = json!([std::env::current_exe()?.to_string_lossy(), "load-agent"]);
        agents += &format!(
            "[agents.paperclip]\npaperclip_runner = {}\ncommand = {provider}\ntools = ['noop']\n",
            json!(runner)
        );
    }
    let cluster = Cluster::new(&bench.database, &agents)?;
    let _server = cluster.add_server().await?;

    bench.progress.step("Timing the built-in Runner");
    let ours = time_runner(&cluster.api, "built-in", plan, &tool, &mut report.gates).await?;
    let figures = |arm: &Arm| arm.value("text_time").zip(arm.value("tool_round_trip"));
    let our_figures = figures(&ours);
    report.arms.push(ours);
    if plan.paperclip.is_none() {
        report.notes.push("Give --paperclip-runner to set Paperclip's Runner beside it.".into());
        return Ok(());
    }
    bench.progress.step("Timing Paperclip's Runner");
    let theirs = time_runner(&cluster.api, "paperclip", plan, &tool, &mut report.gates).await?;
    let (ours, baseline) = our_figures.zip(figures(&theirs)).context("a Runner was not timed")?;
    for (key, ratio, limit) in [
        ("runner_text_time", baseline.0 / ours.0, MIN_RATE_RATIO),
        ("runner_tool_round_trip", baseline.1 / ours.1, MIN_ROUND_TRIP_RATIO),
    ] {
        report.ratios.insert(key.into(), ratio);
        report.gates.push(Gate::new(
            key.replace('_', " "),
            ratio,
            Bound::AtLeast,
            limit,
            Unit::Ratio,
        ));
    }
    report.arms.push(theirs);
    Ok(())
}

/// One run of tool calls, and one of text. The text's clock starts at a tool call, since that is a
/// moment which a viewer cannot be late for.
async fn time_runner(
    api: &Api,
    agent: &str,
    plan: &Plan,
    tool: &Tool,
    gates: &mut Vec<Gate>,
) -> Result<Arm> {
    let follow = async |prompt: String| {
        let run = api.start_run(&json!({ "agent": agent, "prompt": prompt })).await?;
        Viewer::open(api, run, plan.deltas).await
    };
    let succeed = async |viewer: &mut Viewer| {
        let run = viewer.until("end").await?;
        ensure!(run["status"] == "succeeded", "a run of the {agent} Runner did not succeed: {run}");
        Ok(tool.take_calls())
    };

    let calls = succeed(&mut follow(vec!["tool noop"; plan.calls + 1].join(";")).await?).await?;
    let mut trips = Timings::default();
    for pair in calls.windows(2) {
        trips.record(pair[1] - calls[0], pair[1] - pair[0]);
    }

    let mut viewer = follow(format!("tool noop;say {}", plan.deltas)).await?;
    while viewer.reader.reached() < plan.deltas {
        viewer.until("text").await?;
    }
    let ended = Instant::now();
    let took = ended - *succeed(&mut viewer).await?.first().context("the tool was not called")?;

    let mut arm = Arm::new("Runner", agent);
    arm.time("text_time", took);
    arm.metric("rate", plan.deltas as f64 / took.as_secs_f64(), Unit::PerSecond);
    arm.metric("tool_round_trip", trips.summary().p50_ms, Unit::Ms).watch();
    arm.count("round_trips", trips.count());
    arm.latency("round_trip", trips.plotted());
    let anomalies = viewer.reader.anomalies(plan.deltas);
    gates.push(
        arm.forbid("deltas_wrong", anomalies.lost + anomalies.repeated + anomalies.misplaced),
    );
    gates.push(arm.gate("round_trips", Bound::Exactly, plan.calls as f64));
    Ok(arm)
}
