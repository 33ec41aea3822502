//! What each command does to the agent.

use holdover_protocol::Identity;
use holdover_protocol::canonical::content_digest;
use holdover_protocol::command::{
    Command, CommandResult, CommandType, Prepare, Prompt, ProviderDescriptor, Resolution,
    ToolResult,
};
use holdover_protocol::runner::{Draft, Outcome};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::turn::Turn;
use super::{Agent, Failure, Live, Setup, new_id};
use crate::log::cut;
use crate::preparation;
use crate::provider::{Kind, Launch, ProviderError};

/// How far an agent may run ahead of the outbox.
const MAX_UNREAD_REPORTS: usize = 256;

const KEPT_TOOL_RESULTS: usize = 128;

/// A failure can quote the agent, and a result that did not fit a frame would end the Runner.
const MAX_FAILURE_BYTES: usize = 64 * 1024;

type Done = Result<Value, Failure>;

impl Agent {
    /// Leaves the command's events for [`Self::take_events`].
    pub async fn execute(&mut self, command: &Command, run: Identity) -> Outcome {
        match self.dispatch(command, run).await {
            Ok(Some(result)) => Outcome::Completed(result),
            Ok(None) => Outcome::Unsupported,
            Err(Failure::Provider(ProviderError::Refused(message)))
                if command.kind == CommandType::SessionOpen =>
            {
                let message = cut(message, MAX_FAILURE_BYTES);
                Outcome::Completed(
                    json!({ "status": "rejected", "code": CommandResult::REFUSED, "message": message }),
                )
            }
            Err(failure) => Outcome::Failed(cut(failure.to_string(), MAX_FAILURE_BYTES)),
        }
    }

    async fn dispatch(
        &mut self,
        command: &Command,
        run: Identity,
    ) -> Result<Option<Value>, Failure> {
        use CommandType::*;
        Ok(Some(match command.kind {
            RunPrepare => self.prepare(payload(command)?, &run).await?,
            RunAttach => self.attach(payload(command)?, &run).await?,
            SessionOpen => self.open().await?,
            SessionSnapshot => self.snapshot(),
            SessionClose | SessionDestroy => self.close().await,
            TurnStart => self.start_turn(payload(command)?, run).await?,
            TurnSteer => self.steer(payload(command)?).await?,
            TurnInterrupt | RunCancel => self.interrupt(command.kind).await?,
            TurnStop => self.stop().await,
            ToolResult => self.tool_result(payload(command)?)?,
            RequestResolve => self.resolve(payload(command)?)?,
            RunnerDrain => self.drain(),
            RunnerSuspend | RunnerShutdown => self.retire().await,
            SessionBudgetIncrease
            | SessionGoalGet
            | SessionGoalSet
            | SessionGoalClear
            | InteractionReceipt => return Ok(None),
        }))
    }

    /// What the payload leaves out stays as it is.
    async fn prepare(&mut self, given: Prepare, run: &Identity) -> Done {
        let old = self.setup.as_ref();
        let provider = match (old, given.provider) {
            (None, given) => given.ok_or(Failure::Unprepared)?,
            (Some(old), Some(given)) if !same_provider(&old.provider, &given) => {
                return Err(Failure::ProviderChanged);
            }
            (Some(old), _) => old.provider.clone(),
        };
        let kind = Kind::of(&provider)?;
        if old.is_none() {
            preparation::prepare(&provider, &self.context, &run.run_id).await?;
        }
        let setup = Setup {
            provider,
            tools: given.authorized_tools.or_else(|| old?.tools.clone()),
            contract: given.completion_contract.or_else(|| old?.contract.clone()),
        };
        let provider = &setup.provider;
        let result =
            json!({ "status": "prepared", "provider": provider.kind, "driver": provider.driver });
        if old != Some(&setup) {
            self.require_idle()?;
            // An agent learns its tools when it starts, and the scripted one its contract.
            if kind == Kind::Scripted || old.is_some_and(|old| old.tools != setup.tools) {
                self.end_provider().await;
            }
            (self.setup, self.unsaved) = (Some(setup), true);
        }
        Ok(result)
    }

    async fn attach(&mut self, given: Prepare, run: &Identity) -> Done {
        self.require_idle()?;
        self.prepare(given, run).await?;
        let was_open = self.live.is_some();
        let result = self.open().await?;
        if was_open {
            self.events.push(Draft::new("session.resumed", &self.session()));
        }
        self.events.push(Draft::new("run.attached", &json!({ "provider": result["provider"] })));
        Ok(result)
    }

    async fn open(&mut self) -> Done {
        let setup = self.setup.as_mut().ok_or(Failure::Unprepared)?;
        let (event_type, status) = match setup.provider.provider_session_id {
            None => ("session.started", "started"),
            Some(_) => ("session.resumed", "resumed"),
        };
        if self.live.is_none() {
            let (sender, reports) = mpsc::channel(MAX_UNREAD_REPORTS);
            let launch = Launch {
                descriptor: setup.provider.clone(),
                tools: setup.tools.clone(),
                contract: setup.contract.clone(),
                context: self.context.clone(),
                reports: sender,
            };
            let provider = (self.launcher)(launch).await?;
            setup.provider.provider_session_id = Some(provider.session_id().to_owned());
            (self.live, self.unsaved) = (Some(Live { provider, reports }), true);
            self.events.push(Draft::new(event_type, &self.session()));
        }
        let mut result = self.session();
        result["status"] = status.into();
        Ok(result)
    }

