//! Where all that an agent says and asks comes in, and goes on to the Runner in order.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use agent_client_protocol::Error;
use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{
    PermissionOptionKind, PromptResponse, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse, SelectedPermissionOutcome, SessionUpdate, StopReason,
};
use holdover_protocol::acp::{Aside, Permissions};
use holdover_protocol::catalog::Operation;
use holdover_protocol::event::TurnEnd;
use holdover_protocol::question::Permission;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::error::{describe, is_gone};
use super::known::KnownAgent;
use super::updates::{Ruling, Updates};
use super::usage::Meter;
use crate::log::{Log, cut};
use crate::provider::{Report, ToolReply};

/// How long a call waits to be announced in the updates, by an agent that is known to do so.
const KNOWN_AGENT_PATIENCE: Duration = Duration::from_secs(3);
/// The same for any other agent, which may never announce it.
const OTHER_AGENT_PATIENCE: Duration = Duration::from_millis(100);
/// How long an agent that was told to stop has to cancel a call itself.
const CANCEL_PATIENCE: Duration = Duration::from_secs(2);
const MAX_NOTICE_BYTES: usize = 4096;

/// Call [`Self::begin_session`] once, and [`Self::begin_turn`] before each prompt.
pub struct Relay {
    pub tools: Vec<Operation>,
    pub log: Log,
    policy: Permissions,
    /// Weak, since the channel's closing says that the agent is gone.
    reports: mpsc::WeakSender<Report>,
    /// Held while a message's reports wait for room.
    handling: tokio::sync::Mutex<()>,
    session: Mutex<Option<Session>>,
    /// `None` outside a turn, so the history that a load replays is not said again.
    turn: Mutex<Option<Turn>>,
    replayed: AtomicBool,
}

struct Session {
    agent: Option<KnownAgent>,
    meter: Meter,
}

struct Turn {
    updates: Updates,
    /// A permit for each call of our tools that the agent has announced and not yet made.
    announced: Arc<Semaphore>,
    interrupted: bool,
    /// The last thing that the agent asked for was refused.
    refused: bool,
}

impl Relay {
    pub fn new(
        reports: &mpsc::Sender<Report>,
        tools: Vec<Operation>,
        policy: Permissions,
        log: Log,
    ) -> Self {
        let (handling, session, turn, replayed) = Default::default();
        Self { tools, log, policy, reports: reports.downgrade(), handling, session, turn, replayed }
    }

    pub fn begin_session(&self, id: &str, agent: Option<KnownAgent>, dir: PathBuf) {
        *self.session.lock() = Some(Session { agent, meter: Meter::open(dir, id) });
    }

    /// Whether loading the session has shown it to hold any message.
    pub fn has_history(&self) -> bool {
        self.replayed.load(Ordering::Relaxed)
    }

    pub fn begin_turn(&self) {
        let updates = Updates::new(self.tools.iter().map(|it| it.operation_id.clone()).collect());
        *self.turn.lock() = Some(Turn {
            updates,
            announced: Arc::new(Semaphore::new(0)),
            interrupted: false,
            refused: false,
        });
    }

    pub fn interrupt(&self) {
        self.turn.lock().iter_mut().for_each(|turn| turn.interrupted = true);
    }

    /// Waits until the agent's earlier messages have been passed on.
    pub async fn handled(&self) {
        drop(self.handling.lock().await);
    }

    pub async fn on_update(&self, update: SessionUpdate) {
        let (reports, announced) = {
            let mut turn = self.turn.lock();
            let Some(turn) = turn.as_mut() else {
                use SessionUpdate::{AgentMessageChunk, UserMessageChunk};
                let is_message = matches!(update, UserMessageChunk(_) | AgentMessageChunk(_));
                self.replayed.fetch_or(is_message, Ordering::Relaxed);
                return;
            };
            let before = turn.updates.our_calls();
            let reports = match update {
                SessionUpdate::UsageUpdate(usage) => {
                    let mut session = self.session.lock();
                    let cost = session.as_mut().zip(usage.cost);
                    Vec::from_iter(cost.and_then(|(session, cost)| session.meter.on_cost(&cost)))
                }
                SessionUpdate::Notice(notice) => {
                    let text = [Some(notice.title), notice.description].into_iter().flatten();
                    let message = self.log.redact(&Vec::from_iter(text).join(": "));
                    vec![Report::Aside(Aside::Notice { message: cut(message, MAX_NOTICE_BYTES) })]
                }
                update => turn.updates.on_update(update),
            };
            (reports, (turn.updates.our_calls() > before).then(|| turn.announced.clone()))
        };
        self.report(reports).await;
        announced.inspect(|announced| announced.add_permits(1));
    }

