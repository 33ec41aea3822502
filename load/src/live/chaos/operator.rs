//! The client. It admits runs, does what their scripts wait for, and remembers what it was told.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use holdover_storage::RunId;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::breach::{Breach, Record};
use super::ledger::Ledger;
use super::script::{Call, Cue, Ending, OPTION, Script, Task};
use crate::live::cluster::Api;
use crate::live::viewer;

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// A frozen server may still take up a request that has been given up.
const REPLY_PATIENCE: Duration = Duration::from_millis(1500);
const PAUSE: Duration = Duration::from_millis(1500);

/// What the operator knows of one run.
#[derive(Default)]
pub struct Seen {
    pub id: Option<RunId>,
    /// As last read.
    pub run: Value,
    /// Read once the run has finished.
    pub transcript: Value,
    /// All the text that its viewer got, once the stream has ended.
    pub viewed: Option<String>,
    /// The cues whose requests were accepted.
    pub done: Vec<Cue>,
    /// Those that were not refused, whether or not they arrived.
    pub steers: usize,
    pub decisions: HashSet<String>,
    /// When each hold began whose resolution was accepted.
    pub resolved: HashSet<String>,
}

pub struct Case<'a> {
    pub script: &'a Script,
    pub seen: RefCell<Seen>,
}

pub struct Operator<'a> {
    pub api: &'a Api,
    pub workspace: &'a Path,
    pub ledger: &'a Ledger,
    pub record: &'a Record,
}

