//! The agent as a controller sees it: commands become orders to a provider, and the provider's
//! reports become events.

mod calls;
mod commands;
mod events;
mod turn;

use std::collections::VecDeque;

use holdover_protocol::Limits;
use holdover_protocol::catalog::Catalog;
use holdover_protocol::command::{CompletionContract, ProviderDescriptor};
use holdover_protocol::event::TurnEnd;
use holdover_protocol::runner::{Draft, Durable, Now, Runner};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::mpsc::{self, error::TryRecvError};

use self::turn::Turn;
use crate::Error;
use crate::provider::{Launcher, Provider, ProviderError, Report, RunnerContext};

/// What a relaunched Runner needs to know of its agent.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Saved {
    setup: Option<Setup>,
    turn_id: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Setup {
    /// Once a session has been opened, this names it.
    provider: ProviderDescriptor,
    tools: Option<Catalog>,
    contract: Option<CompletionContract>,
}

impl Setup {
    fn tool_names(&self) -> Vec<String> {
        let tools = self.tools.iter().flat_map(|catalog| &catalog.operations);
        tools.map(|tool| tool.operation_id.clone()).collect()
    }
}

/// A provider that is running.
struct Live {
    provider: Box<dyn Provider>,
    reports: mpsc::Receiver<Report>,
}

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("the command's payload is malformed")]
    Payload,
    #[error("no provider has been prepared")]
    Unprepared,
    #[error("the provider cannot be changed")]
    ProviderChanged,
    #[error("a turn is active")]
    Busy,
    #[error("no turn is active")]
    Idle,
    #[error("no such tool call is waiting for a result")]
    UnknownCall,
    #[error("the tool call already has another result")]
    ResultChanged,
    #[error("no such request is waiting for an answer")]
    UnknownRequest,
    #[error("the response leaves a question unanswered, or picks an option that it does not have")]
    BadAnswer,
    #[error(transparent)]
    Provider(#[from] ProviderError),
}

pub struct Agent {
    context: RunnerContext,
    limits: Limits,
    launcher: Launcher,
    setup: Option<Setup>,
    live: Option<Live>,
    turn: Option<Turn>,
    /// The digests of the latest tool results, by call id, to tell a repeat from a change.
    delivered: VecDeque<(String, String)>,
    /// Control events, which do not wait for room in the outbox.
    events: Vec<Draft>,
    /// What [`Saved`] holds has changed since it was last stored.
    unsaved: bool,
}

impl Agent {
    /// The provider ended with the last process, so a turn that was under way has failed.
    pub fn restore(
        durable: &Durable,
        context: RunnerContext,
        launcher: Launcher,
    ) -> Result<Self, Error> {
        let saved = durable.agent().map(|json| serde_json::from_str(json.get())).transpose();
        let saved: Saved = saved.map_err(|_| Error::AgentState)?.unwrap_or_default();
        let mut agent = Self {
            context,
            limits: Limits::PAPERCLIP,
            launcher,
            setup: saved.setup,
            live: None,
            turn: None,
            delivered: VecDeque::new(),
            events: Vec::new(),
            unsaved: false,
        };
        if let Some(setup) = agent.setup.as_ref().filter(|_| !durable.is_closed()) {
            let outcome = json!({ "outcome": "same_durable_session_resumed" });
            agent.events.push(Draft::new("runner.reconciled", &outcome));
            agent.turn = saved
                .turn_id
                .map(|id| Turn::new(id, setup, durable.identity().clone(), agent.limits));
            agent.fail_turn("the Runner ended while the turn was under way");
        }
        Ok(agent)
    }

    /// Waits for the provider's next report. It is safe to cancel. Call it only when the outbox
    /// has room after [`Self::deliver`].
    pub async fn read(&mut self) {
        let Some(live) = &mut self.live else { return std::future::pending().await };
        let report = live.reports.recv().await;
        self.on_report(report);
    }

    /// As [`Self::read`], if a report is ready.
    pub fn try_read(&mut self) -> bool {
        match self.live.as_mut().map(|live| live.reports.try_recv()) {
            None | Some(Err(TryRecvError::Empty)) => return false,
            Some(report) => self.on_report(report.ok()),
        }
        true
    }

    /// Hands over control events, and as much text as the outbox has room for.
    pub fn deliver(&mut self, runner: &mut Runner, now: Now) {
        self.limits = runner.limits();
        for draft in self.take_events() {
            runner.emit(draft, now);
        }
        while runner.has_room()
            && let Some(draft) = self.turn.as_mut().and_then(Turn::next_from_backlog)
        {
            runner.emit(draft, now);
        }
        if let Some(last_events) = self.turn.as_ref().and_then(Turn::last_events) {
            last_events.into_iter().for_each(|draft| runner.emit(draft, now));
            self.drop_turn();
        }
        if std::mem::take(&mut self.unsaved) {
            let turn_id = self.turn.as_ref().map(|turn| turn.id.clone());
            let saved =
                serde_json::value::to_raw_value(&Saved { setup: self.setup.clone(), turn_id });
            runner.save_agent(saved.expect("stored types have string keys"));
        }
    }

    pub fn take_events(&mut self) -> Vec<Draft> {
        std::mem::take(&mut self.events)
    }

    pub async fn end_provider(&mut self) {
        if let Some(Live { provider, reports }) = self.live.take() {
            drop(reports);
            provider.stop().await;
        }
    }

    fn on_report(&mut self, report: Option<Report>) {
        let Some(Setup { provider, .. }) = &self.setup else { return };
        match (report, &mut self.turn) {
            (Some(Report::Usage(usage)), _) => self.events.push(events::usage(provider, usage)),
            (Some(report), Some(turn)) => self.events.extend(turn.on_report(report)),
            (Some(_), None) => {}
            (None, _) => {
                self.live = None;
                let payload = json!({ "provider": provider.kind, "code": "provider_exited" });
                self.events.push(Draft::new("session.failed", &payload));
                self.fail_turn("the agent exited while the turn was under way");
            }
        }
    }

    fn fail_turn(&mut self, reason: &str) {
        if let Some(turn) = &mut self.turn {
            self.events.extend(turn.end(TurnEnd::Failed { reason: Some(reason.into()) }));
        }
    }

    fn drop_turn(&mut self) -> Option<Turn> {
        self.unsaved |= self.turn.is_some();
        self.turn.take()
    }
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}-{}", uuid::Uuid::new_v4().simple())
}
