//! What the Runner needs of an agent, whatever its kind.
//!
//! Orders go in through [`Provider`]. Output comes back as [`Report`]s on a bounded channel, which
//! is how a full outbox slows an agent down. Closing that channel says that the agent has exited.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use futures::future::BoxFuture;
use holdover_protocol::acp::Aside;
use holdover_protocol::catalog::Catalog;
use holdover_protocol::command::{CompletionContract, ProviderDescriptor};
use holdover_protocol::event::{TurnEnd, UsageReport};
use holdover_protocol::question::{Permission, Question, Response};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::acp::Acp;
use crate::scripted::Scripted;

pub type Environment = BTreeMap<OsString, OsString>;

/// Why a provider could not do as told. The controller is shown this text.
#[derive(Debug, thiserror::Error)]
pub enum ProviderError {
    #[error("{0}")]
    Failed(String),
    /// It would fail in the same way however often it was tried.
    #[error("{0}")]
    Refused(String),
}

/// What the Runner's machine gives every agent.
#[derive(Debug, Clone, Default)]
pub struct RunnerContext {
    /// The Runner's environment without its ticket. A child process gets this and inherits nothing.
    pub environment: Environment,
    /// For what must outlive the Runner.
    pub session_dir: PathBuf,
}

/// One agent with one session open. Reports are not read while a method runs, so no method may
/// wait to send one.
pub trait Provider: Send {
    fn session_id(&self) -> &str;

    fn process_id(&self) -> u32;

    /// Returns once the turn is under way. Its last report is [`Report::TurnEnded`].
    fn start_turn(&mut self, prompt: String) -> BoxFuture<'_, Result<(), ProviderError>>;

    fn steer(&mut self, text: String) -> BoxFuture<'_, Result<(), ProviderError>>;

    /// Asks the turn to end. The agent may ignore it.
    fn interrupt(&mut self) -> BoxFuture<'_, Result<(), ProviderError>>;

    /// Returns once the agent is gone.
    fn stop(self: Box<Self>) -> BoxFuture<'static, ()>;
}

/// All that a provider is started with.
pub struct Launch {
    /// If it names a session, that one must be resumed, or the launch must fail.
    pub descriptor: ProviderDescriptor,
    pub tools: Option<Catalog>,
    pub contract: Option<CompletionContract>,
    pub context: RunnerContext,
    pub reports: mpsc::Sender<Report>,
}

#[derive(Debug)]
pub enum Report {
    /// A piece of a message, of any length. The first opens the message.
    Text(String),
    MessageEnded,
    /// `reply` is dropped if the turn is interrupted.
    ToolCall {
        name: String,
        input: Value,
        reply: oneshot::Sender<ToolReply>,
    },
    /// `reply` is dropped if the turn is interrupted.
    Questions {
        questions: Vec<Question>,
        reply: oneshot::Sender<Response>,
    },
    /// `reply` is dropped if the turn is interrupted, or the request is too large to be shown.
    Permission {
        permission: Permission,
        reply: oneshot::Sender<Response>,
    },
    /// The agent has stopped waiting for some of the above, and their receivers are dropped.
    Abandoned,
    Aside(Aside),
    /// `None` for usage that the agent has not counted.
    Usage(Option<UsageReport>),
    TurnEnded(TurnEnd),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ToolReply {
    pub result: Value,
    pub is_error: bool,
}

/// Starts an agent.
pub type Launcher = Box<dyn Fn(Launch) -> Launching + Send>;

pub type Launching = BoxFuture<'static, Result<Box<dyn Provider>, ProviderError>>;

/// Starts the kind of agent that the descriptor names.
pub(crate) fn launch(launch: Launch) -> Launching {
    Box::pin(async move { Kind::of(&launch.descriptor)?.launch(launch).await })
}

/// The kinds of provider that this Runner has.
#[derive(PartialEq)]
pub(crate) enum Kind {
    Acp,
    Scripted,
}

impl Kind {
    pub fn of(descriptor: &ProviderDescriptor) -> Result<Self, ProviderError> {
        match descriptor.kind.as_str() {
            "acp" => Ok(Self::Acp),
            "scripted" => Ok(Self::Scripted),
            _ => Err(ProviderError::Failed(
                "the built-in Runner has no provider of this kind".into(),
            )),
        }
    }

    pub async fn launch(self, launch: Launch) -> Result<Box<dyn Provider>, ProviderError> {
        match self {
            Self::Acp => Ok(Box::new(Acp::open(launch).await?)),
            Self::Scripted => Ok(Box::new(Scripted::open(launch)?)),
        }
    }
}