impl Operator<'_> {
    pub async fn see_through(&self, task: &Task, cases: &[Case<'_>]) -> Result<()> {
        for case in cases.iter().filter(|_| task.queued) {
            self.admit(task, case).await?;
        }
        for case in cases {
            let run = self.admit(task, case).await?;
            tokio::try_join!(self.attend(task, case, run), self.view(case, run))?;
        }
        Ok(())
    }

    async fn admit(&self, task: &Task, Case { script, seen }: &Case<'_>) -> Result<RunId> {
        let Task { name, agent, .. } = task;
        let mut request =
            json!({ "agent": agent, "company": name, "task": name, "prompt": script.prompt() });
        if script.ending == Ending::OverBudget {
            request["budget"] = json!({ "max_tool_calls": script.calls.len() - 1 });
        }
        let run = self.obtain(Method::POST, "/v1/runs", &request, &script.name).await?;
        let run = RunId::deserialize(&run["id"])?;
        match seen.borrow_mut().id.replace(run) {
            Some(other) if other != run => {
                let what = format!("{} was admitted as {other} and as {run}", script.name);
                self.record.breach(Breach::TurnsRepeatedOrLost, what);
            }
            Some(_) => {}
            None => self.record.note(format_args!("{} is run {run}", script.name)),
        }
        Ok(run)
    }

    async fn attend(&self, task: &Task, case: &Case<'_>, id: RunId) -> Result<()> {
        let path = format!("/v1/runs/{id}");
        loop {
            for cue in [Cue::Stop, Cue::Steer, Cue::Pause] {
                let given = self.workspace.join(case.script.cue(cue)).exists();
                if given && !case.seen.borrow().done.contains(&cue) {
                    self.follow_cue(task, case, &path, cue).await?;
                }
            }
            let run = self.get(&path).await?;
            case.seen.borrow_mut().run = run.clone();
            match run["status"].as_str().unwrap_or_default() {
                "succeeded" | "failed" | "stopped" => break,
                "held" => self.resolve(case, &path, &run["hold"]).await?,
                "waiting" => self.decide(case, id).await?,
                // A request to pause that was given up has been taken up after all.
                _ if run["waiting_on"]["kind"] == "pause" => self.lift_pause(task).await?,
                _ => {}
            }
            sleep(LOOK_EVERY).await;
        }
        let transcript = self.get(&format!("{path}/transcript")).await?;
        self.record.note(format_args!("{} has finished", case.script.name));
        case.seen.borrow_mut().transcript = transcript;
        Ok(())
    }

    async fn follow_cue(&self, task: &Task, case: &Case<'_>, run: &str, cue: Cue) -> Result<()> {
        let Case { script, seen } = case;
        let open_gate = || File::create(self.workspace.join(script.gate(cue)));
        match cue {
            Cue::Stop => {
                let request = json!({ "force": script.ending == Ending::Stop { force: true } });
                self.obtain(Method::POST, &format!("{run}/stop"), &request, "").await?;
                open_gate()?;
            }
            Cue::Steer => {
                let request = json!({ "text": script.steer() });
                let reply = self.ask(Method::POST, &format!("{run}/steer"), &request, "").await;
                let accepted = reply.map(|(status, _)| status.is_success());
                seen.borrow_mut().steers += usize::from(accepted != Some(false));
                if accepted != Some(true) {
                    return Ok(());
                }
            }
            Cue::Pause => {
                self.obtain(Method::POST, "/v1/admin/pauses", &json!({ "company": task.name }), "")
                    .await?;
                open_gate()?;
                sleep(PAUSE).await;
                script
                    .calls_guarded_by(Breach::PausesIgnored)
                    .for_each(|call| self.ledger.book.lock().allow(call));
                self.lift_pause(task).await?;
            }
        }
        self.record.note(format_args!("{} got its {cue}", script.name));
        seen.borrow_mut().done.push(cue);
        Ok(())
    }

    async fn lift_pause(&self, task: &Task) -> Result<()> {
        let path = format!("/v1/admin/pauses?company={}", task.name);
        let (status, reply) = self.insist(Method::DELETE, &path, &Value::Null, "").await;
        ensure!(status.is_success() || status == StatusCode::NOT_FOUND, "{path}: {reply}");
        Ok(())
    }

    /// A resolution that was accepted is never sent again: it alone must clear its hold.
    async fn resolve(&self, case: &Case<'_>, run: &str, hold: &Value) -> Result<()> {
        let since = hold["since"].to_string();
        if case.seen.borrow().resolved.contains(&since) {
            return Ok(());
        }
        let mut request = if hold["code"] == "tool_outcome_unknown" {
            self.ledger.book.lock().testify(Deserialize::deserialize(&hold["call"])?)
        } else {
            // These faults destroy no other evidence.
            self.record.breach(Breach::HoldsWrong, format_args!("{}: {hold}", case.script.name));
            json!({ "action": "fail" })
        };
        request["since"] = hold["since"].clone();
        let reply = self.ask(Method::POST, &format!("{run}/resolve"), &request, "").await;
        if reply.is_some_and(|(status, _)| status.is_success()) {
            self.record.note(format_args!("{} was resolved: {request}", case.script.name));
            case.seen.borrow_mut().resolved.insert(since);
        }
        Ok(())
    }

    /// Answers each open decision, and then tries to answer it the other way.
    async fn decide(&self, case: &Case<'_>, run: RunId) -> Result<()> {
        let open = self.get(&format!("/v1/decisions?run={run}")).await?;
        for decision in open["decisions"].as_array().into_iter().flatten() {
            let path = format!(
                "/v1/decisions/{}",
                decision["id"].as_str().context("a decision has no id")?
            );
            let choose = |option| json!({ "answers": { "color": { "options": [option] } } });
            let (answer, contrary) = match Call::deserialize(&decision["request"]["input"]) {
                Ok(call) => {
                    if !call.denied {
                        self.ledger.book.lock().allow(&call);
                    }
                    (json!({ "approve": !call.denied }), json!({ "approve": call.denied }))
                }
                Err(_) => (choose(OPTION), choose("option-1")),
            };
            let (status, reply) = self.insist(Method::POST, &path, &answer, "").await;
            ensure!(status.is_success() || status == StatusCode::CONFLICT, "{path}: {reply}");
            let reopened = !case.seen.borrow_mut().decisions.insert(path.clone());
            if reopened || self.insist(Method::POST, &path, &contrary, "").await.0.is_success() {
                self.record
                    .breach(Breach::DecisionsIgnored, format_args!("{path} did not stay settled"));
            }
        }
        Ok(())
    }

    async fn view(&self, case: &Case<'_>, run: RunId) -> Result<()> {
        if !case.script.viewed {
            return Ok(());
        }
        let (mut text, mut last_id) = (String::new(), "0.0".to_owned());
        loop {
            let Ok(Ok(mut events)) =
                timeout(REPLY_PATIENCE, viewer::connect(self.api, run, &last_id)).await
            else {
                sleep(LOOK_EVERY).await;
                continue;
            };
            while let Some(Some(event)) = events.next().await {
                match event.event.as_str() {
                    "end" => {
                        case.seen.borrow_mut().viewed = Some(text);
                        return Ok(());
                    }
                    "problem" => break,
                    "text" => {
                        text.extend(serde_json::from_str::<Value>(&event.data)?["text"].as_str())
                    }
                    _ => {}
                }
                last_id = event.id;
            }
        }
    }

    async fn get(&self, path: &str) -> Result<Value> {
        self.obtain(Method::GET, path, &Value::Null, "").await
    }

    async fn obtain(&self, method: Method, path: &str, body: &Value, key: &str) -> Result<Value> {
        let (status, reply) = self.insist(method, path, body, key).await;
        ensure!(status.is_success(), "{path}: {status}: {reply}");
        Ok(reply)
    }

    async fn insist(
        &self,
        method: Method,
        path: &str,
        body: &Value,
        key: &str,
    ) -> (StatusCode, Value) {
        loop {
            match self.ask(method.clone(), path, body, key).await {
                Some(reply) => return reply,
                None => sleep(LOOK_EVERY / 2).await,
            }
        }
    }

    /// `None` if nobody can tell whether it took effect. An empty `key` is no idempotency key.
    async fn ask(
        &self,
        method: Method,
        path: &str,
        body: &Value,
        key: &str,
    ) -> Option<(StatusCode, Value)> {
        let mut request = self.api.request(method, path, body).ok()?.timeout(REPLY_PATIENCE);
        if !key.is_empty() {
            request = request.header("idempotency-key", key);
        }
        let response = request.send().await.ok()?;
        let status = response.status();
        let reply: Value =
            serde_json::from_slice(&response.bytes().await.ok()?).unwrap_or_default();
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            self.record.breach(Breach::ServerFailures, format_args!("{path}: {reply}"));
        }
        // A server that thaws may find that it has waited too long for the request.
        let in_vain = status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT;
        (!in_vain).then_some((status, reply))
    }
}
