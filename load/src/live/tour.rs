//! One pass over the API and the command line, with a stopwatch.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holdover_storage::RunId;
use indexmap::IndexMap;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::time::Instant;

use super::api::Api;
use super::cluster::patiently;
use super::viewer::Viewer;
use crate::latency::Timings;
use crate::server::ServerProcess;

pub const AGENT: &str = "scripted";

/// It needs an answer, two approvals and a resolution, and then a Stop.
const NEEDY: &str = "usage 1 1; ask; tool guarded; tool guarded; tool broken; hang";

/// Marks what returns a whole transcript, and so may grow with it.
const WHOLE: &str = " (all the text)";

/// Over the companies, agents and statuses of the seeded history.
const FILTERS: [&str; 14] = [
    "",
    "company=north",
    "company=nobody",
    "agent=writer",
    "agent=nobody",
    "task=nothing",
    "status=failed",
    "status=stopped",
    "status=unfinished",
    "company=north&status=running",
    "company=north&status=failed",
    "company=north&agent=reader",
    "agent=writer&status=failed",
    "company=north&agent=writer&status=failed",
];

#[derive(Default)]
pub struct Stopwatch(IndexMap<String, Timings>);

impl Stopwatch {
    pub async fn time<T>(
        &mut self,
        what: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let began = Instant::now();
        let value = patiently(what, work).await?;
        self.record(what, began.elapsed());
        Ok(value)
    }

    pub fn record(&mut self, what: &str, took: Duration) {
        self.0.entry(what.into()).or_default().record(Duration::ZERO, took);
    }

    /// In milliseconds.
    pub fn medians(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0.iter().map(|(what, times)| (what.as_str(), times.summary().p50_ms))
    }
}

pub fn returns_whole_text(what: &str) -> bool {
    what.ends_with(WHOLE)
}

pub struct Tour {
    pub watch: Stopwatch,
    api: Api,
    url: String,
    /// What `{name}` stands for in a route or a command.
    names: IndexMap<&'static str, String>,
}

impl Tour {
    pub fn new(api: &Api, server: &ServerProcess, watch: Stopwatch) -> Self {
        Self { watch, api: api.of(server), url: server.url(), names: IndexMap::new() }
    }

    pub async fn everything(&mut self) -> Result<()> {
        for filter in FILTERS {
            self.get(format!("/v1/runs?{filter}").trim_end_matches('?')).await?;
        }
        let newest = self.api.get("/v1/runs?company=north&limit=1").await?;
        self.bind("{past}", &newest["runs"][0]["id"])?;
        self.get("/v1/runs?company=north&cursor={past}").await?;
        self.get("/v1/runs/{past}").await?;
        self.routes_of_a_run().await?;
        self.other_routes().await?;
        self.commands_of_a_run().await?;
        self.other_commands().await
    }

    async fn routes_of_a_run(&mut self) -> Result<()> {
        let run = self.post("/v1/runs", json!({ "agent": AGENT, "prompt": NEEDY })).await?;
        let mut viewer = self.follow(&run["id"]).await?;
        let red = json!({ "answers": { "color": { "options": ["option-1"] } } });
        for answer in [red, json!({ "approve": true }), json!({ "approve": false })] {
            self.bind("{decision}", &viewer.until("decision").await?["id"])?;
            self.get("/v1/decisions").await?;
            self.get("/v1/decisions?company=north").await?;
            self.get("/v1/decisions/{decision}").await?;
            self.post("/v1/decisions/{decision}", answer).await?;
        }
        while viewer.until("status").await?["status"] != "held" {}
        self.post("/v1/runs/{run}/resolve", json!({ "action": "happened" })).await?;
        self.post("/v1/runs/{run}/steer", json!({ "text": "Go on." })).await?;
        self.post("/v1/runs/{run}/stop", json!({ "force": true })).await?;
        viewer.until("end").await?;
        for rest in ["", "/events", "/transcript", "/calls", "/usage"] {
            self.get(&format!("/v1/runs/{{run}}{rest}")).await?;
        }
        self.post("/v1/tasks/reset", json!({ "task": run["task"] })).await.map(drop)
    }

    async fn other_routes(&mut self) -> Result<()> {
        self.post("/v1/runs/stop", json!({ "company": "north" })).await?;
        let token = json!({ "company": "north", "access": "read" });
        let token = self.post("/v1/admin/tokens", token).await?;
        self.bind("{token}", &token["id"])?;
        self.post("/v1/admin/pauses", json!({ "company": "north" })).await?;
        let budget = json!({ "max_tokens": 1000 });
        self.call(Method::PUT, "/v1/admin/companies/north/budget", budget).await?;
        self.post("/v1/admin/drain", Value::Null).await?;
        for path in ["drain", "tokens/{token}", "pauses?company=north"] {
            self.call(Method::DELETE, &format!("/v1/admin/{path}"), Value::Null).await?;
        }
        for path in ["tokens", "pauses", "companies/north", "servers", "readiness", "keys"] {
            self.get(&format!("/v1/admin/{path}")).await?;
        }
        self.post("/v1/admin/prune", json!({})).await?;
        self.post("/v1/admin/keys/rewrap", json!({})).await?;
        let keys = self.api.get("/v1/admin/keys").await?;
        self.bind("{key}", &keys["keys"][0]["id"])?;
        self.post("/v1/admin/keys/switch", json!({ "key": self.fill("{key}") })).await?;
        self.get("/healthz").await?;
        self.get("/readyz").await.map(drop)
    }