    pub async fn on_reply(&self, reply: Result<PromptResponse, Error>) {
        let failed = |reason: &str| TurnEnd::Failed { reason: Some(format!("The agent {reason}")) };
        let turn = self.turn.lock().take();
        let gave_up = turn.as_ref().is_some_and(|turn| turn.refused && !turn.interrupted);
        let end = match reply.as_ref().map(|reply| reply.stop_reason) {
            // Its exit is reported instead, which says more.
            Err(error) if is_gone(error) => return,
            Err(error) => failed(&format!("failed: {}", self.log.redact(&describe(error)))),
            Ok(StopReason::EndTurn) => TurnEnd::Completed,
            Ok(StopReason::Cancelled) if gave_up => {
                failed("broke off its turn when it was refused permission.")
            }
            Ok(StopReason::Cancelled) => TurnEnd::Interrupted,
            Ok(StopReason::Refusal) => failed("refused to go on."),
            Ok(StopReason::MaxTokens) => failed("reached its limit of tokens."),
            Ok(_) => failed("reached its limit of model requests."),
        };
        let used_tools = turn.is_some_and(|turn| turn.updates.used_tools());
        let usage = reply.ok().and_then(|reply| reply.usage);
        let mut reports =
            self.session.lock().as_mut().map_or(Vec::new(), |Session { agent, meter }| {
                // OpenCode counts only the last model call of a turn.
                meter.on_turn(usage, used_tools && *agent == Some(KnownAgent::OpenCode))
            });
        reports.push(Report::TurnEnded(end));
        self.report(reports).await;
    }

    /// Only ever picks an option that holds once: an agent would store any other, and apply it in
    /// later turns and later processes.
    pub async fn on_permission(
        self: &Arc<Self>,
        request: RequestPermissionRequest,
        responder: Responder<RequestPermissionResponse>,
    ) {
        let RequestPermissionRequest { tool_call, options, .. } = request;
        let cancellation = responder.cancellation();
        let relay = self.clone();
        let respond = move |granted: Option<bool>| {
            relay.turn.lock().iter_mut().for_each(|turn| turn.refused = granted == Some(false));
            let kind = granted.map(|granted| match granted {
                true => PermissionOptionKind::AllowOnce,
                false => PermissionOptionKind::RejectOnce,
            });
            let outcome = match options.into_iter().find(|option| Some(option.kind) == kind) {
                Some(it) => {
                    RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(it.option_id))
                }
                None => RequestPermissionOutcome::Cancelled,
            };
            // This fails only when the agent is gone.
            let _ = responder.respond(RequestPermissionResponse::new(outcome));
        };
        let ruling = {
            let mut turn = self.turn.lock();
            let turn = turn.as_mut().filter(|turn| !turn.interrupted);
            turn.map(|turn| turn.updates.rule(tool_call, self.policy))
        };
        let permission = match ruling {
            None => return respond(None),
            Some(Ruling::Allow) => return respond(Some(true)),
            Some(Ruling::Deny) => return respond(Some(false)),
            Some(Ruling::Ask(permission)) => permission,
        };
        let (reply, replied) = oneshot::channel();
        self.report(vec![Report::Permission { permission, reply }]).await;
        let relay = self.clone();
        tokio::spawn(async move {
            let response = relay.unless_abandoned(replied, cancellation.cancelled()).await;
            respond(response.map(|response| Permission::is_granted(&response)));
        });
    }

    /// `None` if the turn is over, or the agent gives up.
    pub async fn call(
        &self,
        name: String,
        input: Value,
        given_up: impl Future,
    ) -> Option<ToolReply> {
        let outcome = async {
            // A call comes by another way than the text before it, and could overtake that.
            let announced = self.turn.lock().as_ref()?.announced.clone();
            let agent = self.session.lock().as_ref()?.agent;
            let patience = agent.map_or(OTHER_AGENT_PATIENCE, |_| KNOWN_AGENT_PATIENCE);
            if let Ok(Ok(permit)) = timeout(patience, announced.acquire()).await {
                permit.forget();
            }
            let (reply, replied) = oneshot::channel();
            self.report(vec![Report::ToolCall { name, input, reply }]).await;
            let reply = replied.await.ok();
            if reply.is_none() {
                // An error that overtook the request to stop would go to the model, to act on.
                sleep(CANCEL_PATIENCE).await;
            }
            reply
        };
        self.unless_abandoned(async { outcome.await.ok_or(()) }, given_up).await
    }

    async fn unless_abandoned<T, E>(
        &self,
        reply: impl Future<Output = Result<T, E>>,
        given_up: impl Future,
    ) -> Option<T> {
        tokio::select! {
            biased;
            _ = given_up => {}
            reply = reply => return reply.ok(),
        }
        self.report(vec![Report::Abandoned]).await;
        None
    }

    async fn report(&self, reports: Vec<Report>) {
        let _handling = self.handling.lock().await;
        let Some(sender) = self.reports.upgrade() else { return };
        for report in reports {
            // This fails only when the Runner has stopped listening.
            let _ = sender.send(report).await;
        }
    }
}
