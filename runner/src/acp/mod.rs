//! Any agent that speaks the Agent Client Protocol on its standard input and output.

mod activity;
mod choices;
mod connection;
mod error;
mod known;
pub mod lines;
pub mod mcp;
pub mod relay;
mod session;
mod skills;
pub mod updates;
mod usage;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::UntypedMessage;
use agent_client_protocol::v1::schema::{CancelNotification, ContentBlock, PromptRequest};
use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use serde_json::json;
use tokio::time::timeout;

use self::connection::Connection;
use self::error::{OpenError, describe};
use self::mcp::ToolSocket;
use self::relay::Relay;
use self::session::{Opening, Session};
use self::skills::Skills;
use crate::log::Log;
use crate::process::Program;
use crate::provider::{Launch, Provider, ProviderError};
use crate::redact::Redactor;

/// The agent's reply to a steer can be stuck behind output that is not being read.
const STEER_PATIENCE: Duration = Duration::from_secs(3);

pub struct Acp {
    connection: Connection,
    session: Session,
    relay: Arc<Relay>,
    pid: u32,
}

impl Acp {
    pub async fn open(launch: Launch) -> Result<Self, ProviderError> {
        let Launch { descriptor, tools, context, reports, .. } = launch;
        let settings = descriptor.acp.clone().unwrap_or_default();
        let log = Log::new("agent", Redactor::new(&context.environment, &descriptor));
        let skills = Skills::install(&settings, &context.environment)?;
        let tool_socket = ToolSocket::open()?;
        let bridge = tool_socket.bridge();
        let command = [std::slice::from_ref(&descriptor.command), &descriptor.args].concat();
        let program = Program {
            command: &command,
            workspace: Path::new(&descriptor.cwd),
            environment: &known::environment(
                context.environment,
                &settings,
                &descriptor.cwd,
                &bridge,
            )?,
            log: &log,
        };
        let (process, input, output) = program.spawn_piped()?;
        let tools = tools.map(|catalog| catalog.operations).unwrap_or_default();
        let relay = Arc::new(Relay::new(&reports, tools, settings.permissions, log));
        let connection =
            Connection::start(process.clone(), input, output, tool_socket, relay.clone(), reports)
                .await?;

        let opening = Opening { descriptor: &descriptor, settings: &settings, skills, bridge };
        let error = match opening.open(&connection.agent).await {
            Ok(mut session) => {
                if descriptor.provider_session_id.is_some() && relay.has_history() {
                    session.preamble = None;
                }
                relay.begin_session(&session.id.0, session.known, context.session_dir);
                let pid = process.pid().unwrap_or_default();
                return Ok(Self { connection, session, relay, pid });
            }
            Err(error) => error,
        };
        connection.close().await;
        let exit = process.exited().await;
        Err(match error {
            OpenError::Refused(reason) => ProviderError::Refused(relay.log.redact(&reason)),
            OpenError::Failed(reason) => ProviderError::Failed(relay.log.redact(&reason)),
            OpenError::Gone if exit.never_ran() => {
                ProviderError::Refused(format!("the agent {exit}"))
            }
            OpenError::Gone => ProviderError::Failed(format!("the agent {exit}")),
        })
    }

    fn prompt(&mut self, text: String) -> Result<(), ProviderError> {
        let text = self.session.preamble.take().unwrap_or_default() + &text;
        let request = PromptRequest::new(self.session.id.clone(), vec![text.into()]);
        let relay = self.relay.clone();
        relay.begin_turn();
        // Unlike an awaited reply, this one is handled in order with the updates around it.
        let sent = self.connection.agent.prepare_request(request).on_receiving_result(
            |reply| async move {
                relay.on_reply(reply).await;
                Ok(())
            },
        );
        sent.map_err(|error| self.failure(&error))
    }

    fn failure(&self, error: &agent_client_protocol::Error) -> ProviderError {
        ProviderError::Failed(self.relay.log.redact(&describe(error)))
    }
}

impl Provider for Acp {
    fn session_id(&self) -> &str {
        &self.session.id.0
    }

    fn process_id(&self) -> u32 {
        self.pid
    }

    fn start_turn(&mut self, prompt: String) -> BoxFuture<'_, Result<(), ProviderError>> {
        ready(self.prompt(prompt)).boxed()
    }

    fn steer(&mut self, text: String) -> BoxFuture<'_, Result<(), ProviderError>> {
        Box::pin(async move {
            if !self.session.steerable {
                return Err(ProviderError::Failed(
                    "this agent takes no input during a turn".into(),
                ));
            }
            let params = json!({
                "sessionId": self.session.id,
                "prompt": [ContentBlock::from(text)],
                // Otherwise a steer that comes too late would start a second turn.
                "_meta": { "steering": { "idleBehavior": "promptRequired" } },
            });
            let request =
                UntypedMessage::new("_session/steering", params).map_err(|e| self.failure(&e))?;
            // In a task, because dropping the request would cancel it.
            let reply = tokio::spawn(self.connection.agent.send_request(request).block_task());
            match timeout(STEER_PATIENCE, reply).await {
                Ok(Ok(Err(error))) => Err(self.failure(&error)),
                Ok(Ok(Ok(reply))) if reply["outcome"] != "injected" => {
                    Err(ProviderError::Failed("the agent did not take it into its turn".into()))
                }
                _ => Ok(()),
            }
        })
    }

    fn interrupt(&mut self) -> BoxFuture<'_, Result<(), ProviderError>> {
        self.relay.interrupt();
        let sent = self
            .connection
            .agent
            .send_notification(CancelNotification::new(self.session.id.clone()));
        ready(sent.map_err(|error| self.failure(&error))).boxed()
    }

    fn stop(self: Box<Self>) -> BoxFuture<'static, ()> {
        self.connection.close().boxed()
    }
}