    async fn commands_of_a_run(&mut self) -> Result<()> {
        self.bind("{agent}", &AGENT.into())?;
        self.bind("{prompt}", &NEEDY.into())?;
        let run = self.command("run {agent} {prompt} --detach").await?;
        let mut viewer = self.follow(&run.trim().into()).await?;
        for settle in ["answer {decision} Red", "approve {decision}", "deny {decision}"] {
            self.bind("{decision}", &viewer.until("decision").await?["id"])?;
            self.command("decisions").await?;
            self.command(settle).await?;
        }
        while viewer.until("status").await?["status"] != "held" {}
        self.commands(&["resolve {run} happened", "steer {run} on", "stop {run} --force"]).await?;
        viewer.until("end").await?;
        self.commands(&["show {run}", "why {run}", "logs {run}", "transcript {run}"]).await?;
        self.commands(&["calls {run}", "usage {run}", "reset {run}", "run {agent} finish"]).await
    }

    async fn other_commands(&mut self) -> Result<()> {
        let token: Value = self.command("token create north --json").await?.parse()?;
        self.bind("{token}", &token["id"])?;
        self.commands(&["token list", "token revoke {token}", "budget north", "servers"]).await?;
        self.commands(&["runs", "runs --company north --agent reader", "stop --agent writer"])
            .await?;
        self.commands(&["pause --company north", "pauses", "resume --company north"]).await?;
        self.commands(&["keys", "keys switch {key}", "keys rewrap", "readiness --active-only"])
            .await?;
        self.commands(&["drain", "drain --resume"]).await
    }

    /// What concerns a finished run and returns little of its text. `end` is its last event's id.
    pub async fn finished_run(&mut self, run: RunId, end: &str) -> Result<()> {
        self.bind("{run}", &json!(run))?;
        self.bind("{end}", &end.into())?;
        self.bind("{agent}", &AGENT.into())?;
        for rest in ["", "/events?after={end}", "/calls", "/usage"] {
            self.get(&format!("/v1/runs/{{run}}{rest}")).await?;
        }
        self.get("/v1/runs?task={run}").await?;
        self.commands(&["show {run}", "why {run}", "calls {run}", "usage {run}"]).await?;
        self.commands(&["run {agent} finish --task {run}"]).await
    }

    /// What returns all of a run's text, which is about `bytes` long.
    pub async fn whole_text(&mut self, run: RunId, bytes: usize) -> Result<()> {
        self.bind("{run}", &json!(run))?;
        for rest in ["transcript", "events"] {
            let route = format!("/v1/runs/{{run}}/{rest}{WHOLE}");
            let reply = self.fetch(Method::GET, &route, Value::Null).await?;
            ensure!(reply.len() >= bytes, "the {rest} of a long run came short");
        }
        for command in ["transcript", "logs"] {
            self.command(&format!("{command} {{run}}{WHOLE}")).await?;
        }
        Ok(())
    }

    async fn follow(&mut self, run: &Value) -> Result<Viewer> {
        self.bind("{run}", run)?;
        Viewer::open(&self.api, self.fill("{run}").parse()?, 0).await
    }

    /// From now on, `name` stands for `value`.
    fn bind(&mut self, name: &'static str, value: &Value) -> Result<()> {
        let value = value.as_str().with_context(|| format!("a reply had no {name}"))?;
        self.names.insert(name, value.into());
        Ok(())
    }

    fn fill(&self, pattern: &str) -> String {
        self.names.iter().fold(pattern.into(), |text, (name, value)| text.replace(name, value))
    }

    async fn get(&mut self, route: &str) -> Result<()> {
        self.fetch(Method::GET, route, Value::Null).await.map(drop)
    }

    async fn post(&mut self, route: &str, body: Value) -> Result<Value> {
        self.call(Method::POST, route, body).await
    }

    /// Null for a reply without a body.
    async fn call(&mut self, method: Method, route: &str, body: Value) -> Result<Value> {
        let reply = self.fetch(method, route, body).await?;
        Ok(if reply.is_empty() { Value::Null } else { serde_json::from_slice(&reply)? })
    }

    async fn fetch(&mut self, method: Method, route: &str, body: Value) -> Result<Vec<u8>> {
        let (what, path) = (format!("{method} {route}"), self.fill(route.trim_end_matches(WHOLE)));
        let reply = async { Ok(self.api.send(method, &path, &body).await?.bytes().await?.into()) };
        self.watch.time(&what, reply).await
    }

    async fn commands(&mut self, lines: &[&str]) -> Result<()> {
        for line in lines {
            self.command(line).await?;
        }
        Ok(())
    }

    /// Gives what it printed.
    async fn command(&mut self, line: &str) -> Result<String> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(line.trim_end_matches(WHOLE).split(' ').map(|word| self.fill(word)));
        command.env_clear().env("HOLDOVER_URL", &self.url).env("HOLDOVER_TOKEN", &self.api.token);
        let (what, ran) = (format!("holdover {line}"), command.kill_on_drop(true));
        let output = self.watch.time(&what, async { Ok(ran.output().await?) }).await?;
        ensure!(output.status.success(), "{what}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}
