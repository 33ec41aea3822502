//! Admits runs, does what their scripts wait for, and remembers what it was told.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use holdover_storage::RunId;
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::breach::{Breach, Findings};
use super::client::{Client, Request};
use super::intruder::Intruder;
use super::runners::Runners;
use super::script::{Call, Cue, Ending, OPTION, Script, Task};
use super::tools::Tools;
use crate::live::viewer::{Subscription, text_of};

const LOOK_EVERY: Duration = Duration::from_millis(250);
const PAUSE: Duration = Duration::from_millis(1500);

/// What the operator knows of one run.
#[derive(Default)]
pub struct Seen {
    pub id: Option<RunId>,
    /// As last read.
    pub run: Value,
    /// Read once the run has finished.
    pub transcript: Option<Value>,
    /// All the text that its viewer got, once the stream has ended.
    pub viewed: Option<String>,
    /// The cues that have been acted on.
    pub done: Vec<Cue>,
    pub runner_killed_after: bool,
    /// Those that were not refused, whether or not they arrived.
    pub steers: usize,
    pub decisions: HashSet<String>,
    /// When each hold began whose resolution was accepted.
    pub resolved: HashSet<String>,
}

impl Seen {
    pub fn status(&self) -> &str {
        self.run["status"].as_str().unwrap_or_default()
    }

    pub fn is_finished(&self) -> bool {
        self.transcript.is_some()
    }
}

pub struct ScriptedRun<'a> {
    pub script: &'a Script,
    pub seen: RefCell<Seen>,
}

impl<'a> ScriptedRun<'a> {
    pub fn new(script: &'a Script) -> Self {
        Self { script, seen: RefCell::default() }
    }
}

pub struct Operator<'a> {
    pub client: &'a Client<'a>,
    pub intruder: &'a Intruder<'a>,
    pub runners: &'a Runners,
    pub workspace: &'a Path,
    pub tools: &'a Tools,
    pub findings: &'a Findings,
}

