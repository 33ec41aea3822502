//! Carries out the steps of one turn.

use std::fs::File;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use holdover_protocol::acp::{Activity, Aside, PlanEntry, WorkStatus};
use holdover_protocol::catalog::{BLOCK_TOOL, FINISH_TOOL};
use holdover_protocol::command::CompletionContract;
use holdover_protocol::event::{TurnEnd, UsageReport};
use holdover_protocol::question::{AnswerMode, Choice, CustomAnswer, Question};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};

use super::script::Step;
use super::session::Session;
use crate::provider::{Report, ToolReply};

/// A gate is looked at less often the longer it stays shut, so that many agents can wait cheaply.
const GATE_POLL: RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_millis(100);

/// `Err` ends the turn early.
type Played<T = ()> = Result<T, TurnEnd>;

pub struct Player {
    pub session: Session,
    pub workspace: PathBuf,
    pub contract: Option<CompletionContract>,
    pub reports: mpsc::Sender<Report>,
    pub history: Vec<String>,
    pub steered: mpsc::Receiver<String>,
    pub pace: Duration,
    pub last_reply: ToolReply,
}

impl Player {
    pub async fn play(mut self, steps: Vec<Step>, mut interrupted: watch::Receiver<bool>) {
        let played = async {
            for step in steps {
                let listens = step != Step::Hang;
                tokio::select! {
                    biased;
                    _ = interrupted.wait_for(|it| *it), if listens => Err(TurnEnd::Interrupted),
                    done = self.step(step) => done,
                }?;
            }
            Ok(())
        };
        let end = played.await.err().unwrap_or(TurnEnd::Completed);
        // This fails only when the Runner has stopped listening.
        let _ = self.reports.send(Report::TurnEnded(end)).await;
    }

    async fn step(&mut self, step: Step) -> Played {
        match step {
            Step::Say { deltas, gate } => self.say(deltas, gate).await?,
            Step::Text(deltas) => self.message(deltas).await?,
            Step::Pace(pace) => self.pace = pace,
            Step::Sleep(time) => sleep(time).await,
            Step::Gate(name) => self.gate(&name).await,
            Step::Touch(name) => {
                let file =
                    File::options().append(true).create(true).open(self.workspace.join(&name));
                file.map_err(|error| failed(format!("cannot touch {name}: {error}")))?;
            }
            Step::Tool { name, input } => self.call(name, input).await?,
            Step::Echo => {
                let prefix = if self.last_reply.is_error { "error: " } else { "" };
                self.message([format!("{prefix}{}", self.last_reply.result)]).await?;
            }
            Step::Ask => self.ask().await?,
            Step::Usage(used) => {
                let cumulative =
                    self.session.add_usage(used).map_err(|error| failed(error.to_string()))?;
                self.report(Report::Usage(Some(UsageReport { cumulative, run_delta: Some(used) })))
                    .await?;
            }
            Step::Finish(summary) => {
                self.call(FINISH_TOOL.into(), self.result(&summary, true)).await?
            }
            Step::Block(summary) => {
                self.call(BLOCK_TOOL.into(), self.result(&summary, false)).await?
            }
            Step::Fail(reason) => return Err(failed(reason)),
            Step::Hang => std::future::pending().await,
            Step::Steered => {
                let text = self.steered.recv().await.ok_or(TurnEnd::Interrupted)?;
                self.message([text]).await?;
            }
            Step::Activity(title) => {
                let (id, kind) = (uuid::Uuid::new_v4().to_string(), "execute".into());
                let activity = Activity { id, title, kind, ..Activity::default() };
                for status in [WorkStatus::InProgress, WorkStatus::Completed] {
                    let activity = Activity { status, ..activity.clone() };
                    self.report(Report::Aside(Aside::Activity { activity })).await?;
                }
            }
            Step::Plan(entries) => {
                let entry = |content| PlanEntry { content, status: WorkStatus::Pending };
                let entries = entries.into_iter().map(entry).collect();
                self.report(Report::Aside(Aside::Plan { entries })).await?;
            }
            Step::History => self.message([json!(self.history).to_string()]).await?,
        }
        Ok(())
    }

    async fn say(&self, deltas: u64, gate: Option<(String, u64)>) -> Played {
        let word = |index| format!("w{index} ");
        let mut said = 0;
        if let Some((name, after)) = gate {
            self.deltas((0..after).map(word)).await?;
            self.gate(&name).await;
            said = after;
        }
        self.message((said..deltas).map(word)).await
    }

    async fn message(&self, deltas: impl IntoIterator<Item = String>) -> Played {
        self.deltas(deltas).await?;
        self.report(Report::MessageEnded).await
    }

    async fn deltas(&self, deltas: impl IntoIterator<Item = String>) -> Played {
        // Opens the message, even one that has no text.
        self.report(Report::Text(String::new())).await?;
        for delta in deltas {
            if !self.pace.is_zero() {
                sleep(self.pace).await;
            }
            self.report(Report::Text(delta)).await?;
        }
        Ok(())
    }

    async fn gate(&self, name: &str) {
        let began = Instant::now();
        while !self.workspace.join(name).exists() {
            sleep((began.elapsed() / 8).clamp(*GATE_POLL.start(), *GATE_POLL.end())).await;
        }
    }

    async fn call(&mut self, name: String, input: Value) -> Played {
        self.last_reply = self.request(|reply| Report::ToolCall { name, input, reply }).await?;
        Ok(())
    }

    async fn ask(&mut self) -> Played {
        let options = [("option-1", "Red"), ("option-2", "Blue")];
        let questions = vec![Question {
            id: "color".into(),
            prompt: "Which color?".into(),
            answer_mode: AnswerMode::SingleSelect,
            options: options
                .map(|(id, label)| Choice { id: id.into(), label: label.into() })
                .into(),
            custom_answer: Some(CustomAnswer { enabled: true }),
        }];
        let response = self.request(|reply| Report::Questions { questions, reply }).await?;
        let result = json!(response.answers.get("color"));
        self.last_reply = ToolReply { result, is_error: false };
        Ok(())
    }

    fn result(&self, summary: &str, done: bool) -> Value {
        let (disposition, status) =
            if done { ("done", "satisfied") } else { ("blocked", "unknown") };
        let ids = self.contract.iter().flat_map(|contract| &contract.criterion_ids);
        let criteria =
            ids.map(|id| json!({ "criterionId": id, "status": status, "evidenceRefs": [] }));
        json!({
            "schema": "paperclip.run_result.v1",
            "reportedWorkDisposition": disposition,
            "summary": summary,
            "completionClaim": {
                "contractRevision": self.contract.as_ref().map_or("1", |it| &it.revision),
                "objectiveSatisfied": done,
                "criteria": Vec::from_iter(criteria),
                "remainingWork": [],
            },
            "evidence": [],
            "verification": [],
            "attentionRequests": [],
            "artifacts": [],
        })
    }

    async fn request<T>(&self, report: impl FnOnce(oneshot::Sender<T>) -> Report) -> Played<T> {
        let (reply, replied) = oneshot::channel();
        self.report(report(reply)).await?;
        replied.await.map_err(|_| TurnEnd::Interrupted)
    }

    async fn report(&self, report: Report) -> Played {
        self.reports.send(report).await.map_err(|_| TurnEnd::Interrupted)
    }
}

fn failed(reason: String) -> TurnEnd {
    TurnEnd::Failed { reason: Some(reason) }
}
