//! Checks each agent with one short run. Nothing less would do: some open a session even when they
//! are not logged in.

use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::Doctor;
use super::report::{Report, Verdict};
use crate::cli::client::{ApiError, Client};
use crate::cli::output::{brief, items, text};
use crate::cli::remote::describe::outcome;

const PROMPT: &str = "This is a check that you can be reached. Reply with OK, and use no tool.";
const LOGIN: &str = "Is it logged in, and can it reach its model?";
const AT_ONCE: usize = 4;
const POLL: Duration = Duration::from_millis(200);

pub async fn check(doctor: &Doctor, client: Result<Client>, report: &mut Report) -> Result<()> {
    let (client, agents) = match find(doctor, client).await {
        Ok(found) => found,
        Err(error) => return report.add("agents", Verdict::Failed(error.to_string())),
    };
    if agents.is_empty() {
        return report.add("agents", Verdict::Warning("the server has none".into()));
    }
    let trials = agents.iter().map(async |agent| (agent, trial(doctor, &client, agent).await));
    let mut trials = futures::stream::iter(trials).buffered(AT_ONCE);
    while let Some((agent, verdict)) = trials.next().await {
        let verdict = verdict.unwrap_or_else(|error| Verdict::Failed(error.to_string()));
        report.add(&format!("agent {agent}"), verdict)?;
    }
    Ok(())
}

async fn find(doctor: &Doctor, client: Result<Client>) -> Result<(Client, Vec<String>)> {
    let client = client?;
    let mut agents = doctor.agents.clone();
    if agents.is_empty() {
        let reply = client.get(&["v1", "agents"]).send().await?;
        agents.extend(items(&reply["agents"]).iter().map(|agent| text(&agent["name"])));
    }
    Ok((client, agents))
}

async fn trial(doctor: &Doctor, client: &Client, agent: &str) -> Result<Verdict, ApiError> {
    // One task for each agent, so that checks share a workspace and leave no more behind.
    let task = json!({ "task": format!("holdover-doctor-{agent}"), "company": doctor.company });
    // The budget holds even if this command is interrupted.
    let limit = humantime::format_duration(doctor.timeout).to_string();
    let body = json!({
        "agent": agent, "prompt": PROMPT, "task": task["task"], "company": task["company"],
        "budget": { "max_tool_calls": 0, "max_duration": limit },
    });
    let began = Instant::now();
    let mut run = client.post(&["v1", "runs"]).body(&body).send().await?;
    let id = text(&run["id"]);
    while is_under_way(&run) && began.elapsed() < doctor.timeout {
        sleep(POLL).await;
        run = client.get(&["v1", "runs", &id]).send().await?;
    }
    let took = began.elapsed();
    if run["finished_at"].is_null() {
        let stop = json!({ "force": true, "reason": "The check is over." });
        client.post(&["v1", "runs", &id, "stop"]).body(&stop).send().await?;
    }
    // Ends a warm Runner, and keeps the next check from resuming this conversation.
    client.post(&["v1", "tasks", "reset"]).body(&task).send().await?;

    let reason = run["stop"]["reason"].as_str().unwrap_or_default();
    let (kind, remedy) = (text(&run["waiting_on"]["kind"]), text(&run["waiting_on"]["remedy"]));
    let problem = match run["status"].as_str() {
        Some("succeeded") => return answer(client, &id, took).await,
        // One that asks for something has heard from its model too.
        status if status == Some("waiting") || reason.contains("max_tool_calls") => {
            return Ok(Verdict::Ok(format!("it started, and asked for a tool in {took:.1?}")));
        }
        _ if run["error"]["code"] == "turn_failed" => {
            format!("it started, but its turn failed. {LOGIN} {}", text(&run["error"]["message"]))
        }
        _ if kind == "agent" || reason.contains("max_duration") => {
            format!("it started, but gave no answer within {limit}. {LOGIN}")
        }
        Some("failed" | "stopping" | "stopped") => outcome(&run),
        _ => format!("its run was left waiting on {kind}. {remedy}"),
    };
    Ok(Verdict::Failed(format!("{problem} (see `holdover logs {id}`)")))
}

/// It is quoted, because an agent may give its own complaint as an answer.
async fn answer(client: &Client, run: &str, took: Duration) -> Result<Verdict, ApiError> {
    let transcript = client.get(&["v1", "runs", run, "transcript"]).send().await?;
    Ok(match items(&transcript["messages"]).iter().rfind(|message| message["role"] == "agent") {
        Some(last) => Verdict::Ok(format!("it answered in {took:.1?}: {}", brief(&last["text"]))),
        None => Verdict::Warning(format!("it started, but said nothing. {LOGIN}")),
    })
}

fn is_under_way(run: &Value) -> bool {
    matches!(run["status"].as_str(), Some("queued" | "starting" | "running"))
        && run["waiting_on"]["kind"] != "pause"
}