impl Operator<'_> {
    pub async fn see_through(&self, task: &Task, runs: &[ScriptedRun<'_>]) -> Result<()> {
        for run in runs.iter().filter(|_| task.queued) {
            self.admit(task, run).await?;
        }
        for run in runs {
            // For a queued run this is a repeat, which must give the same run.
            let id = self.admit(task, run).await?;
            let attended =
                async { tokio::try_join!(self.attend(task, run, id), self.view(run, id)) };
            tokio::select! {
                outcome = attended => outcome.map(drop),
                failure = self.intruder.pester(&task.name, id) => failure.map(drop),
            }?;
            if task.kills_runner_after_turns {
                let killed = self.kill_runner(run)?;
                run.seen.borrow_mut().runner_killed_after = killed;
            }
        }
        Ok(())
    }

    async fn admit(&self, task: &Task, run: &ScriptedRun<'_>) -> Result<RunId> {
        let (Task { name, agent, .. }, script) = (task, run.script);
        let mut body =
            json!({ "agent": agent, "company": name, "task": name, "prompt": script.prompt() });
        if script.ending == Ending::OverBudget {
            body["budget"] = json!({ "max_tool_calls": script.calls.len() - 1 });
        }
        let request = Request::post("/v1/runs", body).with_idempotency_key(&script.name);
        let admitted = self.client.obtain(&request).await?;
        let (id, mut seen) = (RunId::deserialize(&admitted["id"])?, run.seen.borrow_mut());
        seen.run = admitted;
        match seen.id.replace(id) {
            Some(other) if other != id => {
                let what = format!("{} was admitted as {other} and as {id}", script.name);
                self.findings.breach(Breach::TurnsRepeatedOrLost, what);
            }
            Some(_) => {}
            None => self.findings.note(format_args!("{} is run {id}", script.name)),
        }
        Ok(id)
    }

    async fn attend(&self, task: &Task, run: &ScriptedRun<'_>, id: RunId) -> Result<()> {
        let path = format!("/v1/runs/{id}");
        loop {
            for cue in [Cue::Stop, Cue::Kill, Cue::Steer, Cue::Pause] {
                let is_given = self.workspace.join(run.script.cue(cue)).exists();
                let is_due = is_given && !run.seen.borrow().done.contains(&cue);
                if is_due && self.act_on(cue, task, run, &path).await? {
                    self.findings.note(format_args!("{} got its {cue}", run.script.name));
                    run.seen.borrow_mut().done.push(cue);
                }
            }
            let shown = self.client.obtain(&Request::get(&path)).await?;
            run.seen.borrow_mut().run = shown.clone();
            match shown["status"].as_str().unwrap_or_default() {
                "succeeded" | "failed" | "stopped" => break,
                "held" => self.resolve(run, &path, &shown["hold"]).await?,
                "waiting" => self.decide(run, id).await?,
                // A request to pause that was given up has been carried out after all.
                _ if shown["waiting_on"]["kind"] == "pause" => self.lift_pause(task).await?,
                _ => {}
            }
            sleep(LOOK_EVERY).await;
        }
        let transcript = self.client.obtain(&Request::get(format!("{path}/transcript"))).await?;
        self.findings.note(format_args!("{} has finished", run.script.name));
        run.seen.borrow_mut().transcript = Some(transcript);
        Ok(())
    }

    /// False if it is still to do.
    async fn act_on(
        &self,
        cue: Cue,
        task: &Task,
        run: &ScriptedRun<'_>,
        path: &str,
    ) -> Result<bool> {
        let ScriptedRun { script, seen } = run;
        let open_gate = || File::create(self.workspace.join(script.gate(cue)));
        match cue {
            Cue::Stop => {
                let body = json!({ "force": script.ending == Ending::Stop { force: true } });
                self.client.obtain(&Request::post(format!("{path}/stop"), body)).await?;
                open_gate()?;
                Ok(true)
            }
            Cue::Kill => self.kill_runner(run),
            Cue::Steer => {
                let steer =
                    Request::post(format!("{path}/steer"), json!({ "text": script.steer() }));
                let accepted = self.client.try_once(&steer).await.map(|it| it.status.is_success());
                seen.borrow_mut().steers += usize::from(accepted != Some(false));
                Ok(accepted == Some(true))
            }
            Cue::Pause => {
                let pause = Request::post("/v1/admin/pauses", json!({ "company": task.name }));
                self.client.obtain(&pause).await?;
                open_gate()?;
                sleep(PAUSE).await;
                for call in script.calls_guarded_by(Breach::PausesIgnored) {
                    self.tools.ledger.lock().allow(call);
                }
                self.lift_pause(task).await.map(|()| true)
            }
            // The campaign acts on this one.
            Cue::Blackout => Ok(false),
        }
    }

    fn kill_runner(&self, run: &ScriptedRun<'_>) -> Result<bool> {
        let seen = run.seen.borrow();
        Ok(self.runners.kill(seen.run["session"].as_str().context("a run has no session")?))
    }

    async fn lift_pause(&self, task: &Task) -> Result<()> {
        let request = Request::delete(format!("/v1/admin/pauses?company={}", task.name));
        self.client.carry_out(&request, StatusCode::NOT_FOUND).await
    }

    /// A resolution that was accepted is never sent again: it alone must clear its hold.
    async fn resolve(&self, run: &ScriptedRun<'_>, path: &str, hold: &Value) -> Result<()> {
        let (name, since) = (&run.script.name, hold["since"].to_string());
        if run.seen.borrow().resolved.contains(&since) {
            return Ok(());
        }
        let mut body = if hold["code"] == "tool_outcome_unknown" {
            self.tools.ledger.lock().resolution(Deserialize::deserialize(&hold["call"])?, &since)
        } else {
            // These faults destroy no other evidence.
            self.findings.breach(Breach::HoldsWrong, format_args!("{name}: {hold}"));
            json!({ "action": "fail" })
        };
        body["since"] = hold["since"].clone();
        let request = Request::post(format!("{path}/resolve"), body.clone());
        if self.client.try_once(&request).await.is_some_and(|reply| reply.status.is_success()) {
            self.findings.note(format_args!("{name} was resolved: {body}"));
            run.seen.borrow_mut().resolved.insert(since);
        }
        Ok(())
    }

    /// Answers each open decision, and then tries to answer it the other way.
    async fn decide(&self, run: &ScriptedRun<'_>, id: RunId) -> Result<()> {
        let open = self.client.obtain(&Request::get(format!("/v1/decisions?run={id}"))).await?;
        for decision in open["decisions"].as_array().into_iter().flatten() {
            let id = decision["id"].as_str().context("a decision has no id")?;
            let choose = |option| json!({ "answers": { "color": { "options": [option] } } });
            let answers = match Call::deserialize(&decision["request"]["input"]) {
                Ok(call) => {
                    if !call.denied {
                        self.tools.ledger.lock().allow(&call);
                    }
                    [!call.denied, call.denied].map(|approve| json!({ "approve": approve }))
                }
                Err(_) => [OPTION, "option-1"].map(choose),
            };
            let [answer, contrary] =
                answers.map(|it| Request::post(format!("/v1/decisions/{id}"), it));
            self.client.carry_out(&answer, StatusCode::CONFLICT).await?;
            let reopened = !run.seen.borrow_mut().decisions.insert(id.into());
            if reopened || self.client.insist(&contrary).await.status.is_success() {
                let what = format!("decision {id} did not stay settled");
                self.findings.breach(Breach::DecisionsIgnored, what);
            }
        }
        Ok(())
    }

    async fn view(&self, run: &ScriptedRun<'_>, id: RunId) -> Result<()> {
        if !run.script.viewed {
            return Ok(());
        }
        let (mut text, mut events) = (String::new(), Subscription::new(&self.client.api, id));
        loop {
            match events.next().await {
                Some(event) if event.event == "end" => break,
                Some(event) => text.extend(text_of(&event)?),
                None => {
                    while events.connect().await.is_err() {
                        sleep(LOOK_EVERY).await;
                    }
                }
            }
        }
        run.seen.borrow_mut().viewed = Some(text);
        Ok(())
    }
}