    fn snapshot(&self) -> Value {
        let (status, blocker) = match (&self.setup, &self.live, &self.turn) {
            (None, ..) => ("unprepared", Some("unprepared")),
            (.., Some(_)) => ("turn_active", Some("active_turn")),
            (_, Some(_), _) => ("session_open", None),
            (_, None, _) => ("prepared", None),
        };
        let mut result = self.session();
        result["status"] = status.into();
        result["activeProviderTurnId"] = json!(self.turn.as_ref().map(|turn| &turn.id));
        result["warmAttachReady"] = blocker.is_none().into();
        result["warmAttachBlockers"] = blocker.as_slice().into();
        result
    }

    async fn close(&mut self) -> Value {
        let session = self.session();
        if self.live.is_some() {
            self.events.push(Draft::new("session.closed", &session));
        }
        self.stop().await;
        json!({ "status": "closed", "providerSessionId": session["providerSessionId"] })
    }

    async fn start_turn(&mut self, prompt: Prompt, run: Identity) -> Done {
        self.require_idle()?;
        let session = self.open().await?;
        let (Some(setup), Some(live)) = (&self.setup, &mut self.live) else {
            return Err(Failure::Unprepared);
        };
        live.provider.start_turn(prompt.text).await?;
        let id = new_id("pturn");
        let payload = json!({
            "provider": setup.provider.kind,
            "providerSessionId": session["providerSessionId"],
            "providerTurnId": id,
        });
        self.events.extend(["turn.accepted", "turn.started"].map(|it| Draft::new(it, &payload)));
        let result = json!({ "status": "accepted", "providerTurnId": id });
        (self.turn, self.unsaved) = (Some(Turn::new(id, setup, run, self.limits)), true);
        Ok(result)
    }

    async fn steer(&mut self, prompt: Prompt) -> Done {
        let live = self.live.as_mut().filter(|_| self.turn.is_some()).ok_or(Failure::Idle)?;
        live.provider.steer(prompt.text).await?;
        Ok(json!({ "status": "steered" }))
    }

    async fn interrupt(&mut self, reason: CommandType) -> Done {
        let Some(turn) = &mut self.turn else {
            return Ok(json!({ "status": "already_settled", "reason": reason }));
        };
        turn.interrupt();
        // A turn can outlast its agent, while a call is being settled.
        if let Some(live) = &mut self.live {
            live.provider.interrupt().await?;
        }
        Ok(json!({ "status": "interrupt_requested", "reason": reason, "providerTurnId": turn.id }))
    }

    /// No terminal event follows: the controller settles the run.
    async fn stop(&mut self) -> Value {
        self.end_provider().await;
        let turn_id = self.drop_turn().map(|turn| turn.id);
        json!({
            "status": if turn_id.is_some() { "stopped" } else { "already_settled" },
            "reason": CommandType::TurnStop,
            "providerTurnId": turn_id,
            "interruptAccepted": false,
            "providerExitConfirmed": true,
        })
    }

    /// A turn that is cut short stays in the saved state, so that a relaunch reports it as failed.
    async fn retire(&mut self) -> Value {
        self.end_provider().await;
        self.turn = None;
        json!({ "status": "completed" })
    }

    fn tool_result(&mut self, result: ToolResult) -> Done {
        let (call_id, digest) = (result.call_id.clone(), content_digest(&json!(result)));
        let status = match self.delivered.iter().find(|(id, _)| *id == call_id) {
            Some((_, earlier)) if *earlier == digest => "duplicate",
            Some(_) => return Err(Failure::ResultChanged),
            None => {
                self.events
                    .extend(self.turn.as_mut().ok_or(Failure::UnknownCall)?.deliver(result)?);
                self.delivered.truncate(KEPT_TOOL_RESULTS - 1);
                self.delivered.push_front((call_id.clone(), digest));
                "delivered"
            }
        };
        Ok(json!({ "status": status, "callId": call_id }))
    }

    fn resolve(&mut self, resolution: Resolution) -> Done {
        let result = json!({ "status": "delivered", "requestId": resolution.request_id });
        self.events.push(self.turn.as_mut().ok_or(Failure::UnknownRequest)?.resolve(resolution)?);
        Ok(result)
    }

    fn drain(&self) -> Value {
        let retained = self.turn.as_ref().is_some_and(Turn::has_backlog)
            || self.live.as_ref().is_some_and(|live| !live.reports.is_empty());
        json!({ "status": "completed", "retainedEventsDrained": !retained })
    }

    fn require_idle(&self) -> Result<(), Failure> {
        self.turn.is_none().then_some(()).ok_or(Failure::Busy)
    }

    /// The facts that the events and results about a session share.
    fn session(&self) -> Value {
        let provider = self.setup.as_ref().map(|setup| &setup.provider);
        json!({
            "provider": provider.map(|it| &it.kind),
            "driver": provider.map(|it| &it.driver),
            "providerVersion": provider.map(|it| &it.provider_version),
            "providerSessionId": provider.map(|it| &it.provider_session_id),
            "processId": self.live.as_ref().map(|live| live.provider.process_id()),
        })
    }
}

/// A controller need not repeat the session's id, but may not name another.
fn same_provider(ours: &ProviderDescriptor, given: &ProviderDescriptor) -> bool {
    let session = given.provider_session_id.as_ref().or(ours.provider_session_id.as_ref());
    *ours == ProviderDescriptor { provider_session_id: session.cloned(), ..given.clone() }
}

fn payload<T: DeserializeOwned>(command: &Command) -> Result<T, Failure> {
    command.payload.parse().ok_or(Failure::Payload)
}
